"""The grid of a curve: what runs, what is held and what is averaged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.design.column import label_of
from bgam.design.design import Design
from bgam.errors import BgamError, listing, unknown, warn
from bgam.results.estimand import Estimand
from bgam.results.layout import Layout, distinct_rows, position
from bgam.results.report import number
from bgam.results.serial import refuse_unseen

MOST_CELLS = 20_000_000
FEW_VALUES = 10  # A numeric `by` with more distinct values is shown at its quartiles.


@dataclass(frozen=True, eq=False)
class Grid:
    """The rows at which to evaluate a mean, and how they add up to a curve's rows.

    Row ``i`` of `cells` adds to row ``targets[i]`` of the layout with weight ``shares[i]``.
    """

    layout: Layout
    cells: pd.DataFrame
    targets: Ints
    shares: Floats
    offset_columns: tuple[str, ...]
    notes: tuple[str, ...]


def shown(value: Any) -> str:
    """Write a covariate's value briefly."""
    if not isinstance(value, float):
        return label_of(value)
    return f"{value:.4g}" if abs(value) < 1e4 else number(value)


def make_grid(
    estimand: Estimand, x: Sequence[str], by: Sequence[str], at: Mapping[str, Any] | None, n: int
) -> Grid:
    """Lay out a curve."""
    design = estimand.spec.design
    at = _checked(estimand, x, by, at, n)
    given = {name: _given(estimand, name, values) for name, values in at.items()}
    by = (*by, *(name for name in at if np.ndim(at[name]) and name not in (*x, *by)))
    axes = {
        name: given[name] if name in given else _default(estimand, name, n if name in x else None)
        for name in (*by, *x)
    }
    held = {name: values for name, values in given.items() if name not in axes}
    fitted = estimand.subject_columns if estimand.random == "fitted" else ()
    free = [c for c in dict.fromkeys((*estimand.covariates, *fitted)) if c not in axes | held]
    subjects = [name for name in axes if name in fitted]
    own = _constant_within(design.data, subjects, [*free, *by]) if subjects else []
    averaged = [name for name in free if estimand.is_factor(name) and name not in own]
    medians = {
        name: pd.Index(design.columns[name].decode(np.median(_observed(estimand, name))[None]))
        for name in free
        if name not in (*averaged, *own)
    }

    shape = [len(values) for values in axes.values()]
    _limit(float(np.prod(shape, dtype=float)))
    count = int(np.prod(shape))
    places = dict(zip(axes, np.indices(shape).reshape(len(shape), count), strict=True))
    grid = pd.DataFrame(
        {name: axes[name].take(places[name]) for name in (*x, *by)}, index=pd.RangeIndex(count)
    )
    if subjects:
        linked = list(dict.fromkeys(subjects + [n for n in own if n in by and n not in at]))
        extra = [name for name in free if name in (*own, *averaged)]
        grid, targets, sources, shares = _subject_cells(estimand.spec.design, grid, linked, extra)
    else:
        extra = averaged
        codes, first = distinct_rows(design.data, averaged)
        _limit(count * len(first))
        targets, sources = np.repeat(np.arange(count), len(first)), np.tile(first, count)
        shares = np.tile(np.bincount(codes) / len(codes), count)
    single = np.zeros(len(targets), np.int64)
    cells = {name: values.array.take(targets) for name, values in grid.items()}
    cells |= {name: design.data[name].array.take(sources) for name in extra}
    cells |= {name: values.take(single) for name, values in (held | medians).items()}

    only_offset = [name for name in axes if name not in estimand.covariates]
    offsets = tuple(name for name in estimand.offset_columns if name in (*at, *only_offset))
    values = [f"{name} = {shown(value[0])}" for name, value in held.items()]
    values += [f"{name} = {shown(value[0])} (its median)" for name, value in medians.items()]
    notes = [f"Held: {', '.join(values)}."] if values else []
    if kept := [name for name in own if name in free]:
        notes.append(f"At each subject's own value: {', '.join(kept)}.")
    if averaged:
        whose = "each subject's" if subjects else "the"
        notes.append(f"Averaged by {whose} observed shares: {', '.join(averaged)}.")
    if zero := [name for name in estimand.offset_columns if name not in offsets]:
        notes.append(f"Offsets of {', '.join(zero)} are zero.")
    layout = Layout(
        grid=grid,
        columns=design.columns,
        numeric=tuple(name for name in cells if not estimand.is_factor(name)),
        x=tuple(x),
        by=by,
        held={name: values[0] for name, values in held.items() if estimand.is_factor(name)},
    )
    frame = pd.DataFrame(cells, index=pd.RangeIndex(len(targets)))
    return Grid(layout, frame, targets, shares, offsets, tuple(notes))


def _checked(
    estimand: Estimand, x: Sequence[str], by: Sequence[str], at: Mapping[str, Any] | None, n: int
) -> dict[str, Any]:
    design = estimand.spec.design
    if not isinstance(at, Mapping | None):
        raise BgamError(f"at must map columns to values, as in {{'age': 40}}; got {at!r}.")
    if isinstance(n, bool) or not isinstance(n, Integral) or n < 2:
        raise BgamError(f"n is the number of grid points, a whole number from 2; got {n!r}.")
    if both := [name for name in x if name in by]:
        raise BgamError(f"{listing(both)} is given as x and in by. Keep one.")
    at = dict(at or {})
    valid = [c for term in design.terms for c in term.columns]
    valid += [c for name in design.predictors for c in design.offset_columns(name)]
    valid = list(dict.fromkeys([*valid, *estimand.covariates, *estimand.subject_columns]))
    for name in (*x, *by, *at):
        if name not in valid:
            raise unknown("covariate", name, valid)
        if name in estimand.subject_columns and not (
            estimand.individual or name in estimand.covariates
        ):
            reason = (
                f"{name!r} names subjects, and random={estimand.random!r} is the same for all of "
                "them. Pass random='fitted' for each subject's own curve."
            )
            if name in (*x, *by):
                raise BgamError(reason)
            warn(f"at={{{name!r}: ...}} has no effect: {reason}")
            del at[name]
    return at


def _limit(cells: float) -> None:
    if cells > MOST_CELLS:
        raise BgamError(
            f"This curve needs {cells:,.0f} evaluations, above the limit of {MOST_CELLS:,}. "
            "Lower n, or hold some factors at one level with at=."
        )


def _observed(estimand: Estimand, name: str) -> Floats:
    design = estimand.spec.design
    numbers = design.table.numbers
    return numbers[name] if name in numbers else design.columns[name].encode(design.data[name])


def _default(estimand: Estimand, name: str, n: int | None) -> pd.Index:
    """Return a factor's levels, `n` points over a covariate's range, or a few of its values."""
    column = estimand.spec.design.columns[name]
    if estimand.is_factor(name):
        return pd.Index(_levels(estimand, name))
    observed = _observed(estimand, name)
    if n is not None:
        values = np.unique(np.linspace(observed.min(), observed.max(), n))
    elif len(values := np.unique(observed)) > FEW_VALUES:
        values = np.unique(np.quantile(observed, [0.25, 0.5, 0.75]))
    return pd.Index(column.decode(values))


def _levels(estimand: Estimand, name: str) -> list[Any]:
    design = estimand.spec.design
    levels = design.columns[name].levels
    return list(design.data[name].drop_duplicates().sort_values() if levels is None else levels)


def _given(estimand: Estimand, name: str, given: Any) -> pd.Index:
    """Read the value or values that `at` gives for a column."""
    try:
        values = pd.Series(list(given) if np.ndim(given) == 1 else [given])
        usable = np.ndim(given) < 2 and values.is_unique and values.notna().all() and len(values)
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise BgamError(
            f"at[{name!r}] must be one value or a list of distinct values, none of them missing."
        )
    if estimand.is_factor(name):
        levels = _levels(estimand, name)
        if name in estimand.subject_columns:
            # An unseen subject is judged later, by what `random` is.
            seen = {label_of(level): level for level in levels}
            return pd.Index([seen.get(label_of(value), value) for value in values])
        return pd.Index([levels[position(name, value, levels)] for value in values])
    column = estimand.spec.design.columns[name]
    numbers = column.encode(values)
    if np.isinf(numbers).any():
        raise BgamError(f"at[{name!r}] holds an infinite value. Give finite ones.")
    return pd.Index(column.decode(numbers))


def _constant_within(data: pd.DataFrame, subjects: list[str], names: list[str]) -> list[str]:
    count = len(distinct_rows(data, subjects)[1])
    return [name for name in names if len(distinct_rows(data, [*subjects, name])[1]) == count]


def _subject_cells(
    design: Design, grid: pd.DataFrame, linked: list[str], extra: list[str]
) -> tuple[pd.DataFrame, Ints, Ints, Floats]:
    """Give each row of the grid its subject's own rows, and drop subjects that do not exist."""
    data = design.data
    codes, first = distinct_rows(data, [*linked, *extra])
    kinds = data[linked].take(first)
    for name in linked:
        known = grid[name].astype(object).isin(kinds[name].astype(object))
        refuse_unseen(design, grid[[name]], ~known.to_numpy())
    keys, _ = distinct_rows(pd.concat([grid[linked], kinds]), linked)
    wanted = pd.DataFrame({"key": keys[: len(grid)], "row": np.arange(len(grid))})
    offered = pd.DataFrame({"key": keys[len(grid) :], "source": first, "count": np.bincount(codes)})
    pairs = wanted.merge(offered, on="key")
    if pairs.empty:
        raise BgamError(f"No subject in the data has these values of {listing(linked)}.")
    kept, targets = np.unique(pairs["row"].to_numpy(), return_inverse=True)
    counts = pairs["count"].to_numpy(dtype=float)
    shares = counts / np.bincount(targets, counts)[targets]
    return grid.take(kept).reset_index(drop=True), targets, pairs["source"].to_numpy(), shares
