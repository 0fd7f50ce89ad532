"""One correlation between any two rows of a series."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.correlation.algebra.markov import MarkovSeries
from bgam.correlation.series.structure import Structure
from bgam.correlation.series.timeline import Group, Timeline, refuse_single_rows, series_codes
from bgam.errors import BgamError
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class CompoundSymmetry(Structure):
    """The same correlation ``rho`` between any two rows of a series, as nlme's ``corCompSymm``.

    Unlike a random intercept's, it may be negative, down to ``-1 / (n - 1)`` where the longest
    series has ``n`` rows. Its prior is uniform.

    Parameters
    ----------
    group : str or list of str
        The columns that name the series.
    """

    group: Group = None
    time = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.group:
            raise BgamError(
                "CompoundSymmetry needs group=, the column that names the series: within one "
                "series alone, an equal correlation cannot be told from the intercept."
            )

    @property
    def covers(self) -> tuple[str, ...]:
        """No column: it contains only the intercept."""
        return ()

    def bind(self, data: pd.DataFrame, time: Floats | None) -> CompoundSymmetrySeries:
        """Sort rows into series, and bound ``rho`` so that every one has a proper matrix."""
        timeline = self._arrange(data)
        refuse_single_rows(timeline, self.group)
        lower = -1.0 / float(timeline.sizes.max() - 1)
        prior = Prior("Uniform", lower=lower, upper=1)
        rho = Parameter(name="rho", lower=lower, upper=1.0, prior=prior, start=0.3)
        return CompoundSymmetrySeries(structure=self, timeline=timeline, parameters=(rho,))

    def _arrange(self, data: pd.DataFrame) -> Timeline:
        codes = series_codes(data, self.group)
        return Timeline(codes, np.argsort(codes, kind="stable"), np.arange(len(codes), dtype=float))


@dataclass(frozen=True, eq=False, kw_only=True)
class CompoundSymmetrySeries(MarkovSeries):
    """`CompoundSymmetry` on some rows: a state that never changes, seen with noise."""

    structure: CompoundSymmetry

    def rebind(self, data: pd.DataFrame, time: Floats | None) -> Self:
        """Return the same process on other rows."""
        return replace(self, timeline=self.structure._arrange(data))

    def natural(self, values: Mapping[str, Any]) -> list[Value]:
        """Return an autoregressive coefficient of 1, and ``rho``."""
        return [1.0, *self._own(values)]

    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        return self._own(values)[0]
