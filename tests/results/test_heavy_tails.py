"""A quantity without a posterior mean still gets an estimate inside its interval."""

import numpy as np
import pandas as pd
import pytest

import bgam


@pytest.mark.parametrize("band", ["pointwise", "simultaneous"])
def test_the_population_count_of_three_groups_is_not_set_by_one_draw(band):
    rng = np.random.default_rng(0)
    g, x = np.repeat(range(3), 30), rng.random(90)
    data = pd.DataFrame({"g": g, "x": x, "y": rng.poisson(np.exp(x + np.array([0, 1, 3])[g]))})
    fit = bgam.Model("y ~ x + (1 | g)", data, "poisson").fit(seed=1, progressbar=False)
    curve = fit.curve("x", n=5)
    table, draws = curve.to_frame(band=band), curve.draws.to_numpy().reshape(-1, 5)
    assert (draws.mean(axis=0) > np.quantile(draws, 0.975, axis=0)).all()
    np.testing.assert_allclose(table["estimate"], np.median(draws, axis=0))
    assert np.isfinite(table["sd"]).all()

    typical = fit.curve("x", n=5, scale="link")
    means = typical.draws.mean(["chain", "draw"])
    np.testing.assert_allclose(typical.to_frame(band=band)["estimate"], means)


@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_draws_that_overflow_give_an_infinite_sd():
    rng = np.random.default_rng(0)
    data = {"x": rng.random(80), "y": rng.lognormal(size=80) * (rng.random(80) < 0.7)}
    fit = bgam.Model(["y ~ x", "hu ~ 1"], data, "hurdle_lognormal").fit("reml")
    table = fit.curve("x", at={"x": [0.5, 30, 1e4]}).to_frame()
    assert list(np.isfinite(table["sd"])) == [True, True, False]
    assert table["sd"].iloc[-1] == np.inf
