"""Cholesky factors of many small or banded correlation matrices, in numba.

The matrices lie along the diagonal of one large matrix. Its column ``j``, from the diagonal down
to the last entry that is not zero, is ``entries[columns[j]:columns[j + 1]]``. No column ends above
the one before it, so the factor has the same shape.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from bgam.arrays import Floats, Ints
from bgam.correlation.algebra.callback import Pointer, included, jit

# Unsigned indices spare the inner loops a test for negative ones, and let them vectorise.
_at = np.uint64


@cache
def specialised(falloff: Any) -> tuple[Callable[..., tuple[Ints, Floats]], Callable[..., float]]:
    """Return `_fill` and `_density` with a falloff, or None, compiled into their loops."""
    name, reach = "table", math.inf
    if falloff is not None:
        name, lags = f"{falloff.__module__}.{falloff.__name__}", np.arange(1000) / 10
        # Beyond this many ranges the correlation is lost in rounding.
        reach = float(np.append(lags[1:], np.inf)[np.abs(falloff(lags)[0]) > 1e-16][-1])
        included(falloff)

    def fill(times: Floats, ends: Ints, natural: Floats) -> tuple[Ints, Floats]:
        return _fill(times, ends, natural, falloff, reach)

    def density(ints: Any, floats: Any, natural: Any, r: Any, r_bar: Any, bar: Any) -> float:
        return _density(ints, floats, natural, r, r_bar, bar, falloff, reach)

    # numba tells its files and symbols apart by these names.
    fill.__qualname__, density.__qualname__ = f"fill.{name}", f"density.{name}"
    return jit(fill), density


@jit
def _pair(later: float, earlier: float) -> int:
    return int(later * (later - 1.0) / 2.0 + earlier)


@included
def _fill(
    times: Floats, ends: Ints, natural: Floats, falloff: Any, reach: float
) -> tuple[Ints, Floats]:
    """Return the columns and entries of the correlation matrices that `dense` describes."""
    columns = np.zeros(len(times) + 1, np.int64)
    stop = 0
    for j in range(len(times)):
        stop = max(stop, j + 1)
        while stop < ends[j] and (falloff is None or (times[stop] - times[j]) * natural[0] < reach):
            stop += 1
        columns[j + 1] = columns[j] + stop - j
    entries = np.empty(columns[-1])
    # The lag at each distance below the diagonal is often the same as in the column before.
    lags, known = np.full(len(times), -1.0), np.empty(len(times))
    for j in range(len(times)):
        entries[columns[j]] = 1.0
        for a in range(1, columns[j + 1] - columns[j]):
            lag = times[_at(j + a)] - times[j]
            if falloff is None:
                known[a] = natural[_pair(times[j + a], times[j])]
            elif lag != lags[a]:
                lags[a], known[a] = lag, natural[1] * falloff(natural[0] * lag)[0]
            entries[_at(columns[j] + a)] = known[a]
    return columns, entries


@jit
def factor(columns: Ints, entries: Floats, least: float) -> Floats:
    """Overwrite the entries with the Cholesky factor's, and return the pivots."""
    pivots = np.empty(len(columns) - 1)
    for j in range(len(pivots)):
        top, length = columns[j], columns[j + 1] - columns[j]
        pivots[j] = entries[top]
        entries[top] = math.sqrt(max(pivots[j], least))
        scale = 1.0 / entries[top]
        for a in range(1, length):
            entries[_at(top + a)] *= scale
        for a in range(1, length):
            weight, target = entries[top + a], columns[j + a] - a
            for b in range(a, length):
                entries[_at(target + b)] -= weight * entries[_at(top + b)]
    return pivots


@jit
def invert(columns: Ints, root: Floats) -> Floats:
    """Return the inverse matrix where the factor has entries, by Takahashi's recursion."""
    inverse = np.zeros(len(root))
    for j in range(len(columns) - 2, -1, -1):
        top, length = columns[j], columns[j + 1] - columns[j]
        scale, diagonal = 1.0 / root[top], 1.0 / root[top]
        for a in range(1, length):
            weight, source = root[top + a], columns[j + a] - a
            total = inverse[top + a] + weight * inverse[source + a]
            for b in range(a + 1, length):
                entry = inverse[_at(source + b)]
                total += entry * root[_at(top + b)]
                inverse[_at(top + b)] += entry * weight
            inverse[top + a] = -scale * total
            diagonal += scale * total * weight
        inverse[top] = scale * diagonal
    return inverse


@jit
def sweep(
    order: Ints,
    slots: Ints,
    columns: Ints,
    root: Floats,
    solve: bool,
    transpose: bool,
    matrix: Floats,
) -> None:
    """Multiply or solve by the factor or its transpose, in place."""
    n, k = matrix.shape
    sign = -1.0 if solve else 1.0
    for step in range(n):
        i = step if solve != transpose else n - 1 - step
        row, top, stop = order[i], columns[slots[i]], columns[slots[i] + 1]
        scale = 1.0 / root[top] if solve else root[top]
        before, after = (scale, 1.0) if solve != transpose else (1.0, scale)
        for c in range(k):
            matrix[row, c] *= before
        for a in range(1, stop - top):
            later, weight = order[i + a], sign * root[top + a]
            target, source = (row, later) if transpose else (later, row)
            for c in range(k):
                matrix[_at(target), c] += weight * matrix[_at(source), c]
        for c in range(k):
            matrix[row, c] *= after


@included
def _density(
    ints: Pointer,
    floats: Pointer,
    natural: Pointer,
    r: Pointer,
    r_bar: Pointer,
    natural_bar: Pointer,
    falloff: Any,
    reach: float,
) -> float:
    """Evaluate the log density and gradients that `Series.kernel` describes.

    ``ints`` holds the numbers of rows, slots and natural parameters, the sorted rows, their slots,
    and where each slot's series ends; ``floats`` holds the times.
    """
    n, size, count = ints[0], ints[1], ints[2]
    for a in range(count):
        natural_bar[a] = 0.0
    packed, times = numba.carray(ints, 3 + 2 * n + size), numba.carray(floats, size)
    slots, ends = packed[3 + n : 3 + 2 * n], packed[3 + 2 * n :]
    columns, entries = _fill(times, ends, numba.carray(natural, count), falloff, reach)
    root = entries.copy()
    pivots = factor(columns, root, 1e-300)

    total = 0.0
    solved = np.empty(n)
    for i in range(n):
        solved[i] = r[ints[3 + i]]
    for i in range(n):
        if not pivots[slots[i]] > 0.0:
            return -np.inf
        top = columns[slots[i]]
        solved[i] = white = solved[i] / root[top]
        total -= 0.5 * white * white + math.log(root[top])
        for a in range(1, columns[slots[i] + 1] - top):
            solved[_at(i + a)] -= white * root[_at(top + a)]

    inverse = invert(columns, root)
    rate, rate_bar, share_bar = natural[0], 0.0, 0.0
    for i in range(n - 1, -1, -1):
        j = slots[i]
        top, length = columns[j], columns[j + 1] - columns[j]
        own = solved[i]
        for a in range(1, length):
            own -= root[_at(top + a)] * solved[_at(i + a)]
        solved[i] = own = own / root[top]
        r_bar[ints[3 + i]] = -own
        if falloff is None:
            for a in range(1, length):
                natural_bar[_pair(times[j + a], times[j])] += own * solved[i + a] - inverse[top + a]
        else:
            for a in range(1, length):
                change = (own * solved[_at(i + a)] - inverse[_at(top + a)]) * entries[_at(top + a)]
                share_bar += change
                lag = times[_at(j + a)] - times[j]
                rate_bar += change * lag * falloff(rate * lag)[1]
    if falloff is not None:
        natural_bar[0], natural_bar[1] = rate_bar, share_bar / natural[1]
    return total
