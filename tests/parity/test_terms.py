"""t2(), bs="sos", pc= and matrix covariates against mgcv, on the models of reference/terms.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bgam

REFERENCE = Path(__file__).parents[1] / "reference"
MODELS = json.loads((REFERENCE / "terms.json").read_text())["models"]
# Those of test_models.py.
LIMITS = {"in SEs": 0.05, "SE, relative": 0.05, "total edf": 0.15}


def lagged(values, most):
    return list(np.column_stack([values.shift(lag) for lag in range(most + 1)]))


def read_data(name):
    data = pd.read_csv(REFERENCE / "parity_data" / f"{name}.csv")
    n = len(data)
    if name == "airquality":
        return data.assign(heat=lagged(data.Temp, 6), lag=[np.arange(7)] * n)
    if name == "ice_river":
        day = np.arange(n) + 1
        data = data.assign(day=day, year=np.where(day > 366, "second", "first"))
        matrices = {"rain": lagged(data.prec, 14), "heat": lagged(data.temp, 14)}
        return data.assign(**matrices, lag=[np.arange(15)] * n)
    if name == "tecator":
        spectrum = data.to_numpy()[:, 1:]
        shape = spectrum - spectrum.mean(axis=1, keepdims=True)
        nm = [np.arange(854, 1045, 10)] * n
        return data.assign(spectrum=list(spectrum), shape=list(shape), nm=nm)
    return data


def gaps(case):
    data = read_data(case["data"])
    model = bgam.Model(case["formula"], data, case["family"], knots=case.get("knots"), like="mgcv")
    fit = model.fit("reml")
    assert len(fit.residuals()) == case["n"]
    pairs = [(fit.predict(data.iloc[case["rows"]], scale="link"), case["eta"], case["se"])]
    if "term" in case:
        label = next(label for label in fit.edf.index if label.startswith(("s(", "t")))
        points = pd.DataFrame(case["points"])
        term = fit.term(label, points)
        for name, value in case.get("against", {}).items():
            both = pd.concat([points, points.assign(**{name: value}).drop_duplicates()])
            term = fit.term(label, both).difference(name, reference=value)
        pairs.append((term, case["term"]["value"], case["term"]["se"]))
    tables = [(estimate.to_frame(), value, se) for estimate, value, se in pairs]
    return {
        "in SEs": max(np.abs((t["estimate"] - value) / se).max() for t, value, se in tables),
        "SE, relative": max(np.abs(t["sd"] / se - 1).max() for t, _, se in tables),
        "total edf": abs(fit.edf.sum() - case["edf"]),
    }


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_mgcv(name):
    assert not {what: gap for what, gap in gaps(MODELS[name]).items() if not gap <= LIMITS[what]}
