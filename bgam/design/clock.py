"""The rule that integrates a hazard over each row's time at risk."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special

from bgam.arrays import Floats, Ints
from bgam.design.data.table import Table


class Nodes(NamedTuple):
    """Points in some spans of time. Those of a span follow each other, and end at its stop.

    Attributes
    ----------
    rows
        Each node's span.
    firsts, lasts
        Each span's first and last node.
    """

    rows: Ints
    times: Floats
    weights: Floats
    firsts: Ints
    lasts: Ints

    def integrals(self, values: Floats) -> Floats:
        """Integrate some values, nodes by draws, over each span."""
        # NumPy's reduceat takes one column at a time, which is several times slower.
        count = len(self.rows)
        sums = sparse.csr_array((self.weights, np.arange(count), np.append(self.firsts, count)))
        return sums @ values

    def at_risk(self, values: Floats) -> Floats:
        """Share out a value for each span among its nodes: the transpose of `integrals`."""
        return self.weights * values[self.rows]


@dataclass(frozen=True, eq=False)
class Clock:
    """A Gauss-Radau rule in ``log(time + shift)``, the scale on which the hazard is smoothest.

    Its last node is the stop itself, where the event is.

    Attributes
    ----------
    first, last
        The earliest start and the latest stop.
    breaks
        The times after which some term jumps. No rule reaches across one.
    density
        About how many nodes a span from `first` to `last` has. A shorter one has fewer.
    """

    column: str
    first: float
    last: float
    shift: float
    breaks: Floats
    density: float

    def joined(self, others: Sequence[Any]) -> Self:
        """Return a rule that also serves the models of some other rules."""
        clocks = self, *others
        return replace(
            self,
            first=min(clock.first for clock in clocks),
            last=max(clock.last for clock in clocks),
            shift=min(clock.shift for clock in clocks),
            breaks=np.unique(np.concatenate([clock.breaks for clock in clocks])),
            density=max(clock.density for clock in clocks),
        )

    def spaced(self, count: int) -> Floats:
        """Return times from `first` to `last`, at even steps of the scale."""
        times = self._time(np.linspace(self._scaled(self.first), self._scaled(self.last), count))
        times[[0, -1]] = self.first, self.last
        return times

    def nodes(self, starts: Floats, stops: Floats, fewest: int = 2) -> Nodes:
        """Place the nodes between some starts and stops, and the `fewest` in a short span."""
        early = np.searchsorted(self.breaks, starts, "right")
        pieces = np.maximum(np.searchsorted(self.breaks, stops) - early, 0) + 1
        span, turn = _repeated(pieces)
        edges = np.concatenate([[-np.inf], self.breaks, [np.inf]])
        low = np.maximum(starts[span], edges[early[span] + turn])
        high = np.minimum(stops[span], edges[early[span] + turn + 1])
        left, right = self._scaled(low), self._scaled(high)
        share = (right - left) / (self._scaled(self.last) - self._scaled(self.first))
        counts = np.maximum(np.ceil(self.density * share + 1.5).astype(np.int64), fewest)
        piece, turn = _repeated(counts)
        sizes = np.unique(counts)
        points, weights = np.hstack([_radau(size) for size in sizes.tolist()])
        turn += (sizes.cumsum() - sizes)[np.searchsorted(sizes, counts)][piece]
        times = self._time(left[piece] + (right - left)[piece] * points[turn])
        weights = weights[turn] * (times + self.shift)
        # This makes the rule exact for a constant hazard.
        weights *= ((high - low) / np.bincount(piece, weights))[piece]
        ends = counts.cumsum() - 1
        times[ends] = high
        lasts = ends[pieces.cumsum() - 1]
        return Nodes(span[piece], times, weights, np.append(0, lasts[:-1] + 1), lasts)

    def table(self, table: Table, nodes: Nodes, columns: Collection[str]) -> Table:
        """Carry some columns of the spans' rows to their nodes."""
        rows = nodes.rows
        own = {c: values[rows] for c, values in table.numbers.items() if c in columns}
        coded = {
            c: v._replace(codes=v.codes[rows]) for c, v in table.labels.items() if c in columns
        }
        return Table(
            own | {self.column: nodes.times}, coded, table.missing[rows], table.index[rows]
        )

    def _scaled(self, times: Any) -> Any:
        return np.log1p(times / self.shift)

    def _time(self, scaled: Floats) -> Floats:
        return self.shift * np.expm1(scaled)


def _repeated(counts: Ints) -> tuple[Ints, Ints]:
    """Repeat each position so many times, and number the repeats of each."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


@cache
def _radau(count: int) -> Floats:
    """Return the points and weights of the rule from 0 to 1 whose last point is 1."""
    points, weights = special.roots_jacobi(count - 1, 1.0, 0.0)
    return np.array([[*(points + 1) / 2, 1.0], [*weights / (1 - points) / 2, 1 / count**2]])
