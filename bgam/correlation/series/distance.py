"""What the structures in continuous time share: a range, and perhaps a nugget."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.correlation.series.structure import Series, Structure
from bgam.correlation.series.timeline import (
    Group,
    Timeline,
    arrange,
    refuse_repeats,
    refuse_single_rows,
)
from bgam.errors import BgamError
from bgam.priors import Parameter, Prior


@dataclass(frozen=True)
class DistanceStructure(Structure):
    """A correlation that falls with the time between two rows."""

    time: str | None = None
    group: Group = None
    _: KW_ONLY
    nugget: bool = False

    def __post_init__(self) -> None:
        self._require_time()
        super().__post_init__()
        if not isinstance(self.nugget, bool):
            raise BgamError(
                f"{type(self).__name__} has nugget={self.nugget!r}. Give True, to estimate the "
                "share of measurement noise, or False."
            )

    def _arrange(self, data: pd.DataFrame, time: Floats | None) -> Timeline:
        timeline = arrange(data, self.group, self.time, time)
        if not self.nugget:
            refuse_repeats(timeline, data, self.group, self.time, "allow repeats with nugget=True")
        return timeline

    def _parameters(self, timeline: Timeline) -> tuple[Parameter, ...]:
        refuse_single_rows(timeline, self.group)
        gaps = timeline.gaps[~timeline.first]
        short, typical = np.quantile(gaps[gaps > 0], [0.1, 0.5]).tolist()
        span = (timeline.times[timeline.bounds[1:] - 1] - timeline.times[timeline.first]).max()
        # The likelihood is flat in the range far below the gaps and far above the span, so the
        # prior has about 95% of its mass between the two.
        low, high = math.log(short / 3.0), math.log(span)
        prior = Prior("LogNormal", mu=(low + high) / 2.0, sigma=max((high - low) / 4.0, 1.0))
        if not self.nugget:
            # With no noise to absorb them, close rows make a long range very unlikely.
            return (Parameter(name="range", prior=prior, start=short),)
        uniform = Prior("Uniform", lower=0, upper=1)
        return (
            Parameter(name="range", prior=prior, start=2.0 * typical),
            Parameter(name="nugget", upper=1.0, prior=uniform, start=0.3),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class DistanceSeries(Series):
    """A `DistanceStructure` on some rows."""

    structure: DistanceStructure

    def rebind(self, data: pd.DataFrame, time: Floats | None) -> Self:
        """Return the same process on other rows."""
        return replace(self, timeline=self.structure._arrange(data, time))

    def natural(self, values: Mapping[str, Any]) -> list[Any]:
        """Return one over the range, and the share of the variance that is not nugget."""
        length, *nugget = self._own(values)
        return [1.0 / length, 1.0 - nugget[0] if nugget else 1.0]
