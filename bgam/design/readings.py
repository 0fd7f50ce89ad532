"""The variables that a term reads, and a model in which they are written another way."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.design.data.column import Column
from bgam.design.data.covariate import Entries, Factor, Numeric, columns_read
from bgam.design.data.expression import numbers
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.design.terms.term import Term
from bgam.formula.nodes import Node

type Variable = Numeric | Factor

# The fields through which a term, or a part of one, holds its variables.
_HOLDERS = ("covariates", "by", "products", "parts", "covariate", "factor")


def variables_of(part: Any) -> Iterator[Variable]:
    """Yield the variables of a term that have one value in each row, but for its grouping."""
    return (each for each in readings_of(part) if not isinstance(each, Entries))


def readings_of(part: Any) -> Iterator[Variable | Entries]:
    """Yield those variables, and the ones of matrices."""
    if isinstance(part, Numeric | Factor | Entries):
        yield part
    else:
        for inner in part if isinstance(part, tuple) else _held(part).values():
            yield from readings_of(inner)


def _held(part: Any) -> dict[str, Any]:
    return {name: inner for name in _HOLDERS if (inner := getattr(part, name, None))}


def _changed(part: Any, change: Callable[[Node], Node]) -> Any:
    if isinstance(part, Numeric | Factor | Entries):
        return replace(part, expression=change(part.expression))
    if isinstance(part, tuple):
        return tuple(_changed(inner, change) for inner in part)
    return replace(part, **{name: _changed(inner, change) for name, inner in _held(part).items()})


def substituted(node: Node, replacements: Mapping[Node, Node]) -> Node:
    """Replace parts of an expression."""
    if node in replacements:
        return replacements[node]
    return replace(node, args=tuple(substituted(arg, replacements) for arg in node.args))


def rewritten(design: Design, replacements: Mapping[Node, Node]) -> Design:
    """Replace parts of the terms' expressions by others that have the same values in the data."""

    def change(term: Term) -> Term:
        term = _changed(term, lambda node: substituted(node, replacements))
        return replace(term, columns=columns_read([*readings_of(term), term.grouping]))

    changed = replace(design, terms=tuple(map(change, design.terms)))
    vars(changed)["table"] = design.table
    return changed


def as_column(design: Design, variable: Variable, name: str) -> Design:
    """Return the design that has a variable as a column of its data, and reads it from there."""
    table = design.table
    values: Any
    if isinstance(variable, Factor):
        column = Column(name, "factor", variable.levels)
        labels = variable.labels(table)
        values = pd.Categorical.from_codes(labels.recode(variable.levels), list(variable.levels))
        table = replace(table, labels={**table.labels, name: labels})
    else:
        column, values = Column(name, "numeric"), variable.values(table)
        table = replace(table, numbers={**table.numbers, name: values})
    data = design.data.copy(deep=False)
    data[name] = values
    wider = replace(design, data=data, columns={**design.columns, name: column})
    vars(wider)["table"] = table
    return rewritten(wider, {variable.expression: Node("name", name)})


def evaluated(node: Node, name: str, x: Floats) -> Floats:
    """Evaluate an expression of one numeric column, with NaN where it is undefined."""
    return numbers(node, Table({name: x}, {}, np.zeros(len(x), bool), pd.RangeIndex(len(x))))
