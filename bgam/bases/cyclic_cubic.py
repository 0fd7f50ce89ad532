"""Cubic regression splines that join smoothly at the ends of a cycle."""

from typing import Self

from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context
from bgam.bases.cubic import interpolating_splines, quantile_knots
from bgam.bases.cycle import cycle_knots, phases


class CyclicCubic(StoredBasis):
    """``bs="cc"``. ``k`` counts the knots, of which the first and last are the same point."""

    name = "cc"
    options = ("period", "knots")
    second_order = True
    keeps_coordinates = True

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Place the knots at quantiles of the distinct values and the cycle's ends."""
        knots = cycle_knots(context)
        if len(knots) == 2:
            values = phases(context, *knots)
            knots = quantile_knots(values, context.size(10, 4, null=1, distinct=len(values)))
        k = context.size_from_knots(len(knots), 4)
        functions, penalty = interpolating_splines(knots, cyclic=True)
        return cls(functions, (penalty,), (k - 2,))
