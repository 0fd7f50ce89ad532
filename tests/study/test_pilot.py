"""Data made from a fit and a design."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam.studies.pilot import Pilot

QUIET = {"method": "reml", "workers": 1, "progressbar": False}


def visits(seed=None, subjects=10):
    rows = pd.MultiIndex.from_product([range(subjects), range(1, 7)], names=["subject", "time"])
    rows = rows.to_frame(index=False)
    return rows.assign(group=np.where(rows["subject"] % 2, "Treatment", "Control"))


def model(data):
    return bgam.Model("y ~ group + s(time, by=group, k=5) + (1 | subject)", data)


@pytest.fixture(scope="module")
def pilot():
    return model(bgam.datasets.simulate_curved_trend(1)).fit("reml")


def test_new_subjects_have_the_fitted_means_and_spreads(pilot):
    data = Pilot.of(pilot, visits)(np.random.default_rng(0), subjects=4000)
    mean = pilot.predict(data, random="typical").to_frame()["estimate"]
    residuals = (data["y"] - mean).to_numpy().reshape(-1, 6)
    tau, sigma = pilot.hyperparameters.loc[["tau[(1|subject)]", "sigma"], "estimate"]
    assert np.abs(residuals.mean(axis=0)).max() < 0.04
    np.testing.assert_allclose(np.cov(residuals.T), tau**2 + sigma**2 * np.eye(6), atol=0.03)


def test_the_fit_is_the_truth(pilot):
    def question(fit):
        return fit.curve("time", by="group", n=11).difference("group")

    options = {"design": visits, "grid": {"subjects": [10, 40]}, "replicates": 3, **QUIET}
    own = bgam.study(pilot, model, question, **options).table
    given = bgam.study(
        pilot, model, question, truth=question(pilot).to_frame()["estimate"], **options
    )
    pd.testing.assert_frame_equal(own, given.table)


def test_the_truth_follows_the_replicates_range(pilot):
    table = bgam.study(
        pilot,
        model,
        lambda fit: fit.curve("time", by="group").difference("group"),
        design=visits(subjects=200).query("time < 6"),
        replicates=2,
        **QUIET,
    ).table
    assert table["rmse"].item() < 0.2


def test_a_subjects_own_curve_has_no_known_truth(pilot):
    with pytest.raises(bgam.BgamError, match="is undefined"):
        bgam.study(pilot, model, lambda fit: fit.predict(), replicates=1, **QUIET)


@pytest.mark.parametrize(
    ("formula", "family", "column"),
    [
        ("cbind(hits, misses) ~ x", "binomial", "hits"),
        ("cbind(hits, n - hits) ~ x", "binomial", "hits"),
        ("answer ~ x", "binomial", "answer"),
        ("flag ~ x", "binomial", "flag"),
        ("grade ~ x", "ordinal", "grade"),
        ("score ~ x", "ordinal", "score"),
    ],
)
def test_responses_come_back_in_the_users_coding(formula, family, column):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    hits = rng.binomial(2, 1 / (1 + np.exp(1 - x)))
    data = pd.DataFrame({"x": x, "hits": hits, "misses": 2 - hits, "n": 2, "flag": hits > 1})
    data["answer"] = pd.Categorical(np.where(hits > 1, "no", "yes"), ["yes", "no"])
    data["grade"] = pd.Categorical.from_codes(hits, ["low", "mid", "high"], ordered=True)
    data["score"] = 10 * hits
    fit = bgam.Model(formula, data, family).fit("reml")
    new = Pilot.of(fit, None)(rng)
    shares = [frame[column].astype(object).value_counts(normalize=True) for frame in (data, new)]
    assert shares[0].sub(shares[1], fill_value=0).abs().max() < 0.04
    assert (new[column].astype(object) != data[column].astype(object)).mean() > 0.1
    refit = bgam.Model(formula, new, family).fit("reml")
    np.testing.assert_allclose(
        refit.coefficients["estimate"], fit.coefficients["estimate"], atol=0.3
    )


def test_a_transformed_response_is_refused():
    fit = bgam.Model("log(uptake) ~ conc", bgam.datasets.load("co2")).fit("reml")
    with pytest.raises(bgam.BgamError, match="cannot be written back"):
        bgam.study(fit, model, lambda fit: fit.curve("conc"))


def test_each_copy_of_a_weighted_row_gets_its_own_response():
    table = pd.DataFrame({"g": list("aabb"), "y": [0, 1, 0, 1], "w": [60, 40, 45, 55]})
    model = partial(bgam.Model, "y ~ g", family="binomial", weights="w")
    found = bgam.study(
        model(table).fit("reml"),
        model,
        lambda fit: fit.curve("g").difference("g"),
        replicates=40,
        seed=1,
        **QUIET,
    ).table
    # The difference of two shares, each of 100 trials.
    assert found["rmse"].iloc[0] == pytest.approx(0.07, abs=0.025)
