"""Compiled code is kept on disk, for as long as its sources stay the same."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba

from bgam import compiling

PROGRAM = """
import numpy as np
from bgam.correlation.algebra import callback, caller

function = callback.jit(caller.outer)
print(function(np.ones((1, 1)))[0, 0], sum(function.stats.cache_hits.values()))
"""
CALLER = """
from bgam.correlation.algebra.kalman import power

def outer(matrix):
    return power(matrix, 2)
"""


def test_a_change_to_a_called_file_is_compiled(tmp_path):
    shutil.copytree(compiling.PACKAGE, tmp_path / "bgam", ignore=lambda *_: ["__pycache__"])
    algebra = tmp_path / "bgam" / "correlation" / "algebra"
    (algebra / "caller.py").write_text(CALLER, encoding="utf-8")

    def run():
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run(), run()] == [["1.0", "0"], ["1.0", "1"]]
    source = (algebra / "kalman.py").read_text(encoding="utf-8")
    changed = source.replace("+= left[a, b] *", "+= 2 * left[a, b] *")
    (algebra / "kalman.py").write_text(changed, encoding="utf-8")
    assert run() == ["2.0", "0"]


def test_folders_that_refuse_are_passed_over_without_tempfile(tmp_path, monkeypatch):
    allowed, mkdir = [tmp_path / "user"], os.mkdir

    def guarded(path, *options):
        if not any(Path(path).is_relative_to(folder) for folder in allowed):
            raise PermissionError(path)
        mkdir(path, *options)

    monkeypatch.setattr(os, "mkdir", guarded)
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(allowed[0]))
    find = compiling._cache_folder.__wrapped__
    assert Path(find(str(tmp_path / "chosen"), ("symbolic",))).parent == allowed[0]
    allowed.clear()
    assert find("", ("symbolic",)) == ""


def test_nested_blocks_show_one_clock(capsys):
    for _ in range(2):
        with compiling.announce(), compiling.announce():
            numba.njit(lambda x: x + 1)(1.0)
        shown = capsys.readouterr().err
        assert "compiling" in shown and "\n" not in shown
