"""Whole fits with correlation, against nlme, mgcv's gamm, lme4 and simulated truth."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import bgam
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Gaussian, Unstructured

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "longitudinal.json").read_text())
ROWS = pd.DataFrame(REFERENCE["data"])
SHUFFLED = ROWS.sample(frac=1, random_state=0)
STRUCTURES = {
    "ar1": ARMA("visit", "id"),
    "ar2": ARMA("visit", "id", p=2),
    "ma2": ARMA("visit", "id", p=0, q=2),
    "arma11": ARMA("visit", "id", q=1),
    "exponential": Exponential("hour", "id"),
    "exponential_nugget": Exponential("hour", "id", nugget=True),
    "gaussian": Gaussian("hour", "id"),
    "gaussian_nugget": Gaussian("hour", "id", nugget=True),
    "compound": CompoundSymmetry(["id", "half"]),
    "unstructured": Unstructured("quarter", ["id", "half"]),
}
NUTS = {"draws": 400, "chains": 2, "seed": 1, "progressbar": False}


def assert_agrees(fit, expected, tolerance):
    table = fit.hyperparameters.estimate
    own = table[table.index.str.match("phi|ma|range|nugget|rho")]
    if len(own) == 6:  # nlme lists the pairs of visits by the earlier one
        own = own.sort_index()
    assert_allclose(own, expected["correlation"], rtol=tolerance, atol=tolerance)
    assert_allclose(table["sigma"], expected["sigma"], rtol=tolerance)
    beta = fit.coefficients.estimate[: len(expected["beta"])]
    assert_allclose(beta, expected["beta"], atol=tolerance)


@pytest.mark.parametrize("structure", [Exponential, Gaussian])
def test_a_process_that_the_intercept_absorbs_does_not_widen_the_intervals(structure):
    # With these independent errors the search runs off to an infinite range.
    rng = np.random.default_rng(1)
    time = np.sort(rng.uniform(0, 10, 100))
    data = pd.DataFrame({"t": time, "y": np.sin(time) + 0.4 * rng.normal(size=100)})
    formula = "y ~ s(t, k=10)"
    independent = bgam.Model(formula, data).fit("reml")
    fit = bgam.Model(formula, data, correlation=structure("t", nugget=True)).fit("reml")
    assert_allclose(fit.coefficients.sd, independent.coefficients.sd, rtol=1e-3)


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_linear_model_matches_gls(name):
    fit = bgam.Model(["y ~ arm + x", "sigma ~ 1"], SHUFFLED, correlation=STRUCTURES[name]).fit("ml")
    expected = REFERENCE["errors"][name]["gls"]
    assert_agrees(fit, expected, 1e-3)
    assert_allclose(fit.loglik, expected["loglik"], atol=1e-4)


@pytest.mark.parametrize("name", STRUCTURES)
def test_a_smooth_with_random_intercepts_matches_gamm(name):
    formulas = ["y ~ arm + s(x, k=8) + (1 | id)", "sigma ~ 1"]
    model = bgam.Model(formulas, SHUFFLED, correlation=STRUCTURES[name])
    fit, expected = (
        model.fit("reml", smoothing_uncertainty=False),
        REFERENCE["errors"][name]["gamm"],
    )
    assert_agrees(fit, expected, 2e-3)
    assert_allclose(fit.coefficients.sd[:2], expected["se"], rtol=2e-3)
    assert_allclose(fit.hyperparameters.estimate["tau[(1|id)]"], expected["subject_sd"], rtol=2e-3)
    typical = fit.predict(ROWS[:20], random="typical").to_frame()
    assert_allclose(typical.estimate, expected["fitted"], atol=2e-3)


@pytest.mark.parametrize(("p", "loglik"), [(0, -549.954), (1, -544.609), (2, -543.799)])
def test_nottingham_temperatures(p, loglik):
    fit = bgam.Model(
        'temp ~ s(year) + s(month, bs="cc")',
        bgam.datasets.load("nottem"),
        knots={"month": [1, 12]},
        correlation=ARMA("month", "year", p=p) if p else None,
        like="mgcv",
    ).fit("ml")
    assert_allclose(-fit.posterior.criteria["score"], loglik, atol=1e-3)
    if p == 1:
        assert_allclose(fit.hyperparameters.estimate["phi"], 0.227, atol=1e-3)


def test_blood_pressure():
    fit = bgam.Model(
        "log_dbp ~ group + age + s(hour, by=group) + (1 | id)",
        bgam.datasets.load("bp24"),
        correlation=Exponential("hour", "id", nugget=True),
        like="mgcv",
    ).fit("reml")
    found = fit.hyperparameters.estimate[["range", "nugget", "sigma", "tau[(1|id)]"]]
    assert_allclose(found, [1.330, 0.552, 0.13347, 0.06176], rtol=1e-3)
    assert_allclose(fit.edf[fit.edf.index.str.startswith("s(")], [7.883, 6.944], atol=2e-3)
    assert_allclose(fit.coefficients.iloc[1][["estimate", "sd"]], [0.01963, 0.00967], atol=1e-5)


def test_the_linear_mixed_model_matches_lme4():
    fit = bgam.Model("y ~ factor(visit) * arm + (1 | id)", SHUFFLED).fit("reml")
    expected, found = REFERENCE["mixed"], fit.hyperparameters.estimate
    assert_allclose(
        found[["sigma", "tau[(1|id)]"]], [expected["sigma"], expected["subject_sd"]], 1e-4
    )
    assert_allclose(fit.predict(ROWS[:20]).to_frame().estimate, expected["fitted"], atol=1e-4)


@pytest.mark.parametrize(
    ("extra", "structure"), [(" + (1 | subject)", None), ("", CompoundSymmetry("subject"))]
)
def test_repeated_measures_anova_matches_the_sums_of_squares(extra, structure):
    data = bgam.datasets.simulate_curved_trend(1, effect=0.3)
    fit = bgam.Model("y ~ C(time) * group" + extra, data, correlation=structure).fit("reml")

    def mean(*columns):
        return data.groupby(list(columns), observed=True).y.transform("mean")

    interaction = mean("time", "group") - mean("time") - mean("group") + data.y.mean()
    within = data.y - mean("subject") - mean("time", "group") + mean("group")
    f = (interaction @ interaction / 5) / (within @ within / (18 * 5))
    assert_allclose(fit.anova().F.iloc[-1], f, rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["arma11", "exponential_nugget", "gaussian_nugget", "unstructured"]
)
def test_nuts_agrees_with_reml(name):
    model = bgam.Model("y ~ arm + x", SHUFFLED, correlation=STRUCTURES[name])
    sampled, point = model.fit(**NUTS).hyperparameters, model.fit("reml").hyperparameters
    assert (abs(sampled.estimate - point.estimate) < sampled.sd).all()


@pytest.mark.parametrize(
    ("structure", "phi", "name", "truth"),
    [
        (ARMA("t", "id"), 0.7, "phi", 0.7),
        (ARMA("t", "id"), -0.6, "phi", -0.6),
        (Exponential("t", "id"), 0.7, "range", -1 / np.log(0.7)),
    ],
)
def test_a_latent_process_is_recovered_from_counts(structure, phi, name, truth):
    rng = np.random.default_rng(2)
    shocks = rng.normal(0, 0.6 * np.sqrt(1 - phi**2), (20, 80))
    process = signal.lfilter([1], [1, -phi], shocks)[:, -30:]
    subject, t = np.indices(process.shape).reshape(2, -1)
    data = pd.DataFrame({"id": subject, "t": t, "x": rng.normal(size=process.size)})
    data["y"] = rng.poisson(np.exp(1.5 + 0.3 * data.x + process.ravel()))
    data = data.sample(frac=0.85, random_state=3)
    fit = bgam.Model("y ~ x", data, family="poisson", correlation=structure).fit(**NUTS)
    table = pd.concat([fit.coefficients, fit.hyperparameters.loc[[name, "latent_sd"]]])
    assert (abs(table.estimate - [1.5, 0.3, truth, 0.6]) < 3 * table.sd).all()
    assert (table.sd < 0.25 * abs(table.estimate)).all()


@pytest.mark.parametrize("kind", [ARMA, Exponential, Gaussian, Unstructured])
def test_a_saved_fit_on_dates_forecasts_as_before(kind, tmp_path):
    data = ROWS[ROWS.visit <= 4]
    data = data.assign(date=pd.to_datetime({"year": 2020, "month": data.visit, "day": 1}))
    fit = bgam.Model("y ~ x", data, correlation=kind("date", "id")).fit("reml")
    fit.save(tmp_path / "fit.nc")
    earlier, last = data[data.visit < 4], data[data.visit == 4]
    before, after = (
        each.predict(last, history=earlier, seed=1).to_frame().estimate
        for each in (fit, bgam.load(tmp_path / "fit.nc"))
    )
    assert_allclose(after, before)
    assert (last.y - before).std() < 0.8 * (last.y - fit.predict(last).to_frame().estimate).std()
