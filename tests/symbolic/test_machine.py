"""The compiled interpreter against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from bgam import symbolic as sym
from bgam.symbolic.expression import ordered
from bgam.symbolic.machine import function_table, run
from bgam.symbolic.operations import Op
from bgam.symbolic.program import assemble

x, y = sym.symbol("x"), sym.symbol("y")

rng = np.random.default_rng(0)
EDGES = [0.0, 5e-324, 1e-310, 1e-300, 1, 2, 8, 709.7, 709.9, 745, 746, 1e300, np.inf, np.nan]
POSITIVE = np.concatenate([EDGES, 10 ** rng.uniform(-20, 20, 3000), rng.uniform(0, 40, 3000)])
REAL = np.concatenate([POSITIVE, -POSITIVE, rng.normal(size=3000)])


def execute(outputs, *columns):
    program = assemble(outputs, [x, y][: len(columns)])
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


def test_tweedie_derivatives_agree_with_numpy():
    response = sym.symbol("response")
    series = sym.tweedie_series(response, x, y)
    first = sym.gradient(series, [x, y])
    outputs = [series, *first, *sym.gradient(first[0], [x, y]), *sym.gradient(first[1], [y])]
    columns = [0.001, 0.5, 0.5, 3.0, 40.0, np.nan], [1.5, 1.5, 1.1, 1.1, 1.9, 1.9]
    for value in (0.0, 2.5):
        fixed = sym.substitute(outputs, {response: value})
        expected = np.broadcast_arrays(*sym.evaluator(fixed, [x, y])(*columns), columns[0])[:-1]
        assert_allclose(execute(fixed, *columns), expected, rtol=1e-8)
