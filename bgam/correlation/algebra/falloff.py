"""Any correlation that is a function of the lag, factored directly."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.correlation.algebra.dense import DenseSeries, Falloff
from bgam.correlation.series.distance import DistanceSeries, DistanceStructure
from bgam.correlation.series.timeline import Timeline, name_series
from bgam.errors import BgamError

# Without some noise, a smooth process's matrix is singular to rounding at a range of a few gaps.
LEAST_NUGGET = 1e-10
# At a long range, time grows with the cube of a series' rows and memory with their square.
LONGEST_SERIES = 5000


class FalloffStructure(DistanceStructure):
    """The correlation ``(1 - nugget) * f(lag / range)``. A subclass supplies ``f`` alone."""

    @property
    @abstractmethod
    def falloff(self) -> Falloff:
        """The function from a lag, in ranges, to the correlation and the slope of its log.

        It stands at the top of its module and uses arithmetic and NumPy's elementwise functions,
        because it is applied to arrays and to PyTensor's tensors, and numba compiles it.
        """

    def bind(self, data: pd.DataFrame, time: Floats | None) -> FalloffSeries:
        """Sort rows into series, and scale the prior of the range to their times."""
        timeline = self._arrange(data, time)
        parameters = self._parameters(timeline)
        return FalloffSeries(structure=self, timeline=timeline, parameters=parameters)

    def _arrange(self, data: pd.DataFrame, time: Floats | None) -> Timeline:
        timeline = super()._arrange(data, time)
        if timeline.sizes.max(initial=0) > LONGEST_SERIES:
            row = timeline.order[timeline.bounds[timeline.sizes.argmax()]]
            raise BgamError(
                f"{type(self).__name__} correlation takes series of up to {LONGEST_SERIES:,} rows, "
                f"but {name_series(data, self.group, row)} has {timeline.sizes.max():,}. Use "
                "Exponential or ARMA, whose cost is linear in the rows."
            )
        return timeline


@dataclass(frozen=True, eq=False, kw_only=True)
class FalloffSeries(DistanceSeries, DenseSeries):
    """A `FalloffStructure` on some rows."""

    structure: FalloffStructure

    @property
    def _falloff(self) -> Falloff:
        return self.structure.falloff

    def natural(self, values: Mapping[str, Any]) -> list[Any]:
        """Return one over the range, and the share of the variance that is not nugget."""
        rate, share = super().natural(values)
        return [rate, share * (1.0 - LEAST_NUGGET)]

    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        rate, share = self.natural(values)
        return self._falloff(rate * np.abs(first - second))[0] * share
