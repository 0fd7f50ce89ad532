"""Run a program on all the levels of a prior that is not normal, a tile at a time."""

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel.native import inner
from bgam.engines.nuts.kernel.records import Code, Levels
from bgam.engines.nuts.kernel.tiles import row_total
from bgam.symbolic.machine import run

TILE = 256


@inner
def update(
    levels: Levels,
    program: Code,
    functions: Ints,
    values: Floats,
    slopes: Floats,
    source: Floats,
    target: Floats,
) -> float:
    """Replace the levels' part of `target`, add to `slopes`, and return the sum over the levels."""
    index, shares, first, outputs = levels.places, levels.shares, levels.first, program.outputs
    q, count = index.shape
    if not len(outputs):
        return 0.0
    size = min(TILE, count)
    registers = np.empty((program.registers, size))
    for j in range(levels.scalars):
        for i in range(size):
            registers[3 * q + j, i] = values[first + j]
    total = 0.0
    for start in range(0, count, size):
        width = min(size, count - start)
        for k in range(q):
            where, own = index[k, start:], shares[k, start:]
            for i in range(width):
                registers[k, i] = source[np.uint64(where[i])]
                registers[q + k, i] = target[np.uint64(where[i])]
                registers[2 * q + k, i] = own[i]
        run(program.code, program.constants, functions, registers, width)
        for k in range(q):
            where, found = index[k, start:], registers[outputs[k]]
            for i in range(width):
                target[np.uint64(where[i])] = found[i]
        if len(outputs) > q:
            total += row_total(registers, outputs[q], width)
        for j in range(len(outputs) - q - 1):
            slopes[first + j] += row_total(registers, outputs[q + 1 + j], width)
    return total
