"""``fixed=`` holds a parameter under every method, and makes a meta-analysis that is metafor's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bgam
from bgam.correlation import ARMA, Exponential, Unstructured

REFERENCE = json.loads((Path(__file__).parent / "reference" / "meta_analysis.json").read_text())
STUDIES = {name: pd.DataFrame(d).eval("w = 1 / vi") for name, d in REFERENCE["data"].items()}
CASES = {
    "common": ("bcg", "1", "reml"),
    "random": ("bcg", "(1 | study)", "reml"),
    "ml": ("bcg", "(1 | study)", "ml"),
    "regression": ("bcg", "ablat + year + (1 | study)", "reml"),
    "factor": ("bcg", "alloc + ablat + (1 | study)", "reml"),
    "known_tau": ("bcg", "(1 | study)", "reml"),
    "stay": ("stay", "(1 | study)", "reml"),
    "levels": ("schools", "(1 | district) + (1 | study)", "reml"),
}


def meta(case, **options):
    data, right, _ = CASES[case]
    fixed = {"sigma": 1} | ({"tau": 0.5} if case == "known_tau" else {})
    return bgam.Model(f"yi ~ {right}", STUDIES[data], weights="w", fixed=fixed, **options)


@pytest.mark.parametrize("case", CASES)
def test_a_meta_analysis_is_metafors(case):
    wanted, method = REFERENCE["fits"][case], CASES[case][2]
    plain, usual = meta(case, like="mgcv").fit(method), meta(case).fit(method)
    table = plain.summary()["Coefficients"]
    for ours, theirs in zip(table, ("estimate", "se", "lower", "upper", "p"), strict=True):
        np.testing.assert_allclose(table[ours], wanted[theirs], rtol=2e-3)
    taus = usual.hyperparameters["estimate"].filter(like="tau")
    np.testing.assert_allclose(taus, wanted["tau"] if len(taus) else [], rtol=1e-3)
    if "QM" in wanted:
        test = plain.anova().iloc[0]
        assert test[["chi_square", "p_value"]].tolist() == pytest.approx(
            [wanted["QM"], wanted["QMp"]], rel=2e-3
        )
    if method == "ml":
        assert usual.marginal_loglik == pytest.approx(wanted["loglik"], abs=1e-4)
    # By default the standard errors are the same, and the limits allow for an estimated tau.
    ours = usual.summary()["Coefficients"]
    np.testing.assert_allclose(ours[["estimate", "sd"]], table[["estimate", "sd"]], rtol=1e-4)
    ratio = (ours["upper"] - ours["lower"]) / (table["upper"] - table["lower"])
    known = case in ("common", "known_tau")
    assert ratio.between(*((0.9999, 1.0001) if known else (1.05, 1.6))).all()


def test_the_studies_own_effects_are_metafors():
    found = meta("random").fit("reml").predict().to_frame()["estimate"]
    np.testing.assert_allclose(found, REFERENCE["blups"], atol=1e-4)


def test_the_check_finds_heterogeneity_that_the_model_lacks():
    found = [meta(case).fit("reml").check().findings for case in ("common", "random")]
    assert [each["message"].str.contains("fixed sigma").any() for each in found] == [True, False]
    # metafor's Q is 152.23 on 12 degrees of freedom.
    assert found[0]["message"].str.contains("12.69 times").any()


def test_equal_variances_give_the_t_test():
    y = np.random.default_rng(0).normal(0.5, 2.0, 7)
    data = pd.DataFrame({"y": y, "study": list("abcdefg")})
    fit = bgam.Model("y ~ (1 | study)", data, fixed={"sigma": 0.3}).fit("reml")
    found = fit.coefficients.loc["Intercept", ["lower", "upper"]]
    np.testing.assert_allclose(found, stats.ttest_1samp(y, 0).confidence_interval(), rtol=1e-3)


def test_nuts_agrees_with_an_integral_over_tau():
    data, model = STUDIES["bcg"], meta("random", priors={"tau": bgam.Prior("HalfNormal")})
    fit = model.fit(seed=1, progressbar=False)
    tau = np.linspace(1e-3, 4, 2000)
    w = 1 / (data["vi"].to_numpy() + tau[:, None] ** 2)
    mu = w @ data["yi"] / w.sum(1)
    squares = (w * (data["yi"].to_numpy() - mu[:, None]) ** 2).sum(1)
    density = np.exp((np.log(w).sum(1) - np.log(w.sum(1)) - squares - tau**2) / 2)
    table = fit.hyperparameters
    assert table["estimate"].iloc[0] == pytest.approx(np.average(tau, weights=density), abs=0.02)
    wanted = np.average(mu, weights=density)
    assert fit.coefficients["estimate"].iloc[0] == pytest.approx(wanted, abs=0.02)
    assert table.loc["sigma"].tolist() == [1, 0, 1, 1]
    assert not fit.posterior.problems


def test_nuts_needs_no_hyperparameter():
    found = meta("common").fit(seed=1, progressbar=False).coefficients.iloc[0]
    wanted = REFERENCE["fits"]["common"]
    assert found["estimate"] == pytest.approx(wanted["estimate"][0], abs=0.1 * wanted["se"][0])
    assert found["sd"] == pytest.approx(wanted["se"][0], rel=0.07)


def simulated():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"id": np.repeat(np.arange(25), 5), "t": np.tile(np.arange(5.0), 25)})
    data["x"] = rng.uniform(size=125)
    own = rng.normal(size=(25, 2))[data["id"]]
    eta = np.sin(5 * data["x"]) + 0.7 * own[:, 0] + 0.2 * own[:, 1] * data["t"]
    data["y"] = eta + rng.normal(0, 0.4, 125)
    data["count"] = rng.negative_binomial(2, 2 / (2 + np.exp(1 + np.sin(5 * data["x"]))))
    data["size"] = rng.gamma(4, np.exp(eta) / 4)
    data["grade"] = np.digitize(data["y"], [-0.7, 0, 0.7]) + 1
    return data


DATA = simulated()
SMOOTH = "s(x, k=6)"
MODELS = {
    "sigma": (f"y ~ {SMOOTH} + (1 | id)", {}, "sigma"),
    "smoothness": (f"y ~ {SMOOTH} + (1 | id)", {}, "tau[s(x)]"),
    "subjects": (f"y ~ {SMOOTH} + (1 | id)", {}, "tau[(1|id)]"),
    "corr": (f"y ~ {SMOOTH} + (1 + t | id)", {}, "corr"),
    "theta": (f"count ~ {SMOOTH}", {"family": "negative_binomial"}, "theta"),
    "shape": (f"size ~ {SMOOTH} + (1 | id)", {"family": "gamma"}, "shape"),
    "nu": (f"y ~ {SMOOTH}", {"family": "student_t"}, "nu"),
    "phi": (f"y ~ {SMOOTH}", {"correlation": ARMA(time="t", group="id")}, "phi"),
    "range": ([f"y ~ {SMOOTH}", "sigma ~ t"], {"correlation": Exponential("t", "id")}, "range"),
    "visits": (["y ~ x", "sigma ~ 1"], {"correlation": Unstructured("t", "id")}, "sigma"),
}


def held_at_its_estimate(case):
    formula, options, name = MODELS[case]
    free = bgam.Model(formula, DATA, **options).fit("reml")
    table = free.hyperparameters["estimate"]
    value = table[table.index.str.startswith(name)].item()
    return free, bgam.Model(formula, DATA, fixed={name: value}, **options), name, value


@pytest.mark.parametrize("case", MODELS)
def test_holding_a_parameter_at_its_estimate_changes_no_estimate(case, tmp_path):
    free, model, name, value = held_at_its_estimate(case)
    model.fit("reml").save(tmp_path / "fit.nc")
    fit = bgam.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(fit.posterior.mean, free.posterior.mean, atol=2e-3)
    assert fit.marginal_loglik == pytest.approx(free.marginal_loglik, abs=1e-3)
    sampled = fit.model.fit(draws=200, chains=2, seed=1, progressbar=False)
    for each in (fit, sampled, model.prior_fit(1, draws=20)):
        table = each.hyperparameters
        row = table[table.index.str.startswith(name)].iloc[0]
        assert row.tolist() == pytest.approx([value, 0, value, value])
        assert "fixed at" in str(each.model)
        assert np.isfinite(each.simulate(DATA[:5]).to_frame()["estimate"]).all()
    ours, theirs = (each.curve("x", scale="link").to_frame() for each in (sampled, fit))
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.6 * theirs["sd"]).all()


@pytest.mark.parametrize("case", ["sigma", "corr", "theta", "phi"])
def test_pymc_has_the_density_given_the_value(case):
    _, model, name, value = held_at_its_estimate(case)
    formula, options, _ = MODELS[case]
    held, free = model.to_pymc(), bgam.Model(formula, DATA, **options).to_pymc()
    (variable,) = {v.name for v in free.value_vars} - {v.name for v in held.value_vars}
    rng = np.random.default_rng(0)
    point = {k: rng.normal(0, 0.3, v.shape) for k, v in held.initial_point().items()}
    z = 2 * np.arctanh(value) if name in ("corr", "phi") else np.log(value)
    ours, theirs = (
        m.compile_fn(m.observedlogp, mode="FAST_COMPILE", on_unused_input="ignore")(at)
        for m, at in ((held, point), (free, point | {variable: z}))
    )
    assert ours == pytest.approx(theirs, rel=1e-8)


def test_gcv_becomes_ubre():
    fit = bgam.Model("y ~ s(x)", DATA, fixed={"sigma": 0.9}).fit("gcv")
    n, edf = len(DATA), fit.edf.sum()
    ubre = (fit.residuals("response") ** 2).mean() / 0.81 + 2 * edf / n - 1
    assert fit.posterior.criteria["score"] == pytest.approx(ubre)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(fit.residuals("response"), 0, 0.9).sum())
    tau = fit.hyperparameters.loc["tau[s(x)]", "estimate"]
    for other in (0.8 * tau, 1.25 * tau):
        near = bgam.Model("y ~ s(x)", DATA, fixed={"sigma": 0.9, "s(x)": other}).fit("gcv")
        assert near.posterior.criteria["score"] > ubre


def test_the_narrower_key_wins():
    model = bgam.Model("y ~ s(x) + (1 | id)", DATA, fixed={"(1 | id)": 2, "tau": 1})
    assert model.specification.fixed == {"tau[s(x)]": 1, "tau[(1|id)]": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"sigm": 1}}, "name in fixed"),
        ({"fixed": {"sigma": -1}}, "strictly between"),
        ({"fixed": {"sigma": np.nan}}, "strictly between"),
        ({"fixed": {"sigma": "1"}}, "one number"),
        ({"fixed": {"tau": 0}}, "remove the term"),
        ({"fixed": {"t": 1}}, "offset"),
        ({"fixed": {"corr": 0.5}}, "only at 0"),
        ({"fixed": ["sigma"]}, "must be a dict"),
        ({"fixed": {"sigma": 1}, "priors": {"sigma": bgam.Prior("HalfNormal")}}, "both fixed"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(bgam.BgamError, match=message):
        bgam.Model("y ~ t + (1 + t + x | id)", DATA, **options)


def test_a_model_has_its_matrix_before_any_fit_and_a_fit_has_its_model(tmp_path):
    model = bgam.Model("y ~ t + s(x) + (1 | id)", DATA)
    matrix, fit = model.design_matrix(DATA[:7]), model.fit("reml")
    wanted = fit.predict(DATA[:7]).to_frame()["estimate"]
    np.testing.assert_allclose(matrix @ fit.coefficients["estimate"], wanted)
    assert fit.model is model
    fit.save(tmp_path / "fit.nc")
    again = bgam.load(tmp_path / "fit.nc").model
    assert str(again) == str(model)
    pd.testing.assert_frame_equal(again.fit("reml").coefficients, fit.coefficients)
