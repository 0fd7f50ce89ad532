"""Odds ratios, running integrals, averages, extremes and ED50s, against fine grids of draws."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws
from scipy import integrate, special

import bgam

COLUMNS = ["estimate", "lower", "upper"]


def shares():
    return fitted("cbind(hits, misses) ~ arm + s(x, k=10) + z", family="binomial")


def fine(fit, n=2001, **options):
    curves = fit.curve("x", by="arm", n=n, **options)
    return curves.grid["x"].to_numpy()[:n], matrix(curves).reshape(-1, 3, n)


def test_an_odds_ratio_is_conditional_or_marginal_as_the_probabilities_are():
    fit = shares()
    conditional = fit.curve("arm").odds_ratio("arm")
    own = np.exp(fit.coefficients.loc[["arm[b]", "arm[c]"], COLUMNS])
    assert_allclose(conditional.to_frame()[COLUMNS], own, 1e-9)
    assert conditional.label.startswith("odds ratio of cbind(hits,misses) (arm / a")
    risks = with_draws(fit, 40).curve("arm", others="average")
    logits = special.logit(matrix(risks))
    marginal = risks.odds_ratio("arm", reference="c")
    assert_allclose(matrix(marginal), np.exp(logits[:, :2] - logits[:, 2:]))
    assert marginal._meaning.is_ratio


def test_only_a_probability_has_odds():
    curves = shares().curve("x", by="arm")
    counts = fitted("count ~ arm + offset(log(exposure))", family="poisson")
    small = counts.curve("arm", at={"exposure": 0.01})
    for other in (small, 100 * curves, curves.difference("arm"), curves.derivative()):
        with pytest.raises(bgam.BgamError, match="needs probabilities"):
            other.odds_ratio("arm")
    with pytest.raises(bgam.BgamError, match=r"np\.exp"):
        shares().curve("arm", scale="link").odds_ratio("arm")


@pytest.mark.parametrize("points", [[1.0, 2.0, 2.5], [2.0], [2.0, 2.5]])
def test_the_reference_is_any_value_of_the_covariate(points):
    fit = with_draws(shares(), 40)
    curves = fit.curve("x", by="arm", at={"x": points})
    draws = matrix(curves).reshape(40, 3, -1)
    base = matrix(fit.curve("x", by="arm", at={"x": [1.23]}))[..., None]
    assert_allclose(matrix(curves.difference("x", reference=1.23)), (draws - base).reshape(40, -1))
    ratio = curves.ratio("x", reference=1.23)
    assert_allclose(matrix(ratio), (draws / base).reshape(40, -1))
    slopes = matrix(curves.derivative()).reshape(40, 3, -1) / base
    assert_allclose(matrix(ratio.derivative()), slopes.reshape(40, -1))
    odds = np.exp(special.logit(draws) - special.logit(base))
    assert_allclose(matrix(curves.odds_ratio("x", reference=1.23)), odds.reshape(40, -1))


def test_a_reference_beyond_the_data_warns():
    with pytest.warns(bgam.BgamWarning, match="reference x = 9 is outside"):
        shares().curve("x").difference("x", reference=9)


@pytest.mark.parametrize("scale", ["response", "link"])
def test_the_running_integral(scale):
    fit = with_draws(shares(), 40)
    x, draws = fine(fit, scale=scale)
    curves = fit.curve("x", by="arm", n=5, scale=scale)
    running, expected = curves.cumulative(), integrate.cumulative_simpson(draws, x=x, initial=0)
    assert_allclose(matrix(running), expected[..., ::500].reshape(40, -1), 1e-6, 1e-7)
    assert_allclose(matrix(running.derivative()), matrix(curves))
    assert_allclose(matrix(running.area()), integrate.simpson(expected, x=x), 1e-6, 1e-6)
    assert_allclose(matrix(running.maximum()), expected.max(axis=2), atol=1e-3)
    assert_allclose(
        *map(matrix, (running.difference("arm"), curves.difference("arm").cumulative())), atol=1e-7
    )
    backwards = fit.curve("x", at={"x": x[::-1000], "arm": "a"}, scale=scale).cumulative()
    assert_allclose(matrix(backwards), expected[:, 0, ::-1000], 1e-6, 1e-7)


def test_the_running_integral_ends_at_the_area_with_its_exact_limits():
    curve = fitted("y ~ s(log(x))").curve("x", n=4)
    assert_allclose(curve.cumulative().to_frame()[COLUMNS][-1:], curve.area().to_frame()[COLUMNS])


def test_extremes_include_the_ends():
    fit = with_draws(shares(), 40)
    curves, (_, draws) = fit.curve("x", by="arm", n=3), fine(fit)
    assert_allclose(matrix(curves.maximum()), draws.max(axis=2), atol=2e-5)
    assert_allclose(matrix(curves.minimum()), draws.min(axis=2), atol=2e-5)
    line = with_draws(fitted("y ~ z"), 40).curve("z", n=2)
    assert_allclose(matrix(line.maximum())[:, 0], matrix(line).max(axis=1))
    assert "absent" not in line.maximum().to_frame()


def test_a_share_is_of_each_draws_own_range():
    fit = with_draws(shares(), 40)
    x, draws = fine(fit)
    level = 0.7 * draws.min(axis=2) + 0.3 * draws.max(axis=2)
    first = np.diff(draws > level[..., None]).argmax(axis=2)
    found = fit.curve("x", by="arm", n=3).crossing(share=0.3)
    assert_allclose(matrix(found), x[first], atol=2e-3)
    assert found.label.startswith("x of the first crossing of 30% of the range in probability")
    for bad in ({"share": 50}, {"share": 0.5, "level": 1}):
        with pytest.raises(bgam.BgamError, match="between 0 and 1"):
            fit.curve("x").crossing(**bad)


def test_averages_of_a_curve():
    fit = with_draws(shares(), 40)
    curves = fit.curve("x", by="arm", n=5)
    draws = matrix(curves).reshape(40, 3, 5)
    assert_allclose(matrix(curves.average())[:, 0], draws.mean(axis=(1, 2)))
    assert_allclose(matrix(curves.average(by="arm")), draws.mean(axis=2))
    for weights in ([1, 2, 0], {"c": 0, "a": 1, "b": 2}, pd.Series([2, 1, 0], ["b", "a", "c"])):
        mixed = curves.average("arm", weights=weights)
        assert_allclose(matrix(mixed), np.average(draws, 1, [1, 2, 0]))
    assert_allclose(
        matrix(mixed.area())[:, 0], np.average(matrix(curves.area()), 1, [1, 2, 0]), 1e-6
    )
    by_point = curves.average("x", weights=range(5))
    assert_allclose(matrix(by_point), np.average(draws, 2, range(5)))
    within = matrix(curves.area(window=(1, 2.5))) / 1.5
    assert_allclose(matrix(curves.average("x", window=(1, 2.5))), within)
    assert_allclose(matrix(curves.average(window=(1, 2.5)))[:, 0], within.mean(axis=1))


def test_averages_of_predictions_read_any_column_and_skip_missing_rows():
    fit, data = with_draws(shares(), 40), panel().copy()
    data.loc[data.index[0], "z"] = np.nan
    rows = fit.predict(data)
    draws, data = pd.DataFrame(matrix(rows).T, data.index)[1:], data[1:]
    trials = data["hits"] + data["misses"]
    assert_allclose(matrix(rows.average())[:, 0], np.average(draws, 0, trials))
    assert_allclose(matrix(rows.average(weights=np.ones(len(rows))))[:, 0], draws.mean())
    assert "but for 1 with a missing value" in " ".join(str(rows.average()).split())
    by_sex = rows.average(by="sex")
    expected = [np.average(draws, 0, trials * (data["sex"] == sex)) for sex in by_sex.grid["sex"]]
    assert_allclose(matrix(by_sex).T, expected)
    backwards = fit.predict(panel().sort_values("sex", ascending=False)).average(by="sex")
    assert backwards.difference("sex").grid["sex"].tolist() == ["m"]
    assert_allclose(matrix(rows.average(["x", "z", "id"])).T, draws.groupby(data["arm"]).mean())
    for weights in ("exposure", panel()["exposure"][::-1], panel()["exposure"].to_numpy()):
        expected = np.average(draws, 0, data["exposure"])
        assert_allclose(matrix(rows.average(weights=weights))[:, 0], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"over": "arm", "weights": [1, -1, 1]}, "0 or more"),
        ({"over": "arm", "weights": [0, 0, 0]}, "add up to zero"),
        ({"over": "arm", "weights": [1, 1]}, "each of the 15 rows"),
        ({"over": "arm", "weights": {"a": 1}}, "none for 'b', 'c'"),
        ({"over": "arm", "window": (1, 2)}, "must be over that"),
        ({"window": (1, 9)}, "within the curve"),
        ({"over": "arm", "by": "x"}, "Pass one"),
        ({"over": "sex"}, "Unknown grid column"),
    ],
)
def test_bad_averages(options, message):
    with pytest.raises(bgam.BgamError, match=message):
        shares().curve("x", by="arm", n=5).average(**options)
