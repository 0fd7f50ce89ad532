"""Evaluating a curve wherever its features need it, whatever grid it was asked on."""

from collections.abc import Callable

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.errors import BgamError
from bgam.results.estimates.axis import Axis

POINTS = 100  # In a default grid, from which the search starts.
MOST_POINTS = 50_000
ROUNDS = 14  # Each cuts an interval in three, so a jump is placed within 1e-8 of the range.
# Uneven, so that no cycle passes through both and through the ends at one phase.
PROBES = np.array([0.309, 0.647])
# A line between neighbouring points may miss by this share of the draws' spread or, where they
# hardly differ, of the curve's range.
TOLERANCE, FLOOR = 0.1, 1e-5


def resolving_points(axis: Axis, start: Floats, evaluate: Callable[[Floats], Floats]) -> Floats:
    """Add points to an even grid until straight lines between them follow every curve.

    Parameters
    ----------
    start
        Points to include.
    evaluate
        Takes sorted points to some draws at them, as curves by points by draws.
    """
    points = axis.spaced(POINTS)
    u = axis.forward(points)
    extra = start[(start > axis.low) & (start < axis.high)]
    near = np.abs(u[:, None] - axis.forward(extra)).min(axis=0) < 1e-7 * np.ptp(u)
    points = np.union1d(points, extra[~near])
    left, right, floor = points[:-1], points[1:], None
    for _ in range(ROUNDS):
        ends = axis.forward(left), axis.forward(right)
        probes = axis.backward((ends[0] + np.outer(PROBES, ends[1] - ends[0])).ravel())
        asked, places = np.unique(np.r_[left, probes, right], return_inverse=True)
        values = evaluate(asked)[:, places.reshape(-1, len(left))]
        if floor is None:
            finite = np.where(np.isfinite(values), values, np.nan)[..., 0].reshape(len(values), -1)
            top, bottom = np.fmax.reduce(finite, axis=1), np.fmin.reduce(finite, axis=1)
            floor = np.fmax(FLOOR * (top - bottom), 1e-10 * np.fmax(top, -bottom))[:, None, None]
        rough = _misses(values, np.maximum(floor, 1e-12 * np.nanmax(floor, initial=0.0)))
        if not rough.any():
            break
        corners = np.stack([left, *probes.reshape(len(PROBES), -1), right])[:, rough]
        points = np.union1d(points, corners)
        left, right = corners[:-1].ravel(), corners[1:].ravel()
        if len(points) > MOST_POINTS:
            raise BgamError(
                f"This curve turns too often along {axis.name} to follow with {MOST_POINTS:,} "
                f"points. Narrow it, with at={{{axis.name!r}: [start, ..., end]}}."
            )
    return points


def _misses(values: Floats, floor: Floats) -> Bools:
    """Mark the intervals that a line misses; `values` is curves by corners by those by draws."""
    first, probed, last = values[:, :1], values[:, 1:-1], values[:, -1:]
    count = values.shape[-1]
    with np.errstate(all="ignore"):
        errors = np.sort(np.abs(first + PROBES[:, None, None] * (last - first) - probed))
        ranked = np.sort(probed)
        spread = (ranked[..., count * 5 // 6] - ranked[..., count // 6]) / 2
        missed = errors[..., count * 3 // 4] > np.maximum(TOLERANCE * spread, floor)
    # A curve may be undefined at a point, as the slope of a square root is at zero.
    missed |= np.isnan(first + last).all(axis=-1) & np.isfinite(probed).all(axis=-1)
    return missed.any(axis=(0, 1))
