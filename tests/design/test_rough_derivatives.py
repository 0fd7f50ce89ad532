"""A derivative is given if integrating it recovers the one below, and refused if not."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid

import bgam
from bgam.design.build import build_design

rng = np.random.default_rng(0)
DATA = pd.DataFrame({name: rng.uniform(1, 2, 80) for name in "xzw"})
DATA["g"] = rng.choice(list("abc"), 80)
DATA["o"] = pd.Categorical(DATA["g"], ordered=True)
DATA["y"] = np.sin(6 * DATA["x"]) + rng.normal(0, 0.3, 80)
ALONG = pd.DataFrame({"x": np.linspace(1.1, 1.9, 8001), "z": 1.4, "w": 1.3, "g": "b", "o": "b"})


def last_term(right, rows=ALONG):
    design = build_design(f"y ~ {right}", DATA)[0]
    term = design.terms[-1]
    return term, design.encode(rows, term.columns)


@pytest.mark.parametrize(
    ("right", "highest"),
    [
        ("s(x, m=1)", 1),
        ("s(x)", 3),
        ("s(x, m=3)", 5),
        ("s(x, bs='ts', m=1)", 1),
        ("s(x, bs='cr')", 3),
        ("s(x, bs='cc', period=1)", 3),
        ("s(x, bs='ad', k=10, m=3)", 3),
        ("s(x, bs='ps', m=c(-1, 1))", 0),
        ("s(x, bs='ps', m=c(0, 1))", 1),
        ("s(x, bs='cp', m=1, period=1)", 2),
        ("s(x, bs='bs', m=c(1, 1))", 1),
        ("s(x, bs='tr', degree=1)", 1),
        ("s(x, bs='tr')", 2),
        ("s(x, bs='gp', m=1)", 1),
        ("s(x, bs='gp', m=2)", 1),
        ("s(x, bs='gp', m=c(2, 1, 0.5))", 0),
        ("s(x, bs='gp', m=c(2, 1, 1.5))", 1),
        ("s(x, bs='gp')", 3),
        ("s(x, bs='gp', m=c(4, 0.2))", 5),
        ("s(x, bs='gp', m=c(5, 0.2))", 7),
        ("s(x, z)", 2),
        ("s(x, z, m=3)", 4),
        ("s(x, z, w, m=2, k=20)", 1),
        ("s(x, z, bs='gp', m=2)", 1),
        ("te(z, x, bs='tp', m=c(2, 1))", 1),
        ("ti(x, z, bs='tp', m=c(2, 1))", 3),
        ("s(log(x), m=1)", 1),
        ("s(I(x * z), m=1)", 1),
        ("s(x, m=1, by=x)", 1),
        ("s(x, g, bs='fs', m=1)", 1),
        ("s(g, x, bs='sz', m=1)", 1),
        ("bs(x, df=4, degree=1)", 1),
        ("z:bs(sqrt(x), df=4, degree=2)", 2),
        ("ns(x, df=3)", 3),
    ],
)
def test_the_highest_derivative_integrates_and_the_next_is_refused(right, highest):
    term, table = last_term(right)
    if highest:
        below, top = (term.values(table, {"x": order}) for order in (highest - 1, highest))
        integral = cumulative_trapezoid(top, ALONG["x"], axis=0, initial=0)
        assert np.abs(integral - (below - below[0])).max() < 0.01 * np.abs(below).max()
    with pytest.raises(bgam.BgamError, match=f"no derivative of order {highest + 1}.*Refit with"):
        term.values(table, {"x": highest + 1})


@pytest.mark.parametrize("right", ["s(x, bs='fourier', period=1)", "s(x, bs='gp', m=c(2, 0.2, 2))"])
def test_analytic_bases_have_every_order(right):
    term, table = last_term(right)
    assert term.values(table, {"x": 9}).any()


@pytest.mark.parametrize(
    "right",
    ["x", "poly(x, 3)", "bs(x)", "ns(x, df=1)", "s(z, m=1)", "s(z, m=1, by=x)", "s(x, m=1, by=g)"],
)
def test_a_true_zero_is_given(right):
    term, table = last_term(right)
    assert not term.values(table, {"x": 4}).any()


def test_mixed_derivatives_add_up_within_a_margin_only():
    term, table = last_term("te(x, z, bs='tp', m=1)")
    assert term.values(table, {"x": 1, "z": 1}).any()
    term, table = last_term("s(x, z)")
    with pytest.raises(bgam.BgamError, match="order 3"):
        term.values(table, {"x": 2, "z": 1})


def test_a_query_names_the_term_and_its_remedy_works(tmp_path):
    bgam.Model("y ~ s(x, m=1)", DATA).fit("reml").save(tmp_path / "fit.bgam")
    with pytest.raises(bgam.BgamError, match=r's\(x\) has no derivative of order 2.*"tp", m=2'):
        bgam.load(tmp_path / "fit.bgam").curve("x").derivative(2).to_frame()
    curve = bgam.Model("y ~ s(x, bs='tp', m=2)", DATA).fit("reml").curve("x", at={"x": [1.31]})
    (row,) = curve.derivative(2).to_frame().itertuples()
    assert row.lower < -36 * np.sin(6 * 1.31) < row.upper


@pytest.mark.parametrize("random", ["population", "typical"])
def test_rough_random_curves_leave_the_mean_its_curvature(random):
    fit = bgam.Model("y ~ s(x) + s(x, g, bs='fs', m=1, k=5)", DATA).fit("reml")
    curvature = fit.curve("x", n=5, random=random).derivative(2).to_frame()["estimate"]
    expected = fit.term("s(x)", n=5).derivative(2).to_frame()["estimate"]
    assert curvature.to_numpy() == pytest.approx(expected.to_numpy())
