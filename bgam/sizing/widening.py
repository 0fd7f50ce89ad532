"""Widen the default priors that the data would otherwise have to fight.

On a link without units, or under censoring, the response does not show how large the effects are.
Heavy tails would let them through, but would also let a separated effect run off. So the priors
keep their shapes, and a scale is raised until the posterior's mode is an ordinary value under it.
That ends under separation too, where the mode grows far more slowly than the scale.
"""

from dataclasses import replace

import numpy as np

from bgam.engines.nuts.anchor import find_mode
from bgam.errors import BgamError
from bgam.priors import Parameter, Prior
from bgam.specification import Specification
from bgam.threads import one_blas_thread

# The mode may lie this many prior SDs from the centre. The likelihood of a steep effect falls off
# slowly above it, and a prior that pulls about this hard offsets that, as Jeffreys's does.
FARTHEST = 1.25
# An SD or a distance is ordinary up to this quantile of its prior.
ORDINARY = 0.86
MOST_ROUNDS = 20
# Censored rows fit any mean that is far enough out, and under a wide prior that region outweighs a
# few exact rows. So there the unpenalised coefficients' SD starts at this many prior scales.
CENSORED_SD = 2.5
# A fall in the log-likelihood that is more than the search's own error.
FALL = 0.01


def widened(spec: Specification) -> Specification:
    """Return the model with the priors that NUTS, PyMC and the prior's draws share."""
    if spec.normal_response is not None or spec.scaled_errors:
        return spec  # No effect can be much larger than the response itself.
    names = ("tau", *spec.family.distances)
    sizes = {p.key for p in spec.parameters if p.name in names} - spec.chosen_keys
    sizes -= {p.key for prior in spec.term_priors if prior.bends for p in prior.term.penalties}
    free = [name for name in spec.design.predictors if name not in spec.unpenalised_sds]
    censored = spec.response.status is not None
    if censored and "mu" in free:
        start = {"mu": CENSORED_SD * spec.prior_scale}
        spec = replace(spec, unpenalised_sds={**spec.unpenalised_sds, **start})
    first = sound = spec
    to_beat = -np.inf
    for _ in range(MOST_ROUNDS):
        try:
            with one_blas_thread():
                model, state, _ = find_mode(spec.without_shapes())
        except BgamError:
            break  # If even the first round fails, the sampler will say why.
        if state.mode.loglik < to_beat - FALL:
            # The mean only follows its prior outwards, while the spread grows to cover the few
            # exact rows. The data did not ask for that, so start again and hold that prior.
            free.remove("mu")
            spec, sound, to_beat = first, first, -np.inf
            continue
        sound, delta = spec, state.mode.delta[model.layout.place]
        distances = {name: model.coordinates.distance(name, delta) for name in free}
        wider = {
            name: spec.unpenalised_sd(name) * _rounded_up(distance / FARTHEST)
            for name, distance in distances.items()
            if distance > FARTHEST
        }
        to_beat = state.mode.loglik if censored and "mu" in wider else -np.inf
        # These wait their turn, or a curve would make up for a line that is held back.
        parameters = tuple(
            _admitting(p, state.hyper[p.key]) if p.key in sizes and not wider else p
            for p in spec.parameters
        )
        if not wider and parameters == spec.parameters:
            break
        spec = replace(
            spec, parameters=parameters, unpenalised_sds={**spec.unpenalised_sds, **wider}
        )
    return sound


def _rounded_up(ratio: float) -> float:
    """Round to a power of root 2, so that the prior does not depend on where a search stopped."""
    return float(2 ** (np.ceil(2 * np.log2(ratio)) / 2))


def _admitting(parameter: Parameter, value: float) -> Parameter:
    """Stretch a half-t or lognormal prior to have about `value` as its median, if that is large."""
    if value <= parameter.quantile(ORDINARY):
        return parameter
    prior, factor = parameter.prior, _rounded_up(value / parameter.quantile(0.5))
    given = prior.parameters
    if prior.name == "LogNormal":
        stretched = Prior(prior.name, mu=given["mu"] + np.log(factor), sigma=given["sigma"])
    else:
        stretched = Prior(prior.name, nu=given["nu"], sigma=given["sigma"] * factor)
    return replace(parameter, prior=stretched)
