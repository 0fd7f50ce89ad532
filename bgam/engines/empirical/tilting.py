"""Each row's likelihood against a normal stand-in for it, by quadrature over its predictors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.design.terms.grouping import sparse_rows
from bgam.latent.arrangement import Arrangement
from bgam.latent.coupled import CoupledFactor
from bgam.latent.factorisation import Factorisation
from bgam.latent.row_density import RowDensity

# The density is evaluated at about this many points at once.
BATCH = 30_000
# Observations are taken so many at a time, which keeps the temporaries in the cache.
ROWS = 8192
# Up to this many numbers are kept rather than computed twice.
KEPT = 10_000_000
# A predictor that is held still gets this share of the variance that its row alone would leave it,
# so that the quadrature differences the density along it.
JITTER = 1e-5
# The nodes that seven categories need. Sparse and quasi-random rules do worse than Laplace's.
LARGEST_RULE = 4**6


@dataclass(frozen=True, eq=False)
class Sites:
    """Log densities ``scores @ d - d @ weights @ d / 2``, with ``d`` the predictors less `etas`.

    There is one for a single copy of each of `Observations`, along the first axis.
    """

    etas: Floats
    scores: Floats
    weights: Floats

    def about(self, etas: Floats) -> "Sites":
        """Return the same functions, but for a constant, written about other predictors."""
        change = np.einsum("iab,ib->ia", self.weights, etas - self.etas)
        return Sites(etas, self.scores - change, self.weights)

    @property
    def packed(self) -> Floats:
        """The scores and the weights side by side."""
        return np.hstack([self.scores, self.weights.reshape(len(self.etas), -1)])

    def unpack(self, packed: Floats) -> "Sites":
        """Return other sites about the same predictors."""
        k = self.etas.shape[1]
        return Sites(self.etas, packed[:, :k], packed[:, k:].reshape(-1, k, k))


class Observations:
    """A model's distinct observations, each with its number of copies.

    A row's successes and failures are two of them. So the same data give the same sites, whether
    they come as single rows, with case weights or as counts out of trials.

    Attributes
    ----------
    rows, subjects
        The row of each, and its level of the finest grouping factor.
    totals, by_subject
        They sum something over the copies in each row, and in each subject.
    constant
        What the rows' log-likelihood has beyond that of the copies.
    combinations
        Those of the predictors on which alone the density depends, if they are one fewer.
    """

    def __init__(self, layout: Arrangement, density: RowDensity) -> None:
        spec = self.spec = layout.spec
        self.layout, self.combinations = layout, spec.family.combinations(spec.response)
        response, size = spec.response, len(spec.response.y)
        self.rows, counts, self.constant = np.arange(size), spec.copies, 0.0
        singles, split = response, spec.family.independent_trials and (response.trials != 1).any()
        if split:
            both = np.concatenate([spec.counts * (1 - response.y), spec.counts * response.y])
            y, self.rows = np.divmod(np.flatnonzero(both), size)
            counts = both[both > 0]
            singles = replace(response.take(self.rows), y=1.0 * y, trials=np.ones(len(y)))
        # Less than one copy stays whole.
        self.copies = np.maximum(counts, 1.0)
        if not spec.family.precision_weights and (singles is not response or (counts != 1).any()):
            singles = replace(singles, weights=counts / self.copies)
        if split:
            eta = spec.family.start(response)
            apart = spec.family.log_density(singles.rows, eta[self.rows], {})
            together = spec.family.log_density(response.rows, eta, {})
            self.constant = float(np.sum(together) - self.copies @ apart)
        self.density = (
            density if singles is response else RowDensity(replace(spec, response=singles))
        )
        self.subjects = layout.finest[self.rows]
        self.totals, self.by_subject = (
            _summing(self.copies, v) for v in (self.rows, self.subjects)
        )
        self.scales = np.array([spec.scale_of(name) for name in spec.design.predictors])
        self.log_density = self.density.evaluator([self.density.log_density])

    @cached_property
    def scalar_scores(self) -> Callable[..., list[Floats]]:
        """Evaluates the log density and its derivatives in the family's scalars."""
        density = self.density
        return density.evaluator(
            [density.log_density, *sym.gradient(density.log_density, density.scalars)]
        )

    def tangent(self, etas: Floats, scalars: Floats) -> Sites:
        """Return the sites of Laplace's approximation, at predictors by rows."""
        density, etas, k = self.density, etas[:, self.rows], len(etas)
        outputs = [*density.scores, *(w for row in density.curvature for w in row)]
        found = np.transpose(density.evaluator(outputs)(etas, scalars))
        return Sites(etas.T, found[:, :k], found[:, k:].reshape(-1, k, k))

    def spread(self, factor: Factorisation, sites: Sites) -> "PredictorRoots":
        """Split the predictors' covariance, with ``u`` the total of a subject's main predictor.

        Where only `combinations` count, none is the main one. There is then no ``u``, and the last
        ``e`` leaves them all as they are.
        """
        layout, codes = self.layout, self.layout.finest
        k, size = layout.offsets.shape
        shared, own = np.empty((size, k)), np.empty((size, k, k))
        # Coefficients that are held still leave empty columns.
        root = factor.root[:, factor.root.any(axis=0)]
        passes = partial(layout.row_roots, root, factor.local_roots)
        kept = list(passes()) if size * k * (root.shape[1] + layout.width) < KEPT else None
        sums = np.zeros((codes.max() + 1, root.shape[1] + layout.width))
        for rows, roots in (kept or passes()) if self.combinations is None else ():
            places = codes[rows, None] * sums.shape[1] + np.arange(sums.shape[1])
            weighted = roots[0] * self.spec.counts[rows, None]
            np.add.at(sums.reshape(-1), places.ravel(), weighted.ravel())
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        if coupled := isinstance(factor, CoupledFactor) and factor.rest:
            linked, variances = coupled.by_subject
            lengths = np.sqrt(lengths**2 + np.maximum(variances[:, None], 0.0))
        lengths = np.maximum(lengths, 1e-300)
        sums /= lengths
        for rows, roots in kept or passes():
            direction = sums[codes[rows]]
            shared[rows] = np.einsum("kij,ij->ik", roots, direction)
            if not coupled:
                roots -= shared[rows].T[..., None] * direction
            own[rows] = np.einsum("kij,lij->ikl", roots, roots)
        if coupled:
            shared += linked[:, None] / lengths[codes]
            own = np.maximum(own + (coupled.row_variances - shared[:, 0] ** 2)[:, None, None], 0.0)
        own = own[self.rows] + JITTER * self.own_variances(sites)[..., None] * np.eye(k)
        if self.combinations is None:
            own = np.sqrt(own) if k == 1 else np.linalg.cholesky(own)
        else:
            change = np.vstack([self.combinations, np.eye(1, k)])
            own = np.linalg.inv(change) @ np.linalg.cholesky(change @ own @ change.T)
        return PredictorRoots(shared[self.rows], own)

    def own_variances(self, sites: Sites) -> Floats:
        """Return the variance that each site alone leaves each predictor, up to its prior scale."""
        return 1 / (np.abs(np.diagonal(sites.weights, axis1=1, axis2=2)) + self.scales**-2.0)


@dataclass(frozen=True, eq=False)
class PredictorRoots:
    """The predictors of each observation about their means, as ``shared * u + own @ e``.

    Both ``u`` and ``e`` are standard normal, and all of a subject's observations have one ``u``.
    """

    shared: Floats
    own: Floats

    @property
    def root(self) -> Floats:
        """Observations by predictors by ``u`` and then ``e``."""
        return np.concatenate([self.shared[..., None], self.own], axis=2)


class Tilted:
    """A normal about each site's `etas`, times the true densities over the sites'.

    The nodes lie under the normal, which the product resembles once the sites have settled.

    Parameters
    ----------
    counts
        The number of nodes along ``u``, and along each ``e``.
    power
        Of the ratio. Less than 1 takes out only part of each site, which is more stable.

    Attributes
    ----------
    loglik
        The log-likelihood at the means.
    gains
        What each subject adds to that, beyond Laplace's approximation.
    """

    def __init__(
        self,
        observations: Observations,
        sites: Sites,
        scalars: Floats,
        spread: PredictorRoots,
        counts: Sequence[int],
        power: float = 1.0,
    ) -> None:
        self.observations, self.sites, self.scalars = observations, sites, scalars
        self.spread, self.power = spread, power
        self._outer, outer_masses = _rule(*counts[:1])
        self._inner, self._masses = _rule(*counts[1:])
        (self._peak,) = observations.log_density(sites.etas.T, scalars)
        self.loglik = observations.constant + float(observations.copies @ self._peak)

        table = _deviations(self._inner).T * self._masses
        logs = np.empty((len(self._peak), len(self._outer)))
        self._given = np.empty((len(self._outer), len(table), len(self._peak)))
        for (nodes, rows), excess, total, top, _ in self._ratios(observations.log_density):
            logs[rows, nodes] = (np.log(total) + top).T
            self._given[nodes, :, rows] = table @ excess / total[:, None]
        by_subject = observations.by_subject @ logs
        top = by_subject.max(axis=1, keepdims=True)
        shares = np.exp(by_subject - top) * outer_masses
        total = shares.sum(axis=1, keepdims=True)
        self.gains = (np.log(total) + top)[:, 0] / power
        self._shares = shares / total

    def _ratios(
        self, evaluate: Callable[..., list[Floats]]
    ) -> Iterator[tuple[tuple[slice, slice], Floats, Floats, Floats, list[Floats]]]:
        """Yield the ratio at some nodes of ``u``, by all those of ``e``, by some observations.

        It is over its largest value along ``e``, and less 1, which keeps small differences exact.
        Before it comes which nodes and observations those are. After it come its mean along ``e``,
        the log of that largest value, and any other results.
        """
        sites, roots, count = self.sites, self.spread.root, len(self._inner)
        for first in range(0, len(roots), ROWS):
            rows = slice(first, first + ROWS)
            root, weights = roots[rows], sites.weights[rows]
            size = len(root)
            linear = np.einsum("ia,iab->bi", sites.scores[rows], root)
            quadratic = np.einsum("iab,iac->bci", root, np.einsum("iab,ibc->iac", weights, root))
            coefficients = np.vstack([self._peak[rows], linear, -quadratic.reshape(-1, size) / 2])
            axes, step = np.ascontiguousarray(root.transpose(1, 2, 0)), BATCH // (size * count) + 1
            for start in range(0, len(self._outer), step):
                outer = self._outer[start : start + step]
                inner = np.tile(self._inner, (len(outer), 1))
                nodes = np.hstack([np.repeat(outer, count, 0), inner])
                etas = nodes @ axes + sites.etas[rows].T[:, None]
                logs, *rest = evaluate(etas, self.scalars, rows=rows)
                logs = logs - np.hstack([np.ones((len(nodes), 1)), _powers(nodes)]) @ coefficients
                # Outside the family's support the density is NaN, and counts as next to zero.
                logs = np.fmax(logs * self.power, -1e100, out=logs).reshape(-1, count, size)
                top = logs.max(axis=1)
                excess = np.expm1(logs - top[:, None], out=logs)
                total = np.maximum(1 + self._masses @ excess, 1e-14)
                yield (slice(start, start + step), rows), excess, total, top, rest

    def changes(self) -> Sites:
        """Return the changes of the sites' scores and weights.

        They are the regression of the ratio's slope on the predictors, which by Stein's identity
        comes from the moments of ``e``. Without a ``u`` that is expectation propagation. With
        nothing else, it gives each subject's effect its exact mean and variance.
        """
        root, own, codes = self.spread.root, self.spread.own, self.observations.subjects
        size, k, _ = root.shape
        shares = self._shares.T.take(codes, axis=1)
        of_u = (self._shares @ _deviations(self._outer)).take(codes, axis=0)
        of_e = np.einsum("ui,ufi->if", shares, self._given)
        mean, excess = np.hstack([of_u[:, :1], of_e[:, :k]]), np.empty((size, k + 1, k + 1))
        excess[:, 0, 0], excess[:, 1:, 1:] = of_u[:, 1], of_e[:, k:].reshape(size, k, k)
        mixed = np.einsum("ui,ufi->if", shares * self._outer, self._given[:, :k])
        excess[:, 0, 1:] = excess[:, 1:, 0] = mixed
        excess -= mean[:, :, None] * mean[:, None]
        # Moments that are far from the normal's are not well measured by its nodes.
        far = 2 * np.einsum("iab,iab->i", excess, excess) + np.einsum("ia,ia->i", mean, mean) / 4
        far = np.sqrt(np.maximum(far, 1.0))[:, None]
        mean, excess = mean / far, excess / far[..., None]

        invert = np.reciprocal if k == 1 else np.linalg.inv
        unwhiten = invert(own) / self.power
        moved = np.einsum("iab,icb->iac", excess, root)
        variance = np.einsum("iab,ibc->iac", root, moved + root.mT)
        weights = np.einsum("iab,ibc->iac", moved[:, 1:], invert(variance))
        weights = -np.einsum("iba,ibc->iac", unwhiten, weights)
        weights = (weights + weights.mT) / 2
        scores = np.einsum("iba,ib->ia", unwhiten, mean[:, 1:])
        scores += np.einsum("iab,ibc,ic->ia", weights, root, mean)
        return Sites(self.sites.etas, scores, weights)

    def standardised(self, change: Sites) -> Floats:
        """Return a vector whose length is a change's root mean square, in the predictors' SDs."""
        observations = self.observations
        # A predictor that is held still must settle too.
        floor = observations.own_variances(self.sites) / 100
        sds = np.sqrt(np.sum(self.spread.root**2, axis=2) + floor)
        scaled = Sites(sds, change.scores * sds, change.weights * sds[:, None] * sds[..., None])
        shares = observations.copies / observations.copies.sum()
        return (scaled.packed * np.sqrt(shares)[:, None]).ravel()

    def scalar_scores(self) -> Floats:
        """Return the derivatives of the log-likelihood in the family's scalars."""
        if not len(self.scalars):
            return np.empty(0)
        given = np.empty((len(self.scalars), len(self._outer), len(self._peak)))
        for where, excess, total, _, scores in self._ratios(self.observations.scalar_scores):
            terms = np.where(excess > -1, (1 + excess) * np.reshape(scores, (-1, *excess.shape)), 0)
            given[:, *where] = self._masses @ terms / total
        shares = self._shares.T[:, self.observations.subjects] * self.observations.copies
        return np.einsum("sui,ui->s", given, shares)


def _summing(weights: Floats, codes: Ints) -> sparse.csc_array:
    """Return the matrix that adds up weighted values for each code."""
    return sparse_rows(weights[:, None], codes, int(codes.max()) + 1, transposed=True)


@cache
def _rule(*counts: int) -> tuple[Floats, Floats]:
    """Return Gauss-Hermite nodes for a standard normal, as rows, and their masses."""
    if math.prod(counts) > LARGEST_RULE:
        raise np.linalg.LinAlgError("there are too many predictors for quadrature")
    rules = [hermegauss(count) for count in counts]
    nodes = np.array(list(product(*(points for points, _ in rules))))
    masses = np.prod(list(product(*(masses / masses.sum() for _, masses in rules))), axis=1)
    return nodes[masses > 1e-16], masses[masses > 1e-16]


def _powers(nodes: Floats) -> Floats:
    """Return the coordinates of each node, and their products."""
    return np.hstack([nodes, (nodes[:, :, None] * nodes[:, None]).reshape(len(nodes), -1)])


def _deviations(nodes: Floats) -> Floats:
    """Return `_powers` less their means under a standard normal, along the axes that have any."""
    return _powers(nodes) - np.append(0 * nodes[0], np.diag(nodes.any(axis=0)))
