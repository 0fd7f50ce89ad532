"""How much each row of the data counts when a query holds or averages a covariate."""

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.errors import BgamError
from bgam.specification import Specification

# This share of the rows may be miscounted, as when some were dropped for a missing value.
STRAY = 0.02


def row_shares(spec: Specification, *, as_rate: bool = True) -> Floats:
    """Return each row's weight times its trials and, for a count `as_rate`, its exposure.

    Merging rows of one kind, or splitting one, then changes no median and no average.
    """
    design, shares = spec.design, spec.response.weights * spec.response.trials
    if as_rate and spec.family.is_rate and design.offsets["mu"]:
        shares = shares * np.exp(design.offset(design.table))
    if np.allclose(shares, whole := np.rint(shares), rtol=1e-12, atol=0):
        return whole
    # Fractions count as very many copies, so that their unit plays no part in a quantile.
    return shares * (2**30 / shares.sum())


def cohort(spec: Specification) -> Bools:
    """Mark one row for each subject to standardise over, or refuse if none can be told.

    A subject may have several spells of follow-up, and those who last have the most. If the number
    at risk never outgrows that at the start, the subjects are the rows that start then. If it does,
    they are all the rows, provided that those cannot be each other's later spells.
    """
    if (entry := spec.response.entry) is None:
        return np.ones(len(spec.response.y), bool)
    times, starts = np.unique(entry, return_counts=True)
    stops = np.sort(spec.response.y)
    before, ended = (np.searchsorted(stops, times, side) for side in ("left", "right"))
    if (starts.cumsum() - ended).max() <= starts[0] * (1 + STRAY):
        return entry == times[0]
    if (later := np.minimum(starts, ended - before).sum()) <= STRAY * len(entry):
        return np.ones(len(entry), bool)
    raise BgamError(
        f"others='average' counts each subject once. Here subjects enter late, and {later:,} of "
        f"the {len(entry):,} rows start where another stops, so some may have several rows. Cross "
        "one row for each subject with the times that you want, and take "
        "fit.predict(those, scale=...).average(by=...). If each row is a subject and the times are "
        "only rounded, part them, as in Surv(start + 0.001, stop, event)."
    )
