"""The point constraint ``pc=``: a smooth is zero at one point, in place of averaging zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.bases.context import is_number
from bgam.design.data.column import Column, label_of
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.data.expression import numbers
from bgam.design.data.table import Table
from bgam.design.smooths.block import Block
from bgam.design.smooths.schemes import scheme_of
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.errors import BgamError, listing, unknown, warn
from bgam.formula.arguments import as_tuple


def anchored(
    block: Block, request: SmoothRequest, columns: Mapping[str, Column], x: Floats
) -> tuple[Block, Floats, Floats]:
    """Make a block that was learned from `x` zero at ``pc``, as `constrained`; add the point."""
    if request.grouping is not None or scheme_of(request.options.get("bs")).zero_sum:
        raise request.refuse(
            "pc= cannot tie down a curve for each level of this kind. Write s(x, by=g, pc=...)."
        )
    if not request.has_constant:
        raise request.refuse(
            "pc= sets a smooth's constant, and this term has none, so it would bend the fit. "
            f"Leave pc out, or write the whole surface as te({', '.join(request.labels)}, pc=...)."
        )
    pairs = zip(request.covariates, _entries(request), strict=True)
    point = np.array([[_coordinate(request, each, value, columns) for each, value in pairs]])
    for axis, each in enumerate(request.covariates):
        low, high = x[:, axis].min(), x[:, axis].max()
        far = abs(point[0, axis] - (low + high) / 2) > high - low
        if far and isinstance(each, Numeric) and axis not in block.basis.periods():
            warn(
                f"{request.text}: pc lies far outside the data's {each.label}, so the term's level "
                f"rests on extrapolation. Give it in the units of {each.label}."
            )
    plain = (0,) * x.shape[1]
    values = block.basis.evaluate(np.vstack([point, x[:: len(x) // 50 + 1]]), plain)
    values = values @ block.transform
    return *block.constrained(values[0], float(np.vdot(values, values)) / len(values)), point


def _entries(request: SmoothRequest) -> tuple[Any, ...]:
    given, labels = request.options["pc"], request.labels
    if isinstance(given, Mapping):
        for name in set(given) - set(labels):
            raise request.refuse(str(unknown("covariate in pc", name, labels)))
        given = tuple(given[label] for label in labels if label in given)
    if len(as_tuple(given)) != len(labels):
        raise request.refuse(f"pc needs one value for each of {listing(labels)}, not {given!r}.")
    return as_tuple(given)


def _coordinate(
    request: SmoothRequest, covariate: Numeric | Factor, value: Any, columns: Mapping[str, Column]
) -> float:
    """Read one entry of ``pc``, in the units in which the formula writes the covariate."""
    name = covariate.label
    if isinstance(covariate, Factor):
        if label_of(value) not in covariate.levels:
            raise request.refuse(str(unknown(f"level of {name} in pc", value, covariate.levels)))
        return covariate.levels.index(label_of(value))
    column = columns.get(name) if covariate.columns == (name,) else None
    if column is not None and column.kind in ("date", "duration"):
        try:
            value = float(column.encode(value)[0])
        except BgamError:
            raise request.refuse(f"pc must be a {column.kind} in quotes, not {value!r}.") from None
    if column is not None and is_number(value):
        # The smooth may read a bare column on a scale of its own.
        row = Table({name: np.array([value], float)}, {}, np.zeros(1, bool), pd.RangeIndex(1))
        value = float(numbers(covariate.expression, row)[0])
    if not is_number(value):
        raise request.refuse(f"pc must be a finite number for {name}, not {value!r}.")
    return float(value)
