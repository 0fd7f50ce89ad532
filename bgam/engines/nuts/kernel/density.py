"""The log density over ``(x, u)`` and its gradient.

``x`` gives the hyperparameters and ``u`` the coefficients. For a normal response with independent
errors those are integrated out, and there is no ``u``.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel import blocks, field, levels, process, transport
from bgam.engines.nuts.kernel.native import PLAIN, TRANSPOSED, call, inner, multiply, unpack
from bgam.engines.nuts.kernel.records import (
    CORRELATED,
    EXTERNAL,
    FIELD,
    INDEPENDENT,
    INTEGRATED,
    LATENT,
    LEVELS,
    MAP,
    RECORD,
    STAGE,
    Adjustment,
    Code,
    External,
    RowArrays,
    Serial,
)
from bgam.engines.nuts.kernel.tiles import DENSITY, PREDICT, PROJECT, sweep
from bgam.symbolic import elementary as el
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
def _likelihood(
    kind: int,
    only_map: int,
    design: RowArrays,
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
        roots = working[1]
        if count > 1:
            # The second predictor is the log of each row's sigma.
            roots = np.empty(n)
            for i in range(n):
                roots[i] = working[1, i] * el.exp(-whole[1, i])
        for i in range(n):
            residuals[i] = (working[0, i] - eta[i]) * roots[i] * unit
        arguments = (serial.ints, serial.floats, values[end:], residuals, pulls, slopes[end:])
        total = call(serial.address, arguments)
        for i in range(n):
            eta[i] = -pulls[i] * roots[i] * unit
        if count > 1:
            for i in range(n):
                total -= whole[1, i]
                whole[1, i] = -pulls[i] * residuals[i] - 1.0
        slopes[0] -= blocks.dot(pulls.reshape((1, n)), 0, residuals.reshape((1, n)), 0) * unit
    else:
        state, total = process.forward(serial, values[end:], u, eta)
        if only_map:
            for i in range(n):
                u_slopes[serial.ints[i]] = state[process.PROCESS, i + 1]
            return total
        total += sweep(design, functions, np.int64(DENSITY), *shared)
        process.backward(serial, values[end:], state, eta, u_slopes, slopes[end:])
    sweep(design, functions, np.int64(PROJECT), *shared)
    return total


@inner
def _external(
    external: External, blas: Ints, scalars: Floats, slopes: Floats, delta: Floats, gradient: Floats
) -> float:
    """Return an external log density, adding its derivatives."""
    size = external.size
    inputs, scores = np.empty(size + len(scalars)), np.zeros(size + len(scalars))
    for words in external.maps:
        start, first, coupling, offset = unpack(words.ctypes.data, MAP)
        values = transport.given(coupling, blas, delta[first:], offset)
        for i in range(values.shape[1]):
            inputs[start + i] = values[0, i]
    for j in range(len(scalars)):
        inputs[size + j] = scalars[j]
    total = call(external.address, (inputs, scores))
    for words in external.maps:
        start, first, coupling, _ = unpack(words.ctypes.data, MAP)
        transport.pass_back(coupling, blas, scores[start:], gradient[first:])
    for j in range(len(scalars)):
        slopes[j] += scores[size + j]
    return total


@inner
def _stretch(adjustment: Adjustment, blas: Ints, vector: Floats) -> None:
    """Stretch a vector in place. The map is symmetric, so it passes a gradient back too."""
    _, first, directions, stretches = adjustment
    count, along, own = len(stretches), np.empty(len(stretches)), vector[first:]
    multiply(blas, np.int64(TRANSPOSED), count, directions, 1.0, own, 0.0, along)
    for j in range(count):
        along[j] *= stretches[j]
    multiply(blas, np.int64(PLAIN), count, directions, 1.0, along, 1.0, own)


@inner
def evaluate(dimension: int, point: Any, slope: Any, value: Any, record: Any) -> int:
    """Write the log density at `point` and its gradient; return nutpie's status code."""
    model = unpack(record, RECORD)
    only_map, kind, size, blas, functions, hyper, adjustment, stages, fields = model[:9]
    design, serial, external, bend = model.design, model.serial, model.external, model.bend
    x, out = carray(point, np.int64(dimension)), carray(slope, np.int64(dimension))
    m, count = len(hyper.centre), len(hyper.forward.outputs)
    inputs = np.zeros(m + count)
    for i in range(m):
        inputs[i] = hyper.centre[i]
        for j in range(m):
            inputs[i] += hyper.root[i, j] * x[j]
    values, slopes = _execute(hyper.forward, functions, inputs, m), inputs[m:]
    own, own_slopes = values[hyper.weights :], slopes[hyper.weights :]

    integrated = kind == INTEGRATED and not only_map
    delta, gradient = np.empty(size), np.zeros(size)
    normals, lean = x[m:], adjustment.lean
    if len(lean) or len(adjustment.stretches):
        normals = normals.copy()
        multiply(blas, np.int64(PLAIN), len(lean), lean, 1.0, x, 1.0, normals)
        _stretch(adjustment, blas, normals)
    straight = normals
    if len(hyper.others):
        normals = normals.copy()
    for row in hyper.others:
        other = unpack(row.ctypes.data, LEVELS)
        levels.update(other, other.bend, functions, values, slopes, straight, normals)
    states, kept = [], np.zeros((len(fields), model.kept))
    for k in range(len(stages)):
        stage = unpack(stages[k].ctypes.data, STAGE)
        states.append(transport.forward(stage, blas, values, own[0], integrated, normals, delta))
        for j in range(0 if k else len(fields)):
            regions = unpack(fields[j].ctypes.data, FIELD)
            field.forward(regions, blas, values, normals, delta, kept[j])
    # Beside a process the stages give the coefficients in units of its last scalar.
    growth, grown = values[-1], size if kind == LATENT else 0
    for i in range(grown):
        delta[i] *= growth
    total, bent = 0.0, len(bend.places)
    before = np.empty(2 * bent)
    if bent:
        for i in range(bent):
            before[i] = delta[bend.places[i]]
        mapped = _execute(bend.forward, functions, before, bent)
        total += mapped[0]
        for i in range(bent):
            delta[bend.places[i]] = mapped[1 + i]
    if kind == EXTERNAL and not only_map:
        total += _external(external, blas, own[1:], own_slopes[1:], delta, gradient)
    elif kind == LATENT or not (only_map or integrated):
        u, u_slopes = straight[size:], out[m + size :]
        likelihood = (kind, only_map, design, serial, functions, own, own_slopes)
        total += _likelihood(*likelihood, delta, gradient, u, u_slopes)
    if only_map:
        for i in range(m):
            out[i] = inputs[i]
        for i in range(size):
            out[m + i] = delta[i]
        for i in range(bent):
            out[m + bend.places[i]] = before[i]
        return 0

    if bent:
        for i in range(bent):
            before[bent + i] = gradient[bend.places[i]]
        mapped = _execute(bend.backward, functions, before, 2 * bent)
        for i in range(bent):
            delta[bend.places[i]], gradient[bend.places[i]] = before[i], mapped[i]
    for row in hyper.others:
        other = unpack(row.ctypes.data, LEVELS)
        total += levels.update(other, other.ratio, functions, values, slopes, delta, gradient)
    for i in range(grown):
        delta[i] /= growth
        slopes[-1] += gradient[i] * delta[i]
        gradient[i] *= growth
    for k in range(len(stages) - 1, -1, -1):
        for j in range(0 if k else len(fields)):
            regions = unpack(fields[j].ctypes.data, FIELD)
            total += field.backward(
                regions, blas, values, normals, delta, kept[j], gradient, out[m:], slopes
            )
        stage = unpack(stages[k].ctypes.data, STAGE)
        log_prior, by_scale = transport.backward(
            stage, blas, values, own[0], integrated, states[k], gradient, out[m:], slopes
        )
        total += log_prior
        own_slopes[0] += by_scale
    for row in hyper.others:
        other = unpack(row.ctypes.data, LEVELS)
        total += levels.update(other, other.unbend, functions, values, slopes, straight, out[m:])

    rest = _execute(hyper.backward, functions, inputs, len(inputs))
    value[0] = check = total + rest[0]
    for j in range(m):
        out[j] = 0.0
        for i in range(m):
            out[j] += hyper.root[i, j] * rest[1 + i]
    if len(adjustment.stretches):
        _stretch(adjustment, blas, out[m:])
    multiply(blas, np.int64(TRANSPOSED), len(lean), lean, 1.0, out[m:], 1.0, out)
    finite = math.isfinite(check)
    for i in range(len(out)):
        finite &= math.isfinite(out[i])
    return 0 if finite else 4
