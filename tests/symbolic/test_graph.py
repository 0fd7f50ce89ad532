"""Building, simplifying, evaluating and rewriting expressions."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bgam import symbolic as sym
from bgam.symbolic import expression
from bgam.symbolic.program import assemble

x, y, z = map(sym.symbol, "xyz")


def test_equal_expressions_are_one_node():
    assert sym.symbol("x") is x
    assert sym.exp(2 * x + y) is sym.exp(x * np.float64(2.0) + y)
    assert x - y is not y - x


def test_identities_are_simplified():
    assert (x * 1 + 0) / 1 - 0 * y is x
    assert sym.log(sym.exp(x)) ** 1 is x
    assert sym.where(1.0, x, y) is x
    assert sym.exp(0 * x + 1).value == pytest.approx(np.e)


@pytest.mark.parametrize("seed", range(20))
def test_simplification_keeps_the_value(seed):
    rng = np.random.default_rng(seed)
    steps = [
        lambda a, b: a + b,
        lambda a, b: a - b,
        lambda a, b: sym.tanh(a) * b,
        lambda a, b: -a / (1 + b**2),
        lambda a, b: -a,
        lambda a, b: -3 * (a / 4) * -1,
        lambda a, b: (1 + sym.abs(a)) ** -0.5 - (2 + sym.sin(b)) ** -3,
        lambda a, b: sym.log(sym.expit(sym.cos(a))) + sym.log1p(-sym.expit(sym.sin(b))),
        lambda a, b: sym.where(sym.less(a, 0.123), a, -b),
    ]
    data = rng.normal(size=(2, 5))
    pool = [(x, data[0]), (y, data[1]), *((c, c) for c in (0.0, 1.0, -1.0))]
    for _ in range(40):
        step = steps[rng.integers(len(steps))]
        a, b = (pool[i] for i in rng.integers(len(pool), size=2))
        pool.append((step(a[0], b[0]), step(a[1], b[1])))
    graphs, direct = zip(*pool, strict=True)
    for got, expected in zip(sym.evaluator(graphs, [x, y])(*data), direct, strict=True):
        assert_allclose(*np.broadcast_arrays(got, expected), rtol=1e-11, atol=1e-13)


def test_an_array_is_no_constant_and_an_expression_no_condition():
    with pytest.raises(TypeError, match="symbol"):
        np.ones(3) * x
    with pytest.raises(TypeError, match="where"):
        bool(x)


@pytest.mark.filterwarnings("error")
def test_evaluator_broadcasts_quietly():
    evaluate = sym.evaluator([x / y, sym.log(y), 3], [x, y])
    ratio, log, constant = evaluate([[1], [2]], [1, 0])
    assert_array_equal(ratio, [[1, np.inf], [2, np.inf]])
    assert_array_equal(log, [0, -np.inf])
    assert isinstance(constant, float) and constant == 3
    assert evaluate(1.0, 0.0)[0] == np.inf


def test_long_vectors_give_the_same_answer():
    data = np.random.default_rng(0).normal(size=40_001)
    rows, scalar = sym.evaluator([sym.exp(x) * y, y + 1], [x, y])(data, 2.0)
    assert_allclose(rows, 2 * np.exp(data), rtol=1e-15)
    assert np.ndim(scalar) == 0 and scalar == 3


def test_a_missing_input_is_named():
    with pytest.raises(KeyError, match="'y'"):
        sym.evaluator([x + y], [x])


def test_hoist_takes_the_largest_parts():
    outputs = [sym.log(y * z) + x * y, sym.exp(z), 2.0, x + 3]
    new, parts = sym.hoist(outputs, {y, z}, "h")
    assert set(parts.values()) == {sym.log(y * z), y, sym.exp(z)}
    assert not {y, z} & set(expression.ordered(new))
    assert sym.substitute(new, parts) == [expression.lift(each) for each in outputs]


def test_substitution_is_simultaneous_and_simplifies():
    assert sym.substitute([x - y], {x: y, y: x}) == [y - x]
    assert sym.substitute([x * y + z], {y: 0.0}) == [z]


def test_a_deep_graph_needs_no_recursion_few_registers_and_is_freed():
    before = len(expression._nodes)
    total = x
    for _ in range(10_000):
        total = total + sym.sin(y)
    (slope,) = sym.gradient(total, [y])
    assert sym.evaluator([slope], [y])(0.0) == [10_000]
    assert assemble([total], [x, y]).registers == 5
    del total, slope
    # The slope, 10,000 cos(y), is small enough to be remembered.
    assert len(expression._nodes) <= before + 3


def test_threads_can_build_the_same_graphs():
    def work(_):
        total = sum(sym.symbol("shared") ** 2 * k for k in range(100))
        (slope,) = sym.gradient(total, [sym.symbol("shared")])
        return sym.evaluator([slope], [sym.symbol("shared")])(0.5)[0]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(work, range(40))) == {4950}
    finally:
        sys.setswitchinterval(interval)


def test_only_the_machine_imports_numba():
    code = "import sys, bgam.symbolic.program, bgam.priors; sys.exit('numba' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_small_graph_is_differentiated_and_compiled_once():
    first = sym.gradient(x * sym.sin(y), [x, y])
    evaluate = sym.evaluator(first, [x, y])
    first.clear()
    assert sym.evaluator(sym.gradient(x * sym.sin(y), [x, y]), [x, y]) is evaluate
    assert evaluate(2.0, 0.0) == sym.evaluator(sym.gradient(x * sym.sin(y), [x, y]), [y, x])(0, 2)
