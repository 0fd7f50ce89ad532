"""What a curve is asked for, and the model rewritten in the columns that it moves and holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from bgam.arguments import choice
from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric, columns_read
from bgam.design.readings import Variable, as_column, rewritten, substituted, variables_of
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.errors import BgamError, listing, unknown, warn
from bgam.formula.nodes import Node
from bgam.results.curves import ties
from bgam.results.curves.running import observed_axis
from bgam.results.estimates.layout import free_name
from bgam.results.means.estimand import Estimand
from bgam.results.means.processes import series_columns


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of a curve. `by` includes the columns for which `at` gives a list.

    Attributes
    ----------
    stated
        The columns that only `at` names, which it does more for than to choose their points.
    occurring
        Whether to keep to the combinations of `by` that some term covers in the data.
    others
        What becomes of the columns that it does not name.
    summed
        For the smooth of a matrix, the values of a column that every row adds up over.
    """

    x: tuple[str, ...]
    by: tuple[str, ...]
    at: Mapping[str, Any]
    n: int
    stated: tuple[str, ...]
    occurring: bool = False
    others: str = "median"
    summed: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, x: Sequence[str], by: Sequence[str], at: Any, n: Any, others: Any = "median"
    ) -> Request:
        """Check a user's arguments."""
        choice("value of others", others, ("median", "average", "rows"))
        at = _checked(at)
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 2:
            raise BgamError(f"n is the number of grid points, a whole number from 2; got {n!r}.")
        if both := [name for name in x if name in by]:
            raise BgamError(f"{listing(both)} is given as x and in by. Keep one.")
        stated = tuple(name for name in at if name not in (*x, *by))
        listed = [name for name in stated if np.ndim(np.array(at[name], dtype=object))]
        return cls(tuple(x), (*by, *listed), at, int(n), stated, others=others)

    @property
    def standardised(self) -> bool:
        """Whether the columns that it does not name are averaged over the data's rows."""
        return self.others != "median"

    @property
    def names(self) -> tuple[str, ...]:
        """Every column that it names."""
        return tuple(dict.fromkeys((*self.x, *self.by, *self.at)))


def _checked(at: Any) -> dict[str, Any]:
    if not isinstance(at, Mapping | None):
        raise BgamError(f"at must map columns to values, as in {{'age': 40}}; got {at!r}.")
    return dict(at or {})


def term_request(estimand: Estimand, at: Any, n: Any, summed: Mapping[str, Floats]) -> Request:
    """Lay out the terms of a partial effect along their own variables."""
    at, first = _checked(at), estimand.spec.design.terms[estimand.terms[0]]
    by = first.by.single if isinstance(first, SmoothTerm) and first.by else None
    own = [each for each in variables_of(first) if each is not by]

    def names(variable: Variable, as_read: bool) -> list[str]:
        others = columns_read(v for v in estimand.variables if v.expression != variable.expression)
        whole = as_read and variable.expression.kind != "name"
        free = set(variable.columns).isdisjoint((*others, *at))
        return [variable.label] if whole and free else list(variable.columns)

    def is_factor(name: str) -> bool:
        if name in estimand.spec.design.columns:
            return estimand.is_factor(name)
        return any(isinstance(each, Factor) and each.label == name for each in estimand.variables)

    numbers = [each for each in own if isinstance(each, Numeric)]
    free = [name for v in own for name in names(v, v in numbers and len(v.columns) > 1)]
    groups = []
    if by is not None:
        spelled = isinstance(by, Factor) and all(map(estimand.is_factor, by.columns))
        groups = [name for name in names(by, not spelled) if name not in free]
        if isinstance(by, Numeric) and len(groups) == 1 and not set(by.columns) & set(free):
            at.setdefault(groups[0], 1.0)  # So the curve is the varying coefficient itself.
    held = [name for name in at if not np.ndim(np.array(at[name], dtype=object))]
    free = [c for c in dict.fromkeys((*free, *estimand.subject_columns)) if c not in groups + held]
    factors = [name for name in free if is_factor(name)]
    if any(name in summed for name in free):  # Each exposure that is listed has a curve over lag.
        factors += [name for name in free if name in at and name not in (*summed, *factors)]
    x = [name for name in free if name not in factors][:2] or factors[:1]
    groups = [name for name in (*groups, *factors) if name not in (*x, *held)]
    return replace(Request.of(x, groups, at, n), occurring=isinstance(by, Factor), summed=summed)


def settled(estimand: Estimand, request: Request) -> tuple[Estimand, Request]:
    """Check the names, and settle whose curve it is."""
    for name in request.names:
        estimand = _with_named(estimand, name)
    estimand = estimand.naming(request.names)
    if (time := estimand.time) and time not in request.names:
        # The data's times are outcomes, which neither follow other columns nor are averaged over.
        request = replace(
            request, at={**request.at, time: estimand.spec.design.data[time].median()}
        )
    for name in request.names if estimand.random == "typical" else ():
        if name in estimand.subject_columns and name not in estimand.covariates:
            reason = (
                f"{name!r} names subjects, and random='typical' is the same for all of them. "
                "Leave random= out for each subject's own curve."
            )
            if name in (*request.x, *request.by):
                raise BgamError(reason)
            warn(f"at={{{name!r}: ...}} has no effect: {reason}")
            request = replace(request, at={c: v for c, v in request.at.items() if c != name})
    return estimand, request


def as_read(estimand: Estimand, names: Sequence[str]) -> tuple[Estimand, dict[str, Node]]:
    """Rewrite the model so that each column can be moved or held apart from the others.

    An expression that is a covariate in its own right becomes a column, and a column that was
    computed from others becomes their expression. The latter are returned too.
    """
    design, read = estimand.spec.design, {c for v in estimand.variables for c in v.columns}
    columns = [c for c in estimand.covariates if c in read and c not in estimand.fitted_columns]
    columns = [name for name in columns if name != estimand.time]
    factors = [name for name in columns if estimand.is_factor(name)]
    numeric = [name for name in columns if name not in factors]
    free = [name for name in columns if name not in names]
    # A named column leads its copies, even if this mean reads only those.
    unread = [c for c in names if c not in columns and not estimand.is_factor(c)]
    numeric += [name for name in unread if name not in (*estimand.subject_columns, estimand.time)]
    written = {each.expression for each in estimand.variables}
    if formulas := ties.formulas(design.table, numeric, factors, free):
        nodes = {Node("name", name): node for name, node in formulas.items()}
        estimand = estimand.on(rewritten(design, nodes))
    for variable in estimand.variables:
        own = set(variable.columns)
        if (
            variable.expression in written
            and own.isdisjoint(names)
            and _stands_alone(estimand, variable)
        ):
            name = free_name(variable.label, estimand.spec.design.columns)
            estimand = estimand.on(as_column(estimand.spec.design, variable, name))
    return estimand, formulas


def _with_named(estimand: Estimand, name: str) -> Estimand:
    """Check a name, and make a column of the formula's expression if it is one."""
    design = estimand.spec.design
    valid = [c for term in design.terms for c in term.columns]
    valid += [c for predictor in design.predictors for c in design.offset_columns(predictor)]
    valid += series_columns(estimand.spec) if estimand.spec.latent else ()
    if name in (*valid, estimand.weight_column, estimand.time):
        return estimand
    expressions = [each for each in estimand.variables if each.expression.kind != "name"]
    squeezed = "".join(str(name).replace("`", "").split())
    for variable in expressions:
        if variable.label in (squeezed, f"I({squeezed})"):
            if not _own_columns(estimand, variable):
                raise BgamError(
                    f"{name!r} cannot change alone, as other terms read its columns too. Name "
                    f"one of {listing(variable.columns)}."
                )
            return estimand.on(as_column(design, variable, name))
    raise unknown("covariate", name, dict.fromkeys([*valid, *(v.label for v in expressions)]))


def _own_columns(estimand: Estimand, variable: Variable) -> set[str]:
    """Return the columns that the mean reads through one expression only."""
    gone = {variable.expression: Node("constant", 0)}
    rest = (substituted(each.expression, gone) for each in estimand.variables)
    return set(variable.columns) - {name.value for node in rest for name in node.names()}


def _stands_alone(estimand: Estimand, variable: Variable) -> bool:
    """Tell whether an expression is to be held or averaged as a whole, and not by its columns."""
    table, columns = estimand.spec.design.table, variable.columns
    if variable.expression.kind == "name" or any(map(estimand.is_factor, columns)):
        return False
    if isinstance(variable, Numeric) and len(columns) == 1:
        axis = observed_axis(columns[0], table.numbers[columns[0]], ())
        if axis.scaled_by(variable.expression):
            return False
    dummy = any(ties.is_binary(table.numbers[name]) for name in columns)
    return not dummy and bool(_own_columns(estimand, variable))
