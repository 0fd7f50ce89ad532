"""Remove rows from simulated longitudinal data, as a study loses them."""

from numbers import Real

import numpy as np
from scipy.special import expit, logit

from bgam.arguments import choice
from bgam.arrays import Bools, Floats
from bgam.errors import BgamError

MECHANISMS = ("random", "response", "intermittent")


def observed(y: Floats, dropout: float, mechanism: str, rng: np.random.Generator) -> Bools:
    """Choose which cells of a subjects-by-visits array of responses are seen.

    Under "random" and "response" the first visit is always seen, a subject who leaves does not
    return, and `dropout` is the expected share gone by the last visit. Under "intermittent"
    each cell is missing with probability `dropout`.
    """
    choice("dropout mechanism", mechanism, MECHANISMS)
    if not (isinstance(dropout, Real) and 0 <= dropout < 1):
        raise BgamError(f"dropout={dropout!r} is not a share. Give one from 0 to below 1.")
    if mechanism == "intermittent" or dropout == 0:
        return rng.random(y.shape) >= dropout
    if y.shape[1] == 1:
        raise BgamError(
            f"With one visit, nobody can drop out under mechanism={mechanism!r}. "
            "Add visits or use mechanism='intermittent'."
        )
    previous = y[:, :-1]
    risk = np.zeros(previous.shape)
    if mechanism == "response" and previous.std() > 0:
        risk = (previous - previous.mean()) / previous.std()
    stays = rng.random(risk.shape) >= expit(_intercept(risk, dropout) + risk)
    first = np.ones((len(y), 1), dtype=bool)
    return np.hstack([first, np.logical_and.accumulate(stays, axis=1)])


def _intercept(risk: Floats, dropout: float) -> float:
    """Find, by bisection, the log odds of leaving that loses the wanted share of subjects."""
    even = logit(-np.expm1(np.log1p(-dropout) / risk.shape[1]))
    low, high = even - risk.max(), even - risk.min()
    while high - low > 1e-4:
        middle = (low + high) / 2
        if expit(-middle - risk).prod(axis=1).mean() > 1 - dropout:
            low = middle
        else:
            high = middle
    return float(low + high) / 2
