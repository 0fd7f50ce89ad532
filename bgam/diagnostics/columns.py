"""Read the columns that a diagnostic is drawn along or split by."""

from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.design.data.column import Column, read_column, read_labels
from bgam.design.data.expression import cross
from bgam.design.data.frames import Frame
from bgam.design.data.table import Labels
from bgam.design.data.text import check_labels
from bgam.design.design import Design
from bgam.errors import BgamError, listing


def values_of(design: Design, given: Any, argument: str) -> pd.Series:
    """Return a column of the model's data by name, or a user's Series at the model's rows."""
    index = design.data.index
    if isinstance(given, str) and given in design.data:
        if given in design.columns and design.columns[given].entries:
            raise BgamError(f"{argument}={given!r} is a matrix. Pass a Series of single values.")
        return design.data[given]
    if not isinstance(given, pd.Series):
        shown = repr(given) if isinstance(given, str) else f"a {type(given).__name__}"
        raise BgamError(
            f"{argument}= got {shown}, which is not among the columns that the model keeps: "
            f"{listing(design.data.columns)}. Pass any other as a Series, such as data['day']."
        )
    name = argument if given.name is None else str(given.name)
    given = Frame(given.to_frame(name)).read(name)
    if not given.index.equals(index):
        if not given.index.is_unique or not index.isin(given.index).all():
            raise BgamError(
                f"The Series in {argument}= cannot be matched to the model's rows by its index. "
                "Take it from the model's data frame, whose index must be unique if rows dropped."
            )
        given = given.loc[index]
    if given.isna().any():
        raise BgamError(
            f"{argument}= is missing in rows {listing(index[given.isna()], 5)}. Fill it in."
        )
    column, own = read_column(name, given), design.columns.get(name)
    declared = column.ordered or (own is not None and own.kind == "factor" and not own.guarded)
    if column.kind == "factor" and not declared:
        keep = "pass an ordered Categorical, or number the labels by pd.factorize()."
        check_labels(f"{argument}=", given, read_labels(name, given)[0].names, (), keep)
    return given.rename(name)


def numbers_of(values: pd.Series, argument: str) -> tuple[Floats, Column]:
    """Read numbers, dates or durations, the last two in days."""
    column = read_column(str(values.name), values)
    if column.kind == "factor":
        raise BgamError(
            f"{argument}={values.name!r} holds labels, and needs numbers, dates or durations."
        )
    numbers = column.encode(values)
    if not np.isfinite(numbers).all():
        raise BgamError(f"{argument}={values.name!r} has infinite values. Replace them.")
    return numbers, column


def groups_of(design: Design, given: Any, argument: str) -> tuple[Labels, str]:
    """Return the groups that none, one or several columns make, and the columns' names."""
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    columns = [values_of(design, each, argument) for each in listed]
    if not columns:
        return Labels(np.zeros(len(design.data), np.int64), ("",)), ""
    labels = cross([read_labels(str(values.name), values)[0] for values in columns])
    present = labels.present()
    return Labels(labels.recode(present), present), ":".join(str(c.name) for c in columns)
