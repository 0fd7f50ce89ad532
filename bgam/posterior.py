"""What a method of fitting hands to the results: coefficients and hyperparameters, as draws."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse, special

from bgam.arrays import Floats, Ints

NORMAL_DRAWS = 10_000
# Beyond this many degrees of freedom a variance is as good as known.
MOST_DF = 1e9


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

    def spread(
        self, matrix: Floats | sparse.csr_array, index: Ints | slice
    ) -> tuple[Floats, Floats]:
        """Return the variance of each row of ``matrix @ beta[index]``, and its row of `factor`."""
        rows = matrix @ self.factor[index]
        variance = np.vecdot(rows, rows)
        if self.local_index.size:
            variance += (sparse.csr_array(matrix) @ self.local[index]).power(2).sum(axis=1)
        return variance, rows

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
class SmallSample:
    """How a covariance moves with the errors in the estimated variances, which makes it Student's.

    The errors are independent standard normals, and each array has one entry for each.

    Attributes
    ----------
    scale
        The change in the log of the scale, and so of every variance.
    axes
        Orthonormal combinations of the columns of the covariance's factor, which span the
        coefficients outside random effects. There are none if only the scale is estimated.
    excess
        The further change in the covariance along `axes`: errors by axes by axes.
    powers
        For the family's dispersion parameter, the power of an SD that it varies as.
    effects
        For the SDs of random effects, the change in the log of the variance, and the most degrees
        of freedom that their levels can give.
    """

    scale: Floats
    axes: Floats
    excess: Floats
    powers: Mapping[str, float]
    effects: Mapping[str, tuple[Floats, float]] = field(default_factory=dict)

    def df(self, variance: Floats, rows: Floats) -> Floats:
        """Return Satterthwaite's degrees of freedom, given what `Covariance.spread` returns."""
        along = rows @ self.axes / np.sqrt(np.where(variance > 0, variance, np.inf))[:, None]
        changes = [np.vecdot(along @ excess, along) for excess in self.excess]
        return _df(np.reshape(changes, (len(self.scale), len(rows))).T + self.scale)

    @cached_property
    def strata(self) -> Floats:
        """The change in the log variance along each of `axes`: axes by errors."""
        return np.diagonal(self.excess, axis1=1, axis2=2).T + self.scale


def _df(changes: Floats) -> Floats:
    """Return the degrees of freedom of variances whose logs change so, along the last axis."""
    return np.maximum(2 / np.maximum(np.vecdot(changes, changes), 2 / MOST_DF), 1.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalPosterior:
    """The normal approximation of empirical Bayes or GEE, with draws made on demand.

    Where the scale is estimated, each draw has a scale of its own, so the draws are Student's.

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
    small_sample
        The uncertainty of `covariance` itself; None if it is taken as known.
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
    small_sample: SmallSample | None = None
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

    def df(self, variance: Floats, rows: Floats) -> Floats:
        """Return the degrees of freedom of some rows, given what `Covariance.spread` returns."""
        if self.small_sample is None:
            return np.full(len(variance), np.inf)
        return self.small_sample.df(variance, rows)

    def _normals(self, stream: int, columns: int) -> Floats:
        # Antithetic pairs halve the cost and centre every linear quantity exactly.
        half = np.random.default_rng([self.seed, stream]).standard_normal((columns, self.size // 2))
        return np.concatenate([half, -half], axis=1)

    @cached_property
    def _shared_normals(self) -> Floats:
        return self._normals(0, self.covariance.factor.shape[1])

    @cached_property
    def _errors(self) -> Floats:
        """The errors of `small_sample`, stratified, for the first draw of each pair."""
        assert self.small_sample is not None
        half, rng = self.size // 2, np.random.default_rng([self.seed, 0, 1])
        even = special.ndtri((np.arange(half) + 0.5) / half)
        return rng.permuted(np.tile(even, (len(self.small_sample.scale), 1)), axis=1)

    def _stretch(self, change: Floats, df: float | None = None) -> Floats:
        """Draw an SD's ratio to its estimate, ``sqrt(df / chi2(df))``, tied to some errors."""
        df = df or float(_df(change))
        scores = change @ self._errors / (np.sqrt(change @ change) or 1.0)
        # The quantile function is slow, and its logarithm is smooth.
        nodes = np.linspace(-6.0, 6.0, 121)
        logs = np.log(df / special.chdtri(df, special.ndtr(nodes))) / 2
        return np.tile(np.exp(np.interp(scores, nodes, logs)), 2)

    @cached_property
    def _scale_stretch(self) -> Floats | float:
        return 1.0 if self.small_sample is None else self._stretch(self.small_sample.scale)

    @cached_property
    def _shared_draws(self) -> Floats:
        """What the covariance's factor multiplies: each stratum has its own draw of a variance."""
        small, normals = self.small_sample, self._shared_normals
        if small is None:
            return normals
        draws = normals * self._scale_stretch
        if small.axes.size:
            further = np.array([self._stretch(row) for row in small.strata]) - self._scale_stretch
            draws += small.axes @ (further * (small.axes.T @ normals))
        return draws

    @cached_property
    def hyper(self) -> Mapping[str, Floats]:
        """Draws of each parameter, correlated with the coefficients' draws."""
        draws = {key: np.full(self.size, value) for key, value in self.point.items()}
        for key, loading in self.loadings.items():
            # Only standard deviations vary, and their sign has no meaning.
            draws[key] = np.abs(draws[key] + loading @ self._shared_normals[-len(loading) :])
        if (small := self.small_sample) is None:
            return draws
        for key, power in small.powers.items():
            draws[key] = self.point[key] * self._scale_stretch**power
        for key, (change, most) in small.effects.items():
            if key in self.loadings:
                # The variance is a mean square less a part that is far better known.
                df = max(float(_df(change)), min(most, _df(small.strata).min(initial=most)))
                excess = np.sqrt(change @ change * df / 2) * (self._stretch(change, df) ** 2 - 1)
                draws[key] = self.point[key] * np.sqrt(np.maximum(1 + excess, 1e-6))
        return draws

    def coefficients(self, index: Ints | slice) -> Floats:
        """Return the draws of some coefficients; any subset comes from the same joint draws."""
        draws = self.covariance.factor[index] @ self._shared_draws + self.mean[index, None]
        local = self.covariance.local[index]
        if local.nnz:
            used = np.unique(local.indices)
            normals = np.concatenate([self._normals(1 + j, 1) for j in used])
            normals *= self._scale_stretch
            draws += local[:, used] @ normals
        return draws.T


type Posterior = SampledPosterior | NormalPosterior
