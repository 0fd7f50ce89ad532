"""The curves or point-ranges of a plot, with their scales."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bgam.arrays import Floats, Ints
from bgam.errors import BgamError
from bgam.plots import estimate as drawing
from bgam.plots import scales
from bgam.plots.style import GREY, MOST_TICKS, escape
from bgam.results.estimates import along
from bgam.results.estimates.display.observations import Observations
from bgam.results.estimates.display.plan import Plan, placer
from bgam.results.estimates.features import stretches
from bgam.results.estimates.layout import distinct_rows
from bgam.results.estimates.logarithms import log_shift

MOST_RUG = 2000
# Beside a logarithmic covariate, a mean that changes by this factor gets such an axis too.
DECADES = 30.0


class Traces:
    """What a plan draws, unless it is a surface."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.options, self.seen = plan, plan.options, Observations(plan)
        options, self._found = plan.options, dict[int, Floats]()
        if options.data:
            self.seen.check()
        if (options.regions or options.samples or options.rug) and not plan.is_line:
            raise BgamError("regions, samples and rug need a curve over a numeric covariate.")
        self.groups = [plan.split(rows, plan.lines) for rows in plan.panels]
        self.kinds = self._bands(max(map(len, self.groups)))
        self.summaries = {
            kind: plan.estimate._summary(options.prob, kind) for kind in self.kinds or ["pointwise"]
        }
        self.widest, self.outer = list(self.summaries.items())[-1]
        if np.isnan(self.outer).all():
            raise BgamError(f"No row has a value of the {plan.meaning.label} to plot.")
        self.threshold = options.threshold
        if options.regions or plan.meaning.neutral is not None:
            self.threshold = plan.meaning.threshold(options.threshold)
        self.x, self.ticks = self._positions()
        self.place = placer(plan.layout.columns[plan.x[0]]) if plan.is_line else np.asarray

    def _bands(self, traces: int) -> list[str]:
        band, plan = self.options.band, self.plan
        if band == "auto":
            whole = plan.is_line and not plan.layout.given and traces < 3 and not plan.centile
            crowd = plan.is_line and traces > drawing.MOST_NAMED
            band = "both" if whole else None if crowd else "pointwise"
        return [] if band is None else ["pointwise", "simultaneous"] if band == "both" else [band]

    def draw(self, axes: Sequence[Axes], beside: bool) -> None:
        """Draw the panels, with the legend `beside` them or inside one."""
        plan, options = self.plan, self.options
        colour, first = distinct_rows(plan.grid.take(plan.complete), plan.colours)
        colours = dict(zip(plan.complete, colour, strict=True))
        key = drawing.Key(
            title=", ".join(name for name in plan.colours if name != plan.pairing),
            labels=[plan.name(row, plan.colours) for row in plan.complete[first]],
            ordered=not plan.parted and [c in plan.layout.numeric for c in plan.colours] == [True],
            prob=options.prob,
            named=not plan.parted,
            scattered=plan.scattered and plan.is_line,
        )
        panels = [
            self._with_points([self._trace(rows, colours[rows[0]]) for rows in curves], curves)
            for curves in self.groups
        ]
        every = [trace for traces in panels for trace in traces]
        across = log_shift(plan.design, plan.x[0], self._spanned(every)) if plan.is_line else None
        logged = self._is_logged(every, across is not None)
        limits = (
            None if plan.meaning.unit else scales.sensible_limits(every, self.threshold, logged)
        )
        for number, (ax, traces) in enumerate(zip(axes, panels, strict=True)):
            if across is not None:
                scales.logarithmic(ax, "x", across)
            elif plan.is_line and plan.layout.columns[plan.x[0]].kind != "date":
                scales.round_ticks(ax, "x", whole=self._is_whole())
            if logged:
                scales.logarithmic(ax, "y")
            with scales.within(ax, limits):
                self._panel(ax, number, [trace.clipped(limits, logged) for trace in traces], key)
                if plan.parted:
                    drawing.draw_context(ax, [panels[j][0] for j in self._siblings(number)])
            ax.set(xlabel=self._x_label(), ylabel=plan.value_label)
        shaded = f"band excludes {self.threshold:g}" if any(t.regions for t in every) else ""
        ranges = plan.scattered or not plan.is_line
        if options.legend:
            single = max(map(len, panels)) == 1
            drawing.draw_legend(
                axes, every, key, ranges=ranges, shaded=shaded, beside=beside, single=single
            )

    def _panel(self, ax: Axes, number: int, traces: list[drawing.Trace], key: drawing.Key) -> None:
        plan = self.plan
        if self.threshold is not None:
            ax.axhline(self.threshold, color=GREY, linewidth=0.8, linestyle=(0, (4, 3)), zorder=1)
        if plan.scattered and plan.is_line:
            drawing.draw_scatter(ax, traces, key)
        elif plan.is_line:
            rug = self.place(self._rug(self.groups[number])) if self.options.rug else None
            drawing.draw_curves(ax, traces, key, rug)
        else:
            drawing.draw_ranges(ax, traces, key, self.ticks)

    def _siblings(self, number: int) -> list[int]:
        """List the other panels whose curves would have shared this one's."""
        firsts = [rows[0] for rows in self.plan.panels]
        group = next(rows for rows in self.plan.groups if firsts[number] in rows)
        return [j for j, first in enumerate(firsts) if j != number and first in group]

    def _trace(self, rows: Ints, group: int) -> drawing.Trace:
        plan, x, value = self.plan, self.x, placer(self.plan.meaning.unit)
        rows = rows[np.argsort(x[rows], kind="stable")]
        found = self._regions(rows) if self.options.regions else []
        if plan.layout.covered is not None and plan.is_line:
            covered = np.flatnonzero(plan.layout.covered[rows])
            rows = rows[covered[0] : covered[-1] + 1] if len(covered) else rows
        return drawing.Trace(
            label=plan.name(rows[0], plan.lines),
            group=group,
            x=self.place(x[rows]),
            y=value(self.outer[0, rows]),
            bands={kind: tuple(map(value, self.summaries[kind][2:, rows])) for kind in self.kinds},
            samples=self._samples(rows) if self.options.samples else None,
            regions=[tuple(self.place(np.array(ends))) for ends in found],
            centile=float(plan.grid[plan.centile].iloc[rows[0]]) if plan.centile else None,
        )

    def _with_points(self, traces: list[drawing.Trace], curves: list[Ints]) -> list[drawing.Trace]:
        """Give each curve its observations; those that several share are drawn once, in grey."""
        if not self.options.data:
            return traces
        plan, seen = self.plan, self.seen
        names = [name for name in (*plan.facets, *plan.lines) if name in seen.labels]
        shared = any(plan.grid[c].nunique() > 1 for c in plan.lines if c not in seen.labels)
        firsts = {plan.name(curves[j][0], names): j for j in reversed(range(len(curves)))}
        for j in sorted(firsts.values()):
            rows = curves[j]
            if plan.is_line:
                own = seen.of(rows[0], names)
                points = seen.points(own, seen.along(plan.x[0], own), plan.x[0])
            else:
                each = [seen.of(row, [*names, *plan.x]) for row in rows]
                points = seen.points(
                    np.concatenate(each), np.repeat(self.x[rows], list(map(len, each)))
                )
            # What leads up to a forecast is a series, and reads best as a line.
            past = plan.layout.given and plan.is_line and len(curves) <= drawing.MOST_NAMED
            past = past and len(np.unique(points.x)) == len(points.x) > 1 and points.sizes is None
            joined = bool(past and np.median(points.x) < np.nanmin(self.x[rows]))
            points = replace(points, x=self.place(points.x), shared=shared, joined=joined)
            traces[j] = replace(traces[j], points=points)
        return traces

    def _spanned(self, traces: Sequence[drawing.Trace]) -> Floats:
        """Return the values of the covariate that are drawn."""
        drawn = [t.points.x for t in traces if t.points and t.points.x.dtype.kind == "f"]
        return np.concatenate([self.x, *drawn])

    def _is_whole(self) -> bool:
        """Tell whether the covariate takes whole values only."""
        values = self.plan.design.table.numbers.get(self.plan.x[0], self.x)
        return not np.nan_to_num(values % 1).any()

    def _is_logged(self, traces: Sequence[drawing.Trace], beside_log: bool) -> bool:
        meaning, family = self.plan.meaning, self.plan.spec.family
        if meaning.unit or (self.threshold is not None and self.threshold <= 0):
            return False
        estimates, lower = self.outer[0], self.outer[2]
        if (estimates <= 0).any() or (lower < 0).any():
            return False
        if meaning.is_ratio:
            return True
        positive = all((trace.points.y > 0).all() for trace in traces if trace.points)
        wide = np.nanmax(estimates) > DECADES * np.nanmin(estimates)
        return bool(
            beside_log and wide and positive and meaning.has_observations and not family.has_trials
        )

    def _regions(self, rows: Ints) -> list[Any]:
        """Return the stretches to shade along some rows: those of `regions()`, for a curve."""
        plan, band = self.plan, self.outer
        threshold = plan.meaning.threshold(self.options.threshold)
        if plan.asked._source is None:
            margins = (band[2, rows] - threshold, threshold - band[3, rows])
            return [ends for margin in margins for ends in stretches(self.x[rows], margin)]
        if not self._found:
            found = along.regions(plan.asked, threshold, self.options.prob, self.widest)
            pairs = zip(plan.layout.curves, found, strict=True)
            self._found = {row: own for curve, own in pairs for row in curve}
        return list(self._found[rows[0]][:, :2])

    def _x_label(self) -> str:
        if self.plan.is_line:
            return self.plan.axis_label(self.plan.x[0])
        count = len(self.ticks)
        ranked = f" ({count} levels, in order of estimate)" * (count > MOST_TICKS)
        return escape(self.plan.x[0] + ranked) if self.plan.x else ""

    def _positions(self) -> tuple[Floats, list[str]]:
        """Place each row on the horizontal axis; for a factor, also name the places."""
        plan = self.plan
        if plan.is_line:
            return plan.layout.numbers(plan.x[0]), []
        codes, first = distinct_rows(plan.grid.take(plan.complete), plan.x)
        order = np.arange(len(first))
        if len(first) > MOST_TICKS:
            order = np.argsort(
                np.bincount(codes, self.outer[0, plan.complete]) / np.bincount(codes)
            )
        x = np.full(len(plan.grid), np.nan)
        x[plan.complete] = np.argsort(order)[codes]
        return x, [plan.name(row, plan.x) for row in plan.complete[first[order]]]

    def _rug(self, curves: list[Ints]) -> Floats:
        plan = self.plan
        names = [*plan.facets, *plan.lines] if len(curves) <= drawing.MOST_NAMED else plan.facets
        some = curves[: drawing.MOST_NAMED]
        rows = np.concatenate([self.seen.of(own[0], names) for own in some])
        values = np.unique(self.seen.along(plan.x[0], rows))
        return values[:: len(values) // MOST_RUG + 1]

    def _samples(self, rows: Ints) -> Floats:
        draws = self.plan.estimate._draws
        chosen = np.random.default_rng(0).permutation(draws.size)[: self.options.samples]
        return self.plan.estimate._quantity.collect(rows, draws)[:, chosen]
