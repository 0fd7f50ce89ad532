"""What the residual and predictive figures show, and what they refuse."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from checks.planted import respond, visits

import bgam
from bgam.diagnostics.replicates import replicate

matplotlib.use("Agg")
DATA = visits(0, phi=0.6).assign(
    date=lambda d: pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * d.t, "D")
)
DATA["g"] = DATA.g.map({"a": "$5 to $\\x", "b": "_b"})


@pytest.fixture(scope="module")
def fit():
    return bgam.Model("y ~ g + s(t, k=5) + x + (1 | id)", DATA).fit("reml")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def observed(ax):
    return next(line for line in ax.lines if line.get_label() == "Observed").get_xydata()


def fitted_to(family):
    data = DATA.assign(y=respond(np.random.default_rng(1), family, DATA.x.to_numpy() - 0.5))
    return bgam.Model("y ~ s(x)", data, family).fit("reml"), data.y


def test_residual_panels(fit):
    qq, *others = fit.plot_residuals().axes
    assert len(others) == 3
    np.testing.assert_allclose(qq.collections[-1].get_offsets()[:, 1], np.sort(fit.residuals()))
    acf, _, variogram = fit.plot_residuals(time=DATA.date[::-1], group="id", lags=3).axes
    lags, values = acf.lines[-1].get_data()
    assert lags.tolist() == [7, 14, 21] and values[0] > 0.2
    assert variogram.get_xlabel() == "Lag in date (days), within id"


def test_each_family_gets_its_own_kind(fit):
    x, density = observed(fit.plot_ppc().axes[0]).T
    assert density.sum() * (x[1] - x[0]) == pytest.approx(1)
    for family in ("poisson", "ordinal"):
        counted, y = fitted_to(family)
        shown = {x: count for x, count in observed(counted.plot_ppc().axes[0]) if count}
        assert shown == y.value_counts().to_dict()
    binary, y = fitted_to("binomial")
    predicted, shares = observed(binary.plot_ppc().axes[0]).T
    assert shares.mean() == pytest.approx(y.mean(), abs=0.02)
    assert predicted.mean() == pytest.approx(y.mean(), abs=0.02)


def test_statistics_by_group_and_for_new_subjects(fit):
    same, new = (fit.plot_ppc(statistic=np.mean, by="g", random=r) for r in ("fitted", "new"))
    same.canvas.draw()
    marks = [observed(ax)[0, 0] for ax in same.axes]
    np.testing.assert_allclose(marks, DATA.groupby("g").y.mean())
    assert np.ptp(new.axes[0].get_xlim()) > 2 * np.ptp(same.axes[0].get_xlim())


@pytest.mark.parametrize("x", ["t", "g", DATA.date])
def test_intervals_show_every_row(fit, x):
    figure = fit.plot_ppc(x=x, draws=50)
    figure.canvas.draw()
    np.testing.assert_allclose(figure.axes[0].collections[-1].get_offsets()[:, 1], DATA.y)


def test_replicates_are_censored_and_weighted_as_the_data_are():
    data = DATA.assign(floor=DATA.y.clip(lower=0.5), status=np.where(DATA.y < 0.5, "left", "none"))
    fit = bgam.Model("censored(floor, status) ~ s(t, k=5) + x", data).fit("reml")
    seen = []
    fit.plot_ppc(statistic=lambda y: seen.append(y) or y.mean(), draws=200)
    values = np.array(seen[1:])
    assert values.min() == 0.5
    assert np.mean(values == 0.5) == pytest.approx(np.mean(DATA.y < 0.5), abs=0.04)
    table = pd.DataFrame({"y": [0, 1, 2, 3], "rows": [30, 20, 8, 2]})
    fit = bgam.Model("y ~ 1", table, "poisson", weights="rows").fit("reml")
    assert observed(fit.plot_ppc().axes[0])[:4, 1].tolist() == [30, 20, 8, 2]


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("plot_ppc", {"kind": "rootogram"}, "is for counts"),
        ("plot_ppc", {"kind": "intervals"}, "x="),
        ("plot_ppc", {"by": "date"}, "as a Series"),
        ("plot_ppc", {"by": "x"}, "200 panels"),
        ("plot_ppc", {"statistic": np.sort}, "one finite number"),
        ("plot_ppc", {"random": "typical"}, "'fitted', 'new'"),
        ("plot_ppc", {"draws": 1.5}, "whole number"),
        ("plot_residuals", {"kind": "acf"}, "Pass time="),
        ("plot_residuals", {"time": "g"}, "holds labels"),
        ("plot_residuals", {"time": DATA.t[:50]}, "by its index"),
        ("plot_residuals", {"time": "t", "group": "t"}, "two different times"),
        ("plot_residuals", {"time": "t", "lags": 0}, "lags must"),
    ],
)
def test_refusals(fit, method, options, message):
    with pytest.raises(bgam.BgamError, match=message):
        getattr(fit, method)(**options)


def test_a_few_replicates_of_a_normal_approximation_vary_as_many_do():
    rng = np.random.default_rng(0)
    rows = {"id": np.arange(600) // 2, "y": rng.normal(size=300).repeat(2) + rng.normal(size=600)}
    fit = bgam.Model("y ~ (1 | id)", rows).fit("reml")
    few = replicate(fit.specification, fit.posterior, "fitted", 100, 1).values
    many = fit.simulate(draws=1000).to_frame()
    assert few.var(axis=1, ddof=1).mean() == pytest.approx((many.sd**2).mean(), rel=0.03)
    assert (few.mean(axis=1) - many.estimate).abs().max() < 0.6
