"""Priors against SciPy, quadrature and known moments."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from bgam import symbolic as sym
from bgam.errors import BgamError
from bgam.priors import Parameter, Prior, correlation_root, partial_correlations

CASES = [
    (Prior("Normal", mu=-1, sigma=2), stats.norm(-1, 2)),
    (Prior("Normal", tau=4), stats.norm(0, 0.5)),
    (Prior("HalfNormal", sigma=2), stats.halfnorm(0, 2)),
    (Prior("TruncatedNormal", mu=1, sigma=2, lower=0, upper=5), stats.truncnorm(-0.5, 2, 1, 2)),
    (Prior("StudentT", nu=4, mu=1, lam=0.25), stats.t(4, 1, 2)),
    (Prior("HalfStudentT", nu=1, sigma=3), stats.halfcauchy(0, 3)),
    (Prior("Cauchy", alpha=-1, beta=2), stats.cauchy(-1, 2)),
    (Prior("HalfCauchy", beta=2), stats.halfcauchy(0, 2)),
    (Prior("Laplace", mu=1, b=2), stats.laplace(1, 2)),
    (Prior("Logistic", mu=1, s=2), stats.logistic(1, 2)),
    (Prior("Exponential", lam=2), stats.expon(0, 0.5)),
    (Prior("Exponential", scale=2), stats.expon(0, 2)),
    (Prior("Gamma", alpha=3, beta=2), stats.gamma(3, scale=0.5)),
    (Prior("Gamma", mu=2, sigma=1), stats.gamma(4, scale=0.5)),
    (Prior("InverseGamma", alpha=3, beta=2), stats.invgamma(3, scale=2)),
    (Prior("InverseGamma", mu=2, sigma=1), stats.invgamma(6, scale=10)),
    (Prior("LogNormal", mu=-1, sigma=0.5), stats.lognorm(0.5, scale=np.exp(-1))),
    (Prior("Weibull", alpha=1.5, beta=2), stats.weibull_min(1.5, scale=2)),
    (Prior("Uniform", lower=-1, upper=3), stats.uniform(-1, 4)),
    (Prior("Beta", alpha=2, beta=3), stats.beta(2, 3)),
    (Prior("Beta", mu=0.4, sigma=0.2), stats.beta(2, 3)),
    (Prior("Beta", mu=0.4, nu=5), stats.beta(2, 3)),
]
PRIORS = [prior for prior, _ in CASES]


def bounded(lower=0.0, upper=np.inf):
    return Parameter(name="p", lower=lower, upper=upper, prior=Prior("Normal"), start=0.3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("prior", "reference"), CASES, ids=map(str, PRIORS))
def test_distribution_matches_scipy(prior, reference):
    q = np.linspace(0.01, 0.99, 9)
    points = np.concatenate([reference.ppf(q), [-7, 7]])
    assert prior.support == reference.support()
    assert_allclose(prior.quantile(q), reference.ppf(q), rtol=1e-9, atol=1e-12)
    assert_allclose(prior.log_density(points), reference.logpdf(points), rtol=1e-12)
    x = sym.symbol("x")
    assert_allclose(sym.evaluator([prior.log_density(x)], [x])(points)[0], reference.logpdf(points))
    assert stats.kstest(prior.draw(np.random.default_rng(1), 2000), reference.cdf).pvalue > 0.01


def test_a_prior_is_a_value():
    prior = Prior("Gamma", alpha=1, beta=0.005, on="precision")
    assert str(prior) == "Gamma(alpha=1, beta=0.005) on the precision"
    assert {prior, eval(repr(prior)), pickle.loads(pickle.dumps(prior))} == {prior}
    assert Prior("LKJ", eta=2) == Prior("LKJCorr", eta=2.0)
    assert Prior("Normal", mu=3, sigma=2).moments == pytest.approx((3, 2))


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("halfnormal", {}, "Did you mean 'HalfNormal'"),
        (None, {}, "Unknown prior distribution"),
        ("Normal", {"sd": 1}, "'sd'.*'sigma'"),
        ("Normal", {"sigma": -1}, "positive sigma, not -1"),
        ("Normal", {"sigma": np.inf}, "finite sigma"),
        ("Normal", {"mu": np.nan}, "finite mu"),
        ("Normal", {"mu": [0, 1]}, "one number for mu"),
        ("Normal", {"mu": "0"}, "one number for mu"),
        ("Normal", {"sigma": 1, "tau": 1}, "tau instead"),
        ("Normal", {"on": "variance"}, "'precision'"),
        ("Gamma", {"alpha": 1}, "takes 'alpha', 'beta'"),
        ("Gamma", {"mu": -1, "sigma": 1}, "positive mu"),
        ("Beta", {"mu": 0.5, "sigma": 3}, "No Beta distribution"),
        ("Uniform", {"lower": 2}, "lower below upper"),
        ("TruncatedNormal", {"lower": 40}, "no mass"),
        ("LKJ", {"eta": 0}, "positive eta"),
    ],
)
def test_bad_priors_are_refused(name, arguments, message):
    with pytest.raises(BgamError, match=message):
        Prior(name, **arguments)


@pytest.mark.parametrize("bounds", [(0, np.inf), (-np.inf, np.inf), (-np.inf, 2), (-1, 0.9)])
def test_constraint_inverse_and_jacobian(bounds):
    parameter, z = bounded(*bounds), np.linspace(-3, 3, 7)
    assert_allclose(parameter.unconstrain(parameter.constrain(z)), z, atol=1e-13)
    slope = (parameter.constrain(z + 1e-5) - parameter.constrain(z - 1e-5)) / 2e-5
    assert_allclose(parameter.log_jacobian(z), np.log(slope), atol=1e-8)


@pytest.mark.parametrize("bounds", [(0, np.inf), (0.2, 0.9)])
@pytest.mark.parametrize(
    "prior",
    [
        *PRIORS,
        Prior("Gamma", alpha=2, beta=0.5, on="precision"),
        Prior("Uniform", lower=2, upper=40, on="precision"),
        Prior("Normal", mu=2, sigma=3, on="precision"),
    ],
    ids=str,
)
def test_a_cut_prior_integrates_to_its_quantiles(prior, bounds):
    parameter = bounded(*bounds).with_prior(prior)
    assert bounds[0] <= parameter.lower < parameter.start < parameter.upper <= bounds[1]
    grid = np.linspace(*parameter.quantile(np.array([0.1, 0.7])), 2001)
    density = np.exp(parameter.log_prior(grid))
    assert integrate.simpson(density, x=grid) == pytest.approx(0.6, abs=1e-6)


def test_what_cutting_and_stretching_mean():
    x = np.array([0.1, 0.5, 0.8])
    half = bounded().with_prior(Prior("Normal", sigma=2))
    assert_allclose(half.log_prior(x), stats.halfnorm(0, 2).logpdf(x))
    stretched = bounded(-1, 1).with_prior(Prior("Beta", alpha=2, beta=3))
    assert_allclose(stretched.log_prior(x), stats.beta(2, 3, -1, 2).logpdf(x))
    precision = bounded().with_prior(Prior("Gamma", alpha=2, beta=4, on="precision"))
    assert np.mean(precision.draw(np.random.default_rng(0), 20_000) ** -2) == pytest.approx(
        0.5, 0.02
    )


@pytest.mark.parametrize(
    ("bounds", "prior"),
    [
        ((0, np.inf), Prior("Uniform", lower=-2, upper=-1)),
        ((0, np.inf), Prior("Normal", mu=-50)),
        ((0, np.inf), Prior("Uniform", lower=-2, upper=-1, on="precision")),
        ((0, np.inf), Prior("LKJ")),
        ((0.5, np.inf), Prior("Beta", alpha=2, beta=2)),
        ((-1, 1), Prior("Gamma", alpha=1, beta=1, on="precision")),
    ],
)
def test_a_prior_that_does_not_suit_names_the_parameter(bounds, prior):
    with pytest.raises(BgamError, match="p, which lies between"):
        bounded(*bounds).with_prior(prior)


@pytest.mark.parametrize("eta", [1.0, 2.5])
def test_partial_correlations_give_lkj(eta):
    rng, size = np.random.default_rng(3), 4000
    parameters = partial_correlations("r", "abcd", prefix="g:", eta=eta)
    assert [each.key for each in parameters[:3]] == ["r[g:a,b]", "r[g:a,c]", "r[g:b,c]"]
    rows = correlation_root([each.draw(rng, size) for each in parameters], 4)
    root = np.array([[np.broadcast_to(entry, size) for entry in row] for row in rows])
    matrix = np.einsum("iks,jks->ijs", root, root)
    assert_allclose(np.diagonal(matrix), 1)
    # Under LKJ every correlation has the same Beta(eta - 1 + q/2) margin.
    margin = stats.beta(eta + 1, eta + 1, -1, 2)
    for draws in matrix[np.tril_indices(4, -1)]:
        assert stats.kstest(draws, margin.cdf).pvalue > 0.001
