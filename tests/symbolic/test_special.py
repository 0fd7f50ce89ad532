"""The incomplete functions, the Tweedie series and zeta against independent sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bgam import symbolic as sym
from bgam.symbolic import hurwitz


@pytest.mark.parametrize(("k", "mean"), [(3, 2.0), (400, 1.5), (5, 900.0), (20_000, 14_000.0)])
def test_incomplete_gamma_is_a_poisson_tail(k, mean):
    terms = stats.poisson.logpmf(np.arange(k + 5000), mean)
    assert_allclose(sym.log_gammainc(k, mean), special.logsumexp(terms[k:]), 1e-11, 1e-9)
    assert_allclose(sym.log_gammaincc(k, mean), special.logsumexp(terms[:k]), 1e-11, 1e-9)


@pytest.mark.parametrize(("k", "n", "p"), [(3, 10, 0.4), (300, 320, 0.01), (7000, 10_000, 0.5)])
def test_incomplete_beta_is_a_binomial_tail(k, n, p):
    expected = special.logsumexp(stats.binom.logpmf(np.arange(k, n + 1), n, p))
    assert_allclose(sym.log_betainc(k, n - k + 1, p), expected, rtol=1e-12)


@pytest.mark.filterwarnings("error")
def test_incomplete_functions_at_the_ends():
    assert list(sym.log_gammainc(2.0, np.array([0, np.inf]))) == [-np.inf, 0]
    assert list(sym.log_gammaincc(2.0, np.array([0, np.inf]))) == [0, -np.inf]
    assert list(sym.log_betainc(2.0, 3.0, np.array([0.0, 1.0]))) == [-np.inf, 0]


@pytest.mark.parametrize("p", [1.01, 1.2, 1.5, 1.9, 1.99])
@pytest.mark.parametrize("phi", [0.02, 1.0, 30.0])
def test_tweedie_series_gives_the_poisson_mixture_of_gammas(p, phi):
    y = np.geomspace(1e-3, 200, 15)
    rate, shape = y ** (2 - p) / (phi * (2 - p)), (2 - p) / (p - 1)
    j = np.arange(1, 2 * rate.max() + 200)[:, None]
    sizes = stats.gamma.logpdf(y, j * shape, scale=phi * (p - 1) * y ** (p - 1))
    expected = special.logsumexp(stats.poisson.logpmf(j, rate) + sizes, axis=0)
    rest = y ** (2 - p) * (1 / (1 - p) - 1 / (2 - p)) / phi - np.log(y)
    assert_allclose(sym.tweedie_series(y, phi, p), expected - rest, rtol=1e-11, atol=1e-11)
    alone = [sym.tweedie_series(each, phi, p) for each in y]
    assert_allclose(alone, expected - rest, rtol=1e-11, atol=1e-11)


def test_tweedie_series_broadcasts_and_survives_bad_parameters():
    values = sym.tweedie_series(np.array([0.0, 2.0]), np.array([[1.0], [np.nan]]), 1.5)
    assert_allclose(values, [[0, sym.tweedie_series(2.0, 1.0, 1.5)], [0, np.nan]])


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_zeta_matches_scipy_to_rounding(order):
    points = np.geomspace(1e-8, 1e12, 501)
    assert_allclose(hurwitz.zeta(float(order), points), special.zeta(order, points), rtol=4e-15)
