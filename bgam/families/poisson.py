"""The Poisson distribution."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.base import Extras, PymcArguments, Remedies
from bgam.families.counts import Counts, poisson_draw
from bgam.families.response import Response, Rows
from bgam.symbolic import Value


@dataclass(frozen=True)
class Poisson(Counts):
    """Counts whose variance equals their mean."""

    name = "poisson"
    quasi = "poisson"
    remedies = Remedies(
        "family='negative_binomial'", "family='zero_inflated_poisson' or 'negative_binomial'"
    )
    censorable = True

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        kernel = rows.y * self.link.log_inverse(eta) - self.link.inverse(eta)
        return kernel - sym.gammaln(rows.y + 1)

    @override
    def row_log_tail(self, rows: Rows, eta: Value, p: Extras) -> Value:
        mu = sym.exp(self.link.log_inverse(eta))
        # A count of "0 or more" is certain, wherever the mean is possible.
        right = sym.where(sym.equal(rows.y, 0.0), mu - mu, sym.log_gammainc(rows.y, mu))
        return sym.where(sym.less(rows.status, 0.0), sym.log_gammaincc(rows.y + 1, mu), right)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return self.link.slope(eta) * self.link.relative_slope(eta)

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        y = rows.y
        return 2 * (special.xlogy(y, y) - y * self.link.log_inverse(eta) - y + self.rate(eta))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return self.rate(eta)

    @override
    def at_most(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        return special.gammaincc(count + 1, self.rate(eta))

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        return poisson_draw(rng, self.rate(eta), size)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        return pm.Poisson, {"mu": self.link.tensor(eta)}
