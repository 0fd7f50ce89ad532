"""From formulas and data to a `Design`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bgam import limits
from bgam.arguments import read_flag
from bgam.arrays import Floats
from bgam.design.categories import SHARED, by_category, with_shared
from bgam.design.data.covariate import Numeric
from bgam.design.data.frames import Frame
from bgam.design.data.sample import Sample
from bgam.design.data.variables import AS_FACTOR, Variables
from bgam.design.design import Design
from bgam.design.outcome import Outcome, by_position, read_outcome
from bgam.design.predictor import Predictor
from bgam.design.roles import Roles
from bgam.design.running_time import (
    clock_for,
    notes_on,
    on_log_scale,
    shared_changes,
    shift_for,
    with_baseline,
)
from bgam.design.smooths.learning import build_smooths
from bgam.design.smooths.sizes import Choices, FreeBasis, Sizes
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.design.terms.effects import Effect, Groupings
from bgam.design.terms.term import Term
from bgam.errors import BgamError, listing, unknown
from bgam.families.base import Family
from bgam.families.registry import check_censoring
from bgam.families.response import RawResponse
from bgam.formula.algebra import Terms, expand
from bgam.formula.arguments import CONSTANTS
from bgam.formula.nodes import Node
from bgam.formula.parser import parse_formula
from bgam.frequencies import Frequencies

type Plan = Callable[[Choices | None], tuple[Design, list[FreeBasis]]]


def build_design(
    formula: str | Sequence[str], data: Any, **options: Any
) -> tuple[Design, RawResponse]:
    """Do as `plan_design`, and learn every term with mgcv's defaults."""
    plan, response = plan_design(formula, data, **options)
    return plan(None)[0], response


def plan_design(
    formula: str | Sequence[str],
    data: Any,
    *,
    family: Family | None = None,
    weights: str | None = None,
    knots: Mapping[str, Any] | None = None,
    select: bool = False,
    factors: Sequence[str] = (),
    numerics: Sequence[str] = (),
    implied: Sequence[str] = (),
    serial: bool = False,
) -> tuple[Plan, RawResponse]:
    """Read the formulas against the data. The plan then learns the terms, for any `Choices`.

    Parameters
    ----------
    formula
        One formula, or a list whose later entries are for other parameters of the family.
    family
        Says how many observations each row stands for. Without it, each is one.
    weights
        The name of a column of prior weights.
    knots
        Knots by covariate, in the covariate's own units.
    select
        Whether the null space of each smooth is penalised too.
    factors, numerics
        Further columns in use, which join the mask of missing values.
    implied
        Further formulas, each of which gives way to the user's own for its parameter.
    serial
        Whether the model has a correlation structure.
    """
    _check_arguments(formula, weights, knots, select)
    formulas = (formula,) if isinstance(formula, str) else tuple(formula)
    frame = Frame(data)
    numerics = [*numerics, *([] if weights is None else [weights])]
    left, sides = _expand(formulas, implied, frame, [*factors, *numerics])
    sample = _sample(frame, left, sides, factors, numerics)
    variables = Variables(sample)
    outcome, response = _read_response(left, variables, family, weights)
    running = outcome.time if family and family.running else None
    _check_response_apart(outcome, sides, running)

    if contrasts := family.prepare(response)[0].contrasts if family else ():
        sides = by_category(sides, contrasts)
        sample.copies.add(SHARED)

    roles = Roles(Groupings(variables))
    predictors = [Predictor(name, terms, roles) for name, terms in sides.items()]
    for predictor in predictors:
        predictor.survey()
    for predictor in predictors:
        predictor.read()
    if running:
        main, timed = predictors[0], family.prepare(response)[1]  # type: ignore[union-attr]
        shift = shift_for(timed, main.penalised, sample.table, running)
        sample.notes += notes_on(timed, running)
        main.implied |= shared_changes(main.terms, running, variables)
        main.penalised = with_baseline(main.penalised, running, roles)
        main.penalised = on_log_scale(main.penalised, running, shift, knots or {})
    offsets = {name: tuple(map(variables.numeric, terms.offsets)) for name, terms in sides.items()}
    limits.check_size(len(sample.table), [size for each in predictors for size in each.sizes()])
    remarks = list(sample.notes)

    def plan(choices: Choices | None) -> tuple[Design, list[FreeBasis]]:
        sample.notes[:] = remarks
        fields = len(predictors) == 1 and not (running or serial)
        built, sizes = _learn(predictors, roles, knots or {}, bool(select), choices, fields)
        design = Design(
            formulas=formulas,
            terms=tuple(term for term, _ in built),
            predictors=tuple(sides),
            outcome=outcome,
            offsets=offsets,
            data=sample.data,
            columns=sample.columns,
            weights=weights,
            dropped=sample.dropped,
            dropped_rows=sample.dropped_rows,
            notes=tuple(dict.fromkeys(sample.notes)),
            sizes=sizes.stated,
        )
        # Seed the caches, so that nothing is evaluated twice.
        vars(design).update(table=sample.table, training=tuple(values for _, values in built))
        _check_names(design.terms)
        if running:
            design = design.timed_by(clock_for(design, running, shift, timed))
        if contrasts:
            return with_shared(design, sizes.free, choices is not None)
        return design, sizes.free

    return plan, response


def _read_response(
    left: Node, variables: Variables, family: Family | None, weights: str | None
) -> tuple[Outcome, RawResponse]:
    """Read the left side, and tell `variables` how many observations each row stands for."""
    table = variables.sample.table
    if family and weights and not family.precision_weights and table.numbers[weights].min() > 0:
        # The left side may itself learn from the rows, as scale(y) does.
        variables.frequencies = Frequencies.of(table.numbers[weights])
    outcome = read_outcome(left, variables)
    response = outcome.read(table, weights)
    if family:
        check_censoring(family, response)
        variables.frequencies = family.frequencies(family.prepare(response)[1])
    return outcome, response


def _check_arguments(formula: Any, weights: Any, knots: Any, select: Any) -> None:
    several = isinstance(formula, list | tuple) and len(formula) > 0
    if not all(isinstance(text, str) for text in (formula if several else [formula])):
        raise BgamError(
            "The formula must be a string such as 'y ~ s(x)', or a list of strings; "
            f"got {type(formula).__name__}."
        )
    if not isinstance(weights, str | None):
        raise BgamError(
            f"weights must be a column's name; got {type(weights).__name__}. "
            "Put the weights in the data."
        )
    if not isinstance(knots, Mapping | None):
        raise BgamError("knots must be a dictionary by covariate, as in {'month': [0.5, 12.5]}.")
    read_flag("select", select)


def _expand(
    formulas: tuple[str, ...], implied: Sequence[str], frame: Frame, reserved: Sequence[str]
) -> tuple[Node, dict[str, Terms]]:
    """Give the response, and the terms of each predictor."""
    (response, right), *others = map(parse_formula, formulas)
    response = by_position(response)
    taken = {*reserved, *(name.value for name in response.names())}
    places = {place for name in taken for place in frame.names.matching(name)}
    everything = [name for place, name in enumerate(frame.names) if place not in places]
    sides = {"mu": expand(right, everything)}
    for left, right in others:
        if left.kind != "name":
            raise left.error("A further formula starts with a parameter, as in 'sigma ~ s(x)'.")
        if left.value in sides:
            raise left.error(f"There is already a formula for {left.value}. Join the two.")
        sides[left.value] = expand(right, everything)
    for left, right in map(parse_formula, implied):
        sides.setdefault(left.value, expand(right, everything))
    return response, sides


def _sample(
    frame: Frame,
    left: Node,
    sides: dict[str, Terms],
    factors: Sequence[str],
    numerics: Sequence[str],
) -> Sample:
    series = {}
    nodes = [left, *(node for terms in sides.values() for node in terms.nodes())]
    for node in nodes:
        for name in node.names():
            is_constant = name.value in CONSTANTS and name.value not in frame.names
            if name.value not in series and (not is_constant or name is node):
                with name.blamed():
                    series[name.value] = frame.read(name.value, response=node is left)
    series |= {name: frame.read(name) for name in (*factors, *numerics) if name not in series}
    if not series:
        raise left.error("The response must be a column. A name with spaces goes in `backquotes`.")
    _fill_limits(series, left, nodes[1:])
    declared = {name for node in nodes for name in _declared(node)}
    sample = Sample(series, frame.index, declared, frame.tidied)
    for column in factors:
        sample.use_as_factor(column)
    for column in numerics:
        if sample.columns[column].entries:
            raise BgamError(f"Column {column!r} must hold one number in each row, not an array.")
        if sample.columns[column].kind == "factor":
            found = sample.misreading(column, needed=True) or (
                f"labels such as {listing(sample.table.labels[column].names[:3])}. Recode them."
            )
            raise BgamError(f"Column {column!r} must hold numbers, but it holds {found}")
    return sample


def _fill_limits(series: dict[str, pd.Series], left: Node, others: Sequence[Node]) -> None:
    """Keep the rows that lack an upper limit, which only intervals need, by giving them `y`."""
    if left.function != "censored" or len(left.positional) != 3:
        return
    y, status, upper = ([name.value for name in arg.names()] for arg in left.positional)
    elsewhere = {*y, *status, *(name.value for node in others for name in node.names())}
    own = [name for name in upper if name in series and name not in elsewhere]
    if len(own) == 1 and y and y[0] in series:
        limits = series[own[0]]
        kept = (limits.notna() & ~limits.isin([np.inf])).to_numpy()
        series[own[0]] = limits.astype(object).where(kept, series[y[0]].array).infer_objects()


def _declared(node: Node) -> Iterator[str]:
    """Yield the columns that stand inside ``C()`` and its like."""
    for arg in node.args:
        if node.function in AS_FACTOR and arg.kind == "name":
            yield arg.value
        yield from _declared(arg)


def _check_response_apart(outcome: Outcome, sides: dict[str, Terms], running: str | None) -> None:
    """Refuse a predictor that gives the response away. The `running` time does not."""
    parts = [outcome.variable, outcome.event] if outcome.event else [outcome]
    own = {part.columns[0] for part in parts if len(part.columns) == 1} - {running}
    for name in (name for node in sides["mu"].nodes() for name in node.names()):
        if name.value in own:
            remedy = ""
            if outcome.event and name.value in outcome.variable.columns:
                remedy = " For effects that change with time, use family='hazard'."
                if running:
                    remedy = f" To use the running time, make {outcome.label} a column of the data."
            raise name.error(
                f"{name.label} is the response, so it cannot also be a predictor.{remedy}"
            )


def _learn(
    predictors: list[Predictor],
    roles: Roles,
    knots: Mapping[str, Any],
    select: bool,
    choices: Choices | None,
    fields: bool,
) -> tuple[list[tuple[Term, Floats]], Sizes]:
    """Make every term, in order, with its values."""
    parametric = {each.name: each.parametric() for each in predictors}
    requests = [item for p in predictors for item in p.penalised if isinstance(item, SmoothRequest)]
    roles.check_ids(requests)
    unpenalised = {
        name: np.hstack([values for _, values in found])
        for name, found in parametric.items()
        if found and requests
    }
    knots = _encoded(knots, requests, roles.sample)
    learned, sizes = build_smooths(
        requests, roles.variables, unpenalised, knots, select, choices, fields
    )
    smooths, built = iter(learned), []
    for each in predictors:
        built += parametric[each.name]
        for item in each.penalised:
            if isinstance(item, Effect):
                built.append(item.build(roles.variables, each.name))
            else:
                built += next(smooths)
    return built, sizes


def _encoded(
    knots: Mapping[str, Any], requests: list[SmoothRequest], sample: Sample
) -> dict[str, Any]:
    """Key the knots by the covariates' labels, and turn dates and durations into days."""
    labels = dict.fromkeys(each.label for request in requests for each in request.covariates)
    numeric = {each.label for r in requests for each in r.covariates if isinstance(each, Numeric)}
    encoded = {}
    for key, values in knots.items():
        label = key if key in labels else "".join(str(key).split())
        if label not in labels:
            raise unknown("covariate of a smooth in knots,", key, labels)
        column = sample.columns.get(label)
        dated = column is not None and label in numeric and column.kind != "numeric"
        encoded[label] = column.encode(values) if column and dated else values
    return encoded


def _check_names(terms: Sequence[Term]) -> None:
    labels = Counter(term.label for term in terms)
    names = Counter(name for term in terms if term.grouping is None for name in term.names)
    for name, count in (*labels.items(), *names.items()):
        if count > 1:
            raise BgamError(
                f"Two terms or coefficients would both be called {name!r}. Remove the repeated "
                "term, or rename the column."
            )
