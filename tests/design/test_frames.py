"""Data as people have it: types, names, indexes, dates and missing values."""

import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from design.sample_frames import build, frame, matrix
from numpy.testing import assert_allclose, assert_array_equal

from bgam.errors import BgamError

FORMULA = "y ~ a * x + flag + I(k * id * 100) + s(z, by=b, k=4) + (1 | id)"
STORAGES = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda d: d.astype(object),
    "category": lambda d: d.astype(dict.fromkeys(["a", "b", "flag"], "category")),
    "int8": lambda d: d.astype({"k": "int8", "id": "uint8"}),
    "floats": lambda d: d.astype({"k": "float32", "id": "float32"}),
    "decimal": lambda d: d.assign(x=d.x.map(decimal.Decimal)),
    "sparse": lambda d: d.astype({"k": pd.SparseDtype(int, 1)}),
    "polars": pl.from_pandas,
    "dictionary": lambda d: d.to_dict("list"),
    "duplicate index": lambda d: d.set_axis([7] * len(d)),
    "multi-index": lambda d: d.set_index(["a", "id"], drop=False),
    "unused duplicate": lambda d: pd.concat([d, d.x.rename("u"), d.z.rename("u")], axis=1),
}


@pytest.mark.parametrize("storage", STORAGES)
def test_storage_does_not_change_the_model(storage):
    plain, data = build(FORMULA), STORAGES[storage](frame())
    design = build(FORMULA, data)
    assert design.coefficient_names == plain.coefficient_names
    assert_allclose(matrix(design), matrix(plain))
    assert_allclose(matrix(plain, data), matrix(plain))
    assert_allclose(matrix(design, design.data), matrix(plain))


@pytest.mark.parametrize("storage", ["nullable", "arrow", "object", "category", "polars"])
def test_missing_values_drop_rows_and_are_counted(storage):
    data = frame().astype({"flag": "boolean", "id": "Int64"}).assign(unused=np.nan)
    for name, rows in {"x": [0, 1], "a": [1], "flag": [2], "id": [3], "y": [4]}.items():
        data.loc[rows, name] = None
    design = build(FORMULA, STORAGES[storage](data))
    assert design.dropped == {"x": 2, "a": 1, "flag": 1, "id": 1, "y": 1}
    assert design.dropped_rows == 5
    assert design.data.index.tolist() == list(range(5, 120))
    assert_allclose(matrix(design), matrix(build(FORMULA, frame().iloc[5:])))
    table = design.encode(STORAGES[storage](data), ["x", "a", "flag", "id"])
    assert np.flatnonzero(table.missing).tolist() == [0, 1, 2, 3]


def test_weights_and_extra_columns_join_the_mask():
    data = frame().assign(w=1.0)
    data.loc[0, "w"], data.loc[1, "a"] = np.nan, None
    design = build("y ~ x", data, weights="w", factors=["a"], numerics=["z"])
    assert design.dropped == {"w": 1, "a": 1}
    assert design.columns["a"].levels == ("p", "q", "r")


@pytest.mark.parametrize(
    "name", ["s", "C", "log", "class", "lambda", "T", "pi", "c", "sd", "body.mass", "größe", "_x"]
)
def test_awkward_names_need_no_quotes(name):
    design = build(f"y ~ log({name}) + s({name}) + C(k)", frame().rename(columns={"x": name}))
    assert_allclose(matrix(design), matrix(build("y ~ log(x) + s(x) + C(k)")))


@pytest.mark.parametrize("name", ["my x", "mg/dL", "x (kg)", "a~b", "TRUE", "it's", 2020])
def test_any_name_works_in_backquotes(name):
    design = build(f"y ~ s(`{name}`)", frame().rename(columns={"x": name}))
    assert design.select(f"s(`{name}`)") == design.select(f"s({name})") == [1]
    assert_allclose(matrix(design), matrix(build("y ~ s(x)")))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categorical_keeps_its_order_and_loses_empty_levels(ordered):
    data = frame().astype({"a": pd.CategoricalDtype(["none", "r", "p", "q"], ordered)})
    design = build("y ~ a + C(id)", data)
    assert design.coefficient_names[1:3] == ("a[p]", "a[q]")
    assert design.columns["a"].levels == ("r", "p", "q")
    assert design.columns["id"].levels == tuple(range(12))
    assert_array_equal(matrix(design, frame()), matrix(design))


def test_intervals_and_long_ids_are_labels():
    data = frame().assign(bin=lambda d: pd.cut(d.x, [0, 2, 10, 20]), id=lambda d: d.id + 2**60)
    design = build("y ~ bin + (1 | id)", data)
    assert design.coefficient_names[1] == "bin[(2, 10]]"
    assert design.size == 14


DAYS = np.arange(120) * 7.0
DATES = pd.Series(pd.Timestamp("2020-03-01") + pd.to_timedelta(DAYS, "D"))
TIMES = {
    **{unit: DATES.dt.as_unit(unit) for unit in ("s", "ms", "ns")},
    "zone": DATES.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
    "date": DATES.dt.date,
    "period": DATES.dt.to_period("D"),
    "arrow": DATES.astype("timestamp[ms][pyarrow]"),
    "arrow date": DATES.dt.date.astype("date32[pyarrow]"),
    "duration": DATES - DATES[0],
    "arrow duration": (DATES - DATES[0]).astype("duration[s][pyarrow]"),
}


@pytest.mark.parametrize("kind", TIMES)
def test_dates_are_elapsed_days(kind):
    data = frame().assign(t=TIMES[kind])
    design = build("y ~ t", data)
    assert_allclose(matrix(design)[:, 1], DAYS)
    assert_allclose(matrix(design, data.iloc[50:])[:, 1], DAYS[50:])
    column = design.columns["t"]
    assert_allclose(column.encode(column.decode(DAYS + 0.25)), DAYS + 0.25)
    if kind != "period":
        assert_allclose(matrix(build("y ~ t", pl.from_pandas(data)))[:, 1], DAYS)


def test_new_dates_are_read_in_the_models_zone():
    column = build("y ~ t", frame().assign(t=TIMES["zone"])).columns["t"]
    assert_allclose(column.encode(TIMES["zone"].dt.tz_convert("Asia/Tokyo")), DAYS)
    assert_allclose(column.encode("2020-03-02 01:00"), 1)
    assert column.decode(1.0) == pd.Timestamp("2020-03-02 01:00", tz="Europe/Paris")
    with pytest.raises(BgamError, match="must hold dates"):
        column.encode([3.0])
    with pytest.raises(BgamError, match="time zone"):
        build("y ~ t", frame().assign(t=DATES)).columns["t"].encode(TIMES["zone"])


def test_dates_in_expressions_and_knots():
    data = frame().assign(t=DATES, born=pd.Timestamp("2020-02-20"), days=DAYS)
    found = matrix(build("y ~ 0 + I(t - born) + I(1 * (t >= '2020-03-08'))", data))
    assert_allclose(found, np.column_stack([DAYS + 10, DAYS >= 7]))
    dated = build("y ~ s(t, bs='cr')", data, knots={"t": DATES[::17]})
    plain = build("y ~ s(days, bs='cr')", data, knots={"days": DAYS[::17]})
    assert_allclose(matrix(dated), matrix(plain))


def test_polars_enum_keeps_its_order():
    data = pl.from_pandas(frame()).cast({"a": pl.Enum(["r", "q", "p"]), "b": pl.Categorical})
    assert build("y ~ a + b", data).coefficient_names[1:] == ("a[q]", "a[p]", "b[v]")


def test_the_model_and_the_frame_do_not_share_memory():
    x = frame().x.to_numpy().copy()
    data = pd.DataFrame({**frame(), "x": x}, copy=False)
    design = build("y ~ x + a", data)
    pd.testing.assert_frame_equal(data, frame())
    x[:], data.loc[0, "a"] = 0, "new"
    assert_array_equal(matrix(design), matrix(build("y ~ x + a")))
    pd.testing.assert_frame_equal(design.data, frame()[["y", "x", "a"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(x=d.x.where(d.index != 4, np.inf)), "'x' is infinite in rows '4'"),
        (lambda d: d.assign(x=d.x.round(1).astype(str)), "stored as text.*'1.0'"),
        (lambda d: d.assign(x=d.x.astype(object).where(d.index != 4, "n/a")), "'n/a' in row '4'"),
        (lambda d: d.assign(x=d.x * 1j), "complex"),
        (lambda d: d.assign(x=np.nan), "None of the 120 rows is complete: 'x' lacks 120"),
        (lambda d: d.assign(a=[[1]] * 120), "a is a matrix"),
        (lambda d: d.assign(a=[{1}] * 120), "cannot serve as labels"),
        (lambda d: d.assign(a=[1, "1"] * 60), "print alike"),
        (lambda d: d.iloc[:0], "no rows"),
        (lambda d: d.set_index("x"), "reset_index"),
        (lambda d: pd.concat([d, d.x], axis=1), "2 columns named 'x'"),
        (lambda d: pd.concat({"top": d}, axis=1), "several levels"),
        (lambda d: d.to_numpy(), "got ndarray"),
    ],
)
def test_bad_data_is_refused(change, message):
    with pytest.raises(BgamError, match=message):
        build("y ~ a + s(x)", change(frame()))


@pytest.mark.parametrize(
    ("new", "message"),
    [({"z": 1}, "lacks the column 'x'"), ({"x": "1"}, "hold numbers"), ({"x": -1}, "not finite")],
)
def test_bad_new_data_is_refused(new, message):
    with pytest.raises(BgamError, match=message):
        matrix(build("y ~ log(x)"), new)


def test_memory_grows_with_rows_plus_levels():
    data = frame(10_000).assign(id=np.arange(10_000) % 2_000)
    tracemalloc.start()
    build("y ~ x + (1 + x | id)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
