"""What every part of `Fit` stands on."""

from __future__ import annotations

from bgam.errors import BgamError
from bgam.posterior import NormalPosterior, Posterior
from bgam.specification import Specification


class FitBase:
    """A specification and its posterior."""

    def __init__(self, specification: Specification, posterior: Posterior) -> None:
        self.specification = specification
        self.posterior = posterior

    @property
    def method(self) -> str:
        """``"nuts"``, ``"reml"``, ``"ml"``, ``"gcv"``, ``"gee"`` or ``"prior"``."""
        return self.posterior.method

    def _normal(self, what: str, instead: str) -> NormalPosterior:
        if self.posterior.normal is None:
            raise BgamError(
                f"{what} is for empirical Bayes, and this fit's method is {self.method!r}. "
                f"Use {instead}, or refit with model.fit('reml')."
            )
        return self.posterior.normal
