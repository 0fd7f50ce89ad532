"""Measure the error rate and power of `Fit.linearity`, and the CPU time of `Fit.loo`.

Run ``python benchmarks/comparison.py linearity`` or ``python benchmarks/comparison.py loo``.
All data are simulated.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd

import bgam

AR1 = bgam.correlation.ARMA(time="t", group="id")
# Rows, formula, family, errors and method.
DESIGNS = {
    "gaussian, 30 rows": (30, "y ~ s(x)", "gaussian", None, "reml"),
    "gaussian, 200 rows, GCV": (200, "y ~ s(x)", "gaussian", None, "gcv"),
    "gaussian, te": (200, "y ~ te(x, t, k=4)", "gaussian", None, "reml"),
    "gaussian, AR(1) errors": (200, "y ~ s(x)", "gaussian", AR1, "reml"),
    "binary, 200 rows": (200, "y ~ s(x)", "binomial", None, "reml"),
    "poisson, subject intercepts": (200, "y ~ s(x) + (1 | id)", "poisson", None, "reml"),
    "gaussian, 100 rows, NUTS": (100, "y ~ s(x)", "gaussian", None, "nuts"),
}


def simulate(rng, rows, formula, family, errors, bend):
    data = pd.DataFrame({"id": np.arange(rows) // 10, "t": np.arange(rows) % 10})
    data["x"] = (data.t + rng.uniform(size=rows)) / 10
    eta = data.x + bend * np.sin(2 * np.pi * data.x)
    if "|" in formula:
        eta += rng.normal(0, 0.5, rows)[data.id]
    if family == "poisson":
        return data.assign(y=rng.poisson(np.exp(eta)))
    if family == "binomial":
        return data.assign(y=eta + rng.logistic(size=rows) > 0.5)
    root = np.linalg.cholesky(
        (0.5 if errors else 0.0) ** np.abs(np.subtract.outer(*[range(10)] * 2))
    )
    return data.assign(y=eta + (rng.standard_normal((rows // 10, 10)) @ root.T).ravel())


def linearity(replicates):
    print("design: share of p < 0.05 under a line; with a sine of amplitude 0.5 added")
    for name, (rows, formula, family, errors, method) in DESIGNS.items():
        rng, rates = np.random.default_rng(1), []
        options = {"chains": 1, "draws": 500, "progressbar": False} if method == "nuts" else {}
        for bend, count in ((0.0, replicates), (0.5, replicates // 10)):
            hits = 0
            for seed in range(count):
                data = simulate(rng, rows, formula, family, errors, bend)
                model = bgam.Model(formula, data, family, correlation=errors)
                hits += model.fit(method, seed=seed, **options).linearity()["p_value"].item() < 0.05
            rates.append(hits / count)
        print(f"{name}: {rates[0]:.3f}; {rates[1]:.2f}", flush=True)


def loo():
    print("model on 10,000 rows: CPU seconds of loo(); of loo('id')")
    for formula, family, errors in [
        ("y ~ s(x) + (1 | id)", "gaussian", None),
        ("y ~ s(x) + (1 | id)", "binomial", None),
        ("y ~ s(x)", "gaussian", AR1),
    ]:
        data = simulate(np.random.default_rng(1), 10_000, formula, family, errors, 0.5)
        fit = bgam.Model(formula, data, family, correlation=errors).fit(seed=1, progressbar=False)
        seconds = []
        for group in (None, "id"):
            start = time.process_time()
            fit.loo(group, progressbar=False)
            seconds.append(time.process_time() - start)
        print(f"{formula}, {family}, {errors}: {seconds[0]:.1f}; {seconds[1]:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["linearity", "loo"])
    parser.add_argument("--replicates", type=int, default=400)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bgam.BgamWarning)
    linearity(arguments.replicates) if arguments.what == "linearity" else loo()
