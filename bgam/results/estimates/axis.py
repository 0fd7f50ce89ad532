"""A numeric column on the scale that the model reads it: ``log(w)`` for ``s(log(w))``."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.readings import evaluated
from bgam.formula.nodes import Node, call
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
    summed
        The points that the model adds up over, as it does over lags.
    """

    name: str
    low: float
    high: float
    scale: Node | None = None
    only: Floats | None = None
    summed: Floats | None = None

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
