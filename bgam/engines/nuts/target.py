"""A model in the form that the kernel samples, and the way back from its draws."""

import ctypes
from typing import Any

import numpy as np
from scipy import sparse

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.engines.nuts.anchor import Anchor
from bgam.engines.nuts.kernel import entry, native, records
from bgam.engines.nuts.stages import Stage, divide, single_stage, worth_dividing
from bgam.latent.bordered import Bordered, BorderedSystem
from bgam.latent.likelihood import NormalLikelihood
from bgam.latent.model import LatentModel
from bgam.latent.row_density import RowDensity
from bgam.specification import LATENT_SD
from bgam.symbolic.machine import function_table
from bgam.symbolic.program import assemble

TILE = 256
# A design with more entries than this is kept in single precision, as reading it from memory is
# most of the cost. Only a linear predictor's distance from the anchor is rounded.
LARGE = 100_000
# A latent process can absorb all the noise. With a dispersion this far from the anchor's, in its
# log, the posterior has no mass to speak of, but rounding makes false peaks that trap a chain.
FARTHEST = 20.0


class Target:
    """The posterior over a point ``(x, u)`` that is close to standard normal.

    `x` gives the hyperparameters. `u` gives the coefficients, then any latent process; it is
    absent where the coefficients are `integrated` out.

    Attributes
    ----------
    dimension, full_dimension
        The length of a point as it is sampled, and with all of ``u``.
    words
        The kernel's record, flattened.
    """

    def __init__(self, model: LatentModel, anchor: Anchor) -> None:
        self.model, self.anchor = model, anchor
        # The kernel has its own factorisation, of the bordered form.
        assert isinstance(anchor.system, BorderedSystem)
        self._system, self._algebra = anchor.system, Bordered(model.components)
        spec, layout = model.spec, model.layout
        plain = spec.series is None and not model.coordinates.not_normal
        integrable = plain and spec.normal_response is not None and bool(spec.parameters)
        staged = worth_dividing(layout, integrable)
        self.integrated = integrable and not staged
        self.kind = records.INTEGRATED if self.integrated else records.INDEPENDENT
        if spec.series is not None:
            self.kind = records.LATENT if spec.latent else records.CORRELATED
        m = len(anchor.centre)
        self.full_dimension = m + layout.size + len(spec.response.y) * spec.latent
        self.dimension = m if self.integrated else self.full_dimension
        frozen = layout, self._system, anchor.right
        stages = [single_stage(*frozen)]
        if staged:
            stages = divide(*frozen, self._algebra.add(self._system.scaled(0.0), self._weights()))
        order = [np.concatenate([stage.border, stage.levels.T.ravel()]) for stage in stages]
        # The kernel's position of each layout position.
        self._position = np.argsort(np.concatenate(order))
        firsts = np.cumsum([0, *map(len, order)])
        self._stages = [
            self._stage(stage, first, len(stages[0].border))
            for stage, first in zip(stages, firsts, strict=False)
        ]

        self._lean = np.zeros((m * spec.scaled_errors, layout.size))
        row_program, row_data, row_scalars = self._row_program()
        self._record = records.Record(
            0,
            self.kind,
            layout.size,
            native.routines(),
            function_table(),
            self._hyper(row_scalars),
            np.array([native.pack(stage) for stage in self._stages], np.int64),
            self._design(row_program, row_data),
            self._serial(),
        )
        self.words: Ints = np.array(native.pack(self._record), np.int64)
        if spec.scaled_errors:
            # The correlations move sigma's coefficients, which frozen weights cannot follow. As
            # the curvature in u is about 1, the change of its slope along x is how far they move.
            for row, step in zip(self._lean, np.eye(m, self.dimension) / 2, strict=True):
                change = self.log_density(step)[1] - self.log_density(-step)[1]
                row[:] = np.nan_to_num(change[m:], posinf=0.0, neginf=0.0)

    def _row_program(self) -> tuple[records.Code, list[Floats], list[sym.Expr]]:
        """Return the rows' program, its data, and its scalars as expressions of ``z``."""
        likelihood = self.model.likelihood
        if self.kind in (records.INTEGRATED, records.CORRELATED):
            etas = [sym.symbol(f"eta {name}") for name in self.model.spec.design.predictors]
            return _code([0.0, *etas], etas), [], []
        spec = self.model.spec
        rows = RowDensity(spec) if isinstance(likelihood, NormalLikelihood) else likelihood.density
        (log_density,), scalars = sym.hoist([rows.log_density], rows.scalars, "scalar ")
        outputs = [log_density, *sym.gradient(log_density, [*rows.etas, *scalars])]
        program = _code(outputs, [*rows.etas, *rows.data, *scalars])
        return program, list(rows.data.values()), list(scalars.values())

    def _hyper(self, row_scalars: list[sym.Expr]) -> records.Hyper:
        model, anchor = self.model, self.anchor
        spec, coordinates, likelihood = model.spec, model.coordinates, model.likelihood
        zs, hyper = model.zs, model.hyper
        rest: Any = spec.log_hyperprior(zs)
        if isinstance(likelihood, NormalLikelihood):
            scale: Any = hyper["sigma"]
            if self.kind != records.INDEPENDENT:
                rest = rest + likelihood.constant - likelihood.rows * sym.log(scale)
        else:
            assert anchor.rates is not None
            shifts = [z - anchor.centre[zs.index(z)] for z in likelihood.density.scalars]
            scale = sym.exp(sum(s * (-r / 2) for s, r in zip(shifts, anchor.rates, strict=True)))
            if spec.latent:
                rest += sum(sym.where(sym.less(s * s, FARTHEST**2), 0.0, -np.inf) for s in shifts)
        gain: Any = 1.0
        if spec.latent:
            gain, scale = 1 / (scale * scale), 1.0
        weights = [weight * scale * scale for weight in [*coordinates.weights(hyper), 1.0]]
        values = [*weights, scale, *row_scalars]
        if spec.series is not None and spec.latent:
            values += [hyper[LATENT_SD], *spec.series.decay(hyper), gain]
        elif spec.series is not None:
            values += spec.series.natural(hyper)

        # The kernel gives every coordinate a normal prior; swap in the others.
        watched = {j: sym.symbol(f"delta {j}") for j in coordinates.not_normal}
        rest = rest + coordinates.log_ratio(hyper, watched)
        deltas = list(watched.values())
        slopes = [sym.symbol(f"slope {i}") for i in range(len(values))]
        linear = rest + sum(slope * value for slope, value in zip(slopes, values, strict=True))
        return records.Hyper(
            np.ascontiguousarray(anchor.centre),
            np.ascontiguousarray(anchor.root),
            _code(values, zs),
            _code([rest, *sym.gradient(linear, [*zs, *deltas])], [*zs, *slopes, *deltas]),
            len(weights),
            self._position[model.layout.place[list(watched)]],
            self._lean,
        )

    def _weights(self) -> Floats:
        """Return the prior precision's weights at the anchor, on the scale of its ``X'WX``."""
        hyper, weights, _ = self.model.constrain(self.anchor.centre)
        if isinstance(self.model.likelihood, NormalLikelihood):
            return weights * hyper["sigma"] ** 2
        return weights

    def _stage(self, stage: Stage, first: int, leading: int) -> records.StageArrays:
        """Pack a stage. The first stage has `leading` coefficients in its border."""
        coupling = sparse.csr_array((0, leading))
        if stage.coupling is not None:
            rows = np.arange(stage.levels.size).reshape(stage.levels.shape).T.ravel()
            own = stage.coupling[rows]
            arrays = own.data, self._position[own.indices], own.indptr
            coupling = sparse.csr_array(arrays, shape=(len(rows), first))
        rest = coupling.multiply(np.arange(coupling.shape[1]) >= leading).tocsr()
        rest.eliminate_zeros()
        return records.StageArrays(
            first,
            self._precision(stage),
            self._frozen(stage),
            records.Coupling(
                coupling[:, :leading].T.toarray(order="C"),
                rest.indptr[: len(rest.indptr) * bool(rest.nnz)].astype(np.int64),
                rest.indices.astype(np.int64),
                rest.data.astype(float),
            ),
            np.ascontiguousarray(stage.rotation),
        )

    def _precision(self, stage: Stage) -> records.Precision:
        # The levels share one prior, so the first stands for them all.
        own = np.concatenate([stage.border, stage.levels[:1].ravel()])
        place = np.full(self.model.layout.size, -1)
        place[own] = np.arange(len(own))
        places, entries = [], []
        begins = np.ones(len(own) + 1, bool)
        for part in self.model.components.parts:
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

    def _design(self, program: records.Code, data: list[Floats]) -> records.RowArrays:
        layout = self.model.layout
        offsets = np.empty((1, 0)) if self.integrated else layout.offsets.copy()
        count, n = offsets.shape
        pieces = [] if self.integrated else layout.pieces
        dense = [piece for piece in pieces if piece.codes is None]
        grouped = [piece for piece in pieces if piece.codes is not None]
        # The kernel takes four columns at a time, so each predictor's are padded with zeros.
        widths = np.zeros(count, np.int64)
        for piece in dense:
            widths[piece.predictor] += piece.index.size
        starts = np.cumsum([0, *(-(-widths // 4) * 4)])
        size = min(TILE, n)
        large = n * starts[-1] > LARGE
        centre = np.zeros(layout.size)
        if large:
            centre = self._algebra.factorise(self._system, self._weights()).solve(self.anchor.right)
        tiles = np.zeros((-(-n // TILE), starts[-1], size), np.float32 if large else float)
        coefficients, filled = np.zeros(starts[-1], np.int64), starts.copy()
        for piece in dense:
            columns = slice(filled[piece.predictor], filled[piece.predictor] + piece.index.size)
            coefficients[columns], filled[piece.predictor] = piece.index[0], columns.stop
            offsets[piece.predictor] += piece.values @ centre[piece.index[0]]
            for t, tile in enumerate(tiles):
                rows = piece.values[t * size : (t + 1) * size]
                tile[columns, : len(rows)] = rows.T

        def stack(rows: list[Any], kind: type) -> Any:
            return np.ascontiguousarray(np.concatenate([np.empty((0, n), kind), *rows]))

        return records.RowArrays(
            tiles[:0].astype(float) if large else tiles,
            tiles if large else tiles[:0].astype(np.float32),
            starts,
            self._position[coefficients],
            centre[coefficients],
            np.array([piece.predictor for piece in grouped for _ in piece.index[0]], np.int64),
            stack([self._position[piece.index][piece.codes].T for piece in grouped], np.int64),
            stack([piece.values.T for piece in grouped], float),
            offsets,
            stack([column[None] for column in data], float),
            program,
        )

    def _serial(self) -> records.Serial:
        spec = self.model.spec
        if spec.series is None:
            return records.Serial(0, np.empty(0, np.int64), np.empty(0), np.empty((2, 0)))
        if self.anchor.working is not None and spec.series.markov is not None:
            return records.Serial(0, *spec.series.markov, self.anchor.working)
        y = spec.family.normal_part(spec.response.y)
        working = np.stack([y, np.sqrt(spec.response.weights)])
        return records.Serial(*spec.series.kernel(), working)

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
        m, size = len(self.anchor.centre), self.model.layout.size
        process = out[:, m + size :] if self.kind == records.LATENT else None
        return out[:, :m], out[:, m + self._position], process


def _code(outputs: list[Any], inputs: list[sym.Expr]) -> records.Code:
    return records.Code(*assemble(outputs, inputs))


def _doubles(array: Floats) -> Any:
    return array.ctypes.data_as(ctypes.POINTER(ctypes.c_double))
