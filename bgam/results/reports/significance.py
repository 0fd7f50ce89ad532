"""Tests that a term is zero.

References
----------
Wood (2013), "On p-values for smooth components of an extended generalized additive model",
Biometrika 100, 221-228, and "A simple test for random effects in regression models",
Biometrika 100, 1005-1010.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from bgam.arrays import Floats
from bgam.covariance import Coupling
from bgam.design.term_priors import prior_of
from bgam.design.terms.term import Term
from bgam.engines.empirical.satterthwaite import residual_df
from bgam.latent.factorisation import whitening
from bgam.latent.row_density import score_and_information
from bgam.posterior import NormalPosterior, Posterior
from bgam.results.estimates.linear_forms import point_predictors
from bgam.results.estimates.student import joint_df, wald_tail
from bgam.results.reports.chi_square import weighted_tail
from bgam.results.reports.marginal import hypotheses
from bgam.results.reports.tables import has_scale, parametric, standard_errors
from bgam.specification import Specification

# A random effect with more coefficients is tested by the mean and variance of its statistic.
EXACT_SIZE = 600
# So is a crossed effect or a map, whose variance is measured by so many random vectors.
PROBES = 32

type Evidence = tuple[float, float, float]
"""The reference degrees of freedom, the statistic on the chi-square scale, and the p-value."""


def marginal_tests(spec: Specification, posterior: Posterior) -> pd.DataFrame:
    """Test each parametric term, by Wald's statistic given the smoothing parameters.

    Draws from a sampler enter by their mean and covariance.
    """
    normal = posterior.normal
    scale_df = None if normal is None else _residual_df(spec, normal)
    by_f = scale_df is not None or bool(normal and normal.small_sample)
    found = {}
    for label, matrix, index in hypotheses(spec):
        mean, root = posterior.moments(index)
        root = matrix @ root
        matrix = whitening(root @ root.T).T @ matrix
        statistic = float(np.sum((matrix @ mean) ** 2))
        df, den_df = len(matrix), scale_df or math.inf
        if normal and (small := normal.small_sample) is not None and small.axes.size:
            den_df = joint_df(small, matrix @ normal.covariance.factor[index])
        shown = statistic / df if by_f else statistic
        found[label] = df, den_df, shown, wald_tail(statistic, df, den_df)
    columns = ["df", "den_df", "F" if by_f else "chi_square", "p_value"]
    values = np.reshape(list(found.values()), (-1, len(columns)))
    return pd.DataFrame(values, pd.Index(list(found), name="term"), columns).astype({"df": int})


def _residual_df(spec: Specification, posterior: NormalPosterior) -> float | None:
    """Return the degrees of freedom of the scale, or None if the tests take it as known."""
    if (has_scale(spec) or spec.scaled_errors) and posterior.has_likelihood:
        return residual_df(spec, float(posterior.edf.sum()))
    return None


class Tests:
    """The tests in a fit's summary."""

    def __init__(self, spec: Specification, posterior: NormalPosterior) -> None:
        self.spec, self.posterior = spec.with_normal_priors(), posterior.free
        self.residual_df = _residual_df(spec, posterior)

    def coefficients(self) -> pd.DataFrame:
        """Test each coefficient of the intercepts and parametric terms, as its interval does."""
        design = self.spec.design
        index = parametric(design)
        sd, df = standard_errors(self.posterior, index)
        squares = np.square(self.posterior.mean[index] / sd)
        outcomes = {
            design.coefficient_names[j]: (1.0, square, wald_tail(square, 1, own))
            for j, square, own in zip(index, squares, df, strict=True)
        }
        return self._table(outcomes, "df")

    def smooths(self) -> pd.DataFrame:
        """Test each smooth and random effect against zero, given the smoothing parameters."""
        outcomes = {}
        for number, term in enumerate(self.spec.design.terms):
            if term.kind not in ("smooth", "random"):
                continue
            coupled = self.posterior.conditional.couples(self.spec.design.slices[number])
            if coupled or (term.penalties and getattr(term, "null_dimension", 0) == 0):
                outcomes[term.label] = self._variance_test(number)
            else:
                outcomes[term.label] = self._smooth_test(number)
        return self._table(outcomes, "ref_df")

    def _table(self, outcomes: dict[str, Evidence], df: str) -> pd.DataFrame:
        degrees, statistic, p = np.reshape(list(outcomes.values()), (-1, 3)).T
        named = {"chi_square": statistic}
        if self.residual_df is not None:
            named = {"F": statistic / np.maximum(degrees, 1.0)}
        index = pd.Index(list(outcomes), name="term")
        return pd.DataFrame({df: degrees, **named, "p_value": p}, index=index)

    def _tail(self, statistic: float, weights: Floats, degrees: Floats) -> float:
        kept = (weights > 0) & (degrees > 0)
        return weighted_tail(statistic, weights[kept], degrees[kept], self.residual_df)

    def _wald(self, where: slice) -> Evidence:
        scores = whitening(self.posterior.conditional.block(where)).T @ self.posterior.mean[where]
        df, statistic = len(scores), float(scores @ scores)
        return df, statistic, wald_tail(statistic, df, self.residual_df or math.inf)

    def _smooth_test(self, number: int) -> Evidence:
        """Test the fitted curve by a pseudo-inverse of its covariance, of fractional rank."""
        design, posterior = self.spec.design, self.posterior
        if not design.terms[number].penalties:
            return self._wald(design.slices[number])
        parts = design.with_partners([number])
        where = np.r_[*(design.slices[part] for part in parts)]
        values = np.hstack([design.training[part] for part in parts])
        weighted = self._weighted(values, design.terms[number].predictor)
        root = posterior.conditional.root(where)
        mixed = weighted.T @ weighted @ root
        variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(root.T @ mixed))
        # The statistic depends a little on the directions' signs; the p-value averages over them.
        directions = mixed @ vectors
        directions *= np.where(directions[0] < 0, -1.0, 1.0)
        usable = np.count_nonzero(variances > 1e-14 * variances[0])
        if not usable:
            return 0.0, 0.0, 1.0  # None of its rows bears on the predictor.
        scores = posterior.mean[where] @ directions[:, :usable] / variances[:usable]

        rank = float(np.clip(posterior.reference_df[parts].sum(), 1, usable))
        whole, part = int(rank), rank % 1
        statistic = float(np.sum(scores[:whole] ** 2))
        if part == 0:
            return rank, statistic, self._tail(statistic, np.ones(1), np.array([rank]))
        last, extra = scores[whole - 1], scores[whole]
        statistic += part * extra**2
        cross = math.sqrt(2 * part * (1 - part)) * last * extra
        larger = (1 + part + math.sqrt(1 - part**2)) / 2
        null = np.array([1.0, larger, 1 + part - larger]), np.array([whole - 1.0, 1.0, 1.0])
        p = (self._tail(statistic + cross, *null) + self._tail(statistic - cross, *null)) / 2
        return rank, statistic + cross, p

    def _weighted(self, values: Floats, predictor: str) -> Floats:
        """Scale rows by the root of their information, and whiten correlated errors."""
        values = values * self._root_information[predictor][:, None]
        series = self.spec.series
        if series is None or predictor != "mu":
            return values
        return series.whiten(self.posterior.point, values)[0]

    @cached_property
    def _root_information(self) -> dict[str, Floats]:
        spec, point = self.spec, self.posterior.point
        etas = point_predictors(spec, self.posterior)
        rows = spec.response.rows
        expected = spec.family.information(rows, etas["mu"], spec.family_values(point, etas))
        information: dict[str, Any] = {"mu": expected}
        for name in etas:
            if information.get(name) is None:
                information[name] = score_and_information(spec, point, etas, name)[1]
        shape = etas["mu"].shape
        return {
            k: np.sqrt(np.broadcast_to(np.maximum(v, 0), shape)) for k, v in information.items()
        }

    def _precision(self, term: Term) -> sparse.csr_array:
        """Return the prior precision of a term's coefficients."""
        block = prior_of(term).precision(self.posterior.point)
        return sparse.kron(sparse.eye_array(term.size // term.width), block, format="csr")

    def _variance_test(self, number: int) -> Evidence:
        """Test a fully penalised term, whose null hypothesis is a variance of zero.

        With ``V`` the covariance of all coefficients, the statistic is ``b' V_mm^-1 b``. Under the
        null, ``b`` has the covariance ``V_mm - (V S V)_mm``, where ``S`` holds the penalties of
        this term alone, so the others stay random. For mgcv's fits it holds the smooths' too. That
        ignores their bias, which passes for an effect of each site beside a map or a surface.
        """
        design, posterior = self.spec.design, self.posterior
        term, where = design.terms[number], design.slices[number]
        factor = posterior.conditional.factor
        precision = self._precision(term)
        others = np.zeros((factor.shape[1],) * 2)
        for other, place in zip(design.terms, design.slices, strict=True):
            fixed = self.spec.like_mgcv and other.kind == "smooth"
            if fixed and other is not term and other.penalties:
                others += factor[place].T @ (self._precision(other) @ factor[place])
        if coupling := posterior.conditional.couples(where):
            return self._coupled_variance_test(number, coupling, precision, others)
        if term.size > EXACT_SIZE and posterior.conditional.local[where].nnz:
            return self._large_variance_test(number, precision, others)

        root = posterior.conditional.root(where)
        scores = linalg.solve_triangular(root, posterior.mean[where], lower=True)
        shared = linalg.solve_triangular(root, factor[where], lower=True)
        own = root.T @ (precision @ root)
        # The covariance may use another estimate of the scale than tau does. The edf gives the
        # ratio, since it is the number of coefficients less the trace of `own`.
        ratio = (term.size - posterior.edf[number]) / np.trace(own)
        weights = 1 - np.linalg.eigvalsh(ratio * (own + shared @ others @ shared.T))
        weights = weights[weights > max(1e-8 * weights[0], 1e-13)]
        statistic = float(scores @ scores)
        # Fixed effects can absorb directions of a random effect; a smooth keeps all of its own.
        df = len(weights) if term.kind == "random" else term.size
        if not len(weights):
            return df, 0.0, 1.0
        return df, statistic, self._tail(statistic, weights, np.ones(len(weights)))

    def _large_variance_test(
        self, number: int, precision: sparse.csr_array, others: Floats
    ) -> Evidence:
        """Match two moments of the same null distribution, in time linear in the subjects."""
        design, posterior = self.spec.design, self.posterior
        term, where = design.terms[number], design.slices[number]
        local = posterior.conditional.local[where]
        levels = term.size // term.width
        index = np.arange(term.size).reshape(levels, term.width)
        rows, columns = np.broadcast_arrays(index[:, :, None], index[:, None, :])
        places = rows.ravel(), columns.ravel()
        roots = np.linalg.cholesky((local @ local.T)[places].reshape(rows.shape))
        root = sparse.csr_array((roots.ravel(), places))
        # In these coordinates the covariance is I + u u'.
        both = np.column_stack([posterior.mean[where], posterior.conditional.factor[where]])
        solved = np.linalg.solve(roots, both[index]).reshape(term.size, -1)
        b, u = solved[:, 0], solved[:, 1:]
        core = np.eye(u.shape[1]) + u.T @ u
        statistic = float(b @ b - (b @ u) @ np.linalg.solve(core, b @ u))

        own = root.T @ precision @ root
        ratio = (term.size - posterior.edf[number]) / (own.trace() + np.sum(u * (own @ u)))
        # The weights are the eigenvalues of a - u y'.
        a = sparse.eye_array(term.size) - ratio * own
        y = ratio * (own @ u + u @ np.linalg.solve(core, others))
        inner = y.T @ u
        first = a.trace() - np.trace(inner)
        second = a.power(2).sum() - 2 * np.sum((a @ u) * y) + np.sum(inner * inner.T)
        return self._by_moments(statistic, first, second, 1e-13 * term.size)

    def _coupled_variance_test(
        self, number: int, coupling: Coupling, precision: sparse.csr_array, others: Floats
    ) -> Evidence:
        """Do the same for a crossed effect or a map, with random probes for the second moment."""
        posterior, where = self.posterior, self.spec.design.slices[number]
        mean, u, islands = posterior.mean[where], posterior.conditional.factor[where], np.empty(0)
        signs = np.sign(np.random.default_rng(0).standard_normal((len(u), PROBES)))
        if field := self.spec.design.terms[number].field:
            # The islands' contrasts come first, and then the regions given those.
            size, held = field.size, field.constraints
            axes, upper = np.linalg.qr(u[size:].T)
            islands, along = np.linalg.solve(upper.T, mean[size:]), u[:size] @ axes
            mean, u = mean[:size] - along @ islands, u[:size] - along @ axes.T
            where, precision = slice(where.start, where.start + size), precision[:size, :size]
            signs = signs[:size] - held @ (held.T @ signs[:size])
        mapping = coupling.mapping[where]
        forms = coupling.given_rest(where, np.column_stack([mean, u]))
        core = np.eye(u.shape[1]) + forms[1:, 1:]
        statistic = float(forms[0, 0] - forms[0, 1:] @ np.linalg.solve(core, forms[0, 1:]))
        smooths = others @ np.linalg.solve(core, forms[1:, 1:]) / coupling.inflation
        precision = precision / coupling.inflation

        def covary(columns: Floats) -> Floats:
            return u @ (u.T @ columns) + mapping @ coupling.inverse.solve(mapping.T @ columns)

        one, other = signs - covary(precision @ signs), signs - precision @ covary(signs)
        # The first moment is known, and its ratio to the second is measured better than either.
        ratio = np.sum(one * other) / np.sum(one * signs)
        first = posterior.edf[number] - np.trace(smooths)
        second = (first - len(islands)) * ratio + len(islands)
        return self._by_moments(statistic + float(islands @ islands), first, second, 0.0)

    def _by_moments(self, statistic: float, first: float, second: float, least: float) -> Evidence:
        """Refer a statistic to the scaled chi-square with these sums of weights and of squares."""
        if not min(first, second) > least:
            return 0.0, 0.0, 1.0
        df = first**2 / second
        return df, statistic, self._tail(statistic, np.array([second / first]), np.array([df]))
