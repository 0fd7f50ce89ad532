"""Axes that a reader can take in: logarithmic ones, round ticks, and sensible limits."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import XAxis

from bgam.arrays import Floats
from bgam.plots.estimate import Trace

STEPS = (1, 2, 5, 10)
# Bands may reach beyond the estimates by this share of their range, or so many usual half-widths.
RANGES, USUAL_WIDTHS = 0.75, 4.0
# They are cut only if the axis would otherwise be this many times as long.
WORTH_CUTTING = 1.5

type Limits = tuple[float, float]


def plain(value: float, _: Any = None) -> str:
    """Write a tick as an ordinary number, unless it has very many digits."""
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        text = f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.6g}"
        return text.replace("-", "\N{MINUS SIGN}")
    digits, power = f"{value:.0e}".split("e")
    return ("$" if digits == "1" else rf"${digits}\times") + f"10^{{{int(power)}}}$"


def _rounded(value: float) -> float:
    return float(f"{value:.1g}")


class _LogTicks(ticker.Locator):
    """The densest round ticks that fit along ``log(x + shift)``."""

    def __init__(self, shift: float) -> None:
        self.shift = shift

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        room = int(np.clip(self.axis.get_tick_space() * 0.9, 4, 8))
        if isinstance(self.axis, XAxis) and max(len(plain(_rounded(v))) for v in (low, high)) > 5:
            room = min(room, 5)
        least = max(low, self.shift, 1e-300)
        if high + self.shift < 3.5 * (low + self.shift) or high <= least:
            return ticker.MaxNLocator(room - 1, steps=STEPS).tick_values(low, high)
        first, last = int(np.floor(np.log10(least))), int(np.ceil(np.log10(high)))
        decades = np.arange(first, last + 1)
        sparse = decades[decades % -(-len(decades) // room) == 0]
        finest = [(1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)]
        for powers, steps in [*((decades, each) for each in finest), (sparse, (1,))]:
            ticks = np.outer(10.0**powers, steps).ravel()
            ticks = ticks[(ticks >= least) & (ticks <= high)]
            if len(ticks) <= room:
                break
        return [0.0] * bool(self.shift and low <= 0) + ticks.tolist()

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        """Keep the limits where the logarithm exists."""
        v0, v1 = sorted((v0, v1))
        if not (np.isfinite([v0, v1]).all() and v1 + self.shift > 0):
            return 1.0, 10.0
        v0 = v0 if v0 + self.shift > 0 else (v1 + self.shift) / 1e3 - self.shift
        return (v0, v1) if v0 < v1 else ((v0 + self.shift) / 2 - self.shift, 2 * v1 + self.shift)


def logarithmic(ax: Axes, which: str, shift: float = 0.0) -> None:
    """Space an axis by ``log(x + shift)``, and label it with ordinary numbers."""
    set_scale = ax.set_xscale if which == "x" else ax.set_yscale
    if shift:
        functions = (lambda x: np.log(np.maximum(x + shift, 1e-300)), lambda u: np.exp(u) - shift)
        set_scale("function", functions=functions)
    else:
        set_scale("log")
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set_major_locator(_LogTicks(shift))
    axis.set_major_formatter(ticker.FuncFormatter(plain))
    axis.set_minor_locator(ticker.NullLocator())


def round_ticks(ax: Axes, which: str, most: Any = "auto", whole: bool = False) -> None:
    """Keep a linear axis from steps of 2.5, which give whole numbers decimals."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    if axis.get_scale() == "linear" and type(axis.get_major_locator()) is ticker.AutoLocator:
        axis.set_major_locator(ticker.MaxNLocator(most, steps=STEPS, integer=whole))


def sensible_limits(traces: Sequence[Trace], threshold: float | None, log: bool) -> Limits | None:
    """Return limits that show every estimate that the data hold; None if the bands fit anyway."""
    if not traces[0].bands:
        return None
    scale = np.log if log else np.asarray
    with np.errstate(all="ignore"):
        y = scale(np.concatenate([trace.y for trace in traces]))
        lower, upper = scale(np.hstack([[*trace.bands.values()][-1] for trace in traces]))
        seen = [scale(trace.points.y) for trace in traces if trace.points]
        seen.append(scale(np.array([threshold] if threshold is not None else [])))
        known = np.isfinite(y) & (upper > lower)
        if known.sum() < 2:
            return None
        y, lower, upper = y[known], lower[known], upper[known]
        usual = np.quantile(np.minimum(upper - lower, 1e300), 0.3, method="lower") / 2
        middle = np.median(y[upper - lower <= 2 * usual])
    # Under separation an estimate runs off too, inside a band that says nothing.
    lost = (upper - lower > 40 * usual) & (lower < middle) & (middle < upper)
    core = np.concatenate([y[~lost], *seen])
    low, high = core[np.isfinite(core)].min(), core[np.isfinite(core)].max()
    reach = max(RANGES * (high - low), USUAL_WIDTHS * usual)
    whole = min(lower.min(), low), max(upper.max(), high)
    cut = max(whole[0], low - reach), min(whole[1], high + reach)
    if whole[1] - whole[0] < WORTH_CUTTING * (cut[1] - cut[0]):
        return None
    # An end that must be cut need not make room for what cannot be shown anyway.
    cut = (
        cut[0] if cut[0] == whole[0] else max(cut[0], min(lower[lower >= cut[0]], default=cut[0])),
        cut[1] if cut[1] == whole[1] else min(cut[1], max(upper[upper <= cut[1]], default=cut[1])),
    )
    ends: Floats = np.array([min(cut[0], low), max(cut[1], high)])
    return tuple(np.exp(ends) if log else ends)


@contextmanager
def within(ax: Axes, limits: Limits | None) -> Iterator[None]:
    """Let what is drawn count as lying within some limits. Later drawing still widens the axis."""
    before = ax.dataLim.intervaly.copy()
    yield
    if limits is not None:
        ax.dataLim.intervaly = min(before[0], limits[0]), max(before[1], limits[1])
        ax.autoscale_view()
