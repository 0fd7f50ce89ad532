"""Kaplan-Meier curves: of the data beside its replicates, and of the residuals."""

import numpy as np
from matplotlib.axes import Axes

from bgam.arrays import Bools, Floats
from bgam.diagnostics.replicates import Replicates
from bgam.diagnostics.residuals import Fitted
from bgam.plots.predictive import OBSERVED
from bgam.plots.residuals import REFERENCE
from bgam.plots.style import colour, escape
from bgam.specification import Specification

CURVES, MOST_STEPS = 50, 1000


def kaplan_meier(
    starts: Floats, stops: Floats, events: Bools, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the corners of the curve, from the first start to the last stop."""
    times, codes = np.unique(stops, return_inverse=True)
    entered = np.bincount(np.searchsorted(times, starts, "right"), weights, len(times))[
        : len(times)
    ]
    left = np.bincount(codes, weights)
    at_risk = np.maximum(entered.cumsum() - left.cumsum() + left, left)
    survival = np.cumprod(1 - np.bincount(codes, weights * events) / at_risk)
    kept = np.unique(np.linspace(0, len(times) - 1, MOST_STEPS).astype(np.int64))
    return np.append(starts.min(), times[kept]), np.append(1.0, survival[kept])


def draw_survival(ax: Axes, spec: Specification, drawn: Replicates, seen: Replicates) -> None:
    """Draw the data's curve over those of replicates, as they were `drawn` and as `seen`."""
    response = spec.response.take(seen.rows)
    for number, ((whole, _), (times, counts)) in enumerate(
        zip(drawn.columns(CURVES), seen.columns(CURVES), strict=True)
    ):
        events = times == whole if number else response.events > 0
        style = {"color": colour(0), "alpha": 0.25, "linewidth": 0.7} if number else OBSERVED
        style = style | ({"label": "Replicates"} if number == 1 else {})
        ax.step(*kaplan_meier(response.starts, times, events, counts), where="post", **style)
    column = spec.design.columns.get(spec.design.outcome.time or "")
    unit = " (days)" if column and column.kind == "duration" else ""
    ax.set(xlabel=escape(response.label) + unit, ylabel="Survival (Kaplan-Meier)", ylim=(0, 1.02))
    ax.set_xlim(spec.response.starts.min(), 1.02 * spec.response.y.max())


def draw_cox_snell(ax: Axes, fitted: Fitted) -> None:
    """Draw the survival of the rows' cumulative hazards, which should be a unit exponential's."""
    spec = fitted.spec
    x, survival = kaplan_meier(0 * fitted.mean, fitted.mean, spec.response.events > 0, spec.copies)
    smooth = np.linspace(0, x[-1], 200)
    ax.plot(smooth, np.exp(-smooth), **REFERENCE)
    ax.step(x, survival, where="post", color=colour(0))
    ax.set(xlabel="Cox-Snell residual", ylabel="Survival (Kaplan-Meier)")
