"""Terms that read the running time of a hazard: their baseline, their scale and their `Clock`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats
from bgam.design.clock import Clock
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.data.expression import columns_of, labels, numbers
from bgam.design.data.table import Table
from bgam.design.data.variables import Variables
from bgam.design.design import Design
from bgam.design.readings import Variable, variables_of
from bgam.design.roles import Roles
from bgam.design.smooths.schemes import scheme_of
from bgam.design.smooths.smooth_term import Signs, SmoothRequest
from bgam.design.terms.coding import code_terms
from bgam.design.terms.effects import Effect
from bgam.design.terms.linear import Product
from bgam.errors import BgamError
from bgam.families.response import Response
from bgam.formula.algebra import Interaction, Terms
from bgam.formula.arguments import as_tuple
from bgam.formula.functions import FUNCTIONS
from bgam.formula.nodes import Node, Place, call

type Penalised = list[SmoothRequest | Effect]

# A rule starts with so many nodes over the whole follow-up, for each function in a curve of time.
NODES_PER_FUNCTION = 1.2
MOST_BREAKS = 200
# Where a term is infinite at zero, the rule follows it down to this share of the smallest time.
SINGULAR = 1e-3
# The crude hazard is measured in bins of at least so many events, and in at most so many bins.
BIN_EVENTS, BINS = 4, 30
# The SD of the log shift about the one that spreads the events evenly.
SHIFT_SD = 2.0
# Groups have few early events each, and a large shift flattens the steep start that parts them,
# where the bands then miss. So it may have only this chance of being too large.
TOO_LARGE = 0.2
# A tie is noted if it can move a survival curve by so many standard errors.
LARGE_TIE = 2.0


def with_baseline(penalised: Penalised, column: str, roles: Roles) -> Penalised:
    """Add a smooth of time, unless one of the smooths holds the hazard's shared course."""

    def is_baseline(item: SmoothRequest | Effect) -> bool:
        if isinstance(item, Effect) or item.grouping or isinstance(item.by, Numeric):
            return False
        return item.has_main_effects and any(each.columns == (column,) for each in item.covariates)

    if any(map(is_baseline, penalised)):
        return penalised
    text = f"s({column})"
    node = Node("call", "s", (Node("name", column, label=column),), text, Place(text, 0, len(text)))
    return [*roles.read(node, "mu"), *penalised]


def shared_changes(terms: Terms, column: str, variables: Variables) -> dict[Product, str]:
    """Return the functions of time that covariates multiply, each with the note that it was added.

    Cox's baseline takes up any such function, and a smooth one cannot. Without them the effects
    would depend on where each covariate has its zero.
    """
    found: dict[Interaction, None] = {}
    for product in terms.products:
        factors = [factor for node in product for factor in _factors(node)]
        own = tuple(factor for factor in factors if columns_of(factor) == (column,))
        if own and {name for node in product for name in columns_of(node)} != {column}:
            found[own] = None
    wanted = tuple(own for own in found if own not in terms.products)
    return {
        product: f"{product.label} was added to the baseline, since an effect changes with it."
        for product in code_terms(replace(terms, intercept=True, products=wanted), variables)[1:]
    }


def _factors(node: Node) -> Iterator[Node]:
    """Take apart a product of several columns, as in ``I(age * log(time) / 10)``."""
    if node.function in ("I", "(", "*", "/") and len(columns_of(node)) > 1:
        for arg in node.args[: 1 if node.function == "/" else None]:
            yield from _factors(arg)
    else:
        yield node


def on_log_scale(
    penalised: Penalised, column: str, shift: float, knots: Mapping[str, Any]
) -> Penalised:
    """Let the smooths read ``log(time + shift)``, unless their basis or knots were chosen."""
    if column in knots:
        return penalised
    name = Node("name", column)
    scaled = call("log1p", call("/", name, shift))

    def changed(item: SmoothRequest | Effect) -> SmoothRequest | Effect:
        if isinstance(item, Effect) or "knots" in item.options:
            return item
        if item.shape:
            # A curve rises in log time just where it does in time, but bends otherwise.
            if Signs.of(item.shape).curvature or item.covariates[0].expression != name:
                return item
            return replace(item, covariates=(replace(item.covariates[0], expression=scaled),))
        named = [b for b in as_tuple(item.options.get("bs")) if b and not scheme_of(b).by_level]
        numeric = [each for each in item.covariates if isinstance(each, Numeric)]
        if named or not numeric or (item.function == "s" and len(numeric) > 1):
            return item
        own = (
            replace(v, expression=scaled) if v.expression == name else v for v in item.covariates
        )
        if item.function == "s" and len(item.covariates) == 1 and numeric[0].expression == name:
            # A graded basis would follow the crowding of the censored times, which says nothing.
            item = replace(item, options={"bs": "tp"} | item.options)
        return replace(item, covariates=tuple(own))

    return [changed(item) for item in penalised]


def shift_for(response: Response, penalised: Penalised, table: Table, column: str) -> float:
    """Choose the shift under which the crude log hazards are most like stiff splines.

    A small one suits a hazard that is steep near zero, and a large one leaves time as it is. Groups
    with curves of their own are judged apart: one may fall as steeply as another rises.
    """
    times, _, totals = _events(response)
    first, last = response.starts.min(), response.y.max()
    middle = times[np.searchsorted(totals, totals[-1] / 2)]
    # The median event is halfway along the scale, where any shift can put it there.
    even = (middle**2 - first * last) / max(first + last - 2 * middle, 1e-9 * last)
    even = np.clip(even, times[0], last)
    shifts = last * 2.0 ** -np.arange(np.log2(last / times[0]) + 1.01)
    factors = {
        item.by.expression: item.by.codes(table)
        for item in penalised
        if isinstance(item, SmoothRequest)
        and isinstance(item.by, Factor)
        and any(column in each.columns for each in item.covariates)
    }
    groups = [np.flatnonzero(codes == c) for codes in factors.values() for c in np.unique(codes)]
    prior = -(np.log(shifts / even) ** 2) / (2 * SHIFT_SD**2)
    apart = (_crude_evidence(response.take(rows), shifts) for rows in groups)
    if found := [each for each in apart if each is not None]:
        chances = special.softmax(sum(found) + prior)
        return float(shifts[np.searchsorted(chances.cumsum(), 1 - TOO_LARGE)])
    together = _crude_evidence(response, shifts)
    return float(even if together is None else shifts[np.argmax(together + prior)])


def _events(response: Response) -> tuple[Floats, Floats, Floats]:
    """Return the events' times in order, their weights, and the running total of those."""
    happened = np.flatnonzero(response.events)
    order = happened[np.argsort(response.y[happened])]
    return response.y[order], response.weights[order], response.weights[order].cumsum()


def _crude_evidence(response: Response, shifts: Floats) -> Floats | None:
    """Return the restricted likelihood of binned log rates for each shift, given enough."""
    weights, starts = response.weights, response.starts
    times, counts, totals = _events(response)
    size = min(int(counts.sum() / BIN_EVENTS), BINS)
    if size < 5:
        return None
    # The first bins hold the fewest events, since the start is where the shifts differ.
    marks = np.union1d(
        np.linspace(0, totals[-1], size + 1), np.geomspace(BIN_EVENTS, totals[-1], 8)
    )
    marks = marks[np.diff(marks, prepend=0.0) > BIN_EVENTS / 2] * (1 - 1e-9)
    distinct = np.unique(times)
    places = np.unique(np.searchsorted(distinct, times[np.searchsorted(totals, marks)]))
    if len(places) < 5:
        return None
    edges = np.append(starts.min(), (distinct + np.append(distinct[1:], distinct[-1]))[places] / 2)
    events = np.bincount(np.searchsorted(edges[1:], times), counts)
    at_risk = np.diff(
        [weights @ (np.minimum(response.y, e) - np.minimum(starts, e)) for e in edges]
    )
    centres = times[np.searchsorted(totals, (events.cumsum() - events / 2) * (1 - 1e-9))]
    return _evidence(np.log1p(centres / shifts[:, None]), np.log(events / at_risk), events)


def _evidence(x: Floats, y: Floats, precisions: Floats) -> Floats:
    """Return the log evidence for a cubic spline through `y`, along each row of `x`."""
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    roots = np.sqrt(precisions)
    lines = np.stack([roots + 0 * x, roots * x], axis=-1)
    free = np.linalg.qr(lines, mode="complete")[0][..., 2:] * roots[:, None]
    sizes, axes = np.linalg.eigh(free.mT @ np.abs(x[:, :, None] - x[:, None]) ** 3 @ free)
    squares = np.square(axes.mT @ (y @ free)[..., None])
    variances = 1 + np.maximum(sizes, 0.0)[..., None] * np.geomspace(1e-4, 10, 11)
    return special.logsumexp(-(np.log(variances) + squares / variances).sum(axis=1) / 2, axis=-1)


def notes_on(response: Response, column: str) -> Iterator[str]:
    """Say where the times or the weights may not be read as the user means them."""
    weights = response.weights
    if (weights % 1).any():
        yield (
            "A weight counts as so many subjects. For sampling or inverse-probability weights the "
            "estimates hold, but not the intervals, tests or smoothness: bootstrap the subjects."
        )
        weights = np.ones(len(weights))
    times, codes = np.unique(response.y, return_inverse=True)
    events = np.bincount(codes, weights * response.events)
    # Half of Kaplan and Meier's step, in about its standard errors.
    gaps = events / 2 / np.sqrt(np.maximum(events.cumsum(), 1.0))
    if gaps[worst := gaps.argmax()] > LARGE_TIE:
        yield (
            f"{events[worst]:,.0f} events are tied at {column} = {times[worst]:g}. Times are taken "
            "as exact, so a smooth curve passes halfway down such a step. If they were rounded "
            "up, subtract half a unit from each event's; if they are visits, give the intervals "
            "with censored()."
        )


def clock_for(design: Design, column: str, shift: float, response: Response) -> Clock:
    """Suit a rule to a model's times and terms."""
    first, last = float(response.starts.min()), float(response.y.max())
    moving = [term for term in design.terms if column in term.columns]
    for term in moving:
        if term.grouping and column in term.grouping.columns:
            raise BgamError(f"{term.label}: {column} is the running time, and names no group.")
    variables = *design.offsets["mu"], *variables_of(tuple(moving))
    if not is_defined_at(variables, design.table, column, first):
        shift = min(shift, float(response.y.min())) * SINGULAR
    steps = [
        node
        for each in variables
        for node in _steps(each.expression, column, each.label, not isinstance(each, Numeric))
    ]
    curves = [t for t in moving if sum(isinstance(v, Numeric) for v in variables_of(t)) == 1]
    density = NODES_PER_FUNCTION * max([10, *(term.width + 1 for term in curves)])
    clock = Clock(column, first, last, shift, np.empty(0), density)
    return replace(clock, breaks=np.unique([t for node in steps for t in _jumps(clock, node)]))


def is_defined_at(variables: Iterable[Variable], table: Table, column: str, time: float) -> bool:
    """Tell whether some variables have values at a time, as ``log(time)`` has none at zero."""
    table = table.take(slice(1))
    table.numbers[column] = np.array([time])
    numeric = (each.expression for each in variables if isinstance(each, Numeric))
    return all(np.isfinite(numbers(node, table)[0]) for node in numeric)


def _steps(node: Node, column: str, label: str, is_factor: bool = False) -> Iterator[Node]:
    """Yield the parts of a variable that jump as time runs."""
    if column not in columns_of(node):
        return
    slopes = FUNCTIONS[node.value].slopes if node.function in FUNCTIONS else ()
    if node.function == "%%":
        node, slopes = call("%/%", *node.args), ("0",)
    inner = [step for arg in node.args for step in _steps(arg, column, label)]
    if inner:
        yield from inner
    elif node.function == "cut" or (set(slopes) == {"0"} and node.function not in ("==", "!=")):
        if len(columns_of(node)) > 1:
            raise BgamError(
                f"{label} jumps at a time that differs between rows. Split each row there, and "
                "write Surv(start, stop, event) with a column for it."
            )
        yield node
    elif is_factor or node.function in ("==", "!=", "among"):
        raise BgamError(
            f"{label} picks out single values of {column}, which is the running time. For periods, "
            f"write cut({column}, c(0, 30, Inf)) or I({column} > 30)."
        )


def _jumps(clock: Clock, node: Node) -> Floats:
    """Find the last time before each change of a step function."""

    def read(times: Floats) -> Any:
        table = Table({clock.column: times}, {}, times < 0, pd.RangeIndex(len(times)))
        return labels(node, table).codes if node.function == "cut" else numbers(node, table)

    grid = np.union1d(clock.spaced(2000), np.linspace(clock.first, clock.last, 8000))[1:]
    values = read(grid)
    changes = np.flatnonzero(values[1:] != values[:-1])
    if len(changes) > MOST_BREAKS:
        raise BgamError(
            f"A term jumps more than {MOST_BREAKS} times as {clock.column} runs. Use fewer "
            f"steps, or a smooth of {clock.column}."
        )
    low, high = grid[changes], grid[changes + 1]
    for _ in range(64 * bool(len(changes))):
        middle = (low + high) / 2
        same = read(middle) == values[changes]
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return low
