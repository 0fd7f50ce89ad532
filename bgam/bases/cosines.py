"""The functions that are offered to residuals, in search of what a basis has missed."""

import numpy as np

from bgam.arrays import Floats


def cosines(positions: Floats, count: int) -> Floats:
    """Return the `count` slowest products of cosines on the unit cube."""
    frequencies = np.zeros((1, 0), int)
    for _ in positions.T:
        steps = np.tile(np.arange(count), len(frequencies))
        frequencies = np.column_stack([np.repeat(frequencies, count, axis=0), steps])
        frequencies = frequencies[np.argsort(np.square(frequencies).sum(1), kind="stable")[:count]]
    values = np.ones((len(positions), count))
    for u, own in zip(positions.T, frequencies.T, strict=True):
        # Cosines are flat at the ends of their range, so it is a little wider than the data's.
        values *= np.cos(np.pi * np.outer(0.04 + 0.92 * u, np.arange(own.max() + 1)))[:, own]
    return values
