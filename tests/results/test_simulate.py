"""New observations, serial correlation and forecasts, against dense normal theory."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws

import bgam
from bgam import BgamError, BgamWarning
from bgam.correlation import ARMA
from bgam.posterior import SampledPosterior

AR1 = ARMA(time="visit", group="id")


@cache
def serial_data():
    rng = np.random.default_rng(3)
    lags = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
    errors = rng.multivariate_normal(np.zeros(8), 0.6**lags, 24).ravel()
    return panel().assign(y=2 * panel().y + errors)


@cache
def serial_fit():
    model = bgam.Model("y ~ s(x, k=5) + (1 + x | id)", serial_data(), correlation=AR1)
    return model.fit("reml", smoothing_uncertainty=False)


def test_simulated_counts_have_the_familys_mean_and_variance():
    fit = fitted("count ~ s(x, k=5) + offset(log(exposure)) + (1 | id)", family="poisson")
    rows = panel().iloc[:30]
    simulated = fit.simulate(rows, seed=1)
    draws, mean = matrix(simulated), matrix(fit.predict(rows))
    assert (draws == draws.round()).all()
    z = (draws - mean) / np.sqrt(mean)
    assert abs(z.mean()) < 0.01 and abs(z.var() - 1) < 0.02
    assert_allclose(simulated.to_frame().sd, draws.std(axis=0, ddof=1))
    assert (matrix(fit.simulate(rows, seed=1)) == draws).all()
    assert (matrix(fit.simulate(rows, seed=2)) != draws).any()


def test_trials_and_weights_come_from_the_new_rows():
    rows = panel().iloc[:2].assign(hits=[1, 0], misses=[0, 4], exposure=[1, 100])
    shares = matrix(fitted("cbind(hits, misses) ~ x", family="binomial").simulate(rows))
    assert set(shares[:, 0]) == {0, 1} and set(shares[:, 1]) == {0, 0.25, 0.5, 0.75, 1}
    fit = bgam.Model("y ~ x", panel(), weights="exposure").fit("reml")
    noise = (matrix(fit.simulate(rows)) - matrix(fit.predict(rows))).std(axis=0)
    assert_allclose(noise, fit.posterior.point["sigma"] / np.array([1, 10]), rtol=0.04)


def test_new_rows_need_their_trials_but_not_their_successes():
    fit = fitted("cbind(hits, trials - hits) ~ x", family="binomial")
    shares = matrix(fit.simulate(panel()[["x"]].iloc[:2].assign(trials=[1, 4])))
    assert set(shares[:, 0]) == {0, 1} and set(shares[:, 1]) == {0, 0.25, 0.5, 0.75, 1}


def test_simulation_keeps_serial_correlation_at_real_lags():
    fit = serial_fit()
    rows = serial_data().iloc[[5, 8, 0, 1]]
    noise = matrix(fit.simulate(rows)) - matrix(fit.predict(rows))
    phi = float(np.ravel(fit.specification.report(fit.posterior.point)["phi"][1])[0])
    visit, subject = rows.visit.to_numpy(), rows.id.to_numpy()
    expected = phi ** np.abs(visit[:, None] - visit) * (subject[:, None] == subject)
    assert phi > 0.2
    assert_allclose(np.corrcoef(noise.T), expected, atol=0.04)


@pytest.mark.parametrize("seen", [False, True])
def test_forecast_is_the_conditional_normal(seen):
    fit = serial_fit()
    rows = serial_data().iloc[:16].assign(id=lambda d: d.id + (0 if seen else 500))
    is_past = rows.visit.isin([0, 1, 2, 4]).to_numpy()
    past, later = rows[is_past], rows[~is_past].drop(columns="y")
    report = fit.specification.report(fit.posterior.point)
    phi, sigma = np.ravel(report["phi"][1])[0], report["sigma"][1]
    (a, b), rho = report["tau"][1][1:], report["corr"][1][0]
    visit, subject, x = (rows[name].to_numpy() for name in ("visit", "id", "x"))
    covariance = sigma**2 * phi ** np.abs(visit[:, None] - visit)
    if not seen:
        covariance += a**2 + rho * a * b * (x[:, None] + x) + b**2 * np.outer(x, x)
    covariance *= subject[:, None] == subject
    across = covariance[np.ix_(~is_past, is_past)]
    gain = across @ np.linalg.inv(covariance[np.ix_(is_past, is_past)])
    base = fit.predict(rows, random="fitted" if seen else "typical")

    def conditional(mean):
        return mean[..., ~is_past] + (past.y.to_numpy() - mean[..., is_past]) @ gain.T

    forecast = fit.predict(later, history=past.iloc[::-1]).to_frame()
    assert_allclose(forecast.estimate, conditional(base.to_frame().estimate.to_numpy()), rtol=1e-8)
    noise = matrix(fit.simulate(later, history=past)) - conditional(matrix(base))
    expected = covariance[np.ix_(~is_past, ~is_past)] - gain @ across.T
    assert_allclose(np.cov(noise.T), expected, atol=0.06 * expected.max())


def test_forecast_with_parameters_that_vary_by_draw():
    fit = with_draws(fitted("y ~ x + (1 | id)"), 1000)
    past, later = panel().iloc[:3].assign(id=99), panel().iloc[[3]].assign(id=99)
    tau, sigma = fit.posterior.hyper["tau[(1|id)]"], fit.posterior.hyper["sigma"]
    residual = (past.y.to_numpy() - matrix(fit.predict(past, random="typical"))).mean(axis=1)
    shrink = tau**2 / (tau**2 + sigma**2 / 3)
    effect = matrix(fit.predict(later, history=past)) - matrix(fit.predict(later, random="typical"))
    z = (effect[:, 0] - shrink * residual) / np.sqrt(shrink * sigma**2 / 3)
    assert abs(z.mean()) < 0.12 and abs(z.std() - 1) < 0.08


def test_forecasts_that_cannot_be_made():
    past, later = panel().iloc[:3], panel().iloc[3:5]
    with pytest.raises(BgamError, match="gaussian"):
        fitted("count ~ x + (1 | id)", family="poisson").predict(later, history=past)
    with pytest.raises(BgamError, match="'99'"):
        serial_fit().predict(later.assign(id=99), history=past)
    with pytest.raises(BgamError, match="history lacks the column 'y'"):
        serial_fit().predict(later, history=past.drop(columns="y"))
    with pytest.warns(BgamWarning, match="changes nothing"):
        fitted("y ~ x + (1 | id)").predict(later, history=past)


def test_a_latent_process_is_kept_continued_drawn_or_integrated():
    data, count, sd, phi = panel(), 600, 0.7, 0.8
    spec = bgam.Model("count ~ 1", data, "poisson", correlation=AR1).specification
    latent = np.random.default_rng(1).normal(0, sd, (count, len(data)))
    hyper = {p.key: np.full(count, sd if p.key == "latent_sd" else phi) for p in spec.parameters}
    beta = np.zeros((count, 1))
    posterior = SampledPosterior(method="nuts", chains=1, beta=beta, hyper=hyper, latent=latent)
    fit = bgam.Fit(spec, posterior)
    assert_allclose(matrix(fit.predict(data.iloc[[9, 2]], scale="link")), latent[:, [9, 2]])
    assert_allclose(matrix(fit.predict(data.iloc[:1], random="population")), np.exp(sd**2 / 2))
    ahead = pd.DataFrame({"id": [0, 0], "visit": [9, 7]})
    eta = matrix(fit.predict(ahead, scale="link"))
    assert_allclose(eta[:, 1], latent[:, 7])
    step = eta[:, 0] - phi**2 * latent[:, 7]
    assert_allclose(step.std(), sd * np.sqrt(1 - phi**4), rtol=0.1)
    new = matrix(fit.predict(ahead, scale="link", random="new"))
    assert_allclose(np.cov(new.T), sd**2 * phi ** np.array([[0, 2], [2, 0]]), atol=0.09)
    with pytest.raises(BgamError, match="'77'"):
        fit.predict(ahead.assign(id=77))
