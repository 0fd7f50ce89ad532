"""Models whose likelihood has its maximum on a link's limit, or none at all."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from properties.known_truths import generate
from properties.scoring import score
from scipy import optimize, stats

import bgam
from bgam.latent.criterion import Criterion
from bgam.latent.likelihood import GeneralLikelihood

X = np.linspace(0, 1, 200)
# The response, its log-likelihood in the predictor, and the bounds on that at the two ends of X.
AGAINST_A_WALL = {
    ("poisson", "identity"): (
        lambda rng: rng.poisson(8 * X**2),
        stats.poisson.logpmf,
        (1e-9, None),
    ),
    ("binomial", "log"): (
        lambda rng: rng.binomial(1, np.minimum(0.2 + 1.2 * X, 1)),
        lambda y, eta: stats.bernoulli.logpmf(y, np.exp(eta)),
        (None, -1e-9),
    ),
    ("binomial", "identity"): (
        lambda rng: rng.binomial(1, np.clip(2 * X - 0.5, 0, 1)),
        stats.bernoulli.logpmf,
        (1e-9, 1 - 1e-9),
    ),
}


@pytest.mark.parametrize("method", ["reml", "ml", "gcv"])
@pytest.mark.parametrize(("family", "link"), AGAINST_A_WALL)
def test_a_line_against_a_wall_is_near_the_constrained_maximum(family, link, method):
    draw, density, bounds = AGAINST_A_WALL[family, link]
    y = draw(np.random.default_rng(0))
    ends = optimize.minimize(
        lambda ends: -density(y, ends[0] + (ends[1] - ends[0]) * X).sum(),
        np.full(2, -0.5 if link == "log" else 0.5),
        bounds=[bounds] * 2,
        method="Nelder-Mead",
    ).x
    model = bgam.Model("y ~ x", pd.DataFrame({"x": X, "y": y}), family=family, link=link)
    with pytest.warns(bgam.BgamWarning, match="end of its range"):
        found = model.fit(method).coefficients
    errors = found["estimate"] - [ends[0], ends[1] - ends[0]]
    assert (errors.abs() < 0.5 * found["sd"]).all()


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_nuts_leaves_the_barrier_out():
    # With a nearly flat prior, the mean of 20 zeros is exponential with a rate of 20.
    data = pd.DataFrame({"g": np.repeat(["a", "b"], 20), "y": [0] * 20 + [3, 5] * 10})
    model = bgam.Model("y ~ g", data, family="poisson", link="identity")
    fit = model.fit(seed=1, progressbar=False, cores=1)
    assert_allclose(fit.coefficients.loc["Intercept", ["estimate", "sd"]], 1 / 20, rtol=0.2)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("number", [46, 292])
def test_the_steadied_criterion_has_the_slope_of_its_values(number, method):
    case = generate(2, number)
    criterion = Criterion(bgam.Model(data=case.data, **case.arguments)._specification, method)
    criterion.model.likelihood.steady(8.0)
    z = np.full(len(criterion.held), -1.0)
    state = criterion.differentiate(criterion.at(z))
    slopes = [
        (criterion.at(z + step, state).value - criterion.at(z - step, state).value) / 2e-3
        for step in 1e-3 * np.eye(len(z))
    ]
    assert_allclose(state.gradient, slopes, atol=1e-3)


@pytest.mark.parametrize(
    ("seed", "number"),
    [(1, 62), (1, 158), (1, 906), (2, 10), (2, 46), (2, 53), (2, 56), (2, 118), (3, 101)],
)
def test_awkward_models_cover_their_truth_in_few_steps(seed, number, monkeypatch):
    calls, point = [], GeneralLikelihood._point
    monkeypatch.setattr(GeneralLikelihood, "_point", lambda *a: calls.append(0) or point(*a))
    record = score(generate(seed, number), "reml", 0)
    assert "failure" not in record
    assert record["mean"] > 0.85
    assert len(calls) < 6000


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_negative_weights_do_not_blow_up_the_intervals():
    case = generate(2, 10)
    fit = bgam.Model(data=case.data, **case.arguments).fit("reml")
    assert fit.coefficients.loc["arm", "sd"] < 2
