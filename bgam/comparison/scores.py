"""Out-of-sample scores of observations, of which one row may stand for many."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize

from bgam.arrays import Floats, Ints
from bgam.comparison.units import Units

# Pointwise results have an entry for each copy of a row, up to this many in all.
MOST_COPIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Scores:
    """The log densities of left-out copies, with one entry for those of a unit that share a score.

    Attributes
    ----------
    unit, copies
        Each entry's unit, in rising order, and how many copies of it the entry scores.
    elpd, fitted
        The log density of one copy, when it is left out and when it is not.
    """

    units: Units
    unit: Ints
    copies: Floats
    elpd: Floats
    fitted: Floats

    @property
    def counts(self) -> Floats:
        """The observations in each entry. Less than a copy is one observation that counts less."""
        return np.maximum(self.copies, 1.0)

    def error(self, values: Floats, ddof: int) -> float:
        """Return the standard error of the total over copies of a value for each entry."""
        counts, n = self.counts, self.counts.sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            each = values * self.copies / counts
            return float(np.sqrt(counts @ np.square(each - counts @ each / n) * n / (n - ddof)))

    def labelled(self, values: Floats, name: str, *, additive: bool = True) -> xr.DataArray:
        """Label a value for each copy, as ArviZ needs, or else its total for each unit."""
        labels, whole = self.units.labels, self.copies.astype(np.int64)
        if (whole == self.copies).all() and whole.sum() <= max(MOST_COPIES, len(whole)):
            labels, values = np.repeat(labels[self.unit], whole), np.repeat(values, whole)
        elif additive:
            values = np.bincount(self.unit, values * self.copies)
        return xr.DataArray(values, {self.units.dimension: labels}, [self.units.dimension], name)

    def totals(self) -> dict[str, Any]:
        """Return the fields that all of ArviZ's results share."""
        return {
            "elpd": float(self.copies @ self.elpd),
            "se": self.error(self.elpd, ddof=1),
            "p": float(self.copies @ (self.fitted - self.elpd)),
            "n_data_points": round(self.counts.sum()),
            "scale": "log",
            "elpd_i": self.labelled(self.elpd, "elpd_i"),
        }


def stacking_weights(elpd: Floats, copies: Floats) -> Floats:
    """Return the mixture of some models, which are the columns of `elpd`, that predicts best."""
    density, shares = np.exp(elpd - elpd.max(axis=1, keepdims=True)), copies / copies.sum()
    count = elpd.shape[1]

    def loss(weights: Floats) -> tuple[float, Floats]:
        mixed = np.maximum(density @ weights, 1e-100)
        return -float(shares @ np.log(mixed)), -(shares / mixed) @ density

    return optimize.minimize(
        loss,
        np.full(count, 1 / count),
        method="SLSQP",
        jac=True,
        bounds=optimize.Bounds(0.0, 1.0),
        constraints=optimize.LinearConstraint(np.ones(count), 1.0, 1.0),
        options={"ftol": 1e-14, "maxiter": 500},
    ).x
