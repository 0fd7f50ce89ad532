"""The rows that a model is fitted to, and the roles that their columns take."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.design.column import Column, label_of, read_column, read_labels
from bgam.design.frames import finite_numbers
from bgam.design.table import Table
from bgam.errors import BgamError, listing, warn


class Sample:
    """The complete rows of the columns in use. It grows as the formula gives columns roles.

    Attributes
    ----------
    data
        An own copy of those rows.
    dropped
        The number of missing values in each column that has any.
    notes
        What the summary should say about how the formula and the data were read.
    """

    def __init__(self, series: Mapping[str, pd.Series], index: pd.Index) -> None:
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
        self._left_out = {name: values[~keep] for name, values in series.items()}
        index = index[keep] if self.dropped else index.copy(deep=True)
        self._series = {
            name: _own(values, keep if self.dropped else None, index)
            for name, values in series.items()
        }
        self.data = pd.DataFrame(self._series, index=index, copy=False)
        self.columns = {name: read_column(name, values) for name, values in self._series.items()}
        self.table = Table({}, {}, np.zeros(len(index), dtype=bool), index)
        self.notes: list[str] = []
        for name, column in self.columns.items():
            if column.kind == "factor":
                self.use_as_factor(name)
            else:
                self.table.numbers[name] = finite_numbers(column, self._series[name])

    def use_as_factor(self, name: str) -> Column:
        """Give a column levels."""
        if self.columns[name].levels is None:
            labels, values = read_labels(name, self._series[name])
            _check_labels(name, labels.names, values)
            self.table.labels[name] = labels
            lost, kept = read_labels(name, self._left_out[name])[0].names, set(labels.names)
            dropped = tuple(label for label in lost if label not in kept)
            self.columns[name] = replace(self.columns[name], levels=values, dropped=dropped)
        return self.columns[name]

    def reorder(self, name: str, levels: tuple[str, ...]) -> None:
        """Put a column's levels in the order that the formula asks for."""
        values = {label_of(value): value for value in self.columns[name].levels or ()}
        ordered = tuple(values[level] for level in levels)
        self.columns[name] = replace(self.columns[name], levels=ordered)

    def is_category(self, name: str) -> bool:
        """Tell whether the user stored a column as a Categorical."""
        return isinstance(self._series[name].dtype, pd.CategoricalDtype)


def _absent(values: pd.Series) -> Any:
    absent = np.asarray(pd.isna(values.array))
    if values.dtype.kind == "f" and not isinstance(values.dtype, np.dtype):
        # Nullable and Arrow floats can hold NaN beside their own missing value.
        return np.isnan(values.to_numpy(dtype=np.float64, na_value=np.nan))
    return absent


def _own(values: pd.Series, keep: Any, index: pd.Index) -> pd.Series:
    array = values.array.copy() if keep is None else values.array[keep]
    return pd.Series(array, index=index, dtype=values.dtype, copy=False)


def _check_labels(name: str, labels: tuple[str, ...], values: tuple[Any, ...]) -> None:
    alike: dict[str, list[Any]] = {}
    for label, value in zip(labels, values, strict=True):
        alike.setdefault(label.strip().casefold(), []).append(value)
    clashes = [group for group in alike.values() if len(group) > 1]
    for group in clashes:
        if len(set(map(label_of, group))) < len(group):
            raise BgamError(
                f"Column {name!r} has different values that print alike: {group}. "
                "Store them as one type, or round them."
            )
    if clashes:
        shown = "; ".join(listing(group) for group in clashes[:5])
        warn(
            f"Column {name!r} has labels that differ only in case or surrounding spaces: {shown}. "
            "They count as different levels; .str.strip().str.lower() would merge them."
        )
