"""Small matrices, one for each subject, worked on for all subjects at once.

Entry (a, b) of the q by q matrices is row ``a * q + b`` of an array with a column per subject.
"""

import math

import numpy as np

from bgam.arrays import Floats
from bgam.engines.nuts.kernel.native import inner, summing
from bgam.symbolic.elementary import log

CACHED = 16_000


@summing
def add_product(out: Floats, i: int, sign: float, x: Floats, j: int, y: Floats, k: int) -> None:
    """Add ``sign * x[j] * y[k]`` to ``out[i]``."""
    for g in range(out.shape[1]):
        out[i, g] += sign * x[j, g] * y[k, g]


@summing
def dot(x: Floats, j: int, y: Floats, k: int) -> float:
    """Return the sum of ``x[j] * y[k]``."""
    total = 0.0
    for g in range(x.shape[1]):
        total += x[j, g] * y[k, g]
    return total


@inner
def inverse_factors(local: Floats, prior: Floats, p: int, q: int) -> tuple[Floats, float]:
    """Return the inverse Cholesky factors of ``local + prior[p:, p:]``, and their log volume."""
    subjects = local.shape[1]
    lower, inverse = np.empty((q * q, subjects)), np.zeros((q * q, subjects))
    logs, ones = np.zeros((1, subjects)), np.ones((1, subjects))
    for a in range(q):
        for b in range(a + 1):
            ab, entry = a * q + b, prior[p + a, p + b]
            for g in range(subjects):
                lower[ab, g] = local[ab, g] + entry
            for c in range(b):
                add_product(lower, ab, -1.0, lower, a * q + c, lower, b * q + c)
            if b < a:
                for g in range(subjects):
                    lower[ab, g] *= inverse[b * q + b, g]
        pivot = a * q + a
        for g in range(subjects):
            inverse[pivot, g] = 1.0 / math.sqrt(lower[pivot, g])
        for g in range(subjects):
            logs[0, g] += log(inverse[pivot, g])
        for b in range(a):
            for c in range(b, a):
                add_product(inverse, a * q + b, -1.0, lower, a * q + c, inverse, c * q + b)
            for g in range(subjects):
                inverse[a * q + b, g] *= inverse[pivot, g]
    return inverse, dot(logs, 0, ones, 0)


@summing
def apply_to_some(
    lower: Floats, q: int, transposed: bool, vectors: Floats, start: int, count: int
) -> Floats:
    """Multiply some subjects' vectors, stacked q rows at a time, by their triangular matrices."""
    result, offset = np.empty((len(vectors), count)), np.uint64(start)
    for first in range(0, len(vectors), max(q, 1)):
        for a in range(q):
            for g in range(np.uint64(count)):
                result[first + a, g] = lower[a * q + a, offset + g] * vectors[first + a, offset + g]
        for a in range(q):
            for b in range(a):
                into, of = (first + b, first + a) if transposed else (first + a, first + b)
                for g in range(np.uint64(count)):
                    result[into, g] += lower[a * q + b, offset + g] * vectors[of, offset + g]
    return result


@inner
def apply(lower: Floats, q: int, transposed: bool, vectors: Floats) -> Floats:
    """Do as `apply_to_some`, for all subjects."""
    shaped = vectors.reshape((vectors.size // max(lower.shape[1], 1), lower.shape[1]))
    return apply_to_some(lower, q, transposed, shaped, np.int64(0), lower.shape[1]).ravel()


@inner
def batch(cross: Floats) -> int:
    """Return how many subjects' columns of `cross` stay in the processor's cache together."""
    return max(CACHED // max(len(cross), 1) // 8 * 8, 64)
