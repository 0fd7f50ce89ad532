"""How often a 95% interval misses the truth in a binary GLMM, for bgam and for lme4.

500 subjects have 4 visits each. The intercept and the slope are 1, and the subjects' SD is 2.
"""

import numpy as np
import replication
from harness import table

import bgam

REPLICATES = 1000
FORMULA = "y ~ x + (1 | id)"
METHODS = {"nuts": "bgam, NUTS", "reml": "bgam, REML", "lme4": "lme4 (Laplace, Wald)"}


def make_data(case, replicate):
    rng = replication.generator("glmm", replicate)
    data = bgam.datasets.simulate_binary_visits(
        rng, subjects=500, intercept=1, visit_effects=(0, 0, 0, 0), slope=1, subject_sd=2
    )
    return data[["id", "x", "y"]]


def analyse(method, replicate):
    model = bgam.Model(FORMULA, make_data(method, replicate), "binomial")
    options = {"chains": 2, "draws": 300, "tune": 150, "cores": 1} if method == "nuts" else {}
    fit = model.fit(method, seed=replicate, progressbar=False, **options)
    limits = fit.coefficients.loc[["Intercept", "x"], ["estimate", "lower", "upper"]]
    return {"limits": limits.to_numpy().tolist(), "warned": bool(fit.posterior.problems)}


def from_lme4(case, output):
    return {"limits": output["limits"], "warned": output["warned"]}


def report(folder):
    rows, nuts = [], None
    for method, name in METHODS.items():
        path = folder / f"glmm-{method}.jsonl"
        if not (records := list(replication.finished(path).values())):
            continue
        estimate, lower, upper = np.array([record["limits"] for record in records]).T
        missed = (lower > 1) | (upper < 1)
        nuts = missed[1] if method == "nuts" else nuts
        rows.append(
            {
                "method": name,
                "data sets": len(records),
                "failed": len(replication.read(path)) - len(records),
                "warned": sum(record["warned"] for record in records),
                "slope missed": replication.mean_and_error(missed[1]),
                "mean slope": replication.mean_and_error(estimate[1]),
                "width": float(np.mean(upper[1] - lower[1])),
                "intercept missed": replication.mean_and_error(missed[0]),
            }
        )
    print(f"\n{table(rows)}\n" if rows else "There are no replicates yet.")
    if nuts is not None:
        claim = f"NUTS misses the slope 3% to 7% of the time ({nuts.mean():.1%})"
        replication.verdict(claim, 0.03 <= nuts.mean() <= 0.07, len(nuts) >= REPLICATES)
    replication.cost(folder, "glmm-*.jsonl")


if __name__ == "__main__":
    options = replication.arguments(__doc__, METHODS, REPLICATES)
    if not options.report:
        in_r = (replication.in_r, "glmm.R", make_data, "lme4", {"formula": FORMULA}, from_lme4)
        jobs = [
            (
                options.folder / f"glmm-{method}.jsonl",
                *(in_r if method == "lme4" else (replication.in_python, analyse, method)),
            )
            for method in options.cases
        ]
        replication.run(jobs, options)
    report(options.folder)
