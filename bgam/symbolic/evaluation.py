"""Graphs as NumPy functions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bgam.symbolic.expression import Expr, Nodes, Value, lift, remembered
from bgam.symbolic.operations import NUMPY
from bgam.symbolic.program import allocate

# Long vectors are taken in blocks whose temporaries stay in the processor's cache.
_BLOCK = 8192


def evaluator(outputs: Sequence[Value], inputs: Sequence[Expr]) -> Callable[..., list[Any]]:
    """Make a NumPy function of the inputs, in order, that returns the outputs as a list.

    Arguments broadcast, and each output has the shape of the inputs that it depends on, so a
    constant is a float. An output may be one of the arguments, or another output, and not a
    copy. Floating-point warnings are off.
    """
    return _evaluator(tuple(map(lift, outputs)), tuple(inputs))


@remembered
def _evaluator(outputs: Nodes, inputs: Nodes) -> Callable[..., list[Any]]:
    steps, count, results = allocate(outputs, inputs)
    calls: list[tuple[Any, int, list[int]]] = [
        (NUMPY[node.op] if operands else np.float64(node.value), target, operands)
        for node, target, operands in steps
    ]
    spare = [None] * (count - len(inputs))

    def run(values: list[Any]) -> list[Any]:
        registers = values + spare
        read = registers.__getitem__
        for function, target, operands in calls:
            if len(operands) == 2:
                registers[target] = function(registers[operands[0]], registers[operands[1]])
            else:
                registers[target] = function(*map(read, operands)) if operands else function
        return [registers[result] for result in results]

    def run_in_blocks(values: list[Any], size: int) -> list[Any]:
        whole: list[Any] = []
        for start in range(0, size, _BLOCK):
            rows = slice(start, start + _BLOCK)
            parts = run([value[..., rows] if value.ndim else value for value in values])
            whole = whole or [np.empty((*p.shape[:-1], size)) if np.ndim(p) else p for p in parts]
            for output, part in zip(whole, parts, strict=True):
                if np.ndim(part):
                    output[..., rows] = part
        return whole

    @np.errstate(all="ignore")
    def evaluate(*arguments: Any) -> list[Any]:
        if len(arguments) != len(inputs):
            raise TypeError(f"Expected {len(inputs)} arguments, not {len(arguments)}.")
        values = [a if type(a) is np.float64 else np.asarray(a, np.float64)[()] for a in arguments]
        lengths = {value.shape[-1] for value in values if value.ndim}
        if len(lengths) == 1 and (size := lengths.pop()) > 2 * _BLOCK:
            return run_in_blocks(values, size)
        return run(values)

    return evaluate
