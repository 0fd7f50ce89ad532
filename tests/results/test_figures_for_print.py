"""Scales, limits, panels and observations that make a figure fit to print."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bgam


@pytest.fixture(autouse=True)
def drawn_and_closed():
    yield
    for number in plt.get_fignums():
        plt.figure(number).draw_without_rendering()
    plt.close("all")


@cache
def data():
    rng, n = np.random.default_rng(0), 360
    frame = pd.DataFrame({"x": rng.uniform(0, 4, n), "z": rng.uniform(0, 2, n), "t": np.arange(n)})
    frame = frame.assign(g=list("abc") * 120, dose=np.exp(rng.uniform(0, 7, n)), month=frame.t % 12)
    frame["date"] = pd.Timestamp("2020") + pd.to_timedelta(frame["t"], "D")
    frame["y"] = np.sin(frame["x"]) + np.log(frame["dose"]) / 5 + rng.normal(0, 0.5, n)
    frame["event"] = rng.binomial(1, special.expit(frame["x"] - 2))
    frame["count"] = rng.negative_binomial(1, 0.03, n) * (rng.random(n) < 0.8)
    return frame.assign(
        status=np.where(frame["y"] > 1.5, "right", "none"), seen=frame.y.clip(None, 1.5)
    )


@cache
def fitted(formula, family="gaussian"):
    return bgam.Model(formula, data(), family).fit("reml")


def test_ratios_are_on_a_logarithmic_axis_that_holds_one():
    risks = fitted("event ~ x + g", "binomial").curve("x", by="g", at={"g": ["a", "b"]})
    for estimate in (risks.ratio("g"), risks.odds_ratio("g"), np.exp(risks.difference("g"))):
        ax = estimate.plot()
        assert ax.get_yscale() == "log" and ax.get_ylim()[0] < 1 < ax.get_ylim()[1]
    assert risks.difference("g").plot().get_yscale() == "linear"


@pytest.mark.parametrize(
    ("term", "scale"),
    [
        ("s(log(dose))", "log"),
        ("poly(log10(dose / 2), 2)", "log"),
        ("log(dose + 5)", "function"),
        ("dose + log(dose)", "linear"),
        ("sqrt(dose)", "linear"),
    ],
)
def test_a_covariate_is_logged_where_the_model_logs_it(term, scale):
    fit = fitted(f"y ~ {term}")
    for ax in (fit.curve("dose").plot(data=True), fit.plot_ppc(x="dose", draws=20).axes[0]):
        assert ax.get_xscale() == scale
        assert "100" in [tick.get_text() for tick in ax.get_xticklabels()] or scale == "linear"


def test_one_exploding_interval_does_not_set_the_limits():
    rare = data().assign(g=np.where(data()["t"] < 4, "d", data()["g"]))
    rare.loc[:3, "event"] = 0
    with pytest.warns(bgam.BgamWarning, match="Separation"):
        fit = bgam.Model("event ~ g", rare, "binomial").fit("reml")
    logits = fit.curve("g", scale="link")
    table, ax = logits.to_frame(), logits.plot()
    low, high = ax.get_ylim()
    assert table["upper"][3] > 100 and high - low < 5
    assert low < table["lower"][:3].min() and table["upper"][:3].max() < high
    assert {"^", "v"} <= {line.get_marker() for line in ax.lines if len(line.get_xdata())}
    ax.plot([0], [50])
    assert ax.get_ylim()[1] > 50


def test_curves_get_a_panel_each_only_if_three_bands_would_overlap():
    curves = fitted("y ~ g + s(x)").curve("x", by="g")
    assert [ax.get_title() for ax in curves.plot()] == ["g: a", "g: b", "g: c"]
    assert isinstance(curves.plot(band="pointwise"), plt.Axes)
    assert isinstance(curves.plot(plt.subplots()[1]), plt.Axes)
    apart = data().assign(y=data()["y"] + 5 * (data()["t"] % 3))
    fit = bgam.Model("y ~ g + s(x)", apart).fit("reml")
    assert isinstance(fit.curve("x", by="g").plot(), plt.Axes)


@pytest.mark.parametrize(
    ("formula", "x"), [("y ~ t + x", None), ("y ~ t + C(month)", None), ("y ~ x + g", "date")]
)
def test_a_series_is_one_line_in_a_ribbon(formula, x):
    estimate = fitted(formula).predict(data())
    ax = estimate.plot(x=x, data=True)
    (line,) = ax.lines
    assert line.get_marker() == "None"
    assert_allclose(line.get_ydata(), estimate.to_frame()["estimate"])
    assert_allclose(ax.collections[1].get_offsets()[:, 1], data()["y"])


def test_rows_that_are_no_series_stay_points():
    (line,) = fitted("y ~ x + z").predict().plot(x="x").lines
    assert line.get_linestyle() == "None"


def test_binary_data_are_shares_in_bins():
    ax = fitted("event ~ x + g", "binomial").curve("x").plot(data=True, band=None)
    bins = data().groupby(pd.qcut(data()["x"], 12), observed=True)
    assert_allclose(ax.collections[0].get_offsets(), bins[["x", "event"]].mean())


def test_a_number_with_few_values_groups_the_observations():
    frame = data().assign(dummy=data()["t"] % 2)
    fit = bgam.Model("y ~ x + dummy", frame).fit("reml")
    ax = fit.curve("x", by="dummy").plot(data=True, band=None)
    for points, (_, rows) in zip(ax.collections, frame.groupby("dummy"), strict=True):
        assert_allclose(points.get_offsets()[:, 1], rows["y"])


def test_censored_rows_have_their_own_mark():
    ax = fitted("censored(seen, status) ~ s(x)").curve("x").plot(data=True, band=None)
    exact, censored = (points.get_offsets()[:, 1] for points in ax.collections)
    assert (exact < 1.5).all() and len(censored) == (data()["y"] > 1.5).sum()
    assert "censored above" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_centile_chart_names_its_lines_and_shows_the_data_once():
    chart = fitted("y ~ s(x)").curve("x", scale="quantile", q=[0.03, 0.11, 0.5, 0.91])
    ax = chart.plot(data=True, band=None)
    assert [text.get_text() for text in ax.texts] == ["3rd", "11th", "50th", "91st"]
    assert sum(len(points.get_offsets()) for points in ax.collections) == len(data())


def test_a_map_has_equal_scales_and_a_panel_for_its_uncertainty():
    surface = fitted("y ~ s(x, z, k=12)").curve(["x", "z"], n=20)
    ax = surface.plot(too_far=None)
    first, second = ax.figure.axes
    assert first is ax and first.get_aspect() == second.get_aspect() == 1
    contours = second.collections[0]
    assert_allclose([contours.zmin, contours.zmax], surface.to_frame()["sd"].agg(["min", "max"]))
    assert len(surface.plot(band=None).figure.axes) == 1
    assert fitted("y ~ te(x, z, k=3)").curve(["x", "z"], n=9).plot().get_aspect() == "auto"


def test_linear_terms_are_centred_in_the_figure_of_terms():
    fit, mean = fitted("y ~ g * x"), data()["x"].mean()
    slopes = fit.coefficients["estimate"]
    main, interaction = fit.plot(["x", "g:x"], residuals=True).axes
    for ax, slope in ((main, slopes["x"]), (interaction, slopes["g[c]:x"])):
        x, y = ax.lines[-1].get_xydata().T
        assert_allclose(y, slope * (x - mean), atol=1e-10)
    assert main.collections[-1].get_offsets()[:, 1].mean() == pytest.approx(0, abs=1e-8)


def test_a_rootogram_keeps_the_zeros_apart():
    (ax,) = fitted("count ~ 1", "negative_binomial").plot_ppc(draws=20).axes
    x, counts = ax.lines[-1].get_xydata().T
    assert "in bins of" in ax.get_xlabel() and counts.sum() == len(data())
    assert (x[0], counts[0]) == (0, (data()["count"] == 0).sum())


def test_predictive_bands_reach_the_first_and_last_observation():
    (ax,) = fitted("y ~ x + z").plot_ppc(x="x", draws=20).axes
    along = ax.collections[0].get_paths()[0].vertices[:, 0]
    assert_allclose([along.min(), along.max()], data()["x"].agg(["min", "max"]))


def test_observations_pass_through_arithmetic_with_numbers():
    curve = fitted("log(dose) ~ x").curve("x", n=5)
    ax = (np.exp(curve) / 10).plot(data=True, band=None)
    assert_allclose(ax.collections[0].get_offsets()[:, 1], data()["dose"] / 10)
    with pytest.raises(bgam.BgamError, match="not on the scale"):
        (curve - curve.maximum()).plot(data=True)
    with pytest.raises(bgam.BgamError, match="censored"):
        (-fitted("censored(seen, status) ~ x").curve("x", n=5)).plot(data=True)


def test_a_few_weighted_observations_have_areas_by_weight():
    studies = data().head(20)
    ax = bgam.Model("y ~ x", studies, weights="z").fit("reml").curve("x").plot(data=True, band=None)
    assert np.corrcoef(ax.collections[0].get_sizes(), studies["z"])[0, 1] > 0.999


def test_the_names_of_close_centiles_do_not_overlap():
    ax = fitted("dose ~ x", "lognormal").curve("x", n=5, scale="quantile").plot()
    ax.set_yscale("linear")
    ax.figure.draw_without_rendering()
    low, middle, high = (text.get_window_extent() for text in ax.texts)
    assert middle.y0 - low.y0 > 0.8 * low.height
    end = ax.transData.transform(ax.texts[2].xy)
    assert high.y0 < end[1] < high.y1 and 0 < high.x0 - end[0] < 10
    assert len(pickle.loads(pickle.dumps(ax)).texts) == 3
