"""Standardised means, contrasts and slopes against marginaleffects and emmeans, on measured data.

Their standard errors come from the delta method, and ours from the posterior itself. So where the
quantity is not linear the two agree only to first order.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bgam

FOLDER = Path(__file__).parents[1] / "reference"
REFERENCE = json.loads((FOLDER / "effects.json").read_text())
# The formula, the family, and the factor and the number whose effects are taken.
MODELS = {
    "birthwt": ("low ~ smoke * age + C(race) + lwt + ht", "binomial", "smoke", "lwt"),
    "toenail": (
        "outcome ~ treatment + s(time, by=treatment, k=5)",
        "binomial",
        "treatment",
        "time",
    ),
    "airquality": ("Ozone ~ C(Month) + s(Temp, k=6) + s(Wind, k=6)", "gamma", "Month", "Temp"),
    "epil": ("y ~ trt * lbase + lage + period", "negative_binomial", "trt", "lbase"),
    "Insurance": ("Claims ~ C(District) + Group + Age + offset(log(Holders))", "poisson"),
    "quine": ("Days ~ Eth * Age + Sex", "negative_binomial"),
    "ChickWeight": ("weight ~ C(Diet) * Time + (Time | Chick)", "gaussian"),
    "menarche": ("cbind(Menarche, Total - Menarche) ~ Age", "binomial"),
}


@cache
def fit(name, like="mgcv"):
    data = pd.read_csv(FOLDER / "parity_data" / f"{name}.csv").dropna()
    return bgam.Model(MODELS[name][0], data, MODELS[name][1], like=like).fit("reml")


def assert_agrees(table, wanted, shift=0.005, spread=0.06):
    se = np.array(wanted["se"])
    np.testing.assert_allclose((table["estimate"] - wanted["estimate"]) / se, 0, atol=shift)
    np.testing.assert_allclose(table["sd"], se, rtol=spread)


def standardised(name, like):
    factor, number = MODELS[name][2:]
    means = fit(name, like).curve(factor, others="average")
    return {
        "means": lambda: means,
        "difference": lambda: means.difference(factor),
        "log_ratio": lambda: np.log(means.ratio(factor)),
        "log_odds_ratio": lambda: np.log(means.odds_ratio(factor)),
        "slope": lambda: fit(name, like).predict().derivative(wrt=number).average(),
    }


@pytest.mark.parametrize("name", REFERENCE["standardised"])
def test_standardised_effects_are_those_of_marginaleffects(name):
    ours = standardised(name, "mgcv")
    for what, wanted in REFERENCE["standardised"][name].items():
        assert_agrees(ours[what]().to_frame(), wanted)


@pytest.mark.parametrize("name", REFERENCE["standardised"])
def test_the_defaults_give_those_estimates_and_allow_for_more_uncertainty(name):
    ours = standardised(name, None)
    for what, wanted in REFERENCE["standardised"][name].items():
        table = ours[what]().to_frame()
        assert (np.abs(table["estimate"] - wanted["estimate"]) < 0.1 * table["sd"]).all()
        assert (table["sd"] > 0.95 * np.array(wanted["se"])).all()


def test_rows_keep_their_offsets_and_their_groups():
    wanted = REFERENCE["others"]
    claims = fit("Insurance").curve("District", others="average")
    assert_agrees(claims.to_frame(), wanted["claims"])
    ozone = fit("airquality").curve("Temp", at={"Temp": [60, 70, 80, 90]}, others="average")
    assert_agrees(ozone.to_frame(), wanted["ozone_curve"])
    slopes = fit("birthwt").predict().derivative(wrt="age").average(by="race")
    assert_agrees(slopes.to_frame().sort_values("race"), wanted["slopes_by_race"])


def test_marginal_means_contrasts_and_trends_are_those_of_emmeans():
    growth = fit("ChickWeight", None).curve("Time", by="Diet", at={"Time": [21]})
    cells = fit("quine").curve("Eth", by=["Age", "Sex"], scale="link")
    risks = fit("birthwt").curve("smoke", at={"smoke": [0, 1], "age": 25, "race": 1, "ht": 0})
    ours = {
        "growth": growth.difference("Diet"),
        "trends": growth.derivative(),
        "absence": np.exp(cells.average(by="Eth")),
        "odds_ratio": risks.odds_ratio("smoke"),
    }
    for name, estimate in ours.items():
        table, wanted = estimate.to_frame(), REFERENCE["others"][name]
        for column in ("estimate", "lower", "upper"):
            errors = (table[column] - wanted[column]) / wanted["se"]
            np.testing.assert_allclose(errors, 0, atol=0.01, err_msg=name)


def test_an_effective_dose_is_that_of_dose_p():
    curve = fit("menarche").curve("Age")
    table = pd.concat([curve.crossing(level).to_frame() for level in (0.1, 0.5)])
    assert_agrees(table, REFERENCE["others"]["onset"], 0.01, 0.02)
