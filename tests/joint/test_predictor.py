"""`bgam.predictor` is ordinary PyMC, with the formula's own terms and priors."""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bgam
from bgam import BgamError
from bgam.engines.pymc.definition import free_draws
from bgam.engines.pymc.marks import marked

ROWS = 120


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    return pd.DataFrame(
        {
            "x": rng.lognormal(0, 0.5, ROWS),
            "z": rng.random(ROWS),
            "g": rng.choice(["a", "b", "c"], ROWS),
            "id": np.repeat(np.arange(12), 10),
            "e": rng.uniform(1, 3, ROWS),
            "y": rng.normal(size=ROWS),
        }
    )


def evaluated(outputs, inputs):
    function = pytensor.function(
        list(inputs), outputs, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    return function(*inputs.values())


PRIORS = {
    "z": bgam.Prior("StudentT", nu=4, mu=1, sigma=2),
    "s(x)[null]": bgam.Prior("Normal", sigma=3),
    "s(x)": bgam.Prior("Gamma", alpha=2, beta=1, on="precision"),
}


@pytest.mark.parametrize(
    ("formula", "priors"),
    [
        ("g + s(z, by=g) + offset(log(e))", None),
        ("te(x, z) + (1 + z | id)", None),
        ("s(x, id, bs='fs', k=4) + s(z, g, bs='sz', k=4)", None),
        ("0 + z + (1 | gr(id, dist='student'))", None),
        ("z + s(x)", PRIORS),
    ],
)
def test_the_terms_are_a_formula_s_and_the_free_variables_follow_from_them(data, formula, priors):
    with pm.Model() as model:
        eta = bgam.predictor("f", formula, data, priors=priors)
    free = model.free_RVs
    *values, beta, predictor = pm.draw(
        [*free, model["f_beta"], eta], random_seed=1, mode="FAST_COMPILE"
    )
    matrix = bgam.Model(f"y ~ {formula}", data, like="mgcv").design_matrix()
    assert list(model.coords["f_coef"]) == list(matrix)
    offset = np.log(data["e"]) * ("offset" in formula)
    np.testing.assert_allclose(predictor, matrix @ beta + offset, atol=1e-8)

    part = marked(model)[0].part
    given = dict(zip(free, values, strict=True))
    hyper = evaluated([model[name] for name in part.hyper.values()], given)
    hyper = {key: np.reshape(value, 1) for key, value in zip(part.hyper, hyper, strict=True)}
    found = free_draws(part.spec, hyper, beta[None])
    for variable, value in given.items():
        np.testing.assert_allclose(found[variable.name.removeprefix("f_")][0], value, atol=1e-7)


def test_scale_stretches_the_whole_prior(data):
    draws = []
    for scale in (1.0, 50.0):
        with pm.Model():
            eta = bgam.predictor("eta", "~ g + s(x) + (1 | id)", pl.from_pandas(data), scale=scale)
        draws.append(pm.draw(eta, random_seed=2, mode="FAST_COMPILE"))
    np.testing.assert_allclose(draws[1], 50 * draws[0], rtol=1e-6)


def test_pymc_s_own_tools_work_on_several_predictors(data):
    with pm.Model() as model:
        eta = bgam.predictor("x", "s(x)", data)
        with pm.Model("sub"):
            spread = bgam.predictor("spread", "g", data.iloc[:40])
        pm.Normal("y", eta, pm.math.exp(spread.mean()), observed=data["y"])
        prior = pm.sample_prior_predictive(5, compile_kwargs={"mode": "FAST_COMPILE"})
    assert prior["prior"]["x"].dims == ("chain", "draw", "x_row")
    assert prior["prior"]["sub::spread_beta"].shape == (1, 5, 3)
    assert [list(each.part.etas) for each in marked(model)] == [["x"], ["sub::spread"]]
    assert {"x", "x_beta", "x_tau_s(x)"} <= set(
        pm.model_graph.ModelGraph(model).make_compute_graph()
    )


def test_a_basis_is_larger_on_more_rows_unless_k_is_given():
    x = np.random.default_rng(0).random(2000)
    sizes = []
    for rows, formula in [(100, "s(x)"), (200, "s(x)"), (2000, "s(x)"), (2000, "s(x, k=7)")]:
        with pm.Model() as model:
            bgam.predictor("eta", formula, {"x": x[:rows]})
        sizes.append(len(model.coords["eta_coef"]))
    assert sizes == [10, 20, 40, 7]


@pytest.mark.parametrize(
    "formula",
    [
        "s(x) + z",
        "g + s(x, by=g, bs='cr')",
        "s(log(x), bs='ps') + x:z + poly(x, 2):g",
        "s(z, by=x) + (1 + x | id)",
        "s(z, by=log(x))",
        "s(log(x + 0.1)) + sqrt(9 - x)",
        "s(x, id, bs='fs', k=5)",
        "s(x, bs='cc', period=6)",
    ],
)
def test_latent_terms_are_the_terms_at_the_variable_s_values(data, formula):
    gappy = data.assign(x=data["x"].where(np.arange(ROWS) % 7 > 0))
    moved = data["x"].to_numpy() * np.random.default_rng(1).uniform(0.6, 1.4, ROWS)
    with pm.Model() as model:
        true = pm.LogNormal("true", shape=ROWS)
        eta = bgam.predictor("eta", formula, gappy, latent={"x": true})
    design, beta = marked(model)[0].part.spec.design, model["eta_beta"]
    coefficients = np.random.default_rng(2).normal(size=design.size)

    def exact(x):
        table = design.encode(data.assign(x=x), ["x", "z", "g", "id"] & design.columns.keys())
        pairs = zip(design.terms, design.slices, strict=True)
        return sum(
            design.effect(design.levelled(term, coefficients[where]), term.values(table))
            for term, where in pairs
        )

    value, slope = evaluated([eta, pt.grad(eta.sum(), true)], {true: moved, beta: coefficients})
    np.testing.assert_allclose(value, exact(moved), atol=1e-3 * exact(moved).std())
    expected = (exact(moved + 1e-6) - exact(moved - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope, expected, atol=0.02 * expected.std())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ s(x)", {}, "right-hand side alone"),
        ("s(gaps)", {}, "'gaps' lacks 1"),
        ("s(x)", {"scale": 0}, "positive"),
        ("te(x, z)", {"latent": "x"}, r"te\(x,z\) is not a smooth function of x alone"),
        ("I(1 * (x > 1))", {"latent": "x"}, "not a smooth function"),
        ("z + offset(x)", {"latent": "x"}, "An offset reads 'x'"),
        ("s(z)", {"latent": "x"}, "covariate of the formula in latent="),
        ("g", {"latent": "g"}, "must hold numbers"),
        ("(1 | id)", {"latent": "id"}, "as a factor"),
        ("s(x)", {"latent": "x", "rows": 12}, "each of the 120 rows"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_the_model_as_it_was(data, formula, options, message):
    options, data = dict(options), data.assign(gaps=data["z"].where(data.index > 0))
    with pm.Model() as model:
        true = pm.Normal("true", shape=options.pop("rows", ROWS))
        if "latent" in options:
            options["latent"] = {options["latent"]: true}
        with pytest.raises(BgamError, match=message):
            bgam.predictor("eta", formula, data, **options)
    assert list(model.named_vars) == ["true"]


def test_it_needs_an_open_model_and_a_new_name(data):
    with pytest.raises(BgamError, match=r"with pm\.Model"):
        bgam.predictor("eta", "s(x)", data)
    with pm.Model():
        bgam.predictor("eta", "s(x)", data)
        with pytest.raises(BgamError, match="'eta' already"):
            bgam.predictor("eta", "z", data)
