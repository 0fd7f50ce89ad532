"""The quick forms of a hazard's sums, against the sums written out."""

import numpy as np
import pytest
from scipy import sparse

from bgam.design.repeated import Repeated
from bgam.latent import repeats
from bgam.latent.arrangement import Piece, block_product


@pytest.mark.parametrize("moving", [0, 3])
@pytest.mark.parametrize("nodes", [slice(None), slice(7, 41)])
def test_repeated_columns_multiply_as_if_written_out(moving, nodes, monkeypatch):
    monkeypatch.setattr(repeats, "CHUNK", 16)
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(20), rng.integers(2, 6, 20))
    still = [Repeated(rng.normal(size=(20, width)), rows)[nodes] for width in (1, 4)]
    count, size = len(still[0]), 5 + moving
    parts = [still[0], *[rng.normal(size=(count, moving))] * bool(moving), still[1]]
    transform = rng.normal(size=(size, size))
    quick, whole = repeats.PartlyRepeated.of(parts, transform), np.hstack(parts) @ transform
    right, weights = rng.normal(size=(size, 2)), rng.normal(size=count)
    left = sparse.random_array((4, count), density=0.3, rng=rng, format="csr")
    piece = Piece(0, quick, np.arange(size)[None])
    np.testing.assert_allclose(quick @ right, whole @ right)
    np.testing.assert_allclose(quick.T @ weights, weights @ whole)
    np.testing.assert_allclose(left @ quick, left @ whole)
    np.testing.assert_allclose(quick[3:11], whole[3:11])
    np.testing.assert_allclose(quick.squares(right), np.square(whole @ right).sum(axis=1))
    np.testing.assert_allclose(block_product(piece, weights, piece), whole.T * weights @ whole)
