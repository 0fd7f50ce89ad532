"""The few largest eigenvalues of a kernel matrix, without decomposing all of it."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dgeqrf, dorgqr

from bgam.arrays import Floats

_TOLERANCE = 1e-9


def leading_eigenpairs(
    multiply: Callable[[Floats], Floats], size: int, count: int, block: int
) -> tuple[Floats, Floats]:
    """Find the eigenpairs of largest absolute value by block Lanczos iteration.

    SciPy's ``eigsh`` adds one vector at a time, so it can miss a copy of a repeated eigenvalue.

    Parameters
    ----------
    multiply
        Multiplies each row of its argument by the symmetric matrix.
    size, count
        The order of the matrix, and the number of pairs wanted.
    block
        The vectors added in each step: at least the multiplicity of any eigenvalue.

    Returns
    -------
    values, vectors
        In order of decreasing absolute value, with the vectors as columns.
    """
    if size <= max(60, 4 * count + 4 * block):
        return _largest(multiply(np.eye(size)), count)
    # The start is fixed, and has a part along every eigenvector however symmetric the data.
    fresh, used, check = _start(block, size), 0, 2 * count + 2 * block
    space = np.empty((size, size))  # Rows that are never reached take no memory.
    reduced = np.zeros((2 * check,) * 2)
    while used + block <= size:
        if used + block > len(reduced):
            reduced = np.pad(reduced, (0, check))
        space[used : used + block] = fresh
        used += block
        known = space[:used]
        product = multiply(fresh)
        overlap = product @ known.T
        reduced[used - block : used, :used] = overlap
        residual = product - overlap @ known
        if used >= check:
            values, vectors = _largest(reduced[:used, :used], count)
            errors = np.linalg.norm(vectors[-block:].T @ residual, axis=1)
            if (errors <= _TOLERANCE * np.abs(values) + 1e-15 * abs(values[0])).all():
                return values, known.T @ vectors
            check = used + max(count // 2, 2 * block, 4)
        # Rounding leaves a part along the known vectors, which is large once they hold nearly all.
        fresh = _orthonormal(residual)
        fresh = _orthonormal(fresh - (fresh @ known.T) @ known)
    return _largest(multiply(np.eye(size)), count)


@lru_cache(maxsize=8)
def _start(block: int, size: int) -> Floats:
    return _orthonormal(np.random.default_rng(0).standard_normal((block, size)))


def _largest(lower: Floats, count: int) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(lower)
    order = np.argsort(-np.abs(values), kind="stable")[:count]
    return values[order], vectors[:, order]


def _orthonormal(rows: Floats) -> Floats:
    if len(rows) == 1 and 1e-280 < (square := rows[0] @ rows[0]) < 1e280:
        return rows / math.sqrt(square)
    packed, reflectors, _, _ = dgeqrf(rows.T)
    return dorgqr(packed, reflectors, overwrite_a=True)[0].T


def complement(columns: Floats) -> Floats:
    """Return an orthonormal basis of all that is orthogonal to some independent columns."""
    size, count = columns.shape
    if not count:
        return np.eye(size)
    # The sign of a leading entry chooses the reflection, so rounding must not give it one.
    columns = np.where(np.abs(columns) > 1e-13 * np.abs(columns).max(axis=0), columns, 0.0)
    packed, reflectors, _, _ = dgeqrf(columns)
    square = np.zeros((size, size), order="F")
    square[:, :count] = packed
    return np.ascontiguousarray(dorgqr(square, reflectors, overwrite_a=True)[0][:, count:])
