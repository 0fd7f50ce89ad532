"""Where the cycle of a periodic basis starts and ends."""

import numpy as np

from bgam.arrays import Floats
from bgam.bases.context import Context, is_number
from bgam.bases.piecewise import wrap


def cycle_knots(context: Context) -> Floats:
    """Return the user's knots, or the two ends that ``period=`` implies."""
    values, name = context.x[:, 0], context.names[0]
    period, knots = context.options.get("period"), context.given_knots()
    if period is not None and not (is_number(period) and period > 0):
        raise context.refuse(f"period must be a positive number, not {period!r}.")
    if knots is not None:
        if len(knots) < 2:
            raise context.refuse(f"give both ends of the cycle as the knots of {name}.")
        if period is not None and abs(knots[-1] - knots[0] - period) > 1e-9 * period:
            raise context.refuse(
                f"period={period}, but the knots span {knots[-1] - knots[0]:g}. Give only one."
            )
        return knots
    span = values[-1] - values[0]
    if period is None:
        likely = span + (np.median(np.diff(values)) if span else 1.0)
        raise context.refuse(
            f"a cyclic smooth needs the length of its cycle. {name} runs from {values[0]:g} to "
            f"{values[-1]:g}, which suggests period={float(f'{likely:.3g}'):g}. Give period=, or "
            f"the two ends as knots={{{name!r}: [start, end]}}."
        )
    start = values[0] - max(period - span, 0) / 2
    return np.array([start, start + period])


def phases(context: Context, lower: float, upper: float) -> Floats:
    """Return the distinct positions within the cycle, sorted, with both its ends."""
    inside = np.sort(wrap(context.x[:, 0], lower, upper))
    # Wrapping rounds, so values that are a whole period apart may no longer be equal.
    tiny = 1e-9 * (upper - lower)
    kept = (np.diff(inside, prepend=lower) > tiny) & (inside < upper - tiny)
    if not kept.any():
        raise context.refuse(
            f"every value of {context.names[0]} falls at the same point of a cycle of length "
            f"{upper - lower:g}. Check the period and its unit."
        )
    return np.concatenate([[lower], inside[kept], [upper]])
