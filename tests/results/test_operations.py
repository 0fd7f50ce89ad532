"""Operations on an estimate: derivatives, contrasts, bands and features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel, with_draws
from scipy import stats

import bgam
from bgam.results.estimates import features

X = np.array([0.83, 1.61, 2.47])
STEP = 1e-4
BINOMIAL = "cbind(hits, misses) ~ sex + s(x, by=arm, k=5, bs='cr') + (1 + x | id)"
MODELS = [
    (["I(y + 9) ~ arm + s(log(x), by=arm, k=5) + (1 | id)"], "gaussian", None),
    (["count ~ arm * poly(x, 2) + s(x, id, bs='fs', k=4) + offset(log(x))"], "poisson", None),
    ([BINOMIAL], "binomial", "logit"),
    ([BINOMIAL], "binomial", "probit"),
    ([BINOMIAL], "binomial", "cloglog"),
    (
        ["zeros ~ arm + s(x, k=5) + (1 | id)", "zi ~ x + (0 + x | id)"],
        "zero_inflated_poisson",
        None,
    ),
    (["grade ~ arm + s(x, k=5) + (1 | id)"], "ordinal", None),
    (["positive ~ arm + s(x, k=5)", "sigma ~ x"], "lognormal", None),
]
OPERATIONS = {
    "plain": lambda curve: curve,
    "difference": lambda curve: curve.difference("arm", "b"),
    "ratio": lambda curve: curve.ratio("arm").average("arm"),
}


@pytest.mark.parametrize(("formulas", "family", "link"), MODELS)
@pytest.mark.parametrize("random", ["population", "new", "fitted"])
def test_derivatives_match_finite_differences(formulas, family, link, random):
    fit = with_draws(fitted(*formulas, family=family, link=link), 4)

    for operation in OPERATIONS.values():
        below, at, above = (
            operation(fit.curve("x", by="arm", at={"x": X + shift}, random=random))
            for shift in (-STEP, 0, STEP)
        )
        for _ in range(2):
            numeric = (matrix(above) - matrix(below)) / (2 * STEP)
            below, at, above = below.derivative(), at.derivative(), above.derivative()
            assert_allclose(matrix(at), numeric, atol=1e-5 * np.abs(numeric).max() + 1e-9)


def test_partial_derivatives_of_a_surface():
    fit = with_draws(fitted("count ~ te(x, z, k=4)", family="poisson"), 4)
    below, at, above = (
        fit.curve(["x", "z"], at={"x": X, "z": np.array([-0.4, 0.3]) + shift}).derivative(wrt="x")
        for shift in (-STEP, 0, STEP)
    )
    numeric = (matrix(above) - matrix(below)) / (2 * STEP)
    assert_allclose(matrix(at.derivative(wrt="z")), numeric, rtol=1e-5)


def test_contrasts_and_averages_agree_with_the_draws():
    fit = with_draws(fitted(BINOMIAL, family="binomial"))
    curve = fit.curve("x", by="arm", n=5)
    draws = matrix(curve).reshape(-1, 3, 5)
    gap = curve.difference("arm", reference="b")
    assert list(gap.grid.arm) == ["a"] * 5 + ["c"] * 5
    assert_allclose(matrix(gap).reshape(-1, 2, 5), draws[:, [0, 2]] - draws[:, [1]])
    pairs = curve.ratio("arm", pairs=True)
    assert list(pairs.grid.arm[::5] + pairs.grid.reference[::5]) == ["ba", "ca", "cb"]
    assert_allclose(matrix(pairs).reshape(-1, 3, 5), draws[:, [1, 2, 2]] / draws[:, [0, 0, 1]])
    assert_allclose(matrix(curve.average("x")), draws.mean(axis=2))
    assert_allclose(
        matrix(curve.derivative().difference("arm")), matrix(curve.difference("arm").derivative())
    )
    assert_allclose(curve.probability(above=0.6).probability, (matrix(curve) > 0.6).mean(axis=0))
    x = np.linspace(1, 2.5, 601)
    fine = matrix(fit.curve("x", by="arm", at={"x": x})).reshape(-1, 3, len(x))
    assert_allclose(matrix(curve.area((1, 2.5))), np.trapezoid(fine, x), rtol=1e-5)
    throughout = curve.probability(above=0.3, below=0.8, window=(1, 2.5)).probability
    assert_allclose(throughout, ((fine > 0.3) & (fine < 0.8)).all(axis=2).mean(axis=0))


def test_a_difference_of_parallel_curves_is_the_coefficient():
    fit = fitted("y ~ arm + s(x, k=6)")
    gap = fit.curve("x", by="arm", n=7).difference("arm")
    coefficient = fit.coefficients.iloc[2]
    band = gap.to_frame(band="simultaneous").query("arm == 'c'")
    assert_allclose(band.estimate, coefficient.estimate)
    assert_allclose(band.sd, coefficient.sd)
    assert_allclose((band.upper - band.estimate) / band.sd, 1.96, atol=0.06)
    assert gap.derivative().regions().empty


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("prob", [0.5, 0.95])
@pytest.mark.parametrize(
    "make",
    [
        lambda fit: fit.curve("x", by="arm", n=30, scale="link"),
        lambda fit: fit.curve("x", by="arm", n=30, random="typical"),
        lambda fit: fit.curve("x", by="arm", n=30, random="new"),
        lambda fit: fit.curve("x", by="arm", n=30).ratio("arm"),
        lambda fit: fit.curve("x", by="arm", n=30).difference("x"),
    ],
)
def test_simultaneous_bands_hold_prob_of_whole_draws(make, prob, sampled):
    fit = fitted("count ~ arm + s(x, by=arm, k=6) + (1 | id)", family="poisson")
    estimate = make(with_draws(fit, 2000) if sampled else fit)
    band, pointwise = estimate.to_frame(prob, "simultaneous"), estimate.to_frame(prob)
    draws = matrix(estimate)
    inside = (draws >= band.lower.to_numpy()) & (draws <= band.upper.to_numpy())
    for rows in band.groupby("arm").indices.values():
        assert prob <= inside[:, rows].all(axis=1).mean() <= prob + 0.002
    assert (band.lower <= pointwise.lower).all() and (band.upper >= pointwise.upper).all()
    assert (band.lower > 0).all() or draws.min() < 0


def test_a_skewed_simultaneous_band_also_holds_fresh_draws():
    fit = fitted("count ~ s(x, k=6) + (1 | id)", family="poisson")
    band = with_draws(fit, 4000).curve("x", random="new").to_frame(band="simultaneous")
    fresh = matrix(with_draws(fit, 10_000).curve("x", random="new", seed=1))[5000:]
    below, above = fresh < band.lower.to_numpy(), fresh > band.upper.to_numpy()
    assert_allclose([below.any(axis=1).mean(), above.any(axis=1).mean()], 0.025, atol=0.01)


@pytest.mark.parametrize("sampled", [False, True])
def test_bands_pass_through_points_without_variance(sampled):
    fit = fitted("y ~ z + I(z^2):arm")
    gap = (with_draws(fit, 2000) if sampled else fit).curve("z", by="arm", at={"z": [-0.5, 0, 0.9]})
    band = gap.difference("arm").to_frame(band="simultaneous")
    assert_allclose(band.query("z == 0")[["sd", "lower", "upper"]], 0, atol=1e-12)
    rest = band.query("z != 0")
    assert_allclose((rest.upper - rest.lower) / (2 * rest.sd), 1.96, atol=0.1)


def test_response_scale_intervals_are_exact_under_empirical_bayes():
    fit = fitted("count ~ s(x, k=6)", family="poisson")
    link, mean = (fit.curve("x", n=5, scale=s).to_frame(0.8) for s in ("link", "response"))
    exact = stats.lognorm(link.sd, scale=np.exp(link.estimate))
    assert_allclose(mean[["lower", "upper"]].T, exact.interval(0.8))
    assert_allclose(mean.sd, exact.std())


def test_features_of_a_parabola():
    data = panel().assign(y=lambda d: 1 - (d.x - 1.7) ** 2 + 0.3 * d.z)
    fit = with_draws(bgam.Model("y ~ x + I(x^2)", data).fit("reml"))
    c, b, a = fit.posterior.beta.T
    curve = fit.curve("x", n=4)
    assert_allclose(matrix(curve.peak())[:, 0], -b / (2 * a))
    assert_allclose(matrix(curve.peak(height=True))[:, 0], c - b**2 / (4 * a))
    assert_allclose(matrix(curve.derivative().crossing())[:, 0], -b / (2 * a))
    root = np.sqrt(b**2 - 4 * a * (c - 0.5))
    assert_allclose(matrix(curve.crossing(0.5))[:, 0], (root - b) / (2 * a), atol=1e-4)
    down = matrix(curve.crossing(0.5, direction="down"))[:, 0]
    assert_allclose(down, (-root - b) / (2 * a), atol=1e-4)
    assert_allclose(matrix(curve.area((1, 2)))[:, 0], c + 1.5 * b + 7 * a / 3, atol=1e-4)
    assert curve.trough().to_frame().absent[0] == 1
    level = np.median(c - b**2 / (4 * a))
    half = curve.crossing(level).to_frame()
    assert_allclose(half.absent, 0.5, atol=0.01)
    assert half.lower[0] < half.estimate[0] < half.upper[0] < 1.75


def test_region_ends_are_interpolated():
    found = features.stretches(np.arange(6.0), np.array([1.0, -3, -1, 1, 2, 3]))
    assert_allclose(found, [(0, 0.25), (2.5, 5)])
