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
