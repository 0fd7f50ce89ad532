"""The posterior of a model with shapes, whose coefficients are not linear in what is sampled.

The transport gives each shape's normal variables, and the kernel bends them into coefficients
before it reads the rows. The intercept and its like move with the result, so that the tightest
direction of the likelihood stays straight. That map is a shear, which has no Jacobian.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import override

import numpy as np
from scipy import linalg

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.covariance import Covariance
from bgam.engines.cones import impose
from bgam.engines.nuts.anchor import Anchor, anchor_at_draws
from bgam.engines.nuts.kernel import records
from bgam.engines.nuts.packed import code
from bgam.engines.nuts.stages import smallest_apart
from bgam.engines.nuts.target import Target, anchor_weights
from bgam.engines.shapes import Signed
from bgam.latent.bordered import BorderedSystem
from bgam.latent.coupled import CoupledSystem
from bgam.latent.model import LatentModel
from bgam.specification import Specification

# At most so many unpenalised coordinates move with one shape.
MOST_FOLLOWING = 6
# A walk's slopes are damped to no less than this share.
LEAST_TRUST = 0.3
# The acceptance rate that a shape needs, and the longest step at that rate. A nearly straight curve
# accepts far longer ones, which diverge on its rare visits to a rough one.
ACCEPT, CAREFUL_STEP = 0.97, 0.15
# The first anchor's curves are at most so many times as large as the nearest that have the shapes.
GENEROUS = 2.0
# NumPy's functions for arrays of expressions.
SYMBOLIC = SimpleNamespace(
    exp=np.frompyfunc(sym.exp, 1, 1),
    maximum=np.frompyfunc(sym.maximum, 2, 1),
    concatenate=np.concatenate,
    cumsum=np.cumsum,
)


class ShapedTarget(Target):
    """Anchored at some draws, in which `beta` has the shapes' normal variables.

    `linear` is the anchor of the likelihood in the coefficients themselves.
    """

    exploring = 0.8

    def __init__(self, model: LatentModel, linear: Anchor, beta: Floats) -> None:
        self._signed = signed = Signed(model.spec)
        self._own = own = model.layout.place[signed.index]
        system = linear.system
        assert isinstance(system, BorderedSystem | CoupledSystem)
        self._shear = shear = _shear(model, system.border)
        p, normal = len(shear), beta[:, signed.index]
        actual = model.to_delta(signed.applied(beta))
        self._middle = actual.mean(axis=0)
        scores = linear.right - (system @ actual.T).T
        scores[:, :p] = scores[:, :p] @ shear
        sampled = actual
        sampled[:, :p] = np.linalg.solve(shear, actual[:, :p].T).T
        sampled[:, own] = normal
        # The information and the score in the sampled coordinates, averaged over the draws.
        inner = shear[:, own].T @ system.border @ shear[:, own]
        slopes = np.array([signed.slopes(draw) for draw in normal])
        prior = (anchor_weights(model, linear)[0] @ model.components.diagonals)[own]
        walks = slopes[..., signed.steps]
        slopes[..., signed.steps] = walks @ _damping(walks.mT @ inner @ walks, prior[signed.steps])
        scores[:, own] = np.einsum("dc,dcv->dv", scores[:, own], slopes)
        mean, information = slopes.mean(axis=0), (slopes.mT @ inner @ slopes).mean(axis=0)
        change = shear.copy()
        change[:, own] = shear[:, own] @ mean
        border = change.T @ system.border @ change
        border[np.ix_(own, own)] = information
        system = replace(system, border=border, cross=system.cross @ change)
        right = system @ sampled.mean(axis=0) + scores.mean(axis=0)
        super().__init__(model, replace(linear, system=system, right=right))

    @classmethod
    @override
    def first(cls, spec: Specification, free: LatentModel, anchor: Anchor) -> "ShapedTarget":
        model = LatentModel(spec, proper=True, stand_in=True, small=smallest_apart(spec))
        signed, rng = Signed(spec), np.random.default_rng(0)
        weights, scale = anchor_weights(free, anchor)
        factor = free.algebra.factorise(anchor.system, weights)
        mode, noise = factor.solve(anchor.right), rng.standard_normal((100, factor.root.shape[1]))
        beta = free.to_beta(mode + scale * noise @ factor.root.T)
        centre = free.to_beta(mode)
        covariance = Covariance(factor=(free.to_beta(mode + scale * factor.root.T) - centre).T)
        imposed = impose(spec, centre, covariance, covariance)
        for cone in imposed.cones:
            own = beta[:, cone.signed]
            # The wiggles of a free curve, all turned one way, can add up to an impossible rise.
            share = GENEROUS * cone.nearest(own).sum() / np.abs(own).sum()
            beta[:, cone.signed] = np.abs(own) * np.clip(share, 1e-6, 1.0)
        beta[:, signed.index] = signed.variables(beta[:, signed.index])
        z = anchor.centre + rng.standard_normal((len(beta), len(anchor.centre))) @ anchor.root.T
        z = z[:, [free.keys.index(key) for key in model.keys]]
        for key, tau in signed.starts(beta[:, signed.index]):
            if key in model.keys:
                parameter = spec.parameters[j := model.keys.index(key)]
                tau = tau.clip(parameter.quantile(0.1), parameter.quantile(0.95))
                z[:, j] = parameter.unconstrain(tau) + 0.3 * rng.standard_normal(len(z))
        delta = np.broadcast_to(model.to_delta(centre), beta.shape)
        target = cls(model, anchor_at_draws(model, z, delta, None), beta)
        target.problems = imposed.problems
        return target

    @staticmethod
    @override
    def accept(spec: Specification) -> float:
        return ACCEPT

    @override
    def explorations(self, rough: bool) -> int:
        # Its first anchor is borrowed from the free model, and so always rough.
        return super().explorations(rough=True)

    @override
    def coefficients(self, beta: Floats) -> Floats:
        return self._signed.applied(beta)

    @override
    def refitted(self, z: Floats, beta: Floats, process: Floats | None) -> "ShapedTarget":
        delta = self.model.to_delta(self.coefficients(beta))
        return ShapedTarget(self.model, anchor_at_draws(self.model, z, delta, process), beta)

    @override
    def to_beta(self, delta: Floats) -> Floats:
        """Return the coefficients, but with each shape's normal variables."""
        own, p, delta = self._own, len(self._shear), delta.copy()
        normal = delta[..., own]
        delta[..., own] = self._signed.of(normal)
        delta[..., :p] = delta[..., :p] @ self._shear.T
        delta[..., own] = normal
        return self.model.to_beta(delta)

    @override
    def longest_step(self, accept: float) -> float:
        return CAREFUL_STEP * ((1 - accept) / (1 - ACCEPT)) ** 0.25

    @override
    def _mean(self) -> Floats:
        return self._middle

    @override
    def _bend(self) -> records.Bend:
        own, moves = self._own, self._shear - np.eye(len(self._shear))
        following = np.flatnonzero(moves.any(axis=1))
        before = [sym.symbol(f"delta {j}") for j in (*own, *following)]
        after = list(self._signed.of(np.array(before[: len(own)], object), SYMBOLIC))
        signed = after.copy()
        prior: sym.Value = 0.0
        for row, x in zip(moves[np.ix_(following, own)].tolist(), before[len(own) :], strict=True):
            after.append(moved := sum((a * w for a, w in zip(row, signed, strict=True) if a), x))
            # The kernel gives its standard normal prior to the coordinate before it has moved.
            prior += (x * x - moved * moved) * 0.5
        pulls = [sym.symbol(f"pull {j}") for j in range(len(after))]
        linear = prior + sum(pull * x for pull, x in zip(pulls, after, strict=True))
        return records.Bend(
            self._position[np.concatenate([own, following])],
            code([prior, *after], before),
            code(sym.gradient(linear, before), [*before, *pulls]),
        )


def _damping(informations: Floats, prior: Floats) -> Floats:
    """Return the map that damps a walk's slopes, by the share of its information that is usual.

    Much of the mean information comes from the few draws at the edge of a flat stretch, and a
    transport that believed it would leave a funnel with ``tau``. The mean of the variances, given
    the `prior` precisions, hardly sees those draws. In a normal posterior the two agree.
    """
    sds, one = prior**-0.5, np.eye(len(prior))
    precisions = informations * sds * sds[:, None] + one
    usual = np.linalg.inv(np.linalg.inv(precisions).mean(axis=0))
    # Where the data say nothing, the share is 1.
    shares, vectors = linalg.eigh(usual - 0.999 * one, precisions.mean(axis=0) - 0.999 * one)
    vectors *= sds[:, None]
    return vectors * np.maximum(shares, LEAST_TRUST) @ np.linalg.inv(vectors)


def _shear(model: LatentModel, information: Floats) -> Floats:
    """Return the map of the border by which unpenalised coordinates make up for the shapes."""
    shear, place = np.eye(len(information)), model.layout.place
    for block in (block for block in model.coordinates.blocks if block.prior.bends):
        own, free = place[block.index[0]], place[model.coordinates.standard[block.term.predictor]]
        overlap = np.square(information[np.ix_(free, own)]).sum(axis=1)
        free = free[np.argsort(-overlap / (information[free, free] + 1e-300))[:MOST_FOLLOWING]]
        fitted = np.linalg.lstsq(
            information[np.ix_(free, free)], information[np.ix_(free, own)], 1e-8
        )
        shear[np.ix_(free, own)] = -fitted[0]
    return shear
