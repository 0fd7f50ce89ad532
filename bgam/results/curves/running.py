"""The stretch over which a column can run, and the variable of the model that it then moves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.design.data.covariate import Numeric
from bgam.design.data.table import Table
from bgam.design.readings import evaluated, substituted
from bgam.formula.nodes import Node, constant
from bgam.results.estimates.axis import Axis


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
