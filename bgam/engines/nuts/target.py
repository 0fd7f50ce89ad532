"""A formula's model in the form that the kernel samples."""

from dataclasses import replace
from typing import Any, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.engines.nuts.anchor import Anchor, anchor_at_draws
from bgam.engines.nuts.kernel import records
from bgam.engines.nuts.packed import Packed, code
from bgam.engines.nuts.stages import ROW, worth_dividing
from bgam.engines.nuts.warp import straightened
from bgam.latent.likelihood import NormalLikelihood
from bgam.latent.model import LatentModel
from bgam.latent.row_density import RowDensity
from bgam.specification import LATENT_SD, Specification
from bgam.symbolic.operations import Op

TILE = 256
# Up to this many rows, the posterior is far from normal and steps are cheap, so smaller steps
# cost less than the repairs that they save. They do for heavy-tailed effects too, and for a map,
# whose SD trades off against that of the regions' own effects.
FEW_ROWS = 300
# A design with more entries than this is kept in single precision, as reading it from memory is
# most of the cost. Only a linear predictor's distance from the anchor is rounded.
LARGE = 100_000
# A latent process can absorb all the noise. With a dispersion this far from the anchor's, in its
# log, the posterior has no mass to speak of, but rounding makes false peaks that trap a chain.
FARTHEST = 20.0
# These functions sum a series for each row, which takes as long as so many ordinary rows.
SUMMED, SERIES_COST = (Op.LOG_GAMMAINC, Op.LOG_GAMMAINCC, Op.LOG_BETAINC), 20


class Target(Packed):
    """The posterior of a formula's model."""

    def __init__(self, model: LatentModel, anchor: Anchor) -> None:
        self.model, self.anchor = model, anchor
        spec, layout = model.spec, model.layout
        plain = spec.series is None and spec.normal_priors
        plain = plain and not model.coordinates.others(model.hyper)
        integrable = plain and spec.normal_response is not None and bool(spec.parameters)
        # In the units of ROW. Grouped columns are scattered.
        row = sum(term.width * (40 if term.grouping else 4) for term in spec.design.terms)
        staged = worth_dividing(layout, integrable, len(spec.response.y) * (ROW + row))
        self.kind = records.INTEGRATED if integrable and not staged else records.INDEPENDENT
        if spec.series is not None:
            self.kind = records.LATENT if spec.latent else records.CORRELATED
        process = len(spec.response.y) * spec.latent
        super().__init__(model.components, model.algebra, anchor, self.kind, staged, process)
        self.parameters = dict(zip(model.keys, spec.parameters, strict=True))
        self.walled = bool(spec.family.walls)

        row_program, row_data, row_scalars = self._row_program()
        series = int(np.isin(row_program.code[:, 0], SUMMED).sum())
        self.rows = 0 if self.integrated else len(spec.response.y) * (1 + SERIES_COST * series)
        hyper, design = self._hyper(row_scalars), self._design(row_program, row_data)
        # Frozen weights cannot follow how correlations move sigma's coefficients, or a process,
        # or how a skew or a cutpoint moves the intercept.
        shifted = bool(row_scalars) and spec.normal_response is None and not spec.shaped
        self._seal(
            hyper, design, self._serial(), leaning=spec.scaled_errors or spec.latent or shifted
        )

    @classmethod
    def first(cls, spec: Specification, free: LatentModel, anchor: Anchor) -> "Target":
        """Start from the anchor of the `free` model, which is `spec` without any shapes."""
        return cls(free, anchor)

    @staticmethod
    def accept(spec: Specification) -> float:
        """Return the acceptance rate that a model needs."""
        careful = len(spec.response.y) <= FEW_ROWS or not spec.normal_priors
        return 0.9 if careful or any(term.field for term in spec.design.terms) else 0.8

    def explorations(self, rough: bool) -> int:
        """Return how many short runs may improve the first anchor, which may be `rough`."""
        return 2 if self.model.spec.latent else int(rough)

    def coefficients(self, beta: Floats) -> Floats:
        """Return the model's coefficients, given draws as `to_beta` has them."""
        return beta

    @override
    def to_beta(self, delta: Floats) -> Floats:
        return self.model.to_beta(delta)

    @override
    def refitted(self, z: Floats, beta: Floats, process: Floats | None) -> "Target":
        model = self.model
        # Only a process gains by hinges. A map's tables would not span their range.
        hinges, z = straightened(z) if model.spec.latent and not self._fields else ((), z)
        anchor = anchor_at_draws(model, z, model.to_delta(beta), process)
        return Target(model, replace(anchor, hinges=hinges))

    def _row_program(self) -> tuple[records.Code, list[Floats], list[sym.Expr]]:
        """Return the rows' program, its data, and its scalars as expressions of ``z``."""
        likelihood = self.model.likelihood
        if self.kind in (records.INTEGRATED, records.CORRELATED):
            etas = [sym.symbol(f"eta {name}") for name in self.model.spec.design.predictors]
            return code([0.0, *etas], etas), [], []
        spec = self.model.spec
        rows = RowDensity(spec) if isinstance(likelihood, NormalLikelihood) else likelihood.density
        (log_density,), scalars = sym.hoist([rows.log_density], rows.scalars, "scalar ")
        outputs = [log_density, *sym.gradient(log_density, [*rows.etas, *scalars])]
        program = code(outputs, [*rows.etas, *rows.data, *scalars])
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
        noisy, unit = self._following(scale) if spec.latent else (1.0, scale)
        weights = [weight * unit * unit for weight in [*coordinates.weights(hyper), 1.0]]
        values = [*weights, 1.0 if spec.latent else scale, *row_scalars]
        if spec.series is not None and spec.latent:
            values += [hyper[LATENT_SD], *spec.series.decay(hyper), noisy, unit]
        elif spec.series is not None:
            values += spec.series.natural(hyper)
        return self._hyper_record(zs, hyper, values, len(weights), rest)

    def _following(self, noise: Any) -> tuple[Any, Any]:
        """Return the factors on the rows' noise variance and on the whole predictor.

        The rows' `noise` is their SD, relative to the anchor's. Single outcomes of a few kinds tell
        only the predictor's size against its own noise, so all of it grows with the process's SD.
        The weights then fall as a probit's do under expectation propagation.
        """
        model, family = self.model, self.model.spec.family
        if not family.categorical or family.walls or model.spec.counts.mean() >= 2:
            return noise * noise, 1.0
        own = 1 / (2 * np.pi * float(family.link.slope(0.0)) ** 2)
        before = model.constrain(self.anchor.centre)[0][LATENT_SD] ** 2
        now, share = sym.square(model.hyper[LATENT_SD]), 1 - 2 / np.pi
        return (own + share * now) / (own + share * before), sym.sqrt((own + now) / (own + before))

    @override
    def _weights(self) -> Floats:
        return anchor_weights(self.model, self.anchor)[0]

    def _mean(self) -> Floats:
        """Return the coordinates at the anchor, as the likelihood takes them."""
        return self._algebra.factorise(self.anchor.system, self._weights()).solve(self.anchor.right)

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
        centre = self._mean() if large else np.zeros(layout.size)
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
            return np.ascontiguousarray(np.concatenate([np.empty((0, n), kind), *rows]), kind)

        values = stack([piece.values.T for piece in grouped], float)
        return records.RowArrays(
            tiles[:0].astype(float) if large else tiles,
            tiles if large else tiles[:0].astype(np.float32),
            starts,
            self._position[coefficients],
            centre[coefficients],
            np.array([piece.predictor for piece in grouped for _ in piece.index[0]], np.int64),
            stack([self._position[piece.index][piece.codes].T for piece in grouped], np.int32),
            values,
            (values != values[:, :1]).any(axis=1).astype(np.int64),
            offsets,
            stack([column[None] for column in data], float),
            program,
        )

    def _serial(self) -> records.Serial | None:
        spec = self.model.spec
        if spec.series is None:
            return None
        if self.anchor.working is not None and spec.series.markov is not None:
            return records.Serial(0, *spec.series.markov, self.anchor.working)
        y = spec.family.normal_part(spec.response.y)
        working = np.stack([y, np.sqrt(spec.response.weights)])
        return records.Serial(*spec.series.kernel(), working)


def anchor_weights(model: LatentModel, anchor: Anchor) -> tuple[Floats, float]:
    """Return the prior's weights on the scale of an anchor's ``X'WX``, and the SD it leaves out."""
    hyper, weights, _ = model.constrain(anchor.centre)
    scale = hyper["sigma"] if isinstance(model.likelihood, NormalLikelihood) else 1.0
    return weights * scale**2, scale
