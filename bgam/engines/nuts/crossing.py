"""Stages for factors and maps that are too large for a dense matrix of their levels.

The border's stage is exact at the anchor, from solves alone. Each other stage keeps only its own
levels' blocks, and its links to the earlier levels with which they share a row. Its mean given the
border is still the exact one. `adjustment` finds the few directions that this leaves too narrow.
"""

from itertools import combinations, combinations_with_replacement

import numpy as np
from scipy import linalg, sparse

from bgam.arrays import Floats, Ints
from bgam.engines.nuts import stages
from bgam.engines.nuts.anchor import Anchor
from bgam.engines.nuts.stages import UNMIXED, Stage, border_alone, levels_alone
from bgam.latent.bordered import BorderedSystem
from bgam.latent.coupled import CoupledSystem
from bgam.latent.factorisation import Algebra, System
from bgam.latent.precision import Components
from bgam.solvers.pattern import block_diagonal

# A product of sparse matrices is formed for so many rows at a time, as it may be dense.
ROWS = 500


class Crossing:
    """An anchor whose large factors and maps are each a group of levels.

    Attributes
    ----------
    factors, groups
        Layout positions, levels by columns: of the factors in their order of elimination, and of
        those followed by the maps.
    border
        The other positions.
    """

    def __init__(self, components: Components, algebra: Algebra, anchor: Anchor) -> None:
        self.components, self.algebra = components, algebra
        self.system, self.right, layout = anchor.system, anchor.right, components.layout
        maps = [part.index for part, _ in components.fields]
        factors = [layout.place[layout.local_index], *layout.groups[: -len(maps) or None]]
        factors += sorted(layout.border_factors, key=np.size, reverse=True)
        self.factors = [levels for levels in factors if len(levels) >= stages.MANY_LEVELS]
        self.groups = [*self.factors, *maps]
        flat = [levels.ravel() for levels in self.groups]
        self._outside = np.isin(np.arange(layout.size), np.r_[0:0, *flat])
        self.border = np.flatnonzero(~self._outside)
        matrix = _sparse(anchor.system)
        rows = [matrix[own] for own in flat]
        self._links = {(i, j): rows[i][:, flat[j]] for i, j in combinations(range(len(flat)), 2)}
        self._locals = []
        for levels in self.groups:
            r, c = np.broadcast_arrays(levels[:, :, None], levels[:, None])
            self._locals.append(matrix[r.ravel(), c.ravel()].reshape(r.shape))

    def conditional(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients' mean, and their regression on the border."""
        p = len(self.border)
        right = np.zeros((len(self.right), p + 1))
        right[self.border, np.arange(p)], right[:, p] = 1.0, self.right
        solved = self.algebra.factorise(self.system, weights).solve(right)
        columns, mean = solved[:, :p], solved[:, p]
        # The inverse's columns are as unlike in size as the priors are.
        unit = columns[self.border].diagonal() ** -0.5
        columns = columns * unit
        regression = linalg.solve(columns[self.border].T * unit, columns.T).T * unit
        regression[self.border] = np.eye(p)
        return mean, regression

    def eliminate(self, weights: Floats) -> tuple[list[Floats], dict]:
        """Return each group's blocks and links, once the factors before it are integrated out."""
        blocks, links = list(self._locals), dict(self._links)
        for k, levels in enumerate(self.factors):
            root = np.linalg.inv(np.linalg.cholesky(blocks[k] + self._prior(levels, weights)))
            rest = range(k + 1, len(self.groups))
            white = {j: (block_diagonal([root]) @ links[k, j]).tocsc() for j in rest}
            for j in rest:
                blocks[j] = _less_squares(blocks[j], white[j])
            for i, j in combinations(rest, 2):
                links[i, j] = _less_products(links[i, j], white[i], white[j])
        return blocks, links

    def stages(self, weights: Floats) -> list[Stage]:
        """Return the border's stage, and then the factors' from the last eliminated on."""
        mean, regression = self.conditional(weights)
        pulls = self.system @ regression
        for pull, column in zip(pulls.T, regression.T, strict=True):
            pull += np.where(self._outside, weights @ self.components.products(column), 0.0)
        # In this form, an error in the solves counts only as its square.
        first = border_alone(self.border, regression.T @ pulls, regression.T @ self.right)
        means = np.column_stack([regression, mean - regression @ mean[self.border]])
        blocks, links = self.eliminate(weights)
        later = []
        for k, levels in enumerate(self.factors):
            earlier = range(k + 1, len(self.groups))
            whole = block_diagonal([blocks[k] + self._prior(levels, weights)])
            pulls = whole @ means[levels.ravel()]
            pulls += sum(links[k, j] @ means[self.groups[j].ravel()] for j in earlier)
            parts = sparse.hstack(
                [sparse.csr_array(-pulls[:, :-1]), *(links[k, j] for j in earlier)]
            )
            columns = np.concatenate([self.border, *(self.groups[j].ravel() for j in earlier)])
            own = parts.tocsr()
            arrays = own.data, columns[own.indices], own.indptr
            coupling = sparse.csr_array(arrays, shape=(levels.size, len(mean)))
            later.append(levels_alone(levels, blocks[k], pulls[:, -1], coupling, UNMIXED))
        return [first, *later[::-1]]

    def _prior(self, levels: Ints, weights: Floats) -> Floats:
        """Return the prior precision of one level."""
        units = np.arange(len(self.right)) == levels[0, :, None]
        return np.array([(weights @ self.components.products(1.0 * u))[levels[0]] for u in units])


def _sparse(system: System) -> sparse.csr_array:
    """Return the whole of a matrix."""
    assert isinstance(system, BorderedSystem | CoupledSystem)
    rest = block_diagonal([system.local]) if isinstance(system, BorderedSystem) else system.sparse()
    cross = sparse.csr_array(system.cross.reshape(rest.shape[0], len(system.border)))
    return sparse.block_array([[sparse.csr_array(system.border), cross.T], [cross, rest]]).tocsr()


def _less_squares(blocks: Floats, white: sparse.csc_array) -> Floats:
    """Take each level's block of ``white' white`` from `blocks`, and leave none negative."""
    q, blocks = blocks.shape[1], blocks.copy()
    columns = [white[:, a::q] for a in range(q)]
    for a, b in combinations_with_replacement(range(q), 2):
        blocks[:, b, a] -= columns[a].multiply(columns[b]).sum(axis=0)
    values, vectors = np.linalg.eigh(blocks)
    return vectors * np.maximum(values, 0.0)[:, None] @ vectors.mT


def _less_products(
    link: sparse.csr_array, left: sparse.csc_array, right: sparse.csc_array
) -> sparse.csr_array:
    """Take ``left' right`` from the entries of `link` that are not zero."""
    chunks, by_rows = (slice(i, i + ROWS) for i in range(0, link.shape[0], ROWS)), right.tocsr()
    products = [(left[:, rows].T @ by_rows).multiply(link[rows] != 0) for rows in chunks]
    return link - sparse.vstack(products, "csr")
