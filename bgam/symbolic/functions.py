"""The functions that densities are written in. Each takes expressions, arrays or floats."""

from collections.abc import Callable
from functools import partial

from bgam.symbolic import tweedie
from bgam.symbolic.expression import Value, apply
from bgam.symbolic.operations import Op


def _function(op: Op, docstring: str) -> Callable[..., Value]:
    function = partial(apply, op)
    function.__doc__ = docstring
    return function


exp = _function(Op.EXP, "Return ``e**x``.")
expm1 = _function(Op.EXPM1, "Return ``e**x - 1``, accurate near zero.")
log = _function(Op.LOG, "Return the natural logarithm.")
log1p = _function(Op.LOG1P, "Return ``log(1 + x)``, accurate near zero.")
sqrt = _function(Op.SQRT, "Return the square root.")
abs = _function(Op.ABS, "Return the absolute value.")
softplus = _function(Op.SOFTPLUS, "Return ``log(1 + e**x)`` without overflow.")
expit = _function(Op.EXPIT, "Return ``1 / (1 + e**-x)``.")
tanh = _function(Op.TANH, "Return the hyperbolic tangent.")
sin = _function(Op.SIN, "Return the sine.")
cos = _function(Op.COS, "Return the cosine.")
maximum = _function(Op.MAXIMUM, "Return the larger of two values.")
logaddexp = _function(Op.LOGADDEXP, "Return ``log(e**a + e**b)`` without overflow.")
gammaln = _function(Op.GAMMALN, "Return the log of the gamma function, for ``x >= 0``.")
digamma = _function(Op.DIGAMMA, "Return the derivative of `gammaln`, for ``x >= 0``.")
log_ndtr = _function(Op.LOG_NDTR, "Return the log of the standard normal distribution function.")
less = _function(Op.LESS, "Return 1 where ``a < b`` and 0 elsewhere.")
equal = _function(Op.EQUAL, "Return 1 where ``a == b`` and 0 elsewhere.")
log_gammainc = _function(
    Op.LOG_GAMMAINC, "Return the log of the regularised lower incomplete gamma function."
)
log_gammaincc = _function(
    Op.LOG_GAMMAINCC, "Return the log of the regularised upper incomplete gamma function."
)
log_betainc = _function(
    Op.LOG_BETAINC, "Return the log of the regularised incomplete beta function."
)


def where(condition: Value, a: Value, b: Value) -> Value:
    """Return `a` where `condition` is not zero, else `b`.

    A NaN or infinity in the branch not taken reaches neither the value nor any derivative.
    """
    return apply(Op.WHERE, condition, a, b)


def square(x: Value) -> Value:
    """Return ``x * x``."""
    return x * x


def xlogy(x: Value, y: Value) -> Value:
    """Return ``x * log(y)``, which is 0 where both are 0."""
    return x * log(y + equal(x, 0.0) * equal(y, 0.0))


def tweedie_series(y: Value, phi: Value, p: Value) -> Value:
    """Return the log of Dunn and Smyth's series ``W`` for ``y > 0``, and 0 for ``y = 0``.

    For ``1 < p < 2`` the Tweedie density at a positive `y` is
    ``W / y * exp((y * mu**(1-p) / (1-p) - mu**(2-p) / (2-p)) / phi)``.
    """
    positive = less(0.0, y)
    a = (2.0 - p) / (p - 1.0)
    u = a * (log(where(positive, y, 1.0)) - log(p - 1.0)) - (1.0 + a) * log(phi) - log(2.0 - p)
    # Zeros get the shortest series there is.
    return where(positive, apply(Op.TWEEDIE, where(positive, u, -100.0), a, tweedie.VALUE), 0.0)
