"""Empirical Bayes lets the family's parameters vary with the coefficients."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bgam
from bgam.engines.empirical import extras

POLR = json.loads((Path(__file__).parents[1] / "reference/family_parameters.json").read_text())
ONE = {"x": [0.0]}


def mean_of(y, family, left="y", **columns):
    data = {"y": y, "x": np.zeros(len(y)), **columns}
    fit = bgam.Model(f"{left} ~ 1", data, family).fit("reml")
    return fit, fit.predict(ONE).to_frame().iloc[0]


def test_a_steep_ordinal_regression_has_the_errors_of_polr():
    fit = bgam.Model("y ~ x + g", POLR["data"], "ordinal").fit("ml")
    assert not fit.posterior.problems
    assert_allclose(fit.coefficients.sd[["x", "g"]], POLR["se"], rtol=0.01)
    wald = np.square(np.divide(POLR["estimate"], POLR["se"]))
    assert_allclose(fit.anova()["chi_square"], wald, rtol=0.02)
    sixth = fit.predict({"x": [0.15], "g": [0]}, scale="probability").to_frame().iloc[5]
    assert sixth.estimate == pytest.approx(POLR["sixth"], rel=0.01)
    assert sixth.sd == pytest.approx(POLR["sixth_se"], rel=0.1)


@pytest.mark.parametrize("right", ["x", "s(x, k=5)"])
def test_a_cutpoint_that_the_data_do_not_bound_warns(right):
    x = pd.read_csv(Path(__file__).parents[1] / "reference/parity_data/birthwt.csv")["lwt"]
    y = np.digitize(x + np.random.default_rng(2).normal(0, 0.5, len(x)), [110, 130, 160])
    with pytest.warns(bgam.BgamWarning, match="cannot settle.*gap"):
        bgam.Model(f"y ~ {right}", {"x": x, "y": y}, "ordinal").fit("reml")


def test_a_parameter_that_cannot_be_profiled_warns(monkeypatch):
    monkeypatch.setattr(extras, "_interval_end", lambda *_: None)
    y = np.random.default_rng(0).binomial(6, 0.5, 200)
    with pytest.warns(bgam.BgamWarning, match="cannot settle 'zi'"):
        fit = bgam.Model("y ~ 1", {"y": y}, "zero_inflated_poisson").fit("reml")
    assert not fit.posterior.extras


def test_shares_of_categories_have_binomial_errors():
    counts = np.array([90, 40, 6, 64, 100])
    data = {"y": np.arange(5), "w": counts, "x": np.zeros(5)}
    fit = bgam.Model("y ~ 1", data, "ordinal", weights="w").fit("reml")
    found, share = fit.predict(ONE, scale="probability").to_frame(), counts / 300
    assert_allclose(found.sd, np.sqrt(share * (1 - share) / 300), rtol=0.05)
    assert (found.lower > 0).all()


@pytest.mark.parametrize(("rate", "zi"), [(20, 0.4), (0.7, 0.3), (0.7, 0.0), (3, 0.0)])
@pytest.mark.parametrize("family", ["zero_inflated_poisson", "zero_inflated_negative_binomial"])
def test_a_zero_inflated_mean_has_the_error_of_an_average(family, rate, zi):
    rng = np.random.default_rng(3)
    y = rng.poisson(rate, 600) * (rng.random(600) >= zi)
    _, found = mean_of(y, family)
    assert_allclose(
        [found.lower, found.upper],
        y.mean() + stats.sem(y) * np.array([-1.96, 1.96]),
        atol=0.35 * stats.sem(y),
        rtol=0,
    )


def test_zi_at_its_bound_reaches_as_far_as_its_likelihood():
    # With no zeros at all the log-likelihood is n log(1 - zi).
    fit, _ = mean_of(np.random.default_rng(0).poisson(30, 100), "zero_inflated_poisson")
    limit = -np.expm1(-1.92 / 100)
    assert fit.hyperparameters.upper["zi"] == pytest.approx(limit, rel=0.07)
    draws = fit.posterior.hyper["zi"]
    assert draws.min() > 0
    assert np.quantile(draws, 0.95) == pytest.approx(limit, rel=0.1)


def test_counts_without_overdispersion_simulate_none_to_speak_of():
    fit, found = mean_of(np.random.default_rng(0).binomial(20, 0.25, 400), "negative_binomial")
    theta = fit.posterior.hyper["theta"]
    assert 20 < theta.min() < np.quantile(theta, 0.9) < 1e5
    assert found.sd == pytest.approx(np.sqrt(found.estimate / 400), rel=0.02)


def test_a_lognormal_mean_has_the_interval_of_the_exact_posterior():
    rng, n = np.random.default_rng(0), 60
    logs = rng.normal(0, 2, n)
    _, found = mean_of(np.exp(logs), "lognormal")
    variance = (n - 1) * logs.var(ddof=1) / rng.chisquare(n - 1, 200_000)
    exact = rng.normal(logs.mean(), np.sqrt(variance / n)) + variance / 2
    assert_allclose(
        np.log([found.lower, found.upper]), np.quantile(exact, [0.025, 0.975]), atol=0.06
    )


def test_a_censored_lognormal_mean_has_the_interval_of_a_grid_posterior():
    logs = np.random.default_rng(0).normal(0, 1, 1000)
    seen, status = logs[logs < -0.3], np.where(logs < -0.3, "none", "right")
    _, found = mean_of(np.exp(np.minimum(logs, -0.3)), "lognormal", "censored(y, s)", s=status)
    mu, sd = (a.ravel() for a in np.meshgrid(np.linspace(-0.4, 0.5, 90), np.linspace(0.7, 1.4, 90)))
    log = stats.norm.logpdf(seen[:, None], mu, sd).sum(axis=0)
    log += (1000 - len(seen)) * stats.norm.logsf(-0.3, mu, sd)
    weights = np.exp(log - log.max()) / sd
    exact = np.quantile(mu + sd**2 / 2, [0.025, 0.975], weights=weights, method="inverted_cdf")
    assert_allclose(np.log([found.lower, found.upper]), exact, atol=0.03)


@pytest.mark.parametrize("family", ["ordinal", "zero_inflated_poisson", "lognormal"])
def test_the_draws_survive_saving_and_can_be_turned_off(family, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(200), "id": np.arange(200) // 10})
    data["y"] = 1 + rng.binomial(3, 0.2 + 0.6 * data.x)
    model = bgam.Model("y ~ s(x, k=5) + (1 | id)", data, family)
    fit = model.fit("reml")
    fit.save(tmp_path / "fit.nc")
    curves = [each.curve("x", n=5).to_frame() for each in (fit, bgam.load(tmp_path / "fit.nc"))]
    assert_array_equal(*curves)
    plain = model.fit("reml", smoothing_uncertainty=False).posterior
    assert not plain.extras and not plain.drawn_keys


@pytest.mark.parametrize("shape", [0.1, 0.3, 2.0])
def test_a_gamma_shape_has_the_interval_of_its_likelihood(shape, tmp_path):
    y = np.random.default_rng(5).gamma(shape, 1 / shape, 500)
    bgam.Model("y ~ 1", {"y": y}, "gamma").fit("ml").save(tmp_path / "fit.nc")
    fit = bgam.load(tmp_path / "fit.nc")
    best, pearson = stats.gamma.fit(y, floc=0)[0], y.mean() ** 2 / y.var(ddof=1)
    reach = np.exp(1.96 * (500 * best * (best * special.polygamma(1, best) - 1)) ** -0.5)
    found = fit.hyperparameters.loc["shape", ["lower", "estimate", "upper"]]
    assert_allclose(found, [best / reach, best, best * reach], rtol=1e-3)
    plain = bgam.Model("y ~ 1", {"y": y}, "gamma", like="mgcv").fit("ml")
    assert plain.hyperparameters.loc["shape", "estimate"] == pytest.approx(pearson, rel=1e-3)
    assert np.median(fit.posterior.hyper["shape"]) == pytest.approx(best, rel=0.005)
