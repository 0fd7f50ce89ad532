"""What cross-validation leaves out at a time: single rows, or groups of rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.diagnostics.columns import values_of
from bgam.engines.names import row_labels
from bgam.errors import BgamError, listing
from bgam.results.estimates.layout import determines
from bgam.specification import Specification


@dataclass(frozen=True, eq=False)
class Units:
    """A partition of a model's rows.

    Attributes
    ----------
    codes
        Each row's position in `labels`.
    grouped
        False if the units are the rows themselves.
    copies
        How many times each unit occurs: a row's case weight, and 1 for a group.
    """

    codes: Ints
    labels: np.ndarray
    grouped: bool
    copies: Floats

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def dimension(self) -> str:
        """The name of one unit."""
        return "group" if self.grouped else "row"

    @property
    def by_label(self) -> Ints:
        """The units in an order that does not depend on that of the rows."""
        return np.arange(len(self)) if self.grouped else np.argsort(self.labels)


def names_columns(group: Any) -> bool:
    """Tell a column's name, or a short list of names, from a label for each row."""
    short = isinstance(group, list | tuple) and 0 < len(group) <= 4
    return isinstance(group, str) or (short and all(isinstance(name, str) for name in group))


def group_labels(spec: Specification, group: Any) -> pd.Series:
    """Read ``group=`` as one label for each of the model's rows."""
    data = spec.design.data
    if names_columns(group):
        names = [group] if isinstance(group, str) else list(group)
        if absent := [name for name in names if name not in data.columns]:
            raise BgamError(
                f"group={absent[0]!r} is not among the model's columns, {listing(data.columns)}. "
                f"For a column that the model does not use, pass its values: "
                f"group=data[{absent[0]!r}]."
            )
        columns = [values_of(spec.design, name, "group") for name in names]
        if len(names) == 1:
            return columns[0]
        return data[names].astype(str).agg(":".join, axis=1)
    if isinstance(group, pd.Series) and (
        group.index.equals(data.index)
        or (group.index.is_unique and data.index.isin(group.index).all())
    ):
        return values_of(spec.design, group, "group")
    if np.shape(group) != (len(data),):
        raise BgamError(
            f"group must be a column's name, a Series with the data's index, or a label for each "
            f"of the {len(data):,} rows used; got {type(group).__name__} of shape "
            f"{np.shape(group)}."
        )
    # NumPy would turn a NaN in a list of text into the label "nan".
    listed = isinstance(group, list | tuple | pd.Series | pd.api.extensions.ExtensionArray)
    values = pd.Series(group if listed else np.asarray(group))
    return values_of(spec.design, values.set_axis(data.index), "group")


def read_units(spec: Specification, group: Any) -> Units:
    """Partition the rows by ``group=``, or one by one if it is None."""
    if group is None:
        each = np.arange(len(spec.response.y))
        return Units(each, np.asarray(row_labels(spec)), grouped=False, copies=spec.copies)
    codes, labels = pd.factorize(group_labels(spec, group), sort=True)
    if len(labels) < 2:
        raise BgamError(
            f"group is {labels[0]!r} in every row, so leaving it out leaves no data. Name a "
            "column with at least two values."
        )
    if spec.series is not None and not determines(spec.series.codes, codes):
        raise BgamError(
            f"These groups cut through the series of {spec.structure}, whose rows are "
            "correlated. Use groups that hold whole series, or loo() without group=, which "
            "predicts each row from the rest of its series."
        )
    once = np.ones(len(labels))
    return Units(codes.astype(np.int64), np.asarray(labels), grouped=True, copies=once)
