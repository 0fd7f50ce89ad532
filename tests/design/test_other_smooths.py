"""t2(), bs="sos" and pc=, beyond their agreement with mgcv. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special

import bgam
from bgam import BgamError, BgamWarning
from bgam.bases import sphere


def frame(n=200):
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": rng.random(n), "z": rng.random(n), "g": rng.choice(["a", "b"], n)})
    data["lat"], data["long"] = np.degrees(np.arcsin(2 * data.x - 1)), 360 * data.z - 180
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((100 * data.x).round(), "D")
    return data.assign(y=np.sin(4 * data.x) * np.cos(2 * np.pi * data.z) + rng.normal(0, 0.2, n))


def fitted(right, data=None, **options):
    return bgam.Model(f"y ~ {right}", frame() if data is None else data, **options).fit("reml")


def means(fit, rows=None):
    return fit.predict(rows).to_frame()["estimate"].to_numpy()


def test_the_kernels_are_the_published_series_and_integrals():
    z, degrees = np.array([-0.9, 0.0, 0.7]), np.arange(1, 3000)[:, None]
    weights = (2 * degrees + 1) / (degrees * (degrees + 1.0)) ** 2
    series = (weights * special.eval_legendre(degrees, z)).sum(axis=0)
    np.testing.assert_allclose(sphere._kernel(0, 2 - 2 * z), series, atol=1e-8)
    for m in range(1, 5):
        q = integrate.quad_vec(lambda h, m=m: (1 - h) ** m / np.sqrt(1 - 2 * h * z + h * h), 0, 1)
        np.testing.assert_allclose(sphere._kernel(m, 2 - 2 * z), q[0] - 1 / (m + 1), atol=1e-10)


@pytest.mark.parametrize("m", range(-2, 5))
def test_derivatives_on_the_sphere_are_differences(m):
    term = fitted(f"s(lat, long, bs='sos', k=12, m={m})").specification.design.terms[1]
    x, h = np.array([[10.0, 179.9], [-70, 20], [45, -100]]), 1e-3
    for orders in [(0, 0), (1, 0), (0, 1)]:
        for step in np.eye(2, dtype=int):
            above, below = (term.functions.evaluate(x + s * h * step, orders) for s in (1, -1))
            exact = term.functions.evaluate(x, tuple(orders + step))
            np.testing.assert_allclose((above - below) / (2 * h), exact, rtol=1e-4, atol=1e-9)


def test_a_sphere_has_no_seam_and_no_favoured_meridian():
    data = frame()
    fit = fitted("s(lat, long, bs='sos')")
    turned = fitted("s(lat, long, bs='sos')", data.assign(long=(data.long + 77) % 360))
    np.testing.assert_allclose(means(fit), means(turned), atol=1e-5)
    with pytest.warns(BgamWarning, match="Extrapolation: lat"):
        same = means(fit, {"lat": [20, 20, 90, 90], "long": [-180, 180, 0, 99]})
    np.testing.assert_allclose(same[::2], same[1::2], atol=1e-9)


@pytest.mark.parametrize("right", ["t2(x, z)", "s(lat, long, bs='sos')"])
def test_a_size_that_is_left_out_grows(right):
    data = frame(900)
    truth = np.sin(3 * np.pi * data.x) * np.cos(np.radians(data.lat)) * np.cos(6 * np.pi * data.z)
    data["y"] = truth + np.random.default_rng(0).normal(0, 0.1, len(data))
    errors = [np.std(means(fitted(right, data, like=like)) - truth) for like in (None, "mgcv")]
    assert errors[0] < 0.05 < errors[1]


@pytest.mark.parametrize(
    ("term", "pc", "point"),
    [
        ("s(x, k=8{})", "0.3", {"x": 0.3}),
        ("s(log(x), k=8{})", "-1", {"x": np.exp(-1)}),
        ("s(day, k=8{})", "'2020-02-01'", {"day": pd.Timestamp("2020-02-01")}),
        ("t2(x, z, k=5{})", "list(z=0.2, x=0.5)", {"x": 0.5, "z": 0.2}),
        ("ti(x, z, k=5, mc=FALSE{})", "c(0.5, 0.2)", {"x": 0.5, "z": 0.2}),
        ("s(lat, long, bs='sos', k=20{})", "c(0, 30)", {"lat": 0, "long": 30}),
    ],
)
def test_a_point_constraint_moves_only_the_intercept(term, pc, point):
    plain, tied = (fitted(term.format(more)) for more in ("", f", pc={pc}"))
    np.testing.assert_allclose(means(plain), means(tied), atol=1e-3)
    there = tied.term(tied.edf.index[-1], point).to_frame()
    assert np.abs(there[["estimate", "sd"]].to_numpy()).max() < 1e-8
    assert tied.coefficients["estimate"].iloc[0] == pytest.approx(means(tied, point)[0])


@pytest.mark.parametrize("method", ["reml", "nuts"])
def test_a_band_closes_at_the_point(method):
    fit = bgam.Model("y ~ s(z, pc=0.5)", frame()).fit(method, seed=1, progressbar=False)
    term = fit.term("s(z)", at={"z": np.linspace(0.1, 0.9, 9)})
    band = term.to_frame(band="simultaneous")
    widths = (band["upper"] - band["lower"]).to_numpy()
    assert widths[4] < 1e-8
    assert (np.abs(np.delete(widths / band["sd"], 4) / 2 - 2.6) < 0.5).all()


def test_curves_by_a_factor_meet_at_the_point_unless_it_is_a_term():
    rows = {"x": [0.2, 0.2], "g": ["a", "b"]}
    together, apart = fitted("s(x, by=g, pc=0.2)"), fitted("g + s(x, by=g, pc=0.2)")
    assert np.ptp(means(together, rows)) < 1e-9 < np.ptp(means(apart, rows))
    assert "all meet at pc" in str(together.summary())


def test_they_are_saved(tmp_path):
    fit = fitted("t2(x, z, k=4, ord=c(1, 2)) + s(lat, long, bs='sos', k=10, pc=c(0, 0))")
    fit.save(tmp_path / "fit.nc")
    rows = frame(20).assign(x=0.5, z=0.5, lat=0)
    np.testing.assert_array_equal(means(bgam.load(tmp_path / "fit.nc"), rows), means(fit, rows))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(long, lat, bs='sos')", "no latitude"),
        ("s(lat, bs='sos')", "latitude and then longitude"),
        ("te(lat, long, bs='sos')", r"d=c\(2, 1\)"),
        ("s(lat, long, bs='sos', m=5)", "from -2 to 4"),
        ("t2(x, z, ord=3)", "from 0 to 2"),
        ("t2(x, z, full=2)", "TRUE or FALSE"),
        ("t2(x, z, np=FALSE)", "belongs to te"),
        ("te(x, z, full=TRUE)", "belongs to t2"),
        ("t2(x, z, bs=c('ad', 'cr'), k=c(12, 4))", "one penalty"),
        ("s(x, pc=c(1, 2))", "one value for each"),
        ("te(x, z, pc=list(x=1, w=2))", "covariate in pc"),
        ("s(x, pc='a')", "finite number"),
        ("s(day, pc=3)", "date in quotes"),
        ("s(x, g, bs='fs', pc=0)", "by=g"),
        ("s(x) + s(z) + ti(x, z, pc=c(0, 0))", r"te\(x, z, pc="),
        ("s(z) + ti(x, z, mc=c(TRUE, FALSE), pc=c(0, 0))", "has none"),
        ("s(x) + s(z) + t2(x, z, ord=2, pc=c(0, 0))", "has none"),
    ],
)
def test_refusals(right, message):
    with pytest.raises(BgamError, match=message):
        bgam.Model(f"y ~ {right}", frame())


@pytest.mark.parametrize(
    ("right", "message"),
    [("s(I(lat / 58), I(long / 58), bs='sos')", "radians"), ("s(log(x), pc=20)", "far outside")],
)
def test_a_likely_slip_of_units_warns(right, message):
    with pytest.warns(BgamWarning, match=message):
        bgam.Model(f"y ~ {right}", frame())
