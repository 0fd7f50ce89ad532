"""Labels that a file cannot hold as they are, and levels that new models would tidy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam

DATA = pd.DataFrame({"g": ["a", "b"] * 10, "y": np.sin(np.arange(20))})


@pytest.mark.parametrize(
    ("response", "data"),
    [
        ("y", DATA.assign(g=["a\0", "b\0"] * 10)),
        ("y", DATA.assign(g=[b"a\0", b"b\0"] * 10)),
        ("y", DATA.set_axis([f"{i}\0r" for i in range(20)])),
        ("y", DATA.set_axis([2**70 + i for i in range(20)])),
        ("y", DATA.set_axis([-1, *(2**63 + i for i in range(19))])),
        *((name, DATA.rename(columns={"y": name})) for name in (".", "..", "y\0z")),
    ],
)
def test_awkward_labels_are_saved(response, data, tmp_path):
    fit = bgam.Model(f"`{response}` ~ g", data).fit("reml")
    fit.save(tmp_path / "fit.nc")
    loaded = bgam.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.coefficients, fit.coefficients)
    pd.testing.assert_frame_equal(loaded.predict().to_frame(), fit.predict().to_frame())
    assert loaded.idata["observed_data"].indexes["row"].is_unique


def test_a_saved_fit_keeps_its_untidy_levels():
    """The file is the first release's REML fit of ``y ~ `g ``` to this data."""
    data = pd.DataFrame({"g ": ["", "a", "a ", " b", "A"] * 4, "y": np.sin(np.arange(20))})
    fit = bgam.load(Path(__file__).with_name("untidy_levels.nc"))
    means = data.groupby("g ").y.transform("mean")
    assert_allclose(fit.predict().to_frame().estimate, means, atol=1e-8)
    assert_allclose(fit.predict(data[::-1]).to_frame().estimate, means[::-1], atol=1e-8)
    for level, mean in data.groupby("g ").y.mean().items():
        assert_allclose(fit.curve("g ", at={"g ": level}).to_frame().estimate, mean, atol=1e-8)
