"""The beta distribution, for proportions that are not counts."""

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
from bgam.symbolic.expression import apply
from bgam.symbolic.operations import Op


@dataclass(frozen=True)
class Beta(Family):
    """Values in (0, 1) with variance ``mu * (1 - mu) / (1 + phi)``."""

    name = "beta"
    links = ("logit", "probit", "cloglog", "cauchit")
    predictable = ("phi",)

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.refuse(
            (raw.values <= 0) | (raw.values >= 1),
            "family 'beta' needs values strictly between 0 and 1",
            "Divide percentages by 100, move exact 0s and 1s inside with (y * (n - 1) + 0.5) / n "
            "for n rows, or use family='binomial' for successes out of trials.",
        )

    @override
    def start(self, response: Response) -> Floats:
        # Values next to 0 or 1 are common at a low precision, and would be wild on the link scale.
        return self.link.link(0.9 * response.y + 0.1 * self.frequencies(response).mean(response.y))

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        frequencies = self.frequencies(response)
        mean = frequencies.mean(response.y)
        start = float(mean * (1 - mean) / frequencies.variance(response.y))
        return (Parameter(name="phi", prior=Prior("LogNormal", mu=2, sigma=3), start=start),)

    def _shapes(self, eta: Value, p: Extras) -> tuple[Any, Any]:
        mean, rest = sym.exp(self.link.log_inverse(eta)), sym.exp(self.link.log_complement(eta))
        return p["phi"] * mean, p["phi"] * rest

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        (a, b), phi = self._shapes(eta, p), p["phi"]
        log_y, log_rest = sym.log(rows.y), sym.log1p(-rows.y)
        # gammaln(a) = gammaln(a + 1) - log a, which stays smooth as a shape nears zero.
        log_shapes = self.link.log_inverse(eta) + self.link.log_complement(eta)
        constant = sym.gammaln(phi) + 2 * sym.log(phi) - (log_y + log_rest)
        kernel = a * log_y + b * log_rest - sym.gammaln(a + 1) - sym.gammaln(b + 1)
        return constant + log_shapes + kernel

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        (a, b), phi = self._shapes(eta, p), p["phi"]
        # trigamma(a) = trigamma(a + 1) + 1 / a**2, with the pole cancelled by hand.
        smooth = sym.square(self.link.slope(eta) * phi) * (_trigamma(a + 1) + _trigamma(b + 1))
        return smooth + sym.square(self.link.odds_slope(eta) / phi) * (a * a + b * b)

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        a, b = _best_shapes(rows.y, p["phi"])
        saturated = (a - 1) * np.log(rows.y) + (b - 1) * np.log1p(-rows.y) - special.betaln(a, b)
        return 2 * (saturated - self.row_log_density(rows, eta, p))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        a, b = self._shapes(eta, p)
        return a * b / (p["phi"] ** 2 * (1 + p["phi"]))

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        at = special.betainc(*self._shapes(eta, p), rows.y)
        return at, at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        # Rounding would otherwise give shapes of 0, and draws of exactly 0 or 1.
        limits = np.finfo(float)
        a, b = (np.maximum(shape, limits.tiny) for shape in self._shapes(eta, p))
        return np.clip(rng.beta(a, b, size), limits.tiny, 1 - limits.epsneg)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        mu = self.link.tensor(eta)
        return pm.Beta, {"alpha": mu * p["phi"], "beta": (1 - mu) * p["phi"]}


def _trigamma(x: Value) -> Value:
    return apply(Op.ZETA, 2.0, x)


def _best_shapes(y: Floats, phi: Any) -> tuple[Floats, Floats]:
    """Find the shapes, summing to `phi`, that give `y` its highest density.

    Newton's method on logit(mu) solves ``digamma(a) - digamma(b) = logit(y)``. The left side
    is at least as steep as logit(mu), so the root lies between 0 and logit(y).
    """
    target = special.logit(y)
    odds = np.sign(target) * np.minimum(np.abs(target), np.log1p(phi * (1 + np.abs(target))))
    for _ in range(50):
        a, b = phi * special.expit(odds), phi * special.expit(-odds)
        slope = (_trigamma(a) + _trigamma(b)) * a * b / phi
        step = (special.digamma(a) - special.digamma(b) - target) / slope
        if not np.any(np.abs(step) > 1e-9):
            break
        odds = odds - step
    return a, b
