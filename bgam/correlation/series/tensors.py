"""The multivariate normal of each series in PyTensor, as the plain definition of the model."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bgam.arrays import Bools, Floats, Ints
from bgam.correlation.series.timeline import Timeline

type Correlation = Callable[[Floats, Floats], Any]


def _batches(timeline: Timeline, correlation: Correlation) -> Iterator[tuple[Ints, Bools, Any]]:
    """Yield the rows of series of like size, which of them are real, and their Cholesky factors.

    Shorter series are padded at the end with independent rows.
    """
    import pytensor.tensor as pt

    batch = np.ceil(np.log2(timeline.sizes))
    for value in np.unique(batch):
        starts, sizes = timeline.bounds[:-1][batch == value], timeline.sizes[batch == value]
        places = np.arange(sizes.max())
        real = places < sizes[:, None]
        positions = starts[:, None] + np.where(real, places, 0)
        times, identity = timeline.times[positions], np.eye(len(places))
        pairs = real[:, :, None] & real[:, None, :] & (identity == 0)
        matrices = pairs * correlation(times[:, :, None], times[:, None, :]) + identity
        # Without a static shape, the gradient of a batched factorisation is not compiled.
        matrices = pt.specify_shape(matrices, pairs.shape)
        yield timeline.order[positions], real, pt.linalg.cholesky(matrices)


def log_density(timeline: Timeline, correlation: Correlation, residuals: Any) -> Any:
    """Return the log density of a vector with unit variances."""
    import pytensor.tensor as pt

    total = -0.5 * len(timeline.order) * math.log(2.0 * math.pi)
    for rows, real, roots in _batches(timeline, correlation):
        padded = pt.as_tensor(residuals)[rows] * real
        white = pt.linalg.solve_triangular(roots, padded, lower=True, b_ndim=1)
        diagonals = (roots * np.eye(rows.shape[1])).sum(axis=-1)
        total = total - 0.5 * (white**2).sum() - pt.log(diagonals).sum()
    return total


def colour(timeline: Timeline, correlation: Correlation, z: Any) -> Any:
    """Multiply a vector by the Cholesky factor."""
    import pytensor.tensor as pt

    pieces, places = [], []
    for rows, real, roots in _batches(timeline, correlation):
        coloured = (roots * pt.as_tensor(z)[rows][:, None, :]).sum(axis=-1)
        pieces.append(coloured.ravel()[np.flatnonzero(real)])
        places.append(rows[real])
    return pt.concatenate(pieces)[np.argsort(np.concatenate(places))]
