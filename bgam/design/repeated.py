"""A matrix whose rows recur, kept once each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Repeated:
    """``distinct[rows]``, which NumPy writes out only where it is needed whole."""

    distinct: Floats
    rows: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Ints) -> Repeated:
        return Repeated(self.distinct, self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.distinct.take(self.rows, axis=0), dtype)

    def __matmul__(self, other: Floats) -> Floats:
        if len(self.rows) < len(self.distinct):
            return np.asarray(self) @ other
        return (self.distinct @ other).take(self.rows, axis=0)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows by columns."""
        return len(self.rows), self.distinct.shape[1]

    @property
    def T(self) -> Floats:
        """The transpose, written out."""
        return np.asarray(self).T
