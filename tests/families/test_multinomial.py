"""The multinomial family: its symmetry, and its answers against NumPy and SciPy."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import matrix, with_draws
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
    fits = fitted(), fitted(order)
    assert_allclose(*(table(fit.predict()) for fit in fits), atol=1e-4)
    assert fits[0].aic == pytest.approx(fits[1].aic, abs=0.01)
    odds = [
        fit.predict(scale="link", parameter=name).to_frame()
        for fit, name in zip(fits, (order[0], "a"), strict=True)
    ]
    assert_allclose(odds[0]["sd"], odds[1]["sd"], rtol=2e-3)


def test_the_marginal_likelihood_is_the_integral_over_subjects():
    fit = model(formula="y ~ x + (1 | id)").fit("ml")
    odds = np.c_[np.zeros(len(DATA)), table(fit.predict(scale="link", random="typical"))]
    sds = [fit.posterior.point[f"tau[{name}:(1|id)]"] for name in ("shared", "b", "c")]
    root = np.linalg.cholesky(sds[0] ** 2 + np.diag(sds[1:]) ** 2)
    z = np.array(list(itertools.product(np.linspace(-5, 5, 41), repeat=2)))
    logs = special.log_softmax(odds[:, None] + np.pad(z @ root.T, [(0, 0), (1, 0)]), axis=2)
    logs = logs[DATA.index, :, pd.Categorical(DATA["y"]).codes].reshape(-1, 10, len(z)).sum(axis=1)
    exact = special.logsumexp(logs, axis=1, b=special.softmax(-(z**2).sum(axis=1) / 2)).sum()
    assert fit.marginal_loglik == pytest.approx(exact, abs=0.1)


def test_too_many_categories_for_quadrature_warn():
    data = DATA.assign(y=DATA["y"] + (DATA.index % 4).astype(str))
    with pytest.warns(bgam.BgamWarning, match="could not be integrated out"):
        bgam.Model("y ~ (1 | g)", data, "multinomial").fit("ml")


def test_the_null_deviance_is_that_of_the_categories_shares():
    counts = DATA["y"].value_counts()
    null = -2 * counts @ np.log(counts / len(DATA))
    assert fitted().deviance_explained == pytest.approx(1 - fitted().deviance / null)


@pytest.mark.parametrize(("random", "error"), [("typical", 1e-12), ("population", 0.003)])
def test_a_standardised_curve_is_the_average_of_the_rows(random, error):
    data = DATA.assign(z=np.arange(len(DATA)) % 40 / 40)
    fit = with_draws(bgam.Model("y ~ g * x + z + (1 | id)", data, "multinomial").fit("reml"), 4)
    curve = fit.curve("x", at={"x": [0.1, 0.2, 0.3, 0.4]}, others="average", random=random)

    def average(x):
        draws = np.asarray(fit.predict(data.assign(x=x), random=random).draws)
        return draws.reshape(4, -1, 3).mean(axis=1)

    assert_allclose(matrix(curve)[:, 3:6], average(0.2), atol=error)
    slope = (average(0.2 + 1e-5) - average(0.2 - 1e-5)) / 2e-5
    assert_allclose(matrix(curve.derivative())[:, 3:6], slope, atol=max(5 * error, 1e-8))


def test_the_slope_of_a_population_probability_is_its_difference():
    fit, x = with_draws(fitted(), 4), np.array([0.3 - 1e-5, 0.3, 0.3 + 1e-5])
    curve = fit.curve("x", at={"x": x})
    values, slopes = (matrix(each).reshape(4, 3, 3) for each in (curve, curve.derivative()))
    assert_allclose(slopes[:, 1], (values[:, 2] - values[:, 0]) / 2e-5, atol=1e-7)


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


def test_a_column_or_a_category_may_look_like_a_label():
    data = DATA.assign(shared=DATA["g"], y=DATA["y"].replace("b", "shared:b"))
    formula = "y ~ shared:x + s(x, k=5) + s(x, by=shared, k=4)"
    design = bgam.Model(formula, data, "multinomial").specification.design
    overlaps = [note.split()[0] for note in design.notes if "overlaps" in note]
    assert {"c:s(x)", "shared:b:s(x)"} <= set(overlaps)
    assert "shared:s(x)" not in overlaps
    _, partner = design.with_partners(design.select("shared:b:s(x):shared[v]"))
    assert design.terms[partner].label == "shared:s(x):shared[v]"


def test_the_check_does_not_advise_a_correlation_that_is_refused():
    data = DATA.assign(y=np.repeat(DATA["y"].to_numpy()[::5], 5))
    text = str(bgam.Model("y ~ x", data, "multinomial").fit("reml").check())
    assert "Autocorrelation" in text
    assert "correlation=" not in text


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
    ours, theirs = (f.term("b:s(x)").to_frame() for f in (bgam.load(tmp_path / "fit.nc"), fitted()))
    assert_allclose(ours["sd"], theirs["sd"])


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
