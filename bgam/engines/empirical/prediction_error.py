"""GCV and UBRE: estimates of prediction error, in place of a marginal likelihood."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.latent.criterion import Criterion
from bgam.latent.factorisation import Factorisation
from bgam.latent.heteroscedastic import marginal_criterion
from bgam.latent.likelihood import GeneralLikelihood, Mode, NormalLikelihood
from bgam.latent.model import Conditional, State
from bgam.specification import Specification


class PredictionError(Criterion):
    """GCV, or UBRE where the scale is known, on the scale of a log-likelihood.

    The dispersion stays at its start, since only its ratios to the variances matter. No
    grouping factor is eliminated.
    """

    def __init__(self, spec: Specification) -> None:
        super().__init__(spec, "gcv", small=spec.design.size)
        self.held = self.model.familial.copy()
        self._rows = float(spec.copies.sum())

    def score(self, state: State) -> float:
        """Return GCV or UBRE as mgcv reports it."""
        mean = 2 * state.value / self._rows
        return mean - 1 if self.spec.known_scale else float(np.exp(mean))

    def _deviance(self, hyper: dict[str, float], mode: Mode) -> float:
        if isinstance(self.model.likelihood, NormalLikelihood):
            return self.model.likelihood.squares(hyper, mode.delta)
        assert mode.etas is not None
        return float(self.spec.family.deviance(self.spec.response.rows, mode.etas[0], hyper).sum())

    def _value(self, at: Conditional) -> tuple[float, Factorisation]:
        (system, factor), n = self.model.expected(at), self._rows
        edf = float(np.sum((system @ factor.root) * factor.root))
        deviance = self._deviance(at.hyper, at.mode)
        if self.spec.known_scale:
            return deviance / self.spec.family.scale(at.hyper) / 2 + edf, factor
        return n / 2 * np.log(n * deviance / (n - edf) ** 2) if edf < n else np.inf, factor

    @cached_property
    def _weight_slope(self) -> Callable[..., list[Floats]]:
        assert isinstance(self.model.likelihood, GeneralLikelihood)
        density = self.model.likelihood.density
        return density.evaluator(sym.gradient(density.stable_curvature[0], density.etas))

    def _derivatives(self, state: State) -> tuple[Floats, Floats, Floats, Floats]:
        components, mode, weights, n = self.model.components, state.mode, state.weights, self._rows
        products = components.products(mode.delta)
        movement, pull = -mode.factor.solve(products.T), weights @ products
        # Half the scaled deviance has the slope -Q delta in the coefficients.
        bend = components.products(mode.factor.solve(pull)) @ movement
        misfit_first = -pull @ movement
        misfit_second = movement.T @ (mode.system @ movement) + bend + bend.T

        root, count = state.factor.root, len(weights)
        parts = components.congruences(root)
        prior = np.tensordot(weights, parts, axes=1)
        flat = (parts @ (np.eye(len(prior)) - prior)).reshape(count, -1)
        edf_first = -np.trace(flat.reshape(parts.shape), axis1=1, axis2=2)
        edf_second = 2 * parts.reshape(count, -1) @ flat.T
        drift = np.zeros(count)
        if mode.etas is not None:
            shares, vectors = np.linalg.eigh(prior)
            shrunk = root @ (vectors * np.sqrt(np.maximum(shares, 0.0)))
            leverages = self.model.layout.leverages(shrunk, state.factor.local_roots)[0]
            drift = self.model.layout.project(
                leverages * self._weight_slope(mode.etas, state.scalars)
            )
            drift = drift @ movement
        edf_first = edf_first + drift

        gradient, hessian = misfit_first + edf_first, misfit_second + edf_second
        if not self.spec.known_scale:
            a = n * self.spec.family.scale(state.hyper) / self._deviance(state.hyper, mode)
            b = n / (n - len(prior) + np.trace(prior))
            gradient, hessian = a * misfit_first + b * edf_first, a * misfit_second + b * edf_second
            drift = b * drift
            hessian += b * b / n * np.outer(edf_first, edf_first)
            hessian -= 2 * a * a / n * np.outer(misfit_first, misfit_first)
        spare = (0, len(state.scalars))
        movement = np.pad(movement, [(0, 0), spare])
        return np.pad(gradient, spare), np.pad(hessian, spare), movement, np.pad(drift, spare)


def criterion_for(spec: Specification, method: str) -> Criterion:
    """Return the criterion of a method of empirical Bayes."""
    return PredictionError(spec) if method == "gcv" else marginal_criterion(spec, method)
