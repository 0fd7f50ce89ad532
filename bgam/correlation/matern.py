"""Matern correlation, for errors that are between rough and smooth."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bgam.correlation.algebra.falloff import Falloff, FalloffStructure
from bgam.errors import BgamError


def _one_half(x: Any) -> tuple[Any, Any]:
    return np.exp(-x), -1.0


def _three_halves(x: Any) -> tuple[Any, Any]:
    z = math.sqrt(3.0) * x
    return (1.0 + z) * np.exp(-z), -3.0 * x / (1.0 + z)


def _five_halves(x: Any) -> tuple[Any, Any]:
    z = math.sqrt(5.0) * x
    polynomial = 1.0 + z + z * z / 3.0
    return polynomial * np.exp(-z), -5.0 / 3.0 * x * (1.0 + z) / polynomial


_FALLOFFS = {0.5: _one_half, 1.5: _three_halves, 2.5: _five_halves}


@dataclass(frozen=True)
class Matern(FalloffStructure):
    """The Matérn correlation, which lies between `Exponential` and `Gaussian` in smoothness.

    With ``z = sqrt(2 nu) lag / range`` it is ``(1 - nugget) * exp(-z)`` times 1, ``1 + z`` or
    ``1 + z + z**2 / 3``, for the three values of `nu`.

    Parameters
    ----------
    time : str
        The column of times: numbers, dates or durations, at any spacing. For the last two,
        ``range`` is in days.
    group : str or list of str, optional
        The columns that name the series, each of at most 5,000 rows. By default all rows are one
        series.
    nu : {0.5, 1.5, 2.5}
        The smoothness: the errors have no derivative, one or two. 0.5 gives the correlation of
        `Exponential`, which is quicker.
    nugget : bool
        Whether a share of the variance, ``nugget``, is independent measurement noise. A series
        may then have several rows at one time.

    References
    ----------
    Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, section 4.2.1.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.nu, Real) or self.nu not in _FALLOFFS:
            raise BgamError(
                f"Matern has nu={self.nu!r}. Give 0.5, 1.5 or 2.5, or use Gaussian for errors "
                "that are smoother still."
            )
        object.__setattr__(self, "nu", float(self.nu))

    @property
    def falloff(self) -> Falloff:
        """The correlation at a lag in ranges, and the slope of its log."""
        return _FALLOFFS[self.nu]
