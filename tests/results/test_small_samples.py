"""Results that allow for estimated variances, against lm, lmerTest and emmeans."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bgam
from bgam.results.estimates import student

FOLDER = Path(__file__).parents[1] / "reference"
R = json.loads((FOLDER / "small_samples.json").read_text())
BALANCED = pd.DataFrame(R["data"])
UNBALANCED = BALANCED[BALANCED.kept]
LIMITS = ["lower", "upper"]


def read(name):
    simulated = {"balanced": BALANCED, "unbalanced": UNBALANCED}
    return simulated[name] if name in simulated else pd.read_csv(FOLDER / f"parity_data/{name}.csv")


def eight_rows(method="reml"):
    return bgam.Model("extra ~ C(group)", read("sleep").query("ID <= 4")).fit(method)


def reach(table):
    return (table["upper"] - table["lower"]) / (2 * table["sd"])


@pytest.mark.parametrize("method", ["reml", "ml", "gcv"])
def test_eight_rows_get_the_answers_of_lm(method):
    fit = eight_rows(method)
    table = fit.summary()["Coefficients"]
    assert_allclose(table[LIMITS], R["sleep"]["limits"], rtol=1e-6)
    assert_allclose(table["p_value"], R["sleep"]["p"], rtol=1e-6)
    gap = fit.curve("group").difference("group")
    assert_allclose(gap.to_frame()[LIMITS].iloc[0], [-0.0096, 3.1096], atol=1e-4)
    assert gap.probability(below=0).probability[0] == pytest.approx(0.0255, abs=0.004)
    new = fit.simulate(pd.DataFrame({"group": [1, 2]}), seed=1).to_frame()
    assert_allclose(new[LIMITS], np.array(R["sleep"]["prediction"])[:, 1:], atol=0.13)


def test_the_draws_of_a_linear_model_are_multivariate_t():
    fit = eight_rows()
    x, draws = fit.design_matrix().to_numpy(), fit.idata.posterior
    squares = np.square((draws["beta"].values[0] - fit.posterior.mean) @ x.T).sum(axis=1)[:5000]
    variance = draws["sigma"].values[0, :5000] ** 2
    assert stats.kstest(squares / 2 / fit.scale, stats.f(2, 6).cdf).pvalue > 0.01
    assert stats.kstest(squares / variance, stats.chi2(2).cdf).pvalue > 0.01
    assert stats.kstest(6 * fit.scale / variance, stats.chi2(6).cdf).pvalue > 0.01


@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_the_simultaneous_band_of_a_line_is_working_and_hotellings():
    fit = bgam.Model("y ~ x", BALANCED.head(8)).fit("reml")
    x = 5 + np.tan(np.linspace(-1.55, 1.55, 100))
    band = fit.curve("x", at={"x": x}).to_frame(band="simultaneous")
    assert_allclose(reach(band), np.sqrt(2 * stats.f.isf(0.05, 2, 6)), rtol=0.04)


@pytest.mark.parametrize("name", R["cases"])
def test_mixed_models_agree_with_lmertest(name):
    case = R["cases"][name]
    fit = bgam.Model(case["formula"], read(case["data"]), weights=case["weights"]).fit("reml")
    table = fit.summary()["Coefficients"]
    estimate, sd, df, p = np.transpose(case["coefficients"])
    assert_allclose(table["estimate"], estimate, atol=1e-4)
    assert_allclose(table["sd"], sd, rtol=1e-4)
    assert_allclose(reach(table), stats.t.isf(0.025, df), rtol=1e-4)
    assert_allclose(table["p_value"], p, atol=1e-5)
    found, expected = fit.anova().to_numpy(), np.array(case["anova"])
    if name == "nested_coding":
        # lmerTest's test of arm changes when arm * cue is written as arm / cue.
        expected[0] = R["cases"]["unbalanced"]["anova"][0]
    assert_allclose(found[:, [0, 2]], expected[:, [0, 2]], rtol=1e-4, atol=1e-6)
    # For several contrasts at once, lmerTest's df change a little with the reference level.
    assert_allclose(found[:, 1], expected[:, 1], rtol=0.03)
    assert_allclose(found[:, 3], expected[:, 3], atol=1e-3)


def assert_as_emmeans(table, name):
    expected = np.array(R[name])[:, [0, 1, 3, 4]]
    assert_allclose(table[["estimate", "sd", *LIMITS]], expected, atol=5e-4)


def test_each_row_of_an_estimate_has_its_own_df():
    fit = bgam.Model("y ~ arm * t + (t | id)", UNBALANCED).fit("reml")
    curves = fit.curve("t", by="arm", at={"t": [0, 2, 5]})
    assert_as_emmeans(curves.to_frame(), "means")
    assert_as_emmeans(curves.difference("arm").to_frame().sort_values(["t", "arm"]), "differences")
    assert_as_emmeans(curves.derivative().to_frame().query("t == 2"), "trends")
    assert (reach(curves.to_frame(band="simultaneous")) > reach(curves.to_frame())).all()

    data = UNBALANCED.assign(y=np.exp(UNBALANCED.y))
    logged = bgam.Model("y ~ arm * t + (t | id)", data, "lognormal").fit("reml")
    curves = logged.curve("t", by="arm", at={"t": [0, 2, 5]}, scale="link")
    assert_as_emmeans(curves.to_frame(), "means")


def test_correlated_errors_agree_with_emmeans():
    errors = bgam.correlation.ARMA(time="t", group="id")
    fit = bgam.Model("y ~ arm + t", UNBALANCED, correlation=errors).fit("reml")
    assert_as_emmeans(fit.curve("t", by="arm", at={"t": [0, 5]}).to_frame(), "serial")


def subjects(count, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"id": np.arange(4 * count) // 4, "t": np.tile([-3, -1, 1, 3], count)})
    y = rng.normal(0, 2, count)[data.id] + rng.normal(size=len(data))
    return data.assign(arm=np.where(data.id % 2, "b", "a"), y=y)


@pytest.mark.parametrize(("count", "method"), [(6, "reml"), (6, "gcv"), (100, "reml")])
def test_a_balanced_design_has_the_df_of_its_strata_in_tables_and_draws(count, method):
    fit = bgam.Model("y ~ arm + t + (1 | id)", subjects(count, 1)).fit(method)
    df = np.array([count - 2, 3 * count - 1])
    assert_allclose(fit.anova()["den_df"], df, rtol=1e-4)
    table = fit.coefficients.iloc[1:3]
    assert_allclose(reach(table), stats.t.isf(0.025, df), rtol=1e-4)
    drawn = np.quantile(fit.idata.posterior["beta"].values[0, :, 1:3], 0.975, axis=0)
    assert_allclose((drawn - table["estimate"]) / table["sd"], stats.t.isf(0.025, df), rtol=0.05)


def test_a_new_subjects_mean_has_the_limits_of_the_subjects_means():
    data = subjects(6, 1)
    fit = bgam.Model("y ~ 1 + (1 | id)", data).fit("reml")
    new = fit.simulate(pd.DataFrame({"id": [99] * 4}), random="new", seed=1)
    means = data.groupby("id").y.mean()
    expected = stats.t.isf(0.025, 5) * means.std() * np.sqrt(1 + 1 / 6)
    found = np.quantile(abs(new.draws.mean("row") - means.mean()), 0.95)
    assert found == pytest.approx(expected, rel=0.04)


def test_a_variance_that_the_errors_duplicate_does_not_cost_df():
    data, errors = subjects(6, 1), bgam.correlation.CompoundSymmetry("id")
    fit = bgam.Model("y ~ arm + t + (1 | id)", data, correlation=errors).fit("reml")
    assert fit.specification.fixed == {"rho": 0.0}
    assert_allclose(fit.anova()["den_df"], [4, 17], rtol=0.01)


def test_a_known_scale_keeps_normal_limits():
    data = subjects(6, 1).assign(y=np.arange(24) % 5)
    fit = bgam.Model("y ~ arm + (1 | id)", data, "poisson").fit("reml")
    assert_allclose(reach(fit.summary()["Coefficients"]), stats.norm.isf(0.025))


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson"])
def test_p_values_agree_with_intervals_beside_a_smooth(family):
    data = UNBALANCED.assign(y=np.ceil(np.exp(UNBALANCED.y / 2)))
    fit = bgam.Model("y ~ cue + s(x) + (1 | id)", data, family).fit("reml")
    p = fit.summary()["Coefficients"]["p_value"].iloc[1]
    gap = fit.curve("cue", scale="link").difference("cue").to_frame(prob=1 - p)
    assert gap["lower"][0] == pytest.approx(0, abs=1e-6)


def test_many_rows_get_interpolated_quantiles():
    df = np.geomspace(1, 1e6, 3 * student.NODES)
    assert_allclose(student.critical_values(df, 0.95), stats.t.isf(0.025, df), rtol=1e-6)


def test_a_saved_fit_keeps_its_df_and_an_older_file_its_normal_limits(tmp_path):
    fit = bgam.Model("y ~ arm * cue + (1 | id)", UNBALANCED).fit("reml")
    fit.save(tmp_path / "fit.nc")
    loaded = bgam.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.coefficients, fit.coefficients)
    pd.testing.assert_frame_equal(loaded.anova(), fit.anova())
    older = bgam.Fit(fit.specification, replace(fit.posterior, small_sample=None))
    older._term_tables = {}
    assert_allclose(reach(older.coefficients), stats.norm.isf(0.025))
    pd.testing.assert_frame_equal(older.anova(), fit.anova())
    released = bgam.load(Path(__file__).parents[1] / "storage/format_1/reml_by.nc")
    assert_allclose(reach(released.coefficients), stats.norm.isf(0.025))
    assert_allclose(released.anova()["den_df"], 72 - released.edf.sum())
