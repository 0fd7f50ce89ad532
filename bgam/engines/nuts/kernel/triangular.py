"""Solves with the Cholesky factor of ``H``, and the derivatives that pass back through it.

The factor has the subjects first. It is held as `roots`, the inverses of their own factors;
`cross`, their columns of the border, which `roots` whiten; and `inverse`, the inverse of the
border's factor.
"""

import math

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel import blocks
from bgam.engines.nuts.kernel.native import (
    GEMM,
    PLAIN,
    POTRF,
    POTRI,
    SYRK,
    TRANSPOSED,
    TRTRI,
    UPPER,
    call,
    inner,
    multiply,
)
from bgam.engines.nuts.kernel.records import Precision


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
def eliminate(blas: Ints, border: Floats, cross: Floats, roots: Floats, q: int) -> None:
    """Turn the border into its Schur complement."""
    size, subjects, step = len(border), roots.shape[1], blocks.batch(cross)
    for start in range(0, subjects, step):
        count = min(step, subjects - start)
        white = blocks.apply_to_some(roots, q, np.bool_(False), cross, start, count)
        shape = (UPPER, TRANSPOSED, size, q * count)
        call(blas[SYRK], (*shape, -1.0, white, q * count, 1.0, border, size))


@inner
def solve_upper(
    blas: Ints, inverse: Floats, cross: Floats, roots: Floats, q: int, right: Floats
) -> tuple[Floats, Floats]:
    """Return ``L^-T right``, and the subjects' part of it before their own factors act."""
    p = len(inverse) - 1
    result, top, rest = np.empty(len(right)), np.zeros(p + 1), right[p:].copy()
    if p:
        multiply(blas, np.int64(PLAIN), p, inverse, 1.0, right, 0.0, top)
        multiply(blas, np.int64(PLAIN), p, cross.reshape((p + 1, len(rest))), 1.0, top, 0.0, rest)
        rest = blocks.apply(roots, q, np.bool_(False), rest)
        for i in range(len(rest)):
            rest[i] = right[p + i] - rest[i]
    own = blocks.apply(roots, q, np.bool_(True), rest)
    for i in range(p):
        result[i] = top[i]
    for i in range(len(own)):
        result[p + i] = own[i]
    return result, rest.reshape((q, roots.shape[1]))


@inner
def solve_lower(
    blas: Ints, inverse: Floats, cross: Floats, roots: Floats, q: int, right: Floats
) -> Floats:
    """Return ``L^-1 right``."""
    p = len(inverse) - 1
    result, top = np.empty(len(right)), np.zeros(p + 1)
    own = blocks.apply(roots, q, np.bool_(False), right[p:])
    for i in range(p):
        top[i] = right[i]
    for i in range(len(own)):
        result[p + i] = own[i]
    if p:
        solved, flat = blocks.apply(roots, q, np.bool_(True), own), cross.reshape((p + 1, len(own)))
        multiply(blas, np.int64(TRANSPOSED), p, flat, -1.0, solved, 1.0, top)
        multiply(blas, np.int64(TRANSPOSED), p, inverse, 1.0, top, 0.0, result)
    return result


@inner
def _through_border(blas: Ints, adjoint: Floats, cross: Floats, roots: Floats, q: int) -> Floats:
    """Return ``C adjoint C'`` for each subject's whitened columns C of the border."""
    p, subjects, step = len(adjoint) - 1, roots.shape[1], blocks.batch(cross)
    result = np.zeros((q * q, subjects))
    for start in range(0, subjects if p else 0, step):
        count = min(step, subjects - start)
        white = blocks.apply_to_some(roots, q, np.bool_(False), cross, start, count)
        passed, own, size = np.empty((p * q, count)), np.zeros((q * q, count)), q * count
        call(
            blas[GEMM],
            (PLAIN, PLAIN, size, p, p, 1.0, white, size, adjoint, p + 1, 0.0, passed, size),
        )
        for ab in range(q * q):
            for j in range(p):
                blocks.add_product(own, ab, 1.0, white, j * q + ab // q, passed, j * q + ab % q)
            into = result[ab, start:]
            for g in range(count):
                into[g] = own[ab, g]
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
    whole: bool,
    slopes: Floats,
) -> Floats:
    """Add to the weights' `slopes` all that comes through ``H``: the map and ``-log|L|``.

    For the gradient g in the coefficients, `white` is ``L^-1 g`` and `solved` is ``H^-1 g``.
    `noise` is ``scale * u``, and `reduced` comes from its `solve_upper`. With ``K = L^-1``,
    the derivative in H is ``-solved mean' - K' (I/2 + lower half of noise white') K``.
    Returns the border's part of the last product: if not `whole`, perhaps only its diagonal.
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
    if p and (whole or subjects or len(precision.starts) <= p):
        stride = p + 1
        shape = (PLAIN, TRANSPOSED, p, p, p)
        call(blas[GEMM], (*shape, 1.0, middle, stride, inverse, stride, 0.0, adjoint, stride))
    for i in range(p):
        adjoint[i, i] = diagonal[i]

    local = np.zeros((q, q))
    if subjects:
        us, whites = noise[p:].reshape((q, subjects)), white[p:].reshape((q, subjects))
        core = _through_border(blas, adjoint, cross, roots, q)
        for a in range(q):
            for b in range(q):
                # Only the symmetric part counts, so each product goes where it is convenient.
                ab = a * q + b
                blocks.add_product(core, ab, 1.0, whites, a, reduced, b)
                if b >= a:
                    blocks.add_product(core, ab, -0.5 if a == b else -1.0, whites, b, us, a)
            for g in range(subjects):
                core[a * q + a, g] += 0.5
        core = blocks.apply_to_some(roots, q, np.bool_(True), core, np.int64(0), subjects)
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
    return adjoint
