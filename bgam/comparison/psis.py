"""Pareto-smoothed importance sampling for many left-out units at once.

The numbers are ArviZ's, as a test holds. ArviZ smooths one unit at a time and sorts all of its
draws; only the tail needs sorting, and all units can share each step.

References
----------
Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling", JMLR 25(72).
Ionides (2008), "Truncated importance sampling", JCGS 17, 295-311.
Zhang and Stephens (2009), "A new and efficient estimation method for the generalized Pareto
distribution", Technometrics 51, 316-325.
"""

import numpy as np
from scipy import special

from bgam.arrays import Floats

# The tail must hold five draws.
FEWEST_DRAWS = 25
# Units are smoothed this many at a time, to stay in the cache.
BATCH = 32


def log_mean_exp(values: Floats, axis: int = 0) -> Floats:
    """Return the log of the mean of ``exp(values)``."""
    top = np.nan_to_num(values.max(axis=axis, keepdims=True))
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).mean(axis=axis)) + top.squeeze(axis)


def leave_out(density: Floats, efficiency: float = 1.0) -> Floats:
    """Return each unit's left-out log density, Pareto k and fitted log density, as three rows.

    `density` holds log densities, draws by units. `efficiency` is the effective share of draws.
    """
    size = len(density)
    tail = int(3 * np.sqrt(size / efficiency) if size * efficiency > 225 else size / 5)
    starts = range(0, density.shape[1], BATCH)
    with np.errstate(all="ignore"):
        return np.hstack([_smooth(density[:, i : i + BATCH].T, tail) for i in starts])


def leave_out_by(density: Floats, source: Floats) -> Floats:
    """Do as `leave_out` for draws made from others, under which the log density is `source`.

    The weights are cut at the root of their number times their mean (Ionides, 2008).
    """
    logs = -np.fmax(source, -1e300)
    logs -= logs.max(axis=0)
    logs = np.minimum(logs, log_mean_exp(logs) + np.log(len(logs)) / 2)
    elpd = log_mean_exp(logs + np.fmax(density, -np.inf)) - log_mean_exp(logs)
    return np.stack([elpd, leave_out(source)[1], log_mean_exp(density)])


def _smooth(density: Floats, tail: int) -> Floats:
    ratios = np.negative(density, order="C")
    largest = ratios.max(axis=1, keepdims=True)
    ratios -= largest
    ratios.partition(-tail - 1, axis=1)
    top = np.sort(ratios[:, -tail:], axis=1)
    cutoff = np.exp(ratios[:, -tail - 1, None])
    k, sigma = _fit_pareto(np.exp(top) - cutoff)
    survival = np.log1p(-np.arange(0.5, tail) / tail)
    quantiles = cutoff - sigma[:, None] * survival * special.exprel(-k[:, None] * survival)
    smoothed = np.where(np.isfinite(k)[:, None], np.minimum(np.log(quantiles), 0.0), top)
    # Below the tail, a weight times its density is the same for every draw.
    products = np.hstack([smoothed - top, np.full_like(cutoff, np.log(ratios.shape[1] - tail))])
    total = np.exp(ratios[:, :-tail]).sum(axis=1) + np.exp(smoothed).sum(axis=1)
    elpd = log_mean_exp(products, axis=1) - np.log(total / (tail + 1)) - largest[:, 0]
    # A tail with no fit is harmless if it is flat, as for a row that the model finds certain.
    k = np.where(np.isfinite(k), k, np.where(top[:, 0] > -1e-6, 0.0, np.inf))
    elpd[np.isinf(largest[:, 0])] = -np.inf
    return np.stack([elpd, k, log_mean_exp(density, axis=1)])


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Estimate the generalized Pareto shape and scale from each sorted row."""
    n = excess.shape[1]
    points = 30 + int(np.sqrt(n))
    quartile = excess[:, int(n / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    shapes = np.log1p(-grid[:, :, None] * excess[:, None, :]).mean(axis=2)
    weights = special.softmax(n * (np.log(-grid / shapes) - shapes - 1), axis=1)
    rate = (grid * weights).sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    # The prior is worth ten draws at a shape of one half.
    return (n * shape + 5) / (n + 10), -shape / rate
