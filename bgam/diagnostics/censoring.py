"""Censor replicates as the data were censored.

A censored row keeps its limit. That of an exact row is known only to lie beyond its value, so it
is drawn from the Kaplan-Meier estimate of the limits' distribution there.

References
----------
Davison and Hinkley (1997), "Bootstrap Methods and their Application", section 3.5.
"""

from dataclasses import replace

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.diagnostics.replicates import Replicates
from bgam.families.response import Response
from bgam.frequencies import bins_of

# Limits may depend on the covariates, so they are estimated in strata of at least this size.
STRATUM = 50
MOST_STRATA = 10


def censor(
    found: Replicates, response: Response, along: Floats, rng: np.random.Generator
) -> Replicates:
    """Move replicates that pass their row's limit back to it; `along` orders the rows' strata."""
    if response.status is None:
        return found
    values, status = found.values.copy(), response.status[found.rows]
    count = int(np.clip(found.weights.sum() // STRATUM, 1, MOST_STRATA))
    strata = bins_of(along[found.rows], found.weights, count)
    for side in np.intersect1d(response.status, (-1, 1)):
        # Turned this way, every limit is an upper one.
        every = side * response.y
        last = every.max() if (response.status[every == every.max()] == side).any() else np.inf
        for own in strata:
            y, censored = side * found.y[own], status[own] == side
            chances = rng.standard_exponential(values[own].shape)
            entry = None if response.entry is None else response.entry[found.rows[own]]
            limits = _limits(y, censored, found.weights[own], last, chances, entry)
            values[own] = side * np.minimum(side * values[own], limits)
    return replace(found, values=values)


def _limits(
    y: Floats, censored: Bools, weights: Floats, last: float, chances: Floats, entry: Floats | None
) -> Floats:
    """Turn exponential draws into upper limits, with `last` for those past all that were seen."""
    seen, codes = np.unique(y[censored], return_inverse=True)
    events = np.bincount(codes, weights[censored], len(seen))
    # A row was at risk of each limit below its value, and a censored row of its own too.
    passed = np.searchsorted(seen, y) + censored
    at_risk = np.bincount(passed, weights, len(seen) + 1)[:0:-1].cumsum()[::-1]
    if entry is not None:
        late = np.searchsorted(seen, entry, "right")
        at_risk -= np.bincount(late, weights, len(seen) + 1)[:0:-1].cumsum()[::-1]
    hazard = np.cumsum(-np.log(np.maximum(1 - events / at_risk, 1e-300)))
    drawn = np.searchsorted(hazard, np.append(0.0, hazard)[passed, None] + chances)
    return np.where(censored[:, None], y[:, None], np.append(seen, last)[drawn])
