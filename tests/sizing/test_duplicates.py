"""A random effect that the errors' correlation already contains leaves no ridge."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam
from bgam.correlation import CompoundSymmetry, Unstructured

VISITS = Unstructured("visit", "id")
MEAN = "y ~ arm * visit"


def trial(subjects=60, visits=4):
    rng, row = np.random.default_rng(1), np.arange(subjects * visits)
    data = pd.DataFrame({"id": row // visits, "visit": row % visits, "arm": row // visits % 2})
    data["w"] = np.exp(rng.normal(0, 1.5, len(row)))
    data["u"], data["e"] = rng.normal(size=subjects)[data["id"]], rng.normal(size=len(row))
    return data.assign(y=3 * data["u"] + data["e"] + data["arm"] * data["visit"] / 2)


def same_coefficients(fit, other):
    names = ["Intercept", "arm", "arm:visit"]
    assert_allclose(fit.coefficients.loc[names], other.coefficients.loc[names], atol=2e-3)


@pytest.mark.parametrize("effects", ["(1 | id)", "(1 + visit | id)"])
def test_beside_unstructured_errors_the_fit_is_that_without_the_effects(effects):
    fit = bgam.Model(f"{MEAN} + {effects}", trial(), correlation=VISITS).fit("reml")
    plain = bgam.Model(MEAN, trial(), correlation=VISITS).fit("reml")
    same_coefficients(fit, plain)
    own = plain.hyperparameters
    assert_allclose(fit.hyperparameters.loc[own.index], own, atol=2e-3)
    assert "held at zero" in " ".join(str(fit.summary()).split())


def test_the_sampler_needs_no_repair():
    model = bgam.Model(f"{MEAN} + (1 | id)", trial(), correlation=VISITS)
    fit = model.fit(seed=1, chains=2, cores=1, progressbar=False)
    assert not fit.posterior.notes
    assert fit.posterior.convergence["ess_bulk"] > 500


@pytest.mark.parametrize("effects", ["(1 | id)", "(1 + visit | id)"])
def test_beside_compound_symmetry_the_effects_stay(effects):
    data = trial()
    data["y"] += data["visit"] * np.sin(data["id"])
    fit = bgam.Model(f"{MEAN} + {effects}", data, correlation=CompoundSymmetry("id")).fit("reml")
    same_coefficients(fit, bgam.Model(f"{MEAN} + {effects}", data).fit("reml"))
    assert fit.hyperparameters.loc["rho", "estimate"] == 0


def test_a_negative_correlation_is_kept():
    data = trial()
    data["y"] = data["e"] - 0.7 * data.groupby("id")["e"].transform("mean")
    fit = bgam.Model(f"{MEAN} + (1 | id)", data, correlation=CompoundSymmetry("id")).fit("reml")
    same_coefficients(fit, bgam.Model(MEAN, data, correlation=CompoundSymmetry("id")).fit("reml"))
    assert fit.hyperparameters.loc["rho", "estimate"] < -0.2


def test_weights_can_tell_the_two_apart():
    data = trial().eval("y = u + e / sqrt(w)")
    fit = bgam.Model(f"{MEAN} + (1 | id)", data, correlation=VISITS, weights="w").fit("reml")
    assert fit.hyperparameters.loc["tau[(1|id)]", "estimate"] == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ("(1 | id)", {"like": "mgcv"}),
        ("(1 | id)", {"priors": {"tau": bgam.Prior("HalfNormal", sigma=1)}}),
        ("(0 + w | id)", {}),
        ("(1 | site)", {}),
    ],
)
def test_nothing_else_is_held(effects, options):
    data = trial().eval("site = id // 6")
    model = bgam.Model(f"{MEAN} + {effects}", data, correlation=VISITS, **options)
    assert not model.specification.fixed
