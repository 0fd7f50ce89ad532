"""Divide the sampler's map from standard normals to coefficients into stages.

One stage is the exact factorisation of ``H``, which costs the cube of the border at each step.
Where a second grouping factor makes the border wide, each large factor becomes a stage of its
own, drawn given the stages before it. The earlier ones see it as it is at the anchor. Many levels
settle their variances, so that is close; and any such map leaves the posterior exact.
`crossing` makes the stages where even one dense matrix of a factor's levels is too large.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from bgam.arrays import Floats, Ints
from bgam.latent.arrangement import Arrangement
from bgam.latent.bordered import BorderedSystem
from bgam.specification import Specification

# A factor needs the first number of levels to be a stage. From the second, stages cost no mixing.
MANY_LEVELS, VERY_MANY_LEVELS = 30, 200
# Up to so many, a second factor's levels are mixed by a dense rotation.
ROTATED = 300
# The anchor's algebra is dense for up to so many random effects outside the largest factor.
DENSE = 1500
# Up to this many coefficients, a grouping factor is quicker as part of the border.
SMALL_FACTOR = 24
# The cost of a row's density, measured in the operations of a factorisation.
ROW = 80
# The mean's weights follow a formula for the dispersion where the log of one has a larger SD than
# this, and where the rows times the square of the columns are at most so many.
UNSURE, REWEIGHTED = 0.4, 3_000_000
UNMIXED: Floats = np.empty((0, 0))


class Rows(NamedTuple):
    """Columns by rows, with ``z`` last, all times the root of ``W``, whose log may move.

    It moves by `shifts`, and by `slopes` times the first stage's coefficients.
    """

    columns: Floats
    shifts: Floats
    slopes: Floats


@dataclass(frozen=True, eq=False)
class Stage:
    """Some coefficients, with the normal stand-in for their likelihood given the earlier stages.

    Attributes
    ----------
    border, levels
        Their layout positions: a vector, and levels by columns.
    system, right
        ``X'WX`` and ``X'Wz``, for the border and then level after level.
    coupling
        What the layout's border takes away from `right`, or None for the first stage.
    rotation
        An orthogonal mixing of the levels that the other fields refer to; empty for none.
    rows
        What takes the place of `system` and `right`, if the weights follow the first stage.
    """

    border: Ints
    levels: Ints
    system: BorderedSystem
    right: Floats
    coupling: sparse.csr_array | None = None
    rotation: Floats = field(default_factory=UNMIXED.copy)
    rows: Rows | None = None


def single_stage(layout: Arrangement, system: BorderedSystem, right: Floats) -> Stage:
    """Return the exact factorisation."""
    levels = np.arange(layout.border, layout.size).reshape(layout.subjects, layout.width)
    return Stage(np.arange(layout.border), levels, system, right)


def is_crossed(layout: Arrangement) -> bool:
    """Whether the stages must do without a rotation, as those of a `Crossing` do."""
    return bool(layout.groups) or any(len(levels) > ROTATED for levels in layout.border_factors)


def smallest_apart(spec: Specification) -> int | None:
    """Return the `Arrangement`'s ``small``, which if None lets the anchor's algebra be sparse."""
    sizes: Counter[str] = Counter()
    levels = {}
    for term in spec.design.terms:
        if term.grouping is not None:
            sizes[term.grouping.label] += term.size
            levels[term.grouping.label] = term.size // term.width
    others = [label for label, _ in sizes.most_common()[1:]]
    large = any(levels[f] > ROTATED for f in others) or sum(sizes[f] for f in others) > DENSE
    return None if large or any(term.field for term in spec.design.terms) else SMALL_FACTOR


def worth_dividing(layout: Arrangement, integrable: bool, rows: float) -> bool:
    """Whether stages are quicker, given the rows' cost. They give up integrating out."""
    if layout.groups or (layout.subjects >= VERY_MANY_LEVELS and not integrable):
        return True
    factoring = (layout.subjects * layout.width + layout.border) * layout.border**2
    return layout.subjects >= MANY_LEVELS and factoring > rows


def divide(
    layout: Arrangement, system: BorderedSystem, right: Floats, prior: BorderedSystem
) -> list[Stage]:
    """Eliminate the large factors from the largest down; the stages run the other way."""
    p, whole = layout.border, single_stage(layout, system, right)
    cross = np.concatenate([system.cross, right[p:].reshape(*whole.levels.shape, 1)], axis=2)
    solved = np.linalg.solve(system.local + prior.local, cross).reshape(-1, p + 1)
    cross = system.cross.reshape(len(solved), p)
    stages = [levels_alone(whole.levels, system.local, right[p:], cross, UNMIXED)]
    # The Schur complement, with the right-hand side as a last column.
    schur = np.column_stack([system.border, right[:p]]) - cross.T @ solved
    remaining = whole.border
    for levels in sorted(layout.border_factors, key=np.size, reverse=True):
        if len(levels) < MANY_LEVELS:
            continue
        (count, q), own = levels.shape, levels.ravel()
        remaining = np.setdiff1d(remaining, own)
        information, cross = schur[np.ix_(own, own)], schur[own]
        solved = np.linalg.solve(information + prior.border[np.ix_(own, own)], cross)
        schur = schur - cross[:, :p].T @ solved
        rotation, local = _decouple(information.reshape(count, q, count, q))
        # Scaled like this, the stage's mean is the exact one at the anchor.
        solved[:, np.setdiff1d(whole.border, remaining)] = 0.0
        means = solved.reshape(count, q, p + 1)
        if rotation.size:
            means = np.tensordot(rotation.T, means, axes=1)
        pulls = ((local + prior.border[np.ix_(levels[0], levels[0])]) @ means).reshape(-1, p + 1)
        stages.append(levels_alone(levels, local, pulls[:, p], pulls[:, :p], rotation))
    stages.append(border_alone(remaining, schur[np.ix_(remaining, remaining)], schur[remaining, p]))
    return stages[::-1]


def given_spread(
    layout: Arrangement, system: BorderedSystem, right: Floats, prior: Floats, spread: Floats
) -> list[Stage] | None:
    """Put the mean after the other predictors, if their doubt about its weights calls for that.

    Where few rows settle an SD, the mean's coefficients form a funnel with it. `spread` is an
    `Anchor`'s, and `prior` the border's precision.
    """
    weights, weighted, rates, predictor = spread
    main = layout.predictors == 0
    own, first = np.flatnonzero(main), np.flatnonzero(~main)
    affordable = layout.size == layout.border and len(weights) * layout.size**2 <= REWEIGHTED
    if not (affordable and len(own) and len(first)):
        return None
    columns = np.array([layout.predict(unit) - layout.offsets for unit in np.eye(layout.size)])
    slopes = rates * columns[first, layout.spec.spread_predictor]
    information = system.border[np.ix_(first, first)]
    solved = np.linalg.solve(information + prior[np.ix_(first, first)], slopes)
    if not np.vecdot(slopes.T, solved.T).max() > UNSURE**2:
        return None
    roots = np.sqrt(weights)
    whitened = np.vstack([columns[own, 0] * roots, weighted / np.where(roots > 0, roots, np.inf)])
    last = border_alone(own, system.border[np.ix_(own, own)], right[own])
    rows = Rows(whitened, -rates * predictor / 2, slopes / 2)
    return [border_alone(first, information, right[first]), replace(last, rows=rows)]


def border_alone(border: Ints, information: Floats, right: Floats) -> Stage:
    """Return a first stage without levels."""
    system = BorderedSystem(information, np.empty((0, 0, len(border))), np.empty((0, 0, 0)))
    return Stage(border, np.empty((0, 0), np.int64), system, right)


def levels_alone(
    levels: Ints, local: Floats, right: Floats, coupling: Any, rotation: Floats
) -> Stage:
    """Return a later stage, which has no border of its own."""
    system = BorderedSystem(np.empty((0, 0)), np.empty((*levels.shape, 0)), local)
    return Stage(levels.ravel()[:0], levels, system, right, sparse.csr_array(coupling), rotation)


def _decouple(information: Floats) -> tuple[Floats, Floats]:
    """Mix the levels so that they are nearly independent; return the mixing and their blocks.

    The prior is the same for any orthogonal mixing. With one column the blocks are exact, and
    nested levels are independent as they are.
    """
    sizes = np.einsum("lala->a", information)
    overlap = np.einsum("lama,a->lm", information, 1 / np.where(sizes > 0, sizes, np.inf))
    if np.count_nonzero(overlap) == np.count_nonzero(overlap.diagonal()):
        return UNMIXED, np.einsum("lalb->lab", information).copy()
    rotation = linalg.eigh(overlap)[1]
    mixed = np.tensordot(rotation.T, information, axes=1)
    return rotation, np.einsum("kamb,mk->kab", mixed, rotation)
