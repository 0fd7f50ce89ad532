"""From the smooths that a formula asks for to centred, scaled and identifiable terms."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.bases.context import is_number
from bgam.design.data.covariate import Factor, Numeric, columns_read
from bgam.design.data.sample import Sample
from bgam.design.data.table import Table
from bgam.design.data.variables import Variables
from bgam.design.smooths.anchor import anchored
from bgam.design.smooths.block import Block
from bgam.design.smooths.by_level import curve_block, random_curves, zero_sum_block
from bgam.design.smooths.field import FieldTerm, field_block
from bgam.design.smooths.margin import Learner
from bgam.design.smooths.overlap import shared_directions, unpenalised_factor
from bgam.design.smooths.rows import Rows, rows_of
from bgam.design.smooths.schemes import scheme_of
from bgam.design.smooths.shaped import shaped_block
from bgam.design.smooths.sizes import Choices, Sizes
from bgam.design.smooths.smooth_term import SmoothRequest, SmoothTerm
from bgam.design.smooths.tensor import tensor_block
from bgam.design.terms.field import Field
from bgam.design.terms.term import Penalty, prefix_of


@dataclass(eq=False)
class _Draft:
    """A term whose columns may still lose directions that other terms have."""

    request: SmoothRequest
    label: str
    parent: str
    level: int | None
    block: Block
    values: Floats
    tau_label: str
    field: Field | None


def build_smooths(
    requests: Sequence[SmoothRequest],
    variables: Variables,
    parametric: Mapping[str, Floats],
    knots: Mapping[str, Any],
    select: bool,
    choices: Choices | None,
    fields: bool,
) -> tuple[list[list[tuple[SmoothTerm, Floats]]], Sizes]:
    """Learn every smooth of a model. Give each request's terms with their values, and the sizes.

    What is decided on the user's behalf joins the sample's notes.

    Parameters
    ----------
    parametric
        The unpenalised columns of each predictor, which smooths must not repeat.
    knots
        By covariate, in the table's units.
    select
        Whether to penalise each smooth's null space too.
    choices
        What the data have asked of the bases left to them; None if all defaults are mgcv's.
    fields
        Whether the rest of the model lets a large map stay sparse.
    """
    sample, table, parents = variables.sample, variables.sample.table, _parents(requests)
    requests = [_checked(request) for request in requests]
    drafts: list[list[_Draft]] = [[] for _ in requests]
    learners = {}
    for linked in _linked(requests):
        asked = (
            None if choices is None else {m: c for (i, m), c in choices.items() if i == linked[0]}
        )
        if linked not in variables.learned or not variables.learned[linked][0].follows(asked):
            members = _sharing_options([requests[index] for index in linked])
            rows = rows_of(members, table, variables.frequencies)
            learner = Learner(members[0], rows.x, rows.frequencies, knots, [], asked)
            found = _field(learner, rows, select) if fields else None
            found = found or _learn(learner, members, rows, sample, select)
            variables.learned[linked] = learner, *found
        learners[linked], block, members, values = variables.learned[linked]
        sample.notes += learners[linked].notes
        for index, request, own in zip(linked, members, values, strict=True):
            shared = parents[linked[0]] if "id" in request.options else None
            for label, level, part in _by_level(request, parents[index], own, table, requests):
                names, field = (label, parents[index]), learners[linked].maps.get(0)
                drafts[index].append(
                    _Draft(request, *names, level, block, part, shared or label, field)
                )
    for predictor in dict.fromkeys(request.predictor for request in requests):
        fixed = [
            draft
            for own in drafts
            for draft in own
            if draft.request.predictor == predictor and draft.request.grouping is None
        ]
        unpenalised = parametric.get(predictor, np.empty((len(table), 0)))
        sample.note(predictor, *_separate(fixed, unpenalised))
    built = [[_with_values(draft, table) for draft in own] for own in drafts]
    sizes = Sizes()
    for linked, learner in learners.items() if choices is not None else ():
        terms = tuple(term for index in linked for term, _ in built[index])
        sizes.add(linked[0], learner, terms, drafts[linked[0]][0].block)
    return built, sizes


def _parents(requests: Sequence[SmoothRequest]) -> list[str]:
    """Label each request as mgcv does, numbering any that would come out the same."""
    labels, seen = [], Counter[str]()
    for request in requests:
        last = [request.grouping.label] if request.grouping and request.function == "s" else []
        label = prefix_of(request.predictor) + request.function
        label += f"({','.join(request.labels + last)})"
        label += f":{request.by.label}" if request.by else ""
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label}#{seen[label]}")
    return labels


def _checked(request: SmoothRequest) -> SmoothRequest:
    """Check the arguments that no basis sees, and drop those that only ask for the default."""
    options = dict(request.options)
    if options.get("k") == -1:  # mgcv's way to ask for the default
        del options["k"]
    if not request.labels:
        raise request.refuse("a smooth needs a numeric covariate, as in s(x).")
    if not isinstance(options.get("id", ""), str | int | float):
        raise request.refuse(f"id must be one number or name, not {options['id']!r}.")
    if request.function == "s" and options.get("fx", False) not in (True, False):
        raise request.refuse(f"fx must be TRUE or FALSE, not {options['fx']!r}.")
    if request.function == "s" and request.grouping is not None and options.get("fx"):
        raise request.refuse("random curves cannot be unpenalised. Use by= with fx=TRUE.")
    covariates = request.covariates
    if scheme_of(options.get("bs")).zero_sum:
        covariates = tuple(sorted(covariates, key=lambda each: isinstance(each, Numeric)))
    return replace(request, options=options, covariates=covariates)


def _linked(requests: Sequence[SmoothRequest]) -> list[tuple[int, ...]]:
    """Group the requests' positions by ``id``."""
    groups: dict[object, list[int]] = {}
    for index, request in enumerate(requests):
        key = str(request.options["id"]) if "id" in request.options else index
        groups.setdefault(key, []).append(index)
    return [tuple(group) for group in groups.values()]


def _sharing_options(members: list[SmoothRequest]) -> list[SmoothRequest]:
    """Give all the smooths of one ``id`` the same arguments, which must not conflict."""

    def form(request: SmoothRequest) -> object:
        levels = [each.levels if isinstance(each, Factor) else None for each in request.covariates]
        random = request.grouping is None, list(request.random_margins)
        return request.function, levels, random, isinstance(request.by, Numeric)

    first, options = members[0], dict(members[0].options)
    for request in members[1:]:
        clashes = [
            name
            for name, value in request.options.items()
            if name != "id" and options.setdefault(name, value) != value
        ]
        # A shape is a claim about one curve, so it is never passed on as the other arguments are.
        if bool(request.shape) != bool(first.shape):
            clashes = ["shape"]
        if clashes or form(request) != form(first):
            what = " and ".join(clashes) or "their kind, variables or kind of by"
            raise request.refuse(
                f"it shares id={options['id']!r}, and so one basis, with {first.text}, but they "
                f"differ in {what}. Make them alike, or use different ids."
            )
    return [replace(request, options=options) for request in members]


def _field(
    learner: Learner, rows: Rows, select: bool
) -> tuple[Block, list[SmoothRequest], list[Floats]] | None:
    """Do as `_learn` for a large map, whose block holds only the contrasts between its islands."""
    if (found := field_block(learner, select)) is None:
        return None
    learner.maps[0], block = found
    values = block.basis.evaluate(rows.x, (0,)) @ block.transform
    return block, [_with_regions(learner.request, learner.regions)], [values]


def _learn(
    learner: Learner, members: list[SmoothRequest], rows: Rows, sample: Sample, select: bool
) -> tuple[Block, list[SmoothRequest], list[Floats]]:
    """Learn one basis from the pooled covariates of smooths that share an ``id``.

    Returns it with the requests, whose regions it may extend, and each one's values.
    """
    first, point = members[0], None
    if rows.is_empty:
        raise first.refuse("its by variable is zero in every row. Take the term out.")
    block = _block(learner, rows)

    x, frequencies = rows.some()
    values = block.basis.evaluate(x, (0,) * x.shape[1])
    if "pc" in first.options:
        block, change, point = anchored(block, first, sample.columns, learner.x)
        values = values @ change
    elif first.function == "s" and first.grouping is not None:
        block, change = random_curves(block, x, values, frequencies)
        values = values @ change
    elif not block.centred and rows.holds_constant:
        mean = frequencies.shares(len(x)) @ values
        block, change = block.constrained(mean, float(np.vdot(values, values)) / len(x))
        values = (change.T @ values.T).T  # Column by column, which later passes read faster.
    block, values = rows.finish(block, values, point)
    if first.function == "s" and first.options.get("fx"):
        block = block.unpenalised()
    if select and not block.rigid:  # Its own prior lets it vanish.
        block = block.with_null_penalty()
    members = [_with_regions(request, learner.regions) for request in members]
    return block.scaled(rows.gram(block, values)), members, np.split(values, len(members))


def _block(learner: Learner, rows: Rows) -> Block:
    request = learner.request
    positions, kind = list(range(len(request.covariates))), request.options.get("bs")
    if request.shape:
        return shaped_block(learner, rows.multiplier)
    if request.function != "s":
        return tensor_block(learner)
    if scheme_of(kind).zero_sum:
        return zero_sum_block(learner)
    if scheme_of(kind).random_curves:
        return curve_block(learner, positions)
    return learner.single(kind, positions, request.options)


def _with_regions(request: SmoothRequest, regions: Mapping[int, tuple[str, ...]]) -> SmoothRequest:
    covariates = tuple(
        replace(each, levels=regions[position])
        if isinstance(each, Factor) and position in regions
        else each
        for position, each in enumerate(request.covariates)
    )
    return replace(request, covariates=covariates)


def _by_level(
    request: SmoothRequest,
    parent: str,
    values: Floats,
    table: Table,
    requests: Sequence[SmoothRequest],
) -> list[tuple[str, int | None, Floats]]:
    """Split a smooth among the levels of its factor ``by``: each one's label, code and values."""
    if not isinstance(request.by, Factor):
        return [(parent, None, values)]
    # With the plain smooth beside it, an ordered factor asks for differences from the first level.
    differences = request.by.ordered and any(
        other.by is None
        and (other.grouping is None or other.random_margins)
        and other.predictor == request.predictor
        and set(other.labels) == set(request.labels)
        for other in requests
    )
    codes = request.by.codes(table)
    parts: list[tuple[str, int | None, Floats]] = []
    for level in range(differences, len(request.by.levels)):
        rows, own = np.flatnonzero(codes == level), np.zeros(values.shape)
        own[rows] = values.take(rows, axis=0)
        parts.append((f"{parent}[{request.by.levels[level]}]", level, own))
    return parts


def _separate(drafts: list[_Draft], parametric: Floats) -> list[str]:
    """Take from each smooth the unpenalised functions that simpler or earlier terms have.

    Penalised functions may overlap, since their priors tell them apart.
    """
    drafts = sorted(
        (draft for draft in drafts if draft.block.null.shape[1]),
        key=lambda draft: (
            not draft.block.rigid,
            len(draft.request.covariates),
            draft.request.by is not None,
        ),
    )
    if not drafts:
        return []
    parts = [(parametric, np.eye(parametric.shape[1]))]
    factors = unpenalised_factor(parts + [(draft.values, draft.block.null) for draft in drafts])
    if factors is None:
        return []
    known, names, notes = factors[:1], ["the parametric terms"], []
    for draft, own in zip(drafts, factors[1:], strict=True):
        size = float(np.sqrt(np.vdot(draft.values, draft.values) / draft.block.width))
        directions, sources = shared_directions(own, known, size)
        count, where = directions.shape[1], " and ".join(names[source] for source in sources)
        if count == draft.block.width and draft.field is None:
            raise draft.request.refuse(
                f"{draft.label} adds nothing to {where or 'the model'}. Take one of them out."
            )
        if count and draft.block.rigid:
            raise draft.request.refuse(
                f"{draft.label} overlaps {where or 'itself on its rows'}, and a curve with a shape "
                "cannot give up a part. Take out the term that repeats it, such as x beside s(x)."
            )
        if count:
            old_null = draft.block.null
            draft.block, change = draft.block.without(directions)
            draft.values = draft.values @ change
            own = own @ (old_null.T @ change @ draft.block.null)
            what = f"{count} unpenalised function{'s' * (count > 1)}"
            notes.append(
                f"{draft.label} overlaps {where}, so it gives up {what}. The fit is unaffected."
                if sources
                else f"{draft.label} gives up {what} that its rows cannot determine."
            )
        known.append(own)
        names.append(draft.label)
    return notes


def _with_values(draft: _Draft, table: Table) -> tuple[SmoothTerm, Floats]:
    if draft.field is None:
        return _finish(draft), draft.values
    term = FieldTerm.of(_finish(draft), draft.field, draft.tau_label, *_fixed_taus(draft))
    return term, term.values(table)


def _finish(draft: _Draft) -> SmoothTerm:
    request, block = draft.request, draft.block
    covariates, by = request.read()
    penalties = tuple(
        Penalty(
            matrix,
            rank,
            f"{draft.tau_label}[{tag}]" if tag and len(block.penalties) > 1 else draft.tau_label,
            fixed=fixed,
        )
        for (matrix, rank, tag, _), fixed in zip(block.penalties, _fixed_taus(draft), strict=False)
    )
    return SmoothTerm(
        label=draft.label,
        parent=draft.parent,
        kind="smooth" if request.grouping is None else "random",
        predictor=request.predictor,
        columns=columns_read([*request.covariates, request.by, request.grouping]),
        names=tuple(f"{draft.label}.{number + 1}" for number in range(block.width)),
        penalties=penalties,
        grouping=request.grouping,
        covariates=covariates,
        by=by,
        level=draft.level,
        basis=block.basis,
        transform=block.transform,
        null_dimension=block.null.shape[1],
        shape=request.shape,
        distribution=block.prior or "gaussian",
    )


def _fixed_taus(draft: _Draft) -> list[float | None]:
    """Read ``tau=``: one value for all the penalties, or one for each, with NA for a free one."""
    given, count = draft.request.options.get("tau"), len(draft.block.penalties)
    count += draft.field is not None
    if given is not None and not count:
        raise draft.request.refuse("fx=TRUE leaves no penalty for tau= to fix. Give only one.")
    values = given if isinstance(given, tuple) else (given,) * count
    if len(values) != count:
        raise draft.request.refuse(
            f"tau needs one value, or one for each of the {count} penalties, not {given!r}."
        )
    if any(
        value is not None and not (is_number(value) and 1e-100 < value < 1e100) for value in values
    ):
        raise draft.request.refuse(f"tau is the SD of the curve, a positive number, not {given!r}.")
    return [None if value is None else float(value) for value in values]
