"""Special functions that several densities share, in symbolic operations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.symbolic import Value


def normal_log_density(z: Value) -> Value:
    """Return the log density of the standard normal distribution."""
    return -0.5 * sym.square(z) - 0.5 * np.log(2 * np.pi)


def student_log_cdf(t: Value, nu: Value) -> Value:
    """Return the log distribution function of Student's t, in a form that is smooth at t = 0."""
    root = sym.sqrt(nu + sym.square(t))
    x = sym.where(sym.less(t, 0.0), nu / (root - t), root + t) / (2 * root)
    return sym.log_betainc(0.5 * nu, 0.5 * nu, x)


def log_rising(a: Value, d: Value) -> Value:
    """Return ``gammaln(a + d) - gammaln(a) - d * log(a)``, which tends to 0 as `a` grows.

    The direct form is all rounding error for a large `a`, and a sampler would settle on that
    noise. Stirling's series takes over well before.
    """
    top = a + d
    direct = sym.gammaln(top) - sym.gammaln(a) - d * sym.log(a)
    ratio = d * (1 / a)
    stirling = (top - 0.5) * sym.log1p(ratio) - d - ratio / (12 * top)
    return sym.where(sym.less(a, 1e3), direct, stirling)


def capped(x: Value, most: float) -> Value:
    """Return the smaller of `x` and `most`."""
    return sym.where(sym.less(x, most), x, most)


def summit(density: Callable[[Floats], Any], x: Floats, h: float = 1e-4) -> Floats:
    """Return the highest value of some log densities, by Newton's method from near it."""
    for _ in range(30):
        down, top, up = (density(x + shift) for shift in (-h, 0.0, h))
        step = np.clip(h / 2 * (up - down) / np.maximum(2 * top - up - down, 1e-300), -1.0, 1.0)
        if not np.any(step * (up - down) > 1e-10 * h):
            break
        x = x + step
    return np.asarray(top)
