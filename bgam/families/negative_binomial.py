"""The negative binomial distribution."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments, Remedies
from bgam.families.counts import Counts, poisson_draw
from bgam.families.response import Response, Rows
from bgam.families.special import capped, log_rising
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value

# Beyond this theta the tails are Poisson's, and the incomplete beta function loses its digits.
_POISSON = 1e9
# Beyond these log odds, 1 - x keeps fewer than five digits.
_FAR = 25.0
# So far beyond the log of its first shape, one term of the other tail's series is exact.
_POWER = 40.0


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with variance ``mu + mu**2 / theta``."""

    name = "negative_binomial"
    remedies = Remedies(excess_zeros="family='zero_inflated_negative_binomial'")
    predictable = ("theta",)
    limiting = ("theta",)
    censorable = True

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        frequencies = self.frequencies(response)
        mean, variance = frequencies.mean(response.y), frequencies.variance(response.y)
        # The moment estimate ignores the covariates, so it is too small.
        start = 2 * mean**2 / (variance - mean) if variance > mean else np.inf
        prior = Prior("LogNormal", mu=1.5, sigma=2.5)
        return (Parameter(name="theta", prior=prior, start=float(np.clip(start, 0.2, 20.0))),)

    def _log_odds(self, eta: Value, p: Extras) -> Value:
        """Return log(mu / theta)."""
        return self.link.log_inverse(eta) - sym.log(p["theta"])

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        y, theta = rows.y, p["theta"]
        kernel = y * self.link.log_inverse(eta) - (theta + y) * sym.softplus(self._log_odds(eta, p))
        return log_rising(theta, y) - sym.gammaln(y + 1) + kernel

    @override
    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        y, theta, left = rows.y, capped(p["theta"], _POISSON), sym.less(rows.status, 0.0)
        a, b = sym.where(left, theta, y), sym.where(left, y + 1, theta)
        odds = rows.status * self._log_odds(eta, {"theta": theta})
        # Where x rounds towards 1, the other tail is found from 1 - x, if that tail is the smaller.
        far = sym.less(sym.maximum(_FAR, sym.log((a + 1) / (b + 1))), odds)
        # Further out it is a power of 1 - x, whose own derivatives would overflow.
        held = capped(odds, _POWER + sym.log1p(a))
        x = sym.expit(sym.where(far, -held, odds))
        found = sym.log_betainc(sym.where(far, b, a), sym.where(far, a, b), x)
        tail = sym.where(far, sym.log(-sym.expm1(found + b * (held - odds))), found)
        # A count of "0 or more" is certain, wherever the mean is possible.
        return sym.where(sym.equal(y + left, 0.0), x - x, tail)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return p["theta"] * sym.expit(self._log_odds(eta, p)) * self.link.relative_slope(eta) ** 2

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        y, theta, odds = rows.y, p["theta"], self._log_odds(eta, p)
        gap = sym.softplus(odds) - np.log1p(y / theta)
        return 2 * (special.xlogy(y, y / theta) - y * odds + (y + theta) * gap)

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        mu = self.rate(eta)
        return mu + mu**2 / p["theta"]

    @override
    def at_most(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        theta = capped(p["theta"], _POISSON)
        return special.betainc(theta, count + 1, sym.expit(-self._log_odds(eta, {"theta": theta})))

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        return poisson_draw(rng, self.rate(eta) * rng.gamma(p["theta"], 1 / p["theta"], size), size)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        return pm.NegativeBinomial, {"mu": self.link.tensor(eta), "alpha": p["theta"]}
