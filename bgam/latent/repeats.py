"""The design at a hazard's nodes, where most columns are the same at all the nodes of a row.

Products take those columns once for each row, and only the others for each node.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.design.repeated import Repeated

# Nodes are taken this many at a time, which stay in the processor's cache.
CHUNK = 8192


@dataclass(frozen=True, eq=False)
class PartlyRepeated:
    """``still[rows] @ of_still + moving @ of_moving``, where `rows` counts up from zero."""

    still: Floats
    rows: Ints
    moving: Floats
    of_still: Floats
    of_moving: Floats

    __array_ufunc__ = None  # So an array on the left leaves the product to `__rmatmul__`.

    @classmethod
    def of(cls, parts: Sequence[Any], transform: Floats) -> PartlyRepeated | None:
        """Return ``hstack(parts) @ transform``, or None if no part is repeated."""
        repeated = [part for part in parts if isinstance(part, Repeated)]
        if not repeated:
            return None
        rows = repeated[0].rows
        own = np.repeat([isinstance(p, Repeated) for p in parts], [p.shape[1] for p in parts])
        still = np.hstack([part.distinct[rows[0] : rows[-1] + 1] for part in repeated])
        rest = [part for part in parts if not isinstance(part, Repeated)]
        moving = rest[0] if len(rest) == 1 else np.hstack([np.empty((len(rows), 0)), *rest])
        return cls(still, rows - rows[0], moving, transform[own], transform[~own])

    @property
    def shape(self) -> tuple[int, int]:
        """Nodes by columns."""
        return len(self.rows), self.of_still.shape[1]

    @property
    def T(self) -> Any:
        """The transpose."""
        return _Transposed(self)

    def take(self, nodes: slice) -> PartlyRepeated:
        """Return a view of some nodes."""
        rows = self.rows[nodes]
        still = self.still[rows[0] : rows[-1] + 1]
        return replace(self, still=still, rows=rows - rows[0], moving=self.moving[nodes])

    def __getitem__(self, nodes: slice) -> Floats:
        return self.take(nodes) @ np.eye(self.shape[1])

    @cached_property
    def _starts(self) -> Ints:
        return np.searchsorted(self.rows, np.arange(len(self.still) + 1))

    def _summing(self, weights: Floats) -> sparse.csr_array:
        """Return the matrix that adds up each row's nodes, with weights."""
        arrays = weights, np.arange(len(weights)), self._starts
        return sparse.csr_array(arrays, (len(self.still), len(weights)))

    def __matmul__(self, other: Floats) -> Floats:
        values = (self.still @ (self.of_still @ other)).take(self.rows, axis=0)
        values += self.moving @ (self.of_moving @ other)
        return values

    def __rmatmul__(self, other: Any) -> Floats:
        if sparse.issparse(other):
            by_row = other @ self._summing(np.ones(len(self.rows))).T
        else:
            by_row = np.add.reduceat(other, self._starts[:-1], axis=-1)
        return by_row @ self.still @ self.of_still + other @ self.moving @ self.of_moving

    def blocks(self, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's weight, the cross-products of the two parts, and the two's mixing."""
        summing = self._summing(np.ascontiguousarray(weights))
        cross = self.still.T @ (summing @ self.moving)
        totals = np.add.reduceat(weights, self._starts[:-1])
        return totals, cross, np.vstack([self.of_still, self.of_moving])

    def squares(self, root: Floats) -> Floats:
        """Return the squared length of each node's row of ``self @ root``."""
        still, moving = self.of_still @ root, self.of_moving @ root
        own, cross, inner = still @ still.T, 2 * still @ moving.T, moving @ moving.T
        total = np.empty(len(self.rows))
        for start in range(0, len(total), CHUNK):
            part = self.take(nodes := slice(start, start + CHUNK))
            mixed = (part.still @ cross).take(part.rows, axis=0)
            mixed += part.moving @ inner
            np.einsum("ij,ij->i", mixed, part.moving, out=total[nodes])
            total[nodes] += np.einsum("ij,ij->i", part.still @ own, part.still)[part.rows]
        return total


@dataclass(frozen=True, eq=False)
class _Transposed:
    matrix: PartlyRepeated

    def __matmul__(self, other: Floats) -> Floats:
        return (other.T @ self.matrix).T
