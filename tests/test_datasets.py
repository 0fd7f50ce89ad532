"""Bundled data, and generators checked against their own stated truth."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

from bgam import datasets
from bgam.errors import BgamError

ROWS = {
    "airquality": 153,
    "bcg": 13,
    "binary_trial": 2400,
    "birthwt": 189,
    "bp24": 9574,
    "co2": 84,
    "factor_additive": 400,
    "four_normal": 1000,
    "four_poisson": 2000,
    "gag_urine": 314,
    "epilepsy": 236,
    "herbicides": 113,
    "nottem": 240,
    "pbc_visits": 1945,
    "pima": 300,
    "saturating": 250,
    "subject_curves": 1200,
    "tumour_oxygen": 100,
    "veteran": 137,
}
MEASURED = "airquality bcg birthwt co2 epilepsy gag_urine herbicides nottem pbc_visits pima veteran"

# Generator, arguments for a large sample, response, and the columns that make independent cells.
LARGE = [
    (datasets.simulate_tumour, {"subjects": 2000}, "StO2", ["Group", "Day"]),
    (datasets.simulate_curved_trend, {"subjects": 2000}, "y", ["group", "time"]),
    (datasets.simulate_co2, {"subjects": 1000}, "uptake", ["type", "treatment", "conc"]),
    (datasets.simulate_binary_visits, {"subjects": 9000, "slope": 1}, "y", ["visit"]),
    (datasets.simulate_count_visits, {"subjects": 9000, "subject_sd": 0.7}, "y", ["visit"]),
    (datasets.simulate_bp24, {"cases": 500, "controls": 500}, "log_dbp", ["group", "hour"]),
    *[
        (datasets.simulate_cluster_trial, arguments, "y", ["arm"])
        for family in ("gaussian", "binomial", "poisson")
        for arguments in [{"clusters": 20000, "cluster_size": 1, "variance": 1, "family": family}]
    ],
    *[
        (datasets.simulate_test_functions, {"rows": 20000, "family": family}, "y", [])
        for family in ("gaussian", "binomial", "poisson")
    ],
]
GENERATORS = list(dict.fromkeys(case[0] for case in LARGE))


def test_every_data_set_loads_and_says_whether_it_is_simulated():
    assert {name: len(datasets.load(name)) for name in datasets.names()} == ROWS
    for name in datasets.names():
        text = datasets.describe(name)
        assert text.startswith("Measured" if name in MEASURED.split() else "Simulated")
        assert all(column in text for column in datasets.load(name) if column not in ("x1", "x2"))


@pytest.mark.parametrize("data", [datasets.load("co2"), datasets.simulate_co2(1)])
def test_co2_has_the_published_reference_levels(data):
    assert list(data["type"].cat.categories) == ["Quebec", "Mississippi"]
    assert list(data["treatment"].cat.categories) == ["nonchilled", "chilled"]
    assert data.notna().all(axis=None)


@pytest.mark.parametrize("call", [datasets.load, datasets.describe])
def test_a_misspelt_name_gets_a_suggestion(call):
    with pytest.raises(BgamError, match="Did you mean 'tumour_oxygen'"):
        call("tumor_oxygen")


@pytest.mark.parametrize("simulate", GENERATORS)
def test_the_seed_alone_decides_the_data(simulate):
    make = pickle.loads(pickle.dumps(partial(simulate, dropout=0.2)))
    pd.testing.assert_frame_equal(make(seed=3), make(np.random.default_rng(3)))
    assert not make(seed=3).equals(make(seed=4))


@pytest.mark.parametrize(("simulate", "arguments", "response", "cells"), LARGE)
def test_truth_is_the_mean_of_the_response(simulate, arguments, response, cells):
    data = simulate(1, **arguments)
    errors = (data[response] - data["truth"]).groupby([data[c] for c in cells] or data.x2 // 0.1)
    assert (errors.mean() / errors.sem()).abs().max() < 4


@pytest.mark.parametrize(
    ("simulate", "time"),
    [
        (datasets.simulate_tumour, ["Day"]),
        (datasets.simulate_curved_trend, ["time"]),
        (datasets.simulate_co2, ["type", "conc"]),
        (datasets.simulate_bp24, ["age", "hour"]),
    ],
)
def test_no_effect_gives_the_groups_one_curve(simulate, time):
    assert (simulate(1, effect=0).groupby(time)["truth"].nunique() == 1).all()
    assert (simulate(1).groupby(time)["truth"].nunique() == 2).any()


def test_the_tumour_means_are_the_published_ones_and_the_floor_is_flagged():
    data = datasets.simulate_tumour(1, floor=0.0001)
    means = data.groupby(["Group", "Day"])["truth"].first()
    assert list(means) == [4, 27, 3, 2, 0.5, 7, 4, 50, 45, 56]
    assert data["StO2"].min() == 0.0001
    assert ((data["status"] == "left") == (data["StO2"] == 0.0001)).all()


def test_the_errors_have_the_stated_covariance():
    data = datasets.simulate_curved_trend(1, subjects=5000)
    errors = (data["y"] - data["truth"]).to_numpy().reshape(-1, 6)
    np.testing.assert_allclose(np.cov(errors.T), 0.1 * np.eye(6) + 0.25, atol=0.02)

    data = datasets.simulate_bp24(1, cases=2000, controls=2000, dropout=0)
    errors = (data["log_dbp"] - data["truth"]).to_numpy().reshape(-1, 48)
    lags = np.arange(48) / 2
    expected = 0.06**2 + 0.09**2 * np.exp(-lags / 1.5) + 0.1**2 * (lags == 0)
    np.testing.assert_allclose(np.cov(errors.T)[0], expected, atol=0.0015)


@pytest.mark.parametrize("sd", [0.3, 1.8, 6.0])
def test_the_population_rate_is_the_integral_over_subjects(sd):
    data = datasets.simulate_binary_visits(1, subjects=1, subject_sd=sd)
    for eta, rate in zip(special.logit(data["typical"]), data["truth"], strict=True):
        exact, _ = integrate.quad(
            lambda z, eta=eta: special.expit(eta + sd * z) * stats.norm.pdf(z), -10, 10
        )
        assert rate == pytest.approx(exact, rel=1e-6)


@pytest.mark.parametrize("mechanism", ["random", "response"])
def test_dropout_is_monotone_and_has_the_rate_and_cause_asked_for(mechanism):
    data = datasets.simulate_curved_trend(1, subjects=5000, dropout=0.4, mechanism=mechanism)
    subjects = data.groupby("subject").agg(
        visits=("time", "size"), last=("time", "max"), first=("y", "first")
    )
    assert len(subjects) == 10000
    assert (subjects["visits"] == subjects["last"]).all()
    assert (subjects["last"] < 6).mean() == pytest.approx(0.4, abs=0.02)
    correlation = subjects["first"].corr(subjects["last"])
    assert correlation < -0.1 if mechanism == "response" else abs(correlation) < 0.04


def test_intermittent_dropout_deletes_that_share_of_rows():
    data = datasets.simulate_tumour(1, subjects=2000, dropout=0.4, mechanism="intermittent")
    np.testing.assert_allclose(data.groupby("Day").size() / 4000, 0.6, atol=0.03)


@pytest.mark.parametrize(
    ("simulate", "name", "value"),
    [
        (datasets.simulate_tumour, "subjects", 2.5),
        (datasets.simulate_tumour, "subjects", 0),
        (datasets.simulate_tumour, "dropout", 40),
        (datasets.simulate_tumour, "mechanism", "mar"),
        (datasets.simulate_tumour, "sd", -1),
        (datasets.simulate_tumour, "effect", np.nan),
        (datasets.simulate_tumour, "seed", "one"),
        (datasets.simulate_curved_trend, "trend", "cubic"),
        (datasets.simulate_co2, "shape", 0),
        (datasets.simulate_binary_visits, "visit_effects", 4),
        (datasets.simulate_cluster_trial, "family", "gamma"),
    ],
)
def test_a_bad_argument_is_named(simulate, name, value):
    with pytest.raises(BgamError, match=name):
        simulate(**{name: value})
