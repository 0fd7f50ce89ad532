"""Learn where a curve bends more than elsewhere, from its posterior under one stiffness.

One smoothing parameter flattens a peak or a steep start, where the band then misses. Here the log
stiffness is a slow Gaussian process over the covariate's ranks, and is set to its mode with the
curve integrated out. The rest of the model stays as it was fitted.

Noisy data say little about how steeply a curve starts, so waiting for their evidence would flatten
most such starts. A curve that levels off is therefore supple at its start unless they object.
"""

from functools import cache

import numpy as np

from bgam.arrays import Floats
from bgam.bases.graded import is_skewed, stretches
from bgam.design.smooths.sizes import FreeBasis
from bgam.engines.empirical.fitting import Optimum
from bgam.engines.empirical.uncertainty import in_user_units

# The process's SD, and its length scale as a share of the ranks. Its level is nearly free.
SD, LENGTH, LEVEL_SD = 3.0, 0.25, 5.0
NODES = 33
# The gain in log marginal likelihood for which an even stiffness is given up.
WORTH = 1.5
# The mode's own uncertainty goes unreported, so only this share of it is adopted.
TRUST = 0.85
STEPS = 15
# A curve levels off if it moves most in the first quarter of the range, and moves this many times
# as far in the first half as it does in the second.
LEVELLING = 1.5
# It is too gentle for that if it moves further after the first quarter, by so many standard errors.
SURE = 2.0
# Its stiffness then rises as a power of the distance from just before its start, as a share of
# the range, and is even past the knee, lest a gentle curve lose its later bend. An even stiffness
# must beat that by the gain `DOUBT`.
POWER, BEFORE, KNEE, DOUBT = 3.0, 0.01, 0.23, 1.0

type Curves = list[tuple[Floats, Floats, Floats]]


def levels_off(found: Optimum, basis: FreeBasis) -> bool:
    """Tell whether one of the fitted curves starts steeply and then flattens."""
    assert basis.values is not None
    model, mode = found.criterion.model, found.state.mode
    design, beta = model.spec.design, model.to_beta(mode.delta)
    where = {term.label: each for term, each in zip(design.terms, design.slices, strict=True)}
    at = np.linspace(basis.values[0], basis.values[-1], 5)[:, None]
    for term in basis.terms:
        own, quarters = where[term.label], np.diff(term.functions.evaluate(at, (0,)), axis=0)
        moves = quarters @ beta[own]
        if np.abs(moves).argmax() or abs(moves[:2].sum()) <= LEVELLING * np.abs(moves[2:]).sum():
            continue
        lead = np.sign(moves[0]) * (quarters[0] - quarters[1:].sum(axis=0))
        root = in_user_units(model.layout, mode.factor.root, mode.factor.local_roots).factor
        if lead @ beta[own] > -SURE * np.linalg.norm(lead @ root[own]):
            # The penalty of a skewed covariate rises along its tail already.
            return not is_skewed(basis.values)
    return False


def learn_stiffness(found: Optimum, basis: FreeBasis, bent: bool, steep: bool) -> Floats | None:
    """Return the log stiffness at evenly spaced ranks, or None if an even one does as well.

    It may follow the data if the curve is `bent`, and rise from the start if that is `steep`.
    """
    assert basis.values is not None
    values, logs = stretches(basis.values)
    curves, chosen = _curves(found, basis, values, logs), np.zeros(len(logs))
    best = _total(np.exp(chosen), curves)[0]
    if steep:
        distances = ((values[1:] + values[:-1]) / 2 - values[0]) / (values[-1] - values[0])
        rising = -np.log1p((KNEE / (distances + BEFORE)) ** POWER)
        level = np.full((len(logs), 1), LEVEL_SD)
        value, change = _climb(curves, rising, level, best - DOUBT)
        if value > best - DOUBT:
            best, chosen = max(best, value), rising + change
    if bent:
        nodes, waves = _process()
        ranks = np.linspace(0, 1, len(logs))
        along = np.column_stack([np.interp(ranks, nodes, wave) for wave in waves.T])
        value, change = _climb(curves, chosen, along, best + WORTH)
        if value > best + WORTH:
            chosen = chosen + TRUST * change
    return chosen if chosen.any() else None


def _climb(curves: Curves, start: Floats, along: Floats, goal: float) -> tuple[float, Floats]:
    """Move a log stiffness `along` some columns, unless the `goal` is out of reach.

    Their coefficients are standard normal. Return the log marginal likelihood and the change.
    """
    point = np.zeros(along.shape[1])
    for _ in range(STEPS):
        value, slopes, curvatures = _total(np.exp(start + along @ point), curves)
        information = (along.T * curvatures) @ along + np.eye(len(point))
        step = np.linalg.solve(information, along.T @ slopes - point)
        hopeless = value + 3 * step @ information @ step < goal
        if (size := np.abs(along @ step).max()) < 0.1 or hopeless:
            break
        point += step / max(size / 1.5, 1.0)
    return value, along @ point


def _total(stiffness: Floats, curves: Curves) -> tuple[float, Floats, Floats]:
    value, slopes, curvatures = zip(*(_evidence(stiffness, *c) for c in curves), strict=True)
    return sum(value), np.sum(slopes, axis=0), np.sum(curvatures, axis=0)


@cache
def _process() -> tuple[Floats, Floats]:
    """Return evenly spaced ranks, and there the columns of a root of the process's covariance."""
    nodes = np.linspace(0, 1, NODES)
    kernel = SD**2 * np.exp(-np.square(np.subtract.outer(nodes, nodes) / LENGTH) / 2) + LEVEL_SD**2
    variances, waves = np.linalg.eigh(kernel)
    return nodes, waves[:, variances > 0.01] * np.sqrt(variances[variances > 0.01])


def _curves(found: Optimum, basis: FreeBasis, values: Floats, logs: Floats) -> Curves:
    """Describe each term in coordinates whose prior is standard normal.

    That is by each stretch's share of its bending, and by the precision and the precision times
    the mean that the data give.
    """
    mode, curves = found.state.mode, []
    middles, weights = (values[1:] + values[:-1]) / 2, np.diff(values) * np.exp(logs)
    blocks = {
        block.term.label: (block, part) for block, part in found.criterion.model.components.terms
    }
    for term in basis.terms:
        block, part = blocks[term.label]
        prior = found.state.weights[part.weights][0] * block.matrices[0].diagonal()
        own = np.flatnonzero(prior)
        index, scale = part.index[0, own], np.sqrt(prior[own])
        bends = term.functions.evaluate(middles[:, None], (2,)) @ (block.rotation[:, own] / scale)
        # The nearest orthonormal columns: the quadrature's error must not look like evidence.
        bends *= np.sqrt(weights)[:, None]
        squares, axes = np.linalg.eigh(bends.T @ bends)
        bends = bends @ (axes / np.sqrt(np.maximum(squares, 1e-12 * squares[-1])) @ axes.T)
        root = mode.factor.root[index] * scale[:, None]
        precision = np.linalg.inv(root @ root.T)
        pull = precision @ (mode.delta[index] * scale)
        curves.append((bends, precision - np.eye(len(own)), pull))
    return curves


def _evidence(
    stiffness: Floats, bends: Floats, data: Floats, pull: Floats
) -> tuple[float, Floats, Floats]:
    """Return a curve's log marginal likelihood, and by stretch its slope and a curvature."""
    prior = (bends.T * stiffness) @ bends
    covariance = np.linalg.inv(prior + data)
    mean = covariance @ pull
    value = np.linalg.slogdet(prior)[1] + np.linalg.slogdet(covariance)[1] + mean @ pull
    learned = stiffness * np.sum(bends @ (np.linalg.inv(prior) - covariance) * bends, axis=1)
    squares = stiffness * np.square(bends @ mean)
    return value / 2, (learned - squares) / 2, (learned + squares) / 4
