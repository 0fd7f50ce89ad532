"""Fits to simulated data find the parameters that made it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bgam

N = 500
X, Z = np.random.default_rng(0).uniform(-1, 1, (2, N))
ETA = 0.8 + 0.9 * X
MU = np.exp(ETA)


def negative_binomial(rng, theta):
    return rng.negative_binomial(theta, theta / (theta + MU))


def inflated(rng, zi, counts):
    return np.where(rng.random(N) < zi, 0, counts)


def beta(rng, phi):
    return rng.beta(phi * expit(ETA), phi * expit(-ETA))


def tweedie(rng, phi, power):
    count = rng.poisson(MU ** (2 - power) / (phi * (2 - power)))
    return rng.gamma(count * (2 - power) / (power - 1), phi * (power - 1) * MU ** (power - 1))


# family -> how to simulate it, and its other parameters
PLAIN = {
    "gaussian": (lambda rng: rng.normal(ETA, 0.5), {"sigma": 0.5}),
    "lognormal": (lambda rng: rng.lognormal(ETA, 0.5), {"sigma": 0.5}),
    "student_t": (lambda rng: ETA + 0.5 * rng.standard_t(5, N), {"sigma": 0.5, "nu": 5}),
    "binomial": (lambda rng: rng.binomial(1, expit(ETA)), {}),
    "poisson": (lambda rng: rng.poisson(MU), {}),
    "gamma": (lambda rng: rng.gamma(3, MU / 3), {"shape": 3}),
    "negative_binomial": (lambda rng: negative_binomial(rng, 2), {"theta": 2}),
    "beta": (lambda rng: beta(rng, 12), {"phi": 12}),
    "tweedie": (
        lambda rng: tweedie(rng, 1.5, 1.3),
        {"relative_phi": 1.5 * MU.mean() ** -0.7, "power": 1.3},
    ),
    "ordinal": (
        lambda rng: np.digitize(ETA + rng.logistic(size=N), [-1, 0.5, 2.5]) + 1,
        {"cutpoint[2|3]": 0.5, "gap[3]": 2},
    ),
    "zero_inflated_poisson": (lambda rng: inflated(rng, 0.3, rng.poisson(MU)), {"zi": 0.3}),
    "zero_inflated_negative_binomial": (
        lambda rng: inflated(rng, 0.3, negative_binomial(rng, 3)),
        {"zi": 0.3, "theta": 3},
    ),
}
# family, parameter, the intercept of its formula (whose slope is 1), and a simulator
MODELLED = [
    ("gaussian", "sigma", -1, lambda rng, eta: rng.normal(ETA, np.exp(eta))),
    ("student_t", "nu", 0, lambda rng, eta: ETA + rng.standard_t(3 + np.exp(eta))),
    ("gamma", "shape", 1, lambda rng, eta: rng.gamma(np.exp(eta), MU / np.exp(eta))),
    ("negative_binomial", "theta", 0, lambda rng, eta: negative_binomial(rng, np.exp(eta))),
    ("beta", "phi", 2, lambda rng, eta: beta(rng, np.exp(eta))),
    (
        "zero_inflated_poisson",
        "zi",
        -1,
        lambda rng, eta: inflated(rng, expit(eta), rng.poisson(MU)),
    ),
]

pytestmark = pytest.mark.parametrize("method", ["reml", "nuts"])


def assert_recovers(formula, columns, family, method, truth, rows=N):
    model = bgam.Model(formula, pd.DataFrame({"x": X, "z": Z, **columns})[:rows], family=family)
    options = {"draws": 300, "chains": 2, "progressbar": False} if method == "nuts" else {}
    fit = model.fit(method, seed=1, **options)
    truth = pd.Series({"Intercept": 0.8, "x": 0.9, **truth})
    table = pd.concat([fit.coefficients, fit.hyperparameters]).loc[truth.index]
    assert ((table["estimate"] - truth).abs() < 3.5 * table["sd"]).all(), table
    # A wide interval would cover anything.
    assert table.loc["x", "sd"] < 0.25


@pytest.mark.parametrize("family", PLAIN)
def test_each_family(family, method):
    simulate, truth = PLAIN[family]
    assert_recovers("y ~ x", {"y": simulate(np.random.default_rng(1))}, family, method, truth)


@pytest.mark.parametrize(
    "family", ["gaussian", "lognormal", "student_t", "gamma", "poisson", "negative_binomial"]
)
def test_censoring_at_both_ends(family, method):
    simulate, truth = PLAIN[family]
    y = simulate(np.random.default_rng(2))
    floor, ceiling = np.quantile(y, [0.3, 0.8], method="nearest")
    status = np.select([y <= floor, y >= ceiling], ["left", "right"], "none")
    columns = {"y": np.clip(y, floor, ceiling), "status": status}
    rows = 120 if method == "nuts" else N  # Tail probabilities are slow.
    assert_recovers("censored(y, status) ~ x", columns, family, method, truth, rows)


@pytest.mark.parametrize(("family", "name", "level", "simulate"), MODELLED)
def test_a_formula_for_another_parameter(family, name, level, simulate, method):
    y = simulate(np.random.default_rng(3), level + Z)
    truth = {f"{name}:Intercept": level, f"{name}:z": 1}
    assert_recovers(["y ~ x", f"{name} ~ z"], {"y": y}, family, method, truth)
