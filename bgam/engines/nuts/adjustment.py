"""Measure what a map leaves of the posterior's correlations, from the kernel's own gradient.

The corrections are fixed and linear, so they have no Jacobian and the posterior stays exact.
"""

from collections.abc import Callable

import numpy as np

from bgam.arrays import Floats

# The search for stiff and slack directions follows so many vectors through so many products.
BLOCK, DEPTH = 12, 12
# A curvature within this factor of 1 is left as it is.
TOLERATED = 1.6
STEP = 0.1
LEAST = 1e-6
# An average is over so many mirrored points. A steeper slope there is a wall, and counts as this.
PAIRS, STEEPEST = 8, 6.0

type Gradient = Callable[[Floats], Floats]


def lean(gradient: Gradient, dimension: int, count: int, skewed: bool) -> Floats:
    """Return how far the other coordinates move with each of the first `count`.

    As the curvature in them is about 1, that is the change of their slope. If they are `skewed`
    it is averaged over them, since their mean then moves apart from their mode.
    """

    def slope(point: Floats) -> Floats:
        if not skewed:
            return gradient(point)[count:]
        noise = np.random.default_rng(0).standard_normal((PAIRS, dimension))
        noise[:, :count] = 0.0
        slopes = [gradient(point + own)[count:] for own in (*noise, *-noise)]
        return np.clip(slopes, -STEEPEST, STEEPEST).mean(axis=0)

    changes = [slope(step) - slope(-step) for step in np.eye(count, dimension) / 2]
    return np.nan_to_num(np.reshape(changes, (count, dimension - count)), posinf=0.0, neginf=0.0)


def stretches(gradient: Gradient, dimension: int, where: slice, most: int) -> tuple[Floats, Floats]:
    """Return up to `most` directions in `where`, and by how much each grows to match its SD."""

    def slope(shift: Floats) -> Floats:
        point = np.zeros(dimension)
        point[where] = shift
        return np.nan_to_num(gradient(point)[where], posinf=0.0, neginf=0.0)

    size = where.stop - where.start
    origin, block = slope(np.zeros(size)), np.random.default_rng(0).standard_normal((BLOCK, size))
    basis, images = np.empty((0, size)), np.empty((0, size))
    # Lanczos's method, on a block so that it sees the equal curvatures of a balanced design.
    while len(basis) < min(size, BLOCK * DEPTH):
        for _ in range(2):
            block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T[: size - len(basis)]
        basis = np.vstack([basis, block])
        block = np.array([(origin - slope(STEP * vector)) / STEP for vector in block])
        images = np.vstack([images, block])
    values, vectors = np.linalg.eigh((basis @ images.T + images @ basis.T) / 2)
    values = np.maximum(values, LEAST)
    order = np.argsort(-np.abs(np.log(values)))[:most]
    order = order[np.abs(np.log(values[order])) > np.log(TOLERATED)]
    directions, values = vectors[:, order].T @ basis, values[order]
    # A direction can be flat at the centre alone, so it is measured again over its whole SD.
    for j, (direction, sd) in enumerate(zip(directions, values**-0.5, strict=True)):
        secant = (slope(-sd * direction) - slope(sd * direction)) @ direction / (2 * sd)
        values[j] = max(values[j], min(secant, 1.0))
    return directions, values**-0.5 - 1
