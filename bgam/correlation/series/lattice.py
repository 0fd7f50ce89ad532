"""Find the regular step on which times lie, for the structures that count lags."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.correlation.series.timeline import Timeline

# The mean calendar month in days, and how far a run of real months can stray from it.
MONTH, MONTH_SLACK = 365.25 / 12, 3.1
# A day is an hour off when the clocks change.
DAY_SLACK = 1.01 / 24
# The share of a step by which rounded times, such as years to three decimals, may be off.
ROUNDING = 0.02
# Any times lie on a fine enough lattice; it only counts if a typical gap is at most this long.
MOST_STEPS = 20
# Up to this share of gaps, or the two around one row, are too few to set the step for the rest.
STRAYS = 0.05


@dataclass(frozen=True)
class Lattice:
    """A step, and how far a gap may be from a whole number of steps, in the units of time.

    Those are days for dates. `unit` is the word for them in messages, and empty for plain numbers.
    """

    step: float
    slack: float
    unit: str

    def steps(self, gaps: Floats) -> Floats:
        """Round gaps to whole steps."""
        return np.rint(gaps / self.step)

    def __str__(self) -> str:
        count = self.step / MONTH if self.unit == "calendar month" else self.step
        shown = f"{count:.6g}"
        return f"{shown} {self.unit}{'s' * (shown != '1')}" if self.unit else shown

    def holds(self, gaps: Floats) -> Bools:
        """Say which gaps are one or more whole steps."""
        steps = self.steps(gaps)
        return (steps >= 1) & (np.abs(gaps - steps * self.step) <= self.slack)


def _candidates(gaps: Floats, dates: bool) -> Iterator[Lattice]:
    smallest, unit = float(gaps.min()), "day" if dates else ""
    if dates:
        # Every four weeks is not every month.
        if (gaps % smallest).any() or smallest not in (28.0, 29.0):
            yield Lattice(MONTH, MONTH_SLACK, "calendar month")
        yield Lattice(1.0, DAY_SLACK, unit)
    yield Lattice(1.0, 1e-9, unit)
    for parts in range(1, 6):
        step = float(gaps.sum() / np.rint(gaps * parts / smallest).sum())
        yield Lattice(step, ROUNDING * step, unit)


def find_lattice(gaps: Floats, column: pd.Series) -> Lattice | None:
    """Return the longest step that divides all the positive `gaps`, if there is a useful one.

    If their `column` holds dates they are in days, and the step may be some calendar months.
    """
    for lattice in _candidates(gaps, dates=not pd.api.types.is_numeric_dtype(column)):
        steps = lattice.steps(gaps)
        # Every float beyond 2**53 is a whole number, which says nothing about a step.
        if lattice.holds(gaps).all() and steps.max() < 2.0**53:
            common = int(np.gcd.reduce(steps.astype(np.int64)))
            if np.median(steps) <= MOST_STEPS * common:
                return replace(lattice, step=lattice.step * common)
    return None


def find_strays(timeline: Timeline, column: pd.Series) -> tuple[Lattice, Ints] | None:
    """Find a step that all but a few gaps keep to, and the sorted rows that end those few."""
    rows = np.flatnonzero(~timeline.first)
    if len(rows) < 10:
        return None
    gaps, few = timeline.gaps[rows], max(STRAYS * len(rows), 2)
    # Gaps that differ only by rounding count as one length.
    lengths = pd.factorize(np.rint(np.log(gaps) / ROUNDING))[0]
    common = np.bincount(lengths)[lengths] > few
    if common.all() or not common.any() or (usual := find_lattice(gaps[common], column)) is None:
        return None
    if (overall := find_lattice(gaps, column)) and overall.step > 0.75 * usual.step:
        return None
    off = rows[~usual.holds(gaps)]
    # An odd gap that most series have is part of the schedule, as week 1 is in 0, 1, 2, 4, 6.
    planned = len(np.unique(timeline.codes[timeline.order[off]])) > max(len(timeline.sizes) / 2, 2)
    return (usual, off) if 0 < len(off) <= few and not planned else None
