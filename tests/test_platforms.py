"""What differs on Windows and macOS, as far as any machine can try it."""

import ast
import importlib
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import bgam
from bgam.studies.workers import LocalProcesses

PACKAGE = Path(bgam.__file__).parent
PRINTING = """
import bgam

def model(data):
    if len(data) == 40:
        raise RuntimeError("too few")
    return bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data)

def question(fit):
    return fit.curve("Day", by="Group", n=5).difference("Group")

fit = model(bgam.datasets.load("tumour_oxygen")).fit("reml")
other = bgam.Model("StO2 ~ Group * Day", bgam.datasets.load("tumour_oxygen")).fit("reml")
print(fit, fit.summary(), fit.check(), fit.anova(), question(fit), question(fit).regions())
print(bgam.compare({"smooth": fit, "line": other}))
fit.save("fit.nc")
print(bgam.load("fit.nc"))
for _ in range(2):
    print(bgam.study(bgam.datasets.simulate_tumour, model, question, grid={"subjects": [4, 6]},
                     replicates=2, method="reml", workers=1, checkpoint="study.jsonl"))
"""


def test_a_session_prints_in_any_code_page_and_names_its_files_encodings(tmp_path):
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", PRINTING],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONPATH": str(PACKAGE.parent)},
        capture_output=True,
        encoding="cp1252",
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.isascii()
    assert "Treatment - Control" in done.stdout and "too few" in done.stdout
    lines = done.stderr.splitlines()
    assert not [line for line in lines if "EncodingWarning" in line and str(PACKAGE) in line]


def test_no_text_that_could_be_printed_is_beyond_ascii():
    # Figures have their own fonts, and the others are patterns for input and a name within PyMC.
    exempt = ("plots/", "design/data/", "engines/names.py")
    found = []
    for path in PACKAGE.rglob("*.py"):
        if not path.relative_to(PACKAGE).as_posix().startswith(exempt):
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
            texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
            found += [text for text in texts if isinstance(text, str) and not text.isascii()]
    assert not found


def test_workers_begin_with_accelerate_at_one_thread():
    with LocalProcesses(1) as pool:
        assert pool.submit(os.getenv, "VECLIB_MAXIMUM_THREADS").result() == "1"


def test_no_public_name_hides_a_module():
    for module in pkgutil.iter_modules(bgam.__path__):
        if module.name != "__main__":
            assert importlib.import_module(f"bgam.{module.name}") is getattr(bgam, module.name)
    assert callable(bgam.study) and callable(bgam.gee)
