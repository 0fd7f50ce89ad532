"""From an estimand to its `Estimate`, at given rows or on the grid of a curve."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.design.data.frames import Frame
from bgam.design.data.table import Table
from bgam.errors import BgamError, listing
from bgam.frequencies import Frequencies
from bgam.posterior import Posterior
from bgam.results.curves.chances import Chance, StandardisedChance
from bgam.results.curves.grid import Grid, Plan
from bgam.results.curves.matrices import levelled
from bgam.results.curves.request import Request, settled
from bgam.results.estimates import bands
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.layout import Layout, distinct, shown
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.meaning import Meaning
from bgam.results.estimates.quantity import Gather, Interleave, Kept, Quantity, WeightedSum
from bgam.results.estimates.recipe import Source
from bgam.results.estimates.resolution import POINTS
from bgam.results.means.centiles import Centile, affordable
from bgam.results.means.estimand import Estimand
from bgam.results.means.forecast import Forecast
from bgam.results.means.mean import Mean
from bgam.results.means.new_data import (
    check_subjects,
    columns_of,
    flag_extrapolation,
    telling_rows,
)
from bgam.results.means.processes import Latent, Process, series_columns
from bgam.results.means.shares import row_shares
from bgam.results.means.standardised import Standardised
from bgam.results.means.wording import meaning_of


def _is_heavy(estimand: Estimand, posterior: Posterior) -> bool:
    """Tell whether a mean over subjects has tails too heavy for a mean of its own.

    The data's extreme rows decide it, so that it does not depend on the rows that are asked for.
    """
    if estimand.random == "new" and estimand.heavy_terms and estimand.obstacle:
        return True
    if not (posterior.sampled and estimand.averaged and estimand.unbounded):
        return False
    table = estimand.spec.design.table
    rows = np.unique([0, *table.extremes(estimand.covariates)])
    weights = estimand.spec.response.weights[rows]
    mean = Mean(estimand=estimand, posterior=posterior, table=table.take(rows), weights=weights)
    return bands.pointwise(mean, np.arange(len(rows)), Draws(posterior), 0.95).robust


def checked_seed(seed: Any) -> int:
    """Read the seed of a query. None is a fixed seed too, so that asking twice agrees."""
    if seed is not None and (isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0):
        raise BgamError(f"seed must be a whole number, 0 or more; got {seed!r}.")
    return 0 if seed is None else int(seed) + 1


def thinned(size: int, count: Any) -> Ints:
    """Read ``draws=``, and choose so many of `size` draws at even steps."""
    if not isinstance(count, Integral) or not 2 <= int(count) <= size:
        raise BgamError(f"draws must be a whole number from 2 to {size}; got {count!r}.")
    return np.linspace(0, size - 1, int(count)).astype(np.int64)


def positive(table: Table, name: str) -> Floats:
    """Return a column, which must be above zero."""
    values = table.numbers[name]
    if (bad := values <= 0).any():
        raise BgamError(
            f"{name!r} must be positive; it is not in rows {listing(table.index[bad])}."
        )
    return values


def frame_for(
    estimand: Estimand,
    newdata: Any,
    history: Any,
    extra: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> pd.DataFrame:
    """Take the columns that a query needs from the new rows."""
    spec = estimand.spec
    needed = [*estimand.covariates, *estimand.offset_columns, *extra]
    if history is not None:
        if newdata is None:
            raise BgamError("history= needs newdata: the later rows to forecast.")
        if estimand.q:
            raise BgamError(
                "scale='quantile' takes no history=. For the range of a subject's later "
                "responses, use simulate(newdata, history=...).to_frame(prob=...)."
            )
        # Each row's sigma says how much the history tells.
        estimand = replace(estimand, observed=True)
        needed += [*estimand.covariates, *estimand.offset_columns]
        needed += [*series_columns(spec), *filter(None, [spec.design.weights])]
    subjects = [name for name in estimand.subject_columns if name not in needed]
    optional = [*optional, *filter(None, [estimand.weight_column])]
    if estimand.random == "fitted":
        return columns_of(newdata, needed + subjects, spec.design, "newdata", optional, subjects)
    optional += subjects * estimand.individual
    return columns_of(newdata, needed, spec.design, optional=optional)


def complete_rows(
    estimand: Estimand, frame: pd.DataFrame, *, merge: bool
) -> tuple[pd.DataFrame, Table, Ints]:
    """Encode the complete rows, or `merge` equal ones; also give each row's place, or -1."""
    table = estimand.encode(frame)
    complete, index = np.flatnonzero(~table.missing), np.full(len(table), -1)
    if merge:
        columns = [*table.numbers.values(), *(labels.codes for labels in table.labels.values())]
        index[complete], first = distinct((each[complete] for each in columns), len(complete))
        complete = complete[first]
    else:
        index[complete] = np.arange(len(complete))
    return frame.take(complete), table.take(complete), index


def given_layout(estimand: Estimand, frame: pd.DataFrame, newdata: Any) -> Layout:
    """Lay out the rows that the user gave."""
    numeric = tuple(filter(estimand.is_number, frame.columns))
    design = estimand.spec.design
    # A shallow copy keeps its columns when the user's frame gains or loses some.
    data = newdata.copy(deep=False) if isinstance(newdata, pd.DataFrame) else newdata
    origin = Frame(design.data if data is None else data), np.arange(len(frame))
    return Layout(grid=frame, columns=design.columns, numeric=numeric, given=True, origin=origin)


def mean_at(
    estimand: Estimand,
    posterior: Posterior,
    frame: pd.DataFrame,
    table: Table,
    history: Any,
    seed: int,
) -> tuple[Mean, list[str]]:
    """Check complete rows and set up their mean; also return what should be said about them."""
    spec = estimand.spec
    kind = Chance if spec.family.softmax and estimand.scale == "probability" else Mean
    mean, notes = kind(estimand=estimand, posterior=posterior, table=table, seed=seed), []
    if not len(table):
        return mean, []
    if (name := estimand.weight_column) in table.numbers:
        mean = replace(mean, weights=positive(table, name))
    elif name is not None:
        usual = Frequencies.of(row_shares(spec)).median(spec.response.weights)
        mean = replace(mean, weights=np.full(len(table), usual))
        notes.append(f"The mean depends on the weight: {name} = {shown(usual)} (its median).")
    process: Process | None = None
    if history is not None:
        process = Forecast.of(estimand, posterior, frame, history, seed)
        notes.append(f"Forecast from {len(process.y):,} earlier rows.")
    else:
        terms = [number for name in estimand.predictors for number in estimand.fitted_terms(name)]
        check_subjects(spec.design, terms, frame, table)
    if estimand.individual and any(map(estimand.has_latent, estimand.predictors)):
        process = Latent.at(spec, frame, new=estimand.random == "new", seed=seed)
    return replace(mean, process=process), notes


def _quantities(
    mean: Mean, targets: Ints, pooled: Callable[[Mean], Quantity] | None
) -> list[Quantity]:
    """Return the mean, or each category or centile, with its rows `pooled` into `targets`."""
    whole = mean.estimand
    parts = [replace(mean, category=number) for number in range(len(whole.expressions))]
    if whole.observed and whole.scale == "link" and (names := whole.spec.family.contrasts):
        each = (replace(whole, parameter=name, observed=False) for name in names)
        parts = [replace(mean, estimand=estimand) for estimand in each]
    if mean.estimand.q:
        return [Kept(Centile(part, targets, pooled)) for part in parts]
    return [part if pooled is None else pooled(part) for part in parts]


def _assemble(
    mean: Mean,
    parts: Sequence[Quantity],
    layout: Layout,
    meaning: Meaning,
    standardised: bool = False,
) -> Estimate:
    """Make the estimate, with a row for each centile, or each category if there are several."""
    spec, quantity, q = mean.estimand.spec, parts[0], mean.estimand.q
    if q or len(parts) > 1:
        count = len(layout.grid)
        layout = layout.select(np.repeat(np.arange(count), len(parts)))
        labels = np.tile(q or np.array(spec.response.levels, dtype=object)[-len(parts) :], count)
        layout, quantity = (
            layout.with_column("q" if q else "category", labels, True),
            Interleave(parts),
        )
    return Estimate(spec, affordable(mean, standardised), quantity, layout, meaning)


def at_rows(
    estimand: Estimand,
    posterior: Posterior,
    newdata: Any,
    history: Any,
    seed: int | None,
) -> Estimate:
    """Estimate at new rows, or at the model's own."""
    frame = frame_for(estimand, newdata, history)
    rows, table, index = complete_rows(estimand, frame, merge=history is None)
    mean, notes = mean_at(estimand, posterior, rows, table, history, checked_seed(seed))
    # The model's own rows can lie beyond a hurdle's amounts.
    if (newdata is not None or estimand.spec.family.hurdle) and len(table):
        notes += flag_extrapolation(estimand, table)
        mean.check(telling_rows(table))
    parts = [Gather(part, index) for part in _quantities(mean, np.arange(len(table)), None)]
    meaning = replace(meaning_of(estimand, notes), heavy=_is_heavy(estimand, posterior))
    return _assemble(mean, parts, given_layout(estimand, frame, newdata), meaning)


def on_grid(
    estimand: Estimand, posterior: Posterior, request: Request, seed: int | None
) -> Estimate:
    """Estimate along a curve or over a surface."""
    estimand, remarks = levelled(estimand, request.names)
    plan = Plan(*settled(estimand, request))
    plan.notes += remarks
    estimand, grid = plan.estimand, plan.grid()
    mean, notes = mean_at(estimand, posterior, grid.cells, grid.table, None, checked_seed(seed))
    if grid.layout.covered is not None:
        notes.append(
            f"Some groups have no data on part of {request.x[0]}. Regions, features and plots "
            "leave that part out, and the table's rows there are extrapolated."
        )
    if estimand.q and (plan.others or len(grid.table) > len(grid.layout.grid)):
        notes.append("The centiles are those of all these rows taken together.")
    notes += flag_extrapolation(estimand, grid.table, plan.others.table if plan.others else None)
    meaning = meaning_of(estimand, [*plan.notes, *notes])
    meaning = replace(
        meaning,
        qualifiers=(*meaning.qualifiers, *plan.qualifiers),
        without=tuple(plan.without),
        heavy=_is_heavy(estimand, posterior),
    )
    estimate = _averaged(plan, mean, grid, meaning)
    # A subject's own process is drawn at the grid's points, and is no curve between them.
    if mean.process is not None:
        return estimate
    sources = {
        name: Source(
            partial(_at_points, plan, mean, meaning, name),
            axis,
            grid.ends,
            chosen=request.n != POINTS or name in request.at,
            period=plan.period,
        )
        for name, axis in plan.stretches.items()
    }
    return replace(estimate, _sources=sources)


def _at_points(plan: Plan, mean: Mean, meaning: Meaning, name: str, points: Floats) -> Estimate:
    grid = plan.grid({name: points})
    mean, _ = mean_at(mean.estimand, mean.posterior, grid.cells, grid.table, None, mean.seed)
    return _averaged(plan, mean, grid, meaning)


def _averaged(plan: Plan, mean: Mean, grid: Grid, meaning: Meaning) -> Estimate:
    """Add up the mean at a grid's cells."""
    alone = plan.others is None and len(grid.table) == len(grid.layout.grid)
    mean = replace(mean, without=meaning.without)
    parts = _quantities(mean, grid.targets, None if alone else partial(_pooled, plan, grid))
    if plan.others is not None and not mean.estimand.q:
        parts = [part if part.is_linear else Kept(part) for part in parts]
    return _assemble(mean, parts, grid.layout, meaning, plan.others is not None)


def _pooled(plan: Plan, grid: Grid, mean: Mean) -> Quantity:
    kind: Any = StandardisedChance if isinstance(mean, Chance) else Standardised
    found: Quantity = (
        mean if plan.others is None else kind(mean, plan.others, tuple(plan.stretches))
    )
    if len(grid.table) == len(grid.layout.grid):
        return found
    return WeightedSum.of(found, grid.targets, np.arange(len(grid.table)), grid.shares)
