"""The ways in which a model's rows may form series, along which residuals can be correlated."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.correlation.series.timeline import Timeline, group_columns, series_codes
from bgam.diagnostics.residuals import Fitted
from bgam.diagnostics.subjects import Subjects
from bgam.specification import Specification

FEWEST_PAIRS = 15
# A number with no more values than this can be a margin of a table.
TABLE_VALUES = 8
# Rows are taken to be sorted by the response if this share of its steps go one way.
SORTED = 0.7


@dataclass(frozen=True, eq=False)
class Ordering:
    """Rows in series along a column, or in the data's order if `time` is None.

    Attributes
    ----------
    subjects
        What tells the series apart. It has no columns if all rows form one.
    centred
        Whether each series is a cell of a table, whose own level is no serial correlation.
    alternates
        Whether the way of pairing rows can itself give a negative correlation.
    """

    timeline: Timeline
    time: str | None
    subjects: Subjects
    lag: int = 1
    centred: bool = False
    alternates: bool = False

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The earlier and the later row of each pair that is `lag` places apart."""
        order, codes, lag = self.timeline.order, self.timeline.codes, self.lag
        same = codes[order[lag:]] == codes[order[:-lag]]
        same &= self.timeline.times[lag:] > self.timeline.times[:-lag]
        return order[:-lag][same], order[lag:][same]

    def test(self, residuals: Floats, null: Floats, least: float) -> tuple[float, float]:
        """Return the correlation beyond what fitting alone leaves, and its normal score.

        The residuals' variance is taken to be at `least` so many times that of `null`.
        """
        if self.centred:
            residuals, null = self._centre(residuals[:, None])[:, 0], self._centre(null)
        # One wild row should not count as a run.
        limit = 4 * np.sqrt(np.mean(np.square(residuals)))
        observed = self._correlation(np.clip(residuals, -limit, limit)[:, None])[0]
        expected = self._correlation(null)
        sd = expected.std(ddof=1) if len(expected) >= 50 else len(self.pairs[0]) ** -0.5
        excess = observed - expected.mean()
        # Residuals of unequal spread make their products more variable than the noise's.
        a, b = (np.square(np.clip(residuals[rows], -limit, limit)) for rows in self.pairs)
        uneven = np.mean(a * b) / max(a.mean() * b.mean(), 1e-300) / (1 + 2 * observed**2)
        share = 1 / max(least * np.mean(np.square(null)) / max(limit**2 / 16, 1e-300), 1.0)
        return float(excess * share), float(excess / (sd * np.sqrt(max(uneven, share**-2))))

    def _centre(self, columns: Floats) -> Floats:
        timeline = self.timeline
        sums = np.add.reduceat(columns[timeline.order], timeline.bounds[:-1])
        return columns - (sums / timeline.sizes[:, None])[timeline.codes]

    def _correlation(self, columns: Floats) -> Floats:
        a, b = (columns[rows] for rows in self.pairs)
        squares = np.einsum("ij,ij->j", a, a) + np.einsum("ij,ij->j", b, b)
        return 2 * np.einsum("ij,ij->j", a, b) / np.maximum(squares, 1e-300)


def find_orderings(fitted: Fitted, subjects: list[Subjects]) -> list[Ordering]:
    """List the orderings that have enough pairs, and few enough tied times, to be series."""
    # The copies of a row share its time.
    copies = fitted.repeats.sum() - len(fitted.repeats)
    return [
        each
        for each in _candidates(fitted, subjects)
        if len(each.pairs[0]) >= max(FEWEST_PAIRS, copies + np.sum(each.timeline.gaps == 0))
    ]


def _candidates(fitted: Fitted, subjects: list[Subjects]) -> Iterator[Ordering]:
    spec, design = fitted.spec, fitted.spec.design
    if spec.series is not None and spec.structure is not None and spec.structure.time is not None:
        within = Subjects(group_columns(spec.structure.group), spec.series.codes)
        for lag in (1, 2):
            yield Ordering(spec.series.timeline, spec.structure.time, within, lag)
        return
    read = tuple(dict.fromkeys(name for term in design.terms for name in term.columns))
    read = tuple(name for name in read if not design.columns[name].entries)
    factors = tuple(name for name in read if design.columns[name].levels is not None)
    groups = subjects or [Subjects((), np.zeros(len(design.data), np.int64))]
    if factors and not subjects:
        # Without random effects, each cell of the factors may hold one series.
        groups.append(Subjects(factors, series_codes(design.data, factors)))
    content = design.data[list(dict.fromkeys(read + design.response_columns))]
    keys = pd.util.hash_pandas_object(content, index=False).to_numpy()
    naming = {name for each in subjects for name in each.columns}
    cells = _cells(spec, tuple(name for name in read if name not in naming))
    for group in groups:
        for name in (name for name in read if name in design.table.numbers):
            # Rows at one time are shuffled by their content, so that their order cannot matter.
            times = design.table.numbers[name]
            order = np.lexsort((keys, times, group.codes))
            yield Ordering(Timeline(group.codes, order, times[order]), name, group)
        if subjects or not group.columns:
            yield from _as_listed(spec, group, keys, cells)


def _cells(spec: Specification, columns: tuple[str, ...]) -> Ints | None:
    """Number the cells of the covariates, if they are all like the margins of a table."""
    design = spec.design
    numbers = (name for name in columns if design.columns[name].kind != "factor")
    if not columns or any(design.data[name].nunique() > TABLE_VALUES for name in numbers):
        return None
    return series_codes(design.data, columns)


def _as_listed(
    spec: Specification, group: Subjects, keys: np.ndarray, cells: Ints | None
) -> Iterator[Ordering]:
    """Yield the order of the rows, as far as it is not that of a table or of the response."""
    order = np.argsort(group.codes, kind="stable")
    same, table = np.diff(group.codes[order]) == 0, False
    if cells is not None:
        # In a table each cell has about one successor; in a randomised order it has many.
        before, after = cells[order[:-1]], cells[order[1:]]
        moves = np.unique((before * len(cells) + after)[same & (before != after)])
        if table := bool(len(moves) <= 1.5 * (cells.max() + 1)):
            same &= before == after
    # A row that repeats the one before is a copy of it, and no later observation.
    fresh = keys[order[1:]] != keys[order[:-1]]
    steps = np.sign(np.diff(spec.response.y[order]))[same]
    if abs(steps.sum()) >= (2 * SORTED - 1) * np.count_nonzero(steps):
        return
    series = np.empty_like(order)
    series[order] = np.append(0, np.cumsum(~same))
    timeline = Timeline(series, order, np.append(0.0, np.cumsum(fresh)))
    tied = (spec.copies != 1).any() or not fresh[same].all()
    yield Ordering(timeline, None, group, centred=table, alternates=table or bool(tied))
