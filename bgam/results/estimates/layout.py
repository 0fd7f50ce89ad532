"""What the rows of an estimate stand for, and how operations pair and group them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import choice
from bgam.arrays import Bools, Floats, Ints
from bgam.design.data.cells import as_matrix, holds_arrays
from bgam.design.data.column import Column, dropped_note, label_of
from bgam.design.data.frames import Frame
from bgam.document import number
from bgam.errors import BgamError, listing, unknown

MOST_ROWS = 20_000_000


def check_rows(count: float, what: str, remedy: str) -> None:
    """Refuse a result that is too long, before it is laid out."""
    if count > MOST_ROWS:
        raise BgamError(
            f"{what} needs {count:,.0f} rows, above the limit of {MOST_ROWS:,}. {remedy}"
        )


def shown(value: Any) -> str:
    """Write a covariate's value briefly."""
    if isinstance(value, np.ndarray):
        return f"[{shown(float(value[0]))}, ..., {shown(float(value[-1]))}]"
    if not isinstance(value, float):
        return label_of(value)
    return f"{value:.4g}" if abs(value) < 1e4 else number(value)


def distinct(columns: Iterable[Any], count: int) -> tuple[Ints, Ints]:
    """Number the distinct rows of some columns as they appear, and find the first of each."""
    codes, found = np.zeros(count, np.int64), min(count, 1)
    for column in chain.from_iterable(map(_flat, columns)):
        if found == count:
            break
        own, values = pd.factorize(column, use_na_sentinel=False)
        if found > 1:
            own, values = pd.factorize(codes * len(values) + own)
        codes, found = own.astype(np.int64, copy=False), len(values)
    first = np.empty(found, np.int64)
    first[codes[::-1]] = np.arange(count)[::-1]
    return codes, first


def _flat(column: Any) -> Any:
    """Split a matrix, or cells that hold one, into its columns."""
    if isinstance(column, pd.Series) and holds_arrays(column):
        column = as_matrix(str(column.name), column)
    return column.T if getattr(column, "ndim", 1) > 1 else [column]


def distinct_rows(frame: pd.DataFrame, names: Iterable[str]) -> tuple[Ints, Ints]:
    """Apply `distinct` to some columns of a frame."""
    return distinct((frame[name] for name in names), len(frame))


def determines(first: Ints, second: Ints) -> bool:
    """Tell whether all rows that share a code in `first` share one in `second`."""
    some = np.empty(first.max() + 1, second.dtype)
    some[first] = second
    return bool((some[first] == second).all())


def members(codes: Ints) -> list[Ints]:
    """List the rows that have each code."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1]) if len(codes) else []


def free_name(name: str, taken: Iterable[str]) -> str:
    """Add underscores to a name until it is not taken."""
    taken = set(taken)
    while name in taken:
        name += "_"
    return name


def joined(grid: pd.DataFrame, outputs: Mapping[str, Any]) -> pd.DataFrame:
    """Put outputs after the grid's columns, which gain an underscore where the names clash."""
    columns: dict[str, Any] = {}
    for name, values in grid.items():
        shown = free_name(name, [*outputs, *grid, *columns]) if name in outputs else name
        columns[shown] = values.array
    return pd.DataFrame(columns | dict(outputs), index=grid.index)


def position(column: Column, value: Any, levels: Sequence[Any]) -> int:
    """Find a user's value among levels, whatever its storage type."""
    labels = [label_of(level) for level in levels]
    # A saved fit may have levels that differ only in spaces.
    if isinstance(value, str) and value in (exact := list(levels)):
        return exact.index(value)
    if label_of(value) not in labels:
        dropped = dropped_note({label_of(value)}.intersection(column.dropped))
        raise BgamError(f"{unknown(f'level of {column.name}', value, labels)}{dropped}")
    return labels.index(label_of(value))


@dataclass(frozen=True, eq=False, kw_only=True)
class Layout:
    """The labelled rows of an estimate.

    Attributes
    ----------
    grid
        One row for each row of the estimate, in the user's own values.
    columns
        How each column of the grid, and each covariate, is read.
    numeric
        The covariates that are numbers.
    stepped, uneven
        Those along which no derivative makes sense, and those whose default grid is not even.
    x, by
        The columns that run along a curve, and those that tell curves apart.
    given
        Whether the rows are the user's own, so that their index means something.
    held
        The level or value at which each of some other columns is held.
    covered
        Marks the rows at which the curve's groups have data; None if all count.
    origin
        The user's data, and each row's place in it, while the rows are still those.
    """

    grid: pd.DataFrame
    columns: Mapping[str, Column]
    numeric: tuple[str, ...]
    stepped: tuple[str, ...] = ()
    uneven: tuple[str, ...] = ()
    x: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    given: bool = False
    held: Mapping[str, Any] = field(default_factory=dict)
    covered: Bools | None = None
    origin: tuple[Frame, Ints] | None = None

    @cached_property
    def curves(self) -> list[Ints]:
        """The rows of each curve."""
        return members(distinct_rows(self.grid, self.by)[0])

    @property
    def is_line(self) -> bool:
        """Whether the curves run along one numeric covariate."""
        return len(self.x) == 1 and self.x[0] in self.numeric

    def require(self, name: object) -> str:
        """Refuse a name that is not a column of the grid."""
        choice("grid column (from x or by=)", name, self.grid.columns)
        if self.is_matrix(str(name)):
            raise BgamError(f"{name!r} is a matrix. Move all its entries by fit.curve({name!r}).")
        return str(name)

    def is_matrix(self, name: str) -> bool:
        """Tell whether a column has several numbers in each row."""
        return name in self.columns and self.columns[name].entries > 0

    def including(self, names: Iterable[str]) -> Layout:
        """Add to the grid those of some columns that only the user's data has."""
        layout = self
        for name in names:
            if name not in self.grid and self.origin is not None:
                frame, rows = self.origin
                values = frame.series(name)
                levels = tuple(pd.factorize(values, sort=True)[1])
                grid = layout.grid.assign(**{name: values.array.take(rows)})
                columns = {name: Column(name, "factor", levels), **layout.columns}
                layout = replace(layout, grid=grid, columns=columns)
            layout.require(name)
        return layout

    def in_order(self, values: Any, what: str) -> np.ndarray:
        """Read a user's value for each row. A Series must not be in another order."""
        if isinstance(values, pd.Series) and not values.index.equals(self.grid.index):
            if not (values.index.is_unique and self.grid.index.isin(values.index).all()):
                raise BgamError(
                    f"{what} has another index than the estimate's rows. To match them by "
                    "position, pass its .to_numpy()."
                )
            values = values.reindex(self.grid.index)
        return np.asarray(values)

    def numbers(self, name: str) -> Floats:
        """Return a numeric column of the grid, with dates in days."""
        return self.columns[name].encode(self.grid[name])

    def lines(self, purpose: str) -> tuple[Column, Floats, list[Ints]]:
        """Return the one numeric covariate, its values, and each curve's rows in its order."""
        if not self.is_line:
            has = f"runs over {listing(self.x)}" if self.x else "runs over none"
            raise BgamError(
                f"{purpose} needs a curve over one numeric covariate, and this estimate {has}. "
                "Make one with fit.curve(x, by=...)."
            )
        return self.columns[self.x[0]], *self.along()

    def along(self) -> tuple[Floats, list[Ints]]:
        """Return the values of the one covariate, and each curve's rows in their order."""
        x = self.numbers(self.x[0])
        return x, [rows[np.argsort(x[rows])] for rows in self.curves]

    def select(self, rows: Ints, names: Sequence[str] | None = None) -> Layout:
        """Keep some rows, and some columns or all of them."""
        names = list(self.grid.columns) if names is None else names
        grid = self.grid.take(rows)[list(names)]
        gone = set(self.grid.columns) - set(names)
        return replace(
            self,
            grid=grid if self.given and not gone else grid.reset_index(drop=True),
            numeric=tuple(name for name in self.numeric if name not in gone),
            x=tuple(name for name in self.x if name not in gone),
            by=tuple(name for name in self.by if name not in gone),
            covered=None if self.covered is None or gone & set(self.x) else self.covered[rows],
            origin=None if self.origin is None or gone else (self.origin[0], self.origin[1][rows]),
        )

    def with_column(self, name: str, labels: Any, splits_curves: bool) -> Layout:
        """Add a column of labels to the grid."""
        name = free_name(name, [*self.grid.columns, *self.columns])
        return replace(
            self,
            grid=self.grid.assign(**{name: labels}),
            columns={**self.columns, name: Column(name, "factor")},
            by=(*self.by, name) if splits_curves else self.by,
        )

    def per_curve(self) -> Layout:
        """Return the layout with one row for each curve."""
        return replace(self.select(np.array([c[0] for c in self.curves]), self.by), numeric=())

    def collapse(self, over: Sequence[str]) -> tuple[Ints, Layout]:
        """Group the rows that differ only in some columns."""
        rest = [name for name in self.grid.columns if name not in over]
        codes, first = distinct_rows(self.grid, rest)
        layout = self.select(first, rest)
        if self.covered is not None and layout.covered is not None:
            layout = replace(layout, covered=np.bincount(codes, ~self.covered) == 0)
        return codes, layout

    def shared_rows(self, remedy: str) -> Ints:
        """Return the rows at those points of the covariate where every curve has data."""
        if self.covered is None:
            return np.arange(len(self.grid))
        points = distinct_rows(self.grid, self.x)[0]
        if not len(rows := np.flatnonzero(np.bincount(points, ~self.covered)[points] == 0)):
            raise BgamError(f"The groups share no stretch of {self.x[0]} with data. {remedy}")
        return rows

    def contrast(
        self, factor: str, reference: Any, pairs: bool, itself: bool = False
    ) -> tuple[Ints, Ints, Layout, Any]:
        """Pair rows that differ only in `factor`; also return the reference level.

        With `itself`, the reference's own rows are paired too.
        """
        codes, found = pd.factorize(self.grid[self.require(factor)])
        levels = list(found)
        order = list(range(len(levels)))
        if (known := self.columns[factor].levels) is not None:
            ranks = {label_of(level): place for place, level in enumerate(known)}
            order.sort(key=lambda code: ranks.get(label_of(levels[code]), len(ranks)))
        if len(levels) < 2:
            raise BgamError(
                f"{factor!r} has only the value {listing(levels)} here, so there is nothing to "
                "compare. Give it two values or more."
            )
        if pairs and reference is not None:
            raise BgamError("pairs=True compares all levels, so it takes no reference. Drop one.")
        base = order[0] if reference is None else position(self.columns[factor], reference, levels)
        if pairs:
            count = len(codes) * (len(levels) - 1) / 2
            check_rows(count, "Comparing all pairs", "Choose levels with at=, or a reference.")
        others = [c for c in self.grid.columns if c != factor and not self._is_twin(c, codes)]
        cells, first = distinct_rows(self.grid, others)
        own = members(codes + 1)[1:]
        tops, bottoms = [], []
        for rank, low in enumerate(order[:-1]) if pairs else [(0, base)]:
            partner = np.full(len(first), -1)
            partner[cells[own[low]]] = own[low]
            tops.append(
                np.concatenate([own[high] for high in order[rank + 1 :]])
                if pairs
                else np.flatnonzero((codes >= 0) & ((codes != low) | itself))
            )
            bottoms.append(partner[cells[tops[-1]]])
        top, bottom = np.concatenate(tops), np.concatenate(bottoms)
        if (bottom < 0).any():
            raise BgamError(
                f"Some rows have no partner that differs in {factor!r} alone. Compare curves from "
                f"fit.curve(x, by={factor!r}), or give every level the same rows."
            )
        layout = self.select(top)
        if self.covered is not None:
            layout = replace(layout, covered=self.covered[top] & self.covered[bottom])
        numeric = tuple(c for c in self.numeric if c != factor or (c in self.x and not pairs))
        layout = replace(layout, numeric=numeric)
        if pairs:
            layout = layout.with_column("reference", found.take(codes[bottom]), factor in self.by)
        return top, bottom, layout, levels[base]

    def _is_twin(self, name: str, codes: Ints) -> bool:
        """Tell whether a column of a curve is another spelling of some codes."""
        own = distinct_rows(self.grid, [name])[0]
        return not self.given and determines(own, codes) and determines(codes, own)
