"""Splines on the sphere, in the low-rank form of Wood (2003).

References
----------
Wahba (1981), "Spline interpolation and smoothing on the sphere", SIAM Journal on Scientific and
Statistical Computing 2, 5-16. Wendelberger (1981), thesis, University of Wisconsin, chapter 4.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg, special

from bgam.arrays import Floats
from bgam.bases.basis import Basis, row_chunks
from bgam.bases.context import Context
from bgam.bases.eigen import complement, leading_eigenpairs
from bgam.bases.radial import Kernel, place_knots, radial_size
from bgam.errors import warn

_DEGREE = math.pi / 180
# Points whose squared chord is less than this are at one place: within about a metre on Earth.
_SAME = 1e-14
# Duchon's kernels of the chord, by m.
_OF_CHORD = {-1: Kernel(((1.0, 2, True),)), -2: Kernel(((-1.0, 1, False),))}


@dataclass(frozen=True, eq=False)
class Sphere(Basis):
    """``bs="sos"``, of latitude and longitude in degrees. ``m``, from -2 to 4, sets the penalty.

    `knots` are unit vectors. `weights` has a row for each, then for each unpenalised function:
    the constant, and for ``m=-1`` the three coordinates in space.
    """

    name = "sos"
    options = ("m", "knots")
    most_covariates = 2

    m: int
    knots: Floats
    weights: Floats
    penalty: Floats

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Truncate the kernel's eigendecomposition and absorb the constraint on its weights."""
        _check_degrees(context)
        m = context.options.get("m", 0)
        if m not in range(-2, 5):
            raise context.refuse(f"m must be a whole number from -2 to 4, not {m!r}.")
        m, knots = int(m), _in_space(place_knots(context))
        linear = _linear(knots, 1.0, m)
        null = linear.shape[1]
        if np.linalg.matrix_rank(linear, rtol=1e-10) < null:
            raise context.refuse("the points lie on one circle, which m=-1 cannot smooth.")
        k = radial_size(context, knots, 50, null + 1, null)
        matrix = np.vstack(
            [_kernel(m, _chords(knots[rows], knots)) for rows in row_chunks(len(knots), len(knots))]
        )
        values, vectors = leading_eigenpairs(lambda rows: rows @ matrix, len(knots), k, 6)
        order = np.argsort(-values, kind="stable")
        values, vectors = values[order], vectors[:, order]
        free = _resolved(context, complement(vectors.T @ linear), values)
        weights = linalg.block_diag(vectors @ free, np.eye(null))
        penalty = linalg.block_diag(free.T * values @ free, np.zeros((null, null)))
        basis, (rows, counts) = cls(m, knots, weights, penalty), context.thinned()
        if any(given is not None for given in context.knots):
            design = basis.evaluate(rows, (0, 0))
        else:
            design = np.hstack([vectors * values @ free, linear])
        # A tensor product feels these scales, which are mgcv's: all but the constant have SD 1.
        sizes = np.sqrt(np.cov(design.T, aweights=counts, ddof=0).diagonal())
        sizes = sizes * math.sqrt(counts.sum() / max(counts.sum() - 1, 1))
        sizes[-null] = 1.0
        return basis.combine(np.diag(1 / sizes))

    def evaluate(self, x: Floats, orders: tuple[int, ...]) -> Floats:
        """Evaluate the functions or a derivative, once for each distinct row."""
        places, inverse = np.unique(x[:, 0] + 1j * x[:, 1], return_inverse=True, equal_nan=False)
        x, count = np.column_stack([places.real, places.imag]), len(self.knots)
        points, moved = _in_space(x), _in_space(x, orders)
        values = _linear(moved, float(not any(orders)), self.m) @ self.weights[count:]
        steps = [step for step, order in zip(((1, 0), (0, 1)), orders, strict=True) if order]
        for rows in row_chunks(len(x), count):
            squares = _chords(points[rows], self.knots)
            at_knots = _kernel(self.m, squares, int(any(orders)))
            if any(orders):
                at_knots *= -2 * moved[rows] @ self.knots.T
            if sum(orders) == 2:
                first, last = (_in_space(x[rows], steps[i]) @ self.knots.T for i in (0, -1))
                at_knots += 4 * first * last * _kernel(self.m, squares, 2)
            values[rows] += at_knots @ self.weights[:count]
        return values[inverse]

    def differentiable(self, orders: tuple[int, ...]) -> bool:
        """Twice, or once where the kernel has a corner at its knot."""
        return sum(orders) <= (1 if self.m in (-2, 1) else 2)

    def periods(self) -> dict[int, float]:
        """The functions repeat in longitude."""
        return {1: 360.0}

    def combine(self, matrix: Floats) -> Self:
        """Fold the combination into the weights."""
        return replace(
            self, weights=self.weights @ matrix, penalty=matrix.T @ self.penalty @ matrix
        )

    def penalties(self) -> Sequence[tuple[Floats, int]]:
        """Return the one penalty."""
        return [(self.penalty, len(self.penalty) - len(self.weights) + len(self.knots))]


def _resolved(context: Context, free: Floats, values: Floats) -> Floats:
    """Drop the directions with no function in them, as when places coincide at a pole."""
    roughness, turn = np.linalg.eigh(free.T * values @ free)
    kept = roughness > 1e-13 * np.abs(values).max()
    if not kept.any():
        raise context.refuse("the places are too close for a sphere. Use the default basis.")
    if not kept.all():
        context.notes.append(
            f"{context.text}: k is lower by {(~kept).sum()}: the places are too close for more."
        )
    return free if kept.all() else free @ turn[:, kept]


def _check_degrees(context: Context) -> None:
    if len(context.names) != 2:
        raise context.refuse(
            'bs="sos" takes latitude and then longitude, as in s(lat, long, bs="sos"). As a margin '
            "they go together, by d=c(2, 1)."
        )
    (latitude, longitude), (north, east) = context.names, np.abs(context.x).max(axis=0)
    if north > 90:
        raise context.refuse(
            f"{latitude} reaches {north:g} degrees from the equator, so it is no latitude. Give "
            "latitude first, from -90 to 90, and then longitude."
        )
    if east > 720:
        raise context.refuse(f"{longitude} reaches {east:g}, so it is no longitude in degrees.")
    if north <= math.pi / 2 and east <= 2 * math.pi and np.ptp(context.x[:, 1]) > math.pi:
        warn(f"{context.text} takes degrees, but {latitude} and {longitude} look like radians.")


def _in_space(x: Floats, orders: tuple[int, ...] = (0, 0)) -> Floats:
    """Turn latitudes and longitudes into unit vectors, or their derivatives by the degree."""
    north, east = (x * _DEGREE + np.multiply(orders, math.pi / 2)).T
    across = np.cos(north)
    parts = [across * np.cos(east), across * np.sin(east), np.sin(north) * (orders[1] == 0)]
    return np.column_stack(parts) * _DEGREE ** sum(orders)


def _linear(points: Floats, constant: float, m: int) -> Floats:
    return np.column_stack([np.full(len(points), constant), points[:, : 3 * (m == -1)]])


def _chords(points: Floats, knots: Floats) -> Floats:
    """Return the squared distances through the sphere."""
    squares = points @ (-2 * knots.T)
    squares += 2.0
    return np.clip(squares, _SAME, 4.0, out=squares)


def _kernel(m: int, squares: Floats, order: int = 0) -> Floats:
    """Evaluate the reproducing kernel, up to a factor, or a derivative in the squared chord."""
    if m > 0:
        return _wahba(m, squares, order)
    if m < 0:
        kernel = _OF_CHORD[m]
        for _ in range(order):
            kernel = kernel.derivative()
        return kernel.at(squares)
    # The sum of (2l + 1) P_l / (l (l + 1))^2 is a dilogarithm.
    if order == 0:
        return special.spence(squares / 4) + (1 - math.pi**2 / 6)
    gap = np.maximum(1 - squares / 4, 1e-7)  # Both ratios are 0 / 0 at the antipode.
    slope = np.log1p(-gap) / gap
    return slope / 4 if order == 1 else (1 / (1 - gap) + slope) / (16 * gap)


def _wahba(m: int, squares: Floats, order: int) -> Floats:
    """The integral of ``u^m / sqrt(u^2 + s (1 - u))`` over (0, 1), less ``1 / (m + 1)``.

    Integrating by parts gives a recurrence in the power, which Leibniz's rule differentiates.
    """
    s, r = squares, np.sqrt(squares)
    if order == 0:
        now, edge = [np.log1p(2 / r)], [r]
    else:
        slope = -1 / (s * (r + 2))
        now = [np.log1p(2 / r), slope, slope**2 * (1.5 * r + 2)][: order + 1]
        edge = [r, 0.5 / r, -0.25 / (r * s)]
    before = now
    for power in range(1, m + 1):
        mixed = [(power - 0.5) * a - (power - 1) * b for a, b in zip(now, before, strict=True)]
        ends = [(j == 0) - (edge[j] if power == 1 else 0.0) for j in range(order + 1)]
        before = now
        now = [(end + s * mixed[j] + j * mixed[j - 1]) / power for j, end in enumerate(ends)]
    return now[order] - (order == 0) / (m + 1)
