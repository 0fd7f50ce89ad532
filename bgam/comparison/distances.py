"""How far apart two fits put one estimate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.comparison.comparable import FitLike
from bgam.errors import BgamError
from bgam.plots.agreement import Panel
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.layout import shown
from bgam.results.estimates.logarithms import log_shift

# A region's end has moved if it did so by this share of the covariate's range.
MOVED = 0.05


@dataclass(frozen=True, eq=False)
class Answer:
    """One curve of a question, or one of its rows, by both fits."""

    name: str
    distance: tuple[float, float]
    regions: list[pd.DataFrame]
    changed: bool
    panel: Panel | None


def is_bayes_and_empirical(fits: Sequence[FitLike]) -> bool:
    """Tell whether the first fit is by NUTS and the second by REML, ML or GCV."""
    first, second = (fit.posterior for fit in fits)
    return (
        first.is_bayesian and not first.is_pooled and bool(second.normal and second.has_likelihood)
    )


def summary_of(estimate: Estimate, prob: float, band: str = "pointwise") -> Floats:
    """Return the estimate, its SD and its limits, as four rows."""
    return estimate.to_frame(prob, band).iloc[:, -4:].to_numpy(float).T


def distance_of(fits: Sequence[FitLike], first: Floats, second: Floats) -> tuple[float, float]:
    """Return the largest shift in posterior SDs, and the ratio of the mean widths.

    Empirical Bayes can have an SD of next to nothing, so the yardstick is NUTS's, or the larger.
    """
    sd = first[1] if is_bayes_and_empirical(fits) else np.maximum(first[1], second[1])
    varies = (sd > 1e-9 * np.fmax.reduce(sd)) & np.isfinite(second[0])
    if not varies.any():
        return np.nan, np.nan
    first, second = first[:, varies], second[:, varies]
    shift = np.max(np.abs(first[0] - second[0]) / sd[varies])
    return float(shift), float(np.sum(first[3] - first[2]) / np.sum(second[3] - second[2]))


def aligned(pair: Sequence[Estimate], prob: float, band: str = "pointwise") -> list[Floats]:
    """Summarise two estimates on the first's grid, as their data may span different ranges."""
    first, second = (summary_of(estimate._covered(), prob, band) for estimate in pair)
    ours, theirs = (estimate._layout for estimate in pair)
    if ours.grid.equals(theirs.grid):
        return [first, second]
    keys = [name for name in ours.grid.columns if name not in ours.x]
    if not (
        ours.is_line
        and ours.grid.columns.equals(theirs.grid.columns)
        and _keys(ours.grid, keys) == _keys(theirs.grid, keys)
    ):
        raise BgamError(
            f"The two fits give the {pair[0].label} for different rows. Name the levels and "
            "values with at=."
        )
    column, x, curves = ours.lines("agreement")
    other, moved = column.encode(theirs.grid[column.name]), np.empty_like(first)
    for rows, own in zip(curves, theirs.lines("agreement")[2], strict=True):
        moved[:, rows] = [np.interp(x[rows], other[own], v[own], np.nan, np.nan) for v in second]
    return [first, moved]


def _keys(grid: pd.DataFrame, names: Sequence[str]) -> list[list[object]]:
    return grid[list(names)].drop_duplicates().to_numpy().tolist() if names else []


def _row_answers(
    fits: Sequence[FitLike], pair: Sequence[Estimate], threshold: float | None, prob: float
) -> Iterator[Answer]:
    """Compare the rows of an estimate that is no curve, such as an odds ratio."""
    first, summaries = pair[0], aligned(pair, prob)
    level = first._meaning.neutral if threshold is None else threshold
    sides = [
        0 * s[0] if level is None else 1.0 * (s[2] > level) - (s[3] < level) for s in summaries
    ]
    ticks = [", ".join(map(shown, row)) for row in first.grid.to_numpy(object)]
    one, other = ((s[0], s[2], s[3]) for s in summaries)
    panel = Panel(
        x=np.arange(len(ticks)),
        first=one,
        second=other,
        x_label=", ".join(first.grid.columns),
        y_label=first.label,
        band=f"{100 * prob:g}% intervals",
        joined=False,
        threshold=level,
        ticks=ticks,
        ratio=first._meaning.is_ratio,
    )
    for j, tick in enumerate(ticks):
        name = first._meaning.label + (f" ({tick})" if tick else "")
        distance = distance_of(fits, *(summary[:, [j]] for summary in summaries))
        yield Answer(name, distance, [], bool(sides[0][j] != sides[1][j]), None if j else panel)


def answers_of(
    fits: Sequence[FitLike], pair: Sequence[Estimate], threshold: float | None, prob: float
) -> Iterator[Answer]:
    """Compare each curve of an estimate, with its regions, or else each row."""
    first = pair[0]
    if not first._layout.is_line:
        yield from _row_answers(fits, pair, threshold, prob)
        return
    column, x, curves = first._layout.lines("Comparing regions")
    by = list(first._layout.by)
    level = first._meaning.threshold(threshold)
    found = [estimate.regions(level, prob) for estimate in pair]
    pointwise, bands = aligned(pair, prob), aligned(pair, prob, "simultaneous")
    for rows in curves:
        key = first.grid[by].iloc[rows[0]]
        regions = [
            frame.iloc[(frame.iloc[:, : len(by)].to_numpy() == key.to_numpy()).all(axis=1), -4:-1]
            for frame in found
        ]
        ends = [np.column_stack([column.encode(r[c]) for c in ("start", "end")]) for r in regions]
        same = list(regions[0]["sign"]) == list(regions[1]["sign"]) and bool(
            (np.abs(ends[0] - ends[1]) <= MOVED * np.ptp(x)).all()
        )
        title = ", ".join(f"{name} = {shown(value)}" for name, value in key.items())
        title = title if len(curves) > 1 else ""
        one, other = ((band[0, rows], band[2, rows], band[3, rows]) for band in bands)
        panel = Panel(
            x=column.on_axis(x)[rows],
            first=one,
            second=other,
            x_label=column.name,
            y_label=first.label,
            band=f"{100 * prob:g}% simultaneous bands",
            title=title,
            threshold=level,
            shift=log_shift(first._spec.design, column.name, x),
            ratio=first._meaning.is_ratio,
            regions=tuple([tuple(column.on_axis(e)) for e in each] for each in ends),
        )
        name = f"{first._meaning.label} along {column.name}" + (f" ({title})" if title else "")
        distance = distance_of(fits, *(summary[:, rows] for summary in pointwise))
        yield Answer(name, distance, regions, not same, panel)
