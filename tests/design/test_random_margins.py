"""A tensor product with a bs="re" margin is a random effect, and its fit is mgcv's.

tests/reference/random_margins.R simulated the data and made the values.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/random_margins.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
DATA["stage"] = pd.Categorical(DATA["stage"], ordered=True)
FORMULA = 'y ~ s(x) + ti(id, bs="re") + ti(id, x, bs=c("re", "cr"), k=c(14, 5))'
RANDOM = ["ti(id)", "ti(id,x)"]
TWO = {"x": [0.1, 0.1], "id": ["s01", "s02"]}


@pytest.fixture(scope="module", params=["reml", "nuts"])
def fit(request):
    options = {"draws": 500, "seed": 1, "cores": 1} if request.param == "nuts" else {}
    return bgam.Model(FORMULA, DATA).fit(request.param, progressbar=False, **options)


def terms(right, data=DATA):
    return bgam.Model(f"y ~ {right}", data).specification.design.terms[1:]


@pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["formula"])
def test_the_fit_is_mgcvs(case):
    fit = bgam.Model(case["formula"], DATA, case["family"], like="mgcv").fit("reml")
    predicted = fit.predict(DATA[:20], scale="link", random="fitted").to_frame()
    assert_allclose(predicted["estimate"], case["eta"], atol=2e-3)
    assert_allclose(predicted["sd"], case["se"], rtol=2e-3)
    assert fit.edf.sum() == pytest.approx(case["edf"], abs=0.02)
    assert fit.specification.design.terms[-1].kind == "random"


def test_labels_follow_the_call():
    (term,) = terms('te(C(id), x, site, bs=c("re", "cr", "re"), k=5)')
    assert (term.label, term.grouping.label, term.width) == ("te(C(id),x,site)", "id:site", 5)
    assert [p.label for p in term.penalties] == [
        f"{term.label}[{t}]" for t in ("C(id)", "x", "site")
    ]


def test_a_margin_without_a_variance_is_not_random():
    (term,) = terms('te(x, site, id, bs=c("cr", "re", "re"), fx=c(FALSE, TRUE, FALSE), k=5)')
    assert (term.grouping.label, term.width) == ("id", 15)


def test_a_measurement_is_not_taken_for_a_grouping():
    with pytest.raises(bgam.BgamError, match=r"Write C\(x\) for levels"):
        terms('te(x, id, bs="re")')


def test_typical_and_population_leave_the_subjects_out(fit):
    expected = fit.predict(TWO, exclude=RANDOM).to_frame()[["estimate", "sd"]]
    for random in ("typical", "population"):
        assert_allclose(fit.predict(TWO, random=random).to_frame()[["estimate", "sd"]], expected)
    assert fit.curve("x", at={"x": [0.1]}).to_frame()["sd"].item() == pytest.approx(expected.sd[0])


def test_new_subjects_vary_as_the_prior_says():
    fit = bgam.Model(FORMULA, DATA).fit("reml", smoothing_uncertainty=False)
    design, taus = fit.specification.design, fit.specification.taus(fit.posterior.point)
    variance = fit.predict(TWO, random="typical").to_frame()["sd"][0] ** 2
    for term in design.terms[2:]:
        (row,) = term.values(design.encode({"x": [0.1]}, ["x"]))
        precision = sum(p.matrix / taus[p.label] ** 2 for p in term.penalties)
        variance += row @ np.linalg.solve(precision, row)
    new = fit.predict({"x": [0.1], "id": ["other"]}, random="new").to_frame()
    assert new["sd"].item() == pytest.approx(np.sqrt(variance), rel=0.05)


def test_a_history_recovers_a_subjects_curve(fit):
    rows = DATA[DATA["id"] == "s03"]
    expected = fit.predict(rows, random="fitted").to_frame()
    twin = rows.assign(id="twin")
    forecast = fit.predict(twin, history=twin).to_frame()
    assert (abs(forecast["estimate"] - expected["estimate"]) < 0.5 * expected["sd"]).all()


def test_checks_figures_and_saving(fit, tmp_path):
    assert str(fit.summary()) and str(fit.check())
    assert np.isfinite(fit.loo(group="id").elpd)
    assert len(fit.plot().axes) >= 3
    fit.save(tmp_path / "fit.bgam")
    loaded = bgam.load(tmp_path / "fit.bgam")
    for random in ("fitted", "typical"):
        pd.testing.assert_frame_equal(
            *(f.predict(TWO, random=random).to_frame() for f in (fit, loaded))
        )


def test_prior_draws_have_the_precision_of_both_penalties():
    model = bgam.Model('y ~ te(x, id, bs=c("cr", "re"), tau=c(0.5, 2))', DATA)
    term = model.specification.design.terms[1]
    effects = model.prior_fit(seed=1).posterior.beta[:, 1:].reshape(-1, term.width)
    root = np.linalg.cholesky(sum(p.matrix / p.fixed**2 for p in term.penalties))
    assert_allclose(np.cov(effects @ root, rowvar=False), np.eye(term.width), atol=0.03)


def test_thousands_of_subjects():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.arange(18_000) % 3000, "x": rng.random(18_000)})
    data["y"] = rng.normal(0, 2, 3000)[data["id"]] * (data["x"] - 0.5) + rng.normal(0, 0.3, 18_000)
    fit = bgam.Model('y ~ ti(id, x, bs=c("re", "cr"), k=c(3000, 4))', data).fit("reml")
    assert fit.posterior.point["sigma"] == pytest.approx(0.3, rel=0.03)
