"""How a smooth is built from its basis, and how its smoothness was chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bgam.arrays import Floats
from bgam.plots.style import GREY, SEQUENTIAL, colour, date_axis, escape


def basis(
    axes: Sequence[Axes], x: Any, functions: Floats, weights: Floats, xlabel: str, label: str
) -> None:
    """Draw basis functions, their weights, the weighted functions and their sum on four axes."""
    plain, bars, weighted, total = axes
    count = len(weights)
    # A function keeps its colour across the panels, so the bars serve as the legend.
    colours: Any = [colour(j) for j in range(count)]
    if count > 7:
        colours = colormaps[SEQUENTIAL](np.linspace(0, 0.92, count))
    for function, weight, own in zip(functions.T, weights, colours, strict=True):
        plain.plot(x, function, color=own, linewidth=1.3)
        weighted.plot(x, function * weight, color=own, linewidth=1.3)
    bars.bar(np.arange(1, count + 1), weights, color=colours)
    bars.axhline(0, color=GREY, linewidth=0.8)
    bars.xaxis.set_major_locator(MaxNLocator(integer=True))
    bars.set(title="Weights", xlabel="Basis function", ylabel="Weight", xlim=(0.4, count + 0.6))
    total.plot(x, functions @ weights, color="black", linewidth=2)
    for ax, title, ylabel in (
        (plain, "Basis functions", "Value"),
        (weighted, "Weighted functions", "Value \N{MULTIPLICATION SIGN} weight"),
        (total, "Their sum", escape(label)),
    ):
        ax.set(title=title, xlabel=escape(xlabel), ylabel=ylabel)
        date_axis(ax.xaxis, x, most_ticks=6)


def profile(
    ax: Axes, tau: Floats, score: Floats, chosen: float, criterion: str, label: str
) -> None:
    """Draw a criterion against ``tau``, and mark the value chosen."""
    ax.plot(tau, score, color=colour(0), linewidth=1.8)
    # A term that is shrunk to nothing has its estimate far below the range worth showing.
    if chosen >= tau[0]:
        ax.axvline(chosen, color=colour(1), linestyle="--", linewidth=1.2)
    mark = "dashed" if chosen >= tau[0] else "left of the range shown"
    ax.set_title(f"{escape(label)}\nestimate {chosen:.3g} ({mark})", fontsize="medium")
    ax.set(xscale="log", ylabel=f"{criterion} score (lower is better)")
    ax.set_xlabel("\N{GREEK SMALL LETTER TAU} (smoother to the left)")
