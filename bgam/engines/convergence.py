"""Whether a set of chains can be trusted."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.posterior import SampledPosterior

R_HAT = 1.01
# Beyond this many coefficients, their limit allows for the largest exceeding it by chance.
MANY = 500
# Of the coefficients, this many of the worst by each quick screen get ArviZ's full diagnostics:
# a few, then many more if those pass only narrowly.
SUSPECTS = (2, 20)


def diagnosed(run: SampledPosterior, judged: Ints | slice = slice(None)) -> SampledPosterior:
    """Fill in the `convergence` of a sampler's draws, from the hyperparameters and `judged`."""
    hyper = np.reshape(list(run.hyper.values()), (-1, run.size)).T
    found = diagnose(hyper, run.beta[:, judged], run.stats["diverging"], run.chains)
    return replace(run, convergence=found)


def diagnose(hyper: Floats, beta: Floats, diverging: np.ndarray, chains: int) -> dict[str, float]:
    """Return the divergences, the largest rank-normalised R-hat and the smallest bulk ESS.

    The arrays have the draws on their first axis, chain after chain. One chain is judged by
    its two halves. Chains too short to judge have NaN for the last two.
    """
    from arviz_stats.base import array_stats

    result = {"divergences": float(np.sum(diverging))}
    draws = len(beta) // chains
    if draws < 8:
        return result | {"r_hat": np.nan, "ess_bulk": np.nan}
    ranking = _ranking(beta, chains)
    for count in SUSPECTS:
        suspects = beta[:, np.unique(ranking[:, -count:])]
        values = np.hstack([hyper, suspects]).T.reshape(-1, chains, draws)
        split = values if chains > 1 else values[..., : draws // 2 * 2].reshape(len(values), 2, -1)
        with np.errstate(all="ignore"):
            # A chain that never moved has no variance, and so no R-hat.
            r_hats = np.fmin(array_stats.rhat(split, chain_axis=1, draw_axis=2), 99)
            ess = array_stats.ess(values, chain_axis=1, draw_axis=2).min()
        r_hat, limit = r_hats.max(), _r_hat_limit(len(beta))
        if r_hats[: hyper.shape[1]].max(initial=1.0) <= limit:
            limit = _r_hat_limit(len(beta), beta.shape[1])
        if not 0.6 < (r_hat - 1) / (limit - 1) <= 1:
            break
    return result | {"r_hat": float(r_hat), "r_hat_limit": float(limit), "ess_bulk": float(ess)}


def _r_hat_limit(total: int, coefficients: int = 1) -> float:
    # In good chains, the largest of many R-hats exceeds 1 in proportion to the log of their number.
    chance = max(1.0, np.log(max(coefficients, 1)) / np.log(MANY))
    return 1 + (max(R_HAT, 1 + 40 / total) - 1) * chance


def _ranking(beta: Floats, chains: int) -> Ints:
    """Order the coefficients three ways, the worst last.

    The screens are how far halves of chains differ in level and in spread, and their inertia.
    """
    half = len(beta) // chains // 2
    scores = np.empty((3, beta.shape[1]))
    for start in range(0, beta.shape[1], 64):
        own = slice(start, start + 64)
        x = beta[:, own] - beta[:, own].mean(axis=0)
        variance = np.einsum("ij,ij->j", x, x) + np.finfo(float).tiny
        halves = x.reshape(chains, -1, x.shape[1])[:, : 2 * half].reshape(2 * chains, half, -1)
        scores[0, own] = halves.mean(axis=1).var(axis=0) / variance
        scores[1, own] = np.abs(halves).mean(axis=1).var(axis=0) / variance
        scores[2, own] = np.einsum("ij,ij->j", x[1:], x[:-1]) / variance
    return np.argsort(scores)


def shortfalls(convergence: Mapping[str, float], total: int) -> dict[str, str]:
    """Describe each diagnostic that fails, by its key, for a `total` of draws.

    The limits are R-hat 1.01 and an ESS of 400. They ease for runs shorter than the default,
    in which even perfect chains would miss them.
    """
    faults = {}
    if count := int(convergence["divergences"]):
        faults["divergences"] = f"{count} divergence{'s' * (count > 1)}"
    if convergence.get("r_hat", 1.0) > convergence.get("r_hat_limit", _r_hat_limit(total)):
        faults["r_hat"] = f"an R-hat of {convergence['r_hat']:.3f}"
    if convergence.get("ess_bulk", total) < min(400, total / 10):
        faults["ess_bulk"] = f"a bulk ESS of {convergence['ess_bulk']:.0f}"
    return faults
