"""How structures read times and series, and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam
from bgam import BgamError
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Gaussian, Unstructured

STEPS = np.array([0, 1, 2, 3, 5, 6, 9, 10, 11, 13, 14, 40])
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"id": np.repeat(["a", "b", "c"], 4), "t": np.tile([1, 2, 3, 5], 3)})
DATA["y"], DATA["count"] = RNG.normal(size=12), RNG.poisson(3, 12)


def series_at(times, structure):
    data = pd.DataFrame({"t": times, "y": np.sin(np.arange(len(times)))})
    return bgam.Model("y ~ 1", data, correlation=structure).specification.series


def dates(freq, start="2019-01-31", **options):
    return pd.date_range(start, periods=41, freq=freq, **options)[STEPS]


SPELLINGS = {
    "every seventh": 7 * STEPS + 3,
    "tenths": 0.1 * STEPS,
    "tiny": 1e-12 * STEPS,
    "huge": 1e18 * STEPS,
    "rounded years": np.round(1920 + STEPS / 12, 3),
    "durations": pd.to_timedelta(STEPS * 30, unit="min"),
    "seconds": dates("s"),
    "days across a clock change": dates("D", "2021-03-26", tz="Europe/Oslo"),
    "weeks": dates("W"),
    "four weeks": dates("28D"),
    "thirty days": dates("30D"),
    "month starts": dates("MS"),
    "month ends": dates("ME"),
    "quarters": dates("QS"),
    "years": dates("YS"),
    "periods": dates("MS").to_period("M"),
    "date objects": dates("MS").date,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_arma_counts_the_same_steps_however_time_is_spelt(name):
    root = series_at(SPELLINGS[name], ARMA("t")).colour({"phi": -0.8}, np.eye(len(STEPS)))
    assert_allclose(root @ root.T, (-0.8) ** np.abs(STEPS[:, None] - STEPS), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "step"),
    [("tenths", "0.1"), ("four weeks", "28 days"), ("quarters", "3 calendar months")],
)
def test_the_summary_says_which_step_was_found(name, step):
    data = pd.DataFrame({"t": SPELLINGS[name], "y": DATA.y})
    summary = bgam.Model("y ~ 1", data, correlation=ARMA("t")).fit("reml").summary()
    assert f"in steps of {step}\n" in str(summary)


@pytest.mark.parametrize("unit", [1, 0.5, 1e-9, 1e20])
def test_the_step_may_be_shorter_than_every_gap(unit):
    series = series_at(np.array([0.0, 2, 5, 7, 10]) * unit, ARMA("t"))
    assert list(series.timeline.times) == [0, 2, 5, 7, 10]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit", [1e-12, 1, 1e18])
def test_arma_refuses_irregular_times(seed, unit):
    times = np.random.default_rng(seed).uniform(0, 100, 30)
    with pytest.raises(BgamError, match=r"regular step.*Exponential\(time='t'"):
        series_at(times * unit, ARMA("t"))


def test_new_rows_must_keep_to_the_step():
    series, rows = series_at(2 * STEPS, ARMA("t")), pd.DataFrame({"t": [0.0, 3.0]})
    with pytest.raises(BgamError, match=r"steps of 2 in 't'.* from 0\.0 to 3\.0"):
        series.rebind(rows, rows.t.to_numpy())


@pytest.mark.parametrize("kind", [Exponential, Gaussian])
def test_the_prior_of_the_range_spans_the_data_and_rescales(kind):
    plain, scaled = (series_at(STEPS * unit, kind("t")).parameters[0] for unit in (1.0, 1e6))
    levels = np.array([0.025, 0.5, 0.975])
    assert_allclose(scaled.quantile(levels), 1e6 * plain.quantile(levels))
    assert_allclose(scaled.start, 1e6 * plain.start)
    assert_allclose(plain.quantile(levels)[[0, 2]], [1 / 3, 40], rtol=0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ARMA(group="id"), "needs time="),
        (lambda: Exponential(time=DATA.t), "needs time="),
        (lambda: Gaussian("t", DATA.id), "column name, or a list of names, as group="),
        (lambda: ARMA("t", "t"), "both time= and group="),
        (lambda: ARMA("t", p=1.5), "p=1.5"),
        (lambda: ARMA("t", p=0), "no correlation"),
        (lambda: Exponential("t", nugget=0.2), "nugget=0.2"),
        (lambda: CompoundSymmetry(), "needs group="),
        (lambda: Unstructured("t"), "needs group="),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(BgamError, match=message):
        make()


@pytest.mark.parametrize("kind", [ARMA, Exponential, Gaussian, Unstructured])
def test_a_repeated_time_is_refused_by_series_time_and_rows(kind):
    data = DATA.assign(t=DATA.t.where(DATA.index != 6, 2))
    with pytest.raises(BgamError, match=r"t=2 is repeated in the series id='b' \(rows '5', '6'\)"):
        bgam.Model("y ~ 1", data, correlation=kind("t", "id"))


@pytest.mark.parametrize(
    ("structure", "data", "message"),
    [
        (ARMA("day", "id"), DATA, "Unknown column 'day'"),
        (ARMA("t", "subject"), DATA, "Unknown column 'subject'"),
        (ARMA("t"), DATA, r"repeated in the one series \(group=None\)"),
        (ARMA("id", "t"), DATA, "'id' must hold numbers"),
        (ARMA("t", "id", p=3, q=2), DATA, "longest lag in any series is 4"),
        (Exponential("t", "y"), DATA, "no series has rows at two different times"),
        (Unstructured("t", "id"), DATA.drop([0, 4, 11]), "both of the visits '1', '5'"),
        (Unstructured("t", "id"), pd.concat([DATA] * 2).assign(t=range(24)), "up to 20 visits"),
        (Gaussian("t"), pd.DataFrame({"t": range(5001), "y": range(5001)}), "has 5,001"),
    ],
)
def test_data_that_a_structure_cannot_take_is_refused(structure, data, message):
    with pytest.raises(BgamError, match=message):
        bgam.Model("y ~ 1", data, correlation=structure)


@pytest.mark.parametrize(
    "structure",
    [
        ARMA("t", "id", p=2),
        Exponential("t", "id", nugget=True),
        Gaussian("t", "id"),
        CompoundSymmetry("id"),
        Unstructured("t", "id"),
    ],
    ids=str,
)
def test_counts_take_only_a_first_order_process(structure):
    with pytest.raises(BgamError, match=f"poisson family cannot take {type(structure).__name__}"):
        bgam.Model("count ~ 1", DATA, family="poisson", correlation=structure)


def test_a_latent_coefficient_is_told_from_the_familys_phi():
    data = DATA.assign(y=1 / (1 + np.exp(DATA.y)))
    spec = bgam.Model("y ~ 1", data, family="beta", correlation=ARMA("t", "id")).specification
    report = spec.report({p.key: p.start for p in spec.parameters})
    assert set(report) == {"phi", "latent_phi", "latent_sd"}


def test_unstructured_visits_may_be_labels_in_the_users_order():
    visits = pd.Categorical(DATA.t.map({1: "start", 2: "early", 3: "late", 5: "end"}))
    data = DATA.assign(t=visits.set_categories(["start", "early", "unused", "late", "end"]))
    series = bgam.Model("y ~ 1", data, correlation=Unstructured("t", "id")).specification.series
    labels, _ = series.report({p.key: 0.1 for p in series.parameters})["rho"]
    assert labels[:3] == ("start,early", "start,late", "early,late")
