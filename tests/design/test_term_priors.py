"""Every form of a term's prior describes one distribution, and the formula chooses it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bgam
from bgam.design.term_priors import PRIORS, TermPrior

ROWS = np.arange(120)
DATA = pd.DataFrame(
    {"y": np.sin(ROWS), "x": np.cos(3 * ROWS), "z": np.sin(5 * ROWS), "g": (ROWS % 6).astype(str)}
)


@pytest.mark.parametrize(
    "term", ["(1 | g)", "(1 + x || g)", "(1 + x + z | g)", 's(x, g, bs="fs", k=4)']
)
def test_precision_root_and_draws_agree(term):
    spec, rng = bgam.Model(f"y ~ {term}", DATA).specification, np.random.default_rng(0)
    (prior,) = spec.term_priors
    hyper = {p.key: float(p.constrain(rng.normal())) for p in spec.parameters}
    root, size, identity = prior.root(hyper), 40_000, np.eye(prior.term.width)
    assert_allclose(root.T @ prior.precision(hyper) @ root, identity, atol=1e-9)
    coordinates = prior.draw(rng, hyper, rng.standard_normal((size, 1, len(root))))[:, 0]
    for effects in (prior.new_levels(hyper, size)(rng), prior.simplified[0] @ coordinates.T):
        white = np.linalg.solve(root, effects)
        assert_allclose(white @ white.T / size, identity, atol=0.03)


def test_a_prior_that_is_not_normal_is_never_treated_as_normal(monkeypatch, tmp_path):
    monkeypatch.setitem(PRIORS[False], "other", type("Other", (TermPrior,), {"gaussian": False}))
    model = bgam.Model('y > 0 ~ x + (1 | gr(g, dist="other"))', DATA, "binomial")
    fit = model.prior_fit(draws=20, seed=1)
    assert len(fit.predict(random="new").to_frame()) == len(DATA)
    for call in (
        lambda: model.fit("reml"),
        lambda: fit.predict(random="population").to_frame(),
        lambda: fit.save(tmp_path / "fit.nc"),
    ):
        with pytest.raises(bgam.BgamError, match="needs normal effects"):
            call()


@pytest.mark.parametrize(
    ("grouping", "message"),
    [
        (
            'gr(g, dist="cauchy")',
            "Unknown distribution.*Choose from 'gaussian',? (and )?'student'\\.",
        ),
        ('gr(g, dist="replaced")', "Unknown distribution"),
        ("gr(g, by=x)", "takes a grouping"),
    ],
)
def test_other_groupings_are_refused(grouping, message):
    with pytest.raises(bgam.BgamError, match=message):
        bgam.Model(f"y ~ (1 | {grouping})", DATA)
