"""Exponential correlation: AR(1) in continuous time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.correlation.algebra.markov import MarkovSeries
from bgam.correlation.series.distance import DistanceSeries, DistanceStructure
from bgam.symbolic import Value


@dataclass(frozen=True)
class Exponential(DistanceStructure):
    """The correlation ``(1 - nugget) * exp(-lag / range)``, as nlme's ``corExp``.

    Parameters
    ----------
    time : str
        The column of times: numbers, dates or durations, at any spacing. For the last two,
        ``range`` is in days.
    group : str or list of str, optional
        The columns that name the series. By default all rows are one series.
    nugget : bool
        Whether a share of the variance, ``nugget``, is independent measurement noise. A series
        may then have several rows at one time.
    """

    def bind(self, data: pd.DataFrame, time: Floats | None) -> ExponentialSeries:
        """Sort rows into series, and scale the prior of the range to their times."""
        timeline = self._arrange(data, time)
        return ExponentialSeries(
            structure=self, timeline=timeline, parameters=self._parameters(timeline)
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ExponentialSeries(DistanceSeries, MarkovSeries):
    """`Exponential` on some rows."""

    continuous: ClassVar[bool] = True

    @property
    def markov(self) -> tuple[Ints, Floats] | None:
        """The sorted rows and their gaps, unless there is a nugget."""
        return None if self.structure.nugget else (self.timeline.order, self.timeline.gaps)

    def decay(self, values: Mapping[str, Any]) -> tuple[Value, Value]:
        """Return a positive sign, and one over the range."""
        return 1.0, self.natural(values)[0]

    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        import pytensor.tensor as pt

        rate, share = self.natural(values)
        return share * pt.exp(-rate * np.abs(first - second))
