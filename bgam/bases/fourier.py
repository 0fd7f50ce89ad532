"""Sines and cosines of a known period."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Basis
from bgam.bases.context import Context
from bgam.bases.cycle import cycle_knots, phases


@dataclass(frozen=True, eq=False)
class Fourier(Basis):
    """``bs="fourier"``: a constant and ``(k - 1) / 2`` harmonics. Derivative ``m`` is penalised."""

    name = "fourier"
    options = ("m", "period", "knots")
    keeps_coordinates = True

    start: float
    period: float
    harmonics: int
    order: int

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Settle the cycle and the number of harmonics."""
        ends = cycle_knots(context)
        if len(ends) != 2:
            raise context.refuse(
                f"the only knots are the cycle's two ends, not {len(ends)} values."
            )
        values = phases(context, *ends)
        # The two ends are one point, which the data may not include.
        turns = (context.x[:, 0] - ends[0]) / (ends[1] - ends[0])
        distinct = len(values) - 2 + int(np.abs(turns - turns.round()).min() < 1e-9)
        k = context.size(11, 3, distinct=distinct - 1 + distinct % 2, odd=True)
        if k % 2 == 0:
            raise context.refuse(
                f"k counts the constant and a sine and cosine for each harmonic, so it must be "
                f"odd. Use k={k - 1} or k={k + 1}."
            )
        order = context.whole("m", context.options.get("m", 2), 0, 4)
        return cls(float(ends[0]), float(ends[1] - ends[0]), k // 2, order)

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the waves; each derivative advances them by a quarter turn."""
        (order,) = orders
        turn = np.exp(2j * np.pi * ((x[:, 0] - self.start) / self.period % 1))
        values = np.empty((len(x), 1 + 2 * self.harmonics))
        values[:, 0] = order == 0
        wave = np.full(len(x), 1j**order)
        for harmonic in range(1, self.harmonics + 1):
            wave *= turn
            factor = (2 * np.pi * harmonic / self.period) ** order
            values[:, 2 * harmonic - 1] = factor * wave.real
            values[:, 2 * harmonic] = factor * wave.imag
        return values

    def periods(self) -> dict[int, float]:
        """The one covariate."""
        return {0: self.period}

    def penalties(self) -> Sequence[tuple[Floats, int]]:
        """The integral of the squared derivative, which is diagonal."""
        weights = np.repeat(np.arange(1.0, self.harmonics + 1), 2) ** (2 * self.order)
        return [(np.diag(np.append(0.0, weights)), len(weights))]
