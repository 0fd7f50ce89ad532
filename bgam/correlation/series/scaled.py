"""Correlated errors whose SD differs from row to row, so that ``R`` becomes ``D R D``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.correlation.series.structure import Root, Series
from bgam.symbolic import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledSeries(Series):
    """A series whose last parameters are the coefficients of ``log D``.

    It exists only while a model is fitted, and so has only what a criterion needs.

    Attributes
    ----------
    columns, offset
        ``log D`` is ``offset + columns @ coefficients``.
    centre, precision
        Of the normal penalty on ``log(sigma)`` and the coefficients.
    smoothness
        The unconstrained hyperparameters that gave `precision`.
    """

    base: Series
    columns: Floats
    offset: Floats
    centre: Floats
    precision: Floats
    smoothness: Floats

    @property
    def unscaled(self) -> Series:
        """The correlation alone."""
        return self.base

    def _coefficients(self, values: Mapping[str, Any]) -> list[Any]:
        return self._own(values)[len(self.base.parameters) :]

    def natural(self, values: Mapping[str, Any]) -> list[Value]:
        """Return the correlation's own, then the coefficients."""
        return [*self.base.natural(values), *self._coefficients(values)]

    def penalty(self, values: Mapping[str, Any]) -> Value:
        """Return minus the log density of the coefficients, but for a constant."""
        both = [sym.log(values["sigma"]), *self._coefficients(values)]
        away = [value - float(centre) for value, centre in zip(both, self.centre, strict=True)]
        entries = np.argwhere(self.precision)
        return sum(float(self.precision[i, j]) / 2 * away[i] * away[j] for i, j in entries)

    def _split(self, natural: Floats) -> tuple[Floats, Floats]:
        own = len(natural) - self.columns.shape[1]
        return natural[:own].copy(), np.exp(self.offset + self.columns @ natural[own:])

    def _root(self, natural: Floats) -> Root:
        own, scales = self._split(natural)
        root = self.base._root(own)
        return _ScaledRoot(root, scales[:, None], self.timeline.order, root.variances)

    def whiten(self, values: Mapping[str, float], matrix: Floats) -> tuple[Floats, float]:
        """Do as any series, with the determinant of ``D R D``."""
        logs = self.offset + self.columns @ np.array(self._coefficients(values))
        white, log_determinant = self.base.whiten(values, (matrix.T * np.exp(-logs)).T)
        return white, log_determinant + 2 * float(logs.sum())

    def slopes(self, natural: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """Do as any series, by way of the correlation's own density."""
        own, scales = self._split(natural)
        vectors = vectors / scales
        slopes, pulls = self.base.slopes(own, vectors)
        return np.hstack([slopes, (-pulls * vectors - 1) @ self.columns]), pulls / scales

    def _unavailable(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A scaled series serves only to fit its own rows.")

    rebind = kernel = _tensor = _unavailable


@dataclass(frozen=True, eq=False)
class _ScaledRoot(Root):
    """``D L``. Its `variances` are in units of each row's own."""

    root: Root
    scales: Floats
    order: Ints
    variances: Floats

    def apply(self, matrix: Floats, *, solve: bool, transpose: bool) -> Floats:
        scales = 1 / self.scales if solve else self.scales
        if solve != transpose:
            return self.root.times(matrix * scales, solve=solve, transpose=transpose)
        return self.root.apply(matrix, solve=solve, transpose=transpose) * scales

    def precisions(self) -> Floats:
        return self.root.precisions() / self.scales[self.order, 0] ** 2
