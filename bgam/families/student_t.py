"""The scaled t distribution."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments
from bgam.families.gaussian import LocationScale, sigma_parameter
from bgam.families.response import Response, Rows
from bgam.families.special import capped, log_rising, student_log_cdf
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class StudentT(LocationScale):
    """``(y - mu) / sigma`` follows Student's t with `nu` degrees of freedom, more than 3."""

    name = "student_t"
    predictable = ("sigma", "nu")
    limiting = ("nu",)

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        return (
            sigma_parameter(self.frequencies(response).sd(response.y)),
            Parameter(name="nu", lower=3.0, prior=Prior("Gamma", alpha=2, beta=0.1), start=8.0),
        )

    def _standardised(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return (rows.y - self.link.inverse(eta)) / p["sigma"]

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        constant = log_rising(0.5 * p["nu"], 0.5) - 0.5 * np.log(2 * np.pi)
        return constant - sym.log(p["sigma"]) - 0.5 * self.row_deviance(rows, eta, p)

    @override
    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        # Beyond the cap the tail is the normal one, and the incomplete beta function is noisy.
        nu = capped(p["nu"], 1e6)
        return student_log_cdf(-rows.status * self._standardised(rows, eta, p), nu)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return (p["nu"] + 1) / (p["nu"] + 3) * sym.square(self.link.slope(eta) / p["sigma"])

    @override
    def row_deviance(self, rows: Rows, eta: Value, p: Extras) -> Any:
        return (p["nu"] + 1) * sym.log1p(sym.square(self._standardised(rows, eta, p)) / p["nu"])

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return p["sigma"] ** 2 / (1 - 2 / p["nu"])

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        at = special.stdtr(p["nu"], self._standardised(rows, eta, p))
        return at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        return self.link.inverse(eta) + p["sigma"] * rng.standard_t(p["nu"], size)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        return pm.StudentT, {"nu": p["nu"], "mu": self.link.tensor(eta), "sigma": p["sigma"]}
