"""The PyMC model as users meet it, the way back from its draws, and draws of the prior."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bgam
from bgam import BgamError, BgamWarning, Fit, Model, Prior
from bgam.correlation import ARMA, Unstructured
from bgam.priors import Parameter

UNCOMPILED = pytensor.compile.Mode("py", "merge")

rng = np.random.default_rng(2)
DATA = pd.DataFrame(
    {
        "id": np.repeat(list("abcdef"), 4),
        "day": np.tile(np.arange(4), 6),
        "x": rng.uniform(1, 2, 24),
        "y": rng.gamma(5, size=24),
        "count": rng.poisson(2, 24),
    },
    index=np.arange(100, 124),
)
SERIAL = ARMA(time="day", group="id")
SMOOTH = Model("y ~ s(x, k=4) + (1 + x | id)", DATA)


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode=UNCOMPILED):
        yield


def as_sampled(pymc, draws=50):
    """Return exact draws of PyMC's prior, arranged as `pm.sample` would return them."""
    with pymc:
        tree = pm.sample_prior_predictive(
            draws,
            var_names=[variable.name for variable in pymc.free_RVs + pymc.deterministics],
            random_seed=1,
            compile_kwargs={"mode": UNCOMPILED},
        )
    tree["posterior"] = tree["prior"].to_dataset()
    return tree


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
@pytest.mark.parametrize(
    "model",
    [
        SMOOTH,
        Model(["y ~ s(I(1/x), k=4, tau=2)", "sigma ~ s(I(x/2), k=4)"], DATA),
        Model("y ~ 1", DATA, correlation=ARMA(time="day", group="id", p=2, q=1)),
        Model("y ~ 1", DATA, correlation=Unstructured(time="day", group="id")),
        Model("count ~ x", DATA, "poisson"),
        Model("count ~ x", DATA, "poisson", correlation=SERIAL),
        Model("count ~ x", DATA, "ordinal"),
        Model("y ~ x", DATA, "tweedie"),
    ],
    ids=lambda model: model.specification.family.name,
)
def test_draws_come_back_under_the_same_names_and_labels(model):
    pymc = model.to_pymc()
    assert not any("/" in name for name in pymc.named_vars)
    tree = as_sampled(pymc)
    for name, values in Fit.from_draws(model, tree).idata["posterior"].items():
        xr.testing.assert_allclose(values, tree["posterior"][name])


def test_prior_fit_draws_from_the_prior_of_the_pymc_model():
    priors = {"day": Prior("Laplace", mu=1, b=2), "s(x)": Prior("Weibull", alpha=2, beta=1)}
    formula = "count ~ day + s(x, k=4) + (1 + x | id)"
    model = Model(formula, DATA, "poisson", correlation=SERIAL, priors=priors)
    ours = model.prior_fit(seed=1, draws=500, chains=2).idata["posterior"]
    theirs = as_sampled(model.to_pymc(), 1000)["posterior"]
    assert ours.sizes["chain"] == 2
    pvalues = [
        stats.ks_2samp(*(each[name].values.reshape(1000, -1) for each in (ours, theirs))).pvalue
        for name in ("beta", "tau", "corr", "phi", "latent")
    ]
    pvalues = np.concatenate(pvalues)
    assert pvalues.min() > 0.01 / len(pvalues)
    again = model.prior_fit(seed=1, draws=500, chains=2).idata["posterior"]
    assert_array_equal(ours["beta"], again["beta"])


def test_correlated_errors_are_observed_and_can_be_simulated():
    pymc = Model("y ~ 1", DATA, "lognormal", correlation=SERIAL).to_pymc()
    given = pm.do(pymc, {"eta": np.ones(24), "sigma": 0.5, "phi": 0.6})
    covariance = 0.25 * np.kron(np.eye(6), 0.6 ** np.abs(np.arange(4) - np.arange(4)[:, None]))
    logged = np.log(DATA["y"].to_numpy())
    expected = stats.multivariate_normal(np.ones(24), covariance).logpdf(logged) - logged.sum()
    assert_allclose(pm.logp(given["y"], DATA["y"].to_numpy()).eval(), expected)
    draws = np.log(pm.draw(given["y"], 2000, random_seed=1, mode=UNCOMPILED))
    assert_allclose(np.cov(draws.T), covariance, atol=0.035)


@pytest.mark.parametrize("name", ["beta", "sigma", "eta", "coef", "a/b"])
def test_the_response_may_have_any_name(name):
    pymc = Model(f"`{name}` ~ x", DATA.rename(columns={"y": name})).to_pymc()
    assert len(pymc.observed_RVs) == 1
    assert pymc.named_vars_to_dims["beta"] == ("coef",)


@pytest.mark.parametrize("bounds", [(0, np.inf), (0.2, 0.9)])
@pytest.mark.parametrize(
    "prior",
    [
        Prior("Normal", sigma=2),
        Prior("HalfNormal", sigma=2),
        Prior("TruncatedNormal", mu=1, sigma=2, upper=5),
        Prior("StudentT", nu=4),
        Prior("HalfStudentT", nu=4, sigma=2),
        Prior("Cauchy", alpha=-1, beta=2),
        Prior("HalfCauchy", beta=2),
        Prior("Laplace", mu=1, b=2),
        Prior("Logistic", mu=1, s=2),
        Prior("Exponential", scale=2),
        Prior("Gamma", mu=2, sigma=1),
        Prior("InverseGamma", alpha=3, beta=2),
        Prior("LogNormal", mu=-1, sigma=0.5),
        Prior("Weibull", alpha=1.5, beta=2),
        Prior("Uniform", lower=-1, upper=3),
        Prior("Beta", alpha=2, beta=3),
        Prior("Gamma", alpha=2, beta=0.5, on="precision"),
    ],
    ids=str,
)
def test_every_prior_has_its_density_in_pymc(prior, bounds):
    lower, upper = bounds
    parameter = Parameter(name="p", lower=lower, upper=upper, prior=prior, start=0.5)
    parameter = parameter.with_prior(prior)
    with pm.Model() as pymc:
        (x,) = pymc.replace_rvs_by_values([parameter.to_pymc("p")])
    (free,) = pymc.value_vars
    x, slope, logp = pytensor.function([free], [x, pytensor.grad(x, free), pymc.logp()])(0.3)
    assert_allclose(parameter.log_prior(x), logp - np.log(abs(slope)), rtol=1e-7)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_an_extended_thinned_or_reordered_run_is_read():
    with SMOOTH.to_pymc() as pymc:
        pm.Normal("assay", pymc["eta"].mean() + pm.Normal("bias"), pymc["sigma"], observed=3.0)
    tree = as_sampled(pymc)
    whole = tree["posterior"].to_dataset()
    tree["sample_stats"] = xr.Dataset({"diverging": whole["draw"] < 4 + 0 * whole["chain"]})
    tree["posterior"] = whole.isel(draw=slice(0, None, 2), coef=slice(None, None, -1)).transpose()
    with pytest.warns(BgamWarning, match="2 divergences"):
        fit = Fit.from_draws(SMOOTH, tree)
    assert_array_equal(fit.idata["posterior"]["beta"], whole["beta"][:, ::2])
    assert_allclose(fit.predict().draws, whole["eta"][:, ::2], atol=1e-10)


def test_draws_of_another_model_are_refused():
    tree = as_sampled(SMOOTH.to_pymc())
    formula, posterior = "y ~ s(x, k=4) + (1 + x | id)", tree["posterior"].to_dataset()

    def only(draws):
        return xr.DataTree.from_dict({"posterior": draws})

    for model, draws, message in [
        (Model("y ~ day + s(x, k=4)", DATA), tree, "lack 'day' and add"),
        (Model(formula, DATA, "lognormal"), tree, "another response, family"),
        (Model(formula, DATA.assign(y=DATA["y"] + 1)), tree, "another response, family"),
        (Model(formula, DATA.assign(x=DATA["x"] ** 2)), tree, "other covariates"),
        (Model(formula, DATA, priors={"sigma": Prior("Uniform")}), tree, "allows only 0 to 1"),
        (SMOOTH, posterior, "needs the DataTree"),
        (SMOOTH, only(posterior.drop_vars("sigma")), "no 'sigma'"),
        (SMOOTH, only(posterior.drop_vars("beta")), "no 'beta'"),
        (SMOOTH, only(posterior.isel(chain=0)), "'chain' and 'draw'"),
        (SMOOTH, only(posterior.where(posterior["draw"] < 40)), "interrupted"),
    ]:
        with pytest.raises(BgamError, match=message):
            Fit.from_draws(model, draws)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_pymc_samples_a_model_whose_labels_hold_commas():
    data = bgam.datasets.load("factor_additive").head(80)
    model = bgam.Model("y ~ te(x1, x2, k=3) + (1 + x3 | x0)", data)
    sizes = {"draws": 100, "tune": 100, "chains": 2, "progressbar": False}
    idata = pm.sample(model=model.to_pymc(), random_seed=1, **sizes)
    theirs, ours = bgam.Fit.from_draws(model, idata), model.fit(seed=1, progressbar=False)
    expected = ours.predict().to_frame()
    gaps = (theirs.predict().to_frame()["estimate"] - expected["estimate"]) / expected["sd"]
    assert gaps.abs().max() < 0.6  # four Monte Carlo errors at an ESS of 50


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
def test_counts_in_the_billions_reach_pymc_whole(family, weights):
    data = {"y": np.array([0, 3, 8, 5_712_000_000, 4_603_000_000]), "w": [1, 2, 1, 2, 1]}
    model = Model("y ~ 1", data, family, weights=weights).to_pymc()
    assert_array_equal(model.rvs_to_values[model.observed_RVs[0]].eval(), data["y"])
