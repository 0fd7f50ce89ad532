"""Fits to simulated data agree with SciPy's maximum likelihood, which finds the true values."""

import numpy as np
import pandas as pd
import pytest
from families.cases import Compound
from numpy.testing import assert_allclose
from scipy import optimize, stats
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
INVERSE_LINKS = {
    **dict.fromkeys(["sigma", "shape", "theta", "phi"], np.exp),
    "nu": lambda eta: 3 + np.exp(eta),
    "zi": expit,
}
# How far an estimate may be from SciPy's, in SciPy's standard errors, and an SD, as a share.
# A posterior mean also differs by its prior, its skew and its Monte Carlo error.
LIMITS = {"reml": (0.15, 0.1), "nuts": (0.8, 0.25)}

pytestmark = pytest.mark.parametrize("method", ["reml", "nuts"])


def log_likelihood(family, data, p):
    """Return each row's, from SciPy's distributions, for the parameters `p` as bgam names them."""
    y, eta = data["y"].to_numpy(), p["Intercept"] + p["x"] * data["x"].to_numpy()
    mu = np.exp(eta)
    for name, inverse in INVERSE_LINKS.items():
        if f"{name}:z" in p:
            p[name] = inverse(p[f"{name}:Intercept"] + p[f"{name}:z"] * data["z"].to_numpy())
    match family.removeprefix("zero_inflated_"):
        case "gaussian":
            law, shape = stats.norm, (eta, p["sigma"])
        case "lognormal":
            law, shape = stats.lognorm, (p["sigma"], 0, mu)
        case "student_t":
            law, shape = stats.t, (p["nu"], eta, p["sigma"])
        case "binomial":
            law, shape = stats.bernoulli, (expit(eta),)
        case "poisson":
            law, shape = stats.poisson, (mu,)
        case "gamma":
            law, shape = stats.gamma, (p["shape"], 0, mu / p["shape"])
        case "negative_binomial":
            law, shape = stats.nbinom, (p["theta"], p["theta"] / (p["theta"] + mu))
        case "beta":
            law, shape = stats.beta, (p["phi"] * expit(eta), p["phi"] * expit(-eta))
        case "tweedie":
            phi = p["relative_phi"] * y.mean() ** (2 - p["power"])
            return Compound(mu, phi, p["power"]).logpdf(y)
        case "ordinal":
            second = p["cutpoint[2|3]"]
            cuts = np.array([-np.inf, -1, second, second + p["gap[3]"], np.inf])
            return np.log(expit(cuts[y] - eta) - expit(cuts[y - 1] - eta))
    discrete = isinstance(law, stats.rv_discrete)
    exact = law.logpmf(y, *shape) if discrete else law.logpdf(y, *shape)
    if "zi" in p:
        return np.log(p["zi"] * (y == 0) + (1 - p["zi"]) * np.exp(exact))
    if "status" in data:
        tails = law.logcdf(y, *shape), law.logsf(y - discrete, *shape)
        return np.select([data["status"] == "left", data["status"] == "right"], tails, exact)
    return exact


def maximum_likelihood(family, data, truth):
    """Return the estimates and their standard errors, searching from the truth."""

    def loss(values):
        return -log_likelihood(family, data, dict(zip(truth, values, strict=True))).sum()

    def gradient(values):
        return optimize.approx_fprime(values, loss, 1e-6)

    values = np.array(list(truth.values()), float)
    values = optimize.minimize(loss, values, method="Nelder-Mead", options={"xatol": 1e-3}).x
    covariance = np.linalg.inv(optimize.approx_fprime(values, gradient, 1e-3))
    return pd.DataFrame({"estimate": values, "sd": np.sqrt(covariance.diagonal())}, list(truth))


def assert_recovers(formula, columns, family, method, truth, rows=N, vague=()):
    """Judge `vague` parameters, whose likelihood is far from normal, by a likelihood ratio."""
    data = pd.DataFrame({"x": X, "z": Z, **columns})[:rows]
    options = {"draws": 300, "chains": 2, "progressbar": False} if method == "nuts" else {}
    fit = bgam.Model(formula, data, family=family).fit(method, seed=1, **options)
    truth = {"Intercept": 0.8, "x": 0.9, **truth}
    best = maximum_likelihood(family, data, truth)
    assert ((best["estimate"] - pd.Series(truth)).abs() < 3.5 * best["sd"]).all(), best

    table = pd.concat([fit.coefficients, fit.hyperparameters]).loc[best.index]
    if vague:
        peak, found = (log_likelihood(family, data, dict(t["estimate"])) for t in (best, table))
        assert 2 * (peak - found).sum() < stats.chi2.ppf(0.99, len(best)), (table, best)
    table, best = table.drop(list(vague)), best.drop(list(vague))
    shift, ratio = LIMITS[method]
    assert ((table["estimate"] - best["estimate"]).abs() < shift * best["sd"]).all(), (table, best)
    assert_allclose(table["sd"], best["sd"], rtol=ratio)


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
    tails = {"student_t": ["sigma", "nu"], "negative_binomial": ["theta"]}.get(family, [])
    vague = tails if rows < N else []
    assert_recovers("censored(y, status) ~ x", columns, family, method, truth, rows, vague)


@pytest.mark.parametrize(("family", "name", "level", "simulate"), MODELLED)
def test_a_formula_for_another_parameter(family, name, level, simulate, method):
    y = simulate(np.random.default_rng(3), level + Z)
    truth = {f"{name}:Intercept": level, f"{name}:z": 1}
    vague = []
    if family == "student_t":
        truth["sigma"] = 1
        vague = list(truth)  # A formula for nu can make it infinite at little cost.
    assert_recovers(["y ~ x", f"{name} ~ z"], {"y": y}, family, method, truth, vague=vague)
