"""Saving and loading: what survives, and what is refused."""

import collections
import dataclasses
import datetime as dt
import json
import os
import pickle
import stat
import tempfile
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import arviz as az
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import bgam
from bgam.bases import basis
from bgam.storage.codec import decode, encode

DATES = pd.date_range("2020-10-24", periods=3, freq="17h")
COLUMNS = {
    "int8": np.array([1, 2, 3], "int8"),
    "float32": np.array([0.1, np.nan, np.inf], "float32"),
    "bool": [True, False, True],
    "text": ["é/1", None, ""],
    "string": pd.array(["a", None, "c"], "string"),
    "object text": pd.Series(["a", "b", "c"], dtype=object),
    "nullable": pd.array([2**62 + 1, None, 3], "Int64"),
    "nullable float": pd.array([0.5, None, 3], "Float32"),
    "nullable bool": pd.array([True, None, False]),
    "categories": pd.Categorical(["z", None, "a"], ["z", "unused", "a"], ordered=True),
    "cut": pd.cut([1.0, 2.0, 3.0], 2),
    "seconds": DATES.as_unit("s"),
    "zoned": DATES.tz_localize("Europe/London"),
    "utc": DATES.tz_localize("UTC"),
    "offset": DATES.tz_localize(dt.timezone(dt.timedelta(hours=-3.5))),
    "nanoseconds": DATES.as_unit("ns").tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "local mean time": DATES.tz_localize(dt.timezone(dt.timedelta(seconds=561))),
    "zoned intervals": pd.interval_range(DATES.tz_localize("Europe/London")[0], periods=3),
    "categories of dates": pd.Categorical(DATES.tz_localize("Europe/London")),
    "arrow dictionary": pd.arrays.ArrowExtensionArray(pa.array(list("cab")).dictionary_encode()),
    "timestamps": [DATES.as_unit("s")[0], DATES.tz_localize("Europe/London")[2], pd.Timedelta(1)],
    "pandas cells": [pd.Period("2020Q1"), pd.Interval(0, 1), np.float32(0.1)],
    "numbers": [Fraction(1, 3), 1j, 2**70],
    "durations": DATES - DATES[0],
    "periods": pd.period_range("2020-01", periods=3, freq="Q"),
    "intervals": pd.interval_range(0, 3),
    "sparse": pd.arrays.SparseArray([0, 0, 2]),
    "arrow": pd.array([1.5, None, 2], "double[pyarrow]"),
    "arrow text": pd.array(["a", "b", None], pd.ArrowDtype(pa.string())),
    "arrow decimals": pd.array([Decimal("1.25")] * 3, pd.ArrowDtype(pa.decimal128(5, 2))),
    "mixed": [1, "1", (2.5, None)],
    "python dates": [dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 3), dt.timedelta(1, 2)],
    "others": [Decimal("1.10"), uuid.UUID(int=7), b"\x00"],
    "missing": [pd.NA, pd.NaT, dt.time(3)],
}


def through_json(value):
    document, buffer = encode(value)
    return decode(json.loads(json.dumps(document)), bytes(buffer))


@pytest.fixture(scope="module")
def model():
    data = bgam.datasets.load("tumour_oxygen").set_index(["subject", "Day"], drop=False)
    return bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5) + (1 | subject)", data)


@pytest.fixture(scope="module", params=["reml", "nuts"])
def fit(request, model):
    if request.param == "reml":
        return model.fit("reml")
    return model.fit(draws=300, seed=1, progressbar=False)


@pytest.fixture
def saved(model, tmp_path):
    model.fit("reml").save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


@pytest.mark.parametrize("name", COLUMNS)
def test_columns_and_indexes_keep_their_values_and_types(name):
    frame = pd.DataFrame({name: COLUMNS[name], "x": [1.0, 1.0, 2.0]})
    indexed = [frame.set_index(name, drop=False), frame.set_index(["x", name], drop=False)]
    for each in (frame, *indexed):
        pd.testing.assert_frame_equal(through_json(each), each, check_freq=False, check_exact=True)


def test_a_loaded_fit_answers_alike(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bgam.load(tmp_path / "fit.nc")
    assert repr(loaded) == repr(fit)
    for query in (
        lambda f: f.predict(),
        lambda f: f.curve("Day", by="Group", n=9).difference("Group").derivative(),
        lambda f: f.simulate(random="new", seed=1),
    ):
        pd.testing.assert_frame_equal(query(loaded).to_frame(), query(fit).to_frame())
    xr.testing.assert_equal(loaded.idata, fit.idata)
    assert len(loaded.plot().axes) == 4
    plt.close("all")
    loaded.save(tmp_path / "fit.nc")
    assert repr(bgam.load(tmp_path / "fit.nc")) == repr(fit)
    assert os.listdir(tmp_path) == ["fit.nc"]


def test_arviz_opens_the_file_which_holds_the_draws_once(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    beta = az.from_netcdf(tmp_path / "fit.nc").posterior["beta"]
    xr.testing.assert_equal(beta, fit.idata.posterior["beta"][:, :1000])
    assert (tmp_path / "fit.nc").stat().st_size < 1.5 * beta.nbytes + 120_000


def test_models_and_fits_pickle(model, fit):
    expected = fit.curve("Day").to_frame()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).curve("Day").to_frame(), expected)
    assert pickle.loads(pickle.dumps(model)).fit("reml").aic == pytest.approx(model.fit("reml").aic)


@pytest.mark.parametrize("kept", [0, 5, 100, 20_000, -1])
def test_truncated_files_are_refused(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(bgam.BgamError, match=r"fit\.nc': it is .*truncated"):
        bgam.load(saved)


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "table.csv").write_text("x,y\n1,2\n")
    xr.Dataset({"x": ("i", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    reasons = {"table.csv": "not a netCDF", "other.nc": "not a bgam fit", "none": "Check the path"}
    for name, reason in reasons.items():
        with pytest.raises(bgam.BgamError, match=reason):
            bgam.load(tmp_path / name)


def test_edited_and_newer_files_are_refused(saved):
    with h5py.File(saved, "r+") as file:
        file["bgam/arrays"][10] ^= 1
    with pytest.raises(bgam.BgamError, match="damaged or edited"):
        bgam.load(saved)
    with h5py.File(saved, "r+") as file:
        file.attrs["bgam_format"] = 3
    with pytest.raises(bgam.BgamError, match=r"format 3.*Upgrade"):
        bgam.load(saved)


def test_only_known_classes_and_fields_are_built():
    for encoded, reason in (
        (["record", "Path", {}], "needs 'Path'"),
        (["record", "penalty", {"rank": 1}], "lacks the field 'matrix'"),
        (["record", "column", {"name": "x", "kind": "numeric", "new": 1}], "unknown fields 'new'"),
    ):
        with pytest.raises(bgam.BgamError, match=reason):
            decode(encoded, b"")
    older = decode(["record", "column", {"name": "x", "kind": "numeric"}], b"")
    assert older.levels is None


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before, other = saved.read_bytes(), bgam.Model("y ~ x", bgam.datasets.load("saturating"))
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(bgam.BgamError, match="No space left"):
        other.fit("reml").save(saved)
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]
    with pytest.raises(bgam.BgamError, match="Cannot save"):
        other.fit("reml").save(saved.parent / "missing" / "fit.nc")


def test_a_protected_folder_is_tried_once(model, tmp_path, monkeypatch):
    """On Windows, `tempfile` takes this error for a clash of names, and tries for ever."""
    fit, tried = model.fit("reml"), []

    def protected(path, *arguments):
        tried.append(path)
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", protected)
        for maker in ("mkdtemp", "mkstemp", "NamedTemporaryFile"):
            patch.delattr(tempfile, maker)
        patch.setattr("bgam.storage.netcdf.version", lambda name: "0")
        with pytest.raises(bgam.BgamError, match="Permission denied"):
            fit.save(tmp_path / "fit.nc")
    # Made in the folder itself, a file inherits that folder's access rules.
    assert [path.parent for path in tried] == [tmp_path.resolve()]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_new_file_has_the_usual_access_and_a_replaced_one_its_own(saved):
    (usual := saved.with_name("usual")).touch()
    assert saved.stat().st_mode == usual.stat().st_mode
    saved.chmod(0o640)
    bgam.load(saved).save(saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    "value", [object(), {1}, collections.namedtuple("Pair", "a b")(1, 2), np.full((2, 2), None)]
)
def test_a_value_that_would_not_come_back_is_refused(value):
    with pytest.raises(bgam.BgamError, match="no stored form"):
        encode(value)


def test_a_basis_of_ones_own_loads_once_it_is_defined(tmp_path, monkeypatch):
    monkeypatch.setattr(basis, "_REGISTRY", dict(basis.registered()))

    @dataclasses.dataclass(frozen=True)
    class Powers(bgam.bases.Basis):
        name = "powers"
        degree: int

        @classmethod
        def learn(cls, context):
            return cls(3)

        def evaluate(self, x, orders):
            return x ** np.arange(self.degree + 1)

        def penalties(self):
            return [(np.diag([0.0, 0.0, 1.0, 1.0]), 2)]

    fit = bgam.Model("y ~ s(x, bs='powers')", bgam.datasets.load("saturating")).fit("reml")
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        bgam.load(tmp_path / "fit.nc").design_matrix(), fit.design_matrix()
    )
    monkeypatch.undo()
    with pytest.raises(bgam.BgamError, match=r"basis:powers.*define or import"):
        bgam.load(tmp_path / "fit.nc")
