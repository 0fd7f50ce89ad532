"""Residuals and scores of rows that a fit has not seen."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bgam
from bgam.correlation import ARMA


@cache
def rows(seed=0, subjects=40):
    rng = np.random.default_rng(seed)
    n = 5 * subjects
    data = pd.DataFrame({"id": np.arange(n) // 5 + 1000 * seed, "t": np.arange(n) % 5})
    data["x"], data["w"] = np.r_[0, 1, rng.uniform(size=n - 2)], rng.integers(1, 9, n)
    eta = np.sin(4 * data["x"]) + np.repeat(rng.normal(0, 0.6, subjects), 5)
    data["y"] = eta + rng.normal(0, 0.5, n)
    data["count"], data["size"] = rng.poisson(np.exp(2 + eta)), rng.gamma(20, np.exp(eta) / 20)
    data["k"] = rng.binomial(data["w"], 1 / (1 + np.exp(-eta)))
    data["share"], data["grade"] = data["k"] / data["w"], np.digitize(data["y"], [-0.3, 0.5, 1])
    data["status"], data["seen"] = np.where(data["y"] > 1, "right", "none"), data["y"].clip(None, 1)
    return data


MODELS = {
    "gaussian": ("y ~ s(x) + (1 | id)", {"weights": "w"}),
    "poisson": ("count ~ s(x) + (1 | id)", {"family": "poisson"}),
    "gamma": ("size ~ s(x) + (1 | id)", {"family": "gamma"}),
    "share": ("share ~ s(x) + (1 | id)", {"family": "binomial", "weights": "w"}),
    "ordinal": ("grade ~ s(x) + (1 | id)", {"family": "ordinal"}),
    "censored": ("censored(seen, status) ~ s(x) + (1 | id)", {}),
    "sigma": (["y ~ s(x) + (1 | id)", "sigma ~ x"], {}),
    "serial": ("y ~ s(x)", {"correlation": ARMA("t", "id")}),
}


@cache
def fitted(case):
    formula, options = MODELS[case]
    return bgam.Model(formula, rows(), **options).fit("reml")


@pytest.mark.parametrize("case", MODELS)
def test_the_models_own_rows_get_their_own_residuals(case):
    fit = fitted(case)
    for kind in ("quantile", "whitened", "deviance", "pearson", "response"):
        pd.testing.assert_series_equal(fit.residuals(kind, newdata=rows()), fit.residuals(kind))
    # One row has no spread, one category and perhaps only a censored value.
    for row in (rows()["y"].idxmax(), 0):
        one = fit.residuals("response", newdata=rows().loc[[row]])
        assert one[row] == pytest.approx(fit.residuals("response")[row])


@pytest.mark.parametrize("case", list(MODELS)[1:])
def test_new_subjects_have_standard_normal_z_scores(case):
    z = fitted(case).residuals(newdata=rows(1, 600))
    assert abs(z.mean()) < 0.3 and 0.8 < z.std() < 1.2
    pd.testing.assert_series_equal(
        z, fitted(case).residuals(newdata=rows(1, 600).drop(columns="id"))
    )


def test_a_normal_score_is_students_predictive_density():
    data, new = rows()[:12], rows(1)[2:8].query("0.05 < x < 0.9")
    x, ahead = (np.column_stack([np.ones(len(d)), d["x"]]) for d in (data, new))
    beta, squares = np.linalg.lstsq(x, data["y"])[:2]
    variance = squares / 10 * (1 + np.vecdot(ahead @ np.linalg.inv(x.T @ x), ahead))
    wanted = stats.t.logpdf(new["y"], 10, ahead @ beta, np.sqrt(variance))
    np.testing.assert_allclose(bgam.Model("y ~ x", data).fit("reml").score(new), wanted, atol=0.03)


def test_a_new_subject_is_integrated_out():
    model = bgam.Model("count ~ x + (1 | id)", rows(), "poisson")
    fit = model.fit(draws=10, chains=1, seed=1, progressbar=False)
    new = pd.DataFrame({"x": 0.5, "id": [-1, -1, 0], "count": [2, 60, 9]})
    beta, tau = fit.posterior.beta, fit.posterior.hyper["tau[(1|id)]"]
    eta = beta[:, 0] + 0.5 * beta[:, 1]

    def mixed(function, count, eta, tau):
        def integrand(u):
            return function(count, np.exp(eta + tau * u)) * stats.norm.pdf(u)

        return integrate.quad_vec(integrand, -9, 9)[0]

    wanted = [mixed(stats.poisson.pmf, count, eta, tau).mean() for count in (2, 60)]
    wanted.append(stats.poisson.pmf(9, np.exp(eta + beta[:, 2])).mean())
    np.testing.assert_allclose(fit.score(new), np.log(wanted), atol=1e-4)
    ends = mixed(stats.poisson.cdf, np.array([59, 60]), eta.mean(), np.median(tau))
    assert ends[0] < stats.norm.cdf(fit.residuals(newdata=new)[1]) < ends[1]


def test_a_normal_response_adds_the_subjects_variance():
    fit, new = fitted("gaussian"), rows(1)[:20]
    tau, sigma = fit.hyperparameters["estimate"][["tau[(1|id)]", "sigma"]]
    mean, sd = fit.predict(new, random="typical").to_frame()[["estimate", "sd"]].T.to_numpy()
    spread = np.sqrt(tau**2 + sigma**2 / new["w"])
    np.testing.assert_allclose(fit.residuals(newdata=new), (new["y"] - mean) / spread)
    wanted = stats.norm.logpdf(new["y"], mean, np.hypot(spread, sd))
    np.testing.assert_allclose(fit.score(new), wanted, atol=0.1)


def test_incomplete_rows_get_nan_and_bad_rows_are_refused():
    fit, new = fitted("poisson"), rows(1)[:3].assign(x=[0.2, np.nan, 0.4]).set_axis(list("abc"))
    assert fit.score(new).isna().to_dict() == {"a": False, "b": True, "c": False}
    for call, message in [
        (lambda: fit.score(new.drop(columns="count")), "lacks the column 'count'"),
        (lambda: fit.score(new.assign(count=-1)), "count"),
        (lambda: fit.score(new[1:2]), "no row with all"),
        (lambda: fit.residuals("pearson", newdata=new), "own effects"),
        (lambda: fitted("ordinal").score(new.assign(grade=7)), "has not seen"),
        (lambda: fit.model.prior_fit(1).score(new), "draws of the prior"),
    ]:
        with pytest.raises(bgam.BgamError, match=message):
            call()
