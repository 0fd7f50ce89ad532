"""Gaussian correlation, for errors that wander smoothly."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bgam.correlation.algebra.falloff import Falloff, FalloffStructure


def _bell(x: Any) -> tuple[Any, Any]:
    return np.exp(-x * x), -2.0 * x


@dataclass(frozen=True)
class Gaussian(FalloffStructure):
    """The correlation ``(1 - nugget) * exp(-(lag / range)**2)``, as nlme's ``corGaus``.

    Parameters
    ----------
    time : str
        The column of times: numbers, dates or durations, at any spacing. For the last two,
        ``range`` is in days.
    group : str or list of str, optional
        The columns that name the series, each of at most 5,000 rows. By default all rows are one
        series.
    nugget : bool
        Whether a share of the variance, ``nugget``, is independent measurement noise. A series
        may then have several rows at one time. Real measurements nearly always need it.
    """

    @property
    def falloff(self) -> Falloff:
        """The correlation at a lag in ranges, and the slope of its log."""
        return _bell
