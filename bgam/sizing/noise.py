"""Weights that keep a growing basis from following noise that the model leaves out.

A curve carries over from one value of its covariate to the next. Overdispersion, a noisy stretch
and the effects of clusters do not, so they show in the differences between neighbouring values.
"""

from collections.abc import Iterable

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Numeric
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.sizing.misfit import Scores
from bgam.specification import Specification

# A covariate with fewer values may as well have a function for each.
FEWEST_VALUES = 25
# The noise is measured over so many neighbours, and over 4, 16, ... times as many.
NEIGHBOURS = 15
# A normal response's squared residual is wild at this many times the median one: four SDs.
WILD = 35.0


def calming_weights(spec: Specification, terms: Iterable[SmoothTerm], scores: Scores) -> Floats:
    """Weight each row down by the excess noise about it, along some curves of the mean."""
    table, excess = spec.design.table, np.ones(len(spec.copies))
    for term in terms:
        rows = np.flatnonzero(term.covers(table))
        for covariate in (each for each in term.covariates if isinstance(each, Numeric)):
            cells = np.unique(covariate.values(table)[rows], return_inverse=True)[1]
            totals, information = (
                np.bincount(cells, v[rows]) for v in (scores.own, scores.curvature)
            )
            # With less than one expected event, a value says nothing of the dispersion.
            kept = np.flatnonzero(information > (1.0 if spec.family.discrete else 0.0))
            if len(kept) >= FEWEST_VALUES:
                found = _excess(totals[kept] / information[kept], 1 / information[kept])
                excess[rows] = np.maximum(excess[rows], np.interp(cells, kept, found))
    if spec.normal_response is not None:
        squares = scores.own**2 / spec.copies / scores.curvature / excess
        excess *= np.maximum(squares / (WILD * np.median(squares)), 1.0) ** 2
    return 1 / np.nan_to_num(excess, nan=1.0, posinf=1.0)


def _excess(residuals: Floats, variances: Floats) -> Floats:
    """Return the variance about each value over the model's, where it is clearly larger."""
    ratios = np.diff(residuals) ** 2 / (variances[1:] + variances[:-1])
    sums, places = np.append(0.0, ratios.cumsum()), np.arange(len(residuals))
    excess, width = np.ones(len(residuals)), NEIGHBOURS
    while width < 4 * len(ratios):
        size = min(width, len(ratios))
        first = np.clip(places - size // 2, 0, len(ratios) - size)
        means = (sums[first + size] - sums[first]) / size
        # Overlapping differences have a mean square with the variance 3 / size.
        excess = np.where(means > np.maximum(excess, 1 + 3.5 * np.sqrt(3 / size)), means, excess)
        width *= 4
    return excess
