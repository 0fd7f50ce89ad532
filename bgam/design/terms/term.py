"""What every term of a model offers to fitting and prediction."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bgam.arrays import Floats, Ints
from bgam.design.data.table import Table
from bgam.design.terms.field import Field
from bgam.design.terms.grouping import Grouping
from bgam.errors import BgamError


@dataclass(frozen=True, eq=False)
class Penalty:
    """One quadratic penalty: it adds ``matrix / tau**2`` to its term's prior precision.

    Attributes
    ----------
    matrix
        Positive semi-definite, ``width`` by ``width``, and sparse in a term with a `field`.
        For a smooth it is scaled so that
        ``tau`` is the root-mean-square prior SD of the curve; for a random effect it picks out
        one column, so that ``tau`` is that effect's SD in the user's units.
    rank
        The rank of `matrix`, as declared by the basis.
    label
        Names ``tau``. Penalties with one label share it.
    unit
        The ``tau`` at which the term varies by 1 over the data: 1 but for random slopes.
    fixed
        The value of ``tau``, if the formula sets it.
    """

    matrix: Any
    rank: int
    label: str
    unit: float = 1.0
    fixed: float | None = None

    @property
    def key(self) -> str:
        """The key of its ``tau`` among the hyperparameters."""
        return f"tau[{self.label}]"


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    """A set of columns of one linear predictor, with everything learned from the data frozen.

    A term with a `grouping` has `width` coefficients for each level, stored level after level,
    and its penalties apply to each level alike.

    Attributes
    ----------
    label
        For display and look-up, never parsed: ``s(Day):Group[Control]``.
    parent
        The label that selects this term with its siblings: ``s(Day):Group``.
    kind
        Random effects, random smooths included, are exactly the terms with a `grouping`.
    predictor
        ``"mu"``, or the family parameter whose formula holds the term.
    columns
        The data columns that the term reads, those of its grouping too.
    names
        One name for each of the `width` columns.
    correlated
        Whether the columns' effects are correlated, as in ``(1 + x | g)``. There is then one
        penalty for each column, in order.
    distribution
        With `correlated`, it chooses the term's prior; see `bgam.design.term_priors`.
    """

    label: str
    parent: str
    kind: Literal["intercept", "parametric", "smooth", "random"]
    predictor: str = "mu"
    columns: tuple[str, ...]
    names: tuple[str, ...]
    penalties: tuple[Penalty, ...] = ()
    grouping: Grouping | None = None
    correlated: bool = False
    distribution: str = "gaussian"

    @property
    def width(self) -> int:
        """The number of columns that `values` returns."""
        return len(self.names)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.width * (len(self.grouping.levels) if self.grouping else 1)

    @property
    def dimension(self) -> int:
        """The `size`, less the constraints of any `field`."""
        return self.size - (len(self.field.pins) if self.field else 0)

    @property
    def field(self) -> Field | None:
        """The effects of a large map, which are the first coefficients. Its values are sparse."""
        return None

    def regions(self, table: Table) -> Ints:
        """Return each row's place in the `field`."""
        raise NotImplementedError

    def dense(self, where: slice, values: Any) -> tuple[slice, Floats]:
        """Return the place and the values of the coefficients outside any `field`."""
        if self.field is None:
            return where, values
        size = self.field.size
        return slice(where.start + size, where.stop), values[:, size:].toarray()

    @abstractmethod
    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Evaluate the columns, rows by `width`; a grouping is not applied.

        `derivative` maps data columns to orders of differentiation, in the columns' own units
        (days for dates). The result is zero where the term does not depend on one of them.
        A derivative that the term's functions are too rough to have is refused.
        """


def prefix_of(predictor: str) -> str:
    """Give what the labels of a predictor's terms start with."""
    return "" if predictor == "mu" else f"{predictor}:"


def too_rough(label: str, order: int, remedy: str) -> BgamError:
    """Build the error for a derivative that a term's basis cannot give."""
    return BgamError(
        f"{label} has no derivative of order {order}: its basis is not smooth enough at the "
        f"knots, so the values between them would mislead. Refit with {remedy}, or ask for a "
        "lower order."
    )
