"""What REML adds to ML for a categorical response whose random effects few rows inform.

The link fixes such a response's scale, so larger random effects need larger fixed effects to give
the same rates. A flat integral over the fixed effects then grows as a power of the SD, and inflates
both. Here the integral is over a normal stand-in for the data, and each random effect counts only
as far as the data determine its levels. With many rows for each level that is REML itself.
"""

import numpy as np

from bgam.arrays import Floats
from bgam.latent.factorisation import Factorisation
from bgam.latent.model import LatentModel
from bgam.latent.state import State


class Restriction:
    """Half the log determinant of the fixed effects' information, from an `anchor`'s system.

    Attributes
    ----------
    shares
        How much of its change from the anchor's each of the prior's weights makes here.
    """

    def __init__(self, model: LatentModel, anchor: State) -> None:
        self.model, self.system, self.weights = model, anchor.mode.system, anchor.weights
        self.shares = np.ones(len(self.weights))
        shrunk = self.weights * self._factors(self.weights)[1].traces()[0]
        for block, part in model.components.terms:
            if block.term.grouping is not None:
                own = part.weights
                self.shares[own] = np.clip(1 - shrunk[own].sum() / block.term.size, 0.0, 1.0)

    def _factors(self, weights: Floats) -> tuple[Factorisation, Factorisation]:
        """Factor the equations with the fixed effects free, and with them known."""
        algebra, flat = self.model.algebra, self.model.components.unpenalised
        weights = (1 - self.shares) * self.weights + self.shares * weights
        known = algebra.factorise(self.system, weights, known=flat)
        return algebra.factorise(self.system, weights), known

    def value(self, weights: Floats) -> float:
        """Return what the criterion gains."""
        free, known = self._factors(weights)
        return (free.log_det - known.log_det) / 2

    def derivatives(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return its gradient and Hessian in the weights."""
        free, known = (factor.traces() for factor in self._factors(weights))
        shares = self.shares
        return shares * (free[0] - known[0]) / 2, np.outer(shares, shares) * (
            known[1] - free[1]
        ) / 2
