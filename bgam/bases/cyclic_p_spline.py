"""P-splines on a cycle."""

from typing import Self

import numpy as np

from bgam.bases.b_spline import b_splines
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context
from bgam.bases.cycle import cycle_knots, phases
from bgam.bases.p_spline import degree_and_order


class CyclicPSpline(StoredBasis):
    """``bs="cp"``, with ``m`` as for ``"ps"``. There are ``k + 1`` knots, ends included."""

    name = "cp"
    options = ("m", "period", "knots")

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Space the knots evenly round the cycle."""
        degree, order = degree_and_order(context)
        knots, least = cycle_knots(context), max(degree, order + 1, 2)
        if len(knots) == 2:
            distinct = len(phases(context, *knots))
            k = context.size(10, least, null=1, distinct=min(distinct, len(context.x)))
            knots = np.linspace(knots[0], knots[1], k + 1)
        k = context.size_from_knots(len(knots) - 1, least)
        period = knots[-1] - knots[0]
        before, after = knots[k - degree : k] - period, knots[1 : degree + 1] + period
        functions = b_splines(np.concatenate([before, knots, after]), degree, cyclic=True)
        differences = np.linalg.matrix_power(np.roll(np.eye(k), 1, axis=0) - np.eye(k), order)
        return cls(functions, (differences.T @ differences,), (k - (order > 0),))
