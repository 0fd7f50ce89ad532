"""The transport of a latent Markov process, given the coefficients.

With the working weights frozen its conditional precision is tridiagonal, so the map from
standard normals and the way back both cost O(n). The process's `scalars` are its SD, the sign
of its correlation over a unit of time, its rate of decay, and the factor by which the
dispersion rescales the weights.
"""

import math

import numpy as np

from bgam.arrays import Floats
from bgam.engines.nuts.kernel.native import inner, summing
from bgam.engines.nuts.kernel.records import Serial
from bgam.symbolic import elementary as el

# The rows of the state: the correlation with the step before, the innovation's precision, the
# Cholesky factor's reciprocal diagonal and subdiagonal, the whitened mean, the process, and
# the weighted working residual.
RHO, PRECISION, PIVOT, BELOW, MEAN, PROCESS, RESIDUAL = range(7)


@inner
def forward(serial: Serial, scalars: Floats, u: Floats, eta: Floats) -> tuple[Floats, float]:
    """Add the process to `eta`; return the state, and its log prior with the map's volume."""
    order, gaps, working = serial.ints, serial.floats, serial.working
    n, sd, sign, rate = len(order), scalars[0], scalars[1], scalars[2]
    s, gain = np.zeros((7, n + 1)), scalars[3]
    rhos, precisions = s[RHO], s[PRECISION]
    for i in range(n):
        decay = el.choose(gaps[i] < math.inf, rate * gaps[i], math.inf)
        odd = gaps[i] - 2.0 * np.floor(gaps[i] / 2.0) == 1.0
        rhos[i] = el.exp(-decay) * el.choose(odd, sign, 1.0)
        precisions[i] = -1.0 / (sd * sd * el.expm1(-2.0 * decay))
    total, variance, pivot, mean, volume = 0.0, 0.0, 0.0, 0.0, 1.0
    for i in range(n):
        row = order[i]
        link = -s[RHO, i] * s[PRECISION, i]
        diagonal = gain * working[1, row] + s[PRECISION, i]
        diagonal += s[RHO, i + 1] ** 2 * s[PRECISION, i + 1]
        # The next row waits for the variance alone, and not for its root.
        variance = 1.0 / (diagonal - link * link * variance)
        below, pivot = link * pivot, math.sqrt(variance)
        s[RESIDUAL, i] = working[0, row] - working[1, row] * eta[row]
        mean = (gain * s[RESIDUAL, i] - below * mean) * pivot
        s[PIVOT, i], s[BELOW, i], s[MEAN, i] = pivot, below, mean
        volume *= s[PRECISION, i] * variance
        if i % 8 == 7 or i == n - 1:
            total, volume = total + math.log(volume) / 2, 1.0
    for i in range(n - 1, -1, -1):
        s[PROCESS, i] = (s[MEAN, i] + u[i] - s[BELOW, i + 1] * s[PROCESS, i + 1]) * s[PIVOT, i]
        eta[order[i]] += s[PROCESS, i]
    for i in range(n):
        total -= s[PRECISION, i] * (s[PROCESS, i] - s[RHO, i] * s[PROCESS, i - 1]) ** 2 / 2
    return s, total


@summing
def backward(
    serial: Serial, scalars: Floats, s: Floats, score: Floats, u_slopes: Floats, slopes: Floats
) -> None:
    """Reverse `forward`: correct `score`, and fill in the derivatives in u and the scalars."""
    order, gaps, working = serial.ints, serial.floats, serial.working
    n, sd, gain = len(order), scalars[0], scalars[3]
    d = np.zeros((6, n + 1))
    for i in range(n):
        innovation = s[PROCESS, i] - s[RHO, i] * s[PROCESS, i - 1]
        pull = s[PRECISION, i] * innovation
        d[PROCESS, i] += score[order[i]] - pull
        d[PROCESS, i - 1] += pull * s[RHO, i]
        d[RHO, i] = pull * s[PROCESS, i - 1]
        d[PRECISION, i] = (1.0 / s[PRECISION, i] - innovation * innovation) / 2
    # From here the PIVOT row of `d` holds derivatives in the pivot's logarithm.
    for i in range(n):
        u_slopes[i] = d[MEAN, i] = d[PROCESS, i] * s[PIVOT, i]
        d[PIVOT, i] = 1.0 + d[PROCESS, i] * s[PROCESS, i]
        d[BELOW, i + 1] = -u_slopes[i] * s[PROCESS, i + 1]
        d[PROCESS, i + 1] -= u_slopes[i] * s[BELOW, i + 1]
    for i in range(n - 1, -1, -1):
        row, right = order[i], d[MEAN, i] * s[PIVOT, i]
        score[row] -= right * gain * working[1, row]
        diagonal = -(d[PIVOT, i] + d[MEAN, i] * s[MEAN, i]) * s[PIVOT, i] ** 2 / 2
        slopes[3] += right * s[RESIDUAL, i] + diagonal * working[1, row]
        below = d[BELOW, i] - right * s[MEAN, i - 1] - 2 * diagonal * s[BELOW, i]
        d[MEAN, i - 1] -= right * s[BELOW, i]
        d[PIVOT, i - 1] += below * s[BELOW, i]
        d[PRECISION, i] += diagonal - below * s[RHO, i] * s[PIVOT, i - 1]
        d[RHO, i] -= below * s[PRECISION, i] * s[PIVOT, i - 1]
        d[PRECISION, i + 1] += diagonal * s[RHO, i + 1] ** 2
        d[RHO, i + 1] += 2 * diagonal * s[RHO, i + 1] * s[PRECISION, i + 1]
    by_precision = by_rate = 0.0
    for i in range(n):
        rho, precision = s[RHO, i], s[PRECISION, i]
        by_precision += d[PRECISION, i] * precision
        through = d[RHO, i] + 2 * d[PRECISION, i] * rho * (precision * sd) ** 2
        by_rate += el.choose(gaps[i] < math.inf, through * rho * gaps[i], 0.0)
    slopes[0] -= 2 * by_precision / sd
    slopes[2] -= by_rate
