"""Test whether each smooth is a straight line.

The test is the restricted likelihood ratio for the variance of a smooth's departure from a line,
with the other hyperparameters held at their estimates. Its null distribution, which is not
chi-square, is simulated from the eigenvalues of the problem.

References
----------
Crainiceanu and Ruppert (2004), "Likelihood ratio tests in linear mixed models with one variance
component", Journal of the Royal Statistical Society B 66, 165-185.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.term_priors import prior_of
from bgam.engines.empirical.integration import criterion_at
from bgam.engines.empirical.satterthwaite import residual_df
from bgam.engines.empirical.uncertainty import in_user_units
from bgam.engines.shapes import as_free
from bgam.errors import BgamError
from bgam.posterior import Posterior
from bgam.results.estimates.student import wald_tail
from bgam.results.reports.tables import has_scale
from bgam.specification import Specification
from bgam.survival.nodes import for_empirical_bayes

SIMULATIONS = 20_000
# Past the simulations' hundredth largest value, the tail is continued by a formula.
FAR = 100
# The shape of a basis is judged on no more rows than this.
MOST_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class _Split:
    """A smooth's coefficients as ``lines @ a + curves @ c``, with ``c = measure @ coefficients``.

    The length of ``c`` is the root-mean-square distance from the nearest line.
    """

    lines: Floats
    curves: Floats
    measure: Floats


def linearity(spec: Specification, posterior: Posterior, edf: pd.Series) -> pd.DataFrame:
    """Tabulate each smooth's departure from a line, with its test."""
    if posterior.is_prior:
        raise BgamError("linearity() weighs the data, which a prior has not seen. Use model.fit().")
    spec, posterior = as_free(spec, posterior)
    design = spec.design
    smooths = {
        number: term
        for number, term in enumerate(design.terms)
        if isinstance(term, SmoothTerm) and term.grouping is None and term.measured
    }
    # A GEE has no likelihood, and the normal approximation has no process and no heavy tails.
    normal = posterior.has_likelihood and spec.normal_priors and not spec.latent
    working = _Working(spec, posterior) if normal else None
    scale_df = residual_df(spec, edf.sum()) if has_scale(spec) else None
    table, beta = {}, posterior.centre()
    for number, term in smooths.items():
        where, split = design.slices[number], _split(spec, number, term)
        departure = split.measure @ beta[where]
        if not len(departure):
            outcome = (0.0, 1.0)
        elif working is None:
            outcome = _wald(posterior, where, split, departure)
        else:
            outcome = _likelihood_ratio(*working.spectrum(term, where, split), scale_df)
        table[term.label] = (edf[term.label], np.linalg.norm(departure), *outcome)
    return pd.DataFrame(
        np.reshape(list(table.values()), (-1, 4)),
        index=pd.Index(list(table), name="term"),
        columns=["edf", "departure", "statistic", "p_value"],
    )


def _split(spec: Specification, number: int, term: SmoothTerm) -> _Split:
    design = spec.design
    rows = np.flatnonzero(term.covers(design.table))
    rows = np.random.default_rng(0).permutation(rows)[:MOST_ROWS]
    table, values = design.table.take(rows), design.training[number][rows]
    sites = term.sites(table)
    # The only line that a cycle can hold is a flat one.
    x = sites.x[:, [axis for axis in term.measured if axis not in term.basis.periods()]]
    lines = np.column_stack([np.ones(len(x)), x - x.mean(axis=0)])
    for covariate, codes in zip(term.covariates, sites.x.T, strict=True):
        if isinstance(covariate, Factor):
            levels = np.eye(len(covariate.levels))[codes.astype(np.int64)]
            lines = (levels[:, :, None] * lines[:, None, :]).reshape(len(x), -1)
    lines = sites.weights @ lines
    roots = np.sqrt(spec.counts[rows] / spec.counts[rows].mean())[:, None]
    lines, values = lines * roots, values * roots
    lines, unit = lines / _lengths(lines), _lengths(values)
    values = values / unit
    rest = values - lines @ np.linalg.lstsq(lines, values)[0]
    _, sizes, directions = np.linalg.svd(np.linalg.qr(rest, mode="r"))
    rank = np.count_nonzero(sizes > 1e-7)
    sizes = sizes[:rank, None] / np.sqrt(len(rows))
    bent, flat = directions[:rank], directions[rank:]
    return _Split((flat / unit).T, (bent / sizes / unit).T, bent * sizes * unit)


def _lengths(matrix: Floats) -> Floats:
    lengths = np.linalg.norm(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


class _Working:
    """The normal approximation to the coefficients at the fit's hyperparameters."""

    def __init__(self, spec: Specification, posterior: Posterior) -> None:
        spec = spec.without_priors()
        hyper = dict(posterior.typical())
        # The penalty is subtracted again, which needs a tau that leaves the data some say.
        for term in spec.design.terms:
            floor = spec.scale_of(term.predictor) / np.sqrt(spec.counts.sum())
            for penalty in term.penalties:
                if term.kind == "smooth" and penalty.fixed is None:
                    hyper[penalty.key] = max(hyper[penalty.key], 0.1 * floor * penalty.unit)
        criterion, state = criterion_at(for_empirical_bayes(spec), "reml", hyper)
        model, mode = criterion.model, state.mode
        self.hyper, self.mean = hyper, model.to_beta(mode.delta)
        self.covariance = in_user_units(model.layout, mode.factor.root, mode.factor.local_roots)

    def spectrum(self, term: SmoothTerm, where: slice, split: _Split) -> tuple[Floats, Floats]:
        """Return independent scores, standard normal under a line, and their signal-to-noise."""
        basis = np.hstack([split.lines, split.curves])
        whitened = np.linalg.solve(
            self.covariance.root(where), np.column_stack([basis, self.mean[where]])
        )
        # What the data say about this term, with all the others integrated out.
        information, score = np.hsplit(whitened[:, :-1].T @ whitened, [-1])
        if term.penalties:
            information -= basis.T @ prior_of(term).precision(self.hyper) @ basis
        count = split.lines.shape[1]
        line, curve = slice(count), slice(count, None)
        slopes = np.linalg.lstsq(information[line, line], information[line, curve], rcond=1e-10)[0]
        root = _alternative(term, split)
        information = information[curve, curve] - information[curve, line] @ slopes
        ratios, vectors = np.linalg.eigh(root.T @ information @ root)
        kept = ratios > 1e-7 * max(ratios[-1], 0.0)
        scores = (score[curve] - slopes.T @ score[line])[:, 0] @ root @ vectors[:, kept]
        return scores / np.sqrt(ratios[kept]), ratios[kept]


def _alternative(term: SmoothTerm, split: _Split) -> Floats:
    """Return a root of the departure's covariance under the smooth's prior, up to a factor."""
    if not term.penalties:
        return np.eye(len(split.measure))
    values, vectors = np.linalg.eigh(sum(penalty.matrix for penalty in term.penalties))
    free = term.null_dimension
    root = (
        split.measure @ vectors[:, free:] / np.sqrt(np.maximum(values[free:], 1e-14 * values[-1]))
    )
    # A curve that no penalty touches, such as the product in te(x, z), counts as the likeliest.
    directions, sizes, _ = np.linalg.svd(split.measure @ vectors[:, :free], full_matrices=False)
    unpenalised = directions[:, sizes > 1e-6 * np.linalg.norm(split.measure, 2)]
    return np.hstack([root, np.linalg.norm(root, 2) * unpenalised])


def _likelihood_ratio(
    scores: Floats, ratios: Floats, scale_df: float | None
) -> tuple[float, float]:
    if not len(scores):
        return 0.0, 1.0
    # The likelihood ratio is maximised over this grid of the departure's variance.
    signal = np.geomspace(1e-2, 1e10, 60)[:, None] * ratios / ratios.max()

    def statistic(squares: Floats) -> Floats:
        best = np.zeros(squares.shape[1:])
        for row in signal:
            best = np.maximum(best, row / (1 + row) @ squares - np.log1p(row).sum())
        return best

    rng = np.random.default_rng(0)
    squares = np.square(rng.standard_normal((len(scores), SIMULATIONS)))
    if scale_df is not None:
        squares /= rng.chisquare(scale_df, SIMULATIONS) / scale_df
    observed, null = float(statistic(scores**2)), np.sort(statistic(squares))
    if observed <= null[-FAR]:
        return observed, float(np.mean(null >= observed))
    own, far = np.array([wald_tail(x, 1, scale_df or np.inf) for x in (observed, null[-FAR])])
    return observed, float(FAR / SIMULATIONS * own / far)


def _wald(posterior: Posterior, where: slice, split: _Split, mean: Floats) -> tuple[float, float]:
    root = split.measure @ posterior.moments(where)[1]
    values, vectors = np.linalg.eigh(root @ root.T)
    kept = values > 1e-12 * values[-1]
    statistic = float(np.sum((mean @ vectors[:, kept]) ** 2 / values[kept]))
    return statistic, float(special.chdtrc(kept.sum(), statistic))
