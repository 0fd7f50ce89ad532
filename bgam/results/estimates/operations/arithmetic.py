"""Arithmetic on estimates: whether they go together, how their rows match, and what comes out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.errors import BgamError, listing
from bgam.results.estimates.layout import Layout, distinct, shown
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.meaning import Meaning
from bgam.results.estimates.operations.differences import local_spread
from bgam.results.estimates.operations.elementwise import Given, Held, Viewed, applied
from bgam.results.estimates.quantity import Gather, Quantity
from bgam.results.estimates.recipe import Recipe, Source

SIGNS = {np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.power: "**"}


def combined(function: Callable[..., Any], label: str | None, *operands: Any) -> Any:
    """Apply an elementwise function to estimates and numbers."""
    estimates = [each for each in operands if isinstance(each, Recipe)]
    # The result has the rows of the one that has most columns, or of the longest prediction.
    order = -1 if all(each._layout.given for each in estimates) else 1
    main = max(estimates, key=lambda each: each._layout.grid.shape[::-1][::order])
    operands = tuple(
        each if isinstance(each, Recipe) else _numbers(each, main) for each in operands
    )
    draws, layout = _shared_draws(main, estimates), main._layout
    parts: list[Quantity | float] = []
    for each in operands:
        if not isinstance(each, Recipe):
            parts.append(each if isinstance(each, float) else Given(each[:, None]))
            continue
        part = each._quantity
        if each is not main:
            index = _matched(main._layout, each._layout)
            layout = _with(layout, each._layout, index)
            part = Gather(part, index)
        if still := frozenset(main._layout.grid.columns.difference(each._layout.grid.columns)):
            part = Held(part, still)
        own = each._draws.posterior
        parts.append(part if own is draws.posterior else Viewed(part, own))
    meaning = _meaning(function, label, operands)
    spread = partial(_spread, main._spec.design.table.numbers, layout)
    quantity = applied(function, parts, spread=spread, name=meaning.label)
    # Numbers that were given row by row say nothing of the curve between its rows.
    by_row = any(isinstance(each, np.ndarray) for each in operands)
    sources = {name: _source(function, label, operands, name) for name in main._sources}
    kept = {name: own for name, own in sources.items() if own and not by_row}
    return type(main)(main._spec, draws, quantity, layout, meaning, kept)


def transformed[R: Recipe](estimate: R, function: Any, label: str | None) -> R:
    """Apply a user's function, once it has been seen to be elementwise."""
    if not isinstance(label, str | None):
        raise BgamError(f"label must be text, such as 'percent change'; got {label!r}.")
    some = Draws(estimate._draws.posterior, np.arange(2))
    values = estimate._quantity.values(np.arange(min(len(estimate), 3)), some)
    remedy = "Write it with NumPy's functions, as in lambda x: 100 * np.expm1(x)."
    try:
        with np.errstate(all="ignore"):
            whole, first = (np.asarray(function(x.copy()), float) for x in (values, values[:1, :1]))
    except (TypeError, ValueError) as error:
        raise BgamError(f"transform() needs a function of an array ({error}). {remedy}") from error
    if whole.shape != values.shape or not np.allclose(whole[:1, :1], first, equal_nan=True):
        raise BgamError(f"transform() needs a function that takes each number alone. {remedy}")
    return combined(function, label, estimate)  # type: ignore[no-any-return]


def _numbers(given: Any, estimate: Recipe) -> float | Floats:
    """Read an operand that is not an estimate: a number, or one for each row."""
    values = np.asarray(given)
    if isinstance(given, Real) or (values.dtype.kind in "fiu" and not values.ndim):
        if not np.isnan(number := float(given)):
            return number
    elif values.dtype.kind in "fiub" and values.shape == (len(estimate),):
        return estimate._layout.in_order(given, "That Series").astype(float)
    what = f"{type(given).__name__} of shape {values.shape}" if values.ndim else repr(given)
    raise BgamError(
        f"An estimate combines with a number, with one number for each of its {len(estimate):,} "
        f"rows, or with another estimate of the same fit; got {what}."
    )


def _shared_draws(main: Recipe, estimates: Sequence[Recipe]) -> Draws:
    """Return the draws that all have, if they are of one fit."""
    posterior, draws = main._draws.posterior, main._draws
    for own in (each._draws for each in estimates):
        if not own.posterior.shares_draws(posterior):
            raise BgamError(
                "These estimates are of different fits, so their draws do not belong together. Put "
                "both quantities in one model, or compare the fits with bgam.agreement()."
            )
        if own.size < posterior.size == draws.size:
            draws = Draws(posterior, own.chosen)
        elif own.size < posterior.size and own.key != draws.key:
            raise BgamError(
                f"One estimate uses {own.size:,} of the fit's draws and the other {draws.size:,}. "
                "Give both the same draws=."
            )
    return draws


# The rows


def _matched(ours: Layout, theirs: Layout) -> Ints:
    """Find for each of our rows the one of theirs that goes with it."""
    left, right = ours.grid, theirs.grid
    shared = [name for name in right if name in left]
    remedy = (
        "Give both the same x, at= and n=. To compare levels, put them in by= and use difference()."
    )
    if ours.given and theirs.given and len(left.columns) and len(right.columns):
        index = np.arange(len(left))
        if not left.index.equals(right.index):
            index = (
                right.index.get_indexer(left.index) if right.index.is_unique else index - len(left)
            )
        if (index >= 0).all() and len(np.unique(index)) == len(right):
            codes = _codes(left, right, shared)
            if (codes[: len(left)] == codes[len(left) :][index]).all():
                return index
        remedy = (
            "Predict both at the same rows. For the effect of changing a column, take the "
            "average() of each first, or use fit.curve(column, others='average')."
        )
    if len(shared) < len(right.columns):
        raise BgamError(
            f"These estimates are on different grids: one has {listing(left.columns)} and the "
            f"other {listing(right.columns)}. The columns of one must all be in the other."
        )
    codes = _codes(left, right, shared)
    own, other = codes[: len(left)], codes[len(left) :]
    if np.array_equal(own, other):
        return np.arange(len(left))
    is_whole = len(shared) < len(left.columns) or np.isin(other, own).all()
    if len(np.unique(other)) == len(other) and is_whole:
        index = pd.Index(other).get_indexer(own)
        if (index >= 0).all():
            return index
    sides = [
        [_codes(left, right, [c])[part] for part in np.s_[: len(left), len(left) :]] for c in shared
    ]
    differing = [c for c, (a, b) in zip(shared, sides, strict=True) if len(np.setxor1d(a, b))]
    what = f"their values of {listing(differing)}" if differing else "their rows"
    raise BgamError(
        f"These estimates are on different grids, of {len(left):,} and {len(right):,} rows: {what} "
        f"differ. {remedy}"
    )


def _codes(left: pd.DataFrame, right: pd.DataFrame, names: Sequence[str]) -> Ints:
    """Number the distinct rows of two grids, one after the other."""
    return distinct((pd.concat([left[c], right[c]]) for c in names), len(left) + len(right))[0]


def _with(ours: Layout, theirs: Layout, index: Ints) -> Layout:
    """Keep of a layout what holds for another's rows too."""
    further = {c: theirs.grid[c].array.take(index) for c in theirs.grid if c not in ours.grid}
    covered = ours.covered
    if theirs.covered is not None:
        covered = theirs.covered[index] & (True if covered is None else covered)
    absent = ours.grid.columns.difference(theirs.grid.columns)
    return replace(
        ours,
        grid=ours.grid.assign(**further),
        columns={**theirs.columns, **ours.columns},
        numeric=(
            *(name for name in ours.numeric if name in theirs.numeric or name in absent),
            *(name for name in theirs.numeric if name in further),
        ),
        stepped=(*ours.stepped, *theirs.stepped),
        held={c: value for c, value in ours.held.items() if theirs.held.get(c, value) == value},
        covered=covered,
    )


def _spread(data: dict[str, Floats], layout: Layout, name: str) -> Floats:
    if name in layout.grid:
        return local_spread(data.get(name, layout.numbers(name)), layout.numbers(name))
    return np.repeat(local_spread(data[name], np.median(data[name])[None]), len(layout.grid))


def _source(function: Any, label: str | None, operands: Sequence[Any], name: str) -> Source | None:
    """Return the way to other points of a covariate, if each operand that has it knows one."""
    running = [isinstance(each, Recipe) and name in each._layout.grid for each in operands]
    own = [each._sources.get(name) for each, runs in zip(operands, running, strict=True) if runs]
    if not all(own):
        return None
    makers = [each._sources[name] if r else each for each, r in zip(operands, running, strict=True)]
    return Source(
        partial(_remade, function, label, makers),
        next((each.axis for each in own if each.axis.only is not None), own[0].axis),
        reduce(np.union1d, (each.ends for each in own)),
        chosen=any(each.chosen for each in own),
        period=own[0].period if len({each.period for each in own}) == 1 else None,
    )


def _remade(function: Any, label: str | None, makers: Sequence[Any], points: Floats) -> Any:
    operands = (each.at(points) if isinstance(each, Source) else each for each in makers)
    return combined(function, label, *operands)


# The meaning


def _meaning(function: Any, label: str | None, operands: Sequence[Any]) -> Meaning:
    first, *others = meanings = [each._meaning for each in operands if isinstance(each, Recipe)]
    # Remarks that are not common to all tell the operands apart.
    common = tuple(q for q in first.qualifiers if all(q in each.qualifiers for each in others))
    sign = next((sign for own, sign in SIGNS.items() if own is function), None)
    names = [
        _name(each, common, bracketed=bool(sign) or function is np.negative) for each in operands
    ]
    called = getattr(function, "__name__", "f")
    called = called if called.isidentifier() else "f"
    written = f" {sign} ".join(names) if sign else f"{called}({', '.join(names)})"
    written = f"-{names[0]}" if function is np.negative else written
    neutral = _neutral(function, operands)
    shifted = sign in ("+", "-") and not others
    scaled = function is np.negative or (sign in ("*", "/") and not others)
    if shifted and neutral not in (0, 1):
        neutral = None  # The number is a margin, to be compared with.
    for each in meanings:
        if each.period or (each.unit is not None and each.unit.kind == "date"):
            gap = sign == "-" and not each.period and all(m.unit is not None for m in meanings)
            if not (shifted or gap) or (
                shifted and sign == "-" and not isinstance(operands[0], Recipe)
            ):
                raise BgamError(
                    f"The {each.label} has no zero, so {written} means nothing. Add or subtract a "
                    "number, or use difference()."
                )
    by_row = any(isinstance(each, np.ndarray) for each in operands)
    observed = first.has_observations and not others and not by_row
    notes = dict.fromkeys(note for each in meanings for note in each.notes)
    null = "" if neutral is None else f" No effect is {shown(neutral)}."
    return replace(first, notes=tuple(notes)).then(
        label or written,
        f"Computed draw by draw: {written}.{null}",
        qualifiers=common,
        neutral=neutral,
        is_formula=bool(sign) and label is None,
        through=partial(_passed, function, operands) if observed else None,
        link=first.link if shifted or scaled else None,
        unit=first.unit if shifted else None,
        period=first.period if shifted else None,
        heavy=any(each.heavy for each in meanings),
        optional=any(each.optional for each in meanings),
        censored=any(each.censored for each in meanings),
        beyond=_beyond(function, operands) if shifted or scaled else None,
    )


def _beyond(function: Any, operands: Sequence[Any]) -> float | None:
    """Carry a censored value's lower bound through a change of unit or origin."""
    bound = next(each._meaning.beyond for each in operands if isinstance(each, Recipe))
    if bound is None or any(isinstance(each, np.ndarray) for each in operands):
        return None
    ends = np.array([bound, np.inf])
    with np.errstate(all="ignore"):
        low, high = function(*(ends if isinstance(each, Recipe) else each for each in operands))
    return float(low) if high == np.inf else None


def _passed(function: Any, operands: Sequence[Any], y: Floats) -> Floats:
    """Put observations in the place of the one estimate among the operands."""
    earlier = next(each._meaning.through for each in operands if isinstance(each, Recipe))
    y = y if earlier is None else earlier(y)
    return np.asarray(function(*(y if isinstance(each, Recipe) else each for each in operands)))


def _name(operand: Any, common: Sequence[str], bracketed: bool) -> str:
    if not isinstance(operand, Recipe):
        return f"{operand:g}" if isinstance(operand, float) else "a number for each row"
    meaning = operand._meaning
    own = "; ".join(remark for remark in meaning.qualifiers if remark not in common)
    name = meaning.operand if bracketed else meaning.label
    return f"{name} [{own}]" if own else name


def _neutral(function: Any, operands: Sequence[Any]) -> float | None:
    """Find the value that the result has if there is no effect, whatever else is so.

    An operand without such a value of its own may be anything, but two of one kind are equal.
    """
    if any(isinstance(each, np.ndarray) for each in operands):
        operands = [each if isinstance(each, Recipe) else np.array([0.7, 1.9]) for each in operands]
    meanings = [each._meaning for each in operands if isinstance(each, Recipe)]
    alike = len({each.label for each in meanings}) == 1 or all(m.observable for m in meanings)
    alike = len(meanings) > 1 and (alike or function is np.subtract)

    def value(each: Any, place: int, as_effect: bool) -> Any:
        if not isinstance(each, Recipe):
            return each
        if as_effect and each._meaning.neutral is not None:
            return np.full((1, 2), each._meaning.neutral)
        return np.array([[0.23, 0.61]]) ** (1 if alike else 1 + place)

    # Two effects of one kind have no ratio at zero, so there "no effect" is that they are equal.
    for as_effect in (True, False)[: 1 + alike]:
        with np.errstate(all="ignore"):
            found = function(*(value(each, i, as_effect) for i, each in enumerate(operands)))
        low, high = np.sort(np.asarray(found, float).ravel())
        if np.isfinite(low) and np.isclose(low, high, rtol=1e-12, atol=1e-14):
            return float(low) + 0.0
    return None
