"""The series in the Tweedie density and its derivatives, in NumPy.

The function is ``T(u, a) = log sum_j exp(j u - log j! - log Gamma(a j))`` over ``j >= 1`` (Dunn
and Smyth 2005). Its derivatives are moments of ``j`` and ``-j digamma(a j)`` under those weights.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from bgam.arrays import Floats

# Each part is named by the arguments in which T is differentiated.
VALUE, BY_U, BY_A, BY_UU, BY_UA, BY_AA = range(6)
# No finite arguments need this many; a count that fails the test is NaN or infinite.
MOST_TERMS = 1000
_BLOCK = 2048


def window(u: Any, a: Any) -> tuple[Any, Any, Any]:
    """Return the first index, the stride and the number of the terms that matter.

    The terms are a smooth bump. Taking only every few of a wide one is the trapezoid rule, whose
    error at two points per SD is that of rounding, so the cost does not grow with the response.
    """
    peak = np.exp((u - a * np.log(a)) / (1.0 + a))
    sd = np.sqrt(peak / (1.0 + a))
    stride = np.maximum(np.floor(sd / 2.0), 1.0)
    first = np.maximum(np.floor(peak - 9.0 * sd), 1.0)
    last = peak + 9.0 * sd + 2.0 + 14.0 / (1.0 + a)
    return first, stride, np.floor((last - first) / stride) + 2.0


class _Terms:
    """The terms of some rows' series, as weights: indices by rows."""

    def __init__(self, u: Floats, a: Floats) -> None:
        first, stride, count = window(u, a)
        valid = count < MOST_TERMS
        steps = np.arange(count.max(initial=1, where=valid))[:, None]
        self.j = j = np.where(valid, first, 1.0) + np.where(valid, stride, 1.0) * steps
        # Where rows share a power, the special functions are needed only once for each index.
        powers, which = np.unique(a, return_inverse=True)
        self.grid, self.shapes, self.at = j, a, None
        if (size := int(min(j.max(), j.size))) * len(powers) < j.size:
            self.grid, self.shapes = np.arange(1.0, size + 1), powers[:, None]
            self.at = j.astype(np.intp) + (which * size - 1)
        divisors = special.gammaln(self.grid + 1) + special.gammaln(self.shapes * self.grid)
        terms = j * u - self._by_row(divisors)
        top = np.where(valid, terms.max(axis=0), np.nan)
        self.weights = np.exp(terms - top)
        self.total = self.weights.sum(axis=0)
        self.value = top + np.log(self.total * stride)

    def _by_row(self, table: Floats) -> Floats:
        return table if self.at is None else table.take(self.at)

    def _mean(self, values: Floats) -> Floats:
        return np.einsum("ji,ji->i", self.weights, values) / self.total

    def part(self, part: int) -> Floats:
        """Return the series' log, or a derivative."""
        j, grid, mean = self.j, self.grid, self._mean
        if part == VALUE:
            return self.value
        if part == BY_U:
            return mean(j)
        if part == BY_UU:
            return mean((j - mean(j)) ** 2)
        score = self._by_row(-grid * special.digamma(self.shapes * grid))
        if part == BY_A:
            return mean(score)
        score -= mean(score)
        if part == BY_UA:
            return mean((j - mean(j)) * score)
        return mean(score**2 - self._by_row(grid**2 * special.zeta(2, self.shapes * grid)))


# A fit asks for one part after another at the same arguments, and again at each Newton step.
@lru_cache(maxsize=4)
def _terms(u: bytes, a: bytes) -> _Terms:
    return _Terms(np.frombuffer(u), np.frombuffer(a))


def series(u: Any, a: Any, part: float) -> Any:
    """Return ``T(u, a)`` or the derivative that `part` names."""
    u, a = np.broadcast_arrays(np.asarray(u, float), np.asarray(a, float))
    result = np.empty(u.size)
    for start in range(0, u.size, _BLOCK):
        rows = slice(start, start + _BLOCK)
        result[rows] = _terms(u.flat[rows].tobytes(), a.flat[rows].tobytes()).part(int(part))
    return result.reshape(u.shape)[()]
