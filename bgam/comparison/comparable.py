"""What comparisons need of fits, and whether two models are of the same observations."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.errors import BgamError
from bgam.posterior import Posterior
from bgam.results.estimates.estimate import Estimate
from bgam.specification import Specification

#: What a user asks of each of several fits.
type Question = Callable[[Any], Estimate]


class FitLike(Protocol):
    """A `bgam.Fit`."""

    specification: Specification
    posterior: Posterior

    @property
    def edf(self) -> pd.Series:
        """Each term's effective degrees of freedom."""

    @property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients, with their intervals."""

    def predict(self, newdata: Any, *, random: str) -> Estimate:
        """Estimate the mean at some rows."""

    def term(self, label: str, newdata: Any = None) -> Estimate:
        """Estimate one term's partial effect."""

    def curve(self, x: str, *, by: str, scale: str) -> Estimate:
        """Estimate the mean along one covariate."""


def require_fit(what: str, value: object) -> None:
    """Refuse anything but a fit."""
    if not (hasattr(value, "specification") and hasattr(value, "posterior")):
        raise BgamError(
            f"{what} must be a bgam.Fit, not {type(value).__name__}. Pass the result of "
            "Model(...).fit()."
        )


def matching_rows(first: Specification, second: Specification, names: tuple[str, str]) -> Ints:
    """Return where the first model's rows are in the second, or refuse to compare the two."""
    a, b = names

    def refusal(reason: str) -> BgamError:
        return BgamError(f"{a!r} and {b!r} cannot be compared: {reason}")

    ours, theirs = first.design.data.index, second.design.data.index
    if len(ours) != len(theirs):
        dropped = {**first.design.dropped, **second.design.dropped}
        cause = f" Rows were dropped for missing values in {', '.join(dropped)}." if dropped else ""
        raise refusal(
            f"they use different rows, {len(ours):,} and {len(theirs):,}.{cause} Fit both to the "
            "same complete rows."
        )
    if first.family.discrete != second.family.discrete:
        raise refusal(
            f"the {first.family.name} and {second.family.name} families give a probability and a "
            "density, which have different units. Compare their plot_ppc() instead."
        )
    orders = [np.arange(len(ours))]
    if not ours.equals(theirs) and ours.is_unique and theirs.is_unique and ours.isin(theirs).all():
        orders.insert(0, theirs.get_indexer(ours))
    y, other = _observed(first), _observed(second)
    tolerance = 1e-9 * np.ptp(y)
    order = next((o for o in orders if np.abs(y - other[o]).max() <= tolerance), None)
    if order is None:
        labels = first.response.label, second.response.label
        if labels[0] == labels[1]:
            raise refusal(
                f"their values of {labels[0]} differ, so they were fitted to different rows or "
                "data. Fit both to the same data frame."
            )
        raise refusal(
            f"their responses, {labels[0]} and {labels[1]}, differ, and a density changes with "
            "any transformation of its variable. Give both the same left side; "
            "family='lognormal' models log(y) on the scale of y."
        )
    if not np.array_equal(_censoring(first), _censoring(second)[order]):
        raise refusal(
            "they censor different rows, and a censored row gives a probability where an exact "
            "one gives a density. Give both the same censored(...) response."
        )
    if first.family.mass_at_zero != second.family.mass_at_zero and (y == 0).any():
        family = first.family if first.family.mass_at_zero else second.family
        raise refusal(
            f"the {family.name} family gives the zeros a probability, and the other a density. "
            "Compare their plot_ppc() instead."
        )
    if not np.allclose(first.copies, second.copies[order], rtol=1e-9, atol=0):
        raise refusal(
            "their weights count the rows a different number of times. Give both the same "
            "weights, in families that read them alike."
        )
    return order


def _observed(spec: Specification) -> Floats:
    return spec.response.y * spec.response.trials


def _censoring(spec: Specification) -> Floats:
    """Return each row's status, upper limit and entry."""
    parts = spec.response.status, spec.response.upper, spec.response.entry
    return np.column_stack([np.zeros(len(spec.response.y)) if p is None else p for p in parts])
