"""The factor, or combination of factors, whose levels a random effect belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import Factor, columns_read
from bgam.design.data.expression import cross
from bgam.design.data.table import Labels, Table


@dataclass(frozen=True, eq=False)
class Grouping:
    """Subjects, or any other groups. Without `factors`, all rows form one group."""

    label: str
    factors: tuple[Factor, ...]
    levels: tuple[str, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_read(self.factors)

    def labels(self, table: Table) -> Labels:
        """Give each row's label, whether or not it is among the levels."""
        if not self.factors:
            return Labels(np.zeros(len(table), dtype=np.int64), ("all",))
        return cross([factor.labels(table) for factor in self.factors])

    def codes(self, table: Table) -> Ints:
        """Give each row's position in `levels`; -1 for a label that the model has not seen."""
        return self.labels(table).recode(self.levels)

    def distinct(self, table: Table) -> Ints:
        """Number the table's own labels from 0, seen or not."""
        return np.unique(self.labels(table).codes, return_inverse=True)[1]


def level_columns(codes: Ints, width: int) -> Ints:
    """Return where each row's `width` coefficients are, if they are stored level after level."""
    return codes[:, None].astype(np.int64) * width + np.arange(width)


def sparse_rows(values: Floats, columns: Ints, size: int, transposed: bool = False) -> Any:
    """Place each row's values in its own few of `size` columns."""
    rows, width = values.shape
    entries = values.ravel(), columns.ravel(), np.arange(rows + 1) * width
    if transposed:
        return sparse.csc_array(entries, shape=(size, rows))
    return sparse.csr_array(entries, shape=(rows, size))


def by_level(values: Floats, codes: Ints, levels: int) -> sparse.csr_array:
    """Give each level its own copy of some columns, which is zero in the other levels' rows."""
    return sparse_rows(values, level_columns(codes, values.shape[1]), levels * values.shape[1])
