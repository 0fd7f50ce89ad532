"""A term whose prior was swapped in PyMC keeps its draws, and nothing guesses at that prior."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bgam

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.uniform(-1, 1, 120), "g": np.arange(120) % 12})
DATA["y"] = np.sin(2 * DATA.x) + rng.normal(size=12)[DATA.g] + rng.normal(size=120)
REFUSAL = r'replaced in PyMC.*gr\(id, dist="student"\)'


@cache
def fits(formula, family="gaussian", kind="random"):
    fit = bgam.Model(formula, DATA, family).fit(seed=1, draws=400, progressbar=False)
    design = fit.specification.design
    terms = tuple(
        replace(t, distribution="replaced") if t.kind == kind else t for t in design.terms
    )
    spec = replace(fit.specification, design=replace(design, terms=terms))
    return fit, bgam.Fit(spec, fit.posterior)


@pytest.mark.parametrize(
    ("effects", "kind"),
    [("(1 | g)", "random"), ("(x | g)", "random"), ("(1 | g)", "smooth")],
)
def test_what_needs_only_the_draws_is_unchanged(effects, kind, tmp_path):
    fit, replaced = fits(f"y ~ s(x, k=5) + {effects}", kind=kind)
    replaced.save(tmp_path / "fit.nc")
    for each in (replaced, bgam.load(tmp_path / "fit.nc")):
        summary = each.summary()
        assert "replaced in PyMC" in str(summary)
        assert "Total edf" not in str(summary)
        assert "edf" not in summary["Smooths and random effects"]
        assert_frame_equal(each.coefficients, fit.coefficients)
        assert_frame_equal(each.hyperparameters, fit.hyperparameters)
        for random in ("typical", "fitted", "population"):
            assert_frame_equal(*(f.predict(random=random).to_frame() for f in (each, fit)))
        with pytest.raises(bgam.BgamError, match=REFUSAL):
            each.edf  # noqa: B018
    assert replaced.plot(residuals=True).axes
    assert "log_prior" not in replaced.to_arviz().children


@pytest.mark.parametrize("effects", ["(1 | g)", "(x | g)"])
@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.curve("x", random="new"),
        lambda fit: fit.simulate(random="new"),
        lambda fit: fit.loo(group="g"),
        lambda fit: fit.kfold(2, progressbar=False),
        lambda fit: fit.predict(DATA.assign(g=99)[:2], history=DATA.assign(g=99)[2:5]),
        lambda fit: fit.check(),
        lambda fit: fit.model.fit("reml"),
        lambda fit: fit.model.prior_fit(),
        lambda fit: fit.model.to_pymc(),
    ],
)
def test_what_needs_the_distribution_refuses(effects, call):
    with pytest.raises(bgam.BgamError, match=REFUSAL):
        call(fits(f"y ~ s(x, k=5) + {effects}", kind="random")[1])


def test_a_population_mean_needs_only_the_random_effects_priors():
    formula = "y > 0 ~ s(x, k=5) + (1 | g)"
    with pytest.raises(bgam.BgamError, match=REFUSAL):
        fits(formula, "binomial")[1].curve("x")
    assert_frame_equal(*(f.curve("x").to_frame() for f in fits(formula, "binomial", "smooth")))
