"""Empirical Bayes' bands for a linear quantity, or an increasing function of one.

They come from the covariance and not from draws, as four rows: estimate, sd, lower, upper.
Where variances were estimated, each row's limits are Student's, with its own degrees of freedom.
"""

import numpy as np

from bgam.arrays import Bools, Floats, Ints
from bgam.posterior import NormalPosterior
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.quantity import CHUNK, LINEAR_ROWS, Quantity, Transform, chunks
from bgam.results.estimates.student import critical_values

ROUNDING = 1e-12  # A point whose SD is below this share of its curve's largest has no variance.
# Under a normal density the trapezoidal rule is as good as Gauss's, and needs no eigenvalues.
_NODES = np.linspace(-10.0, 10.0, 41)
_WEIGHTS = np.exp(-0.5 * _NODES**2) / np.exp(-0.5 * _NODES**2).sum()


def applies(quantity: Quantity, draws: Draws) -> bool:
    """Tell whether a quantity has such bands."""
    normal = draws.posterior.normal
    return normal is not None and not normal.is_projected and quantity.monotone() is not None


def band(quantity: Quantity, rows: Ints, draws: Draws, prob: float, *, jointly: bool) -> Floats:
    """Summarise some rows so that the band holds `prob` at each, or `jointly` at all of them."""
    found, posterior = quantity.monotone(), draws.posterior.normal
    assert found is not None and posterior is not None
    linear, transform = found
    centre, sd, df = _normal_moments(linear, rows, posterior, draws)
    reach = sd * critical_values(df, prob)
    if jointly:
        # The second half of the draws mirrors the first, so it adds nothing here.
        half = Draws(posterior, slice(draws.size // 2))
        reach *= _widening(linear, rows, half, centre, reach, prob)
    summary = np.stack([centre, sd, centre - reach, centre + reach])
    return summary if transform is None else _transformed(summary, transform)


def varies(sd: Floats) -> Bools:
    """Mark the rows whose SD is more than rounding."""
    return sd > ROUNDING * np.max(sd, initial=0.0, where=np.isfinite(sd))


def holding(scores: Floats, prob: float) -> float:
    """Return the smallest limit that `prob` of the scores do not exceed, with room for rounding."""
    rank = int(np.ceil(prob * len(scores) - 1e-9)) - 1
    return float(np.partition(scores, rank)[rank]) * (1 + 1e-9)


def _normal_moments(
    quantity: Quantity, rows: Ints, posterior: NormalPosterior, draws: Draws
) -> tuple[Floats, Floats, Floats]:
    centre, variance, df = np.empty((3, len(rows)))
    size = min(LINEAR_ROWS, 4 * CHUNK // max(posterior.covariance.factor.shape[1], 1))
    for part in chunks(np.arange(len(rows)), size):
        form = quantity.linear(rows[part])
        centre[part] = form.apply(draws.point)[:, 0]
        variance[part], factor_rows = form.spread(posterior.covariance)
        df[part] = posterior.df(variance[part], factor_rows)
    return centre, np.where(np.isnan(centre), np.nan, np.sqrt(variance)), df


def _widening(
    quantity: Quantity, rows: Ints, draws: Draws, centre: Floats, reach: Floats, prob: float
) -> float:
    """Return the factor by which the pointwise band must grow to hold `prob` of whole draws."""
    varying = np.flatnonzero(varies(reach))
    if len(varying) < 2:
        return 1.0
    worst = np.zeros(draws.size)
    for part in chunks(varying, CHUNK // draws.size):
        z = quantity.linear(rows[part]).standardised(centre[part], reach[part]).apply(draws)
        np.maximum(worst, np.abs(z, out=z).max(axis=0), out=worst)
    return max(holding(worst, prob), 1.0)


def _transformed(summary: Floats, transform: Transform) -> Floats:
    """Carry a normal band through an increasing function."""
    centre, sd = summary[:2]
    spread = np.empty(len(centre))
    with np.errstate(all="ignore"):
        for part in chunks(np.arange(len(centre)), LINEAR_ROWS):
            values = transform(centre[part, None] + sd[part, None] * _NODES)
            mean = values @ _WEIGHTS
            variance = np.square(values - mean[:, None]) @ _WEIGHTS
            spread[part] = np.where(np.isinf(mean), np.inf, np.sqrt(variance))
        return np.insert(transform(summary[[0, 2, 3]]), 1, spread, axis=0)
