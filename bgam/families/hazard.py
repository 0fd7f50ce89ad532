"""Times to an event, by their hazard."""

from dataclasses import dataclass
from typing import Any, NoReturn, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.families.base import Extras, Family, PymcArguments
from bgam.families.response import Response, Rows
from bgam.symbolic import Value

#: The key, among a row's predictors and its extras, of its cumulative hazard over its last hazard.
EXPOSURE = "time at risk"


@dataclass(frozen=True)
class Hazard(Family):
    """eta is the log hazard at the end of a row's time at risk.

    The hazard before then enters through the extra `EXPOSURE`: the time for which that last
    hazard would have to act to do as much. An effect that is constant in time leaves it as it is.
    """

    name = "hazard"
    links = ("log",)
    lifetime = True
    running = True

    @override
    def start(self, response: Response) -> Floats:
        weights = response.weights
        events = np.maximum(weights @ response.events, weights.min() / 2)  # A refit may have none.
        rate = events / (weights @ (response.y - response.starts))
        return np.full(len(weights), np.log(rate))

    def events(self, rows: Rows) -> Any:
        """Return 1 for a row that ends in an event, and 0 for one that is censored."""
        return 1.0 if rows.status is None else 1.0 - rows.status

    def cumulative(self, eta: Value, p: Extras) -> Value:
        """Return the integral of a row's hazard: the events that it is expected to have."""
        return p[EXPOSURE] * sym.exp(eta)

    @override
    def measured(self, response: Response) -> Floats:
        """Return the events, so that the response residual is the martingale residual."""
        return response.events

    @override
    def counterpart(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return self.cumulative(eta, p)

    @override
    def log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        with np.errstate(all="ignore"):
            return rows.weights * self.row_log_density(rows, eta, p)

    @override
    def log_survival(self, time: Value, eta: Value, p: Extras) -> Value:
        """Take `time` to be the integral of the hazard's part that eta leaves out."""
        return -time * sym.exp(eta)

    @override
    def deviance(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        return rows.weights * np.maximum(self.row_deviance(rows, eta, p), 0.0)

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return self.events(rows) * eta - self.cumulative(eta, p)

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        events, expected = self.events(rows), self.cumulative(eta, p)
        return 2 * (expected - events - special.xlogy(events, expected))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        """Return the variance of the row's events less their expected number."""
        return self.cumulative(eta, p)

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        at = -np.expm1(-self.cumulative(eta, p))
        return at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        _no_draws()

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        def logp(value: Any, eta: Any, exposure: Any) -> Any:
            return response.weights * (response.events * eta - exposure * eta.exp())

        options = {
            "logp": logp,
            "random": _no_draws,
            "support_point": lambda rv, *_: rv.ones_like(),
        }
        return pm.CustomDist, {"parameters": (eta, p[EXPOSURE]), **options}

    @override
    def observe(self, name: str, response: Response, eta: Any, p: Extras, dims: Any) -> Any:
        kind, options = self.distribution(response, eta, p)
        return kind(name, *options.pop("parameters"), **options, observed=response.y, dims=dims)


def _no_draws(*_: Any, **__: Any) -> NoReturn:
    raise BgamError(
        "An event time depends on the whole course of the hazard, so it cannot be drawn here. "
        "Use fit.simulate(), after bgam.Fit.from_draws() if the draws are PyMC's."
    )
