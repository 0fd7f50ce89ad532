"""Matrix covariates: how they are read, and what is asked of their smooths. Simulated data."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot as plt

import bgam
from bgam import BgamError, BgamWarning

N, LAGS = 150, 6
RNG = np.random.default_rng(3)
X = RNG.integers(0, 20, (N, LAGS)).astype(float)
LAG = np.tile(np.arange(LAGS), (N, 1))
Z = RNG.random(N)
Y = X @ np.exp(-np.arange(LAGS) / 2) / 5 + np.sin(X[:, 0] / 4) + Z + RNG.normal(0, 0.5, N)
DATA = {"y": Y, "x": X, "lag": LAG, "z": Z, "g": np.resize(["a", "b"], N)}
LINEAR = "s(lag, by=x, k=6, fx=TRUE) + z"


def fitted(right, data=DATA, **options):
    return bgam.Model(f"y ~ {right}", data, **options).fit("reml")


def values(estimate, column="estimate"):
    return estimate.to_frame()[column].to_numpy()


def cells(x):
    return pd.DataFrame({"y": Y, "z": Z, "lag": list(LAG)}).assign(x=x)


def with_cell(cell, row=3):
    rows = X.tolist()
    rows[row] = cell
    return rows


def least_squares(rows=slice(None)):
    """With a free coefficient for each lag, the model is a regression on the columns."""
    matrix = np.column_stack([X, Z, np.ones(N)])[rows]
    beta, (squares,), *_ = np.linalg.lstsq(matrix, Y[rows])
    return beta, np.linalg.inv(matrix.T @ matrix) * squares / (len(matrix) - len(beta))


@pytest.fixture(scope="module")
def linear():
    return fitted(LINEAR, like="mgcv")


@pytest.fixture(scope="module")
def surface():
    return fitted("te(x, lag) + z + g")


HOLED = np.where((np.arange(N) == 3)[:, None] & (LAG == 1), np.nan, X)
WHOLE = {
    "lists": lambda: DATA | {"x": X.tolist()},
    "float32 by column": lambda: DATA | {"x": np.asfortranarray(X, np.float32)},
    "a shuffled frame": lambda: DATA | {"y": pd.Series(Y), "x": pd.DataFrame(X)[::-1]},
    "a response of one column": lambda: DATA | {"y": Y[:, None]},
    "a Polars series": lambda: DATA | {"x": pl.Series(X)},
    "arrays in cells": lambda: cells(list(X)),
    "Arrow lists": lambda: cells(pd.array(X.tolist(), pd.ArrowDtype(pa.list_(pa.float64())))),
    "Parquet": lambda: pd.read_parquet(io.BytesIO(cells(list(X)).to_parquet())),
    "Polars arrays": lambda: pl.DataFrame(DATA),
    "Polars lists": lambda: pl.DataFrame(DATA | {"x": X.tolist()}),
}
GAPS = {
    "NaN": lambda: DATA | {"x": HOLED},
    "a mask": lambda: DATA | {"x": np.ma.array(X, mask=np.isnan(HOLED))},
    "masks in cells": lambda: cells(list(np.ma.array(X, mask=np.isnan(HOLED)))),
    "no cell": lambda: cells(with_cell(None)),
    "NA in a list": lambda: cells(with_cell([1, pd.NA, 2, 3, 4, None])),
    "a Polars null": lambda: pl.DataFrame(DATA | {"x": with_cell([1.0, None, 2.0, 3.0, 4.0, 5.0])}),
}


@pytest.mark.parametrize("form", WHOLE | GAPS)
def test_every_form_gives_the_regression_on_the_columns(form):
    data, kept = (WHOLE | GAPS)[form](), (np.arange(N) != 3) | (form in WHOLE)
    fit, beta = fitted(LINEAR, data), least_squares(kept)[0]
    np.testing.assert_allclose(values(fit.term("s(lag):x")), beta[:LAGS], atol=1e-4)
    expected = np.where(kept, np.column_stack([X, Z, np.ones(N)]) @ beta, np.nan)
    np.testing.assert_allclose(values(fit.predict(data)), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("right", "data", "message"),
    [
        (LINEAR, cells(with_cell([1, 2])), "most have 6 entries, but not rows '3'"),
        (LINEAR, cells(with_cell(2.0)), "row '3' holds 2.0"),
        (LINEAR, cells(with_cell([1, "a", 2, 3, 4, 5])), "flat array of numbers"),
        (LINEAR, cells(with_cell([1, np.inf, 2, 3, 4, 5])), "infinite in rows '3'"),
        (LINEAR, cells(list(map(str, X.tolist()))), "arrays stored as text"),
        (LINEAR, cells(list(map(tuple, X))), "or tuples"),
        (LINEAR, DATA | {"x": X[:, :, None]}, "flat array of numbers"),
        (LINEAR, DATA | {"lag": LAG[0]}, "np.tile"),
        (LINEAR, DATA | {"x": X[:, :4]}, "lag has 6, x has 4"),
        ("x", DATA, "x is a matrix"),
        ("z + offset(x)", DATA, "x is a matrix"),
        ("s(lag)", DATA, "the sum is a constant"),
        ("s(scale(x))", DATA, "each column"),
        ("s(g, by=x, bs='re')", DATA, "takes no matrix"),
    ],
)
def test_refusals(right, data, message):
    with pytest.raises(BgamError, match=message):
        bgam.Model(f"y ~ {right}", data)


def test_many_intervals_are_still_labels():
    bands = pd.cut(Z, 12).astype(str)
    assert len(fitted("band", {"y": Y, "band": bands}).coefficients) == 12


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.predict(DATA | {"x": X[:, :5]}), "must hold 6 numbers"),
        (lambda fit: fit.predict({"x": 1, "lag": 2, "z": 0.5}), r"fit.term\(\)"),
        (lambda fit: fit.curve("lag"), r"fit.term\('s\(lag\):x'\)"),
        (lambda fit: fit.predict().difference("x"), "is a matrix"),
        (lambda fit: fit.kfold(2, group="x"), "is a matrix"),
        (lambda fit: bgam.Model("y ~ z", DATA, weights="x"), "one number in each row"),
    ],
)
def test_a_question_without_an_answer_is_refused(linear, ask, message):
    with pytest.raises(BgamError, match=message):
        ask(linear)


def test_the_cumulative_effect_is_a_sum_and_no_integral(linear):
    beta, covariance = least_squares()
    sums = np.tri(LAGS, len(beta))
    term = linear.term("s(lag):x")
    np.testing.assert_allclose(values(term.cumulative()), sums @ beta, atol=1e-4)
    sds = np.sqrt(np.diag(sums @ covariance @ sums.T))
    np.testing.assert_allclose(values(term.cumulative(), "sd"), sds, rtol=1e-3)
    some = linear.term("s(lag):x", at={"lag": [4, 2.5]}).cumulative()
    np.testing.assert_allclose(values(some), sums[[4, 2]] @ beta, atol=1e-4)
    np.testing.assert_allclose(values(term.area(window=(1, 3))), beta[1:4].sum(), atol=1e-4)
    for whole in (term.area(), linear.curve("x", n=3).derivative()):
        np.testing.assert_allclose(values(whole), beta[:LAGS].sum(), atol=1e-4)


def test_curves_hold_or_average_a_matrix():
    data = DATA | {"y": np.random.default_rng(0).poisson(np.exp(Y / 4))}
    fit = fitted("te(x, lag) + z", data, family="poisson")
    at = {"z": [0.2, 0.7]}
    held = {"x": np.tile(X.mean(axis=0), (2, 1)), "lag": LAG[:2]} | at
    np.testing.assert_allclose(values(fit.curve("z", at=at)), values(fit.predict(held)))
    means = [values(fit.predict(data | {"z": z})).mean() for z in at["z"]]
    np.testing.assert_allclose(values(fit.curve("z", at=at, others="average")), means, rtol=1e-5)
    lasting = values(fit.predict(data | {"x": np.full(X.shape, 9.0)})).mean()
    assert values(fit.curve("x", at={"x": [9]}, others="average")) == pytest.approx(lasting, 1e-5)


def test_the_lags_of_a_surface_add_up_to_the_lasting_effect(surface):
    at = {"x": [8, 12]}
    by_lag = surface.term("te(x,lag)", at=at).difference("x", reference=8)
    whole = surface.curve("x", at=at).difference("x", reference=8)
    for column in ("estimate", "sd"):
        assert values(by_lag.cumulative(), column)[-1] == pytest.approx(values(whole, column)[-1])
    rows = {"x": [[8] * LAGS, [12] * LAGS], "lag": LAG[:2], "z": 0.5, "g": "a", "case": ["a", "b"]}
    histories = surface.predict(rows).average(by="case").difference("case")
    assert values(histories) == pytest.approx(values(whole)[-1])


def test_a_surface_is_centred_at_each_lag_or_tied_at_its_point(surface):
    points = {"x": np.tile(X.ravel(), LAGS), "lag": np.arange(LAGS).repeat(X.size)}
    f = values(surface.term("te(x,lag)", points)).reshape(LAGS, N, LAGS)
    np.testing.assert_allclose(f.mean(axis=(1, 2)), 0, atol=1e-10)
    np.testing.assert_allclose(np.einsum("lnl->n", f), values(surface.term("te(x,lag)", DATA)))
    tied = fitted("te(x, lag, pc=c(10, 0)) + z")
    np.testing.assert_allclose(values(tied.term("te(x,lag)", at={"x": 10})), 0, atol=1e-10)


def test_rows_with_the_same_entries_in_another_order_stay_apart(linear):
    rows = {"x": [X[0], X[0, ::-1], X[0]], "lag": LAG[:3], "z": 0.5}
    first, turned, again = values(linear.predict(rows))
    assert first == again != turned


def test_entries_of_zero_weight_and_copies_of_rows_change_nothing():
    right = "s(lag, by=x, k=4, bs='cr')"
    padded = DATA | {"x": np.c_[X, np.zeros(N)], "lag": np.c_[LAG, LAG[:, 0]]}
    np.testing.assert_allclose(*(values(fitted(right, d).predict()) for d in (DATA, padded)))
    counts = DATA | {"y": np.round(np.exp(Y / 4)), "n": np.arange(N) % 3 + 1}
    long = {name: column.repeat(counts["n"], axis=0) for name, column in counts.items()}
    fits = [
        fitted("te(x, lag, k=4)", data, family="poisson", weights=weights)
        for data, weights in ((counts, "n"), (long, None))
    ]
    np.testing.assert_allclose(*(values(f.term("te(x,lag)", DATA)) for f in fits), atol=1e-4)


def test_a_size_that_is_left_out_grows_and_one_too_small_is_reported():
    rng, lags = np.random.default_rng(0), np.arange(60)
    x, truth = rng.normal(size=(400, 60)), np.sin(lags / 1.6)
    data = {"y": x @ truth + rng.normal(size=400), "x": x, "lag": np.tile(lags, (400, 1))}
    grown, small = fitted("s(lag, by=x)", data), fitted("s(lag, by=x, k=8)", data)
    assert np.std(values(grown.term("s(lag):x")) - truth) < 0.06
    assert "limits the fit" in str(small.summary())
    assert "limits the fit" not in str(grown.summary())
    assert "basis of s(lag):x is too small" in str(small.check())
    assert "too small" not in str(grown.check())


def test_linearity_is_of_the_curve_over_lag():
    noise = np.random.default_rng(0).normal(size=N)
    for weights, is_bent in ((1 - LAG[0] / 5, False), (np.exp(-LAG[0]), True)):
        table = fitted("s(lag, by=x)", DATA | {"y": X @ weights + noise}).linearity()
        assert (table["p_value"].item() < 0.01) == is_bent


def test_new_entries_beyond_the_data_warn(surface):
    with pytest.warns(BgamWarning, match="x reaches 40"):
        surface.predict(cells(with_cell([40, 1, 1, 1, 1, 1])).assign(g="a"))


def test_the_model_keeps_its_own_copy():
    x = X.copy()
    fit = fitted(LINEAR, DATA | {"x": x})
    before = values(fit.predict())
    x[:] = 0
    np.testing.assert_array_equal(values(fit.predict()), before)


def test_a_saved_fit_answers_alike(surface, tmp_path):
    surface.save(tmp_path / "fit.nc")
    loaded = bgam.load(tmp_path / "fit.nc")
    for ask in (lambda f: f.predict(DATA), lambda f: f.term("te(x,lag)", at={"x": 5}).cumulative()):
        np.testing.assert_array_equal(values(ask(loaded)), values(ask(surface)))


def test_new_rows_are_scored_and_figures_drawn(surface):
    assert np.corrcoef(surface.residuals(newdata=DATA), surface.residuals())[0, 1] > 0.99
    labels = [ax.get_xlabel() for ax in surface.plot(residuals=True).axes]
    assert {"x", "z"} <= set(labels)
    assert surface.predict().plot().get_xlabel() == "z"
    plt.close("all")


def test_a_row_of_far_entries_does_not_narrow_the_prior_of_the_others():
    def spread(x):
        model = bgam.Model("I(y > 5) ~ s(lag, by=x, k=4, fx=TRUE)", DATA | {"x": x}, "binomial")
        prior = model.prior_fit(seed=1, draws=500).term("s(lag):x", n=3)
        return prior.to_frame()["sd"].mean()

    assert spread(np.r_[1e4 * X[:5], X[5:]]) > 0.3 * spread(X)
