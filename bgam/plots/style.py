"""The look that every figure shares: colours, literal labels and plain axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#666666"
SEQUENTIAL = "viridis"
DIVERGING = "RdBu_r"


def colour(number: int) -> str:
    """Return the colour of the given group, counting from zero."""
    return PALETTE[number % len(PALETTE)]


def escape(label: object) -> str:
    """Make a user's label literal: Matplotlib reads ``$`` as maths and hides a leading ``_``."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def tidy(ax: Axes) -> None:
    """Remove the top and right spines."""
    ax.spines[["top", "right"]].set_visible(False)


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
        tidy(axes[-1])
    return figure, axes
