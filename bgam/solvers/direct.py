"""The exact inverse of a matrix whose Cholesky factor stays sparse, as that of a map does.

SuperLU orders and factors it. The inverse's entries within the factor's pattern follow from the
last column to the first (Takahashi, Fagan and Chin 1973), here for a panel of columns at a time.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bgam.arrays import Floats, Ints
from bgam.solvers.pattern import SOLVED, Inverse, Pattern

PANEL = 64


class _Panel(NamedTuple):
    """Consecutive columns of the factor, as a dense matrix of the rows that they touch.

    Attributes
    ----------
    entries, places
        Which of the factor's entries those are, and where they are in the dense matrix.
    later
        Where the entries among the rows below the panel are; 0 if they are outside the pattern.
    """

    columns: slice
    entries: slice
    places: Ints
    later: Ints


def unpivoted(matrix: sparse.csc_array, reorder: bool = False) -> Any:
    """Factor a symmetric matrix so that ``U`` is ``D L'``, perhaps in an order that fills less."""
    order = "MMD_AT_PLUS_A" if reorder else "NATURAL"
    try:
        # SciPy loads this submodule at first use, which keeps it out of `import bgam`.
        return sparse.linalg.splu(matrix, order, 0.0, 1, 4, {"SymmetricMode": True})
    except RuntimeError:
        raise np.linalg.LinAlgError("not positive definite") from None


def _lower(factor: Any) -> sparse.csc_array:
    lower = sparse.csc_array(factor.L)
    lower.sort_indices()
    return lower


def _keys(lower: sparse.csc_array) -> Ints:
    size = lower.shape[0]
    return np.repeat(np.arange(size) * size, np.diff(lower.indptr)) + lower.indices


class Elimination:
    """What the factors of all the matrices of one pattern share.

    Attributes
    ----------
    order, place
        The coordinate that is eliminated at each turn, and the reverse.
    """

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, size = pattern, pattern.size
        # Nothing cancels in the factor of this matrix, so it has every entry that any can have.
        links = np.bincount(np.append(pattern.rows, pattern.columns)) - 2.0
        entries = np.where(pattern.rows == pattern.columns, links[pattern.rows] + 1e-6, -1.0)
        factor = unpivoted(pattern.whole(entries).tocsc(), reorder=True)
        lower = _lower(factor)
        # Columns that follow the tree depth first share most of their rows with their neighbours.
        below = lower.indices[np.minimum(lower.indptr[:-1] + 1, lower.nnz - 1)]
        parents = np.where(np.diff(lower.indptr) > 1, below, size)
        turns = _children_first(parents)
        self.order = np.argsort(factor.perm_c)[turns]
        self.place = np.argsort(self.order)
        self.lower = lower[turns][:, turns].tocsc()
        self.lower.sort_indices()
        self.keys = _keys(self.lower)
        ends = self.place[pattern.rows], self.place[pattern.columns]
        self.within = np.searchsorted(self.keys, np.minimum(*ends) * size + np.maximum(*ends))
        numbered = pattern.whole(np.arange(1, len(entries) + 1, dtype=float))[self.order][
            :, self.order
        ].tocsc()
        numbered.sort_indices()
        self._layout = numbered.data.astype(np.int64) - 1, numbered.indices, numbered.indptr

    def __call__(self, entries: Floats, *_: int) -> Direct:
        """Factor a matrix."""
        source, *layout = self._layout
        return Direct(self, unpivoted(sparse.csc_array((entries[source], *layout))))

    @cached_property
    def panels(self) -> list[_Panel]:
        """From the last to the first."""
        lower, size, panels = self.lower, self.pattern.size, []
        numbered = np.arange(1, lower.nnz + 1, dtype=np.int32), lower.indices, lower.indptr
        numbers = sparse.csr_array(numbered, lower.shape)
        for start in range(0, size, PANEL):
            stop = min(start + PANEL, size)
            entries = slice(lower.indptr[start], lower.indptr[stop])
            rows, inverse = np.unique(lower.indices[entries], return_inverse=True)
            columns = np.repeat(np.arange(stop - start), np.diff(lower.indptr[start : stop + 1]))
            below = rows[stop - start :]
            later = numbers[below][:, below].toarray()
            places = inverse * (stop - start) + columns
            panels.append(_Panel(slice(start, stop), entries, places, np.maximum(later, later.T)))
        return panels[::-1]


def _children_first(parents: Ints) -> Ints:
    """Order a forest so that each subtree is consecutive, given that parents come later."""
    sizes, above = [1] * (len(parents) + 1), parents.tolist()
    for node, parent in enumerate(above):
        sizes[parent] += sizes[node]
    ends, turns = [0] * len(above) + [len(above)], np.empty(len(above), np.int64)
    for node in reversed(range(len(above))):
        ends[node] = ends[above[node]] - 1
        ends[above[node]] -= sizes[node]
        turns[ends[node]] = node
    return turns


class Direct(Inverse):
    """An inverse by ``L D L'``."""

    def __init__(self, elimination: Elimination, factor: Any) -> None:
        self.elimination, self.pattern, self._factor = elimination, elimination.pattern, factor
        self._pivots = factor.U.diagonal()
        kept = np.arange(self.pattern.size)
        if not (self._pivots.min() > 0 and np.array_equal(factor.perm_r, kept)):
            raise np.linalg.LinAlgError("not positive definite")

    @property
    @override
    def log_det(self) -> float:
        return float(np.log(self._pivots).sum())

    @override
    def solve(self, right: Floats, start: Floats | None = None, share: float = SOLVED) -> Floats:
        return self._factor.solve(right[self.elimination.order])[self.elimination.place]

    @cached_property
    def _selected(self) -> Floats:
        elimination, lower = self.elimination, _lower(self._factor)
        values = lower.data
        if lower.nnz < len(elimination.keys):  # SciPy leaves out the entries that are zero.
            values = np.zeros(len(elimination.keys))
            values[np.searchsorted(elimination.keys, _keys(lower))] = lower.data
        found = np.zeros(len(values) + 1)
        for columns, entries, places, later in elimination.panels:
            width = columns.stop - columns.start
            dense = np.zeros((width + len(later), width))
            dense.ravel()[places] = values[entries]
            inverse = lapack.dtrtri(dense[:width].T, unitdiag=1)[0].T
            slopes = dense[width:] @ inverse
            # What is missing from the later entries only reaches entries that are not kept.
            dense[width:] = -found.take(later) @ slopes
            dense[:width] = (inverse.T / self._pivots[columns]) @ inverse - slopes.T @ dense[width:]
            found[1:][entries] = dense.take(places)
        return found[1:][elimination.within]

    @override
    def covariances(self, places: Ints) -> Floats:
        return self._selected[places]

    @override
    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        normals = rng.standard_normal((self.pattern.size, count)) * np.sqrt(self._pivots)[:, None]
        return self._factor.solve(self._factor.L @ normals)[self.elimination.place]

    @cached_property
    def _matrices(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        return self.pattern.whole(self._selected), self.pattern.whole(np.ones(len(self._selected)))

    @override
    def variances(self, matrix: sparse.csr_array) -> Floats:
        (selected, linked), used = self._matrices, (matrix != 0).astype(float)
        variances = (matrix @ selected * matrix).sum(axis=1)
        apart = np.flatnonzero((used @ linked * used).sum(axis=1) < used.sum(axis=1) ** 2)
        variances[apart] = super().variances(matrix[apart])
        return variances
