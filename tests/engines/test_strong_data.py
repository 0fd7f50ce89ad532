"""The defaults do not overrule data that are far from their usual scale."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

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
