"""Take pandas' frames, indexes, arrays and cell values apart, and put them together again.

Arrow holds the extension arrays that it gives back unchanged. It has no form for mixed objects,
sparse arrays or some offsets from UTC, and it changes the dtype of categories.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa

from bgam.errors import BgamError


class Form(NamedTuple):
    """A type, a function that gives a value's parts, and one that takes them."""

    kind: Any
    split: Callable[[Any], Sequence[Any]]
    join: Callable[..., Any]


def split(value: Any) -> tuple[str, Sequence[Any]]:
    """Return the tag in `FORMS` of a value's nearest class, and its parts."""
    for kind in type(value).__mro__:
        if tag := _TAGS.get(kind):
            return tag, FORMS[tag].split(value)
    raise _refusal(f"type {type(value).__name__}")


def _refusal(what: str) -> BgamError:
    return BgamError(
        f"it holds a value of {what}, which has no stored form. Convert such a column or index "
        "to text, numbers or dates; a basis of your own may hold only numbers, text, arrays and "
        "tuples of them."
    )


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    # An explicit dtype keeps pandas from reading objects as text or dates.
    series = {j: pd.Series(values, dtype=values.dtype) for j, values in enumerate(columns)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(names, axis=1)


def _to_arrow(array: Any) -> Sequence[Any]:
    if not hasattr(array.dtype, "__from_arrow__"):
        raise _refusal(f"dtype {array.dtype}")
    table, sink = pa.table([pa.array(array)], ["values"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    dtype = None if isinstance(array.dtype, pd.ArrowDtype) else str(array.dtype)
    return np.frombuffer(sink.getvalue(), np.uint8), dtype


def _from_arrow(stream: np.ndarray, name: str | None) -> Any:
    values = pa.ipc.open_stream(stream.tobytes()).read_all()[0]
    # Before pandas 3, "str" names NumPy's text.
    special = {None: pd.ArrowDtype(values.type), "str": pd.StringDtype(na_value=np.nan)}
    return (special.get(name) or pd.api.types.pandas_dtype(name)).__from_arrow__(values)


def _zone(zone: dt.tzinfo) -> Sequence[Any]:
    # zoneinfo, pytz and dateutil each keep the zone's name in their own attribute.
    for attribute in ("key", "zone", "_filename"):
        if name := getattr(zone, attribute, None):
            return [name.rpartition("zoneinfo/")[2]]
    if (offset := zone.utcoffset(None)) is None:
        raise _refusal(f"the unnamed time zone {zone!r}")
    return [offset]


def _in_zone(utc: Any, zone: dt.tzinfo | None) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


def _parts(names: str) -> Callable[[Any], Sequence[Any]]:
    return attrgetter(*names.split())


FORMS = {
    "frame": Form(
        pd.DataFrame, lambda f: [f.index, f.columns, *(_values(v) for _, v in f.items())], _frame
    ),
    "multi_index": Form(
        pd.MultiIndex,
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "range_index": Form(
        pd.RangeIndex,
        _parts("name start stop step"),
        lambda name, *steps: pd.RangeIndex(*steps, name=name),
    ),
    "index": Form(
        pd.Index,
        lambda index: [_values(index), index.name],
        lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    ),
    "objects": Form(np.ndarray, np.ndarray.tolist, lambda *values: np.fromiter(values, object)),
    "arrow": Form(pd.api.extensions.ExtensionArray, _to_arrow, _from_arrow),
    "categorical": Form(
        pd.Categorical, _parts("codes categories ordered"), pd.Categorical.from_codes
    ),
    "zoned": Form(
        pd.arrays.DatetimeArray,
        lambda times: [times.tz_convert(None).to_numpy(), times.tz],
        lambda utc, zone: _in_zone(pd.DatetimeIndex(utc), zone).array,
    ),
    "intervals": Form(
        pd.arrays.IntervalArray, _parts("left right closed"), pd.arrays.IntervalArray.from_arrays
    ),
    "sparse": Form(
        pd.arrays.SparseArray,
        lambda array: [array.to_dense(), array.fill_value],
        lambda values, fill: pd.arrays.SparseArray(values, fill_value=fill),
    ),
    "NA": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": Form(
        pd.Timestamp, _parts("asm8 tzinfo"), lambda utc, zone: _in_zone(pd.Timestamp(utc), zone)
    ),
    "timedelta": Form(pd.Timedelta, lambda value: [value.asm8], pd.Timedelta),
    "period": Form(
        pd.Period, _parts("ordinal freqstr"), lambda n, freq: pd.Period(ordinal=n, freq=freq)
    ),
    "interval": Form(pd.Interval, _parts("left right closed"), pd.Interval),
    "datetime": Form(dt.datetime, lambda value: [pd.Timestamp(value)], pd.Timestamp.to_pydatetime),
    "date": Form(dt.date, lambda value: [value.isoformat()], dt.date.fromisoformat),
    "time": Form(dt.time, lambda value: [value.isoformat()], dt.time.fromisoformat),
    "elapsed": Form(dt.timedelta, _parts("days seconds microseconds"), dt.timedelta),
    "zone": Form(dt.tzinfo, _zone, lambda z: ZoneInfo(z) if isinstance(z, str) else dt.timezone(z)),
    "decimal": Form(Decimal, lambda value: [str(value)], Decimal),
    "fraction": Form(Fraction, Fraction.as_integer_ratio, Fraction),
    "uuid": Form(UUID, lambda value: [str(value)], UUID),
    "bytes": Form(bytes, lambda value: [value.hex()], bytes.fromhex),
    "complex": Form(complex, _parts("real imag"), complex),
}
_TAGS = {form.kind: tag for tag, form in FORMS.items()}
