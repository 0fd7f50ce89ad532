"""A fit's tables and summary, against published analyses and mgcv."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bgam
from bgam.document import Document

TUMOUR = "StO2 ~ Group + s(Day, by=Group, k=5)"
CO2 = 'uptake ~ treatment * type + s(plant, bs="re") + s(conc, by=treatment, k=7)'


def assert_digits(found, *shown):
    """Hold numbers to the digits with which they were published."""
    found = np.atleast_1d(found)
    rounded = [f"{x:.{len(s.split('.')[1])}f}" for x, s in zip(found, shown, strict=True)]
    assert rounded == list(shown)


@pytest.fixture(scope="module")
def tumour():
    return bgam.Model(TUMOUR, bgam.datasets.load("tumour_oxygen"))


@pytest.fixture(scope="module")
def sampled(tumour):
    return tumour.fit(draws=300, seed=1, progressbar=False)


@pytest.mark.parametrize(
    ("formula", "edf", "aic"),
    [
        ("StO2 ~ s(Day, k=5)", ["1.184"], "884.4234"),
        ("StO2 ~ s(Day, by=Group, k=5) - Group", ["3.688", "3.723"], "805.3071"),
        (TUMOUR, ["3.881", "3.904"], "710.5476"),
    ],
)
def test_tumour_edf_and_aic(formula, edf, aic):
    fit = bgam.Model(formula, bgam.datasets.load("tumour_oxygen")).fit("reml")
    assert_digits(fit.edf.iloc[-len(edf) :], *edf)
    assert_digits(fit.aic, aic)


def test_tumour_coefficients_and_variance(tumour):
    fit = tumour.fit("reml")
    table = fit.coefficients.loc[["Intercept", "Group[Treatment]"]]
    assert_digits(table["estimate"], "10.574", "19.191")
    assert_digits(table["sd"], "1.127", "1.594")
    critical = stats.t.isf(0.025, 100 - fit.edf.sum())
    np.testing.assert_allclose(table["upper"] - table["lower"], 2 * critical * table["sd"])
    assert_digits([fit.scale, fit.deviance_explained], "63.489", "0.867")
    assert fit.deviance == pytest.approx(fit.scale * (100 - fit.edf.sum()))
    assert fit.loglik == pytest.approx(-50 * (np.log(2 * np.pi * fit.deviance / 100) + 1))
    assert fit.bic + 2 * fit.loglik == pytest.approx((fit.aic / 2 + fit.loglik) * np.log(100))
    assert "Deviance explained: 86.7%" in str(fit.summary())


def test_co2():
    model = bgam.Model(CO2, bgam.datasets.load("co2"), "gamma", like="mgcv")
    fit = model.fit("reml")
    table = fit.coefficients
    assert_digits(table["estimate"][:4], "3.51609", "-0.11321", "-0.31196", "-0.36041")
    assert_digits(table["sd"][:4], "0.06376", "0.09018", "0.09018", "0.12753")
    assert_digits(fit.scale, "0.010327")
    assert_digits(fit.edf[-3:], "7.032", "5.193", "5.013")
    assert fit.design_matrix().shape == (84, 28)
    link = fit.predict(scale="link").to_frame()["estimate"]
    np.testing.assert_allclose(fit.design_matrix() @ table["estimate"], link)
    assert (model.fit("reml", smoothing_uncertainty=True).coefficients["sd"] > table["sd"]).all()
    widened = bgam.Model(CO2, bgam.datasets.load("co2"), "gamma").fit("reml")
    lower, upper = widened.idata.posterior["beta"].quantile([0.025, 0.975], ["chain", "draw"])
    table = widened.coefficients
    ratio = (upper - lower).values / (table["upper"] - table["lower"])
    plants = ratio.index.str.contains("plant")
    np.testing.assert_allclose(ratio[~plants], 1, rtol=0.04)
    # A plant's effect mixes two strata, and a sum of two t variables has wider limits than one.
    assert ratio[plants].between(1, 1.08).all()


def test_sampled_tables_summarise_the_draws(sampled):
    beta = sampled.idata.posterior["beta"].sel(coef="Group[Treatment]").values
    expected = [beta.mean(), beta.std(ddof=1), *np.quantile(beta, [0.025, 0.975])]
    np.testing.assert_allclose(sampled.coefficients.loc["Group[Treatment]"], expected)
    label = "s(Day):Group[Control]"
    tau = sampled.idata.posterior["tau"].sel(penalty=label).values
    estimates = sampled.hyperparameters["estimate"]
    assert estimates[f"tau[{label}]"] == pytest.approx(tau.mean())
    assert estimates[f"lambda[{label}]"] == pytest.approx(np.median(tau**-2))
    assert sampled.scale == pytest.approx((sampled.idata.posterior["sigma"] ** 2).mean().item())
    np.testing.assert_allclose(sampled.edf, [1, 1, 3.88, 3.9], atol=0.1)
    assert "0 divergences" in str(sampled.summary())


def test_sampled_fits_refuse_the_criteria_of_empirical_bayes(sampled):
    for name in ("aic", "bic", "loglik", "deviance", "deviance_explained"):
        with pytest.raises(bgam.BgamError, match=rf"^{name} .*loo"):
            getattr(sampled, name)


def test_hyperparameters_of_empirical_bayes():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"id": np.repeat(range(40), 8), "t": rng.normal(size=320)})
    level, slope = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 40)[data["id"]].T
    data["y"] = level + slope * data["t"] + rng.normal(0, 0.5, 320)
    table = bgam.Model("y ~ s(t, tau=2) + (1 + t | id)", data).fit("reml").hyperparameters
    assert "lambda[(1+t|id)[t]]" not in table.index
    np.testing.assert_array_equal(table.loc["tau[s(t)]"], [2, 0, 2, 2])
    plain = bgam.Model("y ~ t + (1 | id)", data).fit("reml").hyperparameters
    tau, precision = (plain.loc[f"{name}[(1|id)]"] for name in ("tau", "lambda"))
    np.testing.assert_allclose(
        precision[["estimate", "lower", "upper"]], tau[["estimate", "upper", "lower"]] ** -2
    )
    corr = table.loc["corr[(1+t|id):Intercept,t]"]
    assert -1 < corr["lower"] < corr["estimate"] < corr["upper"] < 1
    assert corr["lower"] < 0.5 < corr["upper"]


def test_summary_tells_how_the_data_were_read():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(80), "g": ["<a>", "<b>"] * 40})
    data["y"] = rng.choice(["no", "yes"], 80)
    data.loc[:2, "x"] = np.nan
    fit = bgam.Model("y ~ s(x, by=g, k=4)", data, "binomial").fit("reml")
    text = str(fit.summary())
    assert "77 used, 3 dropped for missing values (3 in x)" in text
    assert "yes" in text and "chi_square" in text and "Notes" in text
    assert "<b>" not in fit._repr_html_() and "g[&lt;b&gt;]" in fit._repr_html_()


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + s(x0)"])
def test_the_smallest_models_have_every_table(formula):
    model = bgam.Model(formula, bgam.datasets.load("four_poisson"), "poisson")
    for fit in (model.fit("reml"), model.prior_fit(seed=1)):
        assert len(fit.hyperparameters) == 2 * formula.count("s(")
        assert f"Formula: {formula}" in str(fit.summary())
        assert fit.idata.posterior.sizes["coef"] == len(fit.coefficients)


def test_the_summary_says_what_each_number_is():
    data = pd.DataFrame({"g": np.repeat(list("abcdef"), 4), "y": np.tile([1.0, 2, 4, 7], 6)})
    data["x"] = np.tile([1.0, -1, -1, 1], 6)
    data["z"] = np.repeat([1.0, -1], 12)
    fit = bgam.Model("y ~ z + (1 | g) + (0 + x | g)", data).fit("reml")
    text = str(fit.summary())
    assert "SD between levels of g" in text and "SD of x between levels of g" in text
    assert "e-" not in text.replace(f"{fit.summary()['Coefficients']['p_value'].iloc[0]:.1e}", "")
    assert "smoothness" not in text and "Priors" not in text
    assert fit.hyperparameters.filter(like="lambda", axis=0).index.tolist() == ["lambda[(1|g)]"]
    prior = bgam.Prior("HalfNormal", sigma=3)
    found = bgam.Model("y ~ (1 | g)", data, priors={"tau": prior}).prior_fit(1).summary(0.5)
    assert found["Priors"].set_index("key")["prior"]["tau[(1|g)]"] == str(prior)
    limits = found["Hyperparameters"].loc["tau[(1|g)]", ["lower", "upper"]].tolist()
    assert limits == pytest.approx(prior.quantile([0.25, 0.75]), rel=0.07)


def test_the_summary_takes_another_probability():
    from scipy import stats

    fit = bgam.Model("y ~ x0", bgam.datasets.load("four_normal")[:12]).fit("reml")
    found = fit.summary(0.8)
    table, sigma = found["Coefficients"], found["Hyperparameters"].loc["sigma"]
    np.testing.assert_allclose(
        table["upper"] - table["estimate"], stats.t.isf(0.1, 10) * table["sd"]
    )
    reach = np.exp(stats.norm.isf(0.1) / np.sqrt(2 * 10))
    assert sigma["upper"] == pytest.approx(reach * sigma["estimate"], rel=1e-3)
    assert "80%" in str(found)
    with pytest.raises(bgam.BgamError, match="between 0 and 1"):
        fit.summary(95)


def test_document_aligns_tables_and_skips_empty_sections():
    table = pd.DataFrame({"n": [1, 20], "x": [0.5, np.nan]}, index=["a", "long"])
    document = Document("Title", [("", "A sentence."), ("None", ()), ("Table", table)])
    lines = ["Title", "", "A sentence.", "", "Table", "         n       x"]
    assert str(document).split("\n") == [*lines, "  a      1  0.5000", "  long  20"]
    assert document["Table"] is table
    with pytest.raises(bgam.BgamError, match="Did you mean 'Table'"):
        document["table"]


def test_the_null_deviance_is_that_of_a_weighted_constant_and_the_offset():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(0.1, 3, (60, 3)), columns=["x", "o", "w"])
    data["y"] = rng.normal(data["x"] + data["o"] + data["w"])
    fit = bgam.Model("y ~ s(x) + offset(o)", data, weights="w").fit("reml")
    null = np.linalg.lstsq(np.sqrt(data[["w"]]), np.sqrt(data["w"]) * (data["y"] - data["o"]))[1]
    assert fit.deviance_explained == pytest.approx(1 - fit.deviance / null[0])


@pytest.mark.parametrize("mean", ["1", "t"])
def test_a_formula_for_sigma_weights_the_deviance_beside_correlated_errors(mean):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(np.arange(40), 6), "t": np.tile(np.arange(6), 40)})
    data["y"] = rng.normal(data["t"], np.exp(data["t"] / 2))
    errors = bgam.correlation.ARMA(time="t", group="id")
    fit = bgam.Model([f"y ~ {mean}", "sigma ~ t"], data, correlation=errors).fit("reml")
    mu, sigma = (
        fit.predict(parameter=name, scale="link").to_frame()["estimate"] for name in ("mu", "sigma")
    )
    weights = np.exp(-2 * sigma)
    deviance, null = (
        weights @ (data["y"] - level) ** 2 for level in (mu, np.average(data["y"], weights=weights))
    )
    assert fit.deviance == pytest.approx(deviance)
    assert fit.deviance_explained == pytest.approx(1 - deviance / null, abs=1e-6)
