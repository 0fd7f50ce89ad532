"""Sample a PyMC model, and give the draws the form that ``pm.sample`` gives them."""

from typing import Any

import numpy as np
import xarray as xr
from arviz import from_dict
from pymc.backends.arviz import coords_and_dims_for_inferencedata, find_constants, find_observations

from bgam.arrays import Floats
from bgam.compiling import announce
from bgam.engines.convergence import diagnose
from bgam.engines.joint.anchor import first_anchor
from bgam.engines.joint.graph import Graph
from bgam.engines.joint.model import JointModel
from bgam.engines.names import draws_attributes
from bgam.engines.nuts.sampling import TUNE, run_checked, settings_for
from bgam.engines.part import JointDraws
from bgam.engines.pymc.definition import free_draws
from bgam.engines.shapes import Signed
from bgam.errors import Problem, listing
from bgam.posterior import SampledPosterior
from bgam.threads import one_blas_thread

with announce():
    from bgam.engines.joint.target import JointTarget

ACCEPT, EXPLORATIONS = 0.9, 3
# A shape's posterior is far from normal on any number of rows.
SHAPED = 0.99
# Where a mixture's curves cross, each way of joining them up is a mode.
SEARCHES = 12
# The R-hat beyond which the chains disagree about a single row.
ASTRAY = 1.04


def sample(
    graph: Graph,
    *,
    draws: int,
    chains: int,
    seed: int,
    progressbar: bool,
    tune: int = TUNE,
    target_accept: float | None = None,
    cores: int | None = None,
) -> JointDraws:
    """Draw from the posterior. The draws depend on the seed, and not on `cores`."""
    size = sum(p.spec.design.size for p in graph.own) + sum(u.start.size for u in graph.unknowns)
    accept = target_accept or (SHAPED if any(p.spec.shaped for p in graph.parts) else ACCEPT)
    settings = settings_for(size, draws, chains, tune, cores, accept, progressbar)
    with one_blas_thread():
        model = JointModel(graph)
        anchor = first_anchor(model, SEARCHES if graph.has_mixture else 1)
        run = run_checked(JointTarget(model, anchor), settings, seed, EXPLORATIONS)
    known: dict[str, Floats] = {}
    stretches = [run.beta[:, span] for span in model.coordinates.spans]
    for part, beta in zip(graph.own, stretches, strict=False):
        own = free_draws(part.spec, part.keyed(run.hyper), beta)
        own["beta"] = Signed(part.spec).applied(beta)
        known |= {part.prefix + name: values for name, values in own.items()}
    pairs = list(zip(graph.unknowns, stretches[len(graph.own) :], strict=True))
    unknowns = [values.reshape(run.size, *unknown.start.shape) for unknown, values in pairs]
    problems = list(run.problems)
    for unknown, values in pairs:
        if unknown.is_latent and not run.problems:
            problems += _rows_astray(unknown.name, values, run)
    notes = list(run.notes)
    if spared := [unknown.name for unknown in graph.unknowns if unknown.is_latent]:
        notes.append(
            f"The R-hat and ESS above leave out {listing(spared)}, a covariate's true values."
        )
    if graph.has_mixture:
        notes.append(
            f"A mixture may have several modes. All chains started at the weightiest that "
            f"{SEARCHES} searches found, so R-hat says nothing of any other."
        )
    return JointDraws(
        parts=tuple(graph.parts),
        tree=_tree(graph, known | graph.draws(known, unknowns, seed), run),
        convergence=run.convergence,
        notes=tuple(notes),
        problems=tuple(problems),
    )


def _rows_astray(name: str, values: Floats, run: SampledPosterior) -> list[Problem]:
    """Check an unknown that has a value for each row, which called for no repair."""
    found = diagnose(values[:, :0], values, np.zeros(1), run.chains)
    if not found["r_hat"] > ASTRAY + 40 / run.size:
        return []
    message = (
        f"Some values of {name!r} have an R-hat of {found['r_hat']:.2f}, as when a row fits two "
        "stretches of a curve. Every other unknown passed its checks. If you need those values "
        "themselves, ask for more draws."
    )
    return [Problem(message)]


def _tree(graph: Graph, variables: dict[str, Floats], run: SampledPosterior) -> xr.DataTree:
    def chained(draws: dict[str, Any]) -> dict[str, Any]:
        length = run.size // run.chains
        return {name: x.reshape(run.chains, length, *x.shape[1:]) for name, x in draws.items()}

    model = graph.model
    ordered = {name: variables[name] for name in model.named_vars if name in variables}
    groups = {"posterior": chained(ordered)}
    data = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    coords, dims = coords_and_dims_for_inferencedata(model)
    tree = from_dict(groups | {k: v for k, v in data.items() if v}, coords=coords, dims=dims)
    # A variable may share a statistic's name, but not its dimensions.
    tree["sample_stats"] = from_dict({"sample_stats": chained(dict(run.stats))})["sample_stats"]
    formula = next((part.spec for part in graph.parts if not part.prefix), None)
    tree["posterior"].attrs = draws_attributes(formula, "nuts")
    return tree
