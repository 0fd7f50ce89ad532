"""Imports point down the list of layers, and the heavy libraries load only when needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import bgam

PACKAGE = Path(bgam.__file__).parent
LAYERS = [
    {"__init__", "__main__"},
    {"studies", "estimating_equations"},
    {"model"},
    {"fit", "specify"},
    {"comparison", "storage"},
    {"diagnostics"},
    {"results"},
    {"plots", "engines"},
    {"latent", "posterior"},
    {"specification"},
    {"design"},
    {"formula", "bases", "families", "correlation", "datasets"},
    {"priors"},
    {"symbolic"},
    {"arguments", "limits", "compiling"},
    {"progress", "frequencies"},
    {"document"},
    {"errors", "arrays", "threads"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("bgam."))


@pytest.mark.parametrize("part", sorted(DEPTH))
def test_imports_point_down(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert paths
    used = {name for path in paths for name in imported(path)} - {part, "__version__"}
    assert not {name for name in used if DEPTH[name] <= DEPTH[part]}


def test_every_part_has_a_layer():
    parts = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.rglob("*.py")}
    assert {part.removesuffix(".py") for part in parts} == set(DEPTH)


def test_empirical_bayes_loads_no_heavy_library():
    program = """
import sys, bgam
data = bgam.datasets.load("tumour_oxygen")
fit = bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data).fit("reml")
fit.curve("Day", by="Group").difference("Group").regions()
print({"pymc", "pytensor", "arviz", "arviz_stats", "matplotlib", "numba"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == "set()", result.stderr
