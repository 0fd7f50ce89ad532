"""Draw an estimate: curves with bands, point-ranges and surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps, colors, ticker
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bgam.arrays import Floats
from bgam.plots.style import (
    DIVERGING,
    GREY,
    MOST_TICKS,
    MOST_VECTOR_POINTS,
    PALETTE,
    SEQUENTIAL,
    colour,
    date_axis,
    dots,
    escape,
    name_places,
)

type Keywords = dict[str, Any]

MOST_NAMED = 12  # More curves than this are drawn thin and alike, without a legend.
DASHES = ("-", "--", ":", "-.")
OPACITY = {"pointwise": 0.25, "simultaneous": 0.12}


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace:
    """One curve or one set of point-ranges, with what goes with it.

    Attributes
    ----------
    group
        Picks the colour.
    bands
        Lower and upper limits, by the kind of band.
    points
        The observations' x and y.
    samples
        Draws, rows by curves.
    regions
        Intervals of x to shade.
    """

    label: str
    group: int
    x: Any
    y: Any
    bands: dict[str, tuple[Any, Any]]
    points: tuple[Any, Floats] | None = None
    samples: Floats | None = None
    regions: Sequence[tuple[Any, Any]] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Key:
    """What a legend explains.

    Attributes
    ----------
    title, labels
        The factor that the colours stand for, and its levels.
    ordered
        Whether the levels are numbers, which take a colour scale.
    """

    title: str
    labels: Sequence[str]
    ordered: bool
    prob: float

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
        if trace.points is not None:
            _scatter(ax, *trace.points, shade, sum(len(t.points[1]) for t in traces if t.points))
        weight: Keywords = {"linewidth": 0.7, "alpha": 0.55} if crowd else {"linewidth": 1.8}
        ax.plot(trace.x, trace.y, label=escape(trace.label), zorder=3, **style, **weight)
    if rug is not None:
        place: Keywords = {
            "transform": ax.get_xaxis_transform(),
            "rasterized": len(rug) > MOST_VECTOR_POINTS,
        }
        ax.vlines(rug, 0, 0.025, color="0.2", linewidth=0.6, alpha=0.7, **place)
    bars = len(traces) > 1 and any(trace.regions for trace in traces)
    ax.margins(x=0.02, y=0.05 + 0.03 * len(traces) * bars)
    date_axis(ax.xaxis, traces[0].x)


def draw_scatter(ax: Axes, traces: Sequence[Trace], key: Key) -> None:
    """Draw points with intervals against a covariate, for rows that do not form curves."""
    for trace in traces:
        shade = key.style(trace.group)["color"]
        if trace.points is not None:
            _scatter(ax, *trace.points, GREY, len(trace.y) * len(traces))
        for kind, limits in trace.bands.items():
            width = _thickness(kind, trace) / 2
            ax.vlines(trace.x, *limits, color=shade, linewidth=width, alpha=0.4)
        ax.plot(trace.x, trace.y, "o", color=shade, markersize=2.5, label=escape(trace.label))
    date_axis(ax.xaxis, traces[0].x)


def draw_ranges(ax: Axes, traces: Sequence[Trace], key: Key, ticks: Sequence[str]) -> None:
    """Draw points with intervals at the positions ``x``, the groups side by side."""
    small = len(ticks) > MOST_TICKS
    step = min(0.6 / len(traces), 0.2)
    for number, trace in enumerate(traces):
        shade, shift = key.style(trace.group)["color"], step * (number - (len(traces) - 1) / 2)
        if trace.points is not None:
            x, y = trace.points
            jitter = np.random.default_rng(0).uniform(-step / 3, step / 3, len(y))
            _scatter(ax, x + shift + jitter, y, shade, len(y) * len(traces))
        for kind, limits in trace.bands.items():
            width = _thickness(kind, trace) * (0.5 if small else 1)
            ax.vlines(trace.x + shift, *limits, color=shade, linewidth=width, zorder=2)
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
) -> None:
    """Explain the colours, the bands and the shading, `beside` the panels or inside the first."""
    handles: list[Any] = []
    several = len(key.labels) > 1
    if 1 < len(key.labels) <= MOST_NAMED:
        for group, label in enumerate(key.labels):
            mark = {"marker": "o", "linestyle": ""} if ranges else {"linewidth": 1.8}
            handles.append(Line2D([], [], label=escape(label), **(key.style(group) | mark)))
    title = escape(key.title) if handles else None
    shade, opacity = GREY if several else colour(0), 0.0
    named = len(handles)
    for kind in reversed(traces[0].bands):
        label = f"{100 * key.prob:g}% {kind}"
        opacity += (1 - opacity) * _opacity(kind, traces[0])  # The inner band lies on the outer.
        handles.insert(
            named,
            Line2D([], [], color=shade, linewidth=_thickness(kind, traces[0]), label=label)
            if ranges
            else Patch(color=shade, alpha=opacity, linewidth=0, label=label),
        )
    if shaded:
        handles.append(Patch(color="0.92" if len(traces) == 1 else GREY, label=shaded))
    if not handles:
        return
    ax = axes[0]
    place: Keywords = {"framealpha": 0.8, "edgecolor": "none"}
    if beside:
        ax = max(axes, key=lambda each: round(each.get_position().x1, 3))
        place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    sizes: Keywords = {"fontsize": "small", "title_fontsize": "small"}
    ax.legend(handles=handles, title=title, alignment="left", **sizes, **place)


def draw_surfaces(
    axes: Sequence[Axes],
    surfaces: Sequence[tuple[Any, Any, np.ma.MaskedArray]],
    points: Sequence[tuple[Any, Any] | None],
    label: str,
    neutral: float | None,
) -> None:
    """Draw filled contours on one colour scale, diverging about `neutral` if it is inside."""
    values = np.concatenate([z.compressed() for _, _, z in surfaces])
    low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
    locator = ticker.MaxNLocator(12)
    levels = np.asarray(locator.tick_values(*locator.nonsingular(low, high)))
    scale: Keywords = {"cmap": SEQUENTIAL}
    if neutral is not None and low <= neutral <= high:
        reach = np.abs(levels - neutral).max()
        scale = {"cmap": DIVERGING, "norm": colors.CenteredNorm(neutral, halfrange=reach)}
    for ax, (x, y, z), seen in zip(axes, surfaces, points, strict=True):
        filled = ax.contourf(x, y, z, levels=levels, **scale)
        if z.count() and z.min() < z.max():
            ax.contour(filled, colors="0.2", linewidths=0.4, linestyles="solid", alpha=0.6)
        if seen is not None:
            size = 9 if len(seen[0]) <= 500 else 3
            dots(ax, *seen, size, color="black", edgecolors="white", linewidths=size / 25)
        date_axis(ax.xaxis, x)
        date_axis(ax.yaxis, y)
    axes[0].figure.colorbar(filled, ax=list(axes), label=label).outline.set_visible(False)


def _opacity(kind: str, trace: Trace) -> float:
    return OPACITY[kind if len(trace.bands) > 1 else "pointwise"]


def _thickness(kind: str, trace: Trace) -> float:
    return 1.6 if len(trace.bands) == 1 else {"pointwise": 2.6, "simultaneous": 1.0}[kind]


def _scatter(ax: Axes, x: Any, y: Any, shade: Any, total: int) -> None:
    """Draw observations, smaller and fainter the more there are."""
    size, alpha = (14, 0.55) if total <= 300 else (6, 0.35) if total <= 5000 else (2, 0.2)
    many = total > MOST_VECTOR_POINTS
    dots(ax, x, y, size, color=shade, alpha=alpha, zorder=1.5, rasterized=many)
