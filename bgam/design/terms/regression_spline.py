"""Unpenalised splines of one covariate, with the columns of R's ``ns`` and ``bs``."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.design.data.covariate import Numeric
from bgam.design.data.variables import Variables, flag
from bgam.design.terms.term import too_rough
from bgam.formula.arguments import as_tuple, bind
from bgam.formula.nodes import Node


@dataclass(frozen=True, eq=False)
class RegressionSpline:
    """Combinations of B-splines: each column of `weights` makes one function.

    Beyond the end knots a natural spline goes on as a line, and any other as its last piece.
    """

    label: str
    covariate: Numeric
    knots: Floats
    weights: Floats
    degree: int
    natural: bool

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.covariate.columns

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each function."""
        count = self.weights.shape[1]
        return tuple(f"{self.label}[{k + 1}]" for k in range(count)) if count > 1 else (self.label,)

    def evaluate(self, x: Floats, order: int) -> Floats:
        """Evaluate a derivative of the functions, rows by functions."""
        from scipy.interpolate import BSpline

        # Without inner knots it is one polynomial, whose higher derivatives are truly zero.
        if order > self.degree and len(self.knots) > 2 * (self.degree + 1):
            raise too_rough(self.label, order, f"bs({self.covariate.label}, degree={order + 1})")
        spline = BSpline(self.knots, self.weights, self.degree)
        inside = np.clip(x, self.knots[0], self.knots[-1]) if self.natural else x
        values: Floats = spline(inside, order)
        if self.natural and order == 0:
            values += (x - inside)[:, None] * spline(inside, 1)
        if self.natural and order > 1:
            values *= (x == inside)[:, None]
        return values


def read_spline(node: Node, variables: Variables) -> RegressionSpline:
    """Read a call of ``ns`` or ``bs`` and learn its knots."""
    natural = node.value == "ns"
    names = ("df", "knots", *(() if natural else ("degree",)), "intercept", "Boundary.knots")
    (source,), options = bind(node, 1, *names)
    covariate = variables.numeric(source)
    x = covariate.values(variables.sample.table)
    degree = _count(node, "degree", options.get("degree", 3), 1, limits.POLYNOMIAL_DEGREE)
    first = int(not flag(node, options, "intercept", False))
    ends = _numbers(node, options, "Boundary.knots", (x.min(), x.max()))
    if len(ends) != 2 or not ends[0] < ends[1] or not (within := x.clip(*ends) == x).any():
        raise node.error(
            f"{node.value}() needs two different boundary knots with values of {source.label} "
            f"between them; got {ends.tolist()}."
        )
    inner = _numbers(node, options, "knots", ())
    if options.get("df") is not None:
        fewest = (2 if natural else degree + 1) - first
        count = _count(node, "df", options["df"], fewest, limits.BASIS_SIZE) - fewest
        if options.get("knots") is None:
            inner = variables.frequencies.quantiles(x, np.linspace(0, 1, count + 2)[1:-1], within)
        elif count != len(inner):
            raise node.error(f"These knots give df={fewest + len(inner)}. Leave out df= or knots=.")
    if (np.diff([ends[0], *inner, ends[1]]) <= 0).any():
        raise node.error(
            f"The knots {inner.tolist()} must differ and lie strictly between {ends[0]:g} and "
            f"{ends[1]:g}. Lower df, or list other knots in knots=."
        )
    knots = np.concatenate([[ends[0]] * (degree + 1), inner, [ends[1]] * (degree + 1)])
    weights = np.eye(len(knots) - degree - 1)[:, first:]
    if natural:
        # Keep the combinations that have no curvature at either end.
        curvature = RegressionSpline("", covariate, knots, weights, degree, False).evaluate(ends, 2)
        weights = weights @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return RegressionSpline(node.label, covariate, knots, weights, degree, natural)


def _count(node: Node, key: str, value: Any, fewest: int, most: int) -> int:
    if type(value) is not int or not fewest <= value <= most:
        raise node.error(f"{key}= takes a whole number from {fewest} to {most}; got {value!r}.")
    return value


def _numbers(node: Node, options: dict[str, Any], key: str, default: tuple[float, ...]) -> Floats:
    if options.get(key) is None:
        return np.array(default, dtype=float)
    values = as_tuple(options[key])
    if not all(type(value) in (int, float) and abs(value) < 1e150 for value in values):
        raise node.error(f"{key}= takes finite numbers, as in c(2, 5); got {options[key]!r}.")
    return np.sort(np.array(values, dtype=float))
