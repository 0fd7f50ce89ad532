"""The pointwise log-likelihood, and what ArviZ makes of a fit."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bgam
from bgam.results.means.log_likelihood import pointwise


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"id": np.repeat(range(8), 6), "t": rng.random(48) * 5})
    data["w"], data["n"] = rng.uniform(0.5, 2, 48), rng.integers(3, 9, 48)
    data["y"] = np.sin(data["t"]) + rng.normal(0, 0.4, 48)
    data["positive"] = np.exp(data["y"])
    data["share"] = rng.binomial(data["n"], special.expit(data["y"])) / data["n"]
    return data.sample(frac=1, random_state=0).rename(index="row {}".format)


@pytest.fixture(scope="module")
def fit(data):
    return bgam.Model("y ~ s(t, k=5)", data).fit(draws=300, seed=1, progressbar=False)


def link_draws(fit):
    return fit.predict(scale="link").draws.values.reshape(fit.posterior.size, -1)


def test_posterior_is_labelled_and_read_only(fit, data):
    posterior = fit.idata.posterior
    assert set(posterior.data_vars) == {"beta", "tau", "sigma"}
    assert posterior["beta"].dims == ("chain", "draw", "coef")
    assert list(posterior["penalty"]) == ["s(t)"]
    assert fit.idata.sample_stats["diverging"].shape == (4, 300)
    assert fit.idata.observed_data["y"].to_series().to_dict() == data["y"].to_dict()
    with pytest.raises(ValueError, match="read-only"):
        posterior["beta"].values[:] = 0
    assert set(fit.to_arviz(False, False, False).children) == set(fit.idata.children)


def test_arviz_takes_the_result_as_it_is(fit, data):
    tree = fit.to_arviz(seed=1)
    assert "log_likelihood" not in fit.idata.children
    mean = az.summary(tree, round_to="none").loc["sigma", "mean"]
    assert mean == pytest.approx(fit.hyperparameters.loc["sigma", "estimate"])
    line = bgam.Model("y ~ t", data).fit("reml").to_arviz()
    assert list(az.compare({"line": line, "curve": tree}).index) == ["curve", "line"]
    assert az.loo(tree).p == pytest.approx(fit.edf.sum() + 1, abs=1.5)
    assert np.isfinite(az.psense_summary(tree)[["prior", "likelihood"]]).all(axis=None)
    az.plot_trace(tree, var_names=["tau", "sigma"])
    az.plot_ppc_dist(tree, num_samples=5)
    plt.close("all")


def test_log_prior_holds_the_top_level_priors(fit, data):
    tree = fit.to_arviz(False, False)
    for name in ("tau", "sigma"):
        expected = np.log(2) + stats.t.logpdf(tree.posterior[name], 3, scale=2.5 * data["y"].std())
        np.testing.assert_allclose(tree.log_prior[name], expected)
    assert set(tree.log_prior.data_vars) == {"tau", "sigma", "beta"}


def test_binomial_response_is_in_counts(data):
    fit = bgam.Model("share ~ t + offset(w) + (1 | id)", data, "binomial", weights="n").fit("reml")
    tree = fit.to_arviz(seed=2)
    counts, n, p = (data["share"] * data["n"]).round(), data["n"].values, link_draws(fit)
    np.testing.assert_array_equal(tree.observed_data["share"], counts)
    expected = stats.binom.logpmf(counts, n, special.expit(p))
    np.testing.assert_allclose(tree.log_likelihood["share"][0], expected)
    replicates = tree.posterior_predictive["share"][0]
    assert replicates.dtype == np.int64
    np.testing.assert_allclose(replicates.mean("draw"), n * special.expit(p).mean(0), atol=0.07)


def test_pointwise_follows_a_formula_for_sigma(data):
    fit = bgam.Model(["y ~ t", "sigma ~ w"], data).fit("reml")
    sigma = fit.predict(parameter="sigma").draws.values[0]
    expected = stats.norm.logpdf(data["y"], link_draws(fit), sigma)
    np.testing.assert_allclose(pointwise(fit.specification, fit.posterior), expected)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("positive", "lognormal")])
def test_correlated_rows_are_given_the_rest_of_their_series(data, response, family):
    errors = bgam.correlation.Exponential(time="t", group="id", nugget=True)
    model = bgam.Model(f"{response} ~ t", data, family, weights="w", correlation=errors)
    fit = model.prior_fit(seed=3)
    rows = np.array([7, 2, 30])
    found = pointwise(fit.specification, fit.posterior, rows)
    np.testing.assert_allclose(found, pointwise(fit.specification, fit.posterior)[:, rows])
    t, ids, y = data["t"].values, data["id"].values, data["y"].values
    for draw, eta in list(enumerate(link_draws(fit)))[::397]:
        sigma, reach, nugget = (
            fit.idata.posterior[name].values.ravel()[draw] for name in ("sigma", "range", "nugget")
        )
        within = (ids == ids[:, None]) * np.exp(-abs(t - t[:, None]) / reach)
        sd = sigma / np.sqrt(data["w"].values)
        covariance = ((1 - nugget) * within + nugget * np.eye(48)) * np.outer(sd, sd)
        for row, value in zip(rows, found[draw], strict=True):
            rest = np.arange(48) != row
            expected = stats.multivariate_normal.logpdf(y, eta, covariance)
            expected -= stats.multivariate_normal.logpdf(
                y[rest], eta[rest], covariance[rest][:, rest]
            )
            assert value == pytest.approx(expected - y[row] * (family == "lognormal"), rel=1e-6)


@pytest.mark.parametrize(("column", "name"), [("mg/l", "mg_l"), ("draw", "draw_")])
def test_awkward_responses_get_a_name_that_xarray_holds(data, column, name):
    renamed = data.rename(columns={"y": column}).set_index(["id", "n"])
    tree = bgam.Model(f"`{column}` ~ t", renamed).fit("reml").to_arviz()
    assert list(tree.log_likelihood.data_vars) == [name]
    np.testing.assert_array_equal(tree.observed_data["row"], range(48))


def test_groups_too_large_are_refused(fit, monkeypatch):
    monkeypatch.setattr(bgam.limits, "MEMORY", 1000)
    with pytest.raises(bgam.BgamError, match="log_likelihood=False"):
        fit.to_arviz()


def test_from_draws_needs_the_model_first(fit):
    with pytest.raises(bgam.BgamError, match="Model first"):
        bgam.Fit.from_draws(fit.idata, fit)


def test_arviz_leaves_out_one_copy_of_a_weighted_row():
    data = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "w": [30, 10, 12, 28]})
    long = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    ours, theirs = (
        bgam.Model("y ~ x", rows, "binomial", weights=weights).fit("reml").to_arviz()
        for rows, weights in ((data, "w"), (long, None))
    )
    for group in ("observed_data", "log_likelihood", "posterior_predictive"):
        np.testing.assert_allclose(ours[group]["y"], theirs[group]["y"], atol=1e-4)
    with pytest.warns(bgam.BgamWarning, match="fit.loo"):
        bgam.Model("y ~ x", data.assign(w=data.w / 7), "binomial", weights="w").fit(
            "reml"
        ).to_arviz()
