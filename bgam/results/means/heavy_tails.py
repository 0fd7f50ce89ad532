"""A bounded mean, averaged over random effects that are Student's t.

What such a term adds to a predictor is one t variate times a scale, which may change with the
covariates. So the average is a weighted sum of the mean at shifted predictors.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

from bgam.arrays import Floats
from bgam.results.estimates.linear_forms import Along
from bgam.results.estimates.quantity import splits

DIGITS = 14.0  # Minus the log of the quadrature's error.
# The nodes are closest within so many scales of zero, and resolve a mean that bends within so many
# units of the predictor from there.
CORE, BENDS = 2.0, 5.0
FLAT = 50.0  # This far from the predictor, a bounded mean has reached its bounds.
WIDEST = 10.0  # Past this scale the rule gains no more nodes, which bounds its cost.
LEAST = 1e-6  # A scale has no derivative at zero, though the average has.

type Function = Callable[[list[Floats]], Floats]


def scale_of(variance: Callable[[Along], Floats], along: Along) -> Floats:
    """Return a derivative of the root of a variance, by Leibniz's rule for its square."""
    if not along:
        return np.sqrt(variance(()) + LEAST**2)
    pairs = (pair for pair in splits(along) if all(pair))
    rest = sum(scale_of(variance, left) * scale_of(variance, right) for left, right in pairs)
    return (variance(along) - rest) / (2 * scale_of(variance, ()))


def averaged(
    function: Function, scales: Mapping[int, Floats], df: Floats, strip: float
) -> Function:
    """Average a function over a t variate, which adds `scales` times itself to some inputs.

    The first of them is the predictor's own, in which the function is analytic within `strip` of
    the real line.
    """
    nodes, weights = rule(next(iter(scales.values())), df, strip)

    def average(inputs: list[Floats]) -> Floats:
        total, shifted = np.zeros(inputs[0].shape), list(inputs)
        for node, weight in zip(nodes, weights, strict=True):
            for place, scale in scales.items():
                shifted[place] = inputs[place] + node * scale
            with np.errstate(over="ignore", invalid="ignore"):
                values = function(shifted)
            # Far out, a slope of zero can be the product of an underflow and an overflow.
            total += weight * (np.nan_to_num(values) if np.isnan(values).any() else values)
        return np.where(np.isnan(inputs[0]), np.nan, total)

    return average


def rule(scale: Floats, df: Floats, strip: float, tail: float = 0.5) -> tuple[Floats, Floats]:
    """Return nodes and weights, each by draws: the trapezoid rule in ``asinh(t / CORE)``.

    That turns the tails' powers into exponentials. The outermost nodes take all that lies beyond,
    where the function must be flat. A step at a centile needs its `tail` probability for that.
    """
    farthest = np.minimum(-special.stdtrit(df, np.exp(-DIGITS - 2)), FLAT / scale.min(axis=0))
    ends = np.arcsinh(
        np.maximum(farthest, -special.stdtrit(df, tail / 50)).clip(min=3 * CORE) / CORE
    )
    reach = np.hypot(CORE * np.minimum(scale.max(axis=0), WIDEST), BENDS)
    count = int(np.ceil(np.nanmax(ends * reach * DIGITS / (2 * np.pi * strip), initial=8.0)))
    step = ends / count
    x = (np.arange(count + 1)[:, None] + 0.5) * step
    nodes = CORE * np.sinh(x)
    log_density = -(df + 1) / 2 * np.log1p(nodes**2 / df) - special.betaln(df / 2, 0.5)
    weights = np.exp(log_density) / np.sqrt(df) * CORE * np.cosh(x) * step
    weights[-1] = np.maximum(0.5 - weights[:-1].sum(axis=0), 0.0)
    weights /= 2 * weights.sum(axis=0)
    return np.vstack([-nodes, nodes]), np.vstack([weights, weights])
