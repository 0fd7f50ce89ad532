"""What empirical Bayes minimises over the hyperparameters, with two derivatives.

REML, ML and the posterior of the hyperparameters are Laplace approximations of one integral
over the coefficients, exact for a normal response.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Bools, Floats
from bgam.latent import serial_derivatives
from bgam.latent.coupled import Coupled, CoupledFactor
from bgam.latent.factorisation import Factorisation
from bgam.latent.likelihood import GeneralLikelihood
from bgam.latent.model import Conditional, Differentiated, LatentModel, State
from bgam.specification import Specification

# The step of a difference, and how far a hyperparameter may move before it is taken again: during
# the search, and by its end.
DIFFERENCE, STALE, STALE_AT_END = 5e-3, 0.2, 0.01
# Within so many standard errors of the minimum, random probes may move it by so many.
NEAR, NOISE = 3.0, 0.012
# With less curvature, a hyperparameter is at a limit.
AT_LIMIT = 1e-4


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
    hurried
        Whether the Hessian is only good enough to steer by: in a structure's many parameters, or
        in the SDs of factors whose determinant is `probed` by random vectors.
    wary
        Whether a search that struggles should end early, as a steadier one can follow.
    centre, alone
        Where its first search began, and whether that has seen no sign of a second minimum.
    """

    inexact = wary = alone = False
    centre: Floats

    def __init__(self, spec: Specification, method: str, small: int | None = None) -> None:
        self.spec, self.method = spec, method
        bayes = method == "posterior"
        self.model = model = LatentModel(spec, proper=bayes, stand_in=bayes, small=small)
        self.probed = isinstance(model.algebra, Coupled) and not model.algebra.inverter.exact
        self.inexact |= self.probed
        self.held, zs = model.unseen.copy(), model.zs
        log_prior = (spec.log_hyperprior(zs) if bayes else 0.0) - self._penalty(model.hyper)
        if spec.series is not None:
            log_prior = log_prior - spec.series.penalty(model.hyper)
        self.barrier, barrier = 0.0, sym.symbol("barrier")
        self.guarded = {key for prior in spec.term_priors for key in prior.guarded}
        for p, z in zip(spec.parameters, zs, strict=True):
            if p.key in self.guarded:
                log_prior = log_prior + barrier * p.log_jacobian(z)
        self.hurried = False
        self._log_prior = sym.evaluator([log_prior], [barrier, *zs])
        slopes = [sym.symbol(f"slope {i}") for i in range(len(model.variables))]
        outer = sum(s * v for s, v in zip(slopes, model.variables, strict=True)) - log_prior
        gradient = sym.gradient(outer, zs)
        second = [entry for row in gradient for entry in sym.gradient(row, [*zs, *slopes])]
        self._chain = sym.evaluator([*gradient, *second], [barrier, *zs, *slopes])

    def _penalty(self, hyper: Mapping[str, Any]) -> Any:
        """Return anything more that the search adds, for numbers or symbols."""
        return 0.0

    def at(self, z: Floats, near: State | None = None) -> State:
        """Evaluate the criterion, without derivatives.

        Raises
        ------
        numpy.linalg.LinAlgError
            Where it is not defined.
        """
        if isinstance(self.model.algebra, Coupled):
            self.model.algebra.hurried = self.hurried and self.probed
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
        system, likelihood = at.mode.system, self.model.likelihood
        if isinstance(likelihood, GeneralLikelihood) and (at.mode.steadying or likelihood.expects):
            system = likelihood.steady_information(at.scalars, at.mode)
        elif self.method != "ml":
            return at.mode.factor
        flat = self.model.components.unpenalised if self.method == "ml" else None
        return self.model.algebra.factorise(system, at.weights, known=flat)

    def score(self, state: State) -> float:
        """Return the criterion as it is usually reported."""
        factor = state.factor
        return state.value + (factor.rest.closer / 2 if isinstance(factor, CoupledFactor) else 0.0)

    def differentiate(self, state: State) -> Differentiated:
        """Add the derivatives to a state."""
        found = serial_derivatives.complete(
            self.model, state, self.at, self._analytic, self.hurried
        )
        if self.held.any():
            hessian = np.where(self.held | self.held[:, None], 0.0, found.hessian)
            found = replace(found, gradient=np.where(self.held, 0, found.gradient), hessian=hessian)
        if not np.isfinite(found.gradient.sum() + found.hessian.sum()):
            raise np.linalg.LinAlgError("the criterion's derivatives are not finite")
        if state.factor.inner is not None and self._too_rough(found):
            return self.differentiate(self.at(state.z, found))
        return found

    def _too_rough(self, state: Differentiated) -> bool:
        """Near the minimum, have the traces probed further if their noise could move it."""
        curvatures, axes = np.linalg.eigh(state.hessian)
        root = axes / np.sqrt(np.maximum(np.abs(curvatures), AT_LIMIT))
        if np.linalg.norm(state.gradient @ root) > NEAR:
            return False
        assert isinstance(state.factor, CoupledFactor)
        return state.factor.sharpen(state.weight_slopes @ root / 2, NOISE)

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
        size = len(mode.delta) - sum(len(field.pins) for _, field in components.fields)
        if self.method == "ml":
            size -= len(components.unpenalised)
        first, second = state.factor.traces()
        edf = size - float(weights @ first)
        family = self.model.likelihood.sensitivity(
            state.hyper, state.scalars, mode, state.factor, edf
        )
        products = components.products(mode.delta)
        forces = np.concatenate([-products, family.cross])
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
        rates = (family.trace / max(edf, 1e-8)).clip(-10.0, 10.0)
        unshared = first - second @ weights
        own, rest = slice(len(weights)), slice(len(weights), None)
        hessian = -forces @ movement
        hessian[own, own] -= (second + prior_second) / 2
        hessian[own, rest] -= unshared[:, None] * rates / 2
        hessian[rest, own] = hessian[own, rest].T
        hessian[rest, rest] += family.information + rates[:, None] * rates * (
            weights @ unshared / 2
        )
        return gradient, hessian, movement, drift


class MeasuredCriterion(Criterion):
    """A criterion whose formulas give the gradient, but miss part of the Hessian and the movement.

    That part is measured by differences, and kept for as long as the search stays close.

    Attributes
    ----------
    moving
        The hyperparameters in which the formulas miss something.
    steers
        Whether the formulas alone will do far from the minimum.
    """

    steers = True

    def __init__(self, spec: Specification, method: str, small: int | None = None) -> None:
        super().__init__(spec, method, small)
        self.moving = np.ones(len(self.held), bool)
        self._measured: tuple[Bools, Floats, Floats, Floats] | None = None

    @override
    def _analytic(self, state: State) -> Differentiated:
        found, own = super()._analytic(state), self.moving & ~self.held
        curvature = np.abs(found.hessian.diagonal())
        if not self.steers and self._measured is not None:
            curvature = np.abs(np.diagonal(found.hessian + self._measured[2]))
        gain = np.sum(found.gradient**2 / (curvature + 1e-12), where=~self.held) / 2
        if self.steers and gain > 0.1:
            return found
        reach = (STALE if gain > 1e-4 or self.probed else STALE_AT_END) * np.where(own, 1, 10)
        if (
            self._measured is None
            or (self._measured[0] != own).any()
            or (np.abs(state.z - self._measured[1]) > reach).any()
        ):
            self._measured = own, state.z, *self._missed(state, found, own)
        *_, hessian, movement = self._measured
        return replace(found, hessian=found.hessian + hessian, movement=found.movement + movement)

    def _missed(self, state: State, found: Differentiated, own: Bools) -> tuple[Floats, Floats]:
        hessian, movement = np.zeros_like(found.hessian), np.zeros_like(found.movement)
        for j in np.flatnonzero(own):
            z = state.z + DIFFERENCE * (np.arange(len(own)) == j)
            ahead = super()._analytic(self.at(z, state))
            slope = (ahead.gradient - found.gradient) / DIFFERENCE
            hessian[j] = slope - (found.hessian[j] + ahead.hessian[j]) / 2
            slope = (ahead.mode.delta - state.mode.delta) / DIFFERENCE
            movement[:, j] = slope - (found.movement[:, j] + ahead.movement[:, j]) / 2
        return (hessian + hessian.T) / np.where(own & own[:, None], 2, 1), movement
