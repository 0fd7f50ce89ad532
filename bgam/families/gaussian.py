"""The normal distribution."""

from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.families.base import Extras, Family, PymcArguments, Remedies
from bgam.families.response import RawResponse, Response, Rows
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class LocationScale(Family):
    """A family on the whole real line, with a location and a scale `sigma`."""

    links: ClassVar[tuple[str, ...]] = ("identity", "log", "inverse")
    censorable = True

    @property
    @override
    def shifts(self) -> bool:
        return self.link.is_identity or self.transformed

    @override
    def check_support(self, raw: RawResponse) -> None:
        """Refuse a response that a positive mean cannot describe."""
        if not self.link.is_identity and raw.values.max() <= 0:
            raise BgamError(
                f"Response {raw.label!r} has no positive value, so link={self.link.name!r} "
                "cannot describe it. Use link='identity', or change its sign."
            )

    @override
    def start(self, response: Response) -> Floats:
        """Start at the data, with a small positive mean where the link needs one."""
        y = response.y
        if self.link.is_identity:
            return y
        mean = self.frequencies(response).mean
        return self.link.link(np.where(y > 0, y, 0.1 * mean(y * (y > 0)) / mean(y > 0)))


def sigma_parameter(spread: float) -> Parameter:
    """Return `sigma` with its default prior, for a response whose SD is `spread`.

    Under heavy censoring `spread` is far too small, and is meant to be: the prior's tail then
    offsets the pull of the coefficients' wide prior, as those grow in step with `sigma`.
    """
    prior = Prior("HalfStudentT", nu=3, sigma=2.5 * spread)
    return Parameter(name="sigma", prior=prior, start=0.7 * spread)


@dataclass(frozen=True)
class Gaussian(LocationScale):
    """Normal errors with variance ``sigma**2 / weight``."""

    name = "gaussian"
    predictable = ("sigma",)
    dispersion = "sigma"
    precision_weights = True
    normal_errors = True
    quasi: ClassVar[str | None] = "gaussian"
    remedies = Remedies(
        outliers="family='student_t'", growing_spread="family='gamma' or 'lognormal'"
    )

    def location(self, eta: Value) -> Value:
        """Return the mean of `normal_part`."""
        return self.link.inverse(eta)

    @override
    def normal_response(self, response: Response) -> Floats | None:
        return response.y if self.link.is_identity and response.status is None else None

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        # sigma is the SD of a row of weight 1, so its prior follows the weights' units too.
        spread = np.std(self.normal_part(response.y), ddof=1) * np.sqrt(response.weights.mean())
        return (sigma_parameter(float(spread)),)

    @override
    def to_scale(self, value: Any) -> Any:
        return value * value

    @override
    def from_scale(self, phi: Any) -> Any:
        return phi**0.5

    def _standardised(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return (self.normal_part(rows.y) - self.location(eta)) * sym.sqrt(rows.weights) / p["sigma"]

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        constant = 0.5 * sym.log(rows.weights / (2 * np.pi))
        return constant - sym.log(p["sigma"]) - 0.5 * sym.square(self._standardised(rows, eta, p))

    @override
    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return sym.log_ndtr(-rows.status * self._standardised(rows, eta, p))

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return sym.square(self.link.slope(eta) / p["sigma"])

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return (self.normal_part(rows.y) - self.location(eta)) ** 2

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return p["sigma"] ** 2 / rows.weights

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        at = special.ndtr(self._standardised(rows, eta, p))
        return at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        errors = p["sigma"] / np.sqrt(rows.weights) * rng.standard_normal(size)
        return self.from_normal(self.location(eta) + errors)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        sigma = p["sigma"] / np.sqrt(response.weights)
        return pm.Normal, {"mu": self.link.tensor(eta), "sigma": sigma}
