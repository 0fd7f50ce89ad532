"""The latent Gaussian model itself, and its coefficients' mode at given hyperparameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.latent.arrangement import Arrangement, obstacle_in
from bgam.latent.bordered import Bordered
from bgam.latent.coordinates import Coordinates
from bgam.latent.coupled import Coupled
from bgam.latent.factorisation import Algebra, Factorisation, System
from bgam.latent.likelihood import GeneralLikelihood, Mode, NormalLikelihood
from bgam.latent.precision import Components
from bgam.specification import LATENT_SD, Specification

# Empirical Bayes leaves the unpenalised coefficients' prior out, but for this share of its
# precision, which keeps them finite where the data separate.
FLAT = 1e-10


@dataclass(frozen=True, eq=False)
class Conditional:
    """The model at one value `z` of the unconstrained hyperparameters.

    Attributes
    ----------
    weights, scalars
        The weights of the prior precision's components, and the family's scalars.
    """

    z: Floats
    hyper: dict[str, float]
    weights: Floats
    scalars: Floats
    mode: Mode


@dataclass(frozen=True, eq=False)
class State(Conditional):
    """The model at some hyperparameters, with a criterion's value there.

    Attributes
    ----------
    factor
        The factorisation whose determinant enters the criterion.
    """

    factor: Factorisation
    value: float


@dataclass(frozen=True, eq=False)
class Differentiated(State):
    """A state with the criterion's derivatives in `z`.

    Attributes
    ----------
    movement, weight_slopes
        The derivatives of the coefficients and of the weights.
    neglected
        The size of the gradient's part that comes from moving working weights. The Hessian
        leaves out that part's own derivative, which is of the same order.
    """

    gradient: Floats
    hessian: Floats
    movement: Floats
    weight_slopes: Floats
    neglected: Floats


class LatentModel:
    """Coefficients with a normal prior, under a likelihood.

    Parameters
    ----------
    proper
        Whether the unpenalised coefficients keep their prior, rather than a flat one.
    stand_in
        Whether a normal may stand in for a term's other prior, as the caller corrects for that.
    small
        As for `Arrangement`.

    Attributes
    ----------
    zs, hyper, variables
        Symbols for `z`, and as their expressions the hyperparameters, and the weights and scalars.
    familial, serial, unseen
        Which hyperparameters belong to the family, which to correlated errors, and which to a
        latent process, which the likelihood here leaves out.
    """

    def __init__(
        self,
        spec: Specification,
        *,
        proper: bool = False,
        stand_in: bool = False,
        small: int | None = None,
    ) -> None:
        for prior in () if stand_in else spec.term_priors:
            prior.require_gaussian("Empirical Bayes", "Use fit('nuts')")
        self.spec = spec
        self.coordinates = Coordinates(spec, sparse=small is None and not obstacle_in(spec))
        self.layout = Arrangement(self.coordinates, small)
        self.components = Components(self.layout)
        self.algebra: Algebra = (Coupled if self.layout.groups else Bordered)(self.components)
        kind = GeneralLikelihood if spec.normal_response is None else NormalLikelihood
        kind = spec.likelihood or kind
        self.likelihood: GeneralLikelihood | NormalLikelihood = kind(self.components, self.algebra)

        self.keys = [parameter.key for parameter in spec.parameters]
        self.familial = np.isin(self.keys, spec.family_keys)
        own = [p.key for p in spec.series.parameters] if spec.series else []
        self.unseen = np.isin(self.keys, [*own, LATENT_SD] if spec.latent else [])
        self.serial = np.isin(self.keys, own) & ~self.unseen
        self.zs = [sym.symbol(key) for key in self.keys]
        self.hyper = {p.key: p.constrain(z) for p, z in zip(spec.parameters, self.zs, strict=True)}
        self.hyper |= spec.fixed
        scalars = self.likelihood.variables(self.hyper, dict(zip(self.keys, self.zs, strict=True)))
        self.variables = [*self.coordinates.weights(self.hyper), 1.0 if proper else FLAT, *scalars]
        self._values = sym.evaluator([*self.hyper.values(), *self.variables], self.zs)

    @cached_property
    def serial_chain(self) -> Callable[..., list[Floats]]:
        """From the `serial` part of `z` and slopes in the natural parameters, to those in it."""
        assert self.spec.series is not None
        zs = list(compress(self.zs, self.serial))
        natural = self.spec.series.natural(self.hyper)
        weighted = {sym.symbol(f"slope {i}"): value for i, value in enumerate(natural)}
        total = sum(slope * value for slope, value in weighted.items())
        return sym.evaluator(sym.gradient(total, zs), [*zs, *weighted])

    def unconstrain(self, hyper: Mapping[str, float] | Mapping[str, Floats]) -> Floats:
        """Return the `z` of some hyperparameters, along the first axis."""
        return np.array([p.unconstrain(hyper[p.key]) for p in self.spec.parameters], float)

    def constrain(self, z: Floats) -> tuple[dict[str, float], Floats, Floats]:
        """Return the hyperparameters, the weights and the family's scalars."""
        values, count = self._values(*z), self.components.count
        variables = np.array(values[len(self.hyper) :], float)
        hyper = dict(zip(self.hyper, map(float, values), strict=False))
        return hyper, variables[:count], variables[count:]

    def at(self, z: Floats, start: Mode | None = None) -> Conditional:
        """Find the mode, or raise `numpy.linalg.LinAlgError` if there is none."""
        hyper, weights, scalars = self.constrain(z)
        mode = self.likelihood.mode(hyper, scalars, weights, start)
        return Conditional(z, hyper, weights, scalars, mode)

    def expected(self, at: Conditional) -> tuple[System, Factorisation]:
        """Return the expected information, and the factorisation of that plus the prior's."""
        system = self.likelihood.expected(at.scalars, at.mode)
        same = system is at.mode.system
        return system, at.mode.factor if same else self.algebra.factorise(system, at.weights)

    def to_beta(self, delta: Floats) -> Floats:
        """Return the users' coefficients for coordinates in layout order, along the last axis."""
        return self.coordinates.to_beta(delta[..., self.layout.place])

    def to_delta(self, beta: Floats) -> Floats:
        """Invert `to_beta`."""
        return self.coordinates.to_delta(beta)[..., self.layout.order]
