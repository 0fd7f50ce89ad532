"""Functions of a factor."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Functions


@dataclass(frozen=True, eq=False)
class Lookup(Functions):
    """Functions given by a table with one row for each level; the covariate holds the codes."""

    table: Floats

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Look the rows up. A factor is never differentiated."""
        return self.table[x[:, 0].astype(np.int64)]

    def combine(self, matrix: Floats) -> Lookup:
        """Fold the combination into the table."""
        return Lookup(self.table @ matrix)
