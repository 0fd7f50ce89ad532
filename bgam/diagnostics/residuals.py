"""Residuals, at the fitted values or the centre of the posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bgam.arguments import choice
from bgam.arrays import Floats, Ints
from bgam.errors import BgamError
from bgam.posterior import Posterior
from bgam.results.assembly import checked_seed
from bgam.results.estimates.linear_forms import point_predictors
from bgam.results.questions import Questions
from bgam.results.reports import tables
from bgam.specification import Specification

KINDS = ("quantile", "whitened", "deviance", "pearson", "response")
# Probabilities closer than this to 0 or 1 are lost to rounding. It is 8 normal SDs.
TAIL = 5e-16


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model at one value: the estimates, or mean coefficients and median hyperparameters."""

    spec: Specification
    posterior: Posterior
    seed: int | None = None

    def rng(self, stream: int) -> np.random.Generator:
        """Return a generator that is unrelated to any that a user simulated the data with."""
        return np.random.default_rng([checked_seed(self.seed), 7, stream])

    @cached_property
    def hyper(self) -> dict[str, float]:
        """The hyperparameters. Some, such as a large ``theta``, have no useful mean."""
        return dict(self.posterior.typical())

    @cached_property
    def beta(self) -> Floats:
        """The coefficients."""
        return self.posterior.centre()

    @cached_property
    def etas(self) -> dict[str, Floats]:
        """Each linear predictor."""
        return point_predictors(self.spec, self.posterior)

    @cached_property
    def extras(self) -> dict[str, Any]:
        """The family's other parameters."""
        return self.spec.family_values(self.hyper, self.etas)

    @cached_property
    def mean(self) -> Floats:
        """Each row's expected response."""
        family, rows = self.spec.family, self.spec.response.rows
        return np.asarray(family.counterpart(rows, self.etas["mu"], self.extras))

    @cached_property
    def variance(self) -> Floats:
        """Each row's variance."""
        return self.spec.family.variance(self.spec.response.rows, self.etas["mu"], self.extras)

    @cached_property
    def repeats(self) -> Floats:
        """How many independent observations each row holds, for tests.

        Fractional weights, such as a survey's, cannot be counts, so then each row is one.
        """
        copies = self.spec.copies
        return np.rint(copies) if np.allclose(copies, np.rint(copies), 1e-9, 0) else copies**0

    @property
    def has_correlated_errors(self) -> bool:
        """Whether `whiten` does anything."""
        return self.spec.series is not None and not self.spec.latent

    def whiten(self, matrix: Floats) -> Floats:
        """Undo the errors' correlation, if they have any."""
        if self.spec.series is None or self.spec.latent:
            return matrix
        return self.spec.series.whiten(self.hyper, matrix)[0]

    def quantile_at(self, eta: Floats, rows: Ints | slice = slice(None)) -> Floats:
        """Return randomised quantile residuals of some rows, about some main linear predictor."""
        family, response = self.spec.family, self.spec.response
        if (normal := family.normal_response(response)) is not None:
            return ((normal - eta) * np.sqrt(response.weights) / self.extras["sigma"])[rows]
        below, at = (side[rows] for side in family.cdf(response.rows, eta, self.extras))
        uniform = below + (at - below) * self.rng(0).random(len(at))
        return special.ndtri(np.clip(uniform, TAIL, 1 - TAIL))

    def moments_at(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return the mean and the mean square of whitened residuals, over their randomisation.

        Unlike one draw of them, these describe all the copies of a row, wherever it stands.
        """
        family, response = self.spec.family, self.spec.response
        if family.normal_response(response) is not None:
            values = self.whiten(self.quantile_at(eta))
            return values, np.square(values)
        limits = np.clip(family.cdf(response.rows, eta, self.extras), TAIL, 1 - TAIL)
        z, width = special.ndtri(limits), limits[1] - limits[0]
        density, middle = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi), z.mean(axis=0)
        wide, width = width > 1e-10, np.maximum(width, 1e-10)
        first = np.where(wide, (density[0] - density[1]) / width, middle)
        second = np.where(wide, 1 + (z[0] * density[0] - z[1] * density[1]) / width, middle**2)
        return first, second

    @cached_property
    def sizes(self) -> Floats:
        """The root mean square of each row's whitened residual."""
        return np.sqrt(np.maximum(self.moments_at(self.etas["mu"])[1], 0.0))

    def kind_of(self, kind: str | None) -> str:
        """Check a kind of residual, or choose the one that should look like white noise."""
        if kind is None:
            return "whitened" if self.has_correlated_errors else "quantile"
        choice("kind of residual", kind, KINDS)
        return kind

    def residuals(self, kind: str | None) -> pd.Series:
        """Return one kind of residual, on the data's index."""
        kind = self.kind_of(kind)
        with np.errstate(all="ignore"):
            values = self._values(kind)
        return pd.Series(values, index=self.spec.design.data.index, name=kind, copy=True)

    def of_copies(self, kind: str, rows: Ints) -> Floats:
        """Return a residual for one copy of some rows, randomised afresh if a row recurs."""
        if kind in ("quantile", "whitened") and not self.has_correlated_errors:
            return self.quantile_at(self.etas["mu"], rows)
        values = self.residuals(kind).to_numpy()
        return (values if kind == "response" else values / np.sqrt(self.spec.copies))[rows]

    def _values(self, kind: str) -> Floats:
        spec, family, eta = self.spec, self.spec.family, self.etas["mu"]
        if kind == "whitened":
            return self.whiten(self.quantile_at(eta))
        if kind == "quantile":
            return self.quantile_at(eta)
        if not family.has_numeric_mean:
            if kind != "deviance":
                raise BgamError(
                    f"Unordered categories have no {kind} residuals. Use 'quantile' or 'deviance'."
                )
            # As in mgcv, it is positive where the observed category is the likeliest.
            likeliest = np.argmax(family.probabilities(eta, self.extras), axis=0)
            side = np.where(likeliest == family.ranks(spec.response.y), 1.0, -1.0)
            return side * np.sqrt(family.deviance(spec.response.rows, eta, self.extras))
        y, status, upper = family.measured(spec.response), spec.response.status, spec.response.upper
        if kind == "deviance":
            size = np.sqrt(family.deviance(spec.response.rows, eta, self.extras))
            centre = family.from_normal(eta) if family.transformed else self.mean
            side = np.sign((y if upper is None else (y + upper) / 2) - centre)
            if status is not None and not family.running:
                side = np.where(np.abs(status) == 1, status, side)
            return side * size
        mean = self.mean
        if self.posterior.is_bayesian and not (family.scores or family.running):
            mean = Questions(spec, self.posterior).predict().to_frame()["estimate"].to_numpy()
        if kind == "response":
            return y - mean
        # As in R, a scale that multiplies every row's variance is left in.
        common = tables.has_scale(spec) and not family.transformed
        scale = family.scale(self.extras) if common else 1.0
        return (y - mean) * np.sqrt(spec.copies * scale / self.variance)
