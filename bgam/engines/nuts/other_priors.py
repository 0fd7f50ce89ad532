"""The kernel's programs for coefficients whose prior is not its normal one.

Where the data say little about an effect that is t, its posterior has the prior's tails, which
NUTS explores slowly, and the effects hold their degrees of freedom in place. So the standard normal
``v`` that gives it is first bent to ``exp(-a**2 / 2) sinh(a v) / a``. With ``a**2 = 1.5 / df`` that
makes it a t variate, to first order in ``1 / df``. The data straighten the tails, so ``a`` shrinks
with the prior's share of the precision. Any such map leaves the posterior exact.
"""

from typing import Any

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel import records
from bgam.latent.coordinates import OtherPrior
from bgam.symbolic.program import assemble

BEND = 1.5
LEAST_SHARE = 1e-6  # The formulas divide by it.
# Farther out there is no mass to speak of, but taking the stand-in's density away again leaves only
# rounding, whose false peaks trap a chain.
FARTHEST = 1e6


def levels_record(
    prior: OtherPrior, zs: list[sym.Expr], index: Ints, shares: Floats, first: int
) -> tuple[records.Levels, list[sym.Expr]]:
    """Pack one prior, and return the scalars that it expects among the values from `first` on."""
    source, target, share = (
        [sym.symbol(f"{name} {k}") for k in range(index.shape[1])]
        for name in ("source", "target", "share")
    )
    ratio, bent = prior.log_ratio(source), []
    volume: Any = 0.0
    if prior.df is not None and BEND:
        for v, own in zip(source, share, strict=True):
            a = own * sym.sqrt(BEND / prior.df)
            grown = sym.expm1(a * v)
            sinh = grown * (grown + 2) / (2 * grown + 2)
            bent.append(sinh * sym.exp(a * a * -0.5) / a)
            volume += sym.log(grown + 1 - sinh) - a * a * 0.5
            volume += sym.where(sym.less(sym.abs(bent[-1]), FARTHEST), 0.0, -np.inf)
    (ratio, volume, *bent), scalars = sym.hoist([ratio, volume, *bent], zs, "scalar ")

    def program(outputs: list[Any]) -> records.Code:
        return records.Code(*assemble(outputs, [*source, *target, *share, *scalars]))

    def backward(value: Any, moved: list[sym.Expr]) -> records.Code:
        """Pass the slopes in `target` back through `moved`, and add those of `value`."""
        total = value + sum(slope * x for slope, x in zip(target, moved, strict=True))
        slopes = sym.gradient(total, [*source, *scalars])
        return program([*slopes[: len(source)], value, *slopes[len(source) :]])

    record = records.Levels(
        np.ascontiguousarray(index.T),
        np.ascontiguousarray(np.fmax(shares.T, LEAST_SHARE)),
        first,
        len(scalars),
        program(bent),
        backward(ratio, source),
        backward(volume, bent) if bent else program([]),
    )
    return record, list(scalars.values())
