"""Graphs as straight-line instructions over a few reused registers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.symbolic.expression import Expr, Value, lift, ordered
from bgam.symbolic.operations import Op


class Program(NamedTuple):
    """What `machine.run` executes.

    Attributes
    ----------
    code
        One row for each instruction: the operation, the register it writes and the three it
        reads (0 for an operand it lacks). A constant's first operand indexes `constants`.
    constants
        The numbers that the instructions load.
    registers
        How many are needed. The first ones hold the inputs and are never overwritten.
    outputs
        The register of each output.
    """

    code: Ints
    constants: Floats
    registers: int
    outputs: Ints


def allocate(
    outputs: Sequence[Value], inputs: Sequence[Expr]
) -> tuple[list[tuple[Expr, int, list[int]]], int, list[int]]:
    """Give each node a register, taking back those whose values are no longer needed.

    Returns
    -------
    The steps, each a node with the register it writes and those it reads; the number of
    registers; and the registers of the outputs.
    """
    roots = [lift(output) for output in outputs]
    register = {node: position for position, node in enumerate(inputs)}
    nodes = [node for node in ordered(roots) if node not in register]
    last_reader = {arg: node for node in nodes for arg in node.args}
    for kept in (*inputs, *roots):
        last_reader.pop(kept, None)

    steps = []
    free: list[int] = []
    count = len(inputs)
    for node in nodes:
        if node.op is Op.SYMBOL:
            raise KeyError(f"The symbol {node.name!r} is not among the inputs.")
        if not free:
            free.append(count)
            count += 1
        # The target is chosen before the operands are freed: a loop whose output overlaps its
        # input would fail the compiler's aliasing check and run without SIMD.
        register[node] = free.pop()
        steps.append((node, register[node], [register[arg] for arg in node.args]))
        for arg in node.args:
            if last_reader.get(arg) is node:
                del last_reader[arg]
                free.append(register[arg])
    return steps, count, [register[root] for root in roots]


def assemble(outputs: Sequence[Value], inputs: Sequence[Expr]) -> Program:
    """Translate expressions of some symbols into a program for the machine."""
    steps, count, results = allocate(outputs, inputs)
    code = []
    constants: list[float] = []
    for node, target, operands in steps:
        if node.value is not None:
            operands = [len(constants)]
            constants.append(node.value)
        code.append((node.op, target, *operands, 0, 0)[:5])
    return Program(
        np.array(code, np.int64).reshape(-1, 5),
        np.array(constants, np.float64),
        count,
        np.array(results, np.int64),
    )
