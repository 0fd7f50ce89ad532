"""Simulated models: well-specified ones, and ones with a planted fault. Seeds vary the design."""

import numpy as np
import pandas as pd
from scipy.special import expit

import bgam
from bgam.correlation import ARMA

FAMILIES = (
    "gaussian",
    "poisson",
    "binomial",
    "gamma",
    "negative_binomial",
    "beta",
    "student_t",
    "lognormal",
    "tweedie",
    "ordinal",
    "zero_inflated_poisson",
)


def respond(rng, family, eta, noise=0.5):
    n, mean = len(eta), np.exp(eta + 1)
    if family == "tweedie":
        return rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)
    if family == "ordinal":
        return 1 + np.digitize(2 * eta + rng.logistic(size=n), [-1, 0.3, 1.5])
    return {
        "gaussian": lambda: eta + noise * rng.normal(size=n),
        "poisson": lambda: rng.poisson(mean),
        "binomial": lambda: rng.binomial(1, expit(2 * eta)),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "negative_binomial": lambda: rng.negative_binomial(3, 3 / (3 + mean)),
        "beta": lambda: rng.beta(20 * expit(eta), 20 * expit(-eta)),
        "student_t": lambda: eta + noise * rng.standard_t(4, n),
        "lognormal": lambda: np.exp(eta + noise * rng.normal(size=n)),
        "zero_inflated_poisson": lambda: rng.poisson(mean) * (rng.random(n) > 0.25),
    }[family]()


def frame(rng, subjects, times):
    n, ids = subjects * times, np.repeat(np.arange(subjects), times)
    columns = {
        "id": ids,
        "t": np.tile(np.arange(times), subjects),
        "g": np.array(["a", "b"])[ids % 2],
    }
    return pd.DataFrame(columns | {"x": rng.random(n), "z": rng.random(n), "w": rng.normal(size=n)})


def ar1(rng, subjects, times, phi):
    errors = rng.normal(size=(subjects, times))
    for t in range(1, times):
        errors[:, t] = phi * errors[:, t - 1] + np.sqrt(1 - phi**2) * errors[:, t]
    return errors.ravel()


def visits(seed, subjects=20, times=10, phi=0.0):
    rng = np.random.default_rng(seed)
    data = frame(rng, subjects, times)
    data["y"] = np.sin(3 * data.t / times) + data.x + rng.normal(0, 0.5, subjects)[data.id]
    data["y"] += 0.4 * ar1(rng, subjects, times, phi)
    return data


def sound(seed):
    rng = np.random.default_rng([1, seed])
    subjects, times = rng.choice([15, 25, 50]), rng.choice([8, 12, 20])
    d = frame(rng, subjects, times)
    family, wave, u = FAMILIES[seed % 11], 0.8 * np.sin(2 * np.pi * d.x), d.t / times
    level, slope = rng.normal(0, 0.4, (2, subjects))[:, d.id]
    formula, eta = [
        ("s(x)", wave),
        ("s(x) + s(z) + w", wave + (d.z - 0.5) ** 2 + 0.2 * d.w),
        ("g + s(x, by=g)", np.where(d.g == "a", wave, d.x - 0.5)),
        ("te(x, z)", np.sin(3 * d.x) * (2 * d.z - 1)),
        ("s(t, k=6) + x + (1 | id)", np.sin(3 * u) - d.x + level),
        ("s(x, bs='cr') + t + (1 + t | id)", wave + level + 2 * slope * u),
        ("s(x, bs='cc', period=1) + s(w)", wave + 0.5 * np.tanh(d.w)),
        ("s(x) + s(t, id, bs='fs', k=4)", wave + level + slope * np.sin(3 * u)),
        ("s(x) + s(z) + ti(x, z)", wave * (0.5 + d.z)),
    ][seed % 9]
    eta = np.asarray(eta)
    if family == "gaussian" and seed % 2:
        d["y"] = eta + 0.5 * ar1(rng, subjects, times, 0.5)
        return bgam.Model(f"y ~ {formula}", d, correlation=ARMA(time="t", group="id"))
    d["y"] = respond(rng, family, eta)
    return bgam.Model(f"y ~ {formula}", d, family)


def eight_cycles(seed):
    rng = np.random.default_rng([2, seed])
    family = ("gaussian", "poisson", "gaussian", "binomial", "gamma")[seed % 5]
    d = frame(rng, rng.choice([15, 30, 60]) + 20 * (family == "binomial"), 10)
    if seed % 3 == 0:
        d["x"] = np.linspace(0, 1, len(d))
    eta = np.sin(16 * np.pi * d.x.to_numpy())
    d["y"] = respond(rng, family, eta, rng.choice([0.1, 0.3, 0.7]))
    return bgam.Model(("y ~ s(x, k=10)", "y ~ s(x, k=10) + s(z)")[seed % 2], d, family)


def overdispersed(seed):
    rng = np.random.default_rng([3, seed])
    d = frame(rng, rng.choice([15, 30, 60]), 10)
    eta, right = np.sin(2 * np.pi * d.x), ("s(x)", "s(x) + (1 | id)")[seed % 2]
    if seed % 3 == 0:
        d["y"] = rng.binomial(20, rng.beta(8 * expit(eta), 8 * expit(-eta)))
        return bgam.Model(f"cbind(y, 20 - y) ~ {right}", d, "binomial")
    theta = rng.choice([1, 2, 4])
    d["y"] = rng.negative_binomial(theta, theta / (theta + np.exp(1.5 + eta)))
    return bgam.Model(f"y ~ {right}", d, "poisson")


def autocorrelated(seed):
    rng = np.random.default_rng([4, seed])
    phi = rng.choice([0.5, 0.7, 0.9])
    if seed % 2:
        d = visits(seed, rng.choice([20, 40]), rng.choice([8, 15]), phi).sample(
            frac=1, random_state=0
        )
        return bgam.Model("y ~ s(t, k=6) + x + (1 | id)", d)
    d = frame(rng, 1, rng.choice([120, 200, 500]))
    along = d.t / len(d) if seed % 4 else d.x
    d["y"] = np.sin(2 * np.pi * along) + 0.5 * ar1(rng, 1, len(d), phi)
    return bgam.Model("y ~ s(t)" if seed % 4 else "y ~ s(x)", d)


def twin_covariates(seed):
    rng = np.random.default_rng([5, seed])
    d, family = frame(rng, rng.choice([10, 30]), 10), FAMILIES[seed % 2]
    d["z"] = d.x + rng.choice([0.003, 0.01, 0.05]) * rng.normal(size=len(d))
    d["y"] = respond(rng, family, np.sin(2 * np.pi * d.x.to_numpy()))
    return bgam.Model(
        ("y ~ s(x) + s(z)", "y ~ s(x) + z", "y ~ s(x) + s(z) + s(w)")[seed % 3], d, family
    )


def wild_subject(seed):
    rng = np.random.default_rng([6, seed])
    subjects = rng.choice([12, 20, 40])
    d = frame(rng, subjects, rng.choice([6, 10]))
    wild, u = d.id == 3, d.t / d.t.max()
    eta = np.sin(3 * u) + rng.normal(0, 0.3, subjects)[d.id]
    oddity = (3.0, 6 * (u - 0.5), 3 * rng.normal(size=len(d)), 2.5)[seed % 4]
    family = "poisson" if seed % 4 == 3 else "gaussian"
    d["y"] = respond(rng, family, np.asarray(eta + wild * oddity), 0.3)
    effects = "(1 + t | id)" if seed % 3 == 1 else "(1 | id)"
    return bgam.Model(f"y ~ s(t, k=5) + {effects}", d, family)


FAULTS = {
    "eight sine cycles": (eight_cycles, "basis_size"),
    "overdispersion": (overdispersed, "dispersion"),
    "AR(1) errors": (autocorrelated, "autocorrelation"),
    "two nearly equal covariates": (twin_covariates, "concurvity"),
    "one wild subject": (wild_subject, "influence"),
}
