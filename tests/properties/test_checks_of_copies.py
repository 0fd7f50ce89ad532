"""Rows with case weights, and the same rows repeated, agree in every check and criterion."""

from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from properties.generated import TERMS, generate

import bgam

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
plt.switch_backend("Agg")
FAMILIES = (
    "poisson",
    "ordinal",
    "negative_binomial",
    "beta",
    "student_t",
    "zero_inflated_poisson",
    "tweedie",
)
SEEDS = range(10)
QUIET = {"progressbar": False}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@cache
def cases(seed):
    case = generate(seed, list(TERMS)[seed * 11 % len(TERMS)], FAMILIES[seed % len(FAMILIES)])
    data = case.data.assign(w=np.random.default_rng(seed).geometric(0.7 - 0.3 * (seed % 2), 84))
    options = {key: value for key, value in case.options.items() if key != "weights"}
    repeated = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    return (
        replace(case, data=data, options=options | {"weights": "w"}),
        replace(case, data=repeated, options=options),
    )


@cache
def fits(seed):
    """Give both forms one posterior, so that Monte Carlo error cannot hide a difference."""
    weighted, repeated = (case.fit() for case in cases(seed))
    np.testing.assert_allclose(weighted.aic, repeated.aic, atol=0.01)
    return weighted, bgam.Fit(repeated.specification, weighted.posterior)


def assert_same_scores(a, b):
    assert a.n_data_points == b.n_data_points
    np.testing.assert_allclose([a.elpd, a.se, a.p], [b.elpd, b.se, b.p], atol=0.05)
    np.testing.assert_allclose(np.sort(a.elpd_i), np.sort(b.elpd_i), atol=0.02)


@pytest.mark.parametrize("seed", SEEDS)
def test_tables_and_findings(seed):
    a, b = fits(seed)
    for method in ("r_squared", "concurvity", "linearity"):
        pd.testing.assert_frame_equal(getattr(a, method)(), getattr(b, method)(), atol=0.01)
    found = [fit.check().findings[["kind", "term"]] for fit in (a, b)]
    pd.testing.assert_frame_equal(*found)


@pytest.mark.parametrize("seed", SEEDS[:5])
def test_cross_validation(seed):
    (a, b), (weighted, repeated) = fits(seed), cases(seed)
    assert_same_scores(a.loo(), b.loo())
    assert_same_scores(a.kfold(3, **QUIET), b.kfold(3, **QUIET))
    assert_same_scores(a.loo(weighted.data.id, refit=False), b.loo(repeated.data.id, refit=False))


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_comparison(seed):
    tables = []
    for case, fit in zip(cases(seed), fits(seed), strict=True):
        left = case.formula[0].partition("~")[0]
        other = replace(case, formula=[f"{left} ~ z + g"]).fit()
        tables.append(bgam.compare({"model": fit, "other": other}, k=3, **QUIET).table)
    pd.testing.assert_frame_equal(*tables, atol=0.02)


@pytest.mark.parametrize("seed", SEEDS)
def test_figures(seed):
    marks, spreads, residuals = [], [], []
    for fit in fits(seed):
        ax = fit.plot_ppc(statistic=lambda y: np.tanh(y / 5).mean()).axes[0]
        marks.append(ax.lines[0].get_xdata()[0])
        places, heights = np.array(
            [(bar.get_center()[0], bar.get_height()) for bar in ax.patches]
        ).T
        spreads.append(np.sqrt(np.cov(places, aweights=heights)))
        residuals.append(fit.plot_residuals().axes[0].collections[-1].get_offsets())
    assert marks[0] == pytest.approx(marks[1])
    # An SD from 1,000 replicates has an error of 2.2%, and a ratio of two 3.2%.
    assert spreads[0] == pytest.approx(spreads[1], rel=0.12)
    np.testing.assert_allclose(*residuals, atol=0.01)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_binomial_counts_and_single_trials(seed):
    case = generate(seed, list(TERMS)[seed], "poisson")
    data, rng = case.data, np.random.default_rng(seed)
    data = data.assign(k=rng.binomial(data.w, 0.5 + 0.4 * np.sin(5 * data.x)))
    trials = data.loc[data.index.repeat(data.w)]
    trials = trials.assign(y=trials.groupby(level=0).cumcount() < trials.k)
    terms = list(TERMS)[seed]
    a = bgam.Model(f"cbind(k, w - k) ~ {terms}", data, "binomial").fit("reml")
    b = bgam.Model(f"y ~ {terms}", trials, "binomial").fit("reml")
    for method in ("r_squared", "concurvity", "linearity"):
        pd.testing.assert_frame_equal(getattr(a, method)(), getattr(b, method)(), atol=0.01)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_the_order_of_the_rows_does_not_choose_the_folds(seed):
    case = cases(seed)[0]
    shuffled = case.on(case.data.sample(frac=1, random_state=seed)).fit()
    assert_same_scores(fits(seed)[0].kfold(3, **QUIET), shuffled.kfold(3, **QUIET))
