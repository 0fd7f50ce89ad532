"""Derivatives against finite differences and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bgam import symbolic as sym

x, y = sym.symbol("x"), sym.symbol("y")

UNARY = "exp expm1 log log1p sqrt square abs softplus expit tanh sin cos gammaln digamma log_ndtr"
BINARY = "maximum logaddexp xlogy log_gammainc log_gammaincc"
CASES = {
    **{name: getattr(sym, name)(x * y) for name in UNARY.split()},
    **{name: getattr(sym, name)(x, y) for name in BINARY.split()},
    "arithmetic": (x - y) / (x * y + 1) - x**3 + y**-0.5,
    "power": x**y + 2**x + y**2.5,
    "negative abs": sym.abs(-x * y),
    "log_betainc": sym.log_betainc(x, y + x, sym.expit(y - x)),
    "equal shapes": sym.log_betainc(x, x, sym.expit(y - x)),
    "tweedie": sym.tweedie_series(2.0, x, 1 + sym.expit(y - 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_three_orders_match_finite_differences(name):
    points = np.array([[0.4, 1.0, 2.6], [1.3, 0.7, 1.9]])
    function = CASES[name]
    for order, (tolerance, then) in enumerate([(1e-8, 0), (1e-7, 1), (1e-4, 0)]):
        slopes = sym.gradient(function, [x, y])
        value = sym.evaluator([function], [x, y])
        for slope, step in zip(slopes, 1e-3 * np.eye(2)[:, :, None], strict=True):
            at = {k: value(*(points + k * step))[0] for k in (-2, -1, 1, 2)}
            expected = (8 * (at[1] - at[-1]) - (at[2] - at[-2])) / 12e-3
            got = sym.evaluator([slope], [x, y])(*points)[0]
            assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=f"{order=}")
        function = slopes[then]


def test_constants_and_unused_symbols_have_zero_derivative():
    assert [g.value for g in sym.gradient(2.0, [x])] == [0]
    assert [g.value for g in sym.gradient(x + sym.less(y, x), [x, y])] == [1, 0]


def test_the_branch_not_taken_never_leaks():
    root = sym.sqrt(x)
    # The root is NaN at -1 and is reached under two unrelated conditions.
    function = (
        sym.where(sym.less(0, x), root, x**3)
        + sym.where(sym.less(x, 2), 0, root * root * root)
        + sym.where(sym.less(x, 0), 1, sym.where(sym.less(x, 3), 0, sym.log(x - 3)))
    )
    expected = [
        [-1 + 1, 1, 2 + 8 + 0],
        [3, 0.5, 0.25 + 3 + 1],
        [-6, -0.25, -1 / 32 + 0.375 - 1],
        [6, 0.375, 3 / 256 - 3 / 64 + 2],
    ]
    for values in expected:
        assert_allclose(sym.evaluator([function], [x])([-1, 1, 4])[0], values, atol=1e-14)
        (function,) = sym.gradient(function, [x])


def test_a_node_used_in_both_branches_and_outside():
    shared = sym.exp(x)
    positive = sym.less(0, x)
    function = sym.where(positive, 2 * shared, 3 * shared) + shared
    function += sym.where(positive, sym.where(positive, x, sym.log(-x)), 0)
    slope = sym.evaluator(sym.gradient(function, [x]), [x])([-1, 1])[0]
    assert_allclose(slope, [4 / np.e, 3 * np.e + 1])


def test_xlogy_at_zero():
    function = sym.xlogy(x, y)
    value, by_x, by_y = sym.evaluator([function, *sym.gradient(function, [x, y])], [x, y])(
        0, [0, 2]
    )
    assert_array_equal(value, 0)
    assert_array_equal(by_y, 0)
    assert by_x[1] == np.log(2)


def test_logistic_curvature_keeps_its_precision_in_the_tails():
    curvature = sym.gradient(sym.gradient(sym.softplus(x), [x])[0], [x])
    assert_allclose(sym.evaluator(curvature, [x])([-60, 60])[0], np.exp(-60), rtol=1e-14)
