"""Empirical Bayes against mgcv and lme4, on the models of reference/parity_models.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bgam

REFERENCE = Path(__file__).parents[1] / "reference"
MODELS = json.loads((REFERENCE / "parity.json").read_text())["models"]

LIMITS = {
    "link prediction, in SEs": 0.05,
    "SE, relative": 0.05,
    "corrected SE, relative": 0.05,
    "total edf": 0.15,
    "AIC": 0.5,  # twice the limit on the edf, and a little for the likelihood
    "parameters, relative": 0.02,
}


def read_data(case):
    name = case["data"]
    path = REFERENCE / "parity_data" / f"{name}.csv"
    data = pd.read_csv(path) if path.exists() else bgam.datasets.load(name)
    if "ordered" in case:
        data[case["ordered"]] = pd.Categorical(data[case["ordered"]], ordered=True)
    return data


def parameter_gap(fit, name, expected):
    """Compare in sorted order, as lme4 reorders its terms. Signed values compare absolutely."""
    estimates = fit.hyperparameters["estimate"]
    ours = estimates[estimates.index.str.fullmatch(rf"{name}(\[.*\])?")].to_numpy()
    expected = np.sort(np.atleast_1d(expected))
    assert len(ours) == len(expected), f"{name} among {list(estimates.index)}"
    scale = 1 if name in ("corr", "cutpoint") else expected
    return np.abs((np.sort(ours) - expected) / scale).max()


def gaps(case):
    """Measure how far bgam is from each of the reference's numbers."""
    data = read_data(case)
    options = {key: case[key] for key in ("link", "weights", "knots", "select") if key in case}
    model = bgam.Model(case["formula"], data, case["family"], like="mgcv", **options)
    new = data.iloc[case["rows"]].assign(**case.get("at", {}))

    plain = model.fit(case["method"])
    widened = model.fit(case["method"], smoothing_uncertainty=case["method"] != "gcv")
    link = plain.predict(new, scale="link").to_frame()
    found = {
        "link prediction, in SEs": (link["estimate"] - case["eta"]) / case["se"],
        "SE, relative": link["sd"] / case["se"] - 1,
        "total edf": plain.edf.sum() - case["edf"],
    }
    if "corrected_se" in case:
        corrected = widened.predict(new, scale="link").to_frame()
        found["corrected SE, relative"] = corrected["sd"] / case["corrected_se"] - 1
    if "aic" in case:
        found["AIC"] = plain.aic - case["aic"]
    if "parameters" in case:
        found["parameters, relative"] = [
            parameter_gap(plain, *item) for item in case["parameters"].items()
        ]
    return {what: float(np.abs(np.asarray(gap)).max()) for what, gap in found.items()}


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_the_reference(name):
    misses = {what: gap for what, gap in gaps(MODELS[name]).items() if not gap <= LIMITS[what]}
    assert not misses
