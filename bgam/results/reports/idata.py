"""A fit as ArviZ's `DataTree`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from bgam import limits
from bgam.arrays import Floats, Ints
from bgam.engines.names import (
    SAMPLE_DIMS,
    dimension_of,
    draws_attributes,
    response_name,
    row_labels,
    storable_text,
)
from bgam.errors import BgamError, warn
from bgam.latent.coordinates import Coordinates
from bgam.posterior import Posterior, SampledPosterior
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.quantity import CHUNK, chunks
from bgam.results.means.log_likelihood import pointwise
from bgam.results.parameters import log_priors
from bgam.results.questions import Questions
from bgam.specification import Specification

# A normal approximation gives this many draws where all would be over so many numbers in a group.
NORMAL_SAMPLE, MOST_NORMAL = 4000, 50_000_000
MOST_COPIED = 200_000_000  # Draws times copies of rows: 1.6 GB in each group.

type Labelled = dict[str, tuple[Any, np.ndarray]]
"""For each name its labels, or None for a scalar, and its values with the draws first."""


def inference_data(
    spec: Specification, posterior: Posterior, draws: int | None = None
) -> xr.DataTree:
    """Return the posterior, the sampler's statistics and the response.

    `draws` keeps only so many of a normal approximation's draws.
    """
    size = draws or posterior.size
    hyper = {key: values[:size] for key, values in posterior.hyper.items()}
    beta = first_draws(spec, posterior, size)
    variables: Labelled = {"beta": (spec.design.coefficient_names, beta)}
    for name, (labels, values) in spec.report(hyper).items():
        shape = (size,) if labels is None else (size, len(labels))
        variables[name] = (labels, np.array(np.broadcast_to(values, shape)))
    if posterior.latent is not None:
        variables["latent"] = (row_labels(spec), posterior.latent)
    stats = dict(posterior.stats)
    stats.setdefault("diverging", np.zeros(size, bool))
    observed = {response_name(spec): ("row", _as_observed(spec, spec.response.y.copy()))}
    groups = {
        "posterior": _dataset(variables, posterior.chains),
        "sample_stats": _dataset({k: (None, v) for k, v in stats.items()}, posterior.chains),
        "observed_data": xr.Dataset(observed, coords={"row": row_labels(spec)}),
    }
    groups["posterior"].attrs = draws_attributes(spec, posterior.method)
    return xr.DataTree.from_dict(groups)


def with_large_groups(
    whole: Callable[[], xr.DataTree],
    spec: Specification,
    posterior: Posterior,
    *,
    log_likelihood: bool,
    posterior_predictive: bool,
    log_prior: bool,
    seed: int | None,
) -> xr.DataTree:
    """Add the groups asked for to a copy of the `whole` tree, or to one of fewer draws."""
    if not posterior.has_likelihood and (log_likelihood or posterior_predictive):
        raise BgamError(
            "A GEE has no likelihood to evaluate or to draw from. Use fit.idata, or pass "
            "log_likelihood=False and posterior_predictive=False."
        )
    rows = _copies(spec, posterior) if log_likelihood or posterior_predictive else None
    count = len(spec.response.y if rows is None else rows)
    groups, size = log_likelihood + posterior_predictive, posterior.size
    if groups and posterior.normal and count * size > MOST_NORMAL:
        size = NORMAL_SAMPLE
    draws, memory = Draws(posterior, slice(size)), 8 * count * size * groups
    remedy = "Pass log_likelihood=False and posterior_predictive=False."
    limits.check_memory(memory, f"{size:,} draws of {count:,} rows", remedy)
    tree = whole().copy() if size == posterior.size else inference_data(spec, posterior, size)
    name = response_name(spec)
    # The copies of a row get a dimension of their own, as a latent process keeps the rows'.
    dimension, labels = ("row", row_labels(spec)) if rows is None else ("copy", np.arange(count))

    def by_row(values: np.ndarray) -> xr.Dataset:
        return _dataset({name: (labels, values)}, posterior.chains, dimension)

    if rows is not None:
        observed = (dimension, _as_observed(spec, spec.response.y[rows], rows))
        tree["observed_data"] = xr.Dataset({name: observed}, coords={dimension: labels})
    if log_likelihood:
        density = pointwise(spec, posterior, draws=draws)
        tree["log_likelihood"] = by_row(
            density if rows is None else (density / spec.copies)[:, rows]
        )
    if posterior_predictive:
        data = None if rows is None else spec.design.data.iloc[rows]
        simulation = Questions(spec, posterior).simulate(data, seed=seed)._quantity
        replicates = simulation.collect(np.arange(count), draws)
        tree["posterior_predictive"] = by_row(_as_observed(spec, replicates, rows).T)
    # Empirical Bayes and GEE have no top-level priors, and one that was replaced is unknown.
    if log_prior and posterior.sampled and spec.known_priors:
        tree["log_prior"] = _dataset(_log_priors(spec, posterior.sampled), posterior.chains)
    if posterior.is_prior:
        tree["prior"] = tree["posterior"].to_dataset()
        if posterior_predictive:
            tree["prior_predictive"] = tree["posterior_predictive"].to_dataset()
    return tree


def _copies(spec: Specification, posterior: Posterior) -> Ints | None:
    """Repeat each row as its case weight says, so that ArviZ leaves out one observation."""
    copies = spec.copies
    if (copies == 1).all():
        return None
    if (copies % 1).any() or copies.sum() * posterior.size > MOST_COPIED:
        warn(
            "These case weights are too large or too fine to write out, so each row of the result "
            "stands for all its copies. For cross-validation use fit.loo(), not ArviZ's."
        )
        return None
    return np.repeat(np.arange(len(copies)), copies.astype(np.int64))


def first_draws(spec: Specification, posterior: Posterior, size: int) -> Floats:
    """Return all of a sampler's coefficients, or `size` draws of a normal approximation's."""
    if posterior.sampled:
        return posterior.sampled.beta
    return Draws(posterior, slice(size)).coefficients(np.arange(spec.design.size)).T


def _dataset(variables: Labelled, chains: int, dimension: str | None = None) -> xr.Dataset:
    data: dict[str, xr.Variable] = {}
    coords: dict[str, np.ndarray] = {}
    for name, (labels, values) in variables.items():
        shaped = values.reshape(chains, len(values) // chains, *values.shape[1:])
        # The array may be the fit's own.
        shaped.flags.writeable = False
        coords |= {dim: np.arange(n) for dim, n in zip(SAMPLE_DIMS, shaped.shape, strict=False)}
        if labels is None:
            data[name] = xr.Variable(SAMPLE_DIMS, shaped)
        else:
            own = dimension or dimension_of(name)
            data[name] = xr.Variable((*SAMPLE_DIMS, own), shaped)
            ready = isinstance(labels, np.ndarray)
            coords[own] = labels if ready else np.array([storable_text(x) for x in labels])
    return xr.Dataset(data, coords=coords)


def _as_observed(spec: Specification, y: Floats, rows: Ints | None = None) -> np.ndarray:
    """Turn proportions into counts of the integer type that ArviZ looks for, in place.

    `y` has the rows on its first axis.
    """
    if not spec.family.discrete:
        return y
    trials = spec.response.trials if rows is None else spec.response.trials[rows]
    if (trials != 1).any():
        np.multiply(y.T, trials, out=y.T)
    # A prior can give counts that no integer type holds.
    counts = y.view(np.int64) if y.max() < 2.0**62 else y
    for part in chunks(np.arange(len(y)), CHUNK // y[0].size):
        counts[part] = np.rint(y[part])
    return counts


def _log_priors(spec: Specification, posterior: SampledPosterior) -> Labelled:
    grouped = defaultdict(list)
    for parameter in spec.parameters:
        grouped[parameter.name].append(parameter)
    variables: Labelled = {}
    for name, parameters in grouped.items():
        densities = [np.asarray(p.log_prior(posterior.hyper[p.key])) for p in parameters]
        if parameters[0].label is None:
            variables[name] = (None, densities[0])
        else:
            variables[name] = ([p.label for p in parameters], np.stack(densities, axis=1))
    coordinates = Coordinates(spec)
    if len(coordinates.unpenalised):
        # The default prior ties the coefficients together, so it has one joint density.
        variables["beta"] = (None, log_priors(coordinates, posterior.beta).sum(axis=1))
    return variables
