"""The functions that densities are written in. Each takes expressions, arrays or floats."""

from bgam.symbolic import tweedie
from bgam.symbolic.expression import Value, apply
from bgam.symbolic.operations import Op


def exp(x: Value) -> Value:
    """Return ``e**x``."""
    return apply(Op.EXP, x)


def expm1(x: Value) -> Value:
    """Return ``e**x - 1``, accurate near zero."""
    return apply(Op.EXPM1, x)


def log(x: Value) -> Value:
    """Return the natural logarithm."""
    return apply(Op.LOG, x)


def log1p(x: Value) -> Value:
    """Return ``log(1 + x)``, accurate near zero."""
    return apply(Op.LOG1P, x)


def sqrt(x: Value) -> Value:
    """Return the square root."""
    return apply(Op.SQRT, x)


def abs(x: Value) -> Value:
    """Return the absolute value."""
    return apply(Op.ABS, x)


def softplus(x: Value) -> Value:
    """Return ``log(1 + e**x)`` without overflow."""
    return apply(Op.SOFTPLUS, x)


def expit(x: Value) -> Value:
    """Return ``1 / (1 + e**-x)``."""
    return apply(Op.EXPIT, x)


def tanh(x: Value) -> Value:
    """Return the hyperbolic tangent."""
    return apply(Op.TANH, x)


def sin(x: Value) -> Value:
    """Return the sine."""
    return apply(Op.SIN, x)


def cos(x: Value) -> Value:
    """Return the cosine."""
    return apply(Op.COS, x)


def maximum(a: Value, b: Value) -> Value:
    """Return the larger of two values."""
    return apply(Op.MAXIMUM, a, b)


def logaddexp(a: Value, b: Value) -> Value:
    """Return ``log(e**a + e**b)`` without overflow."""
    return apply(Op.LOGADDEXP, a, b)


def gammaln(x: Value) -> Value:
    """Return the log of the gamma function, for ``x >= 0``."""
    return apply(Op.GAMMALN, x)


def digamma(x: Value) -> Value:
    """Return the derivative of `gammaln`, for ``x >= 0``."""
    return apply(Op.DIGAMMA, x)


def log_ndtr(x: Value) -> Value:
    """Return the log of the standard normal distribution function."""
    return apply(Op.LOG_NDTR, x)


def less(a: Value, b: Value) -> Value:
    """Return 1 where ``a < b`` and 0 elsewhere."""
    return apply(Op.LESS, a, b)


def equal(a: Value, b: Value) -> Value:
    """Return 1 where ``a == b`` and 0 elsewhere."""
    return apply(Op.EQUAL, a, b)


def where(condition: Value, a: Value, b: Value) -> Value:
    """Return `a` where `condition` is not zero, else `b`.

    A NaN or infinity in the branch not taken reaches neither the value nor any derivative.
    """
    return apply(Op.WHERE, condition, a, b)


def log_gammainc(a: Value, x: Value) -> Value:
    """Return the log of the regularised lower incomplete gamma function."""
    return apply(Op.LOG_GAMMAINC, a, x)


def log_gammaincc(a: Value, x: Value) -> Value:
    """Return the log of the regularised upper incomplete gamma function."""
    return apply(Op.LOG_GAMMAINCC, a, x)


def log_betainc(a: Value, b: Value, x: Value) -> Value:
    """Return the log of the regularised incomplete beta function."""
    return apply(Op.LOG_BETAINC, a, b, x)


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
