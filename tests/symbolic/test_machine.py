"""The compiled interpreter against NumPy and SciPy."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from bgam import symbolic as sym
from bgam.symbolic import machine
from bgam.symbolic.expression import ordered
from bgam.symbolic.machine import function_table
from bgam.symbolic.operations import Op
from bgam.symbolic.program import assemble

x, y, z = map(sym.symbol, "xyz")

rng = np.random.default_rng(0)
EDGES = [0.0, 5e-324, 1e-310, 1e-300, 1, 2, 8, 709.7, 709.9, 745, 746, 1e300, np.inf, np.nan]
POSITIVE = np.concatenate([EDGES, 10 ** rng.uniform(-20, 20, 3000), rng.uniform(0, 40, 3000)])
REAL = np.concatenate([POSITIVE, -POSITIVE, rng.normal(size=3000)])


@njit
def run(code, constants, functions, registers, width):
    machine.run(code, constants, functions, registers, width)


def execute(outputs, *columns):
    program = assemble(outputs, [x, y, z][: len(columns)])
    width = len(columns[0])
    registers = np.full((program.registers, width + 3), 7.0)
    registers[: len(columns), :width] = columns
    run(program.code, program.constants, function_table(), registers, width)
    assert_array_equal(registers[: len(columns), :width], columns)
    assert_array_equal(registers[:, width:], 7.0)
    return registers[program.outputs, :width]


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (sym.exp, np.exp),
        (sym.expm1, np.expm1),
        (sym.log, np.log),
        (sym.log1p, np.log1p),
        (sym.expit, special.expit),
        (sym.softplus, lambda x: np.logaddexp(0, x)),
    ],
)
def test_elementary_functions_to_rounding(function, reference):
    with np.errstate(all="ignore"):
        assert_allclose(execute([function(x)], REAL)[0], reference(REAL), rtol=1e-15, atol=1e-323)


def test_gamma_functions_to_rounding():
    points = POSITIVE[~(POSITIVE < 1e-300)]
    gammaln, digamma = execute([sym.gammaln(x), sym.digamma(x)], points)
    assert_allclose(gammaln, special.gammaln(points), rtol=1e-15, atol=1e-14)
    assert_allclose(digamma, special.digamma(points), rtol=1e-15, atol=2e-15)
    assert execute([sym.gammaln(x), sym.digamma(x)], [0.0]).tolist() == [[np.inf], [-np.inf]]


def test_binary_functions_at_infinity_and_nan():
    a, b = (grid.ravel() for grid in np.meshgrid(*2 * [[-np.inf, -1, 0, 2, np.inf, np.nan]]))
    outputs = [sym.maximum(x, y), sym.logaddexp(x, y), sym.less(x, y), sym.equal(x, y), x / y]
    assert_allclose(execute(outputs, a, b), sym.evaluator(outputs, [x, y])(a, b), rtol=1e-15)


@pytest.mark.parametrize("width", [1, 5, 256])
def test_every_operation_agrees_with_numpy(width):
    names = "exp expm1 log log1p sqrt abs softplus expit tanh sin cos gammaln digamma log_ndtr"
    outputs = [getattr(sym, name)(x) for name in names.split()]
    outputs += [x**y, sym.maximum(x, y), sym.logaddexp(x, y), sym.xlogy(x, y)]
    outputs += [sym.log_gammainc(x, y), sym.log_gammaincc(x, y), sym.log_betainc(x, y, x / (x + y))]
    outputs += [sym.tweedie_series(y, x, 1.4)]
    outputs += [slope for output in outputs for slope in sym.gradient(output, [x, y])]
    outputs += [x, 2.5]
    assert {node.op for node in ordered(outputs[:-1])} == set(Op)
    columns = np.random.default_rng(width).uniform(0.2, 5, (2, width))
    expected = np.broadcast_arrays(*sym.evaluator(outputs, [x, y])(*columns))
    assert_allclose(execute(outputs, *columns), expected, rtol=1e-10, atol=1e-11)


def test_far_tails_agree_with_numpy():
    outputs = [sym.log_gammainc(x, y), sym.log_gammaincc(x, y), sym.log_betainc(x, y, 0.01)]
    columns = [400.0, 3.0, 2.0], [1.5, 900.0, 3.0]
    assert_allclose(execute(outputs, *columns), sym.evaluator(outputs, [x, y])(*columns), 1e-13)


def test_the_normal_tail_to_rounding():
    got = execute([sym.log_ndtr(x)], REAL)[0]
    # In the upper tail, the rounding of x squared is an error in an exponent.
    assert_allclose(got, special.log_ndtr(REAL), rtol=1e-12, atol=1e-300)
    assert_allclose(got[REAL < 3], special.log_ndtr(REAL[REAL < 3]), rtol=2e-14)


@pytest.mark.parametrize("largest", [0.5, 3, 20, 150, 499, 1e5])
def test_the_incomplete_beta_function_where_its_fraction_is_slowest(largest):
    rng = np.random.default_rng(0)
    a, b = largest * 10 ** -(3 * rng.random((2, 400)) ** 2)
    at = special.expit(np.log((a + 1) / (b + 1)) + rng.normal(size=400) ** 3 / np.sqrt(1 + largest))
    at[:4] = 0, 1, np.nan, 2
    got = execute([sym.log_betainc(x, y, z)], a, b, at)[0]
    with np.errstate(all="ignore"):
        expected = np.log(special.betainc(a, b, at))
    seen = ~(expected < -500) | (at == 0)
    assert_allclose(got[seen], expected[seen], rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("power", [1.01, 1.1, 1.5, 1.9, 1.99, "by row"])
def test_the_tweedie_series_and_its_slopes_agree_with_numpy(power):
    rng = np.random.default_rng(0)
    series = sym.tweedie_series(z, x, y)
    outputs = [series, *sym.gradient(series, [x, y])]
    powers = rng.uniform(1.01, 1.99, 300) if power == "by row" else np.full(300, power)
    responses = 10 ** rng.uniform(-6, 4, 300) * (rng.random(300) < 0.8)
    for phi in (0.001, 0.5, 40.0, np.nan):
        columns = np.full(300, phi), powers, responses
        expected = sym.evaluator(outputs, [x, y, z])(*columns)
        assert_allclose(execute(outputs, *columns), expected, rtol=1e-9, atol=1e-10)
