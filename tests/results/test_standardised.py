"""others="average" is the mean of the predictions for the data's rows, with some columns set."""

import numpy as np
import pytest
from results.fitted_examples import fitted, matrix, panel, with_draws

import bgam

COUNTS = {"family": "poisson"}
SHARES = {"family": "binomial"}
HITS = "cbind(hits, misses) ~ "
MODELS = [
    (["y ~ s(x, by=arm) + arm * z + sex"], {}, {}),
    (["y ~ te(x, z, k=4) + arm + sex"], {}, {}),
    (["y ~ s(x) + arm + z + (1 | id)"], {}, {"random": "fitted"}),
    (["y ~ s(x) + arm + z + (1 | id)"], {}, {"random": "new"}),
    ([HITS + "s(x) + arm + s(z) + sex"], SHARES, {}),
    ([HITS + "s(x) + arm + s(z) + sex"], SHARES, {"scale": "link"}),
    ([HITS + "s(x, by=sex) + sex + arm * z + (1 + x | id)"], SHARES, {}),
    ([HITS + "s(x) + arm + z + (1 + z | id)"], SHARES, {}),
    ([HITS + "s(x) + arm + z + (1 | id)"], SHARES, {"random": "fitted"}),
    ([HITS + "x * z + arm"], SHARES | {"link": "cloglog"}, {}),
    (["count ~ s(x) + arm + z + offset(log(exposure)) + (1 | id)"], COUNTS, {}),
    (["zeros ~ s(x) + arm + z", "zi ~ sex"], {"family": "zero_inflated_poisson"}, {}),
    (["positive ~ x + arm + z", "sigma ~ x + z"], {"family": "lognormal"}, {"parameter": "sigma"}),
    (["positive ~ x + arm + sex + z"], {"family": "gamma", "link": "inverse"}, {}),
    (["grade ~ s(x) + arm + z"], {"family": "ordinal"}, {"scale": "probability"}),
]


def by_hand(fit, rows, options, operation=lambda estimate: estimate):
    data = panel().drop(columns=["id"] * (options.get("random") == "new"))
    weights = fit.specification.response.trials
    options = {"random": "population"} | options
    found = []
    for row in rows.to_dict("records"):
        draws = matrix(operation(fit.predict(data.assign(**row), **options)))
        found.append(np.average(draws.reshape(len(draws), len(data), -1), 1, weights))
    return np.hstack(found)


@pytest.mark.filterwarnings("ignore:Extrapolation")
@pytest.mark.parametrize(("formulas", "model", "options"), MODELS)
def test_a_curve_and_its_slopes_are_means_over_the_rows(formulas, model, options):
    fit = with_draws(fitted(*formulas, **model), 40)
    curve = fit.curve("x", by="arm", n=5, others="average", **options)
    rows = curve.grid[["x", "arm"]].drop_duplicates()
    np.testing.assert_allclose(matrix(curve), by_hand(fit, rows, options), 1e-6, 1e-9)
    for wrt in "xz":
        slopes = by_hand(fit, rows, options, lambda each, wrt=wrt: each.derivative(wrt=wrt))
        np.testing.assert_allclose(matrix(curve.derivative(wrt=wrt)), slopes, 1e-5, 1e-7)


def test_a_rule_is_made_finer_until_it_is_exact():
    fit = with_draws(fitted(HITS + "x + z", family="binomial", link="cloglog"), 40)
    fit.posterior.beta[:, -1] *= 8
    curve = fit.curve("x", n=6, others="average")
    np.testing.assert_allclose(matrix(curve), by_hand(fit, curve.grid, {}), 1e-6)


def test_a_linear_model_keeps_its_exact_limits():
    fit = fitted("y ~ s(x) + arm + z + sex")
    effect = fit.curve("arm", others="average").difference("arm").to_frame()
    own = fit.coefficients.loc[["arm[b]", "arm[c]"]]
    np.testing.assert_allclose(effect[own.columns], own, rtol=1e-9)


def test_a_given_exposure_makes_a_rate_in_which_rows_count_by_their_own():
    fit = with_draws(fitted("count ~ s(x) + arm + z + offset(log(exposure))", **COUNTS), 40)
    counts = fit.curve("arm", others="average")
    rates = fit.curve("arm", at={"exposure": 1}, others="average")
    np.testing.assert_allclose(matrix(rates) * panel()["exposure"].mean(), matrix(counts), 1e-7)


def test_a_column_made_from_a_named_one_follows_it():
    data = panel().assign(x2=panel()["x"] ** 2)
    curves = [
        bgam.Model(f"count ~ x + {square} + z", data, "poisson").fit("reml")
        .curve("x", n=5, others="average").to_frame()["estimate"]
        for square in ("x2", "I(x^2)")
    ]  # fmt: skip
    np.testing.assert_allclose(*curves, rtol=1e-6)


def test_columns_that_determine_each_other_stay_together_in_the_rows():
    data = panel().assign(dose=panel()["arm"].map({"a": 0, "b": 1, "c": 5}))
    fit = with_draws(bgam.Model("count ~ sex + arm + x + x:dose", data, "poisson").fit("reml"), 20)
    curve = fit.curve("sex", others="average")
    rows = [matrix(fit.predict(data.assign(sex=sex)).average()) for sex in "fm"]
    np.testing.assert_allclose(matrix(curve), np.hstack(rows))


def test_a_number_is_averaged_within_the_interval_of_it_that_is_named():
    data = panel().assign(side=np.where(panel()["z"] > 0, "high", "low"))
    fit = with_draws(bgam.Model("count ~ side + z + x", data, "poisson").fit("reml"), 20)
    pairs = data[["side", "z"]].sort_values("side").merge(data[["x"]], how="cross")
    own = fit.predict(pairs).average(by="side")
    np.testing.assert_allclose(matrix(fit.curve("side", others="average")), matrix(own), 1e-6)


def test_it_says_what_it_is_and_refuses_another_word():
    fit = fitted("y ~ s(x) + arm + z + sex")
    curve = fit.curve("x", by="arm", others="average")
    assert curve.label == "mean y (standardised over z, sex)"
    assert "the data's 192 rows" in str(curve)
    with pytest.raises(bgam.BgamError, match="'median', 'average'"):
        fit.curve("x", others="mean")


@pytest.mark.parametrize("by", [(), "arm"])
def test_very_many_levels_average_as_few_do(monkeypatch, by):
    rng = np.random.default_rng(0)
    rows = {"g": rng.integers(40, size=900).astype(str), "arm": rng.choice(["a", "b"], 900)}
    rows |= {"x": rng.random(900), "z": rng.random(900), "y": rng.integers(2, size=900)}
    fit = with_draws(bgam.Model("y ~ C(g) + arm * x + z", rows, "binomial").fit("reml"), 50)
    expected = fit.curve("x", by=by, n=8)
    monkeypatch.setattr("bgam.results.curves.grid.MANY_LEVELS", 10)
    found = fit.curve("x", by=by, n=8)
    assert (found.label, found._meaning.notes) == (expected.label, expected._meaning.notes)
    assert type(found._quantity) is not type(expected._quantity)
    np.testing.assert_allclose(matrix(found), matrix(expected), atol=1e-6)
    np.testing.assert_allclose(matrix(found.derivative()), matrix(expected.derivative()), atol=1e-5)
