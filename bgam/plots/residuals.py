"""Panels of residuals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bgam.arrays import Floats
from bgam.plots.style import (
    GREY,
    MOST_VECTOR_POINTS,
    REFERENCE,
    Keywords,
    censored_marks,
    colour,
    dots,
    escape,
)

BAND: Keywords = {"color": GREY, "alpha": 0.2, "linewidth": 0}
# The most points that the copies of weighted rows are drawn as.
MOST_POINTS = 100_000


def scatter(ax: Axes, x: Any, y: Floats, shade: str = colour(0), label: str | None = None) -> None:
    """Draw points that get smaller and fainter as they get more numerous."""
    size, alpha = (12, 0.7) if len(y) < 300 else (6, 0.5) if len(y) < 3000 else (2, 0.3)
    dots(ax, x, y, size, color=shade, alpha=alpha, label=label)


def responses(
    ax: Axes, x: Any, y: Floats, status: Floats | None, shade: str, label: str | None = None
) -> None:
    """Draw responses; a censored one is a triangle at its limit that points to where it lies."""
    style: Keywords = {"linewidths": 0.7, "rasterized": len(y) > MOST_VECTOR_POINTS}
    censored_marks(ax, x, y, status, 14, named=True, edgecolors=GREY, **style)
    exact = slice(None) if status is None else status == 0
    scatter(ax, x[exact], y[exact], shade, label)


def quantiles(ax: Axes, normal: Floats, values: Floats, x: Floats, line: Floats, name: str) -> None:
    """Draw sorted residuals against normal quantiles; `line` is the expected one and its limits."""
    ax.fill_between(x, line[1], line[2], label="95% pointwise band", **BAND)
    ax.plot(x, line[0], **REFERENCE)
    dots(ax, normal, values, 8, color=colour(0))
    ax.set(xlabel="Normal quantile", ylabel=name)
    _legend(ax)


def against_predictor(ax: Axes, eta: Floats, values: Floats, means: Floats, name: str) -> None:
    """Draw residuals against the linear predictor, with their `means` in bins."""
    scatter(ax, eta, values)
    ax.axhline(0, **REFERENCE)
    if len(means) > 1:
        ax.plot(*means.T, color=colour(1), linewidth=1.6, label="Mean in bins")
        _legend(ax)
    ax.set(xlabel="Linear predictor", ylabel=name)


def histogram(ax: Axes, values: Floats, centre: float, spread: float, name: str) -> None:
    """Draw the residuals' histogram under a normal density."""
    bins = int(np.clip(np.sqrt(len(values)), 6, 40))
    ax.hist(values[np.isfinite(values)], bins, density=True, color=colour(0), alpha=0.6)
    if spread > 0:
        z = np.linspace(-3.5, 3.5, 141)
        density = np.exp(-(z**2) / 2) / (spread * np.sqrt(2 * np.pi))
        ax.plot(centre + spread * z, density, label="Normal", **REFERENCE)
        _legend(ax)
    ax.set(xlabel=name, ylabel="Density")


def against_fitted(ax: Axes, fitted: Floats, y: Floats, status: Floats | None, label: str) -> None:
    """Draw the response against its fitted mean, with the line of equality."""
    responses(ax, fitted, y, status, colour(0))
    if status is not None:
        _legend(ax)
    ends = [fitted.min(), fitted.max()]
    ax.plot(ends, ends, **REFERENCE)
    ax.set(xlabel="Fitted mean", ylabel=escape(label))


def cox_snell(ax: Axes, x: Floats, survival: Floats) -> None:
    """Draw the survival of the rows' cumulative hazards, which should be a unit exponential's."""
    smooth = np.linspace(0, x[-1], 200)
    ax.plot(smooth, np.exp(-smooth), **REFERENCE)
    ax.step(x, survival, where="post", color=colour(0))
    ax.set(xlabel="Cox-Snell residual", ylabel="Survival (Kaplan-Meier)")


def correlogram(ax: Axes, table: pd.DataFrame, column: str, xlabel: str, name: str) -> None:
    """Draw the ``acf`` or the ``pacf`` by ``lag``, with limits for white noise from ``pairs``."""
    lag, limit = table["lag"].to_numpy(), 1.96 / np.sqrt(table["pairs"].to_numpy())
    half = np.diff(lag, prepend=0.0).min() / 2
    edges = np.concatenate([[lag[0] - half], (lag[1:] + lag[:-1]) / 2, [lag[-1] + half]])
    label = "95% limits if independent"
    ax.stairs(limit, edges, baseline=-limit, fill=True, label=label, **BAND).sticky_edges.y.clear()
    ax.axhline(0, color="black", linewidth=0.8)
    ax.vlines(lag, 0, table[column], color=colour(0), linewidth=1.4)
    ax.plot(lag, table[column], "o", color=colour(0), markersize=3.5)
    title = "Autocorrelation" if column == "acf" else "Partial autocorrelation"
    _lag_axes(ax, xlabel, f"{title}\nof {name}")


def variogram(ax: Axes, table: pd.DataFrame, variance: float, xlabel: str, name: str) -> None:
    """Draw the ``semivariance`` by ``lag``; the points' areas show the ``pairs``."""
    sizes = 6 + 34 * table["pairs"] / table["pairs"].max()
    ax.axhline(variance, label="Level if independent", **REFERENCE)
    ax.plot(table["lag"], table["semivariance"], color=colour(0), linewidth=0.8)
    ax.scatter(table["lag"], table["semivariance"], s=sizes, color=colour(0), linewidths=0)
    ax.set_ylim(0, 1.1 * max(variance, table["semivariance"].max(), 1e-300))
    _lag_axes(ax, xlabel, f"Semivariance\nof {name}")


def _lag_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set(xlabel=escape(xlabel), ylabel=ylabel)
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", steps=[1, 2, 5, 10])
    _legend(ax)


def _legend(ax: Axes) -> None:
    """Put the legend above the axes, where it hides no data."""
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False, fontsize="small", borderpad=0)
