"""A basis and its penalties on the way to becoming a term, and the algebra that changes them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Basis, Functions
from bgam.bases.eigen import complement


class Roughness(NamedTuple):
    """A penalty, its rank, and what tells it from the term's other penalties.

    `margins` says whose roughness it measures, and is empty for a penalty on a null space.
    """

    matrix: Floats
    rank: int
    tag: str
    margins: tuple[int, ...] = (0,)


@dataclass(frozen=True, eq=False)
class Block:
    """The columns ``basis @ transform`` with their penalties.

    Attributes
    ----------
    null
        Orthonormal columns that span the unpenalised coefficients. It is carried along because a
        decomposition could not recover it as accurately once the columns are mixed.
    centred
        Whether its construction has dealt with the constant, so that it needs no centring.
    prior
        The name of the term's prior, if that is not the normal one that the penalties give.
    """

    basis: Functions
    transform: Floats
    penalties: tuple[Roughness, ...]
    null: Floats
    centred: bool = False
    prior: str | None = None

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.transform.shape[1]

    @property
    def rigid(self) -> bool:
        """Whether its prior rests on these very columns, which may then not be mixed or dropped."""
        return self.prior is not None

    def functions(self) -> Functions:
        """Return the columns as functions."""
        untouched = np.array_equal(self.transform, np.eye(self.width))
        return self.basis if untouched else self.basis.combine(self.transform)

    def changed(self, matrix: Floats) -> Block:
        """Re-express the block in the columns ``columns @ matrix``, for an invertible matrix."""
        null = np.linalg.qr(np.linalg.solve(matrix, self.null))[0]
        return self._in(matrix, self._penalties_in(matrix), null)

    def constrained(self, mean: Floats, square: float) -> tuple[Block, Floats]:
        """Constrain the columns, given their means and summed mean squares, to average zero.

        Returns the new block, and the matrix that takes the old columns to the new.
        """
        if mean @ mean < 1e-20 * square:
            return self, np.eye(self.width)
        direction = mean / np.linalg.norm(mean)
        keep = complement(direction[:, None])
        penalties, along = self._penalties_in(keep), self.null.T @ direction
        if _meets(along):
            null = self.null @ complement(along[:, None])
        else:
            # The constraint is paid for by each penalty that has no null direction to give up.
            null = self.null
            penalties = tuple(
                new._replace(rank=old.rank - (not _meets(direction @ null_space(*old[:2]))))
                for old, new in zip(self.penalties, penalties, strict=True)
            )
        return self._in(keep, penalties, keep.T @ null), keep

    def without(self, directions: Floats) -> tuple[Block, Floats]:
        """Remove the unpenalised coefficients ``null @ directions``; returns as `constrained`."""
        keep = complement(self.null @ directions)
        null = keep.T @ self.null @ complement(directions)
        return self._in(keep, self._penalties_in(keep), null), keep

    def unpenalised(self) -> Block:
        """Drop the penalties."""
        return replace(self, penalties=(), null=np.eye(self.width))

    def with_null_penalty(self) -> Block:
        """Penalise the null space too, if there is one and the block has penalties at all."""
        if not self.penalties or not self.null.shape[1]:
            return self
        extra = Roughness(self.null @ self.null.T, self.null.shape[1], "null", ())
        return replace(self, penalties=(*self.penalties, extra), null=self.null[:, :0])

    def scaled(self, gram: Floats) -> Block:
        """Scale each penalty so that, as a prior precision alone, it gives a mean square of 1.

        `gram` holds the mean products of the columns over the data.
        """

        def variance(matrix: Floats, rank: int) -> float:
            root = inverse_root(matrix, rank)
            # It is zero only if the data never reach the penalised functions.
            return float(np.sum(root * (gram @ root))) or 1.0

        scales = [variance(penalty.matrix, penalty.rank) for penalty in self.penalties]
        parts = [j for j, penalty in enumerate(self.penalties) if penalty.margins]
        if parts and isinstance(self.basis, Basis) and self.basis.splits_penalty:
            # Alone, a part that fades out at the edge of its stretch has no useful scale.
            free = sum(p.rank for p in self.penalties if not p.margins) + self.null.shape[1]
            whole = variance(
                np.sum([self.penalties[j].matrix for j in parts], 0), self.width - free
            )
            scales = [whole if j in parts else scale for j, scale in enumerate(scales)]
        pairs = zip(self.penalties, scales, strict=True)
        return replace(self, penalties=tuple(p._replace(matrix=p.matrix * s) for p, s in pairs))

    def _in(self, matrix: Floats, penalties: tuple[Roughness, ...], null: Floats) -> Block:
        return replace(self, transform=self.transform @ matrix, penalties=penalties, null=null)

    def _penalties_in(self, matrix: Floats) -> tuple[Roughness, ...]:
        products = [matrix.T @ penalty.matrix @ matrix for penalty in self.penalties]
        return tuple(
            penalty._replace(matrix=(product + product.T) / 2)
            for penalty, product in zip(self.penalties, products, strict=True)
        )


def _meets(components: Floats) -> bool:
    return bool(components @ components > 1e-16)


def null_space(matrix: Floats, rank: int) -> Floats:
    """Return an orthonormal basis of the null space of a penalty of known rank."""
    # Balancing the diagonal keeps very uneven knots from blurring the small eigenvalues.
    diagonal = matrix.diagonal()
    scales = np.where(diagonal > 1e-24 * diagonal.max(), diagonal, diagonal.max())[:, None] ** -0.5
    vectors = np.linalg.eigh(scales * matrix * scales.T)[1][:, : len(matrix) - rank]
    return np.linalg.qr(scales * vectors)[0]


def inverse_root(matrix: Floats, rank: int) -> Floats:
    """Return the `rank` columns R for which ``R @ R.T`` is a penalty's pseudo-inverse."""
    values, vectors = np.linalg.eigh(matrix)
    kept = slice(len(matrix) - rank, None)
    return vectors[:, kept] / np.sqrt(np.maximum(values[kept], 1e-16 * values[-1]))
