"""The Gaussian stand-in for the likelihood from which the sampler's coordinates are built.

Any anchor gives the exact posterior. A good one makes that posterior nearly standard normal.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
from scipy import linalg

from bgam.arrays import Floats
from bgam.engines.nuts.stages import smallest_apart
from bgam.engines.nuts.warp import Hinge
from bgam.engines.spread import SigmaTerms
from bgam.errors import BgamError, Problem
from bgam.latent.arrangement import diagonal_blocks, transform_pieces
from bgam.latent.criterion import Criterion
from bgam.latent.factorisation import System
from bgam.latent.heteroscedastic import marginal_criterion, may_lack_mode
from bgam.latent.likelihood import GeneralLikelihood, NormalLikelihood
from bgam.latent.model import Differentiated, LatentModel, State
from bgam.latent.search import minimise
from bgam.latent.separation import separation
from bgam.priors import Prior
from bgam.specification import LATENT_SD, Specification

# No hyperparameter starts with a wider spread than this, on its unconstrained scale.
WIDEST = 1.5
# The information about sigma under correlated errors is averaged over this many sets of them.
SIMULATED = 16


@dataclass(frozen=True, eq=False)
class Anchor:
    """Frozen working weights ``W`` and response ``z``, and a guess at the hyperparameters.

    Attributes
    ----------
    centre, root
        The mean of the unconstrained hyperparameters, and a root of their covariance.
    system, right, total
        ``X'WX``, ``X'Wz`` and ``z'Wz``. For a normal response they leave out ``sigma``.
    rates
        How ``log W`` moves with each of the family's scalars, as it does with a dispersion.
        Under a latent process they apply to `working` alone: as the noise shrinks the process
        takes over its variance, which leaves the coefficients' weights as they were.
    working
        For a latent process, ``Wz`` and ``W`` of each row, and, in order of time, the share of
        ``1 / W`` that follows the `rates`.
    spread
        With a formula for the dispersion: each row's ``W`` and ``Wz`` for the mean, the slope of
        ``log W`` in that predictor, and the predictor, less its offset, at which they hold.
    hinges
        What bends the hyperparameters, after `centre` and `root` have given them.
    """

    centre: Floats
    root: Floats
    system: System
    right: Floats
    total: float = 0.0
    rates: Floats | None = None
    working: Floats | None = None
    spread: Floats | None = None
    hinges: tuple[Hinge, ...] = ()


def first_anchor(spec: Specification) -> tuple[LatentModel, Anchor, bool, tuple[Problem, ...]]:
    """Return the model, an anchor, whether a short run should improve that, and any problems."""
    model, anchor, rough, problems = _first_anchor(spec)
    # With few series the density can have a spike, of next to no mass, at a singular correlation.
    for shape in (3, 10, 30):
        if spec.series is None or spec.latent:
            break
        if not spec.series.is_singular(model.constrain(anchor.centre)[0]):
            break
        own = {p.key for p in spec.series.parameters if p.upper < np.inf}
        prior = Prior("Beta", alpha=shape, beta=shape)
        parameters = tuple(replace(p, prior=prior) if p.key in own else p for p in spec.parameters)
        anchor, rough = _first_anchor(replace(spec, parameters=parameters))[1], True
    return model, anchor, rough, problems


def _first_anchor(spec: Specification) -> tuple[LatentModel, Anchor, bool, tuple[Problem, ...]]:
    if spec.scaled_errors:
        model = LatentModel(spec, proper=True, stand_in=True, small=smallest_apart(spec))
        rough = any(term.grouping and term.predictor != "mu" for term in spec.design.terms)
        return model, _at_reduced_mode(model), rough, ()
    model, state, rough = find_mode(spec)
    # Such a mode knows nothing of a process or of the spread.
    return model, anchor_at_mode(model, state), rough or spec.latent, separation(model, state)


def find_mode(spec: Specification) -> tuple[LatentModel, Differentiated, bool]:
    """Return the model, the posterior's mode, and whether that is only a rough stand-in for one."""
    criterion = marginal_criterion(spec, "posterior", small=smallest_apart(spec))
    try:
        state = minimise(criterion, tolerance=0.01)[0]
        return criterion.model, state, bool(state.mode.steadying)
    except BgamError:
        if not may_lack_mode(spec):
            raise
    criterion = Criterion(spec, "posterior", small=smallest_apart(spec))
    model = criterion.model
    assert isinstance(model.likelihood, GeneralLikelihood)
    model.likelihood.steady(np.inf)
    return model, minimise(criterion, tolerance=0.01)[0], True


def anchor_at_mode(model: LatentModel, state: Differentiated) -> Anchor:
    """Anchor at the mode of the posterior."""
    root = hyper_root(state.hessian + np.diag(model.unseen * 25.0))
    etas = state.mode.etas
    if isinstance(model.likelihood, NormalLikelihood) or etas is None:
        return _normal(model, state.z, root)
    if model.spec.latent:
        etas = _with_process(model, model.likelihood, state, etas)
    return _general(model, model.likelihood, state.z, root, etas[None])


def hyper_root(hessian: Floats) -> Floats:
    """Return a root of the hyperparameters' covariance, given their criterion's curvature."""
    values, vectors = np.linalg.eigh(hessian)
    return (vectors / np.sqrt(np.maximum(values, WIDEST**-2))) @ vectors.T


def _at_reduced_mode(model: LatentModel) -> Anchor:
    """Anchor correlated errors with a formula for sigma, at the mode with the mean integrated."""
    spec, spread = model.spec, SigmaTerms(model.spec)
    found, _ = spread.settle("posterior", 0.01)
    keys = [*found.criterion.model.keys, *(p.key for p in spread.smoothness)]
    known = dict(zip(keys, [*found.state.z, *found.logs], strict=True))
    roots = linalg.block_diag(hyper_root(found.state.hessian), hyper_root(found.curvature))
    # The SDs of random effects in sigma stay at their start.
    centre = np.array([known.get(p.key, p.unconstrain(p.start)) for p in spec.parameters])
    rows = np.array([[key == other for other in keys] for key in model.keys]) @ roots
    root = np.linalg.cholesky(rows @ rows.T + np.diag(~rows.any(axis=1) * 0.25))
    delta = np.zeros(spec.design.size)
    delta[spread.index] = spread.mapping @ spread.values(found.state.hyper)
    return _scaled(model, centre, root, delta[model.layout.order])


def _scaled(model: LatentModel, centre: Floats, root: Floats, delta: Floats) -> Anchor:
    """Freeze the errors' covariance, and keep sigma's coefficients where `delta` has them."""
    spec, layout = model.spec, model.layout
    assert spec.series is not None
    hyper, weights, _ = model.constrain(centre)
    factor = spec.series.factor(hyper)
    scale = (np.sqrt(spec.response.weights) * np.exp(-layout.predict(delta)[1]))[:, None]
    y = spec.family.normal_part(spec.response.y) - layout.offsets[0]
    of_mean, of_sigma = ([p for p in layout.pieces if p.predictor == k] for k in (0, 1))
    white, y = transform_pieces(of_mean, y, lambda x: factor.times(x * scale, solve=True))
    system, right = model.algebra.gram([[1]], white), layout.project([y], white)

    def information(z: Floats) -> System:
        """Return the average information for errors whose whitened values are `z`."""
        errors, solved = factor.times(z), factor.times(z, solve=True, transpose=True)

        def change(x: Floats) -> Floats:
            return factor.times(x * errors, solve=True) + factor.times(x * solved, transpose=True)

        pieces, _ = transform_pieces(of_sigma, y, change)
        return model.algebra.gram(diagonal_blocks([None, 1]), pieces).scaled(0.5 / SIMULATED)

    normals = np.random.default_rng(0).standard_normal((SIMULATED, len(y), 1))
    own = reduce(add, map(information, normals))
    for piece in of_sigma:
        index = piece.index.ravel()
        right[index] = (own @ delta + weights @ model.components.products(delta))[index]
    return Anchor(centre, root, system + own, right, rates=np.empty(0))


def hyper_moments(z: Floats) -> tuple[Floats, Floats]:
    """Return the mean of some draws, and a root of their covariance."""
    centre = z.mean(axis=0)
    values, vectors = np.linalg.eigh((z - centre).T @ (z - centre) / len(z))
    return centre, (vectors * np.sqrt(np.maximum(values, 1e-12))) @ vectors.T


def anchor_at_draws(model: LatentModel, z: Floats, delta: Floats, process: Floats | None) -> Anchor:
    """Anchor at the posterior means of the weights, which suit a one-sided likelihood better."""
    centre, root = hyper_moments(z)
    if isinstance(model.likelihood, NormalLikelihood):
        return _normal(model, centre, root)
    if model.spec.scaled_errors:
        return _scaled(model, centre, root, delta.mean(axis=0))
    count = int(np.clip(2e7 // model.layout.offsets.size, 10, 200))
    some = np.unique(np.linspace(0, len(z) - 1, count).astype(int))
    etas = np.stack([model.layout.predict(row) for row in delta[some]])
    if process is not None:
        etas[:, 0] += process[some]
    return _general(model, model.likelihood, centre, root, etas)


def _normal(model: LatentModel, centre: Floats, root: Floats) -> Anchor:
    assert isinstance(model.likelihood, NormalLikelihood)
    data = model.likelihood.cross_products(model.constrain(centre)[0])
    return Anchor(centre, root, data.system, data.right, data.total)


def _general(
    model: LatentModel, likelihood: GeneralLikelihood, centre: Floats, root: Floats, etas: Floats
) -> Anchor:
    """Linearise the scores about some draws of the predictors, at the central hyperparameters."""
    layout, own = model.layout, model.familial
    family, predictors = model.spec.family, model.spec.design.predictors
    with np.errstate(all="ignore"):
        pairs = (likelihood.linearise(eta, centre[own]) for eta in etas)
        weights, scores = np.nan_to_num(sum(pairs) / len(etas), posinf=0.0, neginf=0.0)
        middle = etas.mean(axis=0)
        right = weights * (middle - layout.offsets) + scores
        rates = np.zeros(own.sum())
        if len(middle) == 1:
            for j, step in enumerate(np.diag(2 * np.linalg.norm(root[own], axis=1))):
                low, mid, high = (
                    np.log(likelihood.stable_weights(middle, centre[own] + k * step)[0].sum())
                    for k in (-1, 0, 1)
                )
                # Only a steady trend is safe to extrapolate into the tails.
                if abs(low + high - 2 * mid) < 0.1:
                    rates[j] = (high - low) / (2 * step[j])
    if not model.spec.latent:
        blocks = diagonal_blocks(list(weights))
        if len(middle) > 1 and all(map(family.has_exact_information, predictors[1:])):
            # Categories compete for each row. Other families' cross terms are mostly noise.
            with np.errstate(all="ignore"):
                cross = sum(np.array(likelihood.curvatures(eta, centre[own])) for eta in etas)
            cross = np.nan_to_num(cross / len(etas)) * (1 - np.eye(len(middle)))[..., None]
            right += np.einsum("jki,ki->ji", cross, middle - layout.offsets)
            blocks = list(cross + np.eye(len(middle))[..., None] * weights)
        system = model.algebra.gram(blocks)
        spread = _spread(model, likelihood, middle, centre[own])
        return Anchor(centre, root, system, layout.project(list(right)), 0.0, rates, None, spread)

    response = model.spec.response
    if rates.any() and not family.discrete and response.status is None:
        # As the noise vanishes the process must pass through the data themselves. A working
        # response that is only near them would leave a funnel there.
        with np.errstate(all="ignore"):
            exact = weights[0] * (family.link.link(response.y) - layout.offsets[0])
        right[0] = np.where(np.isfinite(exact), exact, right[0])
    shares = np.ones(len(response.y))
    if family.discrete and not family.categorical and own.any():
        rates, shares = _overdispersion(likelihood, middle, centre[own])
    # The coefficients see the rows through the process: their weights are W - W (W + Q)^-1 W.
    process = _Process(model, model.constrain(centre)[0], weights[0])

    blocks = diagonal_blocks([lambda x: process.marginalise(weights[0][:, None] * x), *weights[1:]])
    marginal = [process.marginalise(right[0][:, None])[:, 0], *right[1:]]
    working = np.stack(
        [right[0] + weights[0] * layout.offsets[0], weights[0], shares[process.order]]
    )
    return Anchor(
        centre, root, model.algebra.gram(blocks), layout.project(marginal), 0.0, rates, working
    )


def _overdispersion(
    likelihood: GeneralLikelihood, etas: Floats, scalars: Floats
) -> tuple[Floats, Floats]:
    """Return the `rates` of a count's extra variance, and its share of each row's ``1 / W``.

    The rest is the Poisson or binomial variance, which stays when the extra part vanishes.
    """
    rates, shares = np.zeros(len(scalars)), np.zeros(etas.shape[1])
    for step in np.eye(len(scalars)):
        with np.errstate(all="ignore"):
            low, mid, high = (
                likelihood.stable_weights(etas, scalars + k * step)[0] for k in (-1, 0, 1)
            )
            changes = mid / high - 1
            ratios = changes / (1 - mid / low)
            if not (steady := (ratios > 0) & (ratios < np.inf)).any():
                continue
            ratio = np.median(ratios[steady])
            own = np.where(steady, changes / (ratio - 1), 0.0).clip(0.0, 1.0)
        if own.sum() * abs(np.log(ratio)) > shares.sum() * np.abs(rates).sum():
            rates, shares = -np.log(ratio) * step, own
    return rates, shares


def _spread(
    model: LatentModel, likelihood: GeneralLikelihood, etas: Floats, scalars: Floats
) -> Floats | None:
    """Return an anchor's `spread`, unless the weights are no simple multiple of a precision."""
    spec, k = model.spec, model.spec.spread_predictor
    if k is None or spec.response.status is not None or spec.shaped:
        return None
    own = etas - model.layout.offsets
    with np.errstate(all="ignore"):
        weights, scores = likelihood.linearise(etas, scalars)[:, 0]
        moved = likelihood.stable_weights(etas + np.eye(len(etas))[k, :, None], scalars)[0]
        rates = np.log(np.where(weights > 0, moved / weights, 1.0))
        spread = np.stack([weights, weights * own[0] + scores, rates, own[k]])
    return spread if np.isfinite(spread).all() else None


class _Process:
    """The tridiagonal precision of a latent process plus the rows' working weights."""

    def __init__(self, model: LatentModel, hyper: dict[str, float], weights: Floats) -> None:
        series = model.spec.series
        assert series is not None
        assert series.markov is not None
        self.order, gaps = series.markov
        self.weights = weights[:, None]
        sign, rate = series.decay(hyper)
        steps = np.where(np.isfinite(gaps), gaps, 0.0)
        rho = np.where(steps % 2 == 1, sign, 1.0) * np.exp(-rate * steps) * np.isfinite(gaps)
        precision = 1 / (hyper[LATENT_SD] ** 2 * np.maximum(1 - rho**2, 1e-12))
        diagonal = weights[self.order] + precision + np.append((rho**2 * precision)[1:], 0.0)
        self.factor = linalg.cholesky_banded(np.stack([-rho * precision, diagonal]))

    def solve(self, right: Floats) -> Floats:
        solution = np.empty_like(right)
        solution[self.order] = linalg.cho_solve_banded((self.factor, False), right[self.order])
        return solution

    def marginalise(self, weighted: Floats) -> Floats:
        return weighted - self.weights * self.solve(weighted)


def _with_process(
    model: LatentModel, likelihood: GeneralLikelihood, state: State, etas: Floats
) -> Floats:
    """Add the process's conditional mode to the linear predictor, by damped Newton steps."""
    process = np.zeros(etas.shape[1])
    for _ in range(8):
        weights, scores = likelihood.linearise(etas, state.scalars)[:, 0]
        right = (weights * process + scores)[:, None]
        step = _Process(model, state.hyper, weights).solve(right)[:, 0] - process
        step = np.clip(step, -model.spec.prior_scale, model.spec.prior_scale)
        for _ in range(60):
            moved = etas + step * np.eye(len(etas), 1)
            if np.isfinite(likelihood.linearise(moved, state.scalars)).all():
                break
            step /= 2
        else:
            break  # No part of this step is possible, and any anchor will do.
        etas, process = moved, process + step
    return etas
