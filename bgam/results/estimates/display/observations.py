"""The observations that go with the curves of a plot."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.design.data.column import printed, read_labels
from bgam.errors import BgamError
from bgam.frequencies import bins_of
from bgam.plots.estimate import MOST_NAMED, Points
from bgam.results.estimates.display.plan import Plan
from bgam.results.estimates.layout import free_name
from bgam.results.estimates.logarithms import log_shift

# A bin aims at this many trials, or this many events of a rate.
TRIALS, EVENTS = 30, 10
MOST_BINS = 13
MOST_SIZED = 200  # More weighted observations than this are drawn as plain dots.


class Observations:
    """The model's rows, matched to the groups of an estimate."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.spec, self.design = plan, plan.spec, plan.design

    def check(self) -> None:
        """Refuse to show responses that cannot be set beside the estimate."""
        plan = self.plan
        if plan.estimate._draws.posterior.is_pooled:
            raise BgamError(
                "data=True would show imputed values as observations, as this fit is pooled."
            )
        if not plan.meaning.has_observations:
            raise BgamError(
                f"The observations are not on the scale of the {plan.meaning.label}, so data=True "
                "cannot show them. Use rug=True to show where they lie."
            )
        is_centile = free_name("q", self.design.columns) in plan.grid
        if is_centile and self.spec.family.discrete and self._offset is not None:
            raise BgamError(
                "These centiles are for one exposure, and counts over other exposures have another "
                "spread, so data=True cannot show them. Use others='average', or check residuals()."
            )

    @cached_property
    def labels(self) -> dict[str, np.ndarray]:
        """The observations' labels in each factor of the grid, and each factor that is held."""
        labels, layout = {}, self.plan.layout
        asked = (self.plan.options.x, self.plan.options.facet)
        held = set(layout.held).intersection(self.design.table.labels)
        for name in {*layout.grid.columns, *held} - set(layout.numeric):
            if name in self.design.columns:
                column = self.design.data[name]
            elif name in asked and self._own is not None:
                column = layout.grid[name].iloc[self._own]
            else:
                continue
            codes, names = read_labels(name, column)[0]
            labels[name] = np.array(names, dtype=object)[codes]
        for name in set(layout.by).intersection(layout.numeric, self.design.table.numbers):
            # A number with few values, such as 0 and 1, groups the observations as a factor does.
            values, own = np.unique(self.design.table.numbers[name], return_inverse=True)
            if len(values) <= MOST_NAMED and np.isin(layout.numbers(name), values).all():
                grid = dict(zip(layout.numbers(name), map(printed, layout.grid[name]), strict=True))
                labels[name] = np.array([grid.get(value) for value in values], dtype=object)[own]
        return labels

    @cached_property
    def _own(self) -> Ints | None:
        """Each observation's row, if these are predictions for the frame that was fitted."""
        grid, data = self.plan.grid, self.design.data
        if not (self.plan.layout.given and grid.index.is_unique):
            return None
        rows, shared = (
            grid.index.get_indexer(data.index),
            list(grid.columns.intersection(data.columns)),
        )
        same = (rows >= 0).all() and (
            grid[shared].to_numpy()[rows] == data[shared].to_numpy()
        ).all()
        return rows if same else None

    def of(self, row: int, names: Sequence[str]) -> Ints:
        """Find the observations in the same groups as a row of the grid."""
        values = {name: self.plan.cells[name][row] for name in names} | dict(self.plan.layout.held)
        wanted = {name: printed(value) for name, value in values.items() if name in self.labels}
        each = (self._rows[name].get(label, np.arange(0)) for name, label in wanted.items())
        rows = min(each, key=len) if wanted else np.arange(len(self.design.data))
        for name, label in wanted.items():
            rows = rows[self.labels[name][rows] == label]
        return rows

    @cached_property
    def _rows(self) -> dict[str, Any]:
        """The observations that have each of the `labels`."""
        return {name: pd.Series(own).groupby(own).indices for name, own in self.labels.items()}

    def along(self, name: str, rows: Ints) -> Floats:
        """Return a covariate in some observations."""
        if name in self.design.table.numbers:
            return self.design.table.numbers[name][rows]
        if self._own is None:
            raise BgamError(f"The model does not use {name!r}, so its observations do not have it.")
        return self.plan.layout.numbers(name)[self._own[rows]]

    @cached_property
    def _offset(self) -> Floats | None:
        """By how much each observation's offsets exceed the estimate's, which it must shed."""
        design, held = self.design, self.plan.layout.held
        excess = np.zeros(len(design.data))
        for offset in design.offsets["mu"]:
            if offset in self.plan.meaning.without:
                excess += offset.values(design.table)
            elif own := {c: held[c] for c in offset.columns if c in held}:
                table = design.encode(design.data.assign(**own), offset.columns)
                excess += offset.values(design.table) - offset.values(table)
        return excess if excess.any() and not self.spec.family.scores else None

    @cached_property
    def _responses(self) -> Floats:
        y, link = self.spec.response.y, self.spec.family.link
        with np.errstate(all="ignore"):
            return (
                y if self._offset is None else np.asarray(link.inverse(link.link(y) - self._offset))
            )

    @cached_property
    def _shares(self) -> Floats | None:
        """Each row's trials or exposure, if single rows say little and are averaged in bins."""
        if self.spec.family.has_trials:
            return self.spec.counts
        if self.spec.family.is_rate and self.spec.family.discrete and self._offset is not None:
            return self.spec.copies * np.exp(self._offset)
        return None

    def points(self, rows: Ints, x: Floats, name: str | None = None) -> Points:
        """Return some observations at `x`, the values of the covariate `name` or else places."""
        points, through = self._points(rows, x, name), self.plan.meaning.through
        if through is None or not len(rows):
            return points
        with np.errstate(all="ignore"):
            y = through(points.y[:, None].copy())[:, 0]
        kept = np.isfinite(y)
        status = None if points.status is None else points.status[kept]
        rises = np.diff(y[kept][np.argsort(points.y[kept])]) >= 0
        if status is not None and status.any() and not rises.all():
            raise BgamError(
                f"The {self.plan.meaning.label} does not rise with the response, so data=True "
                "cannot mark its censored values. Use rug=True."
            )
        sizes = None if points.sizes is None else points.sizes[kept]
        return replace(points, x=points.x[kept], y=y[kept], status=status, sizes=sizes)

    def _points(self, rows: Ints, x: Floats, name: str | None) -> Points:
        y, status = self._responses[rows], self.spec.response.status
        if self._shares is None or not len(rows):
            weights = self.spec.response.weights
            few = len(rows) and len(weights) <= MOST_SIZED
            if name and few and status is None and np.ptp(weights):
                return Points(x, y, sizes=weights[rows], label="observed, by weight")
            return Points(x, y, None if status is None else status[rows])
        shares, trials = self._shares[rows], self.spec.family.has_trials
        amounts = shares / TRIALS if trials else shares * y / EVENTS
        count = int(np.clip(amounts.sum(), 3, MOST_BINS)) if name else len(x)
        bins = bins_of(x, shares, count)
        if name and len(bins) < len(np.unique(x)):
            # Ties can leave a bin with next to nothing.
            least = shares.sum() / len(bins) / 4
            for j in range(len(bins) - 1, 0, -1):
                if any(shares[own].sum() < least for own in bins[j - (j == 1) : j + 1]):
                    bins[j - 1 : j + 1] = [np.r_[bins[j - 1], bins[j]]]
        shift = log_shift(self.design, name, x) if name else None
        u = x if shift is None else np.log(x + shift)
        u, y = (np.array([np.average(v[b], weights=shares[b]) for b in bins]) for v in (u, y))
        sizes = np.array([shares[own].sum() for own in bins])
        what = f"observed {'share' if trials else 'rate'}"
        what += ", in bins" * (len(bins) < len(np.unique(x)))
        return Points(u if shift is None else np.exp(u) - shift, y, sizes=sizes, label=what)
