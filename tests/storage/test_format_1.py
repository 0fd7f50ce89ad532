"""The reader of format 1 gives the answers of bgam 0.1.0, and so does a copy in format 2."""

import json
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bgam
from bgam.storage.format_1 import upgrade
from bgam.storage.schema import Schema

FOLDER = Path(__file__).parent / "format_1"
MORE = json.loads((FOLDER / "more.json").read_text())
MAKER = runpy.run_path(FOLDER / "make_more.py")


@pytest.mark.filterwarnings("ignore:This fit is from bgam 0.1.0")
@pytest.mark.parametrize("name", MORE)
def test_answers_are_those_of_the_release(name, tmp_path):
    fit = bgam.load(FOLDER / f"{name}.nc")
    fit.save(tmp_path / "copy.nc")
    for each in (fit, bgam.load(tmp_path / "copy.nc")):
        for key, found in MAKER["answers"](each).items():
            np.testing.assert_allclose(found, MORE[name][key], rtol=1e-8, atol=1e-12)


def test_an_index_keeps_its_dtypes():
    found = bgam.load(FOLDER / "gee_labels.nc").specification.design.data.index
    pd.testing.assert_index_equal(found, MAKER["labelled"](48), exact=True)


def test_a_problem_gets_its_kind_and_terms():
    (problem,) = bgam.load(FOLDER / "reml_separated.nc").posterior.problems
    assert problem.kind == "separation"
    assert "x" in problem.terms


def test_a_margin_that_was_not_random_warns_even_in_a_copy(tmp_path):
    with pytest.warns(bgam.BgamWarning, match=r"te\(x,g\).*too narrow. Refit"):
        bgam.load(FOLDER / "reml_margin.nc").save(tmp_path / "copy.nc")
    with pytest.warns(bgam.BgamWarning, match="Refit"):
        data = bgam.load(tmp_path / "copy.nc").specification.design.data
    bgam.Model("y ~ te(x, g, bs=c('cr', 're'), k=3)", data).fit("reml").save(tmp_path / "new.nc")
    with warnings.catch_warnings(action="error", category=bgam.BgamWarning):
        bgam.load(tmp_path / "new.nc")
        bgam.load(FOLDER / "gcv_tensor.nc")


def test_every_old_name_has_a_record():
    assert set(upgrade.NAMES.values()) <= set(Schema().records)


@pytest.mark.filterwarnings("ignore:This fit is from bgam 0.1.0")
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.nc")), ids=lambda path: path.stem)
def test_the_reader_leaves_no_field_to_a_default(path, monkeypatch):
    build, missing = Schema.build, set()

    def checked(self, name, stored):
        record = self.records[name]
        lacking = set(record.names.values()) - {"", *record.unpack(**stored)}
        missing.update((name, field) for field in lacking)
        return build(self, name, stored)

    monkeypatch.setattr(Schema, "build", checked)
    bgam.load(path)
    assert not missing
