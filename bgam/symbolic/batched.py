"""The machine's series and continued fractions, arranged so that their inner loops are SIMD."""

import math
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.symbolic import elementary as el
from bgam.symbolic import incomplete, tweedie
from bgam.symbolic.linking import linked

# Beyond this shape, a difference of log gammas would cost the incomplete beta function its digits.
LARGEST_SHAPE = 500.0
# While the log of the Tweedie series is below about this, its terms can share one scale.
LARGEST_SERIES = 400.0

compiled = linked(fastmath={"contract"})
_beta_level = el.inlined(incomplete.beta_level)
_window = compiled(tweedie.window)


@el.inlined
def is_ordinary_beta(a: float, b: float, x: float) -> bool:
    """Whether `log_betainc` covers these arguments."""
    return 0.0 < x < 1.0 and 0.0 < a < LARGEST_SHAPE and 0.0 < b < LARGEST_SHAPE


@compiled
def log_betainc(out: Any, firsts: Any, seconds: Any, xs: Any, width: int) -> None:
    """Compute ``log I_x(a, b)`` for the ordinary rows, and leave the others as they are."""
    a, b, x, rest = np.empty(width), np.empty(width), np.empty(width), np.zeros(width)
    rows, mirrored = np.empty(width, np.int64), np.empty(width)
    count, largest = 0, 0.0
    for i in range(width):
        p, q, at = firsts[i], seconds[i], xs[i]
        if is_ordinary_beta(p, q, at):
            # The fraction converges below the mean, so above it the other tail is found.
            above = at * (p + q + 2.0) > p + 1.0
            a[count], b[count] = el.choose(above, q, p), el.choose(above, p, q)
            x[count] = el.choose(above, 1.0 - at, at)
            rows[count], mirrored[count] = i, above
            count, largest = count + 1, max(largest, p, q)
    for k in range(int(min(13.0 + 4.5 * math.sqrt(largest), 50.0)), 0, -1):
        for i in range(count):
            rest[i] = _beta_level(a[i], b[i], x[i], float(k), rest[i])
    for i in range(count):
        value = a[i] * el.log(x[i]) + b[i] * el.log1p(-x[i]) - el.log(a[i] * (1.0 + rest[i]))
        rest[i] = value + el.gammaln(a[i] + b[i]) - el.gammaln(a[i]) - el.gammaln(b[i])
    for i in range(count):
        rest[i] = el.choose(mirrored[i] != 0.0, el.log1p(-el.exp(rest[i])), rest[i])
    for i in range(count):
        out[rows[i]] = rest[i]


@compiled
def _terms(
    u: float, a: float, first: float, stride: float, part: int, weights: Floats, moments: Floats
) -> float:
    """Fill in some terms over the largest, and those times what `part` averages.

    Returns the log of the largest.
    """
    for k in range(len(weights)):
        j = first + stride * k
        weights[k] = j * u - el.gammaln(j + 1.0) - el.gammaln(a * j)
        moments[k] = el.choose(part == tweedie.BY_A, -j * el.digamma(a * j), j)
    top = -math.inf
    for k in range(len(weights)):
        top = max(top, weights[k])
    for k in range(len(weights)):
        weights[k] = el.exp(weights[k] - top)
        moments[k] *= weights[k]
    return top


@compiled
def tweedie_series(out: Any, us: Any, shapes: Any, part: int, width: int) -> None:
    """Compute `tweedie.series` or a first derivative, which are all that a sampler needs.

    For the rows that share a power, the series is one polynomial in ``exp(u)``.
    """
    weights, moments = np.empty(tweedie.MOST_TERMS), np.empty(tweedie.MOST_TERMS)
    a, highest = shapes[0], -math.inf
    limit = a * math.log(a) + (1.0 + a) * math.log(LARGEST_SERIES / (1.0 + a))
    for i in range(width):
        out[i] = math.nan
        if highest < us[i] < limit:
            highest = us[i]
    if part > tweedie.BY_A:
        return
    if highest > -math.inf:
        first, stride, count = _window(highest, a)
        size = int(first + stride * (count - 1.0))
        top = _terms(highest, a, 1.0, 1.0, part, weights[:size], moments[:size])
        ratios, total, moment = np.empty(width), np.zeros(width), np.zeros(width)
        for i in range(width):
            ratios[i] = el.exp(us[i] - highest)
        for k in range(size - 1, -1, -1):
            weight, own = weights[k], moments[k]
            for i in range(width):
                total[i] = total[i] * ratios[i] + weight
                moment[i] = moment[i] * ratios[i] + own
        for i in range(width):
            value = top + (us[i] - highest) + el.log(total[i])
            out[i] = el.choose(part == tweedie.VALUE, value, moment[i] / total[i])

    for i in range(width):
        if shapes[i] == a and us[i] <= highest:
            continue
        first, stride, count = _window(us[i], shapes[i])
        out[i] = math.nan
        if count < tweedie.MOST_TERMS:
            size = int(count)
            top = _terms(us[i], shapes[i], first, stride, part, weights[:size], moments[:size])
            mass = mean = 0.0
            for k in range(size):
                mass, mean = mass + weights[k], mean + moments[k]
            out[i] = top + math.log(mass * stride) if part == tweedie.VALUE else mean / mass
