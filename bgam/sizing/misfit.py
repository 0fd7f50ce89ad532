"""A quick test for a pattern in the residuals that is too fine for a smooth's basis.

The scores are summed in cells along the ranks of the smooth's covariates. If the curve fits, the
sums are white noise: no cosine stands out in them, and nor does any set of the slowest ones.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.bases.piecewise import Edges
from bgam.design.data.covariate import Numeric
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.latent.row_density import score_and_information
from bgam.sizing.summed import summed_misfit
from bgam.specification import Specification

FINEST, MANY_CELLS = 1024, 40
MOST_WAVES, SETS = 256, 8
# The chance of a false alarm in a summary, for each smooth.
CLEAR = 1e-4
# A free value in every cell must add this to twice the log-likelihood, or there is nothing to fit.
LEAST_GAIN = 1.0


class Scores(NamedTuple):
    """Each row's derivative of the log-likelihood in one predictor, and what it is measured by.

    Attributes
    ----------
    unit
        Proportional to its variance, or else constant. It never depends on the response.
    curvature
        The information: the expected where the family has one, and else the observed.
    """

    own: Floats
    unit: Floats
    curvature: Floats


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
) -> Scores:
    """Return the scores for one predictor, whitened if the errors are correlated."""
    family, values = spec.family, spec.family_values(hyper, etas)
    normal = family.normal_response(spec.response)
    if normal is not None and predictor == "mu":
        unit = curvature = spec.response.weights / values["sigma"] ** 2
        scores = normal - etas["mu"]
        if spec.series is not None:
            root = np.sqrt(unit)
            scores = spec.series.whiten(hyper, (scores * root)[:, None])[0][:, 0] / root
        scores *= unit
    elif spec.scaled_errors:
        own, unit, _ = row_scores(spec, hyper, etas, "mu")
        scores, unit, curvature = own**2 / unit - 1, spec.copies, 2 * spec.copies
    else:
        scores, curvature = score_and_information(spec, hyper, etas, predictor)
        known = family.has_exact_information(predictor) or (
            predictor == "mu"
            and family.information(spec.response.rows, etas["mu"], values) is not None
        )
        unit = curvature if known else spec.copies
    parts = np.broadcast_arrays(scores, unit, curvature)
    return Scores(*(v if np.isfinite(v.sum()) else np.where(np.isfinite(v), v, 0) for v in parts))


def misfit(spec: Specification, term: SmoothTerm, given: Scores) -> Misfit:
    """Find the strongest pattern in `row_scores` along a term's covariates."""
    table = spec.design.table
    numeric = [each for each in term.covariates if isinstance(each, Numeric)]
    if not term.measured or term.grouping is not None:
        return Misfit()
    if term.entries:
        return Misfit(*summed_misfit(spec, term, given.own, given.unit))
    x, copies = [each.values(table) for each in numeric], spec.copies
    scores, unit, curvature = given
    if isinstance(term.by, Numeric):
        by = term.by.values(table)
        scores, unit, curvature = scores * by, unit * by**2, curvature * by**2
    elif term.by is not None:
        own = np.flatnonzero(term.covers(table))
        scores, unit, curvature, copies, *x = (
            values[own] for values in (scores, unit, curvature, copies, *x)
        )
    side = max(round(min(FINEST, copies.sum()) ** (1 / len(numeric))), 1)
    places, shape = zip(*(_cells(column, side) for column in x), strict=True)
    cells = np.ravel_multi_index(places, shape) if len(x) > 1 else places[0]
    total, information, bend = (
        np.bincount(cells, part, math.prod(shape)) for part in (scores, unit, abs(curvature))
    )
    filled = information > 1e-9 * information.max()
    # The test has no scale, so it would find a pattern in the vanishing residuals of rows that
    # are predicted perfectly.
    if np.sum(total[filled] ** 2 / np.maximum(bend[filled], np.finfo(float).tiny)) < LEAST_GAIN:
        return Misfit()
    unit = np.where(filled, information, np.inf)
    waves = scipy.fft.dctn((total / np.sqrt(unit)).reshape(shape), norm="ortho").ravel() ** 2
    if len(shape) > 1:
        waves = waves[np.argsort(np.square(np.indices(shape)).sum(axis=0).ravel(), kind="stable")]
    # The fastest waves are the yardstick, so neither overdispersion nor clusters are a pattern,
    # and one that random effects have mostly absorbed still is. Few cells have only their squares.
    half, share = len(waves) // 2, int(np.count_nonzero(filled)) / len(filled)
    if np.count_nonzero(filled) >= MANY_CELLS:
        noise, freedom, waves = waves[half:].mean(), half * share, waves[:half]
    else:
        noise, freedom = np.mean(np.bincount(cells, scores**2 / copies, len(unit)) / unit), 1e6
    waves = waves[:MOST_WAVES] / noise
    counts = _set_sizes(len(waves))
    # Empty cells leave fewer independent waves.
    together = (
        2 * SETS * special.fdtrc(counts * share, freedom, waves.cumsum()[counts - 1] / counts)
    )
    alone = 2 * len(waves) * special.fdtrc(1, freedom, waves.max())
    return min(Misfit(alone, int(waves.argmax()) + 1), *map(Misfit, together, counts))


@cache
def _set_sizes(waves: int) -> Ints:
    return np.unique(np.geomspace(min(8, waves), waves, SETS).astype(int))


def _cells(values: Floats, count: int) -> tuple[Ints, int]:
    """Give each row its cell, of at most `count` that hold equally many distinct values."""
    ordered = np.sort(values)
    rises = ordered[1:] > ordered[:-1]
    distinct = ordered if rises.all() else ordered[np.append(True, rises)]
    count = min(count, len(distinct))
    return Edges(distinct[np.arange(1, count) * len(distinct) // count]).locate(values), count
