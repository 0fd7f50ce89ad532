"""The defaults do not overrule data that are far from their usual scale."""

import numpy as np
import pandas as pd
import pytest
from engines.test_pymc_density import check
from numpy.testing import assert_allclose
from properties.known_truths import generate as generate_truth
from scipy import optimize, special, stats

import bgam

NUTS = {"seed": 1, "progressbar": False}


@pytest.mark.parametrize("level", [1e3, -1e5])
def test_random_effects_can_carry_the_level_of_a_model_without_an_intercept(level):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(20), 6), "x": rng.random(120)})
    data["y"] = level + data["x"] + rng.normal(size=20)[data["id"]] + rng.normal(0, 0.5, 120)
    x, y = (data[name] - data.groupby("id")[name].transform("mean") for name in "xy")
    fit = bgam.Model("y ~ 0 + x + (1 | id)", data).fit(**NUTS)
    assert_allclose(fit.coefficients.loc["x", "estimate"], x @ y / (x @ x), atol=0.03)
    assert_allclose(fit.hyperparameters["estimate"].iloc[0], abs(level), rtol=0.15)


def test_cell_means_have_the_prior_scale_of_a_model_with_an_intercept():
    data = pd.DataFrame({"g": list("abc") * 10, "y": 1000 + np.arange(30.0)})
    assert_allclose(bgam.Model("y ~ 0 + g", data).specification.prior_scale, data["y"].std())


@pytest.mark.filterwarnings("ignore:The model reproduces")
@pytest.mark.parametrize("method", ["reml", "nuts"])
@pytest.mark.parametrize("noise", [0.02, 5.0])
def test_noise_is_measured_beside_a_far_larger_trend(noise, method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"sent": rng.uniform(0, 3e7, 300), "size": rng.normal(size=300)})
    data["received"] = data["sent"] + 0.05 * data["size"] + rng.normal(0, noise, 300)
    design = np.column_stack([np.ones(300), data["sent"] / 1e7, data["size"]])
    sigma = np.sqrt(np.linalg.lstsq(design, data["received"] - data["sent"])[1][0] / 297)
    fit = bgam.Model("received ~ sent + size", data).fit(method, **NUTS)
    assert_allclose(fit.hyperparameters.loc["sigma", "estimate"], sigma, rtol=0.01)
    error = sigma * np.sqrt(np.linalg.inv(design.T @ design)[2, 2])
    assert_allclose(fit.coefficients.loc["size", "sd"], error, rtol=0.05)


def steep(case, seed=0):
    """Return a model whose slope in x is large for its link, and that slope."""
    rng = np.random.default_rng(seed)
    age, noise = rng.uniform(0, 80, 1000), rng.logistic(size=1000)
    skewed, outlier = np.exp(2.5 * rng.normal(size=1000)), np.append(rng.normal(size=999), 99999)
    x, y, family, slope = {
        "onset": (age, 1.6 * (age - 13) > noise, "binomial", 1.6),
        "skewed": (skewed, skewed - 1 > noise, "binomial", 1.0),
        "outlier": (outlier, outlier > noise, "binomial", 1.0),
        "counts": (age, rng.poisson(np.exp(4 - 2 * age)), "poisson", -2.0),
        "ordinal": (age[:400], np.digitize(age + noise, [10, 30, 50, 70])[:400], "ordinal", 1.0),
    }[case]
    return bgam.Model("y ~ x", {"x": x, "y": y}, family), slope


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ["onset", "skewed", "outlier", "counts", "ordinal"])
def test_a_steep_effect_is_where_the_likelihood_puts_it(case):
    model, slope = steep(case)
    found = model.fit(**NUTS, chains=2).coefficients.loc["x"]
    likelihood = model.fit("ml").coefficients.loc["x"]
    assert abs(found["estimate"] - likelihood["estimate"]) < 0.5 * likelihood["sd"]
    assert_allclose(found["sd"], likelihood["sd"], rtol=0.2)
    assert found["lower"] < slope < found["upper"]


@pytest.mark.filterwarnings("ignore:The chains")
def test_a_steep_smooth_is_not_flattened():
    data = steep("onset")[0].specification.design.data.iloc[:600]
    fit = bgam.Model("y ~ s(x, k=5)", data, "binomial").fit(**NUTS, chains=2, draws=300)
    found = fit.predict(pd.DataFrame({"x": [10.0, 16.0]}), scale="link").to_frame()
    assert (found["lower"] < [-4.8, 4.8]).all() and (found["upper"] > [-4.8, 4.8]).all()


def test_the_prior_of_tau_admits_a_huge_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    data = {"x": x, "y": rng.gamma(5, np.exp(40 * np.sin(3 * x)) / 5)}
    model = bgam.Model("y ~ s(x, k=15)", data, "gamma")
    prior = model.specification.parameters[0]
    assert prior.quantile(0.2) < model.fit("reml").posterior.point[prior.key] < prior.quantile(0.9)


def test_heavy_censoring_leaves_the_slope_to_the_data():
    rng = np.random.default_rng(1)
    x = rng.normal(size=1000)
    y = x + rng.normal(size=1000)
    limit = np.quantile(y, 0.99)
    data = {"x": x, "y": np.maximum(y, limit), "s": np.where(y < limit, "left", "none")}
    found = bgam.Model("censored(y, s) ~ x", data).fit(**NUTS, chains=2).coefficients.loc["x"]
    assert found["lower"] < 1 < found["estimate"] < 1.6


@pytest.mark.parametrize(("left", "right"), [(0.99, 0), (0, 0.9), (0.3, 0.6)])
def test_the_prior_scale_is_that_of_the_uncensored_response(left, right):
    y = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000, 5, 3)
    low, high = np.quantile(y, [left, 1 - right])
    status = np.select([y < low, y > high], ["left", "right"], "none")
    model = bgam.Model("censored(y, s) ~ 1", {"y": np.clip(y, low, high), "s": status})
    assert_allclose(model.specification.prior_scale, 3, rtol=0.02)


def test_the_terms_can_undo_a_large_offset():
    rng = np.random.default_rng(0)
    x, y = rng.random(100), rng.normal(size=100)
    fit = bgam.Model("y ~ x + offset(1000 * x)", {"x": x, "y": y}).fit(**NUTS)
    assert_allclose(fit.coefficients.loc["x", "estimate"], np.polyfit(x, y, 1)[0] - 1000, atol=0.05)


@pytest.mark.parametrize("rows", [20, 500])
def test_ordinary_data_keep_the_usual_prior(rows):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=rows)
        model = bgam.Model("y ~ x", {"x": x, "y": rng.random(rows) < special.expit(x)}, "binomial")
        assert model.specification.unpenalised_sd("mu") == 10


@pytest.mark.parametrize("case", ["onset", "skewed"])
def test_the_printed_model_the_priors_draws_and_a_saved_fit_share_one_prior(case, tmp_path):
    model, _ = steep(case)
    sd = model.specification.unpenalised_sd("mu")
    assert f"Normal(sigma={sd:.4g})" in str(model)
    prior, x = model.prior_fit(seed=1), model.specification.design.data["x"].to_numpy()
    # The documented weights of the rows.
    away = np.abs(x - np.median(x))
    weights = np.minimum(10 * np.quantile(away, 0.75) / away, 1) ** 2
    columns = np.column_stack([np.ones(1000), x])
    expected = sd * np.sqrt(np.linalg.inv(columns.T * weights @ columns / 1000).diagonal())
    assert_allclose(prior.coefficients["sd"], expected, rtol=0.05)
    prior.save(tmp_path / "fit.nc")
    assert bgam.load(tmp_path / "fit.nc").specification.unpenalised_sd("mu") == sd


def test_the_sampler_and_pymc_share_a_widened_prior():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=39), -20)
    model = bgam.Model("y ~ x", {"x": x, "y": rng.gamma(5, np.exp(15 * x) / 5)}, "gamma")
    assert model.specification.unpenalised_sd("mu") > 10
    check(model)


def test_a_prior_that_was_given_is_never_widened():
    data = steep("onset")[0].specification.design.data
    priors = {"unpenalised": bgam.Prior("Normal", sigma=2), "tau": bgam.Prior("HalfStudentT", nu=3)}
    spec = bgam.Model("y ~ s(x, k=5)", data, "binomial", priors=priors).specification
    assert spec.unpenalised_sd("mu") == 2 and spec.parameters[0].prior == priors["tau"]


def test_student_t_reaches_a_fit_that_is_far_from_every_row():
    rng = np.random.default_rng(0)
    x = rng.random(120)
    y = 1000 + x + rng.normal(size=120)
    fit = bgam.Model("y ~ 0 + x", {"x": x, "y": y}, "student_t").fit("ml")
    nu, sigma = (fit.posterior.point[key] for key in ("nu", "sigma"))
    best = optimize.minimize_scalar(
        lambda b: -stats.t.logpdf(y, nu, b * x, sigma).sum(), (1e3, 2e3)
    )
    assert_allclose(fit.coefficients.loc["x", "estimate"], best.x, rtol=1e-4)
    assert_allclose(sigma, np.sqrt(np.mean((y - best.x * x) ** 2)), rtol=0.05)


def test_noise_that_rounding_hides_is_not_reported_in_silence():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(20), 6)
    y = 1e7 * rng.normal(size=20)[subject] + rng.normal(0, 0.02, 120)
    with pytest.warns(bgam.BgamWarning, match="rounding hides"):
        bgam.Model("y ~ (1 | id)", {"id": subject, "y": y}).fit(**NUTS)


def test_a_prior_that_equals_the_default_is_still_the_users():
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    data = pd.DataFrame({"x": x, "y": rng.logistic(60 * np.sin(6 * x)) > 0})
    given = bgam.Prior("HalfStudentT", nu=3, sigma=2.5)
    widened, kept = (
        bgam.Model("y ~ s(x, k=8)", data, "binomial", priors=priors).specification.parameters[0]
        for priors in (None, {"tau": given})
    )
    assert widened.prior.parameters["sigma"] > 10
    assert kept.prior == given


def test_a_fold_may_have_no_censored_row():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(40), "y": rng.normal(size=40), "status": "none"})
    data.loc[0, "status"] = "right"
    priors = {"x": bgam.Prior("Normal", sigma=1)}
    fit = bgam.Model("censored(y, status) ~ x", data, priors=priors).fit("reml")
    assert np.isfinite(fit.kfold(k=2, progressbar=False).elpd)


def test_a_group_that_is_wholly_censored_is_not_pushed_far_beyond_the_limit():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 20)})
    y = rng.normal(np.where(data["g"] == "a", 0, 3))
    data = data.assign(y=np.minimum(y, 0.5), status=np.where(y > 0.5, "right", "none"))
    model = bgam.Model("censored(y, status) ~ g", data)
    with pytest.warns(bgam.BgamWarning, match="Separation"):
        found = model.fit(seed=1, progressbar=False).coefficients.loc["g[b]"]
    assert found["lower"] < 3 < found["upper"] < 15


def test_a_few_exact_counts_do_not_let_the_prior_run_off():
    case = generate_truth(39, 101)
    assert (case.data["status"] == "none").sum() == 4
    # Many rows share one lower limit, whose Monte Carlo error at the default draws can cross them.
    with pytest.warns(bgam.BgamWarning, match="Separation"):
        model = bgam.Model(data=case.data, **case.arguments)
        fit = model.fit(seed=1, draws=4000, progressbar=False)
    found, truth = fit.predict().to_frame(), case.mean(case.data)
    assert np.mean((found["lower"] < truth) & (truth < found["upper"])) > 0.85


def test_counts_so_large_that_rounding_shows_in_their_density():
    case = generate_truth(21, 284)
    assert case.data["y"].max() > 1e10
    found = bgam.Model(data=case.data, **case.arguments).fit("reml").predict().to_frame()
    truth = case.mean(case.data)
    assert np.mean((found["lower"] < truth) & (truth < found["upper"])) > 0.85
