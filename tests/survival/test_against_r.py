"""Times to an event, against R's survival and mgcv."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bgam

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "survival.json").read_text())
CASES = REFERENCE["cox"]


def data_of(name):
    return pd.DataFrame(CASES[name]["data"])


def slopes(fit):
    table = fit.summary()["Coefficients"]
    return table.drop("Intercept")


def assert_close(found, reference, within=0.25):
    se = np.array(reference["se"])
    assert np.abs((found["estimate"] - reference["estimate"]) / se).max() < within
    np.testing.assert_allclose(found["sd"], se, rtol=0.1)


@pytest.mark.parametrize("name", [name for name in CASES if name != "veteran"])
def test_hazard_ratios_are_coxs(name):
    fit = bgam.Model(CASES[name]["formula"], data_of(name), "hazard").fit("reml")
    assert_close(slopes(fit), CASES[name])


def test_veteran_differs_from_cox_by_its_smooth_baseline_alone():
    formula, data = CASES["veteran"]["formula"], data_of("veteran")
    smooth, free = (
        slopes(bgam.Model(formula + baseline, data, "hazard").fit("reml"))
        for baseline in ("", " + s(time, k=30, fx=TRUE)")
    )
    assert_close(smooth, REFERENCE["full"]["veteran"], 0.005)
    assert_close(free, CASES["veteran"], 0.15)


@pytest.mark.parametrize("name", REFERENCE["frailty"])
def test_frailties_are_integrated_out_where_coxph_maximises_over_them(name):
    case = REFERENCE["frailty"][name]
    model = partial(bgam.Model, case["formula"], pd.DataFrame(case["data"]), "hazard")
    fit = model().fit("ml")
    assert_close(slopes(fit), case["integrated"], 0.01)
    assert fit.posterior.point["tau[(1|id)]"] == pytest.approx(case["integrated"]["sd"], rel=0.01)
    joint_mode = model(like="mgcv", fixed={"tau[(1|id)]": case["cox"]["sd"]}).fit("reml")
    assert_close(slopes(joint_mode), case["cox"])


@pytest.mark.parametrize("name", ["lung", "heart"])
def test_nuts_gives_them_too(name):
    model = bgam.Model(CASES[name]["formula"], data_of(name), "hazard")
    fit = model.fit(seed=1, progressbar=False)
    assert_close(slopes(fit), CASES[name])
    assert fit.posterior.convergence["divergences"] == 0


@pytest.mark.parametrize("name", CASES)
def test_an_unadjusted_curve_follows_kaplan_meier(name):
    formula, km = CASES[name]["formula"].split("~")[0] + "~ 1", CASES[name]["km"]
    fit = bgam.Model(formula, data_of(name), "hazard").fit("reml")
    time = fit.specification.design.outcome.time
    found = fit.curve(time, at={time: km["time"]}, scale="survival").to_frame()
    # The curve is smooth and the steps are not, so they differ by a part of the steps' own error.
    errors = (found["estimate"] - km["survival"]) / km["se"]
    assert np.abs(errors).max() < 1.5
    assert np.sqrt(np.mean(errors**2)) < 0.75


def test_a_smooth_is_that_of_cox_ph():
    formula = "Surv(rfstime, status) ~ hormon + grade + s(log(nodes))"
    fit = bgam.Model(formula, data_of("gbsg"), "hazard", like="mgcv").fit("reml")
    smooth = REFERENCE["smooth"]
    found = fit.term("s(log(nodes))", pd.DataFrame({"nodes": smooth["nodes"]})).to_frame()
    assert_close(found, smooth)


@pytest.mark.parametrize(
    ("name", "term"),
    [
        ("step", "I(karno * (time > 90))"),
        ("step", "karno:I(time > 90)"),
        ("step", "karno:I(time > 90) + cut(time, c(0, 90, Inf))"),
        ("log", "karno:log(time)"),
        ("line", "karno:time"),
    ],
)
@pytest.mark.parametrize("zero", [0, -1900])
def test_effects_that_change_are_coxs_wherever_the_covariate_has_its_zero(name, term, zero):
    data = data_of("veteran").eval(f"karno = karno - {zero}")
    fit = bgam.Model(f"Surv(time, status) ~ karno + {term}", data, "hazard").fit("reml")
    found, full = slopes(fit).filter(like="karno", axis=0), REFERENCE["full"][name]
    assert_close(found, REFERENCE["changing"][name])
    assert_close(found, {key: values[:2] for key, values in full.items()}, 0.005)
    assert ("added to the baseline" in str(fit)) == ("cut" not in term)


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
@pytest.mark.parametrize("censoring", ["right", "interval"])
def test_parametric_fits_are_survregs(family, censoring):
    data, left = data_of("lung"), "Surv(time, status)"
    if censoring == "interval":
        died, left = data["status"] == 2, "censored(low, kind, high)"
        data["low"] = np.where(died, (data["time"] - 1) // 100 * 100, data["time"])
        data["high"] = np.where(died, data["low"] + 100, np.nan)
        data["kind"] = np.where(died, "interval", "right")
    fit = bgam.Model(f"{left} ~ age + sex", data, family).fit("ml")
    reference = REFERENCE["parametric"][family][censoring]
    assert_close(fit.coefficients, reference, 1e-3)
    scale = (
        1 / fit.posterior.point["shape"] if family == "weibull" else fit.posterior.point["sigma"]
    )
    assert scale == pytest.approx(reference["scale"], rel=1e-4)
    assert fit.loglik == pytest.approx(reference["loglik"], abs=1e-4)
    assert len(fit.residuals()) == len(data)


def test_a_nearly_straight_baseline_keeps_a_sensible_band():
    # Here the criterion is flat by chance at a small tau, where a plain expansion doubles this SD.
    formula = "Surv(time, status == 2) ~ s(bili) + age"
    row = pd.DataFrame({"time": [1826], "bili": 1, "age": 50})
    own, plain = (
        bgam.Model(formula, data_of("pbc"), "hazard", like=like)
        .fit("reml")
        .predict(row, scale="survival")
        .to_frame()["sd"][0]
        for like in (None, "mgcv")
    )
    assert plain < own < 1.5 * plain
