"""NUTS against quadrature, and its promises: seeds, repairs and interruption."""

import _thread
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from properties.generated import numbered
from scipy import special, stats

import bgam
from bgam.engines.convergence import diagnose, shortfalls
from bgam.engines.nuts import chains, sampling
from bgam.engines.nuts.anchor import first_anchor

BENCHMARKS = {
    "tumour_oxygen": ("StO2 ~ Group + s(Day, by=Group, k=5)", "gaussian"),
    "co2": ("uptake ~ treatment * type + s(plant, bs='re') + s(conc, by=treatment, k=7)", "gamma"),
    "four_normal": ("y ~ s(x0) + s(x1) + s(x2) + s(x3)", "gaussian"),
    "four_poisson": ("y ~ s(x0) + s(x1) + s(x2) + s(x3)", "poisson"),
    "binary_trial": ("y ~ arm + s(week, by=arm) + (1 | id)", "binomial"),
    "subject_curves": ("y ~ s(t) + s(t, id, bs='fs', m=1, k=8)", "gaussian"),
}
OTHERS = {
    "te": ("four_normal", "y ~ te(x1, x2)", "gaussian"),
    "negative binomial": ("four_poisson", "y ~ s(x1) + s(x2)", "negative_binomial"),
    "sigma": ("saturating", ["y ~ s(x)", "sigma ~ s(x)"], "gaussian"),
}


def model_of(name):
    source, formula, family = OTHERS[name] if name in OTHERS else (name, *BENCHMARKS[name])
    return bgam.Model(formula, bgam.datasets.load(source), family)


def assert_mean(draws, expected):
    """Allow four Monte Carlo errors."""
    error = array_stats.mcse(draws.reshape(4, -1), chain_axis=0, draw_axis=1)
    assert draws.mean() == pytest.approx(expected, abs=4 * error)


@pytest.mark.parametrize("name", [*BENCHMARKS, *OTHERS])
def test_default_fits_converge(name):
    posterior = model_of(name).fit(seed=1, progressbar=False).posterior
    everything = np.column_stack([*posterior.hyper.values(), posterior.beta])
    chains = everything.T.reshape(-1, 4, 1000)
    assert not posterior.stats["diverging"].any()
    assert array_stats.rhat(chains, chain_axis=1, draw_axis=2).max() <= 1.01
    assert array_stats.ess(chains, chain_axis=1, draw_axis=2).min() >= 1000


def test_an_sd_that_varies_widely_over_few_rows_needs_no_repair():
    data = pd.read_csv(Path(__file__).parents[1] / "reference/parity_data/mcycle.csv")
    model = bgam.Model(["accel ~ s(times, k=20)", "sigma ~ s(times)"], data, like="mgcv")
    posterior = model.fit(seed=1, progressbar=False).posterior
    assert not posterior.notes
    assert posterior.convergence["ess_bulk"] > 3000


def test_a_one_way_layout_matches_quadrature():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(30), 3)
    y = rng.normal(0, 0.4, 30)[g] + rng.normal(size=90)
    priors = {"Intercept": bgam.Prior("Normal", mu=1, sigma=0.5)}
    model = bgam.Model("y ~ (1 | g)", pd.DataFrame({"y": y, "g": g}), priors=priors)
    posterior = model.fit(seed=2, progressbar=False).posterior

    tau, sigma = np.meshgrid(np.linspace(0.004, 1.6, 200), np.linspace(0.5, 1.7, 100))
    means = y.reshape(30, 3).mean(axis=1)
    within, between = ((y - means[g]) ** 2).sum(), ((means - means.mean()) ** 2).sum()
    variance = tau**2 + sigma**2 / 3
    log_density = (
        -60 * np.log(sigma)
        - within / (2 * sigma**2)
        - 29 / 2 * np.log(variance)
        - between / (2 * variance)
        + stats.norm.logpdf(means.mean(), 1, np.sqrt(variance / 30 + 0.25))
        + stats.t.logpdf([tau, sigma], 3, scale=2.5 * model.specification.prior_scale).sum(axis=0)
    )
    weights = special.softmax(log_density)
    intercept = (means.mean() * 30 / variance + 4) / (30 / variance + 4)
    assert_mean(posterior.hyper["tau[(1|g)]"], (weights * tau).sum())
    assert_mean(posterior.hyper["sigma"], (weights * sigma).sum())
    assert_mean(posterior.beta[:, 0], (weights * intercept).sum())


def test_a_skewed_posterior_under_a_heavy_tailed_prior_matches_quadrature():
    data = pd.DataFrame({"y": [0, 0, 1, 0, 0, 0]})
    priors = {"Intercept": bgam.Prior("StudentT", nu=4, mu=0.5, sigma=1.5)}
    fit = bgam.Model("y ~ 1", data, "poisson", priors=priors).fit(seed=3, progressbar=False)
    grid = np.linspace(-25, 5, 6001)
    weights = special.softmax(grid - 6 * np.exp(grid) + stats.t.logpdf(grid, 4, 0.5, 1.5))
    assert_mean(fit.posterior.beta[:, 0], weights @ grid)
    assert_mean(fit.posterior.beta[:, 0] ** 2, weights @ grid**2)


def test_nearly_collinear_columns_are_not_shrunk():
    rng = np.random.default_rng(1)
    year = np.repeat(np.arange(2000, 2021), 5)
    data = pd.DataFrame({"year": year, "y": (year - 2010) ** 2 / 10 + rng.normal(size=105)})
    fit = bgam.Model("y ~ year + I(year^2)", data).fit(seed=1, progressbar=False)
    assert_mean(fit.posterior.beta[:, 2], np.polyfit(year - 2010, data["y"], 2)[0])


@pytest.mark.parametrize("name", ["tumour_oxygen", "co2"])
def test_a_seed_fixes_the_draws_on_any_number_of_cores(name):
    model = model_of(name)
    first, again, other = (
        model.fit(seed=seed, cores=cores, draws=200, progressbar=False).posterior.beta
        for seed, cores in [(5, 1), (5, 2), (6, 2)]
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_run_that_diverges_repairs_itself_and_says_so():
    x = np.linspace(0, 1, 100)
    y = np.random.default_rng(0).poisson(np.exp(5 * np.sin(5 * x) - 2))
    model = bgam.Model("y ~ s(x, k=10)", pd.DataFrame({"x": x, "y": y}), "poisson")
    fit = model.fit(seed=1, progressbar=False, target_accept=0.6)
    assert "divergences" in fit.posterior.notes[0]
    assert "smaller steps" in str(fit.summary())
    assert not fit.idata["sample_stats"]["diverging"].any()


def test_a_fit_warns_when_no_repair_works(monkeypatch):
    monkeypatch.setattr(sampling, "shortfalls", lambda *_: {"r_hat": "an R-hat of 1.500"})
    with pytest.warns(bgam.BgamWarning, match="R-hat of 1.500, even after 3 repairs"):
        fit = model_of("tumour_oxygen").fit(seed=1, draws=100, progressbar=False)
    assert fit.posterior.size == 400


def test_dear_chains_that_a_repair_leaves_far_apart_are_not_redone(monkeypatch):
    monkeypatch.setattr(sampling, "shortfalls", lambda *_: {"r_hat": "an R-hat of 1.500"})
    monkeypatch.setattr(sampling, "APART", 0.9)
    monkeypatch.setattr(sampling, "AFFORDABLE", 1)
    with pytest.warns(bgam.BgamWarning, match="even after 1 repair,"):
        model_of("tumour_oxygen").fit(seed=1, draws=100, progressbar=False)


def test_a_repair_keeps_the_sampler_if_a_stuck_chain_would_stop_it_from_starting(monkeypatch):
    ruled_out = SimpleNamespace(dimension=1, log_density=lambda point: (-np.inf, point))
    monkeypatch.setattr(sampling.Target, "refitted", lambda *_: ruled_out)
    monkeypatch.setattr(sampling, "shortfalls", lambda *_: {"divergences": "9 divergences"})
    model = model_of("tumour_oxygen")
    with pytest.warns(bgam.BgamWarning, match="even after 3 repairs"):
        fit = model.fit(seed=1, draws=100, progressbar=False, target_accept=0.99)
    assert fit.posterior.notes[:2] == (
        "A run had 9 divergences; it was redone with smaller steps (target_accept=0.999).",
        "A run had 9 divergences; it was redone.",
    )


@pytest.mark.parametrize("fault", ["shifted", "wider", "slow"])
def test_one_bad_coefficient_among_many_is_found(fault):
    rng = np.random.default_rng(0)
    hyper, beta = rng.normal(size=(4000, 2)), rng.normal(size=(4000, 500))
    assert not shortfalls(diagnose(hyper, beta, np.zeros(4000), 4), 4000)
    if fault == "slow":
        beta[:, 321] = np.repeat(beta[:200, 321], 20)
    else:
        beta[:1000, 321] += 0.6 if fault == "shifted" else beta[:1000, 321]
    assert shortfalls(diagnose(hyper, beta, np.zeros(4000), 4), 4000)


@pytest.mark.parametrize("method", ["nuts", "reml"])
def test_separation_is_finite_and_named(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"arm": np.repeat(list("abc"), 30), "x": rng.random(90)})
    data["y"] = rng.binomial(1, 0.5, 90) * (data["arm"] != "c")
    with pytest.warns(bgam.BgamWarning, match="Separation in 'arm':"):
        fit = bgam.Model("y ~ arm + x", data, "binomial").fit(method, seed=1, progressbar=False)
    assert np.isfinite(fit.coefficients.to_numpy()).all()


def test_ctrl_c_raises_and_stops_the_chains(request):
    # A shell starts a background job with interrupts ignored.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    model = model_of("binary_trial")
    model.fit(seed=1, draws=10, tune=50, progressbar=False)
    threading.Timer(1.0, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(seed=1, draws=20_000, progressbar=False)
    time.sleep(0.2)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.15


def test_the_progress_bar_can_be_turned_off(capfd):
    model = model_of("tumour_oxygen")
    model.fit(seed=1)
    assert "Sampling" in capfd.readouterr().err
    model.fit(seed=1, progressbar=False)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("method", ["nuts", "reml"])
def test_slopes_on_a_calendar_year_keep_their_variance(method):
    rng = np.random.default_rng(0)
    g, t = np.repeat(np.arange(20), 7), np.tile(np.arange(-3, 4), 20)
    y = rng.normal(size=20)[g] + rng.normal(0, 0.2, 20)[g] * t + rng.normal(size=140)
    data = pd.DataFrame({"y": y, "g": g, "year": t + 2010, "t": t})
    raw, centred = (
        bgam.Model(f"y ~ {x} + ({x} | g)", data).fit(method, seed=1, progressbar=False)
        for x in ("year", "t")
    )
    assert "those at year = 2010" in " ".join(str(raw.summary()).split())
    ours, expected = (fit.predict(data.iloc[:14]).to_frame() for fit in (raw, centred))
    np.testing.assert_allclose(ours[["estimate", "sd"]], expected[["estimate", "sd"]], atol=0.05)


@pytest.mark.parametrize(
    ("coefficients", "where", "fails"),
    [(400, "beta", True), (8000, "beta", False), (8000, "hyper", True)],
)
def test_only_the_largest_of_very_many_coefficients_may_pass_1_01(coefficients, where, fails):
    rng = np.random.default_rng(0)
    draws = {"hyper": rng.normal(size=(4000, 2)), "beta": rng.normal(size=(4000, coefficients))}
    halves = draws[where][:, 0].reshape(8, 500)
    halves = halves - halves.mean(axis=1, keepdims=True) + np.repeat([0.15, -0.15], 4)[:, None]
    draws[where][:, 0] = halves.ravel()
    convergence = diagnose(draws["hyper"], draws["beta"], np.zeros(4000), 4)
    assert 1.01 < convergence["r_hat"] < 1.014
    assert ("r_hat" in shortfalls(convergence, 4000)) == fails


def tangled():
    rng = np.random.default_rng(0)
    x = rng.random(600)
    eta = np.sin(5 * x)
    return pd.DataFrame(
        {
            "x": x,
            "skewed": eta + 0.5 * np.sinh(np.arcsinh(rng.normal(size=600)) + 0.5),
            "choice": (np.c_[0 * x, eta, x, -x] + rng.gumbel(size=(600, 4))).argmax(axis=1),
        }
    )


@pytest.mark.parametrize(("response", "family"), [("skewed", "shash"), ("choice", "multinomial")])
def test_what_trades_off_in_the_likelihood_mixes_at_once(response, family):
    model = bgam.Model(f"{response} ~ s(x, k=8)", tangled(), family)
    run = model.fit(seed=1, chains=2, draws=500, progressbar=False).posterior
    assert not run.notes
    assert run.convergence["ess_bulk"] > 400


def test_no_chain_starts_where_it_could_never_move():
    # Separated categories under the cloglog link, whose density falls doubly exponentially.
    model, anchor, *_ = first_anchor(numbered(718).model().specification)
    target = sampling.Target(model, anchor)
    start = chains._as_nutpie_model(target).initial_point_func
    assert min(target.log_density(start(seed))[0] for seed in range(200)) > -1e5
