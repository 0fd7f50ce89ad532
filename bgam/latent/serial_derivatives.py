"""A criterion's derivatives in the parameters of a correlation structure.

They change the whitened data, so the formulas for the other hyperparameters do not reach them.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.latent.model import Differentiated, LatentModel, State

# Steps for central differences of the criterion, and for forward ones of its exact gradient.
DIFFERENCE, NUDGE = 1e-3, 1e-6
# Up to this many parameters, differences of the criterion are the quicker way.
FEW = 6

type Evaluate = Callable[[Floats, State], State]
type Analytic = Callable[[State], Differentiated]


def are_many(model: LatentModel) -> bool:
    """Tell whether there are too many parameters for differences, or they include sigma's."""
    series = model.spec.series
    return bool(model.serial.sum() > FEW) or (series is not None and series.unscaled is not series)


def complete(
    model: LatentModel, state: State, at: Evaluate, analytic: Analytic, hurried: bool
) -> Differentiated:
    """Add these derivatives to the `analytic` ones. `at` evaluates the criterion nearby."""
    if model.spec.series is None:
        return analytic(state)
    own, found = np.flatnonzero(model.serial), analytic(state)
    if are_many(model):
        return _on_average(model, own, found) if hurried else _by_gradients(model, own, found, at)
    return _by_differences(own, found, at, analytic) if len(own) else found


def _by_differences(
    own: Ints, state: Differentiated, at: Evaluate, analytic: Analytic
) -> Differentiated:
    """Evaluate the criterion about once for each pair of the parameters."""
    gradient, hessian, movement = map(np.copy, (state.gradient, state.hessian, state.movement))
    steps = DIFFERENCE * np.eye(len(state.z))
    ahead, curvature = {}, {}
    for j in own:
        sides = (at(state.z + h, state) for h in (steps[j], -steps[j]))
        up, down = map(analytic, sides)
        hessian[j] = hessian[:, j] = (up.gradient - down.gradient) / (2 * DIFFERENCE)
        movement[:, j] = (up.mode.delta - down.mode.delta) / (2 * DIFFERENCE)
        gradient[j] = (up.value - down.value) / (2 * DIFFERENCE)
        ahead[j], curvature[j] = up.value, up.value + down.value - 2 * state.value
    for j in own:
        hessian[j, j] = curvature[j] / DIFFERENCE**2
    for j, k in combinations(own, 2):
        corner = at(state.z + steps[j] + steps[k], state).value
        mixed = corner - ahead[j] - ahead[k] + state.value
        hessian[j, k] = hessian[k, j] = mixed / DIFFERENCE**2
    return replace(state, gradient=gradient, hessian=hessian, movement=movement)


def _by_gradients(
    model: LatentModel, own: Ints, state: Differentiated, at: Evaluate
) -> Differentiated:
    """Evaluate the exact gradient once for each hyperparameter."""
    gradient, hessian, movement = map(np.copy, (state.gradient, state.hessian, state.movement))
    points = state.z + NUDGE * np.eye(len(state.z) + 1, len(state.z))
    slopes = []
    for j, z in enumerate(points):
        near = at(z, state)
        slopes.append(_natural_slopes(model, near))
        if j in own:
            movement[:, j] = (near.mode.delta - state.mode.delta) / NUDGE

    exact = np.array(model.serial_chain(*points[:, own].T, *np.transpose(slopes)))
    gradient[own] += exact[:, -1]
    rows = (exact[:, :-1] - exact[:, -1:]) / NUDGE
    rows[:, own] = (rows[:, own] + rows[:, own].T) / 2
    hessian[own] += rows
    hessian[:, own] = hessian[own].T
    return replace(state, gradient=gradient, hessian=hessian, movement=movement)


def _on_average(model: LatentModel, own: Ints, state: Differentiated) -> Differentiated:
    """Add the exact gradient, and the average of the observed and the expected information.

    That is a cross-product of one vector for each parameter, ``dV V^-1 residuals`` (Gilmour,
    Thompson and Cullis 1995, Biometrics 51, 1440-1450).
    """
    spec, layout, series = model.spec, model.layout, model.spec.series
    assert series is not None
    gradient, hessian, movement = map(np.copy, (state.gradient, state.hessian, state.movement))
    gradient[own] += np.array(model.serial_chain(*state.z[own], *_natural_slopes(model, state)))

    scale = np.sqrt(spec.response.weights) / state.hyper["sigma"]
    errors = (spec.normal_response - layout.predict(state.mode.delta)[0]) * scale
    root = series.factor(state.hyper)
    solved = root.solve(errors)
    # The first is the errors again, with the rounding that the others have.
    points = state.z[:, None] + NUDGE * np.eye(len(state.z), len(state.z) + 1, 1)[:, [0, *own + 1]]
    roots = series.factors(
        {p.key: p.constrain(z) for p, z in zip(spec.parameters, points, strict=True)}
        | spec.fixed_draws(points.shape[1])
    )
    moved = np.array([near.times(near.times(solved, transpose=True)) for near in roots])
    variates = (moved[1:] - moved[0]) / NUDGE
    weighted = root.solve(variates.T).T
    forces = np.array([layout.project([row * scale]) for row in weighted])
    movement[:, own] = -state.mode.factor.solve(forces.T)
    rows = forces @ movement / 2
    rows[:, own] += weighted @ variates.T / 2
    rows += np.outer(weighted @ errors, np.equal(model.keys, "sigma"))
    hessian[own] += rows
    hessian[:, own] = hessian[own].T
    return replace(state, gradient=gradient, hessian=hessian, movement=movement)


def _natural_slopes(model: LatentModel, state: State) -> Floats:
    """Return the gradient in the structure's natural parameters.

    The residuals give the likelihood's part. That of ``log|H|`` is a like sum over the columns
    of the design times a root of ``H^-1``, without ``log|R|``.
    """
    spec, layout = model.spec, model.layout
    assert spec.series is not None
    root, local_roots = state.factor.root, state.factor.local_roots
    residuals = spec.normal_response - layout.predict(state.mode.delta)[0]
    # Each series lies within one subject, so the subjects' own columns can overlie each other.
    spread = np.vstack([roots[0] for _, roots in layout.row_roots(root, local_roots)])
    scale = np.sqrt(spec.response.weights) / state.hyper["sigma"]
    vectors = np.vstack([np.zeros(len(scale)), residuals, spread.T]) * scale
    natural = np.array(spec.series.natural(state.hyper), float)
    empty, fitted, *others = spec.series.slopes(natural, vectors)[0]
    return len(others) * empty - fitted - sum(others)
