"""Population means and new subjects, against closed forms and adaptive quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws
from scipy import integrate, special, stats

from bgam import BgamError

INVERSE = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(min(eta, 50))),
    "cauchit": lambda eta: 0.5 + np.arctan(eta) / np.pi,
}
AT = {"x": [0.7, 2.8]}


def average(function, centre, sd):
    def integrand(z):
        return function(centre + sd * z) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    return integrate.quad(integrand, -10, 10, points=[np.clip(-centre / sd, -9, 9)], limit=200)[0]


def test_poisson_population_is_typical_times_a_factor_in_each_draw():
    fit = fitted("count ~ s(x, k=5) + (1 | id)", family="poisson")
    for each in (fit, with_draws(fit)):
        factor = np.exp(each.posterior.hyper["tau[(1|id)]"] ** 2 / 2)[:, None]
        typical = matrix(each.curve("x", n=5, random="typical"))
        assert_allclose(matrix(each.curve("x", n=5)), typical * factor, rtol=1e-12)
        link = [matrix(each.curve("x", scale="link", random=r)) for r in ("population", "typical")]
        assert_allclose(*link)


@pytest.mark.parametrize("link", INVERSE)
@pytest.mark.parametrize("size", [0.1, 1, 15])
def test_correlated_slopes_by_quadrature(link, size):
    fit = fitted("cbind(hits, misses) ~ x + (1 + x | id)", family="binomial", link=link)
    fit = with_draws(fit, 4, tau=size)
    report = fit.specification.report(fit.posterior.hyper)
    (a, b), rho = report["tau"][1].T[:, :, None], report["corr"][1]
    x = np.array(AT["x"])
    sd = np.sqrt(a**2 + 2 * rho * a * b * x + (b * x) ** 2)
    eta = matrix(fit.curve("x", at=AT, scale="link"))
    expected = np.vectorize(lambda m, s: average(INVERSE[link], m, s))(eta, sd)
    assert_allclose(matrix(fit.curve("x", at=AT)), expected, atol=3e-8)


def test_both_predictors_of_a_zero_inflated_model_are_integrated():
    fit = fitted("zeros ~ x + (1 | id)", "zi ~ x + (1 | id)", family="zero_inflated_poisson")
    fit = with_draws(fit, 4)
    for key in fit.posterior.hyper:
        fit.posterior.hyper[key][:] = [0.5, 1, 2, 3]
    sd = np.array([0.5, 1, 2, 3])[:, None]
    eta, logit = (matrix(fit.curve("x", at=AT, scale="link", parameter=p)) for p in ("mu", "zi"))
    zi = np.vectorize(lambda m, s: average(special.expit, m, s))(logit, sd)
    assert_allclose(matrix(fit.curve("x", at=AT, parameter="zi")), zi, rtol=1e-6)
    assert_allclose(matrix(fit.curve("x", at=AT)), (1 - zi) * np.exp(eta + sd**2 / 2), rtol=1e-6)


def test_lognormal_population():
    fit = with_draws(fitted("positive ~ x + (1 | id)", family="lognormal"), 4)
    variance = (fit.posterior.hyper["sigma"] ** 2 + fit.posterior.hyper["tau[(1|id)]"] ** 2)[
        :, None
    ]
    eta = matrix(fit.curve("x", at=AT, scale="link"))
    assert_allclose(matrix(fit.curve("x", at=AT)), np.exp(eta + variance / 2))


def test_no_population_mean_under_an_inverse_link():
    fit = fitted("positive ~ x + (1 | id)", family="gamma", link="inverse")
    with pytest.raises(BgamError, match="typical"):
        fit.curve("x")
    assert np.isfinite(fit.curve("x", random="typical").to_frame().estimate).all()


@pytest.mark.parametrize("effects", ["(1 + x | id)", "s(x, id, bs='fs', m=1, k=4)"])
def test_new_subjects_average_to_the_population(effects):
    fit = fitted(f"cbind(hits, misses) ~ s(x, k=5) + {effects}", family="binomial")
    new, population = matrix(fit.curve("x", n=4, random="new")), matrix(fit.curve("x", n=4))
    assert (new.std(axis=0) > 2 * population.std(axis=0)).all()
    error = (new - population).std(axis=0) / np.sqrt(len(new))
    assert (np.abs((new - population).mean(axis=0)) < 4 * error).all()


def test_each_new_label_gets_one_draw_that_its_rows_share():
    fit = with_draws(fitted("y ~ s(x, k=5) + (1 | id)"), 2000)
    rows = panel().iloc[:3].assign(id=[70, 71, 70])
    new = matrix(fit.predict(rows, random="new"))
    effects = new - matrix(fit.predict(rows, random="typical"))
    assert_allclose(effects[:, 0], effects[:, 2], atol=1e-12)
    assert abs(np.corrcoef(effects[:, 0], effects[:, 1])[0, 1]) < 0.1
    assert stats.kstest(effects[:, 0] / fit.posterior.hyper["tau[(1|id)]"], "norm").pvalue > 0.001
    assert_allclose(matrix(fit.predict(rows.iloc[[1]], random="new"))[:, 0], new[:, 1])
    assert not np.allclose(matrix(fit.predict(rows, random="new", seed=1)), new)
    assert len(fit.predict(rows.assign(id="someone"), random="new").to_frame()) == 3
