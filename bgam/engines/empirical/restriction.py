"""What REML adds to ML for a categorical response whose random effects few rows inform.

The link fixes such a response's scale, so larger random effects need larger fixed effects to give
the same rates. A flat integral over the fixed effects then grows as a power of the SD, and inflates
both. Here the integral is over a normal stand-in for the data, and each random effect counts only
as far as the data determine its levels. With many rows for each level that is REML itself.

With few, the likelihood often hardly falls as the SD and the fixed effects grow together, and may
have no maximum. So for the share that the data leave undetermined, the SD has its default prior.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.latent.factorisation import Factorisation
from bgam.latent.model import LatentModel, State
from bgam.specification import Specification


def effects_at(spec: Specification, spread: float, z: Floats) -> Floats:
    """Return `z` with each random effect's SD where it varies the predictor by `spread`."""
    terms = (term for term in spec.design.terms if term.grouping is not None)
    sds = {p.key: spread * p.unit for term in terms for p in term.penalties}
    pairs = zip(spec.parameters, z, strict=True)
    return np.array([p.unconstrain(sds[p.key]) if p.key in sds else own for p, own in pairs])


class Restriction:
    """Half the log determinant of the fixed effects' information, from an `anchor`'s system.

    Attributes
    ----------
    shares
        How much of its change from the anchor's each of the prior's weights makes here.
    unsure
        By the key of each SD, the share of its levels that the data would leave open if the effect
        varied the predictor by 1.
    """

    def __init__(self, model: LatentModel, anchor: State) -> None:
        self.model, self.system, self.weights = model, anchor.mode.system, anchor.weights
        self.shares = np.ones(len(self.weights))
        self.unsure: dict[str, float] = {}
        unit = model.constrain(effects_at(model.spec, 1.0, anchor.z))[1]
        shrunk, at_unit = (w * self._factors(w)[1].shrinkage() for w in (self.weights, unit))
        for block, part in model.components.terms:
            if block.term.grouping is not None:
                own, size = part.weights, block.term.size
                self.shares[own] = np.clip(1 - shrunk[own].sum() / size, 0.0, 1.0)
                self.unsure |= {p.key: at_unit[own].sum() / size for p in block.term.penalties}

    def penalty(self, hyper: Mapping[str, Any]) -> Any:
        """Return what holds the SDs back, for numbers or symbols."""
        own = (p for p in self.model.spec.parameters if p.key in self.unsure)
        return sum(-self.unsure[p.key] * p.log_prior(hyper[p.key]) for p in own)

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
