"""Compute what `Fit.plot_residuals` shows."""

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import special

from bgam.arguments import choice
from bgam.arrays import Ints
from bgam.diagnostics.columns import groups_of, numbers_of, values_of
from bgam.diagnostics.figures.kaplan_meier import kaplan_meier
from bgam.diagnostics.figures.lags import lag_table
from bgam.diagnostics.replicates import predictor_at, shown_copies
from bgam.diagnostics.residuals import Fitted
from bgam.errors import BgamError
from bgam.frequencies import bins_of
from bgam.plots import residuals as drawing
from bgam.plots.style import panels
from bgam.results.estimates.linear_forms import Draws

SERIAL = ("acf", "pacf", "variogram")
MOST_LAGS = 1000


def residual_figure(
    fitted: Fitted, kind: str | None, residuals: str | None, time: Any, group: Any, lags: int
) -> Figure:
    """Draw the four usual panels, or those of serial correlation."""
    along_time = time is not None or group is not None
    kind = ("serial" if along_time else "overview") if kind is None else kind
    choice("kind of residual plot", kind, ("overview", "serial", *SERIAL))
    if kind == "overview" and along_time:
        raise BgamError("time= and group= are for kind='serial', 'acf', 'pacf' or 'variogram'.")
    if kind == "overview":
        return _overview(fitted, fitted.kind_of(residuals))
    shown = SERIAL if kind == "serial" else (kind,)
    return _serial(fitted, shown, fitted.kind_of(residuals), time, group, lags)


def _copies(fitted: Fitted) -> Ints:
    """List each row once for each of its copies that is shown."""
    shown = shown_copies(fitted.spec.copies, drawing.MOST_POINTS)
    return np.repeat(np.arange(len(shown)), shown)


def _overview(fitted: Fitted, kind: str) -> Figure:
    shown = _copies(fitted)
    values, response = fitted.of_copies(kind, shown), fitted.spec.response.take(shown)
    standard, name = kind in ("quantile", "whitened"), f"{kind.capitalize()} residual"
    n = len(values)
    ranks = np.arange(1.0, n + 1)
    # The order statistics of uniforms are beta distributed.
    some = np.unique(np.geomspace(1, (n + 1) // 2, 100).astype(int))
    some = np.union1d(some, n + 1 - some)
    band = special.ndtri(special.betaincinv(some, n + 1 - some, [[0.025], [0.975]]))
    centre, spread = (0.0, 1.0) if standard else (values.mean(), values.std())
    figure, (qq, trend, histogram, observed) = panels(4, size=(3.8, 3.1))
    normal = special.ndtri((ranks - 0.5) / n)
    line = centre + spread * np.vstack([normal[some - 1], band])
    drawing.quantiles(qq, normal, np.sort(values), normal[some - 1], line, name)
    spec, eta = fitted.spec, fitted.spec.family.summary_predictor(fitted.etas)[shown]
    if spec.family.running:
        eta = predictor_at(spec, Draws(fitted.posterior, None), "mu", "fitted", None)[shown, 0]
    bins = bins_of(eta, np.ones(n), int(np.clip(n // 25, 1, 15)))
    means = np.array([[eta[rows].mean(), values[rows].mean()] for rows in bins])
    drawing.against_predictor(trend, eta, values, means, name)
    drawing.histogram(histogram, values, centre, spread, name)
    if spec.family.running:
        hazards, events = fitted.mean, spec.response.events > 0
        drawing.cox_snell(observed, *kaplan_meier(0 * hazards, hazards, events, spec.copies))
    else:
        mean = fitted.mean[shown]
        drawing.against_fitted(observed, mean, response.y, response.status, response.label)
    return figure


def _serial(
    fitted: Fitted, shown: tuple[str, ...], kind: str, time: Any, group: Any, lags: int
) -> Figure:
    spec, design = fitted.spec, fitted.spec.design
    if not isinstance(lags, Integral) or not 1 <= lags <= MOST_LAGS:
        raise BgamError(f"lags must be a whole number from 1 to {MOST_LAGS}; got {lags!r}.")
    if group is None and spec.structure is not None:
        group = spec.structure.group
    if time is not None:
        times, column = numbers_of(values_of(design, time, "time"), "time")
    elif spec.series is not None and spec.structure is not None and spec.structure.time:
        column, times = design.columns[spec.structure.time], np.empty(len(design.data))
        times[spec.series.timeline.order] = spec.series.timeline.times
    else:
        raise BgamError(
            "This model has no time of its own. Pass time=, and group= if there are several "
            "series: plot_residuals(time='day', group='id')."
        )
    labels, within = groups_of(design, group, "group")
    rows = _copies(fitted)
    values = fitted.of_copies(kind, rows)
    table = lag_table(values, times[rows], labels.codes[rows], int(lags))
    unit = " (days)" if column.kind in ("date", "duration") else ""
    xlabel = f"Lag in {column.name}{unit}" + (f", within {within}" if within else "")
    name = f"{kind.replace('pearson', 'Pearson')} residuals"
    figure, axes = panels(len(shown), size=(4.0, 3.2))
    for ax, what in zip(axes, shown, strict=True):
        if what == "variogram":
            drawing.variogram(ax, table, float(values.var()), xlabel, name)
        else:
            drawing.correlogram(ax, table, what, xlabel, name)
    return figure
