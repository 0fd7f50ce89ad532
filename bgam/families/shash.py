"""The sinh-arcsinh distribution, whose skewness and tails may both change.

References
----------
Jones and Pewsey (2009), "Sinh-arcsinh distributions", Biometrika 96, 761-780.
"""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments
from bgam.families.gaussian import LocationScale, sigma_parameter
from bgam.families.links import Rule
from bgam.families.own_distribution import OwnDistribution
from bgam.families.response import Response, Rows
from bgam.families.special import normal_log_density, summit
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value

# The trapezoid rule for t = asinh(Z), Z standard normal, whose density falls doubly exponentially.
# Means have ten digits while tail is above 0.15.
STEP = 0.15
NODES = STEP * np.arange(-22, 23)
WEIGHTS = STEP * np.cosh(NODES) * np.exp(normal_log_density(np.sinh(NODES)))


@dataclass(frozen=True)
class Shash(LocationScale):
    """``y = mu + sigma * tail * sinh((asinh(Z) + skew) / tail)``, for a standard normal `Z`.

    It is normal where `skew` is 0 and `tail` is 1. A smaller `tail` is a heavier one.
    """

    name = "shash"
    links = ("identity",)
    predictable = ("sigma", "skew", "tail")
    limiting = ("tail",)
    explosive = ("tail",)
    effect_sizes = MappingProxyType({"skew": 0.2, "tail": 0.1})
    censorable = False

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        return (
            sigma_parameter(self.frequencies(response).sd(response.y)),
            Parameter(name="skew", lower=-np.inf, prior=Prior("Normal", sigma=1), start=0.0),
            Parameter(name="tail", prior=Prior("LogNormal", sigma=0.5), start=1.0),
        )

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        return eta + p["sigma"] * p["tail"] * _first_moment(p)

    @override
    def averaging(self, predictor: str) -> Rule | None:
        return "growing" if predictor == "skew" else None

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return _standard_log_density(_standardised(rows, eta, p), p) - sym.log(p["sigma"])

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        total: Any = 0.0
        for t, weight in zip(NODES[4:-4].tolist(), WEIGHTS[4:-4].tolist(), strict=True):
            slope = sym.tanh((t + p["skew"]) / p["tail"])
            score = float(np.tanh(t) * np.sinh(t) ** 2) + slope / p["tail"]
            total = total + weight * sym.square(score) * (1 - sym.square(slope))
        return total / sym.square(p["sigma"])

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        def at(t: Floats) -> Value:
            return _standard_log_density(_sinh((t + p["skew"]) / p["tail"]), p)

        # The mode lies between the median and mu, and for a light tail on the median's other side.
        best = np.fmax(summit(at, 0 * p["skew"]), summit(at, -p["skew"]))
        return 2 * (best - _standard_log_density(_standardised(rows, eta, p), p))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        second = (np.cosh(2 * p["skew"] / p["tail"]) * _mean_cosh(2 / p["tail"]) - 1) / 2
        variance = np.where(np.isinf(second), np.inf, second - np.square(_first_moment(p)))
        return np.square(p["sigma"] * p["tail"]) * np.maximum(variance, 0.0)

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        at = special.ndtr(np.sinh(p["tail"] * np.arcsinh(_standardised(rows, eta, p)) - p["skew"]))
        return at, at

    @override
    def row_centile(self, eta: Floats, p: Extras, z: float) -> Any:
        return _from_normal(z, eta, p["sigma"], p["skew"], p["tail"])

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        return SinhArcsinh._random(eta, p["sigma"], p["skew"], p["tail"], rng, size)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        return SinhArcsinh, {"mu": eta, **{key: p[key] for key in self.predictable}}


class SinhArcsinh(OwnDistribution):
    """The same distribution, for PyMC."""

    @staticmethod
    def _random(mu: Any, sigma: Any, skew: Any, tail: Any, rng: Any, size: Any) -> Any:
        return _from_normal(rng.standard_normal(size), mu, sigma, skew, tail)

    @staticmethod
    def _logp(value: Any, mu: Any, sigma: Any, skew: Any, tail: Any) -> Any:
        z = (value - mu) / (sigma * tail)
        t = tail * z.arcsinh() - skew
        return (t.cosh() / sigma / (2 * np.pi * (1 + z**2)) ** 0.5).log() - t.sinh() ** 2 / 2


def _from_normal(z: Any, mu: Any, sigma: Any, skew: Any, tail: Any) -> Any:
    return mu + sigma * tail * np.sinh((np.arcsinh(z) + skew) / tail)


def _standardised(rows: Rows, eta: Value, p: Extras) -> Value:
    return (rows.y - eta) / (p["sigma"] * p["tail"])


def _sinh(x: Value) -> Value:
    return 0.5 * (sym.expm1(x) - sym.expm1(-x))


def _standard_log_density(z: Value, p: Extras) -> Value:
    # With the sign held constant, asinh has no cancellation and all its derivatives at zero.
    sign, root = 1 - 2 * sym.less(z, 0.0), sym.sqrt(1 + sym.square(z))
    rising = sym.exp(p["tail"] * sign * sym.log1p(sign * z + z * (z / (1 + root))) - p["skew"])
    falling = 1 / rising
    return normal_log_density(0.5 * (rising - falling)) + sym.log(0.5 * (rising + falling) / root)


def _mean_cosh(q: Value) -> Value:
    """Return the mean of ``cosh(q asinh(Z))``, by Horner's rule over the nodes."""
    *outer, total = WEIGHTS[: len(WEIGHTS) // 2 + 1].tolist()
    for ratio in (sym.exp(STEP * q), sym.exp(-STEP * q)):
        side: Any = 0.0
        for weight in outer:
            side = (side + weight) * ratio
        total = total + side
    return total


def _first_moment(p: Extras) -> Value:
    return _sinh(p["skew"] / p["tail"]) * _mean_cosh(1 / p["tail"])
