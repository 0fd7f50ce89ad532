"""Curves that are held to a shape, under every method."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit

import bgam
from bgam import BgamError, BgamWarning, Model
from bgam.correlation import ARMA
from bgam.design.smooths.shaped import SCAM
from bgam.design.term_priors import PRIORS
from bgam.engines.cones import Cone
from bgam.engines.nuts.anchor import first_anchor
from bgam.engines.nuts.shaped import ShapedTarget
from bgam.engines.pymc.definition import free_draws
from bgam.engines.shapes import Signed

SIGNS = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
QUICK = {"chains": 2, "draws": 300, "seed": 1, "progressbar": False}
WIDE = pd.DataFrame({"x": np.linspace(-1, 2, 121)})


def simulate(n=120):
    rng = np.random.default_rng(3)
    x, z, subject = rng.random(n), rng.normal(size=n), np.arange(n) % 12
    f = 4 * np.maximum(x - 0.5, 0)
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "id": subject,
            "day": np.arange(n) // 12,
            "arm": np.where(subject % 2, "a", "b"),
            "f": f,
            "y": rng.normal(f, 0.3),
            "noise": rng.normal(size=n),
            "count": rng.poisson(np.exp(f + 0.3 * rng.normal(size=12)[subject])),
            "won": rng.binomial(1, expit(2 * f - 1)),
        }
    )


DATA = simulate()


def curves(fit, rows=WIDE):
    return fit.posterior.coefficients(slice(None))[:2000] @ fit.model.design_matrix(rows).T.values


def assert_shape(values, shape):
    for name in shape:
        order, sign = SIGNS[name]
        tolerance = 1e-11 * np.abs(values).max(axis=-1, keepdims=True)
        assert (sign * np.diff(values, order) >= -tolerance).all(), name


@pytest.fixture(scope="module", params=["nuts", "reml"])
def fit(request):
    model = Model('y ~ s(x, shape="increasing")', DATA)
    return model.fit(**QUICK) if request.param == "nuts" else model.fit("reml")


@pytest.mark.filterwarnings("ignore:Extrapolation")
@pytest.mark.parametrize("name", SCAM)
def test_every_draw_has_the_shape_beyond_the_data_too(name):
    model = Model(f'noise ~ s(x, bs="{name}", k=7)', DATA)
    spelt = Model(f"noise ~ s(x, shape=c{(*SCAM[name][::-1], SCAM[name][0])}, k=7)", DATA)
    assert_array_equal(model.design_matrix(), spelt.design_matrix())
    assert_allclose(model.design_matrix().iloc[:, 1:].mean(), 0, atol=1e-12)
    fits = [model.prior_fit(1, draws=100), model.fit("reml")]
    for each in fits + ([model.fit(**QUICK)] if name in ("mpd", "cx", "micv") else []):
        values = curves(each)
        assert np.ptp(values, axis=1).max() > 0.1
        assert_shape(values, SCAM[name])
        assert_shape(each.predict(WIDE).to_frame()["estimate"].to_numpy(), SCAM[name])


def test_a_rise_is_found_and_a_flat_stretch_is_not_called_one(fit):
    curve = fit.curve("x")
    rises = curve.derivative().regions()
    assert 0.35 < rises["start"].min() < 0.7
    assert rises["end"].max() > 0.9
    assert (rises["sign"] == 1).all()
    assert curve.difference("x", reference=0.02).regions()["start"].item() > 0.35
    assert np.sqrt(np.mean((fit.predict().to_frame()["estimate"] - DATA["f"]) ** 2)) < 0.09
    assert (curve.derivative().to_frame(band="simultaneous")["lower"] >= -1e-12).all()


@pytest.mark.parametrize("method", ["nuts", "reml"])
def test_noise_is_not_called_a_rise(method):
    model = Model('noise ~ s(x, shape="increasing")', DATA)
    curve = (model.fit(**QUICK) if method == "nuts" else model.fit(method)).curve("x")
    assert curve.derivative().regions().empty
    assert curve.difference("x", reference=0.02).regions().empty


def test_reports_and_checks_work(fit):
    assert "s(x)" in str(fit.summary())
    assert 2 < fit.edf["s(x)"] < 9
    assert fit.linearity()["p_value"].item() < 1e-4
    assert (fit.coefficients["lower"].iloc[1:] >= 0).all()
    assert fit.check()


def test_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = bgam.load(tmp_path / "fit.nc")
    assert_array_equal(curves(loaded), curves(fit))
    assert_shape(curves(loaded.model.prior_fit(1, draws=20)), ["increasing"])


@pytest.mark.parametrize("method", ["nuts", "gcv"])
def test_by_and_random_effects_under_a_link(method):
    model = Model(
        'count ~ arm + s(x, by=arm, shape="increasing", k=8) + s(z) + (1 | id)', DATA, "poisson"
    )
    fit = model.fit(**QUICK) if method == "nuts" else model.fit(method)
    for arm in "ab":
        assert_shape(curves(fit, WIDE.assign(arm=arm, z=0.0, id=1)), ["increasing"])
    fitted = fit.predict(scale="link", random="typical").to_frame()["estimate"]
    assert np.corrcoef(fitted, DATA["f"])[0, 1] > 0.95


def test_a_numeric_by_has_a_free_level():
    data = DATA.assign(y=DATA["z"] * (DATA["f"] - 5) + 0.1 * DATA["noise"])
    fit = Model('y ~ s(x, by=z, shape="convex")', data).fit("reml")
    assert_shape(curves(fit, WIDE.assign(z=1.0)), ["convex"])
    assert_allclose(
        fit.predict(DATA.assign(z=1.0)).to_frame()["estimate"], DATA["f"] - 5, atol=0.15
    )


def test_the_estimate_of_empirical_bayes_is_the_nearest_with_the_shape():
    fit = Model('y ~ s(x, shape="increasing", k=9)', DATA.assign(y=DATA["y"] - DATA["x"])).fit(
        "reml"
    )
    free, x = fit.posterior.free, fit.model.design_matrix().to_numpy()
    scaled = x / np.linalg.norm(x @ free.covariance.factor, axis=1, keepdims=True)
    lower = np.r_[-np.inf, np.zeros(x.shape[1] - 1)]
    nearest = optimize.lsq_linear(scaled, scaled @ free.mean, (lower, np.inf), method="bvls").x[1:]
    assert free.mean.min() < -1e-3
    # The curve is centred, so the intercept has no reason to move.
    assert_allclose(fit.posterior.mean, np.r_[free.mean[0], nearest], atol=1e-5)


@pytest.mark.parametrize("other", ["(1 | id)", "s(twin)", 's(twin, shape="increasing")'])
def test_other_terms_make_up_for_a_projection(other):
    rng, subject = np.random.default_rng(3), np.arange(300) % 30
    x = rng.random(30)[subject]
    twin = x + 0.05 * rng.normal(size=30)[subject]
    f = rng.normal(size=30)[subject] - x if "id" in other else 2 * twin - 0.1 * x
    data = pd.DataFrame({"x": x, "twin": twin, "id": subject, "y": rng.normal(f, 0.2)})
    fit = Model(f'y ~ s(x, shape="increasing") + {other}', data).fit("reml")
    free = Model(f"y ~ s(x) + {other if 'id' in other else 's(twin)'}", data).fit("reml")
    assert fit.posterior.free_mean[fit.specification.design.slices[1]].min() < -1e-3
    held, loose = fit.predict().to_frame(), free.predict().to_frame()
    assert np.abs((held["estimate"] - loose["estimate"]) / loose["sd"]).max() < 1
    assert held["sd"].mean() < 1.3 * loose["sd"].mean()
    assert_shape(curves(fit, WIDE.assign(twin=0.5, id=1)), ["increasing"])


def test_one_curve_is_not_traded_for_another_when_a_third_term_can_make_up():
    rng = np.random.default_rng(7)
    x = rng.random(400)
    u, z = x + 0.1 * rng.normal(size=400), x + 0.02 * rng.normal(size=400)
    y = rng.normal(1.5 * u + 5 * np.minimum(x, 0.4) + np.sin(5 * z), 0.4)
    data = pd.DataFrame({"x": x, "u": u, "z": z, "y": y})
    fit = Model('y ~ s(u, bs="mpi") + s(x, bs="mpi") + s(z)', data).fit("reml")
    line = fit.term("s(u)", data).to_frame()
    assert_allclose(line["estimate"], 1.5 * (u - u.mean()), atol=0.4)


@pytest.mark.filterwarnings("ignore::bgam.BgamWarning")
def test_loo_of_empirical_bayes_agrees_with_refits_and_tells_a_wrong_shape():
    right, wrong = (
        Model(f'y ~ s(x, shape="{shape}", k=8)', DATA[:40], fixed={"sigma": 0.3}).fit("reml")
        for shape in ("convex", "concave")
    )
    assert right.loo().elpd == pytest.approx(right.kfold(40, progressbar=False).elpd, abs=0.5)
    assert wrong.loo().elpd < right.loo().elpd - 10


@pytest.mark.parametrize("method", ["nuts", "reml"])
def test_a_shape_that_the_data_deny_is_warned_of(method):
    model = Model('y ~ s(x, shape="decreasing")', DATA)
    with pytest.warns(BgamWarning, match="clearly do not have the shape"):
        model.fit(**QUICK) if method == "nuts" else model.fit(method)


def test_nuts_agrees_with_weighted_draws_of_the_prior():
    data, priors = DATA[:12], {"Intercept": bgam.Prior("Normal", mu=0.5, sigma=0.3)}
    model = Model('y ~ s(x, shape="increasing", k=6)', data, priors=priors, fixed={"sigma": 0.6})
    x = model.design_matrix().to_numpy().T
    prior = model.prior_fit(1, draws=25_000).posterior.beta
    weights = stats.norm.pdf(data["y"].to_numpy(), prior @ x, 0.6).prod(axis=1)
    drawn = model.fit(seed=1, progressbar=False).posterior.beta
    for function in (lambda beta: beta @ x, lambda beta: beta[:, 1:] == 0):
        expected = np.average(function(prior), axis=0, weights=weights)
        # Four Monte Carlo errors, if a quarter of the draws are effective.
        errors = np.abs(function(drawn).mean(axis=0) - expected) / function(drawn).std(axis=0)
        assert errors.max() < 4 / np.sqrt(1000)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ('y ~ z + s(x, shape=c("increasing", "convex"), k=5)', {}),
        ('count ~ arm + s(x, by=arm, bs="mpi", k=5, id=1) + (1 | id)', {"family": "poisson"}),
        ('won ~ s(x, bs="cv", k=5) + s(z, k=4)', {"family": "binomial", "link": "probit"}),
        (['y ~ s(x, bs="mpi", k=5)', 'sigma ~ s(z, bs="mpd", k=4)'], {}),
        ('y ~ s(x, bs="mpi", k=5)', {"correlation": ARMA(time="day", group="id")}),
    ],
)
def test_the_kernel_has_the_density_of_pymc(formula, options):
    model = Model(formula, DATA, **options)
    spec, pymc = model.specification, model.to_pymc()
    target = ShapedTarget.first(spec, *first_anchor(spec.without_shapes())[:2])
    outputs = [pymc.logp(jacobian=False), *pymc.replace_rvs_by_values([pymc["beta"]])]
    evaluate = pymc.compile_fn(outputs, inputs=pymc.value_vars, mode="FAST_COMPILE")
    size, step, differences = target.dimension, 1e-5, []
    for point in np.random.default_rng(0).normal(0, 0.4, (3, size)):
        points = point + step * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        z, delta, _ = target.unpack(points)
        hyper = {p.key: p.constrain(own) for p, own in zip(spec.parameters, z.T, strict=True)}
        free = free_draws(spec, hyper, beta := target.to_beta(delta))
        flat = np.hstack([values.reshape(len(points), -1) for values in free.values()])
        log_jacobian = np.linalg.slogdet(np.subtract(*np.split(flat[1:], 2)))[1]
        values = {}
        for rv in pymc.free_RVs:
            own, transform = free[rv.name][0], pymc.rvs_to_transforms[rv]
            if transform is not None:
                own = transform.forward(own, *rv.owner.inputs).eval(mode="FAST_COMPILE")
            values[pymc.rvs_to_values[rv].name] = own
        logp, coefficients = evaluate(values)
        assert_allclose(coefficients, Signed(spec).applied(beta)[0], atol=1e-8)
        kernel = np.array([target.log_density(each)[0] for each in points])
        slopes = np.subtract(*np.split(kernel[1:], 2)) / (2 * step)
        assert_allclose(target.log_density(point)[1], slopes, rtol=1e-5, atol=1e-5)
        differences.append(kernel[0] - logp - log_jacobian)
    assert np.ptp(differences) < 1e-5


def test_another_bent_prior_is_one_entry(monkeypatch):
    class Doubled(PRIORS[False]["shaped"]):
        def bend(self, normal, scale, xp):
            return super().bend(normal, 2 * scale, xp)

        def unbend(self, positive):
            return super().unbend(positive / 2)

    formula, normal = 'y ~ s(x, shape="increasing", k=5)', np.full(4, 0.3)
    usual = Signed(Model(formula, DATA).specification).of(normal)
    monkeypatch.setitem(PRIORS[False], "shaped", Doubled)
    assert_allclose(Signed(Model(formula, DATA).specification).of(normal), 2 * usual)
    test_the_kernel_has_the_density_of_pymc(formula, {})


def test_a_formula_cannot_name_the_prior_of_a_shape():
    with pytest.raises(bgam.BgamError, match="distribution for"):
        Model('y ~ (1 | gr(id, dist="shaped"))', DATA)


def test_large_crossed_factors_stay_sparse(monkeypatch):
    model = Model('y ~ s(x, shape="increasing", k=6) + (1 | id) + (1 | day)', DATA)
    dense = model.fit(**QUICK).predict().to_frame()
    for name, value in {"MANY_LEVELS": 4, "ROTATED": 3}.items():
        monkeypatch.setattr(f"bgam.engines.nuts.stages.{name}", value)
    for name, value in {"SMALL_FACTOR": 4, "CROSSED": 0}.items():
        monkeypatch.setattr(f"bgam.latent.arrangement.{name}", value)
    spec = model.specification
    target = ShapedTarget.first(spec, *first_anchor(spec.without_shapes())[:2])
    assert len(target.layout.groups) == 2
    sparse = model.fit(**QUICK).predict().to_frame()
    assert np.abs((sparse["estimate"] - dense["estimate"]) / dense["sd"]).max() < 0.3
    assert_allclose(sparse["sd"], dense["sd"], rtol=0.25)


@pytest.mark.filterwarnings("ignore:The chains have")
def test_inside_a_pymc_model():
    with pm.Model() as model:
        eta = bgam.predictor("eta", 's(x, shape="increasing", k=6)', DATA)
        pm.Normal("y", eta, 0.3, observed=DATA["y"].to_numpy())
    part = bgam.sample(model, target_accept=0.95, **QUICK)["eta"]
    assert_shape(part.curve("x").draws.to_numpy().reshape(600, -1), ["increasing"])
    assert np.sqrt(np.mean((part.predict().to_frame()["estimate"] - DATA["f"]) ** 2)) < 0.09


def test_knots_gather_at_a_sharp_rise_and_then_multiply():
    x, noise = np.linspace(0, 1, 400), np.random.default_rng(0).normal(size=400)
    for sd, k in ((0.2, 20), (0.002, 40)):
        data = pd.DataFrame({"x": x, "y": expit(60 * (x - 0.5)) + sd * noise})
        term = Model('y ~ s(x, shape="increasing")', data).specification.design.terms[1]
        assert term.width == k - 1
        assert np.mean(np.abs(term.basis.breaks - 0.5) < 0.1) > 0.3


@pytest.mark.parametrize("doses", [[0, 1, 2, 3], [0, 0.1, 1, 10, 100, 1000], range(9)])
def test_a_curve_can_rise_between_two_doses_and_nowhere_else(doses):
    x = np.repeat(doses, 10)
    step = 1.0 * (x > doses[len(doses) // 2 - 1])
    data = pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(step, 0.01)})
    fit = Model('y ~ s(x, shape="increasing")', data).fit("reml")
    assert_allclose(fit.predict().to_frame()["estimate"], step, atol=0.01)


def test_a_cautious_projection_is_a_soft_threshold():
    free, none = np.random.default_rng(0).normal(size=(50, 3)), np.empty(0, int)
    cone = Cone(signed=np.arange(3), root=np.diag([1.0, 2, 9]), following=none, regression=none)
    caution = np.linspace(0, 1, 50)
    expected = np.maximum(free - np.outer(caution, free.std(axis=0)), 0)
    assert_allclose(cone.nearest(free, caution), expected, atol=1e-12)


def test_the_draws_of_empirical_bayes_allow_for_the_bias_of_the_penalty():
    model = Model('y ~ s(x, shape="convex", k=8)', DATA)
    posterior, x = model.fit("reml").posterior, model.design_matrix().to_numpy()
    tau, sigma = posterior.point["tau[s(x)]"], posterior.point["sigma"]
    penalty = np.pad(model.specification.design.terms[1].penalties[0].matrix, (1, 0)) / tau**2
    covariance = np.linalg.inv(x.T @ x / sigma**2 + penalty)
    # Tukey's twicing: the smoother of the residuals estimates what the smoother has lost.
    residuals = DATA["y"].to_numpy() - x @ posterior.free_mean
    assert_allclose(posterior.shift, covariance @ x.T @ residuals / sigma**2, atol=1e-6)
    spread = posterior.loosening @ posterior.loosening.T
    assert_allclose(spread, 4 * covariance @ penalty @ covariance, atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ('s(x, shape="rising")', "increasing"),
        ('s(x, shape=c("convex", "concave"))', "one of each"),
        ('s(x, z, shape="convex")', "one numeric covariate"),
        ('te(x, z, bs=c("mpi", "cr"))', "one numeric covariate"),
        ('s(x, id, bs="fs", shape="convex")', "one numeric covariate"),
        ('s(x, shape="convex", bs="cr")', "not both"),
        ('s(x, shape="convex", fx=TRUE)', "no fx="),
        ('s(x, bs="mpi", m=2)', "no m="),
        ('x + s(x, shape="increasing")', "overlaps"),
        ('s(x, shape="increasing", id=1) + s(z, id=1)', "differ in shape"),
        ('s(z, bs="cr", fx=TRUE, id=1) + s(x, bs="mpi", id=1)', "differ in shape"),
        ('s(x, bs="mpi", id=1) + s(z, bs="mpd", id=1)', "differ in shape"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(BgamError, match=message):
        Model(f"y ~ {terms}", DATA)


def test_methods_that_cannot_hold_a_shape_say_so():
    with pytest.raises(BgamError, match="gee cannot hold"):
        bgam.gee('y ~ s(x, bs="mpi")', DATA, group="id")
    with pytest.raises(BgamError, match="only NUTS uses"):
        Model('y ~ s(x, bs="mpi")', DATA, fixed={"tau[s(x)]": 1}).fit("reml")


def test_a_latent_process_makes_up_the_rest_of_a_shaped_curve():
    # Counts this large fix the sum of the curve and the process to about 0.01.
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.random(60), "id": np.arange(60) // 6, "day": np.arange(60) % 6})
    data["y"] = rng.poisson(np.exp(9 + 2 * data["x"] ** 3 + rng.normal(0, 0.3, 60)))
    errors = ARMA(time="day", group="id")
    fit = Model('y ~ s(x, k=5, shape="increasing")', data, "poisson", correlation=errors).fit(
        **QUICK
    )
    y, eta = data["y"].to_numpy(), fit.predict(scale="link").draws.to_numpy()
    assert_allclose(np.mean(y * (eta - np.log(y)) ** 2), 1, atol=0.1)


def test_the_limits_of_coefficients_follow_the_level_asked_for():
    fit = Model('y ~ z + s(x, shape="increasing")', DATA).fit("reml")
    (line,) = [each for each in str(fit.summary(prob=0.5)).splitlines() if each.startswith("  z ")]
    sd, lower, upper = map(float, line.split()[2:5])
    assert upper - lower == pytest.approx(2 * stats.norm.ppf(0.75) * sd, 0.1)


def test_a_denied_shape_gets_no_spike_where_rows_are_few():
    rng = np.random.default_rng(0)
    x = rng.beta(2, 2, 3000)
    data = pd.DataFrame({"x": x, "y": rng.normal(12 * (x - 0.25) ** 2)})
    with pytest.warns(BgamWarning, match="do not have the shape"):
        fit = Model('y ~ s(x, shape="decreasing")', data).fit("reml")
    assert np.ptp(fit.curve("x").to_frame()["estimate"]) < 0.01


def test_a_sure_rise_is_not_doubted():
    rng = np.random.default_rng(0)
    x = rng.gamma(4, 1, 2000)
    data, end = pd.DataFrame({"x": x, "y": rng.normal(x)}), pd.DataFrame({"x": [x.max()]})
    free, held = (
        Model(formula, data).fit("reml").predict(end).to_frame().iloc[0]
        for formula in ("y ~ s(x)", 'y ~ s(x, shape="increasing")')
    )
    assert held["lower"] > free["lower"] - free["sd"]
