"""Functions less their average over some of their covariates."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Functions, row_chunks


@dataclass(frozen=True, eq=False)
class Deviations(Functions):
    """At each value of the other covariates, they average zero over `points` of the `axes`."""

    inner: Functions
    axes: tuple[int, ...]
    points: Floats
    shares: Floats

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the inner functions, and their average once for each value of the others."""
        values, axes = self.inner.evaluate(x, orders), list(self.axes)
        if any(orders[axis] for axis in axes):
            return values
        others = np.delete(x, axes, axis=1)
        keys = others[:, 0] if others.shape[1] == 1 else others
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True, axis=0)
        means = np.empty((len(first), values.shape[1]))
        for rows in row_chunks(len(first), len(self.points)):
            grid = np.repeat(x[first[rows], None], len(self.points), axis=1)
            grid[:, :, axes] = self.points
            found = self.inner.evaluate(grid.reshape(-1, x.shape[1]), orders)
            means[rows] = self.shares @ found.reshape(len(grid), len(self.points), -1)
        return values - means[inverse]

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """As the inner functions."""
        return self.inner.differentiable(orders)

    def periods(self) -> dict[int, float]:
        """As the inner functions."""
        return self.inner.periods()

    def combine(self, matrix: Floats) -> Deviations:
        """Fold the combination into the inner functions."""
        return replace(self, inner=self.inner.combine(matrix))
