"""What is particular to a model with a part for the zeros."""

import warnings

import numpy as np
import pytest

import bgam


@pytest.mark.parametrize("k", [3, 10])
def test_a_hurdles_zeros_are_no_evidence_on_the_curve_of_its_amounts(k):
    rng = np.random.default_rng(0)
    x = rng.random(1500)
    y = (rng.random(1500) < 0.1) * rng.lognormal(np.sin(9 * x), 0.7)
    fit = bgam.Model(f"y ~ s(x, k={k})", {"x": x, "y": y}, "hurdle_lognormal").fit("reml")
    assert list(fit.check().findings["kind"]) == ["basis_size"] * (k == 3)


def test_amounts_are_flagged_far_into_where_there_are_only_zeros():
    rng = np.random.default_rng(0)
    x = rng.random(400)
    y = (rng.random(400) < 0.5) * (x < 0.6) * rng.gamma(3, 1, 400)
    fit = bgam.Model(["y ~ s(x)", "hu ~ x"], {"x": x, "y": y}, "hurdle_gamma").fit("reml")
    for ask in (fit.predict, lambda: fit.curve("x"), lambda: fit.term("s(x)", {"x": [0.9]})):
        with pytest.warns(bgam.BgamWarning, match="where y is above zero"):
            ask()
    with warnings.catch_warnings(action="error"):
        fit.curve("x", parameter="hu")
        fit.predict({"x": [0.7]})


def test_an_average_over_such_rows_is_flagged_too():
    rng = np.random.default_rng(0)
    x, g = rng.random(400), rng.choice(["a", "b"], 400)
    y = (rng.random(400) < 0.5) * (x < 0.6) * rng.gamma(3, 1, 400)
    fit = bgam.Model("y ~ s(x) + g", {"x": x, "g": g, "y": y}, "hurdle_gamma").fit("reml")
    with pytest.warns(bgam.BgamWarning, match="where y is above zero"):
        fit.curve("g", others="average")


def test_the_share_of_zeros_is_the_binomial_fit_of_them():
    rng = np.random.default_rng(0)
    x = np.floor(rng.gamma(0.5, 200, 700))
    zero = rng.random(700) < np.where(x == 0, 0.75, 0.05)
    # The amounts are noisier at one end, which is no reason to doubt the zeros there.
    amounts = rng.lognormal(np.log1p(x) / 2, np.where(x < 20, 1.5, 0.4))
    data = {"x": x, "zero": zero, "y": ~zero * amounts}
    fit = bgam.Model(["y ~ s(x)", "hu ~ s(x)"], data, "hurdle_lognormal").fit("reml")
    alone = bgam.Model("zero ~ s(x)", data, "binomial").fit("reml").predict().to_frame()
    shares = fit.predict(parameter="hu").to_frame()
    np.testing.assert_allclose(shares["estimate"], alone["estimate"], atol=1e-3)
