"""Posterior draws of a quantity over rows, with its operations and summaries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam.arguments import choice, names_in, read_finite, read_prob
from bgam.arrays import Floats
from bgam.design.column import Column
from bgam.errors import BgamError, listing
from bgam.results import bands, features
from bgam.results.grid import shown
from bgam.results.layout import Layout, joined
from bgam.results.predictor import Draws
from bgam.results.quantity import CHUNK, Combination, Gather, Quantity, Ratio, chunks
from bgam.results.report import Document
from bgam.specification import Specification

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

BANDS = ("pointwise", "simultaneous")
MOST_DRAWN = 500_000_000  # Numbers in `Estimate.draws`: 4 GB.
PREVIEW = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Meaning:
    """What an estimate is, in words.

    Attributes
    ----------
    label, qualifiers
        A name for the quantity and short remarks on it, for an axis.
    notes
        The full account.
    neutral
        The value that means no effect, if there is one.
    observable
        Whether the quantity is on the scale of the observed response.
    without_offset
        Whether the model's offset is zero here, so that observations must shed theirs.
    optional
        Whether a draw may lack it.
    unit
        For a location, the column that it is a value of.
    """

    label: str
    qualifiers: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    neutral: float | None = None
    observable: bool = False
    without_offset: bool = False
    optional: bool = False
    unit: Column | None = None

    def then(self, label: str, note: str, **changes: Any) -> Meaning:
        """Describe the result of one more operation."""
        changes = {"observable": False, "unit": None} | changes
        return replace(self, label=label, notes=(*self.notes, note), **changes)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """Posterior draws of a quantity over rows.

    `Fit.predict`, `Fit.curve`, `Fit.term` and `Fit.simulate` make one. It is a recipe: draws are
    computed a chunk of rows at a time when a summary is asked for. Operations return another
    `Estimate`, and compose in any order that makes sense.
    """

    _spec: Specification
    _draws: Draws
    _quantity: Quantity
    _layout: Layout
    _meaning: Meaning
    _summaries: dict[tuple[float, str], Floats] = field(default_factory=dict, init=False)

    def _derive(self, quantity: Quantity, layout: Layout, meaning: Meaning) -> Estimate:
        return Estimate(self._spec, self._draws, quantity, layout, meaning)

    def __len__(self) -> int:
        return self._quantity.size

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
        top, bottom, layout, base = self._layout.contrast(factor, reference, pairs)
        targets, signs = np.tile(np.arange(len(top)), 2), np.repeat([1.0, -1.0], len(top))
        quantity = Combination.of(self._quantity, targets, np.concatenate([top, bottom]), signs)
        meaning = self._compared("difference in", "\N{MINUS SIGN}", layout, factor, base, pairs)
        return self._derive(quantity, layout, replace(meaning, neutral=0.0))

    def ratio(self, factor: str, reference: Any = None, pairs: bool = False) -> Estimate:
        """Divide each level by a reference level. The arguments are as for `difference`."""
        top, bottom, layout, base = self._layout.contrast(factor, reference, pairs)
        meaning = self._compared("ratio of", "/", layout, factor, base, pairs)
        quantity = Ratio(self._quantity, top, bottom)
        return self._derive(quantity, layout, replace(meaning, neutral=1.0))

    def _compared(
        self, kind: str, sign: str, layout: Layout, factor: str, base: Any, pairs: bool
    ) -> Meaning:
        levels = layout.grid[factor].unique()
        level = shown(levels[0]) if len(levels) == 1 else factor
        what = f"{factor} {sign} reference" if pairs else f"{level} {sign} {shown(base)}"
        return self._meaning.then(
            f"{kind} {self._meaning.label}",
            f"Compared across {factor}: {what}.",
            qualifiers=(what, *self._meaning.qualifiers),
        )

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
        running = [c for c in (layout.grid if layout.given else layout.x) if c in layout.numeric]
        if not layout.numeric or (wrt is None and not running):
            raise BgamError(
                f"The {self._meaning.label} does not run along a numeric covariate, so it has no "
                "derivative. Differentiate a curve before averaging or comparing along it."
            )
        if wrt is None and len(running) > 1:
            raise BgamError(f"Say along which of {listing(running)} to differentiate, with wrt=.")
        wrt = running[0] if wrt is None else wrt
        choice("numeric covariate for wrt", wrt, layout.numeric)
        name = ("slope", "second derivative", "third derivative")[order - 1]
        unit = "" if layout.columns[wrt].kind == "numeric" else ", in days"
        meaning = self._meaning.then(
            f"{name} of {self._meaning.label}",
            f"Derivative of order {order} along {wrt}{unit}.",
            qualifiers=(f"along {wrt}{unit}", *self._meaning.qualifiers),
            neutral=0.0,
        )
        return self._derive(self._quantity.derivative((wrt,) * order), layout, meaning)

    def average(self, over: str | Sequence[str]) -> Estimate:
        """Take the mean over one or more columns of the grid, each row counting equally."""
        names = [self._layout.require(name) for name in names_in(over, "over")]
        if not names or not len(self):
            raise BgamError("There is nothing to average over. Name a column of a grid with rows.")
        codes, layout = self._layout.collapse(names)
        shares = 1 / np.bincount(codes)[codes]
        quantity = Combination.of(self._quantity, codes, np.arange(len(self)), shares)
        meaning = self._meaning.then(
            self._meaning.label,
            f"Averaged over the grid's {', '.join(names)}.",
            qualifiers=(*self._meaning.qualifiers, f"averaged over {', '.join(names)}"),
            observable=self._meaning.observable,
            unit=self._meaning.unit,
        )
        return self._derive(quantity, layout, meaning)

    # Features

    def peak(self, *, height: bool = False) -> Estimate:
        """Find where each curve is highest or, with `height`, how high it is there.

        A draw that is highest at an end of the grid has no peak. `to_frame` summarises the other
        draws, and gives the share without one as ``absent``.
        """
        return self._feature("peak", partial(features.extreme, sign=1, height=height), height)

    def trough(self, *, height: bool = False) -> Estimate:
        """Find where each curve is lowest, or how low; as `peak`."""
        return self._feature("trough", partial(features.extreme, sign=-1, height=height), height)

    def crossing(self, level: float = 0.0, *, direction: str = "either") -> Estimate:
        """Find where each curve first passes `level`, going ``"up"``, ``"down"`` or either way.

        `to_frame` gives the share of draws that never do as ``absent``.
        """
        choice("direction", direction, ("either", "up", "down"))
        find = partial(
            features.first_crossing, level=read_finite("level", level), direction=direction
        )
        way = "" if direction == "either" else f"{direction}ward "
        return self._feature(f"first {way}crossing of {level:g}", find, height=False)

    def _feature(
        self, name: str, find: Callable[[Floats, Floats], Floats], height: bool
    ) -> Estimate:
        column, x, curves = self._layout.lines(f"Finding a {name}")
        label = self._meaning.label
        meaning = self._meaning.then(
            f"{label} at its {name}" if height else f"{column.name} of the {name} in {label}",
            f"The {name} of each draw along {column.name}; 'absent' is the share with none.",
            optional=True,
            unit=None if height else column,
            neutral=self._meaning.neutral if height else None,
        )
        quantity = features.Feature(self._quantity, x, curves, find)
        return self._derive(quantity, self._layout.per_curve(), meaning)

    def area(self, window: Sequence[Any] | None = None) -> Estimate:
        """Integrate each curve over its grid, or over ``window=(start, end)`` within it.

        The area is signed, by the trapezoid rule. Dates count in days.
        """
        column, x, curves = self._layout.lines("An area")
        start, end = _window(column, x, window)
        weights = np.concatenate([features.trapezoid_weights(x[c], start, end) for c in curves])
        targets = np.repeat(np.arange(len(curves)), [len(rows) for rows in curves])
        quantity = Combination.of(self._quantity, targets, np.concatenate(curves), weights)
        span = f"{column.name} from {shown(column.decode(start))} to {shown(column.decode(end))}"
        meaning = self._meaning.then(
            f"area under {self._meaning.label}",
            f"Integrated over {span}.",
            neutral=0.0 if self._meaning.neutral == 0 else None,
        )
        return self._derive(quantity, self._layout.per_curve(), meaning)

    # Summaries

    def _summary(self, prob: float, band: str) -> Floats:
        choice("band", band, BANDS)
        read_prob(prob)
        if (prob, band) not in self._summaries:
            self._summaries[prob, band] = (
                bands.pointwise(self._quantity, self._draws, prob)
                if band == "pointwise"
                else bands.simultaneous(self._quantity, self._draws, prob, self._layout.curves)
            )
        return self._summaries[prob, band]

    def to_frame(self, prob: float = 0.95, band: str = "pointwise") -> pd.DataFrame:
        """Summarise as the grid's columns, then ``estimate, sd, lower, upper``.

        Parameters
        ----------
        prob
            The posterior probability that the band holds.
        band
            ``"pointwise"`` for equal-tailed intervals, or ``"simultaneous"`` for a band that
            holds `prob` of the draws of each whole curve.
        """
        estimate, sd, lower, upper = self._summary(prob, band)
        if (unit := self._meaning.unit) is not None:
            estimate, lower, upper = map(unit.decode, (estimate, lower, upper))
        outputs = {"estimate": estimate, "sd": sd, "lower": lower, "upper": upper}
        if self._meaning.optional:
            values = self._quantity.collect(np.arange(len(self)), self._draws)
            outputs["absent"] = np.isnan(values).mean(axis=1)
        return joined(self._layout.grid, outputs)

    def regions(
        self, threshold: float = 0, prob: float = 0.95, band: str = "simultaneous"
    ) -> pd.DataFrame:
        """Find where the band excludes a threshold.

        Returns
        -------
        DataFrame
            The ``by`` columns, then ``start``, ``end`` and ``sign``: 1 above the threshold and -1
            below. The ends are interpolated between grid points.
        """
        column, x, curves = self._layout.lines("regions()")
        threshold = read_finite("threshold", threshold)
        _, _, lower, upper = self._summary(prob, band)
        found = [
            (rows[0], *region)
            for rows in curves
            for region in sorted(
                (start, end, sign)
                for sign, margin in ((1, lower[rows] - threshold), (-1, threshold - upper[rows]))
                for start, end in features.stretches(x[rows], margin)
            )
        ]
        row, start, end, sign = np.array(found).reshape(-1, 4).T
        grid = self._layout.grid[list(self._layout.by)].take(row.astype(np.int64))
        ends = {"start": column.decode(start), "end": column.decode(end)}
        return joined(grid.reset_index(drop=True), ends | {"sign": sign.astype(np.int64)})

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
            ``(start, end)`` along the curve. The condition must then hold at every grid point in
            it at once, and the result has one row for each curve.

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
        column, x, curves = self._layout.lines("A window")
        start, end = _window(column, x, window)
        holds = np.ones((len(curves), draws.size), bool)
        for throughout, curve in zip(holds, curves, strict=True):
            if not len(within := curve[(x[curve] >= start) & (x[curve] <= end)]):
                raise BgamError(f"No grid point lies in the window {window}. Raise n, or set at=.")
            for rows in chunks(within, size):
                values = quantity.values(rows, draws)
                throughout &= ((values > low) & (values < high)).all(axis=0)
        return joined(self._layout.per_curve().grid, {"probability": holds.mean(axis=1)})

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
        from bgam.results.display import Options, show

        options = Options(
            prob, band, x, facet, data, rug, regions, threshold, samples, too_far, legend
        )
        return show(self, ax, options)

    def _document(self) -> Document:
        rows = np.arange(min(len(self), PREVIEW))
        if len(self) > PREVIEW and not self._layout.given:
            rows = np.linspace(0, len(self) - 1, PREVIEW).round().astype(np.int64)
        head = replace(self._layout, grid=self._layout.grid.take(rows))
        base, index = self._quantity.distinct()
        table = self._derive(Gather(base, index[rows]), head, self._meaning).to_frame()
        method = self._draws.posterior.method
        size = f"{len(self):,} row{'s' * (len(self) != 1)}, {self._draws.size:,} draws ({method})."
        heading = "95% pointwise intervals" + (f", {PREVIEW} of the rows" * (len(self) > PREVIEW))
        sections = [("", [*self._meaning.notes, size]), (heading, table.reset_index(drop=True))]
        return Document(f"Estimate of {self.label}", sections)

    def __repr__(self) -> str:
        return repr(self._document())

    def _repr_html_(self) -> str:
        return self._document()._repr_html_()


def _window(column: Column, x: Floats, window: Sequence[Any] | None) -> tuple[Any, Any]:
    """Read ``(start, end)``, which must lie within the grid."""
    first, last = x.min(), x.max()
    if window is None:
        return first, last
    ends = column.encode(window) if np.shape(window) == (2,) else np.full(2, np.nan)
    slack = 1e-9 * (last - first)
    if not first - slack <= ends[0] <= ends[1] <= last + slack:
        span = " to ".join(map(shown, column.decode(np.array([first, last]))))
        raise BgamError(
            f"window must be (start, end) within the curve's {column.name}, from {span}; "
            f"got {window!r}."
        )
    return ends[0] - slack * (ends[0] > first), ends[1] + slack * (ends[1] < last)
