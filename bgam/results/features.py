"""Features of a curve: its peak, its crossings, its area, and where a band clears a threshold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.results.predictor import Along, Draws
from bgam.results.quantity import Quantity


@dataclass(frozen=True, eq=False)
class Feature(Quantity):
    """One number for each draw of each curve; NaN where the draw has no such feature."""

    base: Quantity
    x: Floats
    curves: Sequence[Ints]
    find: Callable[[Floats, Floats], Floats]

    @property
    def size(self) -> int:
        """The number of curves."""
        return len(self.curves)

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Search each curve's draws."""
        curves = (self.curves[row] for row in rows)
        with np.errstate(all="ignore"):
            return np.stack([self.find(self.x[c], self.base.collect(c, draws)) for c in curves])


def extreme(x: Floats, y: Floats, *, sign: int, height: bool) -> Floats:
    """Locate each column's highest point (lowest for `sign` -1), unless that is at an end.

    The parabola through the three nearest grid points places it between them.
    """
    if len(x) < 3:
        return np.full(y.shape[1], np.nan)
    best = (sign * y).argmax(axis=0)
    middle, columns = best.clip(1, len(x) - 2), np.arange(y.shape[1])
    before, after = x[middle] - x[middle - 1], x[middle + 1] - x[middle]
    top = y[middle, columns]
    rise, fall = (top - y[middle - 1, columns]) / before, (y[middle + 1, columns] - top) / after
    bend = (fall - rise) / (before + after)
    slope = rise + bend * before
    shift = -slope / (2 * bend)
    # A flat curve has only rounding errors for peaks.
    flat = np.ptp(y, axis=0) <= 1e-12 * np.abs(top)
    found = top + slope * shift / 2 if height else x[middle] + shift
    return np.where((best == middle) & ~flat, found, np.nan)


def first_crossing(x: Floats, y: Floats, *, level: float, direction: str) -> Floats:
    """Locate where each column first passes `level`, by linear interpolation."""
    if len(x) < 2:
        return np.full(y.shape[1], np.nan)
    gap = y - level
    up, down = (gap[:-1] < 0) & (gap[1:] >= 0), (gap[:-1] > 0) & (gap[1:] <= 0)
    passes = {"up": up, "down": down, "either": up | down}[direction]
    left, columns = passes.argmax(axis=0), np.arange(y.shape[1])
    found = _root(x[left], x[left + 1], gap[left, columns], gap[left + 1, columns])
    return np.where(passes[left, columns], found, np.nan)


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


def stretches(x: Floats, margin: Floats) -> list[tuple[float, float]]:
    """List the intervals over which `margin` is positive, interpolating their ends."""
    inside = np.concatenate([[False], margin > 0, [False]])
    changes = np.flatnonzero(inside[1:] != inside[:-1])
    left, right = np.maximum(changes - 1, 0), np.minimum(changes, len(x) - 1)
    with np.errstate(all="ignore"):
        ends = _root(x[left], x[right], margin[left], margin[right])
    ends = np.where(np.isfinite(ends) & (left < right), ends, x[right])
    return list(zip(ends[::2], ends[1::2], strict=True))
