"""Random effects that few rows inform, against quadrature in lme4 and here."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bgam
from bgam.engines.empirical import integration
from bgam.engines.empirical.restriction import Restriction

REFERENCE = Path(__file__).parents[1] / "reference"
LME4 = json.loads((REFERENCE / "quadrature.json").read_text())
TOENAIL = pd.read_csv(REFERENCE / "parity_data" / "toenail.csv")
TOENAIL["outcome"] = 1 * (TOENAIL["outcome"] == "none or mild")
FORMULA = "outcome ~ treatment * time + (1 | patientID)"
GRID = np.linspace(-6, 6, 121)


@cache
def toenail(method, like=None):
    return bgam.Model(FORMULA, TOENAIL, "binomial", like=like).fit(method)


def test_ml_is_quadrature_on_the_toenail_trial():
    fit = toenail("ml")
    assert_allclose(fit.coefficients["estimate"][:4], LME4["estimate"], atol=0.01)
    assert_allclose(fit.coefficients["sd"][:4], LME4["se"], rtol=0.02)
    assert fit.hyperparameters["estimate"].iloc[0] == pytest.approx(LME4["tau"], rel=0.005)
    assert fit.marginal_loglik == pytest.approx(LME4["loglik"], abs=0.05)


def test_reml_is_close_to_it_and_mgcv_s_fit_is_not():
    for like, low, high in ((None, 0, 0.15), ("mgcv", 1.5, 2)):
        gaps = (toenail("reml", like).coefficients["estimate"][:4] - LME4["estimate"]) / LME4["se"]
        assert low < gaps.abs().max() < high


def test_subjects_get_their_means_and_sds_and_the_population_its_rate():
    fit = toenail("ml")
    effects = GRID * fit.hyperparameters["estimate"].iloc[0]
    eta = fit.predict(scale="link", random="typical").to_frame()["estimate"].to_numpy()
    logs = stats.bernoulli.logpmf(TOENAIL[["outcome"]], special.expit(eta[:, None] + effects))
    totals = pd.DataFrame(logs).groupby(TOENAIL["patientID"]).sum().to_numpy()
    weights = special.softmax(totals - GRID**2 / 2, axis=1)
    mean, found = weights @ effects, fit.coefficients[4:]
    assert_allclose(found["estimate"], mean, atol=0.03)
    # Ours allow for the other unknowns too.
    ratios = found["sd"] / np.sqrt(weights @ effects**2 - mean**2)
    assert 0.97 < ratios.min() < ratios.max() < 1.3
    rate = fit.predict(random="population").to_frame()["estimate"].mean()
    assert rate == pytest.approx(TOENAIL["outcome"].mean(), abs=0.015)
    assert fit.loglik == pytest.approx(
        stats.bernoulli.logpmf(
            TOENAIL["outcome"], special.expit(fit.predict(scale="link").to_frame()["estimate"])
        ).sum()
    )


def ordinal(y, eta, gap):
    cuts = np.array([-np.inf, 0, np.exp(gap), np.inf])
    return np.log(special.expit(cuts[y] - eta) - special.expit(cuts[y - 1] - eta) + 1e-300)


def inflated(y, eta, z):
    counted = special.log_expit(-z) + stats.poisson.logpmf(y, np.exp(eta))
    return np.where(y == 0, np.logaddexp(special.log_expit(z), counted), counted)


def censored(y, eta, z):
    return np.where(y > 0, stats.norm.logpdf(y, eta, np.exp(z)), special.log_ndtr(-eta / np.exp(z)))


# How to draw a response, and its log density given one more parameter.
FAMILIES = {
    "negative_binomial": (
        lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(1.0, size=len(eta))),
        lambda y, eta, z: stats.nbinom.logpmf(y, np.exp(z), special.expit(z - eta)),
    ),
    "zero_inflated_poisson": (
        lambda rng, eta: rng.poisson(np.exp(eta)) * (rng.random(len(eta)) > 0.3),
        inflated,
    ),
    "ordinal": (lambda rng, eta: 1 + np.digitize(rng.logistic(eta), [0, 1]), ordinal),
    "gamma": (
        lambda rng, eta: rng.gamma(0.5, 2 * np.exp(eta)),
        lambda y, eta, z: stats.gamma.logpdf(y, np.exp(z), scale=np.exp(eta - z)),
    ),
    "gaussian": (lambda rng, eta: np.maximum(rng.normal(eta), 0), censored),
}


def visits(seed, subjects, rows, sd):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"id": np.arange(subjects * rows) // rows})
    data["x"] = rng.normal(size=len(data))
    return rng, data, (0.7 * data["x"] - 0.5 + rng.normal(0, sd, subjects)[data["id"]]).to_numpy()


def maximum(loglik, start):
    best = optimize.minimize(lambda p: -loglik(p), start, method="L-BFGS-B")
    return best.x, -best.fun


@pytest.mark.parametrize("family", FAMILIES)
def test_ml_maximises_the_integral_over_a_grid(family):
    (draw, density), (rng, data, eta) = FAMILIES[family], visits(1, 80, 3, 1.3)
    data["y"] = y = draw(rng, eta)
    data["status"] = np.where(y > 0, "none", "left")
    left = "censored(y, status)" if family == "gaussian" else "y"
    fit = bgam.Model(f"{left} ~ x + (1 | id)", data, family).fit("ml")
    grid = np.linspace(-5, 5, 201 if family == "zero_inflated_poisson" else 61)

    def loglik(p):
        logs = density(y[:, None], p[0] + p[1] * data[["x"]].to_numpy() + p[2] * grid, p[3])
        totals = logs.reshape(80, 3, -1).sum(axis=1) + special.log_softmax(-(grid**2) / 2)
        return special.logsumexp(totals, axis=1).sum()

    (_, slope, tau, _), top = maximum(loglik, [-0.5, 0.7, 1.3, 0.0])
    assert fit.coefficients.loc["x", "estimate"] == pytest.approx(slope, abs=0.003)
    assert fit.hyperparameters["estimate"].iloc[0] == pytest.approx(tau, rel=0.005)
    assert fit.marginal_loglik == pytest.approx(top, abs=0.05)


def test_random_slopes_are_near_quadrature_over_both_effects():
    rng, data, eta = visits(2, 120, 6, 2.0)
    eta = eta + rng.normal(size=120)[data["id"]] * data["x"].to_numpy()
    data["y"] = 1 * (rng.logistic(eta) > 0)
    fit = bgam.Model("y ~ x + (1 + x || id)", data, "binomial").fit("ml")
    nodes, masses = hermegauss(21)
    u, v = (each.ravel() for each in np.meshgrid(nodes, nodes))
    x, signs = data[["x"]].to_numpy(), 2 * data[["y"]].to_numpy() - 1

    def loglik(p):
        logs = special.log_expit(signs * (p[0] + p[2] * u + (p[1] + p[3] * v) * x))
        shares = np.outer(masses, masses).ravel() / (2 * np.pi)
        return np.log(np.exp(logs.reshape(120, 6, -1).sum(axis=1)) @ shares).sum()

    found = pd.concat([fit.coefficients[:2], fit.hyperparameters[:2]])
    gaps = (found["estimate"] - maximum(loglik, found["estimate"])[0]) / found["sd"]
    assert gaps.abs().max() < 0.2


@pytest.mark.filterwarnings("ignore:Importance sampling")
def test_crossed_effects_and_a_smooth_agree_with_the_sampler():
    rng, data, eta = visits(3, 150, 4, 2.0)
    data["item"], data["z"] = rng.integers(0, 30, len(data)), rng.random(len(data))
    eta = eta + rng.normal(size=30)[data["item"]] + np.sin(6 * data["z"])
    data["y"] = 1 * (rng.logistic(eta) > 0)
    model = bgam.Model("y ~ x + s(z, k=6) + (1 | id) + (1 | item)", data, "binomial")
    fits = model.fit("reml"), model.fit(seed=1, chains=2, cores=1, progressbar=False)
    names = ["Intercept", "x", "tau[(1|id)]"]
    found, sampled = (pd.concat([f.coefficients, f.hyperparameters]).loc[names] for f in fits)
    assert ((found["estimate"] - sampled["estimate"]) / sampled["sd"]).abs().max() < 0.35
    assert_allclose(found["sd"], sampled["sd"], rtol=0.15)
    assert fits[0].linearity()["p_value"].iloc[0] < 0.05
    # Normal draws of skewed effects cost 5.6 on average over seeds, give or take 0.7.
    approximate, exact = (fit.loo() for fit in fits)
    assert exact.elpd - approximate.elpd == pytest.approx(5.6, abs=2.5)


def test_trials_weights_and_single_rows_give_one_answer():
    rng, data, eta = visits(4, 60, 2, 2.5)
    data["k"] = rng.binomial(3, special.expit(eta))
    weighted = pd.concat([data.assign(y=1, w=data["k"]), data.assign(y=0, w=3 - data["k"])])
    weighted = weighted[weighted["w"] > 0].reset_index(drop=True)
    single, *others = (
        bgam.Model(f"{left} ~ x + (1 | id)", rows, "binomial", weights=weights).fit("reml")
        for left, rows, weights in (
            ("y", weighted.loc[weighted.index.repeat(weighted["w"])], None),
            ("y", weighted, "w"),
            ("cbind(k, 3 - k)", data, None),
        )
    )
    for fit in others:
        assert_allclose(fit.coefficients, single.coefficients, atol=2e-3)
    orders = np.log(special.comb(3, data["k"])).sum()
    assert others[1].marginal_loglik == pytest.approx(single.marginal_loglik + orders, abs=1e-3)


def test_many_rows_a_level_need_no_search(monkeypatch):
    rng, data, eta = visits(5, 20, 300, 0.5)
    data["y"] = rng.poisson(np.exp(eta))
    monkeypatch.delattr(integration, "PropagatedCriterion")
    fits = [
        bgam.Model("y ~ x + (1 | id)", data, "poisson", like=like).fit("reml")
        for like in (None, "mgcv")
    ]
    assert_allclose(*(fit.hyperparameters["estimate"] for fit in fits))
    # The mean of a log rate is less than its mode by half its variance.
    mean, mode = (fit.predict(scale="link").to_frame()["estimate"] for fit in fits)
    assert np.exp(mode) @ (mode - mean) == pytest.approx(20 / 2, rel=0.1)


def test_a_separated_level_leaves_the_others_corrected():
    data = TOENAIL.assign(rare=(TOENAIL["outcome"] == 1) & (TOENAIL.index % 300 == 10))
    with pytest.warns(bgam.BgamWarning, match="Separation in 'rare'"):
        fit = bgam.Model(f"{FORMULA} + rare", data, "binomial").fit("reml")
    assert fit.coefficients["estimate"].iloc[0] == pytest.approx(LME4["estimate"][0], abs=0.1)


def test_sites_that_never_settle_are_reported(monkeypatch):
    monkeypatch.setattr("bgam.engines.empirical.propagation.MOST_SWEEPS", 1)
    with pytest.warns(bgam.BgamWarning, match="could not be integrated out"):
        bgam.Model(FORMULA, TOENAIL, "binomial").fit("reml")


@pytest.mark.parametrize(
    ("family", "formula"), [("zero_inflated_poisson", "zi ~ 1"), ("negative_binomial", "theta ~ x")]
)
def test_a_formula_whose_parameter_runs_off_leaves_the_mean_corrected(family, formula):
    rng, data, eta = visits(6, 100, 4, 1.5)
    # These vary less than Poisson counts, so both families are at their Poisson limit.
    data["y"] = np.floor(np.exp(eta - 1) + rng.random(len(data)))
    plain = bgam.Model("y ~ x + (1 | id)", data, "poisson").fit("reml").coefficients[:2]
    with pytest.warns(bgam.BgamWarning, match="Separation"):
        fit = bgam.Model(["y ~ x + (1 | id)", formula], data, family).fit("reml")
    gaps = (fit.coefficients["estimate"][:2] - plain["estimate"]) / plain["sd"]
    assert gaps.abs().max() < 0.15


def pairs(seed, subjects, covariates):
    """Simulate two binary outcomes for each subject, with an SD of 1.5 and a slope of 1."""
    rng, ids = np.random.default_rng([seed, subjects]), np.repeat(np.arange(subjects), 2)
    x = rng.normal(size=(len(ids), covariates))
    x[:, 1::2] = rng.normal(size=(subjects, covariates // 2))[ids]
    y = rng.logistic(x[:, 0] + rng.normal(0, 1.5, subjects)[ids]) > 0
    data = pd.DataFrame(x).add_prefix("x")
    return bgam.Model(f"y ~ {' + '.join(data)} + (1 | id)", data.assign(y=y, id=ids), "binomial")


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_many_fixed_effects_do_not_inflate_reml_s_sd_and_slopes():
    fits = [pairs(seed, 60, 6).fit("reml") for seed in range(30)]
    sds = [fit.hyperparameters["estimate"].iloc[0] for fit in fits]
    slopes = [fit.coefficients["estimate"]["x0"] for fit in fits]
    assert np.median(sds) == pytest.approx(1.5, rel=0.25)
    assert np.median(slopes) == pytest.approx(1.0, rel=0.25)


def test_two_rows_for_each_of_few_subjects_leave_the_sd_and_the_slope_in_scale():
    # By quadrature the likelihood of several of these rises for ever with the SD.
    fits = [pairs(seed, 20, 1).fit("reml") for seed in range(40)]
    sds = np.array([fit.hyperparameters["estimate"].iloc[0] for fit in fits])
    slopes = pd.DataFrame([fit.coefficients.loc["x0"] for fit in fits])
    assert np.median(sds) == pytest.approx(1.5, rel=0.25)
    assert sds.max() < 6
    assert slopes["estimate"].max() < 5
    assert ((slopes["lower"] < 1) & (slopes["upper"] > 1)).mean() >= 0.9


def test_one_sweep_does_for_many_subjects_with_many_rows(monkeypatch):
    rng, data, eta = visits(1, 600, 30, 0.5)
    given = "y ~ x + (1 | id)", data.assign(y=rng.poisson(np.exp(eta))), "poisson"
    model = bgam.Model(*given)
    with monkeypatch.context() as patch:
        patch.setattr(integration, "propagated", None)
        quick = model.fit("reml")
    laplace = bgam.Model(*given, like="mgcv").fit("reml")
    monkeypatch.setattr(integration, "SLIGHT", 0.0)
    fits = quick, model.fit("reml"), laplace
    found, full, joint = (pd.concat([f.coefficients[:2], f.hyperparameters[:1]]) for f in fits)
    assert ((joint["estimate"] - full["estimate"]) / full["sd"]).abs().max() > 0.5
    assert ((found["estimate"] - full["estimate"]) / full["sd"]).abs().max() < 0.1
    assert_allclose(found["sd"], full["sd"], rtol=0.02)


def test_the_restriction_s_derivatives_are_those_of_its_value():
    spec = pairs(1, 60, 6).fit("ml").specification
    anchor = integration._anchor(spec, "reml")
    restriction = Restriction(anchor.criterion.model, anchor.state)
    weights = anchor.state.weights / 2
    h = weights[0] / 1000
    low, middle, high = (restriction.value(weights + np.array([s, 0])) for s in (-h, 0, h))
    first, second = restriction.derivatives(weights)
    assert 0.05 < restriction.shares[0] < 0.6
    assert first[0] == pytest.approx((high - low) / (2 * h), rel=1e-4)
    assert second[0, 0] == pytest.approx((high - 2 * middle + low) / h**2, rel=1e-3)


def test_a_random_slope_s_units_do_not_change_a_binary_fit():
    rng = np.random.default_rng(2)
    subject, t = np.repeat(np.arange(60), 4), rng.normal(size=240)
    intercept, slope = 1 + rng.normal(0, 2, (2, 60))[:, subject]
    y = 1 * (rng.logistic(size=240) < intercept + slope * t)
    found = []
    for unit in (1.0, 1e3, 1e-3):
        data = {"y": y, "id": subject, "t": t * unit}
        fit = bgam.Model("y ~ t + (1 | id) + (0 + t | id)", data, "binomial").fit("reml")
        sds = fit.hyperparameters["estimate"]
        found.append([sds["tau[(1|id)]"], sds["tau[(0+t|id)]"] * unit])
    np.testing.assert_allclose(found[1:], [found[0]] * 2, rtol=1e-4)


def test_taking_the_rows_in_blocks_changes_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    subject, x = np.repeat(np.arange(50), 3), rng.normal(size=150)
    mean = np.exp(x + rng.normal(0, 1.2, 50)[subject])
    data = {"y": rng.negative_binomial(3, 3 / (3 + mean)), "x": x, "id": subject}
    model = bgam.Model("y ~ x + (1 | id)", data, "negative_binomial")
    whole = model.fit("reml")
    monkeypatch.setattr("bgam.engines.empirical.tilting.ROWS", 64)
    pd.testing.assert_frame_equal(model.fit("reml").hyperparameters, whole.hyperparameters)
