"""What empirical Bayes minimises over the hyperparameters, with two derivatives.

REML, ML and the posterior of the hyperparameters are Laplace approximations of one integral
over the coefficients, exact for a normal response.
"""

from dataclasses import replace

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.latent import serial_derivatives
from bgam.latent.arrangement import SMALL_FACTOR
from bgam.latent.factorisation import Factorisation
from bgam.latent.model import Conditional, LatentModel
from bgam.latent.state import Differentiated, State
from bgam.specification import Specification


class Criterion:
    """A model's criterion for ``"reml"``, ``"ml"`` or ``"posterior"``.

    Attributes
    ----------
    held
        The hyperparameters that the criterion does not estimate.
    guarded, barrier
        Those that an extra term can keep from their bounds, and that term's weight.
    inexact
        Whether the gradient is only close to the value's slope. Its zero is then what is sought.
    """

    inexact = False

    def __init__(self, spec: Specification, method: str, small: int = SMALL_FACTOR) -> None:
        self.spec, self.method = spec, method
        bayes = method == "posterior"
        self.model = model = LatentModel(spec, proper=bayes, stand_in=bayes, small=small)
        self.held, zs = model.unseen.copy(), model.zs
        log_prior = spec.log_hyperprior(zs) if bayes else 0.0
        self.barrier, barrier = 0.0, sym.symbol("barrier")
        self.guarded = {key for prior in spec.term_priors for key in prior.guarded}
        for p, z in zip(spec.parameters, zs, strict=True):
            if p.key in self.guarded:
                log_prior = log_prior + barrier * p.log_jacobian(z)
        self._log_prior = sym.evaluator([log_prior], [barrier, *zs])
        slopes = [sym.symbol(f"slope {i}") for i in range(len(model.variables))]
        outer = sum(s * v for s, v in zip(slopes, model.variables, strict=True)) - log_prior
        gradient = sym.gradient(outer, zs)
        second = [entry for row in gradient for entry in sym.gradient(row, [*zs, *slopes])]
        self._chain = sym.evaluator([*gradient, *second], [barrier, *zs, *slopes])

    def at(self, z: Floats, near: State | None = None) -> State:
        """Evaluate the criterion, without derivatives.

        Raises
        ------
        numpy.linalg.LinAlgError
            Where it is not defined.
        """
        start = near.mode if near else None
        if isinstance(near, Differentiated) and np.abs(z - near.z).max(initial=0) < 0.3:
            start = replace(near.mode, delta=near.mode.delta + near.movement @ (z - near.z))
        at = self.model.at(z, start)
        value, factor = self._value(at)
        value -= self._log_prior(self.barrier, *z)[0]
        if not np.isfinite(value):
            raise np.linalg.LinAlgError("the criterion is not finite")
        return State(z, at.hyper, at.weights, at.scalars, at.mode, factor, float(value))

    def _value(self, at: Conditional) -> tuple[float, Factorisation]:
        components, mode, weights = self.model.components, at.mode, at.weights
        flat, factor, constant = components.unpenalised, self._integrated(at), 0.0
        if self.method == "reml":
            constant = -self.model.coordinates.log_volume - len(flat) * np.log(2 * np.pi) / 2
        penalty = float(weights @ components.products(mode.delta) @ mode.delta)
        determinants = factor.log_det - components.log_det(weights)[0]
        return constant - mode.loglik + (penalty + determinants) / 2, factor

    def _integrated(self, at: Conditional) -> Factorisation:
        """Return the factorisation over the coefficients that the criterion integrates out."""
        if self.method != "ml":
            return at.mode.factor
        flat = self.model.components.unpenalised
        return self.model.algebra.factorise(at.mode.system, at.weights, known=flat)

    def score(self, state: State) -> float:
        """Return the criterion as it is usually reported."""
        return state.value

    def differentiate(self, state: State) -> Differentiated:
        """Add the derivatives to a state."""
        found = serial_derivatives.complete(self.model, state, self.at, self._analytic)
        gradient = np.where(self.held, 0.0, found.gradient)
        hessian = np.where(self.held | self.held[:, None], 0.0, found.hessian)
        if not (np.isfinite(gradient).all() and np.isfinite(hessian).all()):
            raise np.linalg.LinAlgError("the criterion's derivatives are not finite")
        return replace(found, gradient=gradient, hessian=hessian)

    def _analytic(self, state: State) -> Differentiated:
        """Add the derivatives that pass through the weights, the family's scalars and the prior."""
        gradient, hessian, movement, drift = self._derivatives(state)
        m = len(state.z)
        # The Hessian lacks the drift's own change, so the drift must stay out of the chain rule's
        # second-order term too: near a singular covariance the two are huge, and cancel.
        chained = np.array(self._chain(self.barrier, *state.z, *(gradient - drift)), float)
        rows = chained[m:].reshape(m, m + len(gradient))
        jacobian = rows[:, m:].T
        return Differentiated(
            **vars(state),
            gradient=chained[:m] + drift @ jacobian,
            hessian=jacobian.T @ hessian @ jacobian + rows[:, :m],
            movement=movement @ jacobian,
            weight_slopes=jacobian[: len(state.weights)],
            neglected=np.abs(drift @ jacobian),
        )

    def _derivatives(self, state: State) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the gradient, the Hessian, the mode's movement and the neglected part."""
        components, mode, weights = self.model.components, state.mode, state.weights
        size = len(mode.delta)
        if self.method == "ml":
            size -= len(components.unpenalised)
        first, second = state.factor.traces()
        edf = size - float(weights @ first)
        family = self.model.likelihood.sensitivity(
            state.hyper, state.scalars, mode, state.factor, edf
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
        # Negative weights can take the edf to zero, and the ratio then means nothing.
        rates = np.clip(family.trace / max(edf, 1e-8), -10.0, 10.0)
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
