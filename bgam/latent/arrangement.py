"""The design as fitting sees it: a dense border, and one small block for each subject.

Vectors over the coefficients are in *layout order*: the border, then the coefficients of the
largest grouping factor, subject by subject. Where other large factors cross that one, they all
follow the border instead, as the `groups` of one sparse matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.design.terms.grouping import level_columns, sparse_rows
from bgam.latent.coordinates import Coordinates, TermBlock
from bgam.latent.repeats import PartlyRepeated
from bgam.specification import Specification

# Up to this many coefficients, a grouping factor is quicker as part of the border.
SMALL_FACTOR = 64
# So are the larger factors beside the largest, up to this many coefficients in all.
CROSSED = 300
# Rows are transformed in pieces of this size, which stay in the processor's cache.
CHUNK = 4096
# So do this many numbers.
CACHED = 50_000

# A block of W: the rows' weights, 1 for the identity, a function of columns, or None for zero.
type Weights = Floats | int | Callable[[Floats], Floats] | None


@dataclass(frozen=True, eq=False)
class Piece:
    """Columns of one linear predictor that share a grouping factor, or have none.

    Attributes
    ----------
    values
        Rows by columns; at a hazard's nodes, `PartlyRepeated`.
    index
        The layout position of each coefficient, levels by columns.
    codes
        The level of each row; None without a grouping factor.
    factor, local
        Which factor that is, and whether it is the one whose levels are eliminated by blocks.
    """

    predictor: int
    values: Any
    index: Ints
    codes: Ints | None = None
    factor: int | None = None
    local: bool = False

    def spread(self, values: Floats, transposed: bool = False) -> Any:
        """Place each row's values in its level's columns; sparse if there are levels."""
        if self.codes is None:
            return values.T if transposed else values
        return sparse_rows(values, self._columns, self.index.size, transposed)

    @cached_property
    def _columns(self) -> Ints:
        assert self.codes is not None
        return level_columns(self.codes, self.values.shape[1])

    def take(self, rows: slice) -> Piece:
        """Return a view of some rows."""
        codes = None if self.codes is None else self.codes[rows]
        if isinstance(self.values, PartlyRepeated):
            return replace(self, values=self.values.take(rows))
        return replace(self, values=self.values[rows], codes=codes)

    @cached_property
    def matrix(self) -> Floats | sparse.csr_array:
        """Rows by coefficients."""
        return self.spread(self.values)

    @cached_property
    def transposed(self) -> Any:
        """Coefficients by rows."""
        return self.spread(self.values, transposed=True)


class Arrangement:
    """Where each coefficient sits, and the products of the design with vectors and itself.

    Parameters
    ----------
    small
        The most coefficients with which the largest factor stays in the border. With None the
        model decides, and may have `groups`.

    Attributes
    ----------
    order, place
        The design position of each layout position, and the reverse.
    border, subjects, width
        The number of coefficients in the border, of subjects, and of coefficients for each.
    ungrouped
        The layout positions of the coefficients outside random effects.
    border_factors
        The layout positions of each other grouping factor, levels by columns.
    groups
        The same for the factors of the sparse matrix, the largest first, and then for its maps.
        With any, there are no `subjects`.
    """

    def __init__(self, coordinates: Coordinates, small: int | None = SMALL_FACTOR) -> None:
        self.coordinates = coordinates
        self.spec = spec = coordinates.spec
        self.size = spec.design.size
        factors: dict[str, list[TermBlock]] = {}
        self._codes: list[Ints] = []
        for block in coordinates.blocks:
            if (grouping := block.term.grouping) is not None:
                if grouping.label not in factors:
                    self._codes.append(grouping.codes(spec.design.table))
                factors.setdefault(grouping.label, []).append(block)
        self._factors, maps = list(factors.values()), []
        for block in (block for block in coordinates.blocks if block.field):
            maps.append(len(self._factors))
            self._factors.append([block])
            self._codes.append(block.term.regions(spec.design.table))
        # Whitening keeps the zeros only of a factor that is constant within each series.
        self._sparse = [spec.holds_series(codes) for codes in self._codes]
        indices = [np.hstack([block.index for block in blocks]) for blocks in self._factors]
        sizes = {
            f: index.size for f, index in enumerate(indices) if self._sparse[f] and f not in maps
        }
        largest = limits.eliminated(sizes)
        least = SMALL_FACTOR if small is None else small
        self._largest = largest if largest is not None and sizes[largest] > least else None
        large = sorted((f for f in sizes if sizes[f] > least), key=lambda f: -sizes[f])
        obstacle = "this method of fitting" if small is not None else obstacle_in(spec)
        coupled = bool(maps) or (not obstacle and sum(sizes[f] for f in large[1:]) > CROSSED)
        for f in maps if obstacle else ():
            limits.check_regions(self._factors[f][0].term.label, indices[f].size)
        self._coupled = large + maps if coupled else []
        self.local_index = (
            indices[large[0]] if large and not coupled else np.empty((0, 0), np.int64)
        )
        self.subjects, self.width = self.local_index.shape
        inside = np.concatenate([self.local_index, *(indices[f] for f in self._coupled)], axis=None)
        self.border = self.size - len(inside)
        if not all(self._sparse):
            obstacle = "a random effect whose levels change within the correlated series"
        limits.check_crossed(self.border, len(inside), obstacle)
        self.order = np.concatenate([np.delete(np.arange(self.size), inside), inside])
        self.place = np.argsort(self.order)
        self.ungrouped = self.place[coordinates.ungrouped]
        self.groups = [self.place[indices[f]] for f in self._coupled]
        self.border_factors = [own for i in indices if (own := self.place[i])[0, 0] < self.border]

    @property
    def predictors(self) -> Ints:
        """The number of the linear predictor that each layout position belongs to."""
        design = self.spec.design
        numbers = [design.predictors.index(term.predictor) for term in design.terms]
        return np.repeat(numbers, [term.size for term in design.terms])[self.order]

    @property
    def finest(self) -> Ints:
        """Each row's level of the eliminated factor, or else of the one with the most levels."""
        return max(self._codes, key=np.max) if self._largest is None else self._codes[self._largest]

    @cached_property
    def pieces(self) -> list[Piece]:
        """The pieces on all rows."""
        return self.take(slice(None))

    @property
    def grouped_pieces(self) -> list[Piece]:
        """Those of the `groups`."""
        return self.pieces[len(self.pieces) - len(self.groups) :]

    def take(self, rows: slice) -> list[Piece]:
        """Build the pieces for some rows, with those of the subjects or the `groups` last."""
        design = self.spec.design
        training = {t: v[rows] for t, v in zip(design.terms, design.training, strict=True)}
        maps = {block.term for block in self.coordinates.blocks if block.field}
        training |= {t: np.asarray(v) for t, v in training.items() if t.field and t not in maps}
        pieces = []
        for k, predictor in enumerate(design.predictors):
            outside = (
                term.dense(where, training[term]) if term in maps else (where, training[term])
                for term, where in zip(design.terms, design.slices, strict=True)
                if term.predictor == predictor and term.grouping is None
            )
            own = [(part, np.r_[where]) for where, part in outside if part.shape[1]]
            if own:
                pieces.append(self._ungrouped(k, *zip(*own, strict=True)))
            for f, blocks in enumerate(self._factors):
                if blocks := [block for block in blocks if block.term.predictor == predictor]:
                    codes = self._codes[f][rows]
                    values = np.hstack(
                        [
                            np.ones((len(codes), 1)) if b.field else training[b.term] @ b.rotation
                            for b in blocks
                        ]
                    )
                    index = self.place[np.hstack([block.index for block in blocks])]
                    inside = index[0, 0] >= self.border
                    piece = Piece(k, values, index, codes, f, inside and not self.groups)
                    # Below this size, a sparse matrix costs more to set up than it saves.
                    tiny = not inside and len(values) * index.size < CACHED
                    if tiny or not self._sparse[f]:
                        dense = np.zeros((len(values), *index.shape))
                        dense[np.arange(len(values)), piece.codes] = values
                        piece = Piece(k, dense.reshape(-1, index.size), index.reshape(1, -1))
                    pieces.append(piece)
        firsts = [index[0, 0] for index in self.groups]
        return sorted(
            pieces,
            key=lambda p: (
                np.searchsorted(firsts, p.index[0, 0], "right"),
                p.local,
                p.codes is not None,
            ),
        )

    def _ungrouped(self, predictor: int, parts: Sequence[Floats], places: Sequence[Ints]) -> Piece:
        index = np.concatenate(places)
        inner = np.searchsorted(self.coordinates.ungrouped, index)
        transform = self.coordinates.transform[np.ix_(inner, inner)]
        if repeated := PartlyRepeated.of(parts, transform):
            return Piece(predictor, repeated, self.place[index][None])
        values = np.empty((len(parts[0]), len(index)))
        for start in range(0, len(values), CHUNK):
            rows = slice(start, start + CHUNK)
            np.matmul(np.hstack([part[rows] for part in parts]), transform, out=values[rows])
        return Piece(predictor, values, self.place[index][None])

    @cached_property
    def offsets(self) -> Floats:
        """Each linear predictor where all coordinates are zero: predictors by rows."""
        design, centre = self.spec.design, self.coordinates.centre
        offsets = np.stack([design.offset(design.table, name) for name in design.predictors])
        for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
            if centre[where].any():
                offsets[design.predictors.index(term.predictor)] += values @ centre[where]
        return offsets

    def predict(self, delta: Floats) -> Floats:
        """Return the linear predictors, predictors by rows."""
        etas = self.offsets.copy()
        for piece in self.pieces:
            etas[piece.predictor] += piece.matrix @ delta[piece.index.ravel()]
        return etas

    def project(
        self, scores: Sequence[Floats] | Floats, pieces: Sequence[Piece] | None = None
    ) -> Floats:
        """Return ``X' scores``, given one vector over the rows for each predictor."""
        total = np.zeros(self.size)
        for piece in pieces or self.pieces:
            total[piece.index.ravel()] = piece.transposed @ scores[piece.predictor]
        return total

    def leverages(self, factor: Floats, local_roots: Floats) -> Floats:
        """Return each row's covariance of the linear predictors: predictors twice, by rows."""
        count, n = self.offsets.shape
        piece, *others = self.pieces
        if isinstance(piece.values, PartlyRepeated) and not others:
            return piece.values.squares(factor[piece.index[0]])[None, None]
        leverages = np.empty((count, count, n))
        for rows, roots in self.row_roots(factor, local_roots):
            np.einsum("kij,lij->kli", roots, roots, out=leverages[:, :, rows])
        return leverages

    def row_roots(self, factor: Floats, local_roots: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield chunks of rows, with the design times a root of the coefficients' covariance.

        That covariance is ``factor @ factor.T`` plus each subject's own block. The products are
        predictors by rows by columns: the factor's, then those of the row's own subject.
        """
        count, shared = len(self.offsets), factor.shape[1]
        factors = []
        for piece in self.pieces:
            own = np.zeros((piece.index.size, shared + self.width))
            own[:, :shared] = factor[piece.index.ravel()]
            if piece.local:
                local = local_roots[:, piece.index[0] - self.border]
                own[:, shared:] = local.reshape(-1, self.width)
            factors.append(own)
        for rows, pieces in self._chunks:
            roots = np.zeros((count, rows.stop - rows.start, shared + self.width))
            for piece, own in zip(pieces, factors, strict=True):
                roots[piece.predictor] += piece.matrix @ own
            yield rows, roots

    @cached_property
    def _chunks(self) -> list[tuple[slice, list[Piece]]]:
        n, step = self.offsets.shape[1], max(CACHED // max(self.border, 1), 256)
        chunks = (slice(start, min(start + step, n)) for start in range(0, n, step))
        return [(rows, [p if n <= step else p.take(rows) for p in self.pieces]) for rows in chunks]


def obstacle_in(spec: Specification) -> str:
    """Name what keeps a model from having `groups`, if anything does."""
    obstacles = {
        "a correlation structure": spec.series is not None,
        "a hazard": spec.design.clock is not None or spec.likelihood is not None,
        "more than one linear predictor": len(spec.design.predictors) > 1,
    }
    return next((name for name, present in obstacles.items() if present), "")


def diagonal_blocks(weights: Sequence[Weights]) -> list[list[Weights]]:
    """Return the blocks of a W that does not link one predictor with another."""
    return [[w if k == m else None for m in range(len(weights))] for k, w in enumerate(weights)]


def block_product(left: Piece, weights: Any, right: Piece) -> Floats:
    """Return ``left' W right``; for pieces of one factor, just each level's own block."""
    values, transposed = right.values, left.transposed
    if callable(weights):
        values = weights(values)
    elif isinstance(weights, np.ndarray):
        if left is right and left.codes is None:
            return _weighted_square(values, weights)
        if right.values.shape[1] <= left.values.shape[1] and isinstance(values, np.ndarray):
            values = values * weights[:, None]
        else:
            transposed = left.spread(left.values * weights[:, None], transposed=True)
    if right.codes is None or right.factor == left.factor:
        return transposed @ values
    return (transposed.tocsr() @ right.spread(values)).toarray()


def _weighted_square(values: Floats | PartlyRepeated, weights: Floats) -> Floats:
    """Return ``values' diag(weights) values``, without a weighted copy of all the rows."""
    if isinstance(values, PartlyRepeated):
        totals, cross, mixing = values.blocks(weights)
        still, moving = map(_weighted_square, (values.still, values.moving), (totals, weights))
        return mixing.T @ np.block([[still, cross], [cross.T, moving]]) @ mixing
    total, step = np.zeros((values.shape[1],) * 2), max(CACHED // max(values.shape[1], 1), 256)
    positive = weights.min() >= 0
    scales = np.sqrt(weights) if positive else weights
    for start in range(0, len(values), step):
        rows = values[start : start + step]
        scaled = rows * scales[start : start + step, None]
        # A matrix times its own transpose takes half the work.
        total += scaled.T @ (scaled if positive else rows)
    return total


def transform_pieces(
    pieces: Sequence[Piece], vector: Floats, transform: Callable[[Floats], Floats]
) -> tuple[list[Piece], Floats]:
    """Apply one linear map of the rows, within series, to all pieces and a vector at once."""
    result = transform(np.column_stack([*(piece.values for piece in pieces), vector]))
    parts = np.split(result, np.cumsum([piece.values.shape[1] for piece in pieces]), axis=1)
    changed = [
        replace(piece, values=np.ascontiguousarray(part))
        for piece, part in zip(pieces, parts[:-1], strict=True)
    ]
    return changed, parts[-1][:, 0]
