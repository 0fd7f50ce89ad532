"""Coverage of the last visit's treatment difference, in simulated trials with dropout.

Subjects with a high last value are the likeliest to leave, and the SD doubles over the visits.
Run as ``python benchmarks/mmrm.py [trials by REML] [trials by NUTS]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

import bgam
from bgam.correlation import Unstructured

# Subjects in all, and visits.
DESIGNS = [(100, 4), (40, 6)]
EFFECT = 1.0


def trial(seed, subjects, visits):
    """Simulate a trial in which about a third of the subjects leave."""
    rng, t = np.random.default_rng([seed, subjects, visits]), np.linspace(0, 1, visits)
    correlation = 0.5 + 0.5 * 0.2 ** abs(t - t[:, None])
    arm = np.arange(subjects) % 2
    y = EFFECT * np.outer(arm, t) + rng.multivariate_normal(0 * t, correlation, subjects) * (1 + t)
    leaves = rng.random(y.shape) < special.expit(y / (1 + t) - 0.9 - np.log(visits))
    seen = np.c_[np.ones(subjects, bool), ~leaves[:, :-1]].cumprod(axis=1) > 0
    subject, visit = np.nonzero(seen)
    return pd.DataFrame(
        {"id": subject, "visit": visit, "arm": np.array(["a", "b"])[arm[subject]], "y": y[seen]}
    )


def last_difference(data, method, others=()):
    """Return the estimate, its SD and its interval, and whether the fit had a problem."""
    model = bgam.Model(
        ["y ~ arm * C(visit)", *others], data, correlation=Unstructured("visit", "id")
    )
    short = {"chains": 2, "draws": 400, "cores": 1, "progressbar": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bgam.BgamWarning)
        fit = model.fit(method, seed=1, **(short if method == "nuts" else {}))
    row = fit.curve("visit", by="arm").difference("arm").to_frame().iloc[-1]
    return [*row[["estimate", "sd", "lower", "upper"]], bool(fit.posterior.problems)]


def main(by_reml=400, by_nuts=150):
    """Print a line for each design and analysis."""
    analyses = [("reml", (), by_reml), ("nuts", (), by_nuts), ("reml", ["sigma ~ 1"], by_nuts)]
    for design in DESIGNS:
        for method, others, count in analyses:
            trials = [trial(seed, *design) for seed in range(count)]
            found = np.array([last_difference(data, method, others) for data in trials], float)
            estimate, sd, lower, upper, problem = found.T
            stay = np.mean([data["visit"].value_counts().min() for data in trials]) / design[0]
            print(
                f"{design} {method} {' '.join(others):9} {count} trials, {stay:.0%} complete: "
                f"covers {np.mean((lower < EFFECT) & (upper > EFFECT)):.1%}, "
                f"bias {estimate.mean() - EFFECT:+.3f}, SE {sd.mean():.3f} against "
                f"{estimate.std():.3f}, {problem.sum():.0f} warned",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
