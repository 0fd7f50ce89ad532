"""A PyMC model in the form that the kernel samples."""

from typing import override

import numpy as np
from scipy import sparse

from bgam.arrays import Floats
from bgam.engines.joint.anchor import anchor_at_draws
from bgam.engines.joint.model import JointModel
from bgam.engines.nuts.anchor import Anchor
from bgam.engines.nuts.kernel import native, records
from bgam.engines.nuts.packed import Packed, pack_coupling
from bgam.engines.nuts.stages import ROW, worth_dividing

# Compiled by PyTensor, a row's density costs this many times what it does in the kernel.
SLOWER = 10


class JointTarget(Packed):
    """The kernel makes the predictors and the user's unknowns, and calls the user's density."""

    def __init__(self, model: JointModel, anchor: Anchor) -> None:
        self.model, self.parameters = model, model.parameters
        self.rows = SLOWER * model.density.size
        # One row's true value may have several modes, which no repair would join.
        self.judged = np.delete(np.arange(model.layout.size), model.coordinates.latent)
        staged = worth_dividing(model.layout, False, ROW * self.rows)
        super().__init__(model.components, model.algebra, anchor, records.EXTERNAL, staged)
        self._maps, size = [], 0
        for matrix, offset in model.maps:
            if len(offset):
                self._maps.append(self._map(size, matrix, offset))
            size += len(offset)
        maps = np.array([native.pack(each) for each in self._maps], np.int64, ndmin=2)
        values = [*model.weights, 1.0, *(model.hyper[name] for name in model.scalars)]
        self._seal(
            self._hyper_record(model.zs, model.hyper, values, len(model.weights), model.log_prior),
            external=records.External(model.density.address, size, maps[: len(self._maps)]),
        )

    def _map(self, start: int, matrix: sparse.csr_array, offset: Floats) -> records.LinearMap:
        """Pack a matrix. Its columns outside random effects are together, ahead of the others."""
        matrix = matrix[:, np.argsort(self._position)]
        used = np.unique(matrix.indices)
        first = int(used.min(initial=self.layout.size - 1))
        dense = used[used < len(self.layout.coordinates.ungrouped)]
        coupling = pack_coupling(-matrix[:, first:], int(dense.max(initial=first - 1)) + 1 - first)
        return records.LinearMap(start, first, coupling, np.array(offset, float, ndmin=2))

    @override
    def to_beta(self, delta: Floats) -> Floats:
        return self.layout.coordinates.to_beta(delta[..., self.layout.place])

    @override
    def refitted(self, z: Floats, beta: Floats, process: Floats | None) -> "JointTarget":
        delta = self.layout.coordinates.to_delta(beta)[..., self.layout.order]
        return JointTarget(self.model, anchor_at_draws(self.model, self.anchor, z, delta))

    @override
    def _weights(self) -> Floats:
        return self.model.weights_at(self.anchor.centre)
