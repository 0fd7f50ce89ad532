"""Draw an estimate: curves with bands, and point-ranges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Annotation
from matplotlib.transforms import Affine2D

from bgam.arrays import Floats
from bgam.plots.style import (
    CENSORED,
    GREY,
    MOST_TICKS,
    MOST_VECTOR_POINTS,
    PALETTE,
    SEQUENTIAL,
    Keywords,
    censored_marks,
    colour,
    date_axis,
    dots,
    escape,
    name_places,
)

MOST_NAMED = 12  # More curves than this are drawn thin and alike, without a legend.
DASHES = ("-", "--", ":", "-.")
CONTEXT: Keywords = {"color": "0.55", "linewidth": 0.7, "zorder": 2}
OPACITY = {"pointwise": 0.25, "simultaneous": 0.12}


@dataclass(frozen=True, eq=False)
class Points:
    """Observations, or their means in bins of some `sizes`, which `label` then explains.

    They are `shared` if several curves are of the same ones, and `joined` if they are a series.
    """

    x: Any
    y: Floats
    status: Floats | None = None
    sizes: Floats | None = None
    label: str = ""
    shared: bool = False
    joined: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace:
    """One curve or one set of point-ranges, with what goes with it.

    Attributes
    ----------
    group
        Picks the colour.
    bands
        Lower and upper limits, by the kind of band.
    samples
        Draws, rows by curves.
    regions
        Intervals of x to shade.
    centile, limits
        Which line of a centile chart it is; the ends of the axis, if its bands run past them.
    """

    label: str
    group: int
    x: Any
    y: Any
    bands: dict[str, tuple[Any, Any]]
    points: Points | None = None
    samples: Floats | None = None
    regions: Sequence[tuple[Any, Any]] = ()
    centile: float | None = None
    limits: tuple[float, float] | None = None

    def clipped(self, limits: tuple[float, float] | None, log: bool) -> "Trace":
        """Bring bands that run off the axis near enough to be drawn."""
        if limits is None:
            return self
        low, high = np.log(limits) if log else limits
        ends = np.array([low, high]) + 10 * (high - low) * np.array([-1, 1])
        ends = np.exp(np.clip(ends, -700, 700)) if log else ends
        bands = {kind: tuple(np.clip(pair, *ends)) for kind, pair in self.bands.items()}
        return replace(self, bands=bands, limits=limits)


@dataclass(frozen=True, eq=False, kw_only=True)
class Key:
    """What a legend explains.

    Attributes
    ----------
    title, labels
        The factor that the colours stand for, and its levels.
    ordered
        Whether the levels are numbers, which take a colour scale.
    named
        Whether the legend must name the levels, as no titles do.
    scattered
        Whether estimates are points too, so that the observations are grey.
    """

    title: str
    labels: Sequence[str]
    ordered: bool
    prob: float
    named: bool = True
    scattered: bool = False

    def style(self, group: int) -> Keywords:
        """Return the colour and dashes of a group."""
        count = len(self.labels)
        if self.ordered and count > 2:
            return {"color": colormaps[SEQUENTIAL](0.85 * group / (count - 1)), "linestyle": "-"}
        if count > MOST_NAMED:
            return {"color": colour(0), "linestyle": "-"}
        return {"color": colour(group), "linestyle": DASHES[group // len(PALETTE)]}


def draw_curves(ax: Axes, traces: Sequence[Trace], key: Key, rug: Any = None) -> None:
    """Draw lines over their bands, with any data, draws and shaded regions."""
    crowd = len(traces) > MOST_NAMED
    tags: list[Annotation] = []
    for number, trace in enumerate(traces):
        style = key.style(trace.group)
        shade = style["color"]
        for start, end in trace.regions:
            if len(traces) == 1:
                ax.axvspan(start, end, color="0.92", linewidth=0, zorder=0)
            else:
                # Overlapping shades could not be told apart, so each curve gets a bar.
                top = 1 - 0.025 * number
                ax.axvspan(start, end, top - 0.018, top, color=shade, linewidth=0)
        for kind, limits in trace.bands.items():
            ax.fill_between(trace.x, *limits, color=shade, alpha=_opacity(kind, trace), linewidth=0)
        if trace.samples is not None:
            ax.plot(trace.x, trace.samples, color=shade, linewidth=0.5, alpha=0.35)
        weight: Keywords = {"linewidth": 0.7, "alpha": 0.55} if crowd else {"linewidth": 1.8}
        if trace.centile is not None:
            weight = {"linewidth": 1.8 if trace.centile == 0.5 else 1.0}
            place: Keywords = {"xytext": (3, 0), "textcoords": "offset points", "va": "center"}
            end = trace.x[-1], trace.y[-1]
            tags.append(
                ax.annotate(_tag(trace.centile), end, color=shade, fontsize="small", **place)
            )
        if len(trace.x) == 1:  # A series of one row has no line or ribbon.
            weight["marker"] = "o"
            for limits in trace.bands.values():
                ax.vlines(trace.x, *limits, color=shade)
        ax.plot(trace.x, trace.y, label=escape(trace.label), zorder=3, **style, **weight)
    _observations(ax, [(t.points, key.style(t.group)["color"]) for t in traces if t.points])
    if rug is not None:
        place = {
            "transform": ax.get_xaxis_transform(),
            "rasterized": len(rug) > MOST_VECTOR_POINTS,
        }
        ax.vlines(rug, 0, 0.025, color="0.2", linewidth=0.6, alpha=0.7, **place)
    bars = len(traces) > 1 and any(trace.regions for trace in traces)
    ax.margins(x=0.02 if traces[0].centile is None else 0.07, y=0.05 + 0.03 * len(traces) * bars)
    date_axis(ax.xaxis, traces[0].x)
    for number, tag in enumerate(tags):
        tag.set_anncoords(partial(_anchor, ax, [each.xy for each in tags], number))


def _anchor(ax: Axes, ends: Sequence[Any], number: int, _: Any) -> Affine2D:
    """Place a line's name when it is drawn, lifted if it would lie on the name below."""
    point = ax.figure.dpi / 72
    heights = ax.transData.transform([(1, y) for _, y in ends])[:, 1]
    order = np.argsort(heights)
    steps = FontProperties(size="small").get_size_in_points() * point * np.arange(len(ends))
    heights[order] = np.maximum.accumulate(heights[order] - steps) + steps
    x = ax.transData.transform((ax.convert_xunits(ends[number][0]), 1))[0]
    return Affine2D().scale(point).translate(x, heights[number])


def draw_context(ax: Axes, others: Sequence[Trace]) -> None:
    """Draw the curves of other panels faintly, to compare with."""
    for trace in others:
        ax.plot(trace.x, trace.y, **CONTEXT)


def draw_scatter(ax: Axes, traces: Sequence[Trace], key: Key) -> None:
    """Draw points with intervals against a covariate, for rows that do not form curves."""
    _observations(ax, [(trace.points, GREY) for trace in traces if trace.points])
    for trace in traces:
        shade = key.style(trace.group)["color"]
        for kind, limits in trace.bands.items():
            width = _thickness(kind, trace) / 2
            ax.vlines(trace.x, *limits, color=shade, linewidth=width, alpha=0.4)
        ax.plot(trace.x, trace.y, "o", color=shade, markersize=2.5, label=escape(trace.label))
    date_axis(ax.xaxis, traces[0].x)


def draw_ranges(ax: Axes, traces: Sequence[Trace], key: Key, ticks: Sequence[str]) -> None:
    """Draw points with intervals at the positions ``x``, the groups side by side."""
    small = len(ticks) > MOST_TICKS
    step = min(0.6 / len(traces), 0.2)
    seen = []
    aside = step / 2.5 if len(traces) > 1 else 0.035 * (len(ticks) + 1)
    for number, trace in enumerate(traces):
        shade, shift = key.style(trace.group)["color"], step * (number - (len(traces) - 1) / 2)
        if trace.points is not None:
            x, binned = trace.points.x, trace.points.sizes is not None
            jitter = np.random.default_rng(0).uniform(-step / 3, step / 3, len(x))
            seen.append((replace(trace.points, x=x + shift + (aside if binned else jitter)), shade))
        for kind, limits in trace.bands.items():
            width = _thickness(kind, trace) * (0.5 if small else 1)
            ends = np.clip(limits, *trace.limits) if trace.limits else limits
            ax.vlines(trace.x + shift, *ends, color=shade, linewidth=width, zorder=2)
            for end, whole, head in zip(ends, limits, "v^", strict=True) if trace.limits else ():
                past = (end != whole) & ~np.isnan(end)
                ax.plot((trace.x + shift)[past], end[past], head, color=shade, markersize=5)
        marker: Keywords = {
            "markersize": 2.5 if small else 6.5,
            "markeredgewidth": 0 if small else 0.8,
        }
        ax.plot(
            trace.x + shift,
            trace.y,
            "o",
            color=shade,
            markeredgecolor="white",
            label=escape(trace.label),
            zorder=3,
            **marker,
        )
    _observations(ax, seen)
    name_places(ax, ticks)
    date_axis(ax.yaxis, traces[0].y)


def draw_legend(
    axes: Sequence[Axes],
    traces: Sequence[Trace],
    key: Key,
    *,
    ranges: bool,
    shaded: str,
    beside: bool,
    single: bool,
) -> None:
    """Explain the colours, the bands and the shading, `beside` the panels or inside the first.

    Each panel has a `single` curve, or else several.
    """
    handles: list[Any] = []
    several = len(key.labels) > 1
    if key.named and 1 < len(key.labels) <= MOST_NAMED:
        for group, label in enumerate(key.labels):
            mark = {"marker": "o", "linestyle": ""} if ranges else {"linewidth": 1.8}
            handles.append(Line2D([], [], label=escape(label), **(key.style(group) | mark)))
    title = escape(key.title) if handles else None
    shade, opacity = GREY if several else colour(0), 0.0
    named = len(handles)
    for kind in reversed(traces[0].bands):
        alone = ranges and list(traces[0].bands) == ["pointwise"]
        label = f"{100 * key.prob:g}% {'interval' if alone else kind}"
        opacity += (1 - opacity) * _opacity(kind, traces[0])  # The inner band lies on the outer.
        handles.insert(
            named,
            Line2D([], [], color=shade, linewidth=_thickness(kind, traces[0]), label=label)
            if ranges
            else Patch(color=shade, alpha=opacity, linewidth=0, label=label),
        )
    if shaded:
        handles.append(Patch(color="0.92" if single else GREY, label=shaded))
    if not key.named:
        handles.append(Line2D([], [], label="other panels", **CONTEXT))
    every = [trace.points for trace in traces if trace.points]
    hollow: Keywords = {
        "linestyle": "",
        "color": shade,
        "markerfacecolor": "white",
        "markersize": 5,
    }
    if label := max((points.label for points in every), default=""):
        handles.append(Line2D([], [], marker="o", label=label, **hollow))
    elif every and (ranges or any(points.shared for points in every)):
        grey = key.scattered or any(points.shared for points in every)
        dot: Keywords = {"linestyle": "", "marker": ".", "color": GREY if grey else shade}
        handles.append(Line2D([], [], label="observed", alpha=0.6, **dot))
    for side, (marker, label) in CENSORED.items():
        if any(points.status is not None and (points.status == side).any() for points in every):
            handles.append(Line2D([], [], marker=marker, label=label.lower(), **hollow))
    if not handles:
        return
    ax = axes[0]
    sizes: Keywords = {"fontsize": "small", "title_fontsize": "small"}
    place: Keywords = {"framealpha": 0.8, "edgecolor": "none"}
    if beside:
        ax = max(axes, key=lambda each: round(each.get_position().x1, 3))
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    ax.legend(handles=handles, title=title, alignment="left", **sizes, **place)


def _opacity(kind: str, trace: Trace) -> float:
    return OPACITY[kind if len(trace.bands) > 1 else "pointwise"]


def _thickness(kind: str, trace: Trace) -> float:
    return 1.6 if len(trace.bands) == 1 else {"pointwise": 2.6, "simultaneous": 1.0}[kind]


def _tag(centile: float) -> str:
    """Name a centile as a chart does: 3rd, 50th."""
    text = f"{100 * centile:.6g}"
    teens = text[-2:-1] == "1"
    return text + ("th" if teens else {"1": "st", "2": "nd", "3": "rd"}.get(text[-1], "th"))


def _observations(ax: Axes, sets: Sequence[tuple[Points, Any]]) -> None:
    """Draw observations, smaller and fainter the more there are; a bin's area is its size."""
    total = sum(len(points.y) for points, _ in sets)
    most = max((points.sizes.max() for points, _ in sets if points.sizes is not None), default=1)
    size, alpha = (14, 0.55) if total <= 300 else (6, 0.35) if total <= 5000 else (2, 0.2)
    style: Keywords = {"zorder": 1.5, "rasterized": total > MOST_VECTOR_POINTS}
    for points, shade in _merged(sets) if len(sets) > MOST_NAMED else sets:
        x, y, shade = points.x, points.y, GREY if points.shared else shade
        if points.sizes is not None:
            area = 8 + 32 * points.sizes / most
            ax.scatter(x, y, area, facecolors="white", edgecolors=shade, linewidths=1.1, zorder=4)
            continue
        if points.joined:
            order = np.argsort(x)
            ax.plot(x[order], y[order], color=shade, linewidth=0.6, alpha=0.55, zorder=1.5)
        exact = slice(None) if points.status is None else points.status == 0
        dots(ax, x[exact], y[exact], size, color=shade, alpha=alpha, **style)
        edges: Keywords = {"edgecolors": shade, "linewidths": 0.8 if total < 1000 else 0.4}
        censored_marks(ax, x, y, points.status, 1.4 * size + 2, **style, **edges)


def _merged(sets: Sequence[tuple[Points, Any]]) -> Iterator[tuple[Points, Any]]:
    """Join the observations of one colour, since Matplotlib is slow to draw thousands of sets."""
    alike: dict[Any, list[Points]] = {}
    for points, shade in sets:
        alike.setdefault((shade, points.sizes is None), []).append(points)
    for (shade, _), own in alike.items():
        names = [n for n in ("x", "y", "status", "sizes") if getattr(own[0], n) is not None]
        joined: Keywords = {n: np.concatenate([getattr(each, n) for each in own]) for n in names}
        yield replace(own[0], **joined), shade
