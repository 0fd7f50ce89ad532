"""Every structure's algebra against dense matrices that are built from the definitions."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special, stats

from bgam import symbolic as sym
from bgam.correlation import ARMA, CompoundSymmetry, Exponential, Gaussian, Matern, Unstructured
from bgam.errors import BgamError

STRUCTURES = {
    "ar1": ARMA("step", "id"),
    "ar3": ARMA("step", "id", p=3),
    "ma2": ARMA("step", "id", p=0, q=2),
    "arma11": ARMA("step", "id", q=1),
    "arma23": ARMA("step", "id", p=2, q=3),
    "exponential": Exponential("time", "id"),
    "exponential_nugget": Exponential("tied", "id", nugget=True),
    "exponential_one_series": Exponential("time"),
    "gaussian": Gaussian("step", "id"),
    "gaussian_nugget": Gaussian("tied", "id", nugget=True),
    "gaussian_one_series": Gaussian("time", nugget=True),
    "matern_1": Matern("time", "id", nu=0.5),
    "matern_3": Matern("step", "id"),
    "matern_5_nugget": Matern("tied", nu=2.5, nugget=True),
    "compound": CompoundSymmetry("id"),
    "unstructured": Unstructured("visit", ["id", "period"]),
}
each_structure = pytest.mark.parametrize("name", STRUCTURES)


def shuffled_rows():
    """Series with gaps: two at the same times, one of a single row, and one long."""
    rng = np.random.default_rng(0)
    steps = [np.arange(8), np.arange(8), [3], np.sort(rng.choice(60, 25, replace=False))]
    steps += [np.sort(rng.choice(12, size, replace=False)) for size in (2, 5, 9)]
    data = pd.DataFrame([(f"s{i}", t) for i, own in enumerate(steps) for t in own])
    data.columns = ["id", "step"]
    data["time"] = data.step + rng.uniform(0, 0.9, len(data))
    data["tied"] = data.time.round() * 0.7
    data["period"], data["visit"] = np.divmod(data.step, 4)
    return data.sample(frac=1, random_state=1)


DATA = shuffled_rows()


def times(structure, data):
    return data[structure.time].to_numpy(float) if structure.numerics else None


@cache
def bound(name):
    return STRUCTURES[name].bind(DATA, times(STRUCTURES[name], DATA))


def some_values(series, seed):
    rng = np.random.default_rng(seed)
    return {
        p.key: rng.uniform(0.6, 1.8) if p.name == "range" else p.constrain(rng.uniform(-1.5, 1.5))
        for p in series.parameters
    }


def dense(series, values, data=DATA):
    """Build the correlation matrix from the reported parameters alone."""
    structure = series.structure
    report = {name: value for name, (_, value) in series.report(values).items()}
    time = data[structure.time or "step"].to_numpy()
    lag = np.abs(time[:, None] - time)
    match structure:
        case ARMA():
            ar, ma = (
                np.append(1, -report.get("phi", np.empty(0))),
                np.append(1, report.get("ma", [])),
            )
            psi = signal.lfilter(ma, ar, signal.unit_impulse(3000))
            covariances = np.array([psi[k:] @ psi[: len(psi) - k] for k in range(lag.max() + 1)])
            matrix = covariances[lag] / covariances[0]
        case Exponential() | Gaussian():
            power = 2 if isinstance(structure, Gaussian) else 1
            matrix = (1 - report.get("nugget", 0)) * np.exp(-((lag / report["range"]) ** power))
        case Matern(nu=nu):
            z = np.maximum(np.sqrt(2 * nu) * lag / report["range"], 1e-30)
            matrix = 2 ** (1 - nu) / special.gamma(nu) * z**nu * special.kv(nu, z)
            matrix *= 1 - report.get("nugget", 0)
        case CompoundSymmetry():
            matrix = np.full(lag.shape, report["rho"])
        case Unstructured():
            table = np.eye(4)
            for label, rho in zip(*series.report(values)["rho"], strict=True):
                i, j = map(int, label.split(","))
                table[i, j] = table[j, i] = rho
            matrix = table[np.ix_(time, time)]
    for column in np.atleast_1d(structure.group or []):
        matrix = matrix * (data[column].to_numpy()[:, None] == data[column].to_numpy())
    np.fill_diagonal(matrix, 1)
    return matrix


def dense_density(series, values, r):
    return stats.multivariate_normal(cov=dense(series, values)).logpdf(r)


def call_kernel(series, natural, r):
    address, ints, floats = series.kernel()
    function = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 6)(address)
    natural = np.array(natural, float)
    r_bar, natural_bar = np.full(len(r), np.nan), np.full(len(natural), np.nan)
    value = function(*(a.ctypes.data for a in (ints, floats, natural, r, r_bar, natural_bar)))
    return value, r_bar, natural_bar


def noise(*shape):
    return np.random.default_rng(len(shape)).normal(size=(len(DATA), *shape))


CONSTANT = -0.5 * len(DATA) * np.log(2 * np.pi)


@each_structure
@pytest.mark.parametrize("seed", range(2))
def test_whitening_gives_the_multivariate_normal_density(name, seed):
    series, r = bound(name), noise()
    values = some_values(series, seed)
    white, log_determinant = series.whiten(values, r)
    density = CONSTANT - 0.5 * (white @ white + log_determinant)
    assert_allclose(density, dense_density(series, values, r), rtol=1e-7)


@each_structure
def test_colour_has_the_correlation_and_whitening_undoes_it(name):
    series, identity = bound(name), np.eye(len(DATA))
    values = some_values(series, 2)
    root = series.colour(values, identity)
    assert_allclose(root @ root.T, dense(series, values), atol=1e-9)
    assert_allclose(series.whiten(values, np.asfortranarray(root))[0], identity, atol=1e-9)
    assert not root[series.codes[:, None] != series.codes].any()


@each_structure
def test_each_row_given_the_rest(name):
    series, r = bound(name), noise(3)
    values = some_values(series, 3)
    matrix = dense(series, values)
    mean, variance = series.conditional(values, r)
    for row in range(0, len(r), 5):
        rest = np.arange(len(r)) != row
        weights = np.linalg.solve(matrix[np.ix_(rest, rest)], matrix[rest, row])
        assert_allclose(mean[row], weights @ r[rest], atol=1e-7)
        assert_allclose(variance[row], 1 - weights @ matrix[rest, row], atol=1e-8)


@each_structure
@pytest.mark.parametrize("share", [0.0, 0.6])
def test_draws_of_unknown_rows_have_the_conditional_moments(name, share):
    series, n = bound(name), len(DATA)
    values = some_values(series, 4)
    matrix, known = dense(series, values), np.random.default_rng(5).random(n) < share
    r = np.where(known, noise(), np.nan)
    weights = np.linalg.solve(matrix[np.ix_(known, known)], matrix[known]).T
    mean = series.condition_on(values, r, known, np.zeros(n))
    assert_allclose(mean, weights @ r[known], atol=1e-8)
    root = series.condition_on(values, np.zeros((n, n)), known, np.eye(n))
    assert_allclose(root @ root.T, matrix - weights @ matrix[known], atol=1e-8)


@each_structure
@pytest.mark.parametrize("seed", range(2))
def test_kernel_value_and_gradients(name, seed):
    series, r = bound(name), noise()
    values = some_values(series, seed)
    symbols = {key: sym.symbol(key) for key in values}
    natural = series.natural(symbols)
    inputs = list(symbols.values())
    value, r_bar, natural_bar = call_kernel(
        series, sym.evaluator(natural, inputs)(*values.values()), r
    )
    assert_allclose(value + CONSTANT, dense_density(series, values, r), rtol=1e-7)
    assert_allclose(r_bar, -np.linalg.solve(dense(series, values), r), rtol=1e-6, atol=1e-7)
    pulled = sum(float(bar) * x for bar, x in zip(natural_bar, natural, strict=True))
    slopes = sym.evaluator(sym.gradient(pulled, inputs), inputs)(*values.values())
    for key, slope in zip(values, slopes, strict=True):
        up, down = (
            dense_density(series, values | {key: values[key] + h}, r) for h in (1e-6, -1e-6)
        )
        assert_allclose(slope, (up - down) / 2e-6, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "natural"),
    [
        ("ar1", [1.0, 1.0]),
        ("compound", [1.0, -0.5]),
        ("arma11", [0.0, 0.0, 1.0, 0.9]),
        ("unstructured", [0.9, 0.9, -0.9, 0.0, 0.0, 0.0]),
    ],
)
def test_kernel_rejects_a_matrix_that_is_not_positive_definite(name, natural):
    assert call_kernel(bound(name), natural, noise())[0] == -np.inf


@pytest.mark.parametrize("name", ["exponential_nugget", "arma23", "gaussian_nugget"])
def test_threads_can_share_a_kernel(name):
    series, r = bound(name), noise()
    naturals = [series.natural(some_values(series, seed)) for seed in range(40)]
    alone = [call_kernel(series, natural, r)[0] for natural in naturals]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda natural: call_kernel(series, natural, r)[0], naturals)) == alone


def test_one_long_series_matches_the_closed_form():
    rng = np.random.default_rng(6)
    time, r = np.cumsum(rng.exponential(1, 100_000) + 0.01), rng.normal(size=100_000)
    series = Exponential("t").bind(pd.DataFrame({"t": time}), time)
    phi = np.exp(-np.diff(time) / 3)
    expected = stats.norm.logpdf(r[0]) + 0.5 * len(r) * np.log(2 * np.pi)
    expected += stats.norm.logpdf(r[1:], phi * r[:-1], np.sqrt(1 - phi**2)).sum()
    white, log_determinant = series.whiten({"range": 3.0}, r)
    assert_allclose(-0.5 * (white @ white + log_determinant), expected, rtol=1e-10)
    assert_allclose(call_kernel(series, [1 / 3, 1], r)[0], expected, rtol=1e-10)


@each_structure
def test_any_draw_of_the_prior_is_a_correlation_matrix(name):
    series, rng = bound(name), np.random.default_rng(7)
    draws = {p.key: p.draw(rng, 20) for p in series.parameters}
    assert all(len(values) == 20 for _, values in series.report(draws).values())
    for i in range(20):
        root = series.colour({key: draws[key][i] for key in draws}, np.eye(len(DATA)))
        assert_allclose((root**2).sum(axis=1), 1, atol=1e-6)


@each_structure
def test_rebinding_keeps_the_process(name):
    series = bound(name)
    values, rows = some_values(series, 8), DATA[DATA.step % 2 == 1]
    root = series.rebind(rows, times(series.structure, rows)).colour(values, np.eye(len(rows)))
    assert_allclose(root @ root.T, dense(series, values, rows), atol=1e-9)


@pytest.mark.parametrize(("name", "value"), [("ar1", -0.6), ("ar1", 0.0), ("exponential", 1.7)])
def test_decay_gives_the_correlation_of_neighbours(name, value):
    series = bound(name)
    values = {series.parameters[0].key: value}
    (order, gaps), (sign, rate) = series.markov, series.decay(values)
    within = np.flatnonzero(np.isfinite(gaps))
    expected = dense(series, values)[order[within], order[within - 1]]
    assert_allclose(sign ** gaps[within] * np.exp(-rate * gaps[within]), expected, atol=1e-12)
    assert len(gaps) - len(within) == DATA.id.nunique()


def test_only_first_order_processes_are_markov():
    markov = {name for name in STRUCTURES if bound(name).markov is not None}
    assert markov == {"ar1", "exponential", "exponential_one_series"}


@pytest.mark.parametrize(
    "name",
    ["ar1", "arma23", "exponential_nugget", "gaussian", "matern_3", "compound", "unstructured"],
)
def test_the_pytensor_definition_agrees(name):
    import pytensor
    import pytensor.tensor as pt

    series, r = bound(name), noise()
    values = some_values(series, 9)
    tensors, vector = {key: pt.dscalar(key) for key in values}, pt.dvector()
    outputs = [series.pymc_log_density(tensors, vector), series.pymc_colour(tensors, vector)]
    unoptimised = pytensor.compile.Mode(linker="py", optimizer=None)
    function = pytensor.function([vector, *tensors.values()], outputs, mode=unoptimised)
    density, coloured = function(r, *values.values())
    assert_allclose(density, dense_density(series, values, r), rtol=1e-7)
    assert_allclose(coloured, series.colour(values, r), atol=1e-9)


def test_a_negative_equal_correlation_cannot_extend_to_a_longer_series():
    series = CompoundSymmetry("id").bind(pd.DataFrame({"id": [1, 1, 2, 2]}), None)
    longer = series.rebind(pd.DataFrame({"id": [1] * 4}), None)
    with pytest.raises(BgamError, match=r"rho=-0\.6 is not a correlation matrix .* 4 rows"):
        longer.colour({"rho": -0.6}, np.zeros(4))


def test_importing_the_structures_does_not_load_numba():
    code = "import sys, bgam.correlation; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
