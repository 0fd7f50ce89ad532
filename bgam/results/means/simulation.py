"""New observations: the mean's draws with the family's noise."""

from dataclasses import dataclass

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import Numeric
from bgam.design.data.table import Table
from bgam.errors import BgamError, listing, warn
from bgam.families.response import Rows
from bgam.formula.nodes import Node
from bgam.results.estimates.linear_forms import Along, Draws
from bgam.results.estimates.quantity import Quantity, block_rows
from bgam.results.means.lifetimes import event_times
from bgam.results.means.mean import Mean
from bgam.results.means.processes import Process
from bgam.specification import Specification


@dataclass(frozen=True, eq=False, kw_only=True)
class Simulation(Quantity):
    """One new observation for each row and draw.

    Attributes
    ----------
    errors
        For correlated normal errors, their draws in units of each row's SD.
    """

    mean: Mean
    weights: Floats
    trials: Floats
    errors: Process | None = None

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Draw fixed blocks of rows, each with its own seed, so that every call agrees."""
        if along:
            raise BgamError("Simulated observations have no derivative. Use fit.predict().")
        if draws.is_point and not self.mean.estimand.is_timed:
            return self.mean.values(rows, draws)
        size = block_rows(max(draws.size, 200 * self.mean.estimand.is_timed))
        values = np.empty((len(rows), draws.size))
        for block in np.unique(rows // size):
            whole = np.arange(block * size, min((block + 1) * size, len(self.trials)))
            asked = rows // size == block
            rng = np.random.default_rng([self.mean.seed, 3, block])
            values[asked] = self._draw(whole, draws, rng)[rows[asked] % size]
        return values

    def _draw(self, rows: Ints, draws: Draws, rng: np.random.Generator) -> Floats:
        spec = self.mean.estimand.spec
        etas = {name: self.mean.predictor(name, rows, draws) for name in spec.design.predictors}
        if self.mean.estimand.is_timed:
            at = self.mean.estimand, self.mean.table.take(rows), self.mean.moving_part(draws)
            return event_times(*at, etas["mu"], None if draws.is_point else rng)
        values = spec.family_values(draws.hyper, etas)
        weights = self.weights[rows, None]
        if self.errors is None:
            given = Rows(np.zeros_like(weights), weights, self.trials[rows, None], None)
            drawn = spec.family.draw(rng, given, etas["mu"], values)
            if (np.isnan(drawn) & ~np.isnan(sum(etas.values()))).any():
                warn(
                    f"Under the {spec.family.link.name} link some draws of the mean are impossible "
                    "or overflow, so their simulated responses are NaN."
                )
            return drawn
        normal = etas["mu"] + self.errors.values(draws)[rows] * values["sigma"] / np.sqrt(weights)
        return spec.family.from_normal(normal)


def trials_of(spec: Specification) -> Numeric | None:
    """Return what gives a binomial row's trials: ``cbind``, or the weights of a proportion."""
    outcome, weights = spec.design.outcome, spec.design.weights
    if outcome.trials is not None or weights is None or not spec.family.has_trials:
        return outcome.trials
    # Other weights on a binary response are copies of the row.
    is_share = spec.response.levels is None and (spec.copies == 1).all()
    return (
        Numeric(weights, Node("name", weights)) if is_share or weights in outcome.columns else None
    )


def whole_trials(counts: Numeric, table: Table) -> Floats:
    """Evaluate the trials of new rows, which must be whole numbers."""
    trials = counts.values(table)
    if (bad := (trials < 0.5) | (np.abs(trials - trials.round()) > 0.02)).any():
        raise BgamError(
            f"The trials must be whole numbers, 1 or more; they are {listing(trials[bad], 5)} in "
            f"rows {listing(table.index[bad], 5)}."
        )
    return trials.round()
