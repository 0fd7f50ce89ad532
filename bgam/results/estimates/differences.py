"""Derivatives of a function that has no formula for them, given those of its arguments.

The arguments move along their own Taylor series, so that no basis is evaluated off its rows.
"""

from collections.abc import Callable
from itertools import product
from math import prod

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.table import Table
from bgam.results.estimates.linear_forms import Along

type Steps = tuple[float, ...]
"""How far to move for each entry of an `Along`."""

# For each order, the share of a column's spread that balances rounding against curvature.
SHARES = (1e-5, 3e-4, 2e-3)


def differenced(at: Callable[[Steps], Floats], along: Along, data: Table) -> Floats:
    """Take central differences of a function of the steps, which are sized by the `data`."""
    sizes = []
    for name in along:
        lowest, below, above, highest = np.quantile(data.numbers[name], [0, 0.25, 0.75, 1])
        spread = min(4 * (above - below) or np.inf, highest - lowest) or 1.0
        sizes.append(spread * SHARES[min(len(along), len(SHARES)) - 1])
    corners = product(*((size, -size) for size in sizes))
    terms = (at(steps) / prod(2 * step for step in steps) for steps in corners)
    return sum(terms, start=next(terms))


def moved(derivative: Callable[[Along], Floats], along: Along, steps: Steps) -> Floats:
    """Move a quantity by some steps, as far as the derivative along all of them can tell."""
    total = derivative(())
    for taken in list(product((False, True), repeat=len(along)))[1:]:
        own = np.flatnonzero(taken)
        total = total + prod(steps[i] for i in own) * derivative(tuple(along[i] for i in own))
    return total
