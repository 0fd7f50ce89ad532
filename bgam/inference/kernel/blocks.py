"""Small matrices, one for each subject, worked on for all subjects at once.

Entry (a, b) of the q by q matrices is row ``a * q + b`` of an array with a column per subject.
"""

import math

import numpy as np

from bgam.arrays import Floats
from bgam.inference.kernel.native import inner, summing
from bgam.symbolic.elementary import log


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


@inner
def apply(lower: Floats, q: int, transposed: bool, vectors: Floats) -> Floats:
    """Multiply each subject's vectors, stacked q rows at a time, by its triangular matrix."""
    result = np.empty(vectors.shape)
    for first in range(0, len(vectors), max(q, 1)):
        for a in range(q):
            for g in range(vectors.shape[1]):
                result[first + a, g] = lower[a * q + a, g] * vectors[first + a, g]
        for a in range(q):
            for b in range(a):
                into, source = (b, a) if transposed else (a, b)
                add_product(result, first + into, 1.0, lower, a * q + b, vectors, first + source)
    return result
