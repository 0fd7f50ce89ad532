"""Posterior draws of a quantity over rows, with its operations and summaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam.arguments import choice, names_in, read_finite
from bgam.arrays import Floats
from bgam.document import Document, Reported
from bgam.errors import BgamError, listing
from bgam.results.estimates import along, features
from bgam.results.estimates.layout import joined, shown
from bgam.results.estimates.quantity import CHUNK, Quantity, Ratio, Shifted, WeightedSum, chunks
from bgam.results.estimates.recipe import Recipe

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

MOST_DRAWN = 500_000_000  # Numbers in `Estimate.draws`: 4 GB.
PREVIEW = 10
PREVIEWED_WHOLE = 1000  # Up to this many rows, the preview is cut from the whole table.


class Estimate(Recipe, Reported):
    """Posterior draws of a quantity over rows.

    `Fit.predict`, `Fit.curve`, `Fit.term` and `Fit.simulate` make one. It is a recipe: draws are
    computed a chunk of rows at a time when a summary is asked for. Operations return another
    `Estimate`, and compose in any order that makes sense.
    """

    @property
    def grid(self) -> pd.DataFrame:
        """The covariates of each row."""
        return self._layout.grid.copy()

    @property
    def label(self) -> str:
        """A short name for the quantity."""
        qualifiers = "; ".join(self._meaning.qualifiers)
        return self._meaning.label + (f" ({qualifiers})" if qualifiers else "")

    @cached_property
    def draws(self) -> xr.DataArray:
        """All the draws, with dimensions ``chain, draw, row``; the rows are those of `grid`."""
        import xarray as xr

        if len(self) * self._draws.size > MOST_DRAWN:
            raise BgamError(
                f"{self._draws.size:,} draws of {len(self):,} rows would take "
                f"{8e-9 * len(self) * self._draws.size:.0f} GB. Ask for fewer rows at a time, or "
                "use to_frame(), which summarises any number."
            )
        values = self._quantity.collect(np.arange(len(self)), self._draws)
        whole = self._draws.size == self._draws.posterior.size
        chains = self._draws.posterior.chains if whole else 1
        values = values.T.reshape(chains, self._draws.size // chains, len(self))
        dims = ("chain", "draw", "row")
        coords: dict[str, Any] = dict(zip(dims, map(np.arange, values.shape), strict=True))
        if self._layout.given and not isinstance(self._layout.grid.index, pd.MultiIndex):
            coords["row"] = self._layout.grid.index.to_numpy()
        for name, column in joined(self._layout.grid, dict.fromkeys(dims, 0)).items():
            coords.setdefault(str(name), ("row", column.to_numpy()))
        return xr.DataArray(values, coords, dims, attrs={"long_name": self.label})

    # Operations

    def difference(self, factor: str, reference: Any = None, pairs: bool = False) -> Estimate:
        """Subtract a reference level from each other level, group means included.

        Parameters
        ----------
        factor
            A column of the grid. The result has it too, holding the level compared.
        reference
            By default the first level. It has no rows in the result.
        pairs
            Compare each level with each earlier one, which a column ``reference`` names.
        """
        return self._contrast(False, factor, reference, pairs)

    def ratio(self, factor: str, reference: Any = None, pairs: bool = False) -> Estimate:
        """Divide each level by a reference level. The arguments are as for `difference`.

        On a link scale, whose zero is arbitrary, it is refused.
        """
        self._meaning.check_ratio()
        return self._contrast(True, factor, reference, pairs)

    def _contrast(
        self, divide: bool, factor: str, reference: Any, pairs: bool, itself: bool = False
    ) -> Estimate:
        source = self._sources.get(factor) if isinstance(factor, str) else None
        if source and self._source and reference is not None and not (itself or pairs):
            # Any value of the covariate can be the reference, on the grid or not.
            column, own = self._layout.columns[factor], self._layout.numbers(factor)
            place = column.encode(reference)
            if source.axis.low < place[0] < source.axis.high and not np.isin(place, own).any():
                wider = replace(source.at(np.union1d(own, place)), _sources=self._sources)
                return wider._contrast(divide, factor, column.decode(place)[0], pairs)
        top, bottom, layout, base = self._layout.contrast(factor, reference, pairs, itself)
        quantity: Quantity = Ratio(self._quantity, top, bottom)
        if not divide:
            targets, signs = np.tile(np.arange(len(top)), 2), np.repeat([1.0, -1.0], len(top))
            quantity = WeightedSum.of(self._quantity, targets, np.r_[top, bottom], signs)
        if period := self._meaning.period:
            turns = np.rint(self._places(quantity, len(top)) / period)
            quantity = Shifted(quantity, -period * turns)
        kind, sign = ("ratio of", "/") if divide else ("difference in", "-")
        levels = layout.grid[factor].unique()
        level = shown(levels[0]) if len(levels) == 1 else factor
        what = f"{factor} {sign} reference" if pairs else f"{level} {sign} {shown(base)}"
        meaning = self._meaning.then(
            f"{kind} {self._meaning.label}",
            f"Compared across {factor}: {what}.",
            qualifiers=(what, *self._meaning.qualifiers),
            neutral=float(divide),
        )
        step = partial(methodcaller, "_contrast", divide, factor, None if pairs else base, pairs)
        result = self._derive(quantity, layout, meaning, step())
        sources = {name: own for name, own in result._sources.items() if name != factor}
        if source and not pairs:
            sources[factor] = source.then(step(True), *layout.columns[factor].encode(base))
        return replace(result, _sources=sources)

    def _places(self, quantity: Quantity, count: int) -> Floats:
        """Return a quantity's `count` rows at the fitted values, with 0 where it has none."""
        return np.nan_to_num(quantity.collect(np.arange(count), self._draws.point)[:, 0])

    def derivative(self, order: int = 1, wrt: str | None = None) -> Estimate:
        """Differentiate exactly, from the basis, with the chain rule on the response scale.

        Parameters
        ----------
        order
            1 for the slope, 2 for the curvature, or 3.
        wrt
            The covariate, where the curve does not settle it. Dates count in days.
        """
        if isinstance(order, bool) or not isinstance(order, Integral) or not 1 <= order <= 3:
            raise BgamError(f"The order of a derivative is 1, 2 or 3; got {order!r}.")
        layout = self._layout
        numeric = [name for name in layout.numeric if name not in layout.stepped]
        running = [c for c in (layout.grid if layout.given else layout.x) if c in numeric]
        if not numeric or (wrt is None and not running):
            raise BgamError(
                f"The {self._meaning.label} does not run along a numeric covariate, so it has no "
                "derivative. Differentiate a curve before averaging or comparing along it."
            )
        if wrt is None and len(running) > 1:
            raise BgamError(f"Say along which of {listing(running)} to differentiate, with wrt=.")
        wrt = running[0] if wrt is None else wrt
        choice("numeric covariate for wrt", wrt, numeric)
        name = ("slope", "second derivative", "third derivative")[order - 1]
        unit = "" if layout.columns[wrt].kind == "numeric" else ", in days"
        meaning = self._meaning.then(
            f"{name} of {self._meaning.label}",
            f"Derivative of order {order} along {wrt}{unit}.",
            qualifiers=(f"along {wrt}{unit}", *self._meaning.qualifiers),
            neutral=0.0,
        )
        step = methodcaller("derivative", order, wrt)
        return self._derive(self._quantity.derivative((wrt,) * order), layout, meaning, step)

    def average(self, over: str | Sequence[str]) -> Estimate:
        """Take the mean over one or more columns of the grid, each row counting equally.

        Along a covariate whose default grid is uneven, it is the area over the length. So it is
        too where some group lacks data, over the stretch that all have.
        """
        names = [self._layout.require(name) for name in names_in(over, "over")]
        if not names or not len(self):
            raise BgamError("There is nothing to average over. Name a column of a grid with rows.")
        runs, curve = [name for name in names if name in self._layout.x], self
        spread = [c for c in runs if c in curve._layout.uneven or curve._layout.covered is not None]
        rows, whose = np.arange(len(self)), "the grid's"
        if spread:
            curve, whose = self._resolved, "the stretch with data of"
            rows = curve._layout.shared_rows("Choose the points with at=.")
        chosen, quantity, weights = curve._layout.select(rows), curve._quantity, np.ones(len(rows))
        for name in spread:
            x, places = np.unique(chosen.numbers(name), return_inverse=True)
            weights *= features.trapezoid_weights(x, x[0], x[-1])[places] if len(x) > 1 else 1.0
        codes, layout = chosen.collapse(names)
        if period := self._meaning.period:
            # Each place is taken on the side of the cycle where the others are.
            turns = np.exp(2j * np.pi * (own := self._places(quantity, len(curve))) / period)
            middle = np.angle(np.bincount(codes, turns.real) + 1j * np.bincount(codes, turns.imag))
            first = self._meaning.axis.low if self._meaning.axis else own.min()
            nearest = first + (middle * period / (2 * np.pi) - first) % period
            quantity = Shifted(quantity, period * np.rint((nearest[codes] - own) / period))
        quantity = WeightedSum.of(
            quantity, codes, rows, weights / np.bincount(codes, weights)[codes]
        )
        meaning = self._meaning.then(
            self._meaning.label,
            f"Averaged over {whose} {', '.join(names)}.",
            qualifiers=(*self._meaning.qualifiers, f"averaged over {', '.join(names)}"),
            observable=self._meaning.observable,
            link=self._meaning.link,
            unit=self._meaning.unit,
            period=self._meaning.period,
        )
        return self._derive(quantity, layout, meaning, methodcaller("average", names))

    # Features

    def peak(self, *, height: bool = False) -> Estimate:
        """Find where each curve is highest or, with `height`, how high it is there.

        A draw that is highest at an end of the curve has no peak. `to_frame` summarises the other
        draws, and gives the share without one as ``absent``.
        """
        return along.feature(self, "peak", partial(features.extreme, sign=1, height=height), height)

    def trough(self, *, height: bool = False) -> Estimate:
        """Find where each curve is lowest, or how low; as `peak`."""
        return along.feature(
            self, "trough", partial(features.extreme, sign=-1, height=height), height
        )

    def crossing(self, level: float | None = None, *, direction: str = "either") -> Estimate:
        """Find where each curve first passes `level`, going ``"up"``, ``"down"`` or either way.

        The default level is 0, or 1 for a ratio. `to_frame` gives the share of draws that never
        pass it as ``absent``.
        """
        choice("direction", direction, ("either", "up", "down"))
        level = self._meaning.threshold(None) if level is None else read_finite("level", level)
        find = partial(features.first_crossing, level=level, direction=direction)
        way = "" if direction == "either" else f"{direction}ward "
        return along.feature(self, f"first {way}crossing of {level:g}", find, height=False)

    def area(self, window: Sequence[Any] | None = None) -> Estimate:
        """Integrate each curve over its covariate, or over ``window=(start, end)`` within it.

        The area is signed, and dates count in days. By default it is taken over the stretch where
        all the curves have data.
        """
        return along.area(self, window)

    # Summaries

    def to_frame(self, prob: float = 0.95, band: str = "pointwise") -> pd.DataFrame:
        """Summarise as the grid's columns, then ``estimate, sd, lower, upper``.

        Parameters
        ----------
        prob
            The posterior probability that the band holds.
        band
            ``"pointwise"`` for equal-tailed intervals, or ``"simultaneous"`` for a band that
            holds `prob` of the draws of each whole curve.

        Returns
        -------
        DataFrame
            Its ``attrs["estimate"]`` says what that column holds: the draws' ``"mean"``, their
            ``"median"`` where they have no mean, or empirical Bayes' ``"fitted value"``.
        """
        estimate, sd, lower, upper = self._summary(prob, band)
        if (unit := self._meaning.unit) is not None:
            estimate, lower, upper = map(unit.decode, (estimate, lower, upper))
        outputs = {"estimate": estimate, "sd": sd, "lower": lower, "upper": upper}
        if self._meaning.optional:
            values = self._quantity.collect(np.arange(len(self)), self._draws)
            outputs["absent"] = np.isnan(values).mean(axis=1)
        table = joined(self._layout.grid, outputs)
        table.attrs["estimate"] = self._centre(prob)
        return table

    def regions(
        self, threshold: float | None = None, prob: float = 0.95, band: str = "simultaneous"
    ) -> pd.DataFrame:
        """Find where the band excludes a threshold: by default 0, or 1 for a ratio.

        Nothing is claimed where a group has no data, unless ``at`` chose the curve's points.

        Returns
        -------
        DataFrame
            The ``by`` columns, then ``start``, ``end`` and ``sign``: 1 above the threshold and -1
            below. ``borderline`` marks a region that another seed could remove, split or move.
        """
        found = along.regions(self, self._meaning.threshold(threshold), prob, band)
        column = self._layout.columns[self._layout.x[0]]
        grid = self._layout.per_curve().grid
        grid = grid.take(np.repeat(np.arange(len(found)), list(map(len, found))))
        start, end, sign, borderline = np.concatenate(found).T
        ends = {"start": column.decode(start), "end": column.decode(end)}
        marks = {"sign": sign.astype(np.int64), "borderline": borderline.astype(bool)}
        return joined(grid.reset_index(drop=True), ends | marks)

    def probability(
        self,
        above: float | None = None,
        below: float | None = None,
        *,
        window: Sequence[Any] | None = None,
    ) -> pd.DataFrame:
        """Give the posterior probability of lying above a value, below one, or between two.

        Parameters
        ----------
        window
            ``(start, end)`` along the curve. The condition must then hold throughout it,
            and the result has one row for each curve.

        Returns
        -------
        DataFrame
            The grid's columns, or the ``by`` columns for a window, then ``probability``.
        """
        if above is None and below is None:
            raise BgamError("probability() needs above=, below= or both, such as above=0.")
        unit = self._meaning.unit
        low, high = (
            default
            if value is None
            else read_finite(name, unit.encode(value)[0] if unit else value)
            for name, value, default in (("above", above, -np.inf), ("below", below, np.inf))
        )
        if low >= high:
            raise BgamError(f"Nothing lies above {above} and below {below}. Swap them.")
        quantity, draws, size = self._quantity, self._draws, CHUNK // self._draws.size
        if window is None:
            shares = np.empty(len(self))
            for rows in chunks(np.arange(len(self)), size):
                values = quantity.values(rows, draws)
                missing = np.isnan(values).all(axis=1) & (not self._meaning.optional)
                inside = (values > low) & (values < high)
                shares[rows] = np.where(missing, np.nan, inside.mean(axis=1))
            return joined(self._layout.grid, {"probability": shares})
        shares = along.throughout(self, window, low, high)
        return joined(self._layout.per_curve().grid, {"probability": shares})

    # Display

    def plot(
        self,
        ax: Axes | Sequence[Axes] | None = None,
        *,
        prob: float = 0.95,
        band: str | None = "auto",
        x: str | None = None,
        facet: str | None = None,
        data: bool = False,
        rug: bool = False,
        regions: bool = False,
        threshold: float | None = None,
        samples: int = 0,
        too_far: float | None = 0.1,
        legend: bool | str = True,
    ) -> Any:
        """Draw lines and bands, point-ranges for a factor, or a surface.

        Parameters
        ----------
        ax
            Where to draw; one for each panel if there are several. By default a new figure.
        band
            ``"both"``, ``"pointwise"``, ``"simultaneous"`` or None. ``"auto"`` shows both for a
            few curves, pointwise intervals for separate points, and none for many curves.
        x
            The column on the horizontal axis, for predictions at several covariates.
        facet
            The column that splits the panels. By default the second ``by`` column, if any.
        data, rug
            Show the observations; mark the observed values of the covariate.
        regions, threshold
            Shade where the outer band excludes the threshold: by default 0, or 1 for a ratio.
        samples
            How many draws of each curve to show.
        too_far
            Leave a surface blank further than this from the data, with both ranges counted as 1.
        legend
            ``"inside"``, ``"beside"`` or False. True puts it beside a new figure and inside `ax`.

        Returns
        -------
        Axes, or an array of them if there are several panels.
        """
        from bgam.results.estimates.display import Options, show

        options = Options(
            prob, band, x, facet, data, rug, regions, threshold, samples, too_far, legend
        )
        return show(self, ax, options)

    def _document(self) -> Document:
        rows = np.arange(min(len(self), PREVIEW))
        if len(self) > PREVIEW and not self._layout.given:
            rows = np.linspace(0, len(self) - 1, PREVIEW).round().astype(np.int64)
        whole = self if len(self) <= PREVIEWED_WHOLE else self._rows(rows)
        table = whole.to_frame().iloc[rows if whole is self else slice(None)]
        notes = list(self._meaning.notes)
        if whole._pointwise(0.95).robust:
            centre = "'estimate' is the median and " * self._is_sampled
            notes.append(f"Its tails are heavy, so {centre}'sd' is half the central 68% range.")
        method = self._draws.posterior.method
        size = f"{len(self):,} row{'s' * (len(self) != 1)}, {self._draws.size:,} draws ({method})."
        heading = "95% pointwise intervals" + (f", {PREVIEW} of the rows" * (len(self) > PREVIEW))
        sections = [("", [*notes, size]), (heading, table.reset_index(drop=True))]
        return Document(f"Estimate of {self.label}", sections)
