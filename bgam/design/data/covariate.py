"""The variables that terms are made of, and the chain rule through them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from bgam.arrays import Bools, Floats, Ints
from bgam.design.data.column import dropped_note
from bgam.design.data.expression import columns_of, labels, numbers
from bgam.design.data.table import Labels, Table
from bgam.errors import BgamError, listing
from bgam.formula.functions import ZERO, differentiate
from bgam.formula.nodes import Node, call, constant


@dataclass(frozen=True, eq=False)
class Numeric:
    """A number for each row: a column, or a frozen expression of columns."""

    label: str
    expression: Node

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.expression)

    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Evaluate it, or its derivative of the given order in each column."""
        node = self.expression
        if steps := _steps(derivative):
            return _slope(reduce(differentiate, steps, node), table)
        values = numbers(node, table)
        if node.kind != "name":
            _refuse_rows(~np.isfinite(values), f"{self.label} is not finite", self.columns, table)
        return values


@dataclass(frozen=True, eq=False)
class Factor:
    """One of a fixed set of levels for each row. The first level is the reference."""

    label: str
    expression: Node
    levels: tuple[str, ...]
    ordered: bool = False

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.expression)

    def labels(self, table: Table) -> Labels:
        """Give each row's label, whether or not it is among the levels."""
        found = labels(self.expression, table)
        if self.expression.kind != "name":
            _refuse_rows(found.codes < 0, f"{self.label} has no level", self.columns, table)
        return found

    def codes(self, table: Table) -> Ints:
        """Give each row's position in `levels`, or -1 if it is missing; refuse an unseen level."""
        found = self.labels(table)
        codes = found.recode(self.levels)
        unseen = (codes < 0) & (found.codes >= 0)
        if unseen.any():
            names = Labels(found.codes[unseen], found.names).present()
            lost = {label for column in self.columns for label in table.dropped.get(column, ())}
            note = dropped_note(name for name in names if name in lost)
            raise BgamError(
                f"{self.label} has no level {listing(names, 5)} in the model.{note} "
                f"Its levels are {listing(self.levels)}."
            )
        return codes


def chain(
    evaluate: Callable[[Floats, tuple[int, ...]], Floats],
    covariates: Sequence[Numeric],
    table: Table,
    derivative: Mapping[str, int] | None = None,
) -> Floats:
    """Evaluate a function of covariates, or differentiate it with respect to data columns.

    Parameters
    ----------
    evaluate
        Takes the covariates' values, rows by covariates, and an order of differentiation for
        each. Returns rows by columns.
    derivative
        The order of differentiation in each data column.
    """
    x = np.empty((len(table), len(covariates)), order="F")
    for i, covariate in enumerate(covariates):
        x[:, i] = covariate.values(table)
    plain = (0,) * len(covariates)
    if not _steps(derivative):
        return evaluate(x, plain)
    # Faa di Bruno's formula, a step at a time: the weight of each partial derivative.
    weights = {plain: constant(1)}
    for column in _steps(derivative):
        parts: dict[tuple[int, ...], list[Node]] = {}
        slopes = [differentiate(covariate.expression, column) for covariate in covariates]
        for orders, weight in weights.items():
            if (slope := differentiate(weight, column)) != ZERO:
                parts.setdefault(orders, []).append(slope)
            for i, slope in enumerate(slopes):
                if slope != ZERO:
                    raised = (*orders[:i], orders[i] + 1, *orders[i + 1 :])
                    parts.setdefault(raised, []).append(call("*", weight, slope))
        weights = {orders: call("+", *summands) for orders, summands in parts.items()}
    if not weights:
        return np.zeros((len(table), evaluate(x, plain).shape[1]))
    first, *rest = (
        _slope(weight, table)[:, None] * evaluate(x, orders) for orders, weight in weights.items()
    )
    return sum(rest, first)


def _slope(node: Node, table: Table) -> Floats:
    """Evaluate a derivative, with NaN where there is none, as for a square root at zero."""
    values = numbers(node, table)
    return np.where(np.isfinite(values), values, np.nan)


def _steps(derivative: Mapping[str, int] | None) -> list[str]:
    return [column for column, order in (derivative or {}).items() for _ in range(order)]


def _refuse_rows(bad: Bools, problem: str, columns: tuple[str, ...], table: Table) -> None:
    rows = np.flatnonzero(bad & ~table.missing)
    if len(rows):
        shown = [f"{c} = {table.numbers[c][rows[0]]:g}" for c in columns if c in table.numbers]
        where = f" (in the first, {', '.join(shown)})" if shown else ""
        raise BgamError(
            f"{problem} in {len(rows)} row{'s' * (len(rows) > 1)}: "
            f"{listing(table.index[rows[:5]])}{where}. Leave them out or change the expression."
        )
