"""The rows that a model is fitted to, and the roles that their columns take."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.design.data.column import Column, printed, read_column, read_labels
from bgam.design.data.frames import finite_numbers
from bgam.design.data.table import Table
from bgam.design.data.text import are_spoiled_numbers, check_labels, misreading
from bgam.errors import BgamError
from bgam.formula.nodes import Node


class Sample:
    """The complete rows of the columns in use. It grows as the formula gives columns roles.

    Parameters
    ----------
    declared
        The columns that a formula puts inside ``C()``, whose labels are taken at their word.
    tidied
        The columns that had stray spaces or blank cells.

    Attributes
    ----------
    data
        An own copy of those rows.
    dropped
        The number of missing values in each column that has any.
    notes
        What the summary should say about how the formula and the data were read.
    copies
        The predictors that only repeat another's terms, and so need no notes of their own.
    """

    def __init__(
        self,
        series: Mapping[str, pd.Series],
        index: pd.Index,
        declared: Collection[str],
        tidied: Collection[str],
    ) -> None:
        if not len(index):
            raise BgamError("The data has no rows.")
        absent = {name: _absent(values) for name, values in series.items()}
        self.dropped = {name: int(rows.sum()) for name, rows in absent.items() if rows.any()}
        keep = ~np.any(list(absent.values()), axis=0)
        self.dropped_rows = len(index) - int(keep.sum())
        if not keep.any():
            counts = ", ".join(f"{name!r} lacks {count}" for name, count in self.dropped.items())
            raise BgamError(
                f"None of the {len(index)} rows is complete: {counts}. Fill in the values or "
                "leave a column out of the model."
            )
        self._given, self._keep = series, keep
        self._declared, self._tidied = declared, tidied
        index = index[keep] if self.dropped else index.copy(deep=True)
        self._series = {
            name: _own(values, keep if self.dropped else None, index)
            for name, values in series.items()
        }
        self.data = pd.DataFrame(self._series, index=index, copy=False)
        self.columns = {name: read_column(name, values) for name, values in self._series.items()}
        self.table = Table({}, {}, np.zeros(len(index), dtype=bool), index)
        self.notes: list[str] = []
        self.copies: set[str] = set()
        for name, column in self.columns.items():
            if column.kind == "factor":
                self.use_as_factor(name)
            else:
                self.table.numbers[name] = finite_numbers(column, self._series[name])

    def set_numbers(self, name: str, values: Floats) -> None:
        """Change a numeric column, or add one."""
        column = self.columns.setdefault(name, Column(name, "numeric"))
        self.data[name] = column.decode(values)
        self.table.numbers[name] = column.encode(self.data[name])

    def note(self, predictor: str, *notes: str) -> None:
        """Add notes that name a predictor's terms."""
        if predictor not in self.copies:
            self.notes += notes

    def use_as_factor(self, name: str) -> Column:
        """Give a column levels."""
        if self.columns[name].levels is None:
            labels, values = read_labels(name, self._series[name])
            dropped = None if self._keep.all() else self._given[name][~self._keep]
            lost = () if dropped is None else read_labels(name, dropped)[0].names
            kept = set(labels.names)
            if len(kept) < len(values):
                twice = next(label for label, n in Counter(labels.names).items() if n > 1)
                raise BgamError(
                    f"Column {name!r} has different values that print alike: "
                    f"{[value for value in values if printed(value) == twice]}. "
                    "Store them as one type, or round them."
                )
            declared = name in self._declared or self.columns[name].ordered
            self.table.labels[name] = labels
            self.columns[name] = replace(
                self.columns[name],
                levels=values,
                dropped=tuple(label for label in lost if label not in kept),
                guarded=not declared and str in map(type, values),
            )
            if self.columns[name].guarded:
                keep = (
                    f"write C({name}) in the formula, as in (1 | C({name})). A group that no "
                    f"formula names can be numbered instead, by data.groupby({name!r}).ngroup()."
                )
                dropped = self.columns[name].dropped
                check_labels(f"Column {name!r}", self._given[name], labels.names, dropped, keep)
        return self.columns[name]

    def misreading(self, name: str, *, needed: bool = False) -> str | None:
        """Say how a column of labels holds numbers or dates, as `text.misreading` does."""
        tidied = name in self._tidied
        return misreading(self._given[name], self._labels(name), needed=needed, tidied=tidied)

    def refuse_misread(self, node: Node) -> None:
        """Refuse a bare column that would be a factor only because it was read as text."""
        column = self.columns.get(node.value) if node.kind == "name" else None
        if column is None or not column.guarded:
            return
        # A Categorical is meant as a factor, unless a reader made one of a column of text.
        if self.is_category(column.name) and not are_spoiled_numbers(self._labels(column.name)):
            return
        if found := self.misreading(column.name):
            raise node.error(
                f"{node.label} holds {found} If these are levels, write C({node.label})."
            )

    def reorder(self, name: str, levels: tuple[str, ...]) -> None:
        """Put a column's levels in the order that the formula asks for."""
        values = {printed(value): value for value in self.columns[name].levels or ()}
        ordered = tuple(values[level] for level in levels)
        self.columns[name] = replace(self.columns[name], levels=ordered)

    def is_category(self, name: str) -> bool:
        """Tell whether the user stored a column as a Categorical."""
        return isinstance(self._series[name].dtype, pd.CategoricalDtype)

    def _labels(self, name: str) -> tuple[str, ...]:
        # A cell makes its whole column text, even if its row is dropped.
        return self.table.labels[name].names + self.columns[name].dropped


def _absent(values: pd.Series) -> Any:
    if values.dtype.kind == "f" and not isinstance(values.dtype, np.dtype):
        # Nullable and Arrow floats can hold NaN beside their own missing value.
        return np.isnan(values.to_numpy(dtype=np.float64, na_value=np.nan))
    return np.asarray(values.array.isna())


def _own(values: pd.Series, keep: Any, index: pd.Index) -> pd.Series:
    array = values.array.copy() if keep is None else values.array[keep]
    return pd.Series(array, index=index, dtype=values.dtype, copy=False)
