"""The rows that stand behind a curve: the levels that it averages over, with their shares."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.design.data.column import printed
from bgam.design.design import Design
from bgam.errors import BgamError, listing
from bgam.results.curves.request import Request
from bgam.results.curves.ties import SCREENED, intervals, is_binary
from bgam.results.estimates.layout import check_rows, determines, distinct
from bgam.results.means.estimand import Estimand, subjects_of


class Levels:
    """The distinct values of the data's columns, as codes."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self._found: dict[str, tuple[Ints, Ints]] = {}

    def _values(self, name: str) -> np.ndarray:
        table = self.design.table
        return table.labels[name].codes if name in table.labels else table.numbers[name]

    def codes(self, name: str) -> Ints:
        """Number the values of a column, row by row."""
        if name not in self._found:
            self._found[name] = distinct([self._values(name)], len(self.design.table))
        return self._found[name][0]

    def joint(self, names: Collection[str]) -> tuple[Ints, Ints]:
        """Number the combinations of some columns, and find the first row of each."""
        return distinct(map(self.codes, names), len(self.design.table))

    def first(self, name: str) -> Ints:
        """Find the first row that has each of a column's codes."""
        self.codes(name)
        return self._found[name][1]

    def find(self, name: str, values: pd.Index) -> Ints:
        """Return the codes of a user's values; -1 for those that the data lack."""
        table, seen = self.design.table, self._values(name)[self.first(name)]
        if name in table.labels:
            names = pd.Index(table.labels[name].names)
            return pd.Index(seen).get_indexer(names.get_indexer(list(map(printed, values))))
        return pd.Index(seen).get_indexer(self.design.columns[name].encode(values))

    def settle(self, names: Collection[str], other: str) -> bool:
        """Tell whether rows that agree in some columns agree in another."""
        start = [self._values(name)[: 20 * SCREENED] for name in names]
        some = distinct(start, len(start[0]))[0]
        return determines(some, self._values(other)[: len(some)]) and determines(
            self.joint(names)[0], self._values(other)
        )


class Follower(NamedTuple):
    """The column that settles another, and for each of its codes the row with that one's value."""

    source: str
    rows: Ints


@dataclass(frozen=True, eq=False)
class Mixture:
    """For each combination of the `keys`, the values of other columns and their shares.

    Attributes
    ----------
    keys
        The named columns on which those depend.
    codes, shares
        One row for each combination of the keys and the other columns.
    followers
        The columns that one other column settles.
    """

    levels: Levels
    keys: tuple[str, ...]
    codes: pd.DataFrame
    shares: Floats
    followers: Mapping[str, Follower]

    @classmethod
    def of(
        cls,
        levels: Levels,
        shares: Floats,
        keys: Sequence[str],
        tied: Sequence[str],
        untied: Sequence[str],
        followers: Mapping[str, Follower],
    ) -> Mixture:
        """Give the `untied` columns their overall shares, and the `tied` ones theirs given `keys`.

        So a curve is standardised over whatever can be combined with the levels that it names.
        """
        common = [name for name in untied if tied and levels.settle(tied, name)]

        def totals(names: Sequence[str]) -> tuple[pd.DataFrame, Floats]:
            joint, first = levels.joint(names)
            codes = {name: levels.codes(name)[first] for name in names}
            return pd.DataFrame(codes, index=range(len(first))), np.bincount(joint, shares)

        (overall, total), (given, part) = totals(untied), totals([*keys, *common, *tied])
        within = distinct((given[name] for name in (*keys, *common)), len(given))[0]
        part = part / np.bincount(within, part)[within]
        left, right = _matches(overall[common], given[common])
        codes = given.take(right).reset_index(drop=True)
        for name in untied:
            codes[name] = overall[name].to_numpy()[left]
        return cls(levels, tuple(keys), codes, total[left] * part[right], followers)

    def cells(self, named: Mapping[str, Ints], count: int) -> tuple[Ints, Floats, dict[str, Any]]:
        """Give each of `count` rows its cells, from the codes of its named columns.

        Returns each cell's row, its share of that row, and its values in the other columns. A
        row whose combination of `keys` does not occur has no cells.
        """
        keys = pd.DataFrame({name: named[name] for name in self.keys}, index=range(count))
        targets, sources = _matches(keys, self.codes[list(self.keys)])
        if not len(targets):
            raise BgamError(f"No row of the data has these values of {listing(self.keys)}.")
        shares = self.shares[sources]
        codes = {c: own.to_numpy()[sources] for c, own in self.codes.items() if c not in self.keys}
        rows = {name: self.levels.first(name)[own] for name, own in codes.items()}
        for name, (source, places) in self.followers.items():
            rows[name] = places[codes[source] if source in codes else named[source][targets]]
        data = self.levels.design.data
        values = {name: data[name].array.take(own) for name, own in rows.items()}
        return targets, shares / np.bincount(targets, shares)[targets], values


def mixture_of(
    estimand: Estimand, request: Request, free: list[str], levels: Levels, shares: Floats
) -> Mixture:
    """Decide which of the `free` columns are averaged, and which follow others."""
    table = levels.design.table
    read = {c for term in estimand.used for c in term.columns if c not in subjects_of(term)}
    subjects = [name for name in estimand.fitted_columns if name not in read]
    discrete = [c for c in free if estimand.is_factor(c) or is_binary(table.numbers[c])]
    apart = {*estimand.offset_columns, *estimand.subject_columns, estimand.weight_column}
    named = [c for c in request.names if c in (*estimand.covariates, *subjects) or c not in apart]
    chosen = [name for name in named if name not in request.at]
    if keys := [name for name in named if name in subjects]:
        # A subject has its own values of the rest, and its own shares of factors.
        tied = [name for name in free if name in discrete or levels.settle(keys, name)]
        if set(keys) & {*request.x, *request.by}:
            keys += [
                c for c in request.by if c in chosen and c not in keys and levels.settle(keys, c)
            ]
        return Mixture.of(levels, shares, keys, tied, [], {})

    factors = [c for c in (*named, *free) if estimand.is_factor(c) and c not in subjects]
    # A number takes part only if it codes the levels of some factor.
    coded = [
        c for c in (*named, *free) if c in factors or any(levels.settle([f], c) for f in factors)
    ]
    numbers = [name for name in free if name not in discrete]
    followers = _followers(levels, shares, free, named, factors, coded, numbers)
    within: list[tuple[str, str]] = []
    if request.standardised:
        # The data's rows keep their columns together, and a number its spread in each interval.
        led = {c: own for c, own in followers.items() if own.source in named}
        followers = {c: own for c, own in led.items() if levels.settle([own.source], c)}
        within = [(c, own.source) for c, own in led.items() if c not in followers]
    rest = [name for name in discrete if name not in followers]
    # A factor that is finer than a named one is averaged within that one's level.
    finer = [(c, n) for c in rest for n in named if c in factors and n in coded]
    finer = [(c, n) for c, n in finer if levels.settle([c], n)] + within
    tied, keys = list(dict(finer)), [coarser for _, coarser in finer]
    # Columns of the grid that settle each other take only the values that go together.
    for pair in permutations((name for name in chosen if name in coded), 2):
        keys += pair if levels.settle(pair[:1], pair[1]) else ()
    untied = [name for name in rest if name not in tied]
    if request.standardised:
        # What the finer factors settle goes with them. The rest is left to the data's rows.
        groups = [name for name in tied if name in factors]
        untied = [c for c in free if groups and c not in (*tied, *followers)]
        untied = [name for name in untied if levels.settle(groups, name)]
    return Mixture.of(levels, shares, list(dict.fromkeys(keys)), tied, untied, followers)


def _followers(
    levels: Levels,
    shares: Floats,
    free: list[str],
    named: list[str],
    factors: list[str],
    coded: list[str],
    numbers: list[str],
) -> dict[str, Follower]:
    """Find the `free` columns that one other column settles. No source follows in its turn."""
    followers: dict[str, Follower] = {}
    for name in reversed(free):
        if name in (each.source for each in followers.values()):
            continue
        for other in coded if name in coded else ():
            able = other in factors or (name in factors and other in named)
            if able and other != name and other not in followers and levels.settle([other], name):
                followers.setdefault(name, Follower(other, levels.first(other)))
        # A number takes its median within each of the intervals of it that are named.
        for other in named if name in numbers and name not in followers else ():
            if intervals(levels.design.table, name, other):
                rows = _middle_rows(levels.design.table.numbers[name], levels.codes(other), shares)
                followers[name] = Follower(other, rows)
    return followers


def _middle_rows(x: Floats, codes: Ints, shares: Floats) -> Ints:
    """Find the row with the lower median of `x` in each group."""
    order, totals = np.lexsort((x, codes)), np.bincount(codes, shares)
    halves = (np.cumsum(totals) - totals / 2) * (1 - 1e-12)
    return order[np.searchsorted(np.cumsum(shares[order]), halves)]


def _matches(left: pd.DataFrame, right: pd.DataFrame) -> tuple[Ints, Ints]:
    """Pair the rows of two frames that agree in all their columns, in the order of `left`."""
    both = (np.concatenate([left[name], right[name]]) for name in left)
    keys = distinct(both, len(left) + len(right))[0]
    ours, theirs = keys[: len(left)], keys[len(left) :]
    sizes = np.bincount(theirs, minlength=keys.max() + 1)
    counts = sizes[ours]
    check_rows(
        int(counts.sum()), "This curve", "Lower n, or hold some factors at one level with at=."
    )
    rows = np.repeat(np.arange(len(left)), counts)
    within = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rows, np.argsort(theirs, kind="stable")[(np.cumsum(sizes) - sizes)[ours][rows] + within]
