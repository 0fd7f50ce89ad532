"""What is read along a curve: its features, its area and its regions.

None depends on the grid that the curve was asked on. Each takes the curve afresh from its
`Source`, at points that follow it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.design.data.column import Column
from bgam.errors import BgamError
from bgam.results.estimates import bands, features
from bgam.results.estimates.axis import Axis
from bgam.results.estimates.layout import Layout, shown
from bgam.results.estimates.meaning import Meaning
from bgam.results.estimates.quantity import CHUNK, Integral, WeightedSum, chunks, kept
from bgam.results.estimates.recipe import Recipe, Source


def axis_of(estimate: Recipe, purpose: str) -> tuple[Column, Axis]:
    """Return the one number that a curve runs along, and its stretch and scale."""
    if (source := estimate._source) is not None:
        return estimate._layout.columns[source.axis.name], source.axis
    column, x, _ = estimate._layout.lines(purpose)
    return column, Axis(column.name, x.min(), x.max())


def feature[R: Recipe](estimate: R, name: str, find: partial[Floats], height: bool) -> R:
    """Search each draw of each curve, for a place or else for the `height` there."""
    column, axis = axis_of(estimate, f"Finding a {name}")
    source, meaning = estimate._source, estimate._meaning
    period = source.period if source and estimate._layout.covered is None else None
    if period is None:
        curve = estimate._claimed
    else:
        # One cycle is enough. The points just outside it let a peak lie at its very ends.
        axis = axis.between(axis.low, axis.low + period)
        points = estimate._points(axis)
        if find.func is features.extreme:
            points = np.r_[points[-2] - period, points, points[1] + period]
        curve = estimate._at(points)
    place: dict[str, Any] = {"unit": column, "axis": axis, "period": period}
    place |= {"neutral": None, "heavy": False}
    always, spec = find.keywords.get("ends", False), estimate._spec
    remark = "." if always else "; 'absent' is the share with none."
    if find.func is features.first_crossing and column.name == spec.design.outcome.time:
        whole = axis.low <= spec.response.starts.min()
        place |= {"censored": True, "beyond": axis.high if whole else None}
        remark += " What depends on those is not known within follow-up, and is NaN."
    meaning = meaning.then(
        f"{meaning.operand} at its {name}"
        if height
        else f"{column.name} of the {name} in {meaning.label}",
        f"The {name} of each draw along {column.name}{remark}",
        optional=meaning.optional or not always,
        **({"link": meaning.link} if height else place),
    )
    found = features.Feature(
        curve._quantity, *curve._layout.along(), find, axis, not height, period
    )
    return estimate._derive(found, estimate._layout.per_curve(), meaning)


def integration[R: Recipe](
    estimate: R, window: Sequence[Any] | None, mean: bool = False
) -> tuple[R, list[Ints], list[Floats], str]:
    """Return a curve, each of its curves' rows, their weights in an integral, and its span.

    Without a window it is over the stretch where all have data. A `mean` needs some width.
    """
    column, axis = axis_of(estimate, "An area")
    curve = estimate._resolved
    x, curves = curve._layout.along()
    if window is None:
        shared = x[curve._layout.shared_rows("Give area() a window.")]
        start, end = shared.min(), shared.max()
    else:
        start, end = _window(column, axis, window)
    if mean and start == end:
        raise BgamError(f"The window {window!r} has no width. For one point, use at= in the curve.")
    if estimate._source is None or axis.only is not None or start == end:
        weights = [features.trapezoid_weights(x[rows], start, end) for rows in curves]
    else:
        points, own = features.gauss_rule(_cut(x, start, end))
        curve = estimate._at(points)
        curves = curve._layout.curves
        weights = [own] * len(curves)
    return curve, curves, weights, f"{column.name} from {_span(column, start, end)}"


def area[R: Recipe](estimate: R, window: Sequence[Any] | None) -> R:
    """Integrate each curve over a window, or over the stretch where all have data."""
    if (source := estimate._source) is not None and source.axis.summed is not None:
        axis = source.axis
        column, layout = estimate._layout.columns[axis.name], estimate._layout.per_curve()
        start, end = (axis.low, axis.high) if window is None else _window(column, axis, window)
        ends = [(np.array([row]), np.array([end])) for row in range(len(layout.grid))]
        return _summed(estimate, layout, start, ends, "sum of", f"from {_span(column, start, end)}")
    curve, curves, weights, span = integration(estimate, window)
    targets = np.repeat(np.arange(len(curves)), [len(rows) for rows in curves])
    sums = WeightedSum.of(curve._quantity, targets, np.concatenate(curves), np.concatenate(weights))
    meaning = _integrated(estimate._meaning, "area under", span)
    return estimate._derive(kept(sums), estimate._layout.per_curve(), meaning)


def _summed[R: Recipe](
    estimate: R, layout: Layout, start: float, ends: list[tuple[Ints, Floats]], name: str, span: str
) -> R:
    """Add up each curve as the model does. `ends` has its rows of `layout`, and their stops."""
    source = estimate._source
    assert source is not None and source.axis.summed is not None
    points = source.axis.summed
    base = source.at(points)
    blocks = [1.0 * (points >= start) * (points <= x[:, None]) for _, x in ends]
    matrix = _arranged(blocks, [rows for rows, _ in ends], base._layout.curves)
    meaning = _integrated(estimate._meaning, name, f"each {source.axis.name} {span}", "Summed")
    return estimate._derive(WeightedSum(base._quantity, matrix), layout, meaning)


def _arranged(blocks: Sequence[Any], rows: list[Ints], columns: list[Ints]) -> sparse.csr_array:
    """Put one block for each curve at its rows and columns."""
    matrix = sparse.block_diag(list(map(sparse.csr_array, blocks)), format="csr")
    matrix = matrix[np.argsort(np.concatenate(rows))][:, np.argsort(np.concatenate(columns))]
    matrix.eliminate_zeros()
    return matrix


def _integrated(meaning: Meaning, name: str, span: str, how: str = "Integrated") -> Meaning:
    return meaning.then(
        f"{name} {meaning.operand}",
        f"{how} over {span}.",
        qualifiers=(*meaning.qualifiers, span),
        link=meaning.link,
        neutral=0.0 if meaning.neutral == 0 else None,
    )


def cumulative[R: Recipe](estimate: R) -> R:
    """Integrate each curve up to each of its points, from where all of them first have data."""
    column, axis = axis_of(estimate, "cumulative()")
    if axis.summed is not None:
        (x, curves), first = estimate._layout.along(), axis.summed[0]
        ends, span = [(rows, x[rows]) for rows in curves], f"from {shown(first)}"
        return _summed(estimate, estimate._layout, first, ends, "cumulative", span)
    resolved = estimate._resolved._layout
    x = resolved.numbers(column.name)
    start = x[resolved.shared_rows("Choose the points with at=.")].min()
    span = f"{column.name} from {shown(column.decode(np.array([start]))[0])}"
    meaning = _integrated(estimate._meaning, "cumulative", span)
    source = estimate._source
    running = partial(_running, source if axis.only is None else None, np.unique(x), start, meaning)
    result = running(estimate)
    if source is None or axis.only is not None:
        return result
    own = Source(source.at, axis, source.ends, source.chosen, steps=(running,))
    return replace(result, _sources={column.name: own})


def _running[R: Recipe](
    source: Source | None, edges: Floats, start: float, meaning: Meaning, estimate: R
) -> R:
    """Integrate by Gauss's rule between the `edges`, or without a `source` by the grid's chords."""
    layout = estimate._layout
    x, curves = layout.along()
    base, places, blocks = estimate, curves, []
    if source is None:
        for rows in curves:
            own = x[rows]
            sums = np.array([features.trapezoid_weights(own, own[0], end) for end in own])
            blocks.append(sums - features.trapezoid_weights(own, own[0], start))
    else:
        # Each row takes the whole intervals before it, and one of its own for the rest.
        asked, edges = np.unique(x), np.union1d(edges, [x.min(), x.max()])
        last = np.searchsorted(edges, asked, side="right") - 1
        points, weights = features.gauss_rule(edges)
        interval = np.arange(len(points)) // 2
        whole = weights * (1.0 * (interval < last[:, None]) - (edges[interval] < start))
        pairs = features.gauss_rule(np.column_stack([edges[last], asked]).ravel())
        further, rest = (own[np.arange(len(own)) % 4 < 2] for own in pairs)
        rests = sparse.csr_array((rest, np.arange(len(rest)), 2 * np.arange(len(asked) + 1)))
        points, inverse = np.unique(np.r_[points, further], return_inverse=True)
        merged = sparse.eye_array(len(points), format="csr")[inverse]
        sums = sparse.hstack([sparse.csr_array(whole), rests], format="csr") @ merged
        base = source.at(points)
        places = base._layout.curves
        blocks = [sums[np.searchsorted(asked, x[rows])] for rows in curves]
    matrix = _arranged(blocks, curves, places)
    quantity = Integral(WeightedSum(base._quantity, matrix), estimate._quantity, layout.x[0])
    if layout.covered is not None:
        # What follows a gap in a group's data has that gap in it.
        covered = x >= start
        for rows in curves:
            covered[rows] &= np.logical_and.accumulate(layout.covered[rows] | ~covered[rows])
        layout = replace(layout, covered=covered)
    return estimate._derive(quantity, layout, meaning)


def rows_within(layout: Layout, name: str, window: Sequence[Any]) -> tuple[Ints, str]:
    """Return the rows of a prediction that lie in a window, and its span."""
    column, x = layout.columns[name], layout.numbers(name)
    start, end = column.encode(window) if np.shape(window) == (2,) else np.full(2, np.nan)
    if not len(rows := np.flatnonzero((x >= start) & (x <= end))):
        raise BgamError(f"window must be (start, end) of {name} with rows in it; got {window!r}.")
    return rows, f"{name} from {_span(column, start, end)}"


def regions(estimate: Recipe, threshold: float, prob: float, band: str) -> list[Floats]:
    """Return each curve's regions, as rows of start, end, sign and borderline."""
    _, axis = axis_of(estimate, "regions()")
    curve = estimate._claimed
    summary, (x, curves) = curve._summary(prob, band), curve._layout.along()
    u, error = axis.forward(x), bands.limit_error(summary, estimate._draws)
    found = [features.regions(u[c], summary[2:, c], threshold, error[c]) for c in curves]
    table = np.array([region for own in found for region in own], float).reshape(-1, 4)
    table[:, :2] = axis.backward(table[:, :2].ravel()).reshape(-1, 2)
    return np.split(table, np.cumsum(list(map(len, found)))[:-1])


def throughout(estimate: Recipe, window: Sequence[Any], low: float, high: float) -> Floats:
    """Return the share of each curve's draws that stay between two values all along a window."""
    column, axis = axis_of(estimate, "A window")
    start, end = _window(column, axis, window)
    whole, draws = estimate._resolved, estimate._draws
    if estimate._source is not None and axis.only is None:
        whole = estimate._at(_cut(whole._layout.along()[0], start, end))
    (x, curves), slack = whole._layout.along(), 1e-9 * (axis.high - axis.low)
    holds = np.ones((len(curves), draws.size), bool)
    for own, curve in zip(holds, curves, strict=True):
        if not len(within := curve[(x[curve] >= start - slack) & (x[curve] <= end + slack)]):
            raise BgamError(f"No grid point lies in the window {window}. Raise n, or set at=.")
        for rows in chunks(within, CHUNK // draws.size):
            values = whole._quantity.values(rows, draws)
            own &= ~((values <= low) | (values >= high)).any(axis=0)
    return holds.mean(axis=1)


def _window(column: Column, axis: Axis, window: Sequence[Any]) -> tuple[Any, Any]:
    """Read ``(start, end)``, which must lie within the curve."""
    ends = column.encode(window) if np.shape(window) == (2,) else np.full(2, np.nan)
    slack = 1e-9 * (axis.high - axis.low)
    if not axis.low - slack <= ends[0] <= ends[1] <= axis.high + slack:
        span = _span(column, axis.low, axis.high)
        raise BgamError(
            f"window must be (start, end) within the curve's {column.name}, from {span}; "
            f"got {window!r}."
        )
    start, end = ends.clip(axis.low, axis.high)
    return start, end


def _span(column: Column, start: float, end: float) -> str:
    return " to ".join(map(shown, column.decode(np.array([start, end]))))


def _cut(x: Floats, start: float, end: float) -> Floats:
    """Return the points between two ends, with those."""
    slack = 1e-7 * (end - start)
    return np.union1d(x[(x > start + slack) & (x < end - slack)], [start, end])
