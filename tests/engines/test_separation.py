"""Separation is named where the likelihood has no maximum, and only there."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import bgam

COVARIATES = {
    "outlier": lambda z: np.append(z[1:], 99999.0),
    "skewed": lambda z: np.exp(3.5 * z) - 1,
    "mostly zero": lambda z: np.append(np.maximum(z[1:] - 0.3, 0), 1e5),
}


def events(covariate, seed):
    rng = np.random.default_rng(seed)
    x = COVARIATES[covariate](rng.normal(size=300))
    return pd.DataFrame({"x": x, "y": rng.random(300) < special.expit(x)})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("origin", [0, 2000])
@pytest.mark.parametrize("covariate", COVARIATES)
def test_a_finite_maximum_is_not_called_separation(covariate, origin):
    data = events(covariate, 0)
    design = np.column_stack([np.ones(300), data["x"]])
    root = optimize.root(lambda b: (data["y"] - special.expit(design @ b)) @ design, [0, 1])
    fit = bgam.Model("y ~ x", data.assign(x=data["x"] + origin), "binomial").fit("reml")
    assert_allclose(fit.coefficients.loc["x", "estimate"], root.x[1], rtol=1e-3)


@pytest.mark.parametrize("covariate", COVARIATES)
def test_an_outlier_hides_no_separation(covariate):
    data = events(covariate, 1)
    with pytest.warns(bgam.BgamWarning, match="Separation in 'x':"):
        bgam.Model("y ~ x", data.assign(y=data["x"] > 0.5), "binomial").fit("reml")
    data["g"] = np.where(data.index == np.argmin(data["y"]), "rare", "common")
    with pytest.warns(bgam.BgamWarning, match="Separation in 'g':"):
        bgam.Model("y ~ g + x", data, "binomial").fit("reml")
