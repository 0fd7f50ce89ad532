"""The look that every figure shares: colours, literal labels and plain axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Keywords = dict[str, Any]

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"
# By a row's status: a marker at its limit that points to where it lies, and its name.
CENSORED = {-1: ("v", "Censored below"), 1: ("^", "Censored above"), 2: ("D", "Start of interval")}
REFERENCE: Keywords = {"color": "black", "linewidth": 0.9, "linestyle": "--"}
MOST_TICKS = 30
MOST_VECTOR_POINTS = 2000  # More are drawn as pixels, to keep a PDF small.


def colour(number: int) -> str:
    """Return the colour of the given group, counting from zero."""
    return PALETTE[number % len(PALETTE)]


def escape(label: object) -> str:
    """Make a user's label literal: Matplotlib reads ``$`` as maths and hides a leading ``_``."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def capitalised(text: str) -> str:
    """Start a phrase with a capital, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def panels(
    count: int, *, columns: int = 3, size: tuple[float, float] = (4.0, 3.2), share: bool = False
) -> tuple[Figure, list[Axes]]:
    """Open a figure with `count` tidy axes, each of `size` inches, in rows of `columns`."""
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 and columns == 3 else min(columns, count)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes: list[Axes] = []
    for number in range(count):
        first = axes[0] if share and axes else None
        axes.append(figure.add_subplot(rows, columns, number + 1, sharex=first, sharey=first))
        axes[-1].spines[["top", "right"]].set_visible(False)
    return figure, axes


def dots(ax: Axes, x: Any, y: Any, size: float, **style: Any) -> None:
    """Scatter points, by default without edges, and as pixels if there are many."""
    usual: Keywords = {"linewidths": 0, "rasterized": len(y) > MOST_VECTOR_POINTS}
    ax.scatter(x, y, s=size, **usual | style)


def censored_marks(
    ax: Axes, x: Any, y: Any, status: Any, size: float, named: bool = False, **style: Any
) -> None:
    """Mark the censored rows, if any, by hollow shapes at their limits."""
    for side, (marker, name) in CENSORED.items() if status is not None else ():
        if (own := status == side).any():
            label = name if named else None
            dots(ax, x[own], y[own], size, marker=marker, facecolors="none", label=label, **style)


def legend_below(figure: Figure, handles: Any, labels: Any, columns: int, **style: Any) -> None:
    """Put one legend under all the panels."""
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, frameon=False, **style
    )


def name_places(ax: Axes, ticks: Sequence[str]) -> None:
    """Name the places 0, 1, and so on of the horizontal axis, unless there are too many."""
    slant: Keywords = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    shown = [escape(tick) for tick in ticks] if len(ticks) <= MOST_TICKS and any(ticks) else []
    ax.set_xticks(range(len(shown)), shown, **(slant if sum(map(len, ticks)) > 45 else {}))
    ax.set_xlim(-0.6, len(ticks) - 0.4)


def date_axis(axis: Any, values: Any, most_ticks: int = 8) -> None:
    """Give an axis concise ticks if its values are dates."""
    from matplotlib import dates

    if values.dtype.kind == "M":
        zone = getattr(values, "tz", None)
        locator = dates.AutoDateLocator(tz=zone, minticks=3, maxticks=most_ticks)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=zone))
