"""Whole fits to real data against glmmTMB, gamlss, mgcv, MASS and nnet.

See tests/reference/more_families.R.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam

FOLDER = Path(__file__).parents[1] / "reference"
CASES = json.loads((FOLDER / "more_families.json").read_text())["cases"]


def fitted(name, method, **more):
    case = CASES[name]
    data = pd.read_csv(FOLDER / "parity_data" / f"{case['data']}.csv")
    if "Sat" in data:
        data["Sat"] = pd.Categorical(data["Sat"], ["Low", "Medium", "High"], ordered=True)
    model = bgam.Model(case["formula"], data, case["family"], **dict(case["options"]), **more)
    return case, data, model.fit(method)


def having(key):
    return [name for name, case in CASES.items() if key in case]


def assert_same_parameters(fit, case, rtol):
    for key, value in dict(case.get("parameters", ())).items():
        assert fit.hyperparameters.loc[key, "estimate"] == pytest.approx(value, rel=rtol)


@pytest.mark.parametrize("name", having("coefficients"))
def test_maximum_likelihood(name):
    case, data, fit = fitted(name, "ml")
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-5)
    table = fit.coefficients
    assert_allclose((table["estimate"] - case["coefficients"]) / table["sd"], 0, atol=2e-3)
    assert_same_parameters(fit, case, 1e-3)
    if "se" in case:
        assert_allclose(table["sd"], case["se"], rtol=2e-3)
    if "probabilities" in case:
        shares = fit.predict(data[:5], scale="probability").to_frame()["estimate"]
        assert_allclose(shares, np.ravel(case["probabilities"]), atol=1e-5)


@pytest.mark.parametrize("name", having("marginal"))
def test_random_effects_are_integrated_out(name):
    case, _, fit = fitted(name, "ml")
    assert fit.marginal_loglik == pytest.approx(case["marginal"], abs=0.1)
    assert_same_parameters(fit, case, 0.05)


@pytest.mark.parametrize("name", having("link"))
def test_smooths_are_mgcvs(name):
    case, data, fit = fitted(name, "reml", like="mgcv")
    names = fit.specification.family.contrasts or fit.specification.design.predictors
    for parameter, link, se in zip(names, case["link"], case["link_se"], strict=False):
        found = fit.predict(data.iloc[case["at"]], scale="link", parameter=parameter).to_frame()
        assert_allclose((found["estimate"] - link) / se, 0, atol=0.01)
        assert_allclose(found["sd"], se, rtol=0.1)


def test_a_hurdles_null_model_has_one_share_of_zeros():
    _, data, fit = fitted("hurdle_poisson, quine, glmmTMB", "ml")
    null = bgam.Model("Days ~ 1", data, "hurdle_poisson").fit("ml")
    assert fit.deviance_explained == pytest.approx(1 - fit.deviance / null.deviance)


def test_a_hurdles_curve_is_at_the_median_exposure_in_any_unit():
    _, data, fit = fitted("hurdle_poisson, epil, glmmTMB", "ml")
    formulas = CASES["hurdle_poisson, epil, glmmTMB"]["formula"]
    other = bgam.Model(formulas, data.assign(base=1e4 * data["base"]), "hurdle_poisson").fit("ml")
    expected = fit.curve("lage", n=3, at={"base": data["base"].median()}).to_frame()["estimate"]
    assert_allclose(other.curve("lage", n=3).to_frame()["estimate"], expected, rtol=1e-5)
