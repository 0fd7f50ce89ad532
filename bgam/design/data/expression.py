"""Evaluate frozen expressions of columns, as numbers or as labels.

A frozen expression holds column names, constants and row-wise functions only. Whatever was
learned from the data, such as the mean in ``scale(x)``, has become a constant. Beside the
functions of `bgam.formula.functions` it may hold these:

- ``among(numbers, values)``, ``%in%(labels, names)`` and ``lookup(labels, names, scores)`` give
  numbers;
- ``interaction(labels, ...)``, ``choose(test, labels, labels)``, ``rename(labels, old, new)``
  and ``cut(numbers, breaks, names, right, closed)`` give labels.
"""

from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.column import printed
from bgam.design.data.table import Labels, Table
from bgam.formula.functions import FUNCTIONS, LOGICAL
from bgam.formula.nodes import Node

TRUTH = ("False", "True")


def columns_of(node: Node) -> tuple[str, ...]:
    """List the columns that an expression reads."""
    return tuple(dict.fromkeys(name.value for name in node.names()))


def is_logical(node: Node) -> bool:
    """Tell whether an expression is a test, true or false in each row."""
    return node.function in LOGICAL or node.function in ("%in%", "among")


def numbers(node: Node, table: Table) -> Floats:
    """Evaluate an expression as one float for each row."""
    with np.errstate(all="ignore"):
        values = _numbers(node, table)
    return values if np.ndim(values) else np.full(len(table), values, dtype=np.float64)


def _numbers(node: Node, table: Table) -> Any:
    if node.kind == "name":
        return table.numbers[node.value]
    if node.kind == "constant":
        return np.float64(node.value)
    if node.function == "%in%":
        found = labels(node.args[0], table)
        return np.where(found.codes < 0, np.nan, found.recode(node.args[1].value) >= 0)
    if node.function == "among":
        values = _numbers(node.args[0], table)
        return np.where(np.isnan(values), np.nan, np.isin(values, node.args[1].value))
    if node.function == "lookup":
        names, scores = (arg.value for arg in node.args[1:])
        return np.array([*scores, np.nan])[labels(node.args[0], table).recode(names)]
    args = [_numbers(arg, table) for arg in node.args]
    if node.function == "+":
        return sum(args[1:], args[0])
    values = FUNCTIONS[node.value].compute(*args)
    # A test of an undefined value is undefined, not false.
    for arg in args if node.function in LOGICAL else args[:1] * (node.function == "ifelse"):
        values = np.where(np.isnan(arg), np.nan, values)
    return values


def labels(node: Node, table: Table) -> Labels:
    """Evaluate an expression as one label for each row."""
    if node.kind == "name":
        return table.labels[node.value]
    if node.kind == "constant":
        return Labels(np.zeros(len(table), dtype=np.int64), (printed(node.value),))
    if node.function == "interaction":
        return cross([labels(arg, table) for arg in node.args])
    if node.function == "choose":
        test, (yes, no) = numbers(node.args[0], table), (labels(a, table) for a in node.args[1:])
        names = tuple(sorted({*yes.names, *no.names}))
        codes = np.where(test != 0, yes.recode(names), no.recode(names))
        return Labels(np.where(np.isnan(test), -1, codes), names)
    if node.function == "rename":
        old, new = (arg.value for arg in node.args[1:])
        return Labels(labels(node.args[0], table).recode(old), new)
    if node.function == "cut":
        return _cut(numbers(node.args[0], table), *(arg.value for arg in node.args[1:]))
    values = numbers(node, table)
    known = np.isfinite(values)
    if is_logical(node):
        return Labels(np.where(known, values, -1).astype(np.int64), TRUTH)
    distinct = np.unique(values[known])
    found = Labels(
        np.where(known, np.searchsorted(distinct, values), -1),
        tuple(map(printed, distinct.tolist())),
    )
    names = tuple(dict.fromkeys(found.names))  # values that differ by rounding share a name
    return Labels(found.recode(names), names)


def cross(parts: list[Labels]) -> Labels:
    """Label the combinations that occur, as ``a:b``, the first part varying slowest."""
    codes, names = parts[0]
    for part in parts[1:]:
        known, count = (codes >= 0) & (part.codes >= 0), len(part.names)
        pairs, inverse = np.unique((codes * count + part.codes)[known], return_inverse=True)
        codes = np.full(len(codes), -1, dtype=np.int64)
        codes[known] = inverse
        # Escaping keeps ("a:b", "c") apart from ("a", "b:c").
        second = [name.replace("\\", "\\\\").replace(":", "\\:") for name in part.names]
        names = tuple(f"{names[pair // count]}:{second[pair % count]}" for pair in pairs.tolist())
    return Labels(codes, names)


def _cut(
    values: Floats, breaks: tuple[float, ...], names: tuple[str, ...], right: bool, closed: bool
) -> Labels:
    codes = np.searchsorted(breaks, values, side="left" if right else "right") - 1
    if closed:
        codes[values == breaks[0 if right else -1]] = 0 if right else len(names) - 1
    return Labels(np.where(codes < len(names), codes, -1), names)
