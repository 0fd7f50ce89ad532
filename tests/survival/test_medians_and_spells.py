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


def standardised(fit, others="average"):
    return fit.curve("time", at={"time": [30, 100]}, scale="survival", others=others)


def assert_standardised_over(rows, fit, others="average"):
    found = standardised(fit, others).to_frame()[["estimate", "sd"]]
    np.testing.assert_allclose(found, mean_survival(fit, rows), atol=1e-5)


@pytest.mark.parametrize("rounding", [0, 1e-13, -1e-13])
def test_a_cohort_s_spells_are_standardised_over_its_subjects_at_the_start(rounding):
    split = spells(0)[1].eval(f"start = start * (1 + {rounding})")
    fit = reml("Surv(start, time, died) ~ karno", split)
    assert_standardised_over(DATA, fit)
    assert "137 rows taken for first spells" in str(standardised(fit))


def test_subjects_without_covariates_at_the_start_are_left_out():
    split = spells(0)[1].reset_index(names="id")
    split.loc[(split["start"] == 0) & (split["id"] % 5 == 0), "karno"] = np.nan
    fit = reml("Surv(start, time, died) ~ karno", split)
    assert_standardised_over(DATA[DATA.index % 5 > 0], fit)


def test_spells_that_were_merged_count_by_their_weights():
    first = DATA.assign(start=0, time=50, died=0).groupby("karno", as_index=False)
    first = first.agg(w=("time", "size")).assign(start=0, time=50, died=0)
    later = DATA.assign(start=50, time=DATA["time"] + 50, karno=DATA["karno"] - 10, w=1)
    data = pd.concat([first, later])
    model = bgam.Model("Surv(start, time, died) ~ karno", data, "hazard", weights="w")
    assert_standardised_over(DATA, model.fit("reml"))


def test_late_entrants_are_standardised_over_unless_they_may_be_spells():
    whole, split = spells(np.random.default_rng(0).uniform(0, 25, len(DATA)))
    assert_standardised_over(DATA, reml("Surv(start, time, died) ~ karno", whole))
    recurrent = split.assign(died=split["died"] | split.index.duplicated())
    for data in split, recurrent:
        with pytest.raises(bgam.BgamError, match="221 rows 84 start where another stops"):
            standardised(reml("Surv(start, time, died) ~ karno", data))


@pytest.mark.parametrize(
    "start",
    [np.where(DATA["karno"] >= 80, 100.5, 0), np.random.default_rng(0).integers(0, 25, len(DATA))],
    ids=["fewer than have left", "rounded"],
)
def test_late_entrants_that_look_like_spells_are_never_dropped(start):
    whole = spells(start)[0]
    fit = reml("Surv(start, time, died) ~ karno", pd.concat([whole, whole.assign(karno=np.nan)]))
    with pytest.raises(bgam.BgamError, match="pass others='rows'"):
        standardised(fit)
    assert_standardised_over(DATA, fit, "rows")
    # With nothing to average over, it does not matter who the subjects are.
    asked = {"at": {"time": 30, "karno": 60}, "scale": "survival"}
    held, averaged = (fit.curve("time", others=o, **asked).draws for o in ("median", "average"))
    np.testing.assert_allclose(averaged, held)


def test_a_frailty_names_the_subjects_of_spells_with_gaps_and_late_entry():
    split = spells(np.random.default_rng(0).uniform(0, 25, len(DATA)))[1].reset_index(names="id")
    split.loc[split.duplicated("id", keep="last"), "start"] += 0.5
    fit = reml("Surv(start, time, died) ~ karno + (1 | id)", split)
    asked = {"scale": "survival", "random": "typical"}
    found = fit.curve("time", at={"time": 100}, others="average", **asked)
    expected = fit.predict(DATA.assign(time=100), **asked).average()
    np.testing.assert_allclose(found.draws.values.ravel(), expected.draws.values.ravel(), atol=1e-5)


def test_a_finer_factor_is_shared_out_by_subjects_and_not_by_spells():
    def coded(data):
        return data.assign(kind=np.where(data["celltype"].str.startswith("s"), "s", "other"))

    fit = reml("Surv(start, time, died) ~ celltype + kind:age", coded(spells(0)[1]))
    at = {"time": 100, "age": 60}
    found = fit.curve("time", by="kind", at=at, others="average", scale="survival")
    expected = fit.predict(coded(DATA).assign(**at), scale="survival").average(by="kind")
    found, expected = (each.to_frame().set_index("kind")["estimate"] for each in (found, expected))
    np.testing.assert_allclose(found, expected[found.index], atol=1e-5)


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


@pytest.mark.parametrize("shape", ["", ", shape='decreasing'"])
def test_an_argument_that_asks_for_the_default_changes_nothing(shape):
    plain = reml(f"Surv(time, died) ~ s(time{shape})")
    wordy = reml(f"Surv(time, died) ~ s(time{shape}, m=NA, bs=NULL, knots=NULL)")
    assert wordy.deviance == pytest.approx(plain.deviance, abs=1e-8)


def test_an_interaction_of_time_is_not_taken_for_the_baseline():
    implied = reml("Surv(time, died) ~ t2(time, karno, ord=2)")
    written = reml("Surv(time, died) ~ s(time) + t2(time, karno, ord=2)")
    pd.testing.assert_frame_equal(implied.coefficients, written.coefficients)
