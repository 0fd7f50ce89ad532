"""The rules that every query keeps, over generated models."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from properties.forms import forms, model
from properties.generated import TERMS, generate
from properties.strategies import COVERING, fitted, for_all_models

import bgam
from bgam.posterior import SampledPosterior

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning", "error::RuntimeWarning")


def at_estimates(fit, count=3):
    """Keep a few draws that differ by a known amount, so that two fits can be compared closely."""
    beta = fit.posterior.mean * np.linspace(1, 1.02, count)[:, None]
    hyper = {key: np.full(count, value) for key, value in fit.posterior.point.items()}
    posterior = SampledPosterior(method="nuts", chains=1, beta=beta, hyper=hyper)
    return bgam.Fit(fit.specification, posterior)


def reads(fit, name):
    return any(name in t.columns for t in fit.specification.design.terms if t.kind != "random")


def answers(fit, x="x", g="g", level="a", back=np.asarray, averaged=True):
    """Put every kind of query. `back` carries places along `x` to a common scale."""
    by = [g] * reads(fit, g)
    curve = fit.curve(x, by=by, n=9)
    curve = curve.difference(g, level).average(g) if by else curve
    middle = curve.to_frame()["estimate"].quantile(0.4)
    found = {
        "curve": curve.to_frame(),
        "typical": fit.curve(x, n=5, random="typical", scale="link").to_frame(),
        "height": curve.peak(height=True).to_frame(),
    }
    # An average along a covariate, like an area, is over that covariate's own units.
    found |= {"average": curve.average(x).to_frame()} if averaged else {}
    found |= {name: fit.curve(name, n=4).to_frame() for name in ("z", "stage") if reads(fit, name)}
    found = {name: table[["estimate", "sd"]].to_numpy() for name, table in found.items()}
    # A flat difference has no place that is better than another.
    if np.ptp(found["curve"][:, 0]) > 0.1 * found["curve"][:, 1].max():
        places = [curve.crossing(middle).to_frame(), curve.trough().to_frame()]
        found["places"] = np.c_[[back(each["estimate"][0]) for each in places], [0.5, 0.5]]
    return found


def assert_same_answers(actual, expected, sd=0.02):
    """Two searches stop at slightly different points, so compare in posterior SDs."""
    assert actual.keys() == expected.keys()
    for name, (estimate, spread) in ((name, table.T) for name, table in expected.items()):
        unit = np.nan_to_num(spread) + 1e-6
        assert_allclose(actual[name][:, 0] / unit, estimate / unit, rtol=0, atol=sd, err_msg=name)


@pytest.mark.parametrize(
    ("number", "family"),
    [*((n, None) for n in range(len(TERMS))), (0, "hurdle_lognormal"), (1, "hurdle_poisson")],
)
def test_aggregated_weighted_and_repeated_rows_agree(number, family):
    long, *shorts = (model(*form).fit("reml") for form in forms(number, family))
    expected = answers(long)
    for fit in shorts:
        assert_same_answers(answers(fit), expected)
        ours, theirs = (each.curve("x", n=5, scale="link") for each in (fit, long))
        for ask in (lambda c: c, lambda c: c.area(), lambda c: c.derivative()):
            assert_allclose(ask(ours).to_frame().sd, ask(theirs).to_frame().sd, rtol=0.01)
        label = fit.edf.index[-1]
        assert_allclose(*(f.term(label, n=3).to_frame().estimate for f in (fit, long)), atol=5e-3)
        assert_allclose(fit.anova().p_value, long.anova().p_value, atol=2e-3)
        # The likelihood of counts has a constant more, which no comparison of models sees.
        assert fit.bic + 2 * fit.loglik == pytest.approx(long.bic + 2 * long.loglik, abs=0.1)


@for_all_models
def test_names_codes_and_the_order_of_levels_change_nothing(recipe):
    case, fit, _ = fitted(recipe)
    names = {"x": "dose", "g": "arm"}
    formula = [re.sub(r"\b[xg]\b", lambda m: names[m[0]], text) for text in case.formula]
    data = case.data.rename(columns=names)
    data["arm"] = pd.Categorical(data["arm"].map({"a": 30, "b": 10, "c": 20}), [20, 30, 10])
    other = replace(case, formula=formula, data=data).fit()
    assert_same_answers(answers(other, "dose", "arm", 30), answers(fit))
    assert_allclose(other.anova().p_value, fit.anova().p_value, atol=5e-3)


@pytest.mark.parametrize("seed", range(12))
def test_a_duplicated_column_changes_nothing(seed):
    terms, copied = [
        ("s(x, by=g, k=5)", "g + s(x, by={g}, k=5)"),
        ("g * z + poly(x, 2)", "g + {g}:{z} + x + I({x}^2) + I(z^2)"),
        ("s(x, k=5) + s(z, k=4) + ti(x, z, k=3)", "s(x, k=5) + s({z}, k=4) + ti({x}, z, k=3)"),
        ("s(x, by=g, k=5, id=1) + (1 | id)", "{g} + s(x, by=g, k=5, id=1) + (1 | id)"),
    ][seed % 4]
    case = generate(seed, terms, ["gaussian", "poisson", "binomial"][seed % 3])
    data = case.data.assign(x2=case.data.x, z2=case.data.z, g2=case.data.g.str.upper())
    fits = [
        replace(case, formula=[case.formula[0].replace(terms, text)], data=data).fit()
        for text in (copied.format(x="x", z="z", g="g"), copied.format(x="x2", z="z2", g="g2"))
    ]
    assert_same_answers(*map(answers, fits))


@pytest.mark.parametrize(
    "recipe", [r for r in COVERING if "s(x" in r.terms and r.hazard == "plain"]
)
def test_a_transform_in_the_formula_is_the_same_as_its_column(recipe):
    case, fit, _ = fitted(recipe)
    text, inverse, forward = [
        ("log(v) / 6", lambda x: np.exp(6 * x), lambda v: np.log(v) / 6),
        ("v^0.1", lambda x: x**10, lambda v: v**0.1),
    ][recipe.seed % 2]
    formula = [re.sub(r"\bx\b", f"I({text})", line) for line in case.formula]
    other = replace(case, formula=formula, data=case.data.assign(v=inverse(case.data.x))).fit()
    assert_same_answers(
        answers(other, "v", back=forward, averaged=False), answers(fit, averaged=False)
    )
    ours, theirs = (f.curve(x, scale="link") for f, x in ((other, "v"), (fit, "x")))
    level = theirs.to_frame().estimate.median()
    ends = ["start", "end"]
    assert_allclose(forward(ours.regions(level)[ends]), theirs.regions(level)[ends], atol=5e-3)


@for_all_models
def test_features_do_not_depend_on_n(recipe):
    fit = at_estimates(fitted(recipe)[1], 20)
    by = ["g"] * reads(fit, "g")
    level = fit.curve("x", n=5).to_frame().estimate.median()

    def features(n):
        curve = fit.curve("x", by=by, n=n)
        found = [curve.peak(), curve.derivative().trough(), curve.crossing(level), curve.area()]
        tables = [each.to_frame() for each in found]
        return [*tables, curve.regions(level), curve.probability(level, window=(1.3, 1.6))]

    for n in (2, 317):
        for actual, expected in zip(features(n), features(100), strict=True):
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-6)


@for_all_models
def test_a_curve_is_the_prediction_at_the_rows_that_it_names(recipe):
    case, fit, kept = fitted(recipe)
    fit, shares = at_estimates(fit), np.ones(len(kept))
    if "weights" in case.options:
        shares = kept["w"].to_numpy()
    if "offset" in case.formula[0] and re.match("(zero.*)?(poisson|negative)", case.family):
        shares = shares * kept["exposure"].to_numpy()
    curve = fit.curve("x", n=3)
    text = " ".join(repr(curve).split())
    held = re.findall(r"(\w+) = ([\d.]+) \(its median\)", text)
    held += re.findall(r"Held: (y) = ([\d.]*\d)", text)  # A hazard's time.
    averaged = re.search(r"observed shares: ([\w, ]+)", text)
    columns = averaged[1].split(", ") if averaged else []
    rows = kept[columns].assign(exposure=1.0).assign(**{name: float(v) for name, v in held})
    for x, own in curve.to_frame().groupby("x")["estimate"]:
        each = fit.predict(rows.assign(x=x), random="population").to_frame()["estimate"]
        expected = np.average(each.to_numpy().reshape(len(rows), -1), 0, shares)
        # The notes give four digits.
        assert own.to_numpy() == pytest.approx(expected, rel=3e-3, abs=2e-3)
