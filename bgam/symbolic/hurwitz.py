"""Hurwitz's zeta function at whole orders, which gives the derivatives of the digamma function.

It is plain arithmetic, so NumPy and the machine share it. SciPy's is twice as slow on hundreds
of values, and ten times on thousands.
"""

from typing import Any

# The Bernoulli numbers of even index, from 2.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_TERMS = 8


def zeta(s: float, x: Any) -> Any:
    """Sum ``(x + k)**-s`` over ``k >= 0``: a few terms, then Euler and Maclaurin's formula."""
    r = 1.0 / (x + _TERMS)
    square, series = r * r, 0.0 * r
    for k in range(len(BERNOULLI) - 1, -1, -1):
        growth = (s + 2 * k + 1) * (s + 2 * k + 2) / ((2 * k + 3) * (2 * k + 4))
        series = series * square * growth + BERNOULLI[k]
    total = 1.0 / (s - 1.0) + r * (0.5 + r * series * (s / 2.0))
    for _ in range(int(s) - 1):
        total = total * r
    for k in range(_TERMS):
        term = r = 1.0 / (x + k)
        for _ in range(int(s) - 1):
            term = term * r
        total = total + term
    return total
