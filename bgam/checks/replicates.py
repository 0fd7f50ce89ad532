"""Replicates of the data, and what they say of a prior."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.checks.finding import Finding
from bgam.errors import BgamError
from bgam.inference.posterior import Posterior
from bgam.results import queries
from bgam.results.report import number
from bgam.specification import Specification

# By default the replicates hold at most this many numbers, unless that leaves under 20 of them.
MOST_NUMBERS = 2_000_000


@dataclass(frozen=True, eq=False)
class Replicates:
    """Some rows of the data (`rows`, with the values `y`), and their replicates in columns."""

    rows: Ints
    y: Floats
    values: Floats

    def take(self, which: Any) -> Replicates:
        """Keep some rows."""
        return Replicates(self.rows[which], self.y[which], self.values[which])


def replicate(
    spec: Specification, posterior: Posterior, random: str, draws: int | None, seed: int | None
) -> Replicates:
    """Draw replicates that are censored and weighted as the data are."""
    response, n = spec.response, len(spec.response.y)
    if draws is None:
        draws = min(int(np.clip(MOST_NUMBERS // n, 20, 1000)), posterior.size)
    estimate = queries.simulate(spec, posterior, random=random, draws=draws, seed=seed)
    values = estimate.draws.to_numpy().reshape(-1, n).T
    # A draw whose mean is impossible in some row, as under an identity link, is no replicate.
    values, y = values[:, np.isfinite(values).all(axis=0)], response.y.copy()
    if values.shape[1] < 2:
        raise BgamError(
            "Nearly every draw gives some row an impossible or infinite mean, so there are no "
            "replicates. Use the family's default link, or narrower priors."
        )
    for side in () if response.status is None else (-1, 1):
        rows = np.flatnonzero(response.status == side)
        if not len(rows):
            continue
        if np.ptp(y[rows]) == 0 and (side * response.y).max() <= side * y[rows[0]]:
            values = side * np.minimum(side * values, side * y[rows[0]])
        else:
            # The other rows' limits are unknown, so fill in each censored row from the model.
            beyond = side * (values[rows] - y[rows, None]) > 0
            y[rows] = np.where(beyond.any(axis=1), values[rows, beyond.argmax(axis=1)], y[rows])
    replicates = Replicates(np.arange(n), y, values)
    weights = spec.family.case_weights(response.rows)
    if np.ptp(weights) == 0:
        return replicates
    size = max(n, min(round(weights.sum()), MOST_NUMBERS // draws))
    marks = (np.arange(size) + 0.5) * weights.sum() / size
    return replicates.take(np.searchsorted(np.cumsum(weights), marks))


def prior_findings(spec: Specification, posterior: Posterior) -> list[Finding]:
    """Say if the data's mean or SD is one that the prior almost never produces."""
    try:
        found = replicate(spec, posterior, "fitted", None, None)
    except BgamError as error:
        return [Finding("prior_predictive", spec.response.label, str(error))]
    findings = []
    for name, function in (("mean", np.mean), ("SD", np.std)):
        with np.errstate(over="ignore", invalid="ignore"):
            values = function(found.values, axis=0)
        low, high = np.nanquantile(values, [0.001, 0.999], method="nearest")
        observed = float(function(found.y))
        # Priors that expect more spread than the data have are merely vague.
        if observed > high or (observed < low and name == "mean"):
            message = (
                f"The {name} of {spec.response.label} is {number(observed)}, and the priors put it "
                f"between {number(low)} and {number(high)}. Widen or move them with priors=."
            )
            findings.append(Finding("prior_predictive", spec.response.label, message))
    return findings
