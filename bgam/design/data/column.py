"""How one column of the data is read, at fitting and ever after."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bgam.arrays import Floats
from bgam.design.data.cells import as_matrix, holds_arrays
from bgam.design.data.table import Labels
from bgam.design.data.text import is_untidy, misreading, tidy, tidy_column
from bgam.errors import BgamError, listing

type Kind = Literal["numeric", "date", "duration", "factor"]

_DAY = np.timedelta64(1, "D")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys(_NUMBERS, "numeric"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
}


@dataclass(frozen=True)
class Column:
    """The reading of one column.

    Attributes
    ----------
    levels
        The user's own values, in order, if the column serves as a factor or a grouping.
    ordered
        Whether it is an ordered Categorical.
    origin
        For dates, the instant that counts as day 0, in the column's time zone.
    dropped
        The labels that occur only in rows that were dropped for missing values.
    guarded
        Whether labels that look alike are refused, as they are for text that neither ``C()``
        nor an ordered Categorical declares.
    entries
        For a matrix, the number of its columns; otherwise 0.
    """

    name: str
    kind: Kind
    levels: tuple[Any, ...] | None = None
    ordered: bool = False
    origin: pd.Timestamp | None = None
    dropped: tuple[str, ...] = ()
    guarded: bool = False
    entries: int = 0

    @cached_property
    def verbatim(self) -> bool:
        """Whether text is matched as it stands, as in a saved fit whose levels are not tidy."""
        # Such a fit holds labels that were bytes as Python prints them.
        return any(is_untidy(level) or str(level)[:2] == "b'" for level in self.levels or ())

    def encode(self, values: Any) -> Floats:
        """Turn numbers, dates or durations into floats, with NaN for missing values."""
        if not isinstance(values, pd.Series):
            values = pd.Series(values if np.ndim(values) else [values])
        if self.entries:
            return self._matrix(values)
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(object)
        values = tidy_column(values)
        found = infer_dtype(values, skipna=True)
        if self.kind == "numeric" and found in (*_NUMBERS, "boolean"):
            return _floats(values)
        if values.isna().all():
            return np.full(len(values), np.nan)
        if self.kind in ("date", "duration") and (
            found == "string" or _KINDS.get(found) == self.kind
        ):
            try:
                return self._days(values)
            except (ValueError, TypeError, OverflowError) as error:
                raise BgamError(f"Cannot read the {self.kind}s in {self.name!r}: {error}") from None
        wanted = "numbers" if self.kind == "numeric" else f"{self.kind}s"
        got = f"{listing(values.dropna().iloc[:3])} of type {values.dtype}."
        if self.kind == "numeric" and found in ("string", "mixed", "mixed-integer"):
            got = (
                misreading(values, values.dropna().astype(str).unique().tolist(), needed=True)
                or got
            )
        raise BgamError(
            f"Column {self.name!r} must hold {wanted}, as it did in the model's data; got {got}"
        )

    def decode(self, values: Floats) -> Any:
        """Turn encoded floats back into numbers, dates or durations."""
        if self.kind == "numeric":
            return values
        # Microseconds span any calendar, and rounding to them undoes the division by a day.
        ticks = np.rint(np.atleast_1d(values) * 86_400e6)
        elapsed = pd.TimedeltaIndex(
            np.where(np.isinf(ticks), np.nan, ticks).astype("timedelta64[us]")
        )
        decoded = elapsed if self.origin is None else self.origin + elapsed
        return decoded if np.ndim(values) else decoded[0]

    def on_axis(self, values: Floats) -> Any:
        """Turn encoded floats into what a plot's axis takes: dates, or else the numbers."""
        return self.decode(values) if self.kind == "date" else values

    def _matrix(self, values: pd.Series) -> Floats:
        if values.isna().all():
            return np.full((len(values), self.entries), np.nan)
        matrix = as_matrix(self.name, values) if holds_arrays(values) else None
        if matrix is None or matrix.shape[1] != self.entries:
            raise BgamError(
                f"Column {self.name!r} must hold {self.entries} numbers in each row, as it did in "
                f"the model's data; got {'one' if matrix is None else matrix.shape[1]}. Give a 2-D "
                "array. For the smooth at single values, use fit.term()."
            )
        return matrix

    def _days(self, values: pd.Series) -> Floats:
        if self.origin is None:
            return pd.TimedeltaIndex(pd.to_timedelta(values)).to_numpy() / _DAY
        dates = _dates(values)
        if dates.tz is not None and self.origin.tz is None:
            raise ValueError("they have a time zone, and the model's had none.")
        if dates.tz is None and self.origin.tz is not None:
            dates = dates.tz_localize(self.origin.tz)
        instants = dates if dates.tz is None else dates.tz_convert(None)
        return (instants.to_numpy() - self.origin.to_datetime64()) / _DAY


def read_column(name: str, values: pd.Series) -> Column:
    """Decide from its values how a column without missing ones is read."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return Column(name, "factor", ordered=bool(values.dtype.ordered))
    if holds_arrays(values):
        return Column(name, "numeric", entries=len(values.iloc[0]))
    found = infer_dtype(values)
    if found == "complex":
        raise BgamError(f"Column {name!r} holds complex numbers. Split it into two real columns.")
    kind = _KINDS.get(found, "factor")
    if kind != "date":
        return Column(name, kind)
    try:
        return Column(name, kind, origin=_dates(values).min().as_unit("us"))
    except (ValueError, TypeError, OverflowError) as error:
        raise BgamError(f"Cannot read the dates in {name!r}: {error}") from None


def read_labels(name: str, values: pd.Series) -> tuple[Labels, tuple[Any, ...]]:
    """Read a column as labels; also give the value behind each name.

    A Categorical keeps its order and loses its empty levels. Other values sort.
    """
    try:
        codes, distinct = pd.factorize(values, sort=True)
    except (TypeError, NotImplementedError):
        raise BgamError(
            f"Column {name!r} holds values that cannot serve as labels, such as "
            f"{listing(values.iloc[:2])}. Convert them to numbers or text."
        ) from None
    if getattr(distinct.dtype, "itemsize", 8) < 8 and distinct.dtype.kind == "f":
        distinct = [float(str(value)) for value in distinct.to_numpy()]  # float32's 0.1 is 0.1
    plain = tuple(map(_plain, distinct))
    return Labels(codes.astype(np.int64, copy=False), tuple(map(printed, plain))), plain


def label_of(value: Any) -> str:
    """Name the level that a user's value stands for: 2, 2.0, "2" and "2 " are the same one."""
    return tidy(value if isinstance(value, bytes) else printed(value))


def printed(value: Any) -> str:
    """Write a value as text, whatever its storage type."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def dropped_note(labels: Iterable[str]) -> str:
    """Say, as a sentence to append to a message, that some labels lost all their rows."""
    shown = listing(labels, 5)
    return f" Every row of {shown} was dropped for missing values." if shown else ""


def _plain(value: Any) -> Any:
    if isinstance(value, datetime.date):
        return pd.Timestamp(value)
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    return value if type(value) in (str, int, float, bool) else str(value)


def _floats(values: pd.Series) -> Floats:
    if isinstance(values.dtype, np.dtype) and values.dtype.kind != "O":
        return np.asarray(values.to_numpy(), dtype=np.float64)
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def _dates(values: pd.Series) -> pd.DatetimeIndex:
    found = infer_dtype(values, skipna=True)
    if found == "period":
        return pd.PeriodIndex(values).to_timestamp()
    if found == "string":  # 01/02/2020 would be a guess
        return pd.DatetimeIndex(pd.to_datetime(values, format="ISO8601"))
    if isinstance(values.dtype, pd.ArrowDtype):
        values = values.astype(object)
    return pd.DatetimeIndex(values)
