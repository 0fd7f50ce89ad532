"""Elementary functions that the compiler can turn into SIMD code.

The C library's are opaque calls, one number at a time. These use only arithmetic, bit operations
and choices between values that are already computed. They are accurate to about 1e-14, relative
for most and absolute near the zeros of `gammaln` and `digamma`.
"""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic
from numpy.polynomial import chebyshev
from scipy import special

from bgam.symbolic import hurwitz
from bgam.symbolic.hurwitz import BERNOULLI
from bgam.symbolic.linking import linked

# Fusing multiply and add is the only liberty taken: reordering would undo the rounding tricks.
inlined = linked(forceinline=True, fastmath={"contract"})

_LN2 = math.log(2.0)
_LN2_HIGH = math.ldexp(round(math.ldexp(_LN2, 32)), -32)
_LN2_LOW = -4.2009150726810846e-11
# Adding this to a small number rounds it, and leaves the integer in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = 0x4338000000000000
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@intrinsic
def _bits(typing: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(types.int64))

    return types.int64(types.float64), generate


@intrinsic
def _number(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(types.float64))

    return types.float64(types.int64), generate


@intrinsic
def choose(typing: Any, condition: Any, a: Any, b: Any) -> Any:
    """Return `a` if the condition holds, else `b`, without a branch."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return types.float64(types.boolean, types.float64, types.float64), generate


def _polynomial(coefficients: list[float]) -> Any:
    """Make an unrolled Horner's rule; the constant term comes first."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, *rest = (context.get_constant(types.float64, c) for c in reversed(coefficients))
        for coefficient in rest:
            product = builder.fmul(total, args[0], flags=["contract"])
            total = builder.fadd(product, coefficient, flags=["contract"])
        return total

    return intrinsic(lambda typing, x: (types.float64(types.float64), generate))


_exp_series = _polynomial([1 / math.factorial(k) for k in range(1, 14)])
_atanh_series = _polynomial([2 / (2 * k + 1) for k in range(10)])
_stirling_series = _polynomial([b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)])
_digamma_series = _polynomial([b / (2 * k) for k, b in enumerate(BERNOULLI, 1)])


def _scaled_erfcx(t: Any) -> Any:
    """Return ``(z + 3) erfcx(z)``, which is smooth in ``t = (z - 3) / (z + 3)`` up to infinity."""
    return 6.0 / (1.0 - t) * special.erfcx(3.0 * (1.0 + t) / (1.0 - t))


_erfcx_series = _polynomial(list(chebyshev.cheb2poly(chebyshev.chebinterpolate(_scaled_erfcx, 20))))


@inlined
def exp(x: float) -> float:
    """Return ``e**x``, as ``2**k * e**r`` with ``|r| <= log(2) / 2``."""
    x = choose(x < -746.0, -746.0, choose(x > 710.0, 710.0, x))
    rounded = x * (1.0 / _LN2) + _ROUNDER
    k = rounded - _ROUNDER
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    # Two factors reach subnormal numbers and infinity, which one exponent field cannot.
    biased = (_bits(rounded) + 2046) & 4095
    half = biased >> 1
    return (1.0 + r * _exp_series(r)) * _number(half << 52) * _number((biased - half) << 52)


@inlined
def expm1(x: float) -> float:
    """Return ``e**x - 1``."""
    return choose(abs(x) < 0.35, x * _exp_series(x), exp(x) - 1.0)


@inlined
def log(x: float) -> float:
    """Return the logarithm, from ``x = 2**k * m`` and ``log m = 2 atanh((m - 1) / (m + 1))``."""
    subnormal = x < 2.0**-1022
    bits = _bits(x * choose(subnormal, 2.0**54, 1.0))
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    m = _number(bits - (exponent << 52))
    k = _number(exponent + _ROUNDER_BITS) - choose(subnormal, _ROUNDER + 54.0, _ROUNDER)
    s = (m - 1.0) / (m + 1.0)
    value = k * _LN2 + s * _atanh_series(s * s)
    return choose(x > 0.0, choose(x < math.inf, value, x), choose(x == 0.0, -math.inf, math.nan))


@inlined
def log1p(x: float) -> float:
    """Return ``log(1 + x)``, adding back what the rounding of ``1 + x`` lost."""
    u = 1.0 + x
    lost = (x - (u - 1.0)) / u
    return log(u) + choose(lost == lost, lost, 0.0)


@inlined
def softplus(x: float) -> float:
    """Return ``log(1 + e**x)``."""
    t = exp(-abs(x))
    halve = t > 0.41421356
    s = (t - choose(halve, 1.0, 0.0)) / (t + choose(halve, 3.0, 2.0))
    return choose(x > 0.0, x, 0.0) + (choose(halve, _LN2, 0.0) + s * _atanh_series(s * s))


@inlined
def expit(x: float) -> float:
    """Return ``1 / (1 + e**-x)``."""
    return 1.0 / (1.0 + exp(-x))


@inlined
def maximum(a: float, b: float) -> float:
    """Return the larger value, or NaN if either is NaN."""
    return choose((a > b) | (a != a), a, b)


@inlined
def logaddexp(a: float, b: float) -> float:
    """Return ``log(e**a + e**b)``."""
    return maximum(a, b) + softplus(choose(a == b, 0.0, -abs(a - b)))


@inlined
def gammaln(x: float) -> float:
    """Return ``log Gamma(x)`` for ``x >= 0``, by Stirling's series at `x` or ``x + 8``."""
    small = x < 8.0
    w = x * (x + 7.0)
    rising = choose(small, w * (w + 6.0) * (w + 10.0) * (w + 12.0), 1.0)
    z = choose(small, x + 8.0, x)
    r = 1.0 / z
    stirling = (z - 0.5) * (log(z) - 1.0) + r * _stirling_series(r * r)
    return choose(x < 0.0, math.nan, stirling + (0.5 * math.log(2 * math.pi) - 0.5) - log(rising))


@inlined
def digamma(x: float) -> float:
    """Return the derivative of `gammaln`, term by term."""
    small = x < 8.0
    w = x * (x + 7.0)
    left, right = w * (w + 6.0), (w + 10.0) * (w + 12.0)
    steps = (4.0 * x + 14.0) * ((w + 3.0) * right + (w + 11.0) * left) / (left * right)
    z = choose(small, x + 8.0, x)
    r = 1.0 / z
    value = log(z) - r * (0.5 + r * _digamma_series(r * r)) - choose(small, steps, 0.0)
    return choose(x < 0.0, math.nan, value)


@inlined
def log_ndtr(x: float) -> float:
    """Return the log of the standard normal distribution function."""
    share = 1.0 / (abs(x) * math.sqrt(0.5) + 3.0)
    tail = 0.5 * share * _erfcx_series(1.0 - 6.0 * share)
    return choose(x > 0.0, log1p(-tail * exp(-0.5 * x * x)), log(tail) - 0.5 * x * x)


zeta = inlined(hurwitz.zeta)
