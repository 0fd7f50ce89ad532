"""Sort rows into series, and each series by time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.errors import BgamError, listing

type Group = str | tuple[str, ...] | None


def group_columns(group: Group) -> tuple[str, ...]:
    """Return the columns that a ``group=`` argument names."""
    return (group,) if isinstance(group, str) else group or ()


@dataclass(frozen=True, eq=False)
class Timeline:
    """Where each row stands in its series.

    Attributes
    ----------
    codes
        The series of each row, in the data's order.
    order
        The rows, series after series and by time within each.
    times
        The times of the rows in `order`.
    """

    codes: Ints
    order: Ints
    times: Floats

    @classmethod
    def of(cls, codes: Ints, times: Floats) -> Timeline:
        """Sort rows, given the series and the time of each."""
        order = np.lexsort((times, codes))
        return cls(codes, order, np.asarray(times, float)[order])

    @cached_property
    def first(self) -> Bools:
        """Whether each sorted row begins a series."""
        return np.diff(self.codes[self.order], prepend=-1) != 0

    @cached_property
    def bounds(self) -> Ints:
        """Where each series begins among the sorted rows, and then the number of rows."""
        return np.append(np.flatnonzero(self.first), len(self.order))

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows of each series."""
        return np.diff(self.bounds)

    @cached_property
    def gaps(self) -> Floats:
        """The time from the row before, for each sorted row; infinite where a series begins."""
        return np.where(self.first, np.inf, np.diff(self.times, prepend=0.0))

    def take(self, rows: Bools) -> Timeline:
        """Keep some of the rows."""
        times = np.empty_like(self.times)
        times[self.order] = self.times
        return Timeline.of(self.codes[rows], times[rows])


def series_codes(data: pd.DataFrame, group: Group) -> Ints:
    """Number the series, in the order in which they first appear."""
    codes = np.zeros(len(data), np.int64)
    for column in group_columns(group):
        own, labels = pd.factorize(data[column])
        if (own < 0).any():
            raise _missing(data, column, own < 0)
        codes = pd.factorize(codes * len(labels) + own)[0]
    return codes


def arrange(data: pd.DataFrame, group: Group, column: str | None, times: Floats | None) -> Timeline:
    """Place the rows of a data frame, whose time `column` has been read as `times`."""
    assert times is not None
    if np.isnan(times).any():
        raise _missing(data, column, np.isnan(times))
    return Timeline.of(series_codes(data, group), times)


def name_series(data: pd.DataFrame, group: Group, row: int) -> str:
    """Name the series of the row at some position, for a message."""
    parts = [f"{column}={str(data[column].iloc[row])!r}" for column in group_columns(group)]
    return "the series " + ", ".join(parts) if parts else "the one series (group=None)"


def refuse_repeats(
    timeline: Timeline, data: pd.DataFrame, group: Group, column: str | None, remedy: str
) -> None:
    """Raise if a series has two rows at one time."""
    repeats = np.flatnonzero(timeline.gaps == 0)
    if len(repeats):
        rows = timeline.order[[repeats[0] - 1, repeats[0]]]
        others = f", and {len(repeats) - 1} more rows repeat a time" if len(repeats) > 1 else ""
        raise BgamError(
            f"The time {column}={data[column].iloc[rows[0]]} is repeated in "
            f"{name_series(data, group, rows[0])} (rows {listing(data.index[rows])}){others}. "
            f"Check that group= names every column that tells the series apart, or {remedy}."
        )


def refuse_single_rows(timeline: Timeline, group: Group) -> None:
    """Raise if there are no two times in any series, so no correlation to estimate."""
    if not (timeline.gaps[~timeline.first] > 0).any():
        raise BgamError(
            f"With group={group!r}, no series has rows at two different times, so there is no "
            "correlation to estimate. group= should name the subject, not the row."
        )


def _missing(data: pd.DataFrame, column: str | None, rows: Bools) -> BgamError:
    return BgamError(
        f"The correlation needs {column!r}, which is missing in rows {listing(data.index[rows])}. "
        "Fill it in or drop those rows."
    )
