"""Symmetric matrices with a block for each subject and a dense border, and their factorisation.

Cost and memory are linear in the subjects: their blocks are factored first, then the border's
Schur complement.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bgam.arrays import Floats, Ints
from bgam.latent.arrangement import Piece, Weights, block_product
from bgam.latent.precision import Components
from bgam.solvers.pattern import block_times


@dataclass(frozen=True, eq=False)
class BorderedSystem:
    """A symmetric matrix in layout order.

    Attributes
    ----------
    border
        p by p.
    cross
        Subjects by q by p.
    local
        Subjects by q by q.
    """

    border: Floats
    cross: Floats
    local: Floats

    def __add__(self, other: BorderedSystem) -> BorderedSystem:
        return BorderedSystem(
            self.border + other.border, self.cross + other.cross, self.local + other.local
        )

    def scaled(self, scale: float) -> BorderedSystem:
        """Return the matrix times a number."""
        return BorderedSystem(self.border * scale, self.cross * scale, self.local * scale)

    def stretched(self, factors: Floats) -> BorderedSystem:
        """Return the matrix with its rows, and its columns too, multiplied by `factors`."""
        top = factors[: len(self.border)]
        own = factors[len(top) :].reshape(*self.local.shape[:2], 1)
        border = self.border * np.outer(top, top)
        return BorderedSystem(border, self.cross * own * top, self.local * own * own.mT)

    def __matmul__(self, vector: Floats) -> Floats:
        p = len(self.border)
        if not self.local.size:
            return self.border @ vector
        subjects, q, _ = self.local.shape
        cross = self.cross.reshape(subjects * q, p)
        own = block_times(self.local, vector[p:].reshape(subjects, q, -1)).reshape(vector[p:].shape)
        top = self.border @ vector[:p] + cross.T @ vector[p:]
        return np.concatenate([top, cross @ vector[:p] + own])

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        local = np.diagonal(self.local, axis1=1, axis2=2)
        return np.concatenate([self.border.diagonal(), local.ravel()])

    def without(self, index: Ints) -> BorderedSystem:
        """Cut some border coordinates loose, leaving a 1 on their diagonal."""
        border, cross = self.border.copy(), self.cross.copy()
        border[index] = border[:, index] = cross[:, :, index] = 0.0
        border[index, index] = 1.0
        return BorderedSystem(border, cross, self.local)


class Bordered:
    """The `Algebra` that eliminates the subjects of a model's arrangement."""

    def __init__(self, components: Components) -> None:
        self.components, self.layout = components, components.layout

    def gram(
        self, weights: Sequence[Sequence[Weights]], pieces: Sequence[Piece] | None = None
    ) -> BorderedSystem:
        """Return ``X'WX``."""
        pieces = pieces or self.layout.pieces
        p, subjects, q = self.layout.border, self.layout.subjects, self.layout.width
        border, cross = np.zeros((p, p)), np.zeros((subjects * q, p))
        local = np.zeros((subjects, q, q))
        for j, right in enumerate(pieces):
            for left in pieces[j:]:
                if (block := weights[left.predictor][right.predictor]) is None:
                    continue
                product = block_product(left, block, right)
                if right.codes is not None and right.factor == left.factor:
                    a, b = left.index[:, :, None], right.index[:, None]
                    product = product.reshape(len(a), a.shape[1], b.shape[2])
                    if right.local:
                        a, b = a[0] - p, b[0] - p
                        local[:, a, b] = local[:, b, a] = product
                    else:
                        border[a, b] = border[b, a] = product
                    continue
                a, b = left.index.reshape(-1, 1), right.index.ravel()
                if left.local:
                    cross[a - p, b] = product
                else:
                    border[a, b] = border[b, a] = product
        return BorderedSystem(border, cross.reshape(subjects, q, p), local)

    def add(self, system: BorderedSystem, weights: Floats) -> BorderedSystem:
        """Return ``system + Q``."""
        components, p = self.components, self.layout.border
        border = system.border.copy()
        border.ravel()[:: p + 1] += weights @ components.diagonals[:, :p]
        for part in components.coupled:
            if not part.local:
                own = np.tensordot(weights[part.weights], part.matrices, axes=1)
                border[part.index[:, :, None], part.index[:, None]] += own
        local = system.local
        if local.size:
            local = local + (components.locals.T @ weights)
        return BorderedSystem(border, system.cross, local)

    def factorise(
        self, system: BorderedSystem, weights: Floats, known: Ints | None = None
    ) -> BlockCholesky:
        """Factor ``system + Q``."""
        return BlockCholesky(self.components, self.add(system, weights), known)


class BlockCholesky:
    """The Cholesky `Factorisation` of a bordered matrix, kept as square roots of its inverse."""

    inner = None

    def __init__(self, components: Components, system: BorderedSystem, known: Ints | None) -> None:
        self._components = components
        system = system if known is None else system.without(known)
        subjects, q, p = system.cross.shape
        schur = system.border
        self.log_det = 0.0
        self.local_roots = np.empty((0, 0, 0))
        self._regression = np.empty((0, p))
        if subjects:
            # LAPACK would be called once for each subject.
            positive = q == 1 and system.local.min() > 0
            lower = np.sqrt(system.local) if positive else np.linalg.cholesky(system.local)
            self.log_det += 2 * np.log(np.diagonal(lower, axis1=1, axis2=2)).sum()
            self.local_roots = 1 / lower if q == 1 else np.linalg.inv(lower).mT
            whitened = block_times(self.local_roots.mT, system.cross)
            self._regression = block_times(self.local_roots, whitened).reshape(subjects * q, p)
            flat = whitened.reshape(subjects * q, p)
            schur = schur - flat.T @ flat
        self._border_root = np.empty((0, 0))
        if p:
            upper, failed = lapack.dpotrf(schur)
            if failed or not np.isfinite(upper[-1, -1]):
                raise np.linalg.LinAlgError("not positive definite")
            self.log_det += 2 * np.log(upper.diagonal()).sum()
            self._border_root = lapack.dtrtri(upper, overwrite_c=True)[0]
            if known is not None:
                self._border_root[known] = 0.0

    @cached_property
    def root(self) -> Floats:
        """All coefficients by the border's."""
        return np.concatenate([self._border_root, -self._regression @ self._border_root])

    @cached_property
    def _local_inverse(self) -> Floats:
        """The inverse of each subject's block."""
        return block_times(self.local_roots, self.local_roots.mT)

    def solve(self, right: Floats) -> Floats:
        """Solve for a vector, or for the columns of a matrix."""
        root, p = self._border_root, len(self._border_root)
        if not self.local_roots.size:
            return root @ (root.T @ right)
        top = root @ (root.T @ (right[:p] - self._regression.T @ right[p:]))
        own = block_times(self._local_inverse, right[p:].reshape(*self.local_roots.shape[:2], -1))
        return np.concatenate([top, own.reshape(right[p:].shape) - self._regression @ top])

    def shrinkage(self) -> Floats:
        """Return the first of `traces`."""
        return self._traces[0]

    def traces(self) -> tuple[Floats, Floats]:
        """Sum the parts that come from `root` and from the subjects' own blocks."""
        return self._traces

    @cached_property
    def _traces(self) -> tuple[Floats, Floats]:
        components = self._components
        congruences = components.congruences(self.root)
        flat = congruences.reshape(components.count, -1)
        first, second = congruences.trace(axis1=1, axis2=2), flat @ flat.T
        if len(self.local_roots):
            inverse = self._local_inverse
            own = np.flatnonzero(components.locals.any(axis=(1, 2)))
            rows = self.root[len(self._border_root) :].reshape(*inverse.shape[:2], -1)
            shares = block_times(inverse, components.locals[own, None])
            wider = block_times(inverse + 2 * rows @ rows.mT, components.locals[own, None])
            first[own] += np.einsum("jgaa->j", shares)
            pairs = shares.reshape(len(own), -1) @ wider.mT.reshape(len(own), -1).T
            second[np.ix_(own, own)] += (pairs + pairs.T) / 2
        return first, second

    def leverages(self) -> Floats:
        """Multiply the design by the roots."""
        return self._components.layout.leverages(self.root, self.local_roots)
