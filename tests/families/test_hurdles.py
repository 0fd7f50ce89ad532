"""What is particular to a model with a part for the zeros."""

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
