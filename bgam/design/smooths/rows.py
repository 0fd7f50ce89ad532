"""What a smooth is learned from: its rows' covariates, or all their entries if it is a sum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.bases.context import distinct_rows
from bgam.bases.deviations import Deviations
from bgam.design.data.covariate import Entries, Factor, Numeric, covariate_values
from bgam.design.data.table import Table
from bgam.design.smooths.block import Block
from bgam.design.smooths.sites import Sites
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.frequencies import Frequencies

# A sum is centred over about so many of its sites, and compared with so many values of them.
_MOST_SITES, _MOST_REFERENCES = 50_000, 200


class Rows:
    """The rows of the smooths that share a basis, one after the other.

    Attributes
    ----------
    x, frequencies
        The points that the basis is learned from.
    multiplier
        What a numeric ``by`` multiplies the constant function by, in each row.
    """

    def __init__(self, members: Sequence[SmoothRequest], table: Table, own: Frequencies) -> None:
        parts = [covariate_values(request.covariates, table) for request in members]
        self.x = parts[0] if len(parts) == 1 else np.concatenate(parts)
        self.frequencies = own.repeated(len(members))
        found = [each.by.values(table) for each in members if isinstance(each.by, Numeric)]
        self.multiplier = np.concatenate(found) if found else None

    @property
    def is_empty(self) -> bool:
        """Whether ``by`` is zero throughout."""
        return self.multiplier is not None and not self.multiplier.any()

    @property
    def holds_constant(self) -> bool:
        """Whether adding a constant to the smooth moves every row alike."""
        return self.multiplier is None or np.ptp(self.multiplier) == 0

    def some(self) -> tuple[Floats, Frequencies]:
        """Return the points over which the smooth is centred."""
        return self.x, self.frequencies

    def finish(self, block: Block, values: Floats, point: Floats | None) -> tuple[Block, Floats]:
        """Take a block, with its values at `some` points and any ``pc``, to its rows' values."""
        return block, values if self.multiplier is None else values * self.multiplier[:, None]

    def gram(self, block: Block, values: Floats) -> Floats:
        """Return the mean products of the columns, by which the penalties are scaled."""
        return self.frequencies.products(values)


class SummedRows(Rows):
    """The same, where each row adds up the smooth over its entries."""

    def __init__(self, members: Sequence[SmoothRequest], table: Table, own: Frequencies) -> None:
        self.sites = [Sites.of(*each.read(), table, own.counts) for each in members]
        self.x = np.concatenate([sites.x for sites in self.sites])
        self.frequencies = Frequencies.of(np.concatenate([sites.counts for sites in self.sites]))
        self.multiplier = np.concatenate([sites.weights.sum(axis=1) for sites in self.sites])
        self._size = max(abs(sites.weights).sum(axis=1).max() for sites in self.sites)
        self._rows = own.repeated(len(members))
        found = [_indices(request, table) for request in members]
        self._indices = sorted(set.intersection(*found))

    @property
    def is_empty(self) -> bool:
        """Whether ``by`` is zero throughout."""
        return self._size == 0

    @property
    def holds_constant(self) -> bool:
        """Whether the rows of ``by`` have one sum, as shares and centred spectra do."""
        return bool(np.ptp(np.asarray(self.multiplier)) <= 1e-9 * self._size)

    def some(self) -> tuple[Floats, Frequencies]:
        """Thin very many sites, by their values and so whatever the order of the rows."""
        kept = pd.util.hash_array(self.x.sum(axis=1)) % (len(self.x) // _MOST_SITES + 1) == 0
        return self.x[kept], Frequencies.of(self.frequencies.shares(len(self.x))[kept] * len(kept))

    def finish(self, block: Block, values: Floats, point: Floats | None) -> tuple[Block, Floats]:
        """Add up the rows, once the functions that only move them all alike are taken out."""
        if self._indices:
            others = [axis for axis in range(self.x.shape[1]) if axis not in self._indices]
            x, shares = (
                self._references(others) if point is None else (point[:, others], np.ones(1))
            )
            block = replace(block, basis=Deviations(block.basis, tuple(others), x, shares))
        evaluate = partial(block.basis.evaluate, orders=(0,) * self.x.shape[1])
        return block, np.concatenate(
            [each.total(evaluate) for each in self.sites]
        ) @ block.transform

    def gram(self, block: Block, values: Floats) -> Floats:
        """Measure what the columns add to a constant and to the unpenalised functions.

        Entries are often far from zero and much alike, so that the sums hardly show the rest.
        """
        own = self._rows.weighted(values - self._rows.mean(values))
        left, sizes, _ = np.linalg.svd(own @ block.null, full_matrices=False)
        free = left[:, sizes > 1e-8 * np.linalg.norm(own)]
        rest = own - free @ (free.T @ own)
        # The floor keeps rounding from passing for a part that the rows cannot see.
        floor = 1e-13 * np.vdot(own, own) * np.eye(block.width)
        return (rest.T @ rest + floor) / self._rows.total(len(values))

    def _references(self, axes: list[int]) -> tuple[Floats, Floats]:
        x, shares = distinct_rows(self.x[:, axes], self.frequencies.shares(len(self.x)))
        if len(x) <= _MOST_REFERENCES:
            return x, shares
        levels = (np.arange(_MOST_REFERENCES) + 0.5) / _MOST_REFERENCES
        return x[np.searchsorted(shares.cumsum(), levels)], np.full(len(levels), 1 / len(levels))


def _indices(request: SmoothRequest, table: Table) -> set[int]:
    """Find the covariates, such as a lag, whose own functions add up to the same in every row."""
    covariates, by = request.read()
    if request.grouping or any(isinstance(each, Factor) for each in covariates):
        return set()
    if isinstance(by, Numeric) or (isinstance(by, Entries) and by.shared(table) is None):
        return set()
    found = {
        axis
        for axis, each in enumerate(covariates)
        if isinstance(each, Entries) and each.shared(table) is not None
    }
    if len(found) == len(covariates):
        raise request.refuse(
            "every row has the same entries, so the sum is a constant. Weight them by a matrix "
            f"that varies, as in s({covariates[0].label}, by=x)."
        )
    return found


def rows_of(members: Sequence[SmoothRequest], table: Table, frequencies: Frequencies) -> Rows:
    """Gather the rows of the smooths that share a basis."""
    summed = any(request.matrices for request in members)
    return (SummedRows if summed else Rows)(members, table, frequencies)
