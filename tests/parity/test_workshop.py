"""The numbers of QCBS R Workshop 8, as mgcv 1.9-4 gives them, to the digits it prints."""

import pytest

import bgam


def fit(formula, name, method="gcv", **options):
    return bgam.Model(formula, bgam.datasets.load(name), like="mgcv", **options).fit(method)


def smooth_edf(fitted):
    return list(fitted.edf[fitted.edf.index.str.startswith("s(")])


@pytest.mark.parametrize(("method", "edf"), [("gcv", 8.317), ("reml", 7.717)])
def test_the_saturating_curve(method, edf):
    assert smooth_edf(fit("y ~ s(x)", "saturating", method)) == pytest.approx([edf], abs=1e-3)


@pytest.mark.parametrize(("formula", "deviance"), [("y ~ x", 6.5846), ("y ~ s(x) + x", 2.4988)])
def test_the_deviances_of_the_linearity_test(formula, deviance):
    assert fit(formula, "saturating").deviance == pytest.approx(deviance, abs=1e-4)


@pytest.mark.parametrize(
    ("terms", "deviance", "edf"),
    [
        ("s(x1)", 5231.58, [1.924]),
        ("s(x1) + s(x2)", 1839.49, [2.547, 7.727]),
        ("s(x1) + s(x2, by=x0)", 1740.88, [2.401, 6.607, 6.436, 5.467, 6.423]),
        ("s(x1, x2)", 1710.29, [25.918]),
    ],
)
def test_the_ladder_of_additive_models(terms, deviance, edf):
    fitted = fit(f"y ~ x0 + {terms}", "factor_additive")
    assert fitted.deviance == pytest.approx(deviance, abs=0.01)
    assert smooth_edf(fitted) == pytest.approx(edf, abs=1e-3)


def test_the_seasonal_cycle_with_its_ends_at_january_and_december():
    fitted = fit('temp ~ s(year) + s(month, bs="cc")', "nottem", knots={"month": [1, 12]})
    assert smooth_edf(fitted) == pytest.approx([2.334, 4.924], abs=1e-3)
