"""A map that is kept sparse, against the same map as dense columns."""

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam.design.smooths import field
from bgam.engines.nuts import edf
from bgam.posterior import SampledPosterior
from bgam.results.reports import significance
from bgam.solvers.choice import Inverter

SIDE, REGIONS = 10, 100
NEIGHBOURS = {
    k: [m for m in range(REGIONS) if abs(m // SIDE - k // SIDE) + abs(m % SIDE - k % SIDE) == 1]
    for k in range(REGIONS)
}
# Two large islands, one of a single region, and one without data.
ISLANDS = {
    k: [m for m in own if (m < 40) == (k < 40) and 7 not in (k, m)] for k, own in NEIGHBOURS.items()
} | {200: [201], 201: [200]}
MAP = 'y ~ x + s(region, bs="mrf")'


def simulated(size=0.5, noise=0.0, rows=1, family="poisson"):
    rng, region = np.random.default_rng(3), np.tile(np.arange(REGIONS), rows)
    x = rng.normal(size=len(region)) + region / 30
    eta = 2.5 + 0.1 * x + size * np.sin(region // SIDE / 1.5) * np.cos(region % SIDE / 2)
    eta += rng.normal(0, noise, REGIONS)[region]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta, 0.3)
    return pd.DataFrame({"y": y, "x": x, "region": region})


def both(monkeypatch, formula, data, family="poisson", neighbours=NEIGHBOURS):
    models = []
    for many in (0, REGIONS * 2):
        monkeypatch.setattr(field, "MANY_REGIONS", many)
        models.append(bgam.Model(formula, data, family, knots={"region": neighbours}))
    assert [bool(m._specification.design.terms[2].field) for m in models] == [True, False]
    return models


CASES = {
    "counts": (MAP, simulated(), "poisson", NEIGHBOURS, "reml"),
    "islands": (MAP, simulated().drop([20, 55]), "poisson", ISLANDS, "ml"),
    "a held tau": (MAP.replace(")", ", tau=0.2)"), simulated(), "poisson", NEIGHBOURS, "reml"),
    "region effects": (
        f"{MAP} + (1 | region)",
        simulated(noise=0.3, rows=3, family="gaussian"),
        "gaussian",
        NEIGHBOURS,
        "reml",
    ),
    "GCV": (MAP, simulated(), "poisson", NEIGHBOURS, "gcv"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_the_same_model(monkeypatch, name):
    *arguments, method = CASES[name]
    fit, dense = (model.fit(method) for model in both(monkeypatch, *arguments))
    assert fit.posterior.point == pytest.approx(dense.posterior.point, rel=2e-3)
    assert fit.posterior.criteria["score"] == pytest.approx(dense.posterior.criteria["score"])
    np.testing.assert_allclose(fit.edf, dense.edf, atol=0.05)
    new = pd.DataFrame({"region": list(arguments[-1]), "x": 1.0})
    for ask in (lambda f: f.predict(new, random="typical"), lambda f: f.term("s(region)")):
        found, wanted = (ask(each).to_frame() for each in (fit, dense))
        assert (abs(found["estimate"] - wanted["estimate"]) < 0.01 * wanted["sd"]).all()
        np.testing.assert_allclose(found["sd"], wanted["sd"], rtol=0.05)


def test_a_map_that_may_be_flat_is_widened_and_tested_as_a_dense_one_is(monkeypatch):
    fits = [model.fit("reml") for model in both(monkeypatch, MAP, simulated(size=0.06))]
    found, wanted = (fit.term("s(region)").to_frame()["sd"] for fit in fits)
    assert found.mean() == pytest.approx(wanted.mean(), rel=0.1)
    found, wanted = (fit.coefficients["sd"]["x"] for fit in fits)
    assert found == pytest.approx(wanted, rel=0.05)
    tests = (significance.Tests(fit.specification, fit.posterior) for fit in fits)
    found, wanted = (each.smooths()["p_value"].iloc[0] for each in tests)
    assert 0.01 < wanted < 0.9 and found == pytest.approx(wanted, abs=0.08)


def test_what_a_map_smooths_away_is_no_evidence_of_region_effects(monkeypatch):
    rng, region = np.random.default_rng(1), np.tile(np.arange(REGIONS), 2)
    penalty = np.diag([float(len(own)) for own in NEIGHBOURS.values()])
    for k, own in NEIGHBOURS.items():
        penalty[k, own] = -1
    p_values = []
    for effects in rng.multivariate_normal(np.zeros(REGIONS), np.linalg.inv(penalty + 1), 8):
        data = simulated(rows=2).assign(y=rng.normal(effects[region], 0.4))
        fits = (m.fit("reml") for m in both(monkeypatch, f"{MAP} + (1 | region)", data, "gaussian"))
        tests = (significance.Tests(fit.specification, fit.posterior).smooths() for fit in fits)
        p_values.append([each["p_value"]["(1|region)"] for each in tests])
    np.testing.assert_allclose(*np.transpose(p_values), atol=0.03)
    assert np.median(p_values) > 0.2


def test_the_edf_of_draws_is_that_of_an_inverse_for_each_from_only_a_few(monkeypatch):
    formula, data = f"{MAP} + (1 | region)", simulated(0.2, 0.15, family="gaussian", rows=2)
    fit, built = both(monkeypatch, formula, data, "gaussian")[0].fit("reml"), []
    rng, keys = np.random.default_rng(0), fit.posterior.point
    # The map's SD and that of the regions' own effects trade off.
    errors = rng.normal(size=(3, 100)) * 0.05 + np.outer([0.6, -0.3, 0], rng.normal(size=100))
    hyper = dict(zip(keys, 0.2 * np.exp(errors), strict=True))
    beta = fit.posterior.coefficients(slice(None))[:100]
    draws = SampledPosterior(method="nuts", chains=1, beta=beta, hyper=hyper)
    invert = Inverter.__call__
    monkeypatch.setattr(Inverter, "__call__", lambda *given: built.append(1) or invert(*given))
    found = edf.edf_draws(fit.specification, draws).mean(axis=0)
    assert len(built) == edf.INVERSES
    monkeypatch.setattr(edf, "INVERSES", 100)
    np.testing.assert_allclose(found, edf.edf_draws(fit.specification, draws).mean(0), rtol=0.03)


def test_it_is_saved_checked_and_drawn_within_its_constraint(monkeypatch, tmp_path):
    model, dense = both(monkeypatch, MAP, simulated(), neighbours=ISLANDS)
    fit = model.fit("reml")
    fit.save(tmp_path / "map.nc")
    loaded = bgam.load(tmp_path / "map.nc")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.predict().to_frame(), fit.predict().to_frame())
    other = dense.fit("reml")
    assert str(fit.check()).splitlines()[:1] == str(other.check()).splitlines()[:1]
    sizes = (each.summary()["Smooths and random effects"]["size"] for each in (fit, other))
    pd.testing.assert_series_equal(*sizes)
    design = fit.specification.design
    for each in (fit, model.prior_fit(seed=1, draws=20)):
        effects = design.training[2] @ each.posterior.coefficients(design.slices[2])[:50].T
        assert (np.abs(effects.mean(axis=0)) < 1e-5 * effects.std(axis=0)).all()


def test_what_needs_a_large_map_as_columns_is_refused(monkeypatch):
    monkeypatch.setattr(field, "MANY_REGIONS", 0)
    monkeypatch.setattr(bgam.limits, "BASIS_SIZE", 50)
    data, knots = simulated(family="gaussian"), {"region": NEIGHBOURS}
    model = bgam.Model(MAP, data, knots=knots)
    assert model.fit("reml").posterior.covariance.coupling
    with pytest.raises(bgam.BgamError, match=r"100 regions.*limit is 50"):
        model.fit("gcv")
    with pytest.raises(bgam.BgamError, match=r"100 regions.*one linear predictor"):
        bgam.Model([MAP, "sigma ~ x"], data, knots=knots)
