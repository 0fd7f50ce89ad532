"""The manual's examples run.

Each page's ```python blocks run in order, in one namespace and an empty folder, and may not warn.
A block is only compiled if the line above it is a comment ``<!-- not run: the reason -->``.
"""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from bgam.bases import basis

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(?P<skip><!-- not run: .+ -->\n+)?```python\n(?P<code>[\s\S]*?)^```$", re.M)
TRANSLATED_CALL = re.compile(r"`((?:model|fit|eb|curves)\.[^`]+)`")

pytestmark = pytest.mark.filterwarnings("error::bgam.BgamWarning")


@pytest.fixture(autouse=True)
def fresh_session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(basis, "_REGISTRY", basis.registered())  # one page adds a basis
    matplotlib.use("agg")
    yield
    plt.close("all")


def run(page):
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback show the page's own line.
        padding = "\n" * text.count("\n", 0, block.start("code"))
        code = compile(padding + block["code"], page, "exec")
        if not block["skip"]:
            exec(code, namespace)
    return namespace


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))],
    ids=lambda page: page.stem,
)
def test_the_examples_run(page):
    run(page)


def test_the_translations_from_r_run():
    page = ROOT / "docs" / "from-r.md"
    namespace = run(page)
    calls = TRANSLATED_CALL.findall(page.read_text(encoding="utf-8"))
    assert len(calls) > 40
    for call in calls:
        eval(compile(call, call, "eval"), namespace)
        plt.close("all")
