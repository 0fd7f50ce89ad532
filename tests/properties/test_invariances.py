"""What must hold for every term type, family, method and correlation structure."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from properties.generated import LINKS, SCALABLE, STRUCTURES
from properties.scipy_densities import log_density
from properties.strategies import COVERING, fitted, for_all_models
from scipy import integrate

import bgam
from bgam.bases import registered
from bgam.families import FAMILIES
from bgam.results.means.log_likelihood import pointwise

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning", "error::RuntimeWarning")


def main(fit):
    """Name the main predictor, or else the last category's."""
    return ("mu", *fit.specification.family.contrasts)[-1]


def link(fit, rows=None):
    return fit.predict(rows, scale="link", parameter=main(fit)).to_frame()[["estimate", "sd"]]


def assert_same_fit(actual, expected):
    """Two searches stop at slightly different points, so compare in posterior SDs."""
    sd = expected["sd"].to_numpy()
    assert_allclose(actual["estimate"] / sd, expected["estimate"] / sd, rtol=0, atol=2e-3)
    assert_allclose(actual["sd"], sd, rtol=0.01)


def offset(case, rows):
    return np.log(rows["exposure"].to_numpy()) * ("offset" in case.formula[0])


def test_the_examples_reach_every_part():
    assert {recipe.family for recipe in COVERING} >= {*LINKS, *FAMILIES} - {"bernoulli"}
    built_in = {name for name, basis in registered().items() if "bgam." in basis.__module__}
    assert built_in <= {"tp", *re.findall(r"bs='(\w+)'", str(COVERING))}
    assert {recipe.structure for recipe in COVERING} == {None, *STRUCTURES}
    assert {recipe.method for recipe in COVERING} == {"reml", "ml", "gcv"}


@for_all_models
def test_the_order_and_index_of_the_rows_do_not_matter(recipe):
    case, fit, kept = fitted(recipe)
    shuffled = case.data.sample(frac=1, random_state=recipe.seed)
    result = link(case.on(shuffled.set_axis(shuffled.index % 5)).fit())
    order = shuffled.dropna().index
    assert list(result.index) == list(order % 5)
    assert_same_fit(result, link(fit, kept).loc[order])


@for_all_models
def test_labels_and_storage_types_do_not_matter(recipe):
    case, fit, kept = fitted(recipe)
    data = case.data.convert_dtypes(dtype_backend=["pyarrow", "numpy_nullable"][recipe.seed % 2])
    data["id"] = (99 - case.data["id"].str[1:].astype(int)).astype("int8")
    data["g"] = pd.Categorical(data["g"].map({"a": "z", "b": "é", "c": "k"}), ["z", "-", "é", "k"])
    data["month"] = case.data["month"].astype("float32")
    expected = link(fit, kept)
    assert_same_fit(link(case.on(data).fit()), expected)
    if "g" in fit.specification.design.columns:
        # As in mgcv, the allowance for smoothing uncertainty depends on the order of the terms.
        actual = link(case.on(data.assign(g=data["g"].astype(str))).fit())
        assert_same_fit(actual.assign(sd=expected["sd"]), expected)


@for_all_models
def test_results_and_priors_rescale_with_x_and_y(recipe):
    case, fit, kept = fitted(recipe)
    a = [1e-12, 1e-3, 7.0, 1e18][recipe.seed % 4]
    b = [1e-8, 1e9, 0.3][recipe.seed % 3] if case.family in SCALABLE else 1.0
    # The rank reduction of a thin plate in two covariates depends on their unit.
    a = 1.0 if "s(x, z" in recipe.terms else a
    scaled = case.on(case.data.assign(x=case.data["x"] * a, z=case.data["z"] * a))
    scaled.data["y"] = case.data["y"] * b
    rows = scaled.data.dropna()

    def undo(result):
        if case.options["link"] == "log":
            return result - [np.log(b) * (-1 if case.family == "hazard" else 1), 0]
        return result * b if case.options["link"] == "inverse" else result / b

    assert_same_fit(undo(link(scaled.fit(), rows)), link(fit, kept))

    # Draws with one seed differ with the signs of eigenvectors, but not in their spread.
    priors = [each.model().prior_fit(seed=1, chains=1) for each in (scaled, case)]
    for actual, expected in zip(*(p.specification.parameters for p in priors), strict=True):
        unit = 1.0
        if actual.name in ("tau", "sigma") and not case.family.endswith("lognormal"):
            power = {"identity": 1, "inverse": -1}.get(case.options["link"], 0)
            unit = b if actual.name == "sigma" else b**power
        unit /= a if actual.key.endswith("id)[z]]") else 1.0
        for q in (0.2, 0.9):
            assert_allclose(actual.prior.quantile(q), expected.prior.quantile(q) * unit, rtol=1e-6)
    actual, expected = undo(link(priors[0], rows)), link(priors[1], kept)
    assert_allclose(actual["sd"], expected["sd"], rtol=0.2)
    assert (np.abs(actual["estimate"] - expected["estimate"]) < 0.2 * expected["sd"]).all()


@for_all_models
def test_a_rows_prediction_depends_on_that_row_alone(recipe):
    _, fit, kept = fitted(recipe)
    everything = link(fit)
    for size in (1, 2, 9):
        rows = kept.sample(size, random_state=recipe.seed)
        assert_allclose(link(fit, rows), everything.loc[rows.index], rtol=1e-7, atol=1e-9)


@for_all_models
def test_terms_differences_and_slopes_agree_with_predictions(recipe):
    case, fit, kept = fitted(recipe)
    rows = kept.iloc[:5]
    terms = fit.specification.design.terms
    labels = [term.label for term in terms if term.predictor == main(fit)]
    # A category's smooth holds the shared one, but its random effects do not.
    labels += [t.label for t in terms if t.grouping and t.predictor == "mu" != main(fit)]
    parts = [fit.term(label, rows).to_frame()["estimate"] for label in labels]
    assert_allclose(sum(parts) + offset(case, rows), link(fit, rows)["estimate"], atol=1e-8)

    columns = {"z", "g", "stage", "month", "region", "id", "lat", "long"}
    columns &= set(fit.specification.design.columns)
    columns = [name for name in columns if re.search(rf"\b{name}\b", " ".join(case.formula))]
    if case.family == "lognormal" and recipe.structure == "unstructured":
        columns.append("visit")  # The mean depends on the visit's SD.
    if case.family == "lognormal" and fit.specification.design.weights:
        columns.append(fit.specification.design.weights)  # And on the row's weight.
    if case.family == "hazard":
        columns.append("y")  # The running time.
    if fit.specification.family.truncated and "exposure" in fit.specification.design.columns:
        columns.append("exposure")  # A hurdle's count has no rate, so a curve holds the median.
    row = rows.iloc[[0]].assign(exposure=1.0)
    at = {name: row[name].iloc[0] for name in columns} | {"x": [row["x"].iloc[0]]}

    def mean(**changes):
        return fit.predict(row.assign(**changes), random="typical").to_frame()["estimate"].values

    at = {name: value for name, value in at.items() if name != "id"}
    slope = fit.curve("x", at=at, random="typical").derivative().to_frame()["estimate"]
    central = (mean(x=row["x"] + 1e-5) - mean(x=row["x"] - 1e-5)) / 2e-5
    assert_allclose(slope, central, rtol=1e-4, atol=1e-6)
    if "g" in at and "g/id" not in recipe.terms:
        curves = fit.curve("x", by="g", at=at | {"g": ["a", "b", "c"]}, random="typical")
        differences = [mean(g=level) - mean(g="a") for level in "bc"]
        found = curves.difference("g").to_frame()["estimate"]
        assert_allclose(found, np.ravel(differences), atol=1e-8)


LOAD = """
import sys
from pathlib import Path
import numpy as np, pandas as pd, scipy.linalg, bgam

def refuse(*args, **kwargs):
    raise AssertionError("a decomposition ran")

for module in (np.linalg, scipy.linalg):
    for name in ("eigh", "eig", "svd", "qr", "cholesky"):
        setattr(module, name, refuse)
for path in Path(sys.argv[1]).glob("*.nc"):
    rows = pd.read_csv(path.with_suffix(".csv"), float_precision="round_trip")
    result = bgam.load(path).predict(rows).to_frame()
    np.save(path.with_suffix(".npy"), result[["estimate", "sd", "lower"]].to_numpy())
"""


def test_a_new_process_predicts_the_same_without_a_decomposition(tmp_path):
    expected = []
    for i, recipe in enumerate(COVERING):
        _, fit, kept = fitted(recipe)
        rows = kept.iloc[:4].assign(x=[0.9, 1.2, 1.7, 2.1])
        fit.save(tmp_path / f"{i}.nc")
        rows.to_csv(tmp_path / f"{i}.csv")
        expected.append(fit.predict(rows).to_frame()[["estimate", "sd", "lower"]])
    subprocess.run([sys.executable, "-W", "ignore", "-c", LOAD, tmp_path], check=True)
    for i, values in enumerate(expected):
        assert_allclose(np.load(tmp_path / f"{i}.npy"), values, rtol=1e-10)


@for_all_models
def test_the_pointwise_log_density_is_scipys(recipe):
    case, fit, kept = fitted(recipe)
    draw = {name: values.to_numpy()[0, 0] for name, values in fit.idata.posterior.items()}
    parts = fit.design_matrix(kept) * draw["beta"]
    second = parts.columns.str.match(r"(sigma|shape|phi|zi|hu):")
    eta = parts.loc[:, ~second].sum(axis=1).to_numpy() + offset(case, kept)
    if fit.specification.family.contrasts:
        # The shared terms count against the first category.
        names = ["shared", *fit.specification.family.contrasts]
        eta = np.array([parts.filter(regex=f"^{name}:").sum(axis=1) for name in names])
        eta[0] *= -1
    if second.any():
        name = fit.specification.design.predictors[1]
        value = np.exp(parts.loc[:, second].sum(axis=1))
        draw[name] = (value / (1 + value) if name in ("zi", "hu") else value).to_numpy()
    spec = fit.specification
    if clock := spec.design.clock:
        # The fit's own rule is only as fine as its estimates need.
        spec = replace(spec, design=spec.design.timed_by(replace(clock, density=200.0)))
        times = np.outer(np.linspace(0, 1, 201) ** 2, kept["y"])
        along = fit.design_matrix(pd.concat([kept] * len(times)).assign(y=times.ravel()))
        etas = (along.to_numpy() @ draw["beta"]).reshape(times.shape) + offset(case, kept)
        draw["cumulative"] = integrate.simpson(np.exp(etas), x=times, axis=0)
    rows = np.arange(0, len(kept), 7)
    actual = pointwise(spec, fit.posterior, rows)[0]
    expected = log_density(case, recipe.structure, kept, eta, draw)[rows]
    assert_allclose(actual, expected, rtol=1e-7, atol=1e-5 if "cumulative" in draw else 1e-8)


@for_all_models
def test_a_deleted_operator_or_misspelt_keyword_is_an_error(recipe):
    case, _, _ = fitted(recipe)
    text = case.formula[0]
    operators = re.finditer(r"\|\||[~+*/|,()=]", text)
    damaged = [f"{text[: m.start()]} {text[m.end() :]}" for m in operators]
    words = re.finditer(r"\w+(?=[=(])|(?<=')\w+(?=')", text)
    damaged += [f"{text[: m.end()]}q{text[m.end() :]}" for m in words]
    for formula in damaged:
        with pytest.raises(bgam.BgamError):
            replace(case, formula=[formula]).model()
