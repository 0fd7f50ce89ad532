"""Inverse-probability weights from a logistic model of leaving the study."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.correlation.series.timeline import Group, Timeline, arrange, name_series, refuse_repeats
from bgam.design.build import build_design
from bgam.design.data.frames import Frame
from bgam.design.design import Design
from bgam.errors import BgamError, Problem, listing
from bgam.estimating_equations.equations import fit_glm
from bgam.estimating_equations.terms import unpenalised
from bgam.formula.parser import parse_formula

LEAVES = "leaves next"
LARGE_WEIGHT = 50.0


@dataclass(frozen=True, eq=False)
class Dropout:
    """A fitted model of dropout.

    Attributes
    ----------
    weights
        For each row, one over the chance that its subject stayed until then.
    rows, scores
        The rows after which a subject could leave, and their scores in the model.
    """

    weights: Floats
    rows: Ints
    scores: Floats
    notes: tuple[str, ...]
    problems: tuple[Problem, ...] = ()


def fit_dropout(
    formula: str, data: Any, design: Design, group: Group, time: str, times: Floats
) -> Dropout:
    """Model, at each visit but the last, whether the subject is gone by the next one."""
    visits, visit = np.unique(times, return_inverse=True)
    timeline = arrange(design.data, group, time, visit.astype(float))
    _check_monotone(timeline, design.data, group, time)
    at_risk = timeline.times < len(visits) - 1
    rows, leaves = timeline.order[at_risk], np.roll(timeline.first, -1)[at_risk].astype(float)
    if not leaves.any():
        note = "Nobody drops out, so every dropout weight is 1."
        return Dropout(np.ones(len(times)), rows, np.empty((len(rows), 0)), (note,))

    model, x = _model(formula, data, design, rows, leaves)
    offset = model.offset(model.table)
    q = np.linalg.qr(x).Q * np.sqrt(len(x))
    eta = q @ fit_glm(q, leaves, offset, np.ones(len(x)), "binomial", "logit")[1] + offset
    surprise = np.zeros(len(times))
    surprise[at_risk] = np.logaddexp(0.0, eta) * (1.0 - leaves)
    before = np.cumsum(surprise) - surprise
    weights = np.empty(len(times))
    weights[timeline.order] = np.exp(before - np.repeat(before[timeline.first], timeline.sizes))

    problems = []
    if weights.max() > LARGE_WEIGHT or special.expit(eta.max()) > 0.999:
        message = (
            f"Under dropout={formula!r} some subjects are all but certain to leave (the largest "
            f"weight is {weights.max():.3g}), so few rows or none stand in for them. Simplify "
            "that formula, or use a mixed model."
        )
        problems.append(Problem(message))
    note = (
        f"{leaves.sum():.0f} of {len(timeline.sizes)} subjects drop out. Rows are weighted by a "
        f"logistic model of leaving, {formula}; the weights run from 1 to {weights.max():.3g}."
    )
    scores = q * (leaves - special.expit(eta))[:, None]
    return Dropout(weights, rows, scores, (note,), tuple(problems))


def _check_monotone(timeline: Timeline, data: pd.DataFrame, group: Group, time: str) -> None:
    refuse_repeats(timeline, data, group, time, "leave out dropout=")
    skips = np.flatnonzero(~timeline.first & (timeline.gaps > 1))
    if len(skips):
        before, row = timeline.order[[skips[0] - 1, skips[0]]]
        raise BgamError(
            f"Dropout weights need subjects who share their visits and do not return after "
            f"missing one, but {name_series(data, group, row)} goes from {time}="
            f"{data[time].iloc[before]} to {data[time].iloc[row]} and misses a visit between. "
            "Give time= a column of visit numbers, and drop each subject's rows after their "
            "first missed visit; or use a mixed model."
        )


def _model(
    formula: str, data: Any, design: Design, rows: Ints, leaves: Floats
) -> tuple[Design, Floats]:
    """Read the formula against the user's own columns, at the rows at risk."""
    left, tilde, right = formula.partition("~")
    if left.strip() or not tilde:
        raise BgamError(
            f"dropout={formula!r} must have only a right side, as in "
            f"'~ {design.response_columns[0]}', which makes leaving depend on the last response."
        )
    frame, text = Frame(data), f"`{LEAVES}` ~{right}"
    positions = np.flatnonzero(~design.encode(data, design.columns).missing)[rows]
    try:
        named = {name.value for name in parse_formula(text)[1].names()} | set(design.columns)
        # A misspelt name is left for the formula's reader, which suggests the right one.
        columns = {n: frame.series(n).array[positions] for n in sorted(named) if n in frame.names}
        table = pd.DataFrame(columns | {LEAVES: leaves}, index=frame.index[positions])
        model, x = unpenalised(build_design(text, table)[0])
    except BgamError as error:
        raise BgamError(
            f"In dropout={formula!r}, where each column stands for its value at the last visit "
            f"before leaving: {error}"
        ) from None
    if model.dropped:
        raise BgamError(
            f"dropout={formula!r} reads {listing(model.dropped)}, which is missing in "
            f"{model.dropped_rows} rows that the model uses. Fill those in."
        )
    return model, x
