"""Adaptive smooths: P-splines whose penalty's weight itself varies smoothly."""

from dataclasses import replace
from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.bases.b_spline import b_splines, even_knots, spread_knots
from bgam.bases.basis import StoredBasis
from bgam.bases.context import Context, distinct_rows
from bgam.bases.product import TensorProduct

_MOST_PENALTIES = 50


class Adaptive(StoredBasis):
    """``bs="ad"``. ``k`` and ``m``, the number of penalties, count along each covariate."""

    name = "ad"
    options = ("m", "knots")
    most_covariates = 2
    splits_penalty = True

    @classmethod
    def learn(cls, context: Context) -> Self:
        """Split the squared second differences among the functions of a small weight basis."""
        dimension = len(context.names)
        sizes = _per_covariate(context, "k", context.k)
        knots = [_margin_knots(context, axis, k) for axis, k in enumerate(sizes)]
        shape = [len(along) - 4 for along in knots]
        context.limit(int(np.prod(shape)))
        counts = [
            min((5, 3)[dimension - 1], k - 3) if m is None else context.whole("m", m, 1, k - 3)
            for m, k in zip(
                _per_covariate(context, "m", context.options.get("m")), shape, strict=True
            )
        ]
        if np.prod(counts) > _MOST_PENALTIES:
            raise context.refuse(
                f"m gives {np.prod(counts)} penalties; the limit is {_MOST_PENALTIES}. Lower m."
            )
        margins = tuple(b_splines(along, 3) for along in knots)
        if dimension == 1:
            differences, weights = _along_line(shape[0], counts[0])
        else:
            differences, weights = _over_grid(shape, counts)
        roots = [
            np.sqrt(weight[weight > 0, None]) * differences[weight > 0] for weight in weights.T
        ]
        matrices = tuple(root.T @ root for root in roots)
        ranks = tuple(int(np.linalg.matrix_rank(root, rtol=1e-10)) for root in roots)
        return cls(
            margins[0] if dimension == 1 else TensorProduct(margins, (1, 1)), matrices, ranks
        )


def _per_covariate(context: Context, name: str, value: object) -> tuple[object, ...]:
    values = value if isinstance(value, tuple) else (value,) * len(context.names)
    if len(values) != len(context.names):
        raise context.refuse(f"{name} needs one value, or one for each covariate, not {value!r}.")
    return values


def _margin_knots(context: Context, axis: int, k: object) -> Floats:
    x, counts = distinct_rows(context.x[:, [axis]], context.counts)
    own = slice(axis, axis + 1)
    margin = replace(
        context, names=context.names[own], x=x, counts=counts, k=k, knots=context.knots[own]
    )
    return even_knots(margin, 3, 2, default=40 if len(context.names) == 1 else 15)


def _weight_basis(positions: Floats, ends: tuple[float, float], count: int, degree: int) -> Floats:
    if count == 1:
        return np.ones((len(positions), 1))
    splines = b_splines(spread_knots(*ends, count, degree), degree)
    return splines.evaluate(positions[:, None], (0,))


def _along_line(size: int, count: int) -> tuple[Floats, Floats]:
    """Second differences, and the weight that each penalty gives each of them."""
    positions = np.arange(1, size - 1) / size
    if count == 2:
        weights = np.column_stack([np.ones(size - 2), positions])
    else:
        weights = _weight_basis(positions, (positions[0], positions[-1]), count, min(count - 1, 3))
    return np.diff(np.eye(size), 2, axis=0), weights


def _over_grid(shape: list[int], counts: list[int]) -> tuple[Floats, Floats]:
    """The two second differences and the mixed one on a grid, with each penalty's weights."""
    degree = max(min(min(counts) - 1, 2), 1)
    stencils = []
    for size, count in zip(shape, counts, strict=True):
        identity = np.eye(size)
        weights = _weight_basis(np.arange(float(size)), (0, size - 1), count, degree)
        stencils.append(
            {
                0: (identity, weights),
                1: ((identity[2:] - identity[:-2]) * 0.125**0.25, weights[1:-1]),
                2: (np.diff(identity, 2, axis=0), weights[1:-1]),
            }
        )
    pairs = [(stencils[0][order], stencils[1][2 - order]) for order in range(3)]
    differences = np.vstack([np.kron(one[0], other[0]) for one, other in pairs])
    return differences, np.vstack([np.kron(one[1], other[1]) for one, other in pairs])
