"""Tests of terms, against mgcv's summary and closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bgam
from bgam.results.reports import significance
from bgam.results.reports.chi_square import weighted_tail

CASES = json.loads((Path(__file__).parents[1] / "reference/significance.json").read_text())["cases"]


def assert_same_evidence(p, expected):
    """Compare p-values as normal scores. mgcv resolves none below about 1e-5."""
    scores = [stats.norm.isf(np.maximum(values, 1e-4) / 2) for values in (p, expected)]
    np.testing.assert_allclose(*scores, atol=0.03)


@pytest.mark.parametrize("name", CASES)
def test_tests_agree_with_mgcv(name):
    case = CASES[name]
    data = bgam.datasets.load(case["data"]).head(case["rows"])
    options = {"select": case["select"], "knots": case["knots"]}
    model = bgam.Model(case["formula"], data, case["family"], like="mgcv", **options)
    fit = model.fit(case["method"])
    summary = fit.summary()
    assert_same_evidence(summary["Coefficients"]["p_value"], case["coefficients"])
    terms = fit.anova().drop(columns="den_df")
    # mgcv tests a term that is also in an interaction at the reference levels.
    highest = [sum(label in other.split(":") for other in terms.index) < 2 for label in terms.index]
    for table, expected in (
        (summary["Smooths and random effects"], np.array(case["smooths"])[:, 1:]),
        (terms.loc[highest], np.reshape(case["terms"], (-1, 3))[highest]),
    ):
        df, statistic, p = table.to_numpy(float).T[-3:]
        np.testing.assert_allclose(df, expected[:, 0], atol=0.02)
        np.testing.assert_allclose(statistic, expected[:, 1], rtol=0.02, atol=0.01)
        assert_same_evidence(p, expected[:, 2])


def test_anova_of_a_linear_model_is_the_classical_one():
    data = bgam.datasets.load("factor_additive")
    test = stats.f_oneway(*(rows["y"] for _, rows in data.groupby("x0")))
    table = bgam.Model("y ~ x0", data).fit("reml").anova()
    np.testing.assert_allclose(
        table.loc["x0"], [3, len(data) - 4, test.statistic, test.pvalue], rtol=1e-6
    )


def test_many_subjects_get_the_same_test_from_two_moments(monkeypatch):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"id": rng.integers(200, size=900), "x": rng.random(900)})
    data["y"] = np.sin(5 * data["x"]) + rng.normal(0, 0.3, 200)[data["id"]] + rng.normal(size=900)
    model = bgam.Model("y ~ s(x) + (1 + x | id)", data)
    exact = model.fit("reml").summary()["Smooths and random effects"].iloc[1]
    monkeypatch.setattr(significance, "EXACT_SIZE", 10)
    matched = model.fit("reml").summary()["Smooths and random effects"].iloc[1]
    assert matched["ref_df"] != exact["ref_df"]
    assert matched["F"] * matched["ref_df"] == pytest.approx(exact["F"] * exact["ref_df"])
    assert 1e-5 < exact["p_value"] < 0.5
    assert matched["p_value"] == pytest.approx(exact["p_value"], rel=0.15)


@pytest.mark.parametrize("df", [1, 2, 7.5, 400, 20_000])
@pytest.mark.parametrize("p", [1 - 1e-9, 0.99, 0.5, 0.3, 0.05, 1e-40])
def test_one_weight_gives_the_chi_square_and_f_tails(df, p):
    x, weight, degrees = stats.chi2.isf(p, df), np.array([3.0]), np.array([df], float)
    assert weighted_tail(3 * x, weight, degrees) == pytest.approx(p, rel=1e-7, abs=0)
    for residual in (1, 12, 450, 1e6):
        expected = stats.f.sf(x / df, df, residual)
        found = weighted_tail(3 * x, weight, degrees, residual)
        assert found == pytest.approx(expected, rel=1e-7, abs=0)


@pytest.mark.parametrize("x", [0.1, 2.0, 9.0, 40.0])
def test_two_weights_match_a_convolution(x):
    inside = integrate.quad(
        lambda u: stats.chi2.pdf(u, 3) * stats.chi2.sf(x - 0.2 * u, 1), 0, x / 0.2, epsabs=0
    )[0]
    expected = inside + stats.chi2.sf(x / 0.2, 3)
    found = weighted_tail(x, np.array([1.0, 0.2]), np.array([1.0, 3.0]))
    assert found == pytest.approx(expected, rel=1e-6, abs=0)


def test_anova_of_a_sampled_fit_is_near_the_classical_one():
    data = bgam.datasets.load("factor_additive")
    test = stats.f_oneway(*(rows["y"] for _, rows in data.groupby("x0")))
    model = bgam.Model("y ~ x0", data)
    table = model.fit(seed=1, progressbar=False).anova()
    np.testing.assert_allclose(table.loc["x0"][:3], [3, np.inf, 3 * test.statistic], rtol=0.1)
    with pytest.raises(bgam.BgamError, match="prior"):
        model.prior_fit(1, draws=50).anova()
