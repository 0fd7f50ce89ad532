"""Separation is named where the likelihood has no maximum, and only there."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import bgam
from bgam.engines.nuts.anchor import find_mode
from bgam.latent.separation import separation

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


@pytest.mark.parametrize("seed", range(4))
def test_separation_is_found_across_many_orders_of_magnitude(seed):
    x = np.exp(5 * np.random.default_rng(seed).normal(size=300))
    with pytest.warns(bgam.BgamWarning, match="Separation in 'x':"):
        bgam.Model("y ~ x", {"x": x, "y": x > 1}, "binomial").fit("reml")


@pytest.mark.filterwarnings("ignore:s.x.. nine tenths")
def test_terms_that_are_unsure_only_far_from_the_data_are_not_separated():
    rng = np.random.default_rng(0)
    data = events("outlier", 2).assign(year=rng.integers(1995, 2015, 300))
    data["smoker"] = rng.random(300) < 0.6
    for formula in ("y ~ year * smoker", "y ~ s(x)"):
        assert not bgam.Model(formula, data, "binomial").fit("reml").posterior.problems


@pytest.mark.parametrize("kind", ["complete", "quasi-complete"])
def test_a_widened_prior_still_tames_separation(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150) if kind == "complete" else rng.integers(-20, 21, 150)
    model = bgam.Model(
        "y ~ x", {"x": x, "y": x + 0.5 * (x == 0) * rng.normal(size=150) > 0}, "binomial"
    )
    with pytest.warns(bgam.BgamWarning, match="Separation in 'x':"):
        fit = model.fit(seed=1, progressbar=False)
    assert [problem.kind for problem in fit.posterior.problems] == ["separation"]
    # The slope is what it takes to tell the nearest rows apart, and not orders more.
    gap = x[x > 0].min() - x[x < 0].max()
    assert 0 < fit.coefficients.loc["x", "lower"] < fit.coefficients.loc["x", "estimate"] < 30 / gap


@pytest.mark.parametrize(("formula", "family"), [("y ~ s(x)", "binomial"), ("y ~ x", "ordinal")])
def test_separation_that_only_hyperpriors_hold_back_is_found(formula, family):
    x = np.random.default_rng(0).normal(size=100)
    y = np.abs(x) > 0.7 if family == "binomial" else np.digitize(x, [-0.5, 0.5])
    spec = bgam.Model(formula, {"x": x, "y": y}, family).specification
    assert [problem.kind for problem in separation(*find_mode(spec)[:2])] == ["separation"]
