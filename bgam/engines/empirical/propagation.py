"""Integrate the coefficients out by expectation propagation (Minka 2001), a subject at a time.

Each observation has a normal stand-in, its site. Laplace's approximation takes the site from the
density's slope and curvature at the mode. Here a subject's sites are chosen so that swapping them
for the true densities leaves the predictors' means and variances as they were. They then serve as
working weights and a working response do, so the equations keep their form for any random effects.
"""

import math
from collections import deque
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.term_priors.base import HyperValues
from bgam.engines.empirical.tilting import Observations, Sites, Tilted
from bgam.latent.arrangement import Piece
from bgam.latent.factorisation import Factorisation, System
from bgam.latent.likelihood import GeneralLikelihood, Mode, Sensitivity
from bgam.latent.model import LatentModel

# The numbers of nodes to choose from along one axis, the most for all axes together, and the mean
# error that they may leave in a subject's log-likelihood.
NODES = (3, 5, 9, 15, 25, 41, 71)
MOST_NODES = 1200
QUADRATURE_ERROR = 2e-4
# Without a subject's axis, about so many are shared out once. Three an axis would inflate the SDs.
EVEN_NODES, EVEN_RANGE = 260, (4, 9)
# The sites have settled when their changes, in units of the predictors' SDs, are this small.
SETTLED = 1e-6
MOST_SWEEPS = 80
# No sweep moves the predictor of another parameter, such as log sigma, further.
LONGEST_STEP = 1.5
# Its best value may be infinite, as with no extra zeros. This precision, on its mean square about
# its start, stops it where the density can still be differenced.
RIDGE = 3e-3
# The force that measures a covariance moves the coefficients by this many SDs.
PUSH = 0.02


@dataclass(frozen=True, eq=False, kw_only=True)
class Propagated(Mode):
    """The normal that some sites give. `delta` is its mean, and `loglik` has the sites' gains.

    Attributes
    ----------
    integrated
        The factorisation with the known coefficients held still.
    """

    integrated: Factorisation
    tilted: Tilted


class PropagatedLikelihood(GeneralLikelihood):
    """A likelihood whose "mode" is the fixed point of expectation propagation.

    Parameters
    ----------
    known
        The ungrouped coefficients that are not integrated out, but maximise the integral.
    power
        The share of a site that each update swaps for the true density.

    Attributes
    ----------
    counts
        The number of nodes along a subject's own axis, and along each predictor's.
    patience
        How many more times the sites may fail to settle before no further attempt is made.
    """

    def __init__(self, model: LatentModel, known: Ints, power: float = 1.0) -> None:
        assert isinstance(model.likelihood, GeneralLikelihood)
        super().__init__(model.components, model.algebra, model.likelihood.density)
        self.known, self.power, self.patience = known, power, math.inf
        self.observations = Observations(self.layout, self.density)
        self._ridge = RIDGE * model.spec.copies / model.spec.copies.sum()
        self._force = np.zeros(self.layout.size)
        self.counts = [NODES[1]] + [NODES[0]] * len(self.layout.offsets)
        if (axes := self.observations.combinations) is not None:
            each = int(np.clip(EVEN_NODES ** (1 / len(axes)), *EVEN_RANGE))
            self.counts = [1, *[each] * len(axes), 1]
            self._ridge *= 0.0  # It would single out the first predictor.

    def add_nodes(self, mode: Mode) -> bool:
        """Take as many nodes as a normal needs, and tell whether that is more than before."""
        assert isinstance(mode, Propagated)
        before, tilted = self.counts, mode.tilted
        given = self.observations, tilted.sites, tilted.scalars, tilted.spread
        for k in range(len(before) if self.observations.combinations is None else 0):
            while self.counts[k] < NODES[-1]:
                more = list(self.counts)
                more[k] = NODES[NODES.index(more[k]) + 1]
                if math.prod(more) > MOST_NODES:
                    break
                finer = Tilted(*given, more, self.power)
                if np.mean(np.abs(finer.gains - tilted.gains)) < QUADRATURE_ERROR:
                    break
                self.counts, tilted = more, finer
        return self.counts != before

    def sites_at(self, start: Mode, scalars: Floats) -> Sites:
        """Return the sites of an earlier result, or of Laplace's approximation at a mode."""
        if isinstance(start, Propagated):
            # A search moves `delta` alone to where it expects the next mean.
            etas = self.layout.predict(start.delta)
            return start.tilted.sites.about(etas.T[self.observations.rows])
        assert start.etas is not None
        return self.observations.tangent(start.etas, scalars)

    def _first_sites(self, scalars: Floats, weights: Floats) -> tuple[Floats, Sites]:
        """Start without a mode, as there may be none, and with the other predictors kept still."""
        delta, observations = self._first_guess(scalars, weights), self.observations
        etas = self.layout.predict(delta)
        sites = observations.tangent(etas, scalars)
        if observations.combinations is not None:
            return delta, sites  # No sweep would mend a weight on what the density ignores.
        stable = np.array(self.stable_weights(etas, scalars)) / observations.totals.sum(axis=1)
        stable[1:], sites.scores[:, 1:] = 2.0, 0.0
        diagonal = stable.T[observations.rows, :, None] * np.eye(len(etas))
        return delta, Sites(sites.etas, sites.scores, diagonal)

    def normal(
        self, sites: Sites, delta: Floats, weights: Floats
    ) -> tuple[Floats, System, Factorisation]:
        """Return the mean, the information and the factorisation of some sites about `delta`."""
        observations, k = self.observations, sites.etas.shape[1]
        blocks = (observations.totals @ sites.weights.reshape(-1, k * k)).T.reshape(k, k, -1)
        scores, offsets = (observations.totals @ sites.scores).T, self.layout.offsets
        if k > 1:
            blocks[range(1, k), range(1, k)] += self._ridge
            scores[1:] -= self._ridge * (self.layout.predict(delta) - offsets)[1:]
        system = self.algebra.gram([list(row) for row in blocks])
        factor = self.algebra.factorise(system, weights)
        slope = self.layout.project(scores) + self._force
        step = factor.solve(slope - weights @ self.components.products(delta))
        return delta + step, system, factor

    def sweep(self, sites: Sites, delta: Floats, scalars: Floats, weights: Floats) -> Propagated:
        """Find the `normal` of some sites, and compare each with its true density."""
        delta, system, factor = self.normal(sites, delta, weights)
        observations, offsets, integrated = self.observations, self.layout.offsets, factor
        if self.known.size:
            integrated = self.algebra.factorise(system, weights, known=self.known)
        etas = self.layout.predict(delta)
        sites = sites.about(etas.T[observations.rows])
        spread = observations.spread(integrated, sites)
        tilted = Tilted(observations, sites, scalars, spread, self.counts, self.power)
        loglik = tilted.loglik + float(tilted.gains.sum())
        loglik -= float(np.sum(self._ridge * (etas - offsets)[1:] ** 2)) / 2
        if not np.isfinite(loglik):
            raise np.linalg.LinAlgError("the mean is outside the family's support")
        return Propagated(delta, loglik, system, factor, etas, integrated=integrated, tilted=tilted)

    @override
    def mode(
        self, hyper: HyperValues, scalars: Floats, weights: Floats, start: Mode | None
    ) -> Propagated:
        """Settle the sites, from earlier ones if they still make a normal.

        Raises
        ------
        numpy.linalg.LinAlgError
            If they do not settle.
        """
        if self.patience > 0:
            found = None
            if start is not None:
                delta, sites = start.delta, self.sites_at(start, scalars)
                with suppress(np.linalg.LinAlgError):
                    found = self.sweep(sites, delta, scalars, weights)
            if found is None:
                delta, sites = self._first_sites(scalars, weights)
                found = self.sweep(sites, delta, scalars, weights)
            if settled := self._settle(found, weights):
                return settled
        self.patience -= 1
        raise np.linalg.LinAlgError("expectation propagation did not settle")

    def _settle(self, found: Propagated, weights: Floats) -> Propagated | None:
        """Update all the sites at once until they stop changing, with Anderson's acceleration."""
        first, delta, scalars = found.tilted.sites, found.delta, found.tilted.scalars
        point, damping, last = first.packed, 1.0, np.inf
        history: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=6)
        for _ in range(MOST_SWEEPS):
            change = found.tilted.changes()
            residual = found.tilted.standardised(change)
            if (size := float(np.linalg.norm(residual))) < SETTLED:
                return found
            if size > 1.5 * last:
                history.clear()
                damping = max(damping / 2, 0.25)
            plain, last = change.about(first.etas).packed, size
            history.append((point, plain, residual))
            step = _accelerated(history, damping) - point
            for halvings in range(1, 12):
                with suppress(np.linalg.LinAlgError):
                    trial = self.sweep(first.unpack(point + step), delta, scalars, weights)
                    moved = np.abs(trial.tilted.sites.etas - change.etas)[:, 1:]
                    if moved.max(initial=0.0) < LONGEST_STEP:
                        break
                step = plain * damping / 2**halvings
                history.clear()
            else:
                break
            point, found = point + step, trial
        return None

    def measured(self, mode: Mode, weights: Floats) -> Mode:
        """Measure the information about the other predictors' ungrouped coefficients.

        Sites misstate it, as a subject's rows share what they say of a spread. But a small force
        moves coefficients by their covariance times the force, and the sites follow.
        """
        assert isinstance(mode, Propagated)
        layout, pushed = self.layout, copy(self)
        own = layout.ungrouped[layout.predictors[layout.ungrouped] > 0]
        # The predictors of categories are no spreads, and must all be treated alike.
        if not own.size or self.observations.combinations is not None:
            return mode
        rows = mode.factor.root[own]
        whiten, responses = np.linalg.inv(np.linalg.qr(rows.T, mode="r").T), []
        for row in whiten:
            pushed._force = np.bincount(own, PUSH * row, layout.size)
            ahead = pushed.mode({}, mode.tilted.scalars, weights, mode)
            responses.append(whiten @ (ahead.delta - mode.delta)[own] / PUSH)
        ratios, axes = np.linalg.eigh(np.add(responses, np.transpose(responses)) / 2)
        lost = 1 / np.clip(ratios, 0.1, 10.0) - 1
        system = mode.system + self.algebra.gram([[lost]], [Piece(0, axes.T @ whiten, own[None])])
        return replace(mode, system=system, factor=self.algebra.factorise(system, weights))

    @override
    def sensitivity(
        self, hyper: HyperValues, scalars: Floats, mode: Mode, factor: Factorisation, edf: float
    ) -> Sensitivity:
        """Return the score alone. The sites are all but stationary, so they add nothing."""
        assert isinstance(mode, Propagated)
        none = np.zeros((len(scalars), len(scalars)))
        cross = np.zeros((len(scalars), self.layout.size))
        return Sensitivity(mode.tilted.scalar_scores(), none, cross, none.diagonal(), None)

    @override
    def expected(self, scalars: Floats, mode: Mode) -> System:
        return mode.system


def _accelerated(history: deque[tuple[Floats, Floats, Floats]], damping: float) -> Floats:
    """Mix the latest points and their steps, in the shares that give the least residual."""
    residuals = np.array([residual for _, _, residual in history])
    differences = residuals[:-1] - residuals[-1]
    shares = np.linalg.lstsq(differences @ differences.T, -differences @ residuals[-1], 1e-10)[0]
    pairs = zip([*shares, 1 - shares.sum()], history, strict=True)
    return np.asarray(sum(share * (point + damping * step) for share, (point, step, _) in pairs))
