"""R-squared, the test of linearity, and agreement between full and empirical Bayes."""

from dataclasses import replace
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from results.fitted_examples import fitted, matrix, panel, with_draws
from scipy import stats

import bgam

plt.switch_backend("Agg")


def test_r_squared_follows_its_definition():
    fit = with_draws(fitted("y ~ s(x) + z + (1 | id)"))
    own, typical = (matrix(fit.predict(random=whose)) for whose in ("fitted", "typical"))
    noise = fit.posterior.hyper["sigma"] ** 2
    conditional = own.var(axis=1) / (own.var(axis=1) + noise)
    between = np.mean((own - typical) ** 2, axis=1)
    marginal = typical.var(axis=1) / (typical.var(axis=1) + between + noise)
    found = fit.r_squared()
    np.testing.assert_allclose(found["estimate"], [conditional.mean(), marginal.mean()])
    assert found["upper"]["marginal"] == pytest.approx(np.quantile(marginal, 0.975))


def test_r_squared_of_a_poisson_model_is_near_the_truth():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=6000), "id": np.arange(6000) // 15})
    data["y"] = rng.poisson(np.exp(1 + 0.4 * data.x + rng.normal(0, 0.3, 400)[data.id]))
    found = bgam.Model("y ~ x + (1 | id)", data, "poisson").fit("reml").r_squared()["estimate"]
    mean = np.exp(1 + 0.25 / 2)
    explained = mean**2 * np.expm1([0.25, 0.16])
    np.testing.assert_allclose(found, explained / (explained[0] + mean), atol=0.03)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_linearity_is_calibrated_under_a_line(family, monkeypatch):
    monkeypatch.setattr("bgam.diagnostics.linearity.SIMULATIONS", 2000)
    rng, p_values = np.random.default_rng(1), []
    for _ in range(100):
        data = pd.DataFrame(rng.uniform(-1, 1, (150, 2)), columns=["x", "z"])
        y = 1.5 * data.x - data.z + rng.logistic(size=150)
        data["y"] = y > 0 if family == "binomial" else y
        fit = bgam.Model("y ~ s(x) + s(z, bs='cr')", data, family).fit("reml")
        p_values += list(fit.linearity()["p_value"])
    for level in (0.05, 0.2):
        assert stats.binomtest(int(np.sum(np.array(p_values) < level)), 200, level).pvalue > 0.01


@pytest.mark.parametrize(
    "smooth", ["s({}, k=10)", "s({}, bs='ts')", "s({}, k=5, fx=TRUE)", "s({}, bs='ps', m=c(3, 3))"]
)
def test_linearity_tells_a_sine_from_a_line(smooth):
    fit = fitted(f"y ~ {smooth.format('x')} + {smooth.format('z')} + sex + (1 + x | id)")
    for each in (fit, with_draws(fit)):
        sine, line = each.linearity()["p_value"]
        assert sine < 1e-10 and line > 0.05
    effect, x = fit.term("s(x)", panel()).to_frame()["estimate"], panel().x
    rest = effect - np.polyval(np.polyfit(x, effect, 1), x)
    assert fit.linearity()["departure"].iloc[0] == pytest.approx(rest.std(ddof=0))


def test_a_basis_chosen_by_the_data_seldom_makes_a_line_look_bent():
    rng, false = np.random.default_rng(10), 0
    for x in rng.random((200, 200)):
        fit = bgam.Model("y ~ s(x)", {"x": x, "y": x + rng.normal(0, 0.5, 200)}).fit("reml")
        false += fit.linearity()["p_value"].item() < 0.05
    assert false <= 17  # A test of the right size exceeds this once in a hundred.


def test_one_extra_function_gives_the_t_test_of_a_quadratic():
    found = fitted("y ~ s(z, bs='ps', k=3, m=c(1, 2), fx=TRUE)").linearity()["p_value"].item()
    expected = fitted("y ~ z + I(z^2)").anova()["p_value"].iloc[1]
    # The statistic is 0, and the p-value 1, below a t of 1.
    assert found == (pytest.approx(expected, abs=0.01) if expected < 0.3 else 1)
    found = fitted("y ~ s(x, bs='ps', k=3, m=c(1, 2), fx=TRUE)").linearity()["p_value"].item()
    expected = fitted("y ~ x + I(x^2)").anova()["p_value"].iloc[1]
    assert found == pytest.approx(expected, rel=0.3)


def test_a_product_is_not_a_plane():
    data = panel().assign(y=lambda d: d.x * d.z + np.random.default_rng(0).normal(0, 0.3, len(d)))
    assert bgam.Model("y ~ te(x, z)", data).fit("reml").linearity()["p_value"].item() < 1e-6


@cache
def tumour():
    model = bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", bgam.datasets.load("tumour_oxygen"))
    return model.fit(seed=1, progressbar=False), model.fit("reml")


def test_agreement_follows_its_definitions():
    bayes, eb = tumour()
    found = bgam.agreement(bayes, eb)
    assert list(found.table.index) == list(eb.edf.index[2:])
    for label, row in found.table.iterrows():
        ours, theirs = bayes.term(label).to_frame(), eb.term(label).to_frame()
        taus = bayes.idata["posterior"]["tau"].sel(penalty=label)
        expected = {
            "edf_bayes": bayes.edf[label],
            "edf_eb": eb.edf[label],
            "max_shift": ((ours.estimate - theirs.estimate).abs() / ours.sd).max(),
            "width_ratio": (ours.upper - ours.lower).mean() / (theirs.upper - theirs.lower).mean(),
            "tau_quantile": (taus < eb.hyperparameters["estimate"][f"tau[{label}]"]).mean().item(),
        }
        assert row[list(expected)].to_dict() == pytest.approx(expected)
        assert row["edf_lower"] < row["edf_bayes"] < row["edf_upper"]
    assert found.sentence.startswith("Full Bayes agrees with REML") and not found.regions_changed
    gap = eb.curve("Day", by="Group").difference("Group").regions()
    np.testing.assert_allclose(found.regions.query("fit == 'REML'")["end"], gap["end"])
    figure = found.plot()
    assert len(figure.axes) == 3
    plt.close(figure)


def test_agreement_notices_a_changed_answer():
    bayes, eb = tumour()
    beta = bayes.posterior.beta.copy()
    beta[:, 2:] = 0.1 * beta[:, 2:].mean(axis=0) + 2 * (beta - beta.mean(axis=0))[:, 2:]
    shrunk = bgam.Fit(bayes.specification, replace(bayes.posterior, beta=beta))
    found = bgam.agreement(shrunk, eb, lambda fit: fit.curve("Day", by="Group").derivative())
    assert found.regions_changed and len(found.questions) == 2
    np.testing.assert_allclose(found.table["width_ratio"], 2, rtol=0.1)
    for words in ("differs from REML", "less certain of", "regions changed"):
        assert words in found.sentence


def test_agreement_takes_any_two_fits_of_a_response():
    bayes, eb = tumour()
    data, formula = bgam.datasets.load("tumour_oxygen"), eb.specification.design.formulas[0]
    assert bgam.agreement(eb, bayes).sentence == bgam.agreement(bayes, eb).sentence
    same = bgam.agreement(eb, eb)
    assert same.sentence.startswith("The first fit agrees with the second fit")
    assert same.table[["max_shift", "width_ratio"]].to_numpy().tolist() == [[0, 1], [0, 1]]
    twin = bgam.agreement(eb, bgam.Model(formula, data, like="mgcv").fit("reml"))
    assert "REML like mgcv" in twin.sentence and (twin.table["width_ratio"] > 1).all()
    # Another range of the covariate gives another grid.
    early = bgam.Model(formula.replace("k=5", "k=4"), data.query("Day < 10")).fit("reml")
    found = bgam.agreement(eb, early, lambda fit: fit.curve("Day", by="Group"))
    assert (found.questions["max_shift"] < 1.5).all() and "100 and 80 rows" in str(found)
    line = bgam.Model("StO2 ~ Group + Day", data).fit("reml")
    found = bgam.agreement(eb, line, lambda fit: fit.curve("Group").difference("Group"))
    ours, theirs = (fit.predict().to_frame() for fit in (eb, line))
    shift = (abs(ours.estimate - theirs.estimate) / np.maximum(ours.sd, theirs.sd)).max()
    assert found.other_terms.loc["fitted means", "max_shift"] == pytest.approx(shift)
    assert len(found.questions) == 1 and "differs" in found.sentence
    plt.close(found.plot())


def test_agreement_has_no_ratio_of_widths_for_a_variance_of_zero():
    data = pd.DataFrame({"g": np.repeat(list("abcdef"), 4), "y": np.tile([1.0, 2, 4, 7], 6)})
    data["y"] += np.random.default_rng(0).normal(0, 0.1, 24)
    model = bgam.Model("y ~ (1 | g)", data)
    found = bgam.agreement(model.fit(seed=1, progressbar=False), model.fit("reml"))
    assert np.isnan(found.other_terms.loc["(1|g)", "width_ratio"])
    assert "only REML estimates a variance of zero for '(1|g)'" in found.sentence


def test_agreement_refusals():
    bayes, eb = tumour()
    other = bgam.Model("sqrt(StO2 + 9) ~ Day", bgam.datasets.load("tumour_oxygen")).fit("reml")
    for arguments, message in [
        ((bayes, other), "their responses"),
        ((bayes, "reml"), "must be a bgam.Fit"),
        ((bayes, eb, eb.curve("Day")), "function from a fit"),
    ]:
        with pytest.raises(bgam.BgamError, match=message):
            bgam.agreement(*arguments)


def test_a_prior_whose_means_overflow_still_has_an_r_squared():
    data = pd.DataFrame({"id": np.arange(60) // 6, "y": np.arange(60) % 5})
    priors = {"(1|id)": bgam.Prior("HalfNormal", sigma=20)}
    table = bgam.Model("y ~ (1 | id)", data, "poisson", priors=priors).prior_fit(1).r_squared()
    assert table["estimate"].between(0, 1).all()
