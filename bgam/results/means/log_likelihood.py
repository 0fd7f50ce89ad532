"""The log-likelihood of each row, draw by draw."""

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import ALL, Draws, linear_predictors
from bgam.results.estimates.quantity import chunks, in_chunks
from bgam.results.means.processes import runs
from bgam.specification import Specification

# Temporary arrays along series hold about this many numbers.
CHUNK = 2_000_000


def pointwise(
    spec: Specification, posterior: Posterior, rows: slice | Ints = ALL, draws: Draws | None = None
) -> Floats:
    """Return the log-likelihood of some training rows, draws by rows; by default at all draws.

    It is given the fitted random effects and any latent process. With correlated errors it is
    the density of each row given the other rows of its series.
    """
    chosen = np.arange(len(spec.response.y))[rows] if isinstance(rows, slice) else rows
    some = draws or Draws(posterior)
    if spec.series is not None and not spec.latent:
        return _given_series(spec, some, chosen)
    hyper = {key: values[:, None] for key, values in some.hyper.items()}
    density = np.empty((len(chosen), some.size))

    def fill(part: Ints) -> None:
        etas = linear_predictors(spec, posterior, chosen[part], some)
        given, values = spec.response.take(chosen[part]).rows, spec.family_values(hyper, etas)
        density[part] = np.transpose(spec.family.log_density(given, etas["mu"], values))

    in_chunks(fill, np.arange(len(chosen)), some.size)
    return density.T


def _given_series(spec: Specification, draws: Draws, chosen: Ints) -> Floats:
    series, y = spec.series, spec.family.normal_response(spec.response)
    assert series is not None and y is not None
    related = np.flatnonzero(np.isin(series.codes, series.codes[chosen]))
    if len(related) < len(y):
        series = spec.series_at(spec.design.data.iloc[related])
    places = np.searchsorted(related, chosen)
    root_weights = np.sqrt(spec.response.weights[related])
    rows = spec.response.take(chosen).rows
    density, every = np.empty((draws.size, len(chosen))), np.arange(draws.posterior.size)
    for part in chunks(np.arange(draws.size), CHUNK // len(related)):
        some = Draws(draws.posterior, every[draws.chosen][part])
        etas = linear_predictors(spec, draws.posterior, related, some)
        eta, hyper = etas["mu"], {key: values[:, None] for key, values in some.hyper.items()}
        sigma = np.broadcast_to(spec.family_values(hyper, etas)["sigma"], eta.shape)
        residuals = ((y[related] - eta) * root_weights / sigma).T
        sigma = sigma[:, places]
        # Given its neighbours a row is still of the same family, shifted and narrower.
        centre, spread = eta[:, places], np.empty((len(eta), len(chosen)))
        for values, run in runs(series, some, len(related)):
            mean, variance = series.conditional(values, residuals[:, run])
            centre[run] += mean[places].T * sigma[run] / root_weights[places]
            spread[run] = sigma[run] * np.sqrt(variance[places]).T
        density[part] = spec.family.log_density(rows, centre, {"sigma": spread})
    return density
