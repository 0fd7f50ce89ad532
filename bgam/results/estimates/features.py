"""Features of a curve: its peak, its crossings, its area, and where a band clears a threshold."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.results.estimates.axis import Axis
from bgam.results.estimates.linear_forms import Along, Draws
from bgam.results.estimates.quantity import CHUNK, Quantity

TIED = 2e-4  # Peaks within this share of a curve's range are equally high, and the first counts.
MOVED = 0.05  # The share of the range by which chance may move a firm region's ends.


@dataclass(frozen=True, eq=False)
class Feature(Quantity):
    """One number for each draw of each curve; NaN where the draw has no such feature.

    Attributes
    ----------
    find
        Takes a curve's overlapping pieces, each as points and their draws, to the feature.
    axis
        The scale on which the curve is searched.
    located
        Whether the feature is a place on the axis.
    period
        The length of the cycle that the curve runs over, if it does.
    """

    base: Quantity
    x: Floats
    curves: Sequence[Ints]
    find: Callable[[Iterable[tuple[Floats, Floats]]], Floats]
    axis: Axis
    located: bool
    period: float | None = None
    _found: dict[tuple[int, Draws], Floats] = field(default_factory=dict, init=False, repr=False)

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Search each curve's draws."""
        return np.stack([self._search(row, draws) for row in rows])

    def _search(self, row: int, draws: Draws) -> Floats:
        if (row, draws) not in self._found:
            curve, size = self.curves[row], max(2 * CHUNK // draws.size, 8)
            parts = (curve[at : at + size + 2] for at in range(0, max(len(curve) - 2, 1), size))
            pieces = ((self.axis.forward(self.x[p]), self.base.collect(p, draws)) for p in parts)
            with np.errstate(all="ignore"):
                found = self.find(pieces)
                found = self.axis.backward(found) if self.located else found
            if self.period and self.located and not draws.is_point:
                # A peak in late December is next to one in early January.
                shift = np.nan_to_num(found - self._search(row, draws.point))
                found = found - self.period * np.rint(shift / self.period)
            self._found[row, draws] = found
        return self._found[row, draws]


def extreme(
    pieces: Iterable[tuple[Floats, Floats]], *, sign: int, height: bool, ends: bool = False
) -> Floats:
    """Locate each draw's highest point (lowest for `sign` -1), unless that is at an end.

    The parabola through the three nearest points places it between them. With `ends`, its height
    is wanted wherever it is.
    """
    found, highest, lowest = [], np.nan, np.nan
    for x, y in pieces:
        y = y if sign > 0 else -y
        highest = np.fmax(highest, np.fmax.reduce(y, axis=0))
        lowest = np.fmin(lowest, np.fmin.reduce(y, axis=0))
        left, draw = np.nonzero((y[1:-1] > y[:-2]) & (y[1:-1] > y[2:]))
        before, after, top = x[left + 1] - x[left], x[left + 2] - x[left + 1], y[left + 1, draw]
        rise, fall = (top - y[left, draw]) / before, (y[left + 2, draw] - top) / after
        bend = (fall - rise) / (before + after)
        slope = rise + bend * before
        # Points crowd together at a jump or a kink, where there is no parabola.
        shift = np.where(np.abs(np.log(before / after)) < 3, -slope / (2 * bend), 0.0)
        found.append((draw, x[left + 1] + shift, top + slope * shift / 2))
    draw, place, top = map(np.concatenate, zip(*found, strict=True))
    best = np.full(np.shape(highest), -np.inf)
    np.fmax.at(best, draw, top)
    if ends:
        return np.asarray(sign * np.where(np.isnan(highest), np.nan, np.fmax(best, highest)))
    chosen = np.flatnonzero(top >= (best - TIED * (highest - lowest))[draw])[::-1]
    result = np.full(len(best), np.nan)
    result[draw[chosen]] = sign * top[chosen] if height else place[chosen]
    # A flat curve has only rounding errors for peaks.
    return np.where((best >= highest) & (highest - lowest > 1e-12 * np.abs(best)), result, np.nan)


def first_crossing(
    pieces: Iterable[tuple[Floats, Floats]], *, level: float, direction: str
) -> Floats:
    """Locate where each draw first passes `level`, on the parabola through the nearest points."""
    found: Any = np.nan
    for x, y in pieces:
        if len(x) < 2:
            return np.full(y.shape[1], np.nan)
        gap = y - level
        up, down = (gap[:-1] < 0) & (gap[1:] >= 0), (gap[:-1] > 0) & (gap[1:] <= 0)
        passes = {"up": up, "down": down, "either": up | down}[direction]
        left, draw = passes.argmax(axis=0), np.arange(y.shape[1])
        third = np.where(left > 0, left - 1, min(2, len(x) - 1))
        (x0, x1, x2), (y0, y1, y2) = zip(
            *((x[i], gap[i, draw]) for i in (left, left + 1, third)), strict=True
        )
        root, slope = _root(x0, x1, y0, y1), (y1 - y0) / (x1 - x0)
        bend = ((y2 - y1) / (x2 - x1) - slope) / (x2 - x0)
        step = bend * (root - x0) * (root - x1) / (slope + bend * (2 * root - x0 - x1))
        root = np.where(np.abs(step) < (x1 - x0) / 4, (root - step).clip(x0, x1), root)
        found = np.where(np.isnan(found) & passes[left, draw], root, found)
        if not np.isnan(found).any():
            break
    return found


def _root(x0: Floats, x1: Floats, y0: Floats, y1: Floats) -> Floats:
    return x0 + (x1 - x0) * y0 / (y0 - y1)


def trapezoid_weights(x: Floats, start: float, end: float) -> Floats:
    """Return the weights that integrate the line through a curve's points from start to end."""
    low, high = x[:-1].clip(start, end), x[1:].clip(start, end)
    share = ((low + high) / 2 - x[:-1]) / np.diff(x)
    weights = np.zeros(len(x))
    weights[:-1] += (high - low) * (1 - share)
    weights[1:] += (high - low) * share
    return weights


def gauss_rule(edges: Floats) -> tuple[Floats, Floats]:
    """Return the points and weights that integrate a cubic exactly between each pair of edges."""
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + np.array([-1, 1]) / 3**0.5)).ravel(), half.repeat(2)


def stretches(x: Floats, margin: Floats) -> list[tuple[float, float]]:
    """List the intervals over which `margin` is positive, interpolating their ends."""
    inside = np.concatenate([[False], margin > 0, [False]])
    changes = np.flatnonzero(inside[1:] != inside[:-1])
    left, right = np.maximum(changes - 1, 0), np.minimum(changes, len(x) - 1)
    with np.errstate(all="ignore"):
        ends = _root(x[left], x[right], margin[left], margin[right])
    last = np.where(np.arange(len(changes)) % 2, x[left], x[right])
    ends = np.where(np.isfinite(ends) & (left < right), ends, last)
    return list(zip(ends[::2], ends[1::2], strict=True))


def regions(
    x: Floats, band: Floats, threshold: float, error: Floats
) -> list[tuple[float, float, int, bool]]:
    """List the start, end and sign of each stretch where a band's limits exclude a threshold.

    The last entry marks a stretch that the limits' Monte Carlo `error` could remove, split,
    join to another or move.
    """
    found = []
    for sign, margin in ((1, band[0] - threshold), (-1, threshold - band[1])):
        # A limit that rests on the threshold, as a shape's does where it is flat, stays there.
        narrow, wide = stretches(x, margin - error), stretches(x, margin + error * (margin != 0))
        for start, end in stretches(x, margin):
            first, last = next((a, b) for a, b in wide if a <= start and end <= b)
            inner = [(a, b) for a, b in narrow if first <= a and b <= last]
            moved = max(inner[0][0] - first, last - inner[0][1]) if len(inner) == 1 else np.inf
            found.append((start, end, sign, bool(moved > MOVED * np.ptp(x))))
    return sorted(found)
