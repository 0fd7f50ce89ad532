"""Questions about a hazard that its follow-up cannot fully answer."""

import numpy as np
import pandas as pd
import pytest

import bgam

DATA = bgam.datasets.load("veteran")


def reml(formula, data=DATA):
    return bgam.Model(formula, data, "hazard").fit("reml")


@pytest.mark.parametrize("unit", [None, "D"])
def test_draws_that_outlive_the_follow_up_count_in_the_median(unit):
    short = DATA.assign(time=DATA["time"].clip(upper=78), died=DATA["died"] * (DATA["time"] < 78))
    short["time"] = pd.to_timedelta(short["time"], unit) if unit else short["time"]
    alive = reml("Surv(time, died) ~ 1", short).curve("time", scale="survival")
    median = alive.crossing(0.5)
    row = median.to_frame().iloc[0]
    above = (alive.draws.values[0, :, -1] > 0.5).mean()
    assert 0.1 < above < 0.9
    assert row["absent"] == pytest.approx(above, abs=0.01)
    assert pd.isna(row["upper"]) or np.isinf(row["upper"])
    if unit is None:
        assert row["lower"] == pytest.approx(np.sort(median.draws.values.ravel())[250], rel=0.01)


def test_spells_of_one_subject_are_not_standardised_over():
    first = DATA.assign(start=0, time=DATA["time"].clip(upper=50))
    first["died"] *= DATA["time"] <= 50
    split = pd.concat([first, DATA[DATA["time"] > 50].assign(start=50)])
    fit = reml("Surv(start, time, died) ~ karno", split)
    with pytest.raises(bgam.BgamError, match="several rows"):
        fit.curve("time", scale="survival", others="average")
    rows = DATA[["karno"]].merge(pd.DataFrame({"time": [30, 100]}), how="cross")
    found = fit.predict(rows, scale="survival").average(by="time").to_frame()
    whole = reml("Surv(time, died) ~ karno")
    expected = whole.curve("time", at={"time": [30, 100]}, scale="survival", others="average")
    np.testing.assert_allclose(found["estimate"], expected.to_frame()["estimate"], atol=0.01)


def test_a_time_of_zero_in_new_rows_is_read_as_in_the_model_s():
    data = DATA.assign(time=DATA["time"].where(DATA.index > 0, 0))
    fit = reml("Surv(time, died) ~ karno", data)
    found = fit.residuals("deviance", newdata=data)
    np.testing.assert_allclose(found, fit.residuals("deviance"), atol=0.02)


def test_a_hazard_may_have_a_shape():
    fit = reml("Surv(time, died) ~ s(time, shape='decreasing')")
    assert (np.diff(fit.curve("time", scale="link").draws) <= 1e-9).all()
