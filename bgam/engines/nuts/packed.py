"""The sampler's coordinates, packed for the kernel, and the way back from its draws."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.engines.nuts import adjustment
from bgam.engines.nuts.anchor import Anchor
from bgam.engines.nuts.crossing import Crossing
from bgam.engines.nuts.fields import FieldStage
from bgam.engines.nuts.kernel import entry, native, records
from bgam.engines.nuts.other_priors import levels_record
from bgam.engines.nuts.stages import Stage, divide, given_spread, is_crossed, single_stage
from bgam.engines.nuts.warp import warped
from bgam.errors import Problem
from bgam.latent.bordered import Bordered, BorderedSystem
from bgam.latent.factorisation import Algebra
from bgam.latent.precision import Components
from bgam.priors import Parameter
from bgam.symbolic.machine import function_table
from bgam.symbolic.program import assemble

# So many directions may be stretched, and more while that costs less than reading the rows.
FEWEST = 8
# Where rows are independent, a lean of fewer SDs than this is mostly the noise of measuring it.
UPRIGHT = 0.5
# A step turns the point by this angle. Near half a turn it would only flip the point's sign.
LONGEST_STEP = 1.3


class Packed(ABC):
    """A posterior over a point ``(x, u)`` that is close to standard normal.

    `x` gives the hyperparameters. `u` gives the coefficients, then any latent process; it is
    absent where the coefficients are `integrated` out. A subclass supplies the likelihood.

    Attributes
    ----------
    dimension, full_dimension
        The length of a point as it is sampled, and with all of ``u``.
    words
        The kernel's record, flattened.
    parameters
        The hyperparameters, by key.
    rows
        How many rows each step reads, or how many ordinary ones would take as long.
    walled
        Whether the likelihood is known to end at a limit, against which steps diverge.
    exploring
        The highest acceptance rate that a short first run needs.
    problems
        What is wrong with the model, as far as its anchor shows.
    judged
        The coefficients whose poor mixing calls for a repair.
    """

    parameters: Mapping[str, Parameter]
    rows: int
    walled = False
    exploring = 1.0
    problems: tuple[Problem, ...] = ()
    judged: Ints | slice = slice(None)

    def __init__(
        self,
        components: Components,
        algebra: Algebra,
        anchor: Anchor,
        kind: int,
        staged: bool,
        process: int = 0,
    ) -> None:
        self.components, self._algebra, self.anchor, self.kind = components, algebra, anchor, kind
        self.layout = layout = components.layout
        self.integrated = kind == records.INTEGRATED
        self.full_dimension = len(anchor.centre) + layout.size + process
        self.dimension = len(anchor.centre) if self.integrated else self.full_dimension
        crossing = Crossing(components, algebra, anchor) if staged and is_crossed(layout) else None
        self._fields = [FieldStage(crossing, j) for j in range(len(components.fields)) if crossing]
        stages = crossing.stages(self._weights()) if crossing else self._bordered_stages(staged)
        order = [np.concatenate([stage.border, stage.levels.T.ravel()]) for stage in stages]
        order[1:1] = [field.order for field in self._fields]
        # The kernel's position of each layout position.
        self._position = np.argsort(np.concatenate(order))
        firsts = np.cumsum([0, *map(len, order)])
        # Of a crossing's stages, only the first and a last factor's are exact.
        self._inexact = range(firsts[1], firsts[-1 - (len(stages) > 1)] if crossing else 0)
        firsts = np.delete(firsts, slice(1, 1 + len(self._fields)))
        self._stages = [
            self._stage(stage, first, len(stages[0].border))
            for stage, first in zip(stages, firsts, strict=False)
        ]

    def _bordered_stages(self, staged: bool) -> list[Stage]:
        system, right = self.anchor.system, self.anchor.right
        assert isinstance(system, BorderedSystem)
        whole, spread = [single_stage(self.layout, system, right)], self.anchor.spread
        if not staged and spread is None:
            return whole
        prior = Bordered(self.components).add(system.scaled(0.0), self._weights())
        if staged or spread is None:
            return divide(self.layout, system, right, prior)
        return given_spread(self.layout, system, right, prior.border, spread) or whole

    @abstractmethod
    def to_beta(self, delta: Floats) -> Floats:
        """Return the users' coefficients for coordinates in layout order, along the last axis."""

    @abstractmethod
    def refitted(self, z: Floats, beta: Floats, process: Floats | None) -> "Packed":
        """Return the same posterior, anchored at some draws of it."""

    @abstractmethod
    def _weights(self) -> Floats:
        """Return the prior precision's weights at the anchor, on the scale of its ``X'WX``."""

    def longest_step(self, accept: float) -> float:
        """Return the limit on a step, in a run that aims for some acceptance rate."""
        return LONGEST_STEP

    def _bend(self) -> records.Bend:
        """Return the map from the transport's coordinates to the likelihood's, if they differ."""
        return records.blank(records.Bend)

    def _seal(
        self,
        hyper: records.Hyper,
        design: records.RowArrays | None = None,
        serial: records.Serial | None = None,
        external: records.External | None = None,
        leaning: bool = False,
    ) -> None:
        """Make the kernel's record, with the parts of the likelihood that this kind has.

        With `leaning`, the coefficients move with the hyperparameters as the gradient shows.
        """
        fields = [native.pack(field) for field in self._field_records]
        kept = [f.tables.shape[1] + 2 * len(f.shares) + len(f.levels) for f in self._field_records]
        self._record = records.Record(
            0,
            self.kind,
            self.layout.size,
            native.routines(),
            function_table(),
            hyper,
            records.blank(records.Adjustment),
            np.array([native.pack(stage) for stage in self._stages], np.int64),
            np.array(fields, np.int64, ndmin=2)[: len(fields)],
            max(kept, default=0),
            design or records.blank(records.RowArrays),
            serial or records.blank(records.Serial),
            external or records.blank(records.External),
            self._bend(),
        )
        self.words: Ints = np.array(native.pack(self._record), np.int64)
        m, own = len(hyper.centre), self._inexact
        if own:
            where, most = slice(m + own.start, m + own.stop), FEWEST + self.rows // len(own)
            directions, sizes = adjustment.stretches(self._gradient, self.dimension, where, most)
            self._adjust(first=own.start, directions=directions, stretches=sizes)
        if leaning:
            moves = adjustment.lean(
                self._gradient, self.dimension, m, self.kind != records.CORRELATED
            )
            if self.kind != records.INDEPENDENT or np.linalg.norm(moves, axis=1).max() > UPRIGHT:
                self._adjust(lean=moves)

    def _adjust(self, **changes: Any) -> None:
        self._record = self._record._replace(adjustment=self._record.adjustment._replace(**changes))
        self.words = np.array(native.pack(self._record), np.int64)

    def _gradient(self, point: Floats) -> Floats:
        return self.log_density(point)[1]

    def _hyper_record(
        self,
        zs: list[sym.Expr],
        hyper: Mapping[str, Any],
        values: list[Any],
        weights: int,
        rest: Any,
    ) -> records.Hyper:
        """Pack the kernel's `values`, and the `rest` of the log density, as functions of `zs`."""
        self._field_records: list[records.Field] = []
        count = weights
        for field in self._fields:
            spread, first = partial(self._spread, zs), self._position[field.order[0]]
            sparse_prior = pack_coupling(field.precision, 0)
            packed, scalars, volume = field.pack(
                values[:count], values[weights], spread, first, weights, sparse_prior
            )
            self._field_records.append(packed)
            values, rest = [*values[:weights], *scalars, *values[weights:]], rest + volume
            weights += len(scalars)
        # The kernel gives every coordinate a normal prior; swap in the others.
        self._others: list[records.Levels] = []
        for prior in self.layout.coordinates.others(hyper):
            index = self.layout.place[prior.places]
            own = self._position[index], self._prior_shares[index]
            record, scalars = levels_record(prior, zs, *own, weights)
            self._others.append(record)
            values = [*values[:weights], *scalars, *values[weights:]]
            weights += len(scalars)
        others = np.array([native.pack(each) for each in self._others], np.int64, ndmin=2)
        if self.anchor.hinges:
            bent, volume = warped(self.anchor.hinges, zs)
            *values, rest = sym.substitute([*values, rest], dict(zip(zs, bent, strict=True)))
            rest = rest + volume
        slopes = [sym.symbol(f"slope {i}") for i in range(len(values))]
        linear = rest + sum(slope * value for slope, value in zip(slopes, values, strict=True))
        return records.Hyper(
            np.ascontiguousarray(self.anchor.centre),
            np.ascontiguousarray(self.anchor.root),
            code(values, zs),
            code([rest, *sym.gradient(linear, zs)], [*zs, *slopes]),
            weights,
            others[: len(self._others)],
        )

    def _spread(self, zs: list[sym.Expr], expression: Any) -> tuple[float, float]:
        """Return an expression's value at the anchor, and its SD to first order."""
        both = sym.evaluator([expression, *sym.gradient(expression, zs)], zs)
        value, *slopes = both(*self.anchor.centre)
        return float(value), float(np.linalg.norm(np.array(slopes) @ self.anchor.root))

    @cached_property
    def _prior_shares(self) -> Floats:
        """The prior's share of each coordinate's precision, at the anchor."""
        weights = self._weights()
        prior = weights @ self.components.diagonals
        for part in (part for part in self.components.parts if not part.diagonal):
            prior[part.index] = weights[part.weights] @ part.matrices.diagonal(axis1=1, axis2=2)
        return prior / (prior + np.maximum(self.anchor.system.diagonal(), 0.0))

    def _stage(self, stage: Stage, first: int, leading: int) -> records.StageArrays:
        """Pack a stage. The first stage has `leading` coefficients in its border."""
        coupling = sparse.csr_array((0, leading))
        if stage.coupling is not None:
            rows = np.arange(stage.levels.size).reshape(stage.levels.shape).T.ravel()
            own = stage.coupling[rows]
            arrays = own.data, self._position[own.indices], own.indptr
            coupling = sparse.csr_array(arrays, shape=(len(rows), first))
        frozen, rotation = self._frozen(stage), np.ascontiguousarray(stage.rotation)
        reweighted = records.blank(records.Reweighted)
        if stage.rows is not None:
            columns, shifts, slopes = stage.rows
            following = pack_coupling(sparse.csr_array(-slopes.T), leading)
            reweighted = records.Reweighted(columns, shifts[None], following)
        packed = pack_coupling(coupling, leading)
        return records.StageArrays(
            first, self._precision(stage), frozen, packed, rotation, reweighted
        )

    def _precision(self, stage: Stage) -> records.Precision:
        # The levels share one prior, so the first stands for them all.
        own = np.concatenate([stage.border, stage.levels[:1].ravel()])
        place = np.full(self.layout.size, -1)
        place[own] = np.arange(len(own))
        places, entries = [], []
        begins = np.ones(len(own) + 1, bool)
        for part in self.components.parts:
            index = place[part.index]
            index = index[(index >= 0).all(axis=1)]
            j, r, c = np.nonzero(np.tril(part.matrices))
            weight = np.broadcast_to(j + part.weights.start, (len(index), len(j)))
            places.append(np.stack([index[:, r], index[:, c], weight], axis=-1).reshape(-1, 3))
            entries.append(np.tile(part.matrices[j, r, c], len(index)))
            begins[index[:, 1:]] = part.diagonal
        everywhere = np.ascontiguousarray(np.concatenate(places))
        return records.Precision(everywhere, np.concatenate(entries), np.flatnonzero(begins))

    def _frozen(self, stage: Stage) -> records.Frozen:
        system, right = stage.system, stage.right
        p, (subjects, q) = len(stage.border), stage.levels.shape
        border = np.zeros((p + 1, p + 1))
        border[:p, :p], border[p, :p] = np.tril(system.border), right[:p]
        border[p, p] = self.anchor.total
        cross = np.concatenate([system.cross, right[p:].reshape(subjects, q, 1)], axis=2)
        return records.Frozen(
            border,
            np.ascontiguousarray(cross.T).reshape((p + 1) * q, subjects),
            np.ascontiguousarray(system.local.T).reshape(q * q, subjects),
            q,
        )

    def log_density(self, point: Floats) -> tuple[float, Floats]:
        """Return the log density, up to a constant, and its gradient."""
        point, gradient, value = np.array(point, float), np.empty(self.dimension), np.empty(1)
        entry.log_density.ctypes(
            self.dimension, *map(_doubles, (point, gradient, value)), self.words.ctypes.data
        )
        return float(value[0]), gradient

    def unpack(self, points: Floats) -> tuple[Floats, Floats, Floats | None]:
        """Map points of `full_dimension` to ``z``, to layout coordinates and to any process."""
        points = np.ascontiguousarray(points)
        out, words = np.empty_like(points), self.words.copy()
        words[0] = 1
        entry.each.ctypes(
            entry.log_density.address,
            *points.shape,
            _doubles(points),
            _doubles(out),
            words.ctypes.data,
        )
        m, size = len(self.anchor.centre), self.layout.size
        process = out[:, m + size :] if self.kind == records.LATENT else None
        if self.anchor.hinges:
            out[:, :m] = np.transpose(warped(self.anchor.hinges, list(out[:, :m].T))[0])
        return out[:, :m], out[:, m + self._position], process


def pack_coupling(matrix: sparse.csr_array, leading: int) -> records.Coupling:
    """Pack a matrix whose first `leading` columns are dense."""
    rest = matrix.multiply(np.arange(matrix.shape[1]) >= leading).tocsr()
    rest.eliminate_zeros()
    return records.Coupling(
        matrix[:, :leading].T.toarray(order="C"),
        rest.indptr[: len(rest.indptr) * bool(rest.nnz)].astype(np.int64),
        rest.indices.astype(np.int32),
        rest.data.astype(float),
    )


def code(outputs: list[Any], inputs: list[sym.Expr]) -> records.Code:
    """Assemble a program for the kernel."""
    return records.Code(*assemble(outputs, inputs))


def _doubles(array: Floats) -> Any:
    return array.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
