"""Products of functions of different covariates."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Functions


@dataclass(frozen=True, eq=False)
class TensorProduct(Functions):
    """Every product of one function from each margin, the last margin running fastest.

    `dimensions` says how many consecutive covariates each margin takes.
    """

    margins: tuple[Functions, ...]
    dimensions: tuple[int, ...]

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """Each margin must have its part of the derivative."""
        return all(margin.differentiable(orders[own]) for margin, own in self._parts())

    def periods(self) -> dict[int, float]:
        """Gather the margins' periodic covariates."""
        return {
            own.start + axis: period
            for margin, own in self._parts()
            for axis, period in margin.periods().items()
        }

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Multiply the margins' values, row by row."""
        values = np.ones((len(x), 1))
        for margin, own in self._parts():
            factor = margin.evaluate(x[:, own], orders[own])
            width = values.shape[1] * factor.shape[1]
            values = np.einsum("ni,nj->nij", values, factor).reshape(len(x), width)
        return values

    def _parts(self) -> Iterator[tuple[Functions, slice]]:
        """Pair each margin with the positions of its covariates."""
        return zip(self.margins, spans(self.dimensions), strict=True)


def spans(sizes: Iterable[int]) -> list[slice]:
    """Give the places of consecutive runs of these sizes."""
    ends = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]
