"""How uncertain the standard errors are, where they rest on estimated variances.

Without random effects or correlated errors only the scale matters, and it has the residual degrees
of freedom. With them, the covariance is differentiated along the uncertainty of their parameters
(Satterthwaite 1946; Giesbrecht and Burns 1985). A smooth's ratio to the scale is held still, since
`bgam.engines.empirical.uncertainty` allows for that.
"""

import numpy as np
from scipy import linalg

from bgam.arrays import Bools, Floats
from bgam.covariance import SmallSample
from bgam.latent.criterion import Criterion
from bgam.latent.likelihood import NormalLikelihood
from bgam.latent.model import Differentiated, LatentModel, State
from bgam.latent.search import minimise
from bgam.specification import Specification

# The step of a difference, in standard errors.
STEP = 1e-5
# With less curvature a parameter is at its bound, as a variance of zero is, and counts as known.
AT_BOUND = 1e-6
# So is a correlation of random effects beyond this on its unconstrained scale, or 0.99997.
SINGULAR = 11.0
# With a smaller eigenvalue of the scaled Hessian, only a sum of parameters is identified.
RIDGE = 1e-4


def residual_df(spec: Specification, edf: float) -> float:
    """Return the rows less the edf. The floor keeps an interpolating fit's tests defined."""
    return max(float(spec.copies.sum()) - edf, 1.0)


def has_strata(spec: Specification) -> bool:
    """Tell whether the degrees of freedom allow for other variances beside the scale."""
    grouped = any(term.grouping is not None for term in spec.design.terms)
    return (
        spec.family.dispersion in (*spec.family_keys, *spec.fixed)
        and (grouped or spec.series is not None)
        and not smoothing_parameters(spec).all()
        and not spec.like_mgcv
    )


def smoothing_parameters(spec: Specification) -> Bools:
    """Mark the hyperparameters that belong to smooths and not to random effects."""
    keys = {p.key for term in spec.design.terms if term.grouping is None for p in term.penalties}
    return np.array([parameter.key in keys for parameter in spec.parameters], bool)


def small_sample(
    criterion: Criterion, state: Differentiated, root: Floats, edf: float
) -> SmallSample | None:
    """Describe a fit whose covariance has the factor `root`, in layout order.

    A family whose scale is known needs no such description, nor does a held scale on its own.
    """
    spec = criterion.spec
    family, key = spec.family, spec.family.dispersion
    if key is None or not (key in spec.family_keys or has_strata(spec)):
        return None
    power = {key: float(np.log2(family.from_scale(4.0) / family.from_scale(1.0)))}
    power = {} if spec.known_scale else power
    if not has_strata(spec):
        return SmallSample(
            scale=np.sqrt([2 / residual_df(spec, edf)]),
            axes=np.empty((root.shape[1], 0)),
            excess=np.empty((1, 0, 0)),
            powers=power,
        )
    axes, triangle = _triangular(root[criterion.model.layout.ungrouped])
    if criterion.method == "gcv":
        # GCV says nothing of how well the variances are known, so REML's answer stands in.
        criterion = Criterion(spec, "reml")
        state, _ = minimise(criterion)
        triangle = _triangular(_fixed_root(criterion.model, state, state.z)[0])[1]

    def whitened(z: Floats) -> tuple[Floats, float]:
        rows, log_scale = _fixed_root(criterion.model, state, z)
        rows = linalg.solve_triangular(triangle, rows, lower=True)
        return rows @ rows.T, log_scale

    state, held = _off_singular(criterion, state)
    directions = _directions(criterion, state, held)
    base, log_scale = whitened(state.z)
    scale, excess = np.empty(len(directions)), np.empty((len(directions), *base.shape))
    for k, direction in enumerate(directions):
        moved, moved_scale = whitened(state.z + STEP * direction)
        scale[k], excess[k] = (moved_scale - log_scale) / STEP, (moved - base) / STEP
    # In a balanced design these eigenvectors separate the strata of the analysis of variance.
    blend = np.tensordot(np.sqrt(2.0 + 3.1 * np.arange(len(scale))), excess, axes=1)
    turn = np.linalg.eigh(blend)[1]
    effects = {
        penalty.key: (2 * along, len(term.grouping.levels) - 1.0)
        for term in spec.design.terms
        if term.grouping is not None
        for penalty in term.penalties
        if penalty.key in criterion.model.keys
        if (along := directions[:, criterion.model.keys.index(penalty.key)]).any()
    }
    return SmallSample(
        scale=scale, axes=axes @ turn, excess=turn.T @ excess @ turn, powers=power, effects=effects
    )


def _triangular(rows: Floats) -> tuple[Floats, Floats]:
    """Write a matrix as ``triangle @ axes.T``, with orthonormal axes and a positive diagonal."""
    axes, upper = np.linalg.qr(rows.T)
    signs = np.where(upper.diagonal() < 0, -1.0, 1.0)
    return axes * signs, upper.T * signs


def _off_singular(criterion: Criterion, state: Differentiated) -> tuple[Differentiated, Bools]:
    """Step back from correlations of 1, where rounding spoils the Hessian, and mark them."""
    correlations = np.isin(criterion.model.keys, list(criterion.spec.joint_keys))
    held = correlations & (np.abs(state.z) > SINGULAR)
    if held.any():
        z = np.where(held, np.sign(state.z) * SINGULAR, state.z)
        state = criterion.differentiate(criterion.at(z, state))
    return state, held


def _directions(criterion: Criterion, state: Differentiated, held: Bools) -> Floats:
    """Return, as rows, independent changes of the hyperparameters that make up their errors."""
    free = (state.hessian.diagonal() > AT_BOUND) & ~held
    size = np.sqrt(state.hessian.diagonal()[free])
    values, vectors = np.linalg.eigh(state.hessian[np.ix_(free, free)] / np.outer(size, size))
    kept = values > RIDGE
    root = np.zeros((len(free), kept.sum()))
    root[free] = vectors[:, kept] / np.sqrt(values[kept]) / size[:, None]
    own = free & ~smoothing_parameters(criterion.spec)
    upper = np.linalg.qr(root[own].T, mode="r")
    directions = np.zeros((len(upper), len(free)))
    directions[:, own] = upper
    return directions


def _fixed_root(model: LatentModel, state: State, z: Floats) -> tuple[Floats, float]:
    """Return a root of the ungrouped coefficients' covariance at `z`, and the log of the scale.

    The covariance is divided by the scale's ratio to its estimate.
    """
    spec, likelihood, key = model.spec, model.likelihood, model.spec.family.dispersion
    assert key is not None
    hyper, weights, _ = model.constrain(z)
    fitted, scale = (spec.family.to_scale(h[key]) for h in (state.hyper, hyper))
    weights = weights * scale / fitted
    for block, part in model.components.terms:
        if block.term.grouping is None:
            weights[part.weights] = state.weights[part.weights]
    system = state.mode.system
    if spec.series is not None and z is not state.z:
        assert isinstance(likelihood, NormalLikelihood)
        system = likelihood.cross_products(hyper).system.scaled(1 / fitted)
    root = model.algebra.factorise(system, weights).root
    return root[model.layout.ungrouped], float(np.log(scale))
