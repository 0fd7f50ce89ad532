"""Draw surfaces as filled contours."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colors, ticker
from matplotlib.axes import Axes

from bgam.arrays import Floats
from bgam.plots.scales import STEPS, plain
from bgam.plots.style import DIVERGING, SEQUENTIAL, date_axis, dots


class Surface(NamedTuple):
    """Values on a grid, and any observations' places to mark on it."""

    x: Any
    y: Any
    z: np.ma.MaskedArray
    marks: tuple[Any, Any] | None


def draw_estimates(
    axes: Sequence[Axes], surfaces: Sequence[Surface], label: str, neutral: float | None, log: bool
) -> None:
    """Draw on one colour scale, which diverges about `neutral` if that is inside it."""
    if log:
        surfaces, neutral = [each._replace(z=np.ma.log2(each.z)) for each in surfaces], 0.0
    levels, extend = _levels(surfaces)
    scale: dict[str, Any] = {"cmap": SEQUENTIAL}
    if neutral is not None and levels[0] <= neutral <= levels[-1]:
        reach = np.abs(levels - neutral).max()
        scale = {"cmap": DIVERGING, "norm": colors.CenteredNorm(neutral, halfrange=reach)}
    bar = _draw(axes, surfaces, label, levels=levels, extend=extend, **scale)
    if log:
        bar.formatter = ticker.FuncFormatter(lambda value, _: plain(float(f"{2**value:.2g}")))


def draw_uncertainty(axes: Sequence[Axes], surfaces: Sequence[Surface], label: str) -> None:
    """Draw standard errors, darker where less is known."""
    levels, extend = _levels(surfaces)
    _draw(axes, surfaces, label, levels=levels, extend=extend, cmap="Oranges")


def _levels(surfaces: Sequence[Surface]) -> tuple[Floats, str]:
    """Choose round levels, which a spike in a corner does not dictate; say which ends overflow."""
    values = np.concatenate([each.z.compressed() for each in surfaces])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.array([0.0, 1.0])
    low, first, last, high = np.quantile(values, [0, 0.03, 0.97, 1])
    below, above = (0 < last - first < gap for gap in (first - low, high - last))
    locator = ticker.MaxNLocator(12, steps=STEPS)
    ends = locator.nonsingular(first if below else low, last if above else high)
    return np.asarray(locator.tick_values(*ends)), ("neither", "min", "max", "both")[
        below + 2 * above
    ]


def _draw(axes: Sequence[Axes], surfaces: Sequence[Surface], label: str, **scale: Any) -> Any:
    for ax, (x, y, z, marks) in zip(axes, surfaces, strict=True):
        filled = ax.contourf(x, y, z, **scale)
        if z.count() and z.min() < z.max():
            ax.contour(filled, colors="0.2", linewidths=0.4, linestyles="solid", alpha=0.6)
        if marks is not None:
            size = 9 if len(marks[0]) <= 150 else 3
            dots(ax, *marks, size, color="black", edgecolors="white", linewidths=size / 25)
        date_axis(ax.xaxis, x)
        date_axis(ax.yaxis, y)
    if len(axes) == 1:
        # A bar that belongs to its panel keeps a map's height.
        bar = ax.figure.colorbar(filled, cax=ax.inset_axes((1.03, 0, 0.045, 1)), label=label)
    else:
        bar = ax.figure.colorbar(filled, ax=list(axes), label=label)
    bar.outline.set_visible(False)
    return bar
