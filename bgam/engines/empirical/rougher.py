"""Widen a covariance for the rougher curves that the data cannot rule out.

An expansion about the estimate of ``tau`` sees nothing when that is near zero, and never sees a
second optimum. So each smooth's ``tau`` in turn runs over its whole range, weighted by the
criterion and its default prior. That gives the mean squared error of the curve's coefficients, and
wherever their covariance is less, it is raised to it.
"""

import numpy as np
from scipy import linalg, special

from bgam.arrays import Bools, Floats
from bgam.latent.criterion import Criterion
from bgam.latent.factorisation import Factorisation, System
from bgam.latent.model import Differentiated, LatentModel, State
from bgam.latent.precision import Component
from bgam.latent.search import SHIFTS, Line
from bgam.priors import Parameter

# Rounding erases what the data say of a curve whose penalty is so many times its information.
STIFFEST = 1e3
# A variance may fall short by this share, which saves most of the columns.
SHORTFALL = 0.03
# The search has found the criterion's minimum. A line that falls further below it than this has
# been misled by working weights that are near zero, or negative.
MISLED = 3.0
# A map's tau is tried at so many values, up to so many SDs past its estimate, unless its logarithm
# has a smaller SD than this.
TRIED, FURTHEST, SETTLED = 12, 6.0, 0.2


def rougher_columns(
    criterion: Criterion, state: State, system: System, factor: Factorisation, root: Floats
) -> list[Floats]:
    """Return the columns to add to a covariance's `root`, where `factor` is of ``system + Q``."""
    components = criterion.model.components
    keys = np.full(components.count, "", object)
    for block, part in components.terms:
        if block.diagonal and block.term.grouping is None:
            keys[part.weights] = [penalty.key for penalty in block.term.penalties]
    return [
        _columns(criterion, state, system, factor, root, parameter, keys == parameter.key)
        for parameter in criterion.spec.parameters
        if parameter.key in keys
    ]


def rougher_maps(
    model: LatentModel,
    state: Differentiated,
    system: System,
    factor: Factorisation,
    root: Floats,
    weights: Floats,
) -> tuple[list[Floats], Floats]:
    """Do the same for large maps: return columns, and new `weights` for their sparse covariance.

    Each takes the ``tau`` at which its regions' mean variance reaches their mean squared error.
    """
    columns, weights = [], weights.copy()
    for block, part in model.components.terms:
        if not part.field or (key := block.term.penalties[0].key) not in model.keys:
            continue
        j, tau = model.keys.index(key), state.hyper[key]
        parameter, spread = model.spec.parameters[j], abs(state.hessian[j, j]) ** -0.5
        if spread < SETTLED:
            continue
        most = min(tau * (1 + FURTHEST * spread), max(parameter.quantile(0.99), 2 * tau))
        taus, index = (np.arange(TRIED) + 0.5) * most / TRIED, part.index[:, 0]
        tried = (_map_at(model, state, system, part, each) for each in taus)
        values, variances, errors = np.transpose([found for _, found in tried])
        wanted = special.softmax(parameter.log_prior(taus) - values) @ (variances + errors)
        wanted -= np.mean(
            np.sum(root[index] ** 2, axis=1) - np.sum(factor.root[index] ** 2, axis=1)
        )
        rougher = np.sqrt(np.interp(wanted, variances, taus**2))
        if rougher**-2 < weights[part.weights.start]:
            weights[part.weights] = rougher**-2
            # The border's covariance is raised to what it is there.
            wider, p = _map_at(model, state, system, part, rougher)[0].root, model.layout.border
            covered = np.linalg.solve(wider[:p], factor.root[:p])
            lacking, axes = np.linalg.eigh(np.eye(p) - covered @ covered.T)
            short = lacking > SHORTFALL
            columns.append(wider @ axes[:, short] * np.sqrt(lacking[short]))
    return columns, weights


def _map_at(
    model: LatentModel, state: State, system: System, part: Component, tau: float
) -> tuple[Factorisation, tuple[float, float, float]]:
    """Move one map's ``tau``: give the criterion, and its mean variance and squared change."""
    weights, delta, index = state.weights.copy(), state.mode.delta, part.index[:, 0]
    weights[part.weights] = tau**-2
    factor = model.algebra.factorise(system, weights)
    pull = (weights - state.weights) @ model.components.products(delta)
    step, inner = factor.solve(pull), factor.inner
    assert inner is not None
    value = pull @ (delta - step) + factor.log_det - model.components.log_det(weights)[0]
    variances = inner.covariances(inner.pattern.diagonal[index - model.layout.border])
    variance = np.mean(variances + np.sum(factor.root[index] ** 2, axis=1))
    return factor, (float(value) / 2, variance, np.mean(step[index] ** 2))


def _columns(
    criterion: Criterion,
    state: State,
    system: System,
    factor: Factorisation,
    root: Floats,
    parameter: Parameter,
    own: Bools,
) -> Floats:
    model, weights, delta = criterion.model, state.weights, state.mode.delta
    penalty = weights[own] @ model.components.diagonals[own]
    information = system.diagonal()[penalty > 0] / penalty[penalty > 0]
    eased = float(np.clip(STIFFEST * information.max(), 1e-30, 1.0))
    if eased < 1:
        weights = np.where(own, eased * weights, weights)
        factor = model.algebra.factorise(system, weights)
        delta = delta + factor.solve((1 - eased) * penalty * delta)
    line = Line(criterion, own, weights, delta, factor)
    taus = state.hyper[parameter.key] / np.sqrt(eased) * np.exp(SHIFTS)
    least = np.interp(np.log(eased) / 2, SHIFTS, line.change) - MISLED
    change = _trusted(line.change, least)
    shares = special.softmax(parameter.log_prior(taus) + SHIFTS - change)

    (axes,) = line.axes
    errors = line.means - axes @ state.mode.delta[line.index]
    wanted = np.diag(shares @ line.variances) + (errors.T * shares) @ errors
    rows = axes @ root[line.index]
    covered, vectors = linalg.eigh(rows @ rows.T, wanted, check_finite=False)
    short = covered < 1 - SHORTFALL
    lacking = wanted @ vectors[:, short] * np.sqrt(1 - SHORTFALL - covered[short])
    # The other coefficients follow by their regression on these, which is the same for any tau.
    given = axes @ factor.root[line.index]
    return factor.root @ (given.T @ (lacking / line.variances[len(SHIFTS) // 2, :, None]))


def _trusted(change: Floats, least: float) -> Floats:
    """Rule out where a line is below `least`. If it falls there later, end it at a clear rise."""
    misled, rough = change < least, SHIFTS > 0
    if (misled & rough).any():
        misled |= np.logical_or.accumulate(rough & (misled | (change > least + 2 * MISLED)))
    return np.where(misled, np.inf, change)
