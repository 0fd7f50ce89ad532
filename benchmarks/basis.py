"""Whether the default basis of ``y ~ s(x)`` is large enough, and what it costs when it need not be.

x is uniform from 0 to 1, and the noise's SD is 0.5. Each data set is fitted at the defaults, and
the 95% simultaneous band of ``curve("x")`` is scored. Straight and gentle truths are also fitted
with ``like="mgcv"``, whose k stays at 10, to compare the RMSE and the CPU time.
"""

import time

import numpy as np
import pandas as pd
import replication
from harness import table
from scipy.special import expit

import bgam

REPLICATES = 100
ROWS = (200, 2000)
ENGINES = {"nuts": {"cores": 1, "progressbar": False}, "reml": {}}
HARD = {
    "two_waves": lambda x: np.sin(4 * np.pi * x),
    "four_waves": lambda x: np.sin(8 * np.pi * x),
    "gu_wahba": lambda x: (0.2 * x**11 * (10 - 10 * x) ** 6 + 1e4 * x**3 * (1 - x) ** 10) / 3,
    "bump": lambda x: 2 * np.exp(-(((x - 0.4) / 0.05) ** 2)),
    "saturation": lambda x: 3 * x / (0.05 + x),
    "step": lambda x: 2 * expit(40 * (x - 0.5)),
}
EASY = {
    "flat": lambda x: 0 * x,
    "line": lambda x: 2 * x,
    "arch": lambda x: np.sin(np.pi * x),
    "exponential": lambda x: np.exp(2 * x) / 3,
    "one_wave": lambda x: np.sin(2 * np.pi * x),
}
CASES = {f"{name}-{rows}": (name, rows) for name in HARD | EASY for rows in ROWS}
# The least coverage by NUTS in a cell. 200 rows say little about so narrow a bump.
LEAST = dict.fromkeys(CASES, 0.8) | {"bump-200": 0.6}


def score(data, truth, engine, like, seed):
    start = time.process_time()
    fit = bgam.Model("y ~ s(x)", data, like=like).fit(engine, seed=seed, **ENGINES[engine])
    seconds = time.process_time() - start
    frame = fit.curve("x").to_frame(band="simultaneous")
    true = truth(frame["x"])
    return {
        "covered": bool(true.between(frame["lower"], frame["upper"]).all()),
        "mse": float(np.mean((frame["estimate"] - true) ** 2)),
        "seconds": seconds,
        "k": len(fit.coefficients),
    }


def analyse(job, replicate):
    case, engine, seed = job
    name, rows = CASES[case]
    truth, rng = (HARD | EASY)[name], replication.generator(case, replicate, seed)
    x = rng.random(rows)
    data = pd.DataFrame({"x": x, "y": rng.normal(truth(x), 0.5)})
    sides = [("default", None), ("mgcv", "mgcv")][: 1 + (name in EASY)]
    # They take turns to go first, since the second finds the caches warm.
    turn = sides[:: (-1) ** replicate]
    return {side: score(data, truth, engine, like, replicate) for side, like in turn}


def path(options, case, engine):
    return options.folder / f"basis-{options.seed}-{case}-{engine}.jsonl"


def cell(case, records):
    ours = pd.DataFrame([record["default"] for record in records])
    row = {
        "truth and rows": case,
        "data sets": len(ours),
        "coverage": ours["covered"].mean(),
        "Monte Carlo error": replication.standard_error(ours["covered"]),
        "median k": ours["k"].median(),
        "RMSE": np.sqrt(ours["mse"].mean()),
        "CPU s": ours["seconds"].median(),
    }
    if "mgcv" in records[0]:
        theirs = pd.DataFrame([record["mgcv"] for record in records])
        same = ours["k"] == theirs["k"]
        row["grew"] = 1 - same.mean()
        row["RMSE ratio"] = row["RMSE"] / np.sqrt(theirs["mse"].mean())
        row["time ratio, same k"] = (ours["seconds"] / theirs["seconds"])[same].median()
    return row


def report(options, engine):
    print(f"\n## {engine.upper()}, seed {options.seed}\n")
    found = {case: replication.finished(path(options, case, engine)) for case in options.cases}
    cells = {case: cell(case, list(records.values())) for case, records in found.items() if records}
    complete = len(cells) == len(CASES) and min(map(len, found.values())) >= REPLICATES
    hard, easy = ({c: r for c, r in cells.items() if CASES[c][0] in kind} for kind in (HARD, EASY))
    claims = {}
    if hard:
        print(f"{table(list(hard.values()))}\n")
        mean = np.mean([row["coverage"] for row in hard.values()])
        claims[f"The mean coverage is at least 90% ({mean:.1%})"] = mean >= 0.9
        claims["Each cell covers at least 80%, or 60% for the bump on 200 rows"] = all(
            row["coverage"] >= LEAST[case] for case, row in hard.items()
        )
    if easy:
        print(f'Ratios are to like="mgcv":\n\n{table(list(easy.values()))}\n')
        for column, most in (("RMSE ratio", 1.05), ("time ratio, same k", 1.2)):
            worst = pd.Series([row[column] for row in easy.values()]).max()
            claims[f"Each {column} is at most {most} ({worst:.3f})"] = worst <= most
    for claim, holds in claims.items():
        replication.verdict(claim, holds, complete)


if __name__ == "__main__":
    cli = replication.parser(__doc__)
    cli.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    cli.add_argument("--engines", nargs="+", choices=list(ENGINES), default=list(ENGINES))
    cli.add_argument("--replicates", type=int, default=REPLICATES)
    cli.add_argument("--seed", type=int, default=0)
    options = cli.parse_args()
    if not options.report:
        jobs = [
            (path(options, c, e), replication.in_python, analyse, (c, e, options.seed))
            for c in options.cases
            for e in options.engines
        ]
        replication.run(jobs, options)
    for engine in options.engines:
        report(options, engine)
    replication.cost(options.folder, f"basis-{options.seed}-*.jsonl")
