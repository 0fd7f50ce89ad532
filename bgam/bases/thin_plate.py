"""Thin-plate regression splines (Wood 2003): the best low-rank form of the thin-plate spline."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import Functions, StoredBasis
from bgam.bases.context import Context
from bgam.bases.eigen import complement, leading_eigenpairs
from bgam.bases.piecewise import Piecewise, shifted_powers
from bgam.bases.radial import (
    Kernel,
    Radial,
    exponents_below,
    monomials,
    place_knots,
    radial_size,
    standardise,
)


class ThinPlate(StoredBasis):
    """``bs="tp"``. ``m`` is the order of the penalty; ``m=c(2, 0)`` drops the polynomials."""

    name = "tp"
    options = ("m", "knots")
    most_covariates = 10

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Truncate the kernel's eigendecomposition and absorb the polynomial constraint."""
        dimension = len(context.names)
        order, keep_null = _orders(context)
        null = context.limit(math.comb(order + dimension - 1, dimension))
        knots = place_knots(context)
        k = radial_size(context, knots, null + (8, 27, 100)[min(dimension, 3) - 1], null + 1, null)
        centre, scale = standardise(context)
        points = (knots - centre) / scale
        exponents = exponents_below(order, dimension)
        polynomials = monomials(points, exponents, (0,) * dimension)
        if dimension > 1 and np.linalg.matrix_rank(polynomials, rtol=1e-10) < null:
            raise context.refuse(
                f"the values of {', '.join(context.names)} lie on a line or a simple curve, so "
                "they do not determine a surface. Smooth fewer covariates, or lower m."
            )
        kernel = _kernel(order, dimension, scale)
        vectors, images = _subspace(points, kernel, k)
        # Which orthonormal basis meets the constraint matters to `ts` and to tensor products.
        # mgcv's comes from reflections onto the last coordinates.
        overlaps = vectors.T @ polynomials
        overlaps[np.abs(overlaps) < 1e-9 * np.abs(overlaps).max(axis=0)] = 0.0
        free = complement(overlaps[::-1])[::-1, ::-1]
        reduced = vectors.T @ images
        free = _resolved(context, free, reduced)
        k = free.shape[1] + null
        weights = np.zeros((len(knots) + null, k))
        weights[: len(knots), :-null] = vectors @ free
        weights[len(knots) :, -null:] = np.eye(null)
        penalty = np.zeros((k, k))
        penalty[:-null, :-null] = free.T @ reduced @ free

        functions: Functions = Radial(centre, scale, points, kernel, exponents, weights)
        if dimension == 1:
            functions = _as_piecewise(knots[:, 0], points[:, 0], scale, kernel, weights)
        rows, counts = context.thinned()
        if np.array_equal(rows, knots):
            design = np.hstack([images @ free, polynomials])
        else:
            design = functions.evaluate(rows, (0,) * dimension)
        shares = counts / counts.sum()
        transform = np.diag((shares @ design**2) ** -0.5)
        if not keep_null:
            # The constant takes the means away, then goes with the other polynomials.
            design = functions.evaluate(context.x, (0,) * dimension)
            transform[-null] -= context.counts @ design @ transform / context.counts.sum()
            transform = transform[:, :-null]
        penalty = transform.T @ penalty @ transform
        return cls(functions.combine(transform), (penalty,), (k - null,))


class ShrinkingThinPlate(ThinPlate):
    """``bs="ts"``: the polynomials are lightly penalised too, so the whole term can vanish."""

    name = "ts"

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Raise the zero eigenvalues to a tenth of the smallest positive one."""
        basis = super().learn(context)
        penalty, rank = basis.matrices[0].copy(), basis.ranks[0]
        smallest = np.linalg.eigvalsh(penalty[:rank, :rank])[0]
        penalty[rank:, rank:] = 0.1 * smallest * np.eye(len(penalty) - rank)
        return replace(basis, matrices=(penalty,), ranks=(len(penalty),))


def _orders(context: Context) -> tuple[int, bool]:
    dimension = len(context.names)
    order, null = context.entries("m", 2)
    if null not in (None, 0):
        raise context.refuse(
            f"the second entry of m can only be 0, which drops the null space, not {null!r}."
        )
    if order is None:
        return (dimension + 1) // 2 + 1, null is None
    return context.whole("m", order, dimension // 2 + 1, 8), null is None


def _kernel(order: int, dimension: int, scale: float) -> Kernel:
    """The penalty's Green's function, up to a positive factor."""
    power = 2 * order - dimension
    sign = (-1.0) ** (power // 2 + 1)
    if dimension % 2:
        return Kernel(((sign, power, False),))
    # The logarithm is of the distance in the data's units, as in mgcv: the truncation feels it.
    return Kernel(((sign, power, True), (sign * math.log(scale), power, False)))


def _subspace(points: Floats, kernel: Kernel, count: int) -> tuple[Floats, Floats]:
    """Return the kernel's leading eigenvectors, and their products with the kernel."""
    if count == len(points):
        return np.eye(count), kernel.between(points, points, (0,) * points.shape[1])
    if points.shape[1] == 1:
        values, vectors = _line_eigenpairs(points[:, 0], kernel, count)
    else:
        values, vectors = kernel.eigenpairs(points, count)
    # Fixed signs keep rounding from choosing the coordinates when the knots are symmetric.
    vectors = vectors * np.copysign(1.0, np.exp(np.linspace(0, 3, len(points))) @ vectors)
    order = np.argsort(-values, kind="stable")
    return vectors[:, order], (vectors * values)[:, order]


def _resolved(context: Context, free: Floats, kernel: Floats) -> Floats:
    """Drop the directions whose penalty is lost in rounding, as when values nearly coincide."""
    values, vectors = np.linalg.eigh(free.T @ kernel @ free)
    kept = values > 1e-15 * np.abs(kernel).max()
    if kept.all():
        return free
    crowded = f"the values of {', '.join(context.names)} are too crowded, for their range,"
    if not kept.any():
        raise context.refuse(f'{crowded} for a thin plate. Transform them, or use bs="cr".')
    context.notes.append(f"{context.text}: k is lower by {(~kept).sum()}: {crowded} for more.")
    return free @ vectors[:, kept]


def _line_eigenpairs(points: Floats, kernel: Kernel, count: int) -> tuple[Floats, Floats]:
    """Decompose the kernel on sorted points, where a product takes only cumulative sums."""
    sign, degree = kernel.terms[0][0], int(kernel.terms[0][1])
    if len(points) <= 200:
        matrix = kernel.at(np.square(points[:, None] - points))
        return leading_eigenpairs(lambda rows: rows @ matrix, len(points), count, 1)
    # |a - b|^degree is +/- the binomial expansion of (a - b)^degree, by the side that b is on.
    powers = np.vander(points, degree + 1, increasing=True).T.copy()
    binomials = [2 * sign * (-1) ** j * math.comb(degree, j) for j in range(degree + 1)]
    partners = powers[::-1] * np.array(binomials)[:, None]

    def multiply(rows: Floats) -> Floats:
        sums = (rows[:, None] * powers).cumsum(axis=2)
        sums -= sums[..., -1:] / 2
        return np.einsum("rjn,jn->rn", sums, partners)

    return leading_eigenpairs(multiply, len(points), count, 1)


def _as_piecewise(
    knots: Floats, points: Floats, scale: float, kernel: Kernel, weights: Floats
) -> Piecewise:
    """Rewrite kernel sums on a line as polynomials between the knots."""
    sign, degree = kernel.terms[0][0], int(kernel.terms[0][1])
    count, null = len(knots), (degree + 1) // 2
    # The top coefficient jumps at each knot; each lower one follows by Taylor's formula.
    # The weights are orthogonal to the polynomials, so the outer pieces have degree below `null`.
    powers = np.vander(points[0] - points, degree + 1, increasing=True)
    steps = np.vander(np.diff(points), degree + 1, increasing=True)
    by_power = np.zeros((degree + 1, count + 1, weights.shape[1]))
    by_power[:null, 0] = (
        shifted_powers(points[:1, None], np.arange(null), null)[0] @ weights[count:]
    )
    for power in range(null):
        binomial = sign * math.comb(degree, power)
        by_power[power, 0] -= binomial * powers[:, degree - power] @ weights[:count]
    by_power[degree, 1:] = 2 * sign * weights[:count]
    by_power[:degree, 1] = by_power[:degree, 0]
    for power in range(degree, -1, -1):
        for higher in range(power + 1, degree + 1):
            factors = math.comb(higher, power) * steps[:, [higher - power]]
            by_power[power, 2:] += factors * by_power[higher, 1:-1]
        by_power[power, 1:].cumsum(axis=0, out=by_power[power, 1:])
    by_power[null:, -1] = 0.0
    return Piecewise(knots, by_power.transpose(1, 0, 2).copy(), scale)
