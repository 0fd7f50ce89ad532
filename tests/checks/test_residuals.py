"""Residuals and concurvity against mgcv, SciPy and direct sums."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from checks.planted import FAMILIES, frame, respond, visits
from scipy import linalg, stats

import bgam
from bgam.diagnostics.figures.lags import lag_table

MGCV = json.loads((Path(__file__).parents[1] / "reference" / "concurvity.json").read_text())
DATA = pd.DataFrame(MGCV["data"])


@pytest.mark.parametrize("case", MGCV["concurvity"], ids=lambda case: case["formula"])
def test_concurvity_agrees_with_mgcv(case):
    fit = bgam.Model(case["formula"], DATA, like="mgcv").fit("reml")
    full, pairs = fit.concurvity(), fit.concurvity(full=False)
    np.testing.assert_allclose(full, list(case["full"].values()), atol=1e-4)
    for measure in ("worst", "estimate"):
        square = pairs[measure].unstack().loc[full.index, full.index].fillna(1.0)
        np.testing.assert_allclose(square, list(case[measure].values()), atol=1e-6)


@pytest.mark.parametrize("full", [True, False])
def test_concurvity_of_crossed_factors_is_that_of_projections(full):
    rng = np.random.default_rng(0)
    names = {name: rng.integers(size, size=700) for name, size in (("a", 130), ("b", 110))}
    data = pd.DataFrame(names | {name: rng.normal(size=700) for name in "xzy"})
    data["y"] += np.sin(data.a) + np.cos(data.b) + data.z * np.cos(data.a) + data.x**2
    fit = bgam.Model("y ~ s(x, k=5) + (1 | a) + (0 + z | a) + (1 | b)", data).fit("reml")
    design, x = fit.specification.design, fit.design_matrix().to_numpy()
    places = dict(zip(["para", *fit.edf.index[1:]], design.slices, strict=True))
    for key, row in fit.concurvity(full=full).iterrows():
        own = places[key if full else key[0]]
        basis = linalg.orth(np.delete(x, own, axis=1) if full else x[:, places[key[1]]])
        shares = [np.linalg.norm(basis.T @ linalg.orth(x[:, own]), 2)]
        for values in (x[:, own] @ fit.posterior.mean[own], x[:, own]):
            shares.append(np.linalg.norm(basis.T @ values) / np.linalg.norm(values))
        np.testing.assert_allclose(row, np.square(shares), atol=1e-7)


def test_a_large_map_counts_as_a_random_intercept():
    rng, names = np.random.default_rng(0), [f"r{i:03}" for i in range(300)]
    ring = {name: [names[i - 1], names[(i + 1) % 300]] for i, name in enumerate(names)}
    place = np.arange(900) % 300
    data = pd.DataFrame({"g": np.take(names, place), "x": rng.normal(np.sin(place / 20))})
    data["y"] = rng.normal(data.x + np.cos(place / 30))
    mapped = bgam.Model('y ~ s(x, k=5) + s(g, bs="mrf")', data, knots={"g": ring}).fit("reml")
    plain = bgam.Model("y ~ s(x, k=5) + (1 | g)", data).fit("reml")
    assert mapped.specification.design.terms[-1].field
    found, expected = (fit.concurvity()[["worst", "estimate"]] for fit in (mapped, plain))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    effect = mapped.term("s(g)", data).to_frame()["estimate"].to_numpy()
    basis = linalg.orth(mapped.design_matrix().to_numpy()[:, :5])
    share = np.sum((effect @ basis) ** 2) / (effect @ effect)
    assert mapped.concurvity().loc["s(g)", "observed"] == pytest.approx(share)


def test_random_effects_reproduce_a_smooth_of_a_subjects_own_covariate():
    data = visits(0).assign(age=lambda d: np.sqrt(d.id))
    fit = bgam.Model("y ~ s(age, k=4) + s(x) + (1 | id)", data).fit("reml")
    assert fit.concurvity().loc["s(age)", "estimate"] == pytest.approx(1)
    assert fit.concurvity(random=False).loc["s(age)", "estimate"] < 0.2


@pytest.mark.parametrize("case", MGCV["residuals"], ids=lambda case: case["family"])
def test_residuals_agree_with_mgcv(case):
    fit = bgam.Model(case["formula"], DATA, case["family"], weights="trials", like="mgcv").fit(
        "reml"
    )
    for kind in ("deviance", "pearson", "response"):
        np.testing.assert_allclose(fit.residuals(kind)[:20], case[kind], atol=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_quantile_residuals_are_standard_normal(family):
    rng = np.random.default_rng(0)
    data = frame(rng, 100, 10)
    data["y"] = respond(rng, family, np.sin(5 * data.x.to_numpy()))
    fit = bgam.Model("y ~ s(x)", data, family).fit("reml")
    assert stats.kstest(fit.residuals(), "norm").pvalue > 0.01
    assert fit.residuals(seed=1).equals(fit.residuals("quantile", seed=1))


def test_whitened_residuals_use_real_times_and_keep_the_index():
    data = visits(0, phi=0.6).sample(frac=0.8, random_state=0)
    data.loc[data.index[0], "x"] = np.nan
    errors = bgam.correlation.ARMA(time="t", group="id")
    fit = bgam.Model("y ~ s(t, k=5) + x", data, correlation=errors).fit("reml")
    assert fit.residuals().index.equals(data.index[1:])
    phi, sigma = fit.hyperparameters["estimate"].filter(regex="^(phi|sigma)").sort_index()
    t = data.iloc[1:].query("id == 4").t.sort_values()
    root = np.linalg.cholesky(phi ** np.abs(np.subtract.outer(t.to_numpy(), t.to_numpy())))
    expected = np.linalg.solve(root, fit.residuals("response")[t.index] / sigma)
    np.testing.assert_allclose(fit.residuals()[t.index], expected, atol=1e-8)
    with pytest.raises(bgam.BgamError, match="Did you mean 'pearson'"):
        fit.residuals("person")


def test_lags_agree_with_a_sum_over_all_pairs():
    rng = np.random.default_rng(0)
    times, codes, r = 2.0 * rng.integers(0, 30, 300), rng.integers(0, 5, 300), rng.normal(size=300)
    table, r = lag_table(r, times, codes, 4), r - r.mean()
    for row in table.itertuples():
        a, b = np.nonzero((times - times[:, None] == row.lag) & (codes == codes[:, None]))
        assert row.pairs == len(a)
        assert row.acf == pytest.approx(np.mean(r[a] * r[b]) / r.var())
        assert row.semivariance == pytest.approx(np.mean((r[a] - r[b]) ** 2) / 2)
    assert table["lag"].tolist() == [2, 4, 6, 8]
    acf = table["acf"].to_numpy()
    yule_walker = linalg.solve_toeplitz(np.append(1, acf[:-1]), acf)
    assert table["pacf"].iloc[-1] == pytest.approx(yule_walker[-1])
