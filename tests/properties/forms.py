"""Generated models with their rows repeated, and the same written with weights or counts."""

import numpy as np
import pandas as pd
from properties.generated import FIRST_FAMILIES, TERMS, generate

import bgam

CASE_WEIGHTED = [name for name in FIRST_FAMILIES if name not in ("gaussian", "lognormal", "gamma")]


def forms(number, family=None):
    """Return a generated model's arguments: with its rows repeated, then in each short form."""
    rng = np.random.default_rng([number, 2])
    families = [*CASE_WEIGHTED, "binomial", "binomial"]
    family = family or families[number % len(families)]
    case = generate(number, list(TERMS)[number % len(TERMS)], family)
    options = {key: value for key, value in case.options.items() if key != "weights"}
    # Counts that follow the covariates move every mean away from that of the rows.
    data = case.data.assign(n=1 + rng.poisson(3 * (case.data["x"] - 1) * case.data["z"]))
    if family != "binomial":
        long = data.loc[data.index.repeat(data["n"])].reset_index(drop=True)
        return [(case.formula, long, options), (case.formula, data, options | {"weights": "n"})]
    data["k"] = rng.binomial(data["n"], 0.25 + 0.5 * data["y"])
    return [
        (formula, rows, options | more) for formula, rows, more in binomial(case.formula[0], data)
    ]


def binomial(formula, data):
    both = pd.concat([data.assign(y=1, m=data["k"]), data.assign(y=0, m=data["n"] - data["k"])])
    both = both[both["m"] > 0].reset_index(drop=True)
    return [
        (formula, both.loc[both.index.repeat(both["m"])].reset_index(drop=True), {}),
        (formula, both, {"weights": "m"}),
        (formula.replace("y ~", "cbind(k, n - k) ~"), data, {}),
        (formula, data.assign(y=data["k"] / data["n"]), {"weights": "n"}),
    ]


def model(formula, data, options):
    return bgam.Model(formula, data, **options)
