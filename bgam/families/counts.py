"""What the families for counts share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from bgam.arrays import Floats
from bgam.families.base import Extras, Family
from bgam.families.response import RawResponse, Response, Rows


@dataclass(frozen=True)
class Counts(Family):
    """A family on 0, 1, 2, ..."""

    links = ("log", "identity", "sqrt")
    mean_range = (0.0, np.inf)
    discrete = True

    @property
    @override
    def is_rate(self) -> bool:
        return self.link.name == "log"

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.refuse(
            (raw.values < 0) | (raw.values != np.round(raw.values)),
            f"family {self.name!r} needs whole numbers, 0 or more",
            "For a rate, model the count and add offset(log(exposure)); for amounts, use "
            "family='tweedie' or 'gamma'.",
        )
        if raw.upper is not None:
            whole = f"family {self.name!r} needs whole upper limits"
            raw.refuse(raw.upper % 1 > 0, whole, "An interval includes both ends.", raw.upper)

    @override
    def start(self, response: Response) -> Floats:
        return self.link.link(response.y + 0.1)

    def rate(self, eta: Floats) -> Floats:
        """Return the mean before any zero inflation; NaN outside the link's domain."""
        return np.exp(self.link.log_inverse(eta))

    @abstractmethod
    def at_most(self, count: Floats, eta: Floats, p: Extras) -> Floats:
        """Return P(Y <= count) for a count of 0 or more."""

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        below = (rows.y > 0) * self.at_most(np.maximum(rows.y - 1, 0), eta, p)
        return below, self.at_most(rows.y, eta, p)

    @override
    def row_at_most(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        return self.at_most(rows.y, eta, p)


def poisson_draw(rng: np.random.Generator, rate: Any, size: tuple[int, ...]) -> Floats:
    """Draw Poisson counts at any rate. Prior draws reach rates that NumPy refuses."""
    huge = rate > 1e18
    return np.where(huge, rate, rng.poisson(np.where(huge, 0.0, rate), size))
