"""Time bgam.study on the tumour design: 1,000 replicates by REML, and 200 by NUTS."""

import argparse
import os

from harness import CORES, table, timed

import bgam

# Replicates, and the seconds that they should take on two cores.
TARGETS = {"reml": (1000, 20), "nuts": (200, 120)}


def measure(method, workers):
    replicates, target = TARGETS[method]
    before = sum(os.times()[:4])
    seconds, result = timed(
        lambda: bgam.study(
            bgam.datasets.simulate_tumour,
            lambda data: bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data),
            lambda fit: fit.curve("Day", by="Group").difference("Group"),
            truth="truth",
            replicates=replicates,
            method=method,
            workers=workers,
            progressbar=False,
        )
    )
    return {
        "method": method,
        "replicates": replicates,
        "failed": len(result.failures),
        "workers": workers,
        "seconds": seconds,
        "CPU seconds": sum(os.times()[:4]) - before,
        "target, seconds": target,
        "simultaneous coverage": result.table["simultaneous_coverage"].item(),
    }


if __name__ == "__main__":
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--methods", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    cli.add_argument("--workers", type=int, default=CORES)
    options = cli.parse_args()
    print(table([measure(method, options.workers) for method in options.methods]))
