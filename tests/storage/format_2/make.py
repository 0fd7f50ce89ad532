"""Write the saved fits of format 2, from simulated data, with what they predicted.

Run ``python tests/storage/format_2/make.py``. Once a release has written format 2, every later
one must open these files, so do not run it again.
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
    data = pd.DataFrame({"id": np.repeat(range(12), 4), "t": np.tile(range(4), 12)})
    data["x"], data["z"] = rng.random((2, 48))
    data["g"] = pd.Categorical(rng.choice(["b", "a"], 48), ["b", "a"])
    data["date"] = pd.Timestamp("2024", tz="Europe/Paris") + pd.to_timedelta(data["t"], "D")
    eta = np.sin(4 * data["x"]) + rng.normal(0, 0.5, 12)[data["id"]] * (1 + data["z"])
    data["y"] = eta + rng.normal(0, 0.3, 48)
    data["count"] = pd.array(rng.poisson(np.exp(eta + 1)), "Int64")
    data["rating"] = np.array([1, 2, 5])[pd.qcut(data["y"], 3, labels=False)]
    return data.set_axis(pd.MultiIndex.from_arrays([data["id"].map("s{}".format), data["date"]]))


def fits():
    data, serial = simulated(), bgam.correlation
    nuts = {"draws": 50, "chains": 2, "seed": 1, "progressbar": False}
    yield "reml_slopes", bgam.Model("y ~ g + poly(x, 2) + ns(z, df=2) + (z | id)", data).fit("reml")
    yield "reml_ordinal", bgam.Model("rating ~ x", data, "ordinal").fit("reml")
    yield "gcv_tensor", bgam.Model("count ~ te(x, z, k=3)", data, "poisson").fit("gcv")
    model = bgam.Model("y ~ s(x, by=g, k=4)", data, correlation=serial.ARMA("date", "id"))
    yield "ml_arma", model.fit("ml")
    yield "gee_levels", bgam.gee("y ~ s(g, x, bs='sz', k=4)", data, group="id")
    priors = {"g": bgam.Prior("Normal", mu=0, sigma=2)}
    errors = serial.Exponential("t", "id")
    model = bgam.Model("count ~ g + x", data, "poisson", correlation=errors, priors=priors)
    yield "nuts_latent", model.fit(**nuts)
    model = bgam.Model(["y ~ s(x, z, k=6)", "sigma ~ scale(z)"], data)
    yield "prior_sigma", model.prior_fit(1, draws=50, chains=2)


if __name__ == "__main__":
    assert FORMAT == 2
    expected = {}
    for name, fit in fits():
        fit.save(HERE / f"{name}.nc")
        found = fit.predict(fit.specification.design.data.head(ROWS), scale="link").to_frame()
        expected[name] = found[["estimate", "sd", "upper"]].to_dict("list")
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
