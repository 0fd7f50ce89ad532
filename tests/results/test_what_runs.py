"""A curve runs over the covariate as the model reads it, and its features ignore the grid."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import matrix, with_draws
from scipy import optimize

import bgam
from bgam import BgamError, BgamWarning

LIMITS = ["estimate", "lower", "upper"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def reml(formula, data, *family, **options):
    return bgam.Model(formula, data, *family, **options).fit("reml")


def skewed():
    rng = np.random.default_rng(0)
    u = rng.random(240)
    return pd.DataFrame({"w": np.exp(8 * u), "y": np.sin(6 * u) + rng.normal(0, 0.3, 240)})


def test_the_peak_of_a_smooth_of_a_logarithm():
    curve = reml("y ~ s(log(w), k=10)", skewed()).curve("w")
    assert_allclose(curve.peak().to_frame()[LIMITS].iloc[0], [9.5, 6.2, 13.5], atol=0.15)
    assert_allclose(np.diff(np.log(curve.grid.w)), np.log(curve.grid.w[1] / curve.grid.w[0]))
    top = curve.peak(height=True).to_frame().estimate[0]
    assert curve.plot().lines[0].get_ydata().max() == pytest.approx(top, abs=1e-3)


@pytest.mark.filterwarnings("ignore:Separation")
def test_a_steep_dose_response_has_its_closed_form_ec50():
    rng = np.random.default_rng(1)
    dose = np.r_[rng.uniform(0, 0.6, 400), 10, 100, 1000]
    y = rng.random(403) < 1 / (1 + np.exp(-12 * (dose - 0.28)))
    fit = with_draws(reml("y ~ dose", {"dose": dose, "y": y}, "binomial"))
    intercept, slope = fit.posterior.beta.T
    found, expected = matrix(fit.curve("dose").crossing(0.5))[:, 0], -intercept / slope
    assert_allclose(found, expected, atol=0.05 * expected.std())


@pytest.mark.parametrize("trend", ["", " + t"])
def test_the_first_crossing_of_a_daily_cycle(trend):
    rng = np.random.default_rng(2)
    t = np.r_[0, rng.uniform(0, 60, 1500)]
    data = {"t": t, "y": np.cos(2 * np.pi * t) + t / 100 + rng.normal(0, 0.3, len(t))}
    fit = reml(f"y ~ s(t, bs='cc', period=1){trend}", data)
    expected = optimize.brentq(lambda t: fit.predict({"t": t}).to_frame().estimate[0], 0.05, 0.45)
    curve = fit.curve("t")
    assert curve.crossing(0).to_frame().estimate[0] == pytest.approx(expected, abs=1e-4)
    assert (curve.regions().sign == -1).sum() >= 55
    peak = curve.peak().to_frame().iloc[0]
    assert abs(peak.estimate - round(peak.estimate)) < 0.05 and peak.upper - peak.lower < 1.1


def test_a_peak_at_the_turn_of_the_year():
    rng = np.random.default_rng(3)
    month = np.tile(np.arange(1, 13), 10)
    y = np.cos((month - 0.9) * np.pi / 6) + rng.normal(0, 0.4, 120)
    fit = reml("y ~ s(month, bs='cc', period=12, k=8)", {"month": month, "y": y})
    peak = fit.curve("month").peak().to_frame().iloc[0]
    assert peak.absent == 0 and peak.lower < 1 < peak.upper < 3
    assert peak.lower < 0.9 and peak.sd < 1


def ages():
    rng = np.random.default_rng(0)
    birth = pd.Timestamp("2015") + pd.to_timedelta(rng.integers(0, 1800, 300), "D")
    age, z = rng.integers(0, 700, 300), rng.random(300)
    y = np.sqrt(age) + z + rng.normal(size=300)
    visit = birth + pd.to_timedelta(age, "D")
    return pd.DataFrame({"birth": birth, "visit": visit, "age": age, "z": z, "y": y})


@pytest.mark.parametrize("form", ["I({})", "sqrt({})"])
def test_an_expression_of_two_columns_is_one_covariate(form):
    written, made = (form.format(age) for age in ("visit - birth", "age"))
    ours, theirs = (reml(f"y ~ s({age}) + z", ages()) for age in (written, made))
    pairs = [
        (ours.curve("visit"), theirs.curve("age")),
        (ours.curve(written), theirs.curve("age")),
        (ours.curve("z"), theirs.curve("z")),
        (ours.term(ours.edf.index[-1]), theirs.term(theirs.edf.index[-1])),
    ]
    for actual, expected in pairs:
        assert_allclose(actual.to_frame()[LIMITS], expected.to_frame()[LIMITS], atol=2e-3)
    assert len(ours.plot(residuals=True).axes) == 2
    with pytest.warns(BgamWarning, match="visit-birth"):
        ours.predict({"visit": ages().visit.max(), "birth": ages().birth.min(), "z": 0.5})


def partly_covered(seed, gap=0.0):
    rng = np.random.default_rng(seed)
    x, g = np.r_[rng.random(40), rng.uniform(0, 0.2, 40)], np.repeat(["a", "b"], 40)
    y = np.sin(6 * x) + gap * (g == "b") + rng.normal(0, 0.3, 80)
    return reml("y ~ g + s(x, by=g, k=6)", {"x": x, "g": g, "y": y}), x[40:].max()


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_identical_groups_do_not_differ_where_one_has_no_data():
    gaps = (partly_covered(seed)[0].curve("x", by="g").difference("g") for seed in range(20))
    assert sum(len(gap.regions()) > 0 for gap in gaps) <= 2


def test_nothing_is_claimed_beyond_a_levels_data_unless_at_asks():
    fit, last = partly_covered(0, gap=5)
    with pytest.warns(BgamWarning, match="g = b"):
        curves, asked = (fit.curve("x", by="g", at=at) for at in ({}, {"x": [0.05, 0.9]}))
    gap = curves.difference("g")
    assert gap.regions().end.tolist() == pytest.approx([last])
    assert asked.difference("g").regions().end.max() > 0.3
    assert [line.get_xdata().max() for line in curves.plot().lines] == pytest.approx(
        [curves.grid.x.max(), last]
    )
    start = curves.grid.x.min()
    assert_allclose(matrix(gap.area()), matrix(gap.area((start, last))), rtol=1e-6)
    assert_allclose(matrix(curves.area().difference("g")), matrix(gap.area()), rtol=1e-6)
    assert gap.average("x").to_frame().estimate[0] == pytest.approx(5, abs=0.3)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_a_gap_in_one_level_and_levels_that_never_meet():
    rng = np.random.default_rng(4)
    x, g = rng.random(400), np.resize(["a", "b"], 400)
    data = pd.DataFrame({"x": x, "g": g, "y": 3 * (g == "b") + rng.normal(0, 0.3, 400)})
    holed = data[(g == "a") | (np.abs(x - 0.5) > 0.25)]
    found = reml("y ~ s(x, by=g)", holed).curve("x", by="g").difference("g").regions()
    assert_allclose(found[["start", "end"]], [[0, 0.25], [0.75, 1]], atol=0.03)
    apart = data[np.where(g == "a", x < 0.4, x > 0.6)]
    with pytest.raises(BgamError, match="share no stretch"):
        reml("y ~ s(x, by=g)", apart).curve("x", by="g").difference("g").regions()


def test_a_slope_that_is_infinite_at_one_point_is_given_at_the_others():
    data = pd.DataFrame({"age": np.arange(60.0)}).assign(y=lambda d: d.age**0.5 + np.sin(d.age))
    fit = with_draws(reml("y ~ sqrt(age)", data))
    slope = fit.curve("age").derivative()
    table = slope.to_frame(band="simultaneous")
    assert table.estimate.isna().tolist() == [True] + [False] * 99
    assert_allclose(table.estimate[1:], fit.posterior.beta[:, 1].mean() / 2 / table.age[1:] ** 0.5)
    assert_allclose(slope.regions()[["start", "end"]], [[0, 59]], atol=1e-6)
    assert_allclose(matrix(slope.area())[:, 0], fit.posterior.beta[:, 1] * 59**0.5, rtol=1e-3)


@pytest.mark.parametrize(
    "by", ["C(k)", "factor(k, labels=c(7, 8, 9))", "interaction(k, h)", "cut(z, 3)", "z > 0.5"]
)
def test_a_term_of_one_level_shows_that_level_alone(by):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((300, 2)), columns=["x", "z"])
    data = data.assign(k=np.arange(300) % 3, h=np.arange(300) % 2, y=np.sin(6 * data.x))
    data = data.assign(y=data.y + rng.normal(0, 0.3, 300)).query("k + h < 3")
    fit = reml(f"y ~ s(x, by={by}, k=5)", data)
    terms = [term for term in fit.specification.design.terms if term.kind == "smooth"]
    for label, count in ((terms[-1].label, 1), (terms[-1].parent, len(terms))):
        table = fit.term(label, n=5).to_frame()
        assert len(table) == 5 * count and (table.sd > 0).all()
    assert len(fit.plot(terms[-1].label).axes[0].lines) == 2  # The curve, and the line at zero.


def test_results_that_are_too_long_are_refused_at_once():
    fit = reml(
        "y ~ x + (1 | id)",
        {"x": np.arange(2e4), "y": np.sin(np.arange(2e4)), "id": np.arange(20_000) // 2},
    )
    with pytest.raises(BgamError, match="Lower n"):
        fit.curve("x", n=10**9)
    with pytest.raises(BgamError, match="all pairs"):
        fit.curve("id").difference("id", pairs=True)


def test_an_average_along_an_uneven_grid_is_the_area_over_the_length():
    data = skewed().assign(z=np.arange(240) % 7)
    fit = reml("y ~ s(log(w)) + z", data)
    expected = fit.curve("w").area().to_frame().estimate[0] / np.ptp(data.w)
    for curve in (fit.curve("w", n=3), fit.curve(["w", "z"], at={"z": [2, 4]}).average("z")):
        assert curve.average("w").to_frame().estimate[0] == pytest.approx(expected, abs=2e-3)
        peaks = [each.peak().to_frame()[LIMITS] for each in (curve, fit.curve("w"))]
        assert_allclose(*peaks, rtol=1e-3)


@pytest.mark.parametrize("start", [0, 5, 11])
def test_peaks_of_cycles_are_compared_the_short_way_round(start):
    rng = np.random.default_rng(5)
    month, late = np.tile(np.arange(12), 20), np.repeat([False, True], 120)
    y = np.cos((month - 0.5 - late) * np.pi / 6) + rng.normal(0, 0.1, 240)
    data = {"month": (month + start) % 12, "late": late, "y": y}
    peaks = reml("y ~ s(month, by=late, bs='cc', period=12)", data).curve("month", by="late").peak()
    assert peaks.difference("late").to_frame().estimate[0] == pytest.approx(1, abs=0.5)
    middle = peaks.average("late").to_frame().estimate[0]
    assert (middle - start - 1 + 6) % 12 == pytest.approx(6, abs=0.3)


def test_the_change_from_any_value_is_a_curve():
    fit = reml("y ~ s(log(w))", skewed())
    change = fit.curve("w").difference("w", reference=20)
    expected = fit.curve("w").to_frame().estimate - fit.predict({"w": 20}).to_frame().estimate[0]
    assert_allclose(change.to_frame().estimate, expected, atol=1e-9)
    assert change.crossing(direction="down").to_frame().estimate[0] == pytest.approx(20, rel=1e-3)
    line = change.plot(regions=True).lines[-1]
    assert (np.diff(line.get_xdata()) > 0).all() and line.get_ydata().min() < -1


@pytest.mark.parametrize("term", ["I(t %% 12 == 11)", "C(t %% 12)"])
def test_values_that_the_model_singles_out_are_not_missed(term):
    t = np.arange(120)
    y = 5.0 * (t % 12 == 11) - t / 50 + np.random.default_rng(0).normal(0, 0.1, 120)
    fit = reml(f"y ~ t + {term}", {"t": t, "y": y})
    for curve in (fit.curve("t"), fit.curve("t", at={"t": [0, 60]})):
        assert curve.peak().to_frame().estimate[0] == pytest.approx(11, abs=0.05)
        assert curve.probability(below=3, window=(5, 20)).probability[0] == 0


def test_a_plateau_has_no_peak():
    fit = reml("y ~ pmin(age, 300)", ages())
    assert fit.curve("age").peak().to_frame().absent[0] == 1
