"""A mean averaged over the data's rows, with some of their columns set.

Taken directly that costs grid rows by data rows by draws. But most of the other columns only
shift the predictor, by an amount that is the same all along a curve. Rows that differ in nothing
else make a pool, and a pool's shifts are replaced, draw by draw, by a quadrature rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from scipy import fft, sparse

from bgam.arrays import Floats, Ints
from bgam.design.data.table import Table
from bgam.results.estimates.layout import distinct, members
from bgam.results.estimates.linear_forms import Along, Draws, Linear
from bgam.results.estimates.quantity import CHUNK, LINEAR_ROWS, Quantity
from bgam.results.means.estimand import subjects_of
from bgam.results.means.mean import Mean

TOLERANCE = 1e-6  # For a rule's last Chebyshev coefficient, as a share of the largest value.
FEWEST_NODES, NODES_PER_UNIT, MOST_NODES = 10, 4.0, 200
POOLED_FROM = 30  # Rows. Fewer are taken one by one.
SHARED_FROM = 4  # Rows of a grid that must share a rule to repay making it.
BLOCK = 2**13  # Numbers that stay in the processor's cache through all the moments.
MOST_KEPT = 8 * CHUNK  # Numbers in the rules that are kept.


def _columns(table: Table, names: set[str]) -> list[np.ndarray]:
    return [
        table.numbers[c] if c in table.numbers else table.labels[c].codes for c in sorted(names)
    ]


@dataclass(frozen=True, eq=False)
class Others:
    """The distinct rows of the columns that are averaged over, with shares that add up to 1.

    It keeps the rules, which serve the same curve at any other points.
    """

    table: Table
    shares: Floats
    rules: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def names(self) -> set[str]:
        """The columns."""
        return {*self.table.numbers, *self.table.labels}


@dataclass(frozen=True, eq=False)
class Standardised(Quantity):
    """A mean at its own rows, but with each row of `others` in turn, and averaged over those.

    `running` names the columns that change along a curve.
    """

    mean: Mean
    others: Others
    running: tuple[str, ...]

    @property
    def is_linear(self) -> bool:
        """As the mean's."""
        return self.mean.is_linear

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Average each pool by its rule, and the other rows one by one."""
        if self.is_linear:
            return self.linear(rows, along).apply(draws)
        total = np.zeros((len(rows), draws.size))
        for place, pool, key in self._parts(rows, along, SHARED_FROM):
            found = None if key is None else self._by_rule(rows[place], pool, key, draws, along)
            if found is not None:
                total[place] += found
                continue
            size = min(CHUNK // 4 // draws.size, LINEAR_ROWS) or 1
            for mean, own, weights in self._cells(rows[place], pool, size):
                touched = np.flatnonzero(np.diff(weights.indptr))
                total[place[touched]] += weights[touched] @ mean.values(own, draws, along)
        return total

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Average the rows of the design."""
        forms = self._forms(rows, along)
        return sum(forms, start=next(forms))

    def _forms(self, rows: Ints, along: Along) -> Iterator[Linear]:
        def summed(rows: Ints, pool: Ints, along: Along) -> Linear:
            cells = self._cells(rows, pool, LINEAR_ROWS)
            forms = (mean.linear(own, along).mixed(weights) for mean, own, weights in cells)
            return sum(forms, start=next(forms))

        scatter = sparse.eye_array(len(rows), format="csr")
        for place, pool, key in self._parts(rows, along, 2):
            own, into = rows[place], scatter[:, place]
            if key is None:
                yield summed(own, pool, along).mixed(into)
                continue
            # The pool's first row everywhere, and then what the rest add at any one place.
            share, first = self.others.shares[pool].sum(), self._at(own, pool[:1])
            form = first.linear(np.arange(len(own)), along)
            yield form.mixed(into * share)
            if not along:
                if key not in self.others.rules:
                    less = sparse.csr_array(([-share], [0], [0, 1]), (1, len(own)))
                    self.others.rules[key] = summed(own[:1], pool, ()) + form.mixed(less)
                yield self.others.rules[key].mixed(sparse.csr_array(into.sum(axis=1)[:, None]))

    # Which rows go together

    def _parts(self, rows: Ints, along: Along, shared: int) -> Iterator[tuple[Ints, Ints, Any]]:
        """Yield places in `rows` and rows of `others`, with a key if those only shift them."""
        strata, classes = self._roles({*self.running, *along, self.mean.estimand.time or ""})
        table, count = self.mean.table, len(self.others.shares)
        if strata not in self.others.rules:
            codes = distinct(_columns(self.others.table, set(strata)), count)[0]
            large = np.bincount(codes)[codes] >= POOLED_FROM
            pooled = np.flatnonzero(large)
            pools = [pooled[own] for own in members(distinct([codes[large]], len(pooled))[0])]
            self.others.rules[strata] = pools, np.flatnonzero(~large)
        pools, rest = self.others.rules[strata]
        columns = _columns(table, classes)
        codes, first = distinct(columns, len(table))
        if len(table) < shared * len(first):
            pools, rest = [], np.arange(count)
        if len(rest):
            yield np.arange(len(rows)), rest, None
        for place in members(distinct([codes[rows]], len(rows))[0]) if pools else ():
            own = tuple(column[rows[place[0]]] for column in columns)
            for number, pool in enumerate(pools):
                yield place, pool, (strata, tuple(sorted(classes)), own, number)

    def _is_shifted(self, predictor: str) -> bool:
        """Tell whether a pool's rule can shift a predictor."""
        return predictor == self.mean.estimand.parameter

    def _roles(self, moving: set[str]) -> tuple[frozenset[str], set[str]]:
        """Find the other columns that do more than shift, and the grid's that shifts depend on."""
        estimand, names = self.mean.estimand, self.others.names
        design = estimand.spec.design
        shifting: list[set[str]] = []
        strata = {estimand.weight_column or ""}
        for name in estimand.predictors:
            read = [set(design.terms[n].columns) for n in estimand.fitted_terms(name)]
            read += [set(o.columns) for o in design.offsets[name] if o not in self.mean.without]
            for columns in read:
                if self._is_shifted(name) and columns.isdisjoint(moving):
                    shifting.append(columns)
                else:
                    strata |= columns
            for number in estimand.terms_of(name, random=True) * (estimand.random != "fitted"):
                strata |= set(design.terms[number].columns) - set(subjects_of(design.terms[number]))
        classes = {c for columns in shifting if columns & names - strata for c in columns}
        table = self.mean.table
        return frozenset(strata & names), classes & {*table.numbers, *table.labels} - names

    def _at(self, rows: Ints, others: Ints) -> Mean:
        """Return the mean at pairs of its own rows and those of `others`, which broadcast."""
        rows, others = np.broadcast_arrays(rows, others)
        ours, theirs = self.mean.table.take(rows), self.others.table.take(others)
        table = replace(
            ours, numbers=ours.numbers | theirs.numbers, labels=ours.labels | theirs.labels
        )
        weights = None if self.mean.weights is None else self.mean.weights[rows]
        weights = theirs.numbers.get(self.mean.estimand.weight_column or "", weights)
        return replace(self.mean, table=table, weights=weights)

    def _cells(
        self, rows: Ints, pool: Ints, size: int
    ) -> Iterator[tuple[Mean, Ints, sparse.csr_array]]:
        """Yield the mean at all pairs, a piece at a time, with the weights that add them up."""
        count = len(rows) * len(pool)
        for start in range(0, count, size):
            cells = np.arange(min(size, count - start))
            place, own = np.divmod(start + cells, len(pool))
            weights = (self.others.shares[pool[own]], (place, cells))
            mean = self._at(rows[place], pool[own])
            yield mean, cells, sparse.csr_array(weights, (len(rows), len(cells)))

    # A pool's rule

    def _by_rule(
        self, rows: Ints, pool: Ints, key: tuple, draws: Draws, along: Along
    ) -> Floats | None:
        """Add up over a pool by its rule, made finer until it is exact; None if none will be."""
        at = self._at(rows, pool[:1]).shifted(np.arange(len(rows)), draws, along)
        rules, key = self.others.rules, (*key, draws.key)
        rule = rules[key] if key in rules else self._rule(rows[:1], pool, draws, FEWEST_NODES)
        while rule is not None and (total := _integral(at, *rule)) is None:
            rule = self._rule(rows[:1], pool, draws, 3 * len(rule[0]) // 2)
        if len(rules) * 2 * draws.size * (0 if rule is None else len(rule[0])) < MOST_KEPT:
            rules[key] = rule
        return None if rule is None else total

    def _rule(
        self, row: Ints, pool: Ints, draws: Draws, least: int
    ) -> tuple[Floats, Floats] | None:
        """Return nodes and weights, each by draws, that stand for a pool's shifts from its first.

        They integrate the polynomial through the Chebyshev points of each draw's range.
        """
        most, shares = min(MOST_NODES, len(pool)), self.others.shares[pool]
        if least > most:
            return None
        form = self._at(row, pool).form(self.mean.estimand.parameter, np.arange(len(pool)))
        effects = 0 if form.effects is None else len(np.unique(form.effects.indices))
        if effects * draws.size > MOST_KEPT:  # A rule would hold all their draws at once.
            return None
        pieces = form.by_draws(draws, CHUNK // len(pool))
        first = next(pieces)
        # The range of the first draws says how many nodes to start with.
        units = np.ptp(first, axis=1).max() / 2 * self.mean.estimand.spec.family.link.unitless
        count = max(FEWEST_NODES + NODES_PER_UNIT * units, least)
        if not count <= most:
            return None
        found, step = [], max(BLOCK // len(pool), 1)
        for piece in chain([first], pieces):
            for shifts in np.split(piece, range(step, len(piece), step)):
                low, high = shifts.min(axis=1), shifts.max(axis=1)
                middle, half = (low + high) / 2, (high - low) / 2
                x = (shifts - middle[:, None]) * (1 / np.where(half > 1e-12, half, np.inf))[:, None]
                blocks = (slice(start, start + BLOCK) for start in range(0, len(pool), BLOCK))
                sums = sum(_moments(x[:, own], shares[own], int(count)) for own in blocks)
                found.append(np.vstack([middle - shifts[:, 0], half, sums]))
        middle, half, *moments = np.hstack(found)
        weights = fft.dct(moments, 1, axis=0) / (len(moments) - 1)
        weights[[0, -1]] /= 2
        nodes = np.cos(np.linspace(0, np.pi, len(moments)))[:, None]
        return middle + nodes * half, weights


def _moments(x: Floats, shares: Floats, count: int) -> Floats:
    """Add up the first Chebyshev polynomials along the last axis of `x`.

    Products of two give those of twice the order, so only half of them are evaluated.
    """
    before = np.tile(np.sqrt(shares), (len(x), 1))
    twice, now, spare = 2 * x, before * x, np.empty(x.shape)
    sums = [np.vecdot(before, before), np.vecdot(before, now)]
    while len(sums) < count:
        np.subtract(np.multiply(twice, now, out=spare), before, out=before)
        before, now = now, before
        sums += [2 * np.vecdot(before, before) - sums[0], 2 * np.vecdot(before, now) - sums[1]]
    return np.array(sums[:count])


def _integral(at: Callable[[Floats], Floats], nodes: Floats, weights: Floats) -> Floats | None:
    """Apply a rule, unless the last coefficient of its polynomial shows it to be too coarse."""
    first, last = at(nodes[0]), at(nodes[-1])
    total = weights[0] * first + weights[-1] * last
    alternating = (first - (-1) ** len(nodes) * last) / 2
    for number in range(1, len(nodes) - 1):
        values = at(nodes[number])
        total += weights[number] * values
        (np.subtract if number % 2 else np.add)(alternating, values, out=alternating)
    size = np.fmax.reduce(np.abs(total), axis=0)
    return None if (np.abs(alternating) > TOLERANCE * len(nodes) * size).any() else total
