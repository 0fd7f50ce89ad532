"""Estimating equations against geepack, and dropout weights against simulated truth."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bgam
from bgam import BgamError, BgamWarning

REFERENCE = json.loads((Path(__file__).parent / "reference" / "longitudinal.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"]).sample(frac=1, random_state=0)
MODELS = {
    "gaussian": ("y ~ arm + x", {}),
    "binary": ("event ~ arm + x + visit", {"family": "binomial"}),
    "poisson": ("count ~ arm + x + offset(log(trials))", {"family": "poisson"}),
    "gamma": ("cost ~ arm + x", {"family": "gamma"}),
}
each_working = pytest.mark.parametrize("working", ["independence", "exchangeable", "ar1"])


def gee(formula, data=DATA, **options):
    return bgam.gee(formula, data, **{"group": "id", "time": "visit"} | options)


def trial(seed, subjects):
    """Simulate means 0, 1, 2, 3, where a high response makes a subject likely to leave."""
    rng = np.random.default_rng(seed)
    # Subjects fan out, so no working correlation is right; a right one would hide the bias.
    fan = rng.normal(size=(subjects, 1)) * [0.5, 1, 1.5, 2]
    y = np.arange(4) + fan + 0.5 * rng.normal(size=(subjects, 4))
    stays = rng.random((subjects, 3)) > expit(-2 + 0.5 * y[:, :3])
    seen = np.column_stack([np.ones(subjects, bool), np.cumprod(stays, axis=1) > 0])
    subject, visit = np.indices(y.shape).reshape(2, -1)
    data = pd.DataFrame({"id": subject, "visit": visit, "y": np.where(seen, y, np.nan).ravel()})
    return data.sample(frac=1, random_state=seed)


@each_working
@pytest.mark.parametrize("name", MODELS)
def test_matches_geepack_with_gaps_and_shuffled_rows(name, working):
    formula, options = MODELS[name]
    fit, expected = gee(formula, working=working, **options), REFERENCE["gee"][name][working]
    assert_allclose(fit.coefficients.estimate, expected["beta"], atol=1e-6)
    assert_allclose(fit.coefficients.sd, expected["se"], rtol=1e-5)
    assert_allclose(fit.posterior.criteria["working_correlation"], expected["alpha"], atol=1e-6)
    assert_allclose(fit.posterior.criteria["scale"], expected["scale"], rtol=1e-6)


def test_trials_divide_the_variance():
    fit = gee("share ~ arm + x", family="binomial", link="probit", weights="trials")
    expected = REFERENCE["gee"]["proportion"]["independence"]
    assert_allclose(fit.coefficients.estimate, expected["beta"], atol=1e-6)
    assert_allclose(fit.coefficients.sd, expected["se"], rtol=1e-5)
    # geepack divides Pearson's statistic by the trials, not by the rows.
    assert_allclose(fit.posterior.criteria["scale"], expected["scale"] * DATA.trials.mean(), 1e-6)


@each_working
def test_weights_remove_the_bias_of_dropout(working):
    data = trial(1, 20_000)
    plain, weighted = (
        gee("y ~ 0 + C(visit)", data, working=working, dropout=dropout).coefficients
        for dropout in (None, "~ y")
    )
    assert (abs(weighted.estimate - np.arange(4)) < 3 * weighted.sd).all()
    assert abs(plain.estimate.iloc[-1] - 3) > 4 * plain.sd.iloc[-1]


def test_weighted_errors_match_the_spread_of_estimates():
    tables = [
        gee("y ~ visit", trial(seed, 400), working="exchangeable", dropout="~ y").coefficients
        for seed in range(100)
    ]
    estimates, sds = (np.array([t[column] for t in tables]) for column in ("estimate", "sd"))
    # The SD of 100 estimates has a relative error of 7%.
    assert_allclose(sds.mean(axis=0), estimates.std(axis=0, ddof=1), rtol=0.2)
    assert (abs(estimates.mean(axis=0) - [0, 1]) < 3 * sds.mean(axis=0) / 10).all()


def test_a_saturated_dropout_model_gives_the_closed_form():
    data = bgam.datasets.simulate_binary_visits(
        2, subjects=500, intercept=-1, visit_effects=(0, 1), dropout=0.4, mechanism="response"
    )
    wide = data.pivot(index="id", columns="visit", values="y")
    cells = wide.groupby(1)[2]
    share, rate = cells.size() / len(wide), cells.mean()
    mean = share @ rate
    variance = (share**2 * rate * (1 - rate) / cells.count()).sum()
    variance += share @ (rate - mean) ** 2 / len(wide)
    fit = gee("y ~ 0 + C(visit)", data, family="binomial", link="identity", dropout="~ y")
    assert_allclose(fit.coefficients.iloc[1][["estimate", "sd"]], [mean, variance**0.5], rtol=1e-6)


def test_without_dropout_the_weights_change_nothing():
    data = bgam.datasets.simulate_curved_trend(1, subjects=20)
    options = {"group": "subject", "time": "time", "working": "ar1"}
    weighted = gee("y ~ group * time", data, dropout="~ y", **options)
    assert_allclose(weighted.coefficients, gee("y ~ group * time", data, **options).coefficients)
    assert "Nobody drops out" in str(weighted.summary())


def test_splines_are_unpenalised_and_the_fit_answers_queries(tmp_path):
    fit = gee("y ~ arm + s(hour, by=arm, k=5)")
    same = bgam.Model("y ~ arm + s(hour, by=arm, k=5, fx=TRUE)", DATA).fit("reml")
    assert_allclose(
        fit.predict().to_frame().estimate, same.predict().to_frame().estimate, atol=1e-6
    )
    assert list(fit.edf) == [1, 1, 4, 4]
    gap = fit.curve("hour", by="arm").difference("arm").to_frame(band="simultaneous")
    assert ((gap.lower < gap.estimate) & (gap.estimate < gap.upper)).all()
    assert "sandwich" in str(fit.summary())
    fit.save(tmp_path / "gee.nc")
    assert_allclose(bgam.load(tmp_path / "gee.nc").coefficients, fit.coefficients)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_results_rescale_with_the_response(unit):
    scaled = gee("y ~ arm + x", DATA.assign(y=DATA.y * unit), working="ar1")
    expected = gee("y ~ arm + x", working="ar1")
    assert_allclose(scaled.coefficients / unit, expected.coefficients, rtol=1e-6)


@pytest.mark.parametrize(
    "visit",
    [
        DATA.visit * 0.25,
        pd.to_datetime({"year": 2020, "month": DATA.visit, "day": 15}),
        pd.cut(DATA.visit, 8),
    ],
    ids=["fractions", "months", "labels"],
)
def test_any_spelling_of_the_visits_gives_one_fit(visit):
    fit = gee("y ~ arm + x", DATA.assign(visit=visit), working="ar1")
    assert_allclose(
        fit.coefficients.estimate, REFERENCE["gee"]["gaussian"]["ar1"]["beta"], atol=1e-6
    )


def test_irregular_times_solve_the_equations_with_real_lags():
    fit = gee("y ~ x", working="ar1", time="hour")
    hour, same = DATA.hour.to_numpy(), DATA.id.to_numpy()[:, None] == DATA.id.to_numpy()
    unit = DATA.sort_values("hour").groupby("id").hour.diff().median()
    alpha = fit.posterior.criteria["working_correlation"]
    matrix = same * alpha ** (np.abs(hour[:, None] - hour) / unit)
    x = np.column_stack([np.ones(len(DATA)), DATA.x])
    solved = np.linalg.solve(matrix, x).T
    assert_allclose(fit.coefficients.estimate, np.linalg.solve(solved @ x, solved @ DATA.y), 1e-6)


def test_the_mixed_models_population_curve_matches_the_rates_and_gee():
    data = bgam.datasets.simulate_binary_visits(3, subjects=300)
    rates = data.groupby("visit").y.mean().to_numpy()
    marginal = gee("y ~ C(visit)", data, family="binomial").curve("visit").to_frame()
    assert_allclose(marginal.estimate, rates, atol=1e-8)
    model = bgam.Model("y ~ C(visit) + (1 | id)", data, family="binomial")
    mixed = model.fit(draws=400, chains=2, seed=1, progressbar=False)
    population = mixed.curve("visit", random="population").to_frame()
    assert (abs(population.estimate - rates) < 0.5 * marginal.sd).all()
    assert_allclose(population.sd, marginal.sd, rtol=0.2)
    typical = mixed.curve("visit", random="typical").to_frame()
    assert (rates - typical.estimate > 2 * marginal.sd).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"group": None}, "needs group="),
        ("y ~ x", {"group": "ids"}, "Did you mean 'id'"),
        ("y ~ x", {"working": "ar2"}, "correlation 'ar2'. Choose from"),
        ("y ~ x", {"working": "ar1", "time": None}, "needs time="),
        (
            "y ~ x",
            {"working": "ar1", "time": "quarter"},
            r"quarter=\d is repeated in the series id",
        ),
        ("y ~ x", {"time": "arm"}, "'arm' must hold numbers"),
        ("y ~ x + (1 | id)", {}, r"no random effects, such as \(1\|id\)"),
        ("y ~ s(x, tau=1)", {}, "tau= has no meaning"),
        (["y ~ x", "sigma ~ x"], {}, "no formula for sigma"),
        ("y ~ s(x, z, k=30)", {"data": DATA.assign(z=DATA.hour / 16).iloc[:20]}, r"s\(x"),
        ("count ~ x", {"family": "negative_binomial"}, "cannot fit the negative_binomial family"),
        ("y ~ x", {"data": DATA.assign(id=1)}, "names one subject"),
        ("y ~ x", {"dropout": "~ y"}, "misses a visit between"),
        ("y ~ visit", {"data": trial(0, 50), "dropout": "gone ~ y"}, "only a right side"),
        ("y ~ visit", {"data": trial(0, 50), "dropout": "~ lag(y)"}, "value at the last visit"),
        ("y ~ visit", {"data": trial(0, 50), "dropout": "~ z"}, "Unknown column 'z'"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(BgamError, match=message):
        gee(formula, **options)


def test_a_missing_dropout_covariate_is_refused():
    data = trial(0, 100).assign(z=lambda d: np.where(d.id == 3, np.nan, d.id))
    with pytest.raises(BgamError, match="reads 'z', which is missing"):
        gee("y ~ visit", data, dropout="~ y + z")


def test_separation_and_too_few_subjects_are_flagged():
    data = DATA.assign(event=DATA.event.where(DATA.arm == "a", 0))
    with pytest.warns(BgamWarning, match="Separation in 'arm'"):
        gee("event ~ arm + x", data, family="binomial")
    with pytest.warns(BgamWarning, match="4 subjects cannot give a full sandwich"):
        gee("y ~ s(x, k=6)", DATA[DATA.id <= 4])


def test_without_statsmodels_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "statsmodels", None)
    with pytest.raises(BgamError, match=r"pip install statsmodels"):
        gee("y ~ x")
