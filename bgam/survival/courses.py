"""A hazard's integral as running totals, where many rows share one course over time.

Under proportional hazards all rows do, and under ``s(time, by=arm)`` all those of an arm. Each
course is then evaluated once, in fine cells, and a row's integral is a difference of two totals.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import Numeric, columns_read
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.specification import Specification

# The cells for each node of the model's rule, if there were one event. Their error falls as their
# number squared, and standard errors as the root of the events.
CELLS, FEWEST_EVENTS, MOST_EVENTS = 12, 100, 1e6
# Cells pay if they are this many times fewer than the nodes of rows that all lasted to the end.
DEARER = 5


@dataclass(frozen=True, eq=False)
class Courses:
    """Sums over the cells in which each row is at risk.

    Attributes
    ----------
    table
        The middle of each cell of each course in turn.
    widths
        Of one course's cells.
    picker
        Rows by the edges of all cells. It turns totals up to the edges into those of the rows.
    """

    table: Table
    widths: Floats
    picker: sparse.csr_array

    @classmethod
    def of(cls, spec: Specification) -> Courses:
        """Cut the follow-up of a hazard's own rows into cells."""
        design, response, clock = spec.design, spec.response, spec.design.clock
        assert clock is not None
        edges = np.union1d(clock.spaced(int(_fineness(spec) * clock.density)), clock.breaks)
        codes, widths = _codes(design), np.diff(edges)
        first = np.unique(codes, return_index=True)[1]
        table = design.table.take(first.repeat(len(widths)))
        table.numbers[clock.column] = np.tile(edges[:-1] + widths / 2, len(first))

        def up_to(times: Floats) -> sparse.csr_array:
            cells = np.searchsorted(edges[1:-1], times)
            shares = (times - edges[cells]) / widths[cells]
            columns = (codes * len(edges) + cells)[:, None] + [0, 1]
            values, starts = np.column_stack([1 - shares, shares]), 2 * np.arange(len(times) + 1)
            shape = len(times), len(first) * len(edges)
            return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape)

        picker = up_to(response.y)
        if (response.starts > clock.first).any():
            picker = picker - up_to(response.starts)
        return cls(table, widths, picker)

    def integrals(self, values: Floats) -> Floats:
        """Integrate a vector over the cells, or the columns of a matrix, for each row."""
        parts = values.reshape(-1, len(self.widths), values[0].size) * self.widths[:, None]
        totals = np.zeros((len(parts), len(self.widths) + 1, parts.shape[2]))
        np.cumsum(parts, axis=1, out=totals[:, 1:])
        return self.picker @ totals.reshape(-1, *values.shape[1:])

    def at_risk(self, values: Floats) -> Floats:
        """Add up the rows' values, times their time in each cell: the transpose of `integrals`."""
        ends = (self.picker.T @ values).reshape(-1, len(self.widths) + 1, values[0].size)
        totals = ends[:, :0:-1].cumsum(axis=1)[:, ::-1] * self.widths[:, None]
        return totals.reshape(-1, *values.shape[1:])


def are_shared(spec: Specification) -> bool:
    """Tell whether a model is a hazard with so few courses that their cells beat its nodes."""
    design = spec.design
    if design.clock is None or any(design.terms[number].grouping for number in design.moving):
        return False
    return bool(_codes(design).max() < 2 + len(design.table) / (DEARER * _fineness(spec)))


def as_factors(still: Floats, moving: Floats) -> tuple[Floats, Floats]:
    """Turn the two parts of a log hazard into the rows' risks and the course that multiplies them.

    The parts may be huge and cancel, as under ``s(time, by=year)``, so the level goes to the risks.
    """
    level = moving.max()
    return np.exp(still + level), np.exp(moving - level)


def moving_offsets(design: Design) -> list[Numeric]:
    """List the offsets that change as a hazard's time runs."""
    return [offset for offset in design.offsets["mu"] if design.outcome.time in offset.columns]


def _fineness(spec: Specification) -> float:
    events = spec.response.weights @ spec.response.events
    return CELLS * float(np.clip(events, FEWEST_EVENTS, MOST_EVENTS)) ** 0.25


def _codes(design: Design) -> Ints:
    """Number the rows' courses."""
    table, moving = design.table, [design.terms[number] for number in design.moving]
    names = set(columns_read([*moving, *moving_offsets(design)])) - {design.outcome.time}
    columns = [table.labels[c].codes if c in table.labels else table.numbers[c] for c in names]
    if not columns:
        return np.zeros(len(table), np.int64)
    frame = pd.DataFrame(np.column_stack(columns))
    return frame.groupby(list(frame), sort=False).ngroup().to_numpy()
