"""Curves with a shape against scam, on the real data of reference/shapes.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bgam

REFERENCE = Path(__file__).parents[1] / "reference"
MODELS = json.loads((REFERENCE / "shapes.json").read_text())["models"]
METHODS = {"reml": {}, "nuts": {"chains": 2, "draws": 300, "seed": 1, "progressbar": False}}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", MODELS, ids=lambda case: case["data"])
def test_the_curve_is_within_the_errors_of_scam(case, method):
    data = pd.read_csv(REFERENCE / "parity_data" / f"{case['data']}.csv")
    fit = bgam.Model(case["formula"], data, case["family"]).fit(method, **METHODS[method])
    ours = fit.predict(data.iloc[case["rows"]], scale="link").to_frame()
    # The bases and the priors differ, so the curves agree only as two smoothers of one data set do.
    gaps = (ours["estimate"] - case["link"]) / ours["sd"]
    assert np.sqrt(np.mean(gaps**2)) < 1
    assert np.abs(gaps).max() < 2
