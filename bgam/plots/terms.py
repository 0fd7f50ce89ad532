"""Panels for single terms that are not plots of an estimate."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bgam.arrays import Floats
from bgam.plots.style import GREY, MOST_VECTOR_POINTS, colour, dots, escape, legend_below

# More levels than this cannot be named legibly on one panel.
MOST_LISTED = 24
PALE = "#A6CEE4"


def caterpillar(ax: Axes, table: pd.DataFrame, group: str, label: str) -> None:
    """Draw each level's ``estimate`` and interval in order of size; the index names the levels."""
    table = table.sort_values("estimate", kind="stable")
    ranks, named = np.arange(1, len(table) + 1), len(table) <= MOST_LISTED
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.hlines(
        ranks,
        table["lower"],
        table["upper"],
        # Crowded intervals merge into a band, which must stay lighter than the estimates.
        color=colour(0) if named else PALE,
        linewidth=1.2 if named else 0.8,
        rasterized=len(table) > MOST_VECTOR_POINTS,
    )
    ax.plot(table["estimate"], ranks, "o", color=colour(0), markersize=4 if named else 1.5)
    if named:
        ax.set_yticks(ranks, [escape(level) for level in table.index], fontsize="small")
    ax.set_xlabel(f"{escape(label)}, 95% interval")
    ax.set_ylabel(escape(group) + ("" if named else ", ranked by effect"))


def partial_residuals(ax: Axes, x: Any, y: Floats) -> None:
    """Scatter partial residuals behind a curve."""
    dots(ax, x, y, 8 if len(y) < 1000 else 2, color=GREY, alpha=0.45, zorder=0.5)


def gather_legends(figure: Figure, axes: Sequence[Axes]) -> None:
    """Replace the legends that only explain bands by one below the figure.

    A legend with a title names its own panel's groups, and stays.
    """
    handles: dict[str, Any] = {}
    for ax in axes:
        if (legend := ax.get_legend()) is not None and not legend.get_title().get_text():
            texts = [text.get_text() for text in legend.get_texts()]
            handles |= dict(zip(texts, legend.legend_handles, strict=True))
            legend.remove()
    if handles:
        legend_below(figure, handles.values(), handles, 3)
