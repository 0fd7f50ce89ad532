"""Panels that set the data beside replicates of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bgam.arrays import Floats
from bgam.plots.residuals import responses
from bgam.plots.style import REFERENCE, Keywords, colour, date_axis, escape, legend_below

OBSERVED: Keywords = {"color": "black", "label": "Observed", "zorder": 3}
# The quantiles of the replicates that every `limits` holds in its rows.
LEVELS = (0.025, 0.25, 0.5, 0.75, 0.975)


def densities(ax: Axes, x: Floats, observed: Floats, replicates: Floats) -> None:
    """Draw the data's density over those of some replicates, which are in columns."""
    lines = ax.plot(x, replicates, color=colour(0), alpha=0.25, linewidth=0.7)
    lines[0].set_label("Replicates")
    ax.plot(x, observed, linewidth=1.8, **OBSERVED)
    ax.set_ylabel("Density")
    ax.set_ylim(bottom=0, auto=None)


def survival(ax: Axes, curves: Sequence[tuple[Floats, Floats]]) -> None:
    """Draw the corners of the data's Kaplan-Meier curve, and then of its replicates'."""
    ax.step(*curves[0], where="post", **OBSERVED)
    for number, corners in enumerate(curves[1:]):
        label = None if number else "Replicates"
        ax.step(*corners, where="post", color=colour(0), alpha=0.25, linewidth=0.7, label=label)
    ax.set(ylabel="Survival (Kaplan-Meier)", ylim=(0, 1.02))


def frequencies(
    ax: Axes, x: Floats, observed: Floats, limits: Floats, ticks: Sequence[str] | None
) -> None:
    """Draw the frequency of each value; `ticks` are the values' names."""
    _ranges(ax, x, observed, limits)
    ax.set_ylabel("Number of rows")
    ax.set_ylim(bottom=0, auto=None)
    if ticks is None:
        ax.locator_params(axis="x", integer=True)
    else:
        _name_ticks(ax, x, ticks)


def rootogram(ax: Axes, x: Floats, observed: Floats, limits: Floats) -> None:
    """Draw the frequency of each count on a square-root scale."""
    frequencies(ax, x, observed, limits, None)
    ax.set_yscale("function", functions=(_signed_root, lambda v: v * np.abs(v)))
    ax.set_ylabel("Rows (square-root scale)")
    top = 1.1 * max(observed.max(), limits.max(), 1.0)
    ticks = np.append(0, np.outer(10 ** np.arange(16), [1, 2, 5]))
    ticks = ticks[(ticks == 0) | ((ticks > top / 70) & (ticks < top))]
    highest = top // (unit := 10 ** np.floor(np.log10(top))) * unit
    ax.set_yticks(np.union1d(ticks, [highest] if highest > 1.4 * ticks[-1] else []))
    ax.set_ylim(-top * 0.001, top)


def calibration(ax: Axes, predicted: Floats, observed: Floats, limits: Floats) -> None:
    """Draw the share of events against the predicted probability."""
    ends = [min(predicted.min(), limits.min()), max(predicted.max(), limits.max())]
    ax.plot(ends, ends, label="Equality", **REFERENCE)
    _ranges(ax, predicted, observed, limits)


def statistic(ax: Axes, observed: float, replicates: Floats, share: float) -> None:
    """Draw a statistic's histogram over the replicates, and mark its observed value."""
    ax.hist(replicates, _edges(replicates), color=colour(0), alpha=0.6, label="Replicates")
    ax.axvline(observed, linewidth=1.8, **OBSERVED)
    ax.set_ylabel("Number of replicates")
    ax.set_title(
        f"{share:.0%} of replicates \N{GREATER-THAN OR EQUAL TO} observed", fontsize="medium"
    )


def intervals(
    ax: Axes,
    x: Any,
    y: Floats,
    status: Floats | None,
    centres: Any,
    limits: Floats,
    ticks: Sequence[str] | None,
) -> None:
    """Draw the data along a covariate, over the replicates' intervals at `centres`."""
    if ticks is not None or len(centres) < 3:
        _bars(ax, centres, limits)
    else:
        for (low, high), alpha, label in (((0, 4), 0.18, "95%"), ((1, 3), 0.35, "50%")):
            style: dict[str, Any] = {"color": colour(0), "alpha": alpha, "linewidth": 0}
            ax.fill_between(
                centres, limits[low], limits[high], label=f"Replicates, {label}", **style
            )
        ax.plot(centres, limits[2], color=colour(0), linewidth=1.4, label="Replicates, median")
    responses(ax, x, y, status, "black", "Observed")
    if ticks is not None:
        _name_ticks(ax, np.arange(len(ticks)), ticks)
    date_axis(ax.xaxis, x)


def finish(figure: Figure, axes: Sequence[Axes], titles: Sequence[str], caption: str) -> None:
    """Name each panel's group, and put one legend below the figure."""
    handles: dict[str, Any] = {}
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(f"{escape(title)}\n{ax.get_title()}".strip(), fontsize="medium")
        handles |= {label: h for h, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    style: Keywords = {"fontsize": "small", "title": escape(caption), "title_fontsize": "small"}
    legend_below(figure, handles.values(), handles, 2 if len(axes) == 1 else 4, **style)


def _ranges(ax: Axes, x: Floats, observed: Floats, limits: Floats) -> None:
    _bars(ax, x, limits)
    ax.plot(x, observed, "o", markersize=4.5 if len(x) < 25 else 3, **OBSERVED)


def _bars(ax: Axes, x: Any, limits: Floats) -> None:
    # Bars must fit between the closest two places, as zero and the bin after it may be.
    slots = len(x)
    if x.dtype.kind == "f" and len(x) > 12:
        slots = max(slots, min(np.ptp(x) / np.diff(np.unique(x)).min(initial=np.inf), 2 * len(x)))
    style: dict[str, Any] = {"color": colour(0), "linewidth": float(np.clip(200 / slots, 2.5, 9))}
    ax.vlines(x, limits[0], limits[4], alpha=0.25, label="Replicates, 95%", **style)
    ax.vlines(x, limits[1], limits[3], alpha=0.55, label="Replicates, 50%", **style)


def _name_ticks(ax: Axes, x: Any, ticks: Sequence[str]) -> None:
    crowded = sum(len(tick) + 2 for tick in ticks) > 45
    every = -(-len(ticks) // 25)
    ax.set_xticks(x[::every], [escape(t) for t in ticks[::every]], rotation=90 if crowded else 0)
    ax.set_xlim(x[0] - 0.5, x[-1] + 0.5)


def _edges(values: Floats) -> Any:
    """Give a statistic that takes evenly spaced values, such as a count, whole steps in a bin."""
    distinct = np.unique(values)
    if not 1 < len(distinct) < len(values) / 4:
        return 25
    step = np.diff(distinct).min()
    width = step * np.ceil(np.ptp(distinct) / step / 25)
    return np.arange(distinct[0] - step / 2, distinct[-1] + width, width)


def _signed_root(values: Any) -> Floats:
    return np.sign(values) * np.sqrt(np.abs(values))
