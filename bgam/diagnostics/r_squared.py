"""The share of the response's variance that a model explains, draw by draw.

References
----------
Gelman, Goodrich, Gabry and Vehtari (2019), "R-squared for Bayesian regression models", The
American Statistician 73, 307-309.
"""

import numpy as np
import pandas as pd

from bgam.errors import BgamError
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import Draws, linear_predictors
from bgam.results.estimates.quantity import CHUNK, chunks
from bgam.results.means.estimand import Estimand
from bgam.results.questions import Questions
from bgam.results.reports import tables
from bgam.specification import Specification

DRAWS = 1000
WHOSE = {"population": "population average", "typical": "typical subject"}


def r_squared(spec: Specification, posterior: Posterior) -> pd.DataFrame:
    """Summarise the conditional and the marginal R-squared."""
    if not posterior.has_likelihood:
        raise BgamError(
            "r_squared() uses the model's residual variance, and a GEE has no distribution. "
            "Fit a Model with random effects, whose marginal R-squared answers the same question."
        )
    if spec.family.running:
        raise BgamError("A hazard has no mean response, and so no R-squared. Use fit.loo().")
    if not spec.family.has_numeric_mean:
        raise BgamError(
            "Categories in no order have no variance to explain. Use deviance_explained of a fit "
            "by 'reml', or loo()."
        )
    family, n = spec.family, len(spec.response.y)
    count = min(DRAWS, posterior.size)
    chosen = np.arange(count) * posterior.size // count
    draws = Draws(posterior, chosen)
    hyper = {key: values[:, None] for key, values in draws.hyper.items()}
    shares = spec.counts / spec.counts.sum()
    wanted = Estimand(spec, "response", "population", "mu", tuple(range(len(spec.design.terms))))
    random = "typical" if wanted.obstacle else "population"
    varies = spec.latent or any(term.grouping is not None for term in spec.design.terms)
    population = Questions(spec, posterior).predict(random=random)._quantity if varies else None
    # Centring keeps the variances accurate when they are small beside the mean.
    centre = shares @ spec.response.y
    first, second = np.zeros((2, 2, count))
    noise, between = np.zeros((2, count))
    for rows in chunks(np.arange(n), CHUNK // 2 // count):
        etas = linear_predictors(spec, posterior, rows, draws)
        extras, given = spec.family_values(hyper, etas), spec.response.take(rows).rows
        with np.errstate(all="ignore"):
            own = np.asarray(family.expected(given, etas["mu"], extras))
            overall = own if population is None else population.collect(rows, draws).T
            means = np.stack([own, overall]) - centre
            first += means @ shares[rows]
            second += np.square(means) @ shares[rows]
            between += np.square(own - overall) @ shares[rows]
            # The variance of a single trial, not that of a row's share of successes.
            noise += family.variance(given._replace(trials=1.0), etas["mu"], extras) @ shares[rows]
    with np.errstate(all="ignore"):
        explained = np.maximum(second - first**2, 0.0)
        ratios = explained / (explained + np.stack([noise, noise + between]))
    # A prior under a log link has some draws whose means overflow.
    if (finite := np.isfinite(ratios).all(axis=0)).any():
        ratios = ratios[:, finite]
    index = pd.Index(["conditional", "marginal"], name="r_squared")
    table = pd.DataFrame(tables.summarise(ratios.T), index=index, columns=tables.COLUMNS)
    table.attrs["random"] = random
    return table.rename_axis(columns=f"marginal: {WHOSE[random]}" if varies else None)
