"""Take columns out of the user's data, whatever holds it, and encode them."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse

from bgam.arrays import Floats
from bgam.design.data.cells import as_cells, as_matrix, holds_arrays
from bgam.design.data.column import Column, printed, read_labels
from bgam.design.data.table import Table
from bgam.design.data.text import lookalikes, tidy, tidy_column
from bgam.errors import BgamError, listing, unknown


class Names(list[str]):
    """Column names, which match a name in spite of stray spaces."""

    def matching(self, name: object) -> list[int]:
        """Give the positions of a name as it is written, or failing that of its tidy form."""
        exact = [i for i, own in enumerate(self) if own == name]
        return exact or [i for i, own in enumerate(self) if tidy(own) == tidy(str(name))]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or bool(self.matching(name))


class Frame:
    """A pandas or Polars frame, or a dictionary of columns, seen by column name."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            data = _from_mapping(data)
        self._polars = "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame)
        if not self._polars and not isinstance(data, pd.DataFrame):
            raise BgamError(
                "The data must be a pandas or Polars DataFrame or a dictionary of columns; "
                f"got {type(data).__name__}."
            )
        self._data = data
        self._keys = data.columns if self._polars else data.columns.tolist()
        self.names = Names(map(str, self._keys))
        self.tidied: set[str] = set()  # the columns that `read` has had to change
        self.index = pd.RangeIndex(data.height) if self._polars else data.index

    def series(self, name: str) -> pd.Series:
        """Give one column as it is stored, without copying it."""
        found = self.names.matching(name)
        count = len(found)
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
            if len(self.names) == 1 and (mark := re.search("[;,\t|]", self.names[0])):
                raise BgamError(
                    f"There is no column {name!r}: the data has the one column {self.names[0]!r}. "
                    f"Read the file with the separator {mark[0]!r}."
                )
            raise unknown("column", name, self.names, loose=True)
        column = self._data[self._keys[found[0]]]
        values = _from_polars(column) if self._polars else _from_pandas(column)
        return as_cells(as_matrix(name, values), values.index) if holds_arrays(values) else values

    def read(self, name: str, *, response: bool = False) -> pd.Series:
        """Give one column for a new model, with its text tidied.

        A Polars Enum orders a `response`. Elsewhere it is a plain factor, as Polars has no other
        way to choose a reference, and an ordered ``by`` would be another model.
        """
        stored = self.series(name)
        if response and self._polars:
            dtype = self._data.dtypes[self.names.matching(name)[0]]
            stored = stored.cat.as_ordered() if str(dtype.base_type()) == "Enum" else stored
        if (values := tidy_column(stored)) is not stored:
            self.tidied.add(name)
        return values

    def like(self, column: Column) -> pd.Series:
        """Give one column of new data, with its text read as the model's was."""
        return self.series(column.name) if column.verbatim else self.read(column.name)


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
        values = frame.like(column)
        if column.kind != "factor":
            table.numbers[column.name] = finite_numbers(column, values)
            table.missing[np.isnan(table.numbers[column.name]).nonzero()[0]] = True
        if column.levels is not None:
            table.labels[column.name] = read_labels(column.name, values)[0]
            table.missing[table.labels[column.name].codes < 0] = True
            table.dropped[column.name] = column.dropped
            if column.guarded:
                _refuse_lookalikes(column, table.labels[column.name].names)
    return table


def _refuse_lookalikes(column: Column, labels: tuple[str, ...]) -> None:
    """Keep a slip in new data from passing for another subject."""
    known = dict.fromkeys(map(printed, column.levels or ()))
    unseen = [label for label in labels if label not in known]
    if unseen and (clashes := lookalikes([*known, *unseen])):
        raise BgamError(
            f"With the new data, column {column.name!r} has labels that differ only in case or "
            f"in zeros: {'; '.join(map(listing, clashes[:5]))}. Write each level one way, as the "
            "model's data does, and give a new one a name of its own."
        )


def finite_numbers(column: Column, values: pd.Series) -> Floats:
    """Encode a column as floats, refusing infinite ones."""
    numbers = column.encode(values)
    if np.isinf(numbers).any():
        infinite = np.unique(np.isinf(numbers).nonzero()[0])
        raise BgamError(
            f"Column {column.name!r} is infinite in rows {listing(values.index[infinite], 5)}. "
            "Correct the values, or set them to NaN to leave the rows out."
        )
    return numbers


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    try:
        columns = {name: _as_column(values) for name, values in data.items()}
        single = not any(map(is_list_like, columns.values()))
        return pd.DataFrame(columns, index=[0] if single else None)
    except (ValueError, TypeError) as error:
        remedy = ""
        if shapes := {name: v.shape for name, v in data.items() if getattr(v, "ndim", 0) > 1}:
            remedy = (
                f" Every column needs the rows of a matrix, {shapes}: repeat lags by np.tile()."
            )
        raise BgamError(f"The dictionary does not form a table: {error}.{remedy}") from None


def _as_column(values: Any) -> Any:
    """Put the rows of a matrix or a frame into cells. A matrix of one column is that column."""
    if len(shape := getattr(values, "shape", ())) < 2:
        nested = getattr(getattr(values, "dtype", None), "is_nested", bool)()  # a Polars Series
        return values.to_list() if nested else values
    if not isinstance(values, np.ma.MaskedArray):
        matrix = np.asarray(values.toarray() if sparse.issparse(values) else values)
    else:
        matrix = np.ma.filled(values.astype(float), np.nan)
    column = matrix[:, 0] if shape[1:] == (1,) else as_cells(matrix).to_numpy()
    return pd.Series(column, values.index) if isinstance(values, pd.DataFrame) else column


def _from_pandas(column: pd.Series) -> pd.Series:
    """Convert the Arrow types that pandas cannot work on: dictionaries, and views of text."""
    if not isinstance(column.dtype, pd.ArrowDtype):
        return column
    array: Any = column.array
    if hasattr(column.dtype.pyarrow_dtype, "ordered"):
        return array.__arrow_array__().to_pandas().set_axis(column.index)
    if str(column.dtype.pyarrow_dtype) in ("string_view", "binary_view"):
        return pd.Series(array.__arrow_array__().to_pylist(), index=column.index)
    return column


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
