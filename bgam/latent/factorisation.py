"""Symmetric matrices with a block for each subject and a dense border, and their factorisation.

Cost and memory are linear in the subjects: their blocks are factored first, then the border's
Schur complement.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bgam.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class System:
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

    def __add__(self, other: System) -> System:
        return System(
            self.border + other.border, self.cross + other.cross, self.local + other.local
        )

    def scaled(self, scale: float) -> System:
        """Return the matrix times a number."""
        return System(self.border * scale, self.cross * scale, self.local * scale)

    def __matmul__(self, vector: Floats) -> Floats:
        p = len(self.border)
        if not self.local.size:
            return self.border @ vector
        subjects, q, _ = self.local.shape
        cross = self.cross.reshape(subjects * q, p)
        own = (self.local @ vector[p:].reshape(subjects, q, -1)).reshape(vector[p:].shape)
        top = self.border @ vector[:p] + cross.T @ vector[p:]
        return np.concatenate([top, cross @ vector[:p] + own])

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        local = np.diagonal(self.local, axis1=1, axis2=2)
        return np.concatenate([self.border.diagonal(), local.ravel()])

    def without(self, index: Ints) -> System:
        """Cut some border coordinates loose, leaving a 1 on their diagonal."""
        border, cross = self.border.copy(), self.cross.copy()
        border[index] = border[:, index] = cross[:, :, index] = 0.0
        border[index, index] = 1.0
        return System(border, cross, self.local)


class Factorisation:
    """The Cholesky factorisation of a `System`, kept as square roots of its inverse.

    The inverse is ``root @ root.T`` plus, in each subject's block, the outer product of its
    `local_roots`.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the matrix is not positive definite.
    """

    def __init__(self, system: System) -> None:
        subjects, q, p = system.cross.shape
        schur = system.border
        self.log_det = 0.0
        self.local_roots = np.empty((0, 0, 0))
        self._regression = np.empty((0, p))
        if subjects:
            lower = np.linalg.cholesky(system.local)
            self.log_det += 2 * np.log(np.diagonal(lower, axis1=1, axis2=2)).sum()
            self.local_roots = 1 / lower if q == 1 else np.linalg.inv(lower).mT
            product = np.multiply if q == 1 else np.matmul
            whitened = product(self.local_roots.mT, system.cross)
            self._regression = product(self.local_roots, whitened).reshape(subjects * q, p)
            flat = whitened.reshape(subjects * q, p)
            schur = schur - flat.T @ flat
        self._border_root = np.empty((0, 0))
        if p:
            upper, failed = lapack.dpotrf(schur)
            if failed or not np.isfinite(upper[-1, -1]):
                raise np.linalg.LinAlgError("not positive definite")
            self.log_det += 2 * np.log(upper.diagonal()).sum()
            self._border_root = lapack.dtrtri(upper, overwrite_c=True)[0]

    @cached_property
    def root(self) -> Floats:
        """All coefficients by the border's."""
        return np.vstack([self._border_root, -self._regression @ self._border_root])

    @cached_property
    def local_inverse(self) -> Floats:
        """The inverse of each subject's block."""
        return self.local_roots @ self.local_roots.mT

    def solve(self, right: Floats) -> Floats:
        """Solve for a vector, or for the columns of a matrix."""
        root, p = self._border_root, len(self._border_root)
        if not self.local_roots.size:
            return root @ (root.T @ right)
        top = root @ (root.T @ (right[:p] - self._regression.T @ right[p:]))
        own = self.local_inverse @ right[p:].reshape(*self.local_roots.shape[:2], -1)
        return np.concatenate([top, own.reshape(right[p:].shape) - self._regression @ top])
