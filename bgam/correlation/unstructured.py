"""A separate correlation for each pair of visits, and by default an SD for each visit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.correlation.algebra.dense import DenseSeries
from bgam.correlation.series.structure import Structure
from bgam.correlation.series.timeline import (
    Group,
    Timeline,
    arrange,
    refuse_repeats,
    refuse_single_rows,
)
from bgam.errors import BgamError, listing
from bgam.priors import Prior, Report, correlation_root, partial_correlations
from bgam.symbolic import Value

MOST_VISITS = 20
SPARE_SERIES = 6
# The prior reaches matrices that are singular to rounding, unless they are shrunk by this much.
SHRUNK = 1.0 - 1e-12


@dataclass(frozen=True)
class Unstructured(Structure):
    """An SD for each visit and a correlation ``rho`` for each pair, as mmrm's ``us``.

    A series may miss any of the visits. A formula for sigma replaces their SDs: ``"sigma ~ 1"``
    gives one for all, as nlme's ``corSymm`` has, and so does ``like="mgcv"``.

    Parameters
    ----------
    time : str
        The column that names the visit, with at most 20 distinct numbers, dates or labels.
    group : str or list of str
        The columns that name the series.
    """

    time: str | None = None
    group: Group = None

    def __post_init__(self) -> None:
        self._require_time()
        super().__post_init__()
        if not self.group:
            raise BgamError(
                "Unstructured needs group=, the column that names the series: its correlations "
                "are estimated across many of them."
            )

    @property
    def factors(self) -> tuple[str, ...]:
        """The columns that are read as labels, the visit among them."""
        return (*super().factors, str(self.time))

    @property
    def numerics(self) -> tuple[str, ...]:
        """None: the distance between visits plays no part."""
        return ()

    @property
    def visit(self) -> str | None:
        """The visit."""
        return self.time

    @property
    def covers(self) -> tuple[str, ...]:
        """The visit."""
        return (str(self.time),)

    def bind(self, data: pd.DataFrame, time: Floats | None) -> UnstructuredSeries:
        """Sort rows into series, and list the visits."""
        visits = pd.Index(pd.Categorical(data[self.time]).remove_unused_categories().categories)
        if len(visits) > MOST_VISITS:
            raise BgamError(
                f"Unstructured takes up to {MOST_VISITS} visits, but {self.time!r} has "
                f"{len(visits)} distinct values. Give a column of visit numbers, or use "
                "Exponential or ARMA."
            )
        timeline = self._arrange(data, visits)
        refuse_single_rows(timeline, self.group)
        labels = [label.removesuffix(".0") for label in visits.astype(str)]
        seen = np.zeros((len(timeline.sizes), len(visits)))
        seen[timeline.codes[timeline.order], timeline.times.astype(np.int64)] = 1.0
        if len(apart := np.argwhere(seen.T @ seen == 0)):
            raise BgamError(
                f"No series has both of the visits {listing(labels[i] for i in apart[0])} of "
                f"{self.time!r}, so Unstructured cannot estimate their correlation. Merge "
                "visits, or use Exponential or ARMA."
            )
        # The series that have one visit, and all of those up to another.
        whole = seen.T @ seen.cumprod(axis=1)
        parameters = tuple(
            replace(parameter, prior=_partial_prior(float(whole[i, j]), int(j)))
            for parameter, i, j in zip(
                partial_correlations("rho_partial", labels),
                *np.tril_indices(len(labels), -1),
                strict=True,
            )
        )
        return UnstructuredSeries(
            structure=self, timeline=timeline, parameters=parameters, visits=visits
        )

    def _arrange(self, data: pd.DataFrame, visits: pd.Index) -> Timeline:
        column = data[self.time]
        codes = visits.get_indexer(pd.Index(column))
        if (codes < 0).any():
            raise BgamError(
                f"Unstructured has no correlations for {self.time}="
                f"{listing(column[codes < 0].unique())}. Its visits are {listing(visits, 20)}."
            )
        timeline = arrange(data, self.group, self.time, codes.astype(float))
        refuse_repeats(timeline, data, self.group, self.time, "average the repeated rows")
        return timeline


def _partial_prior(series: float, given: int) -> Prior:
    """Return the prior of a correlation given some earlier visits, which so many `series` have.

    A prior that is uniform over the matrices has next to no mass where many visits are all closely
    correlated, and so shrinks every SD: by a quarter, for 12 visits of 72 subjects. But where a
    regression on the earlier visits has few series to spare, it can fit them exactly, and
    there the prior must keep the correlation from 1.
    """
    shape = 0.25 if series > given + SPARE_SERIES else 3.0
    return Prior("Beta", alpha=shape, beta=shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class UnstructuredSeries(DenseSeries):
    """`Unstructured` on some rows. The timeline's times are positions in `visits`."""

    structure: Unstructured
    visits: pd.Index

    def rebind(self, data: pd.DataFrame, time: Floats | None) -> Self:
        """Return the same process on other rows, which must be at its visits."""
        return replace(self, timeline=self.structure._arrange(data, self.visits))

    def natural(self, values: Mapping[str, Any]) -> list[Value]:
        """Return the correlations of the pairs (1, 0), (2, 0), (2, 1) and so on."""
        root = correlation_root(self._own(values), len(self.visits))
        return [
            SHRUNK * sum(root[i][k] * root[j][k] for k in range(j + 1))
            for i in range(len(root))
            for j in range(i)
        ]

    def _report(self, values: Mapping[str, Any]) -> Report:
        labels = tuple(str(parameter.label) for parameter in self.parameters)
        return {"rho": (labels, np.stack(np.broadcast_arrays(*self.natural(values)), axis=-1))}

    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        import pytensor.tensor as pt

        later, earlier = np.maximum(first, second), np.minimum(first, second)
        pairs = np.where(later > earlier, later * (later - 1) / 2 + earlier, 0)
        return pt.stack(self.natural(values))[pairs.astype(np.int64)]
