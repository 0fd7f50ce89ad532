"""Cross-validation against ArviZ and against refits that go through the public interface."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bgam
from bgam.comparison.tasks import run_tasks

AR1 = bgam.correlation.ARMA(time="t", group="id")
QUIET = {"seed": 1, "chains": 2, "progressbar": False}
CASES = {
    "gaussian": ("y ~ x + (1 | id)", "gaussian", None),
    "correlated": ("y ~ x", "gaussian", AR1),
    "poisson": ("count ~ x + (1 | id)", "poisson", None),
    "latent": ("count ~ x", "poisson", AR1),
}


@cache
def simulated():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"id": np.repeat(np.arange(20), 4), "t": np.tile(np.arange(4), 20)})
    data["x"] = rng.uniform(-1, 1, 80)
    eta = 1 + 0.7 * data.x + rng.normal(0, 0.6, 20)[data.id]
    return data.assign(y=eta + rng.normal(0, 0.5, 80), count=rng.poisson(np.exp(eta)))


def fit_to(case, data):
    formula, family, correlation = CASES[case]
    return bgam.Model(formula, data, family, correlation=correlation).fit(**QUIET)


@cache
def fitted(case):
    return fit_to(case, simulated())


def brute_force(case, rows):
    """Return the log density of one subject's `rows` from a refit, and its Monte Carlo error."""
    data, rng = simulated(), np.random.default_rng(2)
    out, rest = data.iloc[rows], data.drop(index=rows)
    subject = out.id.iloc[0]
    known = rest[rest.id == subject]
    draws = fit_to(case, rest).idata["posterior"].to_dataset().stack(s=("chain", "draw"))

    def get(name, **where):
        return draws[name].sel(where).to_numpy().reshape(-1, 1, 1)

    def line(frame):
        return get("beta", coef="Intercept") + get("beta", coef="x") * frame.x.to_numpy()

    # Draws of the posterior, by fresh draws of what is random, by rows.
    eta, z = line(out), rng.standard_normal((2000, 200, len(out)))
    if CASES[case][2] is None:
        own = f"(1|id)[{subject}]"
        eta = eta + (get("beta", coef=own) if len(known) else get("tau") * z[..., :1])
    else:
        t = np.concatenate([known.t, out.t])
        root = np.linalg.cholesky(get("phi") ** np.abs(np.subtract.outer(t, t)))
        root *= get("sigma" if case == "correlated" else "latent_sd")
        m = len(known)
        if case == "correlated":
            errors = (known.y.to_numpy() - line(known)).mT
        else:
            errors = draws["latent"].sel(row=known.index).to_numpy().T[..., None]
        eta = eta + (root[:, m:, :m] @ np.linalg.solve(root[:, :m, :m], errors)).mT
        root = root[:, m:, m:]
    if case == "correlated":
        white = np.linalg.solve(root, (out.y.to_numpy() - eta).mT).mT
        density = stats.norm.logpdf(white) - np.log(np.diagonal(root, 0, 1, 2))[:, None]
    elif case == "gaussian":
        density = stats.norm.logpdf(out.y, eta, get("sigma"))
    else:
        eta = eta + z @ root.mT if case == "latent" else eta
        density = special.xlogy(out["count"].to_numpy(), np.exp(eta)) - np.exp(eta)
        density -= special.gammaln(out["count"].to_numpy() + 1)
    likelihood = np.exp(density.sum(axis=2)).mean(axis=1)
    error = az.mcse(likelihood.reshape(2, -1), method="mean") / likelihood.mean()
    return np.log(likelihood.mean()), float(error)


@pytest.mark.filterwarnings("ignore:Importance sampling")
@pytest.mark.parametrize("group", [None, "id"])
@pytest.mark.parametrize("case", CASES)
def test_loo_agrees_with_refits(case, group):
    found = fitted(case).loo(group, progressbar=False)
    for unit in (5, 14):
        rows = [unit] if group is None else list(range(4 * unit, 4 * unit + 4))
        expected, error = brute_force(case, rows)
        # Importance sampling has an error of its own, taken here to be up to twice as large.
        assert found.elpd_i.values[unit] == pytest.approx(expected, abs=4 * np.sqrt(5) * error)
        assert error < 0.03


@pytest.mark.parametrize("case", ["correlated", "latent"])
def test_refits_agree_with_importance_sampling(case, monkeypatch):
    from bgam.comparison import cross_validation

    fit, smooth = fitted(case), cross_validation.leave_out
    expected = [fit.loo(group, refit=True, progressbar=False) for group in (None, "id")]

    def failing(*arguments):
        found = smooth(*arguments)
        found[:2, 3] = -99.0, 2.0
        return found

    monkeypatch.setattr(cross_validation, "leave_out", failing)
    with pytest.warns(bgam.BgamWarning, match="'3'.*refit=True"):
        assert fit.loo().warning
    found = [fit.loo(refit=True, progressbar=False), fit.loo("id", progressbar=False)]
    for ours, theirs in zip(found, expected, strict=True):
        assert not ours.warning and ours.influence_pareto_k[3] == 2
        np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=0.1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", ["gaussian", "correlated"])
def test_loo_is_arviz_s_and_survives_saving(case, tmp_path):
    fitted(case).save(tmp_path / "fit.nc")
    ours = bgam.load(tmp_path / "fit.nc").loo()
    theirs = az.loo(fitted(case).to_arviz(posterior_predictive=False), pointwise=True)
    assert isinstance(ours, type(theirs)) and "elpd_loo" in repr(ours)
    np.testing.assert_allclose(ours.elpd_i, theirs.elpd_i, atol=2e-3)
    assert (ours.se, ours.p) == pytest.approx((theirs.se, theirs.p), abs=0.01)


@pytest.mark.filterwarnings("ignore:Importance sampling")
def test_long_series_use_fewer_draws(monkeypatch):
    full = fitted("correlated").loo()
    monkeypatch.setattr("bgam.comparison.held_out.LONG", 50)
    thinned = fitted("correlated").loo()
    assert (full.n_samples, thinned.n_samples) == (2000, 1000)
    assert thinned.elpd == pytest.approx(full.elpd, abs=0.3)


def test_kfold_of_every_row_is_the_closed_form_of_least_squares():
    data = simulated().head(30)
    found = bgam.Model("y ~ x", data).fit("reml").kfold(30, progressbar=False)
    x, y = np.column_stack([np.ones(30), data.x]), data.y.to_numpy()
    leverage = np.diag(hat := x @ np.linalg.pinv(x))
    residuals = y - hat @ y
    variance = (residuals @ residuals - residuals**2 / (1 - leverage)) / 27
    expected = stats.t.logpdf(residuals / (1 - leverage), 27, 0, np.sqrt(variance / (1 - leverage)))
    np.testing.assert_allclose(found.elpd_i, expected, atol=0.02)
    sampled = bgam.Model("y ~ x", data).fit("reml").loo()
    assert sampled.elpd == pytest.approx(expected.sum(), abs=0.3)


def test_kfold_of_subjects_is_near_loo_and_the_same_on_any_executor():
    fit = bgam.Model(CASES["gaussian"][0], simulated()).fit("reml")
    found = fit.kfold(20, "id", progressbar=False)
    assert found.elpd == pytest.approx(fitted("gaussian").loo("id", refit=False).elpd, abs=1.5)
    spawn = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, spawn)):
        with executor:
            again = fit.kfold(20, simulated().id, executor=executor, progressbar=False)
        np.testing.assert_allclose(again.elpd_i, found.elpd_i, rtol=1e-10)
    first, second = (fit.kfold(4, seed=seed, progressbar=False).elpd for seed in (1, 2))
    assert first != second


def test_a_task_s_seed_does_not_depend_on_the_other_tasks():
    def seeds(numbers):
        options = {"seed": 7, "executor": None, "progressbar": False, "title": ""}
        return dict(run_tasks(lambda _, seed: seed, dict.fromkeys(numbers), **options))

    assert seeds([2])[2] == seeds([0, 1, 2])[2] and len(set(seeds(range(5)).values())) == 5


def test_refusals():
    data, fit, serial = simulated(), fitted("gaussian"), fitted("correlated")
    model = bgam.Model("y ~ x", data)
    for call, message in [
        (model.prior_fit(1, draws=50).loo, "prior"),
        (bgam.gee("y ~ x", data, group="id").kfold, "GEE"),
        (lambda: fit.loo("t"), r"group=data\['t'\]"),
        (lambda: fit.loo([1, 2, 3]), "each of the 80 rows"),
        (lambda: fit.loo(np.zeros(80)), "every row"),
        (lambda: fit.loo(data.id.where(data.id > 0)), "missing"),
        (lambda: fit.loo(executor=4), "Executor"),
        (lambda: fit.kfold(21, "id"), "from 2 to .* 20"),
        (lambda: serial.loo("t"), "cut through"),
        (serial.kfold, "group="),
        (lambda: bgam.Model("y ~ factor(id)", data).fit("reml").kfold(4, "id"), "cannot estimate"),
    ]:
        with pytest.raises(bgam.BgamError, match=message):
            call()


@pytest.mark.parametrize(("case", "group"), [("poisson", "id"), ("correlated", "id")])
def test_loo_of_empirical_bayes_is_near_its_refits(case, group):
    formula, family, correlation = CASES[case]
    fit = bgam.Model(formula, simulated(), family, correlation=correlation).fit("reml")
    found, exact = fit.loo(group, progressbar=False), fit.kfold(20, group, progressbar=False)
    assert found.elpd == pytest.approx(exact.elpd, abs=2)


def test_reml_scores_a_small_regression_as_students_t_does():
    rng = np.random.default_rng(0)
    x = rng.random(20)
    y, columns = x + rng.normal(size=20), np.column_stack([np.ones(20), x])
    hat = columns @ np.linalg.pinv(columns)
    e, free = y - hat @ y, 1 - np.diag(hat)
    exact = stats.t.logpdf(e / free, 17, scale=np.sqrt((e @ e - e**2 / free) / 17 / free))
    fit = bgam.Model("y ~ x", pd.DataFrame({"x": x, "y": y})).fit("reml")
    assert fit.loo().elpd == pytest.approx(exact.sum(), abs=0.2)
