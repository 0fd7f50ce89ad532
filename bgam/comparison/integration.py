"""Integrate a likelihood over standard normal effects ``u``, for many units and draws at once.

Arrays have the axes draws, units, rows and, for loadings, effects. A linear predictor is
``eta + loadings @ u``. Effects that are Student's t are normal ones with a random scale, over which
`scale_mixture` integrates in turn.
"""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import product

import numpy as np
from scipy import special

from bgam.arrays import Floats, Ints

# Gauss-Hermite nodes along each effect, by the number of effects. More effects are sampled.
NODES = {1: 15, 2: 7, 3: 5}
SAMPLES = 128
NEWTON_STEPS = 40
HALVINGS = 30
# A squared scale that is far out, and the most nodes, which only a likelihood of zero exhausts.
WIDE, MOST_SCALES = 1e5, 200

type Density = Callable[[Mapping[str, Floats]], Floats]
"""Each row's log density, from the linear predictors."""


def normal_integral(residuals: Floats, loadings: Floats) -> Floats:
    """Return the log of the mean of ``exp(-|residuals - loadings @ u|**2 / 2)``."""
    precision = loadings.mT @ loadings + np.eye(loadings.shape[-1])
    mode = _solve(precision, _project(loadings, residuals))
    squares = np.square(residuals - _apply(loadings, mode)).sum(-1) + np.square(mode).sum(-1)
    single = loadings.shape[-1] == 1
    volume = np.log(precision[..., 0, 0]) if single else np.linalg.slogdet(precision)[1]
    return -(squares + volume) / 2


def scale_mixture(
    integral: Callable[[Ints, Floats], Floats], units: Ints, df: Floats, width: int, digits: float
) -> Floats:
    """Return the log mean likelihood where `width` effects are multivariate t, draws by `units`.

    `integral` takes some of the units and each draw's scale, and gives that for normal effects.
    The rule is the trapezoid's in the log of the squared scale, and goes up for as long as a unit
    has any mass left, which for an outlier is far beyond the prior's. Its relative error is about
    ``exp(-digits)``.
    """
    half, shape = df[:, None] / 2, (df[:, None] + width) / 2
    step = 2 * np.pi / np.sqrt(2 * shape * digits + (2 * digits / np.pi) ** 2)
    x = np.log(half / special.gammainccinv(shape, np.exp(-digits)))
    constant = half * np.log(half) - special.gammaln(half) + np.log(step)
    wide = integral(units, np.full(len(df), np.sqrt(WIDE)))
    total, active = np.full(wide.shape, -np.inf), np.arange(len(units))
    for _ in range(MOST_SCALES):
        own = integral(units[active], np.exp(x[:, 0] / 2))
        weight = constant - half * (x + np.exp(-x))
        total[:, active] = np.logaddexp(total[:, active], own + weight)
        # A normal density is at most a wider one times the ratio of their volumes.
        most = np.maximum(own, wide[:, active] + width / 2 * np.maximum(np.log(WIDE) - x, 0.0))
        left = (most + weight > total[:, active] - digits) | (x < 0)
        x, active = x + step, active[left.any(axis=0)]
        if not len(active):
            break
    return total


def adaptive_integral(
    density: Density,
    etas: Mapping[str, Floats],
    loadings: Mapping[str, Floats],
    scales: Mapping[str, float],
) -> Floats:
    """Return the log of the mean likelihood, from points placed about each integrand's mode.

    `loadings` has the predictors that the effects reach, and `scales` their typical sizes.
    """

    def moved(u: Floats) -> dict[str, Floats]:
        return {**etas, **{name: etas[name] + _apply(a, u) for name, a in loadings.items()}}

    def log_joint(u: Floats, at: Mapping[str, Floats] | None = None) -> Floats:
        total = _total(density(at or moved(u))) - _total(np.square(u)) / 2
        # Effects that give an impossible mean have no likelihood.
        return np.where(np.isnan(total), -np.inf, total)

    def derivatives(u: Floats) -> tuple[Floats, Floats]:
        at = moved(u)
        centre, gradient, precision = density(at), -u, np.eye(count)
        for name, a in loadings.items():
            h = 1e-4 * scales[name]
            up, down = density(at | {name: at[name] + h}), density(at | {name: at[name] - h})
            slope, bend = (up - down) / (2 * h), (2 * centre - up - down) / h**2
            usable = np.isfinite(bend)
            gradient = gradient + _project(a, np.where(usable, slope, 0.0))
            precision = precision + a.mT @ (a * np.where(usable & (bend > 0), bend, 0.0)[..., None])
        return gradient, precision

    *shape, _, count = next(iter(loadings.values())).shape
    mode = np.zeros((*shape, count))
    with np.errstate(all="ignore"):
        height = log_joint(mode)
        active = np.ones(shape, bool)
        for _ in range(NEWTON_STEPS):
            gradient, precision = derivatives(mode)
            step = _solve(precision, gradient)
            active &= (step * gradient).sum(-1) > 1e-3
            if not active.any():
                break
            pending = active.copy()
            for _ in range(HALVINGS):
                trial = log_joint(mode + step)
                better = pending & (trial > height)
                mode, height = mode + step * better[..., None], np.where(better, trial, height)
                pending &= ~better
                if not pending.any():
                    break
                step /= 2
            active &= ~pending
        lower = np.sqrt(precision) if count == 1 else np.linalg.cholesky(precision)
        spread = 1 / lower if count == 1 else np.linalg.inv(lower).mT
        total = np.full(shape, -np.inf)
        centres, reaches = moved(mode), {name: a @ spread for name, a in loadings.items()}
        for point, log_weight in zip(*_rule(count), strict=True):
            at = centres | {name: centres[name] + _dot(a, point) for name, a in reaches.items()}
            value = log_joint(mode + _dot(spread, point), at)
            total = np.logaddexp(total, value + point @ point / 2 + log_weight)
    return total - np.log(np.diagonal(lower, axis1=-2, axis2=-1)).sum(-1)


@cache
def _rule(count: int) -> tuple[Floats, Floats]:
    """Return points and log weights that average over `count` standard normals."""
    if count in NODES:
        nodes, weights = special.roots_hermitenorm(NODES[count])
        index = np.array(list(product(range(len(nodes)), repeat=count)))
        return nodes[index], np.log(weights / weights.sum())[index].sum(axis=1)
    half = np.random.default_rng(0).standard_normal((max(SAMPLES // 2, 2 * count), count))
    # With exact first and second moments, the rule's error comes from higher orders only.
    half = np.linalg.qr(half)[0] * np.sqrt(len(half))
    return np.vstack([half, -half]), np.full(2 * len(half), -np.log(2 * len(half)))


def _dot(values: Floats, vector: Floats) -> Floats:
    # One long product is many times quicker than NumPy's loops over a short last axis.
    return np.dot(values.reshape(-1, len(vector)), vector).reshape(values.shape[:-1])


def _total(values: Floats) -> Floats:
    return _dot(values, np.ones(values.shape[-1]))


def _apply(loadings: Floats, u: Floats) -> Floats:
    return np.einsum("...ij,...j->...i", loadings, u)


def _project(loadings: Floats, values: Floats) -> Floats:
    return np.einsum("...ij,...i->...j", loadings, values)


def _solve(matrices: Floats, vectors: Floats) -> Floats:
    if vectors.shape[-1] == 1:
        return vectors / matrices[..., 0]
    return np.linalg.solve(matrices, vectors[..., None])[..., 0]
