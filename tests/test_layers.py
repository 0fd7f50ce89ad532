"""Imports point down the layers and make no circle, and heavy libraries load only when needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import bgam

PACKAGE = Path(bgam.__file__).parent
# For a package, its parts from the top down. "*" stands for the files that are not listed.
LAYERS = {
    "bgam": [
        "__init__ __main__",
        "studies estimating_equations joint pooled",
        "model",
        "fit specify",
        "comparison storage",
        "diagnostics",
        "results",
        "sizing",
        "plots engines",
        "survival",
        "latent posterior",
        "covariance",
        "specification",
        "design",
        "formula bases families correlation datasets",
        "priors solvers",
        "symbolic",
        "arguments limits compiling",
        "progress frequencies",
        "document",
        "errors arrays threads",
    ],
    "bgam.correlation": ["*", "algebra", "series"],
    "bgam.design": ["*", "smooths term_priors", "terms", "data"],
    "bgam.diagnostics": ["checks figures", "*"],
    "bgam.engines": ["registry joint", "empirical nuts pymc", "*"],
    "bgam.engines.nuts": ["*", "kernel"],
    "bgam.results": ["reports", "*", "curves", "means", "estimates"],
    "bgam.results.estimates": ["estimate", "display operations", "*"],
    "bgam.storage": ["*", "format_1"],
}
MOST_FILES = 15
LISTS = ("bases", "families")  # Folders with one file for each of a kind.
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def imported(module):
    """Yield the package's modules that one imports anywhere, even for types or in a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            choices = [(f"{node.module}.{alias.name}", node.module) for alias in node.names]
        else:
            choices = (
                [(alias.name,) for alias in node.names] if isinstance(node, ast.Import) else []
            )
        for names in choices:
            found = (each for name in names for each in (name, f"{name}.__init__"))
            if target := next((each for each in found if each in MODULES), None):
                yield target


IMPORTS = {module: set(imported(module)) - {module} for module in MODULES}


def place(package, module):
    """Return a module's part of a package, and that part's depth."""
    part = module.removeprefix(f"{package}.").split(".")[0]
    depths = {name: depth for depth, layer in enumerate(LAYERS[package]) for name in layer.split()}
    is_folder = f"{package}.{part}.__init__" in MODULES
    part = part if part in depths or is_folder else "*"
    return part, depths[part]


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_down(package):
    inside = {name: place(package, name) for name in MODULES if name.startswith(f"{package}.")}
    assert {part for part, _ in inside.values()} == set(" ".join(LAYERS[package]).split())
    upward = [
        (module, target)
        for module, (part, depth) in inside.items()
        for target in IMPORTS[module] & inside.keys()
        if inside[target][0] != part and inside[target][1] <= depth
    ]
    assert upward in ([], [("bgam.__main__", "bgam.__init__")])


def test_every_package_with_subpackages_has_layers():
    packages = {name.removesuffix(".__init__") for name in MODULES if name.endswith("__init__")}
    assert {name.rpartition(".")[0] for name in packages - {"bgam"}} == set(LAYERS)


def test_there_is_no_circle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_each_folder_can_be_taken_in_at_a_glance():
    for folder in {path.parent for path in MODULES.values() if path.parent.name not in LISTS}:
        assert len(list(folder.glob("[!_]*.py"))) <= MOST_FILES, folder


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
