"""How format 1 wrote pandas' frames, indexes, arrays and cell values: a tag and its parts."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd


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
