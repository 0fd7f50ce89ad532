"""The points at which the rows evaluate a smooth: one each, or several that are added up."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bgam.arrays import Bools, Floats
from bgam.design.data.covariate import Entries, Factor, Numeric, covariate_values
from bgam.design.data.table import Table

# Functions are evaluated at so many points at a time.
_STEP = 8192


@dataclass(frozen=True, eq=False)
class Sites:
    """Row ``i`` of a smooth ``f`` is the sum over sites ``j`` of ``weights[i, j] * f(x[j])``.

    Attributes
    ----------
    x
        The values of the covariates, with a factor as its codes.
    counts
        How many observations have an entry at each site.
    """

    x: Floats
    counts: Floats
    weights: sparse.csc_array

    @classmethod
    def of(
        cls,
        covariates: Sequence[Numeric | Factor | Entries],
        by: Numeric | Factor | Entries | None,
        table: Table,
        counts: Floats | None = None,
        rows: Bools | None = None,
    ) -> Sites:
        """Find the sites of the marked `rows`, which stand for `counts` observations each."""
        entries = max((e.count for e in (*covariates, by) if isinstance(e, Entries)), default=1)
        chosen = np.arange(len(table)) if rows is None else np.flatnonzero(rows)
        names = {name for each in (*covariates, by) if each for name in each.columns}
        long = table.unrolled(chosen, entries, names)
        x, owners = (
            covariate_values([each.single for each in covariates], long),
            chosen.repeat(entries),
        )
        weights = by.single.values(long) if isinstance(by, Numeric | Entries) else np.ones(len(x))
        places = np.arange(len(x))
        if entries > 1:  # Lags and wavelengths come again in every row.
            groups = pd.DataFrame(x).groupby([*range(x.shape[1])], sort=False, dropna=False)
            places = groups.ngroup().to_numpy()
            distinct = np.empty((places.max(initial=-1) + 1, x.shape[1]))
            distinct[places] = x
            x = distinct
        totals = np.bincount(places, None if counts is None else counts[owners], len(x))
        matrix = sparse.csc_array((weights, (owners, places)), (len(table), len(x)))
        return cls(x, totals.astype(float), matrix)

    def total(self, function: Callable[[Floats], Floats], x: Floats | None = None) -> Floats:
        """Add up, for each row, a function of the sites or of other coordinates `x` for them."""
        x = self.x if x is None else x
        sums = self.weights[:, :_STEP] @ function(x[:_STEP])
        for start in range(_STEP, len(x), _STEP):
            # Sites are in the order of their first rows, so a run of them may reach few rows.
            part = self.weights[:, start : start + _STEP]
            rows = slice(part.indices.min(initial=len(sums)), part.indices.max(initial=0) + 1)
            sums[rows] += part[rows] @ function(x[start : start + _STEP])
        return sums
