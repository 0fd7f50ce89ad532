"""What the floor of the tumour data does to the control curve, with and without censoring."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bgam

DAYS = [0, 2, 5, 7, 10]
FLOOR = 0.0001


def fit(response, data, method="reml", smooth="s(Day, by=Group, k=5)", **options):
    return bgam.Model(f"{response} ~ Group + {smooth}", data).fit(method, **options)


def control(fit):
    return fit.curve("Day", at={"Day": DAYS, "Group": "Control"}).to_frame()


@pytest.fixture(scope="module")
def published():
    data = bgam.datasets.load("tumour_oxygen")
    return data.assign(status=np.where(data["StO2"] <= FLOOR, "left", "none"))


@pytest.mark.parametrize("method", ["reml", "nuts"])
def test_ignoring_the_floor_lifts_the_late_control_curve_and_shrinks_sigma(published, method):
    assert (published["status"] == "left").sum() == 23
    plain, censored = (
        fit(response, published, method, seed=1, progressbar=False)
        for response in ("StO2", "censored(StO2, status)")
    )
    lift = (control(plain) - control(censored))["estimate"]
    assert abs(lift[1]) < 1  # No control value is on the floor on day 2.
    assert (lift[2:] > 1).all() and lift[3] > 5
    assert plain.hyperparameters.loc["sigma", "upper"] < 10
    assert censored.hyperparameters.loc["sigma", "estimate"] == pytest.approx(10, abs=0.5)


def test_an_unpenalised_censored_fit_is_the_tobit_estimate(published):
    cell = published.groupby(["Group", "Day"]).ngroup().to_numpy()
    y, left = published["StO2"].to_numpy(), published["status"].eq("left").to_numpy()

    def loss(theta):
        law = stats.norm(theta[cell], np.exp(theta[-1]))
        return -np.where(left, law.logcdf(y), law.logpdf(y)).sum()

    tobit = optimize.minimize(loss, np.append(np.bincount(cell, y) / 10, 2)).x
    ours = fit("censored(StO2, status)", published, "ml", "s(Day, by=Group, k=5, fx=TRUE)")
    assert_allclose(control(ours)["estimate"], tobit[:5], atol=0.01)
    assert ours.curve("Day").label.startswith("mean StO2")


def test_censoring_removes_the_bias_in_a_large_study():
    data = bgam.datasets.simulate_tumour(1, subjects=1000, floor=FLOOR)
    truth = np.array([4, 27, 3, 2, 0.5])
    floored = truth * stats.norm.cdf(truth / 10) + 10 * stats.norm.pdf(truth / 10)
    for response, target in (("StO2", floored), ("censored(StO2, status)", truth)):
        curve = control(fit(response, data))
        assert (np.abs(curve["estimate"] - target) < 3.5 * curve["sd"]).all()
    assert (floored - truth)[-1] > 7 * curve["sd"].max()
