"""One stage of the map from standard normals to coefficients, their prior, and the way back.

With ``H = X'WX + scale**2 Q = L L'``, the coefficients are ``H^-1 X'Wz + scale L^-T u``.
"""

import math
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel import blocks
from bgam.engines.nuts.kernel.native import (
    GEMM,
    PLAIN,
    POTRI,
    SYRK,
    TRANSPOSED,
    TRTRI,
    UPPER,
    call,
    inner,
    multiply,
)
from bgam.engines.nuts.kernel.records import Coupling, Precision, Reweighted, StageArrays
from bgam.engines.nuts.kernel.triangular import (
    cholesky,
    eliminate,
    factor_adjoint,
    solve_lower,
    solve_upper,
)
from bgam.symbolic import elementary as el


@inner
def given(coupling: Coupling, blas: Ints, delta: Floats, right: Floats) -> Floats:
    """Return a stage's ``X'Wz``, less what the earlier stages explain."""
    dense, starts, columns, entries = coupling
    result = right.copy()
    flat = result.ravel()
    multiply(blas, np.int64(PLAIN), len(dense), dense, -1.0, delta, 1.0, flat)
    for i in range(len(starts) - 1):
        total = 0.0
        for t in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += entries[t] * delta[np.uint32(columns[t])]
        flat[i] -= total
    return result


@inner
def pass_back(coupling: Coupling, blas: Ints, solved: Floats, gradient: Floats) -> None:
    """Reverse `given`."""
    dense, starts, columns, entries = coupling
    multiply(blas, np.int64(TRANSPOSED), len(dense), dense, -1.0, solved, 1.0, gradient)
    for i in range(len(starts) - 1):
        for t in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            gradient[np.uint32(columns[t])] -= entries[t] * solved[i]


@inner
def _rotate(rotation: Floats, blas: Ints, how: int, vector: Floats, out: Floats) -> None:
    """Mix the levels, in each of a stage's columns."""
    levels = len(rotation)
    if not levels:
        for i in range(len(vector)):
            out[i] = vector[i]
        return
    for start in range(0, len(vector), levels):
        multiply(blas, how, levels, rotation, 1.0, vector[start:], 0.0, out[start:])


@inner
def _reweigh(reweighted: Reweighted, blas: Ints, delta: Floats, border: Floats) -> Floats:
    """Set the `border` from the rows as the first stage weights them, and return those rows."""
    size, n = reweighted.columns.shape
    rows = np.empty((size, n))
    if size:
        factors = given(reweighted.coupling, blas, delta, reweighted.shifts)
        for i in range(n):
            factors[0, i] = el.exp(factors[0, i])
        for j in range(size):
            for i in range(n):
                rows[j, i] = reweighted.columns[j, i] * factors[0, i]
        call(blas[SYRK], (UPPER, TRANSPOSED, size, n, 1.0, rows, n, 0.0, border, size))
    return rows


@inner
def _unweigh(
    coupling: Coupling,
    blas: Ints,
    rows: Floats,
    adjoint: Floats,
    solved: Floats,
    mean: Floats,
    gradient: Floats,
) -> None:
    """Reverse `_reweigh`, given the arguments and the result of `factor_adjoint`."""
    size, n = rows.shape
    p = size - 1
    for r in range(p):
        for c in range(p):
            adjoint[r, c] += solved[r] * mean[c]
        adjoint[r, p] = -solved[r]
    passed, slopes = np.empty((p, n)), np.zeros((1, n))
    call(blas[GEMM], (PLAIN, PLAIN, n, p, size, 1.0, rows, n, adjoint, size, 0.0, passed, n))
    for r in range(p):
        blocks.add_product(slopes, 0, -2.0, rows, r, passed, r)
    pass_back(coupling, blas, slopes[0], gradient)


@inner
def forward(
    stage: StageArrays,
    blas: Ints,
    values: Floats,
    scale: float,
    integrated: bool,
    u: Floats,
    delta: Floats,
) -> Any:
    """Fill in a stage's part of `delta`, and return what `backward` needs.

    If the coefficients are `integrated` out, that part is their mean.
    """
    first, precision, frozen = stage.first, stage.precision, stage.frozen
    p, q, subjects = len(frozen.border) - 1, frozen.width, frozen.local.shape[1]
    size = p + q * subjects

    # Factor H, the subjects first. `inverse` becomes the inverse of the border's factor.
    prior, inverse = np.zeros((p + q, p + q)), frozen.border.copy()
    rows = _reweigh(stage.reweighted, blas, delta, inverse)
    for t in range(len(precision.entries)):
        r, c, j = precision.places[t, 0], precision.places[t, 1], precision.places[t, 2]
        prior[r, c] += precision.entries[t] * values[j]
        if r < p:
            inverse[r, c] += precision.entries[t] * values[j]
    roots, volume = blocks.inverse_factors(frozen.local, prior, p, q)
    cross = given(stage.coupling, blas, delta, frozen.cross) if first else frozen.cross
    if p or integrated:
        eliminate(blas, inverse, cross, roots, q)
    volume -= cholesky(blas, inverse, np.int64(0), p, np.int64(TRTRI))

    whitened, noise = np.empty(size), np.zeros(size)
    multiply(blas, np.int64(TRANSPOSED), p, inverse, 1.0, inverse[p], 0.0, whitened)
    squares = inverse[p, p]
    for i in range(p):
        squares -= whitened[i] ** 2
    rest = blocks.apply(roots, q, np.bool_(False), cross[p * q :].ravel())
    for i in range(q * subjects):
        whitened[p + i] = rest[i]
    mean = own = solve_upper(blas, inverse, cross, roots, q, whitened)[0]
    reduced = np.zeros((q, subjects))
    if not integrated:
        for i in range(size):
            noise[i] = scale * u[first + i]
        own, reduced = solve_upper(blas, inverse, cross, roots, q, noise)
        for i in range(size):
            own[i] += mean[i]
    _rotate(stage.rotation, blas, np.int64(TRANSPOSED), own, delta[first:])
    return volume, squares, prior, inverse, cross, roots, noise, reduced, mean, own, rows


@inner
def _prior(
    precision: Precision,
    blas: Ints,
    matrix: Floats,
    p: int,
    scale: float,
    values: Floats,
    delta: Floats,
    gradient: Floats,
    slopes: Floats,
) -> tuple[float, float]:
    """Return half of ``log|Q|`` and ``delta' Q delta``, adding the normal density's derivatives.

    The prior precision `matrix` is replaced by its inverse.
    """
    q = len(matrix) - p
    subjects = (len(delta) - p) // max(q, 1)
    own, own_gradient = delta[p:].reshape((q, subjects)), gradient[p:].reshape((q, subjects))
    log_det = 0.0
    for b in range(len(precision.starts) - 1):
        first, size = precision.starts[b], precision.starts[b + 1] - precision.starts[b]
        if size == 1:
            half = math.log(matrix[first, first]) / 2
            matrix[first, first] = 1.0 / matrix[first, first]
        else:
            half = cholesky(blas, matrix, first, size, np.int64(POTRI))
        log_det += half * (subjects if first >= p else 1)
    quadratic = 0.0
    for t in range(len(precision.entries)):
        r, c, j = precision.places[t, 0], precision.places[t, 1], precision.places[t, 2]
        entry = precision.entries[t] * (0.5 if r == c else 1.0)
        pull = entry * values[j] / scale**2
        if r < p:
            product, copies = delta[r] * delta[c], 1
            gradient[r] -= pull * delta[c]
            gradient[c] -= pull * delta[r]
        else:
            product, copies = blocks.dot(own, r - p, own, c - p), subjects
            for g in range(subjects):
                own_gradient[r - p, g] -= pull * own[c - p, g]
            for g in range(subjects):
                own_gradient[c - p, g] -= pull * own[r - p, g]
        quadratic += 2 * pull * product
        slopes[j] += entry * (copies * matrix[r, c] - product / scale**2)
    return log_det, quadratic


@inner
def backward(
    stage: StageArrays,
    blas: Ints,
    values: Floats,
    scale: float,
    integrated: bool,
    state: Any,
    gradient: Floats,
    u_slopes: Floats,
    slopes: Floats,
) -> tuple[float, float]:
    """Pass a stage's `gradient` back to ``u``, to the weights' `slopes` and to earlier stages.

    Returns its log prior with the map's volume, and the derivative in the scale.
    """
    volume, squares, prior, inverse, cross, roots, noise, reduced, mean, own, rows = state
    first, precision = stage.first, stage.precision
    p, q, size = len(inverse) - 1, stage.frozen.width, len(own)
    pull = np.empty(size)
    _rotate(stage.rotation, blas, np.int64(PLAIN), gradient[first : first + size], pull)
    half, quadratic = _prior(precision, blas, prior, p, scale, values, own, pull, slopes)
    white = solved = noise
    if integrated:
        quadratic = squares / scale**2
    else:
        white = solve_lower(blas, inverse, cross, roots, q, pull)
        solved = solve_upper(blas, inverse, cross, roots, q, white)[0]
        for i in range(size):
            u_slopes[first + i] = scale * white[i]
        pass_back(stage.coupling, blas, solved, gradient)
    factor, whole = (inverse, cross, roots), len(rows) > 0
    adjoint = factor_adjoint(
        precision, blas, *factor, noise, reduced, white, solved, mean, whole, slopes
    )
    if whole:
        _unweigh(stage.reweighted.coupling, blas, rows, adjoint, solved, mean, gradient)
    spread = blocks.dot(white.reshape((1, size)), 0, noise.reshape((1, size)), 0)
    return volume + half - quadratic / 2, (quadratic + spread) / scale
