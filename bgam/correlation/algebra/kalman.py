"""The Kalman filter of a Markov structure, in numba. `markov` defines the notation.

The filter tracks the covariance of the predicted state rather than of its error. That starts at
zero, so the stationary covariance of the state is never needed. The transition between two series
is zero, so all series run through one loop.
"""

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.correlation.algebra.callback import jit


@jit
def _square_product(left: Floats, right: Floats) -> Floats:
    m = len(left)
    out = np.zeros((m, m))
    for a in range(m):
        for b in range(m):
            for c in range(m):
                out[a, c] += left[a, b] * right[b, c]
    return out


@jit
def power(matrix: Floats, exponent: int) -> Floats:
    """Raise a matrix to a positive power, by squaring."""
    out = matrix
    exponent -= 1
    while exponent > 0:
        if exponent & 1:
            out = _square_product(out, matrix)
        matrix = _square_product(matrix, matrix)
        exponent >>= 1
    return out


@jit
def companion(phi: Floats) -> Floats:
    """Return the matrix that moves consecutive autocorrelations on by one lag."""
    m = len(phi)
    out = np.zeros((m, m))
    for a in range(m):
        out[m - 1, a] = phi[m - 1 - a]
        if a:
            out[a - 1, a] = 1.0
    return out


@jit
def companion_powers(phi: Floats, gaps: Floats) -> Floats:
    """Return the transition across each gap, of which the last is infinite."""
    m = len(phi)
    one_step = companion(phi)
    out = np.zeros((len(gaps), m, m))
    for t in range(len(gaps) - 1):
        transition = power(one_step, int(gaps[t]))
        for a in range(m):
            for b in range(m):
                out[t, a, b] = transition[a, b]
    return out


@jit
def sandwich(transitions: Floats, t: int, symmetric: Floats, half: Floats) -> None:
    """Overwrite ``S`` with ``A S A'``, and `half` with ``A S``, for transition `t`."""
    m = len(symmetric)
    for a in range(m):
        for c in range(m):
            total = 0.0
            for b in range(m):
                total += transitions[t, a, b] * symmetric[c, b]
            half[a, c] = total
    for a in range(m):
        for c in range(a + 1):
            total = 0.0
            for b in range(m):
                total += half[a, b] * transitions[t, c, b]
            symmetric[a, c] = symmetric[c, a] = total


@jit
def factor(
    transitions: Floats, index: Ints, g: Floats, least: float, history: Floats
) -> tuple[Floats, Floats]:
    """Return the variance of each row's innovation, and its covariance with the state.

    Unless it is empty, `history` receives each row's ``A S``, which the gradient needs.
    """
    n, m = len(index) - 1, len(g)
    variances, shared = np.empty(n), np.empty((n, m))
    explained, half = np.zeros((m, m)), np.zeros((m, m))
    for i in range(n):
        sandwich(transitions, index[i], explained, half)
        variances[i] = 1.0 - explained[0, 0]
        precision = 1.0 / max(variances[i], least)
        for a in range(m):
            shared[i, a] = g[a] - explained[a, 0]
        for a in range(m):
            for b in range(m):
                explained[a, b] += shared[i, a] * shared[i, b] * precision
                if len(history):
                    history[i, a, b] = half[a, b]
    return variances, shared


@jit
def sweep(
    order: Ints,
    index: Ints,
    transitions: Floats,
    diagonal: Floats,
    read: Floats,
    write: Floats,
    solve: bool,
    backward: bool,
    matrix: Floats,
    out: Floats,
) -> None:
    """Multiply or solve by the triangular matrix with `diagonal`, and ``read[i]' A write[j]``."""
    n, m = read.shape
    k = matrix.shape[1]
    state, moved = np.zeros((m, k)), np.zeros((m, k))
    carried, source = np.zeros(k), np.zeros(k)
    for step in range(n):
        i = n - 1 - step if backward else step
        t, row = index[i + backward], order[i]
        for c in range(k):
            carried[c] = 0.0
        for a in range(m):
            for c in range(k):
                moved[a, c] = 0.0
            for b in range(m):
                # Skipping zeros is quicker, and keeps a NaN within its series.
                weight = transitions[t, a, b]
                if weight != 0.0:
                    for c in range(k):
                        moved[a, c] += weight * state[b, c]
            weight = read[i, a]
            for c in range(k):
                carried[c] += weight * moved[a, c]
        if solve:
            weight = 1.0 / diagonal[i]
            for c in range(k):
                source[c] = out[row, c] = (matrix[row, c] - carried[c]) * weight
        else:
            weight = diagonal[i]
            for c in range(k):
                source[c] = matrix[row, c]
                out[row, c] = weight * source[c] + carried[c]
        for a in range(m):
            weight = write[i, a]
            for c in range(k):
                state[a, c] = moved[a, c] + weight * source[c]


@jit
def precisions(transposed: Floats, index: Ints, variances: Floats, gains: Floats) -> Floats:
    """Return the diagonal of the inverse correlation matrix, by the disturbance smoother."""
    n, m = gains.shape
    out, pull = np.empty(n), np.empty(m)
    information, half = np.zeros((m, m)), np.zeros((m, m))
    for i in range(n - 1, -1, -1):
        out[i] = 1.0 / variances[i]
        for a in range(m):
            pull[a] = 0.0
            for b in range(m):
                pull[a] += information[a, b] * gains[i, b]
            out[i] += gains[i, a] * pull[a]
        for a in range(m):
            information[a, 0] -= pull[a]
            information[0, a] -= pull[a]
        information[0, 0] += out[i]
        sandwich(transposed, index[i], information, half)
    return out
