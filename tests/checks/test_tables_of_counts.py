"""Checks and scores of frequency tables, censored rows and real data sets."""

from pathlib import Path

import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from checks.planted import FAMILIES, ar1, frame, respond
from scipy import stats

import bgam

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
plt.switch_backend("Agg")
FOLDER = Path(__file__).parents[1] / "reference" / "parity_data"
HOUSING = pd.read_csv(FOLDER / "housing.csv").assign(
    Sat=lambda d: pd.Categorical(d.Sat, ["Low", "Medium", "High"], ordered=True)
)
NUTS = {"seed": 1, "progressbar": False, "draws": 500, "chains": 2}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def housing(right="Infl + Type + Cont", times=1):
    data = HOUSING.assign(Freq=times * HOUSING.Freq)
    return bgam.Model(f"Sat ~ {right}", data, "ordinal", weights="Freq")


def kinds(model):
    return set(model.fit("reml").check().findings["kind"])


def labelled(artists, label):
    return next(each for each in artists if each.get_label() == label)


def bars(ax):
    return np.array(labelled(ax.collections, "Replicates, 95%").get_segments())[:, :, 1]


def test_housing_is_scored_as_its_1681_tenants():
    fits = {"all": housing().fit(**NUTS), "less": housing("Infl + Type").fit(**NUTS)}
    # MASS::polr has an AIC of 3495.149 on 8 parameters.
    for score in (fits["all"].loo(), housing().fit("reml").loo()):
        assert score.elpd == pytest.approx(-3495.149 / 2, abs=1)
        assert score.p == pytest.approx(8, abs=1) and score.n_data_points == 1681
    assert housing().fit("reml").kfold(progressbar=False).elpd == pytest.approx(-1747.6, abs=5)
    theirs = arviz_stats.compare({k: fit.loo() for k, fit in fits.items()}, round_to="none")
    columns = ["elpd", "se", "p", "elpd_diff", "dse", "weight"]
    np.testing.assert_allclose(bgam.compare(fits)[columns], theirs[columns], atol=2e-3)


@pytest.mark.parametrize("weight", [0.4, 1.0, 2.5, 1e5])
def test_a_row_loses_at_most_one_copy(weight):
    y = np.random.default_rng(0).poisson(20, 30)
    data = pd.DataFrame({"y": y, "w": weight * np.resize([1, 2], 30)})
    fit = bgam.Model("y ~ 1", data, "poisson", weights="w").fit("reml")
    # Under a flat prior on the log of the rate, a new count is negative binomial.
    lost = np.minimum(data.w, 1)
    events, rows = data.w @ y - lost * y, data.w.sum() - lost
    expected = data.w @ np.log(stats.nbinom.pmf(y, events, rows / (rows + 1)))
    assert fit.loo().elpd == pytest.approx(expected, abs=0.1, rel=1e-7)
    assert fit.loo().elpd_i.sum() == pytest.approx(expected, abs=0.1, rel=1e-7)
    assert fit.kfold(30, progressbar=False).elpd == pytest.approx(expected, abs=1, rel=1e-7)


@pytest.mark.parametrize("times", [1, 100_000])
def test_predictive_bands_narrow_with_the_weights(times):
    fit = housing("1", times).fit("reml")
    counts = times * HOUSING.groupby("Sat").Freq.sum().to_numpy()
    # The noise of the copies, and as much again from the estimate.
    sd = np.sqrt(2 * counts * (1 - counts / counts.sum()))
    limits = bars(fit.plot_ppc().axes[0])
    np.testing.assert_allclose(limits.mean(axis=1), counts, atol=0.5 * sd.min())
    assert np.all(np.ptp(limits) > 0) and np.all(np.diff(limits)[:, 0] < 1.15 * 3.92 * sd)
    assert np.all(np.diff(limits)[:, 0] > 0.85 * 3.92 * sd / np.sqrt(2))


@pytest.mark.parametrize("right", ["Infl + Type + Cont", "Infl", "1", "Infl + (1 | Type)"])
def test_the_order_of_a_table_is_no_series(right):
    repeated = HOUSING.loc[HOUSING.index.repeat(HOUSING.Freq)]
    assert not kinds(housing(right)) and not kinds(housing(right, 0.73))
    assert not kinds(bgam.Model(f"Sat ~ {right}", repeated, "ordinal"))


def test_a_series_is_still_found_among_factors():
    rng = np.random.default_rng(0)
    y = ar1(rng, 1, 200, 0.6)
    for g in (rng.choice(list("abc"), 200), np.repeat(list("ab"), 100)):
        assert "autocorrelation" in kinds(bgam.Model("y ~ g", pd.DataFrame({"y": y, "g": g})))


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_an_outlier_is_no_pattern_in_the_spread(family):
    data = pd.read_csv(FOLDER / "GAGurine.csv")
    assert kinds(bgam.Model(["GAG ~ s(Age)", "sigma ~ s(Age)"], data, family)) <= {"influence"}


def test_a_pattern_in_the_spread_is_found():
    rng = np.random.default_rng(0)
    data = frame(rng, 60, 10)
    data["y"] = rng.normal(0, np.exp(np.sin(16 * np.pi * data.x)))
    assert "basis_size" in kinds(bgam.Model(["y ~ 1", "sigma ~ s(x, k=5)"], data))


def test_a_lognormal_does_not_depend_on_the_scale_of_its_weights():
    rng = np.random.default_rng(0)
    data = frame(rng, 20, 10).assign(n=rng.integers(20, 200, 200))
    data["y"] = np.exp(1 + data.x + 2 * rng.normal(size=200) / np.sqrt(data.n))
    a, b = (
        bgam.Model("y ~ x", data.assign(n=data.n / unit), "lognormal", weights="n").fit("reml")
        for unit in (1, 100)
    )
    assert abs(a.residuals("response").mean()) < 0.1
    np.testing.assert_allclose(a.residuals("pearson"), b.residuals("pearson"), atol=1e-4)
    np.testing.assert_allclose(a.r_squared(), b.r_squared(), atol=1e-3)


@pytest.mark.parametrize(("link", "whose"), [("log", "population"), ("inverse", "typical")])
def test_r_squared_says_whose_mean_is_marginal(link, whose):
    rng = np.random.default_rng(0)
    data = frame(rng, 20, 5)
    data["y"] = rng.gamma(50, (2 + data.x + data.id / 40) / 50)
    table = bgam.Model("y ~ x + (1 | id)", data, "gamma", link=link).fit("reml").r_squared()
    assert table.attrs["random"] == whose and whose in str(table)


@pytest.mark.parametrize("side", [1, -1])
def test_censored_replicates_match_what_was_recorded(side):
    rng = np.random.default_rng(0)
    data = frame(rng, 100, 10)
    true, limit = 2 * data.x + rng.normal(size=1000), rng.uniform(0, 2, 1000) + (data.g == "a")
    data["status"] = np.where(true > limit, "right" if side > 0 else "left", "none")
    data["y"] = side * np.minimum(true, limit)
    model = bgam.Model("censored(y, status) ~ x", data)
    fit = model.fit("reml")
    for statistic, function in (("mean", np.mean), ("sd", np.std)):
        axes = fit.plot_ppc(statistic=statistic, by=data.g).axes
        for ax, (_, y) in zip(axes, data.groupby("g").y, strict=True):
            assert ax.lines[0].get_xdata()[0] == pytest.approx(function(y.to_numpy()))
            assert 2 < float(ax.get_title().split("\n")[1].split("%")[0]) < 98
    for each in (fit, model.prior_fit(seed=1)):
        shown = labelled(each.plot_ppc(x="x").axes[0].collections, "Observed").get_offsets()
        np.testing.assert_allclose(shown, data.loc[data.status == "none", ["x", "y"]])


@pytest.mark.parametrize("weights", [None, 0.3, 5000])
@pytest.mark.parametrize("family", [*FAMILIES[:3], "student_t", "ordinal"])
def test_every_kind_by_groups(family, weights):
    rng = np.random.default_rng(0)
    data = frame(rng, 8, 5)
    data["y"] = respond(rng, family, data.x.to_numpy() - 0.5)
    if family == "ordinal":
        data["y"] = data.y.map({1: 1, 2: 2, 3: 4, 4: 5})
    options = {} if weights is None else {"weights": "n"}
    model = bgam.Model("y ~ x + g + (1 | id)", data.assign(n=weights), family, **options)
    fit = model.fit("reml")
    for options in ({}, {"kind": "distribution"}, {"x": "x"}, {"statistic": "median"}):
        fit.plot_ppc(by="g", draws=3, random="new", **options)
    if family == "ordinal":
        ax = fit.plot_ppc(draws=3).axes[0]
        shown = dict(labelled(ax.lines, "Observed").get_xydata())
        assert shown == pytest.approx((data.y.value_counts() * (weights or 1)).to_dict())


@pytest.mark.parametrize("seed", range(6))
def test_neighbouring_outliers_are_no_pattern(seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.lognormal(0, 0.8, 150))
    y = np.sin(3 * x / x.max()) + rng.normal(0, 0.3, 150)
    y[-5:-2] += 4
    assert kinds(bgam.Model("y ~ s(x, k=10)", pd.DataFrame({"x": x, "y": y}))) == {"influence"}
