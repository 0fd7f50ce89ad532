"""Summaries of a quantity: its estimate, its SD and a pointwise or simultaneous band.

A band is an array with those four rows: estimate, sd, lower, upper.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bgam.arrays import Bools, Floats, Ints
from bgam.results.estimates import exact
from bgam.results.estimates.linear_forms import AFAR, Draws
from bgam.results.estimates.quantity import CHUNK, Quantity, chunks, in_chunks

SINGLE_FROM = 2**25  # Rows times draws, from which a linear quantity's are in single precision.
HEAVY = 2.0  # An SD of this many widths of the 95% interval marks a tail too heavy for a mean.
# A row's own tail takes over from the curve's usual one at this many Monte Carlo errors from it.
# More would steady the edges further, but hide skew and so cost coverage.
OWN_TAIL = 2.0
# A fitted value with fewer than this share of the draws on one side does not stand for them.
ASTRAY = 0.05
SOME = 1000  # The draws by which that is judged.
_LEVELS = (0.025, 0.158655, 0.5, 0.841345, 0.975)


class Pointwise(NamedTuple):
    """A band, and whether it has the median and half the 68% range for the mean and the SD.

    If `fitted`, its estimate is the value at the fitted coefficients in any case.
    """

    band: Floats
    robust: bool
    fitted: bool = False


def pointwise(
    quantity: Quantity, asked: Ints, draws: Draws, prob: float, robust: bool = False
) -> Pointwise:
    """Summarise each of some rows on its own, by equal-tailed intervals.

    If one row has no mean to speak of, every row gets the robust summary. If one row's fitted value
    lies in a tail of its draws, as for a mean over many subjects under a curved link, every row
    gets the draws' own centre.
    """
    base, index = quantity.distinct(asked)
    rows, size = np.flatnonzero(np.bincount(index + 1)[1:]), index.max(initial=-1) + 1
    summary = np.full((4, size + 1), np.nan)  # The spare column serves missing rows.
    if exact.applies(base, draws):
        summary[:, rows] = exact.band(base, rows, draws, prob, jointly=False)
        return Pointwise(summary[:, index], False, True)
    heavy, astray, fitted = np.zeros(size, bool), np.zeros(size, bool), np.full(size, np.nan)
    if draws.posterior.normal:
        fitted[rows] = base.collect(rows, draws.point)[:, 0]

    def fill(part: Ints) -> None:
        values = base.values(part, draws)
        if draws.posterior.normal:
            astray[part] = _is_astray(fitted[part], values[:, :: draws.size // SOME + 1])
        summary[:, part], heavy[part] = _summarise(values, (1 - prob) / 2, robust)

    def fill_from_scores(part: Ints) -> None:
        mean, sd, scores = base.linear(part).scores(draws)
        lower, upper = _limits(scores, (1 - prob) / 2).astype(float) - AFAR
        summary[:, part] = mean, sd, mean + sd * lower, mean + sd * upper
        # Tails that may be heavy need a closer look.
        if not (narrow := (upper - lower > 1) | (sd == 0)).all():
            fill(part[~narrow])

    plain = len(rows) * draws.size > SINGLE_FROM and draws.posterior.is_bayesian and not robust
    if plain and base.is_linear and base.linear(rows[:1]).effects is None:
        in_chunks(fill_from_scores, rows, draws.size // 3 + 1)
    else:
        in_chunks(fill, rows, draws.size)
    if heavy.any() and not robust:
        return pointwise(quantity, asked, draws, prob, robust=True)
    if not draws.posterior.normal or astray.any():
        return Pointwise(summary[:, index], robust)
    summary[0, rows] = fitted[rows]
    return Pointwise(summary[:, index], robust, True)


def censored(found: Pointwise, values: Floats, prob: float, later: bool) -> Pointwise:
    """Count the draws that are NaN as `later` than the rest, or else as lying anywhere.

    A summary that depends on where they lie is NaN.
    """
    hidden, band, tail = np.isnan(values), found.band.copy(), (1 - prob) / 2
    low, high = (np.where(hidden, end, values) for end in (np.inf if later else -np.inf, np.inf))
    share, robust = hidden.mean(axis=1), found.robust
    with np.errstate(invalid="ignore"):
        band[2:] = np.quantile(low, tail, axis=1), np.quantile(high, 1 - tail, axis=1)
        if (share > tail).any() and not found.fitted:
            below, band[0], above = np.quantile(high, _LEVELS[1:4], axis=1)
            band[1], robust = (above - below) / 2, True
    band[1 if later or found.fitted else 0 : 2, share > tail] = np.nan
    return Pointwise(np.where(np.isfinite(band), band, np.nan), robust, found.fitted)


def _is_astray(fitted: Floats, values: Floats) -> Bools:
    """Mark the rows in which nearly all draws lie on one side of the fitted value."""
    with np.errstate(all="ignore"):
        gaps, rounding = values - fitted[:, None], 1e-9 * np.abs(fitted[:, None]) + 1e-12
        most = np.maximum((gaps > rounding).mean(axis=1), (gaps < -rounding).mean(axis=1))
        # The expectation of a rare event is in a tail too, and is the right centre.
        apart = np.abs(gaps.mean(axis=1)) > gaps.std(axis=1) / 2
    return np.asarray((most > 1 - ASTRAY) & apart)


def simultaneous(
    quantity: Quantity, draws: Draws, prob: float, curves: Sequence[Ints], inner: Floats
) -> Floats:
    """Widen the pointwise band `inner` until it holds `prob` of the draws of each whole curve."""
    base, index = quantity.distinct(np.arange(inner.shape[1]))
    summary = inner.copy()
    for curve in curves:
        curve = curve[index[curve] >= 0]
        rows, first, inverse = np.unique(index[curve], return_index=True, return_inverse=True)
        if not len(rows):
            continue
        if exact.applies(base, draws):
            limits = exact.band(base, rows, draws, prob, jointly=True)[2:]
        else:
            limits = _envelope(base, rows, draws, prob, inner[2:, curve[first]])
        summary[2:, curve] = limits[:, inverse]
    return summary


def limit_error(band: Floats, draws: Draws) -> Floats:
    """Return about two Monte Carlo errors of a band's limits, if half the draws are effective."""
    return np.fmin(band[1], (band[3] - band[2]) / 4) * 5 / np.sqrt(draws.size / 2)


def _summarise(values: Floats, tail: float, robust: bool) -> tuple[Floats, Bools]:
    """Return a band, and mark the rows that have no mean to speak of. Scrambles `values`."""
    count = values.shape[1]
    summary, heavy = np.full((4, len(values)), np.nan), np.zeros(len(values), bool)
    with np.errstate(all="ignore"):
        mean = values.mean(axis=1)
        # A draw is NaN where it lacks a feature, such as a peak. Only the others count.
        partial = {row: values[row][~np.isnan(values[row])] for row in np.flatnonzero(mean != mean)}
        summary[2:] = _limits(values, tail)
        wide = ~(np.vecdot(values, values) / count - mean**2 <= (summary[3] - summary[2]) ** 2)
        suspects = np.flatnonzero((wide | robust) & (mean == mean))
        levels = (
            np.quantile(values[suspects], _LEVELS, axis=1) if len(suspects) else np.empty((5, 0))
        )
        if (lost := np.isnan(levels)).any():  # Draws that overflowed cannot be interpolated.
            levels[lost] = np.quantile(values[suspects], _LEVELS, axis=1, method="nearest")[lost]
        lowest, below, median, above, highest = levels
        values -= mean[:, None]
        spread = np.sqrt(np.vecdot(values, values) / max(count - 1, 1))
        summary[:2] = mean, np.where(np.isinf(mean), np.inf, spread)
        # Where a few draws carry the variance, the posterior has no mean to speak of. That is so
        # for exp(tau**2 / 2) with few subjects, and for a ratio whose divisor can be near zero.
        # A rare event is no such tail, though its few draws do carry the variance.
        heavy[suspects] = (above > below) & (summary[1, suspects] > HEAVY * (highest - lowest))
        if robust:
            summary[:2, suspects] = median, (above - below) / 2
    for row, kept in partial.items():
        summary[:, row] = np.nan
        if len(kept := kept[np.isfinite(kept)]) > 1:
            summary[:, [row]], heavy[[row]] = _summarise(kept[None], tail, robust)
    return summary, heavy


def _limits(values: Floats, tail: float) -> Floats:
    """Return each row's quantiles with a share `tail` beyond them. Scrambles `values`."""
    position = tail * (values.shape[1] - 1)
    rank, share = min(int(position) + 1, values.shape[1] - 1), position % 1
    low, high = _tails(values, rank)
    outer = np.stack([low[:, :rank].max(axis=1), high[:, 1:].min(axis=1)])
    inner = np.stack([low[:, rank], high[:, 0]])
    return np.where(np.isinf(outer), outer, outer + share * (inner - outer))


def _tails(values: Floats, rank: int) -> tuple[Floats, Floats]:
    """Move each row's ``rank + 1`` lowest and highest values to its ends, and return those."""
    # NumPy's selection is vectorised for one rank at a time, and then beats sorting.
    if 2 * (rank + 1) > values.shape[1]:
        values.sort(axis=1)
    else:
        # The bits of positive numbers are in the same order, and quicker still as they hold no NaN.
        keys = values.view(f"i{values.itemsize}") if values.min(initial=0) >= 0 else values
        keys.partition(rank, axis=1)
        rest = keys[:, rank + 1 :]
        rest.partition(rest.shape[1] - rank - 1, axis=1)
    return values[:, : rank + 1], values[:, -rank - 1 :]


def _envelope(quantity: Quantity, rows: Ints, draws: Draws, prob: float, inner: Floats) -> Floats:
    """Return limits outside `inner` that hold `prob` of whole draws.

    Each limit lies on the line through two points of its tail, as far along it as all the others
    do. So the band follows the skew of each row. It stops at the most extreme draw, so it never
    leaves the quantity's support.
    """
    parts = list(chunks(np.arange(len(rows)), CHUNK // draws.size))
    # The draws are needed twice. An ordinary curve is small enough to keep them.
    held = [quantity.values(rows[part], draws) for part in parts] if len(parts) <= 4 else []

    def values(number: int) -> Floats:
        return held[number] if held else quantity.values(rows[parts[number]], draws)

    with np.errstate(all="ignore"):
        found = np.hstack([_landmarks(values(number), prob) for number in range(len(parts))])
        centre, scale, ends = found[0], found[1], found[6:]
        varies = exact.varies(scale)
        near, far = _steadied((found[2:6] - centre) / scale, varies, prob, draws.size)
        start, step = centre + near * scale, (far - near) * scale
        step = np.where(np.abs(step) > 0, step, [[-1], [1]] * scale)
        worst = np.full(draws.size, -np.inf)
        for number, part in enumerate(parts):
            for row, at in zip(values(number), part, strict=True):
                if varies[at]:
                    outside = np.flatnonzero((row < inner[0, at]) | (row > inner[1, at]))
                    side = (row[outside] > inner[1, at]).astype(int)
                    score = (row[outside] - start[side, at]) / step[side, at]
                    worst[outside] = np.fmax(worst[outside], score)
        reach = exact.holding(worst + 100, prob) - 100
        lower, upper = np.where(varies, start + reach * step, ends)
        return np.stack(
            [np.fmax(np.fmin(lower, inner[0]), ends[0]), np.fmin(np.fmax(upper, inner[1]), ends[1])]
        )


def _landmarks(values: Floats, prob: float) -> Floats:
    """Return each row's centre and scale, its near and far points in both tails, and its ends.

    Each but the ends is a mean of many ordered draws, which changes smoothly along a curve.
    """
    ordered, tail = np.sort(values, axis=1), (1 - prob) / 2
    counts = np.full(len(values), values.shape[1])
    lacking = np.isnan(ordered[:, -1])
    counts[lacking] = (~np.isnan(values[lacking])).sum(axis=1)
    found = np.full((8, len(values)), np.nan)
    for count in np.unique(counts[counts > 0]):
        own = ordered[:, :count] if len(set(counts)) == 1 else ordered[counts == count, :count]
        windows = [(0.02, 0.5), (tail / 3, 2 * tail), (tail / 30, tail / 4), (0.0, 0.0)]
        places = [
            slice(int(a * count), max(int(b * count), int(a * count) + 1)) for a, b in windows
        ]
        means = [side[:, at].mean(axis=1) for at in places for side in (own, own[:, ::-1])]
        # Under a normal distribution the middle 96% has halves whose means are 1.46 SDs apart.
        scale = (means[1] - means[0]) / 1.46
        scale = np.where(scale > 0, scale, (means[5] - means[4]) / 6)
        found[:, counts == count] = (means[0] + means[1]) / 2, scale, *means[2:]
    return found


def _steadied(tails: Floats, varies: Bools, prob: float, size: int) -> tuple[Floats, Floats]:
    """Replace standardised tails by the curve's usual ones, as far as they differ by chance."""
    near, far = tails[:2], tails[2:]
    if not (usable := varies & np.isfinite(tails).all(axis=0)).any():
        return near, far
    signs, share = np.array([[-1.0], [1.0]]), (1 - prob) / 20
    usual = [signs * np.median(signs * each[:, usable]) for each in (near, far)]
    error = np.sqrt(2 * np.pi * share / size) * np.exp(ndtri(share) ** 2 / 2)
    own = -np.expm1(-np.square((far - usual[1]) / (OWN_TAIL * error)).sum(axis=0) / 2)
    return usual[0] + own * (near - usual[0]), usual[1] + own * (far - usual[1])
