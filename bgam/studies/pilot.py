"""Simulate the responses of a new study from a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bgam.design.data.covariate import Factor
from bgam.design.data.frames import Frame
from bgam.errors import BgamError
from bgam.model import Fit
from bgam.studies.truth import fixed_fit, point_values


@dataclass(frozen=True, eq=False)
class Pilot:
    """A maker of data: a fit's point estimates, with new subjects in the rows of `design`."""

    fit: Fit
    design: Any

    @classmethod
    def of(cls, fit: Fit, design: Any) -> Pilot:
        """Check a fit, and keep only its point estimates, which are quick to send to workers."""
        outcome = fit.specification.design.outcome
        if outcome.status or outcome.event or outcome.variable.expression.kind != "name":
            raise BgamError(
                f"Simulated values of {outcome.label} cannot be written back to a column. Fit a "
                "plain column, or make the data with your own function, using fit.simulate()."
            )
        if not fit.posterior.has_likelihood:
            raise BgamError(
                "A GEE fit gives no distribution to simulate from. Use Model(...).fit()."
            )
        if fit.posterior.is_pooled:
            raise BgamError("A pooled fit has no rows of its own. Use one of the fits pooled.")
        beta, hyper = point_values(fit)
        return cls(fixed_fit(fit.specification, beta[None], hyper), design)

    def __call__(self, seed: np.random.Generator, **setting: Any) -> pd.DataFrame:
        """Return the design's rows with a simulated response."""
        spec = self.fit.specification
        rows = self.design(seed=seed, **setting) if callable(self.design) else self.design
        frame = Frame(spec.design.data if rows is None else rows)
        data = pd.DataFrame({name: frame.series(name) for name in frame.names})
        if (name := str(spec.design.weights)) in data and (spec.copies != 1).any():
            # Each copy of a case-weighted row needs a response of its own.
            copies = data[name].fillna(1).to_numpy(float)
            if (copies % 1).any():
                raise BgamError(
                    f"The case weights in {name!r} must be whole numbers to simulate copies."
                )
            repeated = np.repeat(np.arange(len(data)), copies.astype(int))
            data = data.take(repeated).reset_index(drop=True).assign(**{name: 1})
        new = self.fit.simulate(data, random="new", seed=int(seed.integers(2**62)))
        y = new._quantity.collect(np.arange(len(new)), new._draws)[:, 0]
        return data.assign(**self._columns(data, y))

    def _columns(self, data: pd.DataFrame, y: np.ndarray) -> Mapping[str, Any]:
        """Write the family's values as the user's data had them."""
        spec = self.fit.specification
        outcome = spec.design.outcome
        (name,) = outcome.variable.columns
        if outcome.failures is not None:
            counts = spec.design.response_of(data)
            assert counts.failures is not None
            trials = counts.values + counts.failures
            columns = {name: np.round(y * trials)}
            if outcome.failures.expression.kind == "name":
                columns[outcome.failures.columns[0]] = trials - columns[name]
            return columns
        if spec.family.scores or isinstance(outcome.variable, Factor):
            codes = spec.family.ranks(y) if spec.family.scores else y
            codes = np.where(np.isnan(y), -1, codes).astype(np.int64)
            if not isinstance(outcome.variable, Factor):
                return {name: np.append(np.array(spec.response.levels, float), np.nan)[codes]}
            levels = pd.Index(spec.design.columns[name].levels)
            return {name: pd.Categorical.from_codes(codes, levels, outcome.variable.ordered)}
        return {name: y}
