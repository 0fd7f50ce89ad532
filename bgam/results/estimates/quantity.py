"""Lazy recipes for draws over rows, and the ways of combining them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.progress import in_threads, tracked
from bgam.results.estimates.linear_forms import Along, Draws, Linear, compact

CHUNK = 2**20  # Numbers held at once in one array of rows by draws.
LINEAR_ROWS = 2**13  # Rows of the design held at once.
THREADED_FROM = 32  # Chunks.
KEPT = 8  # Chunks of a costly quantity that are not computed again.

type Transform = Callable[[Floats], Floats]


def chunks(rows: Ints, size: int) -> Iterator[Ints]:
    """Cut rows into pieces of at most `size`. A slow loop over them shows its progress."""
    size = max(size, 1)
    starts = range(0, len(rows), size)
    return (rows[start : start + size] for start in tracked(starts, len(starts)))


def block_rows(draws: int) -> int:
    """Return the rows in a block with a seed of its own, which `in_chunks` does not cut."""
    return int(np.clip(CHUNK // 8 // draws, 1, LINEAR_ROWS))


def in_chunks(work: Callable[[Ints], None], rows: Ints, draws: int) -> None:
    """Work through some rows, as many at a time as suit so many draws of each."""
    size = block_rows(draws)
    in_threads(work, list(chunks(rows, size * min(LINEAR_ROWS // size, 8))), THREADED_FROM)


def splits(along: Along) -> Iterator[tuple[Along, Along]]:
    """List the terms of Leibniz's rule: each way to share derivatives between two factors."""
    for sides in product((True, False), repeat=len(along)):
        yield (
            tuple(name for name, left in zip(along, sides, strict=True) if left),
            tuple(name for name, left in zip(along, sides, strict=True) if not left),
        )


class Quantity(ABC):
    """A function of the parameters at the rows of a layout, evaluated a chunk at a time."""

    @abstractmethod
    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Return a new array of the quantity or of a derivative, rows by draws."""

    @property
    def is_linear(self) -> bool:
        """Whether the quantity is a linear function of the coefficients."""
        return False

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Return that function, if `is_linear`."""
        raise NotImplementedError

    def monotone(self) -> tuple[Quantity, Transform | None] | None:
        """Return a linear quantity and the fixed increasing function, if any, that gives this."""
        return (self, None) if self.is_linear else None

    def distinct(self, rows: Ints) -> tuple[Quantity, Ints]:
        """Return the quantity without repeats, and the place of some rows in it (-1 if missing)."""
        return self, rows

    def derivative(self, along: Along) -> Quantity:
        """Return a derivative."""
        return Derivative(self, along)

    def collect(self, rows: Ints, draws: Draws) -> Floats:
        """Return `values` for any number of rows, with temporary arrays of bounded size."""
        values = np.empty((len(rows), draws.size))

        def fill(part: Ints) -> None:
            values[part] = self.values(rows[part], draws)

        in_chunks(fill, np.arange(len(rows)), draws.size)
        return values


@dataclass(frozen=True, eq=False)
class Gather(Quantity):
    """Rows of another quantity, in any order and with repeats; -1 stands for a missing row."""

    base: Quantity
    index: Ints

    @cached_property
    def is_linear(self) -> bool:
        """As the base's, unless every row is missing."""
        return self.base.is_linear and bool((self.index >= 0).any())

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Evaluate each distinct row once."""
        index = self.index[rows]
        present = index >= 0
        if len(index) and (np.diff(index, prepend=-1) > 0).all():
            return self.base.values(index, draws, along)
        values = np.full((len(rows), draws.size), np.nan)
        if present.any():
            used, inverse = np.unique(index[present], return_inverse=True)
            values[present] = self.base.values(used, draws, along)[inverse]
        return values

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Give a missing row a NaN offset."""
        index = self.index[rows]
        form = self.base.linear(np.maximum(index, 0), along)
        return replace(form, offset=np.where(index < 0, np.nan, form.offset))

    def monotone(self) -> tuple[Quantity, Transform | None] | None:
        """Take the same rows of the base's."""
        found = self.base.monotone() if (self.index >= 0).any() else None
        return found and (Gather(found[0], self.index), found[1])

    def distinct(self, rows: Ints) -> tuple[Quantity, Ints]:
        """Return the base."""
        return self.base, self.index[rows]

    def derivative(self, along: Along) -> Quantity:
        """Differentiate the base, so that repeats still cost nothing."""
        return Gather(self.base.derivative(along), self.index)


@dataclass(frozen=True, eq=False)
class Kept(Quantity):
    """A costly quantity, whose first few chunks of rows are computed only once."""

    base: Quantity
    _rows: dict[tuple, Floats] = field(default_factory=dict, init=False, repr=False)

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Evaluate the rows that are new."""
        found: dict = {row: self._rows.get((row, draws.key, along)) for row in rows.tolist()}
        if new := [row for row, own in found.items() if own is None]:
            found |= zip(new, self.base.values(np.array(new), draws, along), strict=True)
            if (len(self._rows) + len(new)) * draws.posterior.size <= KEPT * CHUNK:
                self._rows.update({(row, draws.key, along): found[row] for row in new})
        return np.array([found[row] for row in rows.tolist()]).reshape(len(rows), draws.size)


@dataclass(frozen=True, eq=False)
class Interleave(Quantity):
    """The first row of each of several quantities, then the second of each, and so on."""

    parts: Sequence[Quantity]

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Ask each part for its rows."""
        within, which = np.divmod(rows, len(self.parts))
        values = np.empty((len(rows), draws.size))
        for part in np.unique(which):
            values[which == part] = self.parts[part].values(within[which == part], draws, along)
        return values


@dataclass(frozen=True, eq=False)
class WeightedSum(Quantity):
    """Weighted sums of the rows of another quantity: averages, differences and areas."""

    base: Quantity
    weights: sparse.csr_array

    @classmethod
    def of(cls, base: Quantity, targets: Ints, sources: Ints, weights: Floats) -> WeightedSum:
        """Build the sums in which each source row adds to a target row with a weight."""
        order = np.argsort(targets, kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(targets))])
        return cls(base, sparse.csr_array((weights[order], sources[order], starts)))

    @property
    def is_linear(self) -> bool:
        """As the base's."""
        return self.base.is_linear

    def _pieces(self, rows: Ints, size: int) -> Iterator[tuple[Ints, sparse.csr_array]]:
        used, weights = compact(self.weights[rows])
        if len(used) <= size:
            yield used, weights
            return
        columns = weights.tocsc()
        for part in chunks(np.arange(len(used)), size):
            yield used[part], columns[:, part[0] : part[-1] + 1].tocsr()

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Add up the base a chunk at a time."""
        if self.is_linear:
            return self.linear(rows, along).apply(draws)
        total = np.zeros((len(rows), draws.size))
        for used, weights in self._pieces(rows, min(CHUNK // draws.size, LINEAR_ROWS) or 1):
            touched = np.flatnonzero(np.diff(weights.indptr))
            total[touched] += weights[touched] @ self.base.values(used, draws, along)
        return total

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Combine the base's rows of the design."""
        forms = (
            self.base.linear(used, along).mixed(weights)
            for used, weights in self._pieces(rows, LINEAR_ROWS)
        )
        return sum(forms, start=next(forms))


@dataclass(frozen=True, eq=False)
class Shifted(Quantity):
    """Another quantity plus a constant for each row."""

    base: Quantity
    shifts: Floats

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Add the constants, which no derivative sees."""
        return self.base.values(rows, draws, along) + (0.0 if along else self.shifts[rows, None])


@dataclass(frozen=True, eq=False)
class Integral(Quantity):
    """The running integral of a quantity along a column, and that quantity at the same rows."""

    sums: Quantity
    integrand: Quantity
    name: str

    @property
    def is_linear(self) -> bool:
        """As the integrand's."""
        return self.integrand.is_linear

    def _part(self, along: Along) -> tuple[Quantity, Along]:
        if self.name not in along:
            return self.sums, along
        place = along.index(self.name)
        return self.integrand, along[:place] + along[place + 1 :]

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Let a derivative along the column undo the integral."""
        part, along = self._part(along)
        return part.values(rows, draws, along)

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Likewise."""
        part, along = self._part(along)
        return part.linear(rows, along)


@dataclass(frozen=True, eq=False)
class Derivative(Quantity):
    """A derivative of another quantity."""

    base: Quantity
    along: Along

    @property
    def is_linear(self) -> bool:
        """As the base's."""
        return self.base.is_linear

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Pass the derivative down to the basis."""
        return self.base.values(rows, draws, tuple(sorted(self.along + along)))

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Pass the derivative down to the basis."""
        return self.base.linear(rows, tuple(sorted(self.along + along)))


def kept(quantity: Quantity) -> Quantity:
    """Keep the draws of a sum over many rows, unless it is linear and so costs nothing."""
    return quantity if quantity.is_linear else Kept(quantity)
