"""The coefficients' mode for given hyperparameters, and how it responds to them."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import batched
from operator import add
from typing import Any

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues
from bgam.latent.arrangement import CHUNK, Piece, diagonal_blocks, transform_pieces
from bgam.latent.factorisation import Algebra, Factorisation, System
from bgam.latent.precision import Components
from bgam.latent.row_density import RowDensity

# A residual sum of squares is a difference of cross-products, and rounding limits it to this
# share of the total.
RESOLUTION = 1e-13
# Newton's method gives up after so many steps, or so many in a row that ran into a link's limit.
MOST_STEPS, MOST_BLOCKED = 150, 15
# After so many steps, an indefinite information gets these shares of its stand-in added to it.
SLOW, DAMPINGS = 12, (1e-3, 1e-2, 0.1, 1.0)


@dataclass(frozen=True, eq=False)
class Mode:
    """The maximum of the likelihood times the coefficients' prior.

    Attributes
    ----------
    system
        The observed information ``X'WX``.
    factor
        Of that plus the prior precision.
    steadying
        The strength of the terms that had to be added for there to be a mode.
    """

    delta: Floats
    loglik: float
    system: System
    factor: Factorisation
    etas: Floats | None = None
    steadying: float = 0.0


@dataclass(frozen=True, eq=False)
class Sensitivity:
    """Derivatives at a mode, in the family's scalars and through the working weights.

    Attributes
    ----------
    score, information
        The first and the negated second derivatives of the log-likelihood in the scalars.
    cross
        Its mixed derivatives, scalars by coefficients.
    trace
        The derivative of ``tr(V X'WX)`` in the scalars, with ``V`` held still.
    drift
        The same in the coefficients; None where the weights do not depend on them.
    """

    score: Floats
    information: Floats
    cross: Floats
    trace: Floats
    drift: Floats | None


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """All that a normal likelihood needs of the data: ``X'X``, ``X'y``, ``y'y`` and a constant."""

    system: System
    right: Floats
    total: float
    constant: float


class NormalLikelihood:
    """A normal response, perhaps with correlated errors: only cross-products enter."""

    def __init__(self, components: Components, algebra: Algebra) -> None:
        self.components, self.algebra = components, algebra
        self.layout = layout = components.layout
        spec = layout.spec
        assert spec.normal_response is not None
        self.rows = len(spec.normal_response)
        self.root_weights = np.sqrt(spec.response.weights)
        self.residuals = (spec.normal_response - layout.offsets[0]) * self.root_weights
        # The density's constant, with the Jacobian of any transformation of the response.
        peak = spec.family.log_density(spec.response.rows, spec.normal_response, {"sigma": 1.0})
        self.constant = float(np.sum(peak))
        self._keys = [p.key for p in spec.series.parameters] if spec.series else []
        self._cache: dict[tuple[float, ...], CrossProducts] = {}

    def variables(self, hyper: HyperValues, _: HyperValues) -> list[Any]:
        """Return the scalars in which `sensitivity` differentiates."""
        return [sym.log(hyper["sigma"])]

    def _weighted(self, rows: slice) -> list[Piece]:
        pieces = self.layout.take(rows)
        if (self.root_weights[rows] != 1).any():
            for piece in pieces:
                np.multiply(piece.values, self.root_weights[rows, None], out=piece.values)
        return pieces

    @cached_property
    def _pieces(self) -> list[Piece]:
        return self._weighted(slice(None))

    def cross_products(self, hyper: HyperValues) -> CrossProducts:
        """Return the cross-products, whitened for the correlation parameters in `hyper`."""
        key = tuple(hyper[name] for name in self._keys)
        if key not in self._cache:
            self._cache = {key: self._whitened(hyper) if self._keys else self._independent()}
        return self._cache[key]

    def _sum(self, pieces: list[Piece], y: Floats) -> tuple[System, Floats, float]:
        system = self.algebra.gram([[1]], pieces)
        return system, self.layout.project([y], pieces), float(y @ y) * (1 + RESOLUTION)

    def _independent(self) -> CrossProducts:
        # A chunk's products have a row for each coefficient, so it must be the larger of the two.
        step = max(4 * CHUNK, (2 if self.layout.groups else 8) * self.layout.size)
        chunks = (slice(start, start + step) for start in range(0, self.rows, step))
        sums = (self._sum(self._weighted(rows), self.residuals[rows]) for rows in chunks)
        system, right, total = reduce(lambda a, b: tuple(map(add, a, b)), sums)
        return CrossProducts(system, right, total, self.constant)

    def _whitened(self, hyper: HyperValues) -> CrossProducts:
        series = self.layout.spec.series
        assert series is not None
        log_det = 0.0

        def whiten(matrix: Floats) -> Floats:
            nonlocal log_det
            white, log_det = series.whiten(hyper, matrix)
            return white

        sums = self._sum(*transform_pieces(self._pieces, self.residuals, whiten))
        return CrossProducts(*sums, self.constant - log_det / 2)

    def squares(self, hyper: HyperValues, delta: Floats) -> float:
        """Return the weighted and whitened residual sum of squares."""
        data = self.cross_products(hyper)
        squares = data.total + delta @ (data.system @ delta - 2 * data.right)
        return max(float(squares), RESOLUTION * data.total / 2)

    def mode(
        self, hyper: HyperValues, scalars: Floats, weights: Floats, start: Mode | None
    ) -> Mode:
        """Solve for the mode."""
        data, precision = self.cross_products(hyper), np.exp(-2 * scalars[0])
        system = data.system.scaled(precision)
        factor = self.algebra.factorise(system, weights)
        delta = factor.solve(data.right * precision)
        misfit = precision * self.squares(hyper, delta)
        return Mode(delta, data.constant - self.rows * scalars[0] - misfit / 2, system, factor)

    def sensitivity(
        self, hyper: HyperValues, scalars: Floats, mode: Mode, factor: Factorisation, edf: float
    ) -> Sensitivity:
        """Differentiate in ``log(sigma)``."""
        precision = np.exp(-2 * scalars[0])
        misfit = precision * self.squares(hyper, mode.delta)
        pull = precision * self.cross_products(hyper).right - mode.system @ mode.delta
        score, information = np.array([misfit - self.rows]), np.array([[2 * misfit]])
        return Sensitivity(score, information, -2 * pull[None], np.array([-2 * edf]), None)

    def expected(self, scalars: Floats, mode: Mode) -> System:
        """Return the expected information, which here is the observed one."""
        return mode.system


class GeneralLikelihood:
    """Any family, on any number of linear predictors, by Newton's method.

    Attributes
    ----------
    density, stable_weights
        The model's own, whatever the `steadying`.
    patience
        How many more times the search for a mode may fail before no further attempt is made.
    expects
        Whether a criterion's determinant takes the `steady_information`, even if not steadied.
    """

    expects = False

    def __init__(
        self, components: Components, algebra: Algebra, density: RowDensity | None = None
    ) -> None:
        self.components, self.algebra = components, algebra
        self.layout = components.layout
        self.density = density = density or RowDensity(self.layout.spec)
        self.stable_weights = density.evaluator(density.stable_curvature)
        self._walls = self.layout.spec.family.walls
        self.patience, self.steadying = math.inf, math.nan
        self.steady(0.0)

    def steady(self, strength: float) -> None:
        """Climb the `RowDensity.steadied` from now on, or at 0 the density itself."""
        if strength == self.steadying:
            return
        self.steadying, density, self._stand_in = strength, self.density, self.stable_weights
        if strength:
            density = density.steadied(self.layout.spec, self.layout.offsets, strength)
            self._stand_in = density.evaluator(density.stable_curvature)
        self._climbed = density
        self._first = density.evaluator([density.log_density, *density.scores])
        self._second = density.evaluator([w for row in density.curvature for w in row])
        vars(self).pop("_third", None)

    def expect(self, expects: bool) -> None:
        """Set `expects`."""
        self.expects = expects
        vars(self).pop("_third", None)

    def may_fold(self, scalars: Floats, mode: Mode) -> bool:
        """Tell whether some rows have negative information, so that modes can merge and vanish."""
        assert mode.etas is not None
        if self.density.information is None or len(mode.etas) > 1 or mode.steadying:
            return False
        return bool(self._second(mode.etas, scalars)[0].min() < 0)

    def variables(self, _: HyperValues, unconstrained: HyperValues) -> list[Any]:
        """Return the scalars in which `sensitivity` differentiates."""
        return [unconstrained[parameter.key] for parameter in self.density.parameters]

    def diagonal_gram(self, weights: list[Floats]) -> System:
        """Return ``X'WX`` for one vector of weights for each predictor."""
        return self.algebra.gram(diagonal_blocks(weights))

    def linearise(self, etas: Floats, scalars: Floats) -> Floats:
        """Return the stable weights and the scores, each predictors by rows."""
        return np.array([self._stand_in(etas, scalars), self._first(etas, scalars)[1:]])

    def curvatures(self, etas: Floats, scalars: Floats) -> list[tuple[Floats, ...]]:
        """Return the rows' observed information, for each pair of predictors."""
        return list(batched(self._second(etas, scalars), len(etas)))

    def _observed(self, delta: Floats, etas: Floats, scalars: Floats) -> System:
        return self.algebra.gram(self.curvatures(etas, scalars))

    def _point(
        self, delta: Floats, scalars: Floats, weights: Floats
    ) -> tuple[float, float, Floats, Floats]:
        """Return the objective, the log-likelihood, the objective's gradient and the predictors."""
        etas = self.layout.predict(delta)
        densities, *scores = self._first(etas, scalars)
        pull = weights @ self.components.products(delta)
        loglik = float(densities.sum())
        return loglik - float(delta @ pull) / 2, loglik, self.layout.project(scores) - pull, etas

    def _first_guess(self, scalars: Floats, weights: Floats) -> Floats:
        """Regress the family's starting values on the design; zero if that is no better."""
        layout, spec = self.layout, self.layout.spec
        etas = layout.offsets.copy()
        etas[0] = spec.family.start(spec.response)
        if walls := self._walls:
            # A response next to a wall would get nearly all the weight.
            etas[0] = (etas[0] + np.median(etas[0])) / 2
        working = np.array(self._stand_in(etas, scalars))
        for _ in range(30):
            factor = self.algebra.factorise(self.diagonal_gram(list(working)), weights)
            guess = factor.solve(layout.project(working * (etas - layout.offsets)))
            # Rows that land beyond a wall, or nearly, are held closer to their starting values.
            gaps = [(layout.predict(guess)[0] - end) / (etas[0] - end) for end, _ in walls]
            if not (beyond := np.less(gaps, 0.05).any(axis=0)).any():
                break
            working[0, beyond] = 3 * np.maximum(working[0, beyond], working[0].mean())
        candidates = [guess, np.zeros(layout.size)]
        values = [self._point(delta, scalars, weights)[0] for delta in candidates]
        return candidates[int(np.fmax(values, -np.inf).argmax())]

    def mode(
        self, hyper: HyperValues, scalars: Floats, weights: Floats, start: Mode | None
    ) -> Mode:
        """Climb to the mode, from an earlier one if there is any.

        The information costs far more than a gradient, so an outdated one serves for as long
        as it gives quick progress.

        Raises
        ------
        numpy.linalg.LinAlgError
            If no mode is found.
        """
        if self.patience <= 0:
            raise np.linalg.LinAlgError("the coefficients did not converge")
        try:
            return self._climb(scalars, weights, start)
        except np.linalg.LinAlgError:
            self.patience -= 1
            raise

    def _definite(
        self, observed: System, etas: Floats, scalars: Floats, weights: Floats, slow: bool
    ) -> tuple[System, Factorisation]:
        """Replace an information that is not positive definite."""
        stable = self.diagonal_gram(self._stand_in(etas, scalars))
        # The stand-in alone is safe, but only crawls along a ridge.
        for damping in DAMPINGS if slow else ():
            with suppress(np.linalg.LinAlgError):
                system = observed + stable.scaled(damping)
                return system, self.algebra.factorise(system, weights)
        return stable, self.algebra.factorise(stable, weights)

    def _climb(self, scalars: Floats, weights: Floats, start: Mode | None) -> Mode:
        delta = start.delta if start else self._first_guess(scalars, weights)
        value, loglik, gradient, etas = self._point(delta, scalars, weights)
        walls = self._walls
        if not np.isfinite(value):
            if start and walls:
                return self._climb(scalars, weights, None)
            raise np.linalg.LinAlgError("the start is outside the family's support")
        system = start.system if start else None
        factor, fresh, last, timid, blocked = None, False, np.inf, False, 0
        for count in range(MOST_STEPS):
            if factor is None:
                if system is None:
                    system, fresh = self._observed(delta, etas, scalars), True
                try:
                    factor, timid = self.algebra.factorise(system, weights), False
                except np.linalg.LinAlgError:
                    system, factor = self._definite(system, etas, scalars, weights, count > SLOW)
                    fresh, timid = False, True
            step = factor.solve(gradient)
            decrement = float(step @ gradient)
            rounding = 1e-14 * (abs(value) + etas.shape[1])
            if fresh and decrement < 1e-13 + rounding * 1e-3:
                break
            for halvings in range(40):
                trial = delta + step * 0.5**halvings
                point = self._point(trial, scalars, weights)
                if walls and not (halvings or self.steadying):
                    blocked = blocked + 1 if np.isnan(point[0]) else 0
                if point[0] > value - 10 * rounding and np.isfinite(point[2]).all():
                    break
            else:
                if decrement < 1e-3 and not timid:
                    break  # The density's own rounding hides what is left, as for huge counts.
                raise np.linalg.LinAlgError("no step improves the fit")
            if blocked > MOST_BLOCKED:
                raise np.linalg.LinAlgError("the mean runs into the end of its range")
            # Far out in a heavy tail, the stand-in for the information makes steps far too short.
            for doublings in range(1, 40 if timid and not halvings else 1):
                further = self._point(delta + step * 2.0**doublings, scalars, weights)
                if not (further[0] > point[0] and np.isfinite(further[2]).all()):
                    break
                trial, point = delta + step * 2.0**doublings, further
            if fresh and decrement < 1e-7 and point[0] <= value and decrement > last / 4:
                # Rounding, not distance from the mode, is what keeps the decrement up.
                break
            delta, (value, loglik, gradient, etas) = trial, point
            if halvings or decrement > last / 30 or decrement < 1e-11:
                factor = system = None
            fresh, last = False, decrement
        else:
            raise np.linalg.LinAlgError("the coefficients did not converge")
        assert system is not None
        return Mode(delta, loglik, system, factor, etas, self.steadying)

    def steady_information(self, scalars: Floats, mode: Mode) -> System:
        """Return the information for a steadied criterion's determinant.

        The observed one is singular where a mode is about to vanish, which attracts the search.
        """
        assert mode.etas is not None
        return self.diagonal_gram(self._stand_in(mode.etas, scalars))

    @cached_property
    def _third(self) -> Any:
        density = self._climbed
        weights: list[Any] = [w for row in density.curvature for w in row]
        if self.steadying or self.expects:
            stable = list(enumerate(density.stable_curvature))
            weights = [w if j == k else 0.0 for j, w in stable for k, _ in stable]
        leverages = [sym.symbol(f"leverage {i}") for i in range(len(weights))]
        trace = sum(h * w for h, w in zip(leverages, weights, strict=True))
        both = [*density.scalars, *density.etas]
        scores = sym.gradient(density.log_density, density.scalars)
        second = [entry for score in scores for entry in sym.gradient(score, both)]
        return density.evaluator([*sym.gradient(trace, both), *scores, *second], leverages)

    def sensitivity(
        self, hyper: HyperValues, scalars: Floats, mode: Mode, factor: Factorisation, edf: float
    ) -> Sensitivity:
        """Differentiate in the family's unconstrained parameters and through the weights."""
        assert mode.etas is not None
        leverages = factor.leverages()
        r, k = len(scalars), len(mode.etas)
        results = self._third(mode.etas, scalars, *leverages.reshape(k * k, -1))
        seconds = [results[2 * r + k + i * (r + k) :][: r + k] for i in range(r)]
        return Sensitivity(
            score=np.array([rows.sum() for rows in results[r + k : 2 * r + k]]),
            information=-np.reshape([[rows.sum() for rows in s[:r]] for s in seconds], (r, r)),
            cross=np.reshape([self.layout.project(s[r:]) for s in seconds], (r, self.layout.size)),
            trace=np.array([rows.sum() for rows in results[:r]]),
            drift=self.layout.project(results[r : r + k]),
        )

    def expected(self, scalars: Floats, mode: Mode) -> System:
        """Return the expected information where the family has one, or else the observed."""
        assert mode.etas is not None
        if self.density.information is None or len(mode.etas) > 1:
            return mode.system
        return self.diagonal_gram(self.stable_weights(mode.etas, scalars))
