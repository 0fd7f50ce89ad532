"""Centiles of the response, against SciPy's distributions and brute-force integrals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from families.cases import Hurdle, SinhArcsinh
from results.fitted_examples import fitted, matrix, panel, with_draws
from scipy import special, stats

import bgam

Q = [0.03, 0.5, 0.97]
Z = np.linspace(-7, 7, 561)
SHARES = stats.norm.pdf(Z) / stats.norm.pdf(Z).sum()


def negative_binomial(eta, p):
    return stats.nbinom(p["theta"], p["theta"] / (p["theta"] + np.exp(eta)))


FAMILIES = {
    "gaussian": ("y", lambda eta, p: stats.norm(eta, p["sigma"])),
    "student_t": ("y", lambda eta, p: stats.t(p["nu"], eta, p["sigma"])),
    "lognormal": ("positive", lambda eta, p: stats.lognorm(p["sigma"], scale=np.exp(eta))),
    "gamma": ("positive", lambda eta, p: stats.gamma(p["shape"], scale=np.exp(eta) / p["shape"])),
    "beta": (
        "I(positive / 20)",
        lambda eta, p: stats.beta(p["phi"] * special.expit(eta), p["phi"] * special.expit(-eta)),
    ),
    "poisson": ("count", lambda eta, p: stats.poisson(np.exp(eta))),
    "negative_binomial": ("count", negative_binomial),
}


def example(family, terms="x + z + (1 | id)"):
    fit = with_draws(fitted(f"{FAMILIES[family][0]} ~ {terms}", family=family), 20)
    return fit, {key: draws[:, None, None] for key, draws in fit.posterior.hyper.items()}


def assert_holds(at_most, centiles, discrete):
    if discrete:
        assert (at_most(centiles) >= Q).all()
        assert (at_most(centiles - 1) < Q).all()
    else:
        np.testing.assert_allclose(at_most(centiles) - Q, 0, atol=2e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_subjects_centiles_are_the_familys(family):
    (fit, p), rows = example(family), panel().head(12)
    centiles = fit.predict(rows, scale="quantile", q=Q)
    eta = matrix(fit.predict(rows, scale="link"))[..., None]
    expected = FAMILIES[family][1](eta, p).ppf(Q)
    np.testing.assert_allclose(matrix(centiles), expected.reshape(20, -1), 1e-8, 1e-10)
    assert centiles.to_frame()["q"].tolist() == Q * 12
    assert centiles.grid.index.equals(rows.index.repeat(3))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_populations_centiles_include_the_spread_between_subjects(family):
    fit, p = example(family)
    centiles = matrix(fit.curve("x", n=4, scale="quantile", q=Q)).reshape(20, 4, 3)
    eta = matrix(fit.curve("x", n=4, scale="link"))[..., None]
    (sd,) = (draws for key, draws in p.items() if "id" in key)
    subjects = FAMILIES[family][1](eta + sd * Z[:, None, None, None], p)
    discrete = fit.specification.family.discrete
    assert_holds(lambda y: np.tensordot(SHARES, subjects.cdf(y), 1), centiles, discrete)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson"])
@pytest.mark.parametrize("others", ["median", "average"])
def test_averaged_rows_have_the_centiles_of_their_mixture(family, others):
    fit, p = example(family, "x + z + sex")
    curve = fit.curve("x", n=4, scale="quantile", q=Q, others=others)
    data = panel() if others == "average" else panel().assign(z=panel()["z"].median())
    etas = [matrix(fit.predict(data.assign(x=x), scale="link")).T for x in curve.grid["x"][::3]]
    rows = FAMILIES[family][1](np.stack(etas, axis=2)[..., None], p)
    centiles = matrix(curve).reshape(20, 4, 3)
    assert_holds(lambda y: rows.cdf(y).mean(axis=0), centiles, family == "poisson")


@pytest.mark.parametrize("family", ["tweedie", "zero_inflated_poisson"])
def test_zeros_count(family):
    fit = fitted("zeros ~ x + z", family=family)
    rows = panel().head(3)
    centiles = with_draws(fit, 20).predict(rows, scale="quantile", q=[0.03, 0.8]).to_frame()
    assert (centiles["upper"][::2] == 0).all()
    simulated = np.quantile(matrix(fit.simulate(rows)), 0.8, axis=0)
    np.testing.assert_allclose(centiles["estimate"][1::2], simulated, rtol=0.1)


def hurdle(family):
    return lambda eta, hu, p: Hurdle(special.expit(hu), FAMILIES[family][1](eta, p))


def sinh_arcsinh(eta, log_sigma, p):
    return SinhArcsinh(eta, np.exp(log_sigma), p["skew"], p["tail"])


TWO_PARTS = {
    "hurdle_poisson": ("zeros", "hu", hurdle("poisson")),
    "hurdle_negative_binomial": ("zeros", "hu", hurdle("negative_binomial")),
    "hurdle_gamma": ("I(positive * (zeros > 0))", "hu", hurdle("gamma")),
    "hurdle_lognormal": ("I(positive * (zeros > 0))", "hu", hurdle("lognormal")),
    "shash": ("y", "sigma", sinh_arcsinh),
}


@pytest.mark.parametrize("family", TWO_PARTS)
def test_centiles_with_a_second_formula_and_effects_in_both(family):
    (response, second, law), z = TWO_PARTS[family], Z[::10]
    formulas = f"{response} ~ x + (1 | id)", f"{second} ~ z + (1 | id)"
    fixed = {"tau[(1|id)]": 0.2, f"tau[{second}:(1|id)]": 0.5}
    fixed |= {"skew": 0.4, "tail": 0.8} if family == "shash" else {}
    fit = with_draws(bgam.Model(formulas, panel(), family, fixed=fixed, like="mgcv").fit("reml"), 6)
    p, rows = {key: draws[:, None, None] for key, draws in fit.posterior.hyper.items()}, panel()[:4]
    eta, other = (
        matrix(fit.predict(rows, scale="link", parameter=name, random="typical"))[..., None]
        for name in ("mu", second)
    )
    for random, nodes in (("typical", np.zeros(1)), ("population", z)):
        shares, nodes = special.softmax(-(nodes**2) / 2), nodes[:, None, None, None]
        subjects = law(eta + 0.2 * nodes, other + 0.5 * nodes[:, None], p)
        found = matrix(fit.predict(rows, scale="quantile", q=Q, random=random)).reshape(6, 4, 3)
        at, below = (
            np.tensordot(np.outer(shares, shares), subjects.cdf(y))
            for y in (found, found - (1 if fit.specification.family.discrete else 1e-9))
        )
        assert (at > np.subtract(Q, 5e-5)).all()
        assert (below < np.add(Q, 5e-5)).all()
        assert found[..., 2].all()
        assert found[..., 0].any() == (second == "sigma")


def test_a_formula_for_sigma_with_its_own_effects_and_weights():
    formulas = ["y ~ x + (1 | id)", "sigma ~ x + (1 | id)"]
    fit = bgam.Model(formulas, panel(), weights="exposure").fit("reml")
    fit = with_draws(fit, 20, tau=2)
    rows = panel().head(3)
    centiles = matrix(fit.predict(rows, scale="quantile", random="population")).reshape(20, 3, 3)
    typical = {"random": "typical", "scale": "link"}
    eta, log_sd = (matrix(fit.predict(rows, parameter=p, **typical)) for p in ("mu", "sigma"))
    between, spread = (draws[:, None] for draws in fit.posterior.hyper.values())
    variance = np.exp(2 * (log_sd + spread * Z[:, None, None])) / rows["exposure"].to_numpy()
    subjects = stats.norm(eta[..., None], np.sqrt(variance + between**2)[..., None])
    assert_holds(lambda y: np.tensordot(SHARES, subjects.cdf(y), 1), centiles, False)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize("others", ["median", "average"])
def test_centiles_have_derivatives(family, others):
    fit, _ = example(family, "s(x) + z + (1 + x | id)")
    options = {"scale": "quantile", "q": 0.9, "others": others}
    near = matrix(fit.curve("x", at={"x": [1.499, 1.5, 1.501]}, **options))
    curve = fit.curve("x", at={"x": [1.5]}, **options)
    slope, bend = near @ [-500, 0, 500], near @ [1e6, -2e6, 1e6]
    np.testing.assert_allclose(matrix(curve.derivative())[:, 0], slope, 1e-4)
    np.testing.assert_allclose(matrix(curve.derivative(2))[:, 0], bend, atol=0.01)


def test_a_missing_row_is_missing_and_centiles_compare():
    fit = fitted("y ~ x + z")
    rows = panel().head(2).assign(z=[np.nan, 0])
    table = fit.predict(rows, scale="quantile", q=0.9).to_frame()
    assert table["estimate"].isna().tolist() == [True, False]
    width = fit.curve("x", n=2, scale="quantile").difference("q", reference=0.5).to_frame()
    np.testing.assert_allclose(
        width["estimate"], np.sqrt(fit.scale) * special.ndtri([0.03, 0.97] * 2)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q": 0.5}, "needs scale='quantile'"),
        ({"scale": "quantile", "q": [3, 97]}, "between 0 and 1"),
        ({"scale": "quantile", "q": [0.5, 0.5]}, "distinct"),
        ({"scale": "quantile", "q": []}, "between 0 and 1"),
        ({"scale": "quantile", "q": "median"}, "between 0 and 1"),
        ({"scale": "quantile", "parameter": "mu"}, "Leave out parameter"),
        ({"scale": "quantile", "history": panel()}, "simulate"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(bgam.BgamError, match=message):
        fitted("y ~ x + z").predict(panel(), **options)


def test_estimating_equations_have_no_centiles():
    with pytest.raises(bgam.BgamError, match="the mean alone"):
        bgam.gee("y ~ x", panel(), group="id").curve("x", scale="quantile")


def test_averaged_centiles_can_go_to_another_process():
    curve = example("gaussian", "x + z + sex")[0].curve("x", n=2, scale="quantile")
    np.testing.assert_allclose(matrix(pickle.loads(pickle.dumps(curve))), matrix(curve))


def test_outcomes_have_no_centiles_and_counts_no_slope():
    with pytest.raises(bgam.BgamError, match="scale='probability'"):
        fitted("grade ~ x", family="ordinal").curve("x", scale="quantile")
    with pytest.raises(bgam.BgamError, match="moves in steps"):
        example("poisson")[0].curve("x", scale="quantile").derivative().to_frame()


@pytest.mark.parametrize("slope", [1.0, 14.0])
def test_centiles_of_many_rows_are_those_of_each_row_alone(slope):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 130)
    mean = special.expit(slope * x).clip(0.01, 0.99)
    rows = pd.DataFrame({"x": x, "y": rng.beta(200 * mean, 200 * (1 - mean))})
    fit = with_draws(bgam.Model("y ~ x", rows, "beta").fit("reml"), count=10)
    means, phi = matrix(fit.predict()), fit.posterior.hyper["phi"][:, None]
    expected = stats.beta.ppf(0.1, means * phi, (1 - means) * phi)
    np.testing.assert_allclose(matrix(fit.predict(scale="quantile", q=0.1)), expected, rtol=1e-7)
