"""How to make an estimate again at other points of its covariate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.results.estimates.axis import Axis


@dataclass(frozen=True, eq=False)
class Source:
    """A curve along one number, and the operations that were applied to it.

    Attributes
    ----------
    make
        Takes points to the curve's `Estimate` there.
    ends
        The points at which some group's data start or stop.
    chosen
        Whether the user chose the curve's points, so that a plot should keep to them.
    period
        The length of the cycle, if the curve is nothing but one and runs over it.
    anchors
        Points that the operations compare against.
    """

    make: Callable[[Floats], Any]
    axis: Axis
    ends: Floats
    chosen: bool
    period: float | None = None
    steps: tuple[Callable[[Any], Any], ...] = ()
    anchors: tuple[float, ...] = ()

    def then(self, step: Callable[[Any], Any], *anchors: float) -> Source:
        """Add an operation."""
        return replace(self, steps=(*self.steps, step), anchors=(*self.anchors, *anchors))

    def at(self, points: Floats) -> Any:
        """Return the estimate at some sorted points."""
        asked = np.union1d(points, self.anchors)
        estimate = self.make(asked)
        for step in self.steps:
            estimate = step(estimate)
        if len(asked) == len(points):
            return estimate
        wanted = np.isin(asked, points)
        return estimate._rows(np.concatenate([rows[wanted] for rows in estimate._layout.curves]))
