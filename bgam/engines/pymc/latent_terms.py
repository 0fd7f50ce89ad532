"""Terms evaluated at a PyMC variable, for a covariate that is measured with error or missing.

Each column of such a term is a function of the covariate, times a number for each row that stands
for its other covariates. The function is tabulated as a cubic spline, so every basis and every
expression of the formula serves, at the cost of one look-up for each row.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from scipy.interpolate import CubicSpline

from bgam.arrays import Floats, Ints
from bgam.design.design import Design
from bgam.design.terms.term import Term
from bgam.errors import BgamError, listing

type Tensors = Mapping[str, Any]

# Steps of the table: for each column of the widest term, but at least the second number.
STEPS, FEWEST = 8, 128
# The table may miss a column by this share of its largest value.
TOLERANCE = 2e-3


class LatentTerms:
    """The main predictor of a design, with tensors in the place of some columns."""

    def __init__(self, design: Design, latent: Tensors) -> None:
        self.design = design
        if shared := set(design.offset_columns()) & set(latent):
            raise BgamError(
                f"An offset reads {listing(shared)}, which is in latent=. Take it out of the "
                "formula, and add it to the predictor in PyMC."
            )
        self._tables: dict[Term, _Table] = {}
        for name, tensor in latent.items():
            terms = [term for term in design.terms if name in term.columns]
            steps = max(FEWEST, STEPS * max(term.width for term in terms))
            for term in terms:
                if term in self._tables:
                    raise _refusal(term, "reads two latent covariates")
                self._tables[term] = _Table(design, term, name, tensor, steps)

    def linear_predictor(self, beta: Any) -> Any:
        """Add up the offset and the terms."""
        design = self.design
        eta = pt.as_tensor(design.offset(design.table))
        for term, where, values in zip(design.terms, design.slices, design.training, strict=True):
            table = self._tables.get(term)
            own = design.levelled(term, beta[where])
            eta += table.effect(own) if table else design.effect(own, values)
        return eta


class _Table:
    """One term's columns along a latent covariate."""

    def __init__(self, design: Design, term: Term, name: str, x: Any, steps: int) -> None:
        self.x, table = x, design.table
        given = table.numbers[name]
        self.range = np.array([given.min(), given.max()])

        def values(rows: Ints, at: Floats) -> Floats:
            some = table.take(rows)
            return term.values(replace(some, numbers=some.numbers | {name: at}))

        # Each column is followed along the covariate in the row where it is largest.
        training = design.training[design.terms.index(term)]
        largest = np.abs(training).argmax(axis=0)
        peaks, columns = training[largest, np.arange(term.width)], np.arange(term.width)
        self.grid = _grid(given, steps, lambda at: values(np.zeros(len(at), np.int64), at))
        shapes, self.multipliers = np.empty((len(self.grid), term.width)), np.empty_like(training)
        everywhere = np.arange(len(table))
        for row in np.unique(largest):
            own = columns[largest == row]
            shapes[:, own] = values(np.full(len(self.grid), row), self.grid)[:, own]
            at_peak = values(everywhere, np.full(len(table), given[row]))[:, own]
            self.multipliers[:, own] = at_peak / np.where(peaks[own], peaks[own], np.inf)
        self.spline = CubicSpline(self.grid, shapes)
        between = np.random.default_rng(0).permutation((given + np.roll(given, 1)) / 2)
        misses = np.abs(self.spline(between) * self.multipliers - values(everywhere, between))
        if (misses > TOLERANCE * np.abs(peaks)).any():
            raise _refusal(term, f"is not a smooth function of {name} alone")

    def effect(self, coefficients: Any) -> Any:
        """Return the term at the tensor, given what `Design.levelled` returns."""
        ends, multipliers = self.spline(self.range), self.multipliers
        slopes = np.diff(ends, axis=0) / np.ptp(self.range)
        line = ends[0] + (self.grid[:, None] - self.range[0]) * slopes
        if np.allclose(line, self.spline(self.grid), rtol=1e-9, atol=1e-9 * np.abs(ends).max()):
            level, slope = (Design.effect(coefficients, multipliers * x) for x in (ends[0], slopes))
            return level + (self.x - self.range[0]) * slope
        cell = pt.searchsorted(self.grid[1:-1], disconnected_grad(self.x))
        within = (self.x >= self.grid[0]) & (self.x <= self.grid[-1])
        distance = pt.switch(within, self.x - pt.as_tensor(self.grid)[cell], np.nan)
        row, column = np.unravel_index(np.abs(multipliers).argmax(), multipliers.shape)
        shared, own = multipliers[:, column] / multipliers[row, column], multipliers[row]
        value: Any = 0.0
        if coefficients.ndim == 1 and np.allclose(multipliers, np.outer(shared, own)):
            # The columns add up to one curve, which is then all that a row looks up.
            for power in self.spline.c:
                value = value * distance + pt.dot(power * own, coefficients)[cell]
            return value * shared
        for power in self.spline.c:
            value = value * distance[:, None] + pt.as_tensor(power)[cell]
        return (value * multipliers * coefficients).sum(axis=1)


def _grid(x: Floats, steps: int, values: Callable[[Floats], Floats]) -> Floats:
    """Return points that are dense among the data, and reach as far as a term is defined."""
    low, high = x.min(), x.max()
    step = (high - low) / steps
    points = [np.linspace(low, high, steps), np.quantile(x, np.linspace(0, 1, steps // 2))]
    beyond = step * np.cumsum(np.r_[np.ones(steps // 4), 1.2 ** np.arange(1, 80)])

    def defined(at: float) -> bool:
        with np.errstate(all="ignore"), suppress(BgamError):
            return bool(np.isfinite(values(np.array([at]))).all())
        return False

    for end, side in ((low, -1), (high, 1)):
        inside, outside = end, end + side * beyond[-1]
        if not defined(outside):
            for _ in range(70):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if defined(middle) else (inside, middle)
            # A logarithm or a root is steepest next to where it ends.
            points.append(inside - side * 8 * step * 2.0 ** -np.arange(0, 24, 0.25))
        points.append(end + side * beyond[beyond < side * (outside - end) - step / 2])
    grid = np.unique(np.concatenate(points))
    # Two points that nearly coincide would only add rounding.
    gaps = np.diff(grid)
    return np.delete(grid, 1 + np.flatnonzero(gaps[:-1] < 1e-3 * gaps[1:]))


def _refusal(term: Term, reason: str) -> BgamError:
    return BgamError(
        f"{term.label} {reason}. With latent=, a covariate may be in linear terms and in smooths "
        "of one variable, with or without by=. Remove the term, or write it in PyMC."
    )
