"""A formula for sigma beside correlated errors, rewritten as a model of the mean alone.

Given sigma's coefficients and the correlation, the mean is exactly normal. So those coefficients
become hyperparameters of the errors, and REML, ML and Satterthwaite's degrees of freedom treat
them as they do the correlation. The smoothness of sigma is chosen by Laplace's approximation
over them, in turns with the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import scipy
from scipy import linalg

from bgam.arrays import Floats, Ints
from bgam.correlation.series.scaled import ScaledSeries
from bgam.latent.coordinates import Coordinates, TermBlock
from bgam.latent.criterion import Criterion
from bgam.latent.model import Differentiated
from bgam.latent.search import minimise
from bgam.priors import Parameter, Prior
from bgam.specification import Specification

# The precision that holds the common factor of sigma still, where the formula has none.
PINNED = 1e10
# How far a log tau may move from its start.
REACH = 10.0
# The step of a difference in a log tau.
STEP = 0.02
MOST_TURNS = 25


class SigmaTerms:
    """The terms of sigma, but for random effects, in coordinates that suit a search.

    Those coordinates are the rows' mean log sigma, and then coefficients of centred columns whose
    mean square is 1.

    Attributes
    ----------
    index, blocks, smoothness
        The positions of the terms' coefficients, the penalised terms, and their hyperparameters.
    mapping, centre
        The model's own coordinates at `index` are ``mapping @ (these - centre)``.
    penalised
        Which of these coordinates the penalties act on.
    """

    def __init__(self, spec: Specification) -> None:
        design, self.spec = spec.design, spec
        self.coordinates = coordinates = Coordinates(spec)
        own = [t.predictor != "mu" and t.grouping is None for t in design.terms]
        self.index: Ints = np.flatnonzero(np.repeat(own, [term.size for term in design.terms]))
        self.blocks = [block for block in coordinates.blocks if block.index[0, 0] in self.index]
        self.mean_design = design.without("sigma")
        inner = np.searchsorted(coordinates.ungrouped, self.index)
        self.transform = coordinates.transform[np.ix_(inner, inner)]
        offset = design.linear_predictor("sigma", coordinates.centre)
        values = [v for v, kept in zip(design.training, own, strict=True) if kept]
        columns = np.hstack([np.empty((len(offset), 0)), *values]) @ self.transform

        free = np.isin(self.index, coordinates.unpenalised)
        picks, ones = np.eye(len(free)), np.ones(len(offset))
        constant = picks[:, free] @ np.linalg.lstsq(columns[:, free], ones)[0]
        self.pinned = not np.allclose(columns @ constant, 1.0, rtol=0, atol=1e-8)
        rest = picks[:, free]
        if self.pinned:
            constant = np.zeros(len(free))
        else:
            rest = rest @ linalg.null_space(columns[:, free].mean(axis=0)[None])
        wiggles = picks[:, ~free] - np.outer(constant, columns[:, ~free].mean(axis=0))
        mapping = np.hstack([rest, wiggles])
        sizes = np.sqrt(np.mean((columns @ mapping) ** 2, axis=0))
        mapping /= np.where(sizes > 1e-10, sizes, 1.0)
        self.columns, self.offset = columns @ mapping, offset - offset.mean()
        self.mapping = np.column_stack([constant, mapping])
        self.centre = np.append(offset.mean(), np.zeros(mapping.shape[1]))
        self.penalised = np.arange(len(self.centre)) > rest.shape[1]

        keys = {p.key for block in self.blocks for p in block.prior.parameters(1.0)}
        self.smoothness = [p for p in spec.parameters if p.key in keys]
        self.keys = ["sigma", *(f"sigma_coefficient[{j}]" for j in range(1, len(self.centre)))]

    def penalty(self, logs: Floats, blocks: list[TermBlock] | None = None) -> Floats:
        """Return the prior precision of the coordinates, given the unconstrained `smoothness`."""
        hyper = {p.key: p.constrain(z) for p, z in zip(self.smoothness, logs, strict=True)}
        hyper |= self.spec.fixed
        total = np.zeros((len(self.centre),) * 2)
        for block in self.blocks if blocks is None else blocks:
            rows = self.mapping[np.searchsorted(self.index, block.index[0])]
            total += rows.T @ np.tensordot(block.prior.weights(hyper), block.matrices, 1) @ rows
        return total

    def reduced(self, logs: Floats, starts: Mapping[str, float]) -> Specification:
        """Return the model of the mean, whose search begins at any `starts`."""
        spec, base = self.spec, self.spec.series
        assert base is not None
        # Only the search for the sampler's anchor reads these priors.
        wide, level = Prior("Normal", sigma=3), float(self.centre[0])
        around = Prior("LogNormal", mu=level, sigma=3)
        sigma = Parameter(name="sigma", prior=around, start=float(np.exp(level)))
        own = [
            Parameter(name="sigma_coefficient", label=str(j), lower=-np.inf, prior=wide, start=0.0)
            for j in range(1, len(self.centre))
        ]
        precision = self.penalty(logs)
        precision[0, 0] = PINNED * self.pinned
        series = ScaledSeries(
            structure=base.structure,
            timeline=base.timeline,
            parameters=(*base.parameters, *own),
            base=base,
            columns=self.columns,
            offset=self.offset,
            centre=self.centre,
            precision=precision,
            smoothness=logs,
        )
        of_mean = (key for key in spec.named_priors if spec.places(key)[0] < self.mean_design.size)
        model = replace(
            spec,
            design=self.mean_design,
            series=series,
            modelled=(),
            named_priors={key: spec.named_priors[key] for key in of_mean},
        )
        others = spec.term_keys - model.term_keys
        parameters = [*(p for p in spec.parameters if p.key not in others), sigma, *own]
        started = (replace(p, start=starts.get(p.key, p.start)) for p in parameters)
        return replace(model, parameters=tuple(started))

    def values(self, hyper: Mapping[str, float]) -> Floats:
        """Return the coordinates less their `centre`, from the reduced model's hyperparameters."""
        sigma, *others = (hyper[key] for key in self.keys)
        return np.array([np.log(sigma), *others]) - self.centre

    @cached_property
    def start(self) -> Floats:
        """The unconstrained `smoothness` at which its search begins."""
        return np.array([p.unconstrain(p.start) for p in self.smoothness], float)

    def settle(self, method: str, tolerance: float = 1e-9) -> tuple[Settled, bool]:
        """Fit the reduced model and choose sigma's smoothness in turns; say if they converged."""
        logs, starts = self.start, dict[str, float]()
        for turn in range(MOST_TURNS):
            criterion = Criterion(self.reduced(logs, starts), method)
            state, converged = minimise(criterion, tolerance)
            found = Settled(self, criterion, state)
            if not self.smoothness:
                return found, converged
            bounds = [(z - REACH, z + REACH) for z in self.start]
            # Far down the score is flat, so a search from the last value alone could stay there.
            best = min(
                (
                    scipy.optimize.minimize(found.score, z, bounds=bounds, options={"eps": 1e-6})
                    for z in (logs, self.start)
                ),
                key=lambda result: result.fun,
            )
            if found.score(logs) - best.fun < max(tolerance, 1e-4):
                return found, converged
            # Half steps end any swinging to and fro.
            logs = best.x if turn < 6 else (logs + best.x) / 2
            starts = dict(compress(state.hyper.items(), np.abs(state.z) < REACH))
        return found, False


@dataclass(frozen=True, eq=False)
class Settled:
    """The reduced model's optimum at some smoothness of sigma, and a quadratic about it."""

    spread: SigmaTerms
    criterion: Criterion
    state: Differentiated

    @property
    def logs(self) -> Floats:
        """The unconstrained smoothness."""
        assert isinstance(self.criterion.spec.series, ScaledSeries)
        return self.criterion.spec.series.smoothness

    @cached_property
    def places(self) -> Ints:
        """Where the coordinates of sigma are among the reduced model's hyperparameters."""
        return np.array([self.criterion.model.keys.index(key) for key in self.spread.keys])

    def penalty(self, logs: Floats, blocks: list[TermBlock] | None = None) -> Floats:
        """Return the prior precision of the penalised coordinates."""
        own = self.spread.penalised
        return self.spread.penalty(logs, blocks)[np.ix_(own, own)]

    @cached_property
    def _quadratic(self) -> tuple[Floats, Floats]:
        """The data's information on the penalised coordinates, and their pull from zero."""
        hessian, own = self.state.hessian, self.places[self.spread.penalised]
        rest = np.delete(np.arange(len(hessian)), own)
        size = np.sqrt(np.maximum(np.abs(hessian.diagonal()[rest]), 1e-6))
        inverse = np.linalg.pinv(hessian[np.ix_(rest, rest)] / np.outer(size, size), 1e-7)
        cross, penalty = hessian[np.ix_(own, rest)] / size, self.penalty(self.logs)
        information = hessian[np.ix_(own, own)] - penalty - cross @ inverse @ cross.T
        values, vectors = np.linalg.eigh(information)
        information = (vectors * np.maximum(values, 0.0)) @ vectors.T
        return information, (information + penalty) @ self.state.z[own]

    def solve(self, logs: Floats, right: Floats | None = None) -> Floats:
        """Return the penalised coordinates at another smoothness, or solve for another `right`."""
        information, pull = self._quadratic
        return np.linalg.solve(information + self.penalty(logs), pull if right is None else right)

    def volume(self, logs: Floats) -> float:
        """Return what integrating the penalised coordinates out adds to the criterion."""
        penalty = self.penalty(logs)
        both = np.linalg.slogdet(self._quadratic[0] + penalty)[1]
        return float(both - np.linalg.slogdet(penalty)[1]) / 2

    def score(self, logs: Floats) -> float:
        """Return the criterion at another smoothness, but for a constant."""
        score = self.volume(logs) - float(self._quadratic[1] @ self.solve(logs)) / 2
        if self.criterion.method == "posterior":
            for p, z in zip(self.spread.smoothness, logs, strict=True):
                score -= float(p.log_prior(p.constrain(z)) + p.log_jacobian(z))
        return score

    def slopes(self, function: Callable[[Floats], Floats | float], logs: Floats) -> Floats:
        """Differentiate a function of the smoothness, along the first axis of the result."""
        steps = STEP * np.eye(len(logs))
        changes = [np.subtract(function(logs + h), function(logs - h)) for h in steps]
        return np.reshape(changes, (len(logs), *np.shape(function(logs)))) / (2 * STEP)

    @cached_property
    def curvature(self) -> Floats:
        """The Hessian of `score`."""
        return self.slopes(lambda logs: self.slopes(self.score, logs), self.logs)
