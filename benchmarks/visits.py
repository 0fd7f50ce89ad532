"""Coverage of the trial analysis with `Unstructured` errors, under its default priors.

Two arms are followed over visits whose SD doubles. After each visit a subject drops out with a
chance of about 8%, the more so the higher its response. NUTS runs two chains of 1,000.
"""

import numpy as np
import pandas as pd
import replication
from harness import table
from scipy.special import expit

import bgam

REPLICATES = 20
# By the lag.
CORRELATIONS = {
    "none": lambda lag: 1.0 * (lag == 0),
    "falling": lambda lag: 0.6**lag,
    "close": lambda lag: np.where(lag, 0.9, 1.0),
}
SIZES = ((20, 4), (40, 6), (100, 4))
CASES = {f"{name}-{n}x{q}": (name, n, q) for n, q in SIZES for name in CORRELATIONS}
ENGINES = {"nuts": {"chains": 2, "cores": 1, "progressbar": False}, "reml": {}}


def covered(frame, truth):
    return float(np.mean((frame["lower"] <= truth) & (truth <= frame["upper"])))


def analyse(case, replicate):
    name, subjects, count = CASES[case]
    rng, visits = replication.generator(case, replicate), np.arange(count)
    rho, sds = CORRELATIONS[name](np.abs(visits - visits[:, None])), np.linspace(1, 2, count)
    errors = rng.multivariate_normal(np.zeros(count), rho, subjects)
    leaves = rng.random(errors.shape) < expit(errors - 2.8)
    subject, visit = np.nonzero(leaves.cumsum(axis=1) - leaves == 0)
    data = pd.DataFrame({"id": subject, "visit": visit, "arm": subject % 2})
    data["y"] = data["arm"] * visit / 2 + (errors * sds)[subject, visit]
    structure = bgam.correlation.Unstructured("visit", "id")
    model, found = bgam.Model("y ~ C(visit) + C(visit):arm", data, correlation=structure), {}
    for engine, options in ENGINES.items():
        fit = model.fit(engine, seed=replicate, **options)
        hyper, (later, earlier) = fit.hyperparameters, np.tril_indices(count, -1)
        pairs = [f"rho[{a},{b}]" for a, b in zip(earlier, later, strict=True)]
        found[engine] = {
            "differences": covered(fit.coefficients.filter(like="arm", axis=0), visits / 2),
            "SDs": covered(hyper.loc[[f"sigma[{v}]" for v in visits]], sds),
            "correlations": covered(hyper.loc[pairs], rho[later, earlier]),
            "repaired": bool(fit.posterior.notes),
            "warned": bool(fit.posterior.problems),
        }
    return found


def report(options):
    paths = {case: options.folder / f"visits-{case}.jsonl" for case in options.cases}
    results = {case: list(replication.finished(path).values()) for case, path in paths.items()}
    results["all"] = [record for records in results.values() for record in records]
    for engine in ENGINES:
        rows = [
            {"design": case, "data sets": len(records)}
            | pd.DataFrame([record[engine] for record in records]).mean().to_dict()
            for case, records in results.items()
        ]
        print(f"\n## {engine.upper()}\n\n{table(rows)}")
    replication.cost(options.folder, "visits-*.jsonl")


if __name__ == "__main__":
    options = replication.arguments(__doc__, CASES, REPLICATES)
    if not options.report:
        folder, runner = options.folder, replication.in_python
        jobs = [(folder / f"visits-{c}.jsonl", runner, analyse, c) for c in options.cases]
        replication.run(jobs, options)
    report(options)
