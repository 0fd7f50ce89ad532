"""Counts without their zeros, which stand behind a hurdle."""

from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments
from bgam.families.counts import Counts, poisson_draw
from bgam.families.links import LINKS, Rule
from bgam.families.negative_binomial import NegativeBinomial
from bgam.families.poisson import Poisson
from bgam.families.response import Response, Rows
from bgam.families.special import capped, summit
from bgam.priors import Parameter
from bgam.symbolic import Value


@dataclass(frozen=True)
class Truncated(Counts):
    """The counts above zero of a Poisson process, whose rate may be a gamma variable."""

    count_family: ClassVar[type[Counts]]

    @property
    def counts(self) -> Counts:
        """The family before its zeros are cut off."""
        return self.count_family(self.link)

    def _excess(self, p: Extras) -> Any:
        """Return the variance of the rate, over its squared mean."""
        return 0.0

    def _log_hazard(self, eta: Value, p: Extras) -> Value:
        """Return ``log(-log P(0))``."""
        return eta

    def _log_kept(self, eta: Value, p: Extras) -> Value:
        """Return the log probability of a count above zero."""
        return LINKS["cloglog"].log_inverse(self._log_hazard(eta, p))

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        return self.counts.parameters(response)

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        return sym.exp(eta - self._log_kept(eta, p))

    @override
    def averaging(self, predictor: str) -> Rule:
        return "growing"

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return self.counts.row_log_density(rows, eta, p) - self._log_kept(eta, p)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return self.row_variance(rows, eta, p) / sym.square(1 + sym.exp(eta) * self._excess(p))

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        # A count of 1 can be made certain.
        start = np.log(np.where(rows.y > 1, rows.y - 0.5, np.nan))
        best = summit(lambda x: self.row_log_density(rows, x, p), start, 1e-3)
        return 2 * (np.where(rows.y > 1, best, 0.0) - self.row_log_density(rows, eta, p))

    @override
    def row_variance(self, rows: Rows, eta: Value, p: Extras) -> Any:
        mu, mean, excess = sym.exp(eta), self.mean(eta, p), self._excess(p)
        variance = mean * (1 + mu * excess - mean * sym.exp(-sym.exp(self._log_hazard(eta, p))))
        # Where nearly every count is 1, that is all rounding.
        twos = mu * (1 + excess) / 2
        return sym.where(sym.less(twos, 1e-7), twos, variance)

    def _more_than(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        return special.gammainc(count + 1, np.exp(eta))

    @override
    def at_most(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        return np.maximum(1 - self._more_than(count, eta, p) / np.exp(self._log_kept(eta, p)), 0.0)

    def _after_first(self, rng: np.random.Generator, hazard: Floats, mu: Floats, p: Extras) -> Any:
        """Draw the number of events still to be expected, once the first has come at a `hazard`."""
        return mu - hazard

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        hazard = -np.log1p(-rng.random(size) * np.exp(self._log_kept(eta, p)))
        rest = self._after_first(rng, hazard, np.exp(eta), p)
        return 1 + poisson_draw(rng, np.fmax(rest, 0.0), size)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        """Return that of all the counts, which PyMC's hurdle truncates."""
        return self.counts.distribution(response, eta, p)


@dataclass(frozen=True)
class TruncatedPoisson(Truncated):
    """Poisson counts above zero."""

    count_family = Poisson


@dataclass(frozen=True)
class TruncatedNegativeBinomial(Truncated):
    """Negative binomial counts above zero."""

    count_family = NegativeBinomial

    @override
    def _excess(self, p: Extras) -> Any:
        return 1 / p["theta"]

    @override
    def _log_hazard(self, eta: Value, p: Extras) -> Value:
        odds = eta - sym.log(p["theta"])
        general = sym.log(p["theta"] * sym.softplus(odds))
        return sym.where(sym.less(odds, -20.0), eta - 0.5 * sym.exp(odds), general)

    @override
    def _more_than(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        theta = capped(p["theta"], 1e9)
        odds = eta - np.log(theta)
        # Each form keeps its digits on one side, and passes over a NaN at once.
        low, high = (
            special.expit(np.where(side, -np.abs(odds), np.nan)) for side in (odds < 0, odds >= 0)
        )
        return np.fmin(
            special.betainc(count + 1, theta, low), 1 - special.betainc(theta, count + 1, high)
        )

    @override
    def _after_first(self, rng: np.random.Generator, hazard: Floats, mu: Floats, p: Extras) -> Any:
        theta = p["theta"]
        used = theta * np.expm1(hazard / theta)
        return (mu - used) / (theta + used) * rng.standard_gamma(theta + 1, hazard.shape)
