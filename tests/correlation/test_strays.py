"""A few odd times do not set the step of a whole series."""

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam.correlation import ARMA


def model(times, groups=0):
    data = pd.DataFrame({"t": times, "id": groups, "y": np.sin(np.arange(len(times)))})
    return bgam.Model("y ~ 1", data, correlation=ARMA("t", "id"))


@pytest.mark.parametrize("row", [0, 200, 399])
@pytest.mark.parametrize("shift", [-0.5, 0.25, 0.37])
@pytest.mark.parametrize("dated", [False, True])
def test_the_odd_row_is_named(row, shift, dated):
    times = np.arange(400.0)
    times[row] += shift
    if dated:
        times = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(7 * times), "D")
    with pytest.raises(bgam.BgamError, match=rf"steps of (1|7 days),.*rows .*'{row}'"):
        model(times)


def test_one_late_visit_is_named_and_a_schedule_is_kept():
    weeks = np.tile(np.arange(0.0, 10, 2), 8)
    weeks[7] += 1
    with pytest.raises(bgam.BgamError, match=r"id='1' goes from 2\.0 to 5\.0"):
        model(weeks, np.arange(40) // 5)
    schedule = [0, 1, *range(2, 104, 2)]
    series = model(np.tile(schedule, 4), np.repeat(range(4), len(schedule))).specification.series
    assert series.lattice.step == 1


@pytest.mark.parametrize("seed", range(20))
def test_missing_steps_are_no_strays(seed):
    rng = np.random.default_rng(seed)
    times = np.flatnonzero(rng.random(60) < rng.uniform(0.4, 1))
    assert model(times).specification.series.lattice.step == 1
    assert model(np.round(times / 12, 3)).specification.series.lattice.step == pytest.approx(
        1 / 12, 0.01
    )
