"""The designs of the coverage study: two groups, seen at the same times from 0 to 10."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import replication
from scipy.interpolate import CubicSpline
from scipy.special import expit

GRID = np.linspace(0, 10, 41)
DAYS = (0, 2, 5, 7, 10)


@dataclass(frozen=True)
class Design:
    """A design. Its true curves are the natural cubic splines through `means` at its times.

    With a basis function for each time, a thin-plate smooth spans exactly those splines.
    """

    family: str
    subjects: int
    shape: str
    times: tuple
    means: Callable
    k: int
    sd: float = 1.0
    subject_sd: float = 0.0
    representable: bool = True

    def truth(self, t, order=0):
        """Return both groups' curves, or their derivatives, on the link scale."""
        times = np.array(self.times, float)
        return CubicSpline(times, self.means(times), axis=1, bc_type="natural")(t, order)

    @property
    def null(self):
        return not np.diff(self.truth(GRID), axis=0).any()

    @property
    def formula(self):
        response = "cbind(y, n - y)" if self.family == "binomial" else "y"
        subjects = ' + s(id, bs="re")' if self.subject_sd else ""
        return f"{response} ~ group + s(t, by=group, k={self.k}){subjects}"


def even(count):
    return tuple(np.linspace(0, 10, count))


def tumour(subjects, effect, shape):
    control, treated = np.array([[4, 27, 3, 2, 0.5], [7, 4, 50, 45, 56]])
    means = [control, control + effect * (treated - control)]
    return Design("gaussian", subjects, shape, DAYS, lambda t: means, k=5, sd=10.0)


def flat(t):
    return [0 * t, 0 * t]


def lines(t):
    return [0.05 * t, 0.15 * t - 0.3]


def gentle(t):
    return [0.5 * np.sin(np.pi * t / 10), 0.8 * np.cos(np.pi * t / 10)]


def alike(t):
    return [np.sin(np.pi * t / 10)] * 2


def peaked(t):
    return [0.05 * t - 0.5, 2 * np.exp(-(((t - 4) / 1.2) ** 2)) - 0.5]


DESIGNS = {
    "tumour-10": tumour(10, 1.0, "sharp"),
    "tumour-10-fifth": tumour(10, 0.2, "sharp, a fifth of the effect"),
    "tumour-4": tumour(4, 1.0, "sharp"),
    "tumour-4-fifth": tumour(4, 0.2, "sharp, a fifth of the effect"),
    "tumour-10-null": tumour(10, 0.0, "sharp, no difference"),
    "normal-4-flat": Design("gaussian", 4, "flat, no difference", even(6), flat, 6),
    "normal-30-gentle": Design("gaussian", 30, "gentle", even(21), gentle, 10),
    "normal-100-peak": Design("gaussian", 100, "a line and a peak", even(11), peaked, 11),
    "normal-10-subjects": Design("gaussian", 10, "gentle", even(6), gentle, 6, 0.5, 0.5),
    "normal-30-small-k": Design(
        "gaussian", 30, "a line and a peak", even(21), peaked, 5, representable=False
    ),
    "binary-20-null": Design("binomial", 20, "gentle, no difference", even(6), alike, 6),
    "binary-30-gentle": Design("binomial", 30, "gentle", even(6), gentle, 6),
    "binary-100-peak": Design("binomial", 100, "a line and a peak", even(9), peaked, 9),
    "count-4-lines": Design("poisson", 4, "straight", even(6), lines, 6),
    "count-15-peak": Design("poisson", 15, "a line and a peak", even(9), peaked, 9),
    "count-8-null": Design(
        "poisson", 8, "gentle, no difference", even(5), alike, 5, subject_sd=0.4
    ),
}


def make_data(case, replicate):
    design, rng = DESIGNS[case], replication.generator(case, replicate)
    # Independent binary outcomes are summed over a group, which leaves the likelihood as it is.
    each = 1 if design.family == "binomial" else design.subjects
    group = np.repeat([0, 1], each)
    eta = design.truth(design.times)[group] + rng.normal(0, design.subject_sd, (len(group), 1))
    if design.family == "binomial":
        y = rng.binomial(design.subjects, expit(eta))
    else:
        y = rng.poisson(np.exp(eta)) if design.family == "poisson" else rng.normal(eta, design.sd)
    subject, visit = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame(
        {
            "id": [f"s{i:03d}" for i in subject],
            "group": np.array(["a", "b"])[group[subject]],
            "t": np.array(design.times, float)[visit],
            "y": y.ravel(),
            "n": design.subjects,
        }
    )
