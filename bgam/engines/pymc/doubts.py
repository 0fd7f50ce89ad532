"""Which terms' priors may have been replaced, where only the draws are left to go by."""

import json

import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import graph_replace

from bgam.engines.names import REPLACED, SAMPLE_DIMS, variable_name
from bgam.engines.pymc.definition import free_draws, to_pymc
from bgam.posterior import SampledPosterior
from bgam.specification import Specification

# The density is compared at this many draws.
COMPARED = 5


def doubted(spec: Specification, draws: xr.Dataset, run: SampledPosterior) -> set[str]:
    """Name them.

    bgam's own sampler says. Otherwise effects of the user's own show as a further variable of a
    term's size, and a potential only as a log density that is not the formula's. Any extension
    changes that too, so it counts only against random effects, on whose prior a mean depends.
    """
    if REPLACED in draws.attrs or not spec.term_priors:
        return set(json.loads(draws.attrs.get(REPLACED, "[]")))
    model, found = to_pymc(spec), set[str]()
    added = {draws[name].size // run.size for name in draws if name not in model.named_vars}
    grouped = {prior.term.label for prior in spec.term_priors if prior.term.grouping}
    if "lp" in run.stats and (grouped or added):
        if _is_density_of(model, spec, draws, run):
            return found
        found = grouped
    for prior in spec.term_priors:
        levels, rank = prior.term.size // prior.term.width, prior.simplified[1].shape[1]
        unseen = levels > 1 and variable_name("z", prior.term.label) not in draws
        if unseen or added & {levels, levels * rank} - {1}:
            found.add(prior.term.label)
    return found


def _is_density_of(
    model: pm.Model, spec: Specification, draws: xr.Dataset, run: SampledPosterior
) -> bool:
    """Tell whether the sampler's ``lp`` is a model's, but for a constant and perhaps its sign."""
    some = np.linspace(0, run.size - 1, COMPARED).astype(int)
    few = run.thinned(some)
    values = free_draws(spec, few.hyper, few.beta)
    for name in (rv.name for rv in model.free_RVs if rv.name in draws):
        stored = draws[name].transpose(*SAMPLE_DIMS, ...).values
        values[name] = stored.reshape(run.size, *stored.shape[2:])[some]
    if any(rv.name not in values for rv in model.free_RVs):
        return False
    symbols = {rv: rv.type() for rv in model.free_RVs}
    forward = {
        model.rvs_to_values[rv]: x if way is None else way.forward(x, *rv.owner.inputs)
        for rv, x in symbols.items()
        for way in [model.rvs_to_transforms[rv]]
    }
    factors = graph_replace(model.logp(sum=False), forward)
    with model:
        function = pm.compile(list(symbols.values()), factors, mode="FAST_COMPILE")
    points = zip(*(values[rv.name] for rv in symbols), strict=True)
    own = np.array([sum(factor.sum() for factor in function(*point)) for point in points])
    given = run.stats["lp"][some]
    return bool(min(np.ptp(given - own), np.ptp(given + own)) < 1e-4 * np.ptp(own))
