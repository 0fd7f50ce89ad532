"""Curves with a shape, on simulated data: coverage, error, false rises, divergences and time.

    python benchmarks/shapes.py --sets 25 --rscript Rscript

The error is compared with the free fit's and, given an Rscript that has scam, with scam's.
"""

import argparse
import io
import subprocess
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bgam
from bgam.arrays import Floats


class Truth(NamedTuple):
    """A curve on 0 to 1, its shape in both spellings, and how far from 0 it is surely flat."""

    curve: Callable[[Floats], Floats]
    shape: str = "increasing"
    scam: str = "mpi"
    flat: float = 0.0


TRUTHS = {
    "constant": Truth(lambda x: 0 * x, flat=1.0),
    "line": Truth(lambda x: 2 * x),
    "sigmoid": Truth(lambda x: 2 * expit(10 * (x - 0.5))),
    "sharp rise": Truth(lambda x: 3 * expit(40 * (x - 0.5)), flat=0.3),
    "flat, then rising": Truth(lambda x: 6 * np.maximum(x - 0.5, 0), flat=0.3),
    "saturating": Truth(lambda x: 3 * x / (x + 0.1)),
    "convex hinge": Truth(lambda x: 8 * np.maximum(x - 0.6, 0), "convex", "cx"),
    "convex bowl": Truth(lambda x: 32 * (x - 0.5) ** 4, "convex", "cx"),
}
# One chain has the posterior of a default fit, for a fraction of its cost.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "nuts": ("nuts", {}),
    "chain": ("nuts", {"chains": 1, "tune": 150}),
    "reml": ("reml", {}),
}
# In seconds, which mean something only on an idle machine.
SLOW = 5.0
SCAM = """
suppressMessages(library(scam))
data <- read.csv(file("stdin"))
error <- function(own) {
    basis <- own$bs[1]
    sqrt(mean((fitted(scam(y ~ s(x, bs = basis), data = own)) - own$f)^2))
}
cat(sapply(split(data, data$set), error), sep = "\n")
"""


def simulate(truth: Truth, rows: int, seed: list[int]) -> pd.DataFrame:
    """Add standard normal noise at uniform points."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=rows)
    return pd.DataFrame({"x": x, "f": truth.curve(x), "y": rng.normal(truth.curve(x))})


def error(fit: bgam.Fit, data: pd.DataFrame) -> float:
    """Return the root-mean-square error at the data."""
    fitted = fit.model.design_matrix().to_numpy() @ fit.posterior.centre()
    return float(np.sqrt(np.mean((fitted - data["f"]) ** 2)))


def width(curve: bgam.Estimate) -> float:
    """Return the mean width of the simultaneous band."""
    band = curve.to_frame(band="simultaneous")
    return float((band["upper"] - band["lower"]).mean())


def score(truth: Truth, data: pd.DataFrame, method: str, seed: int) -> dict[str, Any]:
    """Fit one data set, with the shape and without."""
    method, options = METHODS[method]
    start = time.perf_counter()
    model = bgam.Model(f'y ~ s(x, shape="{truth.shape}")', data)
    fit = model.fit(method, seed=seed, progressbar=False, **options)
    seconds = time.perf_counter() - start
    free = bgam.Model("y ~ s(x)", data).fit(method, seed=seed, progressbar=False, **options)
    curve = fit.curve("x")
    band = curve.to_frame(band="simultaneous")
    true = truth.curve(band["x"].to_numpy())
    found = {
        "covered": bool(((band["lower"] <= true) & (true <= band["upper"])).all()),
        "rmse": error(fit, data),
        "free": error(free, data),
        "width": width(curve) / width(free.curve("x")),
        "clean": not fit.posterior.convergence.get("divergences"),
        "rerun": method == "nuts" and bool(fit.posterior.notes),
        "warned": bool(fit.posterior.problems),
        "seconds": seconds,
        "slow": seconds > SLOW,
    }
    if truth.flat:
        gain = curve.difference("x", reference=data["x"].min())
        for name, estimate in {"false_slope": curve.derivative(), "false_gain": gain}.items():
            found[name] = bool((estimate.regions()["start"] < truth.flat).any())
    return found


def scam_errors(rscript: str, sets: list[pd.DataFrame]) -> Floats:
    """Return the error of scam at its defaults."""
    text = pd.concat(data.assign(set=number) for number, data in enumerate(sets)).to_csv()
    done = subprocess.run([rscript, "-e", SCAM], input=text, capture_output=True, text=True)
    done.check_returncode()
    return np.loadtxt(io.StringIO(done.stdout), ndmin=1)


def main() -> None:
    """Print the means by method and truth."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=25)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--methods", nargs="+", default=["nuts", "reml"], choices=METHODS)
    parser.add_argument("--truths", nargs="+", default=list(TRUTHS), choices=TRUTHS)
    parser.add_argument("--rscript")
    parser.add_argument("--out", help="a CSV file that gets each fit's scores as they come")
    args = parser.parse_args()
    warnings.simplefilter("ignore", bgam.BgamWarning)
    # The first fit of a session loads the sampler.
    score(TRUTHS["line"], simulate(TRUTHS["line"], 50, [0]), args.methods[0], 0)
    rows, sets = [], []
    for seed in range(args.seed, args.seed + args.sets):
        for number, (name, truth) in enumerate(TRUTHS.items()):
            if name not in args.truths:
                continue
            data = simulate(truth, args.rows, [seed, number])
            sets.append(data.assign(bs=truth.scam))
            rows += [
                {"method": method, "truth": name} | score(truth, data, method, seed)
                for method in args.methods
            ]
        if args.out:
            pd.DataFrame(rows).to_csv(args.out, index=False)
    table = pd.DataFrame(rows).set_index(["method", "truth"]).astype(float)
    if args.rscript:
        table.insert(3, "scam", scam_errors(args.rscript, sets).repeat(len(args.methods)))
    if args.out:
        table.to_csv(args.out)
    for method, own in table.groupby("method"):
        means = own.groupby("truth", sort=False).mean()
        means.loc["all"] = own.mean()
        print(f"\n{method}\n{means.round(3).to_string()}")


if __name__ == "__main__":
    main()
