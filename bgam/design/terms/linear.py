"""Terms whose columns are products of variables: intercepts, fixed effects and random effects."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric, chain, columns_read
from bgam.design.data.table import Table
from bgam.design.terms.polynomial import Polynomial
from bgam.design.terms.regression_spline import RegressionSpline
from bgam.design.terms.term import Term


@dataclass(frozen=True, eq=False)
class Indicators:
    """A 0/1 column for each level of a factor from position `first`: 1 omits the reference."""

    factor: Factor
    first: int

    @property
    def label(self) -> str:
        """The factor's label."""
        return self.factor.label

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.factor.columns

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each column."""
        return tuple(f"{self.label}[{level}]" for level in self.factor.levels[self.first :])

    def values(self, table: Table) -> Floats:
        """Evaluate the columns; NaN where the factor is missing."""
        codes = self.factor.codes(table)
        values = (codes[:, None] == np.arange(self.first, len(self.factor.levels))).astype(float)
        values[codes < 0] = np.nan
        return values


type Part = Numeric | Polynomial | RegressionSpline | Indicators


@dataclass(frozen=True, eq=False)
class Product:
    """Every product of one column from each part, the first part varying fastest, as in R.

    With no parts it is the intercept. `omitted` lists columns that other terms already span.
    """

    parts: tuple[Part, ...] = ()
    omitted: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        """The parts' labels, as ``a:b``."""
        return ":".join(part.label for part in self.parts) or "Intercept"

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_read(self.parts)

    @property
    def width(self) -> int:
        """The number of columns, found without listing them."""
        return math.prod(len(_names(part)) for part in self.parts) - len(self.omitted)

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each column, as ``a[x]:b[y]``."""
        names = _names(self.parts[0]) if self.parts else ("Intercept",)
        for part in self.parts[1:]:
            names = tuple(f"{earlier}:{name}" for name in _names(part) for earlier in names)
        return tuple(name for i, name in enumerate(names) if i not in self.omitted)

    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Evaluate the columns or their derivatives."""
        if derivative and any(n and name not in self.columns for name, n in derivative.items()):
            return np.zeros((len(table), self.width))
        numeric = [part for part in self.parts if not isinstance(part, Indicators)]

        def evaluate(x: Floats, orders: tuple[int, ...]) -> Floats:
            blocks, arguments = [], zip(x.T, orders, strict=True)
            for part in self.parts:
                if isinstance(part, Indicators):
                    blocks.append(part.values(table))
                    continue
                u, order = next(arguments)
                if isinstance(part, Numeric):
                    blocks.append(np.full((len(u), 1), float(order == 1)) if order else u[:, None])
                else:
                    blocks.append(part.evaluate(u, order))
            return multiply(blocks, len(x))

        covariates = [part if isinstance(part, Numeric) else part.covariate for part in numeric]
        values = chain(evaluate, covariates, table, derivative)
        return np.delete(values, self.omitted, axis=1) if self.omitted else values


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearTerm(Term):
    """A term made of products, side by side, with `origins` subtracted if there are any."""

    products: tuple[Product, ...]
    origins: tuple[float, ...] = ()

    def values(self, table: Table, derivative: Mapping[str, int] | None = None) -> Floats:
        """Evaluate the columns, rows by `width`; a grouping is not applied."""
        blocks = [product.values(table, derivative) for product in self.products]
        values = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
        if self.origins and not any((derivative or {}).values()):
            return values - self.origins
        return values


def multiply(blocks: Sequence[Floats], rows: int) -> Floats:
    """Multiply columns across blocks, the first block varying fastest."""
    values = blocks[0] if blocks else np.ones((rows, 1))
    for block in blocks[1:]:
        width = block.shape[1] * values.shape[1]
        values = (block[:, :, None] * values[:, None, :]).reshape(len(values), width)
    return values


def _names(part: Part) -> tuple[str, ...]:
    return (part.label,) if isinstance(part, Numeric) else part.names
