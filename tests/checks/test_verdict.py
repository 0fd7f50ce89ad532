"""check() on simulated data with and without faults."""

import numpy as np
import pytest
from checks.planted import FAULTS, ar1, frame, respond, sound, visits

import bgam
from bgam.correlation import ARMA, Exponential
from bgam.diagnostics.linearised import Linearised
from bgam.diagnostics.residuals import Fitted

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
NUTS = {"seed": 1, "progressbar": False, "draws": 400, "chains": 2}


def found(fit):
    return set(zip(*fit.check().findings[["kind", "term"]].to_numpy().T, strict=True))


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_are_found(fault):
    plant, kind = FAULTS[fault]
    fits = [plant(seed).fit("reml") for seed in range(6)] + [plant(2).fit(**NUTS)]
    for fit in fits:
        assert kind in set(fit.check().findings["kind"])


def test_well_specified_models_pass():
    assert sum(sound(seed).fit("reml").check().findings.empty for seed in range(20)) >= 18


def test_a_small_basis_is_named_and_the_advice_cures_it():
    rng = np.random.default_rng(0)
    data = frame(rng, 30, 10)
    data["y"] = np.sin(16 * np.pi * data.x) + data.z**2 + rng.normal(0, 0.3, 300)
    findings = bgam.Model("y ~ s(x, k=10) + s(z)", data).fit("reml").check().findings
    assert findings[["kind", "term"]].to_numpy().tolist() == [["basis_size", "s(x)"]]
    k = findings["message"][0].split("k=")[1].rstrip(".")
    assert not found(bgam.Model(f"y ~ s(x, k={k}) + s(z)", data).fit("reml"))
    assert ("nonlinearity", "x") in found(bgam.Model("y ~ x + s(z)", data).fit("reml"))


def test_random_effects_do_not_hide_a_small_basis_of_a_subjects_covariate():
    rng = np.random.default_rng(0)
    data, subject = frame(rng, 150, 6), np.repeat(np.arange(150), 6)
    data["id"], data["x"] = subject, rng.random(150)[subject]
    noise = rng.normal(0, 0.3, 150)[subject] + rng.normal(0, 0.3, 900)
    data["y"] = 2 * np.sin(12 * np.pi * data.x) + noise
    for k, small in ((10, True), (40, False)):
        fit = bgam.Model(f"y ~ s(x, k={k}) + (1 | id)", data).fit("reml")
        assert (("basis_size", "s(x)") in found(fit)) == small


def test_autocorrelation_is_not_taken_for_a_small_basis_and_its_structure_cures_it():
    data = visits(3, 30, 15, phi=0.7).sample(frac=1, random_state=0)
    formula = "y ~ s(t) + x + (1 | id)"
    fit = bgam.Model(formula, data).fit("reml")
    assert found(fit) == {("autocorrelation", "s(t)")}
    assert "ARMA(time='t', group='id')" in fit.check().findings["message"][0]
    assert not found(bgam.Model(formula, data, correlation=ARMA(time="t", group="id")).fit("reml"))


def test_a_structure_of_too_low_an_order_is_reported():
    rng = np.random.default_rng(1)
    data = frame(rng, 1, 400)
    data["y"] = data.x + ar1(rng, 2, 200, 0.7).reshape(2, -1).T.ravel()
    fit = bgam.Model("y ~ x", data, correlation=ARMA(time="t")).fit("reml")
    assert found(fit) == {("autocorrelation", "t")}


def test_zeros_spread_rows_and_separation():
    rng = np.random.default_rng(2)
    data = frame(rng, 40, 10)
    data["count"] = respond(rng, "zero_inflated_poisson", data.x.to_numpy() + 1)
    data["fan"] = 5 * data.x + rng.normal(0, 0.1 + data.x)
    data["typo"] = data.x + rng.normal(0, 0.2, 400) + 3 * (data.index == 17)
    data["event"] = rng.binomial(1, 0.5 * (data.g == "a"))

    def fit(formula, family="gaussian"):
        return bgam.Model(formula, data, family).fit("reml")

    assert ("excess_zeros", "count") in found(fit("count ~ s(x)", "poisson"))
    assert not found(fit("count ~ s(x)", "zero_inflated_poisson"))
    assert ("dispersion", "fan") in found(fit("fan ~ s(x)"))
    assert not found(fit(["fan ~ s(x)", "sigma ~ s(x)"]))
    assert "Row '17' " in fit("typo ~ s(x)").check().findings["message"].item()
    assert found(fit("event ~ g + s(x)", "binomial")) == {("separation", "g")}


@pytest.mark.parametrize(("sd", "expected"), [(0.1, {("prior_sensitivity", "x")}), (3.0, set())])
def test_only_a_prior_that_matters_is_reported(sd, expected):
    priors = {"x": bgam.Prior("Normal", mu=0, sigma=sd), "s(t)": bgam.Prior("HalfNormal", sigma=2)}
    model = bgam.Model("y ~ s(t, k=5) + x + (1 | id)", visits(0), priors=priors)
    assert {each for each in found(model.fit(**NUTS)) if each[0] != "convergence"} == expected


def test_prior_fits_and_gee():
    data = visits(0, subjects=40)
    assert not found(bgam.Model("y ~ s(t, k=5) + (1 | id)", data).prior_fit(seed=1))
    priors = {"Intercept": bgam.Prior("Normal", mu=50, sigma=1)}
    assert found(bgam.Model("y ~ 1", data, priors=priors).prior_fit(seed=1)) == {
        ("prior_predictive", "y")
    }
    assert not found(bgam.gee("y ~ s(t, k=5) + x", data, group="id"))
    data["y"] += np.sin(16 * np.pi * data.x)
    assert found(bgam.gee("y ~ s(t, k=5) + s(x, k=5)", data, group="id")) == {
        ("basis_size", "s(x)")
    }


def test_the_report_escapes_labels_and_survives_saving(tmp_path):
    data = visits(0)
    data["y"] += 5 * (data.id == 3)
    data["id"] = "<b>" + data.id.astype(str)
    fit = bgam.Model("y ~ s(t, k=5) + x + (1 | id)", data).fit("reml")
    verdict = fit.check()
    assert found(fit) == {("influence", "(1|id)")}
    assert "'<b>3'" in str(verdict)
    assert "&lt;b&gt;3" in verdict._repr_html_() and "<b>" not in verdict._repr_html_()
    fit.save(tmp_path / "fit.nc")
    assert bgam.load(tmp_path / "fit.nc").check().findings.equals(verdict.findings)


@pytest.mark.parametrize("errors", [None, ARMA(time="t", group="id"), Exponential(time="row")])
def test_the_working_model_has_the_fits_residuals_and_edf(errors):
    data = visits(1, phi=0.5).assign(row=np.arange(200))
    fit = bgam.Model("y ~ s(t, k=5) + x + (1 + x | id)", data, correlation=errors).fit("reml")
    model = Linearised(Fitted(fit.specification, fit.posterior))
    covariance = model.unexplained(np.eye(200))
    np.testing.assert_allclose(model.residuals, fit.residuals(), atol=1e-3)
    assert 200 - np.trace(covariance) == pytest.approx(fit.edf.sum(), abs=1e-2)
    assert model.freedom.sum() == pytest.approx(np.trace(covariance), abs=1)
    # The noise has that covariance in the directions that the model absorbs, too.
    directions = np.hstack([model.fixed[:, 2:], model.effects.toarray()[:, ::2]])
    expected = np.einsum("ij,ik,kj->j", directions, covariance, directions)
    kept = expected > 1e-6
    ratios = np.square(directions.T @ model.null_residuals).mean(axis=1)[kept] / expected[kept]
    assert ratios.mean() == pytest.approx(1, abs=4 * np.sqrt(2 / 200 / kept.sum()))


@pytest.mark.parametrize("seed", range(5))
def test_outcomes_that_are_all_but_certain_leave_no_pattern(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=1000)
    y = x + rng.normal(size=1000)
    limit, event = np.quantile(y, 0.99), 30 * (x + 1) > rng.logistic(size=1000)
    rows = {"x": x, "y": y.clip(limit), "s": np.where(y < limit, "left", "none"), "event": event}
    for model in (
        bgam.Model("censored(y, s) ~ x", rows),
        bgam.Model("event ~ x", rows, "binomial"),
    ):
        assert model.fit("reml").check().findings.empty
