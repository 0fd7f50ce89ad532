"""What Surv() and intervals accept, and the checks of a hazard."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bgam
from bgam.diagnostics.figures.kaplan_meier import kaplan_meier

DATA = bgam.datasets.load("veteran").assign(start=0.0, three=np.arange(137) % 3, never=0)
DATA["label"] = np.where(DATA["died"], "dead", "alive")
DATA["kind"] = np.where(DATA["died"], "interval", "right")
DATA["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA["time"], "D")


def reml(formula, data=DATA, family="hazard", **options):
    return bgam.Model(formula, data, family, **options).fit("reml")


@pytest.mark.parametrize(
    "left",
    [
        "Surv(time, died + 1)",
        "Surv(time, label == 'dead')",
        "Surv(event=died, time=time)",
        "Surv(start, time, died, type='counting')",
        "Surv(span, died)",
    ],
)
def test_spellings_of_one_response(left):
    data = DATA.assign(span=pd.to_timedelta(DATA["time"], "D"))
    expected = reml("Surv(time, died) ~ karno").loglik
    assert reml(f"{left} ~ karno", data).loglik == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("Surv(time - 5, died) ~ arm", "hazard", "cannot be negative"),
        ("Surv(start + 3, time, died) ~ arm", "hazard", "start must come before its stop"),
        ("Surv(time, never) ~ arm", "hazard", "no events"),
        ("Surv(time, three) ~ arm", "weibull", "holds '0', '1', '2'. Say which is the event"),
        ("Surv(time, label) ~ arm", "hazard", "label == 'dead'"),
        ("Surv(day, died) ~ arm", "hazard", "holds dates"),
        ("Surv(time, died, type='left') ~ arm", "weibull", "censored\\(y, status, upper\\)"),
        ("Surv(time, died) ~ arm", "gaussian", "'hazard' is the one like Cox's"),
        ("time ~ arm", "hazard", "needs the response Surv"),
        ("Surv(start, time, died) ~ arm", "weibull", "use family='hazard'"),
        ("Surv(time, died) ~ s(time)", "weibull", "use family='hazard'"),
        ("Surv(time, died) ~ died", "hazard", "is the response"),
        ("Surv(time / 7, died) ~ s(time)", "hazard", "a column of the data"),
        ("Surv(time, died) ~ I(time > age)", "hazard", "differs between rows"),
        ("Surv(time, died) ~ C(time)", "hazard", "running time"),
        ("Surv(time, died) ~ strata(arm)", "hazard", "s\\(time, by=g\\)"),
        ("censored(time, kind) ~ arm", "weibull", "needs its upper end"),
        ("censored(time, kind, age) ~ arm", "weibull", "needs a finite age above its time"),
    ],
)
def test_bad_input_is_refused(formula, family, message):
    with pytest.raises(bgam.BgamError, match=message):
        bgam.Model(formula, DATA, family)


def test_what_a_hazard_lacks_is_refused():
    fit = reml("Surv(time, died) ~ karno")
    for call, message in [
        (lambda: fit.model.fit("gcv"), "GCV cannot fit a hazard"),
        (fit.r_squared, "no R-squared"),
        (lambda: fit.curve("time", by="karno").odds_ratio("karno"), "needs probabilities"),
        (lambda: fit.curve("karno", scale="quantile"), "crossing"),
        (lambda: fit.curve("time", at={"time": [-1, 5]}, scale="survival"), "counts from zero"),
        (lambda: reml("time ~ age", family="gaussian").predict(scale="survival"), "time to an"),
        (
            lambda: reml("Surv(time, died) ~ 1", correlation=bgam.correlation.ARMA(time="age")),
            "frailty",
        ),
    ]:
        with pytest.raises(bgam.BgamError, match=message):
            call()
    with pytest.warns(bgam.BgamWarning, match="outside the follow-up"):
        fit.curve("time", at={"time": [5, 2000]}, scale="survival")


@pytest.mark.parametrize("family", ["hazard", "weibull", "lognormal", "gamma"])
def test_a_row_censored_at_zero_adds_nothing(family):
    more = pd.concat([DATA, DATA[:10].assign(time=0, died=0)], ignore_index=True)
    found, expected = (reml("Surv(time, died) ~ karno", d, family) for d in (more, DATA))
    own = [fit.coefficients.loc["karno"] for fit in (found, expected)]
    assert abs(own[0]["estimate"] - own[1]["estimate"]) < 0.02 * own[1]["sd"]
    assert "zero in 10 rows" in str(found)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson"])
def test_an_interval_has_the_probability_between_its_ends(family):
    data = DATA.assign(low=DATA["age"] // 5 * 5)
    data["high"] = np.where(data["died"], data["low"] + 4, np.inf)
    model = bgam.Model("censored(low, kind, high) ~ karno", data, family)
    fit = model.fit("ml")
    mean, point = fit.predict().to_frame()["estimate"], fit.posterior.point
    law = {
        "gaussian": lambda: stats.norm(mean, point["sigma"]),
        "gamma": lambda: stats.gamma(point["shape"], scale=mean / point["shape"]),
        "poisson": lambda: stats.poisson(mean, loc=1e-9),
    }[family]()
    expected = np.log(law.sf(data["low"]) - law.sf(data["high"] + 1e-8))
    assert fit.loglik == pytest.approx(expected.sum(), rel=1e-6)

    built = model.to_pymc()
    eta = built.replace_rvs_by_values([built["eta"]])[0]
    outputs = [built.logp(built.observed_RVs, sum=False)[0], eta]
    start = built.initial_point() | {f"{key}_log__": np.log(v) for key, v in point.items()}
    found, eta = built.compile_fn(outputs, inputs=built.value_vars, mode="FAST_COMPILE")(start)
    spec = model.specification
    extras = {key: np.exp(start[f"{key}_log__"]) for key in spec.family_keys}
    np.testing.assert_allclose(
        found, spec.family.log_density(spec.response.rows, eta, extras), 1e-6
    )


def test_check_names_the_term_that_cures_an_effect_that_changes():
    formula = "Surv(time, died) ~ arm + karno + age"
    findings = reml(formula).check().findings.query("kind == 'proportional_hazards'")
    assert list(findings["term"]) == ["karno"]
    assert findings["message"].item().endswith("Add ti(time, karno).")
    assert "karno" not in set(reml(f"{formula} + ti(time, karno)").check().findings["term"])


@pytest.mark.parametrize("shape", [1.0, 1.8])
def test_check_finds_crossing_hazards_and_nothing_else(shape):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(size=600), "arm": rng.integers(2, size=600)})
    time = (rng.exponential(size=600) * np.exp(-data["x"])) ** (1 / shape ** data["arm"])
    data = data.assign(time=time.clip(upper=2), event=time < 2)
    fit = reml("Surv(time, event) ~ arm + s(x)", data)
    messages = list(fit.check().findings["message"])
    assert [m.split("Add ")[-1] for m in messages] == ["s(time, by=C(arm))."] * (shape != 1)
    assert "limits the fit" not in str(fit)


def test_kaplan_meier_is_scipys_and_allows_for_entry():
    time, died = DATA["time"].to_numpy(float), DATA["died"].to_numpy(bool)
    x, found = kaplan_meier(0 * time, time, died, np.ones(137))
    expected = stats.ecdf(stats.CensoredData.right_censored(time, ~died)).sf
    np.testing.assert_allclose(found, expected.evaluate(x), atol=1e-12)
    halves = np.r_[0 * time, time / 2], np.r_[time / 2, time], np.r_[died & False, died]
    x, found = kaplan_meier(*halves, np.ones(274))
    np.testing.assert_allclose(found, expected.evaluate(x), atol=1e-12)


@pytest.mark.parametrize(
    ("family", "weights"), [("hazard", None), ("hazard", "w"), ("weibull", None)]
)
def test_replicates_are_censored_as_the_data_were(family, weights):
    data = DATA.assign(time=DATA["time"].clip(upper=200), w=DATA["three"] + 1)
    data["died"] *= data["time"] < 200
    fit = reml("Surv(time, died) ~ karno", data, family, weights=weights)
    observed, *replicates = fit.plot_ppc().axes[0].lines
    assert {line.get_xdata()[-1] for line in replicates} == {200}
    ends = [line.get_ydata()[-1] for line in replicates]
    assert abs(np.mean(ends) - observed.get_ydata()[-1]) < 0.04 < np.ptp(ends)
    assert len(fit.plot_residuals().axes) == 4
    plt.close("all")
