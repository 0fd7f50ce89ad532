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


def spells(start):
    """Split each row 50 days after its start. The score then falls, so later rows are unlike."""
    data = DATA.assign(start=start, time=start + DATA["time"])
    first = data.assign(time=start + DATA["time"].clip(upper=50))
    first["died"] *= DATA["time"] <= 50
    later = data.assign(start=start + 50, karno=DATA["karno"] - 10)[DATA["time"] > 50]
    return data, pd.concat([later, first])


def mean_survival(fit, rows):
    rows = rows[["karno"]].merge(pd.DataFrame({"time": [30, 100]}), how="cross")
    return fit.predict(rows, scale="survival").average(by="time").to_frame()[["estimate", "sd"]]


def standardised(fit):
    return fit.curve("time", at={"time": [30, 100]}, scale="survival", others="average")


@pytest.mark.parametrize("gap", [0, 0.5])
def test_a_cohort_s_spells_are_standardised_over_its_subjects_at_the_start(gap):
    split = spells(0)[1].eval(f"start = start + {gap} * (start > 0)")
    fit = reml("Surv(start, time, died) ~ karno", split)
    found, expected = standardised(fit), mean_survival(fit, DATA)
    np.testing.assert_allclose(found.to_frame()[["estimate", "sd"]], expected, atol=1e-5)
    assert "137 rows that are at risk from the start" in str(found)


def test_late_entrants_are_standardised_over_unless_they_may_be_spells():
    whole, split = spells(np.random.default_rng(0).uniform(0, 25, len(DATA)))
    fit = reml("Surv(start, time, died) ~ karno", whole)
    found = standardised(fit).to_frame()[["estimate", "sd"]]
    np.testing.assert_allclose(found, mean_survival(fit, DATA), atol=1e-5)
    recurrent = split.assign(died=split["died"] | split.index.duplicated())
    for data in split, recurrent:
        with pytest.raises(bgam.BgamError, match="84 of the 221 rows start where another stops"):
            standardised(reml("Surv(start, time, died) ~ karno", data))


def test_rounded_times_that_are_parted_are_not_taken_for_spells():
    whole = spells(np.random.default_rng(0).integers(0, 25, len(DATA)))[0]
    with pytest.raises(bgam.BgamError, match=r"Surv\(start \+ 0.001"):
        standardised(reml("Surv(start, time, died) ~ karno", whole))
    fit = reml("Surv(start + 0.001, time, died) ~ karno", whole)
    found = standardised(fit).to_frame()[["estimate", "sd"]]
    np.testing.assert_allclose(found, mean_survival(fit, DATA), atol=1e-5)


def test_imputed_times_are_pooled_on_the_scale_that_the_error_asks_for():
    copies = [DATA.assign(time=DATA["time"] * np.where(DATA.index % 3, 1, k)) for k in (1, 1.3, 2)]
    with pytest.raises(bgam.BgamError, match=r"write log\(time \+ c\)"):
        bgam.pool(reml("Surv(time, died) ~ karno", data) for data in copies)
    fits = [reml("Surv(time, died) ~ s(log(time + 5)) + karno", data) for data in copies]
    asked = {"at": {"time": [10, 200], "karno": 60}, "scale": "link"}
    each = [fit.curve("time", **asked).to_frame()["estimate"] for fit in fits]
    pooled = bgam.pool(fits)
    found = pooled.curve("time", **asked).to_frame()["estimate"]
    np.testing.assert_allclose(found, np.mean(each, axis=0), atol=1e-6)
    assert pooled.specification.design.clock.last == copies[-1]["time"].max()


def test_coarse_times_are_noted_with_a_remedy_that_works():
    times = 5 * np.random.default_rng(0).exponential(size=1000)
    data = pd.DataFrame({"time": np.ceil(times).clip(max=10), "died": times < 10})
    moved = data.eval("time = time - died / 2")
    rounded, halved = (reml("Surv(time, died) ~ 1", each) for each in (data, moved))
    assert f"{(times < 1).sum()} events are tied at time = 1." in str(rounded)
    assert "tied" not in str(reml("Surv(time, died) ~ 1"))
    at, errors = np.array([1.0, 2.0, 5.0]), []
    for fit in rounded, halved:
        found = fit.curve("time", at={"time": at}, scale="survival").to_frame()
        errors.append(np.abs((found["estimate"] - np.exp(-at / 5)) / found["sd"]).max())
    assert errors[0] > 4 and errors[1] < 2


def test_a_time_of_zero_in_new_rows_is_read_as_in_the_model_s():
    data = DATA.assign(time=DATA["time"].where(DATA.index > 0, 0))
    fit = reml("Surv(time, died) ~ karno", data)
    found = fit.residuals("deviance", newdata=data)
    np.testing.assert_allclose(found, fit.residuals("deviance"), atol=0.02)


def test_a_hazard_may_have_a_shape():
    fit = reml("Surv(time, died) ~ s(time, shape='decreasing')")
    assert (np.diff(fit.curve("time", scale="link").draws) <= 1e-9).all()
