"""Draw one quantity as two fits estimate it."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bgam.arrays import Floats
from bgam.plots.style import (
    GREY,
    capitalised,
    colour,
    date_axis,
    escape,
    legend_below,
    name_places,
    panels,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Band = tuple[Floats, Floats, Floats]
"""An estimate, then its lower and upper limits."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    """A curve by two fits.

    Attributes
    ----------
    band
        What the limits are.
    joined
        False for separate points, which get intervals in place of bands.
    regions
        For each fit, the intervals of `x` to mark.
    ticks
        Names for the places 0, 1, and so on.
    shift, ratio
        For a logarithmic covariate, what is added to it; whether the values are ratios.
    """

    x: Any
    first: Band
    second: Band
    x_label: str
    y_label: str
    band: str
    joined: bool = True
    title: str = ""
    threshold: float | None = None
    regions: tuple[Sequence[tuple[Any, Any]], ...] = ()
    ticks: Sequence[str] = ()
    shift: float | None = None
    ratio: bool = False


def draw(shown: Sequence[Panel], names: tuple[str, str]) -> Figure:
    """Draw the first fit as a line in a shaded band, and the second dashed over it."""
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    from bgam.plots.scales import logarithmic

    figure, axes = panels(len(shown), size=(4.4, 3.7) if len(shown) > 1 else (6.4, 4.4))
    blue, red = colour(0), colour(1)
    for ax, panel in zip(axes, shown, strict=True):
        if panel.shift is not None:
            logarithmic(ax, "x", panel.shift)
        if panel.ratio and min(np.nanmin(panel.first), np.nanmin(panel.second)) > 0:
            logarithmic(ax, "y")
        if panel.threshold is not None:
            ax.axhline(panel.threshold, color=GREY, linewidth=0.7)
        if panel.joined:
            ax.fill_between(panel.x, *panel.first[1:], color=blue, alpha=0.2, linewidth=0)
            ax.plot(panel.x, panel.first[0], color=blue, linewidth=1.8)
            ax.plot(panel.x, panel.second[0], color=red, linewidth=1.5, linestyle="--")
            for limit in panel.second[1:]:
                ax.plot(panel.x, limit, color=red, linewidth=1.0, linestyle=":")
        else:
            ax.vlines(panel.x, *panel.first[1:], color=blue, alpha=0.2, linewidth=7)
            ax.plot(panel.x, panel.first[0], "_", color=blue, markersize=7, markeredgewidth=1.8)
            ax.vlines(panel.x, *panel.second[1:], color=red, linewidth=1.0, linestyle=":")
            ax.plot(panel.x, panel.second[0], "o", color=red, markersize=3)
        for number, regions in enumerate(panel.regions):
            top = 1 - 0.03 * number
            for start, end in regions:
                ax.axvspan(start, end, top - 0.02, top, color=colour(number), linewidth=0)
        ax.margins(x=0.02, y=0.12 if any(panel.regions) else 0.05)
        if panel.ticks:
            name_places(ax, panel.ticks)
        ax.set_xlabel(escape(panel.x_label))
        ax.set_ylabel("\n".join(map(escape, textwrap.wrap(panel.y_label, 38))))
        ax.set_title(escape(f"{panel.title}\n{panel.band}".strip()), fontsize="medium")
        date_axis(ax.xaxis, panel.x)
    handles: list[Any] = [
        (Patch(color=blue, alpha=0.2, linewidth=0), Line2D([], [], color=blue, linewidth=1.8)),
        Line2D([], [], color=red, linestyle="--"),
        Line2D([], [], color=red, linestyle=":", linewidth=1.0),
    ]
    labels = [f"{names[0]}, with its band", names[1], f"band of {names[1]}"]
    labels = list(map(capitalised, labels))
    if any(any(panel.regions) for panel in shown):
        handles.append(Line2D([], [], color=GREY, linewidth=4))
        labels.append("Band excludes the grey line")
    columns = 2 if len(shown) == 1 and len(labels) == 4 else len(labels)
    legend_below(figure, handles, labels, columns)
    return figure
