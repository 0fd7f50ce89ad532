"""The tail of a weighted sum of chi-square variables."""

import math

import numpy as np

from bgam.arrays import Floats

# The trapezoidal rule along the contour. Its error falls exponentially with 1 / _STEP.
_STEP = 0.04
_NODES = np.arange(0.0, 40.0, _STEP)


def weighted_tail(
    statistic: float, weights: Floats, degrees: Floats, residual_df: float | None = None
) -> float:
    """Return the probability that ``sum(weights * chi2(degrees))`` exceeds `statistic`.

    With `residual_df` the sum is first divided by an independent estimate of the scale,
    ``chi2(residual_df) / residual_df``, as in an F test. Weights must be positive.

    The moment generating function is inverted along a hyperbola through the saddle point, which
    keeps the relative accuracy however far out the tail is.
    """
    largest = weights.max()
    t, weights = float(statistic / largest), weights / largest
    if t < 1e-30:
        return 1.0
    # Integrate the smaller tail. The saddle point lies between the pole at 0 and `edge`.
    upper = t > weights @ degrees
    edge = 0.5 if upper else -(degrees.sum() / 2 + 1) / t
    # Bending towards the side with clearly fewer degrees of freedom damps the oscillation.
    bend = 0.5
    if residual_df is not None:
        bend = 0.5 * (int(residual_df > degrees.sum()) - int(residual_df < degrees @ weights**2))
        edge = 0.5 if upper else -residual_df / (2 * t)
        weights, degrees = np.append(weights, -t / residual_df), np.append(degrees, residual_df)
        t = 0.0

    low, high = sorted((0.0, edge))
    for _ in range(60):
        saddle = (low + high) / 2
        ratios = weights / (1 - 2 * weights * saddle)
        low, high = (saddle, high) if degrees @ ratios < t + 1 / saddle else (low, saddle)
        if high - low < 1e-4 * min(abs(saddle), abs(edge - saddle)):
            break
    width = (2 * degrees @ ratios**2 + saddle**-2) ** -0.5

    s = saddle + width * (bend * (np.cosh(_NODES) - 1) + 1j * np.sinh(_NODES))
    ds = width * (bend * np.sinh(_NODES) + 1j * np.cosh(_NODES))
    cumulants = -0.5 * degrees @ np.log(1 - 2 * np.outer(weights, s))
    heights = (np.exp(cumulants - s * t) * ds / s).imag
    integral = _STEP * (heights.sum() - heights[0] / 2) / math.pi
    return float(np.clip(integral if upper else 1 + integral, 0.0, 1.0))
