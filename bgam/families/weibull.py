"""The Weibull distribution, as a model of accelerated failure times."""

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
class Weibull(Family):
    """Positive times that outlast ``t`` with the probability ``exp(-(t / mu)**shape)``.

    So `mu` is the time by which 63% have ended, and eta is the predictor of R's ``survreg``.
    """

    name = "weibull"
    links = ("log",)
    predictable = ("shape",)
    censorable = True
    lifetime = True
    explosive = ("shape",)

    @property
    @override
    def shifts(self) -> bool:
        return True

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.require_positive(self.name)

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        # The SD of log y is 1.28 / shape. Too large a shape would overflow, so it starts lower.
        start = 1 / self.frequencies(response).sd(np.log(response.y))
        return (Parameter(name="shape", prior=Prior("LogNormal", mu=0.5, sigma=1.5), start=start),)

    def _log_cumulative(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return p["shape"] * (sym.log(rows.y) - eta)

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        return sym.exp(eta + sym.gammaln(1 + 1 / p["shape"]))

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        z = self._log_cumulative(rows, eta, p)
        return sym.log(p["shape"]) - sym.log(rows.y) + z - sym.exp(z)

    @override
    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        cumulative = sym.exp(self._log_cumulative(rows, eta, p))
        return sym.where(sym.less(rows.status, 0.0), sym.log(-sym.expm1(-cumulative)), -cumulative)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return sym.square(p["shape"])

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        z = self._log_cumulative(rows, eta, p)
        return 2 * (sym.expm1(z) - z)

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        first, second = (special.gammaln(1 + k / p["shape"]) for k in (1, 2))
        return np.exp(2 * (eta + first)) * np.expm1(second - 2 * first)

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        at = -np.expm1(-np.exp(self._log_cumulative(rows, eta, p)))
        return at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        draws = np.exp(eta + np.log(rng.standard_exponential(size)) / p["shape"])
        return np.maximum(draws, np.finfo(float).tiny)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        return pm.Weibull, {"alpha": p["shape"], "beta": self.link.tensor(eta)}
