"""The quick forms of a hazard's sums, against the sums written out."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from survival.test_hazard import trial

import bgam
from bgam.design.repeated import Repeated
from bgam.latent import repeats
from bgam.latent.arrangement import Piece, block_product
from bgam.latent.criterion import Criterion
from bgam.survival.nodes import at_nodes, for_pilots


@pytest.mark.parametrize("moving", [0, 3])
@pytest.mark.parametrize("nodes", [slice(None), slice(7, 41)])
def test_repeated_columns_multiply_as_if_written_out(moving, nodes, monkeypatch):
    monkeypatch.setattr(repeats, "CHUNK", 16)
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(20), rng.integers(2, 6, 20))
    still = [Repeated(rng.normal(size=(20, width)), rows)[nodes] for width in (1, 4)]
    count, size = len(still[0]), 5 + moving
    parts = [still[0], *[rng.normal(size=(count, moving))] * bool(moving), still[1]]
    transform = rng.normal(size=(size, size))
    quick, whole = repeats.PartlyRepeated.of(parts, transform), np.hstack(parts) @ transform
    right, weights = rng.normal(size=(size, 2)), rng.normal(size=count)
    left = sparse.random_array((4, count), density=0.3, rng=rng, format="csr")
    piece = Piece(0, quick, np.arange(size)[None])
    np.testing.assert_allclose(quick @ right, whole @ right)
    np.testing.assert_allclose(quick.T @ weights, weights @ whole)
    np.testing.assert_allclose(left @ quick, left @ whole)
    np.testing.assert_allclose(quick[3:11], whole[3:11])
    np.testing.assert_allclose(quick.squares(right), np.square(whole @ right).sum(axis=1))
    np.testing.assert_allclose(block_product(piece, weights, piece), whole.T * weights @ whole)


@pytest.mark.parametrize(
    ("formula", "method"),
    [
        ("Surv(time, event) ~ s(x) + arm * I(time > 0.4)", "reml"),
        ("Surv(start, time, event) ~ s(time, by=arm) + offset(x) + offset(w * time)", "ml"),
        ("Surv(time, event) ~ arm:log(time) + (x | site) + (1 | pair)", "reml"),
    ],
)
def test_running_totals_give_the_criterion_of_many_nodes(formula, method):
    data = trial(600, (0.8, 1.6), 0.5).assign(w=np.arange(600) % 2 + 1, pair=np.arange(600) // 6)
    data["start"] = data["time"] * (np.arange(600) % 4) / 4
    spec = bgam.Model(formula, data, "hazard", weights="w").specification
    fine = replace(spec, design=spec.design.timed_by(replace(spec.design.clock, density=100.0)))
    assert len(for_pilots(fine).copies) == len(data)
    quick, slow = (Criterion(restate(fine), method) for restate in (for_pilots, at_nodes))
    z = quick.model.unconstrain({p.key: p.start for p in spec.parameters})
    ours, theirs = (each.differentiate(each.at(z)) for each in (quick, slow))
    assert ours.value == pytest.approx(theirs.value, abs=2e-4)
    for name in ("gradient", "neglected", "hessian"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-4)
    np.testing.assert_allclose(ours.mode.delta, theirs.mode.delta, atol=2e-4)
    assert theirs.neglected.max() > 0.005


def test_a_multiplier_far_from_zero_does_not_overflow_the_course():
    data = trial(600, (0.8, 1.6), 0.5)
    treated, found = 1.0 * (data["arm"] == data["arm"].max()), []
    data["time"] *= np.exp(-treated)
    for origin in 100, 2000:  # The first is too near for any overflow.
        dated = data.assign(year=origin + treated)
        fit = bgam.Model("Surv(time, event) ~ s(time, by=I(year))", dated, "hazard")
        asked = {"at": {"time": 0.3, "year": [origin, origin + 1]}, "scale": "survival"}
        found.append(fit.fit("reml").curve("year", **asked).to_frame())
    np.testing.assert_allclose(found[0]["estimate"], found[1]["estimate"], atol=0.002)
    np.testing.assert_allclose(found[0]["sd"], found[1]["sd"], rtol=0.1)
