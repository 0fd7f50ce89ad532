"""The functions of several bases of the same covariates, side by side."""

from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Functions


@dataclass(frozen=True, eq=False)
class Stacked(Functions):
    """A space that holds every curve of each of its parts."""

    parts: tuple[Functions, ...]

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate each part."""
        return np.hstack([part.evaluate(x, orders) for part in self.parts])

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """The functions are as smooth as the roughest part."""
        return all(part.differentiable(orders) for part in self.parts)

    def periods(self) -> dict[int, float]:
        """The functions repeat where the parts all do, with one period."""
        first, *others = (part.periods() for part in self.parts)
        return {j: p for j, p in first.items() if all(other.get(j) == p for other in others)}

    def combine(self, matrix: Floats) -> Functions:
        """Return the combinations, which for the identity are these functions."""
        same = matrix.shape[0] == matrix.shape[1] and (matrix == np.eye(len(matrix))).all()
        return self if same else super().combine(matrix)
