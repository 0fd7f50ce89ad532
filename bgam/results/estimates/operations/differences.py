"""Derivatives of a function that has no formula for them, given those of its arguments.

The arguments move along their own Taylor series, so that no basis is evaluated off its rows.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.results.estimates.linear_forms import Along

# For each order, the share of a column's spread that balances rounding against curvature.
SHARES = (1e-5, 2e-4, 1e-3)


def local_spread(seen: Floats, x: Floats) -> Floats:
    """Return the range that a column would have if it were everywhere as dense as it is at `x`."""
    if len(values := np.unique(seen)) < 2:
        return np.ones(len(x))
    deciles = np.quantile(values, np.linspace(0, 1, 11))
    return np.interp(x, deciles[1:], 10 * np.diff(deciles))


def differenced(at: Callable[[Sequence[Floats]], Floats], spreads: Sequence[Floats]) -> Floats:
    """Differentiate a function of some steps once in each, by central differences.

    The steps are columns, with a size for each row that follows its `local_spread`.
    """
    sizes = [each[:, None] * SHARES[min(len(spreads), len(SHARES)) - 1] for each in spreads]
    corners = product(*((size, -size) for size in sizes))
    terms = (at(steps) / prod(2 * step for step in steps) for steps in corners)
    return sum(terms, start=next(terms))


def moved(derivative: Callable[[Along], Any], along: Along, steps: Sequence[Any]) -> Any:
    """Move a quantity by some steps, as far as the derivative along all of them can tell."""
    total = derivative(())
    for taken in list(product((False, True), repeat=len(along)))[1:]:
        own = np.flatnonzero(taken).tolist()
        total = total + prod(steps[i] for i in own) * derivative(tuple(along[i] for i in own))
    return total
