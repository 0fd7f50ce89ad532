"""Summaries of rows that each stand for some number of observations."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Frequencies:
    """Summaries along the first axis, as they would be with each row repeated `counts` times.

    `counts` is None if every row is one observation.
    """

    counts: Floats | None = None

    @classmethod
    def of(cls, counts: Floats) -> Frequencies:
        """Take counts, which need not be whole."""
        return cls(None if (counts == 1).all() else counts)

    def repeated(self, times: int) -> Frequencies:
        """Return the frequencies of the rows stacked on themselves."""
        return self if self.counts is None else Frequencies(np.tile(self.counts, times))

    def total(self, rows: int) -> float:
        """Return the number of observations in all the `rows`."""
        return rows if self.counts is None else float(self.counts.sum())

    def shares(self, rows: int) -> Floats:
        """Return each row's share of the observations."""
        return np.full(rows, 1 / rows) if self.counts is None else self.counts / self.counts.sum()

    def weighted(self, values: Floats) -> Floats:
        """Scale the rows so that their sums of squares and products count observations."""
        return values if self.counts is None else (values.T * np.sqrt(self.counts)).T

    def mean(self, values: Any) -> Any:
        """Return the mean."""
        return values.mean(axis=0) if self.counts is None else self.shares(len(values)) @ values

    def products(self, values: Floats) -> Floats:
        """Return the mean products of the columns."""
        weighted = self.weighted(values)
        return weighted.T @ weighted / self.total(len(values))

    def variance(self, values: Floats) -> Any:
        """Return the mean squared distance from the mean."""
        return self.mean(np.square(values - self.mean(values)))

    def sd(self, values: Floats, centre: float | None = None) -> float:
        """Return the sample SD of a vector, about its mean unless a `centre` is given."""
        squares = np.square(
            self.weighted(values - (self.mean(values) if centre is None else centre))
        )
        return float(np.sqrt(squares.sum() / max(self.total(len(values)) - self._one, self._one)))

    def quantiles(self, values: Floats, levels: Floats, among: Any = slice(None)) -> Floats:
        """Return R's default quantiles of a vector, or of the rows `among` it."""
        values = values[among]
        if self.counts is None:
            # Sorting is quicker than NumPy's own quantile, on few values and on many.
            places, ordered = levels * (len(values) - 1), np.sort(values)
            below = ordered[np.floor(places).astype(np.int64)]
            return below + places % 1 * (ordered[np.ceil(places).astype(np.int64)] - below)
        counts = self.counts[among]
        order = np.flatnonzero(counts)[np.argsort(values[counts > 0])]
        values, ends = values[order], np.cumsum(counts[order])
        # Each value holds from its first observation to its last, and lines join those stretches.
        places = np.column_stack([np.append(0.0, ends[:-1]), ends - self._one]).ravel()
        return np.interp(levels * places[-1], np.maximum.accumulate(places), values.repeat(2))

    def median(self, values: Floats) -> float:
        """Return the median of a vector."""
        plain = self.counts is None
        return float(np.median(values) if plain else self.quantiles(values, np.array([0.5]))[0])

    @cached_property
    def _one(self) -> float:
        """The weight of one observation. Weights that are shares may all be far below 1."""
        counts = self.counts
        return 1.0 if counts is None else float(counts.min(initial=1.0, where=counts > 0))


def quantiles(values: Floats, counts: Floats, levels: Any) -> Floats:
    """Return the quantiles of values that each occur some number of times."""
    weights = None if np.ptp(counts) == 0 else counts.ravel()
    return np.quantile(values.ravel(), levels, weights=weights, method="inverted_cdf")


def bins_of(x: Floats, weights: Floats, count: int) -> list[Ints]:
    """Split entries by `x` into about `count` bins of equal weight, keeping ties together."""
    distinct, codes = np.unique(x, return_inverse=True)
    if len(distinct) > 2 * count:
        codes = np.searchsorted(quantiles(x, weights, np.arange(1, count) / count), x)
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]
