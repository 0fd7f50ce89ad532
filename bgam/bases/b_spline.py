"""B-splines with integrated squared derivatives as penalties."""

from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context
from bgam.bases.piecewise import Piecewise

MOST_DEGREE = 10


class BSpline(StoredBasis):
    """``bs="bs"``. ``m`` is the degree, then the order of derivative for each penalty."""

    name = "bs"
    options = ("m", "knots")

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Space the knots evenly and integrate each penalty exactly."""
        first, *rest = context.entries("m", MOST_DEGREE + 2)
        degree = 3 if first is None else context.whole("m, the degree,", first, 1, MOST_DEGREE)
        orders = [
            context.whole("the order of a penalty in m", order, 0, degree)
            for order in rest
            if order is not None
        ] or [degree - 1]
        if len(set(orders)) < len(orders):
            raise context.refuse(f"m repeats a penalty's order: {orders}. Give each once.")
        given = context.given_knots()
        if given is not None and len(given) == 4:
            knots = _knots_with_margins(context, given, degree, min(orders))
        else:
            knots = even_knots(context, degree, min(orders))
        functions = b_splines(knots, degree)
        size = len(knots) - degree - 1
        matrices = tuple(functions.roughness(order) for order in orders)
        return cls(functions, matrices, tuple(size - order for order in orders))

    @property
    def null_dimension(self) -> int:
        """The polynomials that the lowest derivative sends to zero."""
        return self.size - max(self.ranks)


def even_knots(context: Context, degree: int, null: int, default: int = 10) -> Floats:
    """Return all the knots: the user's, or evenly spaced over two given ends or the data."""
    given, values = context.given_knots(), context.x[:, 0]
    least = max(degree, null) + 1
    if given is None or len(given) == 2:
        k = context.size(default, least, null=null)
        lower, upper = values[[0, -1]] if given is None else given
        knots = spread_knots(lower, upper, k, degree)
    else:
        knots = given
        context.size_from_knots(len(knots) - degree - 1, least)
    _check_cover(context, knots[degree], knots[-degree - 1])
    return knots


def spread_knots(lower: float, upper: float, size: int, degree: int) -> Floats:
    """Space the knots of `size` B-splines evenly over a range widened by 0.1% each side."""
    margin = 0.001 * (upper - lower)
    step = (upper - lower + 2 * margin) / (size - degree)
    return lower - margin + step * np.arange(-degree, size + 1)


def _knots_with_margins(context: Context, given: Floats, degree: int, null: int) -> Floats:
    """Spread knots between the middle two of four, leaving one long piece on each side."""
    k = context.size(10, degree + 3, null=null)
    _check_cover(context, given[0], given[3])
    inner = np.linspace(given[1], given[2], k - degree - 1)
    outer = (inner[1] - inner[0]) * np.arange(degree + 1)
    return np.concatenate([given[0] - outer[::-1], inner, given[3] + outer])


def _check_cover(context: Context, lower: float, upper: float) -> None:
    smallest, largest = context.x[[0, -1], 0]
    if smallest < lower or largest > upper:
        raise context.refuse(
            f"{context.names[0]} runs from {smallest:g} to {largest:g}, but the knots cover only "
            f"{lower:g} to {upper:g}. Give two knots that enclose the data."
        )


def b_splines(knots: Floats, degree: int, *, cyclic: bool = False) -> Piecewise:
    """Build the B-splines of a degree, by the Cox-de Boor recursion on their coefficients."""
    breaks = knots[degree : len(knots) - degree]
    pieces = np.arange(len(breaks) - 1)
    # Each piece sees the knots around it, measured from its left end.
    near = knots[pieces[:, None] + np.arange(2 * degree + 2)] - breaks[:-1, None]
    near /= breaks[-1] - breaks[0]
    local = np.zeros((len(pieces), 1, degree + 1))  # piece, spline that is not zero on it, power
    local[..., 0] = 1.0
    for level in range(1, degree + 1):
        starts = near[:, degree - level + 1 : degree + 1, None]
        ends = near[:, degree + 1 : degree + level + 1, None]
        share = local / (ends - starts)
        times_t = np.roll(share, 1, axis=2)
        local = np.zeros((len(pieces), level + 1, degree + 1))
        local[:, :-1] += ends * share - times_t
        local[:, 1:] += times_t - starts * share
    size = len(pieces) if cyclic else len(pieces) + degree
    inner = np.zeros((len(pieces), degree + 1, size))
    for offset in range(degree + 1):
        inner[pieces, :, (pieces + offset) % size] += local[:, offset]
    return Piecewise.between(breaks, inner, cyclic=cyclic)
