"""The grid of a curve: what runs, what is held and what is averaged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.design.data.cells import as_cells
from bgam.design.data.column import label_of, printed
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.data.expression import columns_of, is_logical
from bgam.design.data.table import Table
from bgam.design.readings import Variable
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.errors import BgamError, listing
from bgam.formula.functions import FUNCTIONS
from bgam.formula.nodes import Node
from bgam.results.curves import offsets, ties
from bgam.results.curves.cycles import ROUND, cycle_of, unwrapped
from bgam.results.curves.mixture import Levels, Mixture, mixture_of
from bgam.results.curves.request import Request, as_read
from bgam.results.curves.running import Run, observed_axis, running_axis
from bgam.results.curves.support import Support
from bgam.results.curves.ties import FEW_VALUES
from bgam.results.curves.time import time_run
from bgam.results.estimates.axis import Axis
from bgam.results.estimates.layout import Layout, check_rows, position, shown
from bgam.results.means.estimand import Estimand
from bgam.results.means.processes import refuse_unseen
from bgam.results.means.shares import cohort, row_shares
from bgam.results.means.standardised import Others

MOST_POINTED = 5000
MOST_LISTED = 3  # Held or averaged columns that a label spells out.

MANY_LEVELS = 200  # A curve averages over more combinations than this by quadrature.


@dataclass(frozen=True, eq=False)
class Grid:
    """The rows at which to evaluate a mean, and how they add up to a curve's rows.

    Row ``i`` of `cells`, which `table` encodes, adds to row ``targets[i]`` of the layout with
    weight ``shares[i]``. `ends` are the points at which some group's data start or stop.
    """

    layout: Layout
    cells: pd.DataFrame
    table: Table
    targets: Ints
    shares: Floats
    ends: Floats


class Plan:
    """The part that each column plays in a curve, learned once from the data.

    Attributes
    ----------
    axes, held
        The values of each column of the grid, and the one value of others.
    chosen
        The held columns that ``at`` gives, or that complete an offset.
    stretches
        The range and scale of each number that runs.
    run
        What a curve along one number moves, unless ``at`` chose its points.
    without
        The offsets that are zero.
    others
        For a standardised curve, the data's rows in the columns that the cells only stand in for.
    cohort
        Which of the data's rows those are.
    notes, qualifiers
        What was done with the other columns, in full and for a label.
    """

    def __init__(self, estimand: Estimand, request: Request) -> None:
        self.estimand, formulas = as_read(estimand, request.names)
        # A dummy that is named leaves the other dummies of its factor at zero.
        others = [name for name in self.estimand.covariates if name not in request.names]
        zeros = ties.excluded(self.estimand.spec, request.names, others)
        self.request = request = replace(request, at={**request.at, **zeros})
        self.design = self.estimand.spec.design
        self.levels, self.shares = Levels(self.design), row_shares(self.estimand.spec)
        given = {name: self._given(name, values) for name, values in request.at.items()}
        self.held = {c: own for c, own in given.items() if c not in (*request.x, *request.by)}
        columns = dict.fromkeys((*self.estimand.covariates, *self.estimand.fitted_columns))
        free = [name for name in columns if name not in request.names]
        single = [name for name in free if not self.design.columns[name].entries]
        self.cohort = np.ones(len(self.shares), bool)
        if request.others == "average" and {*free, *self.estimand.offset_columns} - {
            *request.names
        }:
            self.cohort = cohort(self.estimand.spec)
        # Later spells count only in a level that nobody starts in.
        shares = self.shares * np.where(self.cohort, 1.0, 1e-12)
        self.mixture = mixture_of(self.estimand, request, single, self.levels, shares)
        followers = self.mixture.followers
        self.stepped = {*self.mixture.keys, *(each.source for each in followers.values())}
        mixed = (*self.mixture.codes, *followers)
        medians = {name: self._usual(name) for name in free if name not in mixed}
        self._lay_axes(given, medians)
        self.others: Others | None = None
        if request.standardised:
            medians |= self._standardise(free, list(medians))
            self._describe({}, formulas)
        else:
            medians |= self._settle_offsets(free)
            self._describe(medians, formulas)
        self.chosen = [c for c in self.held if c in request.at or not self.estimand.is_factor(c)]
        self.held |= medians | self._pool_levels()
        self.support = self._support()

    def _lay_axes(self, given: Mapping[str, pd.Index], medians: Mapping[str, pd.Index]) -> None:
        request = self.request
        running = [c for c in request.x if not self.estimand.is_factor(c) and c not in self.stepped]
        check_rows(float(request.n) ** len(set(running) - set(given)), "This curve", "Lower n.")
        self.axes = {
            name: given[name] if name in given else self._few(name)
            for name in (*request.by, *request.x)
            if name in given or name not in running
        }
        self._check_seen(given)
        values = {**self.axes, **self.held, **medians}
        self.stretches: dict[str, Axis] = {}
        self.run: Run | None = None
        for name in running:
            run = self._running(name, values)
            summed = request.summed.get(name)
            axis, seen = run.axis, self._singled_out(name) if summed is None else summed
            if name in given:
                points = self.design.columns[name].encode(given[name])
                axis = axis.between(points.min(), points.max())
            else:
                points = axis.spaced(request.n) if seen is None else seen
                self.axes[name] = self._decoded(name, points)
                self.run = run if len(request.x) == 1 else None
            if seen is not None:
                inside = seen[(seen >= axis.low) & (seen <= axis.high)]
                axis = replace(axis, only=np.union1d(points, inside), summed=summed)
            self.stretches[name] = axis

    def _settle_offsets(self, free: list[str]) -> dict[str, pd.Index]:
        """Set the offsets that are not asked for to zero, or else return their columns' medians."""
        estimand, request = self.estimand, self.request
        if estimand.spec.family.truncated:
            self.without = []
            own = (c for c in estimand.offset_columns if c not in (*request.names, *free))
            return {name: self._usual(name) for name in own}
        # Narrowing a curve with `at` must not turn a rate into a count.
        asked = [c for c in request.names if c in request.stated or c not in estimand.covariates]
        counted, neutral = offsets.completed(estimand.offsets, asked, [*request.names, *free])
        self.without = [offset for offset in estimand.offsets if offset not in counted]
        self.held |= {name: self._decoded(name, np.array([v])) for name, v in neutral.items()}
        return {}

    def _standardise(self, free: list[str], names: list[str]) -> dict[str, pd.Index]:
        """Take the data's rows, with their offsets and weights. Return stand-ins for those."""
        estimand, named = self.estimand, self.request.names
        if estimand.individual and any(map(estimand.has_latent, estimand.predictors)):
            raise BgamError(
                "others='average' cannot follow one subject's own serial process. Leave random= "
                "and the subjects out, for the population's mean."
            )
        self.without = []
        own = dict.fromkeys([*estimand.offset_columns, *filter(None, [estimand.weight_column])])
        further = {c: self._usual(c) for c in own if c not in (*named, *free)}
        # A count over the row's own exposure has been weighted by that already.
        is_set = set(estimand.offset_columns) <= set(named)
        shares = row_shares(estimand.spec, as_rate=is_set)
        if names := [*names, *further]:
            codes, first = self.levels.joint(names)
            table = estimand.encode(self.design.data[names].take(first))
            totals = np.bincount(codes, shares * self.cohort)
            self.others = Others(table.take(totals > 0), totals[totals > 0] / totals.sum())
        self.shares = shares
        return further

    @property
    def period(self) -> float | None:
        """The length of the cycle, if the curve is nothing but one and the data go round it."""
        if self.run is None or self.run.axis.scale is not None:
            return None
        run, name = self.run, self.run.axis.name
        cycle = cycle_of(self.estimand.used, name, run.variable.expression)
        counted = (each for each in self.estimand.offsets if each not in self.without)
        if cycle is None or any(name in each.columns for each in counted):
            return None
        period = float(np.ptp(run.places(np.array([0.0, cycle]))))
        return period if run.axis.high - run.axis.low >= ROUND * period else None

    # What the data say of each column

    def _decoded(self, name: str, numbers: Floats) -> pd.Index:
        return pd.Index(self.design.columns[name].decode(numbers))

    def _readings(self, name: str) -> list[Numeric]:
        variables = self.estimand.variables
        return [each for each in variables if isinstance(each, Numeric) and name in each.columns]

    def _quantiles(self, name: str, levels: list[float]) -> pd.Index:
        x = self.design.table.numbers[name]
        cycle = cycle_of(self.estimand.used, name, Node("name", name))
        joined = x if cycle is None else unwrapped(x, cycle)
        axis = observed_axis(name, joined, self._readings(name))
        found = np.asarray(axis.quantiles(joined, self.shares, levels))
        return self._decoded(name, np.unique(found - (cycle or 0.0) * (found > x.max())))

    def _usual(self, name: str) -> pd.Index:
        """Return a number's median, a matrix's mean row, or any one value of a factor."""
        if self.design.columns[name].entries:
            first, matrix = self.design.table.numbers[name][:1], self.design.table.numbers[name]
            return pd.Index(as_cells(first + np.average(matrix - first, 0, self.shares)))
        if self.estimand.is_factor(name) or ties.is_binary(self.design.table.numbers[name]):
            return pd.Index(self.design.data[name].iloc[:1])
        return self._quantiles(name, [0.5])

    def _singled_out(self, name: str) -> Floats | None:
        """Return a whole number's values, if the model tests it for equality or relabels it.

        A standardised curve also sets a dummy only to 0 and to 1.
        """
        x = self.design.table.numbers[name]
        if self.request.standardised and np.isin(x, (0, 1)).all():
            return np.unique(x)

        def singles_out(node: Node) -> bool:
            equal = node.function in ("==", "!=", "among") and name in columns_of(node)
            return equal or any(map(singles_out, node.args))

        def is_relabelled(each: Variable) -> bool:
            node = each.expression
            plain = not is_logical(node) and node.function in ("+", *FUNCTIONS)
            return isinstance(each, Factor) and name in each.columns and plain

        if not any(singles_out(v.expression) or is_relabelled(v) for v in self.estimand.variables):
            return None
        values = np.unique(x)
        return values if len(values) <= MOST_POINTED and not (values % 1).any() else None

    def _few(self, name: str) -> pd.Index:
        """Return a factor's levels, or a number's values, or its quartiles if it has many."""
        if self.estimand.is_factor(name):
            return pd.Index(list(self.design.columns[name].levels or ()))
        values = np.unique(self.design.table.numbers[name])
        if len(values) > FEW_VALUES and name not in self.stepped:
            return self._quantiles(name, [0.25, 0.5, 0.75])
        return self._decoded(name, values)

    def _running(self, name: str, values: Mapping[str, pd.Index]) -> Run:
        if name == self.estimand.time:
            return time_run(self.estimand, name)
        readings = self._readings(name)
        partners = {c for each in readings for c in each.columns if c != name and c in values}
        others = {
            c: self.design.columns[c].encode(values[c])
            for c in partners
            if not self.estimand.is_factor(c)
        }
        return running_axis(name, self.design.table, readings, others)

    def _given(self, name: str, given: Any) -> pd.Index:
        """Read the value or values that `at` gives for a column."""
        try:
            values = pd.Series(list(given) if np.ndim(given) == 1 else [given])
            usable = (
                np.ndim(given) < 2 and values.is_unique and values.notna().all() and len(values)
            )
        except (TypeError, ValueError):
            usable = False
        if not usable:
            raise BgamError(
                f"at[{name!r}] must be one value or a list of distinct values, with none missing."
            )
        estimand, column = self.estimand, self.design.columns[name]
        if estimand.is_factor(name):
            levels = list(column.levels or ())
            if name in (*estimand.subject_columns, *estimand.fitted_columns):
                # An unseen subject is judged later, by what `random` is.
                seen = {key(level): level for key in (label_of, printed) for level in levels}
                return pd.Index([seen.get(printed(v), seen.get(label_of(v), v)) for v in values])
            return pd.Index([levels[position(column, value, levels)] for value in values])
        numbers = column.encode(values)
        if np.isinf(numbers).any():
            raise BgamError(f"at[{name!r}] holds an infinite value. Give finite ones.")
        return self._decoded(name, numbers)

    def _check_seen(self, given: Mapping[str, pd.Index]) -> None:
        """Refuse a value that the data lack, where other columns take theirs from its rows."""
        for name in (name for name in given if name in self.stepped):
            unseen = self.levels.find(name, given[name]) < 0
            if self.estimand.is_factor(name):
                refuse_unseen(self.design, given[name].to_frame(name=name), unseen)
            if unseen.any():
                tied = [c for c in (*self.mixture.followers, *self.mixture.codes) if c != name]
                raise BgamError(
                    f"No row of the data has {name} = {shown(given[name][unseen][0])}, so it does "
                    f"not settle the columns that go with it. Give at= {listing(tied)} too."
                )

    def _pool_levels(self) -> dict[str, pd.Index]:
        """Average very many levels, as of a map, as `Others`. Return stand-ins for them."""
        mixture, estimand = self.mixture, self.estimand
        tied = mixture.keys or mixture.followers or self.request.occurring or estimand.individual
        if len(mixture.codes) <= MANY_LEVELS or tied:
            return {}
        _, shares, values = mixture.cells({}, 1)
        self.others = Others(estimand.encode(pd.DataFrame(values)), shares)
        self.mixture = Mixture.of(self.levels, self.shares, [], [], [], {})
        return {name: pd.Index(own[:1]) for name, own in values.items()}

    def _describe(self, medians: Mapping[str, pd.Index], formulas: Mapping[str, Node]) -> None:
        self.notes: list[str] = []
        self.qualifiers: list[str] = []
        mixture, notes = self.mixture, self.notes
        values = [f"{name} = {shown(own[0])}" for name, own in {**self.held, **medians}.items()]
        if values:
            first = len(self.held)
            kinds = ("mean row" if self.design.columns[c].entries else "median" for c in medians)
            usual = (f"{v} (its {kind})" for v, kind in zip(values[first:], kinds, strict=True))
            marked = [*values[:first], *usual]
            notes.append(f"Held: {', '.join(marked)}.")
            self.qualifiers.append(f"at {_brief(values)}")
        mixed = [name for name in mixture.codes if name not in mixture.keys]
        own = [c for c in mixed if mixture.keys and self.levels.settle(mixture.keys, c)]
        if own:
            notes.append(f"At the own value of each {':'.join(mixture.keys)}: {', '.join(own)}.")
        weighted = " Rows count by their weight." if np.ptp(self.shares) else ""
        if self.others is not None:
            rows = "rows" if self.cohort.all() else "rows taken for first spells"
            names = [name for name in self.design.columns if name in self.others.names]
            notes.append(
                f"Standardised over the data's {self.cohort.sum():,} {rows}, which keep their own "
                f"{', '.join(names)}.{weighted}"
            )
            self.qualifiers.append(f"standardised over {_brief(names)}")
        if averaged := [name for name in mixed if name not in own]:
            within = f", within {':'.join(mixture.keys)} where need be" if mixture.keys else ""
            notes.append(
                f"Averaged by the observed shares: {', '.join(averaged)}{within}.{weighted}"
            )
            self.qualifiers.append(f"averaged over {_brief(averaged)}")
        sources = {c: " and ".join(columns_of(n)) for c, n in formulas.items()}
        sources |= {name: own.source for name, own in mixture.followers.items()}
        notes += [f"{c} moves with {own}, as it does in the data." for c, own in sources.items()]
        if self.without:
            notes.append(f"Offsets that are zero: {', '.join(o.label for o in self.without)}.")
            self.qualifiers.append("offset 0")

    def _support(self) -> Support | None:
        """Find where each group of a curve has data, unless `at` chose the points."""
        if self.run is None or self.run.axis.name == self.estimand.time:
            return None
        read = {c for each in self.estimand.variables for c in each.columns}
        groups = [
            name
            for name in self.request.names
            if name in read and name not in self.request.x
            if self.estimand.is_factor(name) or ties.is_few(self.design.table.numbers[name])
        ]
        whole = not groups and len(self.run.variable.columns) < 2
        return None if whole else Support(self.run, self.levels, groups, self.shares)

    # The rows

    def grid(self, points: Mapping[str, Floats] | None = None) -> Grid:
        """Lay out the curve, at other `points` of some columns if there are any."""
        estimand, request = self.estimand, self.request
        axes = self.axes | {name: self._decoded(name, x) for name, x in (points or {}).items()}
        axes = {name: axes[name] for name in (*request.by, *request.x)}
        shape = [len(values) for values in axes.values()]
        check_rows(np.prod(shape, dtype=float), "This curve", "Lower n, or choose levels with at=.")
        count = int(np.prod(shape))
        places = dict(zip(axes, np.indices(shape).reshape(len(shape), count), strict=True))
        places |= {name: np.zeros(count, np.int64) for name in self.held}
        values = axes | self.held
        codes = {
            name: self.levels.find(name, values[name])[places[name]]
            for name in (*self.stepped, *(self.support.codes if self.support else ()))
            if name in values
        }
        rows, shares, others = self.mixture.cells(codes, count)
        columns = {name: own.array.take(places[name][rows]) for name, own in values.items()}
        cells = pd.DataFrame(columns | others, index=pd.RangeIndex(len(rows)))
        table = estimand.encode(cells)
        if request.occurring and not (own := self._in_terms(table)).all():
            rows, shares, table = rows[own], shares[own], table.take(own)
            cells = cells[own].reset_index(drop=True)
        kept, first, targets = np.unique(rows, return_index=True, return_inverse=True)
        covered, ends = None, np.empty(0)
        if self.support:
            groups = {name: codes[name][kept] for name in self.support.codes}
            covered, ends = self.support.covered(table.take(first), groups)
        layout = Layout(
            grid=cells[[*request.x, *request.by]].take(first).reset_index(drop=True),
            columns=self.design.columns,
            numeric=tuple(filter(estimand.is_number, cells)),
            stepped=tuple(self.stepped),
            uneven=tuple(
                c
                for c, own in self.stretches.items()
                if (own.scale or own.only is not None) and c not in request.at
            ),
            x=request.x,
            by=request.by,
            held={c: self.held[c][0] for c in self.chosen},
            covered=covered,
        )
        return Grid(layout, cells, table, targets, shares, ends)

    def _in_terms(self, table: Table) -> Bools:
        """Mark the rows that have the level of one of the terms, or all if none has."""
        terms = [term for term in self.estimand.used if isinstance(term, SmoothTerm)]
        by = terms[0].by
        assert isinstance(by, Factor)
        found = by.labels(table).recode(by.levels)
        own = np.isin(found, [term.level for term in terms if term.level is not None])
        asked = set(by.columns) <= set(self.request.at)
        return own if own.any() and not asked else np.ones(len(table), bool)


def _brief(items: list[str]) -> str:
    more = len(items) - MOST_LISTED
    return ", ".join(items[:MOST_LISTED]) + f" and {more} more" * (more > 0)
