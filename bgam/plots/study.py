"""Draw the measures of a simulation study over its grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from bgam.arrays import Floats
from bgam.plots import style

MARKERS = "osD^v"


class StudyPanel(NamedTuple):
    """One measure: its value and error bar in each row, what it should be, and if it is a rate."""

    title: str
    values: Floats
    errors: Floats
    target: float | None
    rate: bool


def draw_study(
    x_label: str, x: Sequence[Any], lines: Sequence[str], panels: Sequence[StudyPanel], note: str
) -> Figure:
    """Draw a panel for each measure, with the rows that share a label in `lines` joined."""
    figure, axes = style.panels(len(panels), columns=4 if len(panels) > 6 else 3, size=(3.2, 2.8))
    numeric = not isinstance(x[0], str)
    ticks = sorted(set(x)) if numeric else list(dict.fromkeys(x))
    spots = np.array(ticks, float) if numeric else np.arange(len(ticks), dtype=float)
    places = spots[[ticks.index(value) for value in x]]
    names = list(dict.fromkeys(lines))
    # Lines are set a little apart, so that their error bars do not hide each other.
    step = np.diff(spots).min(initial=np.ptp(spots) or 1.0) * min(0.06, 0.4 / len(names))
    for ax, panel in zip(axes, panels, strict=True):
        if panel.target is not None:
            ax.axhline(panel.target, color=style.GREY, linestyle=":", linewidth=1)
        ends = np.stack([panel.values - panel.errors, panel.values + panel.errors])
        bars = np.abs((ends.clip(0, 1) if panel.rate else ends) - panel.values)
        for number, name in enumerate(names):
            rows = np.flatnonzero(np.array(lines) == name)
            rows = rows[np.argsort(places[rows])]
            ax.errorbar(
                places[rows] + step * (number - (len(names) - 1) / 2),
                panel.values[rows],
                bars[:, rows],
                color=style.colour(number),
                marker=MARKERS[number % len(MARKERS)],
                markersize=4,
                linestyle="-" if numeric else "none",
                linewidth=1.2,
                label=style.escape(name),
            )
        if len(ticks) <= 8 or not numeric:
            ax.set_xticks(spots, [f"{t:g}" if numeric else style.escape(t) for t in ticks])
        if not numeric:
            ax.set_xlim(-0.5, len(ticks) - 0.5)
        if panel.rate:
            ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.4g}%"))
        ax.set(xlabel=style.escape(x_label), ylabel=panel.title)
    if len(names) > 1:
        handles = axes[0].get_legend_handles_labels()
        columns = min(len(names), len(panels), 3)
        style.legend_below(figure, *handles, columns)
    if note:
        figure.suptitle(note, fontsize="small", wrap=True)
    return figure
