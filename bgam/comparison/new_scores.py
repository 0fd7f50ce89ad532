"""The log predictive density of new rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.comparison.cross_validation import as_sampled, require_likelihood
from bgam.comparison.held_out import CHUNK, COSTLY_DRAWS
from bgam.comparison.integration import adaptive_integral
from bgam.comparison.psis import log_mean_exp
from bgam.diagnostics.new_rows import NewRows
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.quantity import chunks
from bgam.specification import Specification


def score(spec: Specification, posterior: Posterior, newdata: Any) -> pd.Series:
    """Return the log of each row's density, averaged over the posterior."""
    require_likelihood(posterior, "score()")
    new = NewRows(spec, newdata)
    sampled = as_sampled(spec, posterior.normal) if posterior.normal else posterior
    costly = new.integrates and new.spec.normal_response is None
    count = min(sampled.size, COSTLY_DRAWS) if costly else sampled.size
    draws = Draws(sampled, np.linspace(0, sampled.size - 1, count).astype(np.int64))
    found = np.empty(len(new.complete))
    for rows in chunks(np.arange(len(found)), max(CHUNK // count, 1)):
        # A draw that gives a row an impossible mean gives it no density.
        found[rows] = log_mean_exp(np.fmax(_density(new, draws, rows), -np.inf))
    return new.labelled(found, "score")


def _density(new: NewRows, draws: Draws, rows: Ints) -> Floats:
    """Return the log density of some rows, draws by rows."""
    spec, (etas, sds) = new.spec, new.predictors(draws, rows)
    response = spec.response.take(rows[:, None])
    hyper = {key: values[:, None, None] for key, values in draws.hyper.items()}
    centres = {name: eta[..., None] for name, eta in etas.items()}

    def density(at: Mapping[str, Floats], **changed: Floats) -> Floats:
        extras = spec.family_values(hyper, at) | changed
        return np.asarray(spec.family.log_density(response.rows, at["mu"], extras))

    if not sds:
        return density(centres)[..., 0]
    if set(sds) == {"mu"} and spec.family.normal_response(response) is not None:
        added = sds["mu"][..., None] * np.sqrt(response.weights)
        sigma = np.hypot(spec.family_values(hyper, centres)["sigma"], added)
        return density(centres, sigma=sigma)[..., 0]
    axes = zip(sds.items(), np.eye(len(sds)), strict=True)
    loadings = {name: sd[..., None, None] * axis for (name, sd), axis in axes}
    return adaptive_integral(density, centres, loadings, {n: spec.scale_of(n) for n in sds})
