"""A smooth as a formula asks for it, and as a fitted term."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.bases.basis import Functions, row_chunks
from bgam.design.data.covariate import Entries, Factor, Numeric, chain, columns_read
from bgam.design.data.table import Table
from bgam.design.smooths.schemes import scheme_of
from bgam.design.smooths.sites import Sites
from bgam.design.terms.grouping import Grouping
from bgam.design.terms.term import Term, too_rough
from bgam.errors import BgamError
from bgam.formula.arguments import as_tuple

type Reading = Numeric | Factor | Entries

SLOPES, CURVATURES = {"increasing": 1, "decreasing": -1}, {"convex": 1, "concave": -1}


class Signs(NamedTuple):
    """The signs that a shape gives the first derivative and the second; 0 leaves one free."""

    slope: int
    curvature: int

    @classmethod
    def of(cls, shape: tuple[str, ...]) -> "Signs":
        """Read a shape's names."""
        return cls(*(sum(signs.get(name, 0) for name in shape) for signs in (SLOPES, CURVATURES)))


@dataclass(frozen=True, eq=False)
class SmoothRequest:
    """One call of ``s`` or of a tensor product, with its variables resolved.

    Attributes
    ----------
    options
        The keyword arguments other than ``by``, without those that are NA or NULL. A shape, however
        it is spelt, is a tuple in ``shape``. The others are literals that nothing has checked yet.
    grouping
        The factors of a random smooth, which are then not among `covariates`.
    text
        The call as written, for messages.
    random_margins
        For a tensor product, the label of each factor of `grouping`, by its place in the call.
    matrices
        The matrix columns over whose entries the smooth is added up, with how many those are.
    """

    function: str
    covariates: tuple[Numeric | Factor, ...]
    by: Numeric | Factor | None
    options: dict[str, Any]
    predictor: str
    grouping: Grouping | None
    text: str
    random_margins: Mapping[int, str]
    matrices: Mapping[str, int] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        """The labels of the covariates and of any random margins, in the order written."""
        labels = [each.label for each in self.covariates]
        for place, label in self.random_margins.items():
            labels.insert(place, label)
        return labels

    @property
    def shape(self) -> tuple[str, ...]:
        """What the curve is to be held to, if anything."""
        return tuple(self.options.get("shape", ()))

    @property
    def has_constant(self) -> bool:
        """Whether its functions include the constant, which an interaction leaves out."""
        if self.function == "ti":
            return not any(mc in (None, True) for mc in as_tuple(self.options.get("mc", True)))
        return 0 in as_tuple(self.options.get("ord", 0))

    @property
    def has_main_effects(self) -> bool:
        """Whether it is sure to hold each covariate's own curve, and not only their interplay."""
        crossed = self.function == "ti" or scheme_of(self.options.get("bs")).zero_sum
        return "ord" not in self.options and not (crossed and len(self.covariates) > 1)

    def read(self) -> tuple[tuple[Reading, ...], Reading | None]:
        """Give the covariates and ``by`` as a term holds them, with those of a matrix marked."""

        def marked(each: Numeric | Factor) -> Reading:
            counts = [self.matrices[name] for name in each.columns if name in self.matrices]
            return Entries(each.label, each.expression, counts[0]) if counts else each

        return tuple(map(marked, self.covariates)), self.by and marked(self.by)

    def refuse(self, reason: str) -> BgamError:
        """Build an error that names the term."""
        return BgamError(f"{self.text}: {reason}")


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothTerm(Term):
    """One smooth, or one level's smooth under a factor ``by``.

    If any of its variables has several `Entries`, a row's value is the sum over them.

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
    shape
        What the curve is held to be, such as ``("increasing", "concave")``.
    """

    covariates: tuple[Reading, ...]
    by: Reading | None = None
    level: int | None = None
    basis: Functions
    transform: Floats
    null_dimension: int
    shape: tuple[str, ...] = ()

    @property
    def curved(self) -> bool:
        """Whether it is held to be convex or concave."""
        return bool(Signs.of(self.shape).curvature)

    @cached_property
    def functions(self) -> Functions:
        """The term's columns as functions of `covariates`, before ``by`` is applied."""
        return self.basis.combine(self.transform)

    @cached_property
    def entries(self) -> int:
        """How many values each row adds up; 0 if the term reads no matrix."""
        counts = (each.count for each in (*self.covariates, self.by) if isinstance(each, Entries))
        return next(counts, 0)

    @cached_property
    def single(self) -> "SmoothTerm":
        """The smooth itself, which is added up."""
        covariates = tuple(each.single for each in self.covariates)
        return replace(self, covariates=covariates, by=self.by and self.by.single)

    @property
    def measured(self) -> list[int]:
        """The positions of the covariates that are no factors."""
        return [axis for axis, each in enumerate(self.covariates) if not isinstance(each, Factor)]

    def sites(self, table: Table, counts: Floats | None = None) -> Sites:
        """Find where the rows that it `covers` evaluate its functions."""
        return Sites.of(self.covariates, self.by, table, counts, self.covers(table))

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
        if self.entries:
            return self._sums(table, derivative)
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
        return chain(evaluate, [*(each.single for each in self.covariates), *by], table, derivative)

    def _sums(self, table: Table, derivative: Mapping[str, int] | None) -> Floats:
        if not any((derivative or {}).values()):
            plain = (0,) * len(self.covariates)
            return self.sites(table).total(lambda x: self.basis.evaluate(x, plain)) @ self.transform
        values = np.empty((len(table), self.width))
        for rows in row_chunks(len(table), self.entries * self.width // 16):
            long = table.unrolled(np.arange(len(table))[rows], self.entries, self.columns)
            parts = self.single.values(long, derivative)
            values[rows] = parts.reshape(-1, self.entries, self.width).sum(axis=1)
        return values

    def _evaluate(self, x: Floats, orders: tuple[int, ...], needed: bool = True) -> Floats:
        """Evaluate the functions. They are not `needed` where ``by`` makes the term zero."""
        if needed and not self.basis.differentiable(orders):
            m = (sum(orders) + len(orders)) // 2 + 1
            raise too_rough(self.parent, sum(orders), f'a smoother basis, such as bs="tp", m={m}')
        return self.functions.evaluate(x, orders)
