"""What survival curves and simulated event times need beyond a mean's predictors.

A cumulative hazard is ``exp(eta) * elapsed``. The terms that stand still make eta, and `elapsed`
integrates the exponential of those that move. So frailties and the data's rows only shift eta, and
survival is averaged over them as any other function of a predictor is.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.clock import Clock
from bgam.design.data.table import Table
from bgam.errors import BgamError, listing
from bgam.results.estimates.layout import distinct
from bgam.results.estimates.linear_forms import Along
from bgam.results.estimates.quantity import CHUNK, chunks, splits
from bgam.results.means.estimand import Estimand

# A curve has no other rows to average its errors with, so its rule is finer than the fit's.
FINER, FEWEST = 4.0, 3
# Event times are drawn from a hazard that is constant in so many cells for each node of the rule.
CELLS = 5
# The estimate of an event time is its mean over so many evenly spaced chances.
CHANCES = 200

#: The sum of the terms that move, or its derivative, at some rows: rows by draws.
type Moving = Callable[[Table, Along], Floats]


def elapsed(estimand: Estimand, table: Table, moving: Moving, size: int, along: Along) -> Floats:
    """Return the time, or under a hazard its integral; or a derivative. Rows by `size` draws."""
    name, clock = estimand.time, estimand.spec.design.clock
    assert name is not None
    times = table.numbers[name]
    if clock is None:
        own = np.full(len(times), float(along == (name,))) if along else times
        return np.broadcast_to(own[:, None], (len(times), size))
    codes, first = _alike(estimand, table, name)
    table, times = table.take(first), times[first]
    values = np.zeros((len(times), size))
    if name in along:
        # The slope of an integral is its integrand.
        rest = list(along)
        rest.remove(name)
        at_risk = np.flatnonzero(times >= clock.first)
        values[at_risk] = _hazard(moving, table.take(at_risk), tuple(rest))
        return values[codes]
    clock = replace(clock, density=FINER * clock.density)
    # Each integral goes on from the last one along the same course.
    courses, starts = _alike(estimand, table)[0], np.full(len(times), clock.first)
    order = np.lexsort((times, courses))
    order = order[times[order] > clock.first]
    following = np.flatnonzero(np.diff(courses[order]) == 0)
    earlier, later = order[following], order[following + 1]
    starts[later] = times[earlier]
    each = FEWEST + clock.density * (1 - len(later) / max(len(order), 1))
    for rows in chunks(order, int(CHUNK / size / each)):
        part = table.take(rows)
        values[rows] = _integrals(clock, moving, part, starts[rows], times[rows], along)
    for before, row in zip(earlier.tolist(), later.tolist(), strict=True):
        values[row] += values[before]
    return values[codes]


def event_times(
    estimand: Estimand, table: Table, moving: Moving, eta: Floats, rng: np.random.Generator | None
) -> Floats:
    """Draw each row's time, given that it is at risk at its start; without `rng`, give the mean.

    Past the data's last time the hazard stays as it was.
    """
    design = estimand.spec.design
    clock, entry = design.clock, design.outcome.entry
    assert clock is not None
    edges = np.union1d(clock.spaced(int(CELLS * clock.density)), clock.breaks)
    widths, cells = np.diff(edges), len(edges) - 1
    codes, first = _alike(estimand, table)
    totals = np.zeros((len(first), cells + 1, eta.shape[1]))
    for own in chunks(np.arange(len(first)), CHUNK // totals[0].size):
        low, high = np.tile([edges[:-1], edges[1:]], len(own))
        parts = _integrals(clock, moving, table.take(first[own].repeat(cells)), low, high, ())
        totals[own, 1:] = parts.reshape(len(own), cells, -1).cumsum(axis=1)

    def total(edge: Ints) -> Floats:
        return totals[codes[:, None], edge, np.arange(eta.shape[1])]

    def rate(cell: Ints) -> Floats:
        return (total(cell + 1) - total(cell)) / widths[cell]

    starts = np.full((len(table), 1), clock.first)
    if entry is not None and set(entry.columns) <= set(table.numbers):
        starts = np.maximum(starts, entry.values(table)[:, None])
    waits = -np.log((np.arange(CHANCES) + 0.5) / CHANCES)
    with np.errstate(all="ignore"):
        cell = np.minimum(np.searchsorted(edges, starts, "right"), cells) - 1
        target = total(cell) + rate(cell) * (starts - edges[cell])
        target = target + np.exp(-eta) * (rng.standard_exponential(eta.shape) if rng else waits)
        cell = np.zeros(target.shape, np.int64)
        for step in 2 ** np.arange(cells.bit_length())[::-1]:
            later = np.minimum(cell + step, cells - 1)
            cell = np.where(total(later) < target, later, cell)
        times = edges[cell] + (target - total(cell)) / rate(cell)
    # A prior's hazard can overflow, or vanish.
    times = np.minimum(np.fmax(times, np.nextafter(starts, np.inf)), 1e100 * clock.last)
    return times if rng else times.mean(axis=1, keepdims=True)


def check_times(name: str, table: Table) -> None:
    """Refuse times before the origin."""
    if (early := table.numbers[name] < 0).any():
        found = (f"{value:g}" for value in np.unique(table.numbers[name][early]))
        raise BgamError(f"{name} counts from zero, and cannot be {listing(found, 5)}.")


def _alike(estimand: Estimand, table: Table, *also: str) -> tuple[Ints, Ints]:
    """Number the rows whose hazards move alike, and give the first of each kind."""
    design = estimand.spec.design
    names = {*design.moving_columns} - {estimand.time} | {*also}
    if any(design.terms[number].grouping for number in design.moving):
        names.update(estimand.subject_columns)
    columns: list[np.ndarray] = [values for name, values in table.numbers.items() if name in names]
    columns += [labels.codes for name, labels in table.labels.items() if name in names]
    return distinct(columns, len(table))


def _integrals(
    clock: Clock, moving: Moving, table: Table, starts: Floats, stops: Floats, along: Along
) -> Floats:
    nodes = clock.nodes(starts, stops, FEWEST)
    at_nodes = clock.table(table, nodes, {*table.numbers, *table.labels})
    return nodes.integrals(_hazard(moving, at_nodes, along))


def _hazard(moving: Moving, table: Table, along: Along) -> Floats:
    """Return the exponential of the terms that move, or a derivative, by Leibniz's rule."""

    @cache
    def slope(along: Along) -> Floats:
        if not along:
            with np.errstate(over="ignore"):
                return np.exp(moving(table, ()))
        parts = (moving(table, (along[0], *a)) * slope(b) for a, b in splits(along[1:]))
        return sum(parts, start=next(parts))

    return slope(along)
