"""Weighted sums of a function of distance plus a polynomial, with derivatives of any order."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.bases.basis import Functions, row_chunks
from bgam.bases.context import MOST_KNOTS, Context, distinct_rows
from bgam.bases.eigen import leading_eigenpairs
from bgam.errors import warn

# Ranges further apart than this leave an isotropic smooth almost linear in the narrow covariate.
_UNEQUAL = 10
# Enough terms of the exponential to reach the first odd power of the smoothest Matern kernel.
_SERIES = 8


@dataclass(frozen=True)
class Kernel:
    """A function of the distance r: a sum of terms ``c * r**p``, some of them times ``log(r)``.

    Attributes
    ----------
    terms
        ``(c, p, whether log(r) multiplies it)`` for each term.
    decay
        If not zero, the sum is multiplied by ``exp(-r**decay)``.
    compact
        Whether the function is zero from r = 1 on.
    """

    terms: tuple[tuple[float, float, bool], ...]
    decay: float = 0.0
    compact: bool = False

    @property
    def smoothness(self) -> float:
        """The lowest power of r in its expansion about zero that is no polynomial in the point.

        Derivatives of a higher order grow like a negative power of r, or have a spike at zero.
        """
        series: dict[tuple[float, bool], float] = defaultdict(float)
        for factor, power, logged in self.terms:
            for j in range(_SERIES if self.decay else 1):
                series[power + j * self.decay, logged] += factor * (-1) ** j / math.factorial(j)
        rough = (p for (p, logged), c in series.items() if abs(c) > 1e-12 and (logged or p % 2))
        return min(rough, default=math.inf)

    def derivative(self) -> Kernel:
        """Differentiate with respect to the squared distance."""
        terms: dict[tuple[float, bool], float] = defaultdict(float)
        for factor, power, logged in self.terms:
            terms[power - 2, logged] += factor * power / 2
            terms[power - 2, False] += factor * logged / 2
            terms[power - 2 + self.decay, logged] -= factor * self.decay / 2
        kept = tuple((c, p, logged) for (p, logged), c in terms.items() if abs(c) > 1e-14)
        return replace(self, terms=kept)

    def at(self, squares: Floats) -> Floats:
        """Evaluate at squared distances. What is infinite at zero counts as zero there."""
        total = np.zeros_like(squares)
        for factor, power, logged in self.terms:
            term = _distance_power(squares, power)
            term *= np.log(squares + (squares == 0)) * (factor / 2) if logged else factor
            total += term
        if self.decay:
            total *= np.exp(-(squares ** (self.decay / 2)))
        return total * (squares < 1) if self.compact else total

    def between(self, points: Floats, knots: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate for each point and knot, differentiating with respect to the point."""
        gaps = [points[:, [axis]] - along for axis, along in enumerate(knots.T.copy())]
        squares = np.square(gaps[0])
        for gap in gaps[1:]:
            squares += np.square(gap)
        if not any(orders):
            return self.at(squares)
        derivatives = [self]
        for _ in range(sum(orders)):
            derivatives.append(derivatives[-1].derivative())
        # Faa di Bruno's formula for a quadratic: `pairs` counts its second derivatives by axis.
        total = np.zeros_like(squares)
        for pairs in itertools.product(*(range(order // 2 + 1) for order in orders)):
            term = derivatives[sum(orders) - sum(pairs)].at(squares)
            for gap, order, paired in zip(gaps, orders, pairs, strict=True):
                ways = math.perm(order, 2 * paired) / math.factorial(paired)
                term *= ways * (2 * gap) ** (order - 2 * paired)
            total += term
        return total

    def eigenpairs(self, knots: Floats, count: int) -> tuple[Floats, Floats]:
        """Return the leading eigenvalues and vectors of the matrix between the knots."""
        size, dimension = knots.shape
        matrix = np.empty((size, size))
        for rows in row_chunks(size, size):
            part = self.between(knots[rows], knots[rows.start :], (0,) * dimension)
            matrix[rows, rows.start :] = part
            matrix[rows.start :, rows] = part.T
        # The symmetries of a grid repeat eigenvalues, more often in more dimensions.
        return leading_eigenpairs(lambda rows: rows @ matrix, size, count, max(4, 2 * dimension))


def _distance_power(squares: Floats, power: float) -> Floats:
    if power == 3:  # The usual spline's, and several times quicker than a general power.
        return squares * np.sqrt(squares)
    if power >= 0:
        return squares ** (power / 2)
    return np.power(squares, power / 2, out=np.zeros_like(squares), where=squares > 1e-30)


def monomials(points: Floats, exponents: Ints, orders: tuple[int, ...]) -> Floats:
    """Evaluate one monomial, or its derivative, for each row of `exponents`."""
    values = np.ones((len(points), len(exponents)))
    for column, powers in enumerate(exponents.tolist()):
        for axis, (power, order) in enumerate(zip(powers, orders, strict=True)):
            if power or order:
                factor = math.perm(power, order)
                values[:, column] *= factor * points[:, axis] ** max(power - order, 0)
    return values


def exponents_below(degree: int, dimension: int) -> Ints:
    """List the monomials of total degree below `degree`, the first covariate running fastest."""
    rows: list[tuple[int, ...]] = [()]
    for _ in range(dimension):
        rows = [(power, *row) for row in rows for power in range(degree - sum(row))]
    return np.array(rows, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Radial(Functions):
    """Combinations of a kernel about each knot and of monomials, in ``(x - centre) / scale``.

    `weights` has a row for each of the `knots` (already standardised), then for each monomial.
    """

    centre: Floats
    scale: float
    knots: Floats
    kernel: Kernel
    exponents: Ints
    weights: Floats

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the functions or a derivative, once for each distinct row."""
        points = np.ascontiguousarray((x - self.centre) / self.scale)
        keys = points.view(np.dtype((np.void, points.itemsize * points.shape[1])))[:, 0]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        points, count = points[first], len(self.knots)
        values = monomials(points, self.exponents, orders) @ self.weights[count:]
        for rows in row_chunks(len(points), count):
            at_knots = self.kernel.between(points[rows], self.knots, orders)
            values[rows] += at_knots @ self.weights[:count]
        return values[inverse] / self.scale ** sum(orders)

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """As far as the kernel is at its knot."""
        return sum(orders) <= self.kernel.smoothness

    def combine(self, matrix: Floats) -> Radial:
        """Fold the combination into the weights."""
        return replace(self, weights=self.weights @ matrix)


def place_knots(context: Context) -> Floats:
    """Return the user's knots, or else up to 2,000 of the distinct rows."""
    given = [context.given_knots(axis, ordered=False) for axis in range(len(context.names))]
    present = [knots for knots in given if knots is not None]
    if not present:
        return context.thinned()[0]
    if len(present) < len(given) or len({len(knots) for knots in present}) > 1:
        raise context.refuse(
            f"knots are points here, so give equally many for each of {', '.join(context.names)}."
        )
    if len(present[0]) > MOST_KNOTS:
        raise context.refuse(f"{len(present[0]):,} knots were given. Give {MOST_KNOTS:,} or fewer.")
    return distinct_rows(np.column_stack(present))[0]


def radial_size(context: Context, knots: Floats, default: int, least: int, null: int) -> int:
    """Settle ``k``, which can exceed neither the distinct rows nor the knots."""
    if all(given is None for given in context.knots):
        return context.size(default, least, null=null)
    if context.k is None:
        return context.size_from_knots(min(context.default_k or default, len(knots)), least)
    k = context.whole("k", context.k, least)
    if k > len(knots):
        raise context.refuse(f"k={k}, but only {len(knots)} distinct knots were given. Lower k.")
    return k


def standardise(context: Context) -> tuple[Floats, float]:
    """Return the covariates' mean and one scale for them all, warning if that does not suit."""
    ranges = np.ptp(context.x, axis=0)
    narrow, wide = context.names[ranges.argmin()], context.names[ranges.argmax()]
    if ranges.min() == 0:
        raise context.refuse(f"{narrow} is constant. Take it out of the smooth.")
    if ranges.max() > _UNEQUAL * ranges.min():
        warn(
            f"{context.text} treats a step in {wide} like the same step in {narrow}, but their "
            f"ranges are very unequal ({ranges.max():.3g} and {ranges.min():.3g}). Unless they "
            f"share a unit, use te({', '.join(context.names)}) or scale them."
        )
    return context.counts @ context.x / context.counts.sum(), float(ranges.max())
