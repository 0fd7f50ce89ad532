"""Posteriors, families and bases are used through their interfaces, so a new one is one file."""

import ast
import inspect
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bgam
from bgam.bases import basis, registered
from bgam.design.smooths.schemes import SCHEMES
from bgam.engines.registry import ENGINES, Engine
from bgam.families import FAMILIES
from bgam.posterior import NormalPosterior, SampledPosterior

PACKAGE = Path(bgam.__file__).parent


def class_names(classes):
    shared = {"Family", "Basis", "Functions", "Posterior", "ABC", "object"}
    return {parent.__name__ for kind in classes for parent in kind.__mro__} - shared


# The names and classes of each kind, and the places that may tell them apart.
RULES = {
    "posterior": (
        {*ENGINES, "gee", "prior"},
        class_names([NormalPosterior, SampledPosterior]),
        # A criterion has a `method` of its own, and the data sets' generators have a `family`.
        ("posterior.py", "storage/", "engines/empirical/", "latent/"),
    ),
    "family": (set(FAMILIES), class_names(FAMILIES.values()), ("families/", "datasets/")),
    "basis": (
        {*registered(), *SCHEMES} - {"bs"},
        class_names(registered().values()),
        ("bases/", "design/smooths/schemes.py"),
    ),
}


def literals(node):
    parts = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return {part.value for part in parts if isinstance(part, ast.Constant)}


def distinctions(source, names, classes):
    """List the lines that test for one of some names or classes, or look a name up in a table."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare(left, _, others):
                found = any(literals(side) & names for side in (left, *others))
            case ast.MatchValue(value):
                found = literals(value) & names
            case ast.Tuple() | ast.List() | ast.Set():
                found = len(literals(node) & names) > 1
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]):
                used = {getattr(n, "id", getattr(n, "attr", None)) for n in ast.walk(kinds)}
                found = used & classes
            case ast.Call(ast.Attribute(_, "get"), [key, *_]) | ast.Subscript(_, key):
                found = "gaussian" in names and ast.unparse(key).endswith("family.name")
            case _:
                found = False
        if found:
            yield node.lineno


@pytest.mark.parametrize("kind", RULES)
def test_nothing_outside_tests_a_name_or_a_class(kind):
    names, classes, homes = RULES[kind]
    found = [
        f"{place}:{line}"
        for path in PACKAGE.rglob("*.py")
        if not (place := path.relative_to(PACKAGE).as_posix()).startswith(homes)
        for line in distinctions(path.read_text(encoding="utf-8"), names, classes)
    ]
    assert not found


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("posterior", "isinstance(p, posterior.NormalPosterior | int)"),
        ("posterior", "fit.method != 'gee'"),
        ("family", "name in ('lognormal',)"),
        ("family", "isinstance(family, Counts)"),
        ("family", "ADVICE.get(spec.family.name)"),
        ("basis", "SOME = ('cr', 'cs')"),
        ("basis", "match bs:\n    case 'mrf': pass"),
    ],
)
def test_the_search_finds_such_tests(kind, source):
    assert list(distinctions(source, *RULES[kind][:2]))


def copy_of(kind, monkeypatch):
    """Run a class's file again under other names, so that the copy is not even a subclass."""
    source = inspect.getsource(sys.modules[kind.__module__])
    source = source.replace(f"class {kind.__name__}(", "class Copy(")
    module = types.ModuleType("copied")
    monkeypatch.setitem(sys.modules, "copied", module)
    exec(source.replace(f'name = "{kind.name}"', 'name = "copied"'), vars(module))
    return module.Copy


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    subject, day = np.divmod(np.arange(144), 6)
    x = rng.random(144)
    eta = np.sin(5 * x) + rng.normal(0, 0.5, 24)[subject] + rng.normal(0, 0.3, 144)
    columns = {"y": np.exp(eta), "grade": np.digitize(eta + rng.logistic(size=144), [-1, 0, 1])}
    return pd.DataFrame({**columns, "x": x, "day": day, "id": subject, "region": subject % 4})


def answers(fit, data, tmp_path, scale="response"):
    fit.save(tmp_path / "fit.nc")
    figure = fit.plot_ppc(seed=1)
    drawn = np.concatenate([line.get_xydata() for line in figure.axes[0].lines])
    plt.close(figure)
    return [
        fit.coefficients,
        fit.hyperparameters,
        bgam.load(tmp_path / "fit.nc").predict(data, scale=scale).to_frame(),
        fit.simulate(data.head(12), seed=1).to_frame(),
        fit.residuals("deviance").to_frame(),
        fit.residuals("pearson").to_frame(),
        fit.check().findings[["kind", "term"]],
        pd.DataFrame(drawn),
    ]


def assert_same(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert_frame_equal(ours, theirs, rtol=1e-10)


def test_a_copy_of_the_lognormal_family_answers_alike(data, monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "copied", copy_of(FAMILIES["lognormal"], monkeypatch))
    errors = bgam.correlation.ARMA(time="day", group="id")

    def ask(family):
        fit = bgam.Model("y ~ s(x, k=5)", data, family, correlation=errors).fit("reml")
        earlier, later = data[data.day < 5], data[data.day == 5]
        with pytest.raises(bgam.BgamError, match="forecasts the logarithm"):
            fit.predict(later, history=earlier)
        spread = bgam.Model(["y ~ x", "sigma ~ x"], data, family, correlation=errors).fit("reml")
        forecast = fit.predict(later, history=earlier, scale="link").to_frame()
        return [*answers(fit, data, tmp_path), forecast, spread.coefficients]

    assert_same(ask("lognormal"), ask("copied"))


def test_a_copy_of_the_ordinal_family_answers_alike(data, monkeypatch, tmp_path):
    monkeypatch.setitem(FAMILIES, "copied", copy_of(FAMILIES["ordinal"], monkeypatch))
    fits = (bgam.Model("grade ~ x", data, name).fit("reml") for name in ("ordinal", "copied"))
    assert_same(*(answers(fit, data, tmp_path, "probability") for fit in fits))


def test_a_family_of_several_predictors_need_not_be_a_softmax(data, monkeypatch):
    plain = type("Plain", (FAMILIES["multinomial"],), {"name": "plain", "softmax": False})
    monkeypatch.setitem(FAMILIES, "plain", plain)
    fits = (
        bgam.Model("grade ~ x + g", data.assign(g=data.day > 2), name)
        for name in ("multinomial", "plain")
    )
    assert_same(*([model.fit("reml", seed=1).curve("x").to_frame()] for model in fits))


@pytest.mark.parametrize(
    "formula", ["y ~ x + s(region, bs='{}')", "y ~ te(x, region, bs=c('cr', '{}'))"]
)
def test_a_copy_of_a_basis_over_a_factor_answers_alike(formula, data, monkeypatch, tmp_path):
    monkeypatch.setattr(basis, "_REGISTRY", registered())
    copy_of(registered()["mrf"], monkeypatch)
    knots = {"region": {0: [1], 1: [0, 2], 2: [1, 3], 3: [2, 4], 4: [3]}}
    fits = (
        bgam.Model(formula.format(bs), data, knots=knots).fit("reml") for bs in ("mrf", "copied")
    )
    # The data have no row in region 4.
    assert_same(*(answers(fit, data.assign(region=4), tmp_path) for fit in fits))


def test_a_method_of_fitting_is_one_entry(data, monkeypatch, tmp_path):
    calls = []

    def run(spec, seed, draws=1000, chains=4, stretch=1.0):
        calls.append((draws, stretch))
        normal = ENGINES["reml"].fit(spec, seed)
        hyper = {key: values[:draws] for key, values in normal.hyper.items()}
        beta = normal.coefficients(slice(None))[:draws]
        return SampledPosterior(method="mine", chains=1, beta=beta, hyper=hyper)

    monkeypatch.setitem(ENGINES, "mine", Engine("My own fit", run, ("draws", "stretch")))
    model = bgam.Model("y ~ x", data, "gamma")
    fit = model.fit("mine", draws=400, stretch=2.0)
    assert "My own fit" in repr(fit.summary())
    answers(fit, data, tmp_path)
    fit.kfold(2, progressbar=False)
    assert [draws for draws, _ in calls] == [400] * 3 and calls[0][1] == 2.0
    with pytest.raises(bgam.BgamError, match="stretch"):
        model.fit("reml", stretch=2.0)
