"""Limits and tests by Student's and Fisher's distributions, whose df may be infinite."""

import numpy as np
from scipy import special

from bgam.arrays import Floats
from bgam.covariance import SmallSample

# With more distinct degrees of freedom than this, quantiles are interpolated between so many.
NODES = 2000


def critical_values(df: Floats, prob: float) -> Floats:
    """Return how many standard errors on each side of an estimate hold `prob`."""
    level, nodes = (1 + prob) / 2, np.unique(1 / df[~np.isnan(df)])
    if not nodes.any():
        return np.full(len(df), special.ndtri(level))
    if len(nodes) > NODES:
        nodes = np.linspace(nodes[0], nodes[-1], NODES)
    return np.exp(np.interp(1 / df, nodes, np.log(special.stdtrit(1 / nodes, level))))


def wald_tail(statistic: float, df: float, den_df: float) -> float:
    """Return the p-value of a Wald statistic that is on the chi-square scale."""
    if den_df == np.inf:
        return float(special.chdtrc(df, statistic))
    return float(special.fdtrc(df, den_df, statistic / df))


def joint_df(small: SmallSample, rows: Floats) -> float:
    """Return the denominator df of a joint test of independent contrasts with unit variance.

    The contrasts, given as rows of the covariance's factor, are turned so as to separate the
    strata, whatever basis they came in. The F distribution is then the one with the mean of their
    squared t statistics (Fai and Cornelius 1996).
    """
    along = rows @ small.axes
    changes = along @ small.excess @ along.T + np.multiply.outer(small.scale, np.eye(len(rows)))
    turn = np.linalg.eigh((changes @ changes).sum(axis=0))[1]
    df = small.df(np.ones(len(rows)), turn.T @ rows)
    if df.min() <= 2:  # The statistic has no mean to match.
        return float(min(df.max(), 2.0))
    return float(2 + 1 / np.mean(1 / (df - 2)))
