"""Summaries of a quantity: its estimate, its SD and a pointwise or simultaneous band.

Every function returns an array with those four rows: estimate, sd, lower, upper.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.inference.posterior import NormalPosterior
from bgam.results import exact
from bgam.results.predictor import Draws
from bgam.results.quantity import CHUNK, Quantity, chunks
from bgam.threads import in_threads

THREADED_FROM = 32  # Chunks.
HEAVY = 2.0  # An SD of this many widths of the 95% interval marks a tail too heavy for a mean.
_LEVELS = (0.025, 0.158655, 0.5, 0.841345, 0.975)


def pointwise(quantity: Quantity, draws: Draws, prob: float) -> Floats:
    """Summarise each row on its own, by equal-tailed intervals."""
    base, index = quantity.distinct()
    rows = np.flatnonzero(np.bincount(index + 1)[1:])
    summary = np.full((4, base.size + 1), np.nan)  # The spare column serves missing rows.
    if exact.applies(base, draws):
        summary[:, rows] = exact.pointwise(base, rows, draws, prob)
    else:

        def fill(part: Ints) -> None:
            summary[:, part] = _summarise(base.values(part, draws), [(1 - prob) / 2])

        in_threads(fill, list(chunks(rows, CHUNK // draws.size)), THREADED_FROM)
        summary[0, rows] = _centre(base, rows, draws, summary[0, rows])
    return summary[:, index]


def simultaneous(quantity: Quantity, draws: Draws, prob: float, curves: Sequence[Ints]) -> Floats:
    """Summarise so that each curve's band holds `prob` of the draws at all its rows at once."""
    base, index = quantity.distinct()
    summary = np.full((4, quantity.size), np.nan)
    for curve in curves:
        curve = curve[index[curve] >= 0]
        rows, inverse = np.unique(index[curve], return_inverse=True)
        if not len(rows):
            continue
        if exact.applies(base, draws):
            band = exact.simultaneous(base, rows, draws, prob)
        else:
            band = _envelope(base, rows, draws, prob)
            band[0] = _centre(base, rows, draws, band[0])
        summary[:, curve] = band[:, inverse]
    return summary


def estimates(quantity: Quantity, draws: Draws) -> Floats:
    """Return the estimates alone, which is quicker than any band."""
    rows = np.arange(quantity.size)
    if isinstance(draws.posterior, NormalPosterior) or quantity.is_linear:
        return quantity.collect(rows, draws.point)[:, 0]
    parts = chunks(rows, CHUNK // draws.size)
    return np.concatenate([_summarise(quantity.values(part, draws), [0.025])[0] for part in parts])


def _centre(quantity: Quantity, rows: Ints, draws: Draws, mean: Floats) -> Floats:
    if isinstance(draws.posterior, NormalPosterior):
        return quantity.collect(rows, draws.point)[:, 0]
    return mean


def _summarise(values: Floats, tails: Sequence[float]) -> Floats:
    """Return the mean, the SD, then both quantiles for each tail area. Scrambles `values`."""
    count = values.shape[1]
    summary = np.full((2 + 2 * len(tails), len(values)), np.nan)
    with np.errstate(all="ignore"):
        mean = values.mean(axis=1)
        # A draw is NaN where it lacks a feature, such as a peak. Only the others count.
        partial = {row: values[row][~np.isnan(values[row])] for row in np.flatnonzero(mean != mean)}
        low, high = values, values
        for number, tail in enumerate(tails):
            position = tail * (count - 1)
            rank, share = min(int(position) + 1, count - 1), position % 1
            low, high = _tails(low, high, rank)
            summary[2 + 2 * number] = _between(low[:, :rank].max(axis=1), low[:, rank], share)
            summary[3 + 2 * number] = _between(high[:, 1:].min(axis=1), high[:, 0], share)
        wide = ~(np.vecdot(values, values) / count - mean**2 <= (summary[3] - summary[2]) ** 2)
        suspects = np.flatnonzero(wide & (mean == mean))
        lowest, below, median, above, highest = np.quantile(values[suspects], _LEVELS, axis=1)
        values -= mean[:, None]
        spread = np.sqrt(np.vecdot(values, values) / max(count - 1, 1))
        summary[:2] = mean, np.where(np.isinf(mean), np.inf, spread)
        # Where a few draws carry the variance, the posterior has no mean to speak of. That is so
        # for exp(tau**2 / 2) with few subjects, and for a ratio whose divisor can be near zero.
        heavy = (highest > lowest) & (summary[1, suspects] > HEAVY * (highest - lowest))
        summary[:2, suspects[heavy]] = median[heavy], (above - below)[heavy] / 2
    for row, kept in partial.items():
        kept = kept[np.isfinite(kept)]
        summary[:, row] = _summarise(kept[None], tails)[:, 0] if len(kept) > 1 else np.nan
    return summary


def _tails(low: Floats, high: Floats, rank: int) -> tuple[Floats, Floats]:
    """Move each row's ``rank + 1`` lowest and highest values to its ends, and return those."""
    # NumPy's selection is vectorised for one rank at a time, and then beats sorting.
    if low is high and 2 * (rank + 1) > low.shape[1]:
        low.sort(axis=1)
    else:
        low.partition(rank, axis=1)
        rest = high[:, rank + 1 :] if low is high else high
        rest.partition(rest.shape[1] - rank - 1, axis=1)
    return low[:, : rank + 1], high[:, -rank - 1 :]


def _between(outer: Floats, inner: Floats, share: float) -> Floats:
    return np.where(np.isinf(outer), outer, outer + share * (inner - outer))


def _envelope(quantity: Quantity, rows: Ints, draws: Draws, prob: float) -> Floats:
    """Widen the pointwise band until it holds `prob` of whole draws.

    Each limit moves in proportion to its distance from a quantile further out in the same tail,
    so the band follows the skew of each row, and stops at the most extreme draw, so it never
    leaves the quantity's support.
    """
    tail = (1 - prob) / 2
    parts = list(chunks(np.arange(len(rows)), CHUNK // draws.size))
    # The draws are needed twice. An ordinary curve is small enough to keep them.
    kept = len(parts) <= 4
    held = [quantity.values(rows[part], draws) for part in parts] if kept else []
    summary, ends = np.empty((6, len(rows))), np.empty((2, len(rows)))
    for number, part in enumerate(parts):
        values = held[number].copy() if kept else quantity.values(rows[part], draws)
        ends[:, part] = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        summary[:, part] = _summarise(values, [tail, tail / 10])
    _, sd, lower, upper, far_lower, far_upper = summary
    with np.errstate(all="ignore"):
        varies = exact.varies(sd) | np.isinf(sd)
        down, up = (np.where(gap > 0, gap, sd) for gap in (lower - far_lower, far_upper - upper))
        worst = np.zeros(draws.size)
        for number, part in enumerate(parts):
            values = held[number] if kept else quantity.values(rows[part], draws)
            for row, at in zip(values, part, strict=True):
                if varies[at]:
                    outside = np.flatnonzero((row < lower[at]) | (row > upper[at]))
                    value = row[outside]
                    score = np.fmax((lower[at] - value) / down[at], (value - upper[at]) / up[at])
                    worst[outside] = np.fmax(worst[outside], score)
        stretch = exact.holding(worst, prob)
        summary[2] = np.where(varies, np.fmax(lower - stretch * down, ends[0]), ends[0])
        summary[3] = np.where(varies, np.fmin(upper + stretch * up, ends[1]), ends[1])
    return summary[:4]
