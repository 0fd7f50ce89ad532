"""A map of the hyperparameters that straightens a lopsided posterior, learned from some draws.

An SD that may be zero has a long tail on one side of its log and a wall on the other, so no step
suits both, and whatever trades off against it follows a bent ridge.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats

# The hyperbola turns within about so many SDs of the median.
KNEE = 0.7
# The two sides' slopes differ from their mean by a share of it between these.
SLIGHT, STEEPEST = 0.3, 0.8


class Hinge(NamedTuple):
    """All hyperparameters move by `moves` times a hyperbola in one, the `lead`, standardised."""

    lead: int
    centre: float
    spread: float
    moves: Floats


def _hyperbola(w: Any) -> Any:
    return sym.sqrt(w * w + KNEE**2) - KNEE


def warped(hinges: Sequence[Hinge], straight: Sequence[Any]) -> tuple[list[Any], Any]:
    """Return the hyperparameters and the log Jacobian, for expressions or arrays.

    No hinge moves the lead of an earlier one, so the map is triangular.
    """
    z, volume = list(straight), 0.0
    for lead, centre, spread, moves in hinges:
        w = (straight[lead] - centre) / spread
        bend = _hyperbola(w)
        z = [own + move * bend if move else own for own, move in zip(z, moves, strict=True)]
        volume = volume + sym.log1p(float(moves[lead] / spread) * w / (bend + KNEE))
    return z, volume


def straightened(z: Floats) -> tuple[tuple[Hinge, ...], Floats]:
    """Return hinges for some draws, the most lopsided first, and the draws without them."""
    z, hinges, free = z.copy(), [], list(range(z.shape[1]))
    # The outermost draws say little, and may be those of a chain that was stuck.
    shares = np.linspace(0.02, 0.98, 49)
    scores = special.ndtri(shares)
    basis = np.column_stack([np.ones_like(scores), scores, _hyperbola(scores)])
    while free:
        fitted = np.linalg.lstsq(basis, np.quantile(z[:, free], shares, axis=0))[0]
        ratios = np.divide(fitted[2], fitted[1], out=np.zeros(len(free)), where=fitted[1] > 1e-9)
        if abs(ratios[j := np.abs(ratios).argmax()]) < SLIGHT:
            break
        lead, (centre, a, _) = free.pop(j), fitted[:, j].tolist()
        b = a * float(np.clip(ratios[j], -STEEPEST, STEEPEST))
        s = z[:, lead] - centre + b * KNEE
        w = (a * s - b * np.sqrt(s * s + KNEE**2 * (a * a - b * b))) / (a * a - b * b)
        moves, bend = np.zeros(z.shape[1]), _hyperbola(w)
        moves[free] = np.linalg.lstsq(np.column_stack([np.ones_like(w), w, bend]), z[:, free])[0][2]
        moves[lead] = b
        z -= np.outer(bend, moves)
        hinges.append(Hinge(lead, centre, a, moves))
    return tuple(hinges), z
