"""Small simulated data and fits that the tests of queries share."""

from functools import cache

import numpy as np
import pandas as pd

import bgam
from bgam.posterior import SampledPosterior


@cache
def panel(subjects=24, visits=8):
    """Simulate repeated measures with subject intercepts and slopes, and several responses."""
    rng = np.random.default_rng(11)
    subject = np.repeat(np.arange(subjects), visits)
    size = len(subject)
    data = pd.DataFrame(
        {
            "id": subject,
            "visit": np.tile(np.arange(visits), subjects),
            "x": rng.uniform(0.5, 3, size),
            "z": rng.uniform(-1, 1, size),
            "arm": np.array(["a", "b", "c"])[subject % 3],
            "sex": rng.choice(["f", "m"], size, p=[0.7, 0.3]),
            "exposure": rng.uniform(1, 3, size),
            "trials": rng.integers(5, 12, size),
        },
        index=rng.permutation(size) + 100,
    )
    effects = rng.multivariate_normal([0, 0], [[0.6, 0.1], [0.1, 0.15]], subjects)[subject]
    eta = np.sin(2 * data.x) + 0.4 * (subject % 3) + 0.5 * data.z + 0.5 * (data.sex == "m")
    eta = (eta + effects[:, 0] + effects[:, 1] * (data.x - 1.5)).to_numpy()
    data["y"] = eta + rng.normal(0, 0.4, size)
    data["positive"] = np.exp(data.y / 2)
    data["count"] = rng.poisson(data.exposure * np.exp(eta))
    data["zeros"] = data["count"] * (rng.random(size) > 0.3)
    data["hits"] = rng.binomial(data.trials, 1 / (1 + np.exp(-eta)))
    data["misses"] = data.trials - data.hits
    data["grade"] = np.digitize(eta + rng.logistic(size=size), [-0.5, 0.7, 2]) + 1
    return data


@cache
def fitted(*formulas, family="gaussian", link=None, **options):
    """Fit the panel by REML."""
    return bgam.Model(list(formulas), panel(), family, link).fit("reml", **options)


def with_draws(fit, count=400, latent=None, **factors):
    """Give a model draws with every parameter varying, as NUTS would, without running it."""
    rng = np.random.default_rng(5)
    hyper = {key: np.full(count, value) for key, value in fit.specification.fixed.items()}
    for p in fit.specification.parameters:
        centre = p.unconstrain(fit.posterior.point[p.key]) + np.log(factors.get(p.name, 1))
        hyper[p.key] = np.asarray(p.constrain(centre + 0.1 * rng.standard_normal(count)))
    beta = fit.posterior.coefficients(slice(None))[:count]
    posterior = SampledPosterior(method="nuts", chains=2, beta=beta, hyper=hyper, latent=latent)
    return bgam.Fit(fit.specification, posterior)


def matrix(estimate):
    """Return an estimate's draws, draws by rows."""
    return estimate.draws.to_numpy().reshape(-1, len(estimate))
