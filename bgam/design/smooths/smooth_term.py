"""A smooth as a formula asks for it, and as a fitted term."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.bases.basis import Functions
from bgam.design.data.covariate import Factor, Numeric, chain, columns_read
from bgam.design.data.table import Table
from bgam.design.terms.grouping import Grouping
from bgam.design.terms.term import Term, too_rough
from bgam.errors import BgamError


@dataclass(frozen=True, eq=False)
class SmoothRequest:
    """One call of ``s`` or of a tensor product, with its variables resolved.

    Attributes
    ----------
    options
        The keyword arguments other than ``by``, as literals that nothing has checked yet.
    grouping
        The factors of a random smooth, which are then not among `covariates`.
    text
        The call as written, for messages.
    random_margins
        For a tensor product, the label of each factor of `grouping`, by its place in the call.
    """

    function: str
    covariates: tuple[Numeric | Factor, ...]
    by: Numeric | Factor | None
    options: dict[str, Any]
    predictor: str
    grouping: Grouping | None
    text: str
    random_margins: Mapping[int, str]

    @property
    def labels(self) -> list[str]:
        """The labels of the covariates and of any random margins, in the order written."""
        labels = [each.label for each in self.covariates]
        for place, label in self.random_margins.items():
            labels.insert(place, label)
        return labels

    def refuse(self, reason: str) -> BgamError:
        """Build an error that names the term."""
        return BgamError(f"{self.text}: {reason}")


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothTerm(Term):
    """One smooth, or one level's smooth under a factor ``by``.

    Attributes
    ----------
    level
        The position in ``by.levels`` of the level that the term belongs to.
    basis
        The functions of `covariates` before any constraint.
    transform
        Takes the functions of `basis` to the term's columns.
    null_dimension
        How many directions no penalty touches.
    """

    covariates: tuple[Numeric | Factor, ...]
    by: Numeric | Factor | None = None
    level: int | None = None
    basis: Functions
    transform: Floats
    null_dimension: int

    @cached_property
    def functions(self) -> Functions:
        """The term's columns as functions of `covariates`, before ``by`` is applied."""
        return self.basis.combine(self.transform)

    @property
    def periodic_columns(self) -> set[str]:
        """The data columns that the term reads only as positions in a cycle."""
        cyclic = [self.covariates[axis] for axis in self.basis.periods()]
        others = [each for each in (*self.covariates, self.by) if each not in cyclic]
        return set(columns_read(cyclic)) - set(columns_read(others))

    def covers(self, table: Table) -> Bools:
        """Mark the rows of its level under a factor ``by``, or else all rows."""
        if isinstance(self.by, Factor):
            return self.by.codes(table) == self.level
        return np.ones(len(table), bool)

    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Evaluate the columns or their derivatives."""
        members = self.covers(table) if isinstance(self.by, Factor) else None

        def evaluate(x: Floats, orders: tuple[int, ...]) -> Floats:
            if members is not None:
                rows = np.flatnonzero(members)
                values = np.zeros((len(x), self.width))
                values[rows] = self._evaluate(x[rows], orders, needed=len(rows) > 0)
                return values
            if self.by is None:
                return self._evaluate(x, orders)
            # A numeric `by` is the last covariate, and the term is linear in it.
            multiplier = x[:, -1:] if orders[-1] == 0 else float(orders[-1] == 1)
            return self._evaluate(x[:, :-1], orders[:-1], bool(np.any(multiplier))) * multiplier

        by = [self.by] if isinstance(self.by, Numeric) else []
        return chain(evaluate, [*self.covariates, *by], table, derivative)

    def _evaluate(self, x: Floats, orders: tuple[int, ...], needed: bool = True) -> Floats:
        """Evaluate the functions. They are not `needed` where ``by`` makes the term zero."""
        if needed and not self.basis.differentiable(orders):
            m = (sum(orders) + len(orders)) // 2 + 1
            raise too_rough(self.parent, sum(orders), f'a smoother basis, such as bs="tp", m={m}')
        return self.functions.evaluate(x, orders)
