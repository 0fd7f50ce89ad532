"""Take containers, frames, indexes and cells apart, and put them together again."""

import datetime as dt
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.arrays import ArrowExtensionArray, DatetimeArray, IntervalArray, SparseArray
from scipy.sparse import csr_array

from bgam.errors import BgamError


def split(value: Any) -> tuple[str, Iterable[Any]]:
    """Return the tag in `FORMS` of a value's nearest class, and its parts."""
    tag = _TAGS.get(type(value)) or next(filter(None, map(_TAGS.get, type(value).__mro__)), None)
    # A named tuple would come back without its names, and a table of objects without its shape.
    if tag is None or hasattr(type(value), "_fields") or (tag == "objects" and value.ndim != 1):
        raise _refusal(f"type {type(value).__name__}")
    parts = FORMS[tag][1]
    return tag, parts(value) if callable(parts) else [getattr(value, n) for n in parts.split()]


def _refusal(what: str) -> BgamError:
    return BgamError(
        f"it holds a value of {what}, which has no stored form. Convert such a column or index "
        "to text, numbers or dates; a basis of your own may hold only numbers, text, arrays and "
        "tuples of them."
    )


def _array(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _index(array: Any, name: Any) -> pd.Index:
    # An explicit dtype keeps pandas from reading objects as text or dates.
    return pd.Index(array, array.dtype, name=name, tupleize_cols=False)


def _frame(index: pd.Index, names: pd.Index, *arrays: Any) -> pd.DataFrame:
    series = {j: pd.Series(array, dtype=array.dtype) for j, array in enumerate(arrays)}
    return pd.DataFrame(series, pd.RangeIndex(len(index))).set_axis(index).set_axis(names, axis=1)


def _to_arrow(array: Any) -> Iterable[Any]:
    if not hasattr(array.dtype, "__from_arrow__"):
        raise _refusal(f"dtype {array.dtype}")
    table, sink = pa.table([pa.array(array)], ["values"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8), str(array.dtype)


def _from_arrow(stream: np.ndarray, name: str) -> Any:
    column = pa.ipc.open_stream(stream.tobytes()).read_all()[0]
    if name.endswith("[pyarrow]"):
        return ArrowExtensionArray(column)
    # Before pandas 3, "str" names NumPy's text.
    dtype = pd.StringDtype(na_value=np.nan) if name == "str" else pd.api.types.pandas_dtype(name)
    return dtype.__from_arrow__(column)


def _zone(zone: dt.tzinfo) -> Iterable[Any]:
    # zoneinfo, pytz and dateutil each keep the zone's name in their own attribute.
    for attribute in ("key", "zone", "_filename"):
        if name := getattr(zone, attribute, None):
            return [name.rpartition("zoneinfo/")[2]]
    if (offset := zone.utcoffset(None)) is None:
        raise _refusal(f"the unnamed time zone {zone!r}")
    return [offset]


# For each tag: a class, its parts as attributes or by a function, and the function that joins them.
FORMS: dict[str, tuple[type, str | Callable[[Any], Iterable[Any]], Callable[..., Any]]] = {
    "tuple": (tuple, iter, lambda *items: items),
    "list": (list, iter, lambda *items: list(items)),
    "dict": (dict, lambda d: map(list, (d, d.values())), lambda *kv: dict(zip(*kv, strict=True))),
    "frame": (pd.DataFrame, lambda f: [f.index, f.columns, *(_array(f[c]) for c in f)], _frame),
    "index": (pd.Index, lambda index: [_array(index), index.name], _index),
    "range": (pd.RangeIndex, "name start stop step", lambda n, *r: pd.RangeIndex(*r, name=n)),
    "levels": (pd.MultiIndex, "levels codes sortorder names", pd.MultiIndex),
    "arrow": (pd.api.extensions.ExtensionArray, _to_arrow, _from_arrow),
    # Arrow has no form for the next five, or changes their dtype.
    "objects": (np.ndarray, np.ndarray.tolist, lambda *cells: np.fromiter(cells, object)),
    "categorical": (pd.Categorical, "codes categories ordered", pd.Categorical.from_codes),
    "intervals": (IntervalArray, "left right closed", IntervalArray.from_arrays),
    "zoned": (DatetimeArray, "asi8 unit tz", lambda t, *how: pd.array(t, pd.DatetimeTZDtype(*how))),
    "sparse": (
        SparseArray,
        lambda array: [array.to_dense(), array.fill_value],
        lambda dense, fill: SparseArray(dense, fill_value=fill),
    ),
    "matrix": (csr_array, "shape data indices indptr", lambda shape, *csr: csr_array(csr, shape)),
    "scalar": (np.generic, lambda value: [np.asarray(value)], lambda array: array[()]),
    "NA": (type(pd.NA), "", lambda: pd.NA),
    "NaT": (type(pd.NaT), "", lambda: pd.NaT),
    "timestamp": (pd.Timestamp, "asm8 tz", lambda t, tz: pd.Timestamp(t, tz="UTC").tz_convert(tz)),
    "timedelta": (pd.Timedelta, "asm8", pd.Timedelta),
    "period": (pd.Period, "ordinal freqstr", lambda n, freq: pd.Period(ordinal=n, freq=freq)),
    "interval": (pd.Interval, "left right closed", pd.Interval),
    "datetime": (dt.datetime, lambda value: [pd.Timestamp(value)], pd.Timestamp.to_pydatetime),
    "date": (dt.date, lambda value: [value.toordinal()], dt.date.fromordinal),
    "time": (dt.time, lambda value: [value.isoformat()], dt.time.fromisoformat),
    "elapsed": (dt.timedelta, "days seconds microseconds", dt.timedelta),
    "zone": (dt.tzinfo, _zone, lambda z: ZoneInfo(z) if isinstance(z, str) else dt.timezone(z)),
    "decimal": (Decimal, lambda value: [str(value)], Decimal),
    "fraction": (Fraction, "numerator denominator", Fraction),
    "uuid": (UUID, "hex", UUID),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "complex": (complex, "real imag", complex),
}
_TAGS = {form[0]: tag for tag, form in FORMS.items()}
