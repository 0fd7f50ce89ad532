"""Polynomials of one covariate: orthonormal over the data, as R's ``poly``, or raw powers."""

from dataclasses import dataclass

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.design.data.covariate import Numeric
from bgam.design.data.variables import Variables, flag
from bgam.formula.arguments import bind
from bgam.formula.nodes import Node


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Degrees 1 and up, from a three-term recurrence in ``u = (x - centre) / spread``.

    ``divisor[k + 1] * p[k + 1] = (u - shift[k]) * p[k] - lag[k] * p[k - 1]``, starting from
    ``p[0] = 1 / divisor[0]``.
    """

    label: str
    covariate: Numeric
    centre: float
    spread: float
    shift: Floats
    lag: Floats
    divisor: Floats

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return self.covariate.columns

    @property
    def names(self) -> tuple[str, ...]:
        """A name for each degree."""
        return tuple(f"{self.label}[{k + 1}]" for k in range(len(self.shift)))

    def evaluate(self, x: Floats, order: int) -> Floats:
        """Evaluate a derivative of the polynomials, rows by degrees."""
        u, degree = (x - self.centre) / self.spread, len(self.shift)
        lower = np.zeros((degree + 1, 1))
        for r in range(order + 1):
            p = np.zeros((degree + 1, len(u)))
            p[0] = (r == 0) / self.divisor[0]
            for k in range(degree):
                step = (u - self.shift[k]) * p[k] + r * lower[k] - self.lag[k] * p[k - 1]
                p[k + 1] = step / self.divisor[k + 1]
            lower = p
        return lower[1:].T / self.spread**order


def read_polynomial(node: Node, variables: Variables) -> Polynomial:
    """Read a call of ``poly`` and learn its recurrence."""
    for other in node.positional[1:]:
        if any(name.value in variables.sample.columns for name in other.names()):
            raise other.error(
                "poly() takes one covariate. Write poly(x, 2) * poly(z, 2), or te(x, z)."
            )
    (source,), options = bind(node, 1, "degree", "raw")
    degree = options.get("degree", 1)
    if type(degree) is not int or not 1 <= degree <= limits.POLYNOMIAL_DEGREE:
        raise node.error(
            f"The degree must be a whole number from 1 to {limits.POLYNOMIAL_DEGREE}; got "
            f"{degree!r}. For a more flexible curve write s({source.label})."
        )
    covariate = variables.numeric(source)
    x = covariate.values(variables.sample.table)
    if (distinct := len(np.unique(x))) <= degree:
        raise node.error(
            f"{source.label} has {distinct} distinct values, too few for degree {degree}. "
            "The degree must be below that number."
        )
    shift, lag, divisor = np.zeros(degree), np.zeros(degree), np.ones(degree + 1)
    if flag(node, options, "raw", False):
        return Polynomial(node.label, covariate, 0.0, 1.0, shift, lag, divisor)
    frequencies = variables.frequencies
    centre, spread = float(frequencies.mean(x)), float(np.ptp(x))
    u, divisor[0] = (x - centre) / spread, np.sqrt(frequencies.total(len(x)))
    previous, current = np.zeros(len(x)), frequencies.weighted(np.full(len(x), 1 / divisor[0]))
    for k in range(degree):
        shift[k], lag[k] = u @ current**2, divisor[k] * (k > 0)
        step = (u - shift[k]) * current - lag[k] * previous
        divisor[k + 1] = np.linalg.norm(step)
        previous, current = current, step / divisor[k + 1]
    return Polynomial(node.label, covariate, centre, spread, shift, lag, divisor)
