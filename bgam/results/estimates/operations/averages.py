"""Weighted means of an estimate's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import names_in
from bgam.arrays import Bools, Floats, Ints
from bgam.design.data.covariate import Numeric
from bgam.errors import BgamError, listing
from bgam.formula.nodes import Node
from bgam.results.estimates import along, features
from bgam.results.estimates.layout import Layout, distinct_rows, free_name, position
from bgam.results.estimates.quantity import Quantity, Shifted, WeightedSum, kept
from bgam.results.estimates.recipe import Recipe

UNCHANGED = ("observable", "through", "link", "unit", "period", "is_formula")


def average[R: Recipe](estimate: R, over: Any, by: Any, weights: Any, window: Any) -> R:
    """Average over some columns, or over all but some, or over all rows."""
    if over is not None and by is not None:
        raise BgamError("over= names the columns to average away, and by= those to keep. Pass one.")
    staying = () if by is None else names_in(by, "by")
    names = [] if over is None else list(names_in(over, "over"))
    if not len(estimate) or (over is not None and not names):
        raise BgamError("There is nothing to average over. Name a column of a grid with rows.")
    if (layout := estimate._layout.including([*names, *staying])) is not estimate._layout:
        estimate = replace(estimate, _layout=layout)
    # A mean over centiles or categories means nothing, unless it is asked for.
    staying = (*staying, *(free_name(c, estimate._spec.design.columns) for c in ("q", "category")))
    names = names or [name for name in layout.grid if name not in staying]
    weights = _by_level(layout, names, weights)
    how = f", weighted by {weights}" if isinstance(weights, str) else ", with weights"
    if weights is None and over is None and (counted := _counts(estimate)):
        weights, how = counted[0], f", weighted by {' and '.join(counted[1])}"
    # Weights for the points of a curve say nothing of the curve between them.
    by_row = not isinstance(weights, str | Mapping | None)
    by_row |= isinstance(weights, Mapping) and layout.is_line and layout.x[0] in names
    curve, rows, shares, where = _rows(estimate, names, window, by_row)
    if weights is not None:
        shares = shares * _weights(curve._layout, names, weights)[rows]
    codes, layout = curve._layout.select(rows).collapse(names)
    lacking = _missing(curve, rows, codes)
    rows, codes, shares = rows[~lacking], codes[~lacking], shares[~lacking]
    if not ((totals := np.bincount(codes, shares)) > 0).all():
        raise BgamError("The weights of some average add up to zero, so it does not exist.")
    old = estimate._meaning
    quantity = _on_one_side(curve, rows, codes) if old.period else curve._quantity
    quantity = kept(WeightedSum.of(quantity, codes, rows, shares / totals[codes]))

    short = "the rows" if (over is None and layout.given) or not names else ", ".join(names)
    short = f"averaged over {short if window is None else where}"
    note = f"Averaged over {where}"
    if weights is not None:
        short, note = short + how, note + how
    note += f", but for {lacking.sum():,} with a missing value." if lacking.any() else "."
    same = {name: getattr(old, name) for name in UNCHANGED}
    meaning = old.then(old.label, note, qualifiers=(*old.qualifiers, short), **same)
    step = partial(average, over=over, by=by, weights=weights, window=None)
    return estimate._derive(quantity, layout, meaning, None if by_row else step)


def _counts(estimate: Recipe) -> tuple[Floats, list[str]] | None:
    """Return each predicted row's weight times its trials, and their names, if the rows have any.

    A table of totals then has the average of the single observations, as in a curve.
    """
    design = estimate._spec.design
    if estimate._layout.origin is None:
        return None
    frame, rows = estimate._layout.origin
    name = design.weights
    sources = {"trials": design.outcome.trials, name: name and Numeric(name, Node("name", name))}
    found = {
        str(label): each.values(design.encode({c: frame.series(c) for c in own}, own))
        for label, each in sources.items()
        if each and (own := each.columns) and all(c in frame.names for c in own)
    }
    if not found:
        return None
    counts = np.nan_to_num(np.prod([each[rows] for each in found.values()], axis=0))
    return (counts, list(found)) if np.ptp(counts) else None


def _missing(estimate: Recipe, rows: Ints, codes: Ints) -> Bools:
    """Mark a prediction's rows that lack a covariate, unless their average has no others."""
    lacking = estimate._layout.grid.isna().any(axis=1).to_numpy()[rows]
    if lacking.any():
        point = estimate._quantity.collect(rows[lacking], estimate._draws.point)
        lacking[lacking] = np.isnan(point[:, 0])
    return np.asarray(lacking & (np.bincount(codes, ~lacking)[codes] > 0))


def _rows[R: Recipe](
    estimate: R, names: Sequence[str], window: Any, by_row: bool
) -> tuple[R, Ints, Floats, str]:
    """Return the estimate to read, which of its rows and what each counts, and that in words."""
    layout, listed = estimate._layout, ", ".join(names) or "rows"
    rows = np.arange(len(estimate))
    if window is not None and layout.given:
        numeric = [name for name in names if name in layout.numeric]
        if len(numeric) != 1:
            raise BgamError(
                f"A window lies along one number, and over= has {listing(numeric) or 'none'}."
            )
        rows, span = along.rows_within(layout, numeric[0], window)
        return estimate, rows, np.ones(len(rows)), span
    if window is not None:
        name = along.axis_of(estimate, "A window")[0].name
        if name not in names or by_row:
            raise BgamError(
                f"A window lies along {name!r}, so the average must be over that, and its weights "
                "cannot be given row by row."
            )
        curve, curves, weights, span = along.integration(estimate, window, mean=True)
        return curve, np.concatenate(curves), np.concatenate(weights), span
    spread = [
        c for c in names if c in layout.x and (c in layout.uneven or layout.covered is not None)
    ]
    if by_row or not spread:
        return estimate, rows, np.ones(len(rows)), f"the grid's {listed}"
    curve = estimate._resolved
    rows = curve._layout.shared_rows("Choose the points with at=.")
    shares = np.ones(len(rows))
    for name in spread:
        x, places = np.unique(curve._layout.numbers(name)[rows], return_inverse=True)
        shares *= features.trapezoid_weights(x, x[0], x[-1])[places] if len(x) > 1 else 1.0
    return curve, rows, shares, f"the stretch with data of {listed}"


def _by_level(layout: Layout, names: Sequence[str], weights: Any) -> Any:
    """Make a mapping of weights that are for the levels of the one column, and not for rows."""
    if isinstance(weights, str | Mapping | None) or len(names) != 1:
        return weights
    levels = layout.grid[names[0]].unique()
    if isinstance(weights, pd.Series):
        return weights.to_dict() if set(weights.index) == set(levels) else weights
    is_factor = not layout.given and not (layout.is_line and layout.x[0] == names[0])
    fits = np.shape(weights) == (len(levels),) and (is_factor or len(levels) < len(layout.grid))
    return dict(zip(levels, weights, strict=True)) if fits else weights


def _weights(layout: Layout, names: Sequence[str], weights: Any) -> Floats:
    """Read each row's weight."""
    if isinstance(weights, str):
        found = layout.including([weights]).grid[weights].to_numpy()
    elif isinstance(weights, Mapping):
        if len(names) != 1:
            raise BgamError("Weights for levels need one column in over=, whose levels they are.")
        codes, first = distinct_rows(layout.grid, names)
        levels = list(layout.grid[names[0]].iloc[first])
        places = [position(layout.columns[names[0]], level, levels) for level in weights]
        if absent := [level for place, level in enumerate(levels) if place not in places]:
            raise BgamError(f"weights has none for {listing(absent)}. Give 0 to leave a level out.")
        found = np.array(list(weights.values()))[np.argsort(places)][codes]
    else:
        found = layout.in_order(weights, "weights")
    if found.shape != (len(layout.grid),):
        raise BgamError(
            f"weights must name a column, or give a number for each of the {len(layout.grid):,} "
            f"rows or for each level of the column in over=; got the shape {found.shape}."
        )
    numbers = pd.to_numeric(found, errors="coerce").astype(float)
    if found.dtype.kind in "mM" or not (np.isfinite(numbers) & (numbers >= 0)).all():
        raise BgamError("weights must be numbers, 0 or more, with none missing.")
    return np.asarray(numbers)


def _on_one_side(estimate: Recipe, rows: Ints, codes: Ints) -> Quantity:
    """Take each place on a cycle to the side where the others of its average are."""
    meaning, own = estimate._meaning, estimate._fitted(estimate._quantity, len(estimate))
    period, shifts = meaning.period or 0.0, np.zeros(len(own))
    turns = np.exp(2j * np.pi * own[rows] / period)
    middle = np.angle(np.bincount(codes, turns.real) + 1j * np.bincount(codes, turns.imag))
    first = meaning.axis.low if meaning.axis else own.min()
    nearest = first + (middle * period / (2 * np.pi) - first) % period
    shifts[rows] = period * np.rint((nearest[codes] - own[rows]) / period)
    return Shifted(estimate._quantity, shifts)
