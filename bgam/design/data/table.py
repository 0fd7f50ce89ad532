"""Rows of data, encoded as plain arrays."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints


class Labels(NamedTuple):
    """Each row's label, as a position in `names`; -1 where it is missing."""

    codes: Ints
    names: tuple[str, ...]

    def recode(self, levels: tuple[str, ...]) -> Ints:
        """Give each row's position in `levels`; -1 if its label is missing or not there."""
        if levels == self.names:
            return self.codes
        position = {level: i for i, level in enumerate(levels)}
        lookup = [*(position.get(name, -1) for name in self.names), -1]
        return np.array(lookup, dtype=np.int64)[self.codes]

    def present(self) -> tuple[str, ...]:
        """List the names that some row has, in order."""
        counts = np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]
        return tuple(self.names[i] for i in np.flatnonzero(counts))


@dataclass(frozen=True, eq=False)
class Table:
    """Encoded rows. A column that serves as a number and as a factor appears in both forms.

    Attributes
    ----------
    numbers
        Float columns; dates and durations are in days. A matrix covariate has two dimensions.
    missing
        The rows that lack a value in some column.
    index
        The user's row labels, for messages.
    dropped
        By column, the labels that the model lost with its incomplete rows, for messages.
    """

    numbers: dict[str, Floats]
    labels: dict[str, Labels]
    missing: Bools
    index: pd.Index
    dropped: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.missing)

    def take(self, rows: slice | Ints | Bools) -> Table:
        """Select rows by position."""
        return Table(
            {name: values[rows] for name, values in self.numbers.items()},
            {name: Labels(codes[rows], names) for name, (codes, names) in self.labels.items()},
            self.missing[rows],
            self.index[rows],
            self.dropped,
        )

    def unrolled(self, rows: Ints, entries: int, names: Collection[str]) -> Table:
        """Give some columns a row for each entry of some rows. Single values are repeated."""
        again = rows.repeat(entries)
        return Table(
            {
                name: values[rows].ravel() if values.ndim > 1 else values[again]
                for name, values in self.numbers.items()
                if name in names
            },
            {
                c: Labels(own.codes[again], own.names)
                for c, own in self.labels.items()
                if c in names
            },
            self.missing[again],
            self.index[again],
            self.dropped,
        )

    def extremes(self, names: Collection[str]) -> list[int]:
        """Find the rows that hold the least and the greatest value of each numeric column named."""
        found = (self.numbers[name] for name in names if name in self.numbers)
        return [int(at) // (x.size // len(x)) for x in found for at in (x.argmin(), x.argmax())]
