"""Write the saved fits of format 1, from simulated data, with what they predicted.

Every release must open these files, so they are made once, by the release that defines the
format. A later format gets a folder of its own.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import bgam
from bgam.storage import FORMAT

HERE = Path(__file__).parent
ROWS = 6


def simulated():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.repeat(range(6), 12), "t": np.tile(range(12), 6)})
    data["x"], data["z"] = rng.random((2, 72))
    data["g"] = pd.Categorical(rng.choice(["b", "a"], 72), ["b", "a"])
    data["date"] = pd.Timestamp("2024", tz="Europe/Paris") + pd.to_timedelta(data["t"], "D")
    eta = np.sin(4 * data["x"]) + rng.normal(0, 0.5, 6)[data["id"]] * (1 + data["z"])
    data["y"] = eta + rng.normal(0, 0.3, 72)
    data["count"] = rng.poisson(np.exp(eta + 1))
    return data


def fits():
    data, serial = simulated(), bgam.correlation
    nuts = {"draws": 100, "chains": 2, "seed": 1, "progressbar": False}
    priors = {"g": bgam.Prior("Normal", mu=0, sigma=2)}
    yield "reml_by", bgam.Model("y ~ g + s(x, by=g, k=4) + poly(z, 2)", data).fit("reml")
    yield "gcv_tensor", bgam.Model("count ~ te(x, z, k=3)", data, "poisson").fit("gcv")
    model = bgam.Model(
        "y ~ s(date, k=4, bs='ps')", data, correlation=serial.ARMA(time="t", group="id")
    )
    yield "ml_arma", model.fit("ml")
    model = bgam.Model("y ~ g + s(x, k=5, bs='cr') + (1 + z | id)", data, priors=priors)
    yield "nuts_slopes", model.fit(**nuts)
    formula = "count ~ s(t, bs='cc', period=12, k=4) + s(x, id, bs='fs', k=4) + offset(log(1 + z))"
    yield "nuts_curves", bgam.Model(formula, data, "negative_binomial").fit(**nuts)
    yield "nuts_sigma", bgam.Model(["y ~ s(x, z, k=6)", "sigma ~ scale(z)"], data).fit(**nuts)
    model = bgam.Model(
        "count ~ x", data, "poisson", correlation=serial.Exponential(time="t", group="id")
    )
    yield "nuts_latent", model.fit(**nuts)


if __name__ == "__main__":
    assert FORMAT == 1
    expected = {}
    for name, fit in fits():
        fit.save(HERE / f"{name}.nc")
        rows = fit.specification.design.data.head(ROWS)
        expected[name] = (
            fit.predict(rows, scale="link").to_frame()[["estimate", "sd"]].to_dict("list")
        )
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
