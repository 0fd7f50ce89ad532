"""Autoregressive moving-average errors on a regular lattice of times, with gaps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

from bgam import limits
from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.correlation.algebra.markov import MarkovSeries
from bgam.correlation.series.lattice import Lattice, find_lattice, find_strays
from bgam.correlation.series.structure import Structure
from bgam.correlation.series.timeline import (
    Group,
    Timeline,
    arrange,
    name_series,
    refuse_repeats,
    refuse_single_rows,
)
from bgam.errors import BgamError, listing
from bgam.priors import Parameter, Prior, Report
from bgam.symbolic import Value


@dataclass(frozen=True)
class ARMA(Structure):
    """Autoregressive moving-average correlation, as nlme's ``corARMA`` and ``corAR1``.

    ``e[t] = phi[1] e[t-1] + ... + phi[p] e[t-p] + a[t] + ma[1] a[t-1] + ... + ma[q] a[t-q]``,
    for white noise ``a``. A lag is the longest step that divides every gap between the times of
    a series; for dates it may be a number of calendar months or years. Steps may be missing.
    A few times that are off the step of all the others raise.

    Parameters
    ----------
    time : str
        The column of times: numbers, dates or durations.
    group : str or list of str, optional
        The columns that name the series. By default all rows are one series.
    p, q : int
        The autoregressive and moving-average orders.

    Notes
    -----
    The partial autocorrelations of both parts have uniform priors, so the process is always
    stationary and invertible. Their names in ``priors=`` are ``phi`` and ``ma`` for order 1, where
    they equal the coefficients, and otherwise ``phi_partial`` and ``ma_partial``.
    """

    time: str | None = None
    group: Group = None
    _: KW_ONLY
    p: int = 1
    q: int = 0

    def __post_init__(self) -> None:
        self._require_time()
        super().__post_init__()
        for name, order in (("p", self.p), ("q", self.q)):
            if not isinstance(order, Integral) or isinstance(order, bool) or order < 0:
                raise BgamError(f"ARMA has {name}={order!r}. Give a whole number, 0 or more.")
            if int(order) > limits.ARMA_ORDER:
                raise BgamError(
                    f"ARMA has {name}={order}; the limit is {limits.ARMA_ORDER}. Lower it, and "
                    'put a long cycle in the formula, as in s(week, bs="cc").'
                )
            object.__setattr__(self, name, int(order))
        if self.p == self.q == 0:
            raise BgamError("ARMA(p=0, q=0) is no correlation. Leave out correlation= instead.")

    def bind(self, data: pd.DataFrame, time: Floats | None) -> ArmaSeries:
        """Sort rows into series, and find the step of their times."""
        timeline = self._arrange(data, time)
        refuse_single_rows(timeline, self.group)
        gaps = timeline.gaps[~timeline.first]
        self._refuse_strays(timeline, data)
        lattice = find_lattice(gaps, data[self.time])
        if lattice is None:
            raise BgamError(
                f"ARMA needs times on a regular step, but the gaps in {self.time!r} run from "
                f"{gaps.min():.6g} to {gaps.max():.6g} with no such step. For irregular times "
                f"use Exponential(time={self.time!r}, group={self.group!r}), which is AR(1) in "
                "continuous time; or number the visits in a column of their own."
            )
        timeline = self._count_steps(timeline, lattice, data)
        longest = int(timeline.times.max())
        if self.p + self.q > longest:
            raise BgamError(
                f"{self} has {self.p + self.q} parameters, but the longest lag in any series is "
                f"{longest}. Lower p or q."
            )
        # Aim at a correlation of 0.3 across a typical gap: at zero, long gaps give no slope.
        phi = float(0.3 ** (1.0 / np.median(lattice.steps(gaps))))
        parameters = _partials("phi", self.p, phi) + _partials("ma", self.q, 0.1)
        return ArmaSeries(structure=self, timeline=timeline, parameters=parameters, lattice=lattice)

    def _arrange(self, data: pd.DataFrame, time: Floats | None) -> Timeline:
        timeline = arrange(data, self.group, self.time, time)
        refuse_repeats(timeline, data, self.group, self.time, "use Exponential(..., nugget=True)")
        return timeline

    def _refuse_strays(self, timeline: Timeline, data: pd.DataFrame) -> None:
        """Keep a few odd times from shortening the step, and so changing what every lag means."""
        if (found := find_strays(timeline, data[self.time])) is None:
            return
        lattice, off = found
        rows, column = timeline.order[[off[0] - 1, off[0]]], data[self.time]
        raise BgamError(
            f"ARMA needs times on a regular step. All but {len(off)} of the gaps in {self.time!r} "
            f"are in steps of {lattice}, but {name_series(data, self.group, rows[1])} goes from "
            f"{column.iloc[rows[0]]} to {column.iloc[rows[1]]} (rows {listing(data.index[rows])}). "
            "Correct or round the odd times, or number the visits in a column of their own. For "
            f"irregular times use Exponential(time={self.time!r}, group={self.group!r})."
        )

    def _count_steps(self, timeline: Timeline, lattice: Lattice, data: pd.DataFrame) -> Timeline:
        """Replace each time by the number of steps since its series began."""
        gaps = np.where(timeline.first, 0.0, timeline.gaps)
        off = np.flatnonzero(~timeline.first & ~lattice.holds(gaps))
        if len(off):
            before, row = timeline.order[[off[0] - 1, off[0]]]
            column = data[self.time]
            raise BgamError(
                f"ARMA was fitted in steps of {lattice} in {self.time!r}, but "
                f"{name_series(data, self.group, row)} goes from {column.iloc[before]} to "
                f"{column.iloc[row]}. Use times on that step, or fit Exponential instead."
            )
        steps = np.cumsum(lattice.steps(gaps))
        return replace(timeline, times=steps - np.repeat(steps[timeline.first], timeline.sizes))


def _partials(name: str, order: int, start: float) -> tuple[Parameter, ...]:
    prior = Prior("Uniform", lower=-1, upper=1)
    first = Parameter(name=name, lower=-1.0, upper=1.0, prior=prior, start=start)
    if order == 1:
        return (first,)
    return tuple(
        replace(first, name=f"{name}_partial", label=str(lag), start=start if lag == 1 else 0.0)
        for lag in range(1, order + 1)
    )


def _levinson(partials: Sequence[Any], lags: int = 0) -> tuple[list[Any], list[Any]]:
    """Return an autoregression's coefficients, and its autocorrelations to at least `lags`."""
    phi: list[Any] = []
    rho: list[Any] = [1.0]
    unexplained: Any = 1.0

    def forecast() -> Any:
        return sum(coefficient * rho[-1 - j] for j, coefficient in enumerate(phi))

    for partial in partials:
        rho.append(forecast() + partial * unexplained)
        phi = [a - partial * b for a, b in zip(phi, phi[::-1], strict=True)] + [partial]
        unexplained = unexplained * (1.0 - partial * partial)
    while len(rho) <= lags:
        rho.append(forecast())
    return phi, rho


def _moving_average(partials: Sequence[Any]) -> list[Any]:
    return [-coefficient for coefficient in _levinson([-partial for partial in partials])[0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class ArmaSeries(MarkovSeries):
    """`ARMA` on some rows. The timeline's times count the steps of `lattice`."""

    structure: ARMA
    lattice: Lattice

    def __str__(self) -> str:
        return f"{super().__str__()}, in steps of {self.lattice}"

    @property
    def _states(self) -> int:
        return max(self.structure.p, self.structure.q + 1)

    def rebind(self, data: pd.DataFrame, time: Floats | None) -> Self:
        """Return the same process on other rows, which must keep to its step."""
        timeline = self.structure._arrange(data, time)
        return replace(self, timeline=self.structure._count_steps(timeline, self.lattice, data))

    def natural(self, values: Mapping[str, Any]) -> list[Value]:
        """Return the autoregressive coefficients, then the first autocorrelations."""
        p, q, m = self.structure.p, self.structure.q, self._states
        partials = self._own(values)
        phi, rho = _levinson(partials[:p], m - 1 + q)
        # The process is a moving average of that pure autoregression.
        ma = [1.0, *_moving_average(partials[p:])]
        overlap = [sum(a * b for a, b in zip(ma, ma[lag:], strict=False)) for lag in range(q + 1)]
        covariances = [
            sum(overlap[abs(shift)] * rho[abs(lag + shift)] for shift in range(-q, q + 1))
            for lag in range(m)
        ]
        return [*phi, *[0.0] * (m - p), 1.0, *(c / covariances[0] for c in covariances[1:])]

    def _report(self, values: Mapping[str, Any]) -> Report:
        p, partials = self.structure.p, np.broadcast_arrays(*self._own(values))
        parts = {"phi": _levinson(partials[:p])[0], "ma": _moving_average(partials[p:])}
        report: Report = {}
        for name, part in parts.items():
            if len(part) == 1:
                report[name] = (None, np.asarray(part[0]))
            elif part:
                report[name] = (tuple(str(j + 1) for j in range(len(part))), np.stack(part, -1))
        return report

    @property
    def markov(self) -> tuple[Ints, Floats] | None:
        """The sorted rows and their gaps in steps, for AR(1)."""
        return (self.timeline.order, self.timeline.gaps) if self._states == 1 else None

    def decay(self, values: Mapping[str, Any]) -> tuple[Value, Value]:
        """Return the sign of an AR(1)'s coefficient, and minus the log of its size."""
        (phi,) = self._own(values)
        return 1.0 - 2.0 * sym.less(phi, 0.0), -sym.log(sym.maximum(sym.abs(phi), 1e-150))

    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        import pytensor.tensor as pt

        lags, m = np.abs(first - second).astype(np.int64), self._states
        natural = pt.stack([pt.as_tensor(x).astype("float64") for x in self.natural(values)])
        jump = pt.concatenate([np.eye(m)[1:], natural[:m][::-1][None, :]])
        # Column k holds the autocorrelations from lag k on; each round doubles the columns.
        table = natural[m:, None]
        for _ in range(int(lags.max()).bit_length()):
            table, jump = pt.concatenate([table, jump @ table], axis=1), jump @ jump
        return table[0][lags]
