"""A `k` that is left out grows until it no longer limits the fit. All data are simulated."""

import pickle
import re
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, signal, special

import bgam
from bgam.bases import Context
from bgam.bases.graded import Graded, stretches
from bgam.sizing import misfit


def waves(x, cycles=4):
    return np.sin(2 * np.pi * cycles * x)


def frame(n=1000, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.random(n), "z": rng.random(n), "g": rng.choice(["a", "b"], n)})
    return data.assign(noise=rng.normal(0, 0.5, n)), rng


def sizes(model, label="s(x)"):
    """Read the sizes as the user does, from the printed model."""
    stated = re.search(re.escape(label) + r" k=(?:c\()?([\d, ]+)", " ".join(repr(model).split()))
    return [int(k) for k in re.findall(r"\d+", stated[1])]


def covered(estimate, truth, band="pointwise"):
    table = estimate.to_frame(band=band)
    truth = truth(table) if callable(truth) else np.asarray(truth)
    return ((table["lower"] <= truth) & (truth <= table["upper"])).mean()


TRUTHS = {
    "waves": waves,
    "bump": lambda x: 2 * np.exp(-(((x - 0.4) / 0.05) ** 2)),
    "saturating": lambda x: 3 * x / (0.05 + x),
    "step": lambda x: 2 * special.expit(40 * (x - 0.5)),
}


def test_default_bands_hold_sharp_curves_and_mgcvs_do_not():
    hits = {None: [], "mgcv": []}
    for seed, truth in enumerate([*TRUTHS.values()] * 5):
        data, _ = frame(2000, seed)
        data["y"] = truth(data["x"]) + data["noise"]
        for like, own in hits.items():
            curve = bgam.Model("y ~ s(x)", data, like=like).fit("reml").curve("x")
            own.append(covered(curve, lambda t, f=truth: f(t["x"]), "simultaneous") == 1)
    assert np.mean(hits[None]) >= 0.8
    assert np.mean(hits["mgcv"]) <= 0.1


def test_a_line_keeps_the_first_size_and_its_fit():
    data, _ = frame()
    data["y"] = data["x"] + data["noise"]
    model = bgam.Model("y ~ s(x)", data)
    assert sizes(model) == [10]
    given = bgam.Model("y ~ s(x, k=10)", data).fit("reml").coefficients
    # The first fit takes up the model's pilot, and the second has to make its own.
    first, second = (model.fit("reml").coefficients for _ in range(2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    pd.testing.assert_frame_equal(first, given, atol=1e-4)


def test_waves_that_the_first_basis_cannot_see_at_all():
    data, _ = frame()
    data["y"] = np.cos(30 * np.pi * data["x"]) + data["noise"]
    assert bgam.Model("y ~ s(x, k=10)", data).fit("reml").edf["s(x)"] < 3
    fit = bgam.Model("y ~ s(x)", data).fit("reml")
    assert covered(fit.curve("x"), lambda t: np.cos(30 * np.pi * t["x"])) > 0.9


@pytest.mark.parametrize(
    "term",
    [
        *(f's(x, bs="{name}")' for name in ("tp", "ts", "cr", "cs", "ps", "bs", "gp", "graded")),
        *(f's(x, bs="{name}", period=1)' for name in ("cc", "cp", "fourier")),
        's(x, bs="cc", knots=c(0, 1))',
        "s(x, m=3)",
        "s(x, tau=30)",
    ],
)
def test_every_kind_of_curve_grows(term):
    data, _ = frame()
    data["y"] = waves(data["x"], 6) + data["noise"]
    model = bgam.Model(f"y ~ {term} + s(z)", data, select="ts" in term)
    assert sizes(model)[0] >= 20
    assert sizes(model, "s(z)") == [10]
    error = model.fit("reml").predict().to_frame()["estimate"] - waves(data["x"], 6)
    assert np.sqrt(np.mean(error**2)) < 0.13


@pytest.mark.parametrize(
    "term", ["s(x, k=6)", 's(x, bs="cr", knots=c(0, 0.3, 0.5, 0.6, 0.8, 1))', "te(x, z, k=3)"]
)
def test_a_given_size_stays_and_the_summary_says_that_it_limits(term):
    data, _ = frame()
    data["y"] = waves(data["x"]) + data["noise"]
    model = bgam.Model(f"y ~ {term}", data)
    assert model.specification.design.size == (9 if term.startswith("te") else 6)
    assert "Sizes chosen" not in repr(model)
    for fit in model.fit("reml"), model.fit(seed=1, draws=200, chains=2, progressbar=False):
        assert "limits the fit" in " ".join(fit.summary()["Notes"])


def test_an_unpenalised_smooth_keeps_its_degrees_of_freedom():
    data, _ = frame()
    data["y"] = waves(data["x"]) + data["noise"]
    assert bgam.Model("y ~ s(x, fx=TRUE)", data).specification.design.size == 10


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("term", ["s(x, k=10)", "te(x, z, k=4)"])
def test_the_quick_test_keeps_its_level(family, term, monkeypatch):
    monkeypatch.setattr(misfit, "CLEAR", 0.05)
    alarms = 0
    for seed in range(40):
        data, rng = frame(300, seed)
        data["z"] = data["x"] + data["z"] / 3
        data["y"] = {
            "gaussian": data["x"] + rng.standard_t(3, 300) * (0.3 + data["x"]),
            "binomial": rng.random(300) < special.expit(3 * data["x"] - 3.5),
            "poisson": rng.poisson(np.exp(data["x"])),
        }[family]
        summary = bgam.Model(f"y ~ {term}", data, family).fit("reml").summary()
        alarms += "limits the fit" in repr(summary)
    assert alarms <= 4


def test_only_the_wiggly_margin_of_a_surface_grows():
    data, _ = frame(3000)
    truth = waves(data["x"], 3) * (1 + data["z"])
    model = bgam.Model("y ~ te(x, z)", data.assign(y=truth + data["noise"]))
    along, across = sizes(model, "te(x,z)")
    assert along >= 20
    assert across <= 8
    assert covered(model.fit("reml").predict(), truth) > 0.9


def test_an_isotropic_surface_grows():
    data, _ = frame(800)
    truth = 2 * waves(data["x"], 2) * waves(data["z"], 2)
    model = bgam.Model("y ~ s(x, z)", data.assign(y=truth + data["noise"]))
    assert covered(model.fit("reml").predict(), truth) > 0.9


def test_one_level_with_a_short_stretch_of_the_covariate():
    data, _ = frame(1500)
    data["x"] = np.where(data["g"] == "b", data["x"] / 3, data["x"])
    truth = np.where(data["g"] == "b", waves(data["x"], 5), data["x"])
    model = bgam.Model("y ~ g + s(x, by=g)", data.assign(y=truth + data["noise"]))
    own = data["g"] == "b"
    assert covered(model.fit("reml").predict(data[own]), truth[own]) > 0.9


def test_subjects_curves_grow():
    data, rng = frame(2400)
    data["id"] = np.arange(2400) % 12
    truth = waves(data["x"] + rng.random(12)[data["id"]], 5)
    model = bgam.Model('y ~ s(x, id, bs="fs")', data.assign(y=truth + data["noise"]))
    assert covered(model.fit("reml").predict(random="fitted"), truth) > 0.9


def test_a_smooth_for_sigma_grows():
    data, _ = frame(4000)
    data["y"] = data["noise"] * np.exp(waves(data["x"], 5))
    fit = bgam.Model(["y ~ 1", "sigma ~ s(x)"], data).fit("reml")
    assert covered(fit.curve("x", parameter="sigma"), lambda t: np.exp(waves(t["x"], 5)) / 2) > 0.9


def test_growth_stops_at_the_distinct_values():
    data, rng = frame()
    data["x"] = np.arange(1000) % 14
    data["y"] = rng.normal(0, 2, 14)[data["x"]] + data["noise"]
    assert sizes(bgam.Model("y ~ s(x)", data)) == [14]


def test_a_curve_does_not_grow_to_follow_overdispersed_counts():
    for seed in range(4):
        data, rng = frame(500, seed)
        data["y"] = rng.poisson(rng.gamma(2, np.exp(3 + data["x"]) / 2))
        assert sizes(bgam.Model("y ~ s(x)", data, "poisson"))[0] <= 20


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_covariate(sign):
    shares = []
    for seed in range(5):
        data, rng = frame(500, seed)
        logs = rng.normal(0, 1.5, 500)
        data = data.assign(x=sign * np.exp(logs), y=np.sin(logs) + data["noise"])
        model = bgam.Model("y ~ s(x)", data)
        assert "graded" in repr(model)
        shares.append(covered(model.fit("reml").predict(), np.sin(logs)))
    assert np.mean(shares) > 0.9


@pytest.mark.parametrize("sign", [1, -1])
def test_a_covariate_over_many_orders_of_magnitude(sign):
    shares = []
    for seed in range(5):
        data, rng = frame(400, seed)
        logs = rng.normal(0, 3, 400)
        data = data.assign(x=sign * np.exp(logs), y=np.sin(logs) + data["noise"])
        fitted = bgam.Model("y ~ s(x)", data).fit("reml").predict().to_frame()
        inside = (fitted["lower"] <= np.sin(logs)) & (np.sin(logs) <= fitted["upper"])
        shares.append(inside[logs < -2].mean())
    assert np.mean(shares) > 0.75


def test_a_far_outlier_leaves_the_curve_free_to_bend():
    data, _ = frame(500)
    truth = waves(data["x"], 2)
    data["y"] = truth + data["noise"]
    data.loc[0, "x"] = 99999.0
    assert covered(bgam.Model("y ~ s(x)", data).fit("reml").predict(), truth) > 0.9


def test_the_graded_penalty_is_the_weighted_integral():
    x = np.geomspace(1, 1000, 12)
    basis = Graded.learn(Context(text="s(x)", names=("x",), x=x[:, None], counts=x**0, k=12))
    ((penalty, rank),) = basis.penalties()
    logs = stretches(x)[1]
    assert rank == 10
    assert np.ptp(logs) > 1
    ratios = []
    for beta in np.random.default_rng(1).normal(size=(3, 12)):

        def square(at, beta=beta):
            return (basis.evaluate(np.array([[at]]), (2,))[0] @ beta) ** 2

        parts = [integrate.quad(square, a, b)[0] for a, b in pairwise(x)]
        ratios.append(beta @ penalty @ beta / (np.exp(logs) @ parts))
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-7)


def test_engines_copies_and_saved_fits_share_the_basis(tmp_path):
    data, _ = frame(400)
    data["y"] = TRUTHS["bump"](data["x"]) + data["noise"]
    model = bgam.Model("y ~ s(x)", data)
    (k,) = sizes(model)
    stated = f"s(x) k={k}, graded for the uneven bending of x"
    fits = [
        pickle.loads(pickle.dumps(model)).fit("reml"),
        model.fit(seed=1, draws=300, chains=2, progressbar=False),
        model.fit("ml"),
    ]
    for fit in fits:
        fit.save(tmp_path / "fit.nc")
        loaded = bgam.load(tmp_path / "fit.nc")
        assert len(loaded.coefficients) == k
        assert stated in " ".join(repr(loaded.summary()).split())
        assert "limits the fit" not in repr(loaded.summary())
        pd.testing.assert_frame_equal(loaded.curve("x").to_frame(), fit.curve("x").to_frame())


def test_the_choice_ignores_order_units_and_aggregation():
    data, rng = frame(3000)
    data["x"] = data["x"].round(2)
    data["y"] = rng.random(3000) < special.expit(2 * TRUTHS["bump"](data["x"]) - 1)
    counted = data.groupby(["x", "y"]).size().rename("n").reset_index()
    moved = data.sample(frac=1, random_state=0).assign(x=lambda d: 1e4 + 365 * d["x"])
    models = [
        bgam.Model("y ~ s(x)", data, "binomial"),
        bgam.Model("y ~ s(x)", counted, "binomial", weights="n"),
        bgam.Model("y ~ s(x)", moved, "binomial"),
    ]
    first, *others = (model.fit("reml").curve("x").to_frame()["estimate"] for model in models)
    assert sizes(models[0])[0] > 10
    for other in others:
        np.testing.assert_allclose(other, first, atol=1e-3)


@pytest.mark.parametrize("spread", ["sigma ~ C(visit)", "sigma ~ s(x)"])
def test_a_curve_grows_beside_correlated_errors_with_a_formula_for_sigma(spread):
    data, rng = frame(600)
    data = data.assign(id=np.arange(600) // 4, visit=np.arange(600) % 4)
    errors = data["noise"] + rng.normal(0, 0.5, 150)[data["id"]]
    data["y"] = waves(data["x"], 5) + errors * (0.5 + data["x"])
    structure = bgam.correlation.CompoundSymmetry(group="id")
    fit = bgam.Model(["y ~ s(x)", spread], data, correlation=structure).fit("reml")
    assert covered(fit.curve("x"), lambda t: waves(t["x"], 5)) > 0.9
    assert "limits the fit" not in repr(fit.summary())


def test_an_outlier_at_the_edge_does_not_pull_the_curve_to_it():
    graded = 0
    for seed in range(10):
        data, _ = frame(150, seed)
        data["y"] = np.sin(6 * data["x"]) + data["noise"] + 8 * (data["x"] == data["x"].min())
        graded += "graded" in repr(bgam.Model("y ~ s(x)", data))
    assert graded <= 3


@pytest.mark.parametrize("spread", ["sigma ~ g", "sigma ~ s(t)"])
def test_modelled_correlation_is_no_pattern(spread):
    data, _ = frame(400)
    data["t"] = np.arange(400)
    data["y"] = data["t"] / 100 + signal.lfilter([1], [1, -0.8], data["noise"])
    model = bgam.Model(["y ~ s(t)", spread], data, correlation=bgam.correlation.ARMA("t"))
    assert sizes(model, "Sizes chosen: s(t)")[0] <= 40
    fit = model.fit("reml")
    assert fit.edf["s(t)"] < 4
    given = bgam.Model(["y ~ s(t, k=10)", spread], data, correlation=bgam.correlation.ARMA("t"))
    assert "limits the fit" not in repr(given.fit("reml").summary())


def test_the_stated_size_can_be_given():
    data, _ = frame()
    data["y"] = waves(data["x"], 7) + data["noise"]
    for basis in 'bs="fourier", period=1', 'bs="cr"':
        grown = bgam.Model(f"y ~ s(x, {basis})", data)
        given = bgam.Model(f"y ~ s(x, {basis}, k={sizes(grown)[0]})", data)
        np.testing.assert_allclose(given.fit("reml").edf, grown.fit("reml").edf, atol=1e-3)


def test_random_effects_do_not_hide_a_subjects_curve():
    data, rng = frame(900)
    data["id"] = np.arange(900) // 6
    data["x"] = rng.random(150)[data["id"]]
    data["y"] = 2 * waves(data["x"], 6) + rng.normal(0, 0.3, 150)[data["id"]] + data["noise"]
    fit = bgam.Model("y ~ s(x) + (1 | id)", data).fit("reml")
    assert covered(fit.curve("x"), lambda t: 2 * waves(t["x"], 6)) > 0.9


def test_correlated_errors_do_not_hide_a_curve_over_time():
    shares = []
    for seed in range(4):
        data, _ = frame(600, seed)
        data["t"] = np.arange(600)
        data["y"] = 2 * waves(data["t"] / 600, 6) + signal.lfilter([2], [1, -0.5], data["noise"])
        fit = bgam.Model("y ~ s(t)", data, correlation=bgam.correlation.ARMA("t")).fit("reml")
        shares.append(covered(fit.curve("t"), lambda t: 2 * waves(t["t"] / 600, 6)))
    assert np.mean(shares) > 0.85


@pytest.mark.parametrize("noise", ["tail", "clusters", "zero-inflated"])
def test_a_curve_does_not_grow_to_follow_noise_that_the_model_leaves_out(noise):
    for seed in range(4):
        data, rng = frame(1200, seed)
        family = "gaussian"
        if noise == "tail":
            data["x"] = rng.lognormal(0, 1, 1200)
            data["y"] = data["noise"] * (0.2 + data["x"])
        elif noise == "clusters":
            cluster = np.arange(1200) // 12
            data["x"] = rng.random(100)[cluster]
            data["y"] = data["noise"] + rng.normal(size=100)[cluster]
        else:
            family = "zero_inflated_poisson"
            data["y"] = rng.poisson(rng.gamma(1, 10, 1200)) * (data["z"] > 0.3)
        assert sizes(bgam.Model("y ~ s(x)", data, family))[0] <= 20


@pytest.mark.parametrize(
    "dose", [np.tile([0, 0.5, 1, 2, 3, 4, 6, 8], 20), np.linspace(0, 8, 160)], ids=["8", "even"]
)
def test_the_band_holds_a_steep_start_in_noisy_data(dose):
    hits = {None: 0, "mgcv": 0}
    for seed in range(20):
        y = np.random.default_rng(seed).normal(3 * dose / (1.2 + dose))
        for like in hits:
            fit = bgam.Model("y ~ s(x)", pd.DataFrame({"x": dose, "y": y}), like=like).fit("reml")
            hits[like] += covered(fit.predict(pd.DataFrame({"x": [0.0]})), 0.0)
    assert hits[None] >= 16
    assert hits[None] > hits["mgcv"]


@pytest.mark.parametrize("truth", [lambda x: np.sin(np.pi * x), lambda x: 2 * (1 - x) ** 2])
def test_an_evenly_bent_curve_keeps_one_stiffness_in_ample_data(truth):
    data, _ = frame(2000)
    data["y"] = truth(data["x"]) + data["noise"] / 5
    assert "graded" not in repr(bgam.Model("y ~ s(x)", data))


def test_a_gentle_levelling_is_not_taken_for_a_steep_start():
    def is_graded(seed):
        rng = np.random.default_rng(seed)
        x = rng.random(2000)
        data = pd.DataFrame({"x": x, "y": rng.normal(2 * (1 - x) ** 2, 0.5)})
        return "graded" in repr(bgam.Model("y ~ s(x)", data))

    assert sum(map(is_graded, range(20))) <= 4


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_group_without_events_has_no_pattern_to_miss(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=1200), "g": ["a", "b"] * 600})
    data["y"] = (data["g"] == "a") * rng.binomial(1, 0.5 + 0.45 * np.sin(30 * data["x"]))
    with pytest.warns(bgam.BgamWarning, match="Separation"):
        fit = bgam.Model("y ~ g + s(x, by=g, k=5)", data, family=family).fit("reml")
        notes = " ".join(fit.summary()["Notes"])
    assert "s(x):g[a] limits the fit" in notes
    assert "s(x):g[b] limits the fit" not in notes
