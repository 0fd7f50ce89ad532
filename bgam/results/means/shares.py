"""How much each row of the data counts when a query holds or averages a covariate."""

import numpy as np

from bgam.arrays import Bools, Floats, Ints
from bgam.errors import BgamError
from bgam.specification import Specification

# This share of the subjects may be miscounted.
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

    A subject may have several spells of follow-up, and those who last have the most. A grouping
    factor may name the subjects. Without one, only the times can show which rows go on from others.
    """
    response = spec.response
    if response.entry is None:
        return np.ones(len(response.y), bool)
    # A start that was computed may differ from its stop by rounding.
    entry, stops = (np.round(each / response.y.max(), 10) for each in (response.entry, response.y))
    for codes in spec.design.subjects.values():
        if (firsts := _first_spells(codes, entry, stops)) is not None:
            return firsts
    # Whole weights are copies of a row. Others may change from spell to spell.
    copies = np.ones(len(entry)) if (response.weights % 1).any() else response.weights
    times, places = np.unique([entry, stops], return_inverse=True)
    begun, ended = (np.bincount(own, copies, len(times)) for own in places.reshape(2, -1))
    joined, total = np.minimum(begun, ended).sum(), copies.sum()
    loose, stray = total - begun[0] - joined, STRAY * begun[0]
    grows = (begun - ended).cumsum().max() > begun[0] + stray
    # A spell that was dropped for a missing value sets the next one loose.
    if not grows and loose <= min(stray + spec.design.dropped_rows, joined):
        return entry == times[0]
    # Loose rows may be returns after a gap, unless more are at risk later than at the start.
    if (grows or loose <= stray) and joined <= STRAY * total:
        return np.ones(len(entry), bool)
    raise BgamError(
        f"others='average' counts each subject once, but of the {total:,.0f} rows {joined:,.0f} "
        f"start where another stops, and {loose:,.0f} more start late. If each row is a subject, "
        "pass others='rows'. If not, cross one row for each subject with the times that you want, "
        "and take fit.predict(those, scale=...).average(by=...)."
    )


def _first_spells(codes: Ints, entry: Floats, stops: Floats) -> Bools | None:
    """Mark each group's earliest row, unless some group has two rows at risk at once."""
    order = np.lexsort((entry, codes))
    later = np.diff(codes[order]) == 0
    if (entry[order][1:] < stops[order][:-1])[later].any():
        return None
    return np.append(True, ~later)[np.argsort(order)]
