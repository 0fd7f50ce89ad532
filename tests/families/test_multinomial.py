"""The multinomial family: its symmetry, and its answers against NumPy and SciPy."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bgam
from bgam.latent.coordinates import Coordinates
from bgam.results.means.log_likelihood import pointwise

FORMULA = "y ~ g + s(x, k=6) + (1 | id)"


def simulate(n=300):
    rng = np.random.default_rng(0)
    x, g, subject = rng.random(n), rng.choice(["u", "v"], n), np.arange(n) // 10
    logits = np.c_[2 * np.sin(6 * x), g == "v", x] + rng.normal(0, 1, (n, 3))[subject]
    y = np.array(["a", "b", "c"])[np.argmax(logits + rng.gumbel(size=(n, 3)), axis=1)]
    return pd.DataFrame({"x": x, "g": g, "id": subject, "y": y})


DATA = simulate()


def model(order="abc", formula=FORMULA, **options):
    data = DATA.assign(y=pd.Categorical(DATA["y"], list(order)))
    return bgam.Model(formula, data, "multinomial", **options)


@cache
def fitted(order="abc"):
    return model(order).fit("reml")


def table(estimate, column="estimate"):
    """Return rows by categories, in alphabetical order."""
    frame = estimate.to_frame()
    return np.column_stack([own[column] for _, own in frame.groupby(frame["category"].map(str))])


@pytest.mark.parametrize("order", ["bca", "cab"])
def test_the_first_category_does_not_matter(order):
    ours, theirs = (fitted(each).predict() for each in ("abc", order))
    assert_allclose(table(ours), table(theirs), atol=0.01)
    # Random effects are integrated out approximately, so compare the SDs without them.
    fits = [model(each, "y ~ g + s(x, k=6)").fit("reml") for each in ("abc", order)]
    assert_allclose(*(table(fit.predict()) for fit in fits), atol=1e-4)
    assert_allclose(*(table(fit.predict(), "sd") for fit in fits), rtol=0.1)
    assert fits[0].aic == pytest.approx(fits[1].aic, abs=0.05)


def test_every_pair_of_categories_has_the_same_prior():
    fit = model(formula="y ~ g + s(x, k=6)").prior_fit(seed=1, draws=4000)
    draws = np.asarray(fit.predict(DATA[:3], scale="link").draws).reshape(-1, 3, 2)
    odds = np.pad(draws, [(0, 0), (0, 0), (1, 0)])
    spreads = [stats.iqr(odds[..., a] - odds[..., b], 0) for a, b in [(1, 0), (2, 0), (2, 1)]]
    assert_allclose(spreads, [spreads[0]] * 3, rtol=0.06)


def test_the_samplers_prior_is_the_one_that_is_drawn():
    coordinates = Coordinates(model().specification)
    law = stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]])
    gaps, (prior,) = [], coordinates.others({})
    for delta in np.random.default_rng(0).normal(size=(2, coordinates.spec.design.size)):
        own = delta[prior.places.T]
        found = prior.log_ratio(list(own)).sum() + stats.norm.logpdf(own).sum()
        gaps.append(found - law.logpdf(own.T).sum())
    assert own.shape == (2, 3)
    assert gaps[0] == pytest.approx(gaps[1])


def test_terms_log_odds_probabilities_and_densities_agree():
    fit, rows = fitted(), DATA[:20]
    odds = table(fit.predict(rows, scale="link"))
    chances = special.softmax(np.c_[np.zeros(20), odds], axis=1)
    assert_allclose(table(fit.predict(rows)), chances)
    assert_allclose(table(fit.predict(rows, scale="probability")), chances)
    labels = ["c:Intercept", "c:g", "c:s(x)", "c:(1|id)", "shared:(1|id)"]
    assert_allclose(sum(fit.term(t, rows).to_frame()["estimate"] for t in labels), odds[:, 1])
    assert_allclose(fit.predict(rows, scale="link", parameter="c").to_frame().estimate, odds[:, 1])
    drawn = np.asarray(fit.predict(rows).draws).reshape(-1, 20, 3)
    own = drawn[:, range(20), pd.Categorical(rows["y"], list("abc")).codes]
    assert_allclose(pointwise(fit.specification, fit.posterior, np.arange(20)), np.log(own))


def test_population_probabilities_are_averages_over_subjects():
    fit, rows = fitted(), DATA[:4]
    odds = np.c_[np.zeros(4), table(fit.predict(rows, scale="link", random="typical"))]
    sds = [fit.posterior.point[f"tau[{name}:(1|id)]"] for name in ("shared", "b", "c")]
    nodes, weights = special.roots_hermitenorm(15)
    expected = sum(
        weights[own].prod() * special.softmax(odds + nodes[own] * sds, axis=1)
        for own in map(list, itertools.product(range(15), repeat=3))
    )
    found = table(fit.predict(rows, random="population"))
    assert_allclose(found, expected / weights.sum() ** 3, atol=0.003)


def test_simulated_categories_have_their_probabilities():
    fit = fitted()
    drawn = np.asarray(fit.simulate(DATA[:5], seed=1).draws).reshape(-1, 5, 1)
    chances = np.asarray(fit.predict(DATA[:5]).draws).reshape(-1, 5, 3)
    assert_allclose((drawn == [1, 2, 3]).mean(axis=0), chances.mean(axis=0), atol=0.03)
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    assert np.sum(fit.residuals("deviance") ** 2) == pytest.approx(fit.deviance)


def test_a_smooth_of_the_first_category_alone_is_found_in_each_other():
    tests = fitted().summary()["Smooths and random effects"]["p_value"]
    assert (tests[["b:s(x)", "c:s(x)"]] < 1e-4).all()


def test_two_categories_are_binomial():
    data = DATA.assign(y=DATA["y"] == "a")
    ours, theirs = (
        bgam.Model("y ~ s(x)", data, f).fit("reml") for f in ("multinomial", "binomial")
    )
    assert_allclose(ours.coefficients["estimate"][:1], theirs.coefficients["estimate"][:1], 1e-3)
    assert ours.loglik == pytest.approx(theirs.loglik, abs=1e-3)


def test_a_saved_fit_answers_alike(tmp_path):
    fitted().save(tmp_path / "fit.nc")
    ours, theirs = (f.curve("x", n=3, by="g") for f in (bgam.load(tmp_path / "fit.nc"), fitted()))
    assert_allclose(table(ours, "lower"), table(theirs, "lower"))


def test_one_prior_covers_every_category():
    spec = model(priors={"unpenalised": bgam.Prior("Normal", sigma=2)}).specification
    assert [spec.unpenalised_sd(name) for name in "bc"] == [2, 2]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: fitted().residuals("pearson"), "no pearson residuals"),
        (lambda: fitted().r_squared(), "no variance"),
        (lambda: fitted().curve("x", scale="quantile"), "scale='probability'"),
        (lambda: fitted().curve("x", parameter="b"), "needs scale='link'"),
        (lambda: fitted().curve("x", parameter="a", scale="link"), "Choose from 'b', 'c'"),
        (lambda: model(formula=["y ~ x", "a ~ g"]), "Choose from 'b', 'c'"),
        (lambda: model(correlation=bgam.correlation.Exponential("x", "id")), "no serial"),
        (lambda: bgam.Model("id ~ x", DATA, "multinomial"), "2 to 20 categories"),
        (lambda: bgam.Model("y ~ x", DATA.replace("b", "mu"), "multinomial"), "Rename it"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(bgam.BgamError, match=message):
        ask()
