"""The hand-derived gradients of both engines, against finite differences."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam.correlation import ARMA, Exponential, Unstructured
from bgam.engines.empirical.prediction_error import PredictionError
from bgam.engines.nuts.anchor import anchor_at_mode
from bgam.engines.nuts.target import Target
from bgam.engines.spread import SigmaTerms
from bgam.latent.criterion import Criterion
from bgam.latent.search import minimise


@pytest.fixture(scope="module")
def data():
    """Simulated: 30 subjects with 10 visits each, crossed with 4 raters."""
    rng = np.random.default_rng(3)
    g, t = np.repeat(np.arange(30), 10), np.tile(np.arange(10.0), 30)
    x, z = rng.random((2, 300))
    eta = np.sin(5 * x) + z * x + rng.normal(0, 0.5, 30)[g] + rng.normal(0, 0.5, 30)[g] * z
    frame = pd.DataFrame({"g": g, "t": t, "x": x, "z": z, "h": rng.choice(list("abcd"), 300)})
    return frame.assign(
        y=eta + rng.normal(0, 0.4, 300),
        count=rng.negative_binomial(4, 4 / (4 + np.exp(eta))),
        visit=t % 5,
        period=t // 5,
        w=1 + x,
        size=rng.gamma(5, np.exp(eta) / 5),
    ).sample(frac=1, random_state=1)


MODELS = {
    "integrated": ("y ~ s(x) + (1 + z | g) + (1 + x | h)", {}),
    "no border": ("y ~ 0 + (1 + z + x | g)", {}),
    "tensor": ("count ~ te(x, z, k=4) + (1 + z | g)", {"family": "negative_binomial"}),
    "coupled": ("size ~ s(x, k=5) + s(h, x, bs='sz', k=4) + (1 | g)", {"family": "gamma"}),
    "two predictors": (["y ~ s(x) + (1 + z | g)", "sigma ~ s(z, k=5) + (1 | g)"], {}),
    "own priors": (
        "y ~ z + s(x) + (1 | g)",
        {"priors": {"z": bgam.Prior("Cauchy", alpha=1, beta=2)}},
    ),
    "errors": (
        "y ~ s(x) + (1 + z | g) + (1 | h)",
        {"correlation": Exponential(time="t", group="g")},
    ),
    "many correlations": (
        ["y ~ s(x) + (0 + z | g) + (1 | h) + offset(x)", "sigma ~ 1"],
        {"correlation": Unstructured(time="visit", group=["g", "period"]), "weights": "w"},
    ),
    "latent with a dispersion": (
        "size ~ s(x)",
        {"family": "gamma", "correlation": Exponential(time="t", group="g")},
    ),
    "latent": (
        "count ~ s(x) + (1 | g)",
        {"family": "poisson", "correlation": ARMA(time="t", group="g")},
    ),
}


def slopes(function, point, h=1e-5):
    steps = h * np.eye(len(point))
    return np.array([(function(point + s) - function(point - s)) / (2 * h) for s in steps])


def criterion_of(name, data, method, small):
    formula, options = MODELS[name]
    return Criterion(bgam.Model(formula, data, **options).specification, method, small)


@pytest.mark.parametrize("small", [0, 1000])
@pytest.mark.parametrize("name", MODELS)
def test_the_sampler_gradient(name, small, data):
    criterion = criterion_of(name, data, "posterior", small)
    target = Target(criterion.model, anchor_at_mode(criterion.model, minimise(criterion, 0.01)[0]))
    point = np.random.default_rng(0).normal(size=target.dimension)
    expected = slopes(lambda x: target.log_density(x)[0], point)
    np.testing.assert_allclose(target.log_density(point)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("method", ["reml", "ml", "posterior"])
@pytest.mark.parametrize("name", [name for name in MODELS if "latent" not in name])
def test_the_criterion_gradient_and_that_blocks_change_nothing(name, method, data):
    blocks, dense = (criterion_of(name, data, method, small) for small in (0, 1000))
    z = minimise(dense, 1.0)[0].z + 0.2
    state, same = (criterion.differentiate(criterion.at(z)) for criterion in (blocks, dense))
    expected = slopes(lambda point: blocks.at(point).value, z, h=1e-3)
    np.testing.assert_allclose(state.gradient, expected, rtol=1e-3, atol=1e-3)
    assert state.value == pytest.approx(same.value, abs=1e-6)
    np.testing.assert_allclose(state.hessian, same.hessian, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("name", ["integrated", "errors", "many correlations"])
def test_the_hessian_is_exact_for_a_normal_response(name, method, data):
    criterion = criterion_of(name, data, method, 0)
    z = minimise(criterion, 1.0)[0].z + 0.2

    def state(point):
        return criterion.differentiate(criterion.at(point))

    expected = slopes(lambda point: state(point).gradient, z, h=1e-3)
    np.testing.assert_allclose(state(z).hessian, expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ te(x, z, k=4) + (1 + z | h)", "gaussian"),
        ("size ~ s(x) + s(z) + (1 | g)", "gamma"),
        ("count ~ s(x) + s(z)", "poisson"),
    ],
)
def test_the_derivatives_of_gcv(formula, family, data):
    criterion = PredictionError(bgam.Model(formula, data, family).specification)
    z, free = minimise(criterion, 1.0)[0].z + 0.2, ~criterion.held
    state = criterion.differentiate(criterion.at(z))
    expected = slopes(lambda point: criterion.at(point).value, z, h=1e-3)
    np.testing.assert_allclose(state.gradient[free], expected[free], rtol=1e-3, atol=1e-4)
    if family == "gaussian":
        expected = slopes(lambda point: criterion.differentiate(criterion.at(point)).gradient, z)
        np.testing.assert_allclose(state.hessian[free], expected[free], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x1) + s(x2)", "poisson"),
        # The noise is a hundred-thousandth of the signal, whose own rounding would show.
        ("I(1000 * x1 + y / 1000) ~ s(x1) + s(x2)", "student_t"),
    ],
)
def test_single_precision_barely_moves_the_density_of_a_large_design(formula, family, monkeypatch):
    rows = bgam.datasets.simulate_test_functions(1, rows=60_000, family="poisson")
    model = bgam.Model(formula, rows, family)
    criterion = Criterion(model.specification, "posterior")
    anchor = anchor_at_mode(criterion.model, minimise(criterion, 0.01)[0])
    short = Target(criterion.model, anchor)
    monkeypatch.setattr("bgam.engines.nuts.target.LARGE", np.inf)
    exact = Target(criterion.model, anchor)
    points = np.random.default_rng(0).normal(size=(20, exact.dimension))
    gaps = [short.log_density(x)[0] - exact.log_density(x)[0] for x in points]
    slopes = [target.log_density(points[0])[1] for target in (short, exact)]
    np.testing.assert_allclose(*slopes, atol=1e-3)
    # The posterior's log density varies by about 3 from draw to draw.
    assert 0 < np.std(gaps) < 1e-3


def test_rounding_makes_no_false_peak_where_a_latent_process_absorbs_the_noise(data):
    criterion = criterion_of("latent with a dispersion", data, "posterior", 0)
    anchor = anchor_at_mode(criterion.model, minimise(criterion, 0.01)[0])
    target, count = Target(criterion.model, anchor), len(anchor.centre)
    along = np.zeros(target.dimension)
    along[:count] = np.linalg.solve(anchor.root, np.equal(criterion.model.keys, "shape"))
    far = [target.log_density(shift * along)[0] for shift in np.linspace(15, 60, 200)]
    assert np.nanmax(far) < target.log_density(0 * along)[0]


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("name", ["errors", "many correlations"])
def test_the_derivatives_with_a_formula_for_sigma(name, method, data):
    formulas = ["y ~ s(x) + (0 + z | g)", "sigma ~ s(z, k=4) + offset(x)"]
    spread = SigmaTerms(bgam.Model(formulas, data, **MODELS[name][1]).specification)
    criterion = Criterion(spread.reduced(spread.start, {}), method, 0)
    z = minimise(criterion, 1.0)[0].z + 0.1

    def state(point):
        return criterion.differentiate(criterion.at(point))

    exact, expected = state(z), slopes(lambda point: state(point).gradient, z, h=1e-3)
    assert_close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-2)
    assert_close(exact.gradient, slopes(lambda point: criterion.at(point).value, z, h=1e-3))
    assert_close(exact.hessian, expected)
    criterion.hurried = True
    assert_close(state(z).gradient, exact.gradient)
    assert_close(state(z).movement, exact.movement)
