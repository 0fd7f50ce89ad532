"""A fit as the linear mixed model that approximates it, with errors of unit variance.

In that model the residuals have covariance ``I - H``, where ``H`` is the penalised hat matrix.
Tests built on it therefore allow for what the smooths and random effects have already absorbed.

It does not use the fit's own factorisation. Its weights are floored and its penalties capped, it
takes one predictor at a time, and a GEE's may be singular.
"""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from bgam.arrays import Bools, Floats, Ints
from bgam.design.term_priors import prior_of
from bgam.design.terms.field import constraints_of
from bgam.design.terms.grouping import by_level
from bgam.design.terms.term import Term
from bgam.diagnostics.residuals import Fitted
from bgam.engines.shapes import as_free
from bgam.latent.factorisation import Solver, whitening
from bgam.latent.row_density import score_and_information
from bgam.solvers.choice import solver_of

# A penalty this many times the data's precision has already removed its part of a term.
STIFFEST = 1e7
# So many rows, and this share of them besides, may be outliers and not part of a pattern.
WILD_ROWS, WILD_SHARE = 3, 0.005


class Linearised:
    """The working model of one linear predictor.

    Attributes
    ----------
    fixed, effects
        The weighted and whitened columns: those without a grouping, and the random effects',
        scaled to have standard normal coefficients.
        A large map's are among the latter, scaled to have a ``tau`` of 1.
    repeats
        How many rows each stands for: none if it cannot bear on the predictor, as a hurdle's zero.
    residuals
        The working residuals. That of a row with ``c`` copies is ``sqrt(c)`` times a copy's.
    """

    def __init__(self, fitted: Fitted, predictor: str = "mu") -> None:
        self.fitted, self.predictor = fitted, predictor
        spec, posterior = as_free(fitted.spec, fitted.posterior)
        design, self._hyper = spec.design, posterior.typical()
        score, information, bears = _score(fitted, predictor)
        self.repeats = fitted.repeats * bears
        self.root_weights = np.sqrt(information)
        n = len(score)
        fixed, roots = [np.empty((n, 0))], [np.empty((0, 0))]
        fields, priors = [], [sparse.csr_array((0, 0))]
        effects, penalised, shapes = [sparse.csr_array((n, 0))], np.zeros(n), []
        for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
            # A term that moves with a hazard's time has no one value in a row, and stays as fitted.
            if term.predictor != predictor or design.terms.index(term) in design.moving:
                continue
            if field := term.field:
                codes, first = term.regions(design.table), sum(each.shape[1] for each in effects)
                fields.append((field, first + np.arange(field.size)))
                fixed.append(self.weigh(term.dense(where, values)[1]))
                roots.append(np.empty((term.width - field.size, 0)))
                penalised += values @ fitted.beta[where]
                tau = prior_of(term).taus(fitted.hyper)[0]
                effects.append(self.weigh_by_level(np.full((n, 1), tau), codes, field.size))
                shapes.append((field.size, 1))
                priors.append(field.root)
            elif term.grouping is None:
                fixed.append(self.weigh(values))
                roots.append(self._penalty_root(term, fixed[-1]))
                penalised += values @ fitted.beta[where] if term.penalties else 0.0
            else:
                codes = term.grouping.codes(design.table)
                own = fitted.beta[where].reshape(-1, term.width)
                penalised += np.einsum("ij,ij->i", values, own[codes])
                scaled = values @ prior_of(term).scale_root(fitted.hyper)
                if not prior_of(term).gaussian:
                    scaled *= np.sqrt(_stretches(fitted, term, where))[codes, None]
                effects.append(self.weigh_by_level(scaled, codes, len(own)))
                shapes.append((len(own), term.width))
                priors.append(sparse.eye_array(own.size))
        self.fixed, self.effects = np.hstack(fixed), sparse.hstack(effects, format="csr")
        self._prior_root = linalg.block_diag(*roots)
        self._effects_root = sparse.block_diag(priors, format="csr")
        unit = self._effects_root @ self._effects_root.T
        precision, held = (
            self.effects.T @ self.effects + unit,
            constraints_of(fields, unit.shape[0]),
        )
        self._solver: Solver = solver_of(precision, shapes, fitted.has_correlated_errors, held)
        # The fixed columns, less what the random effects can take over from them.
        self._shared = self._solver.solve(self.effects.T @ self.fixed)
        self._free = self.fixed - self.effects @ self._shared
        prior = self._prior_root @ self._prior_root.T
        self._root = whitening(
            self._free.T @ self._free + self._shared.T @ (unit @ self._shared) + prior
        )
        # Refitting the working response makes these the residuals of this very model, which
        # those of a posterior mean or a GEE are only nearly.
        self.residuals = self.unexplained(self.weigh(score / information + penalised))

    def weigh(self, values: Floats) -> Floats:
        """Carry a vector or columns from the scale of the linear predictor to the working one."""
        weighted = (values.T * self.root_weights).T
        return self.fitted.whiten(weighted) if self.predictor == "mu" else weighted

    def weigh_by_level(self, values: Floats, codes: Ints, levels: int) -> sparse.csr_array:
        """Do as `weigh` to the result of `by_level`."""
        if not self.fitted.has_correlated_errors or self.fitted.spec.holds_series(codes):
            return by_level(self.weigh(values), codes, levels)
        # Whitening mixes the levels that share a series.
        whole = by_level(values, codes, levels).tocsc()
        parts = (whole[:, start : start + 64].toarray() for start in range(0, whole.shape[1], 64))
        weighed = (self.weigh(part) for part in parts)
        kept = [sparse.csr_array(w * (np.abs(w) > 1e-10 * np.abs(w).max())) for w in weighed]
        return sparse.hstack(kept, format="csr")

    def unexplained(self, values: Floats) -> Floats:
        """Multiply a vector or columns by ``I - H``."""
        taken = self._free @ (self._root @ (self._root.T @ (self._free.T @ values)))
        if self.effects.shape[1]:
            taken += self.effects @ self._solver.solve(self.effects.T @ values)
        return np.subtract(values, taken, out=taken)

    @cached_property
    def tamed(self) -> tuple[Floats, Floats]:
        """The residuals if the few wildest rows lay on the fit, and those rows' capped squares.

        The squares belong to the noise, which must not look smaller for the rows' absence.
        """
        repeats = self.repeats
        sizes = np.abs(self.residuals) / np.sqrt(self.fitted.repeats)
        order = np.argsort(-sizes)
        few = min(WILD_ROWS + repeats.sum() * WILD_SHARE, repeats.sum() / 10)
        bound = sizes[order[np.searchsorted(np.cumsum(repeats[order]), few, side="right")]]
        bound = max(bound, 3 * np.sqrt(np.average(np.minimum(sizes, bound) ** 2, weights=repeats)))
        wild = sizes > bound
        return self.residuals - self.unexplained(self.residuals * wild), wild * repeats * bound**2

    @cached_property
    def least_noise(self) -> float:
        """The variance that tests must allow a residual, however small the residuals seen.

        Where an outcome is all but certain, as under a steep curve or far past a limit, nearly all
        residuals are tiny and follow the covariates. Their variance is that of the rare exception.
        """
        fitted, spec = self.fitted, self.fitted.spec
        coarse = spec.family.discrete or spec.response.status is not None
        known = coarse and fitted.posterior.has_likelihood and not spec.latent
        return float(np.mean(spec.copies / fitted.repeats)) * known

    @cached_property
    def span(self) -> Floats:
        """Orthonormal columns that span `fixed`."""
        return self.fixed @ whitening(self.fixed.T @ self.fixed)

    @cached_property
    def leverage(self) -> Floats:
        """The part of the diagonal of ``H`` that comes from the terms without a grouping."""
        return np.square(self._free @ self._root).sum(axis=1)

    @cached_property
    def freedom(self) -> Floats:
        """The variance of each row's residuals, summed over its copies: its share of the df."""
        # The effects' leverage is probed by coefficient, so the form of the rows cannot matter.
        count = int(np.clip(1_000_000 // len(self.residuals), 4, 50))
        signs = np.sign(self.fitted.rng(4).standard_normal((count, self.effects.shape[1]))).T
        own = np.mean((self.effects @ signs) * (self.effects @ self._solver.solve(signs)), axis=1)
        return self.fitted.repeats - self.leverage - own

    @cached_property
    def null_residuals(self) -> Floats:
        """Columns of normal noise with the covariance that `residuals` should have."""
        rng, n = self.fitted.rng(1), len(self.residuals)
        count = int(np.clip(1_000_000 // n, 4, 200))
        noise = self.unexplained(rng.standard_normal((n, count)))
        # Add the shrinkage bias of curves and effects drawn from their priors.
        own = self._effects_root @ rng.standard_normal((self._effects_root.shape[1], count))
        pull = self._prior_root @ rng.standard_normal((self._prior_root.shape[1], count))
        pull -= self._shared.T @ own
        noise += self._free @ (self._root @ (self._root.T @ pull))
        return noise + self.effects @ self._solver.solve(own)

    def _penalty_root(self, term: Term, columns: Floats) -> Floats:
        if not term.penalties:
            return np.empty((term.width, 0))
        most = STIFFEST * np.square(columns).sum() / term.width
        return prior_of(term).precision_root(self._hyper, most)


def _stretches(fitted: Fitted, term: Term, where: slice) -> Floats:
    """Return the posterior mean of each level's variance, in units of the term's scale."""
    posterior, some = fitted.posterior, slice(None, None, fitted.posterior.size // 200 or 1)
    effects = posterior.coefficients(where)[some]
    hyper = {key: draws[some] for key, draws in posterior.hyper.items()}
    return prior_of(term).stretches(hyper, effects.reshape(len(effects), -1, term.width)).mean(0)


def _score(fitted: Fitted, predictor: str) -> tuple[Floats, Floats, Bools]:
    """Return each row's score for a predictor, its information, and whether it has either."""
    score, information = score_and_information(fitted.spec, fitted.hyper, fitted.etas, predictor)
    if predictor != "mu" and fitted.has_correlated_errors:
        # The squares of the errors are correlated too, and those of the whitened ones are not.
        score = np.square(fitted.sizes) - 1
    copies = fitted.spec.copies
    bears = (score != 0) | (information != 0) | np.zeros(len(copies), bool)
    bears |= not bears.any()
    score = np.nan_to_num(score, posinf=0.0, neginf=0.0)
    squares, information = np.square(score / copies), information / copies
    if predictor not in fitted.spec.family.location_predictors:
        information = bears * np.average(squares, weights=copies * bears)
    information = np.nan_to_num(information, posinf=0.0)
    # Observed information can be negative, and any can vanish in a perfectly predicted row.
    floor = np.maximum(squares / 1e4, 1e-12 * information.max() + 1e-300)
    return score, copies * np.maximum(information, floor), bears
