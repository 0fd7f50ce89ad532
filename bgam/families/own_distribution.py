"""The base of the distributions that are written here for PyMC."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np


class OwnDistribution:
    """A distribution that PyMC lacks, with the interface of its classes.

    A subclass gives ``_random`` and ``_logp``, as ``pm.CustomDist`` takes them.
    """

    _random: ClassVar[Callable[..., Any]]
    _logp: ClassVar[Callable[..., Any]]

    def __new__(cls, name: str, observed: np.ndarray, dims: Any, **arguments: Any) -> Any:
        """Add the observed variable to the model in context."""
        import pymc as pm

        own = {"random": cls._random, "logp": cls._logp}
        return pm.CustomDist(name, *arguments.values(), **own, observed=observed, dims=dims)

    @classmethod
    def dist(cls, size: Any, **arguments: Any) -> Any:
        """Return the distribution, outside any model."""
        import pymc as pm

        own = {"random": cls._random, "logp": cls._logp}
        return pm.CustomDist.dist(*arguments.values(), **own, size=size)
