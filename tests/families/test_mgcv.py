"""Each family at mgcv's fitted values, with prior weights. See tests/reference/families.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from families.cases import Case, raw
from numpy.testing import assert_allclose

from bgam.families import get_family

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "families.json").read_text())
X = np.column_stack([np.ones(60), REFERENCE["x"], REFERENCE["z"]])


def at_mgcvs_fit(name):
    fit = REFERENCE["cases"][name]
    family = get_family(name.removeprefix("censored_"), "cloglog" if name == "binomial" else None)
    family, response = family.prepare(raw(fit["y"], status=fit["status"], weights=fit["weights"]))
    p = dict(fit["extras"] or {})
    if name == "tweedie":
        unit = np.average(response.y, weights=response.weights)
        p["relative_phi"] = p.pop("phi") * unit ** (p["power"] - 2)
    if name == "ordinal":
        p = dict(zip(["gap[2]", "gap[3]"], np.diff(p["cutpoints"]), strict=True))
    return Case(family, response, np.ravel(fit["eta"]), p, None), fit


@pytest.mark.parametrize("name", REFERENCE["cases"])
def test_deviance_and_restricted_likelihood(name):
    c, fit = at_mgcvs_fit(name)
    deviance = c.family.deviance(c.rows, c.eta, c.p)
    assert_allclose(deviance.sum(), fit["deviance"], rtol=1e-8)
    if name != "beta":  # With weights, mgcv's beta residuals do not match its deviance row by row.
        assert_allclose(deviance, np.square(fit["residuals"]), atol=1e-7)
    density, _, curvature = c.derivatives(["eta", "eta"])
    volume = np.linalg.slogdet(-(X.T * curvature) @ X / (2 * np.pi))[1]
    assert_allclose(0.5 * volume - density.sum(), fit["reml"], rtol=1e-8)


@pytest.mark.parametrize(
    "name", ["gaussian", "poisson", "binomial", "negative_binomial", "beta", "student_t", "tweedie"]
)
def test_information_gives_the_standard_errors(name):
    c, fit = at_mgcvs_fit(name)
    # mgcv's standard errors for scat() leave the weights out.
    rows = c.rows._replace(weights=1.0) if name == "student_t" else c.rows
    information = c.family.information(rows, c.eta, c.p)
    assert_allclose(np.sqrt(np.diag(np.linalg.inv(X.T * information @ X))), fit["se"], rtol=1e-5)


def test_tweedie_reports_phi_in_the_responses_units():
    c, fit = at_mgcvs_fit("tweedie")
    assert_allclose(c.family.report(c.p)["phi"][1], fit["extras"]["phi"])


@pytest.mark.parametrize("name", REFERENCE["varying"])
def test_a_scale_that_varies_by_row_enters_the_deviance(name):
    fit = REFERENCE["varying"][name]
    family, response = get_family(name).prepare(raw(fit["y"]))
    eta = np.array(fit["eta"])[:, 0]
    p = {key: np.array(values) for key, values in fit["extras"].items()}
    deviance = family.deviance(response.rows, eta, p)
    assert_allclose(deviance, np.square(fit["residuals"]), atol=1e-7)
    assert_allclose(family.log_density(response.rows, eta, p).sum(), fit["loglik"])
