"""A quick test for a pattern in the residuals that is too fine for a smooth's basis.

The scores are summed in cells along the ranks of the smooth's covariates. If the curve fits, the
sums are white noise: no cosine stands out in them, and nor does any set of the slowest ones.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import Numeric, covariate_values
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.latent.row_density import score_and_information
from bgam.specification import Specification

FINEST = 1024
MOST_WAVES, SETS = 256, 8
# The chance of a false alarm in a summary, for each smooth.
CLEAR = 1e-4
# A squared residual is wild at this many times the median one, which is four normal SDs. One of so
# many stretches is noisier at this many times the median variance.
WILD, STRETCHES, NOISIER = 35.0, 8, 1.5


class Misfit(NamedTuple):
    """The chance of so strong a pattern if there is none, and how many cosines it takes."""

    chance: float = 1.0
    waves: int = 0


def limiting_bases(
    spec: Specification, hyper: Mapping[str, float], etas: Mapping[str, Floats]
) -> list[str]:
    """Write a note for each smooth of a fit whose basis clearly limits it."""
    smooths = [term for term in spec.design.terms if isinstance(term, SmoothTerm)]
    with np.errstate(all="ignore"):
        scores = {p: row_scores(spec, hyper, etas, p) for p in {t.predictor for t in smooths}}
        limited = [t for t in smooths if misfit(spec, t, scores[t.predictor]).chance < CLEAR]
    return [
        f"The basis of {term.label} limits the fit: the residuals follow its covariate"
        f"{'s' * (len(term.covariates) > 1)}, so its band may miss. "
        + (
            "It grows no further by itself. Give a larger k, or model any jump, correlation or "
            "grouping behind the pattern."
            if term.parent in spec.design.sizes
            else "Give a larger k or more knots"
            + ("." if spec.like_mgcv else ", or leave them out to let it grow.")
        )
        for term in limited
    ]


def row_scores(
    spec: Specification, hyper: Mapping[str, float], etas: Mapping[str, Floats], predictor: str
) -> Floats:
    """Return each row's score for a predictor, its information and its copies' squared scores."""
    family, values = spec.family, spec.family_values(hyper, etas)
    normal = family.normal_response(spec.response)
    if normal is not None and predictor == "mu":
        root = np.sqrt(spec.response.weights) / values["sigma"]
        residuals = (normal - etas["mu"]) * root
        if spec.series is not None:
            residuals = spec.series.whiten(hyper, residuals[:, None])[0][:, 0]
        scores, information = residuals * root, root**2
    elif spec.scaled_errors:
        own, unit, _ = row_scores(spec, hyper, etas, "mu")
        scores, information = own**2 / unit - 1, spec.copies
    else:
        scores, information = score_and_information(spec, hyper, etas, predictor)
        if predictor != "mu" or family.information(spec.response.rows, etas["mu"], values) is None:
            information = spec.copies  # The observed one depends on the response, and would bias.
    parts = np.broadcast_arrays(scores, information, scores**2 / spec.copies)
    return np.nan_to_num(parts, posinf=0.0, neginf=0.0)


def misfit(spec: Specification, term: SmoothTerm, scores: Floats) -> Misfit:
    """Find the strongest pattern in `row_scores` along a term's covariates."""
    table = spec.design.table
    numeric = [each for each in term.covariates if isinstance(each, Numeric)]
    if not numeric or term.grouping is not None:
        return Misfit()
    x, copies = covariate_values(numeric, table), spec.copies
    if isinstance(term.by, Numeric):
        scores = scores * term.by.values(table) ** np.array([[1], [2], [2]])
    elif term.by is not None:
        own = term.covers(table)
        x, scores, copies = x[own], scores[:, own], copies[own]
    side = max(round(min(FINEST, copies.sum()) ** (1 / len(numeric))), 1)
    places = [_cells(column, side) for column in x.T]
    shape = tuple(int(place.max()) + 1 for place in places)
    cells = np.ravel_multi_index(places, shape)
    total, information, squares = (np.bincount(cells, part, np.prod(shape)) for part in scores)
    filled = information > 1e-9 * information.max()
    if not (squares[filled] > 0).any():
        return Misfit()
    unit = np.where(filled, information, np.inf)
    # The scores' own size is the yardstick, so overdispersion is no pattern.
    waves = scipy.fft.dctn((total / np.sqrt(unit)).reshape(shape), norm="ortho").ravel() ** 2
    slowest = np.argsort(np.square(np.indices(shape)).sum(axis=0).ravel(), kind="stable")
    waves = waves[slowest[:MOST_WAVES]] / np.mean(squares / unit)
    counts = np.unique(np.geomspace(min(8, len(waves)), len(waves), SETS).astype(int))
    # Empty cells leave fewer independent waves.
    sums = waves.cumsum()[counts - 1] * filled.mean()
    together = 2 * SETS * special.chdtrc(counts * filled.mean(), sums)
    alone = 2 * len(waves) * special.chdtrc(1, waves.max())
    return min(Misfit(alone, int(waves.argmax()) + 1), *map(Misfit, together, counts))


def robust_weights(spec: Specification, terms: list[SmoothTerm], scores: Floats) -> Floats:
    """Weight down a normal response's outliers, and its noisier stretches along some curves."""
    squares, weights = scores[2] / scores[1], np.ones(scores.shape[1])
    for term in terms:
        cells = _cells(covariate_values(term.covariates, spec.design.table)[:, 0], STRETCHES)
        capped = np.minimum(squares * weights, WILD * np.median(squares * weights))
        variances = np.bincount(cells, capped) / np.bincount(cells)
        weights /= np.maximum(variances / (NOISIER * np.median(variances)), 1.0)[cells]
    return weights / np.maximum(squares * weights / (WILD * np.median(squares * weights)), 1.0) ** 2


def _cells(values: Floats, count: int) -> Ints:
    """Give each row its cell, of at most `count` that hold equally many distinct values."""
    distinct = np.unique(values)
    count = min(count, len(distinct))
    edges = distinct[np.arange(1, count) * len(distinct) // count]
    return np.searchsorted(edges, values, side="right")
