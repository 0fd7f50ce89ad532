"""The engine for structures with a small state, whose algebra is linear in the rows.

The correlation of two rows of a series is ``e1' A g``, where ``A`` is the product of the
transitions across the gaps between them. With ``m`` states the natural parameters are ``m``
numbers that give the transitions, then the ``m`` of ``g``. On a lattice the first are
autoregressive coefficients and a transition is a power of their companion matrix. In continuous
time there is one state, and a transition is ``exp(-rate * gap)``.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.compiling import announce
from bgam.correlation.series.structure import LEAST_VARIANCE, Root, Series


@dataclass(frozen=True, eq=False, kw_only=True)
class MarkovSeries(Series):
    """A series whose algebra is a Kalman filter's."""

    continuous: ClassVar[bool] = False

    @property
    def _states(self) -> int:
        return 1

    @cached_property
    def _gaps(self) -> tuple[Floats, Ints]:
        """The distinct gaps, and which comes before each sorted row and after the last.

        The last gap is the infinite one between series.
        """
        return np.unique(np.append(self.timeline.gaps, np.inf), return_inverse=True)

    def _root(self, natural: Floats) -> Root:
        from bgam.correlation.algebra import kalman

        gaps, index = self._gaps
        m = self._states
        if self.continuous:
            transitions = np.append(np.exp(-natural[0] * gaps[:-1]), 0.0).reshape(-1, 1, 1)
        else:
            transitions = kalman.companion_powers(natural[:m], gaps)
        no_history = np.empty((0, m, m))
        variances, shared = kalman.factor(
            transitions, index, natural[m:], LEAST_VARIANCE, no_history
        )
        return _KalmanRoot(self.timeline.order, index, transitions, variances, shared)

    def kernel(self) -> tuple[int, Ints, Floats]:
        """Return the address of the compiled log density, and its first two arguments."""
        from bgam.correlation.algebra import callback, kalman_density

        gaps, index = self._gaps
        header = [len(self.timeline.order), len(gaps), self._states, self.continuous]
        density = kalman_density.scalar if self._states == 1 else kalman_density.general
        with announce():
            address = callback.compiled(density).address
        return address, np.concatenate([header, self.timeline.order, index], dtype=np.int64), gaps


@dataclass(frozen=True, eq=False)
class _KalmanRoot(Root):
    """Below the diagonal, ``L[i, j]`` is ``e1' A shared[j] / L[j, j]``."""

    order: Ints
    index: Ints
    transitions: Floats
    variances: Floats
    shared: Floats

    def apply(self, matrix: Floats, *, solve: bool, transpose: bool) -> Floats:
        from bgam.correlation.algebra import kalman

        diagonal = np.sqrt(np.maximum(self.variances, LEAST_VARIANCE))
        transitions, read, write = self.transitions, np.zeros_like(self.shared), self.shared
        read[:, 0] = 1.0
        write = write / diagonal[:, None]
        if transpose:
            transitions, read, write = transitions.mT.copy(), write, read
        out = np.empty_like(matrix)
        kalman.sweep(
            self.order,
            self.index,
            transitions,
            diagonal,
            read,
            write,
            solve,
            transpose,
            matrix,
            out,
        )
        return out

    def precisions(self) -> Floats:
        from bgam.correlation.algebra import kalman

        variances = np.maximum(self.variances, LEAST_VARIANCE)
        gains = self.shared / variances[:, None]
        return kalman.precisions(self.transitions.mT.copy(), self.index, variances, gains)
