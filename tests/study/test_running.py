"""Executors, failures, checkpoints and refusals."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest

import bgam

FORMULA = "StO2 ~ Group + s(Day, by=Group, k=5)"


def run(**changes):
    arguments = {
        "data": bgam.datasets.simulate_tumour,
        "model": lambda data: bgam.Model(FORMULA, data),
        "question": lambda fit: fit.curve("Day", by="Group", n=11).difference("Group"),
        "truth": "truth",
        "grid": {"subjects": [4, 6]},
        "replicates": 4,
        "method": "reml",
        "workers": None if "executor" in changes else 1,
        "progressbar": False,
    }
    return bgam.study(**arguments | changes)


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.replicates, second.replicates, check_exact=True)


@pytest.fixture(scope="module")
def serial():
    return run()


def test_results_depend_on_the_seed_alone(serial):
    with ThreadPoolExecutor(3) as threads:
        assert_same(run(executor=threads), serial)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        assert_same(run(executor=processes), serial)
    assert serial.replicates["rmse"].is_unique
    assert set(run(seed=1).replicates["rmse"]).isdisjoint(serial.replicates["rmse"])
    alone = run(grid={"subjects": 6}, replicates=2)
    assert list(alone.replicates["rmse"]) == list(serial.replicates["rmse"][4:6])


def test_nuts_is_the_same_on_local_processes():
    options = {"method": "nuts", "fit_options": {"draws": 200, "chains": 2}, "replicates": 2}
    assert_same(run(workers=2, **options), run(**options))


def test_dask(serial):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        assert_same(run(executor=client.get_executor()), serial)


def test_a_script_needs_no_guard_and_may_print(tmp_path):
    script = tmp_path / "plan.py"
    script.write_text(f"""
import multiprocessing
import bgam

multiprocessing.set_start_method("spawn")
print("started")
formula = {FORMULA!r}

def model(data):
    print("fitting")
    return bgam.Model(formula, data)

result = bgam.study(bgam.datasets.simulate_tumour, model, lambda fit: fit.curve("Day"),
                    replicates=3, method="reml", workers=2)
print(result.table["replicates"].item())
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.split() == ["started", "3"], done.stderr
    assert done.stderr.count("fitting") == 3
    assert "Replicates" in done.stderr


def test_a_worker_that_dies_is_reported():
    with pytest.raises(bgam.BgamError, match="ended with code 3"):
        run(model=lambda data: os._exit(3), workers=2)


def test_what_cannot_be_sent_is_named():
    lock = threading.Lock()
    with pytest.raises(bgam.BgamError, match=r"cannot be sent.*lock"):
        run(model=lambda data: lock, workers=2)


def test_failures_are_counted_and_shown(tmp_path):
    def model(data):
        if len(data) == 40:
            raise RuntimeError("<too small>")
        return bgam.Model(FORMULA, data)

    for _ in range(2):
        with pytest.warns(bgam.BgamWarning, match="4 of 8 replicates failed"):
            result = run(model=model, checkpoint=tmp_path / "study")
        assert result.table[["replicates", "failed"]].to_numpy().tolist() == [[0, 4], [4, 0]]
    assert list(result.failures["error"]) == ["RuntimeError: <too small>"] * 4
    assert len(result.replicates) == 8
    assert "4 of 8" in repr(result) and "&lt;too small&gt;" in result._repr_html_()


def test_an_interrupted_study_resumes(tmp_path, serial):
    path, fits = tmp_path / "study.jsonl", []

    def model(data, limit=None):
        if len(fits) == limit:
            raise KeyboardInterrupt
        fits.append(data)
        return bgam.Model(FORMULA, data)

    with pytest.raises(KeyboardInterrupt):
        run(model=partial(model, limit=7), checkpoint=path)
    with path.open("a") as file:
        file.write('{"replicate": 3, "ce')
    fits.clear()
    assert_same(run(model=model, checkpoint=path), serial)
    # Two fits in each cell check the file, and one is new.
    assert len(fits) == 6
    assert_same(run(checkpoint=path, replicates=2), run(replicates=2))


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"prob": 0.9},
        {"method": "ml"},
        {"grid": {"subjects": [4, 7]}},
        {"data": partial(bgam.datasets.simulate_tumour, sd=10.01)},
        {"model": lambda data: bgam.Model(FORMULA, data, select=True)},
        {"model": lambda data: 1 / 0},
        {"question": lambda fit: fit.curve("Day", by="Group", n=12).difference("Group")},
        {"truth": 0},
    ],
)
def test_another_studys_checkpoint_is_refused(tmp_path, change):
    path = tmp_path / "study.jsonl"
    run(checkpoint=path, replicates=1)
    before = path.read_bytes()
    with pytest.raises(bgam.BgamError, match="another study"):
        run(checkpoint=path, **change)
    assert path.read_bytes() == before


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b"notes", b"[1]\n", b"{}\n", b"\x80\x04\n"])
def test_another_kind_of_file_is_left_alone(tmp_path, content):
    path = tmp_path / "file"
    path.write_bytes(content)
    with pytest.raises(bgam.BgamError, match="not the checkpoint"):
        run(checkpoint=path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": pd.DataFrame()}, "data must be a function"),
        ({"model": FORMULA}, "model must be a function"),
        ({"model": lambda data: data}, "model must return a Model"),
        ({"question": lambda fit: fit.coefficients}, "must return an Estimate"),
        ({"grid": {"subject": [4]}}, "All 4 replicates failed.*subject"),
        ({"grid": {"subjects": []}}, "one or more values"),
        ({"truth": [1, 2]}, "one number for each row"),
        ({"truth": "mean"}, "Unknown column 'mean'"),
        ({"replicates": 0}, "replicates must be"),
        ({"method": "mcmc"}, "Unknown method"),
        ({"fit_options": {"cores": 2}}, "key of fit_options"),
        ({"executor": 4}, "must be a concurrent.futures.Executor"),
        ({"design": pd.DataFrame()}, "design= is for"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(bgam.BgamError, match=message):
        run(**change)
