"""Sizes at and past the edges: too large to allocate, or too small to judge."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam.correlation import ARMA

ROWS = np.arange(4000)
DATA = pd.DataFrame(
    {"y": np.sin(ROWS), "x": np.cos(3 * ROWS), "g": ROWS % 50, "h": ROWS % 401, "f": ROWS % 41}
)


@pytest.mark.parametrize(
    "call",
    [
        lambda: bgam.Model("y ~ x", DATA).prior_fit(draws=10**9),
        lambda: bgam.Model("y ~ x", DATA).fit(draws=10**9),
        lambda: bgam.Model("y ~ x", DATA).fit(tune=10**9),
        lambda: bgam.Model("y ~ x", DATA).fit(chains=10**5, draws=1, tune=1),
        lambda: bgam.Model("y ~ (0 + C(h) | g)", DATA),
        lambda: bgam.Model("y ~ (0 + C(h) || g)", DATA),
        lambda: bgam.Model("y ~ (0 + C(f) | h:g)", DATA),
        lambda: ARMA("t", p=1000),
        lambda: ARMA("t", q=10**9),
    ],
)
def test_what_is_too_large_is_refused_before_it_is_allocated(call):
    import bgam.engines.nuts.sampling  # loading the sampler is not the cost in question

    tracemalloc.start()
    try:
        with pytest.raises(bgam.BgamError, match="limit"):
            call()
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
@pytest.mark.parametrize("draws", [1, 7])
def test_a_few_draws_have_a_summary(draws):
    fit = bgam.Model("y ~ x", DATA[:50]).fit(draws=draws, seed=1, progressbar=False)
    assert f"Draws: 4 x {draws}" in str(fit.summary())


def test_a_factor_that_crosses_the_series_counts_as_dense(monkeypatch):
    monkeypatch.setattr(bgam.limits, "DENSE_COEFFICIENTS", 300)
    data = DATA.assign(t=ROWS // 50)
    bgam.Model("y ~ (1 | h)", data).fit("reml")
    with pytest.raises(bgam.BgamError, match="levels change within the correlated series"):
        bgam.Model("y ~ (1 | h)", data, correlation=ARMA("t", group="g")).fit("reml")
