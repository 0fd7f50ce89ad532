"""The fixed list of row-wise functions that a formula may call, with their derivatives."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bgam.formula.nodes import Node, call, constant
from bgam.formula.parser import parse_expression


class Function(NamedTuple):
    """A NumPy function and its slope in each argument, written in the arguments u, v, w."""

    compute: Callable[..., Any]
    slopes: tuple[str, ...]


def _step(compute: Callable[..., Any], arguments: int = 1) -> Function:
    return Function(lambda *args: np.asarray(compute(*args), dtype=float), ("0",) * arguments)


LOGICAL = {
    "<": _step(np.less, 2),
    "<=": _step(np.less_equal, 2),
    ">": _step(np.greater, 2),
    ">=": _step(np.greater_equal, 2),
    "==": _step(np.equal, 2),
    "!=": _step(np.not_equal, 2),
    "&": _step(np.logical_and, 2),
    "|": _step(np.logical_or, 2),
    "!": _step(np.logical_not),
}
FUNCTIONS = {
    **LOGICAL,
    "-": Function(np.negative, ("-1",)),
    "*": Function(np.multiply, ("v", "u")),
    "/": Function(np.divide, ("1 / v", "-u / v^2")),
    "^": Function(np.power, ("ifelse(v == 0, 0, v * u^(v - 1))", "u^v * log(u)")),
    "%%": Function(np.mod, ("1", "-floor(u / v)")),
    "%/%": _step(np.floor_divide, 2),
    "exp": Function(np.exp, ("exp(u)",)),
    "expm1": Function(np.expm1, ("exp(u)",)),
    "log": Function(np.log, ("1 / u",)),
    "log2": Function(np.log2, (f"{1 / math.log(2)} / u",)),
    "log10": Function(np.log10, (f"{1 / math.log(10)} / u",)),
    "log1p": Function(np.log1p, ("1 / (1 + u)",)),
    "sqrt": Function(np.sqrt, ("0.5 / sqrt(u)",)),
    "cbrt": Function(np.cbrt, ("1 / (3 * cbrt(u)^2)",)),
    "square": Function(np.square, ("2 * u",)),
    "abs": Function(np.abs, ("sign(u)",)),
    "sin": Function(np.sin, ("cos(u)",)),
    "cos": Function(np.cos, ("-sin(u)",)),
    "tan": Function(np.tan, ("1 + tan(u)^2",)),
    "asin": Function(np.arcsin, ("1 / sqrt(1 - u^2)",)),
    "acos": Function(np.arccos, ("-1 / sqrt(1 - u^2)",)),
    "atan": Function(np.arctan, ("1 / (1 + u^2)",)),
    "atan2": Function(np.arctan2, ("v / (u^2 + v^2)", "-u / (u^2 + v^2)")),
    "sinh": Function(np.sinh, ("cosh(u)",)),
    "cosh": Function(np.cosh, ("sinh(u)",)),
    "tanh": Function(np.tanh, ("1 - tanh(u)^2",)),
    "asinh": Function(np.arcsinh, ("1 / sqrt(u^2 + 1)",)),
    "acosh": Function(np.arccosh, ("1 / sqrt(u^2 - 1)",)),
    "atanh": Function(np.arctanh, ("1 / (1 - u^2)",)),
    "plogis": Function(special.expit, ("plogis(u) * plogis(-u)",)),
    "qlogis": Function(special.logit, ("1 / (u * (1 - u))",)),
    "pnorm": Function(special.ndtr, (f"exp(-u^2 / 2) / {math.sqrt(math.tau)}",)),
    "qnorm": Function(special.ndtri, (f"exp(qnorm(u)^2 / 2) * {math.sqrt(math.tau)}",)),
    "pmin": Function(np.minimum, ("u <= v", "u > v")),
    "pmax": Function(np.maximum, ("u >= v", "u < v")),
    "ifelse": Function(lambda u, v, w: np.where(u != 0, v, w), ("0", "u != 0", "u == 0")),
    "sign": _step(np.sign),
    "floor": _step(np.floor),
    "ceiling": _step(np.ceil),
    "trunc": _step(np.trunc),
    "round": _step(np.round),
}
SYNONYMS = {
    "||": "|",
    "power": "^",
    "absolute": "abs",
    "ceil": "ceiling",
    "expit": "plogis",
    "logit": "qlogis",
    "minimum": "pmin",
    "maximum": "pmax",
    "where": "ifelse",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
ZERO = constant(0)


def differentiate(node: Node, column: str) -> Node:
    """Differentiate a frozen expression; the result equals `ZERO` if it is flat in `column`."""
    if node.kind == "name":
        return constant(1) if node.value == column else ZERO
    if node.function != "+" and node.function not in FUNCTIONS:
        return ZERO  # constants, and tests of labels
    inner = [differentiate(arg, column) for arg in node.args]
    if node.function == "ifelse":
        # A product would let a NaN in the branch not taken through.
        return ZERO if inner[1:] == [ZERO, ZERO] else call("ifelse", node.args[0], *inner[1:])
    if node.function == "+":
        parts = [part for part in inner if part != ZERO]
    else:
        parts = [
            call("*", _fill(_slope(slope), node.args), part)
            for slope, part in zip(FUNCTIONS[node.value].slopes, inner, strict=True)
            if slope != "0" and part != ZERO
        ]
    return call("+", *parts) if parts else ZERO


_slope = functools.cache(parse_expression)


def _fill(template: Node, args: tuple[Node, ...]) -> Node:
    if template.kind == "name":
        return args["uvw".index(template.value)]
    if template.function == "(":
        return _fill(template.args[0], args)
    return Node(template.kind, template.value, tuple(_fill(arg, args) for arg in template.args))
