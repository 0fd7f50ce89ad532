"""NUTS on factors and maps that are too large for dense algebra, made so by lowering the limits."""

import numpy as np
import pandas as pd
import pytest
from engines.test_pymc_density import SHORT, Reference, check

from bgam import Model
from bgam.correlation import ARMA
from bgam.design.smooths import field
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


def regions(count=14):
    """Return rows on a chain of regions with a shortcut, and with two more islands."""
    pairs = [(k, k + 1) for k in range(count - 2) if k != 8] + [(1, 5)]
    neighbours = {k: [sum(pair) - k for pair in pairs if k in pair] for k in range(count)}
    # Region 3 has no rows.
    codes = np.delete(np.arange(count), 3)[np.arange(len(SHORT)) % (count - 1)]
    return SHORT.assign(region=codes, twin=codes[::-1]), {"region": neighbours, "twin": neighbours}


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ s(x, k=4) + s(region, bs='mrf') + (1 | region)", "poisson"),
        ("y ~ x + s(region, bs='mrf')", "gaussian"),
        ("count ~ s(region, bs='mrf') + s(twin, bs='mrf') + (1 + x | id)", "negative_binomial"),
    ],
)
def test_a_map_has_pymcs_density(formula, family, monkeypatch):
    monkeypatch.setattr(field, "MANY_REGIONS", 4)
    data, knots = regions()
    model = Model(formula, data, family, knots={k: v for k, v in knots.items() if k in formula})
    target, reference = Target(*first_anchor(model.specification)[:2]), Reference(model)
    m, size, rng = reference.m, target.dimension, np.random.default_rng(0)
    maps = [term for term in model.specification.design.terms if term.field]
    assert len(target._fields) == len(maps) > 0
    islands, differences = 3 * len(maps), []
    # The last points lie beyond the tables.
    for head in [*rng.normal(0, 1, (2, m)), np.full(m, -6.0), np.full(m, 3.0)]:
        point, direction = np.r_[head, rng.normal(0, 0.3, size - m)], rng.normal(size=size)
        above, below = (target.log_density(point + h * direction)[0] for h in (1e-6, -1e-6))
        value, gradient = target.log_density(point)
        assert gradient @ direction == pytest.approx((above - below) / 2e-6, rel=1e-5)

        z, delta, _ = target.unpack(point + np.eye(size + 1, size, -1)[np.r_[0, m + 1 : size + 1]])
        beta = target.model.to_beta(delta)
        _, sizes, axes = np.linalg.svd((beta[1:] - beta[0]).T)
        # The islands' levels are normal, and move no coefficient, so they can be integrated out.
        spare = np.pad(axes[-islands:], ((0, 0), (m, 0)))
        curvature = [spare @ (gradient - target.log_density(point + v)[1]) for v in spare]
        pull = spare @ gradient
        value += (pull @ np.linalg.solve(curvature, pull) - np.linalg.slogdet(curvature)[1]) / 2
        own, log_jacobian = reference.locate(z[0], beta[0])
        # PyMC holds each constraint by an SD that is a fixed share of tau.
        hyper = target.model.constrain(z[0])[0]
        held = 3 * sum(np.log(hyper[term.penalties[0].key]) for term in maps)
        expected = reference.logp(own) - log_jacobian + held + np.log(sizes[:-islands]).sum()
        differences.append(value - expected)
    assert differences == pytest.approx([differences[0]] * 4, abs=1e-5)
