"""Differences and ratios between the rows of one estimate."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from bgam.errors import BgamError, warn
from bgam.results.estimates.layout import shown
from bgam.results.estimates.operations.elementwise import Held, applied
from bgam.results.estimates.quantity import Gather, Quantity, Shifted, WeightedSum
from bgam.results.estimates.recipe import Recipe

NAMES = {
    "difference": ("difference in", "-"),
    "ratio": ("ratio of", "/"),
    "odds": ("odds ratio of", "/"),
}


def contrast[R: Recipe](
    estimate: R, kind: str, factor: str, reference: Any, pairs: bool, itself: bool = False
) -> R:
    """Compare the rows that differ in one column. With `itself`, the reference's rows stay."""
    source = estimate._sources.get(factor) if isinstance(factor, str) else None
    if source and reference is not None and not (itself or pairs):
        wider, reference = _reaching(estimate, factor, reference)
        if wider is not estimate:
            return contrast(wider, kind, factor, reference, pairs)
    top, bottom, layout, base = estimate._layout.contrast(factor, reference, pairs, itself)
    own, meaning = estimate._quantity, estimate._meaning
    own = applied(special.logit, [own]) if kind == "odds" else own
    # The reference does not move with the covariate that it is a value of.
    parts = [Gather(own, top), Held(Gather(own, bottom), frozenset([factor]))]
    quantity: Quantity = applied(np.divide if kind == "ratio" else np.subtract, parts)
    if kind != "ratio" and factor not in layout.numeric:
        targets, signs = np.tile(np.arange(len(top)), 2), np.repeat([1.0, -1.0], len(top))
        quantity = WeightedSum.of(own, targets, np.r_[top, bottom], signs)
    quantity = applied(np.exp, [quantity]) if kind == "odds" else quantity
    if period := meaning.period:
        turns = np.rint(estimate._fitted(quantity, len(top)) / period)
        quantity = Shifted(quantity, -period * turns)
    name, sign = NAMES[kind]
    levels = layout.grid[factor].unique()
    level = shown(levels[0]) if len(levels) == 1 else factor
    what = f"{factor} {sign} reference" if pairs else f"{level} {sign} {shown(base)}"
    label = meaning.operand.removeprefix("probability of " * (kind == "odds"))
    meaning = meaning.then(
        f"{name} {label}",
        f"Compared across {factor}: {what}.",
        qualifiers=(what, *meaning.qualifiers),
        neutral=float(kind != "difference"),
    )
    step = partial(
        contrast, kind=kind, factor=factor, reference=None if pairs else base, pairs=pairs
    )
    result = estimate._derive(quantity, layout, meaning, step)
    sources = {name: own for name, own in result._sources.items() if name != factor}
    if source and not pairs:
        anchor = layout.columns[factor].encode(base)
        sources[factor] = source.then(partial(step, itself=True), *anchor)
    return replace(result, _sources=sources)


def _reaching[R: Recipe](estimate: R, name: str, reference: Any) -> tuple[R, Any]:
    """Add a value of a covariate to the grid if need be, and return it as the grid has it."""
    column, own = estimate._layout.columns[name], estimate._layout.numbers(name)
    place, source = column.encode(reference), estimate._sources[name]
    if len(place) != 1 or not np.isfinite(place).all():
        raise BgamError(f"reference must be one value of {name}; got {reference!r}.")
    if np.isin(place, own).any():
        return estimate, reference
    seen, reference = estimate._spec.design.table.numbers[name], column.decode(place)[0]
    if not min(own.min(), seen.min()) <= place[0] <= max(own.max(), seen.max()):
        low, high = map(shown, column.decode(np.array([seen.min(), seen.max()])))
        warn(
            f"Extrapolation: the reference {name} = {shown(reference)} is outside the data's "
            f"range, {low} to {high}. Results there rest on the model's form, not on data."
        )
    return replace(source.at(np.union1d(own, place)), _sources={name: source}), reference


def check_probabilities(estimate: Recipe) -> None:
    """Refuse the odds of anything but a probability."""
    meaning, family = estimate._meaning, estimate._spec.family
    if meaning.link == "logit":
        raise BgamError(
            f"odds_ratio() starts from probabilities, and this is {meaning.label}. Use "
            "scale='response', or take np.exp() of difference() for the conditional odds ratio."
        )
    values = estimate._fitted(estimate._quantity, len(estimate))
    is_other = meaning.link or meaning.unit or meaning.neutral is not None
    if (
        is_other
        or meaning.is_hazard
        or (meaning.observable and not family.is_share)
        or (np.abs(values - 0.5) > 0.5).any()
    ):
        raise BgamError(
            f"odds_ratio() needs probabilities, and the {meaning.label} is not one. Use ratio() "
            "or difference()."
        )
