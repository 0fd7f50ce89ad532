"""The map from standard normals to the effects of a map's regions, their prior, and the way back.

With ``L D L'`` the field's curvature, ``f = L^-T D^-1/2 u``. The effects are their mean given the
border, plus ``f`` less each island's level. Those levels are not part of the model, and get normal
priors of their own. ``L``, ``D`` and the mean are quadratic splines in the hyperparameters.
"""

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.engines.nuts.kernel.native import PLAIN, TRANSPOSED, inner, multiply, summing
from bgam.engines.nuts.kernel.records import Field
from bgam.symbolic import elementary as el

# The field's scalars: its place along the tables' two axes, the factors of the noise and of the
# mean, and the weight of its prior precision.
STIFFNESS, INFORMATION, SPREAD, SHRINK, WEIGHT = range(5)


@inner
def _splines(place: float, count: int) -> tuple[int, Floats]:
    """Return the first of the three B-splines that are not zero, and their values and slopes."""
    first = int(place) if 0.0 < place < count - 2 else count - 3 if place > 0.0 else 0
    t, b = place - first, np.empty(6)
    b[0], b[1], b[2] = (1.0 - t) * (1.0 - t) / 2, 0.5 + t - t * t, t * t / 2
    b[3], b[4], b[5] = t - 1.0, 1.0 - 2 * t, t
    return first, b


@summing
def forward(
    field: Field, blas: Ints, values: Floats, u: Floats, delta: Floats, kept: Floats
) -> None:
    """Fill in the field's part of `delta`, and leave in `kept` what `backward` needs."""
    starts, columns, factors, tables = field.starts, field.columns, field.factors, field.tables
    (p, n), width, islands = field.regression.shape, tables.shape[1], field.islands
    scalars, u, out = values[field.scalars :], u[field.first :], delta[field.first :]
    across = len(tables) // len(factors)
    k, b = _splines(scalars[STIFFNESS], len(factors))
    m, c = _splines(scalars[INFORMATION], across)
    for a in range(3):
        rows = tables[(k + a) * across + m :]
        multiply(blas, np.int64(PLAIN), np.int64(3), rows, b[a], c, 1.0, kept)
    mean, f, moved, levels = kept[n:], kept[width:], kept[width + n :], kept[width + 2 * n :]
    for i in range(n):
        f[i] = el.exp(kept[i]) * u[i]
    low, middle, high = factors[k], factors[k + 1], factors[k + 2]
    for i in range(n - 1, -1, -1):
        x = y = z = 0.0
        for t in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            later = f[np.uint32(columns[t])]
            x, y, z = x + low[t] * later, y + middle[t] * later, z + high[t] * later
        f[i] -= b[0] * x + b[1] * y + b[2] * z
        moved[i] = b[3] * x + b[4] * y + b[5] * z
    multiply(blas, np.int64(TRANSPOSED), len(field.levels), field.levels, 1.0, f, 0.0, levels)
    pulls = np.empty(p)
    for j in range(p):
        pulls[j] = kept[2 * n + j] * (delta[j] - field.centre[j])
    multiply(blas, np.int64(PLAIN), p, field.regression, 1.0, pulls, 1.0, mean)
    shrink, spread = scalars[SHRINK], scalars[SPREAD]
    for i in range(n):
        out[i] = shrink * mean[i] + spread * (f[i] - levels[np.uint64(islands[i])])


@summing
def backward(
    field: Field,
    blas: Ints,
    values: Floats,
    u: Floats,
    delta: Floats,
    kept: Floats,
    gradient: Floats,
    u_slopes: Floats,
    slopes: Floats,
) -> float:
    """Pass the field's `gradient` back; return its log prior, with the volume of ``D``."""
    starts, columns, factors, tables = field.starts, field.columns, field.factors, field.tables
    (p, n), width, islands = field.regression.shape, tables.shape[1], field.islands
    scalars, slopes, first = values[field.scalars :], slopes[field.scalars :], field.first
    u, u_slopes, own, pull = u[first:], u_slopes[first:], delta[first:], gradient[first:]
    mean, f, moved, levels = kept[n:], kept[width:], kept[width + n :], kept[width + 2 * n :]
    count, shares, (_, begins, neighbours, entries) = len(field.levels), field.shares, field.prior
    # The derivatives in the tables' entries, and for each island two sums and a pull.
    by, sums = np.empty(width), np.zeros(3 * count)
    weight, shrink, spread = scalars[WEIGHT], scalars[SHRINK], scalars[SPREAD]
    squares = by_shrink = by_spread = 0.0
    for i in range(n):
        product, island = 0.0, np.uint64(islands[i])
        for t in range(np.uint64(begins[i]), np.uint64(begins[i + 1])):
            product += entries[t] * own[np.uint32(neighbours[t])]
        slope = pull[i] - weight * product
        squares += product * own[i]
        by_shrink += slope * mean[i]
        by_spread += slope * (f[i] - levels[island])
        by[n + i], pull[i] = shrink * slope, spread * slope
        sums[island] += spread * slope
        sums[count + islands[i]] += shares[i] * f[i]
    slopes[WEIGHT], slopes[SHRINK], slopes[SPREAD] = -squares / 2, by_shrink, by_spread
    total = -weight * squares / 2

    multiply(blas, np.int64(TRANSPOSED), p, field.regression, 1.0, by[n:], 0.0, by[2 * n :])
    for j in range(p):
        gradient[j] += kept[2 * n + j] * by[2 * n + j]
        by[2 * n + j] *= delta[j] - field.centre[j]
    for j in range(count):
        at, level = 2 * n + p + j, sums[count + j]
        sums[2 * count + j] = held = np.exp(kept[at]) * level
        total += (kept[at] - held * level) / 2
        by[at] = (1.0 - held * level) / 2
    multiply(blas, np.int64(PLAIN), count, field.levels, -1.0, sums, 1.0, pull)

    across = len(tables) // len(factors)
    k, b = _splines(scalars[STIFFNESS], len(factors))
    m, c = _splines(scalars[INFORMATION], across)
    low, middle, high, x, y, z = factors[k], factors[k + 1], factors[k + 2], b[0], b[1], b[2]
    by_stiffness = 0.0
    for i in range(n):
        pull[i] = solved = pull[i] - shares[i] * sums[2 * count + islands[i]]
        by_stiffness -= solved * moved[i]
        for t in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            pull[np.uint32(columns[t])] -= (x * low[t] + y * middle[t] + z * high[t]) * solved
    for i in range(n):
        u_slopes[i] = pull[i] * el.exp(kept[i])
    for i in range(n):
        by[i] = 1.0 + u_slopes[i] * u[i]
        total += kept[i]
    slopes[STIFFNESS] = by_stiffness
    for a in range(3):
        rows = tables[(k + a) * across + m :]
        multiply(blas, np.int64(TRANSPOSED), np.int64(3), rows, 1.0, by, 0.0, sums)
        for j in range(3):
            slopes[STIFFNESS] += b[3 + a] * c[j] * sums[j]
            slopes[INFORMATION] += b[a] * c[3 + j] * sums[j]
    return total
