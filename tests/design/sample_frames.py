"""A simulated frame, and short ways to build and evaluate designs on it."""

import numpy as np
import pandas as pd

from bgam.design.build import build_design


def frame(n=120, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 3, n),
            "z": rng.normal(size=n),
            "a": rng.choice(["p", "q", "r"], n),
            "b": rng.choice(["u", "v"], n),
            "flag": rng.random(n) < 0.5,
            "k": rng.integers(1, 4, n),
            "id": rng.permutation(n) % 12,
        }
    )


def build(formula, data=None, **options):
    return build_design(formula, frame() if data is None else data, **options)[0]


def labels(formula, data=None):
    return [term.label for term in build(formula, data).terms]


def matrix(design, data=None, derivative=None):
    """The dense model matrix, with a block of columns for each level of a grouping."""
    used = [name for term in design.terms for name in term.columns]
    table = design.table if data is None else design.encode(data, used)
    blocks = []
    for term in design.terms:
        values = term.values(table, derivative)
        if term.grouping:
            members = term.grouping.codes(table)[:, None] == np.arange(len(term.grouping.levels))
            values = (members[:, :, None] * values[:, None, :]).reshape(len(table), -1)
        blocks.append(values)
    return np.hstack(blocks)
