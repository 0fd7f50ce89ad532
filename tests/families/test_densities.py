"""Each family against SciPy, finite differences and simulation."""

import numpy as np
import pytest
from families.cases import CENSORABLE, EVERY_LINK, EXTRAS, Compound, case, raw
from numpy.testing import assert_allclose
from scipy import optimize, stats

from bgam import symbolic as sym
from bgam.families import Rows, get_family
from bgam.families.links import LINKS
from bgam.families.tweedie import Tweedie

PRECISION_WEIGHTS = ("gaussian", "lognormal", "gamma")
VARIANTS = [(name, link, False) for name, link in EVERY_LINK]
VARIANTS += [(name, link, True) for name, link in EVERY_LINK if name in CENSORABLE]
INFORMED = [pair for pair in EVERY_LINK if pair[0] not in ("ordinal", "beta_binomial")]


@pytest.mark.parametrize(("name", "link", "censored"), VARIANTS)
def test_log_density_is_scipys(name, link, censored):
    c = case(name, link, censored=censored)
    y, status = c.counts, c.rows.status
    expected = c.scipy.logpmf(y) if c.family.discrete else c.scipy.logpdf(y)
    if censored:
        expected = np.where(status < 0, c.scipy.logcdf(y), expected)
        expected = np.where(status > 0, c.scipy.logsf(y - c.family.discrete), expected)
    if name not in PRECISION_WEIGHTS:
        expected = expected * c.rows.weights
    assert_allclose(c.family.log_density(c.rows, c.eta, c.p), expected, rtol=1e-9, atol=1e-12)
    assert_allclose(c.derivatives([])[0], expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("count", [14.0, 2e10])
@pytest.mark.parametrize("theta", [0.02, 0.2, 3.0])
def test_a_count_censored_far_below_its_mean_keeps_its_tail_and_derivatives(theta, count):
    def expected(eta):
        return np.log1p(-stats.nbinom.cdf(count - 1, theta, theta / (theta + np.exp(eta))))

    eta, at = sym.symbol("eta"), np.array([10.0, 20.0, 24.0, 27.0, 40.0, 120.0, 520.0])
    at = at[at > np.log(count)]
    rows = case("negative_binomial", censored=True).rows._replace(y=count, weights=1.0, status=1.0)
    tail = get_family("negative_binomial").log_density(rows, eta, {"theta": theta})
    (score,) = sym.gradient(tail, [eta])
    found = sym.evaluator([tail, score, *sym.gradient(score, [eta])], [eta])(at)
    down, here, up = (expected(at + step) for step in (-0.01, 0, 0.01))
    wanted = [here, (up - down) / 0.02, (up - 2 * here + down) / 0.01**2]
    assert_allclose(found, wanted, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize(("name", "link"), EVERY_LINK)
def test_moments_and_cdf_are_scipys(name, link):
    c = case(name, link, weighted=name != "lognormal")
    trials = c.rows.trials
    assert_allclose(c.family.mean(c.eta, c.p), c.scipy.mean() / trials)
    assert_allclose(c.family.variance(c.rows, c.eta, c.p), c.scipy.var() / trials**2)
    below, at = c.family.cdf(c.rows, c.eta, c.p)
    assert_allclose(at, c.scipy.cdf(c.counts), atol=1e-10)
    expected = c.scipy.cdf(c.counts - c.family.discrete)
    assert_allclose(below, expected * (c.counts > 0 if c.family.mass_at_zero else 1), atol=1e-10)


def test_a_censored_row_spans_its_tail():
    c = case("poisson", censored=True)
    below, at = c.family.cdf(c.rows, c.eta, c.p)
    assert_allclose((at - below) ** c.rows.weights, np.exp(c.derivatives([])[0]))


@pytest.mark.parametrize("name", EXTRAS)
def test_draws_follow_the_cdf(name):
    c, rng = case(name), np.random.default_rng(0)
    eta = np.tile(c.eta, (300, 1))
    p = {key: np.full((300, 1), value) for key, value in c.p.items()}
    y = c.family.draw(rng, c.rows._replace(y=None), eta, p)
    assert y.shape == eta.shape
    below, at = c.family.cdf(c.rows._replace(y=y), eta, p)
    assert stats.kstest(rng.uniform(below, at).ravel(), "uniform").pvalue > 0.001


@pytest.mark.parametrize(("name", "link"), INFORMED)
def test_information_is_the_mean_curvature(name, link):
    c = case(name, link, n=6)
    y = c.family.draw(np.random.default_rng(1), c.rows, np.tile(c.eta, (4000, 1)), c.p)
    rows = c.rows._replace(y=y)
    error = -c.derivatives(["eta", "eta"], rows=rows)[2] - c.family.information(rows, c.eta, c.p)
    assert np.all(np.abs(error.mean(0)) < 4.5 * error.std(0) / np.sqrt(len(y)) + 1e-9)


@pytest.mark.parametrize(("name", "link", "censored"), VARIANTS)
def test_derivatives_match_finite_differences(name, link, censored):
    c, step = case(name, link, censored=censored, n=12), 1e-5
    exact = c.derivatives(["eta"] * 3)
    up, down = (c.derivatives(["eta"] * 2, c.eta + sign * step) for sign in (1, -1))
    for order in range(3):
        assert_allclose(exact[order + 1], (up[order] - down[order]) / (2 * step), 1e-5, 1e-6)
    for key, value in c.p.items():
        slope = c.derivatives([key])[1]
        up, down = (
            c.family.log_density(c.rows, c.eta, c.p | {key: value + sign * step})
            for sign in (1, -1)
        )
        assert_allclose(slope, (up - down) / (2 * step), 1e-5, 1e-6)


WHOLE_LINE = [
    (name, link)
    for name, link in EVERY_LINK
    if link in ("logit", "probit", "cloglog", "cauchit") or (link == "log" and name != "binomial")
]


@pytest.mark.parametrize(("name", "link"), WHOLE_LINE)
@pytest.mark.parametrize("eta", [-300.0, -40.0, 40.0, 300.0])
def test_far_out_on_the_link_scale_all_is_finite(name, link, eta):
    c = case(name, link)
    eta = np.full_like(c.eta, eta)
    assert np.isfinite(c.derivatives(["eta"] * 3, eta)).all()
    information = c.family.information(c.rows, eta, c.p)
    assert information is None or np.all((information >= 0) & np.isfinite(information))


OUTSIDE = [
    (name, link, censored, eta)
    for name, link, censored in VARIANTS
    for eta in (-0.3, 1.3)
    if name not in ("gaussian", "student_t", "shash")
    and (
        (eta < 0 and link in ("identity", "inverse", "sqrt"))
        or (eta > 0 and name == "binomial" and link in ("identity", "log"))
    )
]


@pytest.mark.parametrize(("name", "link", "censored", "eta"), OUTSIDE)
def test_an_impossible_mean_has_no_density_and_no_draw(name, link, censored, eta):
    c = case(name, link, censored=censored)
    outside = np.full_like(c.eta, eta)
    assert not np.any(c.family.log_density(c.rows, outside, c.p) > -np.inf)
    assert not np.any(c.derivatives([], outside)[0] > -np.inf)
    y = c.family.draw(np.random.default_rng(0), c.rows, np.stack([outside, c.eta]), c.p)
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()


@pytest.mark.parametrize("name", EXTRAS)
def test_draws_survive_missing_and_extreme_predictors(name):
    c = case(name)
    y = c.family.draw(np.random.default_rng(0), Rows(None), np.array([np.nan, -200, 200]), c.p)
    assert np.isnan(y[0])
    assert np.isfinite(y[1:]).all()


@pytest.mark.parametrize(("phi", "power"), [(0.01, 1.05), (0.01, 1.9), (0.3, 1.02), (5, 1.98)])
def test_tweedie_with_many_terms(phi, power):
    y, mu = np.array([0.8, 1.0, 1.2]), np.array([0.9, 1.0, 1.0])
    family, response = get_family("tweedie").prepare(raw(y))
    p, exact = {"relative_phi": phi, "power": power}, Compound(mu, phi, power, 3000)
    assert_allclose(family.cdf(response.rows, np.log(mu), p)[1], exact.cdf(y), atol=1e-8)
    assert_allclose(family.log_density(response.rows, np.log(mu), p), exact.logpdf(y), atol=1e-8)


@pytest.mark.parametrize("phi", [0.05, 2.0, 500.0])
@pytest.mark.parametrize("y", [1e-200, 1e-6, 0.3, 1 - 1e-12])
def test_beta_deviance_is_zero_at_the_best_mean(y, phi):
    family, rows, p = get_family("beta"), Rows(np.array([y])), {"phi": phi}

    def loss(eta):
        return -family.log_density(rows, eta, p)[0]

    best = optimize.minimize_scalar(loss, bounds=(-30, 30), options={"xatol": 1e-8}).fun
    assert_allclose(family.deviance(rows, np.array([0.4]), p), 2 * (loss(0.4) - best), atol=1e-6)


@pytest.mark.parametrize("name", [n for n in EXTRAS if n.startswith(("hurdle", "shash", "beta_"))])
def test_deviance_is_twice_what_the_best_mean_gains(name):
    c = case(name, weighted=False, n=12)
    grid = np.r_[-40, np.linspace(-8, 12, 40_001), 40][:, None]
    # A hurdle's own part could be certain too.
    certain = {"hu": 1.0 * (c.rows.y == 0)} if "hu" in c.p else {}
    best = c.family.log_density(c.rows, grid, c.p | certain).max(axis=0)
    expected = 2 * (best - c.family.log_density(c.rows, c.eta, c.p))
    assert_allclose(c.family.deviance(c.rows, c.eta, c.p), expected, atol=2e-6)


@pytest.mark.parametrize("phi", [0.3, 20.0, 2000.0, 1e6])
@pytest.mark.parametrize("mu", [0.1, 0.5, 0.999])
def test_beta_binomial_cdf_of_many_trials(mu, phi):
    k = np.arange(3001)
    expected = np.cumsum(stats.betabinom.pmf(k, 3000, mu * phi, (1 - mu) * phi))
    rows, eta = Rows(k / 3000, 1.0, 3000.0), np.log(mu / (1 - mu))
    assert_allclose(
        get_family("beta_binomial").cdf(rows, eta, {"phi": phi})[1], expected, atol=1e-5
    )


@pytest.mark.parametrize("name", ["hurdle_poisson", "hurdle_negative_binomial"])
def test_a_hurdle_count_with_a_vanishing_mean_is_one(name):
    c, eta = case(name), np.full(5000, -50.0)
    assert_allclose(c.family.mean(eta, c.p), 0.7)
    assert_allclose(c.family.variance(Rows(None), eta, c.p), 0.21)
    assert_allclose(c.family.cdf(Rows(1.0), eta, c.p), np.outer([0.3, 1], np.ones(5000)))
    assert set(c.family.draw(np.random.default_rng(0), Rows(None), eta, c.p)) == {0, 1}


def test_ordinal_probabilities_and_cutpoints():
    c = case("ordinal")
    assert_allclose(c.family.probabilities(c.eta, c.p), c.scipy.shares)
    labels, values = c.family.report(c.p)["cutpoint"]
    assert labels == ("2|3", "3|4")
    assert_allclose(values, [0.2, 1.0])


@pytest.mark.parametrize("censored", [False, True])
@pytest.mark.parametrize("size", [1e9, 1e15, 1e40, 1e90])
@pytest.mark.parametrize(
    ("name", "key", "limit"),
    [("negative_binomial", "theta", "poisson"), ("student_t", "nu", "gaussian")],
)
def test_the_poisson_and_normal_limits_are_reached(name, key, limit, size, censored):
    c, simple = case(name, weighted=False, censored=censored), get_family(limit)
    c.p[key] = size
    value, *slopes = c.derivatives([key] * 3)
    assert_allclose(value, simple.log_density(c.rows, c.eta, c.p), atol=1e-4 if censored else 1e-6)
    assert_allclose([slope * size**k for k, slope in enumerate(slopes, 1)], 0, atol=1e-4)
    assert_allclose(c.family.cdf(c.rows, c.eta, c.p), simple.cdf(c.rows, c.eta, c.p), atol=1e-6)


@pytest.mark.parametrize("theta", [999.0, 1001.0, 1e4])
def test_the_series_for_a_large_theta_is_exact(theta):
    y, mu = np.array([0.0, 3, 900, 40_000]), np.array([2.0, 2, 1000, 41_000])
    value = get_family("negative_binomial").log_density(Rows(y), np.log(mu), {"theta": theta})
    assert_allclose(value, stats.nbinom.logpmf(y, theta, theta / (theta + mu)), atol=1e-9, rtol=0)


@pytest.mark.parametrize("spread", [0.0, 0.03, 0.48])
def test_the_tweedie_density_of_many_draws_is_that_of_few(spread):
    rng, y = np.random.default_rng(0), np.array([0.0, 1e-3, 0.4, 3.0, 40.0])
    family = Tweedie(LINKS["log"])
    draws = rng.uniform(-spread, spread, (2, 800, 1))

    def density(some):
        p = {"relative_phi": np.exp(draws[0, some]), "power": 1.5 + draws[1, some]}
        return family.log_density(Rows(y), np.ones(5), p)

    halves = np.vstack([density(slice(400)), density(slice(400, None))])
    np.testing.assert_allclose(density(slice(None)), halves, rtol=0, atol=1e-8)
