"""The likelihood of a hazard whose rows share `Courses`, at a cost that no node adds to.

In a cell, a row's design is its own at its stop, with the columns that move taken at the cell
instead. Every sum over rows and cells then splits into one over rows and one over cells.
"""

from dataclasses import replace
from typing import Any, NamedTuple, override

import numpy as np

from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues
from bgam.latent.arrangement import Piece
from bgam.latent.factorisation import Algebra, Factorisation, System
from bgam.latent.likelihood import GeneralLikelihood, Mode, Sensitivity
from bgam.latent.precision import Components
from bgam.survival.courses import Courses, as_factors, moving_offsets


class _Hazards(NamedTuple):
    """The hazards at some coefficients: a row's `risk` times the `course` in a cell.

    Attributes
    ----------
    stops
        Each row's log hazard at its stop.
    risks
        With the rows' weights.
    totals
        The course's integral for each row.
    """

    stops: Floats
    risks: Floats
    course: Floats
    totals: Floats


class SummedLikelihood(GeneralLikelihood):
    """A hazard's likelihood, on one row for each of the data's.

    A mode's ``etas`` are the logs of the rows' mean hazards.
    """

    def __init__(self, components: Components, algebra: Algebra) -> None:
        super().__init__(components, algebra)
        layout, coordinates = self.layout, self.layout.coordinates
        whole = layout.spec.observed
        design, self._courses = whole.design, Courses.of(whole)
        self._rows = layout.spec.response.rows
        self._events = self._rows.weights * self._rows.y

        # The columns that move, at the rows' stops and in the cells.
        self._stops = np.hstack([design.training[number] for number in design.moving])
        self._cells = np.hstack(
            [design.terms[j].values(self._courses.table) for j in design.moving]
        )
        own = np.r_[tuple(design.slices[number] for number in design.moving)]
        # Their coefficients are `centre + mixing @ delta`.
        self._mixing = np.zeros((len(own), layout.size))
        inner = np.searchsorted(coordinates.ungrouped, own)
        self._mixing[:, layout.ungrouped] = coordinates.transform[inner]
        self._offsets = [
            sum((o.values(table) for o in moving_offsets(design)), values @ coordinates.centre[own])
            for table, values in ((design.table, self._stops), (self._courses.table, self._cells))
        ]
        self._score = layout.project([self._events])
        # Fresh memory of this size costs more than filling it.
        self._room = np.empty(layout.pieces[0].values.shape)
        self._latest: tuple[Any, ...] = (None,)

    def _hazards(self, delta: Floats) -> _Hazards:
        # The information and the sensitivity are asked for where the last step ended.
        if delta is not self._latest[0]:
            stops, moving = self.layout.predict(delta)[0], self._mixing @ delta
            still = stops - self._stops @ moving - self._offsets[0]
            risks, course = as_factors(still, self._cells @ moving + self._offsets[1])
            risks *= self._rows.weights
            # After a late entry, rounding can take the whole of a hazard that has vanished.
            totals = np.maximum(self._courses.integrals(course), course.min() * self._rows.exposure)
            self._latest = delta, _Hazards(stops, risks, course, totals)
        return self._latest[1]

    def _project(self, by_row: Floats, by_cell: Floats) -> Floats:
        """Return ``X'v`` over all rows and cells, given the totals of ``v`` in each."""
        moved = by_cell @ self._cells - by_row @ self._stops
        return self.layout.project([by_row]) + moved @ self._mixing

    @override
    def _first_guess(self, scalars: Floats, weights: Floats) -> Floats:
        return np.zeros(self.layout.size)

    @override
    def _point(
        self, delta: Floats, scalars: Floats, weights: Floats
    ) -> tuple[float, float, Floats, Floats]:
        stops, risks, course, totals = self._hazards(delta)
        expected, pull = risks * totals, weights @ self.components.products(delta)
        loglik = float(self._events @ stops - expected.sum())
        gradient = self._score - self._project(expected, course * self._courses.at_risk(risks))
        etas = np.log(expected / (self._rows.weights * self._rows.exposure))
        return loglik - float(delta @ pull) / 2, loglik, gradient - pull, etas[None]

    @override
    def _observed(self, delta: Floats, etas: Floats, scalars: Floats) -> System:
        """Add the spread of the design within rows to the information of the rows' mean designs."""
        _, risks, course, totals = self._hazards(delta)
        expected, (dense, *grouped) = risks * totals, self.layout.pieces
        means = self._courses.integrals(course[:, None] * self._cells) / totals[:, None]
        mixing = self._mixing[:, dense.index[0]]
        values = np.matmul(means - self._stops, mixing, out=self._room)
        values += dense.values
        between = self.algebra.gram([[expected]], [replace(dense, values=values), *grouped])
        within = (self._cells.T * (course * self._courses.at_risk(risks))) @ self._cells
        within -= (means.T * expected) @ means
        return between + self.algebra.gram([[within.__matmul__]], [Piece(0, mixing, dense.index)])

    @override
    def sensitivity(
        self, hyper: HyperValues, scalars: Floats, mode: Mode, factor: Factorisation, edf: float
    ) -> Sensitivity:
        """Differentiate through the weights, by ``X'(expected events * leverages)``."""
        _, risks, course, totals = self._hazards(mode.delta)
        cells, integrals = self._cells, self._courses.integrals
        # A row's leverage in a cell is `own + 2 * cross @ cells[cell] + shared[cell]`.
        across = factor.solve(self._mixing.T)
        inner = self._mixing @ across
        whole = sum(piece.matrix @ across[piece.index.ravel()] for piece in self.layout.pieces)
        cross = whole - self._stops @ inner
        own = factor.leverages()[0, 0] - np.vecdot(whole + cross, self._stops)
        shared = np.vecdot(cells @ inner, cells)

        by_row = own * totals + integrals(course * shared)
        by_row += 2 * np.vecdot(cross, integrals(course[:, None] * cells))
        by_cell = self._courses.at_risk(risks * own) + shared * self._courses.at_risk(risks)
        by_cell += 2 * np.vecdot(self._courses.at_risk(risks[:, None] * cross), cells)
        drift, none = self._project(risks * by_row, course * by_cell), np.empty(0)
        return Sensitivity(none, np.empty((0, 0)), np.empty((0, len(drift))), none, drift)
