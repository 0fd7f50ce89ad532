"""Symmetric matrices with a dense border and a sparse rest: crossed factors, and maps.

The sparse part is inverted first, by `bgam.solvers`, and then the border's Schur complement.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from weakref import WeakSet

import numpy as np
from scipy import linalg, sparse

from bgam.arrays import Bools, Floats, Ints
from bgam.design.terms.field import constraints_of
from bgam.latent.arrangement import Piece, Weights, block_product
from bgam.latent.bordered import BlockCholesky, Bordered, BorderedSystem
from bgam.latent.factorisation import whitening
from bgam.latent.precision import Components
from bgam.solvers.choice import Inverter
from bgam.solvers.pattern import SOLVED, Inverse, Pattern, block_times

# The step of a difference, as a share of a level's prior precision.
DIFFERENCE = 1e-3
# A solution is refined if an iteration may have left it so many standard errors off.
ERROR = 0.03
# The share that an iteration leaves unsolved in a hurry, and in the smallest part of the traces.
HURRIED, ROUGH = 1e-4, 0.03
# A criterion that is reported rests on at least so many probes. Like models share their errors.
COMPARED = 64


@dataclass(frozen=True, eq=False)
class CoupledSystem:
    """A symmetric matrix in layout order.

    Attributes
    ----------
    border, cross
        p by p, and the rest by p.
    entries
        Of the rest, in the `pattern`.
    """

    border: Floats
    cross: Floats
    entries: Floats
    pattern: Pattern

    def __add__(self, other: CoupledSystem) -> CoupledSystem:
        border, cross = self.border + other.border, self.cross + other.cross
        return CoupledSystem(border, cross, self.entries + other.entries, self.pattern)

    def scaled(self, scale: float) -> CoupledSystem:
        """Return the matrix times a number."""
        parts = self.border * scale, self.cross * scale, self.entries * scale
        return CoupledSystem(*parts, self.pattern)

    def stretched(self, factors: Floats) -> CoupledSystem:
        """Return the matrix with its rows, and its columns too, multiplied by `factors`."""
        (top, own), pattern = np.split(factors, [len(self.border)]), self.pattern
        entries = self.entries * own[pattern.rows] * own[pattern.columns]
        border, cross = self.border * np.outer(top, top), self.cross * np.outer(own, top)
        return CoupledSystem(border, cross, entries, pattern)

    def __matmul__(self, vector: Floats) -> Floats:
        top, own = np.split(vector, [len(self.border)])
        rest = self.cross @ top + self.pattern.times(self.entries, own)
        return np.concatenate([self.border @ top + self.cross.T @ own, rest])

    def diagonal(self) -> Floats:
        """Return the diagonal."""
        return np.concatenate([self.border.diagonal(), self.entries[self.pattern.diagonal]])

    def sparse(self) -> sparse.csr_array:
        """Return the part outside the border."""
        return self.pattern.whole(self.entries)


class Coupled:
    """The `Algebra` of an arrangement with `groups`.

    Attributes
    ----------
    own
        Which of the prior's weights act outside the border.
    places, priors
        Where in the pattern they do, and their matrices' entries there.
    hurried
        Whether to solve less closely, and take the levels as independent in the second `traces`.
    """

    def __init__(self, components: Components) -> None:
        self.components, self.layout = components, components.layout
        self._bordered, layout = Bordered(components), components.layout
        columns = [self._columns(piece) for piece in layout.grouped_pieces]
        links = [(a[:, :, None], b[:, None]) for a, b in combinations(columns, 2)]
        self.parts = [part for part in components.parts if part.local]
        found = [components.entries(part) for part in self.parts]
        rows, others, values = zip(*(entry for part in found for entry in part), strict=True)
        ends = np.concatenate(rows) - layout.border, np.concatenate(others) - layout.border
        self.pattern = pattern = Pattern([index.shape for index in layout.groups], [*links, ends])
        self.own = np.r_[*(part.weights for part in self.parts)]
        owners = np.repeat(np.arange(len(values)), [len(each) for each in values])
        self.places, places = np.unique(pattern.find(*ends), return_inverse=True)
        self.priors = sparse.csr_array((np.concatenate(values), (owners, places)))
        self.counted = (
            self.priors * (2.0 - (pattern.rows == pattern.columns)[self.places])
        ).tocsr()
        fields = [(field, part.index[:, 0] - layout.border) for part, field in components.fields]
        self.inverter, self.hurried = Inverter(pattern, constraints_of(fields, pattern.size)), False
        self._alive: WeakSet[Eliminated] = WeakSet()
        self._regression: Floats | None = None

    def _columns(self, piece: Piece) -> Ints:
        return piece.index.take(piece.codes, axis=0) - self.layout.border  # type: ignore[arg-type]

    def _links(self, pieces: Sequence[Piece]) -> Iterator[tuple[int, int, Ints]]:
        """Yield each pair of groups, with where each row's entries for them are."""
        for (j, one), (k, other) in combinations(enumerate(map(self._columns, pieces)), 2):
            yield j, k, self.pattern.find(one[:, :, None], other[:, None])

    @cached_property
    def links(self) -> list[tuple[int, int, Ints]]:
        """Those of all rows."""
        return list(self._links(self.layout.grouped_pieces))

    @cached_property
    def blocks(self) -> list[Ints]:
        """For each of `parts`, where each level's block is in the pattern."""
        indices = (part.index - self.layout.border for part in self.parts)
        return [self.pattern.find(index[:, :, None], index[:, None]) for index in indices]

    @cached_property
    def shared(self) -> list[bool]:
        """Whether each group's level is the same in all the rows of a subject."""
        codes, found = self.layout.finest, []
        for piece in self.layout.grouped_pieces:
            levels = np.empty(codes.max() + 1, np.int64)
            levels[codes] = np.asarray(piece.codes)
            found.append(np.array_equal(levels[codes], piece.codes))  # type: ignore[arg-type]
        return found

    @cached_property
    def matrices(self) -> list[sparse.csr_array]:
        """The matrices of the `own` weights."""
        size = len(self.pattern.keys)
        return [
            self.pattern.whole(np.bincount(self.places, row, size)) for row in self.priors.toarray()
        ]

    def gram(
        self, weights: Sequence[Sequence[Weights]], pieces: Sequence[Piece] | None = None
    ) -> CoupledSystem:
        """Return ``X'WX``."""
        ((weight,),), p, pattern = weights, self.layout.border, self.pattern
        assert weight is not None and not callable(weight)
        every, count = pieces or self.layout.pieces, len(pattern.groups)
        outer, inner = every[:-count], every[-count:]
        border = self._bordered.gram(weights, outer).border if outer else np.zeros((p, p))
        cross, entries = np.zeros((pattern.size, p)), np.zeros(len(pattern.keys))
        for piece, blocks in zip(inner, pattern.blocks, strict=True):
            for other in outer:
                where = piece.index.reshape(-1, 1) - p, other.index.ravel()
                cross[where] = block_product(piece, weight, other)
            entries[blocks] = block_product(piece, weight, piece).reshape(blocks.shape)
        for j, k, places in self._links(inner) if pieces else self.links:
            products = (inner[j].values.T * weight).T[:, :, None] * inner[k].values[:, None]
            entries += np.bincount(places.ravel(), products.ravel(), len(entries))
        return CoupledSystem(border, cross, entries, pattern)

    def factorise(
        self, system: CoupledSystem, weights: Floats, known: Ints | None = None
    ) -> CoupledFactor:
        """Factor ``system + Q``."""
        own, care = weights[self.own], (self.inverter.probes, self.hurried)
        alike = (e for e in list(self._alive) if e.system is system and e.care == care)
        if (rest := next((e for e in alike if np.array_equal(e.weights, own)), None)) is None:
            rest = Eliminated(self, system, weights, self._regression)
            self._alive.add(rest)
            self._regression = rest.regression
        empty = np.empty((0, 0, len(system.border))), np.empty((0, 0, 0))
        schur = self._bordered.add(BorderedSystem(rest.schur, *empty), weights)
        return CoupledFactor(rest, BlockCholesky(self.components, schur, known), weights)


class Eliminated:
    """The part of ``system + Q`` outside the border, inverted, and what that leaves of the border.

    Attributes
    ----------
    regression
        The inverse times the system's `cross`.
    """

    def __init__(
        self, algebra: Coupled, system: CoupledSystem, weights: Floats, start: Floats | None
    ) -> None:
        self.algebra, self.system, self._every = algebra, system, weights
        self.weights = weights = weights[algebra.own]
        self.hurried, self.entries = algebra.hurried, self.with_prior(weights)
        self.care, self.share = (
            (algebra.inverter.probes, self.hurried),
            HURRIED if self.hurried else SOLVED,
        )
        self.inverse = algebra.inverter(self.entries)
        self.regression = self.inverse.solve(system.cross, start, self.share)
        shared = system.cross.T @ self.regression
        if self.inverse.probes:
            # In this form an iteration's error enters only by its square.
            half = self.entries.copy()
            half[system.pattern.diagonal] /= 2
            shared = 2 * (
                shared - self.regression.T @ (system.pattern.upper(half) @ self.regression)
            )
        self.schur = system.border - (shared + shared.T) / 2

    def with_prior(self, weights: Floats) -> Floats:
        """Return the `entries` under other `weights`."""
        entries = self.system.entries.copy()
        entries[self.algebra.places] += weights @ self.algebra.priors
        return entries

    def _traces(self, inverse: Inverse) -> Floats:
        return self.algebra.counted @ inverse.covariances(self.algebra.places)

    @cached_property
    def first(self) -> Floats:
        """``tr(A S_j)`` for the inverse ``A``."""
        return self._traces(self.inverse)

    @cached_property
    def second(self) -> Floats:
        """``tr(A S_j A S_k)``, as the slope of `first`.

        Near a singular prior a criterion needs that to many digits. There the levels are nearly
        independent, so the difference is corrected by the error that it would then have.
        """
        algebra, own = self.algebra, self.algebra.own
        if self.hurried:
            shares = [
                block_times(blocks, matrices[:, None]) for matrices, _, blocks in self._levels
            ]
            return linalg.block_diag(*(np.einsum("jlab,klba->jk", each, each) for each in shares))
        metric = -algebra.components.log_det(self._every)[2][np.ix_(own, own)]
        axes, slopes = whitening(metric, 1e-16), []
        same = self.inverse.probes, self.inverse.steps
        size = DIFFERENCE * np.sqrt(min(len(part.index) for part in algebra.parts))
        for step in size * axes.T:
            ahead = self._traces(algebra.inverter(self.with_prior(self.weights + step), *same))
            slopes.append((self.first + self._bend(step) - ahead) @ axes / size)
        back = metric @ axes
        return back @ (np.add(slopes, np.transpose(slopes)) / 2) @ back.T

    def _bend(self, step: Floats) -> Floats:
        """Return the change of `first` beyond its slope, if the levels were independent."""
        found = []
        for matrices, own, blocks in self._levels:
            change = block_times(np.tensordot(step[own], matrices, axes=1), blocks)
            rest = np.eye(blocks.shape[1]) + change
            rest = change / rest if rest.shape[1] == 1 else np.linalg.solve(rest, change)
            found.append(
                np.tensordot(matrices, block_times(block_times(blocks, change), rest).sum(axis=0))
            )
        return np.concatenate(found)

    @cached_property
    def _levels(self) -> list[tuple[Floats, Bools, Floats]]:
        """Each part's matrices, which of `weights` are theirs, and its levels' covariances."""
        algebra, found = self.algebra, []
        for part, places in zip(algebra.parts, algebra.blocks, strict=True):
            own = np.isin(algebra.own, np.r_[part.weights])
            if part.field:
                blocks: Floats = np.full(
                    (part.field.rank, 1, 1), self.first[own][0] / part.field.rank
                )
                found.append((np.ones((1, 1, 1)), own, blocks))
                continue
            blocks = self.inverse.covariances(places.ravel()).reshape(places.shape)
            found.append((part.matrices, own, blocks))
        return found

    @cached_property
    def closer(self) -> float:
        """What more probes add to the log determinant, for comparing one fit with another."""
        if not 0 < self.inverse.probes < COMPARED:
            return 0.0
        return self.algebra.inverter(self.entries, COMPARED).log_det - self.inverse.log_det

    @cached_property
    def _covariances(self) -> Floats:
        return self.inverse.covariances(np.arange(len(self.entries)))

    def by_row(self, values: Sequence[Floats], others: Sequence[Floats]) -> Floats:
        """Return each row's covariance of two sums of its own effects, given by group."""
        algebra, found = self.algebra, self._covariances
        total = np.zeros(len(values[0]))
        for j, piece in enumerate(algebra.layout.grouped_pieces):
            blocks = found[algebra.pattern.blocks[j]].take(piece.codes, axis=0)  # type: ignore[arg-type]
            total += np.einsum("ia,iab,ib->i", values[j], blocks, others[j])
        for j, k, places in algebra.links:
            blocks = found.take(places)
            total += np.einsum("ia,iab,ib->i", values[j], blocks, others[k])
            total += np.einsum("ia,iab,ib->i", others[j], blocks, values[k])
        return total

    @cached_property
    def by_subject(self) -> tuple[Floats, Floats]:
        """Describe the total, over each subject's rows, of the effects that they all share.

        These are each row's covariance with its subject's total, and each total's variance.
        """
        layout, totals = self.algebra.layout, []
        codes, counts = layout.finest, layout.spec.counts
        for piece, shared in zip(layout.grouped_pieces, self.algebra.shared, strict=True):
            sums = [np.bincount(codes, counts * shared * column) for column in piece.values.T]
            totals.append(np.transpose(sums).take(codes, axis=0))
        pieces = zip(layout.grouped_pieces, self.algebra.shared, strict=True)
        own = self.by_row([piece.values * shared for piece, shared in pieces], totals)
        linked = self.by_row([piece.values for piece in layout.grouped_pieces], totals)
        return linked, np.bincount(codes, counts * own)

    @cached_property
    def row_variances(self) -> Floats:
        """Of the sum of each row's effects."""
        values = [piece.values for piece in self.algebra.layout.grouped_pieces]
        return self.by_row(values, values)


class CoupledFactor:
    """The `Factorisation` of a `CoupledSystem`."""

    local_roots = np.empty((0, 0, 0))

    def __init__(self, rest: Eliminated, top: BlockCholesky, weights: Floats) -> None:
        self.rest, self._top, self._weights = rest, top, weights
        self.inner, self._components = rest.inverse, rest.algebra.components

    @property
    def log_det(self) -> float:
        """Of ``H``."""
        return self._top.log_det + self.inner.log_det

    @cached_property
    def root(self) -> Floats:
        """All coefficients by the border's."""
        return np.concatenate([self._top.root, -self.rest.regression @ self._top.root])

    def _solve(self, right: Floats) -> Floats:
        top, own = np.split(right.reshape(len(right), -1), [len(self.rest.schur)])
        top = self._top.solve(top - self.rest.regression.T @ own)
        # Several columns at once only say how the mode moves.
        rough = self.rest.hurried and right.ndim > 1
        own = (
            self.inner.solve(own, share=self.rest.share * (30 if rough else 1))
            - self.rest.regression @ top
        )
        return np.concatenate([top, own]).reshape(right.shape)

    def solve(self, right: Floats) -> Floats:
        """Solve for a vector, or for the columns of a matrix."""
        found = self._solve(right)
        if self.inner.probes and right.ndim == 1 and found @ right > (ERROR / self.rest.share) ** 2:
            pull = self._weights @ self._components.products(found)
            found += self._solve(right - self.rest.system @ found - pull)
        return found

    @cached_property
    def _congruences(self) -> Floats:
        return self._components.congruences(self.root)

    def shrinkage(self) -> Floats:
        """Sum the parts that come from `root` and from the inner inverse."""
        first = self._congruences.trace(axis1=1, axis2=2)
        first[self.rest.algebra.own] += self.rest.first
        return first

    def traces(self) -> tuple[Floats, Floats]:
        """Sum the parts that come from `root`, from the inner inverse, and from both."""
        return self._traces

    @cached_property
    def _traces(self) -> tuple[Floats, Floats]:
        components, own, p = self._components, self.rest.algebra.own, len(self.rest.schur)
        flat = self._congruences.reshape(components.count, -1)
        second, mixed = flat @ flat.T, np.zeros((len(own),) * 2)
        if not self.rest.hurried:
            pulls = np.array([matrix @ self.root[p:] for matrix in self.rest.algebra.matrices])
            for row, pull in zip(mixed, pulls, strict=True):
                row[:] = np.tensordot(pulls, self.inner.solve(pull, share=ROUGH))
        second[np.ix_(own, own)] += self.rest.second + mixed + mixed.T
        return self.shrinkage(), second

    def leverages(self) -> Floats:
        """Add the inner inverse's part to that of `root`."""
        layout = self._components.layout
        return layout.leverages(self.root, self.local_roots) + self.rest.row_variances

    def sharpen(self, changes: Floats, error: float) -> bool:
        """Give later factors more probes, if ``shrinkage() @ changes`` may be off by `error`."""
        algebra, probes = self.rest.algebra, self.inner.probes
        if not probes:
            return False
        scatter = (algebra.counted @ self.inner.scatter(algebra.places)).T @ changes[algebra.own]
        return algebra.inverter.want(probes, scatter.var(axis=0, ddof=1).max() / error**2)
