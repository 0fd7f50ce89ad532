"""Pieces that the generators share. Arrays are subjects by visits, or broadcast to that."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from bgam.arguments import Seed, read_count
from bgam.arrays import Bools, Floats, Ints
from bgam.errors import BgamError, unknown


def generator(seed: Seed) -> np.random.Generator:
    """Make the random generator for a seed."""
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise BgamError(
            f"seed={seed!r} is not a seed. Give a whole number from 0, or a NumPy Generator."
        ) from None


def check_sizes(**sizes: int) -> None:
    """Refuse a size that is not a positive whole number."""
    for name, value in sizes.items():
        read_count(name, value)


def check_numbers(**numbers: float) -> None:
    """Refuse a value that is not a finite number."""
    for name, value in numbers.items():
        if not (isinstance(value, Real) and np.isfinite(float(value))):
            raise BgamError(f"{name}={value!r} cannot be used. Give a finite number.")


def check_spreads(**spreads: float) -> None:
    """Refuse a spread that is not a finite number from zero."""
    check_numbers(**spreads)
    for name, value in spreads.items():
        if value < 0:
            raise BgamError(f"{name}={value!r} is negative. Give a number from 0.")


def two_groups(subjects: int) -> Ints:
    """Assign equally many subjects to groups 0 and 1, as a column."""
    check_sizes(subjects=subjects)
    return np.repeat([0, 1], subjects)[:, None]


def labels(prefix: str, count: int) -> NDArray[np.str_]:
    """Make a column of labels that sort in their own order."""
    width = len(str(count))
    return np.array([f"{prefix}{i:0{width}d}" for i in range(1, count + 1)])[:, None]


def long_table(seen: Bools, **columns: ArrayLike) -> pd.DataFrame:
    """Make one row for each cell that is seen."""
    return pd.DataFrame({k: np.broadcast_to(v, seen.shape)[seen] for k, v in columns.items()})


def respond(rng: np.random.Generator, family: str, eta: Floats, sd: float = 1.0) -> NDArray:
    """Draw responses from a linear predictor under the family's canonical link."""
    if family == "gaussian":
        return rng.normal(eta, sd)
    if family == "binomial":
        return rng.binomial(1, expit(eta))
    if family != "poisson":
        raise unknown("family", family, ("gaussian", "binomial", "poisson"))
    if eta.max() > 40:
        raise BgamError(
            f"A log mean of {eta.max():.0f} is too large for counts. Lower the effects."
        )
    return rng.poisson(np.exp(eta))


def population_mean(family: str, eta: Floats, sd: float) -> Floats:
    """Average the mean response over normal intercepts with the given SD."""
    if family == "gaussian":
        return eta
    if family == "poisson":
        return np.exp(eta + sd**2 / 2)
    # The trapezoid rule converges geometrically here, once its step resolves the logistic curve.
    z = np.linspace(-7, 7, 1 + 20 * int(np.ceil(sd))) if sd > 0 else np.zeros(1)
    weights = np.exp(-(z**2) / 2)
    mean = np.zeros(eta.shape)
    for node, weight in zip(z, weights / weights.sum(), strict=True):
        mean += weight * expit(eta + sd * node)
    return mean
