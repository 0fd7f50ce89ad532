"""Marginal tests and criteria do not depend on how a model or its data are written."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam

FOLDER = Path(__file__).parents[1] / "reference/parity_data"


def unbalanced(seed=0, n=160):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"id": rng.integers(20, size=n), "x": rng.gamma(3, size=n)})
    data["a"] = np.array(list("pqrr"))[data.id % 4]
    data["b"] = rng.choice(list("uvw"), n, p=[0.5, 0.3, 0.2])
    data["c"], data["z"] = rng.choice(list("mn"), n), rng.normal(2, size=n)
    mean = 0.2 * data.x * (data.a == "q") + (data.b == "v") + rng.normal(size=20)[data.id]
    return data.assign(y=mean + rng.normal(size=n))


def recoded(data):
    """Reorder every factor's levels, and move and rescale the covariates."""
    levels = {"a": "rpq", "b": "wvu", "c": "nm"}
    factors = {name: pd.Categorical(data[name], list(order)) for name, order in levels.items()}
    return data.assign(**factors, x=3 * data.x + 50, z=data.z - 7)


def anova(formula, data, **options):
    table = bgam.Model(formula, data, **options).fit("reml").anova()
    return table.rename(lambda label: ":".join(sorted(label.split(":")))).sort_index()


@pytest.mark.parametrize("effects", ["", " + (1 | id)"])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a * b * c", "0 + c * b * a"),
        ("a * x * z", "z * x * a"),
        ("a", "0 + a"),
        ("a:b", "0 + b:a"),
        ("a / b", "0 + a + b:a"),
        ("a / x", "0 + a + x:a"),
        ("a:b + a:c", "c:a + b:a"),
        ("a * poly(x, 2)", "poly(x, 2, raw=TRUE) * a"),
        ("a * ns(x, 3) + b", "0 + b + ns(x, 3) * a"),
        ("a * (x + I(x^2)) + I(x^3)", "I(x^3) + (I(x^2) + x) * a"),
        ("a * b + s(x, by=a, k=5)", "b * a + s(x, by=a, k=5)"),
    ],
)
def test_the_coding_does_not_matter(one, other, effects):
    data = unbalanced()
    first, second = (
        anova(f"y ~ {one}{effects}", data),
        anova(f"y ~ {other}{effects}", recoded(data)),
    )
    assert_allclose(first, second, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x * z", "x + z + I(x * z)"),
        ("x * z", "x + z + I((z - 2) * scale(x) / 100)"),
        ("x * z", "x + z + center(x):center(z)"),
        ("a * x * z", "a * (x + z + I(x * z))"),
        ("(x + I(x^2)) * z", "x + I(x^2) + z + I(x * z) + I(x * z * x)"),
    ],
)
def test_a_product_is_tested_however_it_is_written(one, other):
    first, second = anova(f"y ~ {one}", unbalanced()), anova(f"y ~ {other}", recoded(unbalanced()))
    assert_allclose(first.sort_values("F"), second.sort_values("F"), rtol=1e-5)
    assert_allclose(first.loc[["x", "z"]], second.loc[["x", "z"]], rtol=1e-5)


def test_nested_terms_are_tested_by_the_models_without_them():
    data = unbalanced()
    fits = {f: bgam.Model(f"y ~ {f}", data).fit("reml") for f in ("1", "a", "a / b", "a:b")}
    for full, term, reduced, df in (("a / b", "a:b", "a", 6), ("a:b", "a:b", "1", 8)):
        ratio = (fits[reduced].deviance - fits[full].deviance) / df / fits[full].scale
        assert_allclose(fits[full].anova().loc[term][:3], [df, len(data) - 9, ratio])


def test_a_factor_is_tested_at_the_mean_of_a_covariate():
    data = unbalanced()
    fit = bgam.Model("y ~ c * x", data).fit("reml")
    gap = fit.curve("c", at={"x": data.x.mean()}).difference("c").to_frame()
    assert_allclose(fit.anova().F["c"], (gap.estimate / gap.sd) ** 2)


def test_a_factor_is_tested_on_average_over_its_curves_however_trials_are_grouped():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": np.tile(np.arange(10.0), 2), "g": np.repeat(["a", "b"], 10)})
    data["n"] = 5 + 8 * data.x.astype(int)
    data["k"] = rng.binomial(data.n, 0.3 + 0.05 * data.x * (data.g == "b"))
    single = data.loc[data.index.repeat(data.n)]
    single = single.assign(y=1 * (single.groupby(level=0).cumcount() < single.k))
    right = "g + s(x, by=g, k=4, fx=TRUE)"
    grouped = bgam.Model(f"cbind(k, n - k) ~ {right}", data, "binomial").fit("reml")
    fit = bgam.Model(f"y ~ {right}", single, "binomial").fit("reml")
    assert_allclose(grouped.anova(), fit.anova(), rtol=1e-5)
    assert grouped.bic + 2 * grouped.loglik == pytest.approx(fit.bic + 2 * fit.loglik)


def test_a_formula_for_sigma_has_marginal_tests_too():
    data = unbalanced()
    first = anova(["y ~ a * c", "sigma ~ c * x"], data)
    assert_allclose(first, anova(["y ~ c * a", "sigma ~ x * c"], recoded(data)), rtol=1e-3)


def test_gee_and_nuts_ignore_the_coding():
    data = unbalanced()
    first, second = (bgam.gee("y ~ c * x", d, group="id").anova() for d in (data, recoded(data)))
    assert_allclose(first, second, rtol=1e-6)
    assert list(first) == ["df", "den_df", "chi_square", "p_value"]
    assert np.isinf(first["den_df"]).all()
    oats = pd.read_csv(FOLDER / "oats.csv")
    table = bgam.Model("Y ~ N * V + (1 | B/V)", oats).fit(seed=1, progressbar=False).anova()
    assert table["chi_square"]["N"] / 3 == pytest.approx(37.7, rel=0.15)


def test_verbal_aggression_ignores_the_reference_level():
    data = pd.read_csv(FOLDER / "VerbAgg.csv")
    other = data.assign(btype=pd.Categorical(data.btype, ["shout", "curse", "scold"]))
    formula = "r2 ~ btype * mode + (1 | id) + (1 | item)"
    first, second = (anova(formula, d, family="binomial") for d in (data, other))
    assert_allclose(first, second, rtol=1e-3)


def test_criteria_count_observations_and_not_rows():
    data = pd.read_csv(FOLDER / "housing.csv")
    data["Sat"] = pd.Categorical(data.Sat, ["Low", "Medium", "High"], ordered=True)
    fit = bgam.Model("Sat ~ Infl + Type + Cont", data, "ordinal", weights="Freq").fit("reml")
    assert fit.bic == pytest.approx(3538.6, abs=0.05)


@pytest.mark.parametrize(("family", "method"), [("poisson", "gcv"), ("tweedie", "reml")])
def test_case_weights_are_repeated_rows(family, method):
    rng = np.random.default_rng(2)
    data = unbalanced(n=30).assign(w=rng.integers(1, 4, 30), y=rng.poisson(2, 30))
    data["y"] *= 1 if family == "poisson" else rng.gamma(5, 0.2, 30)
    weighted = bgam.Model("y ~ c * x", data, family, weights="w").fit(method)
    repeated = bgam.Model("y ~ c * x", data.loc[data.index.repeat(data.w)], family).fit(method)
    assert_allclose(weighted.anova(), repeated.anova(), rtol=1e-4)
    assert_allclose(weighted.coefficients, repeated.coefficients, rtol=1e-4)
    assert weighted.bic == pytest.approx(repeated.bic)
