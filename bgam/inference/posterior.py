"""What a method of fitting hands to the results: coefficients and hyperparameters, as draws."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from bgam.arrays import Floats, Ints

NORMAL_DRAWS = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledPosterior:
    """Draws from NUTS, from the prior, or from a user's own run of the PyMC model.

    Every array has the draws on its first axis, chain after chain.

    Attributes
    ----------
    method
        ``"nuts"`` or ``"prior"``.
    beta
        Draws by coefficients, in the design's order and the user's units.
    hyper
        Draws of each of the specification's parameters, by key.
    latent
        Draws by rows of the latent serial process, if the model has one.
    stats
        The sampler's statistics under ArviZ's names, ``diverging`` among them.
    convergence
        ``divergences``, ``r_hat`` (the largest) and ``ess_bulk`` (the smallest).
    notes
        What the fit did beyond the usual, such as a repair.
    problems
        What the fit warned about.
    """

    method: str
    chains: int
    beta: Floats
    hyper: Mapping[str, Floats]
    latent: Floats | None = None
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    convergence: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        """The number of draws over all chains."""
        return len(self.beta)

    def coefficients(self, index: Ints | slice) -> Floats:
        """Return the draws of some coefficients, draws by coefficients."""
        return self.beta[:, index]


@dataclass(frozen=True, eq=False, kw_only=True)
class Covariance:
    """A covariance matrix as ``factor @ factor.T + local @ local.T``, linear in the subjects.

    Attributes
    ----------
    factor
        Dense, coefficients by few columns.
    local_index, local_roots
        For each subject, where its coefficients are (subjects by q) and a square root of their
        covariance given all the others (subjects by q by q). Both are empty without subjects.
    """

    factor: Floats
    local_index: Ints = field(default_factory=lambda: np.empty((0, 0), np.int64))
    local_roots: Floats = field(default_factory=lambda: np.empty((0, 0, 0)))

    @cached_property
    def local(self) -> sparse.csr_array:
        """The subjects' square roots as one sparse matrix with a row for each coefficient."""
        subjects, q = self.local_index.shape
        rows = np.repeat(self.local_index.ravel(), q)
        columns = np.repeat(np.arange(subjects * q).reshape(subjects, 1, q), q, axis=1).ravel()
        shape = (len(self.factor), subjects * q)
        return sparse.csr_array((self.local_roots.ravel(), (rows, columns)), shape=shape)

    def variance(self, matrix: Floats | sparse.csr_array, index: Ints | slice) -> Floats:
        """Return the variance of each row of ``matrix @ beta[index]``."""
        variance = np.square(matrix @ self.factor[index]).sum(axis=1)
        if self.local_index.size:
            variance += (sparse.csr_array(matrix) @ self.local[index]).power(2).sum(axis=1)
        return variance

    def root(self, index: Ints | slice) -> Floats:
        """Return a lower-triangular square root of some coefficients' covariance."""
        local = self.local[index]
        wide = np.hstack([self.factor[index], local[:, np.unique(local.indices)].toarray()])
        return np.linalg.qr(wide.T, mode="r").T

    def block(self, index: Ints | slice) -> Floats:
        """Return the covariance matrix of some coefficients."""
        factor, local = self.factor[index], self.local[index]
        return factor @ factor.T + (local @ local.T).toarray()


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalPosterior:
    """The normal approximation of empirical Bayes or GEE, with draws made on demand.

    Attributes
    ----------
    method
        ``"reml"``, ``"ml"``, ``"gcv"`` or ``"gee"``.
    mean
        The fitted coefficients, in the design's order and the user's units.
    covariance
        The covariance behind every interval, with smoothing uncertainty if that was asked for.
    conditional
        The covariance given the hyperparameters, which tests of terms use.
    point
        The estimate of each of the specification's parameters, by key.
    intervals
        Their ``(sd, lower, upper)``, at 95%, where the method has any.
    correlations
        Of the estimates that have `intervals`, in that order.
    loadings
        For the parameters that vary from draw to draw, their change for a unit of each of the
        last columns of the covariance's factor.
    edf, reference_df
        For each term, the traces of ``F`` and of ``2F - F^2`` over its coefficients.
    criteria
        ``aic``, ``bic``, ``loglik``, ``deviance``, ``null_deviance``, ``df`` (as in the AIC),
        ``scale`` and ``score`` (the criterion that was minimised), where the method has them.
    notes, problems
        As for `SampledPosterior`.
    """

    method: str
    mean: Floats
    covariance: Covariance
    conditional: Covariance
    point: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)
    correlations: Floats = field(default_factory=lambda: np.empty((0, 0)))
    loadings: Mapping[str, Floats] = field(default_factory=dict)
    edf: Floats
    reference_df: Floats
    criteria: Mapping[str, float]
    smoothing_uncertainty: bool = False
    seed: int = 0
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()

    @property
    def chains(self) -> int:
        """The draws are independent, so they form one chain."""
        return 1

    @property
    def size(self) -> int:
        """The number of draws."""
        return NORMAL_DRAWS

    @property
    def latent(self) -> None:
        """These methods fit no latent process."""
        return None

    def _normals(self, stream: int, columns: int) -> Floats:
        # Antithetic pairs halve the cost and centre every linear quantity exactly.
        half = np.random.default_rng([self.seed, stream]).standard_normal((columns, self.size // 2))
        return np.concatenate([half, -half], axis=1)

    @cached_property
    def _shared_normals(self) -> Floats:
        return self._normals(0, self.covariance.factor.shape[1])

    @cached_property
    def hyper(self) -> Mapping[str, Floats]:
        """Draws of each parameter, correlated with the coefficients' draws."""
        draws = {key: np.full(self.size, value) for key, value in self.point.items()}
        for key, loading in self.loadings.items():
            # Only standard deviations vary, and their sign has no meaning.
            draws[key] = np.abs(draws[key] + loading @ self._shared_normals[-len(loading) :])
        return draws

    def coefficients(self, index: Ints | slice) -> Floats:
        """Return the draws of some coefficients; any subset comes from the same joint draws."""
        draws = self.covariance.factor[index] @ self._shared_normals + self.mean[index, None]
        local = self.covariance.local[index]
        if local.nnz:
            used = np.unique(local.indices)
            draws += local[:, used] @ np.concatenate([self._normals(1 + j, 1) for j in used])
        return draws.T


type Posterior = SampledPosterior | NormalPosterior
