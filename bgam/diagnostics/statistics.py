"""Statistics of the data and of their replicates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.diagnostics.replicates import Replicates
from bgam.frequencies import quantiles

# A user's statistic sees about this many numbers in all, unless that leaves under 20 replicates.
MOST_SEEN = 50_000_000


def _mean(y: Floats, counts: Floats) -> float:
    return float(y @ counts / counts.sum())


# Each takes values, and how many times each occurs.
STATISTICS: dict[str, tuple[str, Callable[[Floats, Floats], Any]]] = {
    "mean": ("Mean of", _mean),
    "median": ("Median of", lambda y, n: (quantiles(y, n, 0.5) - quantiles(-y, n, 0.5)) / 2),
    "sd": ("SD of", lambda y, n: np.sqrt(_mean(np.square(y - _mean(y, n)), n))),
    "min": ("Minimum of", lambda y, n: y[n > 0].min()),
    "max": ("Maximum of", lambda y, n: y[n > 0].max()),
    "zeros": ("Share of zeros in", lambda y, n: _mean(y == 0, n)),
}


def evaluate(found: Replicates, statistic: str | Callable[[Floats], Any]) -> list[Any]:
    """Return a statistic of the data, and then of replicates."""
    if not callable(statistic):
        with np.errstate(over="ignore", invalid="ignore"):
            return [STATISTICS[statistic][1](*column) for column in found.columns()]
    total = found.weights.sum()
    remedy = "Use a statistic that has a name, such as 'sd'."
    limits.check_memory(24 * total, f"A function of {total:,.0f} responses", remedy)
    # Weights below 1 are scaled up, so that their rows are not rounded away.
    scale = max(np.count_nonzero(found.weights) / total, 1.0)
    return [
        statistic(np.repeat(y, np.diff(np.rint(scale * counts.cumsum()), prepend=0).astype(int)))
        for y, counts in found.columns(max(int(MOST_SEEN // total), 20))
    ]
