"""A curve stands on rows that can occur, counted as the data count them, for the level named."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws

import bgam
from bgam import BgamError

pytestmark = pytest.mark.filterwarnings("error")


def reml(formula, data, *family, **options):
    return bgam.Model(formula, data, *family, **options).fit("reml")


def values(estimate):
    return estimate.to_frame().estimate.to_numpy()


@pytest.mark.parametrize("copy", ["ordered", "dummy", "flag"])
def test_a_factor_and_its_copy_move_together(copy):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(300), "g": rng.choice(["a", "b"], 300)})
    data["y"] = (data.g == "b") * 2 * np.sin(6 * data.x) + rng.normal(0, 0.2, 300)
    data = data.assign(
        ordered=pd.Categorical(data.g, ordered=True), dummy=1 * (data.g == "b"), flag=data.g == "b"
    )
    by = "I(dummy)" if copy == "dummy" else copy
    fit = reml(f"y ~ g + s(x) + s(x, by={by})", data)
    for named in ("g", copy, ["g", copy]):
        gap = fit.curve("x", by=named, at={"x": [0.25, 0.75]}).difference(np.ravel(named)[0])
        assert_allclose(values(gap), [2.01, -1.93], atol=0.03)
    at = {"x": [0.25], "g": "b"}
    assert_allclose(
        values(fit.curve("x", at=at)), values(fit.predict(data[data.dummy == 1][:1].assign(x=0.25)))
    )


def test_a_coarser_factor_follows_and_a_finer_one_is_averaged_within():
    data = panel().assign(treated=np.where(panel().arm == "a", "no", "yes"))
    fit = reml("y ~ arm + sex + x:treated", data)
    at = {"x": [2.0]}
    means = {
        arm: values(fit.predict(data.assign(x=2.0, arm=arm, treated=own))).mean()
        for arm, own in zip("abc", ["no", "yes", "yes"], strict=True)
    }
    assert_allclose(values(fit.curve("x", by="arm", at=at)), list(means.values()))
    expected = [means["a"], (means["b"] + means["c"]) / 2]
    assert_allclose(values(fit.curve("x", by="treated", at=at)), expected)


@pytest.mark.parametrize(
    ("written", "made"),
    [
        ("I((x - 2)^2)", lambda d: (d.x - 2) ** 2),
        ("log(x)", lambda d: np.log(d.x)),
        ("pmax(x - 1.2, 0)", lambda d: np.maximum(d.x - 1.2, 0)),
        ("pmin(x, 2.5)", lambda d: np.minimum(d.x, 2.5)),
        ("I(x * (sex == 'm'))", lambda d: d.x * (d.sex == "m")),
        ("I(x * z)", lambda d: d.x * d.z),
        ("I(x > 2)", lambda d: d.x > 2),
        ("cut(x, c(0, 1, 2, 3))", lambda d: pd.cut(d.x, [0, 1, 2, 3])),
    ],
)
def test_a_column_made_from_others_moves_with_them(written, made):
    data = panel().assign(made=made)
    ours, theirs = (reml(f"y ~ x + z + sex + {term}", data) for term in ("made", written))
    for ask in (
        lambda fit: fit.curve("x", by="sex", at={"x": [0.7, 1.5, 2.8]}),
        lambda fit: fit.curve("x", at={"x": [0.7, 1.5, 2.8]}).derivative(),
        lambda fit: fit.curve("z", n=3),
    ):
        assert_allclose(values(ask(ours)), values(ask(theirs)), atol=1e-6)
    assert "made moves with" in repr(ours.curve("x"))


def test_columns_that_only_go_together_by_chance_are_held_apart():
    rng = np.random.default_rng(1)
    year = np.repeat(np.arange(8), 20)
    data = pd.DataFrame({"year": year, "heat": rng.normal(size=8)[year], "y": rng.normal(size=160)})
    data["size"] = rng.random(160) + 2 * (species := np.arange(160) % 2)
    fit = reml("y ~ year + heat + size + C(species)", data.assign(species=species))
    for name in ("year", "heat", "size"):
        curve = fit.curve(name, n=7)
        slopes = np.diff(values(curve)) / np.diff(curve.grid[name])
        assert_allclose(slopes, fit.coefficients.estimate[name])


def test_an_average_counts_trials_weights_and_exposure():
    counts = pd.DataFrame(
        {"arm": list("AAABBB"), "dev": ["pc", "phone", "tab"] * 2, "n": [5000, 800, 40] * 2}
    ).assign(k=[600, 50, 8, 700, 50, 2], share=lambda d: d.k / d.n)
    cases = pd.concat([counts.assign(y=1, w=counts.k), counts.assign(y=0, w=counts.n - counts.k)])
    for fit in (
        reml("cbind(k, n - k) ~ arm * dev", counts, "binomial"),
        reml("share ~ arm * dev", counts, "binomial", weights="n"),
        reml("y ~ arm * dev", cases, "binomial", weights="w"),
        reml("k ~ arm * dev + offset(log(n))", counts, "poisson"),
        reml("y ~ arm * dev", cases, weights="w"),
    ):
        assert_allclose(values(fit.curve("arm").difference("arm")), (752 - 658) / 5840, rtol=1e-5)


def test_a_dummy_is_averaged_as_the_factor_that_it_codes():
    data = panel().assign(male=1.0 * (panel().sex == "m"))
    ours, theirs = (reml(f"count ~ x + {sex}", data, "poisson") for sex in ("male", "sex"))
    assert_allclose(values(ours.curve("x")), values(theirs.curve("x")), rtol=1e-6)


@pytest.mark.parametrize(
    "offset",
    ["log(exposure * trials)", "log(trials) + log(exposure)", "log(exposure / trials^2) + z"],
)
def test_one_column_of_an_offset_counts_alone(offset):
    fit = fitted(f"count ~ x + offset({offset})", family="poisson")
    assert_allclose(values(fit.curve("x", at={"exposure": 20})), 20 * values(fit.curve("x")))


def test_an_offset_that_does_not_split_needs_all_its_columns():
    fit = fitted("count ~ x + offset(log(exposure + trials))", family="poisson")
    with pytest.raises(BgamError, match="also reads 'trials'"):
        fit.curve("x", at={"exposure": 20})


def test_narrowing_a_grid_keeps_a_rate_a_rate():
    fit = fitted("count ~ s(x, k=5) + offset(log(x))", family="poisson")
    whole = fit.curve("x", n=5)
    assert_allclose(values(fit.curve("x", at={"x": whole.grid.x[1:4]})), values(whole)[1:4])


@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_a_weighted_lognormal_mean_is_that_of_the_rows(unit):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(200), "n": rng.integers(20, 200, 200)})
    data["y"] = np.exp(1 + data.x + 2 * rng.normal(size=200) / np.sqrt(data.n))
    fit = reml("y ~ x", data.assign(n=data.n * unit), "lognormal", weights="n")
    assert values(fit.predict()).mean() == pytest.approx(data.y.mean(), rel=0.02)
    curve = fit.curve("x", n=3)
    assert_allclose(values(curve), np.exp(1 + curve.grid.x + 2 / 140), rtol=0.05)
    assert_allclose(values(fit.predict(curve.grid)), values(curve))
    light = fit.predict(curve.grid.assign(n=4 * unit))
    assert_allclose(matrix(light).mean(), matrix(fit.simulate(light.grid)).mean(), rtol=0.03)


@pytest.mark.parametrize(
    ("left", "weights"), [("cbind(k, n - k)", None), ("k", "n"), ("I(k / n)", "n")]
)
def test_new_trials_count_after_a_fit_to_single_ones(left, weights):
    data = pd.DataFrame({"x": np.arange(200), "k": np.arange(200) % 2, "n": 1})
    fit = reml(f"{left} ~ x", data, "binomial", weights=weights)
    many, one = (fit.simulate(new).to_frame() for new in ({"x": 100, "n": 1000}, {"x": 100}))
    assert_allclose(many[["lower", "upper"]], [[0.42, 0.58]], atol=0.01)
    assert_allclose(one[["lower", "upper"]], [[0, 1]])


def test_ordinal_ratings_keep_their_values():
    data = panel().assign(rating=np.array([0, 1, 2, 4, 5])[panel().grade])
    fit = reml("rating ~ 1", data, "ordinal")
    assert_allclose(values(fit.predict()), data.rating.mean(), rtol=1e-4)
    assert set(np.unique(matrix(fit.simulate(draws=50)))) == {1, 2, 4, 5}


@pytest.mark.parametrize(
    "terms",
    [
        "s(x, by=g) + (1 | g)",
        "s(x, by=twin) + s(g, bs='re')",
        "x:g + (1 | g) + (1 | id)",
        "s(x, g, bs='fs')",
    ],
)
def test_a_level_that_is_named_keeps_its_own_mean(terms):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(list("abcd"), 60), "x": rng.random(240)})
    data["y"] = np.sin(6 * data.x) + np.repeat([0, 10, 20, 30], 60) + rng.normal(0, 0.3, 240)
    fit = reml(f"y ~ {terms}", data.assign(twin=data.g.str.upper(), id=np.arange(240) % 7))
    curves = fit.curve("x", by="g", at={"x": [0.5]})
    assert_allclose(values(curves.difference("g")), [10, 20, 30], atol=0.4)
    assert_allclose(values(fit.curve("x", at={"x": [0.5], "g": "c"})), values(curves)[2])


def test_a_named_subject_has_its_own_group_and_other_groupings_stay_random():
    fit = fitted("count ~ arm + x + (1 | id) + (1 | visit)", family="poisson")
    own = fit.curve("x", at={"id": 4}, n=3)
    typical = fit.predict(own.grid.assign(id=4, arm="b"), exclude="(1|visit)")
    spread = fit.hyperparameters.estimate["tau[(1|visit)]"]
    assert_allclose(values(own), values(typical) * np.exp(spread**2 / 2))
    with pytest.raises(BgamError, match="typical"):
        fit.curve("x", by="id", random="typical")


@pytest.mark.parametrize("terms", ["(1 | school/room)", "(1 | school) + (1 | pupils)"])
def test_two_new_schools_share_no_class(terms):
    rng = np.random.default_rng(0)
    pupils = np.arange(500) // 5
    y = rng.normal(0, 0.3, 20)[pupils // 5] + rng.normal(size=100)[pupils] + rng.normal(0, 0.3, 500)
    fit = reml(
        f"y ~ {terms}", {"y": y, "school": pupils // 5, "room": pupils % 5, "pupils": pupils}
    )
    draws = matrix(with_draws(fit, 4000).predict({"school": [98, 99, 99]}, random="new"))
    assert_allclose(np.corrcoef(draws.T)[2], [0, 1, 1], atol=0.06)


def test_a_dummy_times_a_positive_number_follows_both():
    data = panel().assign(male=lambda d: 1 * (d.sex == "m"), made=lambda d: d.male * d.x)
    ours, theirs = (reml(f"y ~ x + male + {term}", data) for term in ("made", "x:male"))
    for name in ("x", "male"):
        assert_allclose(values(ours.curve(name, n=3)), values(theirs.curve(name, n=3)))


def test_powers_follow_their_base_in_any_order_and_an_offsets_column_leads_too():
    data = panel().assign(z2=panel().z ** 2, z3=panel().z ** 3, logged=np.log(panel().exposure))
    ours, theirs = (
        reml(f"count ~ x + {terms} + offset(log(exposure))", data, "poisson")
        for terms in ("z3 + z2 + z + logged", "poly(z, 3) + log(exposure)")
    )
    for at in ({}, {"exposure": 2.9}):
        assert_allclose(*(values(fit.curve("x", at=at)) for fit in (ours, theirs)), rtol=1e-5)


def test_arms_that_differ_at_baseline_are_not_intervals_of_it():
    data = panel().query("id < 8").assign(arm=lambda d: d.id % 2)
    data = data.assign(base=data.id + 50 * data.arm, arm=data.arm.map({0: "a", 1: "b"}))
    assert "averaged over arm" in reml("y ~ base + arm * x", data).curve("x").label


def test_visits_are_intervals_of_the_time_at_which_they_took_place():
    data = panel().assign(time=panel().visit + 0.01 * (panel().id % 2))
    fit = reml("y ~ time + C(visit)", data)
    curve = fit.curve("time", at={"time": [1.0, 6.0]})
    assert_allclose(values(curve), values(fit.predict({"time": [1, 6], "visit": [1, 6]})))


def test_a_named_interval_holds_its_number_within_it():
    data = panel().assign(young=panel().x < 1)
    fit = reml("y ~ young + s(x)", data)
    middle = data.groupby("young").x.quantile(0.5, interpolation="lower").reset_index()
    assert_allclose(values(fit.curve("young")), values(fit.predict(middle)))
    jump = fit.curve("young", at={"x": 1}).difference("young")
    assert_allclose(values(jump), fit.coefficients.estimate["young[True]"])


@pytest.mark.parametrize("kind", [int, bool])
def test_a_dummy_is_compared_with_the_reference_of_its_factor(kind):
    data = panel().join(pd.get_dummies(panel().arm, dtype=kind))
    ours, theirs = (reml(f"count ~ x + {arm}", data, "poisson") for arm in ("b + c", "arm"))
    expected = values(theirs.curve("x", by="arm", n=2))[:4]
    assert_allclose(values(ours.curve("x", by="b", n=2)), expected, rtol=1e-6)


def test_a_time_with_a_factor_for_its_twin_still_has_features():
    fit = reml(
        "y ~ name + sex + sex:visit",
        panel().assign(name=panel().visit.map("v{}".format), sex=1.0 * (panel().sex == "m")),
    )
    curve = fit.curve("visit", by="sex")
    assert list(curve.grid.visit[:8]) == list(range(8))
    assert_allclose(values(curve.area()), np.trapezoid(values(curve).reshape(2, 8)))


@pytest.mark.parametrize(
    ("written", "made"),
    [
        ("I(dose > 0)", lambda d: np.where(d.dose > 0, "yes", "no")),
        ("I(dose == 0)", lambda d: 1 * (d.dose == 0)),
        ("I(dose / size)", lambda d: d.dose / d["size"]),
        ("I(dose / size^2)", lambda d: d.dose / d["size"] ** 2),
    ],
)
def test_any_or_none_and_quotients_follow_their_amounts(written, made):
    data = panel().assign(dose=(panel().z + 0.5).clip(0).round(2), size=panel().x.round(2))
    ours, theirs = (
        reml(f"y ~ dose + size + {t}", data.assign(made=made)) for t in ("made", written)
    )
    for name, points in (("dose", [0, 0.004, 1]), ("size", [1, 2])):
        assert_allclose(*(values(fit.curve(name, at={name: points})) for fit in (ours, theirs)))


def test_a_named_column_leads_its_copy_in_another_predictor():
    data = panel().assign(centred=panel().x - 2, male=1 * (panel().sex == "m"))
    ours, theirs = (
        reml(["y ~ x + sex", f"sigma ~ {t}"], data) for t in ("centred + male", "x + sex")
    )
    curves = (fit.curve("x", by="sex", parameter="sigma", n=3) for fit in (ours, theirs))
    assert_allclose(*map(values, curves), rtol=1e-4)


def test_rare_simulated_events_keep_their_means():
    x = np.linspace(-6, 0, 600)
    y = np.random.default_rng(0).random(600) < 1 / (1 + np.exp(-x))
    simulated = with_draws(reml("y ~ x", {"x": x, "y": y}, "binomial"), 1000).simulate()
    assert_allclose(values(simulated), matrix(simulated).mean(axis=0))


@pytest.mark.parametrize("term", ['s(lat, long, bs="sos", k=20)', 's(long, bs="cc", period=360)'])
def test_a_longitude_is_held_at_one_place_however_it_is_coded(term):
    rng = np.random.default_rng(0)
    lat, long, z = rng.uniform(-40, 0, 201), rng.uniform(140, 200, 201), rng.random(201)
    data = pd.DataFrame({"lat": lat, "z": z, "y": rng.normal(long / 10 + z, 0.1)})
    east, signed = (
        bgam.Model(f"y ~ z + {term}", data.assign(long=own)).fit("reml").curve("z", n=2).to_frame()
        for own in (long, (long + 180) % 360 - 180)
    )
    np.testing.assert_allclose(signed["estimate"], east["estimate"], atol=0.05)
