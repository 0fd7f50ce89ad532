"""What the comparisons need of a fit."""

from collections.abc import Callable
from typing import Any, Protocol

import pandas as pd

from bgam.errors import BgamError
from bgam.posterior import Posterior
from bgam.results.estimates.estimate import Estimate
from bgam.specification import Specification

#: What a user asks of each of several fits.
type Question = Callable[[Any], Estimate]


class FitLike(Protocol):
    """A `bgam.Fit`."""

    specification: Specification
    posterior: Posterior

    @property
    def edf(self) -> pd.Series:
        """Each term's effective degrees of freedom."""

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients, with their intervals."""

    def predict(self, newdata: Any, *, random: str) -> Estimate:
        """Estimate the mean at some rows."""

    def term(self, label: str, newdata: Any = None) -> Estimate:
        """Estimate one term's partial effect."""

    def curve(self, x: str, *, by: str, scale: str) -> Estimate:
        """Estimate the mean along one covariate."""


def require_fit(what: str, value: object) -> None:
    """Refuse anything but a fit."""
    if not (hasattr(value, "specification") and hasattr(value, "posterior")):
        raise BgamError(
            f"{what} must be a bgam.Fit, not {type(value).__name__}. Pass the result of "
            "Model(...).fit()."
        )
