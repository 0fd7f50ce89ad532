"""Normal effects with an SD each and free correlations, as in ``(1 + x | g)``."""

from functools import cached_property
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues, TermPrior
from bgam.design.terms.term import Term
from bgam.priors import Parameter, Prior, correlation_root, partial_correlations


class Correlated(TermPrior):
    """The precision has a component for each entry of its lower triangle."""

    joint_prior: Prior = Prior("LKJCorr", eta=1)

    def __init__(self, term: Term) -> None:
        super().__init__(term)
        self.joint = self.joint_under(self.joint_prior)
        # Once an SD nears zero its correlations stop mattering, so one of the wrong sign stays.
        self.guarded = (*(p.key for p in term.penalties), *(p.key for p in self.joint))

    def joint_under(self, prior: Prior) -> tuple[Parameter, ...]:
        """Return the partial correlations that have this LKJ prior."""
        term, eta = self.term, prior.parameters["eta"]
        return partial_correlations("partial_corr", term.names, f"{term.label}:", eta)

    def _lower(self, hyper: HyperValues) -> list[list[Any]]:
        """Return the Cholesky factor of the correlations, as rows."""
        return correlation_root([hyper[p.key] for p in self.joint], self.term.width)

    def report(self, hyper: HyperValues) -> dict[str, dict[str, Any]]:
        """Report the correlations themselves, beside the SDs."""
        lower = self._lower(hyper)
        pairs = zip(self.joint, *np.tril_indices(len(lower), -1), strict=True)
        values = {str(p.label): _dot(lower[i][: j + 1], lower[j]) for p, i, j in pairs}
        return super().report(hyper) | {"corr": values}

    @cached_property
    def components(self) -> Floats:
        """Symmetric matrices of zeros and ones."""
        rows, columns = np.tril_indices(self.term.width)
        entries = np.zeros((len(rows), self.term.width, self.term.width))
        entries[np.arange(len(rows)), rows, columns] = 1.0
        return np.maximum(entries, entries.mT)

    @cached_property
    def simplified(self) -> tuple[Floats, Floats, bool]:
        """No rotation makes the components simpler."""
        return np.eye(self.term.width), self.components, False

    def _weights(self, hyper: HyperValues) -> list[Any]:
        """Return the lower triangle of the precision."""
        sds, inverse = self.taus(hyper), _invert_lower(self._lower(hyper))
        return [
            sum(row[i] * row[j] for row in inverse[i:]) / (sds[i] * sds[j])
            for i in range(len(sds))
            for j in range(i + 1)
        ]

    def steady_slopes(self, weights: Floats, slopes: Floats) -> Floats:
        """Let only the overall size of the covariance vary.

        Turning a nearly singular one changes its precision without bound.
        """
        covariance = np.linalg.inv(np.tensordot(weights, self.components, axes=1))
        scaled = covariance / np.square([penalty.unit for penalty in self.term.penalties])
        shares = np.tensordot(self.components, scaled @ covariance) / scaled.trace()
        return np.outer(weights, shares @ slopes)

    def _scale_root(self, hyper: HyperValues) -> Floats:
        rows = zip(self.taus(hyper), self._lower(hyper), strict=True)
        flat = np.stack(np.broadcast_arrays(*(sd * x for sd, row in rows for x in row)), axis=-1)
        return flat.reshape(*flat.shape[:-1], self.term.width, self.term.width)

    def pymc_scaled(self, z: Any, hyper: HyperValues) -> Any:
        """Multiply by the Cholesky factor, which needs no factorisation."""
        import pytensor.tensor as pt

        lower = pt.stack([pt.stack(row) for row in self._lower(hyper)])
        return z @ lower.T * pt.stack(self.taus(hyper))

    def standardised(self, penalised: Floats, hyper: HyperValues) -> Floats:
        """Divide by that factor."""
        return np.linalg.solve(self._scale_root(hyper), penalised.mT).mT


def _dot(first: list[Any], second: list[Any]) -> Any:
    return sum(a * b for a, b in zip(first, second, strict=False))


def _invert_lower(root: list[list[Any]]) -> list[list[Any]]:
    """Invert a lower-triangular matrix of numbers, arrays or expressions."""
    inverse: list[list[Any]] = []
    for i, row in enumerate(root):
        sums = [sum(row[k] * inverse[k][j] for k in range(j, i)) for j in range(i)]
        inverse.append([-total / row[i] for total in sums] + [1.0 / row[i]])
    return inverse
