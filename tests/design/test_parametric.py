"""Parametric terms: R's columns, exact derivatives, frozen state and collinearity."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from design.sample_frames import build, frame, labels, matrix
from numpy.testing import assert_allclose

from bgam.errors import BgamError
from bgam.formula.functions import FUNCTIONS

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/model_matrix.json").read_text())


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["side"])
def test_columns_are_those_of_r(case):
    data = pd.DataFrame(REFERENCE["data"]).astype({"a": "category"})
    design = build(f"y ~ {case['side']}", data)
    expected = np.array(case["columns"]).T
    assert_allclose(np.hstack(design.training), expected, rtol=1e-9, atol=1e-11)
    assert_allclose(matrix(design, data.iloc[[7]]), expected[[7]], rtol=1e-9, atol=1e-11)

    def plain(names):
        return [re.sub(r"[][()\s'\"]", "", name).lower().replace("0.001", "1e-3") for name in names]

    assert plain(design.coefficient_names) == plain(case["names"])


def test_names():
    design = build("y ~ a * b + poly(x, 2)")
    assert [term.label for term in design.terms] == ["Intercept", "a", "b", "poly(x,2)", "a:b"]
    assert design.coefficient_names[:2] == ("Intercept", "a[q]")
    assert design.coefficient_names[-3:] == ("poly(x,2)[2]", "a[q]:b[v]", "a[r]:b[v]")
    assert design.select("poly(x, 2)") == [3]
    with pytest.raises(BgamError, match=r"Unknown term 'b:a'.*'a:b'"):
        design.select("b:a")
    with pytest.raises(BgamError, match=r"Did you mean 's\(x\):a'"):
        build("y ~ s(x, by=a)").select("s(x)")


def test_python_and_r_spellings_agree():
    r = build("y ~ I(x^2) + log(x) + ifelse(z > 0, z, 0) + scale(k, scale=FALSE) + (a + b)^2")
    python = build("y ~ I(x**2) + np.log(x) + np.where(z > 0, z, 0) + center(k) + (a + b)**2")
    assert_allclose(matrix(r), matrix(python))


@pytest.mark.parametrize(
    "name", [name for name, f in FUNCTIONS.items() if name.isidentifier() and len(f.slopes) < 3]
)
def test_each_functions_derivatives_match_finite_differences(name):
    data = frame().assign(x=np.linspace(0.11, 0.93, 120))
    inner = {1: "x", 2: "x, 1.2 - x"}[len(FUNCTIONS[name].slopes)] + " + 1" * (name == "acosh")
    check_derivatives(f"y ~ 0 + I(x * {name}({inner}) + x)", data, [{}, {"x": 1}, {"x": 2}])


@pytest.mark.parametrize(
    "side",
    [
        "a * poly(log(x), 3)",
        "poly(x, 3, raw=TRUE):z",
        "ns(x, 3, Boundary.knots=c(1.5, 2.5)):bs(z, 4)",
        "a * bs(log(x), df=5)",
        "x:log(x):scale(z):b",
        "I(x^z) + I(z / x) + I(x^2) + I(x %% 0.7) + log(x, 3)",
        "ifelse(x > 2, sqrt(x - 1.5), z^3)",
        "(1 + sqrt(x) + x:z | id)",
        "s(log(x), by=z, bs='ps', m=4)",
    ],
)
def test_terms_derivatives_match_finite_differences(side):
    check_derivatives(f"y ~ {side}", frame(), [{}, {"x": 1}, {"z": 1}, {"x": 1, "z": 1}])


def check_derivatives(formula, data, lower_orders, step=1e-6):
    design = build(formula, data)
    for lower in lower_orders:
        up, down = (matrix(design, data.assign(x=data.x + h), lower) for h in (step, -step))
        exact = matrix(design, data, {**lower, "x": lower.get("x", 0) + 1})
        assert_allclose(exact, (up - down) / (2 * step), rtol=1e-5, atol=1e-5)


def test_high_derivatives_of_a_power_vanish_at_zero():
    design = build("y ~ 0 + I(x^2)")
    assert [matrix(design, {"x": 0.0}, {"x": n}).item() for n in range(5)] == [0, 0, 2, 0, 0]


def test_offsets_add_and_have_derivatives():
    data = frame()
    design = build(["y ~ offset(log(x)) + a + offset(2 * z)", "sigma ~ offset(k)"], data)
    assert_allclose(design.offset(design.table), np.log(data.x) + 2 * data.z)
    assert_allclose(design.offset(design.table, derivative={"x": 1}), 1 / data.x)
    assert_allclose(design.offset(design.table, "sigma"), data.k)
    assert design.offset_columns() == ("x", "z")


def test_a_design_pickles():
    design = build("y ~ a * poly(x, 2) + scale(z) + (1 | id)")
    assert_allclose(matrix(pickle.loads(pickle.dumps(design)), frame()), matrix(design))


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e18])
def test_units_change_neither_columns_nor_rank(unit):
    data = frame()
    scaled = data.assign(x=data.x * unit, w=(3 * data.x - 1) * unit)
    for side in ("poly(x, 8)", "scale(x) * a"):
        assert_allclose(matrix(build(f"y~{side}", scaled)), matrix(build(f"y~{side}")), atol=1e-11)
    assert build("y ~ z + a * x + I(x^2)", scaled).size == 8
    with pytest.raises(BgamError, match=r"'w'.* collinear with 'x'\."):
        build("y ~ z + x + w", scaled)


def test_a_large_offset_is_not_collinearity():
    data = frame().assign(x=lambda d: d.x + 1.7e9)
    assert build("y ~ x + z", data).size == 3
    with pytest.raises(BgamError, match="collinear"):
        build("y ~ x + I(x / 3)", data)


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("x + z + I(x - z)", r"'I\(x-z\)'.* collinear with 'x', 'z'"),
        ("x + tenth", r"'tenth'.* constant"),
        ("a + copy", r"'copy\[q\]'.* collinear with 'a\[q\]'"),
        ("a * hole", r"'a\[r\]:hole\[v\]'.*interaction\(a, hole\)"),
        ("C(id) * a * b * x", "144 coefficients for 120 rows"),
        ("x + single", "only the level 'one'"),
        ("(1 + tenth | id)", "constant"),
    ],
)
def test_collinear_effects_are_named(side, message):
    data = frame()
    data = data.assign(tenth=0.1, copy=data.a, hole=data.b.where(data.a != "r", "u"), single="one")
    with pytest.raises(BgamError, match=message):
        build(f"y ~ {side}", data)


def test_interaction_keeps_the_cells_that_occur():
    data = frame().query("a != 'r' or b != 'v'")
    design = build("y ~ 0 + interaction(a, b)", data)
    assert_allclose(matrix(design), pd.get_dummies(data.a + data.b))


def test_further_formulas_are_prefixed():
    found = labels(["y ~ x", "sigma ~ a + s(x) + (1 | id)"])
    assert found == ["Intercept", "x", "sigma:Intercept", "sigma:a", "sigma:s(x)", "sigma:(1|id)"]
