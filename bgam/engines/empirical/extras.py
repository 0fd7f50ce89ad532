"""The uncertainty of the family's own parameters, such as cutpoints, and what moves with them.

The criterion's Hessian gives it where a parameter is well inside its range. At or near a limit,
as when there are no extra zeros, the curvature vanishes, and the criterion's profile stands in.
"""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Floats
from bgam.engines.empirical.uncertainty import covariance_root, jointly_drawn, unsettled
from bgam.latent.criterion import Criterion
from bgam.latent.model import Differentiated, State
from bgam.latent.search import descend
from bgam.posterior import Extra
from bgam.specification import Specification

NORMAL_LIMIT = 1.959964


@dataclass(frozen=True, eq=False)
class Extras:
    """How the family's parameters vary.

    Attributes
    ----------
    state
        The fit with the parameters that are near a limit held still.
    shifts
        For each of those, a column: the coefficients' change, in layout order, for an SD of it.
    limits
        For each of those, the end of its 95% interval that is away from the limit.
    drawn
        Their loadings go with the columns of `shifts`, then of ``covariance_root(state.hessian)``.
    """

    state: Differentiated
    shifts: Floats
    limits: dict[str, float]
    drawn: tuple[Extra, ...]

    def given_smoothness(self, spec: Specification) -> Floats:
        """Return the columns that they add to the root of the conditional covariance."""
        own = jointly_drawn(spec)
        root = covariance_root(self.state.hessian[np.ix_(own, own)])
        return np.hstack([self.shifts, self.state.movement[:, own] @ root])


def extras_of(criterion: Criterion, state: Differentiated, sound: bool) -> Extras | None:
    """Describe the family's parameters; None if it has none, or one near a limit has no profile.

    Only a `sound` fit is profiled.
    """
    spec = criterion.spec
    own = jointly_drawn(spec)
    if not own.any():
        return None
    weak = unsettled(state.hessian, own)
    extras = {
        int(j): Extra(
            parameter=spec.parameters[j],
            from_above=bool(spec.parameters[j].key in spec.family.limiting and state.z[j] > 1),
        )
        for j in np.flatnonzero(own)
    }
    shifts = np.zeros((len(state.mode.delta), weak.sum()))
    loadings, limits = np.zeros((len(own), weak.sum())), {}
    # Each is profiled with the earlier ones held, so that the columns are independent.
    profiled = copy(criterion)
    profiled.held = criterion.held | ~criterion.model.familial
    for column, j in enumerate(np.flatnonzero(weak).tolist()):
        profiled.held[j] = True
        if not sound or (end := _interval_end(profiled, state, j, extras[j])) is None:
            return None
        # A profile that levels off lower gives no limit, so the Hessian's vast interval stands.
        if end.value - state.value > (0.9 * NORMAL_LIMIT) ** 2 / 2:
            limits[spec.parameters[j].key] = end.hyper[spec.parameters[j].key]
        shifts[:, column] = (end.mode.delta - state.mode.delta) / NORMAL_LIMIT
        for i, extra in extras.items():
            change = extra.distance(end.z[i]) - extra.distance(state.z[i])
            loadings[i, column] = change / NORMAL_LIMIT
    held = replace(
        state,
        hessian=np.where(weak | weak[:, None], np.eye(len(weak)), state.hessian),
        movement=state.movement * ~weak,
        weight_slopes=state.weight_slopes * ~weak,
    )
    root = covariance_root(held.hessian) * ~weak[:, None]
    drawn = []
    for j, extra in extras.items():
        slope = (extra.distance(state.z[j] + 1e-6) - extra.distance(state.z[j] - 1e-6)) / 2e-6
        if (loading := np.concatenate([loadings[j], slope * root[j]])).any():
            drawn.append(replace(extra, loading=loading))
    return Extras(held, shifts, limits, tuple(drawn))


def _interval_end(
    criterion: Criterion, state: Differentiated, j: int, extra: Extra
) -> State | None:
    """Move a parameter away from its limit until the criterion has risen as at a 95% limit.

    Where it never rises so far, return the furthest point that was tried.
    """
    centre = float(extra.distance(state.z[j]))
    step, short, long, found = max(centre, 0.05), 0.0, np.inf, None
    for _ in range(12):
        z, ratio = state.z.copy(), np.inf
        z[j] = extra.unconstrained(centre + step)
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            trial = criterion.at(z, state)
            if not criterion.held.all():
                trial, _ = descend(criterion, criterion.differentiate(trial), z, 1e-2)
            ratio = np.sqrt(2 * max(trial.value - state.value, 0.0)) / NORMAL_LIMIT
            found = trial if ratio < 1.03 else found
        if abs(ratio - 1) < 0.03 or (ratio < 1 and step > 5 * max(centre, 1.0)):
            break
        short, long = (step, long) if ratio < 1 else (short, step)
        # The rise is between linear and quadratic in the step.
        step /= float(np.clip(ratio**1.3, 0.25, 30.0))
        if not short < step < long:
            step = (short + long) / 2
    return found
