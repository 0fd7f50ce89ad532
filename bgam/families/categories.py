"""What the families for categories share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, override

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.errors import BgamError, listing
from bgam.families.base import Extras, Family
from bgam.families.response import RawResponse, Response, Rows


@dataclass(frozen=True)
class Categories(Family):
    """A response that is one of a few `levels`.

    Attributes
    ----------
    ratings
        The categories' own values, if they are rising numbers.
    """

    levels: tuple[str, ...] = ()
    ratings: tuple[float, ...] = ()

    discrete = True
    categorical = True
    most_levels: ClassVar[int] = 50

    @property
    @override
    def scores(self) -> tuple[float, ...]:
        """The value of the response in each category: its rating, or else its rank."""
        return self.ratings or tuple(map(float, range(1, len(self.levels) + 1)))

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        """Read labels or integers, keeping the categories that occur."""
        if raw.levels is None:
            super().prepare(raw)
        values, codes = np.unique(raw.values, return_inverse=True)
        levels = tuple(raw.levels[int(v)] if raw.levels else str(int(v)) for v in values)
        if not 2 <= len(levels) <= self.most_levels:
            raise BgamError(
                f"Family {self.name!r} takes 2 to {self.most_levels} categories, and response "
                f"{raw.label!r} has {len(levels)} ({listing(levels, 5)}). Check the column, merge "
                "categories, or use a family for numbers."
            )
        numbers = np.asarray(pd.to_numeric(np.array(levels, object), errors="coerce"), float)
        rated = np.isfinite(numbers).all() and (np.diff(numbers) > 0).all()
        family = replace(self, levels=levels, ratings=tuple(numbers.tolist()) if rated else ())
        return family, self._response(raw, np.array(family.scores)[codes], levels)

    @override
    def check_support(self, raw: RawResponse) -> None:
        kind, order = ("an ordered", ", ordered=True") if self.has_numeric_mean else ("a", "")
        raw.refuse(
            raw.values != np.round(raw.values),
            f"family {self.name!r} needs integers or {kind} Categorical",
            f"Convert it with pandas.Categorical(values{order}).",
        )

    def counts(self, response: Response, more: float = 0.5) -> Floats:
        """Return the rows in each category, and some `more` for a refit that has none."""
        return np.bincount(self.ranks(response.y), response.weights, len(self.levels)) + more

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return -2 * self.row_log_density(rows, eta, p)

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        mean, shares = self.mean(eta, p), self.probabilities(eta, p)
        return sum((k - mean) ** 2 * share for k, share in zip(self.scores, shares, strict=True))

    @override
    def observed(self, response: Response) -> np.ndarray:
        """Return the categories numbered from 0."""
        return self.ranks(response.y)
