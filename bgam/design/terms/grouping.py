"""The factor, or combination of factors, whose levels a random effect belongs to."""

from dataclasses import dataclass

import numpy as np

from bgam.arrays import Ints
from bgam.design.data.covariate import Factor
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
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.columns))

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
