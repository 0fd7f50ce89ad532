"""The normal stand-in for the user's density, from which the sampler's coordinates are built.

The search is Newton's method on the density averaged over the approximation so far, as in
variational Bayes. The mode itself would not do: where the user wrote a hierarchy, it has an SD of
zero.
"""

from collections.abc import Callable

import numpy as np
from scipy import optimize

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.engines.joint.curvature import coloured, curvature
from bgam.engines.joint.model import JointModel
from bgam.engines.joint.space import FLAT
from bgam.engines.nuts.anchor import Anchor, hyper_moments, hyper_root
from bgam.latent.bordered import BlockCholesky, BorderedSystem

ITERATIONS = 80
# Pairs of opposite points that stand for the approximation.
PAIRS = 8
# The curvature is measured at as many of them as about this many gradients allow.
PROBES = 500
# The share of the old curvature that each step keeps, which bounds how fast the SDs can grow.
KEPT = 0.15
# The draws at which a run's curvature is measured, and its gradient.
CURVATURES, GRADIENTS = 16, 200
# Further searches start this many of the first one's SDs from its start.
SCATTER = 5.0


def first_anchor(model: JointModel, searches: int = 1) -> Anchor:
    """Search from the model's start, then from points about it, and keep the weightiest mode."""
    found = [_search(model, model.start)]
    if searches > 1:
        first = found[0][1]
        assert isinstance(first.system, BorderedSystem)
        factor = model.algebra.factorise(first.system, model.weights_at(first.centre))
        normals = np.random.default_rng(1).standard_normal((searches - 1, model.layout.size))
        starts = model.start + SCATTER * coloured(factor, normals)
        possible = np.isfinite(model.evaluate(starts, model.z_start)[0])
        found += [_search(model, start) for start in starts[possible]]
    return max(found, key=lambda each: np.nan_to_num(each[0], nan=-np.inf))[1]


def _search(model: JointModel, start: Floats) -> tuple[float, Anchor]:
    """Return Laplace's estimate of the log mass near a mode, up to a constant, and the anchor."""
    layout, algebra, components = model.layout, model.algebra, model.components
    centre, z, criterion = start, model.z_start, _Criterion(model)
    p, shape = layout.border, (layout.subjects, layout.width)
    empty = BorderedSystem(np.zeros((p, p)), np.zeros((*shape, p)), np.zeros((*shape, shape[1])))
    # The first curvature is the prior's, and 1 for the user's unknowns.
    weights = model.weights_at(z)
    system = algebra.add(empty, np.where(weights == FLAT, 1.0, weights))
    half = np.random.default_rng(0).standard_normal((PAIRS, layout.size))
    normals, settled = np.stack([half, -half], axis=1).reshape(-1, layout.size), 0
    factor = algebra.factorise(system, weights)
    # With an unknown for each row, the search would go on to a residual SD of zero, where a normal
    # approximates them best. So it stops early, and a run of the sampler does the rest.
    tolerance = 2 + layout.size / 50 + (layout.size - model.coordinates.first) / 10
    count = 2 * int(np.clip(PROBES // (2 * (1 + p + layout.width)), 1, PAIRS))

    def height(points: Floats) -> float:
        middle = points.mean(axis=0)
        penalty = weights @ components.products(middle) @ middle
        return float(model.evaluate(points, z)[0].mean() - penalty / 2)

    with np.errstate(all="ignore"):
        for turn in range(ITERATIONS):
            points, _, reach = _cloud(model, factor, centre, z, normals)
            some = np.roll(points, turn * count, axis=0)[:count]
            if measured := curvature(model, factor, some, z, reach / 2):
                system = system.scaled(KEPT) + measured.scaled(1 - KEPT)
            last, factor = factor, algebra.factorise(system, weights)
            points, gradient, _ = _cloud(model, factor, centre, z, normals)
            step = factor.solve(gradient - weights @ components.products(centre))
            share, gain = _line_search(height, points, step)
            before, centre = z, centre + share * step
            # Only a stand-in whose step held can say how rough the curves are.
            if share == 1 or gain < tolerance:
                z = criterion.improved(system, centre, weights @ components.products(centre), z)
                weights = model.weights_at(z)
                factor = algebra.factorise(system, weights)
            changes = gain, abs(factor.log_det - last.log_det) / 4, 4 * np.abs(z - before).sum()
            settled = (settled + 1) * (max(changes) < tolerance)
            if settled == 2:
                break
        gradient = _cloud(model, factor, centre, z, normals)[1]
        root = hyper_root(criterion.hessian(system, centre, gradient, z))
        mass = model.evaluate(centre[None], z)[0][0] - criterion(z, system, centre, gradient)[0]
    return float(mass), Anchor(z, root, system, system @ centre + gradient)


def anchor_at_draws(model: JointModel, last: Anchor, z: Floats, delta: Floats) -> Anchor:
    """Anchor at the posterior means of the curvature and the gradient."""
    assert isinstance(last.system, BorderedSystem)
    (centre, root), system = hyper_moments(z), last.system
    factor = model.algebra.factorise(system, model.weights_at(centre))
    with np.errstate(all="ignore"):
        if measured := curvature(model, factor, _some(delta, CURVATURES), centre, 0.5):
            system = system.scaled(KEPT / 5) + measured.scaled(1 - KEPT / 5)
        points = _some(delta, GRADIENTS)
        values, gradients = model.evaluate(points, centre)
    if not (kept := np.isfinite(values)).any():
        return last
    right = system @ points[kept].mean(axis=0) + gradients[kept].mean(axis=0)
    return Anchor(centre, root, system, right)


def _line_search(
    height: Callable[[Floats], float], points: Floats, step: Floats
) -> tuple[float, float]:
    """Shorten a step for as long as that gains more. Return its share, and the gain."""
    floor, best, gain = height(points), 0.0, 0.0
    for share in 2.0 ** -np.arange(40):
        rise = height(points + share * step) - floor
        if rise > gain:
            best, gain = share, rise
        elif best or abs(rise) < 1e-3:
            break
    return best, gain


def _some(draws: Floats, count: int) -> Floats:
    return draws[np.unique(np.linspace(0, len(draws) - 1, count).astype(int))]


def _cloud(
    model: JointModel, factor: BlockCholesky, centre: Floats, z: Floats, normals: Floats
) -> tuple[Floats, Floats, float]:
    """Return points about the centre, their mean gradient, and how many SDs they reach.

    They are drawn in until the density falls no more than the approximation allows for.
    """
    spread, (top, slope) = coloured(factor, normals), model.evaluate(centre[None], z)
    for reach in 3.0 ** -np.arange(30):
        values, gradients = model.evaluate(points := centre + reach * spread, z)
        if top[0] - values.mean() < 10 + len(centre):
            return points, gradients.mean(axis=0), reach
    return centre + 0 * spread, np.nan_to_num(slope[0]), reach


class _Criterion:
    """Minus the log posterior of the hyperparameters, if the density were its normal stand-in."""

    def __init__(self, model: JointModel) -> None:
        self.model = model
        slopes = [sym.symbol(f"slope {j}") for j in range(len(model.weights))]
        linear = sum(s * w for s, w in zip(slopes, model.weights, strict=True)) - model.log_prior
        outputs = [model.log_prior, *sym.gradient(linear, model.zs)]
        self._chain = sym.evaluator(outputs, [*model.zs, *slopes])

    def __call__(
        self, z: Floats, system: BorderedSystem, centre: Floats, gradient: Floats
    ) -> tuple[float, Floats]:
        model, components = self.model, self.model.components
        weights = model.weights_at(z)
        try:
            factor = model.algebra.factorise(system, weights)
            log_det, log_det_slopes, _ = components.log_det(weights)
        except np.linalg.LinAlgError:
            return np.inf, np.zeros(len(z))
        pull = weights @ components.products(centre)
        step = factor.solve(gradient - pull)
        mode = centre + step
        slopes = (factor.traces()[0] + components.products(mode) @ mode - log_det_slopes) / 2
        log_prior, *chained = self._chain(*z, *slopes)
        value = (factor.log_det - log_det + pull @ centre - (gradient - pull) @ step) / 2
        return float(value - log_prior), np.array(chained, float)

    def improved(
        self, system: BorderedSystem, centre: Floats, gradient: Floats, z: Floats
    ) -> Floats:
        """Take a few steps towards the optimum, none far: the stand-in may still be poor."""
        if not len(z):
            return z
        bounds, arguments = optimize.Bounds(z - 1, z + 1), (system, centre, gradient)
        options = {"maxfun": 8, "gtol": 0.05}
        return optimize.minimize(self, z, arguments, jac=True, bounds=bounds, options=options).x

    def hessian(
        self, system: BorderedSystem, centre: Floats, gradient: Floats, z: Floats
    ) -> Floats:
        """Return the curvature, by differences of the gradient."""
        points = z + 0.01 * np.eye(len(z) + 1, len(z))
        slopes = np.array([self(point, system, centre, gradient)[1] for point in points])
        hessian = (slopes[:-1] - slopes[-1]) / 0.01
        return np.nan_to_num(hessian + hessian.T) / 2
