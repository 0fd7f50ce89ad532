"""Case weights, binomial counts and repeated rows are three ways to write one model."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from properties.forms import binomial, forms, model
from properties.generated import TERMS, generate

import bgam
from bgam.frequencies import Frequencies
from bgam.latent.coordinates import Coordinates

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning", "error::RuntimeWarning")


def log_posterior(spec, beta, hyper):
    """Add the likelihood and the priors of the coefficients, up to a constant."""
    design = spec.design
    etas = {name: design.linear_predictor(name, beta) for name in design.predictors}
    total = spec.family.log_density(spec.response.rows, etas["mu"], spec.family_values(hyper, etas))
    total = total.sum() + Coordinates(spec).log_prior(beta).sum()
    taus = spec.taus(hyper)
    for term, where in zip(design.terms, design.slices, strict=True):
        effects = beta[where].reshape(-1, term.width)
        for penalty in term.penalties:
            total -= 0.5 * np.sum(effects @ penalty.matrix * effects) / taus[penalty.label] ** 2
    return total


def assert_same_model(short, long):
    for ours, theirs in zip(short.design.terms, long.design.terms, strict=True):
        expected = theirs.values(short.design.table)
        assert_allclose(ours.values(short.design.table), expected, atol=1e-6 * abs(expected).max())
        for a, b in zip(ours.penalties, theirs.penalties, strict=True):
            assert_allclose(a.matrix, b.matrix, atol=1e-6 * abs(b.matrix).max())
    assert short.describe_priors() == long.describe_priors()
    assert_allclose([p.start for p in short.parameters], [p.start for p in long.parameters])
    assert_allclose(Coordinates(short).centre, Coordinates(long).centre, atol=1e-7)


@pytest.mark.parametrize("number", range(len(TERMS)))
def test_every_form_is_one_model_and_one_fit(number):
    long, *shorts = (model(*form) for form in forms(number))
    expected = long.fit("reml")
    beta, hyper = expected.posterior.mean, expected.posterior.point
    # A vanishing SD would magnify the rounding in its penalty.
    inside = {key: max(value, 0.02) for key, value in hyper.items()}
    for short in shorts:
        assert_same_model(short.specification, long.specification)
        gaps = [
            log_posterior(short.specification, share * beta, inside)
            - log_posterior(long.specification, share * beta, inside)
            for share in (1.0, 0.9, 0.5)
        ]
        assert np.ptp(gaps) < 1e-5
        fit = short.fit("reml")
        assert_allclose(fit.edf, expected.edf, atol=2e-3)
        assert_allclose(fit.posterior.mean, beta, atol=1e-3 * abs(beta).max())
        for key, value in hyper.items():
            # An SD on its boundary is only known to be small, and a shape to be large.
            # Once one of the curves that sum to zero vanishes, the others' SDs trade off freely.
            if 0.02 < value < 50 and "s(g,x)" not in key:
                assert fit.posterior.point[key] == pytest.approx(value, rel=5e-3)


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + center(z) + I(z > median(z))",
        "I((x - mean(x)) / sd(x)) + poly(z, 3)",
        "ns(x, df=4) + bs(z, df=6, Boundary.knots=c(1.1, 1.9))",
        "s(x, m=c(2, 0), k=5) + s(z, id=1, k=5) + s(exposure, id=1, k=5)",
        "x + (1 + I(x + 2000) | id)",
        "s(x, id, bs='fs', k=4)",
    ],
)
@pytest.mark.parametrize("link", ["logit", "identity"])
def test_whatever_a_formula_learns_counts_observations(terms, link):
    data = forms(1)[1][1]
    data = data.assign(k=np.random.default_rng(0).binomial(data["n"], 0.3))
    long, *shorts = (
        model(formula, rows, {"family": "binomial", "link": link} | more).specification
        for formula, rows, more in binomial(f"y ~ {terms}", data)
    )
    for short in shorts:
        assert_same_model(short, long)


def test_nuts_gives_one_posterior():
    fits = [model(*form).fit(seed=1, cores=1, progressbar=False) for form in forms(0)]
    long, *shorts = (
        np.column_stack([fit.posterior.beta, *fit.posterior.hyper.values()]) for fit in fits
    )
    for short in shorts:
        # With 1,000 effective draws in each, two means differ by 0.045 SDs.
        assert (abs(short.mean(axis=0) - long.mean(axis=0)) < 0.18 * long.std(axis=0)).all()


def test_a_scaled_response_counts_its_copies():
    data = forms(1)[1][1]
    spec = bgam.Model("scale(z) ~ x", data, "student_t", weights="n").specification
    z = data["z"].repeat(data["n"])
    assert_allclose(spec.response.y, (data["z"] - z.mean()) / z.std())


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "gamma"])
def test_precision_weights_are_not_copies(family):
    data = generate(0, "s(x)", family).data
    plain, weighted = (
        bgam.Model("y ~ s(x) + scale(z)", data, family, weights=weights).specification.design
        for weights in (None, "w")
    )
    assert_allclose(np.hstack(weighted.training), np.hstack(plain.training), atol=1e-12)


def test_a_saved_prior_that_counted_rows_still_does():
    data = forms(1)[1][1]
    plain, weighted = (
        bgam.Model("month ~ x", data, "zero_inflated_poisson", weights=weights).specification
        for weights in (None, "n")
    )
    saved = replace(weighted, response=replace(weighted.response, counted=False))
    beta = np.array([1.0, 2.0])
    assert_allclose(Coordinates(saved).log_prior(beta), Coordinates(plain).log_prior(beta))


@pytest.mark.parametrize("seed", range(5))
def test_summaries_are_numpys_of_the_repeated_values(seed):
    rng = np.random.default_rng(seed)
    x, counts = rng.normal(size=12).round(1), rng.integers(1 + seed % 2, 6, 12)
    frequencies, long, levels = Frequencies(1.0 * counts), x.repeat(counts), np.linspace(0, 1, 41)
    assert_allclose(frequencies.quantiles(x, levels), np.quantile(long, levels), atol=1e-12)
    assert frequencies.sd(x) == pytest.approx(long.std(ddof=1))
    # Equal weights that are shares of the whole are no weights.
    shares = Frequencies(np.full(12, 1 / 12))
    assert_allclose(shares.quantiles(x, levels), np.quantile(x, levels), atol=1e-12)
    assert shares.sd(x) == pytest.approx(x.std(ddof=1))
