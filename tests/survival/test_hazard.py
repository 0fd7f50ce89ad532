"""The hazard's integral, and what a fit says of the user's own rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from results.fitted_examples import with_draws
from scipy import integrate, special, stats

import bgam
from bgam.engines.registry import ENGINES
from bgam.latent.coordinates import Coordinates
from bgam.results.means.log_likelihood import pointwise
from bgam.survival.nodes import at_nodes


def trial(n=300, shapes=(1.0, 1.0), frailty=0.0, seed=0, end=0.7):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=n), "arm": rng.choice(["a", "b"], n)})
    data["site"] = rng.integers(15, size=n)
    eta = 0.5 * data["x"] + frailty * rng.normal(size=15)[data["site"]]
    time = (rng.exponential(size=n) / np.exp(eta)) ** (1 / np.where(data["arm"] == "a", *shapes))
    limit = np.quantile(time, end)
    return data.assign(time=np.minimum(time, limit), event=time < limit)


def reml(right, data, left="Surv(time, event)", family="hazard", **options):
    return bgam.Model(f"{left} ~ {right}", data, family, **options).fit("reml")


def values(estimate):
    return estimate.to_frame()["estimate"].to_numpy()


@pytest.fixture(scope="module")
def model():
    data = trial(shapes=(0.7, 1.6), frailty=0.7)
    formula = "Surv(time, event) ~ x + s(time, by=arm) + ti(time, x) + (1 | site)"
    return bgam.Model(formula, data, "hazard")


@pytest.fixture(scope="module")
def sampled(model):
    return model.fit(draws=250, seed=1, progressbar=False)


@pytest.fixture(scope="module")
def few(sampled):
    posterior = replace(sampled.posterior.thinned(np.arange(0, 1000, 50)), stats={})
    return bgam.Fit(sampled.specification, posterior)


def draws(estimate):
    return estimate.draws.to_numpy().reshape(-1, len(estimate))


def integral(fit, row, start=0.0, **options):
    """Integrate the draws of a row's hazard on a fine grid."""
    times = start + (row["time"] - start) * np.linspace(0, 1, 1001) ** 4
    rows = pd.DataFrame([row] * len(times)).assign(time=times)
    return integrate.simpson(draws(fit.predict(rows, **options)), x=times)


@pytest.mark.parametrize(
    ("shapes", "right"),
    [
        ((0.25, 0.25), "x"),
        ((0.5, 1.5), "s(time, by=arm) + ti(time, x)"),
        ((0.5, 1.5), "arm + arm:log(time)"),
        ((1.0, 3.0), "arm * I(time > 0.4)"),
        ((1.0, 3.0), "s(time, bs='ps', k=20) + x"),
    ],
)
@pytest.mark.parametrize("end", [0.5, 1.0])
def test_a_finer_rule_moves_no_estimate(shapes, right, end):
    fit = reml(right, trial(500, shapes, end=end))
    spec = fit.specification
    clock = replace(spec.design.clock, density=4 * spec.design.clock.density)
    finer = ENGINES["reml"].fit(replace(spec, design=spec.design.timed_by(clock)), None)
    rows = fit.design_matrix().to_numpy()
    sd = np.sqrt(fit.posterior.covariance.spread(rows, slice(None))[0])
    assert np.abs(rows @ (finer.mean - fit.posterior.mean) / sd).max() < 0.02


def test_a_steep_hazard_is_followed_over_orders_of_magnitude():
    fit = reml("x", trial(2000, (0.3, 0.3), end=1.0))
    times = np.geomspace(1e-6, 10, 8)
    found = fit.curve("time", at={"time": times, "x": 0.0}, scale="survival").to_frame()
    assert (np.abs(found["estimate"] - np.exp(-(times**0.3))) < 3 * found["sd"]).all()


def test_steep_starts_that_cancel_in_the_crude_hazard_are_followed():
    errors, time = [], 0.02
    for seed in range(12):
        fit = reml("s(time, by=arm) + x", trial(500, (0.7, 1.4), seed=seed))
        curves = fit.curve("time", by="arm", at={"time": [time], "x": 0.0}, scale="survival")
        found = curves.difference("arm").to_frame().iloc[0]
        errors.append(
            (found["estimate"] - np.exp(-(time**1.4)) + np.exp(-(time**0.7))) / found["sd"]
        )
    assert abs(np.mean(errors)) < 0.8


@pytest.mark.parametrize("family", ["hazard", "weibull"])
def test_the_unit_of_time_and_the_order_of_rows_do_not_matter(family):
    data, right = (
        trial(shapes=(0.7, 1.5)),
        "x + s(time, by=arm)" if family == "hazard" else "x + arm",
    )
    data.loc[:3, "time"] = 0.0
    fits = (
        reml(right, data, family=family),
        reml(right, data[::-1].eval("time = time * 86400"), family=family),
    )
    first, second = (f.curve("time", by="arm", scale="survival", n=9).to_frame() for f in fits)
    np.testing.assert_allclose(second["time"], 86400 * first["time"])
    np.testing.assert_allclose(first["estimate"], second["estimate"], atol=1e-5)
    np.testing.assert_allclose(first["sd"], second["sd"], rtol=0.03)
    assert (first.query("time == 0")[["estimate", "lower"]] == 1).all(axis=None)


def test_nodes_and_rows_have_one_prior():
    data = trial().assign(w=np.arange(300) % 3 + 1.0)
    data.loc[0, "x"] = 300.0
    formula = "Surv(time, event) ~ s(x) + s(time, by=arm) + offset(w * time)"
    spec = bgam.Model(formula, data, "hazard", weights="w").specification
    ours, theirs = Coordinates(spec), Coordinates(at_nodes(spec))
    np.testing.assert_allclose(ours.transform, theirs.transform, atol=1e-8)
    np.testing.assert_allclose(ours.centre, theirs.centre, atol=1e-8)


def test_a_weight_is_so_many_copies():
    data = trial(150).assign(w=np.arange(150) % 3 + 1)
    weighted = reml("x + s(time, by=arm)", data, weights="w")
    copied = reml("x + s(time, by=arm)", data.loc[data.index.repeat(data["w"])])
    pd.testing.assert_frame_equal(weighted.coefficients, copied.coefficients, atol=1e-3)
    assert weighted.bic == pytest.approx(copied.bic, abs=1e-2)
    assert "sampling" in str(reml("x", data.eval("w = w / 2"), weights="w"))
    assert "sampling" not in str(weighted)


def test_splitting_a_row_changes_nothing():
    data = trial(shapes=(2.0, 2.0)).assign(start=0.0)
    halves = data.assign(time=data["time"] / 2, event=False), data.assign(start=data["time"] / 2)
    right = "x + s(time, bs='cr', k=4, fx=TRUE, knots=c(0, 0.3, 0.6, 1.2))"
    whole, split = reml(right, data), reml(right, pd.concat(halves), "Surv(start, time, event)")
    assert split.loglik == pytest.approx(whole.loglik, abs=0.01)
    found = [values(f.curve("time", at={"x": 0}, scale="survival")) for f in (whole, split)]
    np.testing.assert_allclose(*found, atol=2e-4)


def test_late_entry_conditions_on_the_first_entry():
    rng = np.random.default_rng(0)
    entry = rng.uniform(60, 80, 1500)
    age = 60 + np.log(np.exp((entry - 60) / 10) + rng.exponential(size=1500) / 0.2) * 10
    data = pd.DataFrame(
        {"entry": entry, "age": np.minimum(age, entry + 8), "died": age < entry + 8}
    )
    fit = reml("1", data, "Surv(entry, age, died)")
    found = fit.curve("age", scale="survival", n=8).to_frame()
    truth = np.exp(-0.2 * (np.exp((found["age"] - 60) / 10) - np.exp((entry.min() - 60) / 10)))
    assert found["age"][0] == entry.min()
    assert (np.abs(found["estimate"] - truth) <= 3 * found["sd"] + 1e-12).all()
    assert (draws(fit.simulate(draws=20)) > entry).all()


def test_the_log_likelihood_is_each_subjects(few):
    spec = few.specification
    density, data = pointwise(spec, few.posterior), spec.design.data
    finer = spec.design.timed_by(replace(spec.design.clock, density=100.0))
    exact = pointwise(replace(spec, design=finer), few.posterior)
    assert density.shape == (20, 300)
    for i in (0, 1, data["time"].argmax()):
        row = data.iloc[i].to_dict()
        own = draws(few.predict(data.iloc[[i]], scale="link"))[:, 0]
        expected = integral(few, row)
        # The fit's rule is only as fine as the estimates need, which a rough draw can show.
        assert np.std(density[:, i] - (row["event"] * own - expected)) < 2e-3
        np.testing.assert_allclose(exact[:, i], row["event"] * own - expected, atol=1e-5)
        found = draws(few.predict(data.iloc[[i]], scale="cumulative_hazard"))[:, 0]
        np.testing.assert_allclose(found, expected, rtol=2e-4)


def test_pymc_has_the_same_likelihood(model, few):
    built = model.to_pymc()
    (observed,) = built.observed_RVs
    (density,) = built.logp(observed, sum=False)
    beta = built.replace_rvs_by_values([built["beta"]])[0]
    point = {k: v + 0.3 for k, v in built.initial_point().items()}
    function = built.compile_fn([density, beta], inputs=built.value_vars, mode="FAST_COMPILE")
    found, beta = function(point)
    posterior = replace(few.posterior.thinned(np.arange(1)), beta=beta[None])
    np.testing.assert_allclose(found, pointwise(few.specification, posterior)[0], rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Importance sampling")
def test_scores_and_residuals_are_for_the_users_rows(sampled):
    data = trial()
    data.loc[5, "x"] = np.nan
    fit = reml("x + arm", data)
    assert "Rows: 299 used" in str(fit) and f"{data.drop(5)['event'].sum()} events" in str(fit)
    assert fit.residuals().index.equals(data.index.drop(5))
    # At the maximum, the events are as many as expected.
    assert fit.residuals("response").sum() == pytest.approx(0, abs=1e-4)
    pd.testing.assert_series_equal(
        fit.residuals("deviance", newdata=data).dropna(), fit.residuals("deviance")
    )
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    loo, kfold = fit.loo(), fit.kfold(10, progressbar=False)
    assert len(loo.elpd_i) == len(kfold.elpd_i) == 299
    assert loo.elpd == pytest.approx(kfold.elpd, abs=3)
    assert fit.score(data).sum() == pytest.approx(loo.elpd + loo.p, abs=0.2)
    # The times are exponential, and both densities are of those times.
    assert fit.loglik == pytest.approx(reml("x + arm", data, family="weibull").loglik, abs=1)
    assert len(sampled.loo("site", refit=False).elpd_i) == 15


def test_survival_comes_first_and_then_the_average(few):
    data, at = few.specification.design.data, {"time": [0.2, 0.9], "arm": "b"}
    found = draws(few.curve("time", at=at, scale="survival", others="average"))
    z, weights = special.roots_hermitenorm(60)
    frailty = np.exp(few.posterior.hyper["tau[(1|site)]"][:, None, None] * z)
    for j, time in enumerate(at["time"]):
        rows = data.assign(time=time, arm="b")
        typical = draws(few.predict(rows, scale="cumulative_hazard", random="typical"))
        expected = (np.exp(-typical[..., None] * frailty) @ weights).mean(axis=1) / weights.sum()
        np.testing.assert_allclose(found[:, j], expected, atol=1e-5)


@pytest.mark.parametrize("family", ["hazard", "weibull", "lognormal", "gamma"])
def test_standardising_is_the_mean_over_rows(family):
    data = trial(120)
    fit = reml("s(x) + arm", data, family=family)
    curve = fit.curve("time", by="arm", scale="survival", others="average", n=5).to_frame()
    for row in curve.itertuples():
        own = fit.predict(data.assign(time=row.time, arm=row.arm), scale="survival")
        assert row.estimate == pytest.approx(own._fitted(own._quantity, 120).mean(), abs=1e-5)


@pytest.mark.parametrize("family", ["weibull", "lognormal", "gamma"])
def test_parametric_survival_is_scipys_averaged_over_frailties(family):
    data = trial(shapes=(5.0, 5.0), frailty=3.0)
    fit = reml("x + (1 | site)", data, family=family)
    rows = pd.DataFrame({"x": 0.3, "time": [0.0, 0.5, 0.9, 1.4]})
    point, z = fit.posterior.point, np.linspace(-7, 7, 2001)[:, None]
    eta = values(fit.predict(rows, scale="link", random="typical")) + point["tau[(1|site)]"] * z
    law = {
        "weibull": lambda: stats.weibull_min(point["shape"], scale=np.exp(eta)),
        "lognormal": lambda: stats.lognorm(point["sigma"], scale=np.exp(eta)),
        "gamma": lambda: stats.gamma(point["shape"], scale=np.exp(eta) / point["shape"]),
    }[family]()
    expected = np.average(law.sf(rows["time"]), axis=0, weights=stats.norm.pdf(z[:, 0]))
    found = fit.predict(rows, scale="survival", random="population")
    np.testing.assert_allclose(found._fitted(found._quantity, 4), expected, atol=1e-5)


@pytest.mark.parametrize("along", ["time", "x"])
@pytest.mark.parametrize("order", [1, 2])
def test_derivatives_are_differences(few, along, order):
    def curve(points):
        at = {"time": 0.5, "x": 0.2, "arm": "a", along: points}
        return few.curve(along, at=at, scale="survival")

    points = 0.43 + np.array([-1e-3, 0, 1e-3])
    low, _, high = draws(curve(points).derivative() if order == 2 else curve(points)).T
    expected = (high - low) / 2e-3
    np.testing.assert_allclose(draws(curve(points).derivative(order))[:, 1], expected, atol=5e-3)


def test_medians_and_restricted_means_are_a_weibulls():
    fit = reml("arm", trial(shapes=(1.5, 1.5)), family="weibull")
    curve, shape = fit.curve("time", by="arm", scale="survival"), fit.posterior.point["shape"]
    scale = np.exp(values(fit.curve("arm", scale="link")))
    np.testing.assert_allclose(values(curve.crossing(0.5)), scale * np.log(2) ** (1 / shape), 1e-3)
    area = scale * special.gamma(1 + 1 / shape) * special.gammainc(1 / shape, scale**-shape)
    np.testing.assert_allclose(values(curve.area(window=(0, 1))), area, 1e-4)


def test_simulated_times_have_the_fitted_survival(sampled):
    rows = pd.DataFrame({"x": 0.5, "arm": ["a", "b"], "site": 3}).loc[np.repeat([0, 1], 40)]
    times = draws(sampled.simulate(rows, seed=1)).reshape(-1, 2, 40)
    for time in (0.01, 0.2, 0.9):
        expected = values(sampled.predict(rows[::40].assign(time=time), scale="survival"))
        np.testing.assert_allclose((times > time).mean(axis=(0, 2)), expected, atol=0.008)


def test_a_saved_fit_gives_the_same_curves(few, tmp_path):
    few.save(tmp_path / "fit.nc")
    ours, loaded = (
        f.curve("time", by="arm", scale="survival", n=5)
        for f in (few, bgam.load(tmp_path / "fit.nc"))
    )
    np.testing.assert_array_equal(draws(ours), draws(loaded))


def test_a_time_may_be_an_expression():
    data = trial().eval("days = time * 365")
    fit, plain = reml("x", data, "Surv(days / 365, event)"), reml("x", data)
    found = (values(f.predict(data, scale="survival")) for f in (fit, plain))
    np.testing.assert_allclose(*found, atol=1e-6)


def test_a_random_curve_of_time_counts_in_its_subjects_survival():
    fit = reml("s(time, site, bs='fs', k=4)", trial(frailty=1.0))
    row = {"site": 2, "time": 0.8}
    found = draws(fit.predict(pd.DataFrame([row]), scale="cumulative_hazard"))[:50, 0]
    times = np.linspace(0, 0.8, 201)
    hazard = draws(fit.predict(pd.DataFrame({"site": 2, "time": times})))[:50]
    np.testing.assert_allclose(found, integrate.simpson(hazard, x=times), rtol=2e-3)
    with pytest.raises(bgam.BgamError, match="which changes with time"):
        fit.curve("time", scale="survival")


@pytest.mark.parametrize("drawn", [False, True])
def test_a_median_beyond_follow_up_is_not_reached(drawn):
    data = trial(end=0.52)
    data["event"] &= (data["arm"] == "a") | (data.index % 4 > 0)
    fit = reml("arm", data, family="weibull", fixed={"shape": 1})
    fit = with_draws(fit) if drawn else fit
    last, arms = data["time"].max(), pd.DataFrame({"arm": ["a", "b"]})
    exact = np.log(2) * np.exp(draws(fit.predict(arms, scale="link")))
    median = fit.curve("time", by="arm", scale="survival").crossing(0.5)
    for unit in (1, 12):
        table = (median * unit).to_frame()
        expected = np.quantile(exact, [0.025, 0.5, 0.975], axis=0).T
        expected = unit * np.where(expected < last, expected, np.nan)
        np.testing.assert_allclose(table[["lower", "estimate", "upper"]], expected, rtol=0.02)
    assert table["lower"].notna().any() and table["upper"].isna().all()
    assert median.to_frame(band="simultaneous")["upper"].isna().all()
    longer = median.probability(above=0.9 * last)["probability"]
    np.testing.assert_allclose(longer, (exact > 0.9 * last).mean(axis=0), atol=0.002)
    late = fit.curve("time", scale="survival", at={"time": [last / 2, last]}).crossing(0.9)
    assert late.to_frame()[["estimate", "lower", "upper"]].isna().all(axis=None)
    gain = median.difference("arm")
    assert gain.to_frame()[["sd", "lower", "upper"]].isna().all(axis=None)
    assert gain.probability(above=0)["probability"].isna().all()


def test_a_wrong_event_code_in_new_rows_is_shown():
    data = trial(60).assign(event=lambda d: d["event"] + 1)
    with pytest.raises(bgam.BgamError, match="model's data; found 0 in row"):
        reml("x", data).score(data.head(2).assign(event=[0, 1]))
