"""The log-normal distribution."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments, Remedies
from bgam.families.gaussian import Gaussian
from bgam.families.response import RawResponse, Response, Rows
from bgam.symbolic import Value


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """``log y`` is normal with mean eta and variance ``sigma**2 / weight``.

    The link therefore acts on the median of y.
    """

    name = "lognormal"
    links = ("log",)
    transformed = True
    lifetime = True
    explosive = ("sigma",)
    quasi = None
    remedies = Remedies()

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.require_positive(self.name)

    @override
    def normal_part(self, y: Any) -> Any:
        return sym.log(y)

    @override
    def from_normal(self, normal: Floats) -> Floats:
        return np.exp(normal)

    @override
    def normal_tensor(self, y: Any) -> tuple[Any, Any]:
        return y.log(), y

    @override
    def location(self, eta: Value) -> Value:
        return eta

    @override
    def normal_response(self, response: Response) -> Floats | None:
        return np.log(response.y) if response.status is None else None

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        return self.expected(Rows(None), eta, p)

    @override
    def expected(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return sym.exp(eta + 0.5 * sym.square(p["sigma"]) / rows.weights)

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return super().row_log_density(rows, eta, p) - sym.log(rows.y)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return 1 / sym.square(p["sigma"])

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        log_variance = super().row_variance(rows, eta, p)
        return np.expm1(log_variance) * np.exp(2 * eta + log_variance)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        return pm.LogNormal, {"mu": eta, "sigma": p["sigma"] / np.sqrt(response.weights)}
