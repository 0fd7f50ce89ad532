"""The inverse of a matrix whose Cholesky factor would fill in, as that of crossed factors does.

The first group's levels are eliminated exactly. Their Schur complement ``S`` is never formed, and
is scaled to have identity blocks for the other groups' levels. Where factors are crossed at random
it is then close to the identity, so conjugate gradients need few steps. The determinant and the
covariances are exact for the identity, and fixed random probes measure only what ``S`` adds to it
(compare Kündig and Sigrist 2025, arXiv 2505.09552).
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, override

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.solvers.pattern import BATCH, SOLVED, Inverse, Pattern, block_diagonal, block_times

# The share of a probe that is left unsolved.
PROBED = 3e-3
MOST_STEPS = 2000
FIRST_PROBES, MOST_PROBES = 8, 1024
# Up to so many variances are solved for one by one.
FEW = 128


class _Edges(NamedTuple):
    """The pairs of linked levels of the first group and another, and where their blocks are."""

    firsts: Ints
    others: Ints
    places: Ints


class Iteration:
    """What the inverses of all the matrices of one pattern share."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        (first, *others), rows, columns = pattern.groups, pattern.rows, pattern.columns
        self.split, width = first.size, first.shape[1]
        self.across = np.flatnonzero((rows < self.split) & (columns >= self.split))
        starts = np.searchsorted(rows[self.across], np.arange(self.split + 1))
        self.layout = (columns[self.across] - self.split).astype(np.int32), starts.astype(np.int32)
        self.rest = pattern.whole(np.arange(len(rows), dtype=float))[self.split :, self.split :]
        self.rest = self.rest.astype(np.int64)
        self.edges = []
        leading = self.across[rows[self.across] % width == 0]
        for group in others:
            levels, slots = np.divmod(columns[leading] - group[0, 0], group.shape[1])
            own = (slots == 0) & (levels >= 0) & (levels < len(group))
            firsts, levels = rows[leading[own]] // width, levels[own]
            places = pattern.find(first[firsts, :, None], group[levels, None])
            self.edges.append(_Edges(firsts, levels, places))
        self.probes: dict[int, Floats] = {}

    def __call__(self, entries: Floats, probes: int, steps: int) -> Iterative:
        """Prepare to solve."""
        return Iterative(self, entries, probes, steps)


def _by_level(blocks: Floats, levels: Ints, count: int) -> Floats:
    sums = [np.bincount(levels, entry, count) for entry in blocks.reshape(len(blocks), -1).T]
    return np.transpose(sums).reshape(count, *blocks.shape[1:])


def _inverse_roots(blocks: Floats) -> Floats:
    if blocks.shape[-1] == 1 and blocks.min() > 0:
        return blocks**-0.5
    return np.linalg.inv(np.linalg.cholesky(blocks)).mT


class Iterative(Inverse):
    """An inverse by conjugate gradients.

    With ``R`` the levels' inverse roots and ``K`` the scaled links to the first group, the inverse
    is the outer product of ``R [[I, -K], [0, I]] diag(I, S^-1/2)``.
    """

    def __init__(self, plan: Iteration, entries: Floats, probes: int, steps: int = 0) -> None:
        self.plan, self.pattern, self.probes, self.steps = plan, plan.pattern, probes, steps
        pattern, split = plan.pattern, plan.split
        first = _inverse_roots(entries[pattern.blocks[0]])
        self._roots, self._links, scaled = [first], [], np.empty(len(entries))
        for blocks, (firsts, others, places) in zip(pattern.blocks[1:], plan.edges, strict=True):
            links = block_times(first.mT[firsts], entries[places])
            taken = _by_level(block_times(links.mT, links), others, len(blocks))
            self._roots.append(_inverse_roots(entries[blocks] - taken))
            self._links.append(block_times(links, self._roots[-1][others]))
            scaled[places] = self._links[-1]
        shape = split, pattern.size - split
        self._link = sparse.csr_array((scaled[plan.across], *plan.layout), shape)
        self._back = self._link.T
        self._first, self._rest = block_diagonal([first]), block_diagonal(self._roots[1:])
        own = sparse.csr_array((entries[plan.rest.data], plan.rest.indices, plan.rest.indptr))
        self._turned = self._first.T, self._rest.T.tocsr()
        self._own = self._turned[1] @ own @ self._rest

    def _schur(self, columns: Floats) -> Floats:
        product = self._own @ columns
        product -= self._back @ (self._link @ columns)
        return product

    def _lift(self, columns: Floats, first: Floats | float = 0.0) -> Floats:
        return np.vstack([self._first @ (first - self._link @ columns), self._rest @ columns])

    def _descend(
        self, residual: Floats, goal: Floats, steps: int = 0
    ) -> Iterator[tuple[Floats, ...]]:
        """Yield each step's residual, its squared length, its direction and how far it goes."""
        direction, squares = residual, np.einsum("ij,ij->j", residual, residual)
        for _ in range(steps or MOST_STEPS):
            if not steps and (squares <= goal).all():
                return
            product = self._schur(direction)
            curvature = np.einsum("ij,ij->j", direction, product)
            live = squares > goal * 1e-20
            if not (curvature[live] > 0).all():
                raise np.linalg.LinAlgError("not positive definite")
            length = np.divide(squares, curvature, out=np.ones(len(live)), where=live)
            yield residual, squares, direction, length
            product *= -length
            residual = np.add(product, residual, out=product)
            before, squares = squares, np.einsum("ij,ij->j", residual, residual)
            direction = direction * (squares / np.maximum(before, 1e-300))
            direction += residual
        if not steps:
            raise np.linalg.LinAlgError("the random effects are too weakly linked to solve for")

    def _descended(self, right: Floats, share: float, guess: Floats | None = None) -> Floats:
        """Solve by ``S``, but for a `share` of the right side."""
        squares, found = np.einsum("ij,ij->j", right, right), np.zeros(right.shape)
        if guess is not None:
            left = right - self._schur(guess)
            better = np.einsum("ij,ij->j", left, left) < squares
            found, right = guess * better, np.where(better, left, right)
        for _, _, direction, length in self._descend(right, share**2 * squares):
            found += direction * length
        return found

    @override
    def solve(self, right: Floats, start: Floats | None = None, share: float = SOLVED) -> Floats:
        first = self._turned[0] @ right[: self.plan.split]
        rest = self._turned[1] @ right[self.plan.split :] - self._back @ first
        if start is not None:
            inverses = [1 / r if r.shape[1] == 1 else np.linalg.inv(r) for r in self._roots[1:]]
            start = block_diagonal(inverses) @ start[self.plan.split :]
        return self._lift(self._descended(rest, share, start), first)

    def _lanczos(self, columns: Floats, steps: int = 0) -> tuple[Floats, Floats, int]:
        """Return ``S^-1/2`` times some columns, their forms in ``log(S) - S + I``, the steps."""
        goal = PROBED**2 * np.einsum("ij,ij->j", columns, columns)
        taken = [(r, s, length) for r, s, _, length in self._descend(columns, goal, steps)]
        basis, *scalars = zip(*taken, strict=True)
        squares, lengths = np.maximum(np.transpose(scalars[0]), 1e-300), np.transpose(scalars[1])
        ratios, k = squares[:, 1:] / squares[:, :-1], np.arange(len(basis))
        matrices = np.zeros((len(squares), len(k), len(k)))
        matrices[:, k, k] = 1 / lengths
        matrices[:, k[1:], k[1:]] += ratios / lengths[:, :-1]
        matrices[:, k[1:], k[:-1]] = -np.sqrt(ratios) / lengths[:, :-1]
        values, vectors = np.linalg.eigh(matrices)
        shares = np.einsum("pkj,pj->kp", vectors, vectors[:, 0] / np.sqrt(values))
        roots = np.zeros(columns.shape)
        for residual, share in zip(basis, shares * np.sqrt(squares[:, 0] / squares.T), strict=True):
            roots += residual * share
        # The trace of S - I is zero, and leaving it out takes most of the noise away.
        forms = np.vecdot(vectors[:, 0] ** 2, np.log(values) - values + 1) * squares[:, 0]
        return roots, forms, len(k)

    def _in_parts(self, columns: Floats, steps: int = 0) -> tuple[Floats, Floats, int]:
        """Do as `_lanczos` for a few columns at a time, as it keeps every residual."""
        roots, forms = np.empty(columns.shape), np.empty(columns.shape[1])
        width = int(np.clip(BATCH // 16 // len(columns), FIRST_PROBES, 32))
        for start in range(0, len(forms), width):
            own = slice(start, start + width)
            roots[:, own], forms[own], steps = self._lanczos(columns[:, own].copy(), steps)
        return roots, forms, steps

    @property
    def _vectors(self) -> Floats:
        """The probes, whose mean outer product is the identity on average.

        Beyond the first few, a quarter span the directions in which ``S`` is furthest from the
        identity, and the rest keep out of those. Later inverses take the same probes.
        """
        if (count := self.probes) not in self.plan.probes:
            shape = count, self._own.shape[0]
            signs = np.where(np.random.default_rng(0).random(shape) < 0.5, -1.0, 1.0).T.copy()
            if k := self._chosen:
                axes = np.linalg.qr(self._descended(signs[:, :k].copy(), PROBED) - signs[:, :k])[0]
                rest = (signs[:, k:] - axes @ (axes.T @ signs[:, k:])) / np.sqrt(count - k)
                signs = np.hstack([axes, rest]) * np.sqrt(count)
            self.plan.probes[count] = signs
        return self.plan.probes[count]

    @property
    def _chosen(self) -> int:
        return min(self.probes // 4, self._own.shape[0]) if self.probes > FIRST_PROBES else 0

    @cached_property
    def _probed(self) -> tuple[Floats, Floats]:
        roots, forms, self.steps = self._in_parts(self._vectors, self.steps)
        return roots, forms

    @cached_property
    def _lifted(self) -> tuple[Floats, Floats]:
        """The probes with the true covariance, and with that which the identity would give."""
        return self._lift(self._probed[0]), self._lift(self._vectors)

    @property
    @override
    def log_det(self) -> float:
        own = sum(np.log(np.diagonal(roots, axis1=1, axis2=2)).sum() for roots in self._roots)
        return float(self._probed[1].mean() - 2 * own)

    @cached_property
    def _plain(self) -> Floats:
        """The inverse's entries if ``S`` were the identity."""
        pattern, (first, *roots) = self.pattern, self._roots
        entries, inner = np.zeros(len(pattern.keys)), np.eye(first.shape[1])
        groups = zip(pattern.blocks[1:], self.plan.edges, roots, self._links, strict=True)
        for blocks, (firsts, others, places), root, links in groups:
            entries[blocks] = block_times(root, root.mT)
            entries[places] = -block_times(block_times(first[firsts], links), root.mT[others])
            inner = inner + _by_level(block_times(links, links.mT), firsts, len(first))
        entries[pattern.blocks[0]] = block_times(block_times(first, inner), first.mT)
        return entries

    @override
    def covariances(self, places: Ints) -> Floats:
        found, step = self._plain[places], BATCH // 32 // self.probes + 1
        for start in range(0, len(places), step):
            own = places[start : start + step]
            rows, columns = self.pattern.rows[own], self.pattern.columns[own]
            true, plain = (
                np.einsum("ij,ij->i", v.take(rows, axis=0), v.take(columns, axis=0))
                for v in self._lifted
            )
            found[start : start + step] += (true - plain) / self.probes
        return found

    @override
    def scatter(self, places: Ints) -> Floats:
        (true, plain), rows, columns = self._lifted, self.pattern.rows, self.pattern.columns
        rows, columns = rows[places], columns[places]
        return (true[rows] * true[columns] - plain[rows] * plain[columns])[:, self._chosen :]

    @override
    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        first, rest = np.vsplit(rng.standard_normal((self.pattern.size, count)), [self.plan.split])
        return self._lift(self._in_parts(rest)[0], first)

    @override
    def variances(self, matrix: sparse.csr_array) -> Floats:
        if matrix.shape[0] <= FEW:
            return super().variances(matrix)
        variances, step = np.empty(matrix.shape[0]), BATCH // 8 // self.probes + 1
        for start in range(0, len(variances), step):
            rows = matrix[start : start + step]
            first = rows[:, : self.plan.split] @ self._first
            rest = rows[:, self.plan.split :] @ self._rest - first @ self._link
            true, plain = (np.square(rows @ columns).mean(axis=1) for columns in self._lifted)
            # As a ratio, the probes' correction can never make a variance negative.
            rest = rest.power(2).sum(axis=1) * np.divide(true, plain, where=plain > 0, out=true)
            variances[start : start + step] = first.power(2).sum(axis=1) + rest
        return variances
