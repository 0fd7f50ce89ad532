"""The correlation of residuals at real time lags, within series."""

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.correlation.series.timeline import Timeline
from bgam.errors import BgamError

FEWEST_PAIRS = 5


def lag_table(residuals: Floats, times: Floats, codes: Ints, lags: int) -> pd.DataFrame:
    """Tabulate ``lag``, ``pairs``, ``acf``, ``pacf`` and ``semivariance``, up to `lags` steps.

    Each pair of rows of a series counts at the whole number of steps nearest to its time lag.
    Rows at one time make no pair. Lags with too few pairs are left out.
    """
    timeline = Timeline.of(codes, times)
    centred = (residuals - residuals.mean())[timeline.order]
    # Rows that share a time are pooled, so that ties do not make the work quadratic.
    starts = np.flatnonzero(timeline.gaps > 0)
    counts = np.diff(starts, append=len(centred)).astype(float)
    sums, squares = np.add.reduceat(centred, starts), np.add.reduceat(centred**2, starts)
    at, series, gaps = timeline.times[starts], codes[timeline.order[starts]], timeline.gaps[starts]
    if not np.isfinite(gaps).any():
        raise BgamError(
            "No series has rows at two different times. group= should name the subject."
        )
    step = _step(gaps[np.isfinite(gaps)])
    totals = np.zeros((4, lags + 1))
    a = np.arange(len(at))
    for offset in range(1, len(at)):
        a = a[a + offset < len(at)]
        a = a[(series[a + offset] == series[a]) & (at[a + offset] - at[a] < (lags + 0.499) * step)]
        if not len(a):
            break
        b = a + offset
        lag, pairs, products = at[b] - at[a], counts[a] * counts[b], sums[a] * sums[b]
        halves = (squares[a] * counts[b] + squares[b] * counts[a]) / 2 - products
        bins = np.maximum(np.rint(lag / step), 1).astype(np.int64)
        totals += [np.bincount(bins, v, lags + 1) for v in (pairs, pairs * lag, products, halves)]
    pairs = totals[0, 1:]
    lag, covariance, semivariance = totals[1:, 1:] / np.where(pairs >= FEWEST_PAIRS, pairs, np.nan)
    acf = covariance / max(np.mean(centred**2), 1e-300)
    columns = {"lag": lag, "pairs": pairs, "acf": acf, "pacf": _partial(acf)}
    table = pd.DataFrame(columns | {"semivariance": semivariance}).dropna(subset="lag")
    if table.empty:
        raise BgamError(f"No time lag has {FEWEST_PAIRS} pairs of rows. Check time= and group=.")
    return table


def _step(gaps: Floats) -> float:
    """Return the spacing of a regular schedule with holes, or else the typical gap."""
    typical, least = np.quantile(gaps, 0.5, method="lower"), gaps.min()
    if least > typical / 4 and np.allclose(gaps / least, np.rint(gaps / least)):
        return float(least)
    # The mean evens out calendar months.
    return float(gaps[np.abs(gaps / typical - 1) < 0.2].mean())


def _partial(acf: Floats) -> Floats:
    """Run Durbin and Levinson's recursion, until a lag is missing or the sequence is impossible."""
    partial, weights, variance = np.full(len(acf), np.nan), np.empty(0), 1.0
    for k, correlation in enumerate(acf):
        value = (correlation - weights @ acf[:k][::-1]) / variance
        if not abs(value) < 1:
            break
        partial[k], variance = value, variance * (1 - value**2)
        weights = np.append(weights - value * weights[::-1], value)
    return partial
