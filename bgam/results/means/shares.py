"""How much each row of the data counts when a query holds or averages a covariate."""

import numpy as np

from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.specification import Specification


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


def check_rows_are_subjects(spec: Specification) -> None:
    """Refuse to standardise over spells of follow-up, of which those who last have the most."""
    if (entry := spec.response.entry) is None:
        return
    late = entry[entry > entry.min()]
    # Rounded ages coincide by chance too, so each stop may account for only one start.
    times, starts = np.unique(late, return_counts=True)
    stops = np.sort(spec.response.y)
    ending = np.searchsorted(stops, times, "right") - np.searchsorted(stops, times)
    if np.minimum(starts, ending).sum() > 0.8 * len(late):
        raise BgamError(
            "others='average' counts each row once, but here most late starts are another row's "
            "stop, as when a subject has several rows. Cross one row for each subject with the "
            "times that you want, and take fit.predict(those, scale=...).average(by=...)."
        )
