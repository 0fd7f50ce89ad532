"""Solves with the Cholesky factor of ``H``, and the derivatives that pass back through it.

The factor has the subjects first. It is held as `roots`, the inverses of their own factors;
`cross`, their whitened columns of the border; and `inverse`, the inverse of the border's factor.
"""

import math

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.inference.kernel import blocks
from bgam.inference.kernel.native import (
    GEMM,
    PLAIN,
    POTRF,
    POTRI,
    TRANSPOSED,
    TRTRI,
    UPPER,
    call,
    inner,
    multiply,
)
from bgam.inference.kernel.records import (
    Precision,
)


@inner
def cholesky(blas: Ints, matrix: Floats, first: int, size: int, then: int) -> float:
    """Factor a diagonal block in place, invert it or the factor, and return half its log det."""
    if size == 0:
        return 0.0
    status, corner, stride = np.zeros(1, np.int64), matrix[first, first:], matrix.shape[1]
    call(blas[POTRF], (UPPER, size, corner, stride, status))
    total = math.nan if status[0] else 0.0
    for i in range(first, first + size):
        total += math.log(matrix[i, i])
    if then == TRTRI:
        call(blas[TRTRI], (UPPER, PLAIN, size, corner, stride, status))
    else:
        call(blas[POTRI], (UPPER, size, corner, stride, status))
    return total


@inner
def solve_upper(
    blas: Ints, inverse: Floats, cross: Floats, roots: Floats, q: int, right: Floats
) -> tuple[Floats, Floats]:
    """Return ``L^-T right``, and the subjects' part of it before their own factors act."""
    p = len(inverse) - 1
    result, top, rest = np.empty(len(right)), np.zeros(p + 1), right[p:].copy()
    multiply(blas, np.int64(PLAIN), p, inverse, 1.0, right, 0.0, top)
    multiply(blas, np.int64(PLAIN), p, cross, -1.0, top, 1.0, rest)
    reduced = rest.reshape((q, roots.shape[1]))
    own = blocks.apply(roots, q, np.bool_(True), reduced).ravel()
    for i in range(p):
        result[i] = top[i]
    for i in range(len(own)):
        result[p + i] = own[i]
    return result, reduced


@inner
def solve_lower(
    blas: Ints, inverse: Floats, cross: Floats, roots: Floats, q: int, right: Floats
) -> Floats:
    """Return ``L^-1 right``."""
    p = len(inverse) - 1
    result, top = np.empty(len(right)), np.zeros(p + 1)
    own = blocks.apply(roots, q, np.bool_(False), right[p:].reshape((q, roots.shape[1]))).ravel()
    for i in range(p):
        top[i] = right[i]
    for i in range(len(own)):
        result[p + i] = own[i]
    multiply(blas, np.int64(TRANSPOSED), p, cross, -1.0, own, 1.0, top)
    multiply(blas, np.int64(TRANSPOSED), p, inverse, 1.0, top, 0.0, result)
    return result


@inner
def factor_adjoint(
    precision: Precision,
    blas: Ints,
    inverse: Floats,
    cross: Floats,
    roots: Floats,
    noise: Floats,
    reduced: Floats,
    white: Floats,
    solved: Floats,
    mean: Floats,
    slopes: Floats,
) -> None:
    """Add to the weights' `slopes` all that comes through ``H``: the map and ``-log|L|``.

    For the gradient g in the coefficients, `white` is ``L^-1 g`` and `solved` is ``H^-1 g``.
    `noise` is ``scale * u``, and `reduced` comes from its `solve_upper`. With ``K = L^-1``,
    the derivative in H is ``-solved mean' - K' (I/2 + lower half of noise white') K``.
    """
    p, (q, subjects), places = len(inverse) - 1, reduced.shape, precision.places
    middle, running = np.zeros((p + 1, p + 1)), np.zeros(p)
    adjoint, diagonal = np.zeros((p + 1, p + 1)), np.zeros(p)
    for i in range(p):
        own_share, u, a = (1.0 + noise[i] * white[i]) / 2, noise[i], white[i]
        for j in range(i + 1):
            middle[i, j] = own_share * inverse[i, j] + u * running[j]
            running[j] += a * inverse[i, j]
            diagonal[j] += inverse[i, j] * middle[i, j]
    if p and (subjects or len(precision.starts) <= p):
        stride = p + 1
        shape = (PLAIN, TRANSPOSED, p, p, p)
        call(blas[GEMM], (*shape, 1.0, middle, stride, inverse, stride, 0.0, adjoint, stride))
    for i in range(p):
        adjoint[i, i] = diagonal[i]

    local = np.zeros((q, q))
    if subjects:
        size = q * subjects
        passed = np.empty((p * q, subjects))
        if p:
            shape = (PLAIN, PLAIN, size, p, p)
            call(blas[GEMM], (*shape, 1.0, cross, size, adjoint, p + 1, 0.0, passed, size))
        flat = cross.reshape(((p + 1) * q, subjects))
        us, whites = noise[p:].reshape((q, subjects)), white[p:].reshape((q, subjects))
        core = np.zeros((q * q, subjects))
        for a in range(q):
            for b in range(q):
                # Only the symmetric part counts, so each product goes where it is convenient.
                ab = a * q + b
                blocks.add_product(core, ab, 1.0, whites, a, reduced, b)
                if b >= a:
                    blocks.add_product(core, ab, -0.5 if a == b else -1.0, whites, b, us, a)
                for j in range(p):
                    blocks.add_product(core, ab, 1.0, flat, j * q + a, passed, j * q + b)
            for g in range(subjects):
                core[a * q + a, g] += 0.5
        core = blocks.apply(roots, q, np.bool_(True), core)
        solveds, means = solved[p:].reshape((q, subjects)), mean[p:].reshape((q, subjects))
        for a in range(q):
            for b in range(q):
                local[a, b] = blocks.dot(solveds, a, means, b)
                for c in range(a, q):
                    local[a, b] += blocks.dot(roots, c * q + a, core, c * q + b)

    for t in range(len(places)):
        r, c = places[t, 0], places[t, 1]
        if r < p:
            both = adjoint[r, c] + adjoint[c, r] + solved[r] * mean[c] + solved[c] * mean[r]
        else:
            both = local[r - p, c - p] + local[c - p, r - p]
        slopes[places[t, 2]] -= precision.entries[t] * both * (0.5 if r == c else 1.0)
