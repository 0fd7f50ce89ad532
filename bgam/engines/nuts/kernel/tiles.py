"""The likelihood of the rows and its gradient, a tile at a time so that each is read once."""

from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel.native import inner, summing
from bgam.engines.nuts.kernel.records import RowArrays
from bgam.symbolic.machine import run

PREDICT, DENSITY, PROJECT = 1, 2, 4


@summing
def row_total(registers: Floats, row: int, width: int) -> float:
    """Add up the first entries of a register."""
    total = 0.0
    for i in range(width):
        total += registers[row, i]
    return total


@inner
def _copy(out: Floats, row: int, at: int, source: Floats, of: int, start: int, width: int) -> None:
    into, values = out[row, at:], source[of, start:]
    for i in range(width):
        into[i] = values[i]


@summing
def _predict(tile: Any, first: int, last: int, own: Floats, eta: Floats, sums: Any) -> None:
    """Add some columns times their coefficients to `eta`, by way of `sums` in the tile's type."""
    short, size = tile.dtype.type, len(sums)
    for i in range(size):
        sums[i] = 0.0
    for j in range(first, last, 4):
        a, b, c, d = short(own[j]), short(own[j + 1]), short(own[j + 2]), short(own[j + 3])
        for i in range(size):
            sums[i] += a * tile[j, i] + b * tile[j + 1, i] + c * tile[j + 2, i] + d * tile[j + 3, i]
    for i in range(size):
        eta[i] += sums[i]


@summing
def _project(tile: Any, first: int, last: int, sums: Floats, score: Floats, short: Any) -> None:
    """Add some columns' products with `score` to `sums`, by way of a copy in the tile's type."""
    for i in range(len(short)):
        short[i] = score[i]
    for j in range(first, last, 4):
        a = b = c = d = tile.dtype.type(0.0)
        for i in range(len(short)):
            a += short[i] * tile[j, i]
            b += short[i] * tile[j + 1, i]
            c += short[i] * tile[j + 2, i]
            d += short[i] * tile[j + 3, i]
        sums[j] += a
        sums[j + 1] += b
        sums[j + 2] += c
        sums[j + 3] += d


@inner
def sweep(
    design: RowArrays,
    functions: Ints,
    steps: int,
    delta: Floats,
    gradient: Floats,
    whole: Floats,
    scalars: Floats,
    scalar_slopes: Floats,
) -> float:
    """Do some of the three steps for every row, and return the log-likelihood.

    PREDICT makes the linear predictors from `delta`. DENSITY turns them into scores, adding to
    `scalar_slopes`. PROJECT adds ``X' scores`` to `gradient`. A sweep that starts after the
    first step reads its input from `whole`, and one that stops early leaves its output there.
    """
    tiles, short_tiles, starts, dense, centre, predictors, coefficients, values = design[:8]
    varies, offsets, data, density = design.varies, design.offsets, design.data, design.density
    count, n = offsets.shape
    size, outputs = tiles.shape[2], density.outputs
    registers = np.zeros((density.registers, size))
    spare, short_spare = np.empty(size), np.empty(size, np.float32)
    own, slopes = np.empty(len(dense)), np.zeros(len(dense))
    for j in range(len(dense)):
        own[j] = delta[dense[j]] - centre[j]
    first_scalar = count + len(data)
    for j in range(len(scalars)):
        for i in range(size):
            registers[first_scalar + j, i] = scalars[j]

    total = 0.0
    for t in range(len(tiles) + len(short_tiles)):
        start = t * size
        width = min(size, n - start)
        for k in range(count):
            _copy(registers, k, 0, offsets if steps & PREDICT else whole, k, start, width)
        if steps & PREDICT:
            for k in range(count):
                if len(tiles):
                    _predict(tiles[t], starts[k], starts[k + 1], own, registers[k], spare)
                else:
                    _predict(
                        short_tiles[t], starts[k], starts[k + 1], own, registers[k], short_spare
                    )
            for j in range(len(predictors)):
                eta, where = registers[predictors[j]], coefficients[j, start:]
                by = values[j, start * varies[j] :]
                for i in range(width):
                    eta[i] += by[i] * delta[np.uint32(where[i])]
        if steps & DENSITY:
            for j in range(len(data)):
                _copy(registers, count + j, 0, data, j, start, width)
            run(density.code, density.constants, functions, registers, width)
            total += row_total(registers, outputs[0], width)
            for j in range(len(scalars)):
                scalar_slopes[j] += row_total(registers, outputs[1 + count + j], width)
            for k in range(count):
                _copy(registers, k, 0, registers, outputs[1 + k], 0, width)
        if steps & PROJECT:
            # The last tile's spare rows are zero in `tiles`, so their scores do not count.
            for k in range(count):
                if len(tiles):
                    _project(tiles[t], starts[k], starts[k + 1], slopes, registers[k], spare)
                else:
                    _project(
                        short_tiles[t], starts[k], starts[k + 1], slopes, registers[k], short_spare
                    )
            for j in range(len(predictors)):
                score, where = registers[predictors[j]], coefficients[j, start:]
                by = values[j, start * varies[j] :]
                for i in range(width):
                    gradient[np.uint32(where[i])] += by[i] * score[i]
        else:
            for k in range(count):
                _copy(whole, k, start, registers, k, 0, width)
    for j in range(len(dense)):
        gradient[dense[j]] += slopes[j]
    return total
