"""Text as people type it gives the clean data's model, or an error that names the cause."""

import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from design.sample_frames import build, frame, matrix
from numpy.testing import assert_allclose, assert_array_equal

import bgam
from bgam.correlation import ARMA
from bgam.errors import BgamError

STORAGES = {
    "text": lambda d: d,
    "object": lambda d: d.astype(object),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "category": lambda d: d.astype(dict.fromkeys(["a", "b", "id"], "category")),
    "polars": pl.from_pandas,
    "view": lambda d: stored(
        d, lambda v: pd.arrays.ArrowExtensionArray(pa.array(v, "string_view"))
    ),
    "bytes": lambda d: stored(d, lambda v: [label.encode() for label in v]),
    "binary": lambda d: pl.from_pandas(STORAGES["bytes"](d)),
}


def stored(data, convert):
    text = data.select_dtypes(exclude=["number", "bool", "category", "datetime"])
    return data.assign(**{name: convert(text[name].tolist()) for name in text})


def clean():
    data = frame()
    return data.assign(id="é " + data.id.astype(str), t=data.groupby("id").cumcount())


def typed(data, seed=0):
    """Change labels and a header in ways that cannot be seen."""
    rng = np.random.default_rng(seed)
    marks = ["", "", " ", "  ", "\t", "\u00a0", "\u200b", "\r\n", "\ufeff"]

    def retype(label):
        label = unicodedata.normalize(rng.choice(["NFC", "NFD"]), label)
        label = label.replace(" ", rng.choice([" ", "  ", "\u00a0"]))
        return rng.choice(marks) + label + rng.choice(marks)

    columns = {name: [retype(label) for label in data[name]] for name in ("a", "b", "id")}
    return data.assign(**columns).rename(columns={"x": " x\u00a0"})


def with_cell(values, cell, rows=4):
    values = pd.Series(values).astype(str)
    values[rows] = cell
    return values


@pytest.mark.parametrize(("seed", "storage"), list(enumerate(STORAGES)))
def test_what_cannot_be_seen_makes_no_level(seed, storage):
    formula = "y ~ C(a, ref=' q') + s(x, by=b, k=4) + (1 | id)"
    plain, data = build(formula, clean()), STORAGES[storage](typed(clean(), seed))
    design = build(formula, data)
    assert design.coefficient_names == plain.coefficient_names
    assert design.data.id.tolist() == clean().id.tolist()
    assert_allclose(matrix(design), matrix(plain))
    assert_allclose(matrix(plain, data), matrix(plain))


def test_the_dot_leaves_out_a_response_whose_header_has_a_space():
    design = build("y ~ .", frame()[["y", "x"]].rename(columns={"y": "y "}))
    assert design.coefficient_names == ("Intercept", "x")


def test_padding_and_a_wrong_separator():
    padded = frame().assign(a=lambda d: d.a.where(d.index % 2 == 0, d.a + "\0"))
    assert build("y ~ a", padded).coefficient_names == build("y ~ a").coefficient_names
    with pytest.raises(BgamError, match="separator ';'"):
        build("y ~ x", pd.read_csv(io.StringIO(frame().to_csv(sep=";"))))


def test_series_and_arguments_match_in_spite_of_spaces():
    expected, found = (
        bgam.Model("y ~ x + a", data, correlation=ARMA("t", "id")).fit("reml")
        for data in (clean(), typed(clean()))
    )
    pd.testing.assert_frame_equal(found.hyperparameters, expected.hyperparameters)
    pd.testing.assert_frame_equal(
        found.curve("x", at={"a": "q "}).to_frame(), expected.curve("x", at={"a": "q"}).to_frame()
    )


@pytest.mark.parametrize("term", ["a", "C(a)"])
@pytest.mark.parametrize("storage", STORAGES)
def test_a_blank_label_is_missing(term, storage):
    data = frame()
    data.loc[[0, 1], "a"] = ["", " "]
    design = build(f"y ~ {term}", STORAGES[storage](data))
    assert design.dropped == {"a": 2}
    assert_array_equal(matrix(design), matrix(build(f"y ~ {term}", frame()[2:])))
    assert design.encode(data, ["a"]).missing.sum() == 2


def test_a_blank_cell_among_numbers_is_missing():
    design = build("y ~ x", frame().assign(x=lambda d: d.x.astype(object).where(d.index > 0, "")))
    assert_array_equal(matrix(design)[:, 1], frame().x[1:])


@pytest.mark.parametrize("right", ["g", "(1 | g)", "s(x, by=g, k=4)", "s(g, bs='re')"])
@pytest.mark.parametrize("twins", [("d1", "D1"), ("7", "07"), ("7", "7.0")])
@pytest.mark.parametrize("dtype", [str, "category"])
def test_lookalikes_are_levels_only_inside_c(right, twins, dtype):
    data = frame().assign(g=np.resize([*twins, "8"], 120)).astype({"g": dtype})
    with pytest.raises(BgamError, match=r"differ only in case.*\(1 \| C\(g\)\)"):
        build(f"y ~ {right}", data)
    assert len(build(f"y ~ {right.replace('g', 'C(g)')}", data).columns["g"].levels) == 3


def test_lookalikes_in_a_correlation_and_in_new_data():
    data = clean().assign(id=lambda d: d.id.where(d.index > 0, d.id.str.upper()))
    with pytest.raises(BgamError, match="ngroup"):
        bgam.Model("y ~ x", data, correlation=ARMA("t", "id"))
    fit = bgam.Model("y ~ x + (1 | id)", clean()).fit("reml")
    with pytest.raises(BgamError, match=r"new data.*differ only in case"):
        fit.predict(data, random="new")


TWELVE = np.arange(120) % 12 + 1
THREE = np.arange(120) % 3 + 1
DAYS = pd.Series(pd.Timestamp("2024-03-11") + pd.to_timedelta(THREE, "D"))
LAYOUTS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%d%b%Y"]
MISREAD = [
    *(
        (with_cell(numbers, cell), f"'{cell}' in row '4'")
        for numbers in (TWELVE, THREE)
        for cell in (".", "NA", "n/a", "-", "#N/A", "<0.5", "1O")
    ),
    (with_cell(THREE, "NA", slice(0, 30)), "'NA' in rows '0', '1'"),
    (with_cell(TWELVE % 10, "unknown", [4, 9]), "'unknown' in rows '4', '9'"),
    (with_cell(THREE % 2, "unknown", [4, 9]), "'unknown' in rows '4', '9'"),
    (with_cell(THREE, " "), "blank cells or stray spaces"),
    ([f" {k}" for k in THREE], "blank cells or stray spaces"),
    (DAYS.dt.strftime("%d-%m-%y"), "dates"),
    (TWELVE.astype(str), "numbers stored as text"),
    ([f" {k}.5" for k in THREE], "numbers stored as text"),
    ([f"{k},5" for k in THREE], "decimal commas"),
    ([f"{400 * k:,}" for k in THREE], "thousands"),
    ([f"{k}%" for k in TWELVE], "the unit '%'"),
    ([f"\u2212{k}" for k in THREE], "minus sign"),
    *((DAYS.dt.strftime(layout), "dates") for layout in [*LAYOUTS, "%Y-%m-%dT%H:%M:%SZ"]),
]


@pytest.mark.parametrize(("values", "message"), MISREAD)
def test_numbers_and_dates_as_text_are_levels_only_inside_c(values, message):
    data = frame().assign(v=values)
    for formula in ("y ~ v", "y ~ s(v)", "y ~ s(x, by=v)", "y ~ (v | id)", "v ~ x"):
        with pytest.raises(BgamError, match=message):
            build(formula, data)
    with pytest.raises(BgamError, match=message):
        build("y ~ x", data, weights="v")
    assert build("y ~ C(v)", data).size == data.v[data.v != " "].nunique()


def test_junk_in_categories_groups_dropped_rows_and_new_data():
    data = frame().assign(v=with_cell(TWELVE, "<0.5").astype("category"), g=with_cell(THREE, "."))
    with pytest.raises(BgamError, match=r"'<0\.5' in row '4'"):
        build("y ~ v", data)
    for formula in ("y ~ (1 | g)", "y ~ g"):
        with pytest.raises(BgamError, match=r"'\.' in row '4'"):
            build(formula, data.assign(y=data.y.where(data.index != 4)))
    with pytest.raises(BgamError, match=r"'\.' in row '4'"):
        matrix(build("y ~ x"), {"x": data.g})


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "3"],
        ["0.5", "1", "2"],
        ["control", "10", "20", "40"],
        ["0", "1", "2", "3+"],
        ["<18", "18-65", ">65"],
        ["placebo", "0.5", "1", "2", "5", "10", "20", "50"],
        ["0", "1", "2", ">2"],
        ["0", "1", "2"] * 19 + ["0", "0", "3+"],
        ["10-10-10", "10-20-10", "15-15-15"],
        ["1,1", "1,2", "2,2"],
        ["1,1", "1,2"],
        pd.Categorical(["aa", "Aa", "AA"], ["aa", "Aa", "AA"], ordered=True),
        pd.Categorical(["-", "1", "2"], ordered=True),
        ["5%", "10%"],
        ["+", "-"],
        ["EU", "NA", "AS"],
        ["1.1", "1.10"],
        ["2019-20", "2020-21"],
        [f"S{k}" for k in range(20)],
        pd.Categorical(TWELVE.astype(str)),
    ],
)
def test_ordinary_factors_are_left_alone(levels):
    assert build(
        "y ~ v", frame().assign(v=pd.Series(levels).repeat(120 // len(levels)).array)
    ).size == len(set(levels))


def test_a_detection_limit_among_few_measurements_is_no_level():
    data = frame()[:10].assign(v=["<0.5"] * 3 + [f"{k}.3" for k in range(7)])
    with pytest.raises(BgamError, match=r"'<0\.5' in rows"):
        build("y ~ v", data)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
@pytest.mark.parametrize("form", [pd.Series, np.array, list, pd.Categorical, pl.Series])
def test_a_group_given_by_its_values_is_read_as_a_column_is(form):
    fit = bgam.Model("y ~ x + (1 | id)", clean()).fit("reml")
    found = fit.loo(group=form(typed(clean()).id.tolist()), progressbar=False)
    assert_allclose(found.elpd_i, fit.loo(group="id", progressbar=False).elpd_i)
    for cell, message in {" ": "missing in rows '4'", "É 3": "only in case"}.items():
        group = with_cell(clean().id, cell)
        with pytest.raises(BgamError, match=message):
            fit.kfold(3, group=form(group.tolist()), progressbar=False)
        with pytest.raises(BgamError, match=message):
            fit.plot_ppc(by=group)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_declared_lookalikes_are_groups_in_a_comparison():
    data = frame().assign(g=np.resize(["aa", "Aa", "AA"], 120))
    fits = {f: bgam.Model(f, data).fit("reml") for f in ("y ~ x", "y ~ x + (1 | C(g))")}
    named, numbered = (
        bgam.compare(fits, k=3, group=group, progressbar=False).table
        for group in ("g", data.groupby("g").ngroup())
    )
    pd.testing.assert_frame_equal(named, numbered)


def test_any_numbers_or_dates_can_name_subjects():
    for labels in (TWELVE.astype(str), DAYS.astype(str)):
        assert build("y ~ (1 | g)", frame().assign(g=labels)).size == 1 + len(set(labels))


@pytest.mark.parametrize("ordered", [False, True])
def test_an_arrow_dictionary_is_its_categorical(ordered):
    data = frame().assign(e=lambda d: np.where(d.y > d.y.median(), "event", "none"))
    data = data.astype({"e": pd.CategoricalDtype(["none", "event"], ordered)})
    arrow = pd.read_parquet(io.BytesIO(data.to_parquet()), dtype_backend="pyarrow")
    assert isinstance(arrow.e.dtype, pd.ArrowDtype)
    for formula, family in {"e ~ x": "binomial", "z ~ s(x, by=e, k=4)": "gaussian"}.items():
        fits = (bgam.Model(formula, each, family).fit("reml") for each in (data, arrow))
        pd.testing.assert_frame_equal(*(fit.coefficients for fit in fits))


def test_an_enum_orders_a_response_and_not_a_by():
    levels = ["r", "p", "q"]
    ordered = frame().astype({"a": pd.CategoricalDtype(levels, True)})
    enum = pl.from_pandas(frame()).cast({"a": pl.Enum(levels)})
    arrow = pd.read_parquet(io.BytesIO(ordered.to_parquet()), dtype_backend="pyarrow")
    expected = bgam.Model("a ~ x", ordered, "ordinal").fit("reml").coefficients
    for data in (enum, arrow):
        found = bgam.Model("a ~ x", data, "ordinal").fit("reml").coefficients
        pd.testing.assert_frame_equal(found, expected)
    plain = frame().astype({"a": pd.CategoricalDtype(levels)})
    assert_array_equal(*(matrix(build("y ~ s(x, by=a, k=4)", data)) for data in (enum, plain)))


def test_a_polars_subclass_is_a_frame():
    class Own(pl.DataFrame):
        pass

    assert_array_equal(matrix(build("y ~ x", Own(frame()))), matrix(build("y ~ x")))


@pytest.mark.parametrize(("right", "name", "level"), [("a", "a", "q"), ("(1 | id)", "id", 3)])
def test_a_level_whose_rows_were_dropped_is_said_to_be(right, name, level):
    data = frame().assign(y=lambda d: d.y.where(d[name] != level))
    fit = bgam.Model(f"y ~ x + {right}", data).fit("reml")
    with pytest.raises(BgamError, match=f"Every row of '{level}' was dropped"):
        fit.predict(data)
    with pytest.raises(BgamError, match="'99'") as refusal:
        fit.predict(data.assign(**{name: 99}))
    assert "dropped" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_history_and_new_series_match_in_spite_of_spaces():
    fit = bgam.Model("y ~ x + a", clean(), correlation=ARMA("t", "id")).fit("reml")
    expected, found = (
        fit.predict(data[data.t > 3], history=data[data.t <= 3]).to_frame()
        for data in (clean(), typed(clean()))
    )
    pd.testing.assert_frame_equal(found, expected)
