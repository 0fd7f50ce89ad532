"""Choose how to invert the matrices of a pattern, and hold the solutions to constraints."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import linalg, sparse

from bgam.arrays import Floats, Ints
from bgam.solvers.direct import Elimination
from bgam.solvers.iterative import FIRST_PROBES, MOST_PROBES, Iteration
from bgam.solvers.pattern import SOLVED, Inverse, Pattern, block_diagonal

# A factor is exact if it takes no more multiplications than this for each entry of the matrix,
# at worst. A map's smooth patterns make iteration slow, so there it may take far more.
AFFORDABLE, AFFORDABLE_FOR_MAPS = 1e3, 1e6
# A single matrix is factored as it is if its groups, but for the largest, are smaller than this.
FEW_CROSSED = 1000


@dataclass(frozen=True, eq=False)
class Constraints:
    """Linear functions that are held at zero, and outside of whose null space a matrix is singular.

    Attributes
    ----------
    columns
        The functions.
    pins
        As many coordinates, one in each singular direction.
    """

    columns: Floats
    pins: Ints


class Inverter:
    """Inverts the matrices of one pattern, exactly wherever that is affordable."""

    def __init__(self, pattern: Pattern, constraints: Constraints | None = None) -> None:
        self.pattern, self.constraints, self.probes = pattern, constraints, FIRST_PROBES
        budget = (AFFORDABLE_FOR_MAPS if constraints else AFFORDABLE) * len(pattern.keys)
        split = pattern.groups[0].size
        # The first group cannot be eliminated level by level if it is a map.
        self.exact = len(pattern.groups) == 1 or bool(
            constraints and constraints.pins.min() < split
        )
        for group in pattern.groups[::-1]:
            self.exact = self.exact or _work(pattern, int(group[-1, -1]) + 1) < budget
        self._plan = Elimination(pattern) if self.exact else Iteration(pattern)

    def __call__(self, entries: Floats, probes: int = 0, steps: int = 0) -> Inverse:
        """Invert a matrix. With the `probes` and `steps` of another, the two can be differenced.

        Raises
        ------
        numpy.linalg.LinAlgError
            If it is not positive definite. An iteration may find that out only when it is used.
        """
        if (constraints := self.constraints) is None:
            return self._plan(entries, probes or self.probes, steps)
        entries, places = entries.copy(), self.pattern.diagonal[constraints.pins]
        # An island of one region without rows has nothing on its diagonal.
        pulls = np.where(entries[places] > 0, entries[places], 1.0)
        entries[places] += pulls
        return Constrained(self._plan(entries, probes or self.probes, steps), constraints, pulls)

    def want(self, probes: int, enough: float) -> bool:
        """Have `enough` probes from now on, as far as may be. Tell if that exceeds `probes`."""
        while self.probes < min(enough, MOST_PROBES):
            self.probes *= 2
        return self.probes > probes


def _work(pattern: Pattern, leading: int) -> float:
    """Bound a factor's multiplications: a band for the `leading` coordinates, then dense rows."""
    own = pattern.columns < leading
    rows, columns = pattern.rows[own], pattern.columns[own]
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (leading,) * 2)
    place = np.argsort(sparse.csgraph.reverse_cuthill_mckee(graph))
    first, ends = np.arange(leading), (place[rows], place[columns])
    np.minimum.at(first, np.maximum(*ends), np.minimum(*ends))
    heights = np.cumsum(np.bincount(first, minlength=leading) - 1.0)
    rest = pattern.size - leading
    return float(np.square(heights + rest).sum() + rest**3 / 3)


class _Reordered:
    """Solves by the inverse of a matrix whose coordinates were put in another `order`."""

    def __init__(self, inverse: Inverse, order: Ints) -> None:
        self.inverse, self.order = inverse, order

    def solve(self, right: Floats) -> Floats:
        found = np.empty(right.shape)
        columns = right[self.order].reshape(len(right), -1)
        found[self.order] = self.inverse.solve(columns, share=1e-10).reshape(right.shape)
        return found


def _whole_levels(matrix: sparse.coo_array, shapes: Sequence[tuple[int, int]]) -> tuple[Ints, Ints]:
    """Link all the coordinates of any two linked levels, as a dummy's zeros leave gaps."""
    together = block_diagonal([np.ones((levels, width, width)) for levels, width in shapes])
    return (together @ abs(matrix) @ together).tocoo().coords


def solver_of(
    matrix: sparse.csr_array,
    shapes: Sequence[tuple[int, int]],
    mixed: bool = False,
    constraints: Constraints | None = None,
) -> Any:
    """Return something to `solve` by one matrix, whose groups of these `shapes` are in any order.

    It is `mixed` if a group's levels may be linked with each other, other than in a map.
    """
    sizes = np.array([levels * width for levels, width in shapes], np.int64)
    if constraints is None and (mixed or sizes.sum() - sizes.max(initial=0) < FEW_CROSSED):
        return sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)
    groups = np.split(np.arange(sizes.sum()), sizes.cumsum()[:-1])
    mapped = [bool(constraints and np.isin(constraints.pins, own).any()) for own in groups]
    turns = np.lexsort(np.array([-sizes, mapped]))
    order = np.concatenate([groups[j] for j in turns])
    upper = sparse.triu(matrix[order][:, order], format="coo")
    shapes = [shapes[j] for j in turns]
    pattern = Pattern(shapes, [_whole_levels(upper, shapes)])
    entries = pattern.entries_of(upper)
    if constraints:
        constraints = Constraints(constraints.columns[order], np.argsort(order)[constraints.pins])
    return _Reordered(Inverter(pattern, constraints)(entries), order)


class Constrained(Inverse):
    """The inverse within the constraints, from that of the matrix with `pulls` at the pins.

    The constraints take some columns' outer product from it, and letting the pins go adds another.
    """

    def __init__(self, pinned: Inverse, constraints: Constraints, pulls: Floats) -> None:
        self.pinned, self.pattern, self.probes = pinned, pinned.pattern, pinned.probes
        self._columns, pins = constraints.columns, constraints.pins
        units = np.zeros(self._columns.shape)
        units[pins, np.arange(len(pins))] = np.sqrt(pulls)
        less, more = np.hsplit(pinned.solve(np.hstack([self._columns, units])), 2)
        self._root = np.linalg.cholesky(self._columns.T @ less)
        self._less = linalg.solve_triangular(self._root, less.T, lower=True).T
        more = more - self._less @ (self._less.T @ units)
        freed = np.linalg.cholesky(np.eye(len(pins)) - units.T @ more)
        self._more = linalg.solve_triangular(freed, more.T, lower=True).T
        self._log_det = 2 * float(np.log(self._root.diagonal() * freed.diagonal()).sum())

    @property
    @override
    def steps(self) -> int:  # type: ignore[override]
        return self.pinned.steps

    @property
    @override
    def log_det(self) -> float:
        return self.pinned.log_det + self._log_det

    @cached_property
    def _change(self) -> tuple[Floats, Floats]:
        """Two matrices whose rows' products are what is added to the pinned inverse."""
        return np.hstack([self._more, self._less]), np.hstack([self._more, -self._less])

    @override
    def solve(self, right: Floats, start: Floats | None = None, share: float = SOLVED) -> Floats:
        return self.pinned.solve(right, share=share) + self._change[0] @ (self._change[1].T @ right)

    @override
    def covariances(self, places: Ints) -> Floats:
        found = self.pinned.covariances(places)
        rows, columns = self.pattern.rows[places], self.pattern.columns[places]
        for one, other in zip(*(part.T for part in self._change), strict=True):
            found = found + one[rows] * other[columns]
        return found

    @override
    def scatter(self, places: Ints) -> Floats:
        return self.pinned.scatter(places)

    @override
    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        draws = self.pinned.draw(rng, count)
        draws -= self._less @ linalg.solve_triangular(
            self._root, self._columns.T @ draws, lower=True
        )
        return draws + self._more @ rng.standard_normal((self._more.shape[1], count))

    @override
    def variances(self, matrix: sparse.csr_array) -> Floats:
        change = np.vecdot(*(matrix @ part for part in self._change))
        return np.maximum(self.pinned.variances(matrix) + change, 0.0)
