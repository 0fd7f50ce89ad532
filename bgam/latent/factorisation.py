"""What the engines and the checks may ask of ``H = X'WX + Q``, however it is stored and solved.

Everything is in layout order. Another solver is one file with an `Algebra`, its `System` and its
`Factorisation`, which `LatentModel` then chooses.
"""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.latent.arrangement import Piece, Weights
from bgam.solvers.pattern import Inverse


class System(Protocol):
    """A symmetric matrix over the coefficients."""

    def __add__(self, other: Self) -> Self: ...

    def __matmul__(self, vector: Floats) -> Floats: ...

    def scaled(self, scale: float) -> Self:
        """Return the matrix times a number."""

    def stretched(self, factors: Floats) -> Self:
        """Return the matrix with its rows, and its columns too, multiplied by `factors`."""

    def diagonal(self) -> Floats:
        """Return the diagonal."""


class Solver(Protocol):
    """The inverse ``V`` of a positive-definite matrix, as far as products with it go."""

    def solve(self, right: Floats) -> Floats:
        """Solve for a vector, or for the columns of a matrix."""


class Factorisation(Solver, Protocol):
    """The inverse ``V`` of ``H``.

    Attributes
    ----------
    local_roots
        With `root`, what draws are made from: ``V`` is ``root @ root.T`` plus, in the block of
        each of the arrangement's subjects, the outer product of its local root. If the
        arrangement has `groups` instead, `inner` is what is added outside the border.
    """

    local_roots: Floats

    @property
    def log_det(self) -> float:
        """Of ``H``."""

    @property
    def inner(self) -> Inverse | None:
        """The inverse of the part of ``H`` outside the border, if that is not in blocks."""

    @property
    def root(self) -> Floats:
        """All coefficients by the columns that they share."""

    def shrinkage(self) -> Floats:
        """Return the first of `traces`, which may cost far less than both."""

    def traces(self) -> tuple[Floats, Floats]:
        """Return ``tr(V S_j)`` and ``tr(V S_j V S_k)`` for the components ``S`` of ``Q``."""

    def leverages(self) -> Floats:
        """Return each row's covariance of the linear predictors: predictors twice, by rows."""


class Algebra[S: System](Protocol):
    """Builds and factors one model's matrices."""

    def gram(
        self, weights: Sequence[Sequence[Weights]], pieces: Sequence[Piece] | None = None
    ) -> S:
        """Return ``X'WX``, given the block of W for each pair of predictors."""

    def factorise(self, system: S, weights: Floats, known: Ints | None = None) -> Factorisation:
        """Factor ``system + Q``, with any `known` unpenalised coordinates held still.

        Raises
        ------
        numpy.linalg.LinAlgError
            If the matrix is not positive definite.
        """


def whitening(gram: Floats, floor: float = 1e-12) -> Floats:
    """Return ``T`` for which ``T' gram T`` is the identity, without the null directions."""
    unit = np.maximum(np.diag(gram), np.finfo(float).tiny) ** -0.5
    values, vectors = np.linalg.eigh(gram * unit[:, None] * unit)
    kept = values > floor * values.max(initial=0.0)
    return unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])
