"""Truncated-power splines with a ridge penalty (Ruppert, Wand and Carroll 2003)."""

from typing import Self

import numpy as np

from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context
from bgam.bases.cubic import quantile_knots
from bgam.bases.piecewise import Piecewise, shifted_powers


class TruncatedPower(StoredBasis):
    """``bs="tr"``: a polynomial of some ``degree``, whose top coefficient jumps at each knot."""

    name = "tr"
    options = ("degree", "knots")

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Take the user's knots, or inner quantiles of the distinct values."""
        degree = context.whole("degree", context.options.get("degree", 2), 1, 5)
        values, knots, null = context.x[:, 0], context.given_knots(), degree + 1
        if knots is None:
            k = context.size(10, null + 1, null=null)
            knots = quantile_knots(values, k - null + 2)[1:-1]
        k = context.size_from_knots(len(knots) + null, null + 1)
        if knots[0] <= values[0] or knots[-1] >= values[-1]:
            raise context.refuse(
                f"the knots run from {knots[0]:g} to {knots[-1]:g}, but must lie strictly inside "
                f"the range of {context.names[0]}, {values[0]:g} to {values[-1]:g}."
            )
        breaks = np.concatenate([values[:1], knots, values[-1:]])
        scale = float(values[-1] - values[0])
        origins = np.append(breaks[0], breaks)[:, None]
        centre = context.counts @ values / context.counts.sum()
        polynomials = shifted_powers((origins - centre) / scale, np.arange(null), null)
        truncated = shifted_powers((origins - knots) / scale, np.full(len(knots), degree), null)
        truncated *= (origins >= knots)[:, None]
        functions = Piecewise(breaks, np.concatenate([truncated, polynomials], axis=2), scale)
        return cls(functions, (np.diag(np.arange(k) < len(knots)).astype(float),), (len(knots),))
