"""The role of each column of an estimate's grid: along an axis, in colours, or in panels."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import choice
from bgam.arrays import Ints
from bgam.design.data.column import Column, read_column
from bgam.design.data.expression import columns_of
from bgam.errors import BgamError, listing
from bgam.limits import PANELS
from bgam.plots.estimate import MOST_NAMED
from bgam.plots.style import escape
from bgam.results.estimates.layout import Layout, distinct_rows, free_name, members, shown
from bgam.results.estimates.recipe import Recipe

WIDTH = 40  # Characters that fit beside an axis.
# Bands overlap if they do along this share of their covariate.
OVERLAP = 0.25


@dataclass(frozen=True)
class Options:
    """The arguments of `Estimate.plot`."""

    prob: float
    band: str | None
    x: str | None
    facet: str | None
    data: bool
    rug: bool
    regions: bool
    threshold: float | None
    samples: int
    too_far: float | str | None
    legend: bool | str = True

    def __post_init__(self) -> None:
        if self.band is not None:
            choice("band", self.band, ("auto", "both", "pointwise", "simultaneous"))
        if not isinstance(self.legend, bool):
            choice("legend", self.legend, ("inside", "beside"))
        if not isinstance(self.samples, Integral) or self.samples < 0:
            raise BgamError(f"samples is a number of draws, such as 20; got {self.samples!r}.")
        far = None if isinstance(self.too_far, str) and self.too_far == "auto" else self.too_far
        for name, value in (("threshold", self.threshold), ("too_far", far)):
            if value is not None and not isinstance(value, Real):
                raise BgamError(f"{name} must be a number or None; got {value!r}.")


class Plan:
    """How an estimate is laid out. Only a plan that is `free` may add panels of its own accord.

    Attributes
    ----------
    x, facets, lines, colours
        The columns along the axes, and those that tell apart panels, their curves, and colours.
    centile
        The column of a chart's centiles, which are told apart by labels at their ends.
    scattered
        Whether predictions vary with other numbers too, and so lie on no lines.
    parted
        Whether curves were given a panel each, because their bands would overlap.
    """

    def __init__(self, estimate: Recipe, options: Options, free: bool = False) -> None:
        self.asked, source = estimate, estimate._source
        estimate = estimate._covered() if source and source.chosen else estimate._claimed
        self.estimate, self.options = estimate, options
        layout = _with_asked(estimate._layout, options)
        self.complete = np.flatnonzero(layout.grid.notna().all(axis=1))
        matrices = list(filter(layout.is_matrix, layout.grid.columns))
        self.layout = layout = replace(layout, grid=layout.grid.drop(columns=matrices))
        self.meaning, self.spec = estimate._meaning, estimate._spec
        self.design, self.grid = self.spec.design, layout.grid
        self.cells = {name: column.array for name, column in self.grid.items()}
        facet = [] if options.facet is None else [options.facet]
        names = [name for name in self.grid.columns if name not in facet]
        numeric = [name for name in names if name in layout.numeric]
        self.x = self._along(names, numeric)
        self.is_surface = len(self.x) == 2
        self.is_line = bool(self.x) and self.x[0] in numeric and bool(layout.x or layout.given)
        rest = [c for c in names if c not in self.x and not (layout.given and c in numeric)]
        self.scattered = layout.given and bool({*numeric, *matrices} - set(self.x))
        if layout.given and self.is_line:
            series = self._series(self.x[0], [*facet, *rest])
            if series is not None:
                rest, self.scattered = [name for name in rest if name in series], False
        # The reference of a pairwise comparison is named along with the level that it is for.
        self.pairing = free_name("reference", self.design.columns)
        if not self.is_line and self.pairing in rest and self.pairing not in layout.by:
            self.x.append(rest.pop(rest.index(self.pairing)))
        centile = free_name("q", self.design.columns)
        charted = self.is_line and not self.scattered and centile in rest
        self.centile = centile if charted and self.grid[centile].nunique() > 1 else None
        rest = [name for name in rest if name != self.centile]
        sizes = {name: self.grid[name].nunique() for name in rest}
        if self.scattered:
            rest = [name for name in rest if sizes[name] <= MOST_NAMED][:1]
        few = [c for c in rest if sizes[c] <= MOST_NAMED and c != self.pairing]
        split = rest if self.is_surface else [] if facet or layout.given else few[1:]
        if self.centile and free and not facet:
            split = few
        self.facets = facet + split
        self.lines = [name for name in rest if name not in self.facets]
        many = [name for name in self.lines if sizes[name] > MOST_NAMED]
        self.colours = [name for name in self.lines if name not in many] or many
        self.lines += filter(None, [self.centile])
        self.panels = self.split(self.complete, self.facets)
        if len(self.panels) > PANELS:
            raise BgamError(
                f"{listing(self.facets)} would make {len(self.panels)} panels, above the limit of "
                f"{PANELS}. Choose some levels with at=."
            )
        self.groups = self.panels
        self.parted = free and not facet and options.band == "auto" and self._is_crowded()
        if self.parted:
            self.facets = self.facets + self.lines
            self.panels = [rows for group in self.groups for rows in self.split(group, self.lines)]

    def _along(self, names: list[str], numeric: list[str]) -> list[str]:
        """Choose the columns along the axes."""
        if self.options.x is not None:
            return [self.options.x]
        if not self.layout.given:
            running = [name for name in self.layout.x if name in names]
            return [name for name in running if name in numeric] or (running or names)[:1]
        if len(numeric) < 2:
            return numeric or names[:1]
        factors = [name for name in self.grid.columns if name not in numeric]
        series = [name for name in numeric if self._series(name, factors) is not None]
        if len(times := [name for name in series if self._is_time(name)] or series) != 1:
            raise BgamError(
                f"Say which of {listing(numeric)} goes on the horizontal axis, with x=. For "
                "the effect of one covariate alone, use fit.curve()."
            )
        return times

    def _is_time(self, name: str) -> bool:
        named = self.spec.structure is not None and self.spec.structure.time == name
        return named or self.layout.columns[name].kind == "date"

    def _series(self, name: str, factors: list[str]) -> list[str] | None:
        """Return the factors that split rows into series along a time, or None if they are none.

        A series has one row at each time. A factor that changes along it, as a month or a
        weekday does, is no reason to break the line.
        """
        grid, x = self.grid.take(self.complete), self.layout.numbers(name)[self.complete]
        gaps = np.diff(np.unique(x))
        even = len(gaps) > 3 and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.15) > 0.8
        if not (even or self._is_time(name)):
            return None

        def is_single(names: Sequence[str]) -> bool:
            return not grid.duplicated([name, *names]).any()

        subjects = {c for term in self.design.terms if term.grouping for c in term.grouping.columns}
        kept = list(factors)
        for factor in factors if is_single(factors) else ():
            cyclic = self._is_time(name) or grid[factor].nunique() > 3
            rest = [each for each in kept if each != factor]
            codes = distinct_rows(grid, [factor])[0][np.lexsort((x, distinct_rows(grid, rest)[0]))]
            recurs = np.count_nonzero(np.diff(codes)) > codes.max()
            if cyclic and recurs and factor not in subjects and is_single(rest):
                kept = rest
        return kept if is_single(kept) else None

    def _is_crowded(self) -> bool:
        """Tell whether three or more curves of a panel have bands that overlap another's."""
        if not self.is_line or self.layout.given or self.centile or not self.lines:
            return False
        groups = [self.split(rows, self.lines) for rows in self.panels]
        if max(map(len, groups)) < 3 or sum(map(len, groups)) > MOST_NAMED:
            return False
        *_, lower, upper = self.estimate._summary(self.options.prob, "pointwise")
        for curves in groups:
            touching = set()
            for (i, a), (j, b) in combinations(enumerate(curves), 2):
                if len(a) == len(b):
                    meet = np.maximum(lower[a], lower[b]) < np.minimum(upper[a], upper[b])
                    touching |= {i, j} if meet.mean() > OVERLAP else set()
            if len(touching) > 2:
                return True
        return False

    def split(self, rows: Ints, names: Sequence[str]) -> list[Ints]:
        """Group some rows by some columns."""
        return [rows[part] for part in members(distinct_rows(self.grid.take(rows), names)[0])]

    def name(self, row: int, names: Sequence[str], spelled: bool = False) -> str:
        """Name the group of a row."""
        values = [shown(self.cells[name][row]) for name in names]
        if spelled:
            return ", ".join(f"{n}: {v}" for n, v in zip(names, values, strict=True))
        paired = len(names) > 1 and names[-1] == self.pairing
        return " vs ".join([", ".join(values[:-1]), values[-1]]) if paired else ", ".join(values)

    @cached_property
    def value_label(self) -> str:
        """The estimand, wrapped to fit beside an axis."""
        label, remarks = self.meaning.label, self.meaning.qualifiers
        response, outcome = self.spec.response, self.design.outcome
        if self.spec.family.has_trials and (outcome.failures or response.levels):
            event = outcome.variable.label + "".join(f" = {x}" for x in (response.levels or ())[1:])
            label = label.replace(f"of {response.label}", f"of {event}")
        logs = [each.expression for each in self.meaning.without]
        if self.spec.family.is_rate and [node.function for node in logs] == ["log"]:
            per = f"per unit of {logs[0].args[0].label or ', '.join(columns_of(logs[0]))}"
            remarks = tuple(per if each == "offset 0" else each for each in remarks)
        if self.estimate._centre(self.options.prob) == "median":
            remarks = ("posterior median", *remarks)
        # A remark stays on one line if it fits on one.
        whole = (each.replace(" ", "\0") if len(each) < WIDTH - 1 else each for each in remarks)
        parts = [label, f"({'; '.join(whole)})" if remarks else ""]
        wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
        return escape("\n".join(filter(None, map(wrapper.fill, parts))).replace("\0", " "))

    def axis_label(self, name: str) -> str:
        """Name a covariate's axis."""
        return escape(name + " (days)" * (self.layout.columns[name].kind == "duration"))


def _with_asked(layout: Layout, options: Options) -> Layout:
    """Add the columns for ``x=`` and ``facet=`` that only the user's rows have."""
    wider = layout.including(name for name in (options.x, options.facet) if name is not None)
    if options.x is None or options.x in layout.grid:
        return wider
    values: pd.Series = wider.grid[options.x]
    column = layout.columns.get(options.x) or read_column(options.x, values.dropna())
    numeric = (*wider.numeric, *[options.x] * (column.kind != "factor"))
    return replace(wider, columns={**wider.columns, options.x: column}, numeric=numeric)


def placer(column: Column | None) -> Any:
    """Return what turns encoded values into those on an axis: dates, or else the numbers."""
    return np.asarray if column is None else column.on_axis
