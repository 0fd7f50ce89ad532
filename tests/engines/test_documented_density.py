"""The posterior is the one that docs/priors.md and docs/mathematics.md describe.

The sampler and `to_pymc` share the coordinates in which they state the prior, so their agreement
says nothing about those. Here it is stated for the users' coefficients, with SciPy.
"""

import numpy as np
import pytest
from engines.test_pymc_density import SHORT, Reference, check
from numpy.testing import assert_allclose
from scipy import linalg, stats

from bgam import Model, Prior

PRIORS = {"z": Prior("Laplace", mu=0.2, b=0.5), "u": Prior("Normal", mu=1, sigma=0.3)}
LAWS = {"z": stats.laplace(0.2, 0.5), "u": stats.norm(1, 0.3)}


def term_covariance(term, hyper):
    """Return a term's prior covariance, and the directions that its penalties leave alone."""
    taus = np.array([hyper[penalty.key] for penalty in term.penalties])
    matrices = np.reshape([p.matrix for p in term.penalties], (len(taus), term.width, term.width))
    free = linalg.null_space(matrices.sum(axis=0), rcond=1e-10)
    span = linalg.null_space(free.T) if free.size else np.eye(term.width)
    covariance = span @ np.linalg.inv(span.T @ np.tensordot(taus**-2, matrices, 1) @ span) @ span.T
    if term.correlated:
        (rho,) = (value for key, value in hyper.items() if "corr" in key)
        covariance = np.outer(taus, taus) * [[1, rho], [rho, 1]]
    levels = np.eye(term.size // term.width)
    return np.kron(levels, covariance), np.kron(levels, free)


def log_prior(terms, design, beta, hyper, level, scale, laws):
    x, own = design.to_numpy(), design.columns.isin(list(laws))
    parts = zip(*(term_covariance(term, hyper) for term in terms), strict=True)
    covariance, free = (linalg.block_diag(*part) for part in parts)
    free = free[:, ~free[own].any(axis=0)]
    columns = x @ free
    # Normal(0, 10 s) on orthogonal columns of unit size, about a flat predictor. Orthogonal means
    # that they also take up what they can of the columns with priors of their own.
    covariance += (10 * scale) ** 2 * free @ np.linalg.inv(columns.T @ columns / len(x)) @ free.T
    mean = free @ np.linalg.lstsq(columns, level - x[:, own] @ beta[own])[0]
    normal = stats.multivariate_normal(mean[~own], covariance[np.ix_(~own, ~own)])
    given = sum(law.logpdf(beta[design.columns.get_loc(name)]) for name, law in laws.items())
    return normal.logpdf(beta[~own]) + given


def log_hyperprior(terms, hyper, scale):
    """Leave out a correlation, as LKJCorr(eta=1) is uniform for two effects."""
    units = {penalty.key: penalty.unit for term in terms for penalty in term.penalties}
    if "shape" in hyper:
        total = stats.lognorm.logpdf(hyper["shape"], 3, scale=np.exp(2))
    else:
        total = stats.t.logpdf(hyper["sigma"], 3, scale=2.5 * scale)
    return total + sum(stats.t.logpdf(hyper[k], 3, scale=2.5 * scale * u) for k, u in units.items())


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize(
    ("right", "options"),
    [
        ("arm * day + s(x, k=5) + offset(w)", {}),
        ("0 + day + s(x, by=arm, k=4, id=1)", {}),
        ("te(x, z, k=3) + s(u, k=4)", {}),
        ("s(x, k=5) + (1 | id)", {"select": True}),
        ("s(x, k=4) + s(x, site, bs='sz', k=4)", {}),
        ("x + (1 + x | site) + s(z, arm, bs='fs', k=4)", {}),
        ("z + arm + u + s(x, k=4)", {"priors": PRIORS}),
    ],
)
def test_the_density_of_the_users_coefficients(right, options, family):
    model = Model(f"positive ~ {right}", SHORT, family, **options)
    spec, design, y = model.specification, model.fit("reml").design_matrix(), SHORT["positive"]
    offset = SHORT["w"] * ("offset" in right)
    linked, scale = (y, y.std()) if family == "gaussian" else (np.log(y), 1.0)
    terms, laws = spec.design.terms, LAWS if "priors" in options else {}

    def natural(z):
        return np.array([p.constrain(value) for p, value in zip(spec.parameters, z, strict=True)])

    def documented(z, beta):
        hyper = dict(zip((p.key for p in spec.parameters), natural(z), strict=True))
        eta = design.to_numpy() @ beta + offset
        if family == "gaussian":
            rows = stats.norm.logpdf(y, eta, hyper["sigma"])
        else:
            rows = stats.gamma.logpdf(y, hyper["shape"], scale=np.exp(eta) / hyper["shape"])
        return (
            rows.sum()
            + log_prior(terms, design, beta, hyper, (linked - offset).mean(), scale, laws)
            + log_hyperprior(terms, hyper, scale)
            + np.log(natural(z + 1e-5) - natural(z - 1e-5)).sum()
        )

    reference, rng, differences = Reference(model), np.random.default_rng(0), []
    for _ in range(4):
        z, beta = rng.normal(0, 0.5, len(spec.parameters)), rng.normal(0, 0.5, design.shape[1])
        point, log_jacobian = reference.locate(z, beta)
        differences.append(reference.logp(point) - log_jacobian - documented(z, beta))
    assert_allclose(differences, differences[0], rtol=0, atol=1e-6)
    # And what holds for PyMC's density holds for the sampler's.
    check(model)
