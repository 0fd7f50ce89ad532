"""A formula for sigma beside random effects, against nlme and closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam

NLME = json.loads((Path(__file__).parents[1] / "reference/variance_functions.json").read_text())
DATA = pd.DataFrame(NLME["data"])
VISITS = ["y ~ t + (1 | id)", "sigma ~ C(t)"]


def sigmas(fit, data):
    return fit.predict(data, parameter="sigma").to_frame()


def trial(seed, subjects, sds):
    rng = np.random.default_rng(seed)
    subject, t = np.divmod(np.arange(subjects * len(sds)), len(sds))
    y = t + rng.normal(size=subjects)[subject] + rng.normal(0, np.array(sds)[t])
    return pd.DataFrame({"id": subject, "t": t, "y": y})


@pytest.mark.parametrize(
    ("name", "formulas", "method", "weights"),
    [
        ("visits", VISITS, "reml", None),
        ("ml", VISITS, "ml", None),
        ("weights", ["y ~ t + x + offset(o) + (1 | id)", "sigma ~ C(t)"], "reml", "w"),
        ("slopes", ["y ~ t + (1 + t | id)", "sigma ~ t + x"], "reml", None),
    ],
)
def test_estimates_are_those_of_nlme(name, formulas, method, weights):
    fit, nlme = bgam.Model(formulas, DATA, weights=weights).fit(method), NLME["fits"][name]
    assert_allclose(sigmas(fit, DATA)["estimate"], nlme["sigma"], rtol=2e-3)
    assert_allclose(fit.hyperparameters["estimate"].iloc[0], nlme["tau"], rtol=2e-3)
    assert_allclose(fit.coefficients.loc["t", "estimate"], nlme["slope"], rtol=1e-3)
    # nlme takes the variances as known.
    assert 0.999 < fit.coefficients.loc["t", "sd"] / nlme["se"] < 1.05
    if method == "ml":
        assert_allclose(fit.marginal_loglik, nlme["loglik"], atol=1e-3)


def test_two_rows_each_give_the_variance_within_subjects_and_its_error():
    data = trial(0, 200, [0.6, 0.6])
    fit = bgam.Model(["y ~ t + (1 | id)", "sigma ~ 1"], data).fit("reml")
    sigma = np.diff(data["y"].to_numpy().reshape(-1, 2)).std(ddof=1) / np.sqrt(2)
    got = sigmas(fit, data[:1]).iloc[0]
    assert_allclose(got["estimate"], sigma, rtol=1e-4)
    assert_allclose(np.log(got["upper"] / sigma), 1.96 / np.sqrt(2 * 199), rtol=0.05)


def test_the_sampler_agrees_with_reml():
    data = trial(0, 150, [0.6, 0.8, 1.0, 1.5])
    model = bgam.Model(VISITS, data)
    sampled = sigmas(model.fit(seed=1, progressbar=False), data[:4])
    assert_allclose(sampled["estimate"], sigmas(model.fit("reml"), data[:4])["estimate"], rtol=0.03)


def test_a_sigma_of_zero_is_reported():
    data = trial(0, 30, [0.0, 1.0, 1.0])
    # The first visit now varies less than a shared effect plus any noise would let it.
    data["y"] -= 0.3 * np.repeat(data["y"].to_numpy()[::3], 3) * (data["t"] == 0)
    with pytest.warns(bgam.BgamWarning, match="sigma from zero in 30 rows"):
        fit = bgam.Model(VISITS, data).fit("reml")
    first = data.loc[data["t"] == 0, "y"]
    assert sigmas(fit, data[:1])["estimate"].iloc[0] < 0.02
    assert_allclose(fit.hyperparameters["estimate"].iloc[0], first.std(), rtol=0.02)


def test_another_family_is_fitted_without_a_joint_mode():
    data = trial(0, 60, [0.5, 0.75, 1.0, 1.25])
    normal = sigmas(bgam.Model(VISITS, data).fit("reml"), data[:4])
    # So many degrees of freedom make it the normal model.
    priors = {"nu": bgam.Prior("Normal", mu=300, sigma=10)}
    model = bgam.Model(VISITS, data, "student_t", priors=priors)
    sampled = sigmas(model.fit(seed=1, progressbar=False), data[:4])
    assert_allclose(sampled["estimate"], normal["estimate"], rtol=0.1)
    estimated = sigmas(bgam.Model(VISITS, data, "student_t").fit("reml"), data[:4])
    assert_allclose(estimated["estimate"], normal["estimate"], rtol=0.1)


def test_one_censored_row_leaves_the_estimates_and_errors_of_the_normal_model():
    data = trial(0, 100, [0.5, 0.75, 1.0, 1.5])
    data["status"] = np.where(data.index == 5, "left", "none")
    censored = ["censored(y, status) ~ t + (1 | id)", VISITS[1]]
    exact, found = (bgam.Model(f, data).fit("reml").coefficients for f in (VISITS, censored))
    fixed = ~exact.index.str.contains("id")
    assert ((found["estimate"] - exact["estimate"]) / exact["sd"])[fixed].abs().max() < 0.1
    assert_allclose(found["sd"][fixed], exact["sd"][fixed], rtol=0.05)
