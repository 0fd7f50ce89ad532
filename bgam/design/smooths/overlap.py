"""Finding the unpenalised functions that a smooth shares with other terms."""

from collections.abc import Sequence

import numpy as np

from bgam.arrays import Floats

# A function is shared if other terms reproduce all but this share of its root mean square.
_TOLERANCE = 1e-6
_SAMPLE = 2000
_STEP = 8192

type Columns = tuple[Floats, Floats]
"""A term's values, and the matrix that takes them to its unpenalised functions."""


def unpenalised_factor(parts: Sequence[Columns]) -> list[Floats] | None:
    """Compress the terms' unpenalised functions to a few rows with the same inner products.

    Returns one matrix for each term, or None if a sample of rows shows that none overlap.
    """
    rows = len(parts[0][0])
    if rows > 2 * _SAMPLE:
        sample = _stack(parts, slice(None, None, rows // _SAMPLE))
        lengths = np.linalg.norm(sample, axis=0)
        if lengths.all() and np.linalg.matrix_rank(sample / lengths, tol=1e-3) == len(lengths):
            return None
    widths = [null.shape[1] for _, null in parts]
    factor = np.empty((0, sum(widths)))
    for start in range(0, rows, _STEP):
        stacked = np.vstack([factor, _stack(parts, slice(start, start + _STEP))])
        factor = np.linalg.qr(stacked, mode="r")
    return np.split(factor, np.cumsum(widths)[:-1], axis=1)


def shared_directions(
    own: Floats, others: Sequence[Floats], size: float
) -> tuple[Floats, list[int]]:
    """Find the combinations of the columns of `own` that the `others` reproduce.

    `size` is the length of a typical column of the term, against which a function that is zero
    on the data shows. Returns the combinations as orthonormal columns, and the positions of the
    `others` that take part.
    """
    known = np.hstack([own[:, :0], *others])
    lengths = np.linalg.norm(known, axis=0)
    known = known / np.where(lengths > 0, lengths, 1.0)
    weights = np.linalg.lstsq(known, own, rcond=1e-13)[0]
    scale = max(float(np.linalg.norm(own, axis=0).max()), 1e-3 * size)
    _, singular, right = np.linalg.svd(own - known @ weights)
    directions = right[int((singular > _TOLERANCE * scale).sum()) :].T
    used = np.abs(weights @ directions).max(axis=1, initial=0.0) > 1e-4 * scale
    owners = np.repeat(np.arange(len(others)), [other.shape[1] for other in others])
    return directions, np.unique(owners[used]).tolist()


def _stack(parts: Sequence[Columns], rows: slice) -> Floats:
    return np.hstack([values[rows] @ null for values, null in parts])
