"""The response, as read from the data and as a family uses it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.errors import BgamError, listing


class Rows(NamedTuple):
    """What a density needs to know about each row, as arrays, numbers or symbols.

    `status` is -1 (left-censored), 0 or 1 (right-censored), or None if no row is censored.
    """

    y: Any
    weights: Any = 1.0
    trials: Any = 1.0
    status: Any = None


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
        -1, 0 or 1 for a left-censored, exact or right-censored row.
    weights : ndarray or None
        Prior weights.
    index : pandas.Index
        The rows' labels, for messages.
    """

    label: str
    values: Floats
    levels: tuple[str, ...] | None
    ordered: bool
    failures: Floats | None
    status: Floats | None
    weights: Floats | None
    index: pd.Index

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
        """Refuse zero and negative values on behalf of a family."""
        self.refuse(
            self.values <= 0,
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
    """

    label: str
    y: Floats
    weights: Floats
    trials: Floats
    status: Floats | None
    levels: tuple[str, ...] | None
    counted: bool = False

    @property
    def rows(self) -> Rows:
        """The arrays that a density takes."""
        return Rows(self.y, self.weights, self.trials, self.status)

    def take(self, rows: Ints | Bools | slice) -> "Response":
        """Return the response of some rows."""
        status = None if self.status is None else self.status[rows]
        return replace(
            self,
            y=self.y[rows],
            weights=self.weights[rows],
            trials=self.trials[rows],
            status=status,
        )
