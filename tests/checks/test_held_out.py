"""Left-out densities against dense algebra and plain Monte Carlo, and PSIS against ArviZ."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from results.fitted_examples import panel
from scipy import special, stats

import bgam
from bgam.comparison.held_out import HeldOut
from bgam.comparison.psis import leave_out
from bgam.comparison.units import read_units
from bgam.design.term_priors import prior_of
from bgam.posterior import SampledPosterior
from bgam.results.estimates.linear_forms import linear_predictors

AR1 = bgam.correlation.ARMA(time="visit", group="id")
VISITS = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))


def uneven():
    """Return the simulated panel, shuffled, with subjects of different sizes."""
    data = panel().assign(site=lambda d: d.id // 4, row=lambda d: np.arange(len(d)))
    return data.sample(frac=0.8, random_state=1)


def three_draws(model, **fixed):
    """Make up draws near the starting values, in which the random effects are zero."""
    spec, rng = model.specification, np.random.default_rng(3)
    beta = rng.normal(0.3, 0.1, (3, spec.design.size))
    for term, where in zip(spec.design.terms, spec.design.slices, strict=True):
        beta[:, where] *= term.grouping is None
    hyper = {}
    for p in spec.parameters:
        start = p.unconstrain(fixed.get(p.name, p.start))
        hyper[p.key] = np.asarray(p.constrain(start + rng.normal(0, 0.2, 3)))
    latent = np.zeros((3, len(spec.response.y))) if spec.latent else None
    return spec, SampledPosterior(method="nuts", chains=1, beta=beta, hyper=hyper, latent=latent)


def held_out(spec, posterior, group):
    units = read_units(spec, group)
    held = HeldOut(spec, units)
    return held.density(held.draws(posterior), np.arange(len(units)))


def test_smoothing_is_arviz_s():
    rng = np.random.default_rng(0)
    density = -np.square(rng.standard_t(6, (1000, 40)) * np.linspace(0.05, 1.2, 40)) / 2
    elpd, k, fitted = leave_out(density, 0.7)
    weights, expected_k = array_stats.psislw(density, r_eff=0.7, axis=0)
    assert expected_k.min() < 0.7 < expected_k.max()
    np.testing.assert_allclose(k, expected_k, atol=1e-9)
    np.testing.assert_allclose(elpd, special.logsumexp(weights + density.T, axis=1), atol=1e-9)
    np.testing.assert_allclose(fitted, np.log(np.exp(density).mean(axis=0)))


def test_a_certain_row_is_harmless_and_an_impossible_one_is_flagged():
    density = np.zeros((100, 2))
    density[0, 1] = -np.inf
    elpd, k, _ = leave_out(density)
    assert list(k) == [0, np.inf] and elpd == pytest.approx([0, -np.inf])


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_sites_with_nested_effects_and_correlated_errors(family):
    data = uneven()
    formula = "positive ~ s(z, k=4) + (1 + x | id) + (1 | site)"
    model = bgam.Model(formula, data, family, weights="exposure", correlation=AR1)
    spec, posterior = three_draws(model, phi=0.6, partial_corr=0.5)
    found = held_out(spec, posterior, "site")
    eta = linear_predictors(spec, posterior, slice(None))["mu"]
    y = np.log(data.positive) if family == "lognormal" else data.positive
    for draw in range(3):
        hyper = {key: values[draw] for key, values in posterior.hyper.items()}
        root = prior_of(spec.design.terms[2]).root(hyper)
        phi = spec.report(hyper)["phi"][1].item()
        for site, rows in data.groupby("site").indices.items():
            part = data.iloc[rows]
            z = np.column_stack([np.ones(len(part)), part.x]) @ root
            sd = hyper["sigma"] / np.sqrt(part.exposure.to_numpy())
            errors = np.outer(sd, sd) * phi ** VISITS[np.ix_(part.visit, part.visit)]
            covariance = np.equal.outer(*[part.id.to_numpy()] * 2) * (z @ z.T + errors)
            covariance += hyper["tau[(1|site)]"] ** 2
            expected = stats.multivariate_normal.logpdf(y.iloc[rows], eta[draw, rows], covariance)
            expected -= y.iloc[rows].sum() if family == "lognormal" else 0
            assert found[draw, site] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("formula", "family", "correlation", "tolerance"),
    [
        ("count ~ z + (1 | id)", "poisson", None, 0.03),
        ("cbind(hits, misses) ~ z + (1 + z | id)", "binomial", None, 0.03),
        ("grade ~ z + (1 | id)", "ordinal", None, 0.03),
        ("zeros ~ z + (1 | id)", "zero_inflated_poisson", None, 0.05),
        ("y ~ z + (1 | id)", "student_t", None, 0.03),
        (["y ~ z + (1 | id)", "sigma ~ (1 | id)"], "gaussian", None, 0.05),
        ("grade ~ z + s(x, id, bs='fs', k=4)", "ordinal", None, 0.1),
        ("cbind(hits, misses) ~ z + (1 | id)", "binomial", AR1, 0.1),
    ],
)
def test_subjects_against_plain_monte_carlo(formula, family, correlation, tolerance):
    data = uneven().query("visit < 4 and count < 12 and id < 8")
    spec, posterior = three_draws(bgam.Model(formula, data, family, correlation=correlation))
    found = held_out(spec, posterior, "id")[0]
    rng, size = np.random.default_rng(1), 200_000
    hyper = {key: values[0] for key, values in posterior.hyper.items()}
    for unit, rows in enumerate(data.groupby("id").indices.values()):
        etas = linear_predictors(spec, posterior, rows, slice(1))
        for term, values in zip(spec.design.terms, spec.design.training, strict=True):
            if term.grouping is not None:
                effects = rng.standard_normal((size, term.width)) @ prior_of(term).root(hyper).T
                etas[term.predictor] = etas[term.predictor] + effects @ values[rows].T
        if correlation:
            visits = data.visit.iloc[rows]
            r = spec.report(hyper)["phi"][1].item() ** VISITS[np.ix_(visits, visits)]
            etas["mu"] += hyper["latent_sd"] * rng.multivariate_normal(0 * visits, r, size)
        extras = spec.family_values(hyper, etas)
        density = spec.family.log_density(spec.response.take(rows).rows, etas["mu"], extras)
        expected = special.logsumexp(density.sum(axis=1)) - np.log(size)
        assert found[unit] == pytest.approx(expected, abs=tolerance)


def test_a_row_level_effect_is_integrated_out_even_for_large_counts():
    data = uneven().head(30).assign(count=lambda d: 40 * d["count"])
    spec, posterior = three_draws(bgam.Model("count ~ z + (1 | row)", data, "poisson"), tau=2.0)
    eta = linear_predictors(spec, posterior, slice(None))["mu"][0]
    u = np.linspace(-20, 12, 40_001)[:, None]
    joint = stats.poisson.logpmf(data["count"], np.exp(eta + u))
    joint += stats.norm.logpdf(u, scale=posterior.hyper["tau[(1|row)]"][0])
    expected = special.logsumexp(joint, axis=0) + np.log(u[1] - u[0])
    np.testing.assert_allclose(held_out(spec, posterior, None)[0], expected, atol=2e-3)
