"""Whether the default basis of ``y ~ s(x)`` is large enough, and what it costs when it need not be.

x is uniform from 0 to 1, and the noise's SD is 0.5. Each data set is fitted at the defaults, and
the 95% simultaneous band of ``curve("x")`` is scored. Straight and gentle truths are also fitted
with ``like="mgcv"``, whose k stays at 10, to compare the RMSE and the CPU time.

``--against FOLDER`` instead times ``Model(...).fit("reml")`` in turns with the copy of bgam in that
folder, as ``git archive REVISION bgam | tar -x -C FOLDER`` makes it, where the basis does not grow.
bgam 0.1.0 also needs ``uv pip install --no-deps --target FOLDER formulae``.
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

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
    "half_parabola": lambda x: 2 * (1 - x) ** 2,
    "one_wave": lambda x: np.sin(2 * np.pi * x),
}
CASES = {f"{name}-{rows}": (name, rows) for name in HARD | EASY for rows in ROWS}
# The least coverage by NUTS in a cell. 200 rows say little about so narrow a bump.
LEAST = dict.fromkeys(CASES, 0.8) | {"bump-200": 0.6}
# The number of data sets to time, by rows.
TIMED = {200: 60, 2000: 60, 200_000: 20}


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


def time_reml(family, grouped, rows, replicate):
    """Return the CPU seconds and the size of one fit, to a line or else to a slight bend."""
    rng = np.random.default_rng(replicate)
    x, subject = rng.random(rows), rng.integers(0, max(rows // 50, 10), rows)
    eta = x + replicate % 2 * np.sin(2.5 * x) * (200 / rows) ** 0.4
    eta += grouped * rng.normal(0, 0.5, subject.max() + 1)[subject]
    y = {
        "gaussian": rng.normal(eta, 0.5),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": 1 * (rng.logistic(eta) > 0),
    }
    data = pd.DataFrame({"x": x, "id": subject, "y": y[family]})
    start = time.process_time()
    fit = bgam.Model("y ~ s(x)" + " + (1 | id)" * grouped, data, family).fit("reml")
    return time.process_time() - start, len(fit.coefficients)


def compare_times(other):
    if not Path(other, "bgam", "__init__.py").exists():
        sys.exit(f"{other} holds no copy of bgam.")
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    sides = []
    for first in ([str(other)], []):
        # A new process starts with this one's search path.
        sys.path[:0] = first
        sides.append(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        sides[-1].submit(time_reml, "poisson", True, 200, 0).result()
        del sys.path[: len(first)]
    found = []
    for family, grouped, rows in product(("gaussian", "poisson", "binomial"), (0, 1), TIMED):
        jobs = [(family, grouped, rows, replicate) for replicate in range(TIMED[rows])]
        runs = np.array([[side.submit(time_reml, *job).result() for side in sides] for job in jobs])
        theirs, ours = runs[runs[:, 0, 1] == runs[:, 1, 1], :, 0].T
        found.append(
            {
                "model": family + " with (1 | id)" * grouped,
                "rows": rows,
                "data sets": len(ours),
                "ms there": 1000 * np.median(theirs),
                "ms here": 1000 * np.median(ours),
                "median ratio": np.median(ours / theirs),
            }
        )
    print(table(found))
    worst = max(row["median ratio"] for row in found)
    replication.verdict(f"Each ratio is at most 1.2 ({worst:.2f})", worst <= 1.2, True)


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
    cli.add_argument("--against", metavar="FOLDER", help="only time REML, against another bgam")
    options = cli.parse_args()
    if options.against:
        sys.exit(compare_times(options.against))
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
