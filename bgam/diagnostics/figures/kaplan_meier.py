"""Kaplan-Meier curves, of the data and of its replicates."""

import numpy as np
from matplotlib.axes import Axes

from bgam.arrays import Bools, Floats
from bgam.diagnostics.replicates import Replicates
from bgam.plots import predictive
from bgam.plots.style import escape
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
    curves: list[tuple[Floats, Floats]] = []
    for (whole, _), (times, counts) in zip(
        drawn.columns(CURVES), seen.columns(CURVES), strict=True
    ):
        events = times == whole if curves else response.events > 0
        curves.append(kaplan_meier(response.starts, times, events, counts))
    predictive.survival(ax, curves)
    column = spec.design.columns.get(spec.design.outcome.time or "")
    unit = " (days)" if column and column.kind == "duration" else ""
    ax.set_xlabel(escape(response.label) + unit)
    ax.set_xlim(spec.response.starts.min(), 1.02 * spec.response.y.max())
