"""Linear predictors: the design's columns applied to values of the coefficients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.covariance import Covariance
from bgam.design.clock import Nodes
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.design.terms.grouping import level_columns, sparse_rows
from bgam.errors import BgamError
from bgam.families.hazard import EXPOSURE
from bgam.posterior import Posterior
from bgam.progress import tracked
from bgam.specification import Specification

type Along = tuple[str, ...]
"""The columns to differentiate along, each as often as its order, sorted."""

ALL = slice(None)
MOST_KEPT = 2**28  # Numbers in the draws that are kept of subjects who recur: 2 GB.
AFAR = 10.0  # Added to standard scores, since positive numbers are quicker to rank.


def orders(along: Along) -> dict[str, int] | None:
    """Spell a derivative as the design's terms take it."""
    return dict(Counter(along)) or None


class Recurring(dict[Any, Floats | None]):
    """Levels' draws, kept once asked for twice: crossed factors put each level in many chunks."""

    def stacked(self, keys: list, make: Callable[[list], Iterable[Floats]]) -> Floats:
        """Return an array for each of some keys, and `make` those that are not kept."""
        found: dict = {key: self.get(key) for key in keys}
        if new := [key for key, own in found.items() if own is None]:
            found |= zip(new, make(new), strict=True)
            self.update({key: found[key].copy() for key in new if key in self})
            for key in new[: max(MOST_KEPT // found[new[0]].size - len(self), 0)]:
                self.setdefault(key)
        return np.array([found[key] for key in keys])


@dataclass(frozen=True, eq=False)
class Draws:
    """Some draws of a posterior, with the draws on the last axis of every array.

    With `chosen` None there is one "draw": the fitted values, or else the posterior means.
    """

    posterior: Posterior
    chosen: slice | Ints | None = ALL
    _shared: dict[bytes, Floats] = field(default_factory=dict, init=False, repr=False)
    _whitened: dict[bytes, tuple] = field(default_factory=dict, init=False, repr=False)
    _kept: Recurring = field(default_factory=Recurring, init=False, repr=False)

    @cached_property
    def size(self) -> int:
        """The number of draws."""
        return 1 if self.chosen is None else len(np.arange(self.posterior.size)[self.chosen])

    @property
    def is_point(self) -> bool:
        """Whether these are the fitted values and not random draws."""
        return self.chosen is None

    @cached_property
    def key(self) -> bytes | None:
        """What is equal for the same draws of one posterior."""
        return None if self.is_point else np.arange(self.posterior.size)[self.chosen].tobytes()

    @cached_property
    def point(self) -> Draws:
        """The fitted values."""
        return Draws(self.posterior, None)

    @cached_property
    def hyper(self) -> dict[str, Floats]:
        """The hyperparameters, by key."""
        if self.is_point and (normal := self.posterior.normal):
            return {key: np.array([value]) for key, value in normal.point.items()}
        return {key: self.pick(values) for key, values in self.posterior.hyper.items()}

    def pick(self, values: Floats) -> Floats:
        """Take these draws from an array that has all of them on its first axis."""
        if self.chosen is None:
            return values.mean(axis=0, keepdims=True).T
        return values[self.chosen].T

    def coefficients(self, index: Ints) -> Floats:
        """Return some coefficients, coefficients by draws."""
        if self.is_point:
            return self._centre[index, None]
        if self.posterior.sampled and isinstance(self.chosen, np.ndarray):
            return np.ascontiguousarray(self.posterior.sampled.beta.T[np.ix_(index, self.chosen)])
        # A normal approximation makes all its draws, so it is asked for few coefficients at a time.
        values, starts = np.empty((len(index), self.size)), range(0, len(index), 64)
        for part in (slice(start, start + 64) for start in tracked(starts, len(starts))):
            values[part] = self.pick(self.posterior.coefficients(index[part]))
        return values

    @cached_property
    def _centre(self) -> Floats:
        return self.posterior.centre()

    def effects(self, index: Ints) -> Floats:
        """Return subjects' coefficients, and keep those that recur."""
        if self.is_point or not len(index):
            return self.coefficients(index)
        return self._kept.stacked(index.tolist(), lambda new: self.coefficients(np.array(new)))

    def shared(self, index: Ints) -> Floats:
        """Return coefficients that every chunk of rows needs, and keep them."""
        key = index.tobytes()
        if key not in self._shared:
            self._shared[key] = self.coefficients(index)
        return self._shared[key]

    def whitened(self, index: Ints) -> tuple[Floats, Floats, np.ndarray]:
        """Return `shared` as ``mean + root @ scores``; a row of ones follows the scores."""
        key = index.tobytes()
        if key not in self._whitened:
            mean, unit = self.shared(index).mean(axis=1), np.sqrt(self.size - 1)
            scores, upper = np.linalg.qr(self.shared(index).T - mean)
            scores = np.vstack([scores.T * unit, np.ones(self.size)], dtype=np.float32)
            self._whitened[key] = mean, upper.T / unit, scores
        return self._whitened[key]


@dataclass(frozen=True, eq=False)
class Linear:
    """Rows of ``matrix @ beta[index] + effects @ beta + offset``; `effects` are the subjects'."""

    matrix: Floats
    index: Ints
    effects: sparse.csr_array | None
    offset: Floats

    def mixed(self, weights: sparse.csr_array) -> Linear:
        """Return weighted sums of the rows."""
        effects = None if self.effects is None else weights @ self.effects
        return Linear(weights @ self.matrix, self.index, effects, weights @ self.offset)

    def standardised(self, centre: Floats, sd: Floats) -> Linear:
        """Return the rows less `centre` and divided by `sd`."""
        effects = None if self.effects is None else sparse.diags_array(1 / sd) @ self.effects
        return Linear(self.matrix / sd[:, None], self.index, effects, (self.offset - centre) / sd)

    def __add__(self, other: Linear) -> Linear:
        present = [each for each in (self.effects, other.effects) if each is not None]
        effects, offset = (
            sum(present[1:], present[0]) if present else None,
            self.offset + other.offset,
        )
        if np.array_equal(self.index, other.index):
            return Linear(self.matrix + other.matrix, self.index, effects, offset)
        index = np.union1d(self.index, other.index)
        matrix = np.zeros((len(offset), len(index)))
        for form in (self, other):
            matrix[:, np.searchsorted(index, form.index)] += form.matrix
        return Linear(matrix, index, effects, offset)

    def apply(self, draws: Draws) -> Floats:
        """Evaluate, rows by draws."""
        values = self.matrix @ draws.shared(self.index)
        if self.effects is not None:
            used, effects = compact(self.effects)
            values += effects @ draws.effects(used)
        if self.offset.any():
            values += self.offset[:, None]
        return values

    def scores(self, draws: Draws) -> tuple[Floats, Floats, np.ndarray]:
        """Evaluate rows without `effects` as their means, SDs and `AFAR` plus standard scores.

        The scores are in single precision, which halves the time. As sums of uncorrelated parts
        they are good to about a millionth, whatever the columns are like.
        """
        mean, root, scores = draws.whitened(self.index)
        loadings = self.matrix @ root
        sd = np.linalg.norm(loadings, axis=1)
        loadings /= np.where(sd > 0, sd, 1.0)[:, None]
        loadings = np.hstack([loadings, np.full((len(sd), 1), AFAR)], dtype=np.float32)
        return self.matrix @ mean + self.offset, sd, loadings @ scores

    def by_draws(self, draws: Draws, size: int) -> Iterator[Floats]:
        """Evaluate many rows at `size` draws at a time, as draws by rows."""
        shared, size = draws.shared(self.index), max(size, 1)
        if self.effects is not None:
            used, effects = compact(self.effects)
            subjects = draws.coefficients(used)
        for own in (slice(start, start + size) for start in range(0, draws.size, size)):
            values = shared[:, own].T @ self.matrix.T + self.offset
            yield values if self.effects is None else values + (effects @ subjects[:, own]).T

    def spread(self, covariance: Covariance) -> tuple[Floats, Floats]:
        """Return the variance of each row, and its row of the covariance's factor."""
        if self.effects is None:
            return covariance.spread(self.matrix, self.index)
        used, effects = compact(self.effects)
        matrix = sparse.hstack([sparse.csr_array(self.matrix), effects], format="csr")
        return covariance.spread(matrix, np.concatenate([self.index, used]))


def compact(matrix: sparse.csr_array) -> tuple[Ints, sparse.csr_array]:
    """Return the columns of a sparse matrix that hold anything, and the matrix of those alone."""
    used, columns = np.unique(matrix.indices, return_inverse=True)
    shape = (matrix.shape[0], len(used))
    return used.astype(np.int64), sparse.csr_array((matrix.data, columns, matrix.indptr), shape)


def subject_codes(design: Design, terms: Iterable[int], table: Table) -> dict[int, Ints]:
    """Return each row's level in those terms that have a grouping; -1 if it is unseen."""
    groupings = {number: design.terms[number].grouping for number in terms}
    return {number: each.codes(table) for number, each in groupings.items() if each is not None}


def linear_form(
    design: Design, values: Mapping[int, Floats], subjects: Mapping[int, Ints], offset: Floats
) -> Linear:
    """Assemble the sum of some terms from their evaluated columns; an unseen subject adds 0."""
    count = len(offset)
    dense, index = [np.empty((count, 0))], [np.empty(0, np.int64)]
    entries, positions = [], []
    for number, block in values.items():
        term, first = design.terms[number], design.slices[number].start
        if term.field is not None:
            held = sparse.csr_array(block)  # Each of its rows has equally many entries.
            shape = count, 1 + term.width - term.field.size
            entries.append(held.data.reshape(shape))
            positions.append(first + held.indices.reshape(shape).astype(np.int64))
        elif term.grouping is None:
            dense.append(block)
            index.append(first + np.arange(term.width))
        else:
            entries.append(block * (subjects[number][:, None] >= 0))
            positions.append(first + level_columns(np.maximum(subjects[number], 0), term.width))
    effects = (
        sparse_rows(np.hstack(entries), np.hstack(positions), design.size) if entries else None
    )
    return Linear(np.hstack(dense), np.concatenate(index), effects, offset)


@dataclass(frozen=True, eq=False)
class Exposure:
    """Some rows' cumulative hazards over their last hazards; `form` has the terms that move."""

    nodes: Nodes
    form: Linear

    @classmethod
    def of(cls, design: Design, table: Table, without: Container[int]) -> Exposure:
        """Integrate over the time at risk of rows that have their response."""
        assert design.clock is not None
        for term in (design.terms[number] for number in design.moving if number in without):
            raise BgamError(
                f"{term.label} changes with time, so it cannot be integrated out for a group that "
                "the fit has not seen. Score single rows of known groups, or remove that term."
            )
        entry, stops = design.outcome.entry, table.numbers[design.clock.column]
        nodes = design.clock.nodes(entry.values(table) if entry else 0 * stops, stops)
        table = design.clock.table(table, nodes, design.moving_columns)
        values = {number: design.terms[number].values(table) for number in design.moving}
        subjects = subject_codes(design, design.moving, table)
        return cls(nodes, linear_form(design, values, subjects, design.offset(table)))

    def apply(self, draws: Draws) -> Floats:
        """Evaluate, rows by draws."""
        nodes, etas = self.nodes, self.form.apply(draws)
        etas -= etas[nodes.lasts][nodes.rows]
        with np.errstate(over="ignore"):
            return nodes.integrals(np.exp(etas, out=etas))


def training_forms(
    design: Design, rows: slice | Ints, without: Container[int] = ()
) -> dict[str, Linear | Exposure]:
    """Return each linear predictor's form at some training rows, `without` some terms.

    A hazard has its `Exposure` beside them.
    """
    table = design.table.take(rows)
    forms: dict[str, Linear | Exposure] = {}
    if design.clock is not None:
        forms[EXPOSURE] = Exposure.of(design, table, without)
    for name in design.predictors:
        terms = [i for i, t in enumerate(design.terms) if t.predictor == name and i not in without]
        values = {number: design.training[number][rows] for number in terms}
        subjects = {number: codes[rows] for number, codes in design.subjects.items()}
        forms[name] = linear_form(design, values, subjects, design.offset(table, name))
    return forms


def linear_predictors(
    spec: Specification,
    posterior: Posterior,
    rows: slice | Ints,
    draws: Draws | slice | Ints | None = ALL,
) -> dict[str, Floats]:
    """Return each linear predictor at some training rows, draws by rows.

    The offset, the fitted random effects and any latent process are included.
    """
    chosen = draws if isinstance(draws, Draws) else Draws(posterior, draws)
    etas = {name: form.apply(chosen).T for name, form in training_forms(spec.design, rows).items()}
    if posterior.latent is not None:
        etas["mu"] += chosen.pick(posterior.latent[:, rows]).T
    return etas


def point_predictors(spec: Specification, posterior: Posterior) -> dict[str, Floats]:
    """Return each linear predictor at the training rows, at the fitted or mean coefficients."""
    return {name: eta[0] for name, eta in linear_predictors(spec, posterior, ALL, None).items()}
