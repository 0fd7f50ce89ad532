"""A quick test for a pattern that a smooth misses when each row adds up several of its values."""

import numpy as np
from scipy import linalg, sparse, special

from bgam.arrays import Floats
from bgam.bases.cosines import cosines
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.specification import Specification

# The sizes offered, as multiples of the term's own.
SIZES = (1.5, 2.0, 3.0, 4.5)
MOST_FUNCTIONS, MOST_NUMBERS = 200, 20_000_000
# The sites are gathered in about so many cells, along the ranks of the covariates.
CELLS = 4096


def summed_misfit(
    spec: Specification, term: SmoothTerm, scores: Floats, unit: Floats
) -> tuple[float, int]:
    """Offer the rows' scores the sums of some cosines. Give the least chance, and their number.

    The sums are correlated, unlike cells along a covariate, so this is a regression's F test.
    """
    design, axes = spec.design, term.measured
    sites, own = term.sites(design.table), term.covers(design.table) & (unit > 0)
    most = min(MOST_FUNCTIONS, MOST_NUMBERS // len(own), 2 * len(sites.x), int(own.sum()) // 2)
    sizes = sorted({min(round(size * (term.width + 1)), most) for size in SIZES})
    if sizes[-1] <= term.width + 1:
        return 1.0, 0
    ranks = np.column_stack([np.unique(sites.x[:, j], return_inverse=True)[1] for j in axes])
    sides = np.minimum(ranks.max(axis=0) + 1, round(CELLS ** (1 / len(axes))))
    places = np.ravel_multi_index((ranks * sides // (ranks.max(axis=0) + 1)).T, sides)
    cells, places = np.unique(places, return_inverse=True)
    positions = np.column_stack(np.unravel_index(cells, sides)) / np.maximum(sides - 1, 1)
    gather = sparse.eye_array(len(cells), format="csr")[places]
    offered = sites.weights @ gather @ cosines(positions, sizes[-1])
    roots = np.sqrt(unit[own])[:, None]
    values = design.training[design.terms.index(term)][own]
    known = roots * (values - values.mean(axis=0))
    known = np.hstack([roots / np.linalg.norm(roots), known / (np.linalg.norm(known) or 1.0)])
    known = linalg.orth(known, rcond=1e-9)
    offered, residuals = offered[own], scores[own] / roots[:, 0]
    offered = roots * (offered - offered.mean(axis=0))
    offered /= np.linalg.norm(offered, axis=0).max() or 1.0
    offered -= known @ (known.T @ offered)
    residuals = residuals - known @ (known.T @ residuals)
    gram, pulls, found = offered.T @ offered, offered.T @ residuals, [(1.0, 0)]
    total = residuals @ residuals
    for size in sizes:
        lengths, turn = np.linalg.eigh(gram[:size, :size])
        new = lengths > 1e-12
        explained = np.sum((pulls[:size] @ turn[:, new]) ** 2 / lengths[new])
        added, left = int(new.sum()), own.sum() - known.shape[1] - int(new.sum())
        if added and left >= 5 and total > explained:
            ratio = explained / added / ((total - explained) / left)
            found.append((len(sizes) * float(special.fdtrc(added, left, ratio)), size))
    return min(found)
