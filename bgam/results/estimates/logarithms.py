"""Which covariates a model reads on a logarithmic scale."""

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.expression import columns_of
from bgam.design.design import Design
from bgam.design.readings import evaluated, variables_of
from bgam.formula.nodes import Node

LOGARITHMS = ("log", "log2", "log10", "log1p")


def log_shift(design: Design, name: str, x: Floats) -> float | None:
    """Return ``c`` if the terms read a column only as ``log(x + c)``, and that holds at `x`."""

    def shifts(node: Node) -> set[float | None]:
        if name not in columns_of(node):
            return set()
        if node.function in LOGARITHMS and columns_of(node) == (name,):
            inner = evaluated(node.args[0], name, np.arange(1.0, 4.0)) + (node.function == "log1p")
            slope = inner[1] - inner[0]
            if slope > 0 and np.isclose(inner[2] - inner[1], slope):
                return {round(float(inner[0] / slope - 1), 9)}
        return set().union(*map(shifts, node.args)) if node.args else {None}

    if design.clock and name == design.clock.column:
        return None  # The logarithm is the package's choice, and survival is read on a plain axis.
    found = set().union(*(shifts(each.expression) for each in variables_of(design.terms)))
    shift = found.pop() if len(found) == 1 else None
    return shift if shift is not None and np.nanmin(x) + shift > 0 else None
