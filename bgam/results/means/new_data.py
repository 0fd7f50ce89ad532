"""New data: taking the columns that a query needs, and checking them against the model's."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.design.data.column import Column
from bgam.design.data.covariate import Entries, Factor, Numeric
from bgam.design.data.frames import Frame
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.design.readings import readings_of
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.term import Term
from bgam.errors import BgamError, listing, warn
from bgam.formula.nodes import Node
from bgam.results.estimates.layout import shown
from bgam.results.means.estimand import Estimand
from bgam.results.means.lifetimes import check_times
from bgam.results.means.processes import refuse_unseen

# A term that only some rows bear on is flagged this share of the covariate's range beyond them.
FAR = 0.2


def columns_of(
    data: Any,
    needed: Iterable[str],
    design: Design,
    what: str = "newdata",
    optional: Iterable[str] = (),
    subjects: Iterable[str] = (),
) -> pd.DataFrame:
    """Copy some columns, in the order of the model's data; `data` None means that data.

    `subjects` are the needed columns that another value of ``random`` could do without.
    """
    frame, needed = Frame(design.data if data is None else data), set(needed)
    time, derived = design.outcome.time, {}
    if (
        time in needed
        and time not in frame.names
        and set(design.outcome.variable.columns) <= set(frame.names)
    ):
        # The time of Surv(days / 365, event) is no column of the user's.
        variable = design.outcome.variable
        assert isinstance(variable, Numeric)
        derived[time] = variable.values(design.encode(data, variable.columns))
        needed -= {time}
    if absent := [name for name in design.columns if name in needed and name not in frame.names]:
        remedy = (
            " For no subject in particular, pass random='population', 'typical' or 'new'."
            if set(subjects).intersection(absent)
            else ""
        )
        raise BgamError(
            f"{what} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}. "
            f"It has {listing(frame.names) or 'none'}.{remedy}"
        )
    wanted = needed | set(optional).intersection(frame.names)
    columns = {
        name: frame.like(each).array for name, each in design.columns.items() if name in wanted
    }
    return pd.DataFrame(columns | derived, index=frame.index, copy=True)


def check_subjects(design: Design, terms: Iterable[int], frame: pd.DataFrame, table: Table) -> None:
    """Refuse rows that name a subject without fitted effects."""
    for term in (design.terms[number] for number in terms):
        if term.grouping is not None and (unseen := term.grouping.codes(table) < 0).any():
            refuse_unseen(design, frame[list(term.grouping.columns)], unseen)


def telling_rows(table: Table) -> np.ndarray:
    """Pick the rows that are likeliest to be refused: one of each label, and the extremes."""
    rows = [np.unique(labels.codes, return_index=True)[1] for labels in table.labels.values()]
    return np.unique(np.concatenate([[0, *table.extremes(table.numbers)], *rows]))


def flag_extrapolation(
    estimand: Estimand, table: Table, averaged: Table | None = None
) -> Sequence[str]:
    """Warn about covariates beyond the range of the data, and return the sentences.

    `averaged` has the data's own rows in the columns that `table` only stands in for.
    """
    design, notes = estimand.spec.design, {}
    if (time := estimand.time) in table.numbers and len(table):
        check_times(time, table)
        if clock := design.clock:
            # Before the first entry survival is certain, but a hazard is a guess.
            seen = np.array([0.0 if estimand.is_timed else clock.first, clock.last])
            whose = "the follow-up"
            if note := _beyond(
                design.columns[time], seen, table.numbers[time], 1e-9 * clock.last, whose
            ):
                notes[time] = note
    for variable, by in _bounded(estimand, estimand.used) if len(table) else ():
        column = design.columns.get(variable.label) or Column(variable.label, "numeric")
        seen, asked = variable.values(design.table), variable.values(table)
        if note := _beyond(column, seen, asked, 1e-9 * np.ptp(seen), "the data's range"):
            notes[variable.label] = note
        elif by is not None and variable.label not in notes:
            ours, theirs = by.codes(design.table), by.codes(table)
            own, wanted = (
                pd.Series(x).groupby(codes).agg(["min", "max"])
                for x, codes in ((seen, ours), (asked, theirs))
            )
            excess = ((own - wanted) * [1, -1]).max(axis=1)
            if excess.max() > FAR * np.ptp(seen):
                level = excess.idxmax()
                whose = f"the range for {by.label} = {by.levels[level]}"
                note = _beyond(column, seen[ours == level], asked[theirs == level], 0.0, whose)
                notes[variable.label] = note
    if estimand.spec.family.hurdle and len(table):
        notes = _beyond_amounts(estimand, table, averaged or table) | notes
    if notes:
        warn(f"{' '.join(notes.values())} Results there rest on the model's form, not on data.")
    return list(notes.values())


def _beyond_amounts(estimand: Estimand, table: Table, averaged: Table) -> dict[str, str]:
    """Describe the covariates that take a hurdle's amounts far into where there are only zeros."""
    spec, notes = estimand.spec, {}
    terms = [term for term in estimand.used if term.predictor != spec.family.hurdle]
    for variable, _ in _bounded(estimand, terms):
        column = spec.design.columns.get(variable.label) or Column(variable.label, "numeric")
        rows = averaged if set(variable.columns) <= set(averaged.numbers) else table
        seen, asked = variable.values(spec.design.table), variable.values(rows)
        whose = f"its range where {spec.response.label} is above zero"
        if note := _beyond(column, seen[spec.response.y > 0], asked, FAR * np.ptp(seen), whose):
            notes[variable.label] = note
    return notes


def _bounded(
    estimand: Estimand, terms: Iterable[Term]
) -> list[tuple[Numeric | Entries, Factor | None]]:
    """List the numbers that have an outside, each with any factor whose levels have a smooth."""
    found = {}
    for term in terms:
        by = term.by if isinstance(term, SmoothTerm) else None
        # A periodic smooth has no outside, and a varying coefficient is shown at by=1.
        endless = term.periodic_columns if isinstance(term, SmoothTerm) else set()
        for each in readings_of(term):
            if isinstance(each, Factor) or (estimand.partial and each is by):
                continue
            if estimand.time in each.columns:
                continue
            if set(each.columns) <= endless or any(map(estimand.is_factor, each.columns)):
                continue
            if len(each.columns) == 1:
                each = replace(
                    each, label=each.columns[0], expression=Node("name", each.columns[0])
                )
            own = by if isinstance(by, Factor) and isinstance(each, Numeric) else None
            found[each.expression, own and own.expression] = each, own
    return list(found.values())


def _beyond(column: Column, seen: Floats, asked: Floats, slack: float, whose: str) -> str:
    low, high = seen.min(), seen.max()
    if not (outside := asked[(asked < low - slack) | (asked > high + slack)]).size:
        return ""
    furthest = outside[np.abs(outside - (low + high) / 2).argmax()]
    low, high, furthest = column.decode(np.array([low, high, furthest]))
    return (
        f"Extrapolation: {column.name} reaches {shown(furthest)}, outside {whose}, "
        f"{shown(low)} to {shown(high)}."
    )
