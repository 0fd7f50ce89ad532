"""The prior precision ``Q = sum(weight * S)``."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.design.terms.field import Field
from bgam.latent.arrangement import Arrangement
from bgam.latent.factorisation import Factorisation

# Up to this many multiplications, skipping the zeros costs more than it saves.
SMALL = 200_000


@dataclass(frozen=True, eq=False)
class Component:
    """Matrices that act on each level of one block of coordinates.

    Attributes
    ----------
    index
        Arrangement positions, levels by rank.
    matrices
        Count by rank by rank.
    weights
        Which of the weights belong to `matrices`.
    field
        If there is one, its precision stands for `matrices`.
    """

    index: Ints
    matrices: Floats
    diagonal: bool
    local: bool
    weights: slice
    field: Field | None = None


class Components:
    """All the matrices ``S`` of a model, in layout order.

    The last is the identity on the unpenalised coordinates. Its weight is 1 under the proper
    prior, and next to nothing under empirical Bayes. `terms` pairs the others with their blocks.
    """

    def __init__(self, layout: Arrangement) -> None:
        self.layout = layout
        coordinates = layout.coordinates
        self.unpenalised = layout.place[coordinates.unpenalised]
        blocks = [
            (layout.place[b.index], b.matrices, b.diagonal, b.field) for b in coordinates.blocks
        ]
        blocks.append((self.unpenalised[:, None], np.ones((1, 1, 1)), True, None))
        self.parts: list[Component] = []
        self.count = 0
        for index, matrices, diagonal, field in blocks:
            weights = slice(self.count, self.count + len(matrices))
            local = bool(index.size and index[0, 0] >= layout.border)
            self.parts.append(Component(index, matrices, diagonal, local, weights, field))
            self.count = weights.stop
        self.terms = list(zip(coordinates.blocks, self.parts, strict=False))
        # Diagonal parts, by far the most common, are handled together as rows of one array.
        self.diagonals = np.zeros((self.count, layout.size))
        self.locals = np.zeros((self.count, layout.width, layout.width))
        self.coupled = [part for part in self.parts if not (part.diagonal or part.field)]
        self.fields = [(part, part.field) for part in self.parts if part.field]
        for part in self.parts:
            if part.diagonal:
                entries = np.diagonal(part.matrices, axis1=1, axis2=2)
                self.diagonals[part.weights, part.index] = entries[:, None]
            if part.local and layout.subjects:
                own = part.index[0] - layout.border
                self.locals[part.weights, own[:, None], own] = part.matrices
        self._penalised_diagonals = self.diagonals[:, self.diagonals[:-1].any(axis=0)]
        self._last: tuple[bytes, tuple[float, Floats, Floats]] | None = None

    def products(self, delta: Floats) -> Floats:
        """Return ``S delta`` for each matrix, as rows."""
        products = self.diagonals * delta
        for part in self.coupled:
            products[part.weights, part.index] = delta[part.index] @ part.matrices
        for part, field in self.fields:
            products[part.weights, part.index[:, 0]] = field.precision @ delta[part.index[:, 0]]
        return products

    def entries(self, part: Component) -> list[tuple[Ints, Ints, Floats]]:
        """List the upper triangle of each of a part's matrices, as rows, columns and values."""
        if part.field:
            upper = sparse.triu(part.field.precision, format="coo")
            return [(part.index[upper.row, 0], part.index[upper.col, 0], upper.data)]
        found = []
        for matrix in part.matrices:
            a, b = np.nonzero(np.triu(matrix))
            values = np.tile(matrix[a, b], len(part.index))
            found.append((part.index[:, a].ravel(), part.index[:, b].ravel(), values))
        return found

    def log_det(self, weights: Floats) -> tuple[float, Floats, Floats]:
        """Return ``log|Q|`` on the penalised coordinates, with two derivatives in the weights."""
        # A search asks for the value, and then for the derivatives at the same point.
        if (last := self._last) is None or last[0] != weights.tobytes():
            last = self._last = weights.tobytes(), self._log_det(weights)
        return last[1]

    def _log_det(self, weights: Floats) -> tuple[float, Floats, Floats]:
        total = weights @ self._penalised_diagonals
        shares = self._penalised_diagonals / total
        value, gradient, hessian = np.log(total).sum(), shares.sum(axis=1), -shares @ shares.T
        for part in self.coupled:
            levels, own = len(part.index), part.weights
            matrix = np.tensordot(weights[own], part.matrices, axes=1)
            lower = np.linalg.cholesky(matrix)
            inverse = np.linalg.inv(lower)
            shares = inverse @ part.matrices @ inverse.T
            value += 2 * levels * np.log(lower.diagonal()).sum()
            gradient[own] = levels * np.trace(shares, axis1=1, axis2=2)
            hessian[own, own] = -levels * np.einsum("iab,jab->ij", shares, shares)
        for part, field in self.fields:
            j, weight = part.weights.start, weights[part.weights.start]
            value += field.rank * np.log(weight) + field.log_det
            gradient[j], hessian[j, j] = field.rank / weight, -field.rank / weight**2
        return float(value), gradient, hessian

    def congruences(self, root: Floats) -> Floats:
        """Return ``root.T @ S @ root`` for each matrix."""
        p = root.shape[1]
        if not (self.coupled or self.fields) and self.diagonals.size * p * p < SMALL:
            return root.T * self.diagonals[:, None] @ root
        result = np.empty((self.count, p, p))
        for part in self.parts:
            rows = root[part.index]
            flat = rows.reshape(part.index.size, p)
            for j, matrix in enumerate(part.matrices, part.weights.start):
                scaled = rows * matrix.diagonal()[:, None] if part.diagonal else matrix @ rows
                scaled = part.field.precision @ flat if part.field else scaled
                np.matmul(flat.T, scaled.reshape(flat.shape), out=result[j])
        return result

    def degrees_of_freedom(self, factor: Factorisation, weights: Floats) -> tuple[Floats, Floats]:
        """Return each term's traces of ``F = V X'WX`` and of ``2F - F^2``."""
        terms = self.layout.spec.design.terms
        first, second = factor.traces()
        lost = weights * np.array([first, second @ weights])
        traces = np.array([[term.size for term in terms]] * 2, float)
        for block, part in self.terms:
            traces[:, terms.index(block.term)] -= lost[:, part.weights].sum(axis=1)
            traces[:, terms.index(block.term)] -= len(part.field.pins) if part.field else 0
        edf, reference = np.maximum(traces, 0.0)
        return edf, reference
