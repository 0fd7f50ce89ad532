"""The measures against closed forms, and against scoring by hand."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline

import bgam

QUIET = {"method": "reml", "workers": 1, "progressbar": False}
DAYS, GAP = [0, 2, 5, 7, 10], np.array([3, -23, 47, 43, 55.5])


def two_samples(seed, effect=0.0, n=30):
    arm = np.repeat([0, 1], n)
    return pd.DataFrame({"arm": np.array(["a", "b"])[arm], "y": seed.normal(effect * arm)})


def tumour_model(data):
    return bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data)


def gap(fit):
    return fit.curve("Day", by="Group").difference("Group")


def test_two_samples_match_normal_theory():
    result = bgam.study(
        two_samples,
        lambda data: bgam.Model("y ~ arm", data),
        lambda fit: fit.curve("arm").difference("arm"),
        truth=lambda rows, effect: effect,
        grid={"effect": [0, 0.4]},
        replicates=200,
        prob=0.8,
        **QUIET,
    )
    null, real = (row for _, row in result.table.iterrows())
    se, z = np.sqrt(2 / 30), stats.norm.ppf(0.9)
    covered = 1 - 2 * stats.t.sf(z, 58)
    for row, name, expected in [
        (null, "false_positive", 1 - covered),
        (real, "power", stats.nct.sf(z, 58, 0.4 / se)),
        (real, "pointwise_coverage", covered),
        (real, "bias", 0),
        (real, "rmse", se),
        (real, "width", 2 * z * se * stats.chi.mean(58) / np.sqrt(58)),
    ]:
        assert abs(row[name] - expected) < 3.5 * row[f"{name}_mcse"], name
    assert np.isnan(null["power"])
    assert real["power_mcse"] == pytest.approx(np.sqrt(real["power"] * (1 - real["power"]) / 199))
    assert real["rmse_mcse"] == pytest.approx(se / np.sqrt(400), rel=0.25)


def test_a_replicate_is_scored_as_by_hand():
    data = bgam.datasets.simulate_tumour(3)
    result = bgam.study(
        lambda seed: data,
        tumour_model,
        gap,
        truth="truth",
        threshold=10,
        side="above",
        replicates=1,
        **QUIET,
    ).table.iloc[0]
    spline = CubicSpline(DAYS, GAP, bc_type="natural")
    estimate = gap(tumour_model(data).fit("reml"))
    frame, wide = estimate.to_frame(), estimate.to_frame(band="simultaneous")
    true = spline(frame["Day"])
    assert result["bias"] == pytest.approx(np.mean(frame["estimate"] - true))
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((frame["estimate"] - true) ** 2)))
    assert result["pointwise_coverage"] == np.mean((frame.lower < true) & (true < frame.upper))
    assert result["width"] == pytest.approx(np.mean(wide.upper - wide.lower), rel=0.03)
    start = estimate.regions(10).query("sign > 0")["start"].min()
    onset = start - spline.solve(10, extrapolate=False).min()
    assert result["onset_error"] == pytest.approx(onset, abs=0.02)
    assert (result["power"], result["false_positive"]) == (1, 0)


def test_a_finding_on_the_wrong_side_is_false_and_not_power():
    row = bgam.study(
        lambda seed: two_samples(seed, effect=-3),
        lambda data: bgam.Model("y ~ arm", data),
        lambda fit: fit.curve("arm").difference("arm"),
        truth=1,
        replicates=2,
        **QUIET,
    ).table.iloc[0]
    assert (row["power"], row["false_positive"], row["simultaneous_coverage"]) == (0, 1, 0)


@pytest.mark.parametrize("order", [1, "area", "crossing"])
def test_a_column_of_means_answers_derived_questions(order):
    spline = CubicSpline(DAYS, GAP, bc_type="natural")
    question, truth = {
        1: (lambda fit: gap(fit).derivative(), lambda rows: spline(rows["Day"], 1)),
        "area": (lambda fit: gap(fit).area(), spline.integrate(0, 10)),
        "crossing": (lambda fit: gap(fit).crossing(20), spline.solve(20, extrapolate=False)),
    }[order]
    column, function = (
        bgam.study(
            bgam.datasets.simulate_tumour, tumour_model, question, truth=t, replicates=2, **QUIET
        ).replicates
        for t in ("truth", truth)
    )
    np.testing.assert_allclose(column["rmse"], function["rmse"], rtol=0.01, atol=0.02)


def test_a_column_of_population_means_suits_a_glmm_with_missing_rows():
    def make(seed):
        data = bgam.datasets.simulate_count_visits(seed, subjects=20, subject_sd=0.7)
        return data.assign(y=data["y"].mask(data.index % 7 == 0)).set_axis([0] * len(data))

    column, values = (
        bgam.study(
            make,
            lambda data: bgam.Model("y ~ factor(visit) + (1 | id)", data, "poisson"),
            lambda fit: fit.curve("visit"),
            truth=truth,
            replicates=2,
            **QUIET,
        ).table
        for truth in ("truth", np.exp(0.694 + 0.7**2 / 2 + np.array([0, -0.2, -0.3, -0.4])))
    )
    pd.testing.assert_frame_equal(column, values)


def test_a_truth_that_the_basis_lacks_is_refused():
    with pytest.raises(bgam.BgamError, match="cannot reproduce the means"):
        bgam.study(
            bgam.datasets.simulate_tumour,
            lambda data: bgam.Model("StO2 ~ Group * Day", data),
            gap,
            truth="truth",
            replicates=2,
            **QUIET,
        )


def test_each_curve_has_a_row_and_a_line():
    result = bgam.study(
        bgam.datasets.simulate_tumour,
        tumour_model,
        lambda fit: fit.curve("Day", by="Group", n=11),
        truth="truth",
        grid={"subjects": [4, 40]},
        replicates=4,
        **QUIET,
    )
    table = result.table
    assert list(table["Group"]) == ["Control", "Treatment"] * 2
    assert "power" not in table
    assert (table["width"][:2].to_numpy() > 2 * table["width"][2:].to_numpy()).all()
    figure = result.plot("width")
    lines = [bars.lines[0].get_ydata() for bars in figure.axes[0].containers]
    np.testing.assert_array_equal(lines, table["width"].to_numpy().reshape(2, 2).T)
    plt.close(figure)
