"""Correlated errors whose SD varies, against mmrm, nlme and dense matrices.

The reference values come from tests/reference/repeated_measures.R. The fev data are simulated.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bgam
from bgam import BgamError, BgamWarning
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Unstructured
from bgam.results.reports.tables import standard_errors

FOLDER = Path(__file__).parents[1] / "reference"
REFERENCE = json.loads((FOLDER / "repeated_measures.json").read_text())
NUTS = {"draws": 400, "chains": 2, "cores": 1, "seed": 1, "progressbar": False}
FREE = Unstructured("week", "id")
ERRORS = {"us": FREE, "ar1h": ARMA("week", "id"), "csh": CompoundSymmetry("id")}


def read(name, *columns):
    data = pd.read_csv(FOLDER / "parity_data" / f"{name}.csv")[list(columns)]
    data = data.set_axis(["id", "week", "arm", "y"], axis=1).astype({"arm": str})
    return data.sample(frac=1, random_state=1)


TRIALS = {
    "dietox": read("dietox", "Pig", "Time", "Cu", "Weight"),
    "chicks": read("ChickWeight", "Chick", "Time", "Diet", "weight").query("week % 4 == 0"),
    "milk": read("Milk", "Cow", "Time", "Diet", "protein").query("week % 3 == 1"),
    "fev": read("fev", "USUBJID", "VISITN", "ARMCD", "FEV1"),
}
FEV = TRIALS["fev"]


def simulate(seed, subjects=80, visits=6):
    """Make AR(1) errors with a wavy SD and weights, and lose some rows."""
    rng, weeks = np.random.default_rng(seed), np.arange(1, visits + 1)
    errors = rng.multivariate_normal(0 * weeks, 0.6 ** abs(weeks - weeks[:, None]), subjects)
    data = pd.DataFrame({"id": np.repeat(range(subjects), visits), "week": [*weeks] * subjects})
    data = data.assign(x=rng.random(len(data)), w=rng.uniform(0.5, 2, len(data)))
    data["y"] = data["x"] + errors.ravel() * np.exp(0.6 * np.sin(data["week"])) / data["w"] ** 0.5
    return data.sample(frac=0.85, random_state=seed)


WAVY = simulate(0)


@cache
def wavy(method):
    formulas = ["y ~ x + offset(x)", "sigma ~ C(week) + offset(x / 3)"]
    model = bgam.Model(formulas, WAVY, weights="w", correlation=ERRORS["ar1h"])
    return model.fit(method, **(NUTS if method == "nuts" else {}))


def covariance(rows, sigma, phi):
    week, subject, sd = rows["week"].to_numpy(), rows["id"].to_numpy(), sigma / rows["w"] ** 0.5
    return np.outer(sd, sd) * phi ** abs(week - week[:, None]) * (subject == subject[:, None])


def at_draw(fit, rows, draw):
    """Return the mean and the covariance of some rows, from the coefficients themselves."""
    beta, x = fit.posterior.beta[draw], rows["x"].to_numpy()
    sigma = np.exp(beta[2] + np.append(0, beta[3:])[rows["week"] - 1] + x / 3)
    return beta[0] + (beta[1] + 1) * x, covariance(rows, sigma, fit.posterior.hyper["phi"][draw])


def estimates(found):
    return found.to_frame()["estimate"].to_numpy()


@pytest.mark.parametrize("case", [key for key in REFERENCE if " " in key])
def test_agrees_with_mmrm(case):
    (name, kind, method), expected = case.split(), REFERENCE[case]
    formulas = ["y ~ arm * C(week)", *["sigma ~ C(week)"] * (kind != "us")]
    fit = bgam.Model(formulas, TRIALS[name], correlation=ERRORS[kind]).fit(method)
    own = slice(len(expected["se"]))
    se, df = standard_errors(fit.posterior, own)
    assert_allclose((fit.coefficients.estimate[own] - expected["estimate"]) / se, 0, atol=1e-3)
    assert_allclose(se, expected["se"], rtol=1e-4)
    # mmrm stops a little short of the optimum, which shows in its degrees of freedom.
    assert_allclose(df, expected["df"], rtol=1e-3 if kind == "us" else 1e-2)
    assert_allclose(fit.marginal_loglik, expected["loglik"], atol=1e-4)
    assert_allclose(fit.anova().loc["arm:C(week)", "F"], expected["interaction_f"], rtol=1e-3)

    weeks, table = np.unique(TRIALS[name]["week"]), fit.hyperparameters.estimate
    sd = estimates(fit.predict(pd.DataFrame({"week": weeks}), parameter="sigma"))
    lags = abs(np.arange(len(sd)) - np.arange(len(sd))[:, None])
    if kind == "us":
        rho = [[table.get(f"rho[{min(a, b)},{max(a, b)}]", 1) for a in weeks] for b in weeks]
        assert_allclose(table[[f"sigma[{week}]" for week in weeks]], sd)
    else:
        rho = table["phi"] ** lags if kind == "ar1h" else table["rho"] ** (lags > 0)
    assert_allclose(np.outer(sd, sd) * rho, expected["covariance"], rtol=2e-3)


def test_a_random_intercept_and_a_variance_function_agree_with_lme():
    formulas = ["y ~ arm + week + (1 | id)", "sigma ~ log(week) + arm"]
    fit = bgam.Model(formulas, TRIALS["milk"], correlation=Exponential("week", "id")).fit("reml")
    table, expected = fit.coefficients, REFERENCE["lme"]
    assert_allclose(table.estimate[:4], expected["estimate"], rtol=1e-3)
    assert_allclose(table.sd[:4], expected["se"], rtol=1e-3)
    assert_allclose(table.estimate["sigma:log(week)"], expected["power"], atol=1e-3)
    assert_allclose(fit.marginal_loglik, expected["loglik"], atol=1e-3)


def test_on_complete_data_each_visit_has_its_own_t_interval():
    data = TRIALS["dietox"].groupby("id").filter(lambda rows: len(rows) == 12)
    model = bgam.Model("y ~ C(week)", data, correlation=FREE)
    fit, visits = model.fit("reml"), data.groupby("week")["y"]
    df, means = data["id"].nunique() - 1, fit.curve("week").to_frame()
    assert_allclose(means["upper"], visits.mean() + stats.t.ppf(0.975, df) * visits.sem(), 1e-5)
    sds = fit.hyperparameters.iloc[:12]
    assert_allclose(sds["estimate"], visits.std(), rtol=1e-4)
    reach = stats.t.ppf(0.975, df) / np.sqrt(2 * df)
    assert_allclose(sds["lower"], visits.std() * np.exp(-reach), rtol=1e-3)

    # Under a prior that is uniform over correlation matrices, these are a quarter too small.
    sampled = model.fit(**NUTS)
    assert sampled.posterior.convergence["divergences"] == 0 and not sampled.posterior.notes
    assert_allclose(sampled.hyperparameters["estimate"][:12], visits.std(), rtol=0.08)


@pytest.mark.parametrize(
    ("others", "like"), [(["sigma ~ 1"], None), ([], "mgcv")], ids=["formula", "like mgcv"]
)
def test_one_variance_is_there_for_the_asking(others, like):
    fit = bgam.Model(["y ~ arm", *others], FEV, correlation=FREE, like=like).fit("reml")
    assert [key for key in fit.hyperparameters.index if "sigma" in key] == ["sigma"]
    assert list(fit.coefficients.index) == ["Intercept", "arm[TRT]"]


@pytest.mark.parametrize(
    "visits",
    [
        pd.Categorical.from_codes(FEV["week"], ["never", "d", "c", "b", "a"], ordered=True),
        pd.Timestamp("2020-01-01") + pd.to_timedelta(FEV["week"], "D"),
        FEV["week"] / 4,
    ],
    ids=["ordered", "dates", "fractions"],
)
def test_any_column_may_name_the_visits(visits):
    data = FEV.assign(**{"the visit": visits})
    fit = bgam.Model("y ~ arm * C(week)", data, correlation=Unstructured("the visit", "id"))
    sds = fit.fit("reml").hyperparameters.estimate[:4]
    assert_allclose(sds**2, np.diag(REFERENCE["fev us reml"]["covariance"]), rtol=1e-3)


def test_the_mean_still_runs_between_the_visits():
    fit = bgam.Model("y ~ week", FEV, correlation=FREE).fit("reml")
    intercept, slope = fit.coefficients.estimate[:2]
    curve = fit.curve("week", n=7).to_frame()
    assert_allclose(curve["estimate"], intercept + slope * np.linspace(1, 4, 7))
    assert_allclose(estimates(fit.predict(pd.DataFrame({"week": [2.5]}))), intercept + 2.5 * slope)


def test_the_likelihood_and_the_residuals_are_those_of_the_dense_matrix():
    fit, rows = wavy("ml"), WAVY.sort_values(["id", "week"])
    sigma, mean = (estimates(fit.predict(rows, parameter=name)) for name in ("sigma", "mu"))
    matrix = covariance(rows, sigma, fit.hyperparameters.estimate["phi"])
    loglik = stats.multivariate_normal.logpdf(rows["y"], mean, matrix)
    assert_allclose([fit.loglik, fit.marginal_loglik, fit.aic], [loglik, loglik, 18 - 2 * loglik])
    white = np.linalg.solve(np.linalg.cholesky(matrix), rows["y"] - mean)
    assert_allclose(fit.residuals()[rows.index], white, atol=1e-8)


def test_a_formula_without_an_intercept_has_no_common_factor():
    model = bgam.Model(["y ~ x", "sigma ~ 0 + week"], WAVY, weights="w", correlation=ERRORS["ar1h"])
    fit = model.fit("ml")

    def loglik(intercept, slope, growth, phi):
        matrix = covariance(WAVY, np.exp(growth * WAVY["week"]), phi)
        return stats.multivariate_normal.logpdf(WAVY["y"], intercept + slope * WAVY["x"], matrix)

    best = np.array([*fit.coefficients.estimate, fit.hyperparameters.estimate["phi"]])
    assert_allclose([fit.loglik, fit.marginal_loglik], loglik(*best), atol=1e-5)
    assert all(loglik(*(best + h)) < fit.loglik for h in np.vstack([np.eye(4), -np.eye(4)]) / 500)


def test_held_out_densities_are_those_of_the_dense_matrix():
    from bgam.comparison.held_out import HeldOut
    from bgam.comparison.units import read_units
    from bgam.results.estimates.linear_forms import Draws

    fit = wavy("nuts")
    spec, (mean, matrix) = fit.specification, at_draw(fit, WAVY, 7)
    precision = np.linalg.inv(matrix)
    given = stats.norm(0, precision.diagonal() ** -0.5)
    rows = HeldOut(spec, read_units(spec, None)).density(Draws(fit.posterior), np.arange(len(WAVY)))
    assert_allclose(rows[7], given.logpdf(precision @ (WAVY["y"] - mean) / precision.diagonal()))
    subjects = HeldOut(spec, read_units(spec, "id")).density(Draws(fit.posterior), np.arange(80))
    assert_allclose(subjects[7].sum(), stats.multivariate_normal.logpdf(WAVY["y"], mean, matrix))


def test_the_engines_agree_on_sigma_and_on_cross_validation():
    point, sampled = wavy("reml"), wavy("nuts")
    a, b = point.coefficients, sampled.coefficients
    assert (abs(a.estimate - b.estimate) < 0.25 * a.sd).all()
    assert_allclose(a.sd, b.sd, rtol=0.12)
    scores = [fit.loo(group="id", refit=False).elpd for fit in (point, sampled)]
    assert_allclose(*scores, atol=1)


def test_forecasts_and_simulations_follow_each_rows_sigma():
    fit = wavy("nuts")
    rows = pd.DataFrame({"id": -1, "week": [1, 2, 4, 5], "x": 0.5, "w": [1, 2, 1, 3], "y": 3.0})
    forecast = fit.predict(rows[2:], history=rows[:2]).draws.to_numpy().reshape(-1, 2)
    futures = fit.simulate(rows[2:], history=rows[:2], seed=1).draws.to_numpy().reshape(-1, 2)
    fresh = fit.simulate(rows, seed=1).draws.to_numpy().reshape(-1, 4)
    white = []
    for draw in range(fit.posterior.size):
        mean, matrix = at_draw(fit, rows, draw)
        slopes = np.linalg.solve(matrix[:2, :2], matrix[:2, 2:]).T
        assert_allclose(forecast[draw], mean[2:] + slopes @ (3.0 - mean[:2]))
        root = np.linalg.cholesky(matrix)
        own = np.linalg.solve(root[2:, 2:], futures[draw] - forecast[draw])
        white.append([*own, *np.linalg.solve(root, fresh[draw] - mean)])
    assert_allclose(np.cov(np.transpose(white)[:2]), np.eye(2), atol=0.15)
    assert_allclose(np.cov(np.transpose(white)[2:]), np.eye(4), atol=0.15)


def test_without_correlation_a_forecast_weighs_the_history_by_its_sigma():
    fit = bgam.Model(["y ~ 1 + (1 | id)", "sigma ~ C(week)"], FEV).fit("reml")
    rows = pd.DataFrame({"id": "new", "week": [1, 3, 4], "y": [50.0, 60.0, np.nan]})
    precisions = estimates(fit.predict(rows[:2], parameter="sigma")) ** -2
    mean, tau = fit.coefficients.estimate["Intercept"], fit.hyperparameters.estimate["tau[(1|id)]"]
    effect = precisions @ (rows["y"][:2] - mean) / (precisions.sum() + tau**-2)
    assert_allclose(estimates(fit.predict(rows[2:], history=rows[:2])), mean + effect)


def test_a_lognormal_mean_has_each_visits_variance():
    data = FEV.assign(z=np.exp(FEV["y"] / 10))
    fit = bgam.Model("z ~ C(week)", data, "lognormal", correlation=FREE).fit("reml")
    logs = bgam.Model("I(y / 10) ~ C(week)", data, correlation=FREE).fit("reml")
    expected = np.exp(estimates(logs.curve("week")) + logs.hyperparameters.estimate[:4] ** 2 / 2)
    assert_allclose(estimates(fit.curve("week")), expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["reml", "ml", "nuts"])
def test_a_smooth_of_sigma_finds_its_shape_and_no_other(method, tmp_path):
    data, formulas = simulate(1, 60, 10), ["y ~ s(x, k=5)", "sigma ~ s(week) + s(x, k=5)"]
    model = bgam.Model(formulas, data, weights="w", correlation=ERRORS["ar1h"])
    fit = model.fit(method, **(NUTS if method == "nuts" else {}))
    curve = fit.curve("week", parameter="sigma", scale="link", n=10).to_frame()
    assert (abs(curve["estimate"] - 0.6 * np.sin(curve["week"])) < 3 * curve["sd"]).all()
    assert curve["sd"].max() < 0.12
    assert fit.edf["sigma:s(week)"] > 6 and fit.edf["sigma:s(x)"] < 3
    assert "no problems found" in str(fit.check())
    fit.save(tmp_path / "fit.nc")
    assert str(bgam.load(tmp_path / "fit.nc").summary()) == str(fit.summary())


@pytest.mark.parametrize("label", ["s(x)", "sigma:s(week)"])
def test_a_profile_has_its_least_score_at_the_estimate(label):
    from bgam.engines.empirical.profile import profile

    data = WAVY.assign(y=WAVY["y"] + np.sin(5 * WAVY["x"]))
    formulas = ["y ~ s(x, k=5)", "sigma ~ s(week, k=5)"]
    fit = bgam.Model(formulas, data, correlation=ERRORS["ar1h"]).fit("reml")
    taus, scores = profile(fit.specification, fit.posterior, label)
    assert_allclose(taus[scores.argmin()], fit.hyperparameters.estimate[f"tau[{label}]"], rtol=0.15)
    assert_allclose(scores.min(), -fit.marginal_loglik, atol=0.05)


def test_a_smooth_of_sigma_without_correlation_is_the_usual_one():
    # With one row in nearly every series, the correlation has next to nothing to act on.
    rows = np.arange(len(WAVY))
    data = WAVY.assign(id=np.where(rows < 10, rows // 2, rows))
    formulas = ["y ~ x", "sigma ~ s(week, k=6)"]
    ours, usual = (
        bgam.Model(formulas, data, correlation=errors).fit("reml")
        for errors in (ERRORS["csh"], None)
    )
    a, b = (fit.curve("week", parameter="sigma", n=6).to_frame() for fit in (ours, usual))
    assert_allclose(a[["estimate", "sd"]], b[["estimate", "sd"]], rtol=0.04)
    assert_allclose(ours.edf, usual.edf, atol=0.1)


def test_adjusted_for_baseline_the_differences_have_the_standard_errors_of_gls():
    pigs = TRIALS["dietox"]
    data = pigs.assign(start=pigs["id"].map(pigs.query("week == 1").set_index("id")["y"]))
    model = bgam.Model("y ~ start + arm * C(week)", data.query("week % 3 == 0"), correlation=FREE)
    sds = model.fit("reml").curve("week", by="arm").difference("arm").to_frame()["sd"]
    # By nlme's gls, with corSymm and varIdent.
    assert_allclose(sds.iloc[[0, 3]], [0.64, 2.01], atol=0.01)


def test_the_advice_of_check_can_be_followed():
    data, formula = TRIALS["dietox"].query("week in (1, 4, 8, 12)"), "y ~ arm * C(week)"
    advice = bgam.Model([formula, "sigma ~ 1"], data, correlation=FREE).fit("reml").check()
    assert "a formula for sigma" in " ".join(str(advice).split())
    model = bgam.Model([formula, "sigma ~ C(week)"], data, correlation=FREE)
    assert "for sigma" not in " ".join(str(model.fit("reml").check()).split())


def test_reml_tests_the_variances_and_the_structure():
    choices = {
        "one": (["sigma ~ 1"], ERRORS["csh"]),
        "csh": (["sigma ~ C(week)"], ERRORS["csh"]),
        "us": ([], FREE),
    }
    fits = {
        name: bgam.Model(["y ~ arm * C(week)", *others], FEV, correlation=errors).fit("reml")
        for name, (others, errors) in choices.items()
    }
    table = bgam.compare(fits).likelihood_ratios
    gain = REFERENCE["fev us reml"]["loglik"] - REFERENCE["fev csh reml"]["loglik"]
    assert table[["against", "df"]].to_numpy().tolist() == [["one", 3], ["csh", 5]]
    assert_allclose(table.loc["us", "p_value"], special.chdtrc(5, 2 * gain), rtol=1e-3)


def test_a_prior_on_a_coefficient_of_sigma_counts():
    priors = {"sigma:arm": bgam.Prior("Normal", mu=0.5, sigma=0.001)}
    model = bgam.Model(["y ~ arm", "sigma ~ arm"], FEV, correlation=FREE, priors=priors)
    assert_allclose(model.fit(**NUTS).coefficients.estimate["sigma:arm[TRT]"], 0.5, atol=0.002)
    assert "does not use the priors" in str(model.fit("reml").summary())


def test_the_prior_can_be_drawn_at_the_most_visits():
    prior = bgam.Model("y ~ 1", simulate(2, 12, 20), correlation=FREE).prior_fit(1, draws=100)
    assert np.isfinite(prior.simulate().draws).all() and np.isfinite(prior.edf).all()


@pytest.mark.parametrize("kind", ["lone row", "zero baseline"])
def test_a_visit_without_any_spread_is_named(kind):
    data = FEV.assign(y=FEV["y"] * (FEV["week"] > 1))
    if kind == "lone row":
        whole = FEV["id"].value_counts().index[0]
        data = FEV[(FEV["week"] > 1) | (FEV["id"] == whole)]
    with pytest.warns(BgamWarning, match="cannot settle sigma at 'week=1'"):
        bgam.Model("y ~ C(week)", data, correlation=FREE).fit("reml")


def test_nuts_converges_where_few_subjects_have_every_visit():
    data = simulate(3, 30, 8).sample(frac=0.8, random_state=1)
    fit = bgam.Model("y ~ x", data, weights="w", correlation=FREE).fit(**NUTS)
    estimate, sd = fit.coefficients.loc["x", ["estimate", "sd"]]
    assert not fit.posterior.problems and abs(estimate - 1) < 3 * sd < 1


def test_a_random_effect_in_sigma_needs_nuts():
    sizes = np.exp(np.random.default_rng(0).normal(0, 0.5, 80))
    data = WAVY.assign(y=(WAVY["y"] - WAVY["x"]) * sizes[WAVY["id"]])
    formulas = ["y ~ 1", "sigma ~ C(week) + (1 | id)"]
    model = bgam.Model(formulas, data, weights="w", correlation=ERRORS["ar1h"])
    with pytest.raises(BgamError, match=r"random effect in the formula for sigma.*nuts"):
        model.fit("reml")
    fit = model.fit(**NUTS)
    estimate, sd = fit.hyperparameters.loc["tau[sigma:(1|id)]", ["estimate", "sd"]]
    assert abs(estimate - 0.5) < 3 * sd < 0.25
    with pytest.raises(BgamError, match="cannot be integrated out"):
        fit.loo(group="id")
    with pytest.raises(BgamError, match="cannot learn a new subject"):
        fit.predict(data[:1].assign(id=-1, week=2), history=data[:1].assign(id=-1, week=1))
