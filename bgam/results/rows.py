"""New data: taking the columns that a query needs, and checking them against the model's."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bgam.design.design import Design
from bgam.design.frames import Frame
from bgam.design.smooth_term import SmoothTerm
from bgam.design.table import Table
from bgam.errors import BgamError, listing, warn
from bgam.results.estimand import Estimand
from bgam.results.grid import shown
from bgam.results.serial import refuse_unseen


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
    columns = {name: frame.series(name).array for name in design.columns if name in wanted}
    return pd.DataFrame(columns, index=frame.index, copy=True)


def check_subjects(design: Design, terms: Iterable[int], frame: pd.DataFrame, table: Table) -> None:
    """Refuse rows that name a subject without fitted effects."""
    for term in (design.terms[number] for number in terms):
        if term.grouping is not None and (unseen := term.grouping.codes(table) < 0).any():
            refuse_unseen(design, frame[list(term.grouping.columns)], unseen)


def telling_rows(table: Table) -> np.ndarray:
    """Pick the rows that are likeliest to be refused: one of each label, and the extremes."""
    rows = [np.array([x.argmin(), x.argmax()]) for x in table.numbers.values()]
    rows += [np.unique(labels.codes, return_index=True)[1] for labels in table.labels.values()]
    return np.unique(np.concatenate([[0], *rows]))


def flag_extrapolation(estimand: Estimand, table: Table) -> Sequence[str]:
    """Warn about covariates beyond the range of the data, and return the sentences."""
    design = estimand.spec.design
    terms = [design.terms[number] for number in estimand.terms]
    # A periodic smooth has no outside.
    bounded = {
        name
        for term in terms
        for name in term.columns
        if not (isinstance(term, SmoothTerm) and name in term.periodic_columns)
    }
    if estimand.partial:
        # A varying coefficient is shown at by=1, wherever the data lie.
        bounded -= {t.by.label for t in terms if isinstance(t, SmoothTerm) and t.by is not None}
    notes = []
    for name in estimand.covariates:
        if name not in bounded or estimand.is_factor(name):
            continue
        seen, asked = design.table.numbers[name], table.numbers[name]
        low, high = seen.min(), seen.max()
        slack = 1e-9 * (high - low)
        if (outside := asked[(asked < low - slack) | (asked > high + slack)]).size:
            furthest = outside[np.abs(outside - (low + high) / 2).argmax()]
            low, high, furthest = design.columns[name].decode(np.array([low, high, furthest]))
            notes.append(
                f"Extrapolation: {name} reaches {shown(furthest)}, outside the data's range of "
                f"{shown(low)} to {shown(high)}."
            )
    if notes:
        warn(f"{' '.join(notes)} Results there rest on the model's form, not on data.")
    return notes
