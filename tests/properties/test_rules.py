"""Inputs that have given silent wrong answers, each with the right value. Data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from properties.generated import generate
from scipy import special

import bgam
from bgam import BgamError, BgamWarning
from bgam.correlation import CompoundSymmetry, Unstructured

pytestmark = pytest.mark.filterwarnings("error")

DATA = generate(1, "s(x, bs='cr', k=6) + (1 | id)", "gaussian", "ar").data
DATA["count"] = np.random.default_rng(0).poisson(3 * DATA["exposure"])


def estimates(result):
    return result.to_frame()["estimate"].to_numpy()


@pytest.mark.parametrize(("no", "yes"), [(0, 1), (False, True), ("alive", "dead")])
def test_a_binary_response_gives_the_share_of_its_named_event(no, yes):
    data = DATA.assign(event=[yes if count > 3 else no for count in DATA["count"]])
    fit = bgam.Model("event ~ g", data, "binomial").fit("reml")
    shares = (DATA["count"] > 3).groupby(DATA["g"]).mean()
    assert_allclose(estimates(fit.curve("g")), shares, rtol=1e-6)
    assert any("event" in line and str(yes) in line for line in str(fit.summary()).splitlines())


def test_two_offsets_and_weights_serve_fitting_prediction_and_simulation():
    formula = "count ~ offset(log(exposure)) + offset(log(z))"
    fit = bgam.Model(formula, DATA, "poisson", weights="w").fit("reml")
    rate = (DATA["w"] @ DATA["count"]) / (DATA["w"] @ (DATA["exposure"] * DATA["z"]))
    new = {"exposure": [10.0, 100.0], "z": [2.0, 3.0], "w": [1, 1]}
    assert_allclose(estimates(fit.predict(new)), rate * np.array([20, 300]), rtol=1e-6)
    simulated = fit.simulate(new, seed=1).draws.mean(["chain", "draw"])
    assert_allclose(simulated, rate * np.array([20, 300]), rtol=0.01)


def test_january_is_not_december():
    data = DATA.assign(y=np.sin(DATA["month"] * np.pi / 6) + DATA["y"] / 100)
    with pytest.raises(BgamError, match="period=12"):
        bgam.Model("y ~ s(month, bs='cc')", data)
    fit = bgam.Model("y ~ s(month, bs='cc', period=12)", data).fit("reml")
    assert_allclose(estimates(fit.predict({"month": [12, 1, 13]})), [0, 0.5, 0.5], atol=0.02)


def test_every_bin_of_a_cut_gets_its_own_curve_and_mean():
    bins = pd.cut(DATA["z"], 2)
    truth = np.where(bins.cat.codes, 5 - DATA["x"], DATA["x"] ** 2)
    data = DATA.assign(bin=bins, y=truth + DATA["y"] / 100)
    fit = bgam.Model("y ~ s(x, by=bin)", data).fit("reml")
    assert_allclose(estimates(fit.predict()), truth, atol=0.03)


def test_nuts_rescales_with_x_and_y():
    # So few rows leave the posterior to the priors, which must therefore follow the units.
    data = DATA.iloc[::6]
    curves = []
    for a, b in [(1.0, 1.0), (1e-12, 1e9)]:
        model = bgam.Model("y ~ s(x, k=5) + (x | g)", data.assign(x=data["x"] * a, y=data["y"] * b))
        curve = model.fit(seed=1, progressbar=False).curve("x", n=5).to_frame()
        curves.append(curve[["estimate", "lower", "upper"]].to_numpy() / b)
    assert_allclose(*curves, atol=0.15 * np.ptp(curves[0], axis=1).max())


@pytest.mark.parametrize("method", ["reml", "ml", "gcv", "nuts"])
def test_a_group_of_zeros_is_named_and_leaves_the_others_alone(method):
    data = DATA.assign(count=DATA["count"] * (DATA["g"] != "b"))
    with pytest.warns(BgamWarning, match="Separation in 'g'"):
        fit = bgam.Model("count ~ g", data, "poisson").fit(method, seed=1, progressbar=False)
    means = data.groupby("g")["count"].mean()
    assert_allclose(estimates(fit.curve("g")), means, atol=0.05 if method == "nuts" else 1e-5)
    assert np.isfinite(fit.coefficients).all(axis=None)


@pytest.mark.parametrize("method", ["reml", "ml"])
def test_separation_by_a_curve_is_named(method):
    data = DATA.assign(event=abs(DATA["x"] - 1.5) < 0.2)
    with pytest.warns(BgamWarning, match=r"Separation in 's\(x\)'"):
        bgam.Model("event ~ s(x)", data, "binomial").fit(method)


def test_a_population_curve_survives_an_sd_that_the_data_say_nothing_of():
    data = DATA.assign(grade=np.digitize(DATA["x"], [1.5]) + 1)
    with pytest.warns(BgamWarning, match="Separation"):
        fit = bgam.Model("grade ~ x + (1 | id)", data, "ordinal").fit("reml")
    assert_allclose(estimates(fit.curve("x", n=2)), [1, 2], atol=1e-6)
    assert fit.idata.posterior["tau"].max() < 20


def test_a_population_mean_holds_for_a_huge_sd():
    data = DATA.assign(event=DATA["count"] > 3)
    prior = bgam.Model("event ~ s(id, bs='re', tau=500)", data, "binomial").prior_fit(seed=1)
    intercept = prior.idata.posterior["beta"].to_numpy()[..., 0]
    population = prior.predict(data[:1], random="population").draws[..., 0]
    assert_allclose(population, special.ndtr(intercept / 500), atol=0.005)


def test_confounded_variances_warn_and_keep_the_intervals_in_scale():
    # A prior on either keeps both, and REML then ignores it.
    options = {
        "correlation": CompoundSymmetry("id"),
        "priors": {"rho": bgam.Prior("Uniform", lower=0, upper=1)},
    }
    model = bgam.Model("y ~ s(x) + (1 | id)", DATA, **options)
    with pytest.warns(BgamWarning, match=r"cannot settle 'tau\[\(1\|id\)\]'.*'rho'"):
        fit = model.fit("reml")
    alone = bgam.Model("y ~ s(x) + (1 | id)", DATA).fit("reml")
    assert_allclose(estimates(fit.curve("x")), estimates(alone.curve("x")), atol=1e-4)
    assert fit.predict().to_frame()["sd"].max() < DATA["y"].std()


def test_a_singular_correlation_warns():
    data = DATA[(DATA["visit"] < 3) & (DATA["id"] < "s03")]
    model = bgam.Model("y ~ x + z", data, correlation=Unstructured("visit", "id"))
    with pytest.warns(BgamWarning, match="singular"):
        model.fit("ml")


@pytest.mark.parametrize(("family", "inverse"), [("gaussian", np.positive), ("gamma", np.exp)])
def test_an_exact_fit_warns(family, inverse):
    with pytest.warns(BgamWarning, match="reproduces 'y' exactly"):
        fit = bgam.Model("y ~ x", DATA.assign(y=inverse(2 * DATA["x"])), family).fit("reml")
    assert_allclose(fit.coefficients["estimate"], [0, 2], atol=1e-8)


def test_impossible_simulated_means_warn():
    prior = bgam.Model("count ~ x", DATA, "poisson", "identity").prior_fit(seed=1)
    with pytest.warns(BgamWarning, match="impossible"):
        counts = prior.simulate(DATA[:2], seed=1).draws
    assert (np.isnan(counts) == (prior.predict(DATA[:2], scale="link").draws < 0)).all()
