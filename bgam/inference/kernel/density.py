"""The log density over ``(x, u)`` and its gradient.

With ``H = X'WX + scale**2 Q = L L'``, the coefficients are ``H^-1 X'Wz + scale L^-T u``. For a
normal response with independent errors they are integrated out, and there is no ``u``.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from bgam.arrays import Floats, Ints
from bgam.inference.kernel import blocks, latent
from bgam.inference.kernel.native import (
    POTRI,
    SYRK,
    TRANSPOSED,
    TRTRI,
    UPPER,
    call,
    inner,
    multiply,
    unpack,
)
from bgam.inference.kernel.records import (
    CORRELATED,
    INDEPENDENT,
    INTEGRATED,
    LATENT,
    RECORD,
    Code,
    Design,
    Precision,
    Serial,
)
from bgam.inference.kernel.rows import DENSITY, PREDICT, PROJECT, sweep
from bgam.inference.kernel.triangular import cholesky, factor_adjoint, solve_lower, solve_upper
from bgam.symbolic.machine import run


@inner
def _execute(program: Code, functions: Ints, inputs: Floats, count: int) -> Floats:
    registers = np.empty((program.registers, 1))
    for i in range(count):
        registers[i, 0] = inputs[i]
    run(program.code, program.constants, functions, registers, np.int64(1))
    outputs = np.empty(len(program.outputs))
    for i in range(len(outputs)):
        outputs[i] = registers[program.outputs[i], 0]
    return outputs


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
def _likelihood(
    kind: int,
    only_map: int,
    design: Design,
    serial: Serial,
    functions: Ints,
    values: Floats,
    slopes: Floats,
    delta: Floats,
    gradient: Floats,
    u: Floats,
    u_slopes: Floats,
) -> float:
    """Return the log-likelihood, adding its derivatives. `values` starts at the scale.

    `u` drives a latent process; with `only_map`, that process is left in `u_slopes`.
    """
    count, n = design.offsets.shape
    end = len(design.density.outputs) - count
    whole = np.empty((count, 0 if kind == INDEPENDENT else n))
    shared = (delta, gradient, whole, values[1:end], slopes[1:end])
    steps = PREDICT + DENSITY + PROJECT if kind == INDEPENDENT else PREDICT
    total = sweep(design, functions, steps, *shared)
    if kind == INDEPENDENT:
        return total
    eta, working = whole[0], serial.working
    if kind == CORRELATED:
        residuals, pulls, unit = np.empty(n), np.empty(n), 1.0 / values[0]
        for i in range(n):
            residuals[i] = (working[0, i] - eta[i]) * working[1, i] * unit
        arguments = (serial.ints, serial.floats, values[end:], residuals, pulls, slopes[end:])
        total = call(serial.address, arguments)
        for i in range(n):
            eta[i] = -pulls[i] * working[1, i] * unit
        slopes[0] -= blocks.dot(pulls.reshape((1, n)), 0, residuals.reshape((1, n)), 0) * unit
    else:
        state, total = latent.forward(serial, values[end:], u, eta)
        if only_map:
            for i in range(n):
                u_slopes[serial.ints[i]] = state[latent.PROCESS, i]
            return total
        total += sweep(design, functions, np.int64(DENSITY), *shared)
        latent.backward(serial, values[end:], state, eta, u_slopes, slopes[end:])
    sweep(design, functions, np.int64(PROJECT), *shared)
    return total


@inner
def evaluate(dimension: int, point: Any, slope: Any, value: Any, record: Any) -> int:
    """Write the log density at `point` and its gradient; return nutpie's status code."""
    only_map, kind, blas, functions, hyper, precision, frozen, design, serial = unpack(
        record, RECORD
    )
    x, out = carray(point, np.int64(dimension)), carray(slope, np.int64(dimension))
    m, p, q, subjects = (
        len(hyper.centre),
        len(frozen.border) - 1,
        frozen.width,
        frozen.local.shape[1],
    )
    size, count = p + q * subjects, len(hyper.forward.outputs)
    inputs = np.zeros(m + count + len(hyper.watched))
    for i in range(m):
        inputs[i] = hyper.centre[i]
        for j in range(m):
            inputs[i] += hyper.root[i, j] * x[j]
    values, slopes = _execute(hyper.forward, functions, inputs, m), inputs[m:]
    scale = values[hyper.weights]

    # Factor H, the subjects first. `inverse` becomes the inverse of the border's factor.
    prior, inverse = np.zeros((p + q, p + q)), frozen.border.copy()
    for t in range(len(precision.entries)):
        r, c, j = precision.places[t, 0], precision.places[t, 1], precision.places[t, 2]
        prior[r, c] += precision.entries[t] * values[j]
        if r < p:
            inverse[r, c] += precision.entries[t] * values[j]
    roots, total = blocks.inverse_factors(frozen.local, prior, p, q)
    cross = blocks.apply(roots, q, np.bool_(False), frozen.cross).reshape((p + 1, q * subjects))
    if subjects:
        shape = (UPPER, TRANSPOSED, p + 1, q * subjects)
        call(blas[SYRK], (*shape, -1.0, cross, q * subjects, 1.0, inverse, p + 1))
    total -= cholesky(blas, inverse, np.int64(0), p, np.int64(TRTRI))

    whitened, noise = np.empty(size), np.zeros(size)
    multiply(blas, np.int64(TRANSPOSED), p, inverse, 1.0, inverse[p], 0.0, whitened)
    for i in range(q * subjects):
        whitened[p + i] = cross[p, i]
    mean = delta = solve_upper(blas, inverse, cross, roots, q, whitened)[0]
    spread, reduced = noise, np.zeros((q, subjects))
    if kind != INTEGRATED or only_map:
        for i in range(size):
            noise[i] = scale * x[m + i]
        spread, reduced = solve_upper(blas, inverse, cross, roots, q, noise)
        delta = np.empty(size)
        for i in range(size):
            delta[i] = mean[i] + spread[i]

    gradient, own, own_slopes = np.zeros(size), values[hyper.weights :], slopes[hyper.weights :]
    if kind == LATENT or not (only_map or kind == INTEGRATED):
        u, u_slopes = x[m + size :], out[m + size :]
        likelihood = (kind, only_map, design, serial, functions, own, own_slopes)
        total += _likelihood(*likelihood, delta, gradient, u, u_slopes)
    if only_map:
        for i in range(m):
            out[i] = inputs[i]
        for i in range(size):
            out[m + i] = delta[i]
        return 0

    half, quadratic = _prior(precision, blas, prior, p, scale, values, delta, gradient, slopes)
    white = solved = noise
    if kind == INTEGRATED:
        squares = inverse[p, p]
        for i in range(p):
            squares -= whitened[i] ** 2
        quadratic = squares / scale**2
    else:
        for i in range(len(hyper.watched)):
            inputs[m + count + i] = delta[hyper.watched[i]]
        if len(hyper.watched):
            # These coefficients' own priors pull on them too.
            pulls = _execute(hyper.backward, functions, inputs, len(inputs))
            for i in range(len(hyper.watched)):
                gradient[hyper.watched[i]] += pulls[1 + m + i]
        white = solve_lower(blas, inverse, cross, roots, q, gradient)
        solved = solve_upper(blas, inverse, cross, roots, q, white)[0]
        for i in range(size):
            out[m + i] = scale * white[i]
        own_slopes[0] += (
            blocks.dot(white.reshape((1, size)), 0, noise.reshape((1, size)), 0) / scale
        )
    own_slopes[0] += quadratic / scale
    factor_adjoint(
        precision, blas, inverse, cross, roots, noise, reduced, white, solved, mean, slopes
    )

    rest = _execute(hyper.backward, functions, inputs, len(inputs))
    value[0] = check = total + half - quadratic / 2 + rest[0]
    for j in range(m):
        out[j] = 0.0
        for i in range(m):
            out[j] += hyper.root[i, j] * rest[1 + i]
    finite = math.isfinite(check)
    for i in range(len(out)):
        finite &= math.isfinite(out[i])
    return 0 if finite else 4
