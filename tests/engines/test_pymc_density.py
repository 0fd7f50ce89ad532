"""The sampler's log density and gradient are those of `to_pymc`, after a change of variables."""

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.pytensorf import join_nonshared_inputs
from scipy.special import expit

from bgam import Model, Prior
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Gaussian, Matern, Unstructured
from bgam.engines.nuts import stages
from bgam.engines.nuts.anchor import anchor_at_mode, first_anchor
from bgam.engines.nuts.target import Target
from bgam.engines.pymc.definition import variable_name
from bgam.families.registry import FAMILIES
from bgam.latent.criterion import Criterion
from bgam.latent.search import minimise
from bgam.survival.nodes import at_nodes

UNCOMPILED = pytensor.compile.Mode("py", "merge")
PRIOR_CASES = {
    "Intercept": Prior("StudentT", nu=4, mu=1, sigma=2),
    "x": Prior("Laplace", mu=0.2, b=0.5),
    "arm": Prior("Normal", mu=0.1, sigma=0.3),
    "s(z)": Prior("Gamma", alpha=2, beta=0.5, on="precision"),
    "s(u)": Prior("Cauchy", alpha=0.3, beta=1),
    "(1+x|id)": Prior("LKJCorr", eta=3),
    "(1+x|id)[x]": Prior("Uniform", lower=0.1, upper=2),
}


def simulate(n, subjects):
    """Make unbalanced, shuffled series with a response for every family."""
    rng = np.random.default_rng(5)
    data = pd.DataFrame({"id": np.arange(n + 6) % subjects, "day": np.arange(n + 6) // subjects})
    data = data.sample(n, random_state=1)
    x, z, u = rng.random((3, n))
    eta = 1.5 + 0.5 * np.sin(4 * x) + 0.3 * z + 0.2 * rng.normal(size=subjects)[data["id"]]
    positive = rng.gamma(8, eta / 8)
    count = rng.negative_binomial(4, 4 / (4 + np.exp(eta)))
    return data.assign(
        x=x,
        z=z,
        u=u,
        past=list(np.column_stack([x, z, u, x * z, z * u])),
        lag=[np.arange(5)] * n,
        w=rng.uniform(0.5, 2, n),
        hour=data["day"] + 0.8 * u,
        arm=rng.choice(["a", "b"], n),
        site=rng.choice(["p", "q", "r"], n),
        status=rng.choice(["left", "none", "right"], n, p=[0.15, 0.7, 0.15]),
        y=rng.normal(eta, 0.4),
        positive=positive,
        amount=positive * (rng.random(n) > 0.2),
        count=count,
        inflated=count * (rng.random(n) > 0.3),
        wins=(wins := rng.binomial(12, expit(eta - 2))),
        losses=12 - wins,
        share=rng.beta(5 * eta, 8),
        grade=np.digitize(rng.logistic(eta), [0.5, 1.5, 3]),
    )


SHORT, LONG = simulate(60, 12), simulate(300, 30)
RESPONSES = {
    "gaussian": "y",
    "student_t": "y",
    "binomial": "cbind(wins, losses)",
    "poisson": "count",
    "negative_binomial": "count",
    "gamma": "positive",
    "lognormal": "positive",
    "beta": "share",
    "tweedie": "amount",
    "ordinal": "grade",
    "multinomial": "grade",
    "beta_binomial": "cbind(wins, losses)",
    "shash": "positive",
    "weibull": "positive",
    "hazard": "Surv(positive, count > 0)",
    "hurdle_poisson": "inflated",
    "hurdle_negative_binomial": "inflated",
    "hurdle_gamma": "amount",
    "hurdle_lognormal": "amount",
    "zero_inflated_poisson": "inflated",
    "zero_inflated_negative_binomial": "inflated",
}
KINDS = {kind.name: kind for kind in FAMILIES.values()}


def affine(function, size):
    """Return the value at zero and the matrix of an affine function of rows of points."""
    origin, *others = function(np.eye(size + 1, size, -1))
    return origin, (np.reshape(others, (size, len(origin))) - origin).T


class Reference:
    """PyMC's density of the unconstrained hyperparameters, the coefficients and any process."""

    def __init__(self, model):
        spec, pymc = model.specification, model.to_pymc()
        named = [pymc[variable_name(p.name, p.label)] for p in spec.parameters]
        rest = pt.concatenate([pymc[name] for name in ["beta", "latent"][: 1 + spec.latent]])
        *hyper, rest = pymc.replace_rvs_by_values([*named, rest])
        with pytensor.config.change_flags(mode=UNCOMPILED):
            shapes = pymc.eval_rv_shapes()
            point = {v.name: np.zeros(shapes[v.name]) for v in pymc.value_vars}
            (logp, rest, *hyper), flat = join_nonshared_inputs(
                point, [pymc.logp(), rest, *hyper], pymc.value_vars
            )
            self.logp = pytensor.function([flat], logp)
            self.gradient = pytensor.function([flat], pytensor.grad(logp, flat))
            self.rest = pytensor.function([flat], rest)
            natural = pytensor.function([flat], hyper, on_unused_input="ignore")
        self.m, self.size = len(hyper), sum(value.size for value in point.values())

        def unconstrained(head):
            values = natural(np.pad(head, (0, self.size - self.m)))
            return [p.unconstrain(x) for p, x in zip(spec.parameters, values, strict=True)]

        # The hyperparameters come first, and PyMC's scale for each is affine in ours.
        self.origin, self.slope = affine(lambda heads: [unconstrained(h) for h in heads], self.m)

    def locate(self, z, rest):
        """Return PyMC's point, and the log Jacobian of the map from it to `rest`."""
        head = np.linalg.solve(self.slope, z - self.origin)
        origin, slope = affine(
            lambda tails: [self.rest(np.r_[head, tail]) for tail in tails], len(rest)
        )
        return np.r_[head, np.linalg.solve(slope, rest - origin)], np.linalg.slogdet(slope)[1]


def check(model, small=4, draws=None):
    spec, rng = at_nodes(model.specification), np.random.default_rng(0)
    if spec.scaled_errors:
        target = Target(*first_anchor(spec)[:2])
    else:
        criterion = Criterion(spec, "posterior", small=small)
        state = minimise(criterion, tolerance=0.01)[0]
        target = Target(criterion.model, anchor_at_mode(criterion.model, state))
    if draws is not None:
        points = rng.standard_normal((len(draws), target.full_dimension))
        z, delta, process = target.unpack(np.hstack([draws, points[:, draws.shape[1] :]]))
        target = target.refitted(z, target.to_beta(delta), process)
    reference = Reference(model)
    m, size = reference.m, target.full_dimension

    def unpack(head, tails):
        z, delta, process = target.unpack(np.hstack([np.tile(head, (len(tails), 1)), tails]))
        beta = target.model.to_beta(delta)
        return z[0], beta if process is None else np.hstack([beta, process])

    def located(point):
        z, (rest,) = unpack(point[:m], point[None, m:])
        # The map is affine but for t effects, where differences of the fourth order are enough.
        h = 1.0 if spec.normal_priors else 0.01
        stencil = {-2: 1 / 12, -1: -2 / 3, 1: 2 / 3, 2: -1 / 12}.items()
        slope = sum(
            weight / h * unpack(point[:m], point[m:] + k * h * np.eye(size - m))[1]
            for k, weight in stencil
        )
        own, log_jacobian = reference.locate(z, rest)
        if draws is not None:
            steps = 0.002 * np.eye(m, size)
            bent = sum(weight * target.unpack(point + k * steps)[0] for k, weight in stencil)
            log_jacobian -= np.linalg.slogdet(bent)[1]
        return own, np.linalg.slogdet(slope)[1] - log_jacobian

    def expected(point):
        own, log_jacobian = located(point)
        return reference.logp(own) + log_jacobian

    def fast(point):
        # Coefficients that are integrated out are drawn afterwards, from standard normals.
        value, gradient = target.log_density(point[: target.dimension])
        normals = point[target.dimension :]
        return value - normals @ normals / 2, np.r_[gradient, -normals]

    step, differences = 1e-4, []
    for point, direction in rng.normal(0, 0.4, (2, 2, size)):
        value, gradient = fast(point)
        above, below = expected(point + step * direction), expected(point - step * direction)
        assert_allclose(gradient @ direction, (above - below) / (2 * step), rtol=1e-6, atol=1e-6)
        differences.append(value - (above + below) / 2)
    assert np.isfinite(differences).all()
    assert_allclose(differences[0], differences[1], rtol=0, atol=1e-6)

    # PyMC's own samplers need its gradient to be sound too.
    own, shift = located(point)[0], 1e-6 * direction
    slope = (reference.logp(own + shift) - reference.logp(own - shift)) / 2e-6
    assert_allclose(reference.gradient(own) @ direction, slope, rtol=1e-5, atol=1e-5)
    return target


@pytest.mark.parametrize("family", KINDS)
def test_families_with_weights_and_an_offset(family):
    formula = f"{RESPONSES[family]} ~ arm + s(x, k=4) + offset(0.1 * u)"
    check(Model(formula, SHORT, family, weights="w"))


@pytest.mark.parametrize(
    ("family", "link"), [(name, link) for name, kind in KINDS.items() for link in kind.links[1:]]
)
def test_other_links(family, link):
    check(Model(f"{RESPONSES[family]} ~ x", SHORT, family, link))


@pytest.mark.parametrize("family", [name for name, kind in KINDS.items() if kind.censorable])
def test_censoring(family):
    check(Model(f"censored({RESPONSES[family]}, status) ~ x", SHORT, family, weights="w"))


@pytest.mark.parametrize("family", [name for name, kind in KINDS.items() if kind.predictable])
def test_formulas_for_other_parameters(family):
    others = [f"{name} ~ z" for name in KINDS[family].predictable]
    check(Model([f"{RESPONSES[family]} ~ x", *others], SHORT, family))


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "terms",
    [
        "arm + s(x, by=arm, k=4, id=1) + s(z, bs='cc', k=4, period=1) + s(u, k=4, tau=0.3)",
        "te(x, z, k=3) + ti(x, u, k=3) + s(hour, by=w, bs='cr', k=4) + s(day, k=3, fx=True)",
        "s(x, k=4) + s(x, site, bs='sz', k=4) + s(z, bs='ad', k=10, m=3)",
        "t2(x, z, k=3, pc=c(0.5, 0.5)) + s(I(80 * u), I(40 * hour), bs='sos', k=6)",
        "s(lag, by=past, k=4) + te(I(past^2), lag, k=3) + s(lag, site, by=past, bs='fs', k=3)",
        "x + (1 + x + z | site) + (1 + u | id)",
        "(x | gr(site, dist='student')) + (u || gr(id, dist='student'))",
        "s(x, site, bs='fs', k=4) + s(id, bs='re') + (0 + z | id)",
        "ti(id, bs='re') + ti(id, x, bs=c('re', 'cr'), k=4) + te(z, site, bs=c('tp', 're'), k=3)",
        "te(x, site, z, bs=c('cr', 're', 'cr'), k=3) + te(u, site, bs=c('ad', 're'), k=6, m=3)",
    ],
)
def test_terms(terms, family):
    check(Model(f"{RESPONSES[family]} ~ {terms}", SHORT, family))


@pytest.mark.parametrize(
    ("formula", "family", "options", "count"),
    [
        ("y ~ s(x, k=4) + (1 | id) + (1 | day) + (1 | site)", "gaussian", {}, 3),
        ("y ~ (1 | id/site)", "gaussian", {}, 3),
        ("y ~ (1 | gr(id, dist='student')) + (1 | gr(day, dist='student'))", "gaussian", {}, 3),
        ("count ~ arm + (1 + x | id) + (1 + z | day)", "negative_binomial", {}, 3),
        ("count ~ s(x, id, bs='fs', k=4) + (1 | day) + (1 | site:arm)", "poisson", {}, 4),
        ("count ~ te(x, id, bs=c('cr', 're'), k=3) + (1 | day)", "poisson", {}, 3),
        ("y ~ te(x, id, bs=c('ad', 're'), k=6, m=3) + (1 | day)", "gaussian", {}, 3),
        (["y ~ x + (1 | id)", "sigma ~ (1 | id) + (1 | day)"], "gaussian", {}, 3),
        ("grade ~ s(x, k=4) + (1 | id) + (1 | day)", "multinomial", {}, 3),
        ("y ~ (1 | id) + (1 | day) + x", "gaussian", {"priors": {"x": Prior("Logistic")}}, 3),
        ("y ~ (1 | id) + (1 | day)", "gaussian", {"correlation": ARMA("day", "id")}, 3),
        ("count ~ x + (1 | id)", "poisson", {"correlation": ARMA("day", "id")}, 2),
    ],
)
def test_grouping_factors_as_stages(formula, family, options, count, monkeypatch):
    monkeypatch.setattr(stages, "MANY_LEVELS", 4)
    monkeypatch.setattr("bgam.engines.nuts.target.worth_dividing", lambda *_: True)
    assert len(check(Model(formula, SHORT, family, **options))._stages) == count


@pytest.mark.parametrize(
    ("formulas", "family", "options"),
    [
        (["y ~ s(x, k=5) + offset(u)", "sigma ~ s(z, k=4) + offset(x)"], "gaussian", {}),
        (["positive ~ x + (1 | arm)", "sigma ~ z + (1 | arm)"], "lognormal", {"weights": "w"}),
        (["positive ~ x + s(z, k=4)", "shape ~ z"], "gamma", {"priors": {"x": Prior("Logistic")}}),
    ],
)
def test_the_mean_given_its_spread(formulas, family, options, monkeypatch):
    monkeypatch.setattr(stages, "UNSURE", 0.0)
    target = check(Model(formulas, SHORT, family, **options))
    assert target._stages[1].reweighted.columns.size


def test_selection_and_more_rows_than_one_tile():
    formulas = ["y ~ s(x, k=4) + (1 | id)", "sigma ~ s(z, k=4) + (1 | site)"]
    check(Model(formulas, LONG, select=True))


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("gaussian", {"sigma": Prior("Normal", mu=0.5, sigma=0.3)}),
        ("student_t", {"sigma": Prior("Beta", alpha=2, beta=3), "nu": Prior("LogNormal", mu=2)}),
    ],
)
def test_user_priors(family, own):
    formula = "y ~ arm + x + s(z, k=4) + s(u, k=4) + (1 + x | id)"
    check(Model(formula, SHORT, family, priors=PRIOR_CASES | own))


def test_normal_user_priors_with_the_coefficients_integrated_out():
    priors = {"x": Prior("Normal", mu=1, sigma=0.2), "sigma": Prior("Exponential", lam=2)}
    check(Model("y ~ x + s(z, k=4)", SHORT, priors=priors))


@pytest.mark.parametrize(
    "structure",
    [
        ARMA(time="day", group="id"),
        ARMA(time="day", group="id", p=2, q=1),
        ARMA(time="day", group="id", p=0, q=2),
        Exponential(time="hour", group="id"),
        Exponential(time="hour", group="id", nugget=True),
        Gaussian(time="hour", group="id", nugget=True),
        Matern(time="hour", group="id", nu=2.5, nugget=True),
        CompoundSymmetry(group="id"),
        Unstructured(time="day", group="id"),
    ],
    ids=str,
)
def test_correlated_errors(structure):
    check(Model("y ~ s(x, k=4) + offset(u)", SHORT, weights="w", correlation=structure))


@pytest.mark.parametrize(
    ("spread", "structure"),
    [
        ("1", Unstructured(time="day", group="id")),
        ("s(z, k=4) + offset(u)", ARMA(time="day", group="id")),
        ("arm + (1 | id)", Matern(time="hour", group="id")),
    ],
)
def test_correlated_errors_with_a_formula_for_sigma(spread, structure):
    formulas = ["positive ~ x + (1 | id)", f"sigma ~ {spread}"]
    check(Model(formulas, SHORT, "lognormal", weights="w", correlation=structure))


def test_correlated_lognormal_errors_with_random_effects_and_user_priors():
    priors = {"x": Prior("Logistic"), "phi": Prior("Normal", mu=0.3, sigma=0.4)}
    structure = ARMA(time="day", group="id")
    check(
        Model("positive ~ x + (1 | id)", SHORT, "lognormal", correlation=structure, priors=priors)
    )


@pytest.mark.parametrize(
    ("family", "structure", "others"),
    [
        ("poisson", ARMA(time="day", group="id"), []),
        ("binomial", Exponential(time="hour", group="id"), []),
        ("beta", ARMA(time="day", group="id"), []),
        ("negative_binomial", Exponential(time="hour"), ["theta ~ z"]),
    ],
)
def test_latent_processes(family, structure, others):
    formulas = [f"{RESPONSES[family]} ~ s(x, k=4) + (1 | site) + offset(0.1 * u)", *others]
    check(Model(formulas, SHORT, family, correlation=structure))


@pytest.mark.parametrize(
    ("formula", "family"),
    [("I(wins > 4) ~ z + s(x, k=4) + (1 | id)", "binomial"), ("grade ~ x + z", "ordinal")],
)
def test_a_latent_process_that_sets_the_predictors_scale(formula, family):
    options = {"correlation": ARMA(time="day", group="id"), "priors": {"z": Prior("Logistic")}}
    check(Model(formula, SHORT, family, **options))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("positive ~ x", "gamma"),
        ("I(wins > 4) ~ x + (1 | gr(id, dist='student'))", "binomial"),
    ],
)
def test_hyperparameters_straightened_by_lopsided_draws(formula, family):
    a, b, c = np.random.default_rng(1).standard_normal((3, 400))
    draws = np.column_stack([np.exp(0.6 * a) - 1, 0.2 * a * a - np.exp(0.5 * b), 0.5 * c])
    model = Model(formula, SHORT, family, correlation=ARMA(time="day", group="id"))
    target = check(model, draws=draws)
    assert len(target.anchor.hinges) >= 2


@pytest.mark.parametrize("family", ["negative_binomial", "zero_inflated_negative_binomial"])
def test_a_latent_process_beside_a_counts_extra_variance(family):
    check(Model("count ~ x", SHORT, family, correlation=ARMA(time="day", group="id")))


def test_a_process_keeps_the_poisson_part_of_a_counts_variance():
    errors = ARMA(time="day", group="id")
    spec = Model("count ~ x", SHORT, "negative_binomial", correlation=errors).specification
    model, anchor = first_anchor(spec)[:2]
    # The working variance is 1 / mu + 1 / theta.
    _, weights, shares = anchor.working
    assert_allclose(anchor.rates, [1.0])
    theta = model.constrain(anchor.centre)[0]["theta"]
    assert_allclose(shares, weights[spec.series.markov[0]] / theta)


def test_a_latent_process_that_alternates():
    priors = {"phi": Prior("Uniform", lower=-0.9, upper=-0.2)}
    structure = ARMA(time="day", group="id")
    check(Model("count ~ x", SHORT, "poisson", correlation=structure, priors=priors))
