"""A model with matrix covariates, rewritten so that a curve can run along one number."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.data.cells import holds_arrays
from bgam.design.data.column import Column
from bgam.design.data.covariate import Entries
from bgam.design.data.frames import Frame
from bgam.design.design import Design
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.errors import BgamError
from bgam.results.means.estimand import Estimand

# A smooth's own curve learns its ranges, medians and rug from about so many entries.
MOST_ENTRIES = 20_000


def levelled(estimand: Estimand, names: Collection[str]) -> tuple[Estimand, list[str]]:
    """Let each named matrix have one value in all its entries. Also say so, in sentences."""
    design = estimand.spec.design
    names = [name for name in names if name in design.columns and design.columns[name].entries]
    for name in names:
        matrix = design.table.numbers[name]
        if (matrix == matrix[0]).all():
            label = next(term.parent for term in design.terms if name in term.columns)
            raise BgamError(
                f"Every row adds up over the same values of {name}, so the mean has no value at "
                f"one of them. For the curve along {name}, use fit.term({label!r})."
            )
    means = {name: design.table.numbers[name].mean(axis=1) for name in names}
    notes = [
        f"All entries of {c} take one value, whose range is that of their mean." for c in names
    ]
    return estimand.on(_with_numbers(design, means)) if names else estimand, notes


def unsummed(estimand: Estimand, newdata: Any) -> tuple[Estimand, dict[str, Floats]]:
    """Turn a partial effect that is a sum into the smooth itself, unless `newdata` has matrices.

    Also returns the values of each covariate that are added up in every row, as lags are.
    """
    spec = estimand.spec
    design, first = spec.design, spec.design.terms[estimand.terms[0]]
    if not (isinstance(first, SmoothTerm) and first.entries):
        return estimand, {}
    table = design.table
    names = [name for name in first.columns if design.columns[name].entries]
    if newdata is not None:
        frame = Frame(newdata)
        if any(name in frame.names and holds_arrays(frame.series(name)) for name in names):
            return estimand, {}
    rows, places = np.divmod(_chosen([table.numbers[name] for name in names]), first.entries)
    terms = tuple(
        term.single if number in estimand.terms and isinstance(term, SmoothTerm) else term
        for number, term in enumerate(design.terms)
    )
    long = replace(design, terms=terms, data=design.data.take(rows))
    vars(long)["table"] = table.take(rows)
    long = _with_numbers(long, {name: table.numbers[name][rows, places] for name in names})
    summed = {
        each.columns[0]: np.unique(table.numbers[each.columns[0]][0])
        for each in first.covariates
        if isinstance(each, Entries) and len(each.columns) == 1 and each.shared(table) is not None
    }
    spec = replace(spec, design=long, response=spec.response.take(rows))
    return replace(estimand, spec=spec), summed


def _chosen(matrices: list[Floats]) -> Ints:
    """Choose entries of some matrices: a whole row, the extremes, and evenly among the rest."""
    size, entries = matrices[0].size, matrices[0].shape[1]
    some = np.random.default_rng(0).choice(size, min(size, MOST_ENTRIES), replace=False)
    ends = [find(matrix) for matrix in matrices for find in (np.argmin, np.argmax)]
    return np.unique(np.r_[some, ends, :entries])


def _with_numbers(design: Design, numbers: Mapping[str, Floats]) -> Design:
    columns = {**design.columns, **{name: Column(name, "numeric") for name in numbers}}
    changed = replace(design, data=design.data.assign(**numbers), columns=columns)
    vars(changed)["table"] = replace(design.table, numbers={**design.table.numbers, **numbers})
    return changed
