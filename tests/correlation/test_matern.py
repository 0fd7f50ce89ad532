"""Whole fits with Matern errors, against dense matrices built from SciPy's Bessel function."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bgam
from bgam.comparison.nesting import _errors_nested
from bgam.correlation import Exponential, Matern


def covariance(data, nu, sigma, length, nugget):
    time, subject = data.t.to_numpy(), data.id.to_numpy()
    z = np.maximum(np.sqrt(2 * nu) * np.abs(time[:, None] - time) / length, 1e-30)
    matrix = (1 - nugget) * 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)
    return sigma**2 * (matrix * (subject[:, None] == subject) + nugget * np.eye(len(data)))


def simulated():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(150) % 15, "t": rng.uniform(0, 10, 150)})
    data["x"] = rng.normal(size=150)
    root = np.linalg.cholesky(covariance(data, 1.5, 1.0, 2.0, 0.15))
    return data.assign(y=1 + 0.5 * data.x + root @ rng.normal(size=150))


DATA = simulated()
NAMES = ["sigma", "range", "nugget"]


def model(nu=1.5, nugget=True):
    return bgam.Model("y ~ x", DATA, correlation=Matern("t", "id", nu=nu, nugget=nugget))


@cache
def fitted(nu=1.5):
    return model(nu).fit("reml")


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
@pytest.mark.parametrize("method", ["ml", "reml"])
def test_the_fit_maximises_the_dense_likelihood(nu, method):
    x = np.column_stack([np.ones(len(DATA)), DATA.x])

    def loss(free):
        matrix = covariance(DATA, nu, *np.exp(free[:2]), special.expit(free[2]))
        weighted = np.linalg.solve(matrix, x).T
        mean = x @ np.linalg.solve(weighted @ x, weighted @ DATA.y)
        restriction = np.linalg.slogdet(weighted @ x)[1] / 2 * (method == "reml")
        return restriction - stats.multivariate_normal(mean, matrix).logpdf(DATA.y)

    best, fit = optimize.minimize(loss, [0, 0.7, -2], method="L-BFGS-B"), model(nu).fit(method)
    expected = [*np.exp(best.x[:2]), special.expit(best.x[2])]
    assert_allclose(fit.hyperparameters.estimate[NAMES], expected, rtol=2e-3, atol=1e-4)
    if method == "ml":
        assert_allclose(fit.loglik, -best.fun, atol=1e-4)


@pytest.mark.parametrize("nugget", [False, True])
def test_one_half_is_exponential(nugget):
    ours = model(0.5, nugget).fit("reml")
    other = bgam.Model("y ~ x", DATA, correlation=Exponential("t", "id", nugget=nugget)).fit("reml")
    assert_allclose(ours.hyperparameters.estimate, other.hyperparameters.estimate, rtol=1e-5)
    assert_allclose(ours.coefficients, other.coefficients, rtol=1e-5)


def test_nuts_agrees_with_reml():
    sampled = model().fit(draws=400, chains=2, seed=1, progressbar=False).hyperparameters
    assert (abs(sampled.estimate - fitted().hyperparameters.estimate) < sampled.sd).all()


def test_a_saved_fit_forecasts_by_kriging(tmp_path):
    fitted(2.5).save(tmp_path / "fit.nc")
    fit, known = bgam.load(tmp_path / "fit.nc"), (DATA.t < 8).to_numpy()
    matrix = covariance(DATA, 2.5, *fit.hyperparameters.estimate[NAMES])
    mean = fit.predict().to_frame().estimate.to_numpy()
    weights = np.linalg.solve(matrix[np.ix_(known, known)], (DATA.y - mean)[known])
    before, after = (
        each.predict(DATA[~known], history=DATA[known], seed=1).to_frame().estimate
        for each in (fitted(2.5), fit)
    )
    assert_allclose(after, before)
    assert_allclose(after, mean[~known] + matrix[np.ix_(~known, known)] @ weights, atol=0.08)


def test_simulated_errors_have_the_correlation():
    rows, fit = pd.DataFrame({"id": 0, "t": [0, 0.5, 2, 6], "x": 0.0}), fitted()
    expected = covariance(rows, 1.5, 1.0, *fit.hyperparameters.estimate[NAMES[1:]])
    draws = fit.simulate(rows, seed=1).draws.to_numpy().reshape(-1, len(rows))
    assert_allclose(np.corrcoef(draws.T), expected, atol=0.07)


def test_only_the_same_smoothness_is_nested():
    assert _errors_nested(Matern("t", "id"), Matern("t", ["id"], nugget=True))
    assert not _errors_nested(Matern("t", "id", nu=2.5), Matern("t", "id", nugget=True))


@pytest.mark.parametrize("nu", [1, "1.5", [1.5], np.nan])
def test_another_smoothness_is_refused(nu):
    with pytest.raises(bgam.BgamError, match=r"Give 0\.5, 1\.5 or 2\.5"):
        Matern("t", nu=nu)
