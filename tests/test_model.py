"""The front door: arguments, priors and the model's description."""

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam import BgamError, Prior
from bgam.engines.empirical.profile import profile

FORMULA = "StO2 ~ Group + s(Day, by=Group, k=5)"


@pytest.fixture(scope="module")
def data():
    return bgam.datasets.load("tumour_oxygen")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"familly": "gamma"}, "Did you mean 'family'"),
        ({"select": "yes"}, "select must be True or False"),
        ({"correlation": "ar1"}, "bgam.correlation"),
        ({"priors": [Prior("Normal")]}, "priors must be a dict"),
        ({"priors": {"s(Days)": Prior("HalfNormal", sigma=1)}}, "'s\\(Days\\)'.*s\\(Day\\):Group"),
        ({"priors": {"sigma": 2}}, "must be a bgam.Prior"),
        ({"priors": {"Group": Prior("HalfNormal", sigma=1)}}, "'Group'.*bounded"),
        ({"priors": {"sigma": Prior("LKJCorr", eta=2)}}, "correlations of a term"),
    ],
)
def test_bad_arguments_of_a_model_are_named(arguments, message, data):
    with pytest.raises(BgamError, match=message):
        bgam.Model(FORMULA, data, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "rem"}, "Did you mean 'reml'"),
        ({"chain": 2}, "Did you mean 'chains'"),
        ({"draws": 0}, "draws must be a whole number"),
        ({"draws": 10**9}, "GiB"),
        ({"seed": 1.5}, "seed must be"),
        ({"target_accept": 80}, "target_accept must lie"),
        ({"smoothing_uncertainty": False}, "NUTS always includes it"),
        ({"method": "reml", "draws": 50}, "draws is for NUTS"),
        ({"method": "gcv", "smoothing_uncertainty": True}, "Use fit\\('reml'\\)"),
    ],
)
def test_bad_arguments_of_a_fit_are_named(arguments, message, data):
    with pytest.raises(BgamError, match=message):
        bgam.Model(FORMULA, data).fit(**arguments)


def test_a_term_as_written_takes_a_prior_for_its_correlations():
    panel = bgam.datasets.load("co2")
    models = [
        bgam.Model("uptake ~ (log(conc) | plant)", panel, priors={name: Prior("LKJCorr", eta=3)})
        for name in ("(log(conc) | plant)", "(1+log(conc)|plant)")
    ]
    assert str(models[0]) == str(models[1]) and "eta=3" in str(models[0])


def test_gcv_names_a_method_that_can_fit_what_it_cannot(data):
    with pytest.raises(BgamError, match=r"GCV cannot fit the student_t family.*reml"):
        bgam.Model(FORMULA, data, "student_t").fit("gcv")


def test_the_narrower_name_wins_and_every_prior_is_printed(data):
    priors = {
        "s(Day):Group[Control]": Prior("Exponential", lam=2),
        "s(Day):Group": Prior("HalfNormal", sigma=7),
        "Group": Prior("Normal", mu=3, sigma=0.001),
    }
    model = bgam.Model(FORMULA, data, priors=priors)
    lines = str(model).splitlines()
    for quantity, prior in [
        ("tau[s(Day):Group[Control]]", "Exponential"),
        ("tau[s(Day):Group[Treatment]]", "HalfNormal"),
        ("sigma", "HalfStudentT"),
        ("Day", "numbers"),
    ]:
        assert any(line.split()[:1] == [quantity] and prior in line for line in lines)
    fit = model.fit(seed=1, progressbar=False)
    assert fit.coefficients.loc["Group[Treatment]", "estimate"] == pytest.approx(3, abs=0.001)


def test_empirical_bayes_ignores_priors_and_says_so(data):
    priors = {"tau": Prior("Uniform", lower=0, upper=1), "Group": Prior("Normal", sigma=0.1)}
    fit = bgam.Model(FORMULA, data, priors=priors).fit("reml")
    assert fit.aic == pytest.approx(bgam.Model(FORMULA, data).fit("reml").aic)
    assert "does not use the priors" in str(fit.summary())


@pytest.mark.parametrize(("ripple", "wiggly"), [(0.3, False), (0.45, True)])
def test_reml_finds_the_better_of_two_optima(ripple, wiggly):
    """A trend with a fast, small ripple has one optimum that ignores the ripple."""
    rng = np.random.default_rng(4)
    x = np.linspace(0, 1, 300)
    frame = {"x": x, "y": x + ripple * np.sin(20 * np.pi * x) + rng.normal(0, 0.4, 300)}
    fit = bgam.Model("y ~ s(x, k=40)", pd.DataFrame(frame)).fit("reml")
    _, scores = profile(fit.specification, fit.posterior, "s(x)")
    assert np.sum(np.diff(np.sign(np.diff(scores))) < 0) >= 1
    assert fit.posterior.criteria["score"] <= scores.min() + 1e-6
    assert (fit.edf["s(x)"] > 20) == wiggly


def test_a_model_cannot_be_changed(data):
    with pytest.raises(AttributeError, match="never changes"):
        bgam.Model(FORMULA, data).formula = "StO2 ~ Day"
