"""The variables that terms are made of, and the chain rule through them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from bgam.arrays import Bools, Floats, Ints
from bgam.design.data.column import dropped_note
from bgam.design.data.expression import columns_of, labels, numbers
from bgam.design.data.table import Labels, Table
from bgam.errors import BgamError, listing
from bgam.formula.functions import ZERO, differentiate
from bgam.formula.nodes import Node, call, constant


@dataclass(frozen=True, eq=False)
class _Variable:
    """A column, or a frozen expression of columns."""

    label: str
    expression: Node

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.expression)

    @property
    def single(self) -> Self:
        """The variable as it is read from a table with a row for each entry."""
        return self

    def _refuse_rows(self, bad: Bools, problem: str, table: Table) -> None:
        rows = np.flatnonzero(bad & ~table.missing)
        if len(rows):
            numeric = (name for name in self.columns if name in table.numbers)
            shown = ", ".join(f"{name} = {table.numbers[name][rows[0]]:g}" for name in numeric)
            where = f" (in the first, {shown})" if shown else ""
            raise BgamError(
                f"{self.label} {problem} in {len(rows)} row{'s' * (len(rows) > 1)}: "
                f"{listing(table.index[rows[:5]])}{where}. Leave them out or change the expression."
            )


@dataclass(frozen=True, eq=False)
class Numeric(_Variable):
    """A number for each row."""

    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Evaluate it, or its derivative of the given order in each column."""
        node = self.expression
        if steps := _steps(derivative):
            return _slope(reduce(differentiate, steps, node), table)
        values = numbers(node, table)
        if node.kind != "name":
            self._refuse_rows(~np.isfinite(values), "is not finite", table)
        return values


@dataclass(frozen=True, eq=False)
class Entries(_Variable):
    """So many numbers for each row: a matrix column, or an expression that reads one."""

    count: int

    @cached_property
    def single(self) -> Numeric:  # type: ignore[override]
        """The number that each entry is."""
        return Numeric(self.label, self.expression)

    def values(self, table: Table) -> Floats:
        """Evaluate it, rows by entries."""
        long = table.unrolled(np.arange(len(table)), self.count, self.columns)
        return self.single.values(long).reshape(len(table), self.count)

    def shared(self, table: Table) -> Floats | None:
        """Return the entries if every row has the same, as with lags or wavelengths."""
        values = self.values(table)
        return values[0] if (values == values[0]).all() else None


@dataclass(frozen=True, eq=False)
class Factor(_Variable):
    """One of a fixed set of levels for each row. The first level is the reference."""

    levels: tuple[str, ...]
    ordered: bool = False

    def labels(self, table: Table) -> Labels:
        """Give each row's label, whether or not it is among the levels."""
        found = labels(self.expression, table)
        if self.expression.kind != "name":
            self._refuse_rows(found.codes < 0, "has no level", table)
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

    def scored(self, scores: Iterable[float]) -> Node:
        """Give the expression that has one of `scores` for each level."""
        values = tuple(map(float, scores))
        return call("lookup", self.expression, constant(self.levels), constant(values))


def columns_read(parts: Iterable[Any]) -> tuple[str, ...]:
    """List the data columns that some variables, or things made of them, read. None reads none."""
    return tuple(dict.fromkeys(name for part in parts if part for name in part.columns))


def covariate_values(covariates: Sequence[Numeric | Factor], table: Table) -> Floats:
    """Stack covariates as columns, with a factor as the codes of its levels."""
    x = np.empty((len(table), len(covariates)), order="F")
    for position, each in enumerate(covariates):
        x[:, position] = each.values(table) if isinstance(each, Numeric) else each.codes(table)
    return x


def chain(
    evaluate: Callable[[Floats, tuple[int, ...]], Floats],
    covariates: Sequence[Numeric | Factor],
    table: Table,
    derivative: Mapping[str, int] | None = None,
) -> Floats:
    """Evaluate a function of covariates, or differentiate it with respect to data columns.

    Parameters
    ----------
    evaluate
        Takes `covariate_values` and an order of differentiation for each covariate, which is 0
        for a factor. Returns rows by columns.
    derivative
        The order of differentiation in each data column.
    """
    x, plain = covariate_values(covariates, table), (0,) * len(covariates)
    if not _steps(derivative):
        return evaluate(x, plain)
    # Faa di Bruno's formula, a step at a time: the weight of each partial derivative.
    weights = {plain: constant(1)}
    for column in _steps(derivative):
        parts: dict[tuple[int, ...], list[Node]] = {}
        slopes = [
            differentiate(each.expression, column) if isinstance(each, Numeric) else ZERO
            for each in covariates
        ]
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
