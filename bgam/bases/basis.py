"""What a basis must supply, and the registry that maps ``bs=`` to a class."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bgam.arrays import Floats
from bgam.bases.context import Context
from bgam.errors import BgamError

# Values of `bs=` that arrange other bases or levels, and so have no class.
_RESERVED = ("re", "fs", "sz")
# Rows are evaluated in pieces of about this many numbers, which stay in the cache.
CHUNK = 65_536

_REGISTRY: dict[str, type[Basis]] = {}


def registered() -> Mapping[str, type[Basis]]:
    """Return the bases that a formula can name, by their ``bs=`` value."""
    return dict(_REGISTRY)


def find(name: object) -> type[Basis] | None:
    """Return the basis that a value of ``bs=`` names, if it names one."""
    return _REGISTRY.get(name) if isinstance(name, str) else None


def row_chunks(rows: int, width: int) -> list[slice]:
    """Cut the rows of a matrix into runs that fit the cache."""
    step = max(CHUNK // max(width, 1), 32)
    return [slice(start, start + step) for start in range(0, rows, step)]


class Functions(ABC):
    """A list of functions of the same covariates."""

    @abstractmethod
    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the functions or their derivatives.

        Parameters
        ----------
        x
            One row per point and one column per covariate.
        orders
            How many times to differentiate with respect to each covariate.

        Returns
        -------
        Floats
            One row per point and one column per function.
        """

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """Tell whether `evaluate` gives this derivative in full. It may jump, but not have spikes.

        A broken line has a first derivative. Its second is zero but for a spike at each knot, so
        the values between the knots say nothing of its curvature.
        """
        return True

    def periodic(self) -> tuple[int, ...]:
        """List the positions of the covariates in which the functions repeat."""
        return ()

    def periods(self) -> dict[int, float]:
        """Give the length of the cycle at each of those positions; NaN if it is not known."""
        return dict.fromkeys(self.periodic(), np.nan)

    def combine(self, matrix: Floats) -> Functions:
        """Return the linear combinations that the columns of `matrix` define."""
        return Combination(self, matrix)


@dataclass(frozen=True, eq=False)
class Combination(Functions):
    """Linear combinations of other functions."""

    inner: Functions
    matrix: Floats

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the inner functions and combine them."""
        values = np.empty((len(x), self.matrix.shape[1]))
        for rows in row_chunks(len(x), len(self.matrix) // 4):
            np.matmul(self.inner.evaluate(x[rows], orders), self.matrix, out=values[rows])
        return values

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """Combinations are as smooth as the inner functions."""
        return self.inner.differentiable(orders)

    def periods(self) -> dict[int, float]:
        """Combinations repeat where the inner functions do."""
        return self.inner.periods()

    def combine(self, matrix: Floats) -> Functions:
        """Fold a further combination into this one."""
        return Combination(self.inner, self.matrix @ matrix)


class Basis(Functions):
    """Functions learned from the covariates, with their penalties.

    A subclass is a frozen dataclass of numbers and arrays that sets `name` and defines `learn`,
    `evaluate` and `penalties`. Defining it registers it. Centring, ``by``, tensor products,
    penalty scaling and identifiability are then done for it.

    Attributes
    ----------
    name
        The value of ``bs=`` that selects the basis.
    options
        The arguments, beyond those of every smooth, that `learn` reads from its context.
        Include ``"knots"`` to accept knots.
    most_covariates
        The number of covariates that the basis can take at once.
    takes_factor
        Whether the covariate is a factor, passed as the codes of its levels.
    has_neighbours
        Whether it gives `neighbours`, so that many regions need no dense columns.
    keeps_coordinates
        Whether a tensor product should use the coefficients as they are. Otherwise a margin of
        one covariate is re-expressed as its values at evenly spaced points.
    splits_penalty
        Whether the penalties are parts of one, each for a stretch of the covariate. They are
        then scaled together, as their sum would be.
    second_order
        Whether it always penalises the second derivative, so that ``m=2`` passes.
    yields_to_plate
        Whether, as in mgcv, a tensor product's margin of several covariates becomes a thin plate.
    """

    name: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()
    most_covariates: ClassVar[int] = 1
    takes_factor: ClassVar[bool] = False
    has_neighbours: ClassVar[bool] = False
    keeps_coordinates: ClassVar[bool] = False
    splits_penalty: ClassVar[bool] = False
    second_order: ClassVar[bool] = False
    yields_to_plate: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            return
        # A user's class may be defined again, as when a notebook cell is rerun.
        taken = _REGISTRY.get(cls.name)
        if cls.name in _RESERVED or (taken and taken.is_built_in()):
            raise BgamError(f"bs={cls.name!r} is built in. Give {cls.__name__} another name.")
        _REGISTRY[cls.name] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        """Tell whether the class is bgam's own, and so needs no checking."""
        return cls.__module__.startswith("bgam.")

    @classmethod
    @abstractmethod
    def learn(cls, context: Context) -> Basis:
        """Build the basis from the covariates' values and the term's arguments."""

    @abstractmethod
    def penalties(self) -> Sequence[tuple[Floats, int]]:
        """Return each positive semi-definite penalty matrix, at any scale, with its rank."""

    @classmethod
    def neighbours(cls, context: Context) -> tuple[tuple[str, ...], Any]:
        """Return all the regions, and the sparse Laplacian of their graph."""
        raise NotImplementedError

    def all_levels(self) -> tuple[str, ...] | None:
        """List its factor's levels, the data's first, if it knows some that the data lack."""
        return None

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.penalties()[0][0])

    @property
    def null_dimension(self) -> int:
        """The number of independent functions that no penalty touches."""
        penalties = self.penalties()
        if len(penalties) == 1:
            return self.size - penalties[0][1]
        total = sum(matrix / np.abs(matrix).max() for matrix, _ in penalties)
        return self.size - int(np.linalg.matrix_rank(total, hermitian=True))


@dataclass(frozen=True, eq=False)
class StoredBasis(Basis):
    """A basis that stores its functions and penalties, so that a subclass only has to `learn`."""

    functions: Functions
    matrices: tuple[Floats, ...]
    ranks: tuple[int, ...]

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the stored functions."""
        return self.functions.evaluate(x, orders)

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """Ask the stored functions."""
        return self.functions.differentiable(orders)

    def periods(self) -> dict[int, float]:
        """Ask the stored functions."""
        return self.functions.periods()

    def combine(self, matrix: Floats) -> Functions:
        """Fold the combination into the stored functions."""
        return self.functions.combine(matrix)

    def penalties(self) -> Sequence[tuple[Floats, int]]:
        """Return the stored penalties."""
        return list(zip(self.matrices, self.ranks, strict=True))
