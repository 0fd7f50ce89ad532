"""Crossed factors and maps in one sparse matrix, against the dense algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, sparse

import bgam
from bgam.design.terms.grouping import by_level
from bgam.latent import arrangement
from bgam.results.reports.tables import standard_errors
from bgam.solvers import choice
from bgam.solvers.pattern import Pattern

CROSSED = "y ~ s(x, k=6) + (1 | a) + (1 | b)"


def simulated(a, b, sd=0.7, family="gaussian", **more):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=len(a))
    eta = np.sin(6 * x) + sum(rng.normal(0, sd, g.max() + 1)[g] for g in (a, b, *more.values()))
    eta += "slope" in more and x * (
        rng.normal(size=a.max() + 1)[a] + rng.normal(size=b.max() + 1)[b]
    )
    y = rng.normal(eta) if family == "gaussian" else 1.0 * (eta > rng.logistic(size=len(a)))
    return pd.DataFrame({"y": y, "x": x, "a": a, "b": b, **more})


def designs():
    rng = np.random.default_rng(1)
    a, b, near = (rng.integers(count, size=1500) for count in (200, 140, 3))
    uneven = ((count * rng.random(1500) ** 3).astype(int) for count in (200, 140))
    return {
        "random": (CROSSED, simulated(a, b), {}),
        "unbalanced": (CROSSED, simulated(*uneven, sd=2.0), {}),
        "nested and crossed": (f"{CROSSED} + (1 | c)", simulated(a, b, c=a // 3), {}),
        "a chain": (CROSSED, simulated(a, a * 2 // 3 + near, sd=2.0), {}),
        "two rows a level": (CROSSED, simulated(a[:400], b[:400], sd=2.0), {}),
        "no effects": (CROSSED, simulated(a, b, sd=0.0), {}),
        "slopes": (
            "y ~ x + (1 + x | a) + (1 + x | b)",
            simulated(a // 3, b // 3, slope=0 * a),
            {},
        ),
        "binary": (CROSSED, simulated(a, b, family="binomial"), {"family": "binomial"}),
    }


DESIGNS = designs()


def fitted(monkeypatch, way, formula, data, method="reml", **options):
    monkeypatch.setattr(arrangement, "CROSSED", 10**9 if way == "dense" else 0)
    monkeypatch.setattr(choice, "AFFORDABLE", 0 if way == "iterative" else np.inf)
    fit = bgam.Model(formula, data, **options).fit(method)
    coupling = fit.posterior.covariance.coupling
    assert way == ("dense" if not coupling else "iterative" if coupling.probes else "direct")
    return fit


def assert_alike(fit, exact, estimates, errors):
    own, other = fit.posterior, exact.posterior
    sds = [standard_errors(each, slice(None))[0] for each in (own, other)]
    assert np.abs((own.mean - other.mean) / sds[1]).max() < estimates
    # An effect whose SD is estimated as zero has only rounding for an error.
    np.testing.assert_allclose(*sds, rtol=errors, atol=1e-3)
    for key, (sd, *_) in other.intervals.items():
        assert abs(own.point[key] - other.point[key]) < estimates * sd
        assert own.intervals[key][0] == pytest.approx(sd, rel=errors)
    assert own.criteria["score"] == pytest.approx(other.criteria["score"], abs=0.2)
    assert own.criteria["df"] == pytest.approx(other.criteria["df"], abs=1.0)


@pytest.mark.parametrize("name", DESIGNS)
def test_crossed_factors_are_fitted_as_by_the_dense_algebra(monkeypatch, name):
    formula, data, options = DESIGNS[name]
    exact = fitted(monkeypatch, "dense", formula, data, **options)
    assert_alike(fitted(monkeypatch, "direct", formula, data, **options), exact, 0.02, 0.02)
    assert_alike(fitted(monkeypatch, "iterative", formula, data, **options), exact, 0.05, 0.05)


@pytest.mark.parametrize(
    ("term", "family"), [("(1 + x || a)", "gaussian"), ('s(x, a, bs="fs", k=5)', "poisson")]
)
def test_an_sd_that_vanishes_does_not_widen_the_rest_of_its_term(monkeypatch, term, family):
    rng = np.random.default_rng(5)
    a, b, x = rng.integers(110, size=1200), rng.integers(70, size=1200), rng.uniform(size=1200)
    eta = np.sin(5 * x) + rng.normal(0, 0.4, 110)[a] + rng.normal(0, 0.3, 70)[b]
    y = rng.normal(eta), rng.poisson(np.exp(eta))
    data = pd.DataFrame({"y": y[family == "poisson"], "x": x, "a": a.astype(str), "b": b})
    formula = f"y ~ s(x, k=8) + {term} + (1 | b)"
    fit, exact = (fitted(monkeypatch, w, formula, data, family=family) for w in ("direct", "dense"))
    assert min(exact.posterior.point.values()) < 0.05
    assert fit.aic == pytest.approx(exact.aic, abs=3.0)
    found, wanted = (each.predict(scale="link").to_frame()["sd"] for each in (fit, exact))
    np.testing.assert_allclose(found, wanted, rtol=0.05)


def test_ml_holds_the_fixed_effects_still(monkeypatch):
    fits = (
        fitted(monkeypatch, way, *DESIGNS["random"][:2], "ml") for way in ("iterative", "dense")
    )
    assert_alike(*fits, 0.05, 0.05)


@pytest.mark.parametrize("way", ["direct", "iterative"])
def test_a_crossed_fit_answers_as_the_dense_one_does(monkeypatch, tmp_path, way):
    formula, data, _ = DESIGNS["unbalanced"]
    exact, fit, again = (fitted(monkeypatch, w, formula, data) for w in ("dense", way, way))
    np.testing.assert_array_equal(fit.posterior.mean, again.posterior.mean)
    new = data.assign(b=data["b"].to_numpy()[::-1])
    for rows in (new, new[:5]):
        found, wanted = (each.predict(rows).to_frame() for each in (fit, exact))
        np.testing.assert_allclose(found["sd"], wanted["sd"], rtol=0.04)
    found, wanted = (each.curve("x", random="fitted").to_frame() for each in (fit, exact))
    np.testing.assert_allclose(found["sd"], wanted["sd"], rtol=0.01)
    draws, wanted = fit.posterior.coefficients(slice(None)), exact.posterior.covariance
    scales = np.sqrt(wanted.block(slice(None)).diagonal())
    assert (
        np.abs((np.cov(draws.T) - wanted.block(slice(None))) / scales / scales[:, None]).max() < 0.1
    )
    np.testing.assert_allclose(fit.posterior.coefficients(np.array([300, 7])), draws[:, [300, 7]])
    fit.save(tmp_path / "fit.nc")
    for copy in (bgam.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        np.testing.assert_allclose(copy.posterior.coefficients(slice(None)), draws)


def test_a_weak_crossed_effect_is_tested_as_by_the_dense_algebra(monkeypatch):
    from bgam.results.reports.significance import Tests

    data = simulated(*DESIGNS["random"][1][["a", "b"]].to_numpy().T, sd=0.15)
    fits = (fitted(monkeypatch, way, CROSSED, data) for way in ("iterative", "dense"))
    found, wanted = (Tests(f.model.specification, f.posterior).smooths()[1:] for f in fits)
    assert wanted["p_value"].between(1e-5, 0.6).all()
    np.testing.assert_allclose(np.log(found["p_value"]), np.log(wanted["p_value"]), rtol=0.1)


@pytest.mark.parametrize("columns", [[[1, 0], [1, 1]], [[1, 0], [0, 1]]])
def test_checks_solve_for_the_crossed_slopes_of_a_factor(monkeypatch, columns):
    monkeypatch.setattr(choice, "FEW_CROSSED", 0)
    monkeypatch.setattr(choice, "AFFORDABLE", 0)
    rng = np.random.default_rng(0)
    values = rng.choice(np.array(columns, float), 600)
    design = sparse.hstack([by_level(values, rng.integers(k, size=600), k) for k in (40, 60)])
    matrix, right = (design.T @ design + sparse.eye_array(200)).tocsr(), rng.normal(size=200)
    found = choice.solver_of(matrix, [(40, 2), (60, 2)]).solve(right)
    np.testing.assert_allclose(found, np.linalg.solve(matrix.toarray(), right), atol=1e-8)


@pytest.mark.parametrize("affordable", [0, np.inf])
def test_an_inverse_within_constraints_is_that_of_linear_algebra(monkeypatch, affordable):
    monkeypatch.setattr(choice, "AFFORDABLE_FOR_MAPS", affordable)
    rng = np.random.default_rng(2)
    # Pairs of effects for 90 levels, and a map of two chains, of which one has no rows.
    levels, regions = rng.integers(90, size=500), 180 + rng.integers(50, size=500)
    design = np.zeros((500, 240))
    design[np.arange(500), [2 * levels, 2 * levels + 1, regions]] = rng.normal(size=(3, 500))
    steps = linalg.block_diag(np.eye(180), *(np.diff(np.eye(k), axis=0) for k in (50, 10)))
    matrix = design.T @ design + steps.T @ steps
    columns = np.vstack([np.zeros((180, 2)), linalg.orth(rng.uniform(size=(60, 2)))])
    pattern = Pattern([(90, 2), (60, 1)], [np.nonzero(matrix)])
    inverter = choice.Inverter(pattern, choice.Constraints(columns, np.array([183, 235])))
    inverse = inverter(matrix[pattern.rows, pattern.columns], 256)
    assert bool(inverse.probes) == (affordable == 0)

    kept = linalg.null_space(columns.T)
    wanted = kept @ np.linalg.inv(kept.T @ matrix @ kept) @ kept.T
    close = {"atol": 1e-10 if affordable else 5e-3}
    np.testing.assert_allclose(inverse.solve(np.eye(240)), wanted, **close)
    found = inverse.covariances(np.arange(len(pattern.keys)))
    np.testing.assert_allclose(found, wanted[pattern.rows, pattern.columns], **close)
    np.testing.assert_allclose(
        inverse.log_det, np.linalg.slogdet(kept.T @ matrix @ kept)[1], **close
    )
    rows = np.vstack([design, design + design[::-1]])
    found = inverse.variances(sparse.csr_array(rows))
    np.testing.assert_allclose(found, np.vecdot(rows @ wanted, rows), rtol=close["atol"] * 10)
    scales = np.sqrt(wanted.diagonal())
    assert np.abs((np.cov(inverse.draw(rng, 4000)) - wanted) / scales / scales[:, None]).max() < 0.1


def test_what_the_sparse_matrix_cannot_hold_is_dense_or_refused(monkeypatch):
    formula, data, _ = DESIGNS["random"]
    monkeypatch.setattr(arrangement, "CROSSED", 0)
    monkeypatch.setattr(bgam.limits, "DENSE_COEFFICIENTS", 100)
    assert bgam.Model(formula, data).fit("reml").posterior.covariance.coupling
    with pytest.raises(bgam.BgamError, match=r"limit is 100\. With more than one linear predictor"):
        bgam.Model([formula, "sigma ~ x"], data).fit("reml")
