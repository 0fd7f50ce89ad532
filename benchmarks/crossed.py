"""Large crossed factors and large maps, each fit in its own process.

The times are CPU seconds on one thread, from the data frame to the fit, and the least of
--repeats. GPBoost has a polynomial of degree 9 for the smooth, and gives no standard errors.
"bgam" chooses k, and "bgam_k10" has as many columns as GPBoost. Those are by REML, and
"nuts" is the default fit with its summary, once a small one has loaded the sampler.
"nuts_one_chain" runs one of its four chains.
Set GPBOOST to a Python that has it, and INSTEVAL to a CSV file of lme4::InstEval. The other data
are simulated.
"""

import os
import sys
import time
from functools import partial

import harness
import numpy as np
import pandas as pd

CROSSED = "y ~ s(x) + (1 | a) + (1 | b)"
MAP = 'y ~ s(region, bs="mrf") + (1 | region) + offset(log(expected))'
SIZES = {"50k": (50_000, 2_500), "40k": (40_000, 2_000), "400k": (400_000, 20_000)}
CASES = [
    *(f"{name}_{kind}" for kind in ("gaussian", "binary") for name in ("insteval", *SIZES)),
    *(f"map_{regions}" for regions in (400, 3_000, 30_000)),
]


def crossed(rows, levels, binary=False, seed=1):
    """Simulate two factors that are crossed at random, and a curve."""
    rng = np.random.default_rng(seed)
    (a, b), x = rng.integers(levels, size=(2, rows)), rng.uniform(size=rows)
    eta = np.sin(2 * np.pi * x) + rng.normal(0, 0.7, levels)[a] + rng.normal(0, 0.5, levels)[b]
    y = 1.0 * (eta > rng.logistic(size=rows)) if binary else rng.normal(eta)
    return pd.DataFrame({"y": y, "x": x, "a": a, "b": b})


def lattice(regions, seed=1):
    """Simulate a count in each cell of a lattice, and list the cells' neighbours."""
    rng, side = np.random.default_rng(seed), round(regions**0.5)
    i, j = np.divmod(np.arange(regions), side)
    neighbours = {
        k: [m for m in (k - side, k + side) if 0 <= m < regions]
        + [m for m in (k - 1, k + 1) if 0 <= m < regions and m // side == k // side]
        for k in range(regions)
    }
    field = 0.5 * np.sin(5 * i / side) * np.cos(4 * j / side) + 0.2 * np.sin(i / 2 + j / 3)
    expected = rng.uniform(5, 30, regions)
    y = rng.poisson(expected * np.exp(field + rng.normal(0, 0.2, regions)))
    return pd.DataFrame({"y": y, "region": np.arange(regions), "expected": expected}), neighbours


def insteval(binary):
    """Read the ratings of lecturers by students, as a score or as above 3."""
    data = pd.read_csv(os.environ["INSTEVAL"]).rename(columns={"s": "a", "d": "b", "lectage": "x"})
    return data.assign(y=1.0 * (data["y"] > 3) if binary else 1.0 * data["y"])


def by_reml(model):
    model.fit("reml")


def by_nuts(model, **options):
    fit = model.fit(seed=1, cores=1, progressbar=False, **options)
    fit.summary()
    return {"repairs": len(fit.posterior.notes), **fit.posterior.convergence}


def by_bgam(name, formula=CROSSED, fit=by_reml):
    import bgam

    if fit is not by_reml:
        by_nuts(bgam.Model("y ~ x", crossed(50, 2)))
    size, kind = name.split("_")
    if size == "map":
        data, neighbours = lattice(int(kind))
        return lambda: fit(bgam.Model(MAP, data, "poisson", knots={"region": neighbours}))
    binary = kind == "binary"
    if size == "insteval":
        formula += " + (1 | dept)"
    data = insteval(binary) if size == "insteval" else crossed(*SIZES[size], binary)
    return lambda: fit(bgam.Model(formula, data, "binomial" if binary else "gaussian"))


def by_gpboost(name):
    import gpboost

    size, kind = name.split("_")
    binary = kind == "binary"
    data = insteval(binary) if size == "insteval" else crossed(*SIZES[size], binary)
    x = np.interp(data["x"], [data["x"].min(), data["x"].max()], [-1, 1])
    columns = np.polynomial.legendre.legvander(x, min(data["x"].nunique() - 1, 9))
    groups = data[[name for name in ("a", "b", "dept") if name in data]].to_numpy()
    likelihood = "bernoulli_logit" if binary else "gaussian"

    def fit():
        model = gpboost.GPModel(group_data=groups, likelihood=likelihood, num_parallel_threads=1)
        model.fit(y=data["y"].to_numpy(), X=columns)

    return fit


CONTENDERS = {
    "bgam": by_bgam,
    "bgam_k10": partial(by_bgam, formula=CROSSED.replace("s(x)", "s(x, k=10)")),
    "gpboost": by_gpboost,
    "nuts": partial(by_bgam, fit=by_nuts),
    "nuts_one_chain": partial(by_bgam, fit=partial(by_nuts, chains=1)),
}


def work(name, contender, repeats):
    fit, seconds = CONTENDERS[contender](name), []
    for _ in range(repeats):
        start = time.process_time()
        details = fit() or {}
        seconds.append(time.process_time() - start)
    return {"seconds": min(seconds), "peak_mb": harness.peak_megabytes(), **details}


def tabulate(results):
    rows = (
        {"case": name, "contender": who} | run
        for name, runs in results.items()
        for who, run in runs.items()
    )
    return harness.table(list(rows))


def main():
    cli = harness.parser(__doc__, CASES, CONTENDERS)
    cli.add_argument("--repeats", type=int, default=1)
    options = cli.parse_args()
    if options.worker:
        harness.report(work(options.cases[0], options.contenders[0], options.repeats))
        return
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for name in options.cases:
        for who in options.contenders:
            if not name.startswith(
                {"bgam_k10": ("map", "insteval"), "gpboost": "map"}.get(who, ())
            ):
                python = os.environ["GPBOOST"] if who == "gpboost" else sys.executable
                result = harness.run(
                    [python, *sys.argv, "--worker", "--cases", name, "--contenders", who]
                )
                harness.save(options.folder, "crossed", name, who, result, tabulate)


if __name__ == "__main__":
    main()
