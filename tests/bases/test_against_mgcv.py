"""Each basis against mgcv's smoothCon; tests/reference/smooths.R made the values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq

from bgam.design.build import build_design

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "smooths.json").read_text())
DATA, NEW = pd.DataFrame(REFERENCE["data"]), pd.DataFrame(REFERENCE["new"])
CASES = pytest.mark.parametrize("case", REFERENCE["fits"], ids=lambda case: case["term"][:40])
# How many of the first three derivatives a basis has, if not all.
ROUGH = {
    "s(x, m=1)": 1,
    "s(x, z)": 2,
    "s(x, z, m=c(2,0), k=15)": 2,
    's(x, z, bs="ts")': 2,
    's(x, bs="ps", m=c(1,3), k=14)': 2,
    's(x, bs="ps", m=1)': 2,
    's(x, bs="cp", m=c(1,1), k=7)': 2,
    's(x, bs="bs", m=2)': 2,
    's(x, bs="gp", m=c(1,2))': 1,
    's(x, bs="gp", m=c(2,1,1.5))': 1,
    'te(x, z, bs="tp", m=c(1,2))': 2,
}


def learn(text, knots=None, data=DATA):
    design, _ = build_design(f"y ~ 0 + {text}", data, weights=None, knots=knots, select=False)
    (term,) = design.terms
    return design, term


def predict(design, term, new):
    return term.values(design.encode(new, term.columns))


def by_level(design, term, rows, values):
    """Give each level of a random effect columns of its own, as mgcv does."""
    if term.grouping is None:
        return values
    levels = np.eye(len(term.grouping.levels))[
        term.grouping.codes(design.encode(rows, term.columns))
    ]
    return (levels[:, :, None] * values[:, None]).reshape(len(rows), -1)


def edf(gram, penalty):
    return np.trace(np.linalg.solve(gram + penalty, gram))


@CASES
def test_penalised_fit_matches(case):
    design, term = learn(case["term"], case["knots"])
    values, levels = by_level(design, term, DATA, design.training[0]), term.size // term.width
    assert term.size == case["width"]
    assert [levels * penalty.rank for penalty in term.penalties] == case["ranks"]
    gram, total = values.T @ values, 0
    for penalty, rank in zip(term.penalties, case["ranks"], strict=True):
        matrix = np.kron(np.eye(levels), penalty.matrix)

        def excess(rho, matrix=matrix, rank=rank):
            return edf(gram, np.exp(rho) * matrix) - term.size + rank / 2

        total = total + np.exp(brentq(excess, -16, 16)) * matrix
    beta = np.linalg.solve(gram + total, values.T @ DATA["y"])
    assert edf(gram, total) == pytest.approx(case["edf"], abs=1e-5)
    new = by_level(design, term, NEW, predict(design, term, NEW))
    assert new @ beta == pytest.approx(case["predicted"], abs=1e-4)
    assert term.null_dimension == term.size - np.linalg.matrix_rank(total, rtol=1e-12)


@pytest.mark.parametrize("case", REFERENCE["columns"], ids=lambda case: case["term"])
def test_columns_match_up_to_sign(case):
    design, _ = learn(case["term"])
    ours, theirs = design.training[0][:3], np.array(case["rows"])
    assert ours * np.sign((ours * theirs).sum(axis=0)) == pytest.approx(theirs, abs=1e-6)


@CASES
def test_rows_are_evaluated_alone_and_in_any_order(case):
    design, term = learn(case["term"], case["knots"])
    (values,) = design.training
    assert predict(design, term, DATA) == pytest.approx(values, abs=1e-9)
    assert predict(design, term, DATA.iloc[[17]]) == pytest.approx(values[[17]], abs=1e-9)
    shuffled = DATA.sample(frac=1, random_state=0)
    other, same = learn(case["term"], case["knots"], shuffled)
    ours, theirs = (
        prior_covariance(term, values),
        prior_covariance(same, predict(other, same, DATA)),
    )
    assert np.abs(ours - theirs).max() < 1e-7


def prior_covariance(term, values):
    precision = sum(penalty.matrix for penalty in term.penalties)
    return values[:30] @ np.linalg.pinv(precision, rtol=1e-12, hermitian=True) @ values[:30].T


@CASES
def test_tau_is_the_root_mean_square_of_the_prior(case):
    design, term = learn(case["term"], case["knots"])
    (values,) = design.training
    matrices = [penalty.matrix for penalty in term.penalties]
    # An adaptive smooth's penalties are parts of one, and are scaled together.
    for matrix in [sum(matrices)] if 'bs="ad"' in case["term"] else matrices:
        covariance = np.linalg.pinv(matrix, rtol=1e-13, hermitian=True)
        assert ((values @ covariance) * values).sum(axis=1).mean() == pytest.approx(1, rel=1e-4)


@CASES
def test_derivatives_match_finite_differences(case):
    design, term = learn(case["term"], case["knots"])
    numeric = [name for name in term.columns if pd.api.types.is_numeric_dtype(DATA[name])]
    new = NEW.assign(**{name: NEW[name] + 0.0137 for name in numeric})

    def at(derivative, name=None, shift=0.0):
        moved = new.assign(**{name: new[name] + shift}) if name else new
        return term.values(design.encode(moved, term.columns), derivative)

    orders = {}
    for name in (numeric * 3)[: ROUGH.get(case["term"], 3)]:
        expected = (at(orders, name, 1e-6) - at(orders, name, -1e-6)) / 2e-6
        orders = {**orders, name: orders.get(name, 0) + 1}
        assert at(orders) == pytest.approx(expected, abs=1e-4 * (1 + np.abs(expected).max()))
    assert not at({"elsewhere": 1}).any()
