"""An estimate says what it is, and is judged against the right value."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from results.fitted_examples import fitted, matrix, panel

import bgam
from bgam import BgamError
from bgam.results.estimates import features

DATA = Path(__file__).parents[1] / "reference" / "parity_data"


def test_a_ratio_is_judged_against_one():
    curves = fitted("count ~ s(x, by=sex, k=5)", family="poisson").curve("x", by="sex")
    ratio = curves.ratio("sex")
    pd.testing.assert_frame_equal(ratio.regions(), ratio.regions(1))
    assert len(ratio.regions(0)) == 1 and not ratio.regions().equals(ratio.regions(0))
    assert_allclose(
        matrix(ratio.crossing()), matrix(curves.difference("sex").crossing()), atol=0.01
    )


def test_a_ratio_on_a_link_scale_is_refused():
    fit = fitted("cbind(hits, misses) ~ sex + s(x, by=sex, k=5)", family="binomial")
    logits = fit.curve("x", by="sex", scale="link")
    for estimate in (logits, logits.average("x"), logits.area(), logits.peak(height=True)):
        with pytest.raises(BgamError, match="odds ratio"):
            estimate.ratio("sex")
    with pytest.raises(BgamError, match="arbitrary"):
        fit.term("s(x):sex").ratio("sex")
    assert len(logits.derivative().ratio("sex")) == 100
    assert len(fitted("y ~ sex + x").curve("x", by="sex", scale="link").ratio("sex")) == 100


def test_a_curve_has_one_kind_of_summary_and_names_it():
    rng = np.random.default_rng(2)
    i, x = np.repeat(np.arange(6), 15), rng.random(90)
    y = rng.poisson(np.exp(1.5 + x + rng.normal(0, 0.5, 6)[i] + rng.normal(0, 0.5, 6)[i] * x))
    model = bgam.Model("y ~ x + (x | id)", {"id": i, "x": x, "y": y}, "poisson")
    fit = model.fit(seed=1, progressbar=False)
    for estimate in (
        fit.curve("x"),
        fit.curve("x", at={"x": [0.1]}),
        fit.predict(random="population"),
    ):
        table = estimate.to_frame()
        assert_allclose(table.estimate, np.median(matrix(estimate), axis=0))
        assert table.attrs["estimate"] == "median" and "is the median" in repr(estimate)
    assert "median" in fit.curve("x").plot().get_ylabel()
    assert fit.curve("x", random="typical").to_frame().attrs["estimate"] == "mean"
    plt.close("all")


def test_the_edges_of_a_sampled_band_barely_depend_on_the_seed():
    model = bgam.Model("protein ~ s(Time, by=Diet) + (1 | Cow)", pd.read_csv(DATA / "Milk.csv"))
    fits = [model.fit(seed=seed, progressbar=False) for seed in range(5)]
    gaps = [fit.curve("Time", by="Diet").difference("Diet", pairs=True) for fit in fits]
    tables = [gap.to_frame(band="simultaneous") for gap in gaps]
    edges = np.array([table.upper / tables[0].sd for table in tables]).reshape(5, 3, 100)
    # Limits that are single quantiles of the draws give 0.10 and 0.045 here.
    assert edges.std(axis=0, ddof=1).mean() < 0.06
    assert np.abs(np.diff(edges - edges.mean(axis=0), 2)).mean() < 0.01
    firm = [gap.regions().query("not borderline") for gap in gaps]
    for own in pd.concat(firm).itertuples():
        for found in (gap.regions() for gap in gaps):
            same = found.query("Diet == @own.Diet and reference == @own.reference")
            assert (np.abs(same[["start", "end"]] - [own.start, own.end]).max(axis=1) < 1).any()
    assert all(map(len, firm))


def test_a_region_that_chance_could_remove_or_move_is_borderline():
    x = np.linspace(0, 1, 501)

    def marks(lower):
        return [
            row[3] for row in features.regions(x, np.stack([lower, lower + 99]), 0, 0.1 + 0 * x)
        ]

    assert marks(20 * (x - 0.5)) == [False]
    assert marks(0.05 - 20 * np.abs(x - 0.5)) == [True]
    assert marks(0.5 * (x - 0.5)) == [True]
    assert marks(20 * np.abs(x - 0.5) - 0.05) == [True, True]


@pytest.mark.parametrize(
    ("left", "family"), [("positive", "lognormal"), ("zeros", "zero_inflated_poisson")]
)
def test_mu_is_the_inverse_link_of_the_predictor(left, family):
    fit = fitted(f"{left} ~ x", family=family)
    mu, mean, link = (fit.curve("x", **own) for own in ({"parameter": "mu"}, {}, {"scale": "link"}))
    columns = ["estimate", "lower", "upper"]
    assert_allclose(mu.to_frame()[columns], np.exp(link.to_frame()[columns]))
    assert (np.abs(np.log(mean.to_frame().estimate / mu.to_frame().estimate)) > 0.1).all()
    assert mu.label == f"mu of {left}"


def test_a_label_says_what_is_held_and_averaged():
    curve = fitted("y ~ x + z + sex + (1 | id)").curve("x")
    held = f"at z = {panel().z.median():.4g}"
    assert curve.label == f"mean y (population average; {held}; averaged over sex)"
    label = curve.plot().get_ylabel()
    assert held in label and "averaged over sex" in label and "\n" in label
    plt.close("all")
