"""The benchmark models, in each contender's spelling."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from harness import HERE

from bgam.datasets import load, simulate_test_functions

FOUR = "y ~ s(x0) + s(x1) + s(x2) + s(x3)"


@dataclass(frozen=True)
class Case:
    """A model. `simpler` is another on the same data, fitted first to warm the process."""

    data: Callable[[], pd.DataFrame]
    formula: str
    simpler: str
    family: str = "gaussian"
    grouped: str | None = None  # a term in lme4's spelling
    sigma: str | None = None

    @property
    def mean(self):
        return f"{self.formula} + {self.grouped}" if self.grouped else self.formula

    @property
    def formulas(self):
        return [self.mean, self.sigma] if self.sigma else self.mean


def mcycle():
    return pd.read_csv(HERE.parent / "tests/reference/parity_data/mcycle.csv")


def surface():
    rng = np.random.default_rng(1)
    x, z = rng.random((2, 500))
    mean = 2 * np.exp(-8 * (x - 0.3) ** 2 - 5 * (z - 0.6) ** 2) + np.sin(4 * x * z)
    return pd.DataFrame({"x": x, "z": z, "y": rng.normal(mean, 0.4)})


def overdispersed():
    rng = np.random.default_rng(1)
    data = simulate_test_functions(rng, rows=500, family="poisson")
    return data.assign(y=rng.negative_binomial(3, 3 / (3 + data["truth"])))


def growth(subjects, family="gaussian"):
    """Simulate two groups' curves at 10 times; Gaussian subjects also have correlated slopes."""
    rng = np.random.default_rng(1)
    subject = np.repeat(np.arange(subjects), 10)
    t = (np.tile(np.arange(10), subjects) + rng.random(len(subject))) / 10
    own = rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 0.5]], subjects)[subject]
    eta = np.sin(2 * np.pi * t) + subject % 2 * 2 * t**2 + own[:, 0]
    if family == "gaussian":
        y = rng.normal(eta + own[:, 1] * t, 0.5)
    else:
        y = rng.binomial(1, 1 / (1 + np.exp(-eta)))
    group = np.where(subject % 2, "b", "a")
    return pd.DataFrame({"id": [f"s{i}" for i in subject], "group": group, "t": t, "y": y})


SIX = {
    "tumour_oxygen": Case(
        partial(load, "tumour_oxygen"), "StO2 ~ Group + s(Day, by=Group, k=5)", "StO2 ~ s(Day, k=4)"
    ),
    "co2": Case(
        partial(load, "co2"),
        "uptake ~ treatment * type + s(conc, by=treatment, k=7)",
        "uptake ~ s(conc, k=4)",
        "gamma",
        grouped="(1 | plant)",
    ),
    "four_normal": Case(partial(load, "four_normal"), FOUR, "y ~ s(x1, k=4)"),
    "four_poisson": Case(partial(load, "four_poisson"), FOUR, "y ~ s(x1, k=4)", "poisson"),
    "binary_trial": Case(
        partial(load, "binary_trial"),
        "y ~ arm + s(week, by=arm)",
        "y ~ s(week, k=4)",
        "binomial",
        grouped="(1 | id)",
    ),
    "subject_curves": Case(
        partial(load, "subject_curves"), 'y ~ s(t) + s(t, id, bs="fs", m=1, k=8)', "y ~ s(t, k=4)"
    ),
}
TEN = SIX | {
    "tensor": Case(surface, "y ~ te(x, z)", "y ~ s(x, k=4)"),
    "negative_binomial": Case(overdispersed, FOUR, "y ~ s(x1, k=4)", "negative_binomial"),
    "smooth_sigma": Case(
        mcycle, "accel ~ s(times, k=20)", "accel ~ s(times, k=4)", sigma="sigma ~ s(times)"
    ),
    "correlated_slopes": Case(
        partial(growth, 100), "y ~ group + s(t, by=group)", "y ~ s(t, k=4)", grouped="(1 + t | id)"
    ),
}
