"""The sampler's log densities of the Markov structures, with gradients by the filter's adjoint.

`Series.kernel` describes their arguments. ``ints`` holds the numbers of rows, distinct gaps and
states, whether time is continuous, the sorted rows and each one's gap; ``floats`` holds the gaps.
A name that ends in ``_bar`` is the derivative of the log density with respect to that quantity.
"""

import math

import numba
import numpy as np

from bgam.correlation.algebra.callback import Pointer
from bgam.correlation.algebra.kalman import companion, companion_powers, factor, power, sandwich


def scalar(
    ints: Pointer,
    floats: Pointer,
    natural: Pointer,
    r: Pointer,
    r_bar: Pointer,
    natural_bar: Pointer,
) -> float:
    """Evaluate a structure with one state."""
    n, count, continuous = ints[0], ints[1], ints[3]
    g = natural[1]
    natural_bar[0] = natural_bar[1] = 0.0
    tables, kept = np.zeros((count, 2)), np.empty((n + 1, 5))
    for t in range(count - 1):
        gap = floats[t]
        if continuous:
            tables[t, 0] = math.exp(-natural[0] * gap)
            tables[t, 1] = -gap * tables[t, 0]
        else:
            tables[t, 0] = natural[0] ** gap
            tables[t, 1] = gap * natural[0] ** (gap - 1.0)

    # The explained variance is held as a ratio, because its two parts then follow a linear
    # recursion that no division delays. The denominator is also the determinant so far.
    numerator, determinant, state = 0.0, 1.0, 0.0
    log_determinant, squares = 0.0, 0.0
    kept[0, 3] = kept[0, 4] = 0.0
    for i in range(n):
        transition = tables[np.uint64(ints[4 + n + i]), 0]
        predicted = transition * transition * numerator
        following = determinant - predicted
        if not following > 0.0:
            return -np.inf
        inverse = 1.0 / following
        precision, gain = determinant * inverse, (g * determinant - predicted) * inverse
        numerator = (1.0 - 2.0 * g) * predicted + g * g * determinant
        innovation = r[ints[4 + i]] - transition * state
        state = transition * state + gain * innovation
        squares += innovation * innovation * precision
        kept[i, 0], kept[i, 1], kept[i, 2] = gain, precision, innovation * precision
        kept[i + 1, 3], kept[i + 1, 4] = state, numerator * inverse
        determinant = following
        if determinant < 1e-100:
            log_determinant += math.log(determinant)
            numerator, determinant = numerator * inverse, 1.0

    state_bar, explained_bar, first_bar, g_bar = 0.0, 0.0, 0.0, 0.0
    for i in range(n - 1, -1, -1):
        gap_index = np.uint64(ints[4 + n + i])
        transition, slope = tables[gap_index, 0], tables[gap_index, 1]
        gain, precision, score = kept[i, 0], kept[i, 1], kept[i, 2]
        r_bar[ints[4 + i]] = state_bar * gain - score
        g_bar += state_bar * score + 2.0 * explained_bar * gain
        rest = 1.0 - gain
        explained_bar = (
            explained_bar * rest * rest
            + 0.5 * (precision - score * score)
            - state_bar * score * rest
        )
        state_bar = state_bar * rest + score
        first_bar += slope * (
            state_bar * kept[i, 3] + 2.0 * explained_bar * transition * kept[i, 4]
        )
        state_bar *= transition
        explained_bar *= transition * transition
    natural_bar[0], natural_bar[1] = first_bar, g_bar
    return -0.5 * (squares + log_determinant + math.log(determinant))


def general(
    ints: Pointer,
    floats: Pointer,
    natural: Pointer,
    r: Pointer,
    r_bar: Pointer,
    natural_bar: Pointer,
) -> float:
    """Evaluate a structure on a lattice with any number of states."""
    n, count, m = ints[0], ints[1], ints[2]
    for a in range(2 * m):
        natural_bar[a] = 0.0
    index = numba.carray(ints, 5 + 2 * n)[4 + n :]
    gaps, both = numba.carray(floats, count), numba.carray(natural, 2 * m)
    transitions = companion_powers(both[:m], gaps)
    history = np.empty((n, m, m))
    variances, shared = factor(transitions, index, both[m:], 1e-300, history)

    states, scores = np.zeros((n + 1, m)), np.empty(n)
    total = 0.0
    for i in range(n):
        if not variances[i] > 0.0:
            return -np.inf
        for a in range(m):
            for b in range(m):
                states[i + 1, a] += transitions[index[i], a, b] * states[i, b]
        innovation = r[ints[4 + i]] - states[i + 1, 0]
        scores[i] = innovation / variances[i]
        total -= 0.5 * (innovation * scores[i] + math.log(variances[i]))
        for a in range(m):
            states[i + 1, a] += shared[i, a] * scores[i]

    transposed, transitions_bar = np.empty((count, m, m)), np.zeros((count, m, m))
    for t in range(count):
        for a in range(m):
            for b in range(m):
                transposed[t, a, b] = transitions[t, b, a]
    state_bar, shared_bar, moved = np.zeros(m), np.zeros(m), np.zeros(m)
    explained_bar, half = np.zeros((m, m)), np.zeros((m, m))
    for i in range(n - 1, -1, -1):
        t, score, precision = index[i], scores[i], 1.0 / variances[i]
        innovation_bar, variance_bar = -score, 0.5 * (score * score - precision)
        for a in range(m):
            pull, gain = 0.0, shared[i, a] * precision
            for b in range(m):
                pull += explained_bar[a, b] * shared[i, b] * precision
            innovation_bar += state_bar[a] * gain
            variance_bar -= gain * (state_bar[a] * score + pull)
            shared_bar[a] = state_bar[a] * score + 2.0 * pull
        r_bar[ints[4 + i]] = innovation_bar
        state_bar[0] -= innovation_bar
        explained_bar[0, 0] -= variance_bar
        for a in range(m):
            natural_bar[m + a] += shared_bar[a]
            explained_bar[a, 0] -= 0.5 * shared_bar[a]
            explained_bar[0, a] -= 0.5 * shared_bar[a]
        for b in range(m):
            moved[b] = 0.0
            for a in range(m):
                change = state_bar[a] * states[i, b]
                for c in range(m):
                    change += 2.0 * explained_bar[a, c] * history[i, c, b]
                transitions_bar[t, a, b] += change
                moved[b] += transitions[t, a, b] * state_bar[a]
        for a in range(m):
            state_bar[a] = moved[a]
        sandwich(transposed, t, explained_bar, half)

    # The adjoint of T -> T^k at B is the upper right block of [[T', B], [0, T']]^k.
    one_step, block = companion(both[:m]), np.zeros((2 * m, 2 * m))
    for t in range(count - 1):
        for a in range(m):
            for b in range(m):
                block[a, b] = block[m + a, m + b] = one_step[b, a]
                block[a, m + b] = transitions_bar[t, a, b]
        raised = power(block, int(gaps[t]))
        for a in range(m):
            natural_bar[a] += raised[m - 1, 2 * m - 1 - a]
    return total
