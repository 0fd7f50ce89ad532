"""The plain, non-centred PyMC model: the definition of the posterior that `fit` samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bgam.arrays import Floats, Ints
from bgam.correlation import Series
from bgam.engines.names import (
    DESIGN_ID,
    MODEL_ID,
    design_id,
    dimension_of,
    model_id,
    predictor_name,
    response_name,
    row_labels,
    variable_name,
)
from bgam.engines.part import Part
from bgam.engines.pymc.latent_terms import LatentTerms, Tensors
from bgam.engines.pymc.marks import attach
from bgam.latent.coordinates import Coordinates
from bgam.specification import LATENT_SD, Specification
from bgam.survival.tensors import exposures


def to_pymc(spec: Specification) -> pm.Model:
    """Build the model. Its deterministics have the names and dimensions of ``Fit.idata``."""
    with pm.Model() as model:
        pm.Data(MODEL_ID, model_id(spec))
        hyper, etas = add_predictors(spec, {p: predictor_name(p) for p in spec.design.predictors})
        name = response_name(spec)
        while name in model.named_vars or name in model.coords:
            name += "_"
        values = spec.family_values(hyper, etas | exposures(spec, model["beta"]))
        if spec.series is not None and not spec.latent:
            _observe_correlated(name, spec, spec.series, etas["mu"], {**hyper, **values})
        else:
            spec.family.observe(name, spec.response, etas["mu"], values, "row")
    return model


def add_predictors(
    spec: Specification, names: Mapping[str, str], prefix: str = "", latent: Tensors | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Add hyperparameters, coefficients and linear predictors to the open model.

    The predictors take the given `names`, and every other variable and dimension the `prefix`.
    `latent` has tensors that stand in for columns of the data. Returns the hyperparameters by key,
    and the predictors.
    """
    model, design = pm.modelcontext(None), spec.design
    dimensions = model.name_for(prefix) if prefix else ""
    row, coef = f"{dimensions}row", f"{dimensions}coef"
    before = set(model.named_vars)
    tables = LatentTerms(design, latent) if latent else None
    model.add_coords({coef: design.coefficient_names, row: row_labels(spec)})
    hyper = {p.key: p.to_pymc(prefix + variable_name(p.name, p.label)) for p in spec.parameters}
    hyper |= {key: pt.as_tensor(value, dtype="float64") for key, value in spec.fixed.items()}
    _add_report(spec, hyper, prefix, dimensions)
    coefficients = _coefficients(spec, hyper, prefix)
    beta = pm.Deterministic(f"{prefix}beta", coefficients, dims=coef)
    etas = {
        name: tables.linear_predictor(beta) if tables else design.linear_predictor(name, beta)
        for name in design.predictors
    }
    if spec.series is not None and spec.latent:
        process = spec.series.pymc_colour(hyper, pm.Normal(f"{prefix}z_latent", dims=row))
        etas["mu"] += pm.Deterministic(f"{prefix}latent", hyper[LATENT_SD] * process, dims=row)
    etas = {name: pm.Deterministic(names[name], eta, dims=row) for name, eta in etas.items()}
    if latent:
        # The predictor's draws cannot show which columns they were made from.
        pm.Data(f"{prefix}{DESIGN_ID}", design_id(spec))
    part = Part(
        spec=spec,
        prefix=dimensions,
        etas={eta.name: name for name, eta in etas.items()},
        latent=tuple(latent or ()),
        variables=tuple(name for name in model.named_vars if name not in before),
    )
    attach(part, model)
    return hyper, etas


def _add_report(spec: Specification, hyper: Tensors, prefix: str, dimensions: str) -> None:
    """Add the hyperparameters as users see them, where they are not free variables already."""
    model = pm.modelcontext(None)
    # Reports are arithmetic on arrays of draws, so a tensor can pass as the one draw of an array.
    boxes = {key: np.fromiter([tensor], object) for key, tensor in hyper.items()}
    for name, (labels, values) in spec.report(boxes).items():
        entries = [pt.as_tensor(entry, dtype="float64") for entry in values.flat]
        if labels is not None:
            model.add_coord(dimension := dimensions + dimension_of(name), labels)
            pm.Deterministic(prefix + name, pt.stack(entries), dims=dimension)
        elif dimensions + name not in model.named_vars:
            pm.Deterministic(prefix + name, entries[0])


def _coefficients(spec: Specification, hyper: Tensors, prefix: str) -> Any:
    """Return ``centre + T delta``, with each part of ``delta`` made from its own variable."""
    coordinates, design = Coordinates(spec), spec.design
    delta = pt.zeros(design.size)
    default = np.setdiff1d(coordinates.unpenalised, list(spec.coefficient_priors))
    if len(default):
        # In units of the prior scale, so that PyMC's starting jitter of 1 is a modest effect.
        sizes = _sizes(coordinates, default)
        unpenalised = pm.Normal(f"{prefix}unpenalised", sigma=sizes, shape=len(default))
        delta = delta[default].set(unpenalised / sizes)
    if (tied := coordinates.tied).size:
        delta = delta[tied.ravel()].set(pt.dot(coordinates.ties, delta[tied]).ravel())
    for name, prior in spec.named_priors.items():
        (centre, scale), places = prior.moments, list(spec.places(name))
        shape = (len(places),) if name in spec.nulls else ()
        coefficient = prior.to_pymc(prefix + variable_name("beta", name), shape=shape)
        delta = delta[places].set((coefficient - centre) / scale)

    beta = pt.as_tensor(coordinates.centre)
    for block in coordinates.blocks:
        z = block.prior.pymc_standard(
            prefix + variable_name("z", block.term.label), hyper, block.index.shape
        )
        scale = spec.scale_of(block.term.predictor)
        penalised = block.prior.bend(block.prior.pymc_scaled(z, hyper), scale, pt)
        if block.term.grouping is None:
            delta = delta[block.index.ravel()].set(penalised.ravel())
        else:
            beta = beta[block.index.ravel()].inc((penalised @ block.rotation.T).ravel())
    return beta[coordinates.ungrouped].inc(
        pt.dot(coordinates.transform, delta[coordinates.ungrouped])
    )


def free_draws(spec: Specification, hyper: Mapping[str, Floats], beta: Floats) -> dict[str, Floats]:
    """Invert `_coefficients`: return the draws of the variables that the terms are made from."""
    coordinates, draws = Coordinates(spec), dict[str, Floats]()
    delta = coordinates.untied(coordinates.to_delta(beta))
    for p in spec.parameters:
        if p.key in hyper:
            draws |= p.pymc_draws(variable_name(p.name, p.label), hyper[p.key])
    default = np.setdiff1d(coordinates.unpenalised, list(spec.coefficient_priors))
    if len(default):
        draws["unpenalised"] = delta[:, default] * _sizes(coordinates, default)
    for name, prior in spec.named_priors.items():
        (centre, scale), places = prior.moments, list(spec.places(name))
        own = delta[:, places if name in spec.nulls else places[0]]
        draws[variable_name("beta", name)] = centre + scale * own
    for block in coordinates.blocks:
        z = block.prior.standardised(delta[:, block.index], hyper)
        draws[variable_name("z", block.term.label)] = z
    return draws


def _sizes(coordinates: Coordinates, places: Ints) -> Floats:
    """Return the root-mean-square effect of some coordinates, in units of the prior scale."""
    spec, design = coordinates.spec, coordinates.spec.design
    frequencies, sizes = spec.family.frequencies(spec.response), np.empty(design.size)
    for name, own in coordinates.standard.items():
        origin = design.linear_predictor(name, np.zeros(design.size))
        for j in own:
            effect = design.linear_predictor(name, coordinates.change(np.eye(1, design.size, j)[0]))
            sizes[j] = np.sqrt(frequencies.mean((effect - origin) ** 2)) / spec.scale_of(name)
    return np.where(sizes[places] > 0, sizes[places], 1.0)


def _observe_correlated(
    name: str, spec: Specification, series: Series, eta: Any, hyper: Mapping[str, Any]
) -> None:
    """Observe all rows as one vector, whose errors (of its log, if lognormal) are correlated."""
    keys = [parameter.key for parameter in series.parameters]

    def logp(value: Any, mean: Any, sd: Any, *own: Any) -> Any:
        normal, slope = spec.family.normal_tensor(value)
        density = series.pymc_log_density(dict(zip(keys, own, strict=True)), (normal - mean) / sd)
        return density - pt.log(sd * slope).sum()

    def random(mean: Any, sd: Any, *own: Any, rng: np.random.Generator, size: Any) -> Any:
        values = dict(zip(keys, map(float, own), strict=True))
        normal = mean + sd * series.colour(values, rng.standard_normal(len(mean)))
        return spec.family.from_normal(normal)

    pm.CustomDist(
        name,
        eta,
        hyper["sigma"] / np.sqrt(spec.response.weights),
        *(hyper[key] for key in keys),
        logp=logp,
        random=random,
        signature=f"(n),(n){',()' * len(keys)}->(n)",
        observed=spec.response.y,
        dims="row",
    )
