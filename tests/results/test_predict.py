"""Predictions and curves: which rows, which columns and which quantity."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws

import bgam
from bgam import BgamError, BgamWarning
from bgam.results.estimates.linear_forms import linear_predictors, point_predictors

MIXED = "y ~ arm + sex + z + s(x, k=6) + (1 | id)"
COUNTS = "count ~ arm + sex + s(x, k=6) + offset(log(exposure)) + (1 | id)"
TERMS = [
    "arm * z + poly(x, 3)",
    "s(x, by=arm, k=5) + s(z, bs='cr', k=4)",
    "s(log(x), by=z, bs='ps', k=6) + s(id, bs='re')",
    "te(x, z, k=3) + (1 + x | id)",
    "s(x, z, k=10) + s(x, id, bs='fs', m=1, k=4)",
    "s(x, k=5) + s(x, arm, bs='sz', k=4) + (1 | arm/id)",
]


@pytest.mark.parametrize("terms", TERMS)
def test_any_subset_of_the_rows_gives_their_fitted_values(terms):
    fit, data = fitted(f"count ~ {terms} + offset(log(exposure))", family="poisson"), panel()
    whole = fit.predict().to_frame()
    eta = point_predictors(fit.specification, fit.posterior)["mu"]
    assert_allclose(whole.estimate, np.exp(eta), rtol=1e-10)
    for rows in ([17], [40, 3, 40, 150]):
        part = fit.predict(data.iloc[rows]).to_frame()
        pd.testing.assert_frame_equal(part, whole.iloc[rows], rtol=1e-9)


@pytest.mark.parametrize("terms", TERMS)
def test_terms_and_offset_add_up_to_the_link_prediction(terms):
    fit, data = fitted(f"count ~ {terms} + offset(log(exposure))", family="poisson"), panel()
    link = fit.predict(scale="link").to_frame().estimate
    parts = sum(fit.term(label, data).to_frame().estimate for label in fit.edf.index)
    assert_allclose(parts + np.log(data.exposure), link, atol=1e-10)
    product = fit.design_matrix() @ fit.posterior.mean
    assert_allclose(product + np.log(data.exposure), link, atol=1e-10)
    for label in fit.edf.index:
        assert np.isfinite(fit.term(label, n=4).to_frame()[["estimate", "sd"]]).all(axis=None)


def test_link_sd_is_exact_and_the_draws_agree():
    fit = fitted(MIXED)
    design, prediction = fit.design_matrix().to_numpy(), fit.predict(panel().iloc[:20])
    covariance = fit.posterior.covariance.block(slice(None))
    sd = np.sqrt(np.einsum("ij,jk,ik->i", design, covariance, design))[:20]
    assert_allclose(prediction.to_frame().sd, sd, rtol=1e-10)
    assert_allclose(matrix(prediction).std(axis=0), sd, rtol=0.04)


def test_sampled_summaries_are_those_of_the_draws():
    fit = with_draws(fitted(COUNTS, family="poisson"))
    prediction = fit.predict()
    draws, table = matrix(prediction), prediction.to_frame(0.9)
    assert prediction.draws.dims == ("chain", "draw", "row")
    assert prediction.draws.shape == (2, 200, len(panel()))
    eta = linear_predictors(fit.specification, fit.posterior, slice(None))["mu"]
    assert_allclose(draws, np.exp(eta))
    assert_allclose(table.estimate, draws.mean(axis=0))
    assert_allclose(table.sd, draws.std(axis=0, ddof=1))
    assert_allclose(table[["lower", "upper"]].T, np.quantile(draws, [0.05, 0.95], axis=0))


@pytest.mark.parametrize("sampled", [False, True])
def test_rows_keep_their_index_and_a_missing_covariate_gives_nan(sampled):
    fit = with_draws(fitted(MIXED)) if sampled else fitted(MIXED)
    rows = panel().iloc[:5].set_axis(list("bbaac"))
    full = fit.predict(rows).to_frame()
    gaps = rows.assign(x=rows.x.mask(np.arange(5) == 1), y=np.nan)
    gaps["sex"] = gaps.sex.mask(np.arange(5) == 3)
    for estimate in (fit.predict(gaps), fit.simulate(gaps), fit.predict(gaps).derivative(wrt="z")):
        for band in ("pointwise", "simultaneous"):
            table = estimate.to_frame(band=band)
            assert list(table.index) == list("bbaac")
            assert list(table.upper.isna()) == [False, True, False, True, False]
    assert_allclose(fit.predict(gaps).to_frame().estimate.iloc[::2], full.estimate.iloc[::2])
    assert fit.design_matrix(gaps).iloc[1].isna().all()
    assert fit.predict(rows.iloc[:0]).to_frame().empty
    assert fit.predict(rows.assign(x=np.nan)).to_frame().estimate.isna().all()


def test_only_the_columns_in_use_are_needed():
    fit, rows = fitted(MIXED), panel().iloc[:4]
    typical = fit.predict(rows[["arm", "sex", "z", "x"]], random="typical").to_frame()
    without = fit.predict(rows[["arm", "sex", "z", "x"]], exclude="(1|id)").to_frame()
    assert_allclose(typical.estimate, without.estimate)
    assert len(fit.predict(rows[["arm", "sex", "z", "id"]], exclude=["s(x)"]).to_frame()) == 4


def test_changing_the_new_data_later_changes_nothing():
    rows = panel().iloc[:3].copy()
    prediction, expected = fitted(MIXED).predict(rows), fitted(MIXED).predict(rows).to_frame()
    rows.iloc[:, list(rows).index("x")] = 1.0
    pd.testing.assert_frame_equal(prediction.to_frame(), expected)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit, rows: fit.predict(rows.assign(arm="d")), "arm has no level 'd'"),
        (lambda fit, rows: fit.predict(rows.assign(id=99)), "'99'.*random='new'"),
        (lambda fit, rows: fit.predict(rows.drop(columns="id")), "'id'.*'population'"),
        (lambda fit, rows: fit.predict(rows.assign(x=np.inf)), "infinite"),
        (lambda fit, rows: fit.predict(rows, scale="links"), "Did you mean 'link'"),
        (lambda fit, rows: fit.predict(rows, random=None), "value of random"),
        (lambda fit, rows: fit.predict(rows, exclude="s(w)"), "Unknown term"),
        (lambda fit, rows: fit.predict(rows, parameter="sigma"), "parameter with a formula"),
        (lambda fit, rows: fit.curve("w"), "Unknown covariate 'w'"),
        (lambda fit, rows: fit.curve("x", by="x"), "as x and in by"),
        (lambda fit, rows: fit.curve("x", at={"arm": "d"}), "level of arm 'd'"),
        (lambda fit, rows: fit.curve("x", at={"z": "high"}), "must hold numbers"),
        (lambda fit, rows: fit.curve("x", at={"x": [1, 1]}), "distinct"),
        (lambda fit, rows: fit.curve("x", at={"id": 99}, random="fitted"), "'99'"),
        (lambda fit, rows: fit.curve("x", n=1), "grid points"),
        (lambda fit, rows: fit.curve("x").difference("arm"), "grid column"),
        (lambda fit, rows: fit.curve("x").to_frame(95), "between 0 and 1"),
        (lambda fit, rows: fit.curve("x").average("x").derivative(), "no derivative"),
        (lambda fit, rows: fit.curve(["x", "z"]).derivative(), "wrt="),
        (lambda fit, rows: fit.curve("arm").regions(), "one numeric covariate"),
        (lambda fit, rows: fit.curve("x").area((0, 9)), "within the curve"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(BgamError, match=message):
        ask(fitted(MIXED), panel().iloc[:3])


def test_extrapolation_is_flagged():
    with pytest.warns(BgamWarning, match="x reaches 7"):
        beyond = fitted(MIXED).curve("x", at={"x": [1, 7]})
    assert "Extrapolation" in repr(beyond)
    assert "Extrapolation" not in repr(fitted(MIXED).curve("x"))


def test_a_curve_holds_medians_averages_shares_and_drops_offsets():
    fit, data = with_draws(fitted(COUNTS + " + z", family="poisson")), panel()
    curve = fit.curve("x", by="arm", at={"x": [2.0, 1.0]}, random="typical")
    assert list(curve.grid.x) == [2, 1] * 3
    # A rate is averaged over the exposure, and not over the rows that it was recorded in.
    shares = data.exposure / data.exposure.sum()
    median = np.quantile(data.z, 0.5, weights=shares, method="inverted_cdf")
    rows = curve.grid.assign(z=median, exposure=1.0)
    expected = sum(
        share * matrix(fit.predict(rows.assign(sex=sex), random="typical"))
        for sex, share in shares.groupby(data.sex).sum().items()
    )
    assert_allclose(matrix(curve), expected)
    tripled = fit.curve("x", by="arm", at={"x": [2.0, 1.0], "exposure": 3}, random="typical")
    assert_allclose(matrix(tripled), 3 * expected)
    assert "its median" in repr(curve) and "observed shares: sex" in repr(curve)


def test_subject_curves_take_each_subjects_own_group():
    fit, data = fitted(MIXED), panel()
    for by in ("id", ["arm", "id"]):
        table = fit.curve("x", by=by, at={"sex": "f", "z": 0}, n=3, random="fitted").to_frame()
        assert len(table) == 3 * data.id.nunique()
        rows = table.assign(arm=table.id.map(data.groupby("id").arm.first()), sex="f", z=0)
        assert_allclose(table.estimate, fit.predict(rows).to_frame().estimate)


def test_dates_stay_dates_and_clashing_names_gain_an_underscore():
    start = pd.Timestamp("2021-03-01", tz="Europe/Paris")
    data = panel().assign(day=start + pd.to_timedelta(panel().x * 10, unit="D"), sd=panel().arm)
    curve = bgam.Model("y ~ sd + s(day, k=6)", data).fit("reml").curve("day", by="sd")
    numeric = bgam.Model("y ~ sd + s(x, k=6)", data).fit("reml").curve("x", by="sd")
    table = curve.to_frame()
    assert list(table) == ["day", "sd_", "estimate", "sd", "lower", "upper"]
    assert abs(table.day[0] - data.day.min()) < pd.Timedelta("1ms")
    assert_allclose(
        10 * curve.derivative().to_frame().estimate,
        numeric.derivative().to_frame().estimate,
        atol=1e-4,
    )
    days = (curve.peak().to_frame().estimate - start) / pd.Timedelta("1D")
    assert_allclose(days, 10 * numeric.peak().to_frame().estimate, atol=1e-3)
    assert curve.regions().start.dt.tz == start.tz


def test_an_integer_column_takes_levels_only_where_the_query_reads_it_so():
    data = panel().assign(site=panel().id % 3)
    fit = bgam.Model("y ~ C(site) + visit + (1 | site:id) + (1 | visit)", data).fit("reml")
    assert list(fit.curve("site").grid.site) == [0, 1, 2]
    assert len(fit.curve("visit")) == 100
    assert len(fit.curve("visit", random="fitted")) == 8


def test_many_rows_on_threads_agree_with_few(monkeypatch):
    fit = with_draws(fitted(COUNTS, family="poisson"))
    expected = fit.predict(random="new").to_frame()
    monkeypatch.setattr("bgam.results.estimates.quantity.CHUNK", 3 * 400)
    pd.testing.assert_frame_equal(fit.predict(random="new").to_frame(), expected)


@pytest.mark.parametrize("prob", [0.95, 0.3])
def test_a_large_table_keeps_its_digits_whatever_the_columns(monkeypatch, prob):
    rng = np.random.default_rng(0)
    year = rng.uniform(2000, 2010, 200)
    rows = pd.DataFrame({"year": year, "y": 1e-40 * (1e4 + rng.normal(np.sin(year)))})
    fit = with_draws(bgam.Model("y ~ year + I(year^2)", rows).fit("reml"))
    draws = fit.predict().draws.to_numpy().reshape(-1, len(rows))
    limits = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
    expected = np.array([draws.mean(axis=0), draws.std(axis=0, ddof=1), *limits])
    monkeypatch.setattr("bgam.results.estimates.bands.SINGLE_FROM", 0)
    found = fit.predict().to_frame(prob)[["estimate", "sd", "lower", "upper"]].to_numpy().T
    assert np.abs((found - expected) / expected[1]).max() < 1e-5


def test_an_estimate_pickles():
    slope = fitted(COUNTS, family="poisson").curve("x", n=5).derivative()
    expected = slope.to_frame()
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(slope)).to_frame(0.5).sd, expected.sd)


def test_another_parameter():
    fit = fitted("y ~ s(x, k=5)", "sigma ~ z")
    coefficients = fit.coefficients.estimate
    table = fit.curve("z", parameter="sigma", n=5).to_frame()
    expected = np.exp(coefficients["sigma:Intercept"] + coefficients["sigma:z"] * table.z)
    assert_allclose(table.estimate, expected)
    assert list(fit.predict(panel()[["x"]]).grid) == ["x"]


def test_ordinal_probabilities_give_the_mean():
    fit = with_draws(fitted("grade ~ sex + s(x, k=5) + (1 | id)", family="ordinal"), 40)
    each = fit.curve("x", n=4, scale="probability")
    assert list(each.grid.category[:4]) == ["1", "2", "3", "4"]
    shares = matrix(each).reshape(40, 4, 4)
    assert_allclose(shares.sum(axis=2), 1)
    assert_allclose(shares @ np.arange(1, 5), matrix(fit.curve("x", n=4)), rtol=1e-7)
    assert list(fit.predict(panel().iloc[:2], scale="probability").grid.index[::4]) == list(
        panel().index[:2]
    )


def test_memory_does_not_grow_with_rows_times_draws():
    fit = with_draws(fitted("y ~ s(x, k=6)"), 4000)
    rows = pd.DataFrame({"x": np.linspace(0.6, 2.9, 20_000)})
    tracemalloc.start()
    fit.predict(rows).to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * 8 * 4000 * len(rows)  # Up to eight threads each hold a chunk.


def test_html_escapes_labels():
    data = panel().assign(arm=panel().arm.replace("a", "<b>"))
    html = bgam.Model("y ~ arm", data).fit("reml").curve("arm")._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html
