"""A correlation structure, and the series that it becomes when it is bound to rows."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.compiling import announce
from bgam.correlation.series import tensors
from bgam.correlation.series.timeline import Group, Timeline, group_columns
from bgam.errors import BgamError
from bgam.priors import Parameter, Report
from bgam.symbolic import Value

# A row's variance given the earlier rows is held above this. It can fall lower by rounding when a
# search strays to the edge of the parameters' bounds, and the search then needs a finite answer.
LEAST_VARIANCE = 1e-14

_DENSITY = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 6)


class Structure(ABC):
    """A correlation structure, before it has seen any data.

    Attributes
    ----------
    time
        The column that places a row within its series.
    group
        The column or columns whose values name the series; None for one long series.
    """

    time: str | None
    group: Group

    def __post_init__(self) -> None:
        name = type(self).__name__
        if isinstance(self.group, list):
            object.__setattr__(self, "group", tuple(self.group))
        if not isinstance(self.group, str | tuple | None) or not all(
            isinstance(column, str) for column in group_columns(self.group)
        ):
            raise BgamError(
                f"{name} takes a column name, or a list of names, as group=; it got a value of "
                f"type {type(self.group).__name__}."
            )
        if self.time in group_columns(self.group):
            raise BgamError(
                f"{name} has {self.time!r} as both time= and group=. The group names the series, "
                "and the time places a row within it."
            )

    def _require_time(self) -> None:
        if not isinstance(self.time, str):
            raise BgamError(
                f"{type(self).__name__} needs time=, the name of the column that holds each row's "
                "time. The order of the rows is never used in its place."
            )

    @property
    def factors(self) -> tuple[str, ...]:
        """The columns that are read as labels."""
        return group_columns(self.group)

    @property
    def numerics(self) -> tuple[str, ...]:
        """The columns that are read as numbers, dates or durations."""
        return () if self.time is None else (self.time,)

    @property
    def visit(self) -> str | None:
        """The column for each of whose values the errors have an SD of their own by default."""
        return None

    @property
    def covers(self) -> tuple[str, ...] | None:
        """The columns whose random slopes by series it contains, if it contains an intercept."""
        return None

    @abstractmethod
    def bind(self, data: pd.DataFrame, time: Floats | None) -> Series:
        """Sort rows into series and choose the parameters' default priors.

        `time` holds the time column as numbers, in days for dates, if it is among `numerics`.
        """


class Root(ABC):
    """The Cholesky factor ``L`` of a correlation matrix ``R = L L'``, lower in time order.

    Attributes
    ----------
    variances
        Each sorted row's variance given the earlier rows of its series.
    """

    variances: Floats

    @abstractmethod
    def apply(self, matrix: Floats, *, solve: bool, transpose: bool) -> Floats:
        """Multiply a C-contiguous matrix by ``L``, its inverse, or the transpose of either."""

    @abstractmethod
    def precisions(self) -> Floats:
        """Return the diagonal of the inverse of ``R``, for the sorted rows."""

    def times(self, matrix: Floats, *, solve: bool = False, transpose: bool = False) -> Floats:
        """Do as `apply`, to a vector or to a matrix stored in any way."""
        columns = np.require(matrix[:, None] if matrix.ndim == 1 else matrix, float, ["C", "W"])
        return self.apply(columns, solve=solve, transpose=transpose).reshape(matrix.shape)

    def solve(self, matrix: Floats) -> Floats:
        """Multiply by the inverse of ``R``."""
        return self.times(self.times(matrix, solve=True), solve=True, transpose=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Series(ABC):
    """The correlation matrix ``R`` of some rows, as a function of a few parameters.

    Arguments with rows are vectors or matrices in the data's order. `values` maps the key of each
    of `parameters` to its value, and may hold other keys too.

    Attributes
    ----------
    prefix
        Goes before the name of each parameter.
    """

    structure: Structure
    timeline: Timeline
    parameters: tuple[Parameter, ...]
    prefix: str = ""

    def __str__(self) -> str:
        return f"{self.structure} on {len(self.timeline.sizes):,} series"

    @abstractmethod
    def rebind(self, data: pd.DataFrame, time: Floats | None) -> Self:
        """Return the same process, with the same parameters, on other rows."""

    @abstractmethod
    def natural(self, values: Mapping[str, Any]) -> list[Value]:
        """Return the numbers that the compiled code takes, from numbers or expressions."""

    @abstractmethod
    def kernel(self) -> tuple[int, Ints, Floats]:
        """Return the address of a compiled log density, and its first two arguments.

        It is ``f(ints, floats, natural, r, r_bar, natural_bar)``, all pointers. It returns
        ``-r' R^-1 r / 2 - log|R| / 2``, or minus infinity if ``R`` is not positive definite, and
        overwrites the last two with its gradients. Threads may call it at once.
        """

    @abstractmethod
    def _root(self, natural: Floats) -> Root:
        """Factor ``R``."""

    @abstractmethod
    def _tensor(self, values: Mapping[str, Any], first: Floats, second: Floats) -> Any:
        """Return, in PyTensor, the correlation of two different rows of a series at given times."""

    def _report(self, values: Mapping[str, Any]) -> Report:
        names = (parameter.name.removeprefix(self.prefix) for parameter in self.parameters)
        own = zip(names, self._own(values), strict=True)
        return {name: (None, np.asarray(value)) for name, value in own}

    def _own(self, values: Mapping[str, Any]) -> list[Any]:
        return [values[parameter.key] for parameter in self.parameters]

    def factor(self, values: Mapping[str, float]) -> Root:
        """Return the Cholesky factor of ``R``."""
        return self._root(np.array(self.natural(values), float))

    def factors(self, values: Mapping[str, Floats]) -> Iterator[Root]:
        """Do as `factor` for each entry of some arrays, which is far quicker than one by one."""
        return map(self._root, np.stack(np.broadcast_arrays(*self.natural(values)), axis=-1))

    def _proper_factor(self, values: Mapping[str, float]) -> Root:
        """Factor ``R`` on rows that the parameters' bounds were not chosen for."""
        root = self.factor(values)
        if (root.variances < -1e-6).any():
            at = ", ".join(f"{p.key}={values[p.key]:.4g}" for p in self.parameters)
            raise BgamError(
                f"{self.structure} with {at} is not a correlation matrix for a series of "
                f"{self.timeline.sizes.max()} rows. Ask for fewer rows in each series."
            )
        return root

    @property
    def codes(self) -> Ints:
        """The series of each row."""
        return self.timeline.codes

    @property
    def unscaled(self) -> Series:
        """The correlation alone, without any SDs that differ by row."""
        return self

    def penalty(self, values: Mapping[str, Any]) -> Value:
        """Return what every criterion adds for the parameters, as it does for a rough curve."""
        return 0.0

    @property
    def markov(self) -> tuple[Ints, Floats] | None:
        """The sorted rows and their gaps, if each row depends on the one before it alone."""
        return None

    def decay(self, values: Mapping[str, Any]) -> tuple[Value, Value]:
        """Return ``sign, rate``: with `markov`, ``R`` is ``sign**gap * exp(-rate * gap)``."""
        raise TypeError(f"{self.structure} is not a first-order Markov process.")

    def renamed(self, prefix: str) -> Self:
        """Put a prefix on the parameters' names, to tell them from a family's."""
        parameters = tuple(replace(p, name=prefix + p.name) for p in self.parameters)
        return replace(self, parameters=parameters, prefix=prefix + self.prefix)

    def report(self, values: Mapping[str, Any]) -> Report:
        """Return the parameters as nlme reports them, from numbers or arrays of draws."""
        return {self.prefix + name: entry for name, entry in self._report(values).items()}

    def whiten(self, values: Mapping[str, float], matrix: Floats) -> tuple[Floats, float]:
        """Return each row's standardised error of prediction from earlier rows, and ``log|R|``."""
        with announce():
            root = self.factor(values)
            log_determinant = np.log(np.maximum(root.variances, LEAST_VARIANCE)).sum()
            return root.times(matrix, solve=True), float(log_determinant)

    def slopes(self, natural: Floats, vectors: Floats) -> tuple[Floats, Floats]:
        """Return the gradients of `kernel`'s density at each vector: in `natural`, and in it."""
        address, ints, floats = self.kernel()
        natural, vectors = np.ascontiguousarray(natural), np.ascontiguousarray(vectors)
        pulls, slopes = np.empty(vectors.shape), np.empty((len(vectors), len(natural)))
        density, shared = _DENSITY(address), [a.ctypes.data for a in (ints, floats, natural)]
        for vector, pull, out in zip(vectors, pulls, slopes, strict=True):
            if not np.isfinite(density(*shared, *(a.ctypes.data for a in (vector, pull, out)))):
                out[:] = np.nan
        return slopes, pulls

    def colour(self, values: Mapping[str, float], z: Floats) -> Floats:
        """Invert `whiten`: give independent standard normals the correlation ``R``."""
        with announce():
            return self._proper_factor(values).times(z)

    def conditional(self, values: Mapping[str, float], residuals: Floats) -> tuple[Floats, Floats]:
        """Return each row's mean and variance given the rest of its series.

        The means have the shape of `residuals`. The variances are a vector, for a process whose
        own variance is 1.
        """
        with announce():
            root = self.factor(values)
            variance = np.empty(len(residuals))
            variance[self.timeline.order] = 1.0 / root.precisions()
            return residuals - (root.solve(residuals).T * variance).T, variance

    def is_singular(self, values: Mapping[str, float]) -> bool:
        """Tell whether some row has no variance left, given the rest of its series."""
        zeros = np.zeros((len(self.codes), 1))
        return not self.unscaled.conditional(values, zeros)[1].min() > 1e-6

    def condition_on(
        self, values: Mapping[str, float], residuals: Floats, known: Bools, z: Floats
    ) -> Floats:
        """Draw the other rows given the `known` ones, which keep their `residuals`.

        All three have every row; `residuals` is read only where known. `z` holds independent
        standard normals, or zeros to get the conditional mean.
        """
        with announce():
            # A free draw, corrected by the regression on its errors at the known rows.
            root = self._proper_factor(values)
            draw = root.times(z)
            seen = replace(self, timeline=self.timeline.take(known)).factor(values)
            weights = np.zeros_like(draw)
            weights[known] = seen.solve(residuals[known] - draw[known])
            draw += root.times(root.times(weights, transpose=True))
            draw[known] = residuals[known]
            return draw

    def pymc_log_density(self, values: Mapping[str, Any], residuals: Any) -> Any:
        """Return the normalised log density of ``N(0, R)`` at a vector, in PyTensor."""
        return tensors.log_density(
            self.timeline, lambda s, t: self._tensor(values, s, t), residuals
        )

    def pymc_colour(self, values: Mapping[str, Any], z: Any) -> Any:
        """Do as `colour` to a vector, in PyTensor."""
        return tensors.colour(self.timeline, lambda s, t: self._tensor(values, s, t), z)
