"""The numerical building blocks, against dense algebra, SciPy and closed forms."""

import numpy as np
import pytest
from scipy.interpolate import BSpline, CubicSpline, RBFInterpolator

from bgam.bases import Context, registered
from bgam.bases.b_spline import b_splines
from bgam.bases.context import distinct_rows
from bgam.bases.cubic import interpolating_splines
from bgam.bases.radial import Kernel


def learn(name, x, k=None, knots=None, **options):
    x, counts = distinct_rows(x.reshape(len(x), -1))
    names = tuple("xzw"[: x.shape[1]])
    knots = (knots,) * len(names)
    context = Context(text="s", names=names, x=x, counts=counts, k=k, options=options, knots=knots)
    return registered()[name].learn(context)


def projector(columns):
    orthonormal = np.linalg.qr(columns)[0]
    return orthonormal @ orthonormal.T


SAMPLES = {
    "uniform": lambda rng: rng.random(500),
    "symmetric": lambda rng: np.arange(401.0),
    "skewed": lambda rng: rng.lognormal(0, 1.5, 500),
    "clustered": lambda rng: rng.normal(rng.integers(0, 3, 500), 0.01),
}


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("m", [1, 2])
def test_thin_plate_spans_the_dense_solution(sample, m):
    x = np.sort(SAMPLES[sample](np.random.default_rng(0)))
    u = (x - x.mean()) / np.ptp(x)
    kernel, polynomials = np.abs(u[:, None] - u) ** (2 * m - 1), np.vander(u, m)
    values, vectors = np.linalg.eigh(kernel)
    top = vectors[:, np.argsort(-np.abs(values))[:10]]
    free = np.linalg.svd(top.T @ polynomials)[0][:, m:]
    expected = projector(np.hstack([kernel @ top @ free, polynomials]))
    found = projector(learn("tp", x, k=10, m=m).evaluate(x[:, None], (0,)))
    assert np.abs(found - expected).max() < 1e-5


@pytest.mark.parametrize("dimension", [2, 3])
def test_lanczos_finds_the_repeated_eigenvalues_of_a_grid(dimension):
    axis = np.linspace(-0.5, 0.5, {2: 20, 3: 8}[dimension])
    grid = np.stack(np.meshgrid(*[axis] * dimension), axis=-1).reshape(-1, dimension)
    kernel = Kernel(((1.0, 4 - dimension, dimension == 2),))
    dense = np.linalg.eigvalsh(kernel.between(grid, grid, (0,) * dimension))
    found = kernel.eigenpairs(grid, 30)[0]
    assert np.abs(found) == pytest.approx(np.sort(np.abs(dense))[::-1][:30], rel=1e-9)


def test_full_rank_surface_is_the_thin_plate_interpolant():
    rng = np.random.default_rng(1)
    x, y, new = rng.random((25, 2)), rng.random(25), rng.random((10, 2)) * 2
    basis = learn("tp", x, k=25)
    found = basis.evaluate(new, (0, 0)) @ np.linalg.solve(basis.evaluate(x, (0, 0)), y)
    assert found == pytest.approx(RBFInterpolator(x, y)(new), abs=1e-8)


def test_many_distinct_values_use_a_spread_of_knots():
    x = np.random.default_rng(2).random(20_000)
    basis, grid = learn("tp", x), np.linspace(0, 1, 200)[:, None]
    assert len(basis.functions.breaks) == 2000
    assert basis.functions.breaks[[0, -1]].tolist() == [x.min(), x.max()]
    even = learn("tp", np.linspace(0, 1, 2000)).evaluate(grid, (0,))
    assert np.abs(projector(basis.evaluate(grid, (0,))) - projector(even)).max() < 5e-3


@pytest.mark.parametrize("degree", range(6))
def test_b_splines_equal_scipys(degree):
    rng = np.random.default_rng(degree)
    knots = np.sort(rng.random(20))
    x = rng.uniform(knots[degree], knots[-degree - 1], 50)
    theirs = BSpline(knots, np.eye(19 - degree), degree)
    for order in range(degree + 1):
        expected = theirs(x, order)
        found = b_splines(knots, degree).evaluate(x[:, None], (order,))
        assert np.abs(found - expected).max() < 1e-10 * np.abs(expected).max()


@pytest.mark.parametrize("cyclic", [False, True])
def test_cubic_splines_equal_scipys(cyclic):
    rng = np.random.default_rng(3)
    knots, values = np.sort(rng.random(8)), rng.random(8)
    values[-1] = values[0]
    theirs = CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")
    x = rng.uniform(-2, 2, 40) if cyclic else np.linspace(knots[0], knots[-1], 40)
    functions, penalty = interpolating_splines(knots, cyclic=cyclic)
    for order in range(4):
        found = functions.evaluate(x[:, None], (order,)) @ values[: 8 - cyclic]
        assert found == pytest.approx(theirs(x, order), rel=1e-8, abs=1e-8)
    assert penalty == pytest.approx(functions.roughness(2), rel=1e-8, abs=1e-6)


@pytest.mark.parametrize("name", ["tp", "cr", "ps", "bs", "ad"])
def test_extrapolation_is_linear(name):
    basis = learn(name, np.linspace(0, 1, 300) ** 2)
    far = np.array([[-1e6], [-2.0], [3.0], [1e6]])
    assert not basis.evaluate(far, (2,)).any()
    slopes = basis.evaluate(far, (1,))
    assert (slopes[0] == slopes[1]).all() and (slopes[2] == slopes[3]).all()


def test_the_path_for_many_rows_agrees_with_the_path_for_few():
    rng = np.random.default_rng(4)
    basis = learn("tp", rng.lognormal(size=3000))
    x = np.concatenate([rng.lognormal(size=20_000), basis.functions.breaks, [-5, 1e9, np.nan]])
    for order in (0, 3):
        few = [basis.evaluate(part[:, None], (order,)) for part in np.array_split(x, 30)]
        many = basis.evaluate(x[:, None], (order,))
        np.testing.assert_allclose(many, np.vstack(few), rtol=1e-12, atol=1e-12)


def test_truncated_power_is_the_textbook_basis():
    x, knots = np.linspace(0, 24, 49), np.array([4.0, 9.5, 18.0])
    basis, new = learn("tr", x, knots=knots, degree=2), np.linspace(-3, 30, 40)[:, None]
    values = basis.evaluate(new, (0,))
    assert values[:, :3] * 24**2 == pytest.approx(np.maximum(new - knots, 0) ** 2)
    assert values[:, 3:] == pytest.approx(((new - 12) / 24) ** np.arange(3))
    assert np.array_equal(basis.penalties()[0][0], np.diag([1, 1, 1, 0, 0, 0]))


def test_fourier_penalty_is_the_integrated_squared_derivative():
    basis = learn("fourier", np.arange(24.0), k=7, period=24)
    x = np.arange(0, 24, 0.25)[:, None]
    second = basis.evaluate(x, (2,))
    gram = second.T @ second
    assert gram / gram[1, 1] == pytest.approx(basis.penalties()[0][0], abs=1e-9)
    assert basis.evaluate(x, (0,))[:, 3] == pytest.approx(np.cos(4 * np.pi * (x[:, 0] + 0.5) / 24))
    slope = (basis.evaluate(x + 1e-5, (0,)) - basis.evaluate(x - 1e-5, (0,))) / 2e-5
    assert basis.evaluate(x, (1,)) == pytest.approx(slope, abs=1e-8)
