"""Write further fits of format 1, with their answers. It needs bgam 0.1.0 on the path."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import bgam
from bgam.storage import FORMAT

HERE = Path(__file__).parent


def labelled(rows):
    """Return an index with a level of each dtype that has a stored form of its own."""
    days = pd.date_range("2020-10-24", periods=3, freq="17h")
    levels = [
        pd.array(["a", "b", "é"], "string"),
        pd.array([2**62 + 1, 2, 3], "Int64"),
        pd.array([1.5, 1, 2], "double[pyarrow]"),
        pd.Categorical(["z", "b", "a"], ["z", "unused", "a", "b"], ordered=True),
        days.tz_localize("Europe/London"),
        days.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))),
        pd.period_range("2020-01", periods=3, freq="Q"),
        pd.interval_range(0, 3),
        pd.Index([Decimal("1.10"), dt.date(2020, 1, 2), b"\x01"], object),
    ]
    return pd.MultiIndex.from_arrays([level.take(np.arange(rows) % 3) for level in levels])


def fits():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"id": np.repeat(range(16), 3), "t": np.tile(range(3), 16)})
    data["x"], data["w"] = rng.random(48), rng.integers(1, 4, 48)
    data["g"] = np.repeat(["a", "b", "c"], 16)
    data["y"] = np.sin(4 * data["x"]) + rng.normal(size=16)[data["id"]] + rng.normal(0, 0.4, 48)
    data["rating"] = np.array([1, 2, 5])[pd.qcut(data["y"], 3, labels=False)]
    data["status"] = np.where(data["y"] > 1.2, "right", "none")
    yield "reml_ordinal", bgam.Model("rating ~ x", data, "ordinal", weights="w").fit("reml")
    model = bgam.Model("censored(y, status) ~ ns(x, df=2) + (1 + t | id)", data)
    yield "reml_censored", model.fit("reml")
    errors = bgam.correlation.Unstructured(time="t", group="id")
    yield "ml_visits", bgam.Model("y ~ x", data, correlation=errors).fit("ml")
    yield "reml_margin", bgam.Model("y ~ te(x, g, bs=c('cr', 're'), k=3)", data).fit("reml")
    model = bgam.Model("high ~ x", data.assign(high=data["x"] > 0.5), "binomial", "probit")
    yield "reml_separated", model.fit("reml")
    data.index = labelled(48)
    yield "gee_labels", bgam.gee("y ~ x", data, group="id", working="exchangeable")


def answers(fit):
    rows = fit.specification.design.data.head(4)
    return {
        "coefficients": fit.coefficients.head(6).to_numpy().tolist(),
        "predictions": fit.predict(rows).to_frame()[["estimate", "sd"]].to_numpy().tolist(),
        "draws": fit.idata.posterior["beta"][0, :2, -2:].to_numpy().tolist(),
    }


if __name__ == "__main__":
    assert FORMAT == 1
    expected = {}
    for name, fit in fits():
        fit.save(HERE / f"{name}.nc")
        expected[name] = answers(fit)
    (HERE / "more.json").write_text(json.dumps(expected) + "\n")
