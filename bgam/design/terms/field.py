"""The effects of a large map, one for each region, whose prior precision stays sparse."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.solvers.choice import Constraints, Inverter
from bgam.solvers.pattern import Pattern


@dataclass(frozen=True, eq=False)
class Field:
    """Effects with the prior precision ``precision / tau**2``, within some constraints.

    Attributes
    ----------
    precision
        A multiple of the neighbours' Laplacian, so it is singular along each island's level.
    constraints, pins
        For each island, an orthonormal column to which the effects are orthogonal, and a region.
    log_det
        Of `precision` within the constraints.
    """

    precision: sparse.csr_array
    constraints: Floats
    pins: Ints
    log_det: float

    @classmethod
    def scaled(cls, penalty: sparse.csr_array, held: Constraints, shares: Floats) -> Field:
        """Give effects a prior mean square of 1, over regions with these `shares` of the rows."""
        upper = sparse.triu(penalty, format="coo")
        pattern = Pattern([(len(shares), 1)], [upper.coords])
        inverse = Inverter(pattern, held)(pattern.entries_of(upper))
        variance = float(shares @ inverse.covariances(pattern.diagonal))
        variance = variance if variance > 1e-12 else 1.0
        log_det = inverse.log_det + (len(shares) - len(held.pins)) * np.log(variance)
        return cls(penalty * variance, held.columns, held.pins, float(log_det))

    @property
    def size(self) -> int:
        """The number of regions."""
        return len(self.constraints)

    @property
    def rank(self) -> int:
        """The number of effects that the constraints leave free."""
        return self.size - len(self.pins)

    @property
    def root(self) -> sparse.csr_array:
        """A root of `precision`, with a column for each pair of neighbours."""
        pairs = sparse.triu(self.precision, 1, format="coo")
        values = np.sqrt(-pairs.data) * np.array([[1.0], [-1.0]])
        places = np.concatenate(pairs.coords), np.tile(np.arange(pairs.nnz), 2)
        return sparse.csr_array((values.ravel(), places), (self.size, pairs.nnz))


def constraints_of(fields: list[tuple[Field, Ints]], size: int) -> Constraints | None:
    """Gather the constraints of some fields, given where each is among `size` coordinates."""
    columns = [np.zeros((size, len(field.pins))) for field, _ in fields]
    for own, (field, index) in zip(columns, fields, strict=True):
        own[index] = field.constraints
    pins = [index[field.pins] for field, index in fields]
    return Constraints(np.hstack(columns), np.concatenate(pins)) if fields else None


class SparseColumns(sparse.csr_array):
    """A field's values. NumPy's functions take them as a dense array, if that fits in memory."""

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        rows, regions = self.shape
        what = f"This calculation, on {rows:,} rows by {regions:,} regions,"
        limits.check_memory(64 * rows * regions, what, "Use fewer rows or a coarser map.")
        return self.toarray()
