"""Every default prior has a key, and the check of a prior fit says which one to change."""

import numpy as np
import pandas as pd
import pytest
from engines.test_pymc_density import check
from numpy.testing import assert_allclose
from scipy import stats

import bgam
from bgam import Model, Prior

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.random(60), "z": RNG.random(60), "g": list("aab") * 20})
DATA = DATA.assign(id=np.arange(60) % 10, y=2 * DATA["x"] + RNG.normal(size=60))
DATA = DATA.assign(count=RNG.poisson(3, 60), event=RNG.random(60) < 0.3)
NORMAL = Prior("Normal", sigma=0.5)


def messages(*arguments, **options):
    findings = Model(*arguments, **options).prior_fit(seed=1).check().findings
    return findings.loc[findings["kind"] == "prior_predictive", "message"].tolist()


@pytest.mark.parametrize(
    "formulas", [["y ~ g + s(x, by=g, k=4) + (1 + z | id)", "sigma ~ s(z, k=4)"], "y ~ te(x, z)"]
)
def test_every_printed_key_replaces_its_prior(formulas):
    for key, before in Model(formulas, DATA).specification.describe_priors():
        prior = Prior("LKJCorr", eta=3) if key.startswith("corr") else NORMAL
        after = dict(Model(formulas, DATA, priors={key: prior}).specification.describe_priors())
        assert after.get(key) != before, key


@pytest.mark.parametrize(
    ("prior", "law"),
    [(NORMAL, stats.norm(0, 0.5)), (Prior("Laplace", mu=0, b=2), stats.laplace(0, 2))],
)
@pytest.mark.parametrize("smooth", ["s(x)", "s(x, bs='cr')", "s(x, bs='ps')"])
def test_a_smooths_line_has_the_size_that_its_prior_says(smooth, prior, law):
    priors = {"s(x)": Prior("HalfNormal", sigma=1e-6), "s(x)[null]": prior}
    fit = Model(f"y ~ {smooth}", DATA, priors=priors).prior_fit(seed=1)
    eta = fit.posterior.beta @ fit.design_matrix().to_numpy().T
    sizes = np.polyfit(DATA["x"], eta.T, 1)[0] * DATA["x"].std(ddof=0)
    assert stats.kstest(sizes, law.cdf).pvalue > 0.001


def test_each_levels_line_is_sized_over_its_own_rows():
    priors = {"tau": Prior("HalfNormal", sigma=1e-6), "s(x):g[null]": NORMAL}
    fit = Model("y ~ g + s(x, by=g)", DATA, priors=priors).prior_fit(seed=1)
    design = fit.design_matrix()
    for level in "ab":
        own = design.columns.str.startswith(f"s(x):g[{level}]")
        curves = fit.posterior.beta[:, own] @ design.loc[DATA["g"] == level, own].to_numpy().T
        assert_allclose(np.sqrt(np.mean(curves**2)), 0.5, rtol=0.05)


@pytest.mark.parametrize("prior", [NORMAL, Prior("StudentT", nu=4, sigma=0.5)])
def test_the_sampler_and_pymc_share_the_new_priors(prior):
    priors = {"te(x,z)[null]": prior, "unpenalised": Prior("Normal", sigma=2), "g": NORMAL}
    check(Model("count ~ g + te(x, z, k=3)", DATA, "poisson", priors=priors))


def test_a_tight_line_is_obeyed_reported_and_saved(tmp_path):
    priors = {"s(x)": Prior("HalfNormal", sigma=0.01), "s(x)[null]": Prior("Normal", sigma=0.01)}
    Model("y ~ s(x)", DATA, priors=priors).fit(seed=1, progressbar=False).save(tmp_path / "f.nc")
    fit = bgam.load(tmp_path / "f.nc")
    assert np.ptp(fit.curve("x").to_frame()["estimate"]) < 0.02
    assert "prior of s(x)[null]" in str(fit.check())


@pytest.mark.parametrize(
    ("key", "prior"),
    [
        ("s(x)[null]", Prior("HalfNormal")),
        ("s(x)[null]", Prior("Normal", mu=1)),
        ("unpenalised", Prior("StudentT", nu=3)),
        ("unpenalised", Prior("Normal", mu=1)),
    ],
)
def test_a_prior_that_would_depend_on_the_coding_is_refused(key, prior):
    with pytest.raises(bgam.BgamError, match="takes a Normal"):
        Model("y ~ s(x)", DATA, priors={key: prior})


def test_the_check_names_a_line_that_was_left_wide():
    tight = {"s(x)": Prior("HalfNormal", sigma=0.01)}
    (message,) = messages("y ~ s(x)", DATA, priors=tight)
    assert "'s(x)[null]'" in message
    assert not messages("y ~ s(x)", DATA, priors=tight | {"s(x)[null]": NORMAL})
    assert not messages("y ~ s(x)", DATA, priors={"s(x)": Prior("HalfNormal", sigma=2)})


@pytest.mark.filterwarnings("ignore:Under the log link")
@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("event", "binomial")])
def test_the_check_names_the_prior_behind_absurd_predictions(response, family):
    formula, sane = f"{response} ~ z + s(x) + (1 | id)", {"tau": NORMAL}
    sane["unpenalised"] = Prior("Normal", sigma=1)
    assert not messages(formula, DATA, family, priors=sane)
    for key in ("unpenalised", "z", "s(x)", "s(x)[null]", "(1|id)"):
        message, *_ = messages(
            formula, DATA, family, priors=sane | {key: Prior("Normal", sigma=90)}
        )
        assert "absurd" in message and f"starting with {key!r}" in message


@pytest.mark.parametrize(
    ("formula", "key", "wide"),
    [("y ~ z", "sigma", 1e5), (["y ~ z", "sigma ~ z"], "sigma:unpenalised", 50)],
)
def test_the_check_names_the_prior_behind_absurd_noise(formula, key, wide):
    assert not messages(formula, DATA, priors={key: Prior("Normal", sigma=1)})
    (message,) = messages(formula, DATA, priors={key: Prior("Normal", sigma=wide)})
    assert "absurd noise" in message and f"starting with {key!r}" in message


def test_a_normal_response_is_absurd_only_far_beyond_its_default():
    assert not messages("y ~ g * z + s(x)", DATA)
    assert "absurd" in messages("y ~ z", DATA, priors={"z": Prior("Normal", sigma=1e4)})[0]
