"""Each of the search's rescues, on a model that ends worse without it."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from properties import known_truths
from properties.generated import TERMS, generate
from scipy import special, stats

import bgam
from bgam.correlation import Exponential
from bgam.engines.nuts import anchor
from bgam.latent import search
from bgam.latent.criterion import Criterion

pytestmark = pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
THREE_EFFECTS = "x + z + (1 + x + z | id)"
# What stands in for each rescue, to switch it off alone.
IDLE = {
    "_from_inside": lambda criterion, start: start,
    "Line": lambda *_: SimpleNamespace(change=np.zeros(len(search.SHIFTS))),
    "_released_together": lambda *_: (),
    "_without_constant_process": lambda *_: None,
}


def with_and_without(rescue, model, monkeypatch):
    fit = model.fit("reml")
    monkeypatch.setattr(search, rescue, IDLE[rescue])
    return fit, model.fit("reml")


@pytest.mark.parametrize(
    ("rescue", "seed", "terms", "hazard", "gain"),
    [
        ("_from_inside", 57, THREE_EFFECTS, "plain", 0.25),
        ("Line", 505, "s(x, by=g, k=5)", "small", 1.0),
        ("_released_together", 144, "s(x, k=5) + s(g, x, bs='sz', k=4)", "plain", 0.1),
    ],
)
def test_a_rescue_finds_a_better_optimum(rescue, seed, terms, hazard, gain, monkeypatch):
    monkeypatch.setitem(TERMS, THREE_EFFECTS, "lzis")
    model = generate(seed, terms, "gaussian", hazard=hazard).model()
    rescued, stuck = with_and_without(rescue, model, monkeypatch)
    assert rescued.marginal_loglik > stuck.marginal_loglik + gain


def test_a_constant_process_is_taken_out_of_the_intervals(monkeypatch):
    rng = np.random.default_rng(1)
    time = np.sort(rng.uniform(0, 10, 100))
    data = pd.DataFrame({"t": time, "y": np.sin(time) + 0.4 * rng.normal(size=100)})
    model = bgam.Model("y ~ s(t, k=10)", data, correlation=Exponential("t", nugget=True))
    rescued, stuck = with_and_without("_without_constant_process", model, monkeypatch)
    assert_allclose(rescued.marginal_loglik, stuck.marginal_loglik, atol=1e-3)
    assert stuck.coefficients["sd"]["Intercept"] > 1.5 * rescued.coefficients["sd"]["Intercept"]


def test_an_impossible_step_does_not_trap_the_samplers_anchor(monkeypatch):
    criterion = Criterion(generate(3, "s(x)", "poisson", "ar").model().specification, "posterior")
    state, _ = search.minimise(criterion, tolerance=0.01)
    likelihood = criterion.model.likelihood
    linearise, calls = likelihood.linearise, itertools.count()

    def only_at_the_mode(etas, scalars):
        call = next(calls)
        assert call < 1000, "the step is halved for ever"
        return linearise(etas, scalars) * (np.nan if call else 1)

    monkeypatch.setattr(likelihood, "linearise", only_at_the_mode)
    etas = anchor._with_process(criterion.model, likelihood, state, state.mode.etas)
    assert_allclose(etas, state.mode.etas)


@pytest.mark.parametrize(
    ("seed", "term"), [(175, "s(x, id, bs='fs', k=10)"), (237, "te(x, id, bs=c('cr', 're'), k=10)")]
)
def test_the_scan_covers_the_curves_of_subjects(seed, term, monkeypatch):
    rng = np.random.default_rng(seed)
    subjects = rng.choice([3, 6, 12])
    rows = subjects * rng.choice([15, 30])
    x, subject = rng.random(rows), np.arange(rows) % subjects
    y = rng.normal(size=subjects)[subject]
    y += rng.choice([0, 1, 3]) * rng.normal(size=subjects)[subject] * x
    y += rng.uniform(0, 0.8) * np.sin(
        rng.uniform(10, 24) * x + rng.uniform(0, 6, subjects)[subject]
    )
    data = pd.DataFrame({"x": x, "id": subject.astype(str), "y": y + rng.normal(0, 0.3, rows)})
    rescued, stuck = with_and_without("Line", bgam.Model(f"y ~ {term}", data), monkeypatch)
    assert rescued.marginal_loglik > stuck.marginal_loglik + 15


def test_a_dip_of_the_determinant_does_not_hold_the_search():
    rng = np.random.default_rng(0)
    x = rng.random(300)
    rng.random(300), rng.choice(3, 300), rng.normal(0, 0.3, 300)
    data = {"x": x, "y": np.exp(2 * np.sin(6 * x) - 1) + rng.normal(0, 0.5, 300)}
    free = bgam.Model("y ~ s(x, k=10)", data, link="log").fit("reml")
    # Importance sampling of the exact integral puts its maximum between 1.6 and 2.3.
    tau = free.hyperparameters.loc["tau[s(x)]", "estimate"]
    assert 1.6 < tau < 2.3
    # With tau fixed there, the starting sigma lies in a dip, where the observed edf is negative.
    fixed = bgam.Model(f"y ~ s(x, k=10, tau={tau})", data, link="log").fit("reml")
    assert fixed.marginal_loglik == pytest.approx(free.marginal_loglik, abs=1e-3)


def test_a_dip_that_mgcv_falls_into_is_no_better_by_the_exact_integral():
    """On these data mgcv 1.9 reports a REML score of 234.210, with an edf of 5.328."""
    rng = np.random.default_rng(0)
    x = rng.random(300)
    rng.random(300), rng.choice(3, 300), rng.normal(0, 0.3, 300)
    y = np.exp(2 * np.sin(6 * x) - 1) + rng.normal(0, 0.5, 300)

    ours, theirs = (
        bgam.Model("y ~ s(x, k=10)", {"x": x, "y": y}, link="log", like=like).fit("reml")
        for like in (None, "mgcv")
    )
    assert theirs.marginal_loglik == pytest.approx(-234.210, abs=1e-3)
    assert theirs.edf.sum() == pytest.approx(5.328, abs=0.01)
    tau, sigma = ours.hyperparameters["estimate"][["tau[s(x)]", "sigma"]]
    matrix = np.hstack(ours.specification.design.training)
    penalty = np.pad(ours.specification.design.terms[1].penalties[0].matrix, (1, 0))
    centre = ours.coefficients["estimate"].to_numpy()
    slopes = matrix * np.exp(matrix @ centre)[:, None] / sigma
    spread = np.linalg.inv(slopes.T @ slopes + penalty / tau**2)
    proposal = stats.multivariate_t(centre, spread, df=4)
    draws = proposal.rvs(40_000, random_state=1)
    logs = -np.sum((y - np.exp(draws @ matrix.T)) ** 2, axis=1) / 2 / sigma**2
    roughness = np.einsum("ia,ab,ib->i", draws, penalty, draws)

    def exact(tau):
        prior = -roughness / 2 / tau**2 - 8 * np.log(tau)
        return special.logsumexp(logs + prior - proposal.logpdf(draws))

    assert theirs.marginal_loglik > ours.marginal_loglik + 0.5
    assert exact(theirs.hyperparameters["estimate"]["tau[s(x)]"]) < exact(tau) - 0.5


@pytest.mark.parametrize("seed", [4, 8, 23, 44])
def test_the_default_fit_follows_no_dip_and_agrees_with_the_sampler(seed):
    rng = np.random.default_rng([seed, 65])
    x = rng.random((2, 300))[0]
    data = {"x": x, "y": np.exp(2 * np.sin(6 * x) - 1) + rng.normal(0, 0.5, 300)}
    model = bgam.Model("y ~ s(x, k=10)", data, link="log")
    fit, sampled = model.fit("reml"), model.fit(seed=1, chains=2, cores=1, progressbar=False)
    assert not fit.posterior.problems
    found, wanted = (f.hyperparameters.loc["tau[s(x)]"] for f in (fit, sampled))
    assert found["estimate"] == pytest.approx(wanted["estimate"], abs=0.7 * wanted["sd"])
    assert found["sd"] > wanted["sd"] / 2.5


def test_a_mode_that_is_lost_behind_the_barrier_is_not_a_failed_start():
    class Fragile(Criterion):
        lost = False

        def at(self, z, near=None):
            if self.barrier == 0.02 and not self.lost:
                self.lost = True
                raise np.linalg.LinAlgError("not positive definite")
            return super().at(z, near)

    rng = np.random.default_rng(0)
    subject, t = np.repeat(np.arange(20), 6), rng.normal(size=120)
    y = rng.normal(rng.normal(size=20)[subject] + rng.normal(size=20)[subject] * t)
    spec = bgam.Model("y ~ t + (1 + t | id)", {"y": y, "t": t, "id": subject}).specification
    fragile = Fragile(spec, "reml")
    found, converged = search.minimise(fragile)
    assert fragile.lost
    assert converged
    assert found.value == pytest.approx(search.minimise(Criterion(spec, "reml"))[0].value)


@pytest.mark.parametrize(("family", "seed"), [("binomial", 3), ("poisson", 0), ("poisson", 3)])
def test_a_correlation_at_its_limit_leaves_the_intervals_free_of_the_rows_order(family, seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"id": np.arange(240) // 6, "x": rng.random(240)})
    data["z"] = rng.normal(size=240)
    eta = np.sin(3 * data["x"]) + 0.3 * data["z"] + rng.normal(0, 0.8, 40)[data["id"]]
    responses = {"binomial": rng.logistic(eta - 0.6) > 0, "poisson": rng.poisson(np.exp(eta - 1))}
    data["y"], sds = responses[family], []
    for rows in (data, data.sample(frac=1, random_state=1)):
        fit = bgam.Model("y ~ s(x) + z + (1 + z | id)", rows, family).fit("reml")
        assert fit.hyperparameters.loc["corr[(1+z|id):Intercept,z]", "estimate"] < -0.99
        sds.append(fit.predict(data, scale="link", random="fitted").to_frame()["sd"])
    np.testing.assert_allclose(*sds, rtol=0.005)


def test_a_search_does_not_crawl_along_the_folds_of_many_subjects(monkeypatch):
    data = known_truths.generate(41, 1301).data
    steps, line_search = itertools.count(), search._line_search

    def counted(*arguments):
        assert next(steps) < 100
        return line_search(*arguments)

    spec = bgam.Model("y ~ te(x, z, k=13) + arm + (1 | id)", data, "shash").specification
    monkeypatch.setattr(search, "_line_search", counted)
    search.minimise(Criterion(spec.without_priors(), "reml"), 0.02)
    assert next(steps) > 5


def test_a_search_starts_afresh_if_there_is_no_mode_where_the_pilot_ended():
    case = known_truths.generate(40, 252)  # Student's t, 81% censored
    with pytest.warns(bgam.BgamWarning, match="Separation"):
        fit = bgam.Model(data=case.data, **case.arguments).fit("reml")
    assert np.isfinite(fit.posterior.centre()).all()
