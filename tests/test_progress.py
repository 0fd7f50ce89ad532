"""Progress bars: when they show, and in a notebook that has no widgets."""

import subprocess
import sys
import threading
from contextlib import nullcontext

import pytest

from bgam import progress

NOTEBOOK = """
import sys, types

shell = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell)
sys.modules["ipywidgets"] = None

from bgam.progress import progress_bar

progress_bar(total=1, disable=True).close()
"""


def test_a_notebook_without_widgets_gets_no_warning():
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("patience", [-1.0, 60.0])
def test_only_slow_work_shows_a_bar_and_all_of_it_is_done(monkeypatch, capsys, patience):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    done = []
    progress.in_threads(done.append, range(9), 2)
    assert sorted(done) == list(range(9))
    assert ("1/9" in capsys.readouterr().err) == (patience < 0)
    progress.in_threads(done.append, range(9), 2, progressbar=False)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("patience", [0.0, 60.0])
def test_only_a_slow_call_shows_a_clock(monkeypatch, patience):
    shown = threading.Event()
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(progress, "progress_bar", lambda **_: nullcontext(shown.set()))
    with progress.waiting("check()"):
        shown.wait(0.01 if patience else 30)
    assert shown.is_set() == (not patience)
