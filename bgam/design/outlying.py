"""Rows that lie so far out in a covariate that they would set its scale alone."""

from collections.abc import Iterator

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Entries, Numeric
from bgam.design.design import Design
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.frequencies import Frequencies

# A row is outlying beyond this many times the upper quartile of the distances from the median.
OUTLYING = 10.0
# Smaller weights would leave the coordinates too ill-conditioned to solve in.
LIGHTEST = 1e-5


def row_weights(design: Design, predictor: str, frequencies: Frequencies) -> Floats:
    """Return the factor that brings each row in to the limit: 1 for all but the outlying ones.

    Scaling whole rows, rather than clipping their values, keeps the relations between columns.
    """
    weights = np.ones(len(design.table))
    for x in _covariates(design, predictor):
        # Zeros mark the rows that an interaction or an indicator leaves out.
        used = x != 0
        if not used.any() or np.ptp(x[used]) == 0:
            continue
        away = np.abs(x - frequencies.quantiles(x, np.array([0.5]), used)[0]) * used
        usual = frequencies.quantiles(away, np.array([0.75]), away > 1e-12 * away.max())[0]
        weights = np.minimum(weights, OUTLYING * usual / np.maximum(away, OUTLYING * usual))
    return np.maximum(weights, LIGHTEST)


def _covariates(design: Design, predictor: str) -> Iterator[Floats]:
    for term, values in zip(design.terms, design.training, strict=True):
        if term.predictor != predictor or term.grouping is not None:
            continue
        if design.outcome.event and design.outcome.time in term.columns:
            continue  # A row passes through all earlier times, so it has no one place among them.
        if isinstance(term, SmoothTerm):
            for each in (*term.covariates, term.by):
                if isinstance(each, Numeric | Entries):
                    means = each.values(design.table).reshape(len(values), -1).mean(axis=1)
                    yield means * term.covers(design.table)
        else:
            yield from values.T
