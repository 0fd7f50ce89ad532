"""Take pandas' frames, indexes, arrays and cell values apart, and put them together again."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from bgam.errors import BgamError

type Parts = tuple[str, list[Any]]


def split(value: Any) -> Parts:
    """Return a tag in `JOINERS` and the arguments that rebuild a value."""
    match value:
        case pd.DataFrame():
            return "frame", [value.index, value.columns, *(_values(v) for _, v in value.items())]
        case pd.MultiIndex():
            return "multi_index", [list(value.levels), list(value.codes), list(value.names)]
        case pd.RangeIndex():
            return "range_index", [value.start, value.stop, value.step, value.name]
        case pd.Index():
            return "index", [_values(value), value.name]
        case pd.api.extensions.ExtensionArray():
            return _split_array(value)
        case np.ndarray() if value.ndim == 1:
            return "objects", value.tolist()
    return _split_scalar(value)


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _split_array(array: Any) -> Parts:
    match dtype := array.dtype:
        case pd.CategoricalDtype():
            return "categorical", [array.codes, dtype.categories, bool(dtype.ordered)]
        case pd.DatetimeTZDtype():
            return "zoned", [array.tz_convert(None).to_numpy(), dtype.tz]
        case pd.PeriodDtype():
            return "periods", [array.asi8, array.freqstr]
        case pd.IntervalDtype():
            return "intervals", [array.left, array.right, array.closed]
        case pd.SparseDtype():
            return "sparse", [array.to_dense(), array.fill_value]
        case pd.StringDtype():
            return "strings", [dtype.na_value is pd.NA, *array.to_numpy(object, na_value=None)]
        case pd.ArrowDtype():
            import pyarrow as pa

            table, sink = pa.table([pa.array(array)], ["values"]), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            return "arrow", [np.frombuffer(sink.getvalue(), np.uint8)]
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return "masked", [array.to_numpy(dtype.numpy_dtype, na_value=0), array.isna()]
    raise _refusal(f"dtype {dtype}")


def _split_scalar(value: Any) -> Parts:
    if value is pd.NA or value is pd.NaT:
        return "missing", [value is pd.NA]
    match value:
        case pd.Timestamp():
            return "timestamp", [value.to_datetime64(), value.tzinfo]
        case pd.Timedelta():
            return "timedelta", [value.to_timedelta64()]
        case pd.Period():
            return "period", [value.ordinal, value.freqstr]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case dt.datetime():
            return "datetime", [pd.Timestamp(value)]
        case dt.date():
            return "date", [value.isoformat()]
        case dt.time():
            return "time", [value.isoformat()]
        case dt.timedelta():
            return "elapsed", [value.days, value.seconds, value.microseconds]
        case dt.tzinfo():
            return _split_zone(value)
        case Decimal() | Fraction() | UUID() if type(value).__name__ in JOINERS:
            return type(value).__name__, [str(value)]
        case bytes():
            return "bytes", [value.hex()]
        case complex():
            return "complex", [value.real, value.imag]
    raise _refusal(f"type {type(value).__name__}")


def _split_zone(zone: dt.tzinfo) -> Parts:
    # zoneinfo, pytz and dateutil each keep the zone's name in their own attribute.
    for attribute in ("key", "zone", "_filename"):
        if name := getattr(zone, attribute, None):
            return "zone", [name.rpartition("zoneinfo/")[2]]
    if (offset := zone.utcoffset(None)) is None:
        raise _refusal(f"the unnamed time zone {zone!r}")
    return "offset", [offset]


def _refusal(what: str) -> BgamError:
    return BgamError(
        f"it holds a value of {what}, which has no stored form. Convert such a column or index "
        "to text, numbers or dates; a basis of your own may hold only numbers, text, arrays and "
        "tuples of them."
    )


def _frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    # An explicit dtype keeps pandas from reading objects as text or dates.
    series = {j: pd.Series(values, dtype=values.dtype) for j, values in enumerate(columns)}
    frame = pd.DataFrame(series, index=pd.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(names, axis=1)


def _strings(nullable: bool, *values: str | None) -> Any:
    return pd.array(values, pd.StringDtype() if nullable else pd.StringDtype(na_value=np.nan))


def _masked(values: np.ndarray, mask: np.ndarray) -> Any:
    kinds = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
    return kinds.get(values.dtype.kind, pd.arrays.IntegerArray)(values, mask)


def _arrow(stream: np.ndarray) -> Any:
    import pyarrow as pa

    return pd.arrays.ArrowExtensionArray(pa.ipc.open_stream(stream.tobytes()).read_all()[0])


def _in_zone(utc: Any, zone: dt.tzinfo | None) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(zone)


JOINERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "multi_index": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "range_index": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "objects": lambda *values: np.fromiter(values, object, len(values)),
    "categorical": pd.Categorical.from_codes,
    "zoned": lambda utc, zone: _in_zone(pd.DatetimeIndex(utc), zone).array,
    "periods": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq).array,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "sparse": lambda values, fill: pd.arrays.SparseArray(values, fill_value=fill),
    "strings": _strings,
    "arrow": _arrow,
    "masked": _masked,
    "missing": lambda generic: pd.NA if generic else pd.NaT,
    "timestamp": lambda utc, zone: _in_zone(pd.Timestamp(utc), zone),
    "timedelta": pd.Timedelta,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": pd.Interval,
    "datetime": pd.Timestamp.to_pydatetime,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "elapsed": dt.timedelta,
    "zone": ZoneInfo,
    "offset": dt.timezone,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "UUID": UUID,
    "bytes": bytes.fromhex,
    "complex": complex,
}
