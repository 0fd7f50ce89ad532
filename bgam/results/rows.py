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
from bgam.results.estimand import Estimand, subjects_of
from bgam.results.grid import is_factor, shown
from bgam.results.serial import refuse_unseen

PERIODIC = ("cc", "cp", "fourier")


def columns_of(
    data: Any,
    needed: Iterable[str],
    design: Design,
    what: str = "newdata",
    optional: Iterable[str] = (),
) -> pd.DataFrame:
    """Copy some columns, in the order of the model's data; `data` None means that data."""
    frame, needed = Frame(design.data if data is None else data), set(needed)
    if absent := [name for name in design.columns if name in needed and name not in frame.names]:
        subjects = {name for term in design.terms for name in subjects_of(term)}
        remedy = (
            " For no subject in particular, pass random='population', 'typical' or 'new'."
            if what == "newdata" and subjects.intersection(absent)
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
            refuse_unseen(frame[list(term.grouping.columns)], unseen)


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
        if not (isinstance(term, SmoothTerm) and getattr(term.basis, "name", "") in PERIODIC)
        for name in term.columns
    }
    notes = []
    for name in estimand.covariates:
        if name not in bounded or is_factor(estimand, name):
            continue
        seen, asked = design.table.numbers[name], table.numbers[name]
        low, high = seen.min(), seen.max()
        slack = 1e-9 * (high - low)
        if (outside := asked[(asked < low - slack) | (asked > high + slack)]).size:
            furthest = outside[np.abs(outside - (low + high) / 2).argmax()]
            low, high, furthest = map(design.columns[name].decode, (low, high, furthest))
            notes.append(
                f"Extrapolation: {name} reaches {shown(furthest)}, outside the data's range of "
                f"{shown(low)} to {shown(high)}."
            )
    if notes:
        warn(f"{' '.join(notes)} Results there rest on the model's form, not on data.")
    return notes
