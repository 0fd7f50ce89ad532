"""A user's own draws of the PyMC model, checked and read back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bgam.arrays import Floats
from bgam.engines.convergence import diagnosed, shortfalls
from bgam.engines.names import SAMPLE_DIMS, dimension_of
from bgam.engines.pymc.definition import MODEL_ID, model_id, predictor_name, variable_name
from bgam.errors import BgamError, Problem, listing, warn
from bgam.posterior import SampledPosterior
from bgam.priors import Parameter
from bgam.specification import Specification

_REMEDY = "Pass the Model whose to_pymc() was sampled."
# nutpie's names for the statistics that ArviZ knows by others.
_STATS = {"depth": "tree_depth", "logp": "lp", "maxdepth_reached": "reached_max_treedepth"}


def read_draws(spec: Specification, idata: Any) -> SampledPosterior:
    """Take the coefficients and hyperparameters from a `DataTree`, ignoring any other variable."""
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise BgamError(
            f"Fit.from_draws needs the DataTree that pm.sample returns, with its posterior group; "
            f"this {type(idata).__name__} has none. For draws of the prior, use model.prior_fit()."
        )
    draws = idata["posterior"].to_dataset()
    if not all(draws.sizes.get(dim) for dim in SAMPLE_DIMS):
        raise BgamError(
            "The posterior needs the dimensions 'chain' and 'draw', and at least one of each. "
            "Select with a list or a slice, as in idata.sel(chain=[0])."
        )
    beta = _labelled(draws, "beta", spec.design.coefficient_names)
    stored = idata["constant_data"].get(MODEL_ID) if "constant_data" in idata.children else None
    if stored is not None and stored.item() != model_id(spec):
        raise BgamError(
            f"The draws are of a model with another response, family, link or set of "
            f"hyperparameters. {_REMEDY}"
        )
    hyper = {parameter.key: _hyperparameter(draws, parameter) for parameter in spec.parameters}
    latent = _values(draws, "latent", len(spec.response.y)) if spec.latent else None
    _check_predictors(spec, draws, beta, latent)

    chains, stats = draws.sizes["chain"], _statistics(idata, draws)
    run = SampledPosterior(
        method="nuts", chains=chains, beta=beta, hyper=hyper, latent=latent, stats=stats
    )
    run = replace(diagnosed(run), hyper=hyper | spec.fixed_draws(run.size))
    if faults := shortfalls(run.convergence, run.size):
        message = (
            f"The chains have {' and '.join(faults.values())}, so the results may be biased. "
            "Sample for longer or with a higher target_accept; model.fit() usually mixes better."
        )
        warn(message)
        return replace(run, problems=(Problem(message),))
    return run


def _values(draws: xr.Dataset, name: str, *shape: int) -> Floats:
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


def _labels(draws: xr.Dataset, name: str) -> list[str]:
    """Return the labels of a variable, or none if it is absent or has no labelled dimension."""
    dimension = dimension_of(name)
    if name not in draws.data_vars or dimension not in draws[name].coords:
        return []
    return [str(label) for label in np.atleast_1d(draws[dimension])]


def _labelled(draws: xr.Dataset, name: str, wanted: Sequence[str]) -> Floats:
    found = _labels(draws, name)
    if found and set(found) != set(wanted):
        differences = {"lack": set(wanted) - set(found), "add": set(found) - set(wanted)}
        text = " and ".join(f"{how} {listing(sorted(s), 5)}" for how, s in differences.items() if s)
        raise BgamError(f"The draws of {name!r} are of another model: they {text}. {_REMEDY}")
    values = _values(draws, name, len(wanted))
    position = {label: j for j, label in enumerate(found or wanted)}
    return values.take([position[label] for label in wanted], axis=1)


def _hyperparameter(draws: xr.Dataset, parameter: Parameter) -> Floats:
    labels = _labels(draws, parameter.name)
    if parameter.label in labels:
        values = _values(draws, parameter.name, len(labels))[:, labels.index(parameter.label)]
    else:
        values = _values(draws, variable_name(parameter.name, parameter.label))
    if values.min() < parameter.lower or values.max() > parameter.upper:
        raise BgamError(
            f"The draws of {parameter.key} run from {values.min():g} to {values.max():g}, but its "
            f"prior allows only {parameter.lower:g} to {parameter.upper:g}. {_REMEDY}"
        )
    return np.ascontiguousarray(values)


def _check_predictors(
    spec: Specification, draws: xr.Dataset, beta: Floats, latent: Floats | None
) -> None:
    """Refuse draws whose stored linear predictors are not those that their coefficients give."""
    for predictor in spec.design.predictors:
        name = predictor_name(predictor)
        if name not in draws.data_vars:
            continue
        eta = spec.design.linear_predictor(predictor, beta[0])
        if latent is not None and predictor == "mu":
            eta = eta + latent[0]
        stored = _values(draws.isel(chain=[0], draw=[0]), name, len(eta))[0]
        if np.abs(stored - eta).max() > 1e-5 * np.abs(eta).max():
            raise BgamError(
                f"The draws' {name!r} is not what their coefficients give in this model, so they "
                f"are of other covariates, knots or bases. {_REMEDY} If you changed {name!r} on "
                "purpose, leave it out of the draws."
            )


def _statistics(idata: xr.DataTree, draws: xr.Dataset) -> dict[str, np.ndarray]:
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
