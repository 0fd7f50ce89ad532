"""`bgam.sample` draws from the posterior that PyMC defines, and its fit answers for it."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal
from scipy import stats

import bgam
from bgam import BgamError, BgamWarning
from bgam.engines.joint.anchor import first_anchor
from bgam.engines.joint.graph import Graph
from bgam.engines.joint.model import JointModel
from bgam.engines.joint.target import JointTarget
from bgam.engines.pymc.definition import free_draws

QUIET = {"seed": 1, "progressbar": False}
PYTHON = {"mode": "FAST_COMPILE"}


def simulated(subjects=40, each=6, seed=0):
    rng, n = np.random.default_rng(seed), subjects * each
    data = pd.DataFrame({"id": np.repeat(np.arange(subjects), each), "x": rng.random(n)})
    data["g"], data["site"] = rng.choice(["a", "b"], n), rng.integers(0, 32, n)
    mean = np.sin(5 * data["x"]) + (data["g"] == "b") + rng.normal(0, 0.6, subjects)[data["id"]]
    return data.assign(y=mean + rng.normal(size=n) * np.exp(data["x"] - 1.5), mean=mean)


DATA = simulated()


def everything():
    """Two frames, shared subjects, a crossed factor, a latent covariate and the terms' insides."""
    with pm.Model() as model:
        true = pm.Normal("true", 0.5, pm.HalfNormal("spread"), shape=len(DATA))
        pm.Normal("measured", true, 0.1, observed=DATA["x"])
        mean = bgam.predictor("mean", "s(x, k=5) + (1 | site)", DATA, latent={"x": true})
        own = bgam.predictor("own", "0 + (1 + x | id) + offset(x)", DATA)
        other = bgam.predictor("other", "g + (1 | gr(id, dist='student'))", DATA.iloc[::2])
        weights = pm.Dirichlet("weights", np.ones(3))
        pm.Normal("y", mean + weights[0] * own, 0.5, observed=pm.Data("data", DATA["y"]))
        pm.Poisson("count", pt.exp(other / 4), observed=np.arange(len(DATA) // 2) % 3)
        pm.Potential("inside", -model["own_tau"].sum() * model["other_beta"][1] ** 2)
    return model


def extended():
    model = bgam.Model(["y ~ s(x, k=5) + (1 | id)", "sigma ~ x"], DATA, "student_t").to_pymc()
    with model:
        pm.Normal("assay", model["eta"].mean(), 0.1, observed=0.5)
    return pm.model.fgraph.clone_model(model)


def shaped():
    with pm.Model() as model:
        eta = bgam.predictor("eta", "g + s(x, k=6, shape='increasing') + (1 | id)", DATA)
        pm.Normal("y", eta, 0.5, observed=DATA["y"])
    return model


@pytest.mark.parametrize("make", [everything, extended, shaped])
def test_the_kernel_s_density_is_pymc_s_in_other_coordinates(make):
    model = make()
    graph = Graph(model)
    assert len(graph.own) == len(graph.parts)
    joint = JointModel(graph)
    target = JointTarget(joint, first_anchor(joint))
    logp = model.compile_logp(**PYTHON)

    def values(point):
        z, delta, _ = target.unpack(point[None])
        beta, spans = target.to_beta(delta), joint.coordinates.spans
        hyper = {k: p.constrain(z[:, j]) for j, (k, p) in enumerate(joint.parameters.items())}
        found = {}
        for part, span in zip(graph.own, spans, strict=False):
            for name, x in free_draws(part.spec, part.keyed(hyper), beta[:, span]).items():
                if (rv := model[part.prefix + name]) in model.free_RVs:
                    transform = model.rvs_to_transforms[rv]
                    x = x[0] if transform is None else forward[rv](x[0])
                    found[model.rvs_to_values[rv].name] = x
        for unknown, span in zip(graph.unknowns, spans[len(graph.own) :], strict=True):
            found[unknown.value.name] = beta[0, span].reshape(unknown.start.shape)
        return found

    forward = {}
    for rv, transform in model.rvs_to_transforms.items():
        if transform is not None and rv.ndim == 0:
            x = pt.dscalar()
            forward[rv] = pm.compile([x], transform.forward(x, *rv.owner.inputs), **PYTHON)

    def flat(point):
        return np.concatenate([np.ravel(x) for x in values(point).values()])

    rng, gaps = np.random.default_rng(1), []
    for point in rng.standard_normal((2, target.dimension)) * 0.7:
        value, gradient = target.log_density(point)
        steps = np.eye(target.dimension) * 1e-6
        jacobian = np.array([flat(point + step) for step in steps]) - flat(point)
        gaps.append(value - logp(values(point)) - np.linalg.slogdet(jacobian)[1])
        step = rng.standard_normal(target.dimension) * 1e-6
        change = target.log_density(point + step)[0] - target.log_density(point - step)[0]
        assert change == pytest.approx(2 * gradient @ step, rel=1e-4)
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-3)


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"pair": ["u", "v"]}) as m:
        eta = bgam.predictor("eta", "g + s(x, k=8) + (1 | id)", DATA)
        spread = bgam.predictor("spread", "x", DATA)
        pm.Normal("y", eta, pm.math.exp(spread), observed=DATA["y"])
        free = pm.Gamma("free", 3, 2, dims="pair")
        pm.Deterministic("energy", 2 * free, dims="pair")
        pm.Deterministic("total", free.sum() + eta.mean())
    return m


@pytest.fixture(scope="module")
def joint(model):
    with warnings.catch_warnings(action="error", category=BgamWarning):
        return bgam.sample(model, **QUIET)


def test_it_agrees_with_the_same_model_as_a_formula(joint):
    fit = bgam.Model(["y ~ g + s(x, k=8) + (1 | id)", "sigma ~ x"], DATA).fit(**QUIET)
    pairs = [
        (joint["eta"].curve("x", by="g"), fit.curve("x", by="g")),
        (np.exp(joint["spread"].curve("x")), fit.curve("x", parameter="sigma")),
        (joint["eta"].parameter("tau[(1|id)]"), fit.parameter("tau[(1|id)]")),
    ]
    for ours, theirs in ((a.to_frame(), b.to_frame()) for a, b in pairs):
        np.testing.assert_array_less(abs(ours["estimate"] - theirs["estimate"]), 0.12 * ours["sd"])
        np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.08)
    assert joint.idata["sample_stats"]["n_steps"].mean() < 16


def test_the_user_s_unknowns_and_deterministics_are_right(joint):
    posterior = joint.idata["posterior"]
    assert (
        stats.kstest(posterior["free"].values.ravel()[::3], stats.gamma(3, scale=0.5).cdf)[1] > 0.01
    )
    xr.testing.assert_allclose(
        posterior["total"], posterior["free"].sum("pair") + posterior["eta"].mean("eta_row")
    )
    combined = joint.parameter("free[v]") * joint["eta"].predict(DATA[:3])
    expected = posterior["free"].sel(pair="v") * posterior["eta"].isel(eta_row=slice(3))
    np.testing.assert_allclose(combined.draws, expected)
    assert list(joint.parameter("free").to_frame()["pair"]) == ["u", "v"]
    table = joint.summary(0.5)["Variables"]
    assert list(table.index) == ["free[u]", "free[v]", "energy[u]", "energy[v]", "total"]
    assert table.loc["total", "lower"] == pytest.approx(float(posterior["total"].quantile(0.25)))


def test_a_random_deterministic_is_drawn_afresh_and_by_the_seed():
    with pm.Model() as model:
        eta = bgam.predictor("eta", "x", DATA)
        pm.Deterministic("noise", pm.Normal.dist() + 0 * eta[0])
    known = {"eta_beta": np.zeros((200, 2))}
    first, again, other = (Graph(model).draws(known, [], seed)["noise"] for seed in (1, 1, 2))
    assert len({*first, *other}) == 400
    np.testing.assert_array_equal(first, again)


def test_pymc_reads_the_draws(model, joint):
    few = joint.idata.isel(draw=slice(5))
    posterior = few["posterior"]
    density = pm.compute_log_likelihood(
        few, model=model, extend_inferencedata=False, progressbar=False, compile_kwargs=PYTHON
    )
    expected = stats.norm.logpdf(DATA["y"], posterior["eta"], np.exp(posterior["spread"]))
    np.testing.assert_allclose(density["y"], expected)


def test_a_saved_fit_answers_as_it_did(joint, tmp_path):
    joint.save(tmp_path / "joint.nc")
    for copy in (bgam.load(tmp_path / "joint.nc"), pickle.loads(pickle.dumps(joint))):
        assert str(copy.summary()) == str(joint.summary())
        for name, group in joint.idata.children.items():
            xr.testing.assert_allclose(copy.idata[name].dataset, group.dataset, rtol=1e-12)
        same = (copy["eta"].curve("x") - joint["eta"].curve("x")).to_frame()
        assert (same["estimate"] == 0).all()


def test_own_draws_come_back_and_those_of_another_model_do_not(model, joint):
    again = bgam.JointFit.from_draws(model, joint.idata)
    assert_frame_equal(again["eta"].coefficients, joint["eta"].coefficients)
    with pm.Model() as other:
        bgam.predictor("eta", "g + s(x, k=8) + (1 | id)", simulated(seed=1))
    with pytest.raises(BgamError, match="other covariates"):
        bgam.JointFit.from_draws(other, joint.idata)


def test_a_seed_gives_the_same_draws_on_any_number_of_cores(model, joint):
    with model:
        again = bgam.sample(cores=1, **QUIET)
    xr.testing.assert_equal(again.idata["posterior"], joint.idata["posterior"])


def test_figures_do_not_take_the_stand_in_for_a_response(joint):
    assert len(joint["eta"].plot().axes) >= 3
    assert joint["eta"].curve("x").label.startswith("eta")
    with pytest.raises(BgamError):
        joint["eta"].curve("x").plot(data=True)


def test_a_latent_covariate_undoes_the_attenuation():
    rng = np.random.default_rng(5)
    x = rng.normal(size=400)
    data = pd.DataFrame({"x": x + rng.normal(0, 0.7, 400), "y": 2 * x + rng.normal(size=400)})
    data.loc[::10, "x"] = np.nan
    seen = data["x"].notna().to_numpy()
    with pm.Model() as model:
        true = pm.Normal("true", shape=400)
        pm.Normal("measured", true[seen], 0.7, observed=data["x"][seen])
        pm.Normal("y", bgam.predictor("eta", "x", data, latent={"x": true}), 1, observed=data["y"])
    joint = bgam.sample(model, **QUIET)
    assert joint.idata["sample_stats"]["n_steps"].mean() < 32

    # With the true values integrated out, each response is normal given its measurement.
    share = np.where(seen, 1 / (1 + 0.7**2), 0.0)
    a, b = np.meshgrid(np.linspace(-0.5, 0.5, 101), np.linspace(1.4, 2.6, 121))
    means = a[..., None] + b[..., None] * share * data["x"].fillna(0).to_numpy()
    logs = stats.norm.logpdf(data["y"], means, np.sqrt(1 + b[..., None] ** 2 * (1 - share))).sum(-1)
    weights = np.exp(logs - logs.max())
    mean = np.average(b, weights=weights)
    slope = joint["eta"].coefficients.loc["x"]
    assert slope["sd"] == pytest.approx(
        np.average((b - mean) ** 2, weights=weights) ** 0.5, rel=0.1
    )
    assert slope["estimate"] == pytest.approx(mean, abs=0.15 * slope["sd"])
    posterior = joint.idata["posterior"]
    beta = posterior["eta_beta"].values[..., None]
    line = beta[:, :, 0] + beta[:, :, 1] * posterior["true"].values
    np.testing.assert_allclose(joint["eta"].predict().draws, line, atol=1e-9)
    assert "leave out 'true'" in joint.summary()["Notes"][-1]


def test_a_hierarchy_of_the_user_s_own_does_not_collapse():
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfStudentT("sd", nu=3, sigma=2.5), shape=40)
        eta = bgam.predictor("eta", "g + s(x, k=8)", DATA) + effects[DATA["id"].to_numpy()]
        pm.Normal("y", eta, 0.4, observed=DATA["y"])
    ours = bgam.sample(model, **QUIET).parameter("sd").to_frame().iloc[0]
    fit = bgam.Model("y ~ g + s(x, k=8) + (1 | id)", DATA, fixed={"sigma": 0.4}).fit(**QUIET)
    theirs = fit.hyperparameters.loc["tau[(1|id)]"]
    assert ours["estimate"] == pytest.approx(theirs["estimate"], abs=0.15 * theirs["sd"])


def test_a_shape_s_draws_are_those_that_its_variables_give():
    model = shaped()
    joint = bgam.sample(model, draws=200, chains=2, **QUIET)
    posterior = joint.idata["posterior"].isel(chain=0, draw=7)
    made = model["eta"].eval({rv: posterior[rv.name].values for rv in model.free_RVs}, **PYTHON)
    np.testing.assert_allclose(posterior["eta"], made, atol=1e-8)
    assert np.diff(joint["eta"].curve("x").draws, axis=-1).min() > -1e-10


def test_a_mixture_s_curves_are_not_swapped_where_they_cross():
    rng = np.random.default_rng(0)
    x, waves = rng.random(300), rng.random(300) < 0.4
    y = np.where(waves, 2 * np.sin(5 * x), 1 - 2 * x) + rng.normal(0, 0.3, 300)
    with pm.Model() as model:
        means = pt.stack([bgam.predictor(name, "s(x, k=8)", {"x": x}) for name in "ab"], axis=1)
        weights = pm.Dirichlet("weights", np.ones(2))
        pm.NormalMixture("y", weights, means, pm.HalfNormal("sigma"), observed=y)
    joint = bgam.sample(model, draws=300, chains=2, **QUIET)
    curves = [joint[name].predict().to_frame()["estimate"] for name in "ab"]
    assert min(np.abs(curve - (1 - 2 * x)).max() for curve in curves) < 0.3
    with pm.Model() as model:
        pm.ZeroInflatedPoisson(
            "y", 0.5, pt.exp(bgam.predictor("eta", "x", DATA)), observed=DATA["id"]
        )
    assert not Graph(model).has_mixture


def test_data_that_strain_the_defaults_are_named():
    x = np.linspace(0, 1, 140)
    y = 100 + np.sin(24 * x) + np.random.default_rng(0).normal(0, 0.1, 140)
    with pm.Model() as model:
        pm.Normal("y", bgam.predictor("eta", "s(x)", {"x": x}), 0.1, observed=y)
    with pytest.warns(BgamWarning) as caught:
        joint = bgam.sample(model, draws=300, **QUIET)
    assert len(caught) == 2
    assert "s(x) uses nearly all of its basis (k=10)" in joint.summary()["Problems"][0]
    assert "scale=1" in joint.summary()["Problems"][1]


def test_a_scale_far_too_small_for_the_data_to_move_the_prior_is_named():
    with pm.Model() as model:
        eta = bgam.predictor("eta", "s(x, k=5)", DATA)
        pm.Normal("grams", 3000 + eta, 300, observed=3000 + 500 * (DATA["y"] - DATA["y"].mean()))
    with pytest.warns(BgamWarning, match="say little about 'eta' .* scale=1"):
        bgam.sample(model, draws=300, chains=2, **QUIET)


def test_a_model_that_cannot_be_sampled_is_refused_by_name():
    with pm.Model() as model:
        pm.Normal(
            "y", bgam.predictor("eta", "x", DATA) * pm.Bernoulli("on", 0.5), observed=DATA["y"]
        )
    with pytest.raises(BgamError, match="discrete unknowns, and this model has 'on'"):
        bgam.sample(model)
    with pm.Model() as model:
        pm.Gamma("cost", 2, pt.exp(bgam.predictor("eta", "x", DATA)), observed=DATA["y"])
    with pytest.raises(BgamError, match="density of 'cost' is not finite"):
        bgam.sample(model)
    with pm.Model() as model:
        pm.Normal("x")
    with pytest.raises(BgamError, match="no terms of bgam"):
        bgam.sample(model)
    with pytest.raises(BgamError, match=r"to_pymc\(\)"):
        bgam.sample(bgam.Model("y ~ x", DATA))


@pytest.fixture(scope="module")
def binary():
    return bgam.Model("I(y > 0.5) ~ x + (1 | id)", DATA, "binomial")


def refuses(fit):
    fit.curve("x", random="typical").to_frame()
    for random in ("population", "new"):
        with pytest.raises(BgamError, match="replaced in PyMC"):
            fit.curve("x", random=random).to_frame()


def test_a_replaced_prior_is_sampled_and_never_taken_for_normal(binary):
    with binary.to_pymc() as plain:
        heavy = pm.StudentT("heavy", nu=3, shape=(40, 1))
    model = pm.do(plain, {"z_(1|id)": heavy})
    idata = bgam.sample(model, **QUIET).idata
    posterior = idata["posterior"]
    effects = posterior["heavy"].values[..., 0] * posterior["tau"].values
    np.testing.assert_allclose(posterior["beta"].values[..., 2:], effects)
    few = idata.copy()
    few["posterior"] = posterior.to_dataset()[["beta", "tau"]].drop_attrs()
    for given, draws in ((binary, idata), (binary, few), (model, idata)):
        refuses(bgam.Fit.from_draws(given, draws))


def as_from_pymc(model, idata):
    """Give draws the log density that PyMC's samplers store, and no word from bgam."""
    tree = idata.isel(chain=[0], draw=slice(40))
    posterior, logp = tree["posterior"].to_dataset().drop_attrs(), model.compile_logp(**PYTHON)
    points = (posterior.isel(chain=0, draw=i) for i in range(40))
    lp = [
        logp(
            {name: point[name].values for name in ("unpenalised", "z_(1|id)")}
            | {"tau_(1|id)_log__": np.log(point["tau_(1|id)"].values)}
        )
        for point in points
    ]
    tree["posterior"] = posterior[["beta", "tau"]]
    tree["sample_stats"] = xr.Dataset({"lp": (("chain", "draw"), [lp])})
    return tree


@pytest.mark.filterwarnings("ignore:The chains have")
def test_a_potential_on_the_effects_counts_as_a_replacement(binary):
    idata = bgam.sample(plain := binary.to_pymc(), **QUIET).idata
    expected = binary.fit(**QUIET).curve("x").to_frame()["estimate"]
    for given, draws in ((binary, idata), (plain, idata), (binary, as_from_pymc(plain, idata))):
        found = bgam.Fit.from_draws(given, draws).curve("x").to_frame()["estimate"]
        np.testing.assert_allclose(found, expected, atol=0.01 if draws is idata else 0.06)
    with plain:
        z = plain["z_(1|id)"]
        pm.Potential("tails", (z**2 / 2 - 2 * pt.log1p(z**2 / 3)).sum())
    refuses(bgam.Fit.from_draws(plain, idata))
    refuses(bgam.Fit.from_draws(binary, as_from_pymc(plain, idata)))
