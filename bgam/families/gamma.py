"""The gamma distribution."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, Family, PymcArguments
from bgam.families.response import RawResponse, Response, Rows
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class Gamma(Family):
    """Positive amounts with variance ``mu**2 / (shape * weight)``."""

    name = "gamma"
    quasi = "gamma"
    links = ("log", "inverse", "identity", "sqrt")
    mean_range = (0.0, np.inf)
    predictable = ("shape",)
    dispersion = "shape"
    censorable = True
    lifetime = True
    precision_weights = True

    @property
    @override
    def shifts(self) -> bool:
        return self.link.averaging == "log"

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.require_positive(self.name)

    @override
    def start(self, response: Response) -> Floats:
        # One response next to zero would otherwise set the scale of an inverse link.
        least = 1e-4 * self.frequencies(response).mean(response.y) * self.link.has_pole
        return self.link.link(np.maximum(response.y, least))

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        weight = float(response.weights.mean())
        start = 2 / float(np.var(response.y / response.y.mean())) / weight
        prior = Prior("LogNormal", mu=2 - float(np.log(weight)), sigma=3)
        return (Parameter(name="shape", prior=prior, start=start),)

    @override
    def to_scale(self, value: Any) -> Any:
        return 1 / value

    @override
    def from_scale(self, phi: Any) -> Any:
        return 1 / phi

    def _log_ratio(self, rows: Rows, eta: Value) -> Value:
        """Return log(y / mu)."""
        return sym.log(rows.y) - self.link.log_inverse(eta)

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        shape, ratio = p["shape"] * rows.weights, self._log_ratio(rows, eta)
        constant = shape * sym.log(shape) - sym.gammaln(shape)
        return constant - sym.log(rows.y) + shape * (ratio - sym.exp(ratio))

    @override
    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        shape = p["shape"] * rows.weights
        x = shape * sym.exp(self._log_ratio(rows, eta))
        left = sym.less(rows.status, 0.0)
        return sym.where(left, sym.log_gammainc(shape, x), sym.log_gammaincc(shape, x))

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return p["shape"] * self.link.relative_slope(eta) ** 2

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        ratio = self._log_ratio(rows, eta)
        return 2 * (sym.expm1(ratio) - ratio)

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return sym.exp(2 * self.link.log_inverse(eta)) / (p["shape"] * rows.weights)

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        shape = p["shape"] * rows.weights
        at = special.gammainc(shape, shape * sym.exp(self._log_ratio(rows, eta)))
        return at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        shape = p["shape"] * rows.weights
        # A very small shape underflows to 0, which is outside the support.
        draws = self.link.inverse(eta) * rng.standard_gamma(shape, size) / shape
        return np.maximum(draws, np.finfo(float).tiny)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        shape = p["shape"] * response.weights
        return pm.Gamma, {"alpha": shape, "beta": shape / self.link.tensor(eta)}
