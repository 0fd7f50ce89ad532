"""Predictions, differences, slopes and regions of two published analyses, as mgcv gives them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bgam

GRID = np.linspace(95, 1000, 500)


@pytest.fixture(scope="module")
def tumour():
    data = bgam.datasets.load("tumour_oxygen")
    model = bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data, like="mgcv")
    return model.fit("reml", smoothing_uncertainty=True)


@pytest.fixture(scope="module")
def co2():
    formula = "uptake ~ treatment * type + s(plant, bs='re') + s(conc, by=treatment, k=7)"
    model = bgam.Model(formula, bgam.datasets.load("co2"), "gamma", like="mgcv")
    return model.fit("reml")


def test_tumour_difference(tumour):
    gap = tumour.curve("Day", by="Group", at={"Day": [0, 2, 5, 7, 10]}).difference("Group")
    table = gap.to_frame()
    assert list(table) == ["Day", "Group", "estimate", "sd", "lower", "upper"]
    assert set(table.Group) == {"Treatment"}
    assert_allclose(table.estimate, [-5.43, -25.29, 42.30, 38.29, 46.10], atol=0.005)
    assert_allclose(table.sd, 3.57, atol=0.05)


def test_tumour_band_and_regions(tumour):
    gap = tumour.curve("Day", by="Group").difference("Group")
    band = gap.to_frame(band="simultaneous")
    # The critical value is simulated, with a Monte Carlo SE of 0.02. It is 2.77 for a known scale.
    critical = stats.t.isf(stats.norm.sf(2.77), 100 - tumour.edf.sum())
    assert_allclose((band.upper - band.estimate) / band.sd, critical, atol=0.05)
    regions = gap.regions()
    assert list(regions) == ["Group", "start", "end", "sign", "borderline"]
    assert list(regions.sign) == [-1, 1]
    # To a tenth of a day, the last days inside are 0.2 and 2.8, and 3.6 on.
    assert 0.1 < regions.start[0] <= 0.2 and 2.8 <= regions.end[0] < 2.9
    assert 3.5 < regions.start[1] <= 3.6 and regions.end[1] == 10


def test_co2_prediction(co2):
    row = {"plant": ["Qn1"], "treatment": ["nonchilled"], "type": ["Mississippi"], "conc": [278]}
    assert_allclose(co2.predict(pd.DataFrame(row)).to_frame().estimate, 27.56059, atol=5e-5)
    assert co2.design_matrix().shape == (84, 28)


def test_co2_differences(co2):
    by = ["treatment", "type"]
    own = co2.curve("conc", by=by, at={"conc": GRID, "plant": "Qn1"}, random="fitted")
    gap = own.difference("treatment")
    mean = gap.average("conc").to_frame()
    assert list(mean.type) == ["Quebec", "Mississippi"]
    assert_allclose(mean.estimate, [-4.76, -10.71], atol=0.005)
    # The published errors are by the delta method; these are from draws, which are Student's.
    assert_allclose(mean.sd, stats.t.std(84 - co2.edf.sum(), scale=[3.04, 2.20]), rtol=0.03)
    ends = gap.to_frame().query("conc in (95, 1000)")
    assert_allclose(ends.estimate, [0.413, -4.435, -3.114, -11.428], atol=5e-4)
    typical = co2.curve("conc", by=by, at={"conc": GRID}, random="typical")
    mean = typical.average("conc").difference("treatment").to_frame()
    assert_allclose(mean.estimate, [-4.96, -11.17], atol=0.005)


def test_co2_slopes(co2):
    slope = co2.curve("conc", by="treatment", scale="link").derivative()
    assert_allclose(slope.to_frame().query("conc == 95").estimate, [0.00809, 0.00647], atol=5e-6)
    rising = slope.regions(band="pointwise").groupby("treatment", sort=False).first()
    assert list(rising.start) == [95, 95]
    # The published positions are points of GRID, so the true ones lie within a step of them.
    step = GRID[1] - GRID[0]
    assert_allclose(rising.end["nonchilled"], 285, atol=step)
    slope = co2.curve("conc", by="treatment", at={"conc": GRID}, random="typical").derivative()
    steepest = GRID[slope.to_frame().estimate.to_numpy().reshape(2, -1).argmax(axis=1)]
    assert list(steepest.round()) == [157, 151]
    assert_allclose(slope.peak().to_frame().estimate, steepest, atol=step / 2)
