"""bgam.sample on hand-written models: speed, agreement with PyMC, calibration, measurement error.

speed        pm.sample and bgam.sample at their defaults, each in a new process with an empty
             PyTensor cache, in CPU seconds from the built model to the draws
agreement    the draws of `speed` against a long, careful pm.sample
calibration  ranks of the truth among the draws, for data drawn from a censored Weibull model
error        bands for a curve of a covariate whose error is half its SD
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from joint_models import MODELS
from scipy import special, stats

import bgam

PM = {"chains": 4, "cores": 1, "progressbar": False, "compute_convergence_checks": False}


def careful(model):
    # The Weibull model still diverges often at the lower rate.
    draws, seed, accept = (3000, 3, 0.995) if "shape" in model.named_vars else (1500, 2, 0.97)
    options = {"random_seed": seed, "target_accept": accept, "nuts": {"adaptation": "low_rank"}}
    return pm.sample(draws, tune=1000, model=model, **options, **PM)


SAMPLERS = {
    "bgam": lambda model: bgam.sample(model, seed=1, progressbar=False).idata,
    "pymc": lambda model: pm.sample(model=model, random_seed=1, **PM),
    "careful": careful,
}


def work(case, sampler, folder):
    """Keep the mean, SD and ESS of the coefficients, the log SDs and the user's unknowns."""
    model = MODELS[case]()
    bgam.Model("y ~ 1", {"y": [1.0, 2, 4]}).fit(draws=50, progressbar=False)  # Loads the libraries.
    start = time.process_time()
    idata = SAMPLERS[sampler](model)
    seconds, draws = time.process_time() - start, idata["posterior"].to_dataset()
    prefixes = tuple(name.removesuffix("beta") for name in draws if name.endswith("_beta"))
    own = [rv.name for rv in model.free_RVs if not rv.name.startswith(prefixes)]
    logs = np.log(draws[[f"{prefix}tau" for prefix in prefixes]])
    draws = draws[[*own, *(f"{prefix}beta" for prefix in prefixes)]].merge(logs)
    columns = {
        "mean": draws.mean(("chain", "draw")),
        "sd": draws.std(("chain", "draw")),
        "ess": az.ess(draws),
        "mean_error": az.mcse(draws),
        "sd_error": az.mcse(draws, method="sd"),
    }
    result = {
        key: np.concatenate([x[name].values.ravel() for name in draws]).tolist()
        for key, x in columns.items()
    }
    result |= {"seconds": seconds, "divergences": int(idata["sample_stats"]["diverging"].sum())}
    (folder / f"{case} {sampler}.json").write_text(json.dumps(result))


def result(case, sampler, folder):
    path = folder / f"{case} {sampler}.json"
    if not path.exists():
        with tempfile.TemporaryDirectory() as cache:
            flags = {} if sampler == "careful" else {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            command = [sys.executable, __file__, "work", str(folder), "--cases", case]
            subprocess.run([*command, "--sampler", sampler], check=True, env=os.environ | flags)
    return {key: np.asarray(value) for key, value in json.loads(path.read_text()).items()}


def speed(options):
    ratios = []
    for case in options.cases:
        runs = [result(case, sampler, options.folder) for sampler in ("bgam", "pymc")]
        rates = [run["ess"].min() / run["seconds"] for run in runs]
        ratios.append(rates[0] / rates[1])
        cells = (f"{r['seconds']:.1f} s, {r['ess'].min():.0f}, {r['divergences']}" for r in runs)
        print(case, *cells, f"{ratios[-1]:.0f} times", sep=" | ", flush=True)
    print(f"geometric mean {stats.gmean(ratios):.0f}")


def agreement(options):
    for case in options.cases:
        ours, theirs = (result(case, sampler, options.folder) for sampler in ("bgam", "careful"))
        cells = [f"{len(ours['mean'])} unknowns, ESS {theirs['ess'].min():.0f}"]
        cells.append(f"{theirs['divergences']} divergences")
        for key in ("mean", "sd"):
            z = (ours[key] - theirs[key]) / np.hypot(ours[f"{key}_error"], theirs[f"{key}_error"])
            cells.append(f"{key}: RMS z {np.sqrt(np.mean(z**2)):.2f}, largest {abs(z).max():.1f}")
        print(case, *cells, sep=" | ", flush=True)


def calibration(options):
    rng, ranks = np.random.default_rng(options.seed), []
    data = pd.DataFrame({"x": rng.random(90), "id": np.repeat(np.arange(30), 3)})
    priors = {
        "tau": bgam.Prior("HalfNormal", sigma=1),
        "unpenalised": bgam.Prior("Normal", sigma=1),
    }
    for replicate in range(options.sets):
        with pm.Model() as model:
            eta = bgam.predictor("eta", "s(x, k=6) + (1 | id)", data, priors=priors)
            shape = pm.LogNormal("shape", 0.3, 0.4)
            watched = {"eta": eta, "eta_tau": model["eta_tau"], "shape": shape}
            values = pm.draw(list(watched.values()), random_seed=rng, mode="FAST_COMPILE")
            truth = dict(zip(watched, values, strict=True))
            times = np.exp(truth["eta"]) * rng.weibull(truth["shape"], len(data))
            weibull = pm.Weibull.dist(alpha=shape, beta=pt.exp(eta))
            pm.Censored("time", weibull, upper=3.0, observed=np.minimum(times, 3.0))
        joint = bgam.sample(model, draws=400, chains=1, seed=replicate, progressbar=False)
        draws = joint.idata["posterior"].to_dataset().isel(chain=0, draw=slice(3, -1, 4))
        below = {name: (draws[name].values < truth[name]).sum(axis=0) for name in truth}
        ranks.append([*below["eta"][:2], *below["eta_tau"], below["shape"]])
    names = ("eta[0]", "eta[1]", "tau[s(x)]", "tau[(1|id)]", "shape")
    for name, own in zip(names, np.transpose(ranks), strict=True):
        counts = np.bincount(own // 10, minlength=10)
        print(name, counts, f"p = {stats.chisquare(counts).pvalue:.2f}")


TRUTHS = {"wave": lambda x: np.sin(1.5 * x), "step": lambda x: 2 * special.expit(3 * x)}


def error(options):
    rng, rows, grid = np.random.default_rng(options.seed), [], np.linspace(-1.65, 1.65, 34)
    for replicate in range(options.sets):
        name, x = list(TRUTHS)[replicate % 2], rng.normal(size=200)
        y = TRUTHS[name](x) + rng.normal(0, 0.3, len(x))
        data = pd.DataFrame({"x": x + rng.normal(0, 0.5, len(x)), "y": y})
        with pm.Model() as model:
            true = pm.Normal(
                "true", pm.Normal("centre", 0, 3), pm.HalfNormal("sd", 3), shape=len(x)
            )
            pm.Normal("measured", true, 0.5, observed=data["x"])
            eta = bgam.predictor("eta", "s(x)", data, latent={"x": true})
            pm.Normal("y", eta, pm.HalfNormal("sigma", 1), observed=y)
        short = {"draws": 400, "chains": 2, "seed": replicate, "progressbar": False}
        fits = {"corrected": bgam.sample(model, **short)["eta"]}
        fits["naive"] = bgam.Model("y ~ s(x)", data).fit(**short)
        for kind, fit in fits.items():
            curve, truth = fit.curve("x", at={"x": grid}), TRUTHS[name](grid)
            band, wide = curve.to_frame(), curve.to_frame(band="simultaneous")
            whole = wide["lower"].le(truth).all() and wide["upper"].ge(truth).all()
            points = (band["lower"].le(truth) & band["upper"].ge(truth)).mean()
            rmse = np.sqrt(np.mean((band["estimate"] - truth) ** 2))
            rows.append({"truth": name, "fit": kind, "band": whole, "points": points, "rmse": rmse})
        pd.DataFrame(rows).to_csv(options.folder / "error.csv")
    print(pd.DataFrame(rows).groupby(["truth", "fit"]).mean().round(3))


if __name__ == "__main__":
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("what", choices=["speed", "agreement", "calibration", "error", "work"])
    cli.add_argument("folder", type=Path, help="where results are added to any already there")
    cli.add_argument("--cases", nargs="+", choices=list(MODELS), default=list(MODELS))
    cli.add_argument("--sampler", choices=list(SAMPLERS), help=argparse.SUPPRESS)
    cli.add_argument("--sets", type=int, default=200)
    cli.add_argument("--seed", type=int, default=1)
    options = cli.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    if options.what == "work":
        work(options.cases[0], options.sampler, options.folder)
    else:
        globals()[options.what](options)
