"""Posterior draws of a quantity over rows, with its operations and summaries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam.arguments import choice, read_finite
from bgam.arrays import Floats
from bgam.document import Document, Reported
from bgam.errors import BgamError, listing
from bgam.results.estimates import along, features
from bgam.results.estimates.layout import joined
from bgam.results.estimates.logarithms import LOGARITHMS
from bgam.results.estimates.operations import arithmetic, averages, contrasts
from bgam.results.estimates.quantity import CHUNK, chunks
from bgam.results.estimates.recipe import Recipe

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

MOST_DRAWN = 500_000_000  # Numbers in `Estimate.draws`: 4 GB.
MOST_HIDDEN = 0.01  # With a larger share of draws on an unknown side, a probability is NaN.
PREVIEW = 10
PREVIEWED_WHOLE = 1000  # Up to this many rows, the preview is cut from the whole table.


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Estimate]:
    def method(*operands: Any) -> Any:
        return arithmetic.combined(ufunc, None, *operands[:: -1 if reflected else 1])

    return method


class Estimate(Recipe, Reported):
    """Posterior draws of a quantity over rows.

    `Fit.predict`, `Fit.curve`, `Fit.term` and `Fit.simulate` make one. It is a recipe: draws are
    computed a chunk of rows at a time when a summary is asked for. Operations return another
    `Estimate`, and compose in any order that makes sense.

    ``+ - * / **`` and NumPy's ufuncs work draw by draw: with numbers, or with an estimate of the
    same fit on the same grid or on some of its columns.
    """

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __neg__, __pos__, __abs__ = map(_operator, (np.negative, np.positive, np.absolute))
    __pandas_priority__ = 5000  # So a Series on the left leaves the work to an estimate.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            raise BgamError(
                f"{ufunc.__name__} works on an estimate only number by number, without options. "
                "To combine its rows, use average(), area(), maximum() or minimum()."
            )
        return arithmetic.combined(ufunc, None, *operands)

    def __array_function__(self, function: Any, *_: Any) -> Any:
        raise BgamError(
            f"{function.__name__}() takes arrays, and an estimate takes only ufuncs such as "
            "np.exp. Use its average(), maximum() or transform(), or work on its draws."
        )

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
            By default the first level. It has no rows in the result. For the curve's own covariate
            it may be any value, on the grid or not.
        pairs
            Compare each level with each earlier one, which a column ``reference`` names.
        """
        return contrasts.contrast(self, "difference", factor, reference, pairs)

    def ratio(self, factor: str, reference: Any = None, pairs: bool = False) -> Estimate:
        """Divide each level by a reference level. The arguments are as for `difference`.

        On a link scale, whose zero is arbitrary, it is refused.
        """
        response = self._spec.design.outcome.variable.expression
        self._meaning.check_ratio(logged=response.function in LOGARITHMS)
        return contrasts.contrast(self, "ratio", factor, reference, pairs)

    def odds_ratio(self, factor: str, reference: Any = None, pairs: bool = False) -> Estimate:
        """Divide each level's odds by a reference level's. The arguments are as for `difference`.

        It starts from probabilities, so it is the marginal odds ratio if those were averaged.
        """
        contrasts.check_probabilities(self)
        return contrasts.contrast(self, "odds", factor, reference, pairs)

    def transform(self, function: Callable[[Floats], Any], label: str | None = None) -> Estimate:
        """Apply any elementwise function to the draws.

        Parameters
        ----------
        function
            Takes an array to one of the same shape, as ``lambda x: 100 * np.expm1(x)`` does.
        label
            What to call the result.
        """
        return arithmetic.transformed(self, function, label)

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
            f"{name} of {self._meaning.operand}",
            f"Derivative of order {order} along {wrt}{unit}.",
            qualifiers=(f"along {wrt}{unit}", *self._meaning.qualifiers),
            neutral=0.0,
        )
        step = methodcaller("derivative", order, wrt)
        return self._derive(self._quantity.derivative((wrt,) * order), layout, meaning, step)

    def cumulative(self) -> Estimate:
        """Integrate each curve from its start to each of its points; dates count in days.

        A term's curve over the lags of a matrix covariate is summed instead, from the first lag.
        """
        return along.cumulative(self)

    def average(
        self,
        over: str | Sequence[str] | None = None,
        *,
        by: str | Sequence[str] | None = None,
        weights: Any = None,
        window: Sequence[Any] | None = None,
    ) -> Estimate:
        """Take the mean over some columns, or by default over all rows of each centile or category.

        Along a covariate whose default grid is uneven, it is the area over the length. So it is
        too where some group lacks data, over the stretch that all have.

        Parameters
        ----------
        over
            Columns of the grid or of ``newdata``. The grid's other columns stay.
        by
            In place of `over`, the columns that stay.
        weights
            A column's name, a number for each row, or for one column in `over` a mapping from its
            levels. By default rows count equally, but without `over` a prediction's rows count by
            the model's weights and trials, if ``newdata`` has those.
        window
            ``(start, end)`` along the covariate that is averaged over.
        """
        return averages.average(self, over, by, weights, window)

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

    def maximum(self) -> Estimate:
        """Find each curve's highest value, the ends included."""
        find = partial(features.extreme, sign=1, height=True, ends=True)
        return along.feature(self, "maximum", find, height=True)

    def minimum(self) -> Estimate:
        """Find each curve's lowest value, the ends included."""
        find = partial(features.extreme, sign=-1, height=True, ends=True)
        return along.feature(self, "minimum", find, height=True)

    def crossing(
        self, level: float | None = None, *, share: float | None = None, direction: str = "either"
    ) -> Estimate:
        """Find where each curve first passes a level.

        `to_frame` gives the share of draws that never pass it as ``absent``. Along the time
        to an event those count as later than the rest, and a limit that falls among them is NaN.

        Parameters
        ----------
        level
            By default no effect: 0, or 1 for a ratio.
        share
            In place of `level`, this share of the way from each draw's own `minimum` to its
            `maximum`. 0.5 gives an ED50.
        direction
            ``"up"``, ``"down"`` or ``"either"``.
        """
        choice("direction", direction, ("either", "up", "down"))
        curve = self
        if share is None:
            level = self._meaning.threshold(None) if level is None else read_finite("level", level)
            what = f"{level:g}"
        elif level is None and 0 < read_finite("share", share) < 1:
            gap = self - ((1 - share) * self.minimum() + share * self.maximum())
            curve, level = replace(gap, _meaning=self._meaning), 0.0
            what = f"{100 * share:g}% of the range"
        else:
            raise BgamError(
                "crossing() takes a level, or else a share between 0 and 1, such as 0.5."
            )
        find = partial(features.first_crossing, level=level, direction=direction)
        way = "" if direction == "either" else f"{direction}ward "
        return along.feature(curve, f"first {way}crossing of {what}", find, height=False)

    def area(self, window: Sequence[Any] | None = None) -> Estimate:
        """Integrate each curve over its covariate, or over ``window=(start, end)`` within it.

        The area is signed, and dates count in days. By default it is taken over the stretch where
        all the curves have data. A term's curve over the lags of a matrix covariate is summed.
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
        """Find where the band excludes a threshold.

        By default that is no effect: 0, or 1 for a ratio or for ``np.exp`` of a difference.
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
                if self._meaning.censored:
                    hidden, end = np.isnan(values), self._meaning.beyond
                    if end is not None and low <= end and high == np.inf:
                        inside |= hidden
                    elif end is None or high > end:
                        missing = hidden.mean(axis=1) > MOST_HIDDEN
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
        too_far: float | str | None = "auto",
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
            The column that splits the panels. By default the second ``by`` column, if any, and in
            a new figure the first too, if three or more curves' ``"auto"`` bands would overlap.
        data, rug
            Show the observations, in bins for shares and rates; mark the covariate's values.
        regions, threshold
            Shade where the outer band excludes the threshold: by default 0, or 1 for a ratio.
        samples
            How many draws of each curve to show.
        too_far
            Leave a surface blank further than this from the data, with both ranges counted as 1.
            By default 0.1, or more where the data are sparse.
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
        _, robust, fitted = whole._pointwise(0.95)
        if not (fitted or self._is_sampled):
            centre = whole._centre(0.95)
            notes.append(
                f"The fitted value is in a tail of the draws: 'estimate' is their {centre}."
            )
        if robust:
            centre = "'estimate' is the median and " * self._is_sampled
            notes.append(f"Its tails are heavy, so {centre}'sd' is half the central 68% range.")
        method = self._draws.posterior.method
        size = f"{len(self):,} row{'s' * (len(self) != 1)}, {self._draws.size:,} draws ({method})."
        heading = "95% pointwise intervals" + (f", {PREVIEW} of the rows" * (len(self) > PREVIEW))
        sections = [("", [*notes, size]), (heading, table.reset_index(drop=True))]
        return Document(f"Estimate of {self.label}", sections)
