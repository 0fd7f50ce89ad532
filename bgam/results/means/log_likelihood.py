"""The log-likelihood of each row, draw by draw."""

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import Draws, linear_predictors
from bgam.results.means.processes import runs
from bgam.specification import Specification

# Temporary arrays hold about this many numbers.
CHUNK = 500_000


def pointwise(
    spec: Specification, posterior: Posterior, rows: slice | Ints = slice(None)
) -> Floats:
    """Return the log-likelihood of some training rows, draws by rows.

    It is given the fitted random effects and any latent process. With correlated errors it is
    the density of each row given the other rows of its series.
    """
    chosen = np.arange(len(spec.response.y))[rows]
    if spec.series is not None and not spec.latent:
        return _given_series(spec, posterior, chosen)
    hyper = {key: draws[:, None] for key, draws in posterior.hyper.items()}
    density = np.empty((posterior.size, len(chosen)))
    step = max(CHUNK // posterior.size, 1)
    for start in range(0, len(chosen), step):
        part = chosen[start : start + step]
        etas = linear_predictors(spec, posterior, part)
        density[:, start : start + step] = spec.family.log_density(
            spec.response.take(part).rows, etas["mu"], spec.family_values(hyper, etas)
        )
    return density


def _given_series(spec: Specification, posterior: Posterior, chosen: Ints) -> Floats:
    series, y = spec.series, spec.family.normal_response(spec.response)
    assert series is not None and y is not None
    related = np.flatnonzero(np.isin(series.codes, series.codes[chosen]))
    if len(related) < len(y):
        series = spec.series_at(spec.design.data.iloc[related])
    places = np.searchsorted(related, chosen)
    root_weights = np.sqrt(spec.response.weights[related])
    rows = spec.response.take(chosen).rows
    density = np.empty((posterior.size, len(chosen)))
    step = max(4 * CHUNK // len(related), 1)
    for start in range(0, posterior.size, step):
        part = slice(start, start + step)
        etas = linear_predictors(spec, posterior, related, part)
        eta, hyper = etas["mu"], {key: draws[part, None] for key, draws in posterior.hyper.items()}
        sigma = np.broadcast_to(spec.family_values(hyper, etas)["sigma"], eta.shape)
        residuals = ((y[related] - eta) * root_weights / sigma).T
        sigma = sigma[:, places]
        # Given its neighbours a row is still of the same family, shifted and narrower.
        centre, spread = eta[:, places], np.empty((len(eta), len(chosen)))
        for values, run in runs(series, Draws(posterior, part), len(related)):
            mean, variance = series.conditional(values, residuals[:, run])
            centre[run] += mean[places].T * sigma[run] / root_weights[places]
            spread[run] = sigma[run] * np.sqrt(variance[places]).T
        density[part] = spec.family.log_density(rows, centre, {"sigma": spread})
    return density
