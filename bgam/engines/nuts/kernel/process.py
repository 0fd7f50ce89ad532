"""The transport of a latent Markov process, given the coefficients.

With the working weights frozen its conditional precision is tridiagonal, so the map from
standard normals and the way back both cost O(n). The process's `scalars` are its SD, the sign
of its correlation over a unit of time, its rate of decay, and the factors on the rows' noise
variance and on the working response.
"""

import math

import numpy as np

from bgam.arrays import Floats
from bgam.engines.nuts.kernel.native import inner, summing
from bgam.engines.nuts.kernel.records import Serial
from bgam.symbolic import elementary as el

# The rows of the state: the correlation with the step before, the innovation's precision, the
# weighted working residual, the variance and the pull given the next step, the process, its
# noise, and the factor on the weight. Step i is in column i + 1, between two columns of zeros.
RHO, PRECISION, RESIDUAL, VARIANCE, RIGHT, PROCESS, NOISE, GAIN = range(8)


@inner
def _padded(rows: int, n: int) -> Floats:
    state = np.empty((rows, n + 2))
    for row in range(rows):
        state[row, 0] = state[row, n + 1] = 0.0
    return state


@summing
def _log_prior(s: Floats, logs: Floats) -> float:
    total = 0.0
    for i in range(len(logs)):
        innovation = s[PROCESS, i + 1] - s[RHO, i + 1] * s[PROCESS, i]
        total += logs[i] - s[PRECISION, i + 1] * innovation * innovation
    return total / 2


@inner
def forward(serial: Serial, scalars: Floats, u: Floats, eta: Floats) -> tuple[Floats, float]:
    """Add the process to `eta`; return the state, and its log prior with the map's volume.

    The loops that wait on the step before do nothing that a SIMD loop can do.
    """
    order, gaps, working = serial.ints, serial.floats, serial.working
    n, sd, sign, rate, noisy = len(order), scalars[0], scalars[1], scalars[2], scalars[3]
    s, logs, growth = _padded(np.int64(8), n), np.empty(n), scalars[4]
    rhos, precisions, variances, noise = s[RHO, 1:], s[PRECISION, 1:], s[VARIANCE, 1:], s[NOISE, 1:]
    for i in range(n):
        decay = el.choose(gaps[i] < math.inf, rate * gaps[i], math.inf)
        odd = gaps[i] - 2.0 * np.floor(gaps[i] / 2.0) == 1.0
        rhos[i] = el.exp(-decay) * el.choose(odd, sign, 1.0)
        precisions[i] = -1.0 / (sd * sd * el.expm1(-2.0 * decay))
    for i in range(n):
        s[GAIN, i + 1] = 1.0 / (1.0 - working[2, i] + working[2, i] * noisy)
    variance = right = 0.0
    for i in range(n):
        row, link, gain = np.uint64(order[i]), rhos[i] * precisions[i], s[GAIN, i + 1]
        diagonal = gain * working[1, row] + precisions[i] + rhos[i + 1] ** 2 * precisions[i + 1]
        s[RESIDUAL, i + 1] = residual = growth * working[0, row] - working[1, row] * eta[row]
        s[RIGHT, i + 1] = right = gain * residual + link * variance * right
        variances[i] = variance = 1.0 / (diagonal - link * link * variance)
    for i in range(n):
        noise[i] = math.sqrt(variances[i]) * u[i]
        logs[i] = el.log(precisions[i] * variances[i])
    later = 0.0
    for step in range(n):
        k, j = np.uint64(n - 1 - step), np.uint64(n - step)
        own = variances[k] * s[RIGHT, j] + noise[k]
        s[PROCESS, j] = later = own + variances[k] * rhos[j] * precisions[j] * later
        eta[np.uint64(order[k])] += later
    return s, _log_prior(s, logs)


@summing
def backward(
    serial: Serial, scalars: Floats, s: Floats, score: Floats, u_slopes: Floats, slopes: Floats
) -> None:
    """Reverse `forward`: correct `score`, and fill in the derivatives in u and the scalars."""
    order, gaps, working = serial.ints, serial.floats, serial.working
    n, sd = len(order), scalars[0]
    rhos, precisions, variances, process = s[RHO], s[PRECISION], s[VARIANCE], s[PROCESS]
    # The derivatives in the process, in RIGHT, and in the diagonal of the conditional precision.
    d = _padded(np.int64(3), n)
    by_process, by_right, by_diagonal = d[0], d[1], d[2]
    carried, pull = 0.0, precisions[1] * process[1]
    for i in range(n):
        following = precisions[i + 2] * (process[i + 2] - rhos[i + 2] * process[i + 1])
        own = score[np.uint64(order[i])] - pull + following * rhos[i + 2]
        by_process[i + 1] = carried = own + rhos[i + 1] * precisions[i + 1] * variances[i] * carried
        pull = following
    right = diagonal = by_noisy = by_growth = 0.0
    for step in range(n):
        k, j, row = np.uint64(n - step), np.uint64(n - step + 1), np.uint64(order[n - 1 - step])
        link, gain = rhos[j] * precisions[j] * variances[k], s[GAIN, k]
        own = by_process[k] * (process[k] - s[NOISE, k] / 2) + 0.5 + link * right * s[RIGHT, k]
        by_diagonal[k] = diagonal = link * link * diagonal - variances[k] * own
        by_right[k] = right = by_process[k] * variances[k] + link * right
        score[row] -= right * gain * working[1, row]
        by_gain = right * s[RESIDUAL, k] + diagonal * working[1, row]
        by_noisy -= by_gain * gain * gain * working[2, np.uint64(n - 1 - step)]
        by_growth += right * gain * working[0, row]
    for i in range(n):
        u_slopes[i] = by_process[i + 1] * math.sqrt(variances[i + 1])
    by_sd = by_rate = 0.0
    for i in range(n):
        rho, precision, diagonal = rhos[i + 1], precisions[i + 1], by_diagonal[i + 1]
        innovation = process[i + 1] - rho * process[i]
        by_link = by_process[i] * process[i + 1] + by_right[i + 1] * s[RIGHT, i]
        by_link = variances[i] * (by_link - 2 * rho * precision * diagonal)
        by_log = diagonal + rho * (by_diagonal[i] * rho + by_link) - innovation * innovation / 2
        by_log = by_log * precision + 0.5
        by_rho = 2 * rho * (by_diagonal[i] + by_log * sd * sd) + by_link + innovation * process[i]
        by_sd += by_log
        by_rate += el.choose(gaps[i] < math.inf, by_rho * precision * rho * gaps[i], 0.0)
    slopes[0] -= 2 * by_sd / sd
    slopes[2] -= by_rate
    slopes[3] += by_noisy
    slopes[4] += by_growth
