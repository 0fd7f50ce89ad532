"""Centiles and ED50s in simulation: the share of new subjects held, and the coverage of intervals.

Run as ``python benchmarks/effects.py [charts] [ED50s by REML] [ED50s by NUTS] [first seed]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

import bgam

Q = np.array([0.03, 0.97])
AGES = np.linspace(0.02, 0.98, 25)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
DOSES = np.array([0, 0.5, 1, 2, 3, 4, 6, 8])


def growth(age):
    return 2 * np.sqrt(age + 0.05) + 0.3 * np.sin(5 * age)


# For each chart: the model, the rows, the visits of a subject, the SD between subjects, and the
# response's distribution given its age and its subject's effect.
CHARTS = {
    "normal, with an SD that grows": (
        (["y ~ s(age)", "sigma ~ s(age)"], "gaussian"),
        (400, 1, 0.0),
        lambda age, b: stats.norm(growth(age) + b, 0.15 + 0.3 * age),
    ),
    "normal, 60 subjects at 5 visits": (
        ("y ~ s(age) + (1 | id)", "gaussian"),
        (300, 5, 0.4),
        lambda age, b: stats.norm(growth(age) + b, 0.25),
    ),
    "gamma": (
        ("y ~ s(age)", "gamma"),
        (300, 1, 0.0),
        lambda age, b: stats.gamma(6, scale=np.exp(growth(age) + b) / 6),
    ),
    "gamma, 60 subjects at 5 visits": (
        ("y ~ s(age) + (1 | id)", "gamma"),
        (300, 5, 0.3),
        lambda age, b: stats.gamma(15, scale=np.exp(growth(age) + b) / 15),
    ),
}


def emax(dose):
    return 3 * dose / (1.2 + dose)


def sigmoid(dose):
    return 3 * special.expit(1.5 * (dose - 3))


SET, EVEN = np.tile(DOSES, 20), np.linspace(0, DOSES[-1], 160)
# For each study: the term, the family, the doses, and the mean. A normal response has an SD of 1.
RESPONSES = {
    "sigmoid, even doses": ("s(dose)", "gaussian", EVEN, sigmoid),
    "sigmoid, binary": ("s(dose)", "binomial", EVEN.repeat(2), lambda x: 0.1 + sigmoid(x) / 4),
    "Emax, 8 doses": ("s(dose)", "gaussian", SET, emax),
    "Emax, even doses": ("s(dose)", "gaussian", EVEN, emax),
}


def fitted(model, method):
    short = {"chains": 2, "draws": 500, "cores": 1, "progressbar": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bgam.BgamWarning)
        return model.fit(method, seed=1, **(short if method == "nuts" else {}))


def chart(name, method, rng):
    """Return the true share below each fitted centile, and whether its bands cover."""
    (formula, family), (rows, visits, between), response = CHARTS[name]
    age, subject = rng.permutation(np.linspace(0, 1, rows)), np.arange(rows) // visits
    y = response(age, rng.normal(0, between, rows // visits)[subject]).rvs(random_state=rng)
    data = pd.DataFrame({"y": y, "age": age, "id": subject})
    fit = fitted(bgam.Model(formula, data, family), method)
    centiles = fit.curve("age", at={"age": AGES}, scale="quantile", q=Q)
    ages, q = centiles.grid["age"].to_numpy(), centiles.grid["q"].to_numpy()

    def below(y):
        return WEIGHTS @ response(ages, between * NODES[:, None]).cdf(y) / WEIGHTS.sum()

    found = {"share": below(centiles.to_frame()["estimate"])}
    for band in ("pointwise", "simultaneous"):
        table = centiles.to_frame(band=band)
        found[band] = (below(table["lower"]) <= q) & (below(table["upper"]) >= q)
    summaries = {"share": "mean", "pointwise": "mean", "simultaneous": "all"}
    return pd.DataFrame(found).groupby(q).agg(summaries).astype(float).stack()


def ed50(name, method, rng):
    """Return whether the interval covers, its width, and the estimate's error."""
    term, family, dose, mean = RESPONSES[name]
    y = rng.random(len(dose)) < mean(dose) if family == "binomial" else rng.normal(mean(dose), 1.0)
    fit = fitted(bgam.Model(f"y ~ {term}", pd.DataFrame({"y": y, "dose": dose}), family), method)
    row = fit.curve("dose").crossing(share=0.5).to_frame().iloc[0]
    truth = optimize.brentq(lambda x: 2 * mean(x) - mean(0) - mean(DOSES[-1]), 0, DOSES[-1])
    return {
        "covers": float(row["lower"] <= truth <= row["upper"]),
        "width": row["upper"] - row["lower"],
        "bias": row["estimate"] - truth,
    }


def main(charts=150, by_reml=300, by_nuts=100, first=0):
    """Print the mean over the replicates for each design and method."""
    studies = (chart, CHARTS, (charts, charts)), (ed50, RESPONSES, (by_reml, by_nuts))
    for measure, designs, counts in studies:
        for name in designs:
            for method, count in zip(("reml", "nuts"), counts, strict=True):
                rngs = map(np.random.default_rng, range(first, first + count))
                means = pd.DataFrame([measure(name, method, rng) for rng in rngs]).mean()
                cells = (f"{' '.join(map(str, np.ravel(k)))} {v:.3f}" for k, v in means.items())
                print(f"{name}, {method}, {count} replicates: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
