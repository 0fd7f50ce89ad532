"""The criterion of empirical Bayes along one smoothing parameter."""

from contextlib import suppress

import numpy as np

from bgam.arrays import Floats
from bgam.engines.empirical.fitting import check_method
from bgam.engines.empirical.integration import criterion_at
from bgam.engines.spread import SigmaTerms
from bgam.errors import unknown
from bgam.latent.criterion import Criterion
from bgam.latent.model import State
from bgam.latent.search import descend
from bgam.posterior import Posterior
from bgam.specification import Specification


def profile(spec: Specification, posterior: Posterior, label: str) -> tuple[Floats, Floats]:
    """Return the fit's criterion along one ``tau``, with the other smoothness held still.

    The family's parameters are estimated afresh at each point. A fit by NUTS gets
    the REML criterion about its posterior medians.
    """
    method = posterior.method if posterior.maximised or posterior.by_prediction_error else "reml"
    check_method(spec, method, False)
    spec, key = spec.without_priors(), f"tau[{label}]"
    if (parameter := next((p for p in spec.parameters if p.key == key), None)) is None:
        raise unknown("penalty", label, [p.label for p in spec.parameters if p.name == "tau"])
    own, usual = np.log([posterior.typical()[key], parameter.start])
    grid = np.linspace(min(max(own, usual - 5), usual) - 4, max(own, usual) + 3, 61)
    if not spec.scaled_errors:
        criterion, state = criterion_at(spec, method, posterior.typical())
        z = criterion.model.unconstrain(posterior.typical())
        return np.exp(grid), _along(criterion, state, z, key, grid)
    found, _ = SigmaTerms(spec).settle(method)
    base = found.volume(found.logs)
    if key in found.criterion.model.keys:
        return np.exp(grid), base + _along(found.criterion, None, found.state.z.copy(), key, grid)
    this = np.array([p.key == key for p in found.spread.smoothness])
    scores = np.array([found.score(np.where(this, z, found.logs)) for z in grid])
    return np.exp(grid), base + found.state.value + scores - found.score(found.logs)


def _along(criterion: Criterion, state: State | None, z: Floats, key: str, grid: Floats) -> Floats:
    j = criterion.model.keys.index(key)
    scores = np.full(len(grid), np.nan)
    criterion.held |= ~criterion.model.familial
    for i, z[j] in enumerate(grid):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            state = criterion.at(z.copy(), state)
            if not criterion.held.all():
                state, _ = descend(criterion, criterion.differentiate(state), z, 1e-3)
                z = state.z.copy()
            scores[i] = criterion.score(state)
    return scores
