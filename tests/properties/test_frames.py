"""Frames as people have them give the plain frame's answers, from the formula to a loaded fit."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from properties.generated import generate

import bgam

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ("y", "x", "g", "id", "visit", "w")
PLAIN = generate(1, "s(x, by=g, k=5)", "gaussian", "ar").data[list(NAMES)]
# Whole hours, so that every resolution holds them. They span a change of the clocks.
HOURS = (PLAIN["x"] * 240).round().astype(int)
PLAIN = PLAIN.assign(x=HOURS / 24)
DURATIONS = pd.to_timedelta(HOURS, "h")
DATES = pd.Timestamp("2024-03-15", tz="Europe/Oslo") + DURATIONS


def renamed(*names):
    return PLAIN.set_axis(names, axis=1), names


FRAMES = {
    "named like outputs": renamed("estimate", "sd", "chain", "draw", "row", "lower"),
    "named like parameters": renamed("sigma", "start", "sign", "tau", "phi", "beta"),
    "named like functions": renamed("s", "C", "log", "te", "I", "offset"),
    "punctuation": renamed("a/b", "dose (mg/kg)", "$grp$", "_é d.x", "t t", "w.1"),
    "time zone": (PLAIN.assign(x=DATES.dt.as_unit("s")), NAMES),
    "durations": (PLAIN.assign(x=DURATIONS, visit=pd.to_timedelta(PLAIN["visit"], "m")), NAMES),
    "arrow": (PLAIN.assign(x=DATES).convert_dtypes(dtype_backend="pyarrow"), NAMES),
    "objects": (PLAIN.astype(object), NAMES),
    "mixed labels": (PLAIN.assign(g=PLAIN["g"].map({"a": 1, "b": 2.5, "c": "three"})), NAMES),
    "multi-index": (PLAIN.set_index(["id", "visit"], drop=False), NAMES),
    "polars": (pl.from_pandas(PLAIN.assign(x=DATES)), NAMES),
}


def fit_frame(data, names, method):
    y, x, g, subject, visit, w = names
    formula = f"`{y}` ~ s(`{x}`, by=`{g}`, k=4) + (1 | `{subject}`)"
    errors = bgam.correlation.ARMA(time=visit, group=subject)
    model = bgam.Model(formula, data, weights=w, correlation=errors)
    return model.fit(method, seed=1, progressbar=False)


def answers(fit, data, names):
    gap = fit.curve(names[1], by=names[2], n=5).difference(names[2])
    subjects = fit.term(fit.edf.index[-1])
    results = [fit.predict(data[:9]), gap, gap.derivative(), subjects]
    return pd.concat([result.to_frame()[["estimate", "sd"]] for result in results]).to_numpy()


@cache
def expected(method):
    return answers(fit_frame(PLAIN, NAMES, method), PLAIN, NAMES).T


@pytest.mark.parametrize("kind", FRAMES)
def test_empirical_bayes(kind):
    data, names = FRAMES[kind]
    before = data.clone() if kind == "polars" else data.copy(deep=True)
    fit = fit_frame(data, names, "reml")
    assert_allclose(answers(fit, data, names).T, expected("reml"), rtol=1e-3, atol=1e-5)
    assert names[1] in str(fit.summary())
    assert data.equals(before)


@pytest.mark.parametrize("kind", ["named like outputs", "punctuation", "arrow"])
def test_nuts_after_saving_and_loading(kind, tmp_path):
    data, names = FRAMES[kind]
    fit_frame(data, names, "nuts").save(tmp_path / "fit.nc")
    fit = bgam.load(tmp_path / "fit.nc")
    estimate, sd = expected("nuts")
    # Four standard errors of a difference of two means, at the least ESS that passes.
    limit = 4 * np.sqrt(2 / 400)
    assert np.abs((answers(fit, data, names)[:, 0] - estimate) / sd).max() < limit
    assert fit.to_arviz().log_likelihood.sizes["draw"] == 1000
    figure = fit.plot()
    figure.canvas.draw()
    plt.close(figure)
