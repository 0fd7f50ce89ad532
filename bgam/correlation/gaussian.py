"""Gaussian correlation, for errors that wander smoothly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bgam.arrays import Floats
from bgam.correlation.algebra.dense import DenseSeries
from bgam.correlation.series.distance import DistanceSeries, DistanceStructure
from bgam.correlation.series.timeline import Timeline, name_series
from bgam.errors import BgamError

# Without some noise, the matrix is singular to rounding once the range is a few gaps.
LEAST_NUGGET = 1e-10
# At a long range, time grows with the cube of a series' rows and memory with their square.
LONGEST_SERIES = 5000


@dataclass(frozen=True)
class Gaussian(DistanceStructure):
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

    def bind(self, data: pd.DataFrame, time: Floats | None) -> GaussianSeries:
        """Sort rows into series, and scale the prior of the range to their times."""
        timeline = self._arrange(data, time)
        return GaussianSeries(
            structure=self, timeline=timeline, parameters=self._parameters(timeline)
        )

    def _arrange(self, data: pd.DataFrame, time: Floats | None) -> Timeline:
        timeline = super()._arrange(data, time)
        if timeline.sizes.max(initial=0) > LONGEST_SERIES:
            row = timeline.order[timeline.bounds[timeline.sizes.argmax()]]
            raise BgamError(
                f"Gaussian correlation takes series of up to {LONGEST_SERIES:,} rows, but "
                f"{name_series(data, self.group, row)} has {timeline.sizes.max():,}. Use "
                "Exponential or ARMA, whose cost is linear in the rows."
            )
        return timeline


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianSeries(DistanceSeries, DenseSeries):
    """`Gaussian` on some rows."""

    def natural(self, values: Mapping[str, Any]) -> list[Any]:
        """Return one over the range, and the share of the variance that is not nugget."""
        rate, share = super().natural(values)
        return [rate, share * (1.0 - LEAST_NUGGET)]

    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        import pytensor.tensor as pt

        rate, share = self.natural(values)
        return pt.exp(-((rate * (first - second)) ** 2)) * share
