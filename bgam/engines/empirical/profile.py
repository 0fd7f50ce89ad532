"""The criterion of empirical Bayes along one smoothing parameter."""

from contextlib import suppress

import numpy as np

from bgam.arrays import Floats
from bgam.engines.empirical.fitting import check_method
from bgam.engines.empirical.integration import criterion_at
from bgam.errors import unknown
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
    criterion, state = criterion_at(spec.without_priors(), method, posterior.typical())
    key = f"tau[{label}]"
    if key not in criterion.model.keys:
        raise unknown("penalty", label, [p.label for p in spec.parameters if p.name == "tau"])
    j = criterion.model.keys.index(key)
    z = criterion.model.unconstrain(posterior.typical())
    usual = np.log(criterion.spec.parameters[j].start)
    grid = np.linspace(min(max(z[j], usual - 5), usual) - 4, max(z[j], usual) + 3, 61)
    scores = np.full(len(grid), np.nan)
    criterion.held |= ~criterion.model.familial
    for i, z[j] in enumerate(grid):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            state = criterion.at(z.copy(), state)
            if not criterion.held.all():
                state, _ = descend(criterion, criterion.differentiate(state), z, 1e-3)
                z = state.z.copy()
            scores[i] = criterion.score(state)
    return np.exp(grid), scores
