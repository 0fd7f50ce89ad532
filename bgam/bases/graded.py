"""Cubic splines that are fine and supple in some stretches, and coarse and stiff in others."""

from typing import Self

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context
from bgam.bases.cubic import interpolating_splines

# A covariate is skewed if half of its distinct values fit in this share of its range.
CROWDED = 0.1
# Over many orders of magnitude, half of those fit in this share of theirs. So many can show that.
STILL_CROWDED, FEWEST = 0.25, 16
# In a tail, the stiffness grows as this power of the distance from the bulk. At 3, the curve
# would be as smooth in the covariate's logarithm there as it is in the covariate within the bulk.
POWER = 2.5
MOST_VALUES = 1000


class Graded(StoredBasis):
    """``bs="graded"``. The penalty is the squared second derivative times a local stiffness.

    That rises along the tails of a skewed covariate, and follows the context's `stiffness`.
    Straight lines remain unpenalised.
    """

    name = "graded"
    second_order = True
    keeps_coordinates = True

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Interpolate between `graded_knots`."""
        k = context.size(10, 3)
        knots, pieces = graded_knots(context, k)
        functions, penalty = interpolating_splines(knots, cyclic=False, stiffness=pieces)
        return cls(functions, (penalty,), (k - 2,))


def graded_knots(context: Context, count: int, parts: int = 1) -> tuple[Floats, Floats]:
    """Space knots as the detail that the data and the stiffness let the curve have.

    Each is one of the values, or cuts the gap between two into up to so many `parts`. They come
    with the stiffness of each piece.
    """
    values, logs = stretches(context.x[:, 0])
    if context.stiffness is not None:
        given = np.linspace(0, 1, len(context.stiffness))
        logs = logs + np.interp(np.linspace(0, 1, len(logs)), given, context.stiffness)
    values = np.interp(np.arange(parts * len(logs) + 1) / parts, np.arange(len(values)), values)
    stiffness, widths = np.exp(logs - logs.min()).repeat(parts), np.diff(values)
    # A smoothing spline's bandwidth goes as the fourth root of stiffness over density.
    picks = _spread(widths**0.75 / stiffness**0.25, count)
    # Each piece gives way as much as the stretches in it do together.
    return values[picks], np.diff(values[picks]) / np.add.reduceat(widths / stiffness, picks[:-1])


def stretches(values: Floats) -> tuple[Floats, Floats]:
    """Thin sorted, distinct values. Return them with the log stiffness that skew puts between."""
    ranks = np.linspace(0, len(values) - 1, min(len(values), MOST_VALUES))
    kept = values[ranks.round().astype(np.int64)]
    if not is_skewed(values):
        return kept, np.zeros(len(kept) - 1)
    low, high = _bulk(kept)
    distances = np.maximum(np.abs(2 * kept - low - high) / (high - low), 1.0)
    # The nearer end counts, so that a curve can turn at once towards a far outlier.
    return kept, POWER * np.log(np.minimum(distances[1:], distances[:-1]))


def is_skewed(values: Floats) -> bool:
    """Tell whether sorted, distinct values crowd into a small part of their range."""
    low, high = _narrowest(values)
    return len(values) > 3 and bool(high - low < CROWDED * (values[-1] - values[0]))


def _bulk(values: Floats) -> tuple[float, float]:
    """Return the ends of the narrowest half, or of its own, for as long as that is crowded too."""
    low, high = _narrowest(values)
    inner = values[(low <= values) & (values <= high)]
    if len(inner) >= FEWEST and np.ptp(_narrowest(inner)) < STILL_CROWDED * (high - low):
        return _bulk(inner)
    return low, high


def _narrowest(values: Floats) -> tuple[float, float]:
    """Return the ends of the shortest range that holds half of some sorted values."""
    half = len(values) // 2
    first = np.argmin(values[half:] - values[: len(values) - half])
    return values[first], values[first + half]


def _spread(steps: Floats, count: int) -> Ints:
    """Pick `count` different points, the ends among them, about equally many `steps` apart."""
    for _ in range(count):
        # A step longer than the knots' spacing is one piece, however long it is.
        steps = np.minimum(steps, steps.sum() / (count - 1))
    places = np.concatenate([[0.0], steps.cumsum()])
    picks = np.interp(np.linspace(0, places[-1], count), places, np.arange(len(places))).round()
    order = np.arange(count)
    spare = np.clip(np.maximum.accumulate(picks - order), 0, len(places) - count)
    return (spare + order).astype(np.int64)
