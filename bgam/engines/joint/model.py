"""A PyMC model as a latent Gaussian model: the terms' normal prior, under the user's density."""

import numpy as np
from scipy import sparse

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.engines.joint.density import Density
from bgam.engines.joint.graph import Graph
from bgam.engines.joint.space import Blocks, Stacked
from bgam.errors import BgamError, listing
from bgam.latent.bordered import Bordered
from bgam.latent.precision import Components

# Points are evaluated in batches of about this many numbers.
BATCH = 1_000_000


class JointModel:
    """The counterpart of `LatentModel`. Vectors are in layout order, unless said otherwise.

    Attributes
    ----------
    maps
        The matrix and the offset that give each stretch of the density's vector.
    scalars
        The hyperparameters that the density reads. They end its vector.
    zs, hyper, weights, log_prior
        Symbols for the unconstrained hyperparameters, and expressions of them.
    start, z_start
        A point at which the density is finite.
    """

    def __init__(self, graph: Graph) -> None:
        self.coordinates = coordinates = Stacked(graph.own, graph.unknowns)
        self.parameters = parameters = coordinates.parameters
        self.zs = [sym.symbol(name) for name in parameters]
        pairs = list(zip(parameters.items(), self.zs, strict=True))
        self.hyper = {name: p.constrain(z) for (name, p), z in pairs}
        self.log_prior = sum(p.log_prior(p.constrain(z)) + p.log_jacobian(z) for (_, p), z in pairs)
        self.weights = [*coordinates.weights(self.hyper), 1.0]
        self.z_start = np.array([p.unconstrain(p.start) for p in parameters.values()], float)
        self._weights = sym.evaluator(self.weights, self.zs)

        outputs = coordinates.outputs(list(graph.inputs))
        self.scalars = [name for name in graph.inputs if name not in outputs]
        self._scalars = sym.evaluator([self.hyper[name] for name in self.scalars], self.zs)
        count = sum(unknown.start.size for unknown in graph.unknowns)
        unknowns = sparse.eye_array(count, coordinates.size, k=coordinates.size - count)
        self.maps = [*outputs.values(), (sparse.csr_array(unknowns), np.zeros(count))]
        inputs = [(graph.inputs[name], offset.shape) for name, (_, offset) in outputs.items()]
        inputs += [(unknown.value, unknown.start.shape) for unknown in graph.unknowns]
        inputs += [(graph.inputs[name], ()) for name in self.scalars]
        if not inputs:
            raise BgamError(
                "Nothing in the model depends on its predictors. Add a likelihood, or draw from "
                "the prior with pm.sample_prior_predictive."
            )
        self.density = Density(graph, *zip(*inputs, strict=True))
        self._matrix = sparse.vstack([matrix for matrix, _ in self.maps], format="csr")
        self._offset = np.concatenate([offset for _, offset in self.maps])

        # Until there is a layout, vectors are in the order of the coordinates.
        self._rng = np.random.default_rng(0)
        self.start = self._possible_start()
        self.layout = Blocks(coordinates, self._are_apart)
        order = self.layout.order
        self.start, self._matrix = self.start[order], self._matrix[:, order]
        self.maps = [(matrix[:, order], offset) for matrix, offset in self.maps]
        self.components = Components(self.layout)
        self.algebra = Bordered(self.components)

    def weights_at(self, z: Floats) -> Floats:
        """Return the weights of the prior precision's components."""
        return np.array(self._weights(*z), float)

    def _inputs(self, points: Floats, z: Floats) -> Floats:
        inputs = np.empty((len(points), self.density.size))
        inputs[:, : len(self._offset)] = (self._matrix @ points.T).T + self._offset
        inputs[:, len(self._offset) :] = self._scalars(*z)
        return inputs

    def evaluate(self, points: Floats, z: Floats) -> tuple[Floats, Floats]:
        """Return the user's log density and gradient at each row; NaN if either is not finite."""
        values, gradients = np.empty(len(points)), np.empty_like(points)
        step = max(BATCH // self.density.size, 1)
        for start in range(0, len(points), step):
            some = slice(start, start + step)
            values[some], scores = self.density(self._inputs(points[some], z))
            gradients[some] = (self._matrix.T @ scores[:, : len(self._offset)].T).T
        failed = ~np.isfinite(values + gradients.sum(axis=1))
        values[failed] = gradients[failed] = np.nan
        return values, gradients

    def _possible_start(self) -> Floats:
        """Return PyMC's start with flat predictors, or a point near it that the model allows."""
        start, coordinates = self.coordinates.start, self.coordinates
        varied = np.concatenate([coordinates.unpenalised, np.arange(coordinates.first, len(start))])
        for spread in (0.0, *np.repeat(np.geomspace(1e-3, 3, 8), 4)):
            points = np.tile(start, (50, 1))
            # Some coordinates stay put, so that an intercept may move alone.
            moves = self._rng.standard_normal((50, len(varied))) * spread
            points[:, varied] += moves * (self._rng.random(moves.shape) < self._rng.random((50, 1)))
            values = self.evaluate(points[: 50 if spread else 1], self.z_start)[0]
            if np.isfinite(values).any():
                return points[np.nanargmax(values)]
        names = self.density.impossible(self._inputs(start[None], self.z_start)[0])
        what = f"density of {listing(names)}" if names else "gradient of the density"
        raise BgamError(
            f"The {what} is not finite at the start, where each predictor is flat at zero, nor at "
            "any point that was tried near it. Check the observed values, and keep each parameter "
            "in its range, as exp(eta) does for a scale."
        )

    def _are_apart(self, index: Ints) -> bool:
        """Move a random half of some levels, and see if the others' gradient stays as it was."""
        moved = self._rng.random(len(index)) < 0.5
        points = np.tile(self.start + 1e-3 * self._rng.standard_normal(len(self.start)), (2, 1))
        points[1, index[moved]] += 1e-3 * self._rng.standard_normal(index[moved].shape)
        change = np.abs(np.diff(self.evaluate(points, self.z_start)[1], axis=0)[0])
        return bool(change[index[~moved]].max() <= 1e-6 * change[index[moved]].max())
