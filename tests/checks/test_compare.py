"""Comparisons against mgcv, nlme and lme4, and the ones that are refused."""

import json
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from results.fitted_examples import panel

import bgam
from bgam.correlation import ARMA, CompoundSymmetry, Unstructured

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/comparison.json").read_text())


def reml(formula, family="gaussian", data=None, **options):
    return bgam.Model(formula, panel() if data is None else data, family, **options).fit("reml")


@cache
def nuts(formula, shuffled=False):
    data = panel().sample(frac=1, random_state=0) if shuffled else panel()
    return bgam.Model(formula, data).fit(seed=1, chains=2, draws=500, progressbar=False)


@pytest.mark.parametrize(
    "case", REFERENCE["deviance"], ids=lambda c: f"{c['data']}-{c['family']}-{c['method']}"
)
def test_analysis_of_deviance_is_mgcv_s(case):
    data, formulas = bgam.datasets.load(case["data"]), case["formulas"]
    models = {f: bgam.Model(f, data, case["family"], like="mgcv") for f in formulas[::-1]}
    fits = {f: model.fit(case["method"]) for f, model in models.items()}
    found = bgam.compare(fits)
    anova = found.anova
    assert list(anova.index) == formulas and list(anova["against"][1:]) == formulas[:-1]
    np.testing.assert_allclose(anova["resid_df"], case["resid_df"], atol=0.05)
    np.testing.assert_allclose(anova["deviance"], case["deviance"], rtol=1e-4)
    np.testing.assert_allclose(anova["change"][1:], case["change"], rtol=2e-3)
    np.testing.assert_allclose(np.log(anova["p_value"][1:]), np.log(case["p_value"]), rtol=0.01)
    np.testing.assert_allclose(found.table["aic"][formulas], case["aic"], atol=0.1)
    assert found.table.index[0] == formulas[np.argmin(case["aic"])]


def test_error_structures_are_tested_as_in_nlme():
    data = bgam.datasets.load("nottem")
    errors = {"none": None} | {f"AR({p})": ARMA(time="month", group="year", p=p) for p in (1, 2)}
    formula = "temp ~ year + factor(month)"
    fits = {name: bgam.Model(formula, data, correlation=e).fit("ml") for name, e in errors.items()}
    found, expected = bgam.compare(fits), REFERENCE["serial"]
    np.testing.assert_allclose(found.table["marginal_loglik"][list(fits)], expected["loglik"])
    np.testing.assert_allclose(found.likelihood_ratios["p_value"], expected["p_value"], rtol=1e-3)
    assert found.table.index[0] == "AR(1)" and found.anova.empty


@pytest.mark.parametrize("simple", [ARMA("month", "year"), CompoundSymmetry(group="year")])
def test_a_structure_is_nested_in_the_unstructured_one(simple):
    data = bgam.datasets.load("nottem").query("month <= 4")
    errors = {"simple": simple, "free": Unstructured("month", "year")}
    fits = {k: reml("temp ~ factor(month)", data=data, correlation=e) for k, e in errors.items()}
    ratios = bgam.compare(fits).likelihood_ratios
    gain = fits["free"].marginal_loglik - fits["simple"].marginal_loglik
    assert gain > 0
    assert (ratios["df"].item(), ratios["chi_square"].item()) == pytest.approx((10 - 2, 2 * gain))


def test_fixed_effects_of_mixed_models_are_tested_by_ml_only():
    data, expected = bgam.datasets.load("co2"), REFERENCE["mixed"]
    models = {x: bgam.Model(f"uptake ~ log(conc) {x} + (1 | plant)", data) for x in ("", "+ type")}
    fits = {name: model.fit("ml") for name, model in models.items()}
    np.testing.assert_allclose([f.marginal_loglik for f in fits.values()], expected["loglik"])
    p_value = bgam.compare(fits).likelihood_ratios["p_value"].item()
    assert p_value == pytest.approx(expected["p_value"], rel=1e-3)
    restricted = bgam.compare({name: model.fit("reml") for name, model in models.items()})
    assert "marginal_loglik" not in restricted.table and restricted.likelihood_ratios.empty
    assert "REML likelihoods cannot be compared" in repr(restricted)
    with pytest.raises(bgam.BgamError, match="gcv"):
        models[""].fit("gcv").marginal_loglik  # noqa: B018


def test_reml_tests_random_effects_under_equal_fixed_effects():
    fits = {e: reml(f"y ~ x + s(z) + ({e} | id)") for e in ("1", "1 + x")}
    ratios = bgam.compare(fits).likelihood_ratios
    gain = fits["1 + x"].marginal_loglik - fits["1"].marginal_loglik
    assert (ratios["df"].item(), ratios["chi_square"].item()) == pytest.approx((2, 2 * gain))


@pytest.mark.parametrize(
    "pair",
    [("s(x)", "s(z) + arm"), ("log(x)", "x + z"), ("x", "s(x, bs='cc', period=2.5, k=10) + z")],
)
def test_models_that_are_not_nested_get_no_test(pair):
    found = bgam.compare({side: reml(f"y ~ {side}") for side in pair})
    assert found.anova.empty and "No model is nested" in repr(found)


def test_a_lognormal_is_compared_on_the_scale_of_the_response():
    fits = {family: reml("positive ~ s(x)", family) for family in ("lognormal", "gamma")}
    logged = reml("log(positive) ~ s(x)").aic + 2 * np.log(panel().positive).sum()
    assert bgam.compare(fits).table["aic"]["lognormal"] == pytest.approx(logged)


@pytest.mark.filterwarnings("ignore:Importance sampling")
@pytest.mark.parametrize("group", [None, "id"])
def test_bayesian_fits_are_paired_whatever_the_order_of_their_rows(group):
    mixed = "y ~ s(x) + z + (1 | id)"
    fits = {"<b>line</b>": nuts("y ~ x"), "mixed": nuts(mixed, shuffled=True)}
    found = bgam.compare(fits, group=group, refit=False)
    labels = None if group is None else panel().id
    line, curve = (fit.loo(labels, refit=False).elpd_i.to_series() for fit in fits.values())
    gaps = (curve - line).to_numpy()
    assert list(found.table.index) == ["mixed", "<b>line</b>"]
    assert abs(found.table["elpd_diff"].iloc[1]) == pytest.approx(gaps.sum())
    assert found.table["dse"].iloc[1] == pytest.approx(gaps.std() * np.sqrt(len(gaps)))
    assert "'mixed' predicts best" in repr(found) and "<b>" not in found._repr_html_()


def test_folds_compare_fits_by_any_method():
    fits = {"line": nuts("y ~ x"), "curve": reml("y ~ s(x) + z + (1 | id)")}
    found = bgam.compare(fits, group="id", k=3, progressbar=False)
    assert found.table["elpd"]["curve"] == fits["curve"].kfold(3, "id", progressbar=False).elpd


def test_refusals():
    data, base, counts = panel(), reml("y ~ x"), reml("count ~ x", "poisson")
    low = data.assign(
        status=np.where(data.y < 0, "left", "none"), gappy=data.z.where(data.z > -0.9)
    )
    for first, second, message in [
        (base, reml("y ~ x + gappy", data=low), "different rows.*gappy"),
        (reml("y ~ x", data=data[:90]), reml("y ~ x", data=data[90:180]), "values of y differ"),
        (reml("positive ~ x"), reml("log(positive) ~ x"), "transformation"),
        (counts, reml("count ~ x"), "probability and a density"),
        (reml("count ~ x"), reml("count ~ x", "tweedie"), "zeros"),
        (counts, reml("count ~ x", "poisson", weights="trials"), "weights"),
        (base, reml("censored(y, status) ~ x", data=low), "censor different rows"),
        (base, nuts("y ~ x"), "one method"),
        (base, bgam.gee("y ~ x", data, group="id"), "GEE"),
        (base, bgam.Model("y ~ x", data).prior_fit(1, draws=10), "prior"),
        (base, bgam.Model("y ~ x", data), "must be a bgam.Fit"),
    ]:
        with pytest.raises(bgam.BgamError, match=message):
            bgam.compare({"a": first, "b": second})
    with pytest.raises(bgam.BgamError, match="dict"):
        bgam.compare([base, base])
    with pytest.raises(bgam.BgamError, match="k=10"):
        bgam.compare({"a": base, "b": base}, group="id")


def test_a_comparison_is_a_table_that_prints_as_a_report():
    data = bgam.datasets.load("saturating")
    fits = {"<line>": reml("y ~ x", data=data), "curve": reml("y ~ s(x)", data=data)}
    found = pickle.loads(pickle.dumps(bgam.compare(fits)))
    assert len(found) == 2 and found.index[0] == found["aic"].idxmin() == "curve"
    assert found.loc["<line>", "aic"] == fits["<line>"].aic
    for plain in (found.table, found.round(1), found.T, found.reset_index(), found[["aic"]]):
        assert type(plain) is pd.DataFrame
    assert "'curve' has the lowest AIC" in str(found) and len(found.anova) == 2
    assert "&lt;line&gt;" in found._repr_html_()
