"""What an estimate is made of: a quantity, its rows and meaning, and the way to other rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bgam.arguments import choice, read_prob
from bgam.arrays import Floats, Ints
from bgam.errors import BgamError
from bgam.results.estimates import bands
from bgam.results.estimates.axis import Axis
from bgam.results.estimates.layout import Layout
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.meaning import Meaning
from bgam.results.estimates.quantity import Gather, Quantity
from bgam.results.estimates.resolution import resolving_points
from bgam.specification import Specification

BANDS = ("pointwise", "simultaneous")
PROBING_DRAWS = 24

type Step = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Source:
    """How to make an estimate again at other points of one of its covariates.

    Attributes
    ----------
    make, steps
        Takes points to the curve there, and the operations that were applied to it.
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
    steps: tuple[Step, ...] = ()
    anchors: tuple[float, ...] = ()

    def then(self, step: Step, *anchors: float) -> Source:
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


@dataclass(frozen=True, eq=False, repr=False)
class Recipe:
    """The state of an `Estimate`, and what its operations, features and plots share."""

    _spec: Specification
    _draws: Draws
    _quantity: Quantity
    _layout: Layout
    _meaning: Meaning
    _sources: Mapping[str, Source] = field(default_factory=dict)
    _summaries: dict[tuple[float, str], Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self._layout.grid)

    def _derive(
        self, quantity: Quantity, layout: Layout, meaning: Meaning, step: Step | None = None
    ) -> Self:
        """Make the result of an operation. A `step` repeats it at other points of the curve."""
        sources = {x: own.then(step) for x, own in self._sources.items() if step and x in layout.x}
        return type(self)(self._spec, self._draws, quantity, layout, meaning, sources)

    def _rows(self, rows: Ints) -> Self:
        base, index = self._quantity.distinct(rows)
        return self._derive(Gather(base, index), self._layout.select(rows), self._meaning)

    def _fitted(self, quantity: Quantity, count: int) -> Floats:
        """Return a quantity's `count` rows at the fitted values, with 0 where it has none."""
        return np.nan_to_num(quantity.collect(np.arange(count), self._draws.point)[:, 0])

    # The curve apart from its grid

    @property
    def _source(self) -> Source | None:
        """The source along the one number that the estimate runs over, if there is one."""
        source = self._sources.get(self._layout.x[0]) if len(self._layout.x) == 1 else None
        return source if source and source.axis.low < source.axis.high else None

    def _points(self, axis: Axis) -> Floats:
        """Return points that follow the curve along a stretch."""
        if axis.only is not None:
            return axis.only
        source = self._sources[axis.name]
        chosen = np.unique(np.linspace(0, self._draws.size - 1, PROBING_DRAWS).astype(np.int64))
        draws = Draws(self._draws.posterior, chosen)

        def evaluate(points: Floats) -> Floats:
            curve = source.at(points)
            return curve._quantity.collect(np.arange(len(curve)), draws)[curve._layout.curves]

        return resolving_points(axis, source.ends, evaluate)

    def _at(self, points: Floats) -> Self:
        own = self._layout.numbers(self._layout.x[0])[self._layout.curves[0]]
        same = len(own) == len(points) and np.allclose(own, points, 0, 1e-9 * np.ptp(points))
        return self if same else self._sources[self._layout.x[0]].at(points)

    @cached_property
    def _resolved(self) -> Self:
        """The curve at points that follow it, if it can be evaluated anywhere."""
        return self if self._source is None else self._at(self._points(self._source.axis))

    def _covered(self) -> Self:
        """Blank the rows at which a group has no data."""
        if (covered := self._layout.covered) is None:
            return self
        base, index = self._quantity.distinct(np.arange(len(self)))
        return self._derive(Gather(base, np.where(covered, index, -1)), self._layout, self._meaning)

    @cached_property
    def _claimed(self) -> Self:
        """The curve that features, regions and plots are read from."""
        if (covered := self._resolved._layout.covered) is not None and not covered.any():
            name = self._layout.x[0]
            raise BgamError(
                f"These groups share no stretch of {name} with data. To rely on the model's form "
                f"instead, choose the points with at={{{name!r}: ...}}."
            )
        return self._resolved._covered()

    # Summaries

    def _pointwise(self, prob: float) -> bands.Pointwise:
        key, quantity, axis = (read_prob(prob), "pointwise"), self._quantity, self._meaning.axis
        if key not in self._summaries:
            rows, heavy = np.arange(len(self)), self._meaning.heavy
            band, robust, _ = found = bands.pointwise(quantity, rows, self._draws, prob, heavy)
            if axis and axis.scale and self._is_sampled and not robust:
                # So that the peak along w is the exponential of the peak along log(w).
                places = quantity.collect(rows, self._draws)
                scaled = pd.DataFrame(axis.forward(places.ravel()).reshape(places.shape))
                means = axis.backward(scaled.mean(axis=1).to_numpy())
                band[0] = np.where(np.isnan(band[0]), np.nan, means)
            if self._meaning.censored:
                later = self._meaning.beyond is not None
                found = bands.censored(found, quantity.collect(rows, self._draws), prob, later)
            self._summaries[key] = found
        return self._summaries[key]

    def _summary(self, prob: float, band: str) -> Floats:
        choice("band", band, BANDS)
        inner = self._pointwise(prob).band
        if band == "pointwise":
            return inner
        if (prob, band) not in self._summaries:
            curves = self._layout.curves
            outer = bands.simultaneous(self._quantity, self._draws, prob, curves, inner)
            self._summaries[prob, band] = np.where(np.isnan(inner), np.nan, outer)
        return self._summaries[prob, band]

    @property
    def _is_sampled(self) -> bool:
        return self._draws.posterior.normal is None

    def _centre(self, prob: float) -> str:
        """Name what the column ``estimate`` holds."""
        if self._pointwise(prob).fitted:
            return "fitted value"
        return "median" if self._pointwise(prob).robust else "mean"
