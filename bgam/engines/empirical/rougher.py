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
from bgam.latent.model import State
from bgam.latent.search import SHIFTS, Line
from bgam.priors import Parameter

# Rounding erases what the data say of a curve whose penalty is so many times its information.
STIFFEST = 1e3
# A variance may fall short by this share, which saves most of the columns.
SHORTFALL = 0.03
# The search has found the criterion's minimum. A line that falls further below it than this has
# been misled by working weights that are near zero, or negative.
MISLED = 3.0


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
    change = np.where(line.change < least, np.inf, line.change)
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
