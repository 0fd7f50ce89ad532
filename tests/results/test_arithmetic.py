"""Arithmetic on estimates, against the same arithmetic on their draws."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws
from scipy import special

import bgam
from bgam.results.parameters import of_draws

COLUMNS = ["estimate", "lower", "upper"]
EXPRESSIONS = [
    lambda a, b: a + b,
    lambda a, b: 3 - a / 2 - b,
    lambda a, b: -a * b,
    lambda a, b: 100 * (a / b - 1),
    lambda a, b: 1 / a + a**2 + 2**b + a**b,
    lambda a, b: np.log(a) * np.sqrt(b) - np.exp(-a),
    lambda a, b: np.arctan(a) + np.hypot(a, b),
    lambda a, b: special.expit(abs(a)) + np.float64(2) * b,
]


def counts():
    return fitted("count ~ arm + s(x, by=arm, k=5) + z + (1 | id)", family="poisson")


def sampled():
    return with_draws(counts(), 60)


def two(fit, **options):
    return (fit.curve("x", at={"arm": arm} | options, n=7) for arm in "ba")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_derivatives_are_those_of_the_draws(expression):
    a, b = two(sampled(), x=[1.499, 1.5, 1.501])
    found, near = expression(a, b), expression(matrix(a), matrix(b))
    assert_allclose(matrix(found), near, 1e-12)
    scale = np.abs(near[:, 1]).clip(1)
    for order, weights in ((1, [-500, 0, 500]), (2, [1e6, -2e6, 1e6])):
        exact = matrix(found.derivative(order))[:, 1]
        assert_allclose(exact / scale, near @ weights / scale, 2e-3, 1e-3)


def test_a_function_without_a_formula_has_derivatives_on_a_logarithmic_covariate():
    rng = np.random.default_rng(1)
    dose = 10 ** rng.uniform(-3, 3, 200)
    data = pd.DataFrame({"dose": dose, "y": np.tanh(np.log(dose) / 3) + rng.normal(0, 0.1, 200)})
    curve = with_draws(bgam.Model("y ~ s(log(dose))", data).fit("reml"), 20).curve("dose", n=9)
    own = curve.transform(lambda y: np.exp(y), "size")
    assert own.label == "size"
    for order, error in ((1, 1e-6), (2, 1e-3)):
        assert_allclose(*(matrix(e.derivative(order)) for e in (own, np.exp(curve))), error)


def test_some_of_the_columns_broadcast_and_hold_still():
    fit = sampled()
    curves = fit.curve("x", by="arm", n=6)
    draws = matrix(curves).reshape(60, 3, 6)
    for other, values in (
        (fit.curve("x", at={"arm": "a"}, n=6), draws[:, :1]),
        (curves.average("x"), draws.mean(axis=2, keepdims=True)),
        (curves.average(), draws.mean(axis=(1, 2), keepdims=True)),
        (fit.parameter("z"), matrix(fit.parameter("z"))[..., None]),
    ):
        assert_allclose(matrix(curves / other), (draws / values).reshape(60, -1))
        assert_allclose(matrix(other - curves), (values - draws).reshape(60, -1), atol=1e-12)
        assert (other - curves).grid.equals(curves.grid)
    for other in (fit.curve("arm"), curves.maximum()):
        assert_allclose(matrix((curves - other).derivative()), matrix(curves.derivative()))


def test_predictions_match_by_their_rows():
    fit, rows = sampled(), panel().head(9).assign(x=1.0, z=[0.0] * 8 + [np.nan])
    own, typical = fit.predict(rows), fit.predict(rows, random="typical")
    assert_allclose(matrix(typical / own), matrix(typical) / matrix(own))
    assert set((typical / own).grid) == set(own.grid)
    assert_allclose(matrix(own - fit.predict(rows[::-1]))[:, :8], 0)
    assert_allclose(matrix(rows["exposure"][::-1] * own), matrix(own) * rows["exposure"].to_numpy())
    centiles = fit.predict(rows, scale="quantile", q=[0.1, 0.9])
    assert_allclose(matrix(own - centiles), matrix(own).repeat(2, axis=1) - matrix(centiles))


def test_exact_bands_stay_exact():
    fit = counts()
    link = fit.curve("x", by="arm", scale="link", n=5)
    gap = link.difference("arm")
    b, a = (fit.curve("x", at={"arm": arm}, scale="link", n=5) for arm in "ba")
    assert_allclose((b - a).to_frame()[COLUMNS], gap.to_frame()[COLUMNS][:5], 1e-10)
    for band in ("pointwise", "simultaneous"):
        limits = gap.to_frame(band=band)[COLUMNS].to_numpy()
        assert_allclose(np.exp(gap).to_frame(band=band)[COLUMNS], np.exp(limits))
        efficacy = (100 * (1 - np.exp(gap))).to_frame(band=band)[COLUMNS]
        assert_allclose(efficacy, 100 * (1 - np.exp(limits[:, [0, 2, 1]])))
    typical = fit.curve("x", by="arm", random="typical", n=5)
    assert_allclose(np.log(typical).difference("arm").to_frame()[COLUMNS], gap.to_frame()[COLUMNS])


def test_features_of_a_result_do_not_depend_on_the_grid():
    fit = sampled()
    b, a = two(fit)
    ratio = fit.curve("x", by="arm", at={"arm": ["a", "b"]}).ratio("arm")
    assert_allclose((b / a).regions()[["start", "end"]], ratio.regions()[["start", "end"]], 1e-3)
    assert_allclose(matrix((b / a).area()), matrix(ratio.area()), 1e-4)
    assert_allclose(matrix(pickle.loads(pickle.dumps(b / a)).peak()), matrix(ratio.peak()), 0, 0.01)


def test_no_effect_follows_the_arithmetic():
    fit = counts()
    curves, link = fit.curve("x", by="arm"), fit.curve("x", by="arm", scale="link")
    gap, ratio, (b, a) = link.difference("arm"), curves.ratio("arm"), two(fit)
    nulls = {
        0: [b - a, np.log(ratio), 100 * (ratio - 1), -gap, (b - a) / a, gap.transform(np.expm1)],
        1: [b / a, np.exp(gap), 10**gap, 1 / ratio, np.exp(np.log(b) - np.log(a))],
        100: [100 * ratio, gap.transform(lambda x: 100 * np.exp(x))],
        None: [np.exp(link), gap - 0.2, curves / fit.parameter("tau[(1|id)]"), a + (b - a)],
    }
    for null, estimates in nulls.items():
        assert [each._meaning.neutral for each in estimates] == [null] * len(estimates)
    assert np.exp(fit.parameter("z"))._meaning.is_ratio
    assert_allclose(*(e.regions()[["start", "end"]] for e in (gap, np.exp(gap))), atol=0.01)
    pd.testing.assert_frame_equal((gap - 0.2).regions(), gap.regions(0.2), atol=1e-6)


def test_a_result_says_what_it_is():
    b, a = two(fitted("y ~ arm + s(x)"))
    assert (100 * (b / a - 1)).label == "100 * ((mean y [at arm = b] / mean y [at arm = a]) - 1)"
    assert np.exp(a).label == "exp(mean y) (at arm = a)"
    assert "mean y [at arm = b] - mean y [at arm = a]. No effect is 0." in " ".join(
        str(b - a).split()
    )


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda fit, a: a - sampled().curve("x", n=5), "different fits"),
        (
            lambda fit, a: a - fitted("count ~ x", family="poisson").curve("x", n=5),
            "different fits",
        ),
        (lambda fit, a: a - fit.curve("x", n=9), "different grids.*values of 'x' differ"),
        (lambda fit, a: a - fit.curve("z", n=5), "one has 'x' and the other 'z'"),
        (lambda fit, a: fit.predict(panel()[:4]) - fit.predict(panel()[4:8]), "the same rows"),
        (lambda fit, a: fit.simulate(draws=9) - fit.simulate(draws=8), "same draws="),
        (lambda fit, a: a + "1", "combines with a number"),
        (lambda fit, a: a * [1, 2], "each of its 5 rows"),
        (lambda fit, a: np.add.reduce(a), "average"),
        (lambda fit, a: np.mean(a), "average"),
        (lambda fit, a: a.transform(lambda x: x - x.mean()), "each number alone"),
        (lambda fit, a: a.transform(float), "function of an array"),
        (lambda fit, a: fit.parameter("zz"), "Did you mean 'z'"),
    ],
)
def test_what_cannot_be_combined_says_why(expression, message):
    with pytest.raises(bgam.BgamError, match=message):
        expression(counts(), counts().curve("x", n=5))


def test_draws_that_are_undefined_warn():
    with pytest.warns(bgam.BgamWarning, match="undefined for some draws"):
        np.log(counts().curve("x", n=5).derivative()).to_frame()


@pytest.mark.parametrize("make", [counts, sampled])
def test_a_loaded_fit_is_the_same_fit(make, tmp_path):
    (fit := make()).save(tmp_path / "fit.nc")
    gap = fit.curve("x", n=3) - bgam.load(tmp_path / "fit.nc").curve("x", n=3)
    assert_allclose(matrix(gap), 0, atol=1e-12)


def test_views_of_the_same_draws_combine(tmp_path):
    views = [with_draws(fitted(formula), 60) for formula in ("y ~ s(x)", "count ~ x + z")]
    first, second = (bgam.Fit(v.specification, replace(v.posterior, token="t")) for v in views)
    second.save(tmp_path / "view.nc")
    a, b = first.curve("x", n=4), bgam.load(tmp_path / "view.nc").curve("x", n=4)
    shape = of_draws(first.specification, first.posterior, "shape", np.arange(60.0))
    assert_allclose(matrix(b * shape + a), matrix(b) * np.arange(60)[:, None] + matrix(a))
    assert_allclose(matrix((a + b).area()), matrix(a.area()) + matrix(b.area()), 1e-6)


def parameter_models():
    errors = bgam.correlation.ARMA("visit", "id")
    visits = bgam.correlation.Unstructured("visit", "id")
    yield counts()
    yield sampled()
    yield fitted("y ~ s(x) + (1 + x | id)")
    yield fitted("grade ~ x", family="ordinal")
    yield bgam.Model("y ~ s(x)", panel(), correlation=errors).fit("reml")
    yield bgam.Model("y ~ x", panel().query("visit < 2"), correlation=visits).fit("reml")


def test_a_parameter_is_its_row_of_the_tables():
    for fit in parameter_models():
        table = pd.concat([fit.coefficients.iloc[[0, 1, -1]], fit.hyperparameters])
        for name, row in table.iterrows():
            found = fit.parameter(name).to_frame()
            assert list(found) == ["estimate", "sd", "lower", "upper"]
            width = row["upper"] - row["lower"] if np.isfinite(row["upper"]) else 0
            if name.startswith("cutpoint"):
                # The table's limits for a sum of gaps are symmetric, and the draws are skewed.
                assert_allclose(found[["estimate", "sd"]].iloc[0], row[["estimate", "sd"]], 0.03)
            else:
                assert_allclose(
                    found[COLUMNS].iloc[0], row[COLUMNS], 1e-3, 1e-3 * width, err_msg=name
                )


def test_an_estimate_without_an_interval_is_refused():
    fit = bgam.Model("y ~ s(x)", panel()).fit("gcv")
    with pytest.raises(bgam.BgamError, match="no interval"):
        fit.parameter("tau[s(x)]")


@pytest.mark.parametrize("term", ["z", "scale(z)"])
def test_a_pooled_fit_has_its_parameters_and_standardises(term):
    rng = np.random.default_rng(2)
    sets = [panel().assign(z=panel()["z"] + rng.normal(0, 0.2, 192)) for _ in range(3)]
    fits = [bgam.Model(f"count ~ arm + {term} + s(x)", d, "poisson").fit("reml") for d in sets]
    pooled = bgam.pool(fits)
    row = pooled.coefficients.loc[term]
    assert_allclose(
        pooled.parameter(term).to_frame()["estimate"], row["estimate"], 0, row["sd"] / 20
    )
    each = [fit.curve("arm", others="average").to_frame()["estimate"] for fit in fits]
    together = pooled.curve("arm", others="average").to_frame()["estimate"]
    assert_allclose(together, np.mean(each, axis=0), 0.01)


def test_predictions_for_a_table_of_totals_average_as_the_single_observations_do():
    table = {"x": [0.0, 1, 2, 3], "k": [3, 9, 4, 4], "n": [60, 30, 8, 5]}
    table["p"] = np.divide(table["k"], table["n"])
    for left, weights in (("cbind(k, n - k)", None), ("p", "n")):
        fit = bgam.Model(f"{left} ~ x", table, "binomial", weights=weights).fit("reml")
        for rows in (fit.predict(), fit.predict(table)):
            # A logistic regression reproduces the total.
            assert rows.average().to_frame()["estimate"][0] == pytest.approx(20 / 103, rel=1e-4)
        bare = fit.predict({"x": table["x"]})
        equally = bare.to_frame()["estimate"].mean()
        assert bare.average().to_frame()["estimate"][0] == pytest.approx(equally)
    assert "weighted by n" in rows.average().label


def test_an_average_keeps_centiles_apart_and_logarithms_have_no_ratio():
    fit = bgam.Model("log(uptake) ~ type", bgam.datasets.load("co2")).fit("reml")
    centiles = fit.curve("type", scale="quantile", q=[0.1, 0.9])
    wanted = centiles.to_frame().groupby("q")["estimate"].mean()
    assert list(centiles.average().to_frame()["estimate"]) == pytest.approx(list(wanted))
    with pytest.raises(bgam.BgamError, match="geometric means"):
        fit.curve("type").ratio("type")


def test_a_fitted_value_in_the_tail_of_its_draws_gives_way_to_their_mean():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(0, 1.2, 600))
    data = {"id": np.arange(600).astype(str), "y": rng.poisson(rates)}
    fit = bgam.Model("y ~ (1 | id)", data, "poisson").fit("reml")
    overall = fit.predict().average()
    table = overall.to_frame()
    assert fit.predict().to_frame()["estimate"].mean() < table["lower"][0]
    assert table["estimate"][0] == pytest.approx(data["y"].mean(), abs=table["sd"][0])
    assert table.attrs["estimate"] == "mean" and "tail of the draws" in str(overall)
    assert fit.simulate(draws=500).to_frame().attrs["estimate"] == "fitted value"


def test_summaries_name_the_scale_of_sigma_and_the_largest_disagreement():
    plants = bgam.datasets.load("co2")
    fit = bgam.Model(["uptake ~ s(conc, k=5) + type", "sigma ~ type"], plants).fit("reml")
    assert "The terms of sigma are on the log scale." in str(fit.summary())
    found = bgam.agreement(fit, bgam.Model("uptake ~ s(conc, k=5)", plants).fit("reml"))
    most = found.other_terms["max_shift"].max()
    assert f"by up to {most:.2f} SDs" in " ".join(str(found).split())
