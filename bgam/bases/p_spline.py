"""P-splines (Eilers and Marx 1996): B-splines with a penalty on differences of coefficients."""

from typing import Self

import numpy as np

from bgam.bases.b_spline import MOST_DEGREE, b_splines, even_knots
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context


class PSpline(StoredBasis):
    """``bs="ps"``. ``m`` is the degree less one, then the order of the differences."""

    name = "ps"
    options = ("m", "knots")
    yields_to_plate = True

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Space the knots evenly."""
        degree, order = degree_and_order(context)
        knots = even_knots(context, degree, order)
        differences = np.diff(np.eye(len(knots) - degree - 1), order, axis=0)
        return cls(b_splines(knots, degree), (differences.T @ differences,), (len(differences),))


def degree_and_order(context: Context) -> tuple[int, int]:
    """Read ``m`` as mgcv does: a single value stands for both entries."""
    first, second = context.entries("m", 2)
    if context.options.get("m") in (first, (first,)):
        second = first
    degree = 3 if first is None else context.whole("m", first, -1, MOST_DEGREE - 1) + 1
    return degree, 2 if second is None else context.whole("m", second, 0, MOST_DEGREE)
