"""Fit 991 awkward simulated models, and count how the fits end.

Each must give finite answers or a BgamError. Of the default NUTS fits of well-specified models,
99% must have no divergence and an R-hat of at most 1.01, and every other one must warn.

    python benchmarks/sweep.py FOLDER             # run what FOLDER does not hold yet, then report
    python benchmarks/sweep.py FOLDER --report    # only report

The exit status is 1 if a requirement is missed. To look at one model, call
``properties.further_cases.numbered(number)`` with tests/ on the path.
"""

import argparse
import faulthandler
import json
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from properties.further_cases import NUMBERS, numbered
from properties.generated import AWKWARD
from properties.shaped_cases import SWEEP
from properties.trial import converged, trial, unwarned

MODELS = [*range(770), *NUMBERS, *SWEEP]
ENGINES = ("empirical", "nuts", "prior")
# Seconds after which a fit counts as a hang. The run then stops, and resumes with the next model.
PATIENCE = 300


def read(path):
    """Return the last record of each model and engine."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {(record["engine"], record["number"]): record for record in records}


def run(path, engines, numbers):
    done = read(path)
    with path.open("a", buffering=1) as file:
        for engine in engines:
            for number in numbers:
                if (engine, number) in done:
                    continue
                case = numbered(number)
                head = {"engine": engine, "number": number, "hazard": case.hazard}
                # This record stands unless the trial returns.
                hang = {"outcome": "failed", "message": "hung, crashed or was interrupted"}
                print(json.dumps(head | hang | {"warnings": [], "seconds": 0}), file=file)
                faulthandler.dump_traceback_later(PATIENCE, exit=True)
                record = trial(case, case.method if engine == "empirical" else engine)
                faulthandler.cancel_dump_traceback_later()
                print(json.dumps(head | record), file=file)


def report(path):
    """Print the counts and each fit that fell short, and return whether all requirements hold."""
    passed, everything = True, read(path).values()
    for engine in ENGINES:
        records = [record for record in everything if record["engine"] == engine]
        counts = Counter(record["outcome"] for record in records)
        seconds = sum(record["seconds"] for record in records)
        print(
            f"{engine}: {counts['fit']} fitted, {counts['refused']} refused, "
            f"{counts['failed']} failed, in {seconds:.0f} CPU seconds"
        )
        for record in records:
            if record["outcome"] == "failed" or unwarned(record):
                passed = False
                what = record.get("message", "NUTS fell short without a warning")
                print(f"  {record['number']}: {numbered(record['number'])}\n{what}")
        sampled = [r for r in records if "r_hat" in r and r["hazard"] in AWKWARD]
        if sampled:
            poor = [record for record in sampled if not converged(record)]
            repaired = sum(bool(record["repairs"]) for record in sampled)
            print(
                f"  well specified: {len(sampled) - len(poor)} of {len(sampled)} converged, "
                f"{repaired} were rerun by the sampler"
            )
            for r in poor:
                print(f"  {r['number']}: {r['divergences']} divergences, R-hat {r['r_hat']:.3f}")
            passed &= len(poor) <= 0.01 * len(sampled)
    return passed


def main():
    cli = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    cli.add_argument("folder", type=Path, help="where results are added to any already there")
    cli.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES[:2])
    cli.add_argument("--numbers", nargs="+", type=int, default=MODELS, help="which models")
    cli.add_argument("--report", action="store_true", help="fit nothing")
    arguments = cli.parse_args()
    path = arguments.folder / "sweep.jsonl"
    if not arguments.report:
        arguments.folder.mkdir(parents=True, exist_ok=True)
        run(path, arguments.engines, arguments.numbers)
    sys.exit(not report(path))


if __name__ == "__main__":
    main()
