"""All the unknowns of a model in one vector, arranged as a formula's coefficients are.

The formulas' coordinates come first, part after part, and then the user's unknowns. Those have a
flat prior here, since their own is in the user's density.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from scipy import sparse

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.bases.product import spans
from bgam.engines.joint.graph import Unknown
from bgam.engines.nuts.stages import MANY_LEVELS
from bgam.engines.part import Part
from bgam.latent.arrangement import Arrangement
from bgam.latent.coordinates import Coordinates, OtherPrior

# The precision that stands for a flat prior. No unknown is large enough to feel it.
FLAT = 1e-100
# A factor whose levels are coupled is treated exactly, as part of the border, up to this size.
MOST_COUPLED = 400


@dataclass(frozen=True)
class Flat:
    """One of the user's unknowns as a block of coordinates, with its longest axis as levels."""

    index: Ints
    matrices: Floats
    diagonal: bool = True
    field: None = None


class Stacked(Coordinates):
    """The `Coordinates` of several formulas, side by side with the user's unknowns.

    A hyperparameter's key here is the name of its variable.

    Attributes
    ----------
    spans
        The positions of each part, and then of each unknown.
    first, start
        The position of the first unknown, and PyMC's start with every predictor flat.
    latent
        The positions of the covariates' true values.
    factors
        The positions of each grouping factor and each long unknown, levels by columns.
    """

    def __init__(self, parts: Sequence[Part], unknowns: Sequence[Unknown]) -> None:
        self.parts, self.members = parts, [Coordinates(part.spec) for part in parts]
        sizes = [*(part.spec.design.size for part in parts), *(u.start.size for u in unknowns)]
        self.spans, self.size = spans(sizes), sum(sizes)
        self.first = sum(sizes[: len(parts)])
        self._each = list(zip(parts, self.members, self.spans, strict=False))
        self.parameters = {
            part.hyper[p.key]: p
            for part in parts
            for p in part.spec.parameters
            if p.key in part.hyper
        }
        blocks: list[Any] = []
        grouped: dict[Any, list[Ints]] = {}
        for part, member, span in self._each:
            for block in member.blocks:
                blocks.append(replace(block, index=block.index + span.start))
                if block.term.grouping is not None:
                    grouped.setdefault((part, block.term.grouping.label), []).append(
                        blocks[-1].index
                    )
        self.factors = [np.hstack(indices) for indices in grouped.values()]
        self.start, self._flats = np.zeros(self.size), 0
        for unknown, span in zip(unknowns, self.spans[len(parts) :], strict=True):
            if not unknown.start.size:
                continue
            self.start[span], self._flats = unknown.start.ravel(), self._flats + 1
            index: Any = np.arange(span.start, span.stop).reshape(unknown.start.shape or 1)
            index = np.moveaxis(index, int(np.argmax(index.shape)), 0).reshape(max(index.shape), -1)
            blocks.append(Flat(index, np.eye(index.shape[1])[None]))
            self.factors.append(index)
        self.blocks = blocks
        own = zip(unknowns, self.spans[len(parts) :], strict=True)
        self.latent: Ints = np.r_[0:0, *(span for unknown, span in own if unknown.is_latent)]
        self.unpenalised = self._joined(lambda member: member.unpenalised)
        self.ungrouped = self._joined(lambda member: member.ungrouped)

    def _joined(self, positions: Callable[[Coordinates], Any]) -> Ints:
        own = (np.asarray(positions(m), np.int64) + span.start for _, m, span in self._each)
        return np.concatenate([np.empty(0, np.int64), *own])

    @override
    def weights(self, hyper: Mapping[str, Any]) -> list[Any]:
        own = (member.weights(part.keyed(hyper)) for part, member, _ in self._each)
        return [weight for weights in own for weight in weights] + [FLAT] * self._flats

    @override
    def others(self, hyper: Mapping[str, Any]) -> list[OtherPrior]:
        return [
            prior._replace(places=prior.places + span.start)
            for part, member, span in self._each
            for prior in member.others(part.keyed(hyper))
        ]

    @override
    def to_beta(self, delta: Floats) -> Floats:
        return self._mapped(Coordinates.to_beta, delta)

    @override
    def to_delta(self, beta: Floats) -> Floats:
        return self._mapped(Coordinates.to_delta, beta)

    def _mapped(self, function: Callable[[Coordinates, Floats], Floats], x: Floats) -> Floats:
        result = x.copy()
        for _, member, span in self._each:
            result[..., span] = function(member, x[..., span])
        return result

    def outputs(self, names: Sequence[str]) -> dict[str, tuple[sparse.csr_array, Floats]]:
        """Return the matrix and the offset that give some predictors or coefficients."""
        found = {}
        for part, member, span in self._each:
            place = sparse.eye_array(span.stop - span.start, self.size, k=span.start, format="csr")
            if part.beta in names:
                found[part.beta] = _change(member) @ place, member.centre
            layout = Arrangement(member)
            for name in part.linear.keys() & names:
                k = part.spec.design.predictors.index(part.etas[name])
                pieces = (piece for piece in layout.pieces if piece.predictor == k)
                matrix = sum(
                    sparse.csr_array(piece.matrix) @ place[layout.order[piece.index.ravel()]]
                    for piece in pieces
                )
                found[name] = matrix, layout.offsets[k]
        return {name: found[name] for name in names if name in found}


def _change(coordinates: Coordinates) -> sparse.csr_array:
    """Return the matrix of `Coordinates.change`."""
    blocks = [block for block in coordinates.blocks if block.term.grouping is not None]
    order = np.argsort(np.concatenate([coordinates.ungrouped, *(b.index.ravel() for b in blocks)]))
    levels = (sparse.kron(sparse.eye_array(len(b.index)), b.rotation) for b in blocks)
    return sparse.csr_array(sparse.block_diag([sparse.coo_array(coordinates.transform), *levels]))[
        order
    ][:, order]


class Blocks(Arrangement):
    """The `Arrangement` of a stacked vector, without rows: a border, and a block for each level.

    Factors with the same number of levels, such as a subject's effects in two predictors or a
    row's two true values, share their blocks if nothing couples one level to another.

    Parameters
    ----------
    are_apart
        Tells whether the density leaves the rows of some positions uncoupled.
    """

    def __init__(self, coordinates: Stacked, are_apart: Callable[[Ints], bool]) -> None:
        self.coordinates, self.size, self.groups = coordinates, coordinates.size, []
        factors = [index for index in coordinates.factors if len(index) >= MANY_LEVELS]
        factors.sort(key=np.size, reverse=True)
        best: list[Ints] = []
        for first in factors:
            # Ignoring a coupling costs only some mixing, and a large border costs more.
            if first.size > MOST_COUPLED or are_apart(first):
                joined = [first]
                for other in (f for f in factors if f is not first and len(f) == len(first)):
                    if other.size > MOST_COUPLED or are_apart(np.hstack([*joined, other])):
                        joined.append(other)
                best = max(best, joined, key=lambda indices: sum(map(np.size, indices)))
        self.local_index = np.hstack(best) if best else np.empty((0, 0), np.int64)
        self.subjects, self.width = self.local_index.shape
        self.border = self.size - self.local_index.size
        limits.check_crossed(self.border, self.local_index.size, "a hand-written model")
        ends = coordinates.ungrouped, self.local_index.ravel()
        middle = np.setdiff1d(np.arange(self.size), np.concatenate(ends))
        self.order = np.concatenate([ends[0], middle, ends[1]])
        self.place = np.argsort(self.order)
        self.border_factors = [self.place[f] for f in factors if not any(f is b for b in best)]
