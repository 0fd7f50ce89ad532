"""The user's log density and its gradient, as a C function of one vector."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_inputs, graph_replace, rewrite_graph
from pytensor.tensor.random.type import RandomType

from bgam.arrays import Floats
from bgam.bases.product import spans
from bgam.engines.joint.graph import Graph
from bgam.errors import BgamError, listing

_DOUBLES = numba.types.CPointer(numba.float64)


class Density:
    """The one function that is compiled for a model. Its vector holds `symbols`, in order."""

    def __init__(self, graph: Graph, symbols: Sequence[Any], shapes: Sequence[Any]) -> None:
        self._graph = graph
        places = spans(int(np.prod(shape)) for shape in shapes)
        self._layout = list(zip(symbols, places, shapes, strict=True))
        self.size = size = places[-1].stop
        vector = pt.tensor("inputs", dtype="float64", shape=(size,))
        pieces = {s: pt.tensor(dtype=s.dtype, shape=shape) for s, _, shape in self._layout}
        total: Any = graph_replace(graph.log_density, pieces | _data(graph), strict=False)
        total = rewrite_graph(total, include=["canonicalize", "stabilize"], clone=False)
        slopes = pt.concatenate([s.ravel() for s in _gradient(graph, total, pieces)])
        parts: dict[Any, Any] = {
            pieces[s]: vector[at].reshape(shape) for s, at, shape in self._layout
        }
        parts = {piece: part.astype(piece.dtype) for piece, part in parts.items()}
        outputs = graph_replace([total, slopes], parts, strict=False)
        with graph.model:
            compiled = pm.compile([vector], outputs, mode="NUMBA", on_unused_input="ignore")
        # nutpie reaches PyTensor's compiled function in this way too.
        inner = compiled.vm.jit_fn

        def evaluate(point: Any, gradient: Any) -> float:
            try:
                value, slopes = inner(numba.carray(point, size))
            except Exception:
                return np.nan
            for i in range(size):
                gradient[i] = slopes[i]
            return value.item()

        self._compiled = numba.cfunc(numba.float64(_DOUBLES, _DOUBLES))(evaluate)
        self.address: int = self._compiled.address
        self._call = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_void_p] * 2)(self.address)

    def __call__(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the value and the gradient at each row."""
        points = np.ascontiguousarray(points, float)
        gradients = np.zeros_like(points)
        source, target, stride = points.ctypes.data, gradients.ctypes.data, 8 * self.size
        values = [self._call(source + at, target + at) for at in range(0, points.nbytes, stride)]
        return np.array(values), gradients

    def impossible(self, point: Floats) -> list[str]:
        """Name the variables whose density is not finite at a point."""
        return self._graph.impossible({s: point[at].reshape(n) for s, at, n in self._layout})


def _data(graph: Graph) -> dict[Any, Any]:
    """Return each ``pm.Data`` as a constant."""
    constants = {}
    for name, factor in graph.factors.items():
        for variable in graph_inputs([factor]):
            if isinstance(variable.type, RandomType):
                raise BgamError(
                    f"The density of {name!r} is random, as with pm.Minibatch or pm.Simulator, so "
                    "NUTS cannot sample it. Give it all the data and an exact density."
                )
            if isinstance(variable, SharedVariable):
                constants[variable] = variable.type.make_constant(variable.get_value())
    return constants


def _gradient(graph: Graph, total: Any, pieces: dict[Any, Any]) -> list[Any]:
    def slopes(of: Any, inputs: Any) -> Any:
        return pt.grad(of, list(inputs), disconnected_inputs="ignore")

    try:
        return slopes(total, pieces.values())
    except (NullTypeGradError, NotImplementedError) as error:
        lacking = []
        for name, factor in graph.factors.items():
            try:
                slopes(factor.sum(), pieces)
            except (NullTypeGradError, NotImplementedError):
                lacking.append(name)
        raise BgamError(
            f"NUTS needs the gradient of the density of {listing(lacking)}, and PyTensor has none: "
            f"{error} Write it with other operations, or use pm.sample."
        ) from None
