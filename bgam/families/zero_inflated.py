"""Counts mixed with extra zeros."""

from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments, Remedies
from bgam.families.counts import Counts
from bgam.families.negative_binomial import NegativeBinomial
from bgam.families.poisson import Poisson
from bgam.families.response import Response, Rows
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class ZeroInflated(Counts):
    """Zero with probability `zi`, and otherwise a count whose mean the link acts on."""

    count_family: ClassVar[type[Poisson] | type[NegativeBinomial]]

    @property
    def counts(self) -> Poisson | NegativeBinomial:
        """The family of the rows that are not extra zeros."""
        return self.count_family(self.link)

    @override
    def start(self, response: Response) -> Floats:
        # A zero may say nothing about the count's mean, so it does not start near zero.
        y = response.y
        return self.link.link(np.where(y > 0, y, 0.5 * self.frequencies(response).mean(y)) + 0.1)

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        zeros = self.frequencies(response).mean(response.y == 0)
        start = float(np.clip(0.5 * zeros, 0.02, 0.5))
        zi = Parameter(name="zi", upper=1.0, prior=Prior("Beta", alpha=1, beta=1), start=start)
        return (*self.counts.parameters(response), zi)

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        return (1 - p["zi"]) * self.link.inverse(eta)

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        zi, count = p["zi"], self.counts.row_log_density(rows, eta, p)
        zero = sym.log(zi + (1 - zi) * sym.exp(count))
        return sym.where(sym.equal(rows.y, 0.0), zero, sym.log1p(-zi) + count)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        zi, full = p["zi"], self.counts.row_information(rows, eta, p)
        zero = sym.exp(self.counts.row_log_density(Rows(0.0), eta, p))
        extra = zi / (zi + (1 - zi) * zero)
        # For both count families the score of a zero is -full / relative_slope.
        return (1 - zi) * full * (1 - extra * zero * full / self.link.relative_slope(eta) ** 2)

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        zero = -2 * self.log_density(Rows(0.0), eta, p)
        return np.where(rows.y == 0, zero, self.counts.row_deviance(rows, eta, p))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        zi = p["zi"]
        return (1 - zi) * (self.counts.row_variance(rows, eta, p) + zi * self.rate(eta) ** 2)

    @override
    def at_most(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        return p["zi"] + (1 - p["zi"]) * self.counts.at_most(count, eta, p)

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        counts = self.counts.row_draw(rng, rows, eta, p, size)
        return np.where(rng.random(size) < p["zi"], 0.0, counts)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        kind, arguments = self.counts.distribution(response, eta, p)
        inflated = {
            pm.Poisson: pm.ZeroInflatedPoisson,
            pm.NegativeBinomial: pm.ZeroInflatedNegativeBinomial,
        }
        return inflated[kind], {"psi": 1 - p["zi"], **arguments}


@dataclass(frozen=True)
class ZeroInflatedPoisson(ZeroInflated):
    """Poisson counts with extra zeros."""

    name = "zero_inflated_poisson"
    remedies = Remedies("family='zero_inflated_negative_binomial'", "a formula for zi")
    predictable = ("zi",)
    count_family = Poisson


@dataclass(frozen=True)
class ZeroInflatedNegativeBinomial(ZeroInflated):
    """Negative binomial counts with extra zeros."""

    name = "zero_inflated_negative_binomial"
    remedies = Remedies(excess_zeros="a formula for zi")
    predictable = ("theta", "zi")
    limiting = ("theta",)
    count_family = NegativeBinomial
