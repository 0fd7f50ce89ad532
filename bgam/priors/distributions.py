"""The distributions that a prior can have, under PyMC's names and parameters."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.symbolic import Value

INF = math.inf


@dataclass(frozen=True)
class Shape:
    """A standard distribution. Each function takes its argument, then the shape parameters."""

    log_density: Callable[..., Value]
    cdf: Callable[..., Any]
    quantile: Callable[..., Any]


def _student(z: Value, nu: float) -> Value:
    constant = -special.betaln(nu / 2, 0.5) - math.log(nu) / 2
    return constant - (nu + 1) / 2 * sym.log1p(z * z / nu)


NORMAL = Shape(lambda z: -0.5 * (z * z) - math.log(2 * math.pi) / 2, special.ndtr, special.ndtri)
STUDENT = Shape(_student, lambda z, nu: special.stdtr(nu, z), lambda q, nu: special.stdtrit(nu, q))
LAPLACE = Shape(
    lambda z: -sym.abs(z) - math.log(2),
    lambda z: 0.5 - 0.5 * np.sign(z) * np.expm1(-np.abs(z)),
    lambda q: np.sign(0.5 - q) * np.log(2 * np.minimum(q, 1 - q)),
)
LOGISTIC = Shape(lambda z: -z - 2.0 * sym.softplus(-z), special.expit, special.logit)
GAMMA = Shape(
    lambda z, a: sym.xlogy(a - 1, z) - z - math.lgamma(a),
    lambda z, a: special.gammainc(a, z),
    lambda q, a: special.gammaincinv(a, q),
)
INVERSE_GAMMA = Shape(
    lambda z, a: -(a + 1) * sym.log(z) - 1.0 / z - math.lgamma(a),
    lambda z, a: special.gammaincc(a, 1 / z),
    lambda q, a: 1 / special.gammainccinv(a, q),
)
LOG_NORMAL = Shape(
    lambda z, mu, sigma: (
        NORMAL.log_density((sym.log(z) - mu) / sigma) - sym.log(z) - math.log(sigma)
    ),
    lambda z, mu, sigma: special.ndtr((np.log(z) - mu) / sigma),
    lambda q, mu, sigma: np.exp(mu + sigma * special.ndtri(q)),
)
WEIBULL = Shape(
    lambda z, a: math.log(a) + sym.xlogy(a - 1, z) - z**a,
    lambda z, a: -np.expm1(-(z**a)),
    lambda q, a: (-np.log1p(-q)) ** (1 / a),
)
BETA = Shape(
    lambda z, a, b: sym.xlogy(a - 1, z) + sym.xlogy(b - 1, 1.0 - z) - special.betaln(a, b),
    lambda z, a, b: special.betainc(a, b, z),
    lambda q, a, b: special.betaincinv(a, b, q),
)


@dataclass(frozen=True)
class Law:
    """A standard shape, shifted, scaled and cut to ``[lower, upper]``.

    Every prior has this form, and keeps it when a parameter's bounds cut it further.
    """

    shape: Shape
    arguments: tuple[float, ...] = ()
    centre: float = 0.0
    scale: float = 1.0
    lower: float = -INF
    upper: float = INF

    def _ends(self) -> tuple[float, float]:
        ends = (np.array([self.lower, self.upper]) - self.centre) / self.scale
        with np.errstate(divide="ignore"):
            below, above = self.shape.cdf(ends, *self.arguments)
        return float(below), float(above)

    @property
    def mass(self) -> float:
        """The share of the uncut distribution that lies between the bounds."""
        below, above = self._ends()
        return above - below

    def log_density(self, x: Value) -> Value:
        """Return the normalised log density at points within the bounds."""
        standard = self.shape.log_density((x - self.centre) / self.scale, *self.arguments)
        return standard - math.log(self.scale * self.mass)

    def quantile(self, q: Any) -> Any:
        """Return the quantiles."""
        below, above = self._ends()
        with np.errstate(divide="ignore"):
            z = self.shape.quantile(below + np.asarray(q) * (above - below), *self.arguments)
        return np.clip(self.centre + self.scale * z, self.lower, self.upper)


@dataclass(frozen=True)
class Distribution:
    """One of PyMC's distributions.

    Attributes
    ----------
    defaults
        Its parameters in order, with None for those that must be given.
    law
        Takes those parameters.
    spellings
        PyMC's other parametrisations: their names, and a function of them that gives the usual.
    """

    defaults: Mapping[str, float | None]
    law: Callable[..., Law]
    spellings: Mapping[tuple[str, ...], Callable[..., dict[str, float]]] = field(
        default_factory=dict
    )


def _beta_by_size(mu: float, nu: float) -> dict[str, float]:
    return {"alpha": mu * nu, "beta": (1 - mu) * nu}


_TAU: dict[tuple[str, ...], Any] = {("tau",): lambda tau: {"sigma": tau**-0.5}}
_LAM: dict[tuple[str, ...], Any] = {("lam",): lambda lam: {"sigma": lam**-0.5}}

DISTRIBUTIONS = {
    "Normal": Distribution(
        {"mu": 0.0, "sigma": 1.0}, lambda mu, sigma: Law(NORMAL, (), mu, sigma), _TAU
    ),
    "HalfNormal": Distribution(
        {"sigma": 1.0}, lambda sigma: Law(NORMAL, scale=sigma, lower=0.0), _TAU
    ),
    "TruncatedNormal": Distribution(
        {"mu": 0.0, "sigma": 1.0, "lower": -INF, "upper": INF},
        lambda mu, sigma, lower, upper: Law(NORMAL, (), mu, sigma, lower, upper),
        _TAU,
    ),
    "StudentT": Distribution(
        {"nu": None, "mu": 0.0, "sigma": 1.0},
        lambda nu, mu, sigma: Law(STUDENT, (nu,), mu, sigma),
        _LAM,
    ),
    "HalfStudentT": Distribution(
        {"nu": None, "sigma": 1.0},
        lambda nu, sigma: Law(STUDENT, (nu,), scale=sigma, lower=0.0),
        _LAM,
    ),
    "Cauchy": Distribution(
        {"alpha": None, "beta": None}, lambda alpha, beta: Law(STUDENT, (1.0,), alpha, beta)
    ),
    "HalfCauchy": Distribution(
        {"beta": None}, lambda beta: Law(STUDENT, (1.0,), scale=beta, lower=0.0)
    ),
    "Laplace": Distribution({"mu": None, "b": None}, lambda mu, b: Law(LAPLACE, (), mu, b)),
    "Logistic": Distribution({"mu": 0.0, "s": 1.0}, lambda mu, s: Law(LOGISTIC, (), mu, s)),
    "Exponential": Distribution(
        {"lam": 1.0},
        lambda lam: Law(GAMMA, (1.0,), scale=1 / lam, lower=0.0),
        {("scale",): lambda scale: {"lam": 1 / scale}},
    ),
    "Gamma": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: Law(GAMMA, (alpha,), scale=1 / beta, lower=0.0),
        {("mu", "sigma"): lambda mu, sd: {"alpha": (mu / sd) ** 2, "beta": mu / sd**2}},
    ),
    "InverseGamma": Distribution(
        {"alpha": None, "beta": 1.0},
        lambda alpha, beta: Law(INVERSE_GAMMA, (alpha,), scale=beta, lower=0.0),
        {
            ("mu", "sigma"): lambda mu, sd: {
                "alpha": 2 + (mu / sd) ** 2,
                "beta": mu * (1 + (mu / sd) ** 2),
            }
        },
    ),
    "LogNormal": Distribution(
        {"mu": 0.0, "sigma": 1.0}, lambda mu, sigma: Law(LOG_NORMAL, (mu, sigma), lower=0.0), _TAU
    ),
    "Weibull": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: Law(WEIBULL, (alpha,), scale=beta, lower=0.0),
    ),
    "Uniform": Distribution(
        {"lower": 0.0, "upper": 1.0},
        lambda lower, upper: Law(BETA, (1.0, 1.0), lower, upper - lower, lower, upper),
    ),
    "Beta": Distribution(
        {"alpha": None, "beta": None},
        lambda alpha, beta: Law(BETA, (alpha, beta), lower=0.0, upper=1.0),
        {
            ("mu", "sigma"): lambda mu, sd: _beta_by_size(mu, mu * (1 - mu) / sd**2 - 1),
            ("mu", "nu"): _beta_by_size,
        },
    ),
}
