"""The interface of a prior that bends normal variables into coefficients with a sign."""

from abc import ABC, abstractmethod
from typing import Any

from bgam.arrays import Bools, Floats
from bgam.design.term_priors.base import TermPrior


class BentPrior(TermPrior, ABC):
    """The normal prior is that of variables, one for each of the `signed` coefficients.

    NUTS samples the variables. Empirical Bayes fits the term under the usual prior, and then
    projects it.
    """

    gaussian, bends, offered = False, True, False

    @property
    @abstractmethod
    def signed(self) -> int:
        """How many of the coefficients, from the first on, may not be negative."""

    @property
    @abstractmethod
    def steps(self) -> Bools:
        """Which of the variables are a walk's steps, whose information NUTS damps."""

    @abstractmethod
    def bend(self, normal: Any, scale: float, xp: Any) -> Any:
        """Return the signed coefficients along the last axis, given a large effect's size."""

    @abstractmethod
    def unbend(self, positive: Floats) -> Floats:
        """Invert `bend` at a scale of 1, for draws without a zero."""

    @abstractmethod
    def start(self, normal: Floats) -> dict[str, Floats]:
        """Return, by key, rough values of the hyperparameters for draws of the variables."""

    @abstractmethod
    def free_variances(self, beta: Floats, scale: float) -> dict[str, Floats]:
        """Return, by key, the ``tau**2`` of the usual prior that suits each draw of the term."""
