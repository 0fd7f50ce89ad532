"""What empirical Bayes minimises over the hyperparameters, with two derivatives.

REML, ML and the posterior of the hyperparameters are Laplace approximations of one integral
over the coefficients, exact for a normal response.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.latent import serial_derivatives
from bgam.latent.arrangement import SMALL_FACTOR, Arrangement
from bgam.latent.coordinates import Coordinates
from bgam.latent.factorisation import Factorisation
from bgam.latent.likelihood import Mode, likelihood_of
from bgam.latent.precision import Components
from bgam.specification import LATENT_SD, Specification

# Empirical Bayes leaves the unpenalised coefficients' prior out, but for this share of its
# precision, which keeps them finite where the data separate.
FLAT = 1e-10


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
    factor: Factorisation
    value: float
    gradient: Floats | None = None
    hessian: Floats | None = None
    movement: Floats | None = None
    weight_slopes: Floats | None = None
    neglected: Floats | float = 0.0

    @property
    def derivatives(self) -> tuple[Floats, Floats, Floats]:
        """The gradient, the Hessian and the movement, of a state that has them."""
        assert self.gradient is not None
        assert self.hessian is not None
        assert self.movement is not None
        return self.gradient, self.hessian, self.movement


class Criterion:
    """A model's criterion for ``"reml"``, ``"ml"`` or ``"posterior"``.

    Attributes
    ----------
    serial
        The positions of the hyperparameters of correlated errors.
    held
        The hyperparameters that the criterion does not estimate.
    barrier
        The weight of an extra term that keeps correlated effects from a singular covariance.
    """

    def __init__(self, spec: Specification, method: str, small: int = SMALL_FACTOR) -> None:
        self.spec, self.method = spec, method
        self.coordinates = Coordinates(spec)
        self.layout = Arrangement(self.coordinates, small)
        self.components = Components(self.layout)
        self.likelihood = likelihood_of(self.components)
        self.keys = [parameter.key for parameter in spec.parameters]
        own = [p.key for p in spec.series.parameters] if spec.series else []
        held = [*own, LATENT_SD] if spec.latent else []
        self.held = np.isin(self.keys, held)
        self.serial = np.flatnonzero(np.isin(self.keys, own) & ~self.held)

        zs = [sym.symbol(key) for key in self.keys]
        hyper = {p.key: p.constrain(z) for p, z in zip(spec.parameters, zs, strict=True)}
        inner = [*self.coordinates.weights(hyper), 1.0 if method == "posterior" else FLAT]
        inner += self.likelihood.variables(hyper, dict(zip(self.keys, zs, strict=True)))
        log_prior = spec.log_hyperprior(zs) if method == "posterior" else 0.0
        self.barrier, barrier = 0.0, sym.symbol("barrier")
        self.guarded = {key for prior in spec.term_priors for key in prior.guarded}
        for p, z in zip(spec.parameters, zs, strict=True):
            if p.key in self.guarded:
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
        value, factor = self._value(hyper, scalars, weights, mode)
        if not np.isfinite(value - log_prior):
            raise np.linalg.LinAlgError("the criterion is not finite")
        return State(z, hyper, weights, scalars, mode, factor, float(value - log_prior))

    def _value(
        self, hyper: dict[str, float], scalars: Floats, weights: Floats, mode: Mode
    ) -> tuple[float, Factorisation]:
        flat, factor, constant = self.components.unpenalised, mode.factor, 0.0
        if self.method == "ml":
            factor = Factorisation(self.components.add(mode.system, weights).without(flat))
        elif self.method == "reml":
            constant = -self.coordinates.log_volume - len(flat) * np.log(2 * np.pi) / 2
        penalty = float(weights @ self.components.products(mode.delta) @ mode.delta)
        determinants = factor.log_det - self.components.log_det(weights)[0]
        return constant - mode.loglik + (penalty + determinants) / 2, factor

    def score(self, state: State) -> float:
        """Return the criterion as it is usually reported."""
        return state.value

    def differentiate(self, state: State) -> State:
        """Add the derivatives to a state."""
        state = self.analytic(state)
        complete = (
            serial_derivatives.by_gradients
            if len(self.serial) > serial_derivatives.FEW
            else serial_derivatives.by_differences
        )
        complete(self, state)
        gradient, hessian, _ = state.derivatives
        gradient[self.held] = hessian[self.held] = hessian[:, self.held] = 0.0
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise np.linalg.LinAlgError("the criterion's derivatives are not finite")
        return state

    def analytic(self, state: State) -> State:
        """Add the derivatives that pass through the weights, the family's scalars and the prior."""
        gradient, hessian, movement, drift = self._derivatives(state)
        m = len(state.z)
        # The Hessian lacks the drift's own change, so the drift must stay out of the chain rule's
        # second-order term too: near a singular covariance the two are huge, and cancel.
        chained = np.array(self._chain(self.barrier, *state.z, *(gradient - drift)), float)
        rows = chained[m:].reshape(m, m + len(gradient))
        jacobian = rows[:, m:].T
        return replace(
            state,
            gradient=chained[:m] + drift @ jacobian,
            hessian=jacobian.T @ hessian @ jacobian + rows[:, :m],
            movement=movement @ jacobian,
            weight_slopes=jacobian[: self.components.count],
            neglected=np.abs(drift @ jacobian),
        )

    def integrated_root(self, state: State) -> Floats:
        """Return the factor's root, with zeros for the coefficients that ML does not integrate."""
        root = state.factor.root
        if self.method == "ml":
            root = root.copy()
            root[self.components.unpenalised] = 0.0
        return root

    def _derivatives(self, state: State) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the gradient, the Hessian, the mode's movement and the neglected part."""
        components, mode, weights = self.components, state.mode, state.weights
        root, size = self.integrated_root(state), self.layout.size
        if self.method == "ml":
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
        return gradient, hessian, movement, drift
