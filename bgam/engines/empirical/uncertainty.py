"""The covariance of an empirical-Bayes fit, widened for having estimated the hyperparameters.

The correction is that of Wood, Pya and Säfken (2016, JASA 111, 1548-1563). The coefficients
are ``mode(rho) + U(rho) z`` for a standard normal ``z`` and a Cholesky factor ``U`` of their
covariance, and both parts are expanded to first order in the log smoothing parameters.

Where Satterthwaite's degrees of freedom allow for the variances of random effects and correlated
errors, those are left out of the second part. Without smooths they are left out of the fixed
effects' first part too, whose standard errors are then the usual ones of a mixed model.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from bgam.arrays import Bools, Floats, Ints
from bgam.covariance import Coupling, Covariance
from bgam.engines.empirical.satterthwaite import has_strata, smoothing_parameters
from bgam.latent.arrangement import Arrangement
from bgam.latent.coupled import CoupledFactor
from bgam.latent.factorisation import Factorisation, System
from bgam.latent.model import Differentiated, LatentModel
from bgam.specification import Specification

# With a larger SD on its unconstrained scale, a parameter is as good as at a limit.
NEAR_LIMIT = 1.5
# The precision of a prior on each log smoothing parameter. Without it, the expansion of the
# Cholesky factor would be unbounded for a term that is shrunk to nothing.
STEADYING = 0.1
# A hyperparameter adds about 2 degrees of freedom at most. A direction that would add this many
# is a ridge of the criterion, along which the expansion means nothing.
RIDGE_DF = 50.0
# Near zero a smooth's criterion can be flat by chance, and the expansion then runs far past any
# curve that the data allow. Such a direction is shortened until it adds this many.
FLAT_DF = 4.0


@dataclass(frozen=True, eq=False)
class SmoothingError:
    """A corrected covariance's roots, in layout order, and what it adds to the degrees of freedom.

    `shifts` are the further columns that go with those of ``covariance_root(state.hessian)``.
    `weights` are the prior's, for the covariance of crossed effects and maps.
    `confounded` names the hyperparameters that the data cannot tell apart.
    """

    root: Floats
    shifts: Floats
    local_roots: Floats
    weights: Floats
    extra_df: float
    confounded: tuple[str, ...]


def coupling_of(
    layout: Arrangement, factor: Factorisation, weights: Floats, inflation: float
) -> Coupling | None:
    """Carry `inflation` times the `inner` covariance, under `weights`, to the users' units."""
    if not isinstance(factor, CoupledFactor):
        return None
    rest, blocks = factor.rest, layout.coordinates.blocks
    rotations = [
        (b.index, b.rotation) for b in blocks if layout.place[b.index[0, 0]] >= layout.border
    ]
    parts = (
        np.broadcast_arrays(own, i[:, :, None], layout.place[i[:, None]]) for i, own in rotations
    )
    values, rows, columns = (np.concatenate(each, axis=None) for each in zip(*parts, strict=True))
    pattern = rest.system.pattern
    entries = values * np.sqrt(inflation), (rows, columns - layout.border)
    mapping = sparse.csr_array(entries, (layout.size, pattern.size))
    mapping.eliminate_zeros()
    return Coupling(
        mapping=mapping,
        shapes=pattern.shapes,
        upper=pattern.upper(rest.with_prior(weights[rest.algebra.own])),
        constraints=rest.algebra.inverter.constraints,
        probes=factor.inner.probes,
        inflation=inflation,
    )


def in_user_units(
    layout: Arrangement, root: Floats, local_roots: Floats, coupling: Coupling | None = None
) -> Covariance:
    """Carry a covariance from layout coordinates to the users' coefficients."""
    coordinates = layout.coordinates
    factor = np.ascontiguousarray(coordinates.change(root[layout.place].T).T)
    if not layout.subjects:
        return Covariance(factor=factor, coupling=coupling)
    own = [b.rotation for b in coordinates.blocks if b.index[0, 0] in layout.local_index[0]]
    local_roots = linalg.block_diag(*own) @ local_roots
    return Covariance(factor=factor, local_index=layout.local_index, local_roots=local_roots)


def covariance_root(hessian: Floats, ridge: float = 0.0, kept: Bools | bool = True) -> Floats:
    """Return a square root of the inverse of a Hessian, along the `kept` axes, flattest first.

    Where the criterion is flat, rounding decides the curvature's sign, so only its size is used.
    """
    hessian = hessian + ridge * np.eye(len(hessian))
    scale = np.sqrt(np.maximum(np.abs(hessian.diagonal()), 1e-13))
    values, vectors = np.linalg.eigh(hessian / np.outer(scale, scale))
    # Rounding can turn the eigenvectors, and so the draws. A symmetric root stays as it is.
    root = vectors * kept / np.sqrt(np.maximum(np.abs(values), 1e-6)) @ vectors.T
    return root / scale[:, None]


def unit_rows(root: Floats) -> Floats:
    """Turn a root of a covariance into one of its correlations."""
    return root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)


def unsettled(hessian: Floats, among: Bools) -> Bools:
    """Mark those `among` the hyperparameters that are as good as at a limit, or have none."""
    if not among.any():
        return among
    return among & (np.linalg.norm(covariance_root(hessian), axis=1) > NEAR_LIMIT)


def jointly_drawn(spec: Specification) -> Bools:
    """Mark the family's parameters, but for a scale whose draws are Student's own.

    Censoring ties a scale to the coefficients, which matters if the mean depends on both.
    """
    family, keys = spec.family, set(spec.family_keys)
    if spec.response.status is None or not family.transformed:
        keys.discard(family.dispersion or "")
    return np.array([parameter.key in keys for parameter in spec.parameters], bool)


def smoothing_error(
    model: LatentModel,
    state: Differentiated,
    system: System,
    factor: Factorisation,
    inflation: float,
) -> SmoothingError:
    """Correct the covariance ``inflation * factor^-1``, where `factor` is of ``system + Q``."""
    hessian, movement = state.hessian, state.movement
    layout, components = model.layout, model.components
    curvatures, axes = np.linalg.eigh(hessian)
    # The likelihood may tie the coefficients to the family's parameters as tightly as it likes,
    # as it does a steep slope to the cutpoints, and that is no ridge while it settles them.
    tied = jointly_drawn(model.spec)
    moves = (movement * (~tied | unsettled(hessian, tied))) @ axes
    gains = (moves * (system @ moves)).sum(axis=0) / inflation
    ridges = gains > RIDGE_DF * np.maximum(np.abs(curvatures), 1e-4)
    confounded = np.compress((np.abs(axes[:, ridges]) > 0.02).any(axis=1), model.keys)
    if not model.spec.like_mgcv:
        flat = np.abs(curvatures) < NEAR_LIMIT**-2
        flat &= ~ridges & (smoothing_parameters(model.spec) @ axes**2 > 0.9)
        added = gains / np.maximum(np.abs(curvatures), 1e-13)
        cut = flat * (1 - np.sqrt(FLAT_DF / np.maximum(added, FLAT_DF)))
        movement = movement - (movement @ axes * cut) @ axes.T
    shifts = movement @ covariance_root(hessian, kept=~ridges)
    extra_df = float((shifts * (system @ shifts)).sum()) / inflation

    directions = _weight_directions(model, state)
    counted, stratified = directions.copy(), has_strata(model.spec)
    if stratified:
        for block, part in components.terms:
            counted[part.weights] *= block.term.grouping is None
        scale_is_tied = model.spec.family.dispersion in np.compress(tied, model.keys).tolist()
        if not smoothing_parameters(model.spec).any() and not scale_is_tied:
            shifts[layout.ungrouped] = 0.0
    root, local_roots = factor.root, factor.local_roots
    # A triangular factor would make the intervals depend on the order of a response's categories.
    unordered = np.zeros(1, np.int64) if model.spec.family.contrasts else None
    if layout.border:
        # The Cholesky factor meant is that of the users' coefficients, in their order.
        plain = in_user_units(layout, root, local_roots).factor[layout.order[: layout.border]]
        upper, reflectors, *_ = lapack.dgerqf(plain / np.abs(plain).max(axis=1, keepdims=True))
        turn = lapack.dorgrq(upper, reflectors)[0]
        root = root @ turn.T * np.copysign(1.0, upper.diagonal())
        congruences = components.congruences(root)
        spread, gained = _factor_spread(congruences, directions, state.weights, unordered)
        if (
            blocks := _blocks(layout) if unordered is None else unordered
        ).max() < layout.border - 1 or stratified:
            spread, _ = _factor_spread(congruences, counted, state.weights, blocks)
        root, extra_df = root @ spread, extra_df + gained
    if layout.subjects:
        own = components.locals.any(axis=(1, 2))
        congruences = local_roots.mT @ components.locals[own, None] @ local_roots
        spread, gained = _factor_spread(congruences, directions[own], state.weights[own], unordered)
        extra_df += gained
        if not stratified:
            local_roots = local_roots @ spread
    weights = state.weights
    if isinstance(factor, CoupledFactor):
        extra_df += _coupled_spread(factor, directions)[1]
        weights = weights / _coupled_spread(factor, counted)[0]
    scale = np.sqrt(inflation)
    return SmoothingError(
        root * scale, shifts, local_roots * scale, weights, extra_df, tuple(map(str, confounded))
    )


def _coupled_spread(factor: CoupledFactor, directions: Floats) -> tuple[Floats, float]:
    """Do as `_factor_spread` outside the border, as if a term's levels were all shrunk alike.

    That widens only effects that are shrunk to little, so their weights are divided instead.
    """
    rest, gained, widths = factor.rest, 0.0, np.ones(len(directions))
    for part in rest.algebra.parts:
        own = np.isin(rest.algebra.own, np.r_[part.weights])
        weights, second = rest.weights[own], rest.second[np.ix_(own, own)]
        # One of a term's SDs can vanish while another does not. Correlated effects move as one.
        sets, sizes = np.ones((1, len(weights))), np.array([part.index.size])
        if part.diagonal:
            sets = np.eye(len(weights))
            sizes = len(part.index) * np.count_nonzero(part.matrices, axis=(1, 2))
        shrunk = sets @ (weights * (second @ weights)) / (sets @ (weights * rest.first[own]))
        moves = directions[part.weights]
        spread = np.maximum(sets @ np.vecdot(moves, second @ moves), 0.0) / 4
        gained += float(spread @ np.maximum(1 - shrunk, 0.0))
        widths[part.weights] += spread / sizes @ sets
    return widths, gained


def _blocks(layout: Arrangement) -> Ints:
    """Number the border's coefficients, with one number for all those of a random effect.

    A triangular factor would make the intervals depend on how the subjects' labels sort.
    """
    design = layout.spec.design
    firsts = np.arange(design.size)
    for term, where in zip(design.terms, design.slices, strict=True):
        if term.grouping is not None:
            firsts[where] = where.start
    return np.unique(firsts[layout.order[: layout.border]], return_inverse=True)[1]


def _weight_directions(model: LatentModel, state: Differentiated) -> Floats:
    """Return independent changes of the weights that make up their uncertainty.

    A smoothing parameter is the dispersion over ``tau**2``, and the dispersion is held still.
    """
    family, keys = model.spec.family, model.keys
    taus = np.array([parameter.name == "tau" for parameter in model.spec.parameters], bool)
    to_z = np.diag(np.where(taus, -0.5, 1.0))
    held_still = to_z.copy()
    if family.dispersion in keys:
        j = keys.index(family.dispersion)
        parameter = model.spec.parameters[j]
        scales = [family.to_scale(parameter.constrain(state.z[j] + h)) for h in (0.0, 1e-3)]
        to_z[j, j] = 1e-3 / np.log(scales[1] / scales[0])
        to_z[taus, j] = 0.5
    slopes = state.weight_slopes.copy()
    for block, part in model.components.terms:
        own = part.weights
        slopes[own] = block.prior.steady_slopes(state.weights[own], slopes[own])
    return slopes @ held_still @ covariance_root(to_z.T @ state.hessian @ to_z, STEADYING)


def _factor_spread(
    congruences: Floats, directions: Floats, weights: Floats, blocks: Ints | None = None
) -> tuple[Floats, float]:
    """Return what widens an upper-triangular root ``U``, and the degrees of freedom it adds.

    `congruences` holds ``U' S U`` for each component. A change ``N`` of ``U' Q U`` changes
    ``U`` by ``-U`` times the upper half of ``N``. Within each of `blocks` the change is symmetric.
    """
    size = congruences.shape[-1]
    places = np.arange(size) if blocks is None else blocks
    upper_half = (1 + np.sign(places - places[:, None])) / 2
    flat = congruences.reshape(len(congruences), math.prod(shape := congruences.shape[1:]))
    halves = (directions.T @ flat).reshape(directions.shape[1], *shape) * upper_half
    spread = (halves @ halves.mT).sum(axis=0)
    information = np.eye(size) - (weights @ flat).reshape(shape)
    return np.linalg.cholesky(np.eye(size) + spread), float((spread * information).sum())
