"""Natural cubic regression splines, whose coefficients are the values at the knots."""

from dataclasses import replace
from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context
from bgam.bases.piecewise import Piecewise


class Cubic(StoredBasis):
    """``bs="cr"``, with knots at evenly spaced quantiles of the distinct values."""

    name = "cr"
    options = ("knots",)
    second_order = True
    yields_to_plate = True
    keeps_coordinates = True

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Place the knots and solve for the second derivatives."""
        knots = context.given_knots()
        if knots is None:
            knots = quantile_knots(context.x[:, 0], context.size(10, 3))
        k = context.size_from_knots(len(knots), 3)
        functions, penalty = interpolating_splines(knots, cyclic=False)
        return cls(functions, (penalty,), (k - 2,))


class ShrinkingCubic(Cubic):
    """``bs="cs"``: straight lines are lightly penalised too, so the whole term can vanish."""

    name = "cs"

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Give two straight lines a tenth and a hundredth of the smallest positive eigenvalue."""
        basis = super().learn(context)
        assert isinstance(basis.functions, Piecewise)
        knots, penalty = basis.functions.breaks, basis.matrices[0]
        # These are the two lines that mgcv uses, though rounding decides their order there.
        pair = np.linalg.qr(np.column_stack([knots - knots[0], np.ones(len(knots))]))[0]
        lines = (pair * [0.01, 0.1]) @ pair.T
        penalty = penalty + np.linalg.eigvalsh(penalty)[2] * lines
        return replace(basis, matrices=(penalty,), ranks=(len(knots),))


def quantile_knots(values: Floats, count: int) -> Floats:
    """Return evenly spaced quantiles of sorted values, the two ends included."""
    positions = np.arange(count) * (len(values) - 1) / (count - 1)
    below = positions.astype(np.int64)
    above = np.minimum(below + 1, len(values) - 1)
    return values[below] + (positions - below) * (values[above] - values[below])


def interpolating_splines(
    knots: Floats, *, cyclic: bool, stiffness: Floats | None = None
) -> tuple[Piecewise, Floats]:
    """Return the cubic splines that are 1 at one knot and 0 at the rest, and their penalty.

    That is the integral of the squared second derivative, times each piece's `stiffness`.
    """
    steps = np.diff(knots)[:, None] / (knots[-1] - knots[0])
    size = len(knots) - cyclic
    identity = np.eye(size)
    left, right = identity[: len(steps)], identity[np.arange(1, len(knots)) % size]
    slopes = (right - left) / steps
    # A continuous slope at each knot ties the second derivatives there to the values.
    bends = (left - right).T @ slopes
    coupling = (left.T @ (steps * (2 * left + right)) + right.T @ (steps * (left + 2 * right))) / 6
    inner = slice(None) if cyclic else slice(1, -1)
    second = np.zeros((size, size))
    second[inner] = np.linalg.solve(coupling[inner, inner], bends[inner])
    start, end = left @ second, right @ second
    pieces = [left, slopes - steps * (2 * start + end) / 6, start / 2, (end - start) / (6 * steps)]
    functions = Piecewise.between(knots, np.stack(pieces, axis=1), cyclic=cyclic)
    weights = steps if stiffness is None else steps * stiffness[:, None]
    penalty = start.T @ (weights * (2 * start + end)) + end.T @ (weights * (start + 2 * end))
    return functions, penalty / 6
