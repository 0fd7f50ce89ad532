"""A numeric column on the scale that the model reads it: ``log(w)`` for ``s(log(w))``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.design.data.covariate import Numeric
from bgam.design.data.table import Table
from bgam.design.readings import evaluated, substituted
from bgam.formula.nodes import Node, call, constant
from bgam.frequencies import Frequencies


@dataclass(frozen=True, eq=False)
class Axis:
    """A stretch of a column, and the increasing function of it that the model reads.

    Attributes
    ----------
    scale
        That function; None where steps in it are steps in the column.
    only
        The points at which the curve exists, if it does not between them.
    """

    name: str
    low: float
    high: float
    scale: Node | None = None
    only: Floats | None = None

    def scaled_by(self, node: Node) -> Axis | None:
        """Take an expression of the column as the scale, if it is monotone here."""
        if node.kind == "name" or self.low == self.high:
            return self
        steps = np.diff(evaluated(node, self.name, np.linspace(self.low, self.high, 257)))
        if not np.isfinite(steps).all() or not ((steps > 0).all() or (steps < 0).all()):
            return None
        if np.ptp(steps) < 1e-6 * abs(steps[0]):
            return self
        return replace(self, scale=node if steps[0] > 0 else call("-", node))

    def between(self, low: float, high: float) -> Axis:
        """Move to another stretch, keeping the scale if it holds there."""
        plain = Axis(self.name, float(low), float(high))
        return (self.scale and plain.scaled_by(self.scale)) or plain

    def forward(self, x: Floats) -> Floats:
        """Carry values of the column to the scale."""
        return x if self.scale is None else evaluated(self.scale, self.name, x)

    def backward(self, u: Floats) -> Floats:
        """Carry values on the scale back to the column."""
        if self.scale is None:
            return u
        from scipy.optimize.elementwise import find_root

        u = np.clip(u, *self.forward(np.array([self.low, self.high])))
        return find_root(
            lambda x, u: self.forward(x.ravel()) - u, (self.low, self.high), args=(u,)
        ).x

    def spaced(self, count: int) -> Floats:
        """Return points at even steps of the scale, from one end to the other."""
        low, high = self.forward(np.array([self.low, self.high]))
        points = self.backward(np.linspace(low, high, count))
        points[[0, -1]] = self.low, self.high
        return np.unique(points)

    def quantiles(self, x: Floats, shares: Floats, levels: list[float]) -> Floats:
        """Return quantiles of the column, interpolated on the scale."""
        return self.backward(Frequencies.of(shares).quantiles(self.forward(x), np.array(levels)))


@dataclass(frozen=True, eq=False)
class Run:
    """A column's axis, and the `variable` that it moves: `node`, with the other columns held."""

    axis: Axis
    variable: Numeric
    node: Node

    def places(self, values: Floats) -> Floats:
        """Find where on the axis the variable has some values."""
        axis = self.axis
        ends = np.array([axis.low, axis.high])
        (first, last), (low, high) = evaluated(self.node, axis.name, ends), axis.forward(ends)
        return axis.backward(low + (values - first) * ((high - low) / (last - first)))


def observed_axis(name: str, x: Floats, readings: Sequence[Numeric]) -> Axis:
    """Return a column's range, on the scale of the first of its `readings` that can be one."""
    plain = Axis(name, float(x.min()), float(x.max()))
    scaled = (plain.scaled_by(each.expression) for each in readings if each.columns == (name,))
    return next(filter(None, scaled), plain)


def running_axis(
    name: str, table: Table, readings: Sequence[Numeric], others: Mapping[str, Floats]
) -> Run:
    """Find the stretch over which a column can run, and the variable that it then moves.

    With the `others` at their given values, each of the column's `readings` must take values
    that it has in the data. So ``visit`` runs over the ages that occur in ``I(visit - birth)``.
    """
    x = table.numbers[name]
    stretches, moved = [], []
    for each in readings:
        partners = [column for column in each.columns if column != name]
        if not set(partners) <= set(others):
            stretches.append((x.min(), x.max()))
            continue
        settings = np.array(np.meshgrid(*(others[column] for column in partners)), ndmin=2)
        nodes = [
            substituted(
                each.expression,
                {Node("name", c): constant(v) for c, v in zip(partners, values, strict=True)},
            )
            for values in (settings.reshape(len(partners), -1).T if partners else [()])
        ]
        found = [(float(x.min()), float(x.max()))]
        if partners:
            found = [_within(node, name, x, each.values(table)) for node in nodes]
        stretches.append((np.min(found), np.max(found)))
        moved.append((each, nodes[len(nodes) // 2]))
    lows, highs = np.transpose(stretches or [(x.min(), x.max())])
    low, high = (lows.max(), highs.min()) if lows.max() < highs.min() else (lows[0], highs[0])
    plain = Axis(name, float(low), float(high))
    for each, node in moved:
        if axis := plain.scaled_by(node):
            return Run(axis, each, node)
    return Run(plain, Numeric(name, Node("name", name)), Node("name", name))


def _within(node: Node, name: str, x: Floats, seen: Floats) -> tuple[float, float]:
    """Find the stretch of a column over which an expression stays within the range of `seen`."""
    least, most = seen.min(), seen.max()

    def inside(points: Floats) -> Bools:
        values = evaluated(node, name, points)
        return (values >= least) & (values <= most)

    def edge(within: float, beyond: float) -> float:
        for _ in range(8):
            points = np.linspace(within, beyond, 129)
            first = max(int(inside(points).argmin()), 1)
            within, beyond = points[first - 1], points[first]
        return within

    reach = np.ptp(x) * 2.0 ** np.arange(-6, 12)
    ends = np.linspace(x.min(), x.max(), 257)
    points = np.unique(np.r_[x.min() - reach, ends, x[:: len(x) // 100_000 + 1], x.max() + reach])
    changes = np.flatnonzero(np.diff(inside(points), prepend=False, append=False)).reshape(-1, 2)
    if not len(changes):
        return x.min(), x.max()
    first, stop = changes[np.diff(changes).argmax()]
    return (
        edge(points[first], points[first - 1]) if first else x.min(),
        edge(points[stop - 1], points[stop]) if stop < len(points) else x.max(),
    )
