"""Where a sparse symmetric matrix has entries, and what is asked of its inverse."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints

# Dense work is done on about this many numbers at once.
BATCH = 2_000_000
# The share of its right side that an iteration usually leaves unsolved.
SOLVED = 1e-6


def block_times(left: Floats, right: Floats) -> Floats:
    """Multiply stacks of matrices. For 1 by 1 blocks, as a random intercept has, that is quick."""
    return left * right if left.shape[-1] == 1 else left @ right


def block_diagonal(stacks: list[Floats]) -> sparse.csr_array:
    """Put the square matrices of some stacks along a diagonal."""
    widths = np.concatenate([np.full(len(s) * s.shape[1], s.shape[1], np.int32) for s in stacks])
    starts, columns, size = np.append(np.int32(0), widths.cumsum(dtype=np.int32)), [], 0
    for stack in stacks:
        own = size + np.arange(len(stack) * stack.shape[1], dtype=np.int32)
        columns.append(
            np.broadcast_to(own.reshape(len(stack), 1, stack.shape[1]), stack.shape).ravel()
        )
        size += len(own)
    entries = np.concatenate([stack.ravel() for stack in stacks])
    return sparse.csr_array((entries, np.concatenate(columns), starts), (size, size))


class Pattern:
    """The upper triangle of a matrix, row by row. A matrix is then a vector of its entries.

    Parameters
    ----------
    shapes
        The coordinates come in groups, of so many levels with so many coordinates each. Those of
        one level are always linked.
    links
        Pairs of arrays of further coordinates that are linked: all those of two levels, or none.
    """

    def __init__(
        self, shapes: Sequence[tuple[int, int]], links: Sequence[tuple[Ints, Ints]]
    ) -> None:
        self.shapes, self.size = tuple(shapes), 0
        self.groups: list[Ints] = []
        for levels, width in shapes:
            self.groups.append(self.size + np.arange(levels * width).reshape(levels, width))
            self.size += levels * width
        pairs = [*((g[:, :, None], g[:, None]) for g in self.groups), *links]
        keys = np.sort(np.concatenate([self._keys(*pair).ravel() for pair in pairs]))
        self.keys = keys[np.append(True, keys[1:] > keys[:-1])]
        self.rows, self.columns = np.divmod(self.keys, self.size)
        self.diagonal = np.flatnonzero(self.rows == self.columns)
        starts = np.append(self.diagonal, len(self.keys))
        self._layout = self.columns.astype(np.int32), starts.astype(np.int32)

    def _keys(self, one: Ints, other: Ints) -> Ints:
        return np.minimum(one, other).astype(np.int64) * self.size + np.maximum(one, other)

    def find(self, one: Ints, other: Ints) -> Ints:
        """Return where the entries of some linked coordinates are."""
        return np.searchsorted(self.keys, self._keys(one, other))

    @cached_property
    def blocks(self) -> list[Ints]:
        """For each group, where each level's own block is: levels by width by width."""
        return [self.find(g[:, :, None], g[:, None]) for g in self.groups]

    def entries_of(self, upper: sparse.coo_array) -> Floats:
        """Return the entries of a matrix with this pattern, from its upper triangle."""
        return np.bincount(self.find(*upper.coords), upper.data, len(self.keys)).astype(float)

    def upper(self, entries: Floats) -> sparse.csr_array:
        """Return the upper triangle."""
        return sparse.csr_array((entries, *self._layout), (self.size,) * 2)

    def whole(self, entries: Floats) -> sparse.csr_array:
        """Return the matrix, without any entries that are zero."""
        upper = self.upper(np.where(self.rows == self.columns, entries / 2, entries))
        return upper + upper.T

    def times(self, entries: Floats, right: Floats) -> Floats:
        """Multiply a vector or columns by the matrix."""
        upper = self.upper(entries)
        return upper @ right + upper.T @ right - (entries[self.diagonal] * right.T).T


class Inverse(ABC):
    """The inverse of a positive-definite matrix with some `pattern`.

    Attributes
    ----------
    probes
        How many fixed random vectors its determinant and covariances rest on; 0 if they are exact.
    steps
        How many each of those takes, once that is known.
    """

    pattern: Pattern
    probes = steps = 0

    @property
    @abstractmethod
    def log_det(self) -> float:
        """Of the matrix."""

    @abstractmethod
    def solve(self, right: Floats, start: Floats | None = None, share: float = SOLVED) -> Floats:
        """Solve for the columns of a matrix. An iteration goes from `start` to within `share`."""

    @abstractmethod
    def covariances(self, places: Ints) -> Floats:
        """Return the inverse's entries at some places of the pattern."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Return independent normal columns whose covariance is the inverse."""

    def variances(self, matrix: sparse.csr_array) -> Floats:
        """Return the variance of each row of a matrix times such a column."""
        variances, step = np.empty(matrix.shape[0]), BATCH // self.pattern.size + 1
        for start in range(0, len(variances), step):
            columns = matrix[start : start + step].T.toarray(order="C")
            variances[start : start + step] = np.einsum("ij,ij->j", columns, self.solve(columns))
        return variances

    def scatter(self, places: Ints) -> Floats:
        """Return, as columns, the part of `covariances` that is a mean over the probes."""
        return np.zeros((len(places), 1))
