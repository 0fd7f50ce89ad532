"""Low-rank Gaussian-process smooths (Kammann and Wand 2003)."""

from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.basis import StoredBasis, row_chunks
from bgam.bases.context import Context, is_number
from bgam.bases.radial import Kernel, Radial, exponents_below, place_knots, standardise

# The polynomials in distance over range: spherical, power exponential, Matern 3/2, 5/2 and 7/2.
_POLYNOMIALS = {1: (1, -1.5, 0, 0.5), 2: (1,), 3: (1, 1), 4: (1, 1, 1 / 3), 5: (1, 1, 0.4, 1 / 15)}


class GaussianProcess(StoredBasis):
    """``bs="gp"``. ``m`` is the correlation's number (negative: no linear trend), range, power."""

    name = "gp"
    options = ("m", "knots")
    most_covariates = 10

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Keep the leading eigenvectors of the correlation between the knots."""
        dimension = len(context.names)
        kernel, reach, stationary = _correlation(context)
        exponents = exponents_below(1 if stationary else 2, dimension)
        null, knots = len(exponents), place_knots(context)
        default = dimension + 1 + (10, 30, 100)[min(dimension, 3) - 1]
        most = min(len(context.x), len(knots) + null)
        k = context.size(default, null + 1, null=null, distinct=most)
        centre, spread = standardise(context)
        scale = reach or spread * _diameter((knots - centre) / spread) or spread
        points = (knots - centre) / scale
        values, vectors = kernel.eigenpairs(points, k - null)
        usable = values >= 1e-13 * values[0]
        if not usable.all():
            values, vectors, k = values[usable], vectors[:, usable], null + int(usable.sum())
            context.notes.append(
                f"{context.text}: k is {k}. At a range of {scale:g} the correlation gives further "
                "functions no variance; a shorter range in m allows more."
            )
        # Dividing by the eigenvalues keeps the columns of one size; the prior stays the same.
        weights = np.zeros((len(knots) + null, k))
        weights[: len(knots), :-null] = vectors * np.sqrt(len(knots)) / values
        weights[len(knots) :, -null:] = np.diag((scale / spread) ** exponents.sum(axis=1))
        penalty = np.diag(np.append(values[0] / values, np.zeros(null)))
        return cls(
            Radial(centre, scale, points, kernel, exponents, weights), (penalty,), (k - null,)
        )


def _correlation(context: Context) -> tuple[Kernel, float, bool]:
    """Read ``m``: the kernel, its range (zero for the default) and whether it is stationary."""
    kind, reach, power = context.entries("m", 3)
    kind = 3 if kind is None else kind
    if not is_number(kind) or abs(kind) not in _POLYNOMIALS:
        raise context.refuse(
            f"the first entry of m must be 1 (spherical), 2 (power exponential), or 3, 4 or 5 "
            f"(Matern 3/2, 5/2, 7/2), negated to drop the linear trend, not {kind!r}."
        )
    if reach is not None and not is_number(reach):
        raise context.refuse(f"the second entry of m is the range, a number, not {reach!r}.")
    if power is not None and not (abs(kind) == 2 and is_number(power) and 0 < power <= 2):
        raise context.refuse(
            f"the third entry of m is the power of correlation 2, above 0 and at most 2; "
            f"{power!r} does not fit here."
        )
    terms = tuple((float(c), float(p), False) for p, c in enumerate(_POLYNOMIALS[abs(kind)]) if c)
    compact = abs(kind) == 1
    kernel = Kernel(terms, decay=0.0 if compact else float(power or 1), compact=compact)
    return kernel, max(float(reach or 0), 0.0), kind < 0


def _diameter(points: Floats) -> float:
    """The greatest distance between two points."""
    squares = np.square(points).sum(axis=1)
    largest = max(
        (squares[rows, None] + squares - 2 * points[rows] @ points.T).max()
        for rows in row_chunks(len(points), len(points))
    )
    return float(np.sqrt(max(largest, 0.0)))
