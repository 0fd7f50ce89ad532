"""NUTS on factors and maps that are too large for dense algebra, made so by lowering the limits."""

import numpy as np
import pandas as pd
import pytest
from engines.test_pymc_density import SHORT, check

from bgam import Model
from bgam.correlation import ARMA
from bgam.engines.nuts import adjustment, stages
from bgam.engines.nuts.anchor import first_anchor
from bgam.engines.nuts.target import Target
from bgam.latent import arrangement
from bgam.solvers import choice


@pytest.fixture(autouse=True)
def all_is_large(monkeypatch):
    monkeypatch.setattr(stages, "MANY_LEVELS", 4)
    monkeypatch.setattr(stages, "ROTATED", 3)
    monkeypatch.setattr(arrangement, "SMALL_FACTOR", 4)
    monkeypatch.setattr(arrangement, "CROSSED", 0)
    monkeypatch.setattr("bgam.engines.nuts.target.worth_dividing", lambda *_: True)


def curvatures(target):
    """Return the eigenvalues of the curvature in the coefficients' standard normals."""
    m, steps = len(target.anchor.centre), 1e-3 * np.eye(target.dimension)
    rows = [target.log_density(-step)[1] - target.log_density(step)[1] for step in steps[m:]]
    return np.linalg.eigvalsh(np.array(rows)[:, m:] / 2e-3)


@pytest.mark.parametrize(
    ("formula", "family", "options", "count"),
    [
        ("y ~ s(x, k=4) + (1 | id) + (1 | day) + (1 | site:arm)", "gaussian", {}, 4),
        ("y ~ 0 + (1 | gr(id, dist='student')) + (1 | day)", "gaussian", {}, 3),
        ("count ~ arm + (1 + x | id) + (1 + z | day)", "negative_binomial", {}, 3),
        (["y ~ x + (1 | id)", "sigma ~ (1 | day)"], "gaussian", {}, 3),
        ("y ~ (1 | id) + (1 | day) + x", "gaussian", {"correlation": ARMA("day", "id")}, 3),
    ],
)
def test_crossed_factors_have_pymcs_density(formula, family, options, count, monkeypatch):
    monkeypatch.setattr(adjustment, "TOLERATED", 1.0)
    target = check(Model(formula, SHORT, family, **options), small=None)
    assert len(target._stages) == count
    assert len(target._record.adjustment.stretches)


@pytest.mark.parametrize("affordable", [0, np.inf])
@pytest.mark.parametrize("terms", ["(1 | a) + (1 | b)", "(1 | a) + (1 | b) + (1 | school)"])
def test_the_directions_that_factors_share_are_stretched(terms, affordable, monkeypatch):
    monkeypatch.setattr(choice, "AFFORDABLE", affordable)
    rng = np.random.default_rng(0)
    # Pupils meet only the teachers of their own school.
    school = np.arange(3000) % 6
    a, b = 20 * school + rng.integers(20, size=3000), 9 * school + rng.integers(9, size=3000)
    x = rng.random(3000)
    y = rng.normal(x + rng.normal(size=120)[a] + rng.normal(size=54)[b] + school % 2, 0.5)
    data = pd.DataFrame({"y": y, "x": x, "a": a, "b": b, "school": school})
    target = Target(*first_anchor(Model(f"y ~ x + {terms}", data).specification)[:2])
    assert curvatures(target) == pytest.approx(1.0, abs=0.6)
    target._adjust(directions=np.empty((0, 0)), stretches=np.empty(0))
    assert curvatures(target).min() < 0.05
