"""The working correlations, and their estimates from residuals."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Series
from bgam.correlation.arma import ArmaSeries
from bgam.correlation.series.lattice import find_lattice, find_strays
from bgam.correlation.series.timeline import Group, arrange, refuse_repeats

WORKING = ("independence", "exchangeable", "ar1")
# How near an estimate may come to making the matrix singular, as a share of its bound.
EDGE = 0.999


@dataclass(frozen=True, eq=False)
class Working:
    """A working correlation ``alpha**lag``.

    Attributes
    ----------
    unit
        The time that counts as a lag of 1; None if every pair of rows has that lag.
    """

    series: Series
    unit: float | None

    @classmethod
    def of(
        cls, name: str, data: pd.DataFrame, group: Group, time: str | None, times: Floats | None
    ) -> Working | None:
        """Bind one of `WORKING` to the rows. Independence needs nothing."""
        if name == "independence":
            return None
        if name == "exchangeable":
            series: Series = CompoundSymmetry(group).bind(data, None)
            if times is not None:
                # Dropout weights need each subject's rows to be whitened in time order.
                timeline = arrange(data, group, time, times)
                series = replace(series, timeline=replace(series.timeline, order=timeline.order))
            return cls(series, None)
        timeline = arrange(data, group, time, times)
        refuse_repeats(timeline, data, group, time, "use working='exchangeable'")
        gaps = timeline.gaps[~timeline.first]
        if len(gaps) and (find_strays(timeline, data[time]) or not find_lattice(gaps, data[time])):
            return cls(Exponential(time, group).bind(data, times), float(np.median(gaps)))
        return cls(ARMA(time, group).bind(data, times), 1.0)

    @property
    def _continuous(self) -> bool:
        return isinstance(self.series.structure, Exponential)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest ``alpha`` that `estimate` returns."""
        return 1e-12 if self._continuous else EDGE * self.series.parameters[0].lower, EDGE

    def values(self, alpha: float) -> dict[str, float]:
        """Return the series' parameter for a correlation of `alpha` at lag 1."""
        key = self.series.parameters[0].key
        return {key: -self.unit / np.log(alpha) if self.unit and self._continuous else alpha}

    def describe(self, alpha: float) -> str:
        """Say what `alpha` is the correlation of."""
        if self.unit is None:
            return f"exchangeable, {alpha:.4g}"
        series = self.series
        lag = series.lattice if isinstance(series, ArmaSeries) else f"{self.unit:.4g}"
        return f"ar1, {alpha:.4g} for rows {lag} apart in {series.structure.time}"

    def estimate(self, residuals: Floats, weights: Floats) -> float:
        """Fit ``alpha**lag`` by least squares to the products of pairs of scaled residuals.

        A pair is seen if its later row is, so it has that row's weight.
        """
        timeline = self.series.timeline
        codes, r, w = (values[timeline.order] for values in (timeline.codes, residuals, weights))
        if self.unit is None:
            begins = np.repeat(timeline.bounds[:-1], timeline.sizes)
            before = np.cumsum(r) - r
            alpha = (w * r) @ (before - before[begins]) / (w @ (np.arange(len(r)) - begins))
            return float(np.clip(alpha, *self.bounds))
        later = [
            np.flatnonzero(codes[k:] == codes[:-k]) + k for k in range(1, timeline.sizes.max())
        ]
        i, j = np.concatenate(later), np.concatenate([i - k for k, i in enumerate(later, 1)])
        lags, which = np.unique(
            (timeline.times[i] - timeline.times[j]) / self.unit, return_inverse=True
        )
        mass, products = np.bincount(which, w[i]), np.bincount(which, w[i] * r[i] * r[j])
        return _fit_power(lags, mass, products, *self.bounds)


def _fit_power(lags: Floats, mass: Floats, products: Floats, low: float, high: float) -> float:
    """Minimise ``sum(mass * alpha**(2 lags) - 2 * products * alpha**lags)`` within bounds."""
    from scipy import optimize

    def loss(alpha: float) -> float:
        fitted = alpha**lags
        return float(fitted @ (mass * fitted - 2.0 * products))

    def slope(alpha: float) -> float:
        return float((lags * alpha ** (lags - 1.0)) @ (mass * alpha**lags - products))

    # Even lags give the loss a second minimum of the other sign, so a grid goes first.
    grid = np.linspace(low, high, 40)
    best = int(np.argmin([loss(alpha) for alpha in grid]))
    left, right = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    if slope(left) < 0.0 < slope(right):
        return optimize.brentq(slope, left, right, xtol=1e-14)
    return float(grid[best])
