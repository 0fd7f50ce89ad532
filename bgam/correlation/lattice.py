"""Find the regular step on which times lie, for the structures that count lags."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats

# The mean calendar month in days, and how far a run of real months can stray from it.
MONTH, MONTH_SLACK = 365.25 / 12, 3.1
# A day is an hour off when the clocks change.
DAY_SLACK = 1.01 / 24
# The share of a step by which rounded times, such as years to three decimals, may be off.
ROUNDING = 0.02
# Any times lie on a fine enough lattice; it only counts if a typical gap is at most this long.
MOST_STEPS = 20


@dataclass(frozen=True)
class Lattice:
    """A step, and how far a gap may be from a whole number of steps, in the units of time."""

    step: float
    slack: float

    def steps(self, gaps: Floats) -> Floats:
        """Round gaps to whole steps."""
        return np.rint(gaps / self.step)

    def holds(self, gaps: Floats) -> Bools:
        """Say which gaps are one or more whole steps."""
        steps = self.steps(gaps)
        return (steps >= 1) & (np.abs(gaps - steps * self.step) <= self.slack)


def _candidates(gaps: Floats, dates: bool) -> Iterator[Lattice]:
    smallest = float(gaps.min())
    if dates:
        # Every four weeks is not every month.
        if (gaps % smallest).any() or smallest not in (28.0, 29.0):
            yield Lattice(MONTH, MONTH_SLACK)
        yield Lattice(1.0, DAY_SLACK)
    yield Lattice(1.0, 1e-9)
    for parts in range(1, 6):
        step = float(gaps.sum() / np.rint(gaps * parts / smallest).sum())
        yield Lattice(step, ROUNDING * step)


def find_lattice(gaps: Floats, column: pd.Series) -> Lattice | None:
    """Return the longest step that divides all the positive `gaps`, if there is a useful one.

    If their `column` holds dates they are in days, and the step may be some calendar months.
    """
    for lattice in _candidates(gaps, dates=not pd.api.types.is_numeric_dtype(column)):
        if lattice.holds(gaps).all():
            steps = lattice.steps(gaps)
            common = int(np.gcd.reduce(steps.astype(np.int64)))
            if np.median(steps) <= MOST_STEPS * common:
                return Lattice(lattice.step * common, lattice.slack)
    return None
