"""The prior of a term that the user swapped, in PyMC, for one that is not known here."""

from typing import Any, NoReturn

from bgam.design.term_priors.base import TermPrior
from bgam.design.term_priors.correlated import Correlated


class Replaced(TermPrior):
    """The draws of the coefficients and hyperparameters stand, and nothing else follows."""

    gaussian = known = offered = False

    @property
    def notes(self) -> tuple[str, ...]:
        """Say that ``tau`` has lost its meaning."""
        return (
            f"The prior of {self.term.label} was replaced in PyMC, so its tau need not be its SD, "
            "and no term has an edf.",
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self.unknown("Refitting the model, or drawing new effects,")

    log_ratio = standard = pymc_standard = _refuse


class CorrelatedReplaced(Replaced, Correlated):
    """The same, for a term that has correlations among its hyperparameters."""
