"""Progress bars in a notebook that has no widgets."""

import subprocess
import sys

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
