"""Times to an event: how often simultaneous bands hold the truth, and how long a fit takes.

    python benchmarks/survival.py coverage [--replicates 100] [--method reml] [--draws 1000]
    python benchmarks/survival.py refinement
    python benchmarks/survival.py speed [--sizes 1000 10000 100000] [--rscript Rscript]
    python benchmarks/survival.py nuts

Times are CPU seconds. All data are simulated.
"""

import argparse
import resource
import subprocess
import tempfile
import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import bgam
from bgam.results.means.log_likelihood import pointwise

FINE = np.linspace(0, 1, 2001) ** 3 * 3
TIMES = np.linspace(0.05, 2.5, 40)
# The log hazard in the control arm, the log hazard ratio, and the SD of the sites' frailties.
TRIALS = {
    "crossing": (lambda t: -0.9 + 0.1 * t, lambda t: 0.9 - 1.8 * (1 - np.exp(-t)), 0.0),
    "weibull": (lambda t: np.log(0.35) - 0.3 * np.log(t), lambda t: 0.5 + 0.7 * np.log(t), 0.0),
    "frailty": (lambda t: -1.2 + np.sin(1.5 * t), lambda t: 0.5 - 0.5 * t, 0.6),
}
SMOOTHS = "Surv(time, event) ~ arm + s(a) + s(b) + s(c)"
COX = """
suppressMessages(library(mgcv)); d <- read.csv(commandArgs(TRUE)[1])
fit <- function() gam(time ~ arm + s(a) + s(b) + s(c), cox.ph, d, weights = event)
cat(min(replicate(if (nrow(d) > 20000) 1 else 3, sum(system.time(fit())[1:2]))))
"""


def trial(name, seed, n=500, sites=25):
    """Return a trial, and the true standardised survival difference and log hazard ratio."""
    rng, (baseline, effect, sd) = np.random.default_rng(seed), TRIALS[name]
    middles = (FINE[1:] + FINE[:-1]) / 2
    hazards = np.exp([baseline(middles), baseline(middles) + effect(middles)])
    totals = np.pad((hazards * np.diff(FINE)).cumsum(axis=1), ((0, 0), (1, 0)))
    x, arm, site = rng.normal(size=n), rng.integers(2, size=n), rng.integers(sites, size=n)
    waits = rng.exponential(size=n) / np.exp(0.5 * x + sd * rng.normal(size=sites)[site])
    times = np.choose(arm, [np.interp(waits, own, FINE) for own in totals])
    limit = np.minimum(rng.uniform(1, 6, n), 3)
    data = pd.DataFrame({"x": x, "arm": np.array(["control", "treated"])[arm], "site": site})
    z, weights = np.polynomial.hermite_e.hermegauss(20)
    risks = np.exp(0.5 * x[:, None] + sd * z)
    survival = [
        [np.mean(np.exp(-h * risks) @ weights) / weights.sum() for h in np.interp(TIMES, FINE, own)]
        for own in totals
    ]
    data = data.assign(time=np.minimum(times, limit), event=times < limit)
    return data, np.diff(survival, axis=0)[0], effect(TIMES)


def formula_for(name):
    """Return the model for a kind of trial."""
    return "Surv(time, event) ~ x + s(time, by=arm)" + " + (1 | site)" * bool(TRIALS[name][2])


def coverage(options):
    """Count the trials in which a 95% simultaneous band holds the whole true curve."""
    sampling = {"draws": options.draws, "chains": 2} if options.method == "nuts" else {}
    for name in options.trials:
        held, divergent = [], 0
        for seed in range(options.first, options.first + options.replicates):
            data, *truths = trial(name, seed)
            model = bgam.Model(formula_for(name), data, "hazard")
            fit = model.fit(options.method, progressbar=False, seed=seed, **sampling)
            divergent += fit.posterior.convergence.get("divergences", 0) > 0
            row = []
            for scale, truth in zip(("survival", "link"), truths, strict=True):
                at = {"time": TIMES}
                curve = fit.curve("time", by="arm", at=at, scale=scale, others="average")
                band = curve.difference("arm").to_frame(band="simultaneous")
                row.append(((band["lower"] <= truth) & (truth <= band["upper"])).all())
            held.append(row)
        survival, ratio = np.mean(held, axis=0)
        print(
            f"{name}: survival difference {survival:.0%}, log hazard ratio {ratio:.0%}, "
            f"{divergent} of {len(held)} fits with divergences",
            flush=True,
        )


def refinement(options):
    """Reweight NUTS's draws to a rule with four times the nodes, and see how far estimates move.

    Two runs would differ by their Monte Carlo error, which is as large as the 0.02 SD in question.
    The weights' own SD bounds the move of every estimate.
    """
    cases = [(name, formula_for(name), trial(name, options.first)[0]) for name in options.trials]
    rng = np.random.default_rng(options.first)
    x, arm = rng.normal(size=500), rng.choice(["a", "b"], 500)
    waits = rng.exponential(size=500) / np.exp(0.5 * x)
    for shapes, right in [
        ((0.25, 0.25), "x"),
        ((0.5, 1.5), "s(time, by=arm) + ti(time, x)"),
        ((0.5, 1.5), "arm + arm:log(time)"),
        ((1.0, 3.0), "arm * I(time > 0.4)"),
    ]:
        times = waits ** (1 / np.where(arm == "a", *shapes))
        data = pd.DataFrame({"x": x, "arm": arm, "time": times, "event": 1})
        cases.append((f"shapes {shapes}", f"Surv(time, event) ~ {right}", data))
    veteran = bgam.datasets.load("veteran")
    cases += [
        ("veteran", "Surv(time, died) ~ arm + s(karno)", veteran),
        ("veteran", "Surv(time, died) ~ s(time, by=arm) + s(karno) + ti(time, karno)", veteran),
        ("26 of veteran", "Surv(time, died) ~ s(time, by=arm)", veteran[::5][:26]),
        ("cohort", SMOOTHS, cohort(1000)),
    ]
    for name, formula, data in cases:
        fit = bgam.Model(formula, data, "hazard").fit(seed=1, progressbar=False)
        spec, clock = fit.specification, fit.specification.design.clock
        finer = replace(
            spec, design=spec.design.timed_by(replace(clock, density=4 * clock.density))
        )
        logs = (pointwise(finer, fit.posterior) - pointwise(spec, fit.posterior)).sum(axis=1)
        weights = np.exp(logs - logs.max())
        weights /= weights.mean()
        asked = [fit.predict(scale="link"), fit.curve("time", scale="survival", n=20)]
        draws = [each.draws.to_numpy().reshape(len(logs), -1) for each in asked]
        draws = np.column_stack([*draws, *fit.posterior.hyper.values()])
        draws = draws[:, draws.std(axis=0) > 1e-12]
        moves = (weights - 1) @ draws / len(draws) / draws.std(axis=0)
        print(
            f"{name}, {formula}: moved {np.abs(moves).max():.4f} SD, bound {weights.std():.4f}",
            flush=True,
        )


def cohort(n):
    """Return subjects with three smooth effects on a Weibull hazard."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame({name: rng.random(n) for name in "abc"} | {"arm": rng.integers(2, size=n)})
    eta = data.eval("0.7 * sin(6 * a) + 4 * (b - 0.5)**2 + 0.5 * c - 0.5 * arm")
    times, limit = rng.weibull(1.3, n) * np.exp(-eta / 1.3), np.minimum(rng.uniform(0, 4, n), 2)
    return data.assign(time=np.minimum(times, limit), event=1 * (times < limit))


def seconds(call):
    """Return the CPU time of a call, and its result."""
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def speed(options):
    """Time REML, the making of the model included, beside mgcv's Cox model."""
    for n in options.sizes:
        data = cohort(n)
        ours = min(
            seconds(lambda data=data: bgam.Model(SMOOTHS, data, "hazard").fit("reml"))[0]
            for _ in range(1 if n > 20_000 else 3)
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            data.to_csv(file.name)
            theirs = float(subprocess.check_output([options.rscript, "-e", COX, file.name]))
        print(f"{n:,}: bgam {ours:.2f} s and {peak:.2f} GB, cox.ph {theirs:.2f} s", flush=True)


def nuts(options):
    """Compare the smallest ESS a second with that of pm.sample on the same model."""
    import pymc as pm

    data = cohort(1000)
    bgam.Model(SMOOTHS, data[:200], "hazard").fit(draws=100, progressbar=False)  # Load the kernel.
    spent, fit = seconds(lambda: bgam.Model(SMOOTHS, data, "hazard").fit(seed=1, progressbar=False))
    print(f"bgam: {spent:.1f} s, {dict(fit.posterior.convergence)}", flush=True)
    with fit.model.to_pymc():
        theirs, draws = seconds(
            lambda: pm.sample(options.draws, chains=2, random_seed=1, progressbar=False)
        )
    found = bgam.Fit.from_draws(fit.model, draws).posterior.convergence
    ratio = fit.posterior.convergence["ess_bulk"] / spent / (found["ess_bulk"] / theirs)
    print(f"pm.sample: {theirs:.1f} s, {dict(found)}; ratio of ESS a second {ratio:.0f}")


if __name__ == "__main__":
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("what", choices=["coverage", "refinement", "speed", "nuts"])
    cli.add_argument("--trials", nargs="+", choices=list(TRIALS), default=list(TRIALS))
    cli.add_argument("--replicates", type=int, default=100)
    cli.add_argument("--first", type=int, default=0, help="the first seed")
    cli.add_argument("--method", default="reml")
    cli.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    cli.add_argument("--rscript", default="Rscript")
    cli.add_argument("--draws", type=int, default=1000, help="for each of two chains")
    arguments = cli.parse_args()
    warnings.simplefilter("ignore", bgam.BgamWarning)
    globals()[arguments.what](arguments)
