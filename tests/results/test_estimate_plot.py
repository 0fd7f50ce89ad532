"""What the plot of an estimate draws."""

import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, panel

import bgam
from bgam import BgamError

matplotlib.use("Agg")
MODEL = "y ~ arm * sex + s(x, by=arm, k=5) + (1 | id)"


@pytest.fixture(autouse=True)
def close_figures():
    import matplotlib.pyplot as plt

    yield
    plt.close("all")


def test_a_difference_shows_its_estimate_both_bands_and_regions():
    gap = fitted(MODEL).curve("x", by="sex").difference("sex")
    ax = gap.plot(regions=True)
    assert_allclose(ax.lines[-1].get_ydata(), gap.to_frame().estimate)
    for drawn, band in zip(ax.collections, ("pointwise", "simultaneous"), strict=True):
        assert_allclose(
            drawn.get_paths()[0].vertices[:, 1].max(), gap.to_frame(band=band).upper.max()
        )
    assert [patch.get_x() for patch in ax.patches] == list(gap.regions().start)
    assert "difference in mean y" in ax.get_ylabel() and "population" in ax.get_ylabel()


def test_facets_split_the_observations():
    axes = fitted(MODEL).curve("x", by=["arm", "sex"], n=5).plot(data=True, band=None)
    assert [ax.get_title() for ax in axes] == ["sex: f", "sex: m"]
    for ax, (_, rows) in zip(axes, panel().groupby("sex"), strict=True):
        drawn = np.concatenate([points.get_offsets()[:, 1] for points in ax.collections])
        assert_allclose(np.sort(drawn), np.sort(rows.y))


def test_counts_are_shown_as_rates_beside_a_curve_without_its_offset():
    fit = fitted("count ~ arm + offset(log(exposure))", family="poisson")
    ax, totals = fit.curve("arm").plot(data=True, band=None), panel().groupby("arm")
    rates = totals["count"].sum() / totals["exposure"].sum()
    assert_allclose(ax.collections[0].get_offsets()[:, 1], rates)
    assert "per unit of exposure" in ax.get_ylabel()
    for curve in (fit.curve("arm", at={"exposure": 20}), 20 * fit.curve("arm")):
        assert_allclose(
            curve.plot(data=True, band=None).collections[0].get_offsets()[:, 1], 20 * rates
        )
    own = fit.curve("arm", others="average").plot(data=True, band=None)
    assert_allclose(np.sort(own.collections[0].get_offsets()[:, 1]), np.sort(panel()["count"]))
    with pytest.raises(BgamError, match="centiles are for one exposure"):
        fit.curve("arm", scale="quantile").plot(data=True)


def test_a_factor_gets_point_ranges():
    means = fitted(MODEL).curve("arm")
    ax = means.plot()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["a", "b", "c"]
    limits = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert_allclose(limits, means.to_frame()[["lower", "upper"]])


def test_a_surface_is_blank_far_from_the_data():
    data = panel().query("x < 1.5 or z < 0")
    surface = bgam.Model("y ~ te(x, z, k=3)", data).fit("reml").curve(["x", "z"], n=25)
    for too_far, filled in ((0.1, False), (None, True)):
        paths = surface.plot(too_far=too_far).collections[0].get_paths()
        assert any(path.contains_point((2.7, 0.8)) for path in paths if len(path)) == filled


def test_labels_are_literal():
    data = panel().assign(arm=panel().arm.map({"a": "_low", "b": r"$\bad$", "c": "c"}))
    curves = bgam.Model("y ~ arm + x", data).fit("reml").curve("x", by="arm", n=3)
    ax = curves.plot(band="both")
    for figure in (ax.figure, curves.plot(facet="arm")[0].figure):
        figure.savefig(io.BytesIO(), format="png", dpi=20)
    assert sum("low" in text.get_text() for text in ax.get_legend().get_texts()) == 1


def test_data_must_be_on_the_estimates_scale():
    with pytest.raises(BgamError, match="rug=True"):
        fitted(MODEL).curve("x").derivative().plot(data=True)


def test_a_grid_of_shared_axes_gets_outer_labels_and_the_legends_asked_for():
    data = bgam.datasets.load("tumour_oxygen")
    curves = bgam.Model("StO2 ~ s(Day, by=Group, k=5)", data).fit("reml").curve("Day", by="Group")
    figure, axes = plt.subplots(2, 2, sharex=True, sharey=True, layout="constrained")
    for ax, legend in zip(axes.flat, [True, "beside", False, "inside"], strict=True):
        curves.plot(ax, legend=legend)
    figure.draw_without_rendering()
    assert [bool(ax.get_xlabel()) for ax in axes.flat] == [False, False, True, True]
    assert [bool(ax.get_ylabel()) for ax in axes.flat] == [True, False, True, False]
    assert axes[1, 0].get_legend() is None
    for ax, outside in ((axes[0, 0], False), (axes[0, 1], True), (axes[1, 1], False)):
        assert (ax.get_legend().get_window_extent().x0 > ax.bbox.x1) == outside
    with pytest.raises(bgam.BgamError, match="beside"):
        curves.plot(legend="right")


def test_the_observations_of_many_subjects_are_each_drawn_once():
    rng = np.random.default_rng(0)
    rows = {"id": np.arange(60) // 3, "x": rng.random(60), "y": rng.normal(size=60)}
    fit = bgam.Model("y ~ x + (1 | id)", rows).fit("reml")
    ax = fit.curve("x", by="id", n=3).plot(data=True)
    drawn = np.vstack([each.get_offsets() for each in ax.collections])
    assert sorted(map(tuple, drawn.tolist())) == sorted(zip(rows["x"], rows["y"], strict=True))
