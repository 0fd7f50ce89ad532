"""Work out the panels, curves and observations that the plot of an estimate shows."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bgam.arguments import choice
from bgam.arrays import Floats, Ints
from bgam.design.data.column import Column, printed, read_labels
from bgam.errors import BgamError, listing
from bgam.limits import PANELS
from bgam.plots import estimate as drawing
from bgam.plots.style import GREY, escape, panels
from bgam.results.estimates import along
from bgam.results.estimates.features import stretches
from bgam.results.estimates.layout import distinct_rows, free_name, members, shown
from bgam.results.estimates.recipe import Recipe

MOST_RUG = 2000
WIDTH = 40  # Characters that fit beside an axis.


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
    too_far: float | None
    legend: bool | str = True

    def __post_init__(self) -> None:
        if self.band is not None:
            choice("band", self.band, ("auto", "both", "pointwise", "simultaneous"))
        if not isinstance(self.legend, bool):
            choice("legend", self.legend, ("inside", "beside"))
        if not isinstance(self.samples, Integral) or self.samples < 0:
            raise BgamError(f"samples is a number of draws, such as 20; got {self.samples!r}.")
        for name, value in (("threshold", self.threshold), ("too_far", self.too_far)):
            if value is not None and not isinstance(value, Real):
                raise BgamError(f"{name} must be a number or None; got {value!r}.")


def show(estimate: Recipe, ax: Axes | Sequence[Axes] | None, options: Options) -> Any:
    """Draw an estimate, and return its axes."""
    if not len(estimate):
        raise BgamError("This estimate has no rows, so there is nothing to plot.")
    plan = _Plan(estimate, options)
    count = len(plan.panels)
    if ax is None:
        size = (5.6 if plan.is_surface else 7.0, 4.2) if count == 1 else (4.2, 3.4)
        axes = panels(count, columns=3 if count <= 9 else 6, size=size, share=True)[1]
    else:
        axes = list(np.ravel(np.asarray(ax, dtype=object)))
        if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
            raise BgamError(
                f"This plot has {count} panel{'s' * (count > 1)}, so ax must be that many "
                "Matplotlib Axes. Leave it out for a new figure."
            )
    if plan.is_surface:
        plan.draw_surfaces(axes)
    else:
        beside = ax is None if options.legend is True else options.legend == "beside"
        plan.draw_traces(axes, beside)
    for each, rows in zip(axes, plan.panels, strict=True):
        if plan.facets:
            each.set_title(escape(plan.name(rows[0], plan.facets, True)), fontsize="medium")
        place = each.get_subplotspec()
        if count > 1 and place is not None and not place.is_first_col():
            each.set_ylabel("")
        # On a grid of shared axes only the outer panels show numbers, so only they need names.
        for axis in (each.xaxis, each.yaxis):
            if axis.get_major_ticks() and not axis.get_ticklabels():
                axis.set_label_text("")
    return axes[0] if count == 1 else np.array(axes, dtype=object)


def panel_count(estimate: Recipe) -> int:
    """Return how many axes `Estimate.plot` needs by default."""
    options = Options(0.95, "auto", None, None, False, False, False, None, 0, None)
    return len(_Plan(estimate, options).panels)


class _Plan:
    """The role of each column of the grid: along an axis, told apart by colour, or a panel."""

    def __init__(self, estimate: Recipe, options: Options) -> None:
        self.asked, source = estimate, estimate._source
        estimate = estimate._covered() if source and source.chosen else estimate._claimed
        self.estimate, self.options = estimate, options
        self.layout = layout = estimate._layout
        self.meaning = estimate._meaning
        self.design = estimate._spec.design
        self._found: dict[int, Floats] = {}
        self.grid = layout.grid
        self.complete = np.flatnonzero(self.grid.notna().all(axis=1))
        facet = [] if options.facet is None else [layout.require(options.facet)]
        names = [name for name in self.grid.columns if name not in facet]
        numeric = [name for name in names if name in layout.numeric]
        if options.x is not None:
            self.x = [layout.require(options.x)]
        elif layout.given:
            if len(numeric) > 1:
                raise BgamError(
                    f"Say which of {listing(numeric)} goes on the horizontal axis, with x=. For "
                    "the effect of one covariate alone, use fit.curve()."
                )
            self.x = numeric or names[:1]
        else:
            running = [name for name in layout.x if name in names]
            self.x = [name for name in running if name in numeric] or (running or names)[:1]
        self.is_surface = len(self.x) == 2
        self.is_line = bool(self.x) and self.x[0] in numeric and bool(layout.x or layout.given)
        # With other numbers varying from row to row, predictions do not lie on lines.
        self.scattered = layout.given and bool(set(numeric) - set(self.x))
        rest = [c for c in names if c not in self.x and not (layout.given and c in numeric)]
        # The reference of a pairwise comparison is named along with the level that it is for.
        self.pairing = free_name("reference", self.design.columns)
        if not self.is_line and self.pairing in rest and self.pairing not in layout.by:
            self.x.append(rest.pop(rest.index(self.pairing)))
        sizes = {name: self.grid[name].nunique() for name in rest}
        if self.scattered:
            rest = [name for name in rest if sizes[name] <= drawing.MOST_NAMED][:1]
        few = [c for c in rest if sizes[c] <= drawing.MOST_NAMED and c != self.pairing]
        split = rest if self.is_surface else [] if facet or layout.given else few[1:]
        self.facets = facet + split
        self.lines = [name for name in rest if name not in self.facets]
        many = [name for name in self.lines if sizes[name] > drawing.MOST_NAMED]
        self.colours = [name for name in self.lines if name not in many] or many
        self.panels = self._split(self.complete, self.facets)
        if len(self.panels) > PANELS:
            raise BgamError(
                f"{listing(self.facets)} would make {len(self.panels)} panels, above the limit of "
                f"{PANELS}. Choose some levels with at=."
            )
        if options.data and estimate._draws.posterior.is_pooled:
            raise BgamError(
                "data=True would show imputed values as observations, as this fit is pooled."
            )
        if options.data and not (self.meaning.observable or self.is_surface):
            raise BgamError(
                f"The observations are not on the scale of the {self.meaning.label}, so data=True "
                "cannot show them. Use rug=True to show where they lie."
            )

    def _split(self, rows: Ints, names: Sequence[str]) -> list[Ints]:
        return [rows[part] for part in members(distinct_rows(self.grid.take(rows), names)[0])]

    def name(self, row: int, names: Sequence[str], spelled: bool = False) -> str:
        """Name the group of a row."""
        values = [shown(self.grid[name].iloc[row]) for name in names]
        if spelled:
            return ", ".join(f"{n}: {v}" for n, v in zip(names, values, strict=True))
        paired = len(names) > 1 and names[-1] == self.pairing
        return " vs ".join([", ".join(values[:-1]), values[-1]]) if paired else ", ".join(values)

    @cached_property
    def value_label(self) -> str:
        """The estimand, wrapped to fit beside an axis."""
        label, remarks = self.meaning.label, self.meaning.qualifiers
        if self.estimate._centre(self.options.prob) == "median":
            remarks = ("posterior median", *remarks)
        # A remark stays on one line if it fits on one.
        whole = (each.replace(" ", "\0") if len(each) < WIDTH - 1 else each for each in remarks)
        parts = [label, f"({'; '.join(whole)})" if remarks else ""]
        wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
        return escape("\n".join(filter(None, map(wrapper.fill, parts))).replace("\0", " "))

    def _axis_label(self, name: str) -> str:
        return escape(name + " (days)" * (self.layout.columns[name].kind == "duration"))

    @cached_property
    def _labels(self) -> dict[str, np.ndarray]:
        """The observations' labels in each factor of the grid, and each factor that is held."""
        labels = {}
        for name in [*self.grid.columns, *self.layout.held]:
            if name in self.design.columns and name not in self.layout.numeric:
                codes, names = read_labels(name, self.design.data[name])[0]
                labels[name] = np.array(names, dtype=object)[codes]
        return labels

    def _observed(self, row: int, names: Sequence[str]) -> Ints:
        """Find the observations in the same groups as a row of the grid."""
        values = {name: self.grid[name].iloc[row] for name in names} | dict(self.layout.held)
        inside = np.ones(len(self.design.data), bool)
        for name, value in values.items():
            if name in self._labels:
                inside &= self._labels[name] == printed(value)
        return np.flatnonzero(inside)

    @cached_property
    def _responses(self) -> Floats:
        """The observations on the curve's scale: rates, for counts with an exposure."""
        spec = self.estimate._spec
        y, link = spec.response.y, spec.family.link
        zero = [each for each in self.meaning.without if each in self.design.offsets["mu"]]
        if not zero or spec.family.scores:
            return y
        offset = sum(each.values(self.design.table) for each in zero)
        with np.errstate(all="ignore"):
            return np.asarray(link.inverse(link.link(y) - offset))

    def _seen(self, name: str, rows: Ints) -> Floats:
        return self.design.table.numbers[name][rows]

    def _bands(self, traces: int) -> list[str]:
        band, layout = self.options.band, self.layout
        if band == "auto":
            whole = self.is_line and not layout.given and traces <= 3
            crowd = self.is_line and traces > drawing.MOST_NAMED
            band = "both" if whole else None if crowd else "pointwise"
        return [] if band is None else ["pointwise", "simultaneous"] if band == "both" else [band]

    def draw_traces(self, axes: Sequence[Axes], beside: bool) -> None:
        """Draw curves or point-ranges, with the legend `beside` the panels or inside one."""
        options, estimate = self.options, self.estimate
        groups = [self._split(rows, self.lines) for rows in self.panels]
        kinds = self._bands(max(map(len, groups)))
        summaries = {kind: estimate._summary(options.prob, kind) for kind in kinds or ["pointwise"]}
        widest, outer = list(summaries.items())[-1]
        if np.isnan(outer).all():
            raise BgamError(f"No row has a value of the {self.meaning.label} to plot.")
        threshold = options.threshold
        if options.regions or self.meaning.neutral is not None:
            threshold = self.meaning.threshold(threshold)
        if (options.regions or options.samples or options.rug) and not self.is_line:
            raise BgamError("regions, samples and rug need a curve over a numeric covariate.")

        colour, first = distinct_rows(self.grid.take(self.complete), self.colours)
        colours = dict(zip(self.complete, colour, strict=True))
        key = drawing.Key(
            title=", ".join(name for name in self.colours if name != self.pairing),
            labels=[self.name(row, self.colours) for row in self.complete[first]],
            ordered=len(self.colours) == 1 and self.colours[0] in self.layout.numeric,
            prob=options.prob,
        )
        x, ticks = self._positions(outer[0])
        place = _placer(self.layout.columns[self.x[0]]) if self.is_line else np.asarray
        value = _placer(self.meaning.unit)
        for ax, panel, curves in zip(axes, self.panels, groups, strict=True):
            traces = []
            for rows in curves:
                rows = rows[np.argsort(x[rows], kind="stable")]
                found = self._regions(rows, x, outer, widest) if options.regions else []
                if self.layout.covered is not None and self.is_line:
                    covered = np.flatnonzero(self.layout.covered[rows])
                    rows = rows[covered[0] : covered[-1] + 1] if len(covered) else rows
                trace = drawing.Trace(
                    label=self.name(rows[0], self.lines),
                    group=colours[rows[0]],
                    x=place(x[rows]),
                    y=value(outer[0, rows]),
                    bands={k: tuple(map(value, summaries[k][2:, rows])) for k in kinds},
                    points=self._points(rows, x, place) if options.data else None,
                    samples=self._samples(rows) if options.samples else None,
                    regions=[tuple(place(np.array(ends))) for ends in found],
                )
                traces.append(trace)
            if threshold is not None:
                ax.axhline(threshold, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
            if self.scattered and self.is_line:
                drawing.draw_scatter(ax, traces, key)
            elif self.is_line:
                drawing.draw_curves(
                    ax, traces, key, place(self._rug(panel)) if options.rug else None
                )
            else:
                drawing.draw_ranges(ax, traces, key, ticks)
            ax.set_xlabel(self._x_label(ticks))
            ax.set_ylabel(self.value_label)
        shaded = f"band excludes {threshold:g}" if options.regions else ""
        ranges = self.scattered or not self.is_line
        if options.legend:
            drawing.draw_legend(axes, traces, key, ranges=ranges, shaded=shaded, beside=beside)

    def _regions(self, rows: Ints, x: Floats, band: Floats, kind: str) -> list[Any]:
        """Return the stretches to shade along some rows: those of `regions()`, for a curve."""
        threshold = self.meaning.threshold(self.options.threshold)
        if self.asked._source is None:
            margins = (band[2, rows] - threshold, threshold - band[3, rows])
            return [ends for margin in margins for ends in stretches(x[rows], margin)]
        if not self._found:
            found = along.regions(self.asked, threshold, self.options.prob, kind)
            pairs = zip(self.layout.curves, found, strict=True)
            self._found = {row: own for curve, own in pairs for row in curve}
        return list(self._found[rows[0]][:, :2])

    def _x_label(self, ticks: Sequence[str]) -> str:
        if self.is_line:
            return self._axis_label(self.x[0])
        ranked = f" ({len(ticks)} levels, in order of estimate)" * (len(ticks) > drawing.MOST_TICKS)
        return escape(self.x[0] + ranked) if self.x else ""

    def _positions(self, estimates: Floats) -> tuple[Floats, list[str]]:
        """Place each row on the horizontal axis; for a factor, also name the places."""
        if self.is_line:
            return self.layout.numbers(self.x[0]), []
        codes, first = distinct_rows(self.grid.take(self.complete), self.x)
        order = np.arange(len(first))
        if len(first) > drawing.MOST_TICKS:
            order = np.argsort(np.bincount(codes, estimates[self.complete]) / np.bincount(codes))
        x = np.full(len(self.grid), np.nan)
        x[self.complete] = np.argsort(order)[codes]
        return x, [self.name(row, self.x) for row in self.complete[first[order]]]

    def _points(self, rows: Ints, x: Floats, place: Any) -> tuple[Any, Floats]:
        names = [*self.facets, *self.lines]
        if self.is_line:
            seen = self._observed(rows[0], names)
            return place(self._seen(self.x[0], seen)), self._responses[seen]
        each = [self._observed(row, [*names, *self.x]) for row in rows]
        return np.repeat(x[rows], list(map(len, each))), self._responses[np.concatenate(each)]

    def _rug(self, panel: Ints) -> Floats:
        values = np.unique(self._seen(self.x[0], self._observed(panel[0], self.facets)))
        return values[:: len(values) // MOST_RUG + 1]

    def _samples(self, rows: Ints) -> Floats:
        draws = self.estimate._draws
        chosen = np.random.default_rng(0).permutation(draws.size)[: self.options.samples]
        return self.estimate._quantity.collect(rows, draws)[:, chosen]

    def draw_surfaces(self, axes: Sequence[Axes]) -> None:
        """Draw the estimate over two covariates, blank where it is far from the data."""
        from scipy.spatial import KDTree

        options = self.options
        if options.regions or options.samples or options.band not in ("auto", None):
            raise BgamError(
                "A surface shows the estimate alone. For bands, regions or samples, draw slices "
                f"of it: fit.curve({self.x[0]!r}, by={self.x[1]!r})."
            )
        values = self.estimate._summary(options.prob, "pointwise")[0]
        both = np.column_stack([self.layout.numbers(name) for name in self.x])
        placers = [_placer(self.layout.columns[name]) for name in self.x]
        surfaces, points = [], []
        for ax, rows in zip(axes, self.panels, strict=True):
            rows = rows[np.lexsort(both[rows].T)]
            across, up = np.unique(both[rows, 0]), np.unique(both[rows, 1])
            if min(len(across), len(up)) < 2:
                raise BgamError(f"A surface needs two values or more of {listing(self.x)} each.")
            observed = self._observed(rows[0], self.facets)
            seen = np.column_stack([self._seen(name, observed) for name in self.x])
            blank = ~np.isfinite(values[rows])
            if options.too_far is not None and len(seen):
                span = np.ptp(both, axis=0)
                blank |= KDTree(seen / span).query(both[rows] / span)[0] > options.too_far
            z = np.ma.masked_array(values[rows], blank).reshape(len(up), len(across))
            surfaces.append((placers[0](across), placers[1](up), z))
            marked = options.data or options.rug
            points.append((placers[0](seen[:, 0]), placers[1](seen[:, 1])) if marked else None)
            ax.set(xlabel=self._axis_label(self.x[0]), ylabel=self._axis_label(self.x[1]))
        drawing.draw_surfaces(axes, surfaces, points, self.value_label, self.meaning.neutral)


def _placer(column: Column | None) -> Any:
    """Return what turns encoded values into those on an axis: dates, or else the numbers."""
    return np.asarray if column is None else column.on_axis
