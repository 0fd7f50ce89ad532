"""The allowance for having estimated the hyperparameters."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bgam


@pytest.mark.parametrize("subjects", [16, 150])
def test_a_singular_covariance_of_effects_widens_intervals_only_a_little(subjects):
    correlations = []
    for seed in range(0, 16, 2):
        rng, n = np.random.default_rng(seed), 6 * subjects
        data = pd.DataFrame({"id": np.arange(n) // 6, "z": rng.uniform(size=n)})
        data["y"] = rng.normal(0, 0.5, subjects)[data.id] + rng.normal(0, 0.5, n)
        model = bgam.Model("y ~ z + (1 + z | id)", data)
        wide, plain = (model.fit("reml", smoothing_uncertainty=on) for on in (True, False))
        ratio = wide.predict().to_frame().sd / plain.predict().to_frame().sd
        assert 1 <= ratio.mean() < 1.25
        np.testing.assert_allclose(wide.coefficients.sd[:2], plain.coefficients.sd[:2], rtol=0.1)
        correlations.append(wide.hyperparameters.estimate["corr[(1+z|id):Intercept,z]"])
    assert np.abs(correlations).max() > 0.999
    rescaled = bgam.Model("y ~ z + (1 + z | id)", data.assign(z=1000 * data.z)).fit("reml")
    assert rescaled.coefficients.sd.iloc[0] == pytest.approx(wide.coefficients.sd.iloc[0], rel=1e-4)


def test_a_curve_estimated_as_straight_has_the_error_of_a_grid_over_tau():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"x": rng.random(150)})
    data["y"] = 0.25 * np.sin(np.pi * data["x"]) + rng.normal(0, 0.6, 150)
    model, new = bgam.Model("y ~ s(x, k=8)", data), pd.DataFrame({"x": np.linspace(0.02, 0.98, 9)})
    fit = model.fit("reml")
    assert fit.edf.iloc[1] < 1.01
    found, logs, errors = fit.predict(new).to_frame(), [], []
    for tau in np.geomspace(1e-3, 30, 25):
        given = bgam.Model(f"y ~ s(x, k=8, tau={tau})", data).fit("reml")
        frame = given.predict(new).to_frame()
        prior = model.specification.parameters[0].log_prior(tau)
        logs.append(given.marginal_loglik + prior + np.log(tau))
        errors.append(frame["sd"] ** 2 + (frame["estimate"] - found["estimate"]) ** 2)
    np.testing.assert_allclose(found["sd"], np.sqrt(special.softmax(logs) @ errors), rtol=0.04)
    plain = bgam.Model("y ~ s(x, k=8)", data, like="mgcv").fit("reml", smoothing_uncertainty=True)
    assert (found["sd"] / plain.predict(new).to_frame()["sd"]).max() > 1.3


def test_bands_cover_a_slope_that_is_often_estimated_as_constant():
    covered = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"x": rng.random(150)})
        data["y"] = 0.3 * np.sin(np.pi * data["x"]) + rng.normal(0, 0.8, 150)
        slope = bgam.Model("y ~ s(x, k=8)", data).fit("reml").curve("x", n=20).derivative()
        frame = slope.to_frame()
        truth = 0.3 * np.pi * np.cos(np.pi * frame["x"])
        covered.append(truth.between(frame["lower"], frame["upper"]).mean())
    assert np.mean(covered) > 0.9
