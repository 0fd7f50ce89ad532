"""Products of functions of different covariates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Functions


@dataclass(frozen=True, eq=False)
class Product(Functions):
    """Every product of one function from each margin, the last margin running fastest.

    `dimensions` says how many consecutive covariates each margin takes.
    """

    margins: tuple[Functions, ...]
    dimensions: tuple[int, ...]

    def periodic(self) -> tuple[int, ...]:
        """Gather the margins' periodic covariates."""
        return tuple(
            sum(self.dimensions[:index]) + axis
            for index, margin in enumerate(self.margins)
            for axis in margin.periodic()
        )

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Multiply the margins' values, row by row."""
        values, start = np.ones((len(x), 1)), 0
        for margin, dimension in zip(self.margins, self.dimensions, strict=True):
            own = slice(start, start + dimension)
            factor = margin.evaluate(x[:, own], orders[own])
            width = values.shape[1] * factor.shape[1]
            values = np.einsum("ni,nj->nij", values, factor).reshape(len(x), width)
            start += dimension
        return values
