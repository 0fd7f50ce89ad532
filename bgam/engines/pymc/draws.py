"""A user's own draws of the PyMC model, checked and read back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bgam.arrays import Floats
from bgam.engines.convergence import diagnosed, shortfalls
from bgam.engines.names import (
    DESIGN_ID,
    MODEL_ID,
    SAMPLE_DIMS,
    design_id,
    dimension_of,
    model_id,
    predictor_name,
    variable_name,
)
from bgam.engines.part import Part
from bgam.errors import BgamError, Problem, listing
from bgam.posterior import SampledPosterior
from bgam.priors import Parameter
from bgam.specification import Specification

_REMEDY = "Pass the model that was sampled."
# nutpie's names for the statistics that ArviZ knows by others.
_STATS = {"depth": "tree_depth", "logp": "lp", "maxdepth_reached": "reached_max_treedepth"}


def read_draws(model: Any, idata: Any) -> tuple[Specification, SampledPosterior]:
    """Take the coefficients and hyperparameters from a `DataTree`, ignoring any other variable.

    Returns the specification too, with any term marked whose prior the draws may not have had.
    """
    from bgam.engines.pymc.doubts import doubted

    spec = getattr(model, "specification", None)
    certain = not isinstance(spec, Specification)
    if not isinstance(spec, Specification):
        spec = _specification_in(model)
    draws = posterior_of(idata)
    names = {predictor_name(predictor): predictor for predictor in spec.design.predictors}
    run = read_part(Part(spec=spec, prefix="", etas=names), idata, draws)
    notes = []
    if not certain and (replaced := doubted(spec, draws, run)):
        spec = spec.with_replaced(replaced)
        notes.append(
            f"The draws do not show that the prior of {listing(sorted(replaced))} was left as it "
            "is. If it was, give Fit.from_draws the PyMC model that you sampled."
        )
    estimated = replace(run, hyper={p.key: run.hyper[p.key] for p in spec.parameters})
    convergence = diagnosed(estimated).convergence
    problems = unconverged(convergence, run.size)
    return spec, replace(run, convergence=convergence, notes=tuple(notes), problems=problems)


def _specification_in(model: Any) -> Specification:
    from bgam.engines.pymc.marks import marked

    found = marked(model) if hasattr(model, "deterministics") else []
    if formulas := [each.part.spec for each in found if not each.part.prefix]:
        return formulas[0]
    raise BgamError(
        f"Fit.from_draws takes the bgam.Model first, or what its to_pymc() gave, and not this "
        f"{type(model).__name__}. For a model with bgam.predictor, use JointFit.from_draws."
    )


def unconverged(convergence: Mapping[str, float], size: int) -> tuple[Problem, ...]:
    """Say what is wrong with a user's own chains."""
    if not (faults := shortfalls(convergence, size)):
        return ()
    message = (
        f"The chains have {' and '.join(faults.values())}, so the results may be biased. Sample "
        "for longer or with a higher target_accept; bgam.sample usually mixes better."
    )
    return (Problem(message),)


def posterior_of(idata: Any) -> xr.Dataset:
    """Return the posterior group of what should be a result of ``pm.sample``."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise BgamError(
            f"from_draws needs the DataTree that pm.sample returns, with its posterior group; "
            f"this {type(idata).__name__} has none. For draws of the prior, use model.prior_fit()."
        )
    draws = idata["posterior"].to_dataset()
    if not all(draws.sizes.get(dim) for dim in SAMPLE_DIMS):
        raise BgamError(
            "The posterior needs the dimensions 'chain' and 'draw', and at least one of each. "
            "Select with a list or a slice, as in idata.sel(chain=[0])."
        )
    return draws


def read_part(part: Part, idata: xr.DataTree, draws: xr.Dataset) -> SampledPosterior:
    """Read and check the draws of one part of a model."""
    spec, prefix = part.spec, part.prefix
    beta = _labelled(draws, prefix, "beta", spec.design.coefficient_names)
    stored: Any = idata["constant_data"].data_vars if "constant_data" in idata.children else {}
    if (name := prefix + DESIGN_ID) in stored and not np.isclose(stored[name], design_id(spec)):
        raise BgamError(f"The draws are of other covariates, knots or bases. {_REMEDY}")
    if not prefix and MODEL_ID in stored and stored[MODEL_ID].item() != model_id(spec):
        raise BgamError(
            f"The draws are of a model with another response, family, link or set of "
            f"hyperparameters. {_REMEDY}"
        )
    hyper = {p.key: _hyperparameter(draws, prefix, p) for p in spec.parameters}
    latent = values_of(draws, f"{prefix}latent", len(spec.response.y)) if spec.latent else None
    _check_predictors(part, draws, beta, latent)
    return SampledPosterior(
        method="nuts",
        chains=draws.sizes["chain"],
        beta=beta,
        hyper=hyper | spec.fixed_draws(len(beta)),
        latent=latent,
        stats=statistics(idata, draws),
    )


def values_of(draws: xr.Dataset, name: str, *shape: int) -> Floats:
    """Return a copy of a variable with its draws on the first axis, chain after chain."""
    if name not in draws.data_vars:
        raise BgamError(
            f"The draws have no {name!r}, only {listing(draws.data_vars)}. {_REMEDY} If you "
            f"gave var_names to pm.sample, include {name!r}."
        )
    variable = draws[name]
    own = tuple(size for dim, size in variable.sizes.items() if dim not in SAMPLE_DIMS)
    if own != shape or variable.ndim != 2 + len(shape):
        raise BgamError(f"Each draw of {name!r} has the shape {own}, not {shape}. {_REMEDY}")
    values = np.array(variable.transpose(*SAMPLE_DIMS, ...), float, order="C")
    if not np.isfinite(values).all():
        raise BgamError(
            f"Some draws of {name!r} are missing or infinite, as after an interrupted run. "
            "Sample again, or keep the finished draws with idata.isel(draw=slice(n))."
        )
    return values.reshape(values.shape[0] * values.shape[1], *shape)


def _labels(draws: xr.Dataset, prefix: str, name: str) -> list[str]:
    """Return the labels of a variable, or none if it is absent or has no labelled dimension."""
    name, dimension = prefix + name, prefix + dimension_of(name)
    if name not in draws.data_vars or dimension not in draws[name].coords:
        return []
    return [str(label) for label in np.atleast_1d(draws[dimension])]


def _labelled(draws: xr.Dataset, prefix: str, name: str, wanted: Sequence[str]) -> Floats:
    found, name = _labels(draws, prefix, name), prefix + name
    if found and set(found) != set(wanted):
        differences = {"lack": set(wanted) - set(found), "add": set(found) - set(wanted)}
        text = " and ".join(f"{how} {listing(sorted(s), 5)}" for how, s in differences.items() if s)
        raise BgamError(f"The draws of {name!r} are of another model: they {text}. {_REMEDY}")
    values = values_of(draws, name, len(wanted))
    position = {label: j for j, label in enumerate(found or wanted)}
    return values.take([position[label] for label in wanted], axis=1)


def _hyperparameter(draws: xr.Dataset, prefix: str, parameter: Parameter) -> Floats:
    labels, name = _labels(draws, prefix, parameter.name), prefix + parameter.name
    if parameter.label in labels:
        values = values_of(draws, name, len(labels))[:, labels.index(parameter.label)]
    else:
        values = values_of(draws, variable_name(name, parameter.label))
    if values.min() < parameter.lower or values.max() > parameter.upper:
        raise BgamError(
            f"The draws of {parameter.key} run from {values.min():g} to {values.max():g}, but its "
            f"prior allows only {parameter.lower:g} to {parameter.upper:g}. {_REMEDY}"
        )
    return np.ascontiguousarray(values)


def _check_predictors(part: Part, draws: xr.Dataset, beta: Floats, latent: Floats | None) -> None:
    """Refuse draws whose stored linear predictors are not those that their coefficients give."""
    for name, predictor in part.etas.items():
        if name not in draws.data_vars or part.latent:
            continue
        eta = part.spec.design.linear_predictor(predictor, beta[0])
        if latent is not None and predictor == "mu":
            eta = eta + latent[0]
        stored = values_of(draws.isel(chain=[0], draw=[0]), name, len(eta))[0]
        if np.abs(stored - eta).max() > 1e-5 * np.abs(eta).max():
            raise BgamError(
                f"The draws' {name!r} is not what their coefficients give in this model, so they "
                f"are of other covariates, knots or bases. {_REMEDY} If you changed {name!r} on "
                "purpose, leave it out of the draws."
            )


def statistics(idata: xr.DataTree, draws: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the sampler's statistics that have one number for each of the draws."""
    stats = {"diverging": np.zeros(draws.sizes["chain"] * draws.sizes["draw"], bool)}
    if "sample_stats" not in idata.children:
        return stats
    group = idata["sample_stats"].to_dataset()
    # The posterior may have been thinned on its own.
    kept = {dim: draws[dim] for dim in SAMPLE_DIMS if dim in group.indexes}
    for name, variable in group.reindex(kept, fill_value=0).items():
        if set(variable.dims) == set(SAMPLE_DIMS) and variable.dtype.kind in "biuf":
            values = variable.transpose(*SAMPLE_DIMS).values.flatten()
            stats[_STATS.get(str(name), str(name))] = values
    return stats
