"""What empirical Bayes minimises over the hyperparameters, with two derivatives.

REML, ML and the posterior of the hyperparameters are Laplace approximations of one integral
over the coefficients, exact for a normal response. GCV and UBRE estimate prediction error.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.inference.coordinates import Coordinates
from bgam.inference.factor import Factor
from bgam.inference.layout import SMALL_FACTOR, Layout
from bgam.inference.likelihood import Mode, NormalLikelihood, likelihood_of
from bgam.inference.precision import Components
from bgam.specification import LATENT_SD, Specification

# Empirical Bayes leaves the unpenalised coefficients' prior out, but for this share of its
# precision, which keeps them finite where the data separate.
FLAT = 1e-10
DIFFERENCE = 1e-3


@dataclass(frozen=True, eq=False)
class State:
    """The criterion at one value `z` of the unconstrained hyperparameters.

    Attributes
    ----------
    weights, scalars
        The weights of the prior precision's components, and the family's scalars.
    factor
        The factorisation whose determinant enters the criterion.
    movement, weight_slopes
        The derivatives in `z` of the coefficients and of the weights.
    neglected
        The size of the gradient's part that comes from moving working weights. The Hessian
        leaves out that part's own derivative, which is of the same order.
    """

    z: Floats
    hyper: dict[str, float]
    weights: Floats
    scalars: Floats
    mode: Mode
    factor: Factor
    value: float
    gradient: Floats | None = None
    hessian: Floats | None = None
    movement: Floats | None = None
    weight_slopes: Floats | None = None
    neglected: Floats | float = 0.0


class Criterion:
    """A model's criterion for ``"reml"``, ``"ml"``, ``"gcv"`` or ``"posterior"``.

    Attributes
    ----------
    differenced
        The hyperparameters whose derivatives come from central differences: those of a
        correlation structure, which change the whitened data, and all of them under GCV.
    held
        The hyperparameters that the criterion does not estimate.
    barrier
        The weight of an extra term that keeps correlated effects from a singular covariance.
    """

    def __init__(self, spec: Specification, method: str, small: int = SMALL_FACTOR) -> None:
        self.spec, self.method = spec, method
        self.coordinates = Coordinates(spec)
        self.layout = Layout(self.coordinates, small)
        self.components = Components(self.layout)
        self.likelihood = likelihood_of(self.components)
        self.keys = [parameter.key for parameter in spec.parameters]
        serial = [p.key for p in spec.series.parameters] if spec.series else []
        held = [*serial, LATENT_SD] if spec.latent else []
        if method == "gcv":
            held, serial = list(spec.family_keys), self.keys
        self.held = np.isin(self.keys, held)
        self.differenced = np.flatnonzero(np.isin(self.keys, serial) & ~self.held)

        zs = [sym.symbol(key) for key in self.keys]
        hyper = {p.key: p.constrain(z) for p, z in zip(spec.parameters, zs, strict=True)}
        inner = [*self.coordinates.weights(hyper), 1.0 if method == "posterior" else FLAT]
        inner += self.likelihood.variables(hyper, dict(zip(self.keys, zs, strict=True)))
        log_prior = spec.log_hyperprior(zs) if method == "posterior" else 0.0
        self.barrier, barrier = 0.0, sym.symbol("barrier")
        terms = [term for term in spec.design.terms if term.correlated]
        sds = {penalty.label for term in terms for penalty in term.penalties}
        for p, z in zip(spec.parameters, zs, strict=True):
            if p.name == "partial_corr" or (p.name == "tau" and p.label in sds):
                log_prior = log_prior + barrier * p.log_jacobian(z)
        self._values = sym.evaluator([log_prior, *hyper.values(), *inner], [barrier, *zs])
        slopes = [sym.symbol(f"slope {i}") for i in range(len(inner))]
        outer = sum(s * v for s, v in zip(slopes, inner, strict=True)) - log_prior
        gradient = sym.gradient(outer, zs)
        second = [entry for row in gradient for entry in sym.gradient(row, [*zs, *slopes])]
        self._chain = sym.evaluator([*gradient, *second], [barrier, *zs, *slopes])

    def unconstrain(self, hyper: Mapping[str, float]) -> Floats:
        """Return the `z` of some hyperparameters."""
        return np.array([p.unconstrain(hyper[p.key]) for p in self.spec.parameters], float)

    def inner(self, z: Floats) -> tuple[float, dict[str, float], Floats, Floats]:
        """Return the log prior, the hyperparameters, the weights and the family's scalars."""
        log_prior, *values = self._values(self.barrier, *z)
        inner = np.array(values[len(z) :], float)
        hyper = dict(zip(self.keys, map(float, values), strict=False))
        return log_prior, hyper, inner[: self.components.count], inner[self.components.count :]

    def at(self, z: Floats, near: State | None = None) -> State:
        """Evaluate the criterion, without derivatives.

        Raises
        ------
        numpy.linalg.LinAlgError
            Where it is not defined.
        """
        log_prior, hyper, weights, scalars = self.inner(z)
        start = near.mode if near else None
        if near and near.movement is not None and np.abs(z - near.z).max(initial=0) < 0.3:
            start = replace(near.mode, delta=near.mode.delta + near.movement @ (z - near.z))
        mode = self.likelihood.mode(hyper, scalars, weights, start)
        factor = mode.factor
        if self.method == "gcv":
            value = self._prediction_error(hyper, scalars, weights, mode)
        else:
            flat = self.components.unpenalised
            constant = -log_prior
            if self.method == "ml":
                factor = Factor(self.components.add(mode.system, weights).without(flat))
            elif self.method == "reml":
                constant -= self.coordinates.log_volume + len(flat) * np.log(2 * np.pi) / 2
            penalty = float(weights @ self.components.products(mode.delta) @ mode.delta)
            determinants = factor.log_det - self.components.log_det(weights)[0]
            value = constant - mode.loglik + (penalty + determinants) / 2
        if not np.isfinite(value):
            raise np.linalg.LinAlgError("the criterion is not finite")
        return State(z, hyper, weights, scalars, mode, factor, float(value))

    def _prediction_error(
        self, hyper: dict[str, float], scalars: Floats, weights: Floats, mode: Mode
    ) -> float:
        """Return GCV or UBRE on the scale of a log-likelihood, so that tolerances carry over."""
        spec, n = self.spec, len(self.spec.response.y)
        system = self.likelihood.expected(scalars, mode)
        factor = Factor(self.components.add(system, weights)) if mode.etas is not None else None
        factor = factor or mode.factor
        edf = self.layout.size - weights @ self.components.traces(factor, factor.root)[0]
        if isinstance(self.likelihood, NormalLikelihood):
            deviance = self.likelihood.squares(hyper, mode.delta)
        else:
            assert mode.etas is not None
            deviance = spec.family.deviance(spec.response.rows, mode.etas[0], hyper).sum()
        if spec.family.dispersion is None:
            return float(deviance / 2 + edf)
        return float(n / 2 * np.log(n * deviance / (n - edf) ** 2)) if edf < n else np.inf

    def score(self, state: State) -> float:
        """Return the criterion as it is usually reported."""
        if self.method != "gcv":
            return state.value
        mean = 2 * state.value / len(self.spec.response.y)
        return mean - 1 if self.spec.family.dispersion is None else float(np.exp(mean))

    def differentiate(self, state: State) -> State:
        """Add the derivatives to a state."""
        m = len(state.z)
        if self.method == "gcv":
            state = replace(state, gradient=np.zeros(m), hessian=np.zeros((m, m)))
        else:
            state = self._analytic(state)
        gradient, hessian, movement = state.gradient, state.hessian, state.movement
        assert gradient is not None
        assert hessian is not None
        steps = DIFFERENCE * np.eye(m)
        ahead, curvature = {}, {}
        for j in self.differenced:
            up, down = self._shifted(state, steps[j]), self._shifted(state, -steps[j])
            if up.gradient is not None and down.gradient is not None and movement is not None:
                hessian[j] = hessian[:, j] = (up.gradient - down.gradient) / (2 * DIFFERENCE)
                movement[:, j] = (up.mode.delta - down.mode.delta) / (2 * DIFFERENCE)
            gradient[j] = (up.value - down.value) / (2 * DIFFERENCE)
            ahead[j], curvature[j] = up.value, up.value + down.value - 2 * state.value
        for j in self.differenced:
            hessian[j, j] = curvature[j] / DIFFERENCE**2
        for j, k in combinations(self.differenced, 2):
            corner = self.at(state.z + steps[j] + steps[k], state).value
            mixed = corner - ahead[j] - ahead[k] + state.value
            hessian[j, k] = hessian[k, j] = mixed / DIFFERENCE**2
        gradient[self.held] = hessian[self.held] = hessian[:, self.held] = 0.0
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise np.linalg.LinAlgError("the criterion's derivatives are not finite")
        return state

    def _shifted(self, state: State, step: Floats) -> State:
        shifted = self.at(state.z + step, state)
        return shifted if self.method == "gcv" else self._analytic(shifted)

    def _analytic(self, state: State) -> State:
        """Differentiate in the weights and the family's scalars, then apply the chain rule."""
        components, mode, weights = self.components, state.mode, state.weights
        root, size = state.factor.root, self.layout.size
        if self.method == "ml":
            root = root.copy()
            root[components.unpenalised] = 0.0
            size -= len(components.unpenalised)
        first, second = components.traces(state.factor, root)
        edf = size - float(weights @ first)
        family = self.likelihood.sensitivity(
            state.hyper, state.scalars, mode, root, state.factor, edf
        )
        products = components.products(mode.delta)
        forces = np.vstack([-products, family.cross])
        movement = mode.factor.solve(forces.T)
        _, prior_first, prior_second = components.log_det(weights)

        gradient = np.concatenate(
            [(products @ mode.delta + first - prior_first) / 2, family.trace / 2 - family.score]
        )
        drift = np.zeros(len(gradient))
        if family.drift is not None:
            drift = family.drift @ movement / 2
            gradient += drift
            drift[len(weights) :] += family.trace / 2
        # A scalar is taken to rescale all working weights alike, as a dispersion does.
        rates = family.trace / max(edf, 1e-8)
        unshared = first - second @ weights
        own, rest = slice(len(weights)), slice(len(weights), None)
        hessian = -forces @ movement
        hessian[own, own] -= (second + prior_second) / 2
        hessian[own, rest] -= np.outer(unshared, rates) / 2
        hessian[rest, own] = hessian[own, rest].T
        hessian[rest, rest] += (
            family.information + np.outer(rates, rates) * (weights @ unshared) / 2
        )

        m = len(state.z)
        chained = np.array(self._chain(self.barrier, *state.z, *gradient), float)
        rows = chained[m:].reshape(m, m + len(gradient))
        jacobian = rows[:, m:].T
        return replace(
            state,
            gradient=chained[:m],
            hessian=jacobian.T @ hessian @ jacobian + rows[:, :m],
            movement=movement @ jacobian,
            weight_slopes=jacobian[own],
            neglected=np.abs(drift @ jacobian),
        )
