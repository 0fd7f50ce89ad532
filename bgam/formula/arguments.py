"""Read the arguments of a call: match them to names, and turn constants into Python values."""

import math
from typing import Any

from bgam import limits
from bgam.errors import unknown
from bgam.formula.nodes import Node

CONSTANTS = {"pi": math.pi, "np.pi": math.pi, "T": True, "F": False, "Inf": math.inf}
_ARITHMETIC = {"*": lambda a, b: a * b, "/": lambda a, b: a / b, "^": math.pow}


def bind(node: Node, data: int, *options: str) -> tuple[tuple[Node, ...], dict[str, Any]]:
    """Split a call into its first `data` arguments and the constant `options` after them."""
    given, name = node.positional, node.value
    if not data <= len(given) <= data + len(options):
        extra = f", then optionally {', '.join(options)}" if options else ""
        raise node.error(
            f"{name}() takes {data} unnamed argument{'s' * (data != 1)}{extra}; got {len(given)}."
        )
    found = dict(zip(options, given[data:], strict=False))
    for key, value in node.keywords.items():
        if key not in options:
            raise node.error(str(unknown(f"argument of {name}()", key, options)))
        if key in found:
            raise node.error(f"The argument {key} of {name}() is given twice.")
        found[key] = value
    return given[:data], {key: literal(value) for key, value in found.items()}


def literal(node: Node) -> Any:
    """Evaluate a constant: vectors and lists give tuples, named lists give dictionaries."""
    if node.kind == "constant":
        return node.value
    if node.kind == "name" and node.value in CONSTANTS:
        return CONSTANTS[node.value]
    if node.function == "(":
        return literal(node.args[0])
    if node.function in ("c", "list", "dict"):
        if node.keywords and node.positional:
            raise node.error("Name every entry of this list, or none.")
        if node.keywords:
            return {key: literal(value) for key, value in node.keywords.items()}
        values = [literal(arg) for arg in node.args]
        if node.function == "c":  # R's c() joins vectors
            return tuple(v for value in values for v in as_tuple(value))
        return tuple(values)
    if node.function in ("+", "-", ":", *_ARITHMETIC):
        return _calculate(node)
    if node.function == "rep":
        _, options = bind(node, 0, "x", "times")
        repeated, times = as_tuple(options.get("x")), options.get("times")
        if type(times) is not int or not 0 < times * len(repeated) <= limits.BASIS_SIZE:
            raise node.error('Write rep() with a small whole number, as in rep("cr", 3).')
        return repeated * times
    raise node.error(
        f"Expected a constant, found {node.label}. A formula cannot see Python's variables: "
        'write the value itself, with text in quotes, as in k=10 or bs="cr".'
    )


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Treat a single constant as a vector of one, as R does."""
    return value if isinstance(value, tuple) else (value,)


def _calculate(node: Node) -> Any:
    values = [literal(arg) for arg in node.args]
    if any(type(value) not in (int, float) for value in values):
        raise node.error(f"{node.label} needs single numbers.")
    if node.value == "+":
        return sum(values)
    if node.value == "-":
        return -values[0]
    if node.value == ":":
        first, last = values
        if {type(first), type(last)} != {int} or not 0 <= last - first < limits.BASIS_SIZE:
            raise node.error("A range is a short, rising run of whole numbers, as in 1:5.")
        return tuple(range(first, last + 1))
    try:
        return _ARITHMETIC[node.value](*map(float, values))
    except (ArithmeticError, ValueError):
        raise node.error(f"{node.label} is not a finite number.") from None
