"""Logs of the regularised incomplete gamma and beta functions, finite far into the tails.

Where SciPy's value underflows, a continued fraction (DLMF 8.9 and 8.17.22) takes over. That far
out it converges in a few terms. The fractions are plain arithmetic, so the machine shares them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

UNDERFLOW = 1e-250
_DEPTH = 20


def lower_gamma_tail(a: Any, x: Any) -> Any:
    """Return the log of the lower incomplete gamma function, for `x` well below `a`."""
    rest = 0.0 * x
    for k in range(_DEPTH, 0, -1):
        rest = k * x / (a + 2 * k + rest)
        rest = -(a + k - 1) * x / (a + 2 * k - 1 + rest)
    return a * np.log(x) - x - np.log(a + rest)


def upper_gamma_tail(a: Any, x: Any) -> Any:
    """Return the log of the upper incomplete gamma function, for finite `x` well above `a`."""
    rest = 0.0 * x
    for k in range(_DEPTH, 0, -1):
        rest = k * (a - k) / (x - a + 2 * k + 1 + rest)
    return a * np.log(x) - x - np.log(x - a + 1 + rest)


def beta_level(a: Any, b: Any, x: Any, k: float, rest: Any) -> Any:
    """Put level `k` of the beta function's fraction on top of the deeper ones, `rest`."""
    top = a + 2 * k
    below = (top - 1) * top * (1 + rest)
    above = (top - 2) * (top - 1) * (below + k * (b - k) * x)
    return -(a + (k - 1)) * (a + b + (k - 1)) * x * below / above


def beta_tail(a: Any, b: Any, x: Any) -> Any:
    """Return the log of the incomplete beta function, for `x` well below the mean."""
    rest = 0.0 * x
    for k in range(_DEPTH, 0, -1):
        rest = beta_level(a, b, x, k, rest)
    return a * np.log(x) + b * np.log1p(-x) - np.log(a * (1 + rest))


def _log(value: Any, tail: Callable[..., Any], *arguments: Any) -> Any:
    result = np.array(np.log(value))
    far = np.asarray((value < UNDERFLOW) & np.isfinite(arguments[-1]))
    if far.any():
        result[far] = tail(*(np.broadcast_to(each, far.shape)[far] for each in arguments))
    return result[()]


def log_gammainc(a: Any, x: Any) -> Any:
    """Return ``log P(a, x)``."""
    return _log(
        special.gammainc(a, x), lambda a, x: lower_gamma_tail(a, x) - special.gammaln(a), a, x
    )


def log_gammaincc(a: Any, x: Any) -> Any:
    """Return ``log Q(a, x)``."""
    return _log(
        special.gammaincc(a, x), lambda a, x: upper_gamma_tail(a, x) - special.gammaln(a), a, x
    )


def log_betainc(a: Any, b: Any, x: Any) -> Any:
    """Return ``log I_x(a, b)``."""
    return _log(
        special.betainc(a, b, x), lambda a, b, x: beta_tail(a, b, x) - special.betaln(a, b), a, b, x
    )
