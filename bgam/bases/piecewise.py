"""Piecewise polynomials: the form in which every spline of one covariate is evaluated."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bgam.arrays import Floats, Ints
from bgam.bases.basis import Functions, row_chunks

# Up to this many rows, setting up the sparse product does not pay, or else the look-up table.
_FEW_ROWS, _FEW_POINTS = 1000, 4000
_CELLS = 2**16


def wrap(x: Floats, lower: float, upper: float) -> Floats:
    """Move values by whole periods into a cycle. Those inside it stay exactly as they are."""
    outside = (x < lower) | (x > upper)
    return np.where(outside, lower + (x - lower) % (upper - lower), x) if outside.any() else x


@dataclass(frozen=True, eq=False)
class Edges:
    """Increasing values that cut the line into pieces."""

    values: Floats

    def locate(self, points: Floats) -> Ints:
        """Count the edges at or below each point, searching only in grid cells that hold one."""
        if len(points) <= _FEW_POINTS or len(self.values) < 2:
            return self.values.searchsorted(points, side="right")
        pieces = self._piece_of_cell.take(self._cells(points), mode="clip")
        unsure = np.flatnonzero(pieces < 0)
        pieces[unsure] = self.values.searchsorted(points[unsure], side="right")
        return pieces

    def _cells(self, points: Floats) -> Ints:
        with np.errstate(all="ignore"):  # A missing value may land in any cell.
            position = points - self.values[0]
            position *= _CELLS / (self.values[-1] - self.values[0])
            position += 1
            return position.clip(0, _CELLS + 2, out=position).astype(np.int64)

    @cached_property
    def _piece_of_cell(self) -> Ints:
        edges = np.bincount(self._cells(self.values), minlength=_CELLS + 3)
        return np.where(edges > 0, -1, edges.cumsum())


@dataclass(frozen=True, eq=False)
class Piecewise(Functions):
    """Functions that are polynomials between breaks and beyond them.

    Attributes
    ----------
    breaks
        Increasing.
    coefficients
        By piece, power and function. There is one more piece than breaks. The variable is the
        distance from the piece's left break (the first break, for the first piece) over `scale`.
    cyclic
        Whether the functions repeat beyond the outer breaks.
    """

    breaks: Floats
    coefficients: Floats
    scale: float
    cyclic: bool = False

    @classmethod
    def between(cls, breaks: Floats, inner: Floats, *, cyclic: bool = False) -> Piecewise:
        """Continue the pieces between the breaks by straight lines. `scale` is the whole range."""
        scale = float(breaks[-1] - breaks[0])
        coefficients = np.zeros((len(inner) + 2, *inner.shape[1:]))
        coefficients[1:-1] = inner
        coefficients[0, :2] = inner[0, :2]
        powers = np.arange(inner.shape[1])
        step = (breaks[-1] - breaks[-2]) / scale
        coefficients[-1, 0] = step**powers @ inner[-1]
        if len(powers) > 1:
            coefficients[-1, 1] = (powers[1:] * step ** powers[:-1]) @ inner[-1, 1:]
        return cls(breaks, coefficients, scale, cyclic)

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """Up to the degree, whose derivative is a step function."""
        return orders[0] < self.coefficients.shape[1]

    def periods(self) -> dict[int, float]:
        """The one covariate, if the functions are cyclic."""
        return {0: float(np.ptp(self.breaks))} if self.cyclic else {}

    def combine(self, matrix: Floats) -> Piecewise:
        """Fold the combination into the coefficients."""
        pieces, powers, size = self.coefficients.shape
        folded = self.coefficients.reshape(-1, size) @ matrix
        return replace(self, coefficients=folded.reshape(pieces, powers, matrix.shape[1]))

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the functions or a derivative."""
        points = wrap(x[:, 0], self.breaks[0], self.breaks[-1]) if self.cyclic else x[:, 0]
        coefficients = self._differentiated(orders[0])
        _, powers, size = coefficients.shape
        if len(points) <= _FEW_ROWS:
            pieces = self._edges.locate(points)
            return (self._powers(points, pieces, powers)[:, None] @ coefficients[pieces])[:, 0]
        # A sparse product picks each row's piece and sums its powers in one pass.
        values = np.empty((len(points), size))
        stacked = coefficients.reshape(-1, size)
        for rows in row_chunks(len(points), max(size // 2, powers)):
            pieces = self._edges.locate(points[rows])
            data = self._powers(points[rows], pieces, powers)
            columns = np.empty(data.shape, dtype=np.int32)
            first = (pieces * powers).astype(np.int32)
            for power in range(powers):
                np.add(first, power, out=columns[:, power])
            starts = np.arange(0, data.size + 1, powers, dtype=np.int32)
            picker = csr_array((data.ravel(), columns.ravel(), starts), (len(data), len(stacked)))
            values[rows] = picker @ stacked
        return values

    def roughness(self, order: int) -> Floats:
        """Integrate the products of a derivative between the outer breaks, in units of `scale`."""
        inner = replace(self, scale=1.0)._differentiated(order)[1:-1]
        nodes, weights = np.polynomial.legendre.leggauss(inner.shape[1])
        widths = np.diff(self.breaks)[:, None] / self.scale
        powers = (widths * (nodes + 1) / 2)[..., None] ** np.arange(len(nodes))
        root = (powers @ inner) * np.sqrt(widths * weights / 2)[..., None]
        root = root.reshape(-1, inner.shape[2])
        return root.T @ root

    def _differentiated(self, order: int) -> Floats:
        if order == 0:
            return self.coefficients
        powers = range(order, self.coefficients.shape[1])
        if not powers:
            return np.zeros_like(self.coefficients[:, :1])
        factors = np.array([math.perm(power, order) for power in powers]) / self.scale**order
        return self.coefficients[:, order:] * factors[:, None]

    def _powers(self, points: Floats, pieces: Ints, count: int) -> Floats:
        local = (points - self._origins.take(pieces)) / self.scale
        powers = np.empty((len(points), count))
        powers[:, 0] = 1.0
        for power in range(1, count):
            np.multiply(powers[:, power - 1], local, out=powers[:, power])
        return powers

    @cached_property
    def _edges(self) -> Edges:
        # The last break belongs to the piece on its left, so derivatives there are the spline's.
        return Edges(np.append(self.breaks[:-1], np.nextafter(self.breaks[-1], np.inf)))

    @cached_property
    def _origins(self) -> Floats:
        return np.concatenate([self.breaks[:1], self.breaks])


def shifted_powers(offsets: Floats, exponents: Ints, count: int) -> Floats:
    """Expand each ``(t + offset) ** exponent`` in `count` powers of t, along a new second axis.

    `offsets` is pieces by functions, or pieces by 1.
    """
    expansion = np.empty((len(offsets), count, len(exponents)))
    for power in range(count):
        binomials = np.array([math.comb(exponent, power) for exponent in exponents], dtype=float)
        expansion[:, power] = binomials * offsets ** np.maximum(exponents - power, 0)
    return expansion
