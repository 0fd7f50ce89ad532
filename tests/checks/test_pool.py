"""A pooled fit follows Rubin's rules, whatever the fits' bases, and refuses what it cannot know."""

import pickle
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bgam

M = 5
NEW = pd.DataFrame({"x": [-1.0, 0.0, 1.2], "z": 0.3, "arm": ["a", "b", "b"], "id": 1})


@cache
def completed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=120), "z": rng.normal(size=120)})
    data = data.assign(arm=["a", "b", "c"] * 40, id=np.arange(120) // 6)
    eta = np.sin(2 * data["x"]) + data["z"] / 2 + (data["arm"] == "b") / 2
    eta += rng.normal(0, 0.5, 20)[data["id"]]
    data["y"], data["count"] = eta + rng.normal(0, 0.4, 120), rng.poisson(np.exp(1 + eta))
    data["grade"] = np.digitize(data["y"] + rng.logistic(size=120) / 2, [-0.5, 0.3, 1])
    lost = rng.random((120, 2)) < 0.3
    return [data.assign(**data[["x", "z"]] + lost * rng.normal(0, 0.5, (120, 2))) for _ in range(M)]


@cache
def fitted(formula, family="gaussian", method="reml"):
    options = {"seed": 1, "progressbar": False, "draws": 500} if method == "nuts" else {}
    fits = [bgam.Model(formula, data, family).fit(method, **options) for data in completed()]
    return fits, bgam.pool(fits)


def rubin(tables, df=np.inf):
    estimates, variances = (np.array([t[c] for t in tables]) for c in ("estimate", "sd"))
    between = (1 + 1 / M) * estimates.var(axis=0, ddof=1)
    total = (variances**2).mean(axis=0) + between
    share = between / total
    observed = (df + 1) / (df + 3) * df * (1 - share) if df < np.inf else np.inf
    df = 1 / (share**2 / (M - 1) + 1 / observed)
    return estimates.mean(axis=0), np.sqrt(total), np.sqrt(total) * stats.t.isf(0.025, df)


def test_coefficients_and_tests_follow_barnard_and_rubin():
    fits, pooled = fitted("y ~ scale(x) + z + arm")
    estimate, sd, reach = rubin([fit.coefficients for fit in fits], 120 - 5)
    wanted = np.column_stack([estimate, sd, estimate - reach, estimate + reach])
    np.testing.assert_allclose(pooled.coefficients, wanted, rtol=1e-6)
    table, tests = pooled.summary()["Coefficients"], pooled.anova()
    assert tests.loc["z", "p_value"] == pytest.approx(table.loc["z", "p_value"])
    # A factor that is complete loses little.
    assert tests.loc["arm", "F"] == pytest.approx(
        np.mean([f.anova()["F"]["arm"] for f in fits]), 0.1
    )
    assert "pooled over 5 imputations" in str(pooled) and "Rows: 120" in str(pooled)


def test_fits_with_one_seed_do_not_repeat_their_draws():
    fit = fitted("y ~ scale(x) + z + arm")[0][0]
    pooled = bgam.pool([fit] * 20)
    assert len(np.unique(pooled.posterior.hyper["sigma"].round(10))) >= 4000
    sds = pooled.posterior.beta.std(axis=0)
    np.testing.assert_allclose(sds, fit.coefficients["sd"], rtol=0.035)


QUESTIONS = {
    "rows": lambda fit: fit.predict(NEW, scale="link"),
    "curve": lambda fit: fit.curve("x", at={"x": [-1, 0, 1], "z": 0, "arm": "b"}, scale="link"),
    "slope": lambda fit: fit.curve("x", at={"x": [-1, 1], "z": 0}, scale="link").derivative(),
    "held": lambda fit: fit.curve("arm", at={"x": 0.5, "z": 1}, scale="link"),
}


@pytest.mark.parametrize(
    "model",
    [
        ("y ~ s(x) + z + arm + (1 | id)",),
        ("y ~ s(x, by=arm, k=6) + scale(z) + arm",),
        ("count ~ ns(x, 4) + poly(z, 2) + arm + (1 + z | id)", "poisson"),
        ("grade ~ te(x, z, k=4) + arm", "ordinal"),
        ("y ~ s(x) + scale(z) + arm + (1 | id)", "gaussian", "nuts"),
    ],
    ids=lambda model: model[0],
)
def test_every_query_is_rubins_on_the_fits_own_answers(model, tmp_path):
    fits, pooled = fitted(*model)
    pooled.save(tmp_path / "fit.nc")
    loaded = pickle.loads(pickle.dumps(bgam.load(tmp_path / "fit.nc")))
    assert str(loaded) == str(pooled)
    pd.testing.assert_frame_equal(loaded.coefficients, pooled.coefficients)
    for question in QUESTIONS.values():
        estimate, sd, reach = rubin([question(fit).to_frame(band="pointwise") for fit in fits])
        found = question(loaded).to_frame(band="pointwise")
        assert (abs(found["estimate"] - estimate) < 0.03 * sd).all()
        assert ((found["upper"] - found["lower"]) / (2 * reach)).between(0.93, 1.2).all()
    # What is held at its median, or averaged, is taken over all the data sets.
    for others in ("median", "average"):
        each = [fit.curve("arm", others=others).to_frame() for fit in (loaded, *fits)]
        estimate, sd, _ = rubin(each[1:])
        assert (abs(each[0]["estimate"] - estimate) < 0.4 * sd).all()
    plt.close(loaded.plot())


def test_bases_of_different_sizes_are_carried_over_exactly():
    fits = fitted("y ~ s(x, k=6) + z")[0][:3]
    other = bgam.Model("y ~ s(x, k=12) + z", completed()[4]).fit("reml")
    with pytest.raises(bgam.BgamError, match="in its formula"):
        bgam.pool([*fits, other])
    rng, x = np.random.default_rng(1), np.linspace(0, 1, 300)
    frames = [pd.DataFrame({"x": x, "y": np.sin(w * x) + rng.normal(0, 0.1, 300)}) for w in (3, 40)]
    fits = [bgam.Model("y ~ s(x)", data).fit("reml") for data in frames]
    assert len(fits[0].coefficients) < len(fits[1].coefficients)
    *each, found = (fit.term("s(x)").to_frame()["estimate"] for fit in (*fits, bgam.pool(fits)))
    np.testing.assert_allclose(found, np.mean(each, axis=0), atol=0.03)


def test_new_rows_are_scored_and_the_fits_own_are_refused():
    fits, pooled = fitted("y ~ s(x) + z + arm + (1 | id)")
    new = NEW.assign(y=[-0.5, 0.4, 1.5])
    mixture = np.log(np.mean([np.exp(fit.score(new)) for fit in fits], axis=0))
    np.testing.assert_allclose(pooled.score(new), mixture, atol=0.1)
    each = np.mean([fit.residuals(newdata=new) for fit in fits], axis=0)
    np.testing.assert_allclose(pooled.residuals(newdata=new), each, atol=0.1)
    assert len(pooled.simulate(NEW)) == 3
    assert bgam.agreement(pooled, fits[0]).sentence.startswith("The pooled fit")
    for name in ("check", "loo", "kfold", "residuals", "predict", "plot_ppc", "aic", "model"):
        with pytest.raises(bgam.BgamError, match="pooled over several"):
            getattr(pooled, name)()
    for refused in (
        lambda: bgam.compare({"a": pooled, "b": pooled}),
        lambda: pooled.plot(residuals=True),
        lambda: pooled.curve("x").plot(data=True),
    ):
        with pytest.raises(bgam.BgamError, match="pooled"):
            refused()


def test_fits_that_do_not_belong_together_are_refused():
    first, second = completed()[:2]

    def fit(formula, data, method="reml"):
        return bgam.Model(formula, data).fit(method)

    base = fit("y ~ x + arm", first)
    for fits, message in [
        ([base], "two or more"),
        (base, "two or more"),
        ([base, "fit"], "must be a bgam.Fit"),
        ([base, fit("y ~ x + arm", second, "ml")], "in its method"),
        ([base, fit("y ~ x + arm", second[1:])], "number of rows"),
        ([base, fit("y ~ x + arm", second.replace("c", "d"))], "levels or first date of arm"),
        ([base, base.model.prior_fit(1)], "'prior'"),
        ([fit("scale(z) ~ x", data) for data in (first, second)], "scaled by each"),
        ([fit("y ~ s(scale(x))", data) for data in (first, second)], "Scale it beforehand"),
        ([fit("y ~ (0 + scale(x) | id)", data) for data in (first, second)], "random effect"),
    ]:
        with pytest.raises(bgam.BgamError, match=message):
            bgam.pool(fits)
