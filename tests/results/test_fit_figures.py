"""A fit's own figures show the numbers that its tables and queries give."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bgam

CO2 = 'uptake ~ treatment * type + s(plant, bs="re") + s(conc, by=treatment, k=7)'
CHILLED = "s(conc):treatment[chilled]"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fit():
    return bgam.Model(CO2, bgam.datasets.load("co2"), "gamma").fit("reml")


def longest_line(ax):
    return max(ax.lines, key=lambda line: len(line.get_xdata())).get_xydata()


def test_curve_and_partial_residuals(fit):
    (ax,) = fit.plot(CHILLED, residuals=True).axes
    np.testing.assert_allclose(longest_line(ax)[:, 1], fit.term(CHILLED).to_frame()["estimate"])
    rows = bgam.datasets.load("co2").query("treatment == 'chilled'")
    working = rows["uptake"] / fit.predict(rows).to_frame()["estimate"] - 1
    expected = fit.term(CHILLED, rows).to_frame()["estimate"] + working
    points = ax.collections[-1].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([rows["conc"], expected]), atol=1e-8)


def test_caterpillar_names_each_level(fit):
    (ax,) = fit.plot("s(plant)").axes
    names = [f"s(plant)[{label.get_text()}]" for label in ax.get_yticklabels()]
    effects = longest_line(ax)[:, 0]
    np.testing.assert_allclose(effects, fit.coefficients.loc[names, "estimate"])
    assert (np.diff(effects) > 0).all()


def test_every_kind_of_term_gets_its_panels():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({name: rng.normal(size=300) for name in "xzuvy"})
    data["id"], data["g"] = rng.integers(6, size=300), rng.choice(["$a^$", "_b"], 300)
    data["area"] = rng.choice(list("ABC"), 300)
    data["date"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(400, size=300), "D")
    mean = (
        "y ~ g + te(x, z, k=3) + s(date, k=4) + (1 + u || id) + s(v, id, bs='fs', k=4) + "
        "s(area, bs='mrf', xt=list(nb=list(A='B', B=c('A', 'C'), C='B'))) + s(u, by=v, k=4)"
    )
    figure = bgam.Model([mean, "sigma ~ x"], data).fit("reml").plot(residuals=True)
    figure.canvas.draw()
    every = [each for ax in figure.axes for each in (ax, *ax.child_axes)]
    labels = " ".join(ax.get_xlabel() + ax.get_ylabel() for ax in every)
    for label in ("Effect of g", "te(x,z)", "s(date)", "[u]", "s(v,id)", "s(area)", "s(u):v"):
        assert label in labels
    assert "sigma:x" in labels


def test_weighted_basis_functions_sum_to_the_term(fit):
    functions, weights, weighted, total = fit.plot_basis(CHILLED).axes
    heights = np.array([bar.get_height() for bar in weights.patches])
    plain, scaled = (np.array([x.get_ydata() for x in ax.lines]) for ax in (functions, weighted))
    expected = fit.term(CHILLED, n=300).to_frame()["estimate"]
    for found in (heights @ plain, scaled.sum(axis=0), total.lines[0].get_ydata()):
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert len(heights) == 7


@pytest.mark.parametrize("method", ["reml", "gcv"])
def test_profile_is_lowest_at_the_estimate(method):
    fit = bgam.Model("y ~ s(x)", bgam.datasets.load("saturating")).fit(method)
    (ax,) = fit.plot_profile("s(x)").axes
    tau, score = longest_line(ax).T
    estimate = fit.hyperparameters.loc["tau[s(x)]", "estimate"]
    assert abs(np.log(tau[score.argmin()] / estimate)) < np.log(tau[1] / tau[0])
    assert method.upper() in ax.get_ylabel()


def test_refusals_name_what_can_be_drawn(fit):
    for draw in (fit.plot_basis, fit.plot_profile):
        with pytest.raises(bgam.BgamError, match=r"Choose from .*s\(conc\)"):
            draw("type")
    with pytest.raises(bgam.BgamError, match="Unknown term"):
        fit.plot("s(cnoc)")
    with pytest.raises(bgam.BgamError, match="intercept"):
        bgam.Model("y ~ 1", bgam.datasets.load("saturating")).fit("reml").plot()
    assert not plt.get_fignums()


def test_command_line_example(tmp_path):
    command = [sys.executable, "-m", "bgam"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Control is higher from day 0." in printed.stdout
    assert "Treatment is higher from day 3." in printed.stdout
    assert plt.imread(tmp_path / "tumour_oxygen.png").std() > 0
