"""Columns in which a model repeats, such as the hour of the day or a longitude."""

from collections.abc import Iterable

import numpy as np

from bgam.arrays import Floats
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.terms.term import Term
from bgam.formula.nodes import Node

ROUND = 0.75  # The share of a cycle that data must span to go round it, as four quarters do.


def cycle_of(terms: Iterable[Term], name: str, reading: Node) -> float | None:
    """Return the period of one `reading` of a column, if every term with the column has that."""
    periods = set()
    for term in (term for term in terms if name in term.columns):
        if not isinstance(term, SmoothTerm) or name not in term.periodic_columns:
            return None
        own = {term.covariates[i].expression: p for i, p in term.basis.periods().items()}
        periods.add(own.get(reading))
    return periods.pop() if len(periods) == 1 else None


def unwrapped(x: Floats, period: float) -> Floats:
    """Join up values that lie on both sides of a cycle's end, and leave much of the rest empty."""
    values = np.unique(x)
    gaps = np.diff(values, append=values[0] + period)
    widest = gaps.argmax()
    if gaps[-1] < 0 or gaps[widest] <= max(gaps[-1], (1 - ROUND) * period):
        return x
    return x + period * (x <= values[widest])
