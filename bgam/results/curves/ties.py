"""Find the columns that were computed from others, as the formula could have done.

A curve that moved ``x`` and held ``x_squared`` would run through rows that cannot occur.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from bgam.arrays import Bools, Floats
from bgam.design.data.expression import TRUTH, numbers
from bgam.design.data.table import Table
from bgam.design.readings import evaluated, substituted
from bgam.formula.nodes import Node, call, constant
from bgam.results.estimates.layout import determines
from bgam.specification import Specification

FEW_VALUES = 10  # A number with no more distinct values than this can serve as a factor.
SCREENED = 48  # So many rows rule out nearly every pair of columns.
# How far a computed column may be from its formula, as a share of its range: in full precision,
# and after a file has rounded it. The latter needs this many values beyond those that were fitted.
EXACT, ROUNDED, SPARE = 1e-7, 2e-3, 4
# The chance that groups lie in separate stretches of a number, below which they were cut from it.
# The second is for groups with gaps between them, of which there must be at least `VISITS`.
CHANCE, CHANCE_APART, VISITS = 1e-3, 1e-4, 4


def is_few(values: Floats, most: int = FEW_VALUES) -> bool:
    """Tell whether numbers take few values. The first rows mostly settle that they do not."""
    return values.ndim == 1 and all(len(pd.unique(v)) <= most for v in (values[:SCREENED], values))


def is_binary(values: Floats) -> bool:
    """Tell whether numbers take two values, and so code a factor."""
    return is_few(values, 2) and not is_few(values, 1)


def _screened(table: Table) -> Table:
    return table.take(slice(None, None, len(table) // SCREENED + 1))


def formulas(
    table: Table, numeric: Sequence[str], factors: Sequence[str], free: Sequence[str]
) -> dict[str, Node]:
    """Write those of the `free` columns that can be as expressions of the other columns."""
    some = _screened(table)
    found: dict[str, Node] = {}

    def add(name: str, node: Node | None) -> None:
        if node is not None:
            gone = {Node("name", name): node}
            found.update({other: substituted(own, gone) for other, own in found.items()})
            found[name] = node

    # Products come first, since a dummy is also intervals of its product with a positive number.
    for name in (*numeric, *factors):
        others = [c for c in (*numeric, *factors) if c != name and c not in found]
        if name not in found and (pair := _product(table, some, name, others)):
            made, formula = _derived(some, name, *pair)
            add(made, formula if made in free else None)
    # Every curve that is looked for is monotone, or turns at most twice.
    curves = {
        root: {
            name: node
            for name in free
            if name != root
            and name in numeric
            and np.count_nonzero(np.diff(_changes(some, root, name))) <= 2
            if (node := _curve(table, root, name))
        }
        for root in numeric
    }
    # The others follow the columns that a query names, and else the one that explains the most.
    roots = sorted(numeric, key=lambda root: (root in free, -len(curves[root])))
    for relate in (lambda root, name: curves[root].get(name), partial(intervals, table)):
        for root, name in product(roots, free):
            if root != name and root not in found and name not in found:
                add(name, relate(root, name))
    return found


def excluded(spec: Specification, named: Sequence[str], free: Sequence[str]) -> dict[str, Any]:
    """Find the `free` dummies that are never on beside a `named` one, with their off values."""
    table, counts = spec.design.table, spec.counts

    def dummy(name: str) -> Bools | None:
        if name in table.numbers:
            values = table.numbers[name]
            return values == 1 if is_few(values, 2) and np.isin(values, (0, 1)).all() else None
        return table.labels[name].codes == 1 if table.labels[name].names == TRUTH else None

    ons = [on for name in named if (on := dummy(name)) is not None]
    return {
        name: 0 if name in table.numbers else False
        for name in (free if ons else ())
        if (own := dummy(name)) is not None
        # Some rows must have neither, and chance would have given several both.
        and any(
            not (on & own).any()
            and not (on | own).all()
            and (counts @ on) * (counts @ own) > 3 * counts.sum()
            for on in ons
        )
    }


def _changes(some: Table, root: str, name: str) -> Floats:
    """Return the signs of a column's changes, in the order of a number."""
    values = some.numbers[name] if name in some.numbers else some.labels[name].codes
    changes = np.sign(np.diff(values[np.argsort(some.numbers[root], kind="stable")]))
    return changes[changes != 0]


def _curve(table: Table, root: str, name: str) -> Node | None:
    """Write a number as a polynomial of another, of its logarithm or the like, or as a hinge."""
    x, z = table.numbers[root], table.numbers[name]
    first = np.unique(x, return_index=True)[1]
    chosen = first[np.unique(np.linspace(0, len(first) - 1, 500).astype(int))]
    fallback = None
    for inner, degree in _shapes(Node("name", root), x[chosen], z[chosen]):
        u, spare = evaluated(inner, root, x[chosen]), len(chosen) - degree - 1
        # Any two values lie on a line, so then the rows must show that they go together.
        if not np.isfinite(u).all() or not np.ptp(u) or (spare < 1 and len(chosen) + degree > 3):
            continue
        weights = np.polynomial.polynomial.polyfit((u - u.mean()) / np.ptp(u), z[chosen], degree)
        unit = call("/", call("+", inner, -u.mean()), float(np.ptp(u)))
        node = constant(float(weights[-1]))
        for weight in weights[-2::-1]:
            node = call("+", call("*", node, unit), float(weight))
        if np.abs(evaluated(node, root, x[chosen]) - z[chosen]).max() > ROUNDED * np.ptp(z):
            continue
        miss = np.abs(evaluated(node, root, x) - z).max() / np.ptp(z)
        if miss < EXACT and len(x) > len(chosen) * (spare < 1):
            return node
        if miss < ROUNDED and spare >= SPARE and (fallback is None or miss < fallback[0] / 2):
            fallback = miss, node
    return fallback and fallback[1]


def _shapes(name: Node, x: Floats, z: Floats) -> Iterator[tuple[Node, int]]:
    """Yield expressions of a column, each with the degree of a polynomial in it."""
    yield from ((inner, 1) for inner in (name, call("square", name), call("/", 1.0, name)))
    yield from ((call(function, name), 1) for function in ("log", "log1p", "sqrt", "cbrt"))
    if z.min() > 0:
        rate = np.log(z[-1] / z[0]) / (x[-1] - x[0])
        yield call("exp", call("*", call("+", name, -x[0]), rate)), 1
    for function, a, b, flat in (("pmax", -1, -2, 0), ("pmin", 0, 1, -1)):
        if len(np.unique(z)) > 2 and len(x) > 3 and z[a] != z[b]:
            far = b if z[len(z) // 2] == z[flat] else len(z) // 2
            bend = x[a] + (z[flat] - z[a]) * (x[far] - x[a]) / (z[far] - z[a] or np.inf)
            yield call(function, name, float(bend)), 1
    yield from ((name, 2), (name, 3), (call("log", name), 2))


def intervals(table: Table, root: str, name: str) -> Node | None:
    """Write a column of few values as intervals of a number."""
    is_number = name in table.numbers
    most = FEW_VALUES if is_number else SCREENED // 2
    if len(_changes(_screened(table), root, name)) > most:
        return None
    codes, values = pd.factorize(table.numbers[name] if is_number else table.labels[name].codes)
    x, first, places = np.unique(table.numbers[root], return_index=True, return_inverse=True)
    if not 2 <= (count := len(values)) <= min(most, len(x) - 1) or not determines(places, codes):
        return None
    own, gaps = codes[first], np.diff(x)
    cuts = np.diff(own) != 0
    even = np.allclose(gaps, gaps[0], rtol=0.1, atol=0)
    # One level may lie at both ends of a schedule, as winter does.
    if cuts.sum() > count - (not even) or cuts.all():
        return None
    # Groups can also lie apart by chance, or by their nature. A cut leaves no gap, unless it sets
    # zero apart, or there are too many to be anything but visits.
    chance = np.exp(gammaln(count + 1) + gammaln(np.bincount(own) + 1).sum() - gammaln(len(x) + 1))
    repeated = len(codes) >= 2 * len(x) and (even or len(x) <= FEW_VALUES)
    any_or_none = count == 2 and cuts[0] and x[0] == 0 and np.count_nonzero(places == 0) > 2
    designed = any_or_none or (repeated and (count == 2 or len(x) >= 2 * count))
    closed = gaps[cuts & (x[:-1] != 0)].max(initial=0) <= 2 * gaps[~cuts].max()
    visits = count >= VISITS and chance < CHANCE_APART
    if not (visits or (closed and (designed or chance < CHANCE))):
        return None
    breaks = (x[:-1] + gaps / 2 * (x[:-1] != 0))[cuts].tolist()
    levels = values[own[np.r_[True, cuts]]]
    column = Node("name", root)
    if is_number:
        node = constant(float(levels[-1]))
        for end, level in zip(breaks[::-1], levels[-2::-1], strict=True):
            node = call("ifelse", call("<=", column, end), float(level), node)
        return node
    names = tuple(table.labels[name].names[level] for level in levels)
    return call("cut", column, *map(constant, ((-np.inf, *breaks, np.inf), names, True, False)))


def _product(
    table: Table, some: Table, name: str, others: Sequence[str]
) -> tuple[Node, Node] | None:
    """Write a column as an interaction: the product of two numbers or indicators of a level."""

    def parts(column: str) -> list[Node]:
        own = Node("name", column)
        if column in table.numbers:
            return [own, call("square", own)]
        names = table.labels[column].names
        return [call("%in%", own, constant((n,))) for n in names if len(names) <= FEW_VALUES]

    if len(others) < 2 or (name not in table.numbers and table.labels[name].names != TRUTH):
        return None
    target = parts(name)[name not in table.numbers]
    nodes = [node for column in others for node in parts(column)]
    wanted = numbers(target, some)
    # A factor of the product is not zero wherever the product is not.
    known = {n: v for n in nodes if ((v := numbers(n, some)) != 0)[wanted != 0].all()}
    for first, second in combinations(known, 2):
        if np.abs(known[first] * known[second] - wanted).max() <= 1e-6 * np.abs(wanted).max():
            node = call("*", first, second)
            if np.allclose(numbers(node, table), numbers(target, table), rtol=1e-6, atol=0):
                return first, second
    return None


def _derived(some: Table, name: str, first: Node, second: Node) -> tuple[str, Node]:
    """Tell which column of a product was computed, and how. A quotient has endless digits."""

    def is_short(column: str) -> bool:
        return all(abs(float(f"{x:.7g}") - x) <= 1e-13 * abs(x) for x in some.numbers[column])

    if name not in some.numbers:
        return name, call("!=", call("*", first, second), 0.0)
    for quotient, divisor in ((first, second), (second, first)):
        long = quotient.kind == "name" and not is_short(quotient.value)
        if long and is_short(name) and numbers(divisor, some).all():
            return quotient.value, call("/", Node("name", name), divisor)
    return name, call("*", first, second)
