"""Take columns out of the user's data, whatever holds it, and encode them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.design.column import Column, read_labels
from bgam.design.table import Table
from bgam.errors import BgamError, listing, unknown


class Frame:
    """A pandas or Polars frame, or a dictionary of columns, seen by column name."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        self._polars = type(data).__module__.startswith("polars") and hasattr(data, "height")
        if not self._polars and not isinstance(data, pd.DataFrame):
            raise BgamError(
                "The data must be a pandas or Polars DataFrame or a dictionary of columns; "
                f"got {type(data).__name__}."
            )
        self._data = data
        self._keys = list(data.columns)
        self.names = [str(key) for key in self._keys]
        self.index = pd.RangeIndex(data.height) if self._polars else data.index

    def series(self, name: str) -> pd.Series:
        """Give one column, without copying it."""
        count = self.names.count(name)
        if count > 1:
            raise BgamError(f"The data has {count} columns named {name!r}. Rename or drop some.")
        if not count:
            if name in self.index.names:
                raise BgamError(
                    f"{name!r} is in the index, not among the columns. Use data.reset_index()."
                )
            if any(isinstance(key, tuple) for key in self._keys):
                raise BgamError(
                    f"There is no column {name!r}: the data's column names have several levels. "
                    "Flatten them first."
                )
            raise unknown("column", name, self.names)
        column = self._data[self._keys[self.names.index(name)]]
        return _from_polars(column) if self._polars else column


def encode_frame(data: Any, columns: Iterable[Column]) -> Table:
    """Encode new rows as the model's columns were encoded."""
    frame, columns = Frame(data), list(columns)
    if absent := [column.name for column in columns if column.name not in frame.names]:
        raise BgamError(
            f"The new data lacks the column{'s' * (len(absent) > 1)} {listing(absent)}. "
            f"It has {listing(frame.names) or 'none'}."
        )
    table = Table({}, {}, np.zeros(len(frame.index), dtype=bool), frame.index)
    for column in columns:
        values = frame.series(column.name)
        if column.kind != "factor":
            table.numbers[column.name] = finite_numbers(column, values)
            table.missing[np.isnan(table.numbers[column.name])] = True
        if column.levels is not None:
            table.labels[column.name] = read_labels(column.name, values)[0]
            table.missing[table.labels[column.name].codes < 0] = True
            table.dropped[column.name] = column.dropped
    return table


def finite_numbers(column: Column, values: pd.Series) -> Floats:
    """Encode a column as floats, refusing infinite ones."""
    numbers = column.encode(values)
    infinite = np.isinf(numbers)
    if infinite.any():
        raise BgamError(
            f"Column {column.name!r} is infinite in rows {listing(values.index[infinite], 5)}. "
            "Correct the values, or set them to NaN to leave the rows out."
        )
    return numbers


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        single = all(np.ndim(values) == 0 for values in data.values())
        return pd.DataFrame(dict(data), index=[0] if single else None)
    except (ValueError, TypeError) as error:
        raise BgamError(f"The dictionary does not form a table: {error}.") from None


def _from_polars(column: Any) -> pd.Series:
    """Convert through NumPy, as Polars' own conversion needs PyArrow."""
    kind = str(column.dtype.base_type())
    if kind == "Enum":
        levels = column.dtype.categories.to_list()
        return pd.Series(pd.Categorical(column.to_list(), categories=levels))
    if column.dtype.is_integer() and column.null_count():  # floats would merge long IDs
        return pd.Series(pd.array(column.to_list()))
    values = pd.Series(column.to_list() if column.dtype.is_nested() else column.to_numpy())
    if kind == "Datetime" and column.dtype.time_zone:
        return values.dt.tz_localize("UTC").dt.tz_convert(column.dtype.time_zone)
    return values
