"""The response, as read from the data and as a family uses it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.errors import BgamError, listing

# The status of a row that lies between `y` and `upper`.
INTERVAL = 2.0


class Rows(NamedTuple):
    """What a density needs to know about each row, as arrays, numbers or symbols.

    `status` is -1 (left-censored), 0, 1 (right-censored) or `INTERVAL`, or None if no row is
    censored. `upper` is None unless some row is an interval. `exposure` is a time at risk.
    """

    y: Any
    weights: Any = 1.0
    trials: Any = 1.0
    status: Any = None
    upper: Any = None
    exposure: Any = None


@dataclass(frozen=True, eq=False)
class RawResponse:
    """The left side of a formula, before a family has read it.

    Attributes
    ----------
    label : str
        The left side as written.
    values : ndarray
        Numbers, or codes into `levels`. For ``cbind(a, b)``, the successes ``a``.
    levels : tuple of str or None
        The labels of a text, category or bool response.
    ordered : bool
        Whether the user gave the levels an order.
    failures : ndarray or None
        The ``b`` of ``cbind(a, b)``.
    status : ndarray or None
        As in `Rows`.
    weights : ndarray or None
        Prior weights.
    index : pandas.Index
        The rows' labels, for messages.
    upper, entry, timed
        As in `Response`.
    """

    label: str
    values: Floats
    levels: tuple[str, ...] | None
    ordered: bool
    failures: Floats | None
    status: Floats | None
    weights: Floats | None
    index: pd.Index
    upper: Floats | None = None
    entry: Floats | None = None
    timed: bool = False

    def refuse(self, bad: Bools, rule: str, remedy: str, values: Floats | None = None) -> None:
        """Raise if any row is `bad`, showing those rows and their values."""
        if not bad.any():
            return
        rows = np.flatnonzero(bad)
        shown = ", ".join(
            f"{v:.10g}" for v in (self.values if values is None else values)[rows[:5]]
        )
        where = f"row{'s' * (len(rows) > 1)} {listing(self.index[rows[:5]])}"
        more = f" and {len(rows) - 5} more" if len(rows) > 5 else ""
        raise BgamError(
            f"Response {self.label!r}: {rule}; found {shown} in {where}{more}. {remedy}"
        )

    def require_positive(self, family: str) -> None:
        """Refuse zero and negative values on behalf of a family. An interval may start at zero."""
        self.refuse(
            (self.values < 0) | ((self.values == 0) & (self.status != INTERVAL)),
            f"family {family!r} needs positive values",
            "For exact zeros use family='tweedie'; for values below a detection limit, "
            "censored(y, status) with y at the limit.",
        )


@dataclass(frozen=True, eq=False)
class Response:
    """A response that lies in its family's support.

    Attributes
    ----------
    label : str
        The left side as written.
    y : ndarray
        Proportions for the binomial family, and the categories' scores for the ordinal one.
    weights, trials : ndarray
        Prior weights and binomial trials; ones where there are none.
    status : ndarray or None
        As in `Rows`.
    levels : tuple of str or None
        The labels of a binary or ordinal response, lowest first.
    counted : bool
        Whether priors and starting values count a row's case weight and trials. A saved fit
        whose priors counted each row once has False.
    upper : ndarray or None
        The end of each row's interval, or else its `y`; None if no row is an interval.
    entry : ndarray or None
        The time from which each row is at risk, if the formula gives one.
    timed : bool
        Whether it was written as ``Surv()``.
    """

    label: str
    y: Floats
    weights: Floats
    trials: Floats
    status: Floats | None
    levels: tuple[str, ...] | None
    counted: bool = False
    upper: Floats | None = None
    entry: Floats | None = None
    timed: bool = False

    @property
    def rows(self) -> Rows:
        """The arrays that a density takes."""
        return Rows(self.y, self.weights, self.trials, self.status, self.upper)

    @property
    def events(self) -> Floats:
        """1 in each row that was observed exactly, and 0 in the censored ones."""
        return np.ones(len(self.y)) if self.status is None else 1.0 * (self.status == 0)

    @property
    def starts(self) -> Floats:
        """The time from which each row is at risk."""
        return np.zeros(len(self.y)) if self.entry is None else self.entry

    def take(self, rows: Ints | Bools | slice) -> "Response":
        """Return the response of some rows."""
        arrays: dict[str, Any] = {
            name: v[rows] for name, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **arrays)
