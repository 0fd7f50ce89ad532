"""The engine for the other structures: one Cholesky factor for each distinct set of times."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.compiling import announce
from bgam.correlation.series.structure import LEAST_VARIANCE, Root, Series

type Falloff = Callable[[Any], tuple[Any, Any]]


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseSeries(Series):
    """A series whose correlation matrix is factored directly.

    With a `_falloff`, the natural parameters are ``rate, share``, and the correlation is
    ``share * falloff(rate * lag)``. Without one, times are 0, 1, ... and they are the correlations
    of the pairs (1, 0), (2, 0), (2, 1) and so on.
    """

    @property
    def _falloff(self) -> Falloff | None:
        return None

    @cached_property
    def _patterns(self) -> tuple[Floats, Ints, Ints]:
        """The distinct sets of times end to end, where each one ends, and each row's slot there."""
        timeline = self.timeline
        begins: dict[bytes, int] = {}
        times, ends, offsets = [np.empty(0)], [np.empty(0, np.int64)], []
        used = 0
        for start, stop in pairwise(timeline.bounds.tolist()):
            own = timeline.times[start:stop]
            if self._falloff:
                own = own - own[0]
            begin = begins.setdefault(own.tobytes(), used)
            if begin == used:
                used += len(own)
                times.append(own)
                ends.append(np.full(len(own), used))
            offsets.append(begin - start)
        slots = np.arange(len(timeline.order)) + np.repeat(
            np.array(offsets, np.int64), timeline.sizes
        )
        return np.concatenate(times), np.concatenate(ends), slots

    def _root(self, natural: Floats) -> Root:
        from bgam.correlation.algebra import cholesky

        times, ends, slots = self._patterns
        fill, _ = cholesky.specialised(self._falloff)
        columns, entries = fill(times, ends, natural)
        variances = cholesky.factor(columns, entries, LEAST_VARIANCE)
        return _CholeskyRoot(self.timeline.order, slots, columns, entries, variances[slots])

    def kernel(self) -> tuple[int, Ints, Floats]:
        """Return the address of the compiled log density, and its first two arguments."""
        from bgam.correlation.algebra import callback, cholesky

        times, ends, slots = self._patterns
        count = 2 if self._falloff else len(self.parameters)
        header = [len(slots), len(times), count]
        with announce():
            address = callback.compiled(cholesky.specialised(self._falloff)[1]).address
        ints = np.concatenate([header, self.timeline.order, slots, ends], dtype=np.int64)
        return address, ints, times


@dataclass(frozen=True, eq=False)
class _CholeskyRoot(Root):
    order: Ints
    slots: Ints
    columns: Ints
    entries: Floats
    variances: Floats

    def apply(self, matrix: Floats, *, solve: bool, transpose: bool) -> Floats:
        from bgam.correlation.algebra import cholesky

        out = matrix.copy()
        cholesky.sweep(self.order, self.slots, self.columns, self.entries, solve, transpose, out)
        return out

    def precisions(self) -> Floats:
        from bgam.correlation.algebra import cholesky

        return cholesky.invert(self.columns, self.entries)[self.columns[self.slots]]
