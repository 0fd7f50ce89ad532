"""Student-t random effects, against SciPy's densities and plain quadrature."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import optimize, special, stats

import bgam
from bgam.comparison.held_out import HeldOut
from bgam.comparison.units import read_units
from bgam.studies.truth import fixed_fit

T = 'gr(g, dist="student")'
rng = np.random.default_rng(3)
EFFECTS = np.append(rng.normal(size=18), [9.0, -12.0])
DATA = pd.DataFrame({"x": rng.uniform(-1, 1, 100), "g": np.arange(100) // 5})
DATA["h"] = DATA.g // 2
DATA["y"] = 1 + DATA.x + EFFECTS[DATA.g] + rng.normal(size=100)
DATA["yes"] = rng.binomial(1, special.expit(DATA.x + EFFECTS[DATA.g]))
DATA["count"] = rng.poisson(np.exp(EFFECTS[DATA.g] / 2))
INVERSE = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 50))),
}


def at_values(model, beta, tau, df, **others):
    """A fit of two equal draws, with the random effects at zero."""
    spec = model.specification
    values = {"tau": tau, "df": df, "partial_corr": 0.6} | others
    hyper = {p.key: values.get(p.key, values.get(p.name)) for p in spec.parameters}
    return fixed_fit(spec, np.tile(np.pad(beta, (0, spec.design.size - len(beta))), (2, 1)), hyper)


def over_t(function, df, scale):
    """Average over a t variate by a fine rule in its distribution function's logit."""
    z = np.linspace(-22, 22, 4001)
    nodes = scale * np.sign(z) * stats.t.isf(special.expit(-np.abs(z)), df)
    return function(nodes) @ stats.logistic.pdf(z) * (z[1] - z[0])


@cache
def fitted(formula=f"y ~ s(x) + (1 | {T})", family="gaussian"):
    return bgam.Model(formula, DATA, family).fit(seed=1, progressbar=False)


@pytest.mark.parametrize("effects", ["1 |", "x |", "x ||"])
def test_every_form_of_the_prior_is_one_multivariate_t(effects):
    import pymc as pm

    spec = bgam.Model(f"y ~ ({effects} {T})", DATA).specification
    (prior,), rng = spec.term_priors, np.random.default_rng(0)
    width, label = prior.term.width, prior.term.label
    taus, rho, df = np.array([0.7, 2.0])[:width], 0.6 * (effects == "x |"), 3.5
    hyper = {p.key: tau for p, tau in zip(prior.term.penalties, taus, strict=True)}
    hyper |= {f"df[{label}]": df} | {p.key: rho for p in prior.joint}
    shape = np.outer(taus, taus) * np.where(np.eye(width), 1, rho)
    exact, levels = (
        stats.multivariate_t(np.zeros(width), shape, df),
        4 * rng.normal(size=(5, width)),
    )

    stand_in = np.linalg.inv(np.tensordot(prior.weights(hyper), prior.components, axes=1))
    normal = stats.multivariate_normal(cov=stand_in).logpdf(levels).sum()
    assert_allclose(
        normal + prior.log_ratio(hyper, list(levels.T)).sum(), exact.logpdf(levels).sum()
    )

    with pm.Model() as model:
        z = prior.pymc_standard("z", hyper, levels.shape)
    standard = prior.standardised(levels, hyper)
    assert model.free_RVs == [z]
    assert_allclose(prior.pymc_scaled(z, hyper).eval({z: standard}, mode="FAST_COMPILE"), levels)
    density = pm.logp(z, standard).sum().eval(mode="FAST_COMPILE")
    assert_allclose(density - 2.5 * np.linalg.slogdet(shape)[1], exact.logpdf(levels).sum())

    drawn = prior.draw(rng, hyper, rng.standard_normal((2, 5000, width))).reshape(-1, width)
    for each in (drawn, prior.new_levels(hyper, 10_000)(rng).T):
        distances = np.vecdot(each, np.linalg.solve(shape, each.T).T)
        assert stats.kstest(distances / width, stats.f(width, df).cdf).pvalue > 0.001


def test_nuts_agrees_with_the_posterior_on_a_grid():
    priors = {"Intercept": bgam.Prior("Normal", sigma=3), "tau": bgam.Prior("HalfNormal", sigma=2)}
    data = DATA.assign(y=DATA.y - DATA.x)
    model = bgam.Model(f"y ~ (1 | {T})", data, priors=priors, fixed={"sigma": 2})
    fit = model.fit(seed=1, draws=2000, progressbar=False)

    mu, log_tau, log_df = np.linspace(-1, 3, 21), np.linspace(-2, 1.5, 29), np.linspace(-7, 4, 34)
    tau, df, b = np.exp(log_tau)[:, None], 2 + np.exp(log_df), np.arange(-20, 20, 0.04)
    means = data.groupby("g").y.mean().to_numpy()
    likelihood = stats.norm.pdf(means[:, None, None], mu[:, None] + b, 2 / np.sqrt(5))
    prior = stats.t.pdf(b, df[:, None], scale=tau[..., None])
    log = np.log(np.tensordot(likelihood, prior, axes=(2, 2))).sum(axis=0)
    log += stats.norm.logpdf(mu, scale=3)[:, None, None] + stats.norm.logpdf(tau, scale=2)
    log += np.log(tau) + stats.lognorm.logpdf(df, 1, scale=np.exp(1.5)) + log_df
    mass = special.softmax(log)
    hyper = fit.posterior.hyper
    draws = fit.posterior.beta[:, 0], np.log(hyper["tau[(1|g)]"]), np.log(hyper["df[(1|g)]"] - 2)
    for grid, own in zip(np.ix_(mu, log_tau, log_df), draws, strict=True):
        mean = (mass * grid).sum()
        sd = np.sqrt((mass * (grid - mean) ** 2).sum())
        # Four Monte Carlo errors, at a thousand effective draws.
        assert abs(own.mean() - mean) < 0.13 * sd
        assert own.std() == pytest.approx(sd, rel=0.12)


@pytest.mark.parametrize("link", INVERSE)
@pytest.mark.parametrize(("tau", "df"), [(0.05, 2.01), (1.0, 2.5), (4.0, 5.0), (1.5, 300.0)])
def test_population_means_and_their_slopes(link, tau, df):
    model = bgam.Model(f"yes ~ x + (x | {T})", DATA, "binomial", link)
    x = np.array([-0.9, 0.0, 0.9])
    curve = at_values(model, [-1.0, 3.0], tau, df).curve("x", at={"x": x})

    def exact(x):
        scales = tau * np.sqrt(1 + 1.2 * x + x**2)
        pairs = zip(3 * x - 1, scales, strict=True)
        return np.array([over_t(lambda b, e=e: INVERSE[link](e + b), df, s) for e, s in pairs])

    below, middle, above = exact(x - 0.002), exact(x), exact(x + 0.002)
    assert_allclose(curve.to_frame()["estimate"], middle, atol=5e-6)
    assert_allclose(curve.derivative().to_frame()["estimate"], (above - below) / 0.004, atol=2e-4)
    second = curve.derivative(order=2).to_frame()["estimate"]
    assert_allclose(second, (above + below - 2 * middle) / 0.002**2, atol=2e-3)


@pytest.mark.parametrize(("other", "df"), [("h", 1e12), ('gr(h, dist="student")', 3.0)])
def test_a_population_mean_over_two_factors(other, df):
    model = bgam.Model(f"yes ~ x + (1 | {T}) + (1 | {other})", DATA, "binomial")
    fit = at_values(model, [-1.0, 3.0], 1.3, 3.0)
    nodes = np.sinh(np.linspace(-7, 7, 281))
    values = over_t(lambda b: special.expit(0.5 + 1.3 * nodes[:, None] + b), 3.0, 1.3)
    exact = np.average(values, weights=stats.t.pdf(nodes, df) * np.hypot(1, nodes))
    found = fit.curve("x", at={"x": [0.5]}).to_frame()["estimate"]
    assert_allclose(found, exact, atol=5e-6)


def test_under_a_log_link_there_is_a_median_and_no_mean():
    fit = fitted(f"count ~ x + (1 | {T})", "poisson")
    with pytest.raises(bgam.BgamError, match=r"does not exist.*heavy tails.*'typical'.*'new'"):
        fit.curve("x")
    new = fit.curve("x", n=3, random="new")
    assert_allclose(new.to_frame()["estimate"], np.median(new.draws, axis=(0, 1)))
    assert fit.r_squared().attrs["random"] == "typical"
    assert_frame_equal(
        *(fit.curve("x", scale="link", random=r).to_frame() for r in ("typical", "population"))
    )
    assert np.isfinite(fit.simulate(random="new", seed=1).draws).all()


@pytest.mark.parametrize(("tau", "df"), [(0.3, 2.1), (1.0, 3.0), (4.0, 30.0)])
def test_population_centiles(tau, df):
    q, at = [0.01, 0.5, 0.9], {"x": [0.5]}

    def found(response, family, tau):
        model = bgam.Model(f"{response} ~ x + (1 | {T})", DATA, family)
        fit = at_values(model, [1.0, 2.0], tau, df, sigma=0.8)
        return fit.curve("x", at=at, scale="quantile", q=q).to_frame()["estimate"]

    def normal(y, q):
        return over_t(lambda b: stats.norm.cdf(y, 2 + b, 0.8), df, tau) - q

    exact = [optimize.brentq(normal, -99, 99, each) for each in q]
    assert_allclose(found("y", "gaussian", tau), exact, atol=1e-3)
    # The mean of a count is infinite, but its centiles are not.
    counts = np.arange(60)[:, None]
    at_most = over_t(lambda b: stats.poisson.cdf(counts, np.exp(2 + b.clip(max=50))), df, tau / 4)
    assert_allclose(found("count", "poisson", tau / 4), np.searchsorted(at_most, q))


LIKELIHOODS = {
    "y": ("gaussian", lambda y, eta: stats.norm.logpdf(y, eta, 1.2)),
    "yes": ("binomial", lambda y, eta: special.log_expit((2 * y - 1) * eta)),
    "count": (
        "poisson",
        lambda y, eta: y * eta - np.exp(eta.clip(max=99)) - special.gammaln(y + 1),
    ),
}


def held_out(formula, tau, df, group="g"):
    model = bgam.Model(formula, DATA, LIKELIHOODS[formula.split()[0]][0])
    fit = at_values(model, [0.5, 1.0], tau, df, sigma=1.2)
    held = HeldOut(fit.specification, read_units(fit.specification, group))
    return held.density(held.draws(fit.posterior), np.arange(len(held.units)))[0]


@pytest.mark.parametrize("response", LIKELIHOODS)
@pytest.mark.parametrize(("tau", "df"), [(0.02, 2.5), (1.0, 2.1), (0.5, 40.0)])
def test_a_left_out_subject_is_integrated_over_the_t(response, tau, df):
    x = np.linspace(-12, 12, 24_001)
    b = tau * np.sinh(x)
    rows = LIKELIHOODS[response][1](DATA[[response]].to_numpy(), 0.5 + DATA[["x"]].to_numpy() + b)
    joint = rows.reshape(20, 5, -1).sum(axis=1) + stats.t.logpdf(np.sinh(x), df)
    exact = special.logsumexp(joint, b=np.cosh(x) * 0.001, axis=1)
    assert_allclose(held_out(f"{response} ~ x + (1 | {T})", tau, df), exact, atol=0.01)


@pytest.mark.parametrize("response", ["y", "count"])
@pytest.mark.parametrize("effects", [f"(x | {T})", f"(1 | {T}) + (0 + x | {T})"])
def test_left_out_slopes(response, effects):
    axis = np.arange(-18, 18, 0.06)
    a, b = np.meshgrid(axis, axis[::2])
    prior = stats.t.logpdf(a, 3) + stats.t.logpdf(b, 3)
    if "0 +" not in effects:
        prior = stats.multivariate_t(shape=[[1, 0.6], [0.6, 1]], df=3).logpdf(np.dstack([a, b]))
    found = held_out(f"{response} ~ x + {effects}", 1.0, 3.0)
    for g in (0, 18):
        own = DATA.loc[DATA.g == g, [response, "x"]].to_numpy()
        rows = sum(LIKELIHOODS[response][1](y, 0.5 + x + a + b * x) for y, x in own)
        assert found[g] == pytest.approx(special.logsumexp(rows + prior, b=0.0072), abs=0.02)


def test_outlying_subjects_leave_the_others_alone():
    fit, normal = fitted(), fitted("y ~ s(x) + (1 | g)")
    table = fit.hyperparameters
    assert table.loc["tau[(1|g)]", "lower"] < EFFECTS[:18].std() < table.loc["tau[(1|g)]", "upper"]
    assert table.loc["df[(1|g)]", "estimate"] < 8
    assert fit.coefficients["sd"].iloc[0] < 0.6 * normal.coefficients["sd"].iloc[0]
    assert "influence" in set(normal.check().findings["kind"])
    assert fit.check().findings.empty
    assert "tau is their scale" in str(fit.summary())
    assert fit.linearity().loc["s(x)", "p_value"] > 0.01
    assert fit.plot().axes


def test_the_edf_gives_each_subject_its_own_variance():
    fit = fitted(f"y ~ 0 + (1 | {T})")
    tau, df, sigma = (fit.posterior.hyper[k][:, None] for k in ("tau[(1|g)]", "df[(1|g)]", "sigma"))
    # Each subject's precision is gamma given its effect.
    rate = (df * tau**2 + fit.posterior.beta**2) / 2
    precision = np.random.default_rng(0).gamma((df + 1) / 2, 1 / rate)
    exact = (5 / (5 + precision * sigma**2)).sum(axis=1).mean()
    assert fit.edf.iloc[0] == pytest.approx(exact, rel=0.01)


def test_save_and_load(tmp_path):
    fit = fitted(f"yes ~ x + (x | {T})", "binomial")
    fit.save(tmp_path / "fit.nc")
    loaded = bgam.load(tmp_path / "fit.nc")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.idata["posterior"]["df"].shape == (4, 1000, 1)
    for random in ("population", "new"):
        assert_frame_equal(*(f.curve("x", n=3, random=random).to_frame() for f in (fit, loaded)))


def test_the_degrees_of_freedom_take_a_prior_or_a_value():
    formula, key = f"y ~ x + (1 | {T})", "df[(1|g)]"
    for name in ("df", key):
        model = bgam.Model(formula, DATA, priors={name: bgam.Prior("Uniform", lower=3, upper=5)})
        assert (
            stats.kstest(model.prior_fit(1).posterior.hyper[key], "uniform", (3, 2)).pvalue > 0.01
        )
    # The family's own degrees of freedom are another parameter.
    fit = bgam.Model(formula, DATA, "student_t", fixed={"df": 4}).fit(seed=1, progressbar=False)
    assert fit.hyperparameters.loc[key].tolist() == [4, 0, 4, 4]
    assert fit.hyperparameters.loc["nu", "sd"] > 0


def test_bases_are_sized_as_for_normal_effects_but_only_nuts_fits():
    x = np.linspace(0, 1, 400)
    data = pd.DataFrame({"x": x, "g": np.arange(400) % 20})
    data["y"] = 3 * np.sin(40 * x) + EFFECTS[data.g] + np.random.default_rng(0).normal(size=400)
    model, normal = (bgam.Model(f"y ~ s(x) + (1 | {g})", data) for g in (T, "g"))
    assert model.specification.design.size == normal.specification.design.size > 45
    for method in ("reml", "ml", "gcv"):
        with pytest.raises(bgam.BgamError, match=r"needs normal effects.*fit\('nuts'\)"):
            model.fit(method)


def test_what_cannot_integrate_over_the_t_refuses():
    with pytest.raises(bgam.BgamError, match="5 levels of heavy-tailed effects"):
        fitted().loo(group=DATA.g // 5)
    rows = DATA.assign(g=99)
    with pytest.raises(bgam.BgamError, match="needs normal effects"):
        fitted().score(rows)
    with pytest.raises(bgam.BgamError, match="Refit with the earlier rows"):
        fitted().predict(rows[:2], history=rows[2:5])
