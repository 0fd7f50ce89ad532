"""What a method of fitting hands to the results: coefficients and hyperparameters, as draws."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from types import MappingProxyType
from typing import Any, override

import numpy as np
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.covariance import Covariance, SmallSample, df_of
from bgam.errors import Problem
from bgam.priors import Parameter

NORMAL_DRAWS = 10_000


def digest(*arrays: Floats) -> str:
    """Return a short text that tells some numbers from any others."""
    return blake2b(b"".join(each.tobytes() for each in arrays), digest_size=12).hexdigest()


class Posterior(ABC):
    """What every fit knows of its unknowns, whichever method made it.

    Attributes
    ----------
    method
        The method's name, for display and for refits. Code asks the properties below instead.
    chains
        The draws are in this many chains of equal length, one after the other.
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
    hyper: Mapping[str, Floats]
    latent: Floats | None
    stats: Mapping[str, np.ndarray]
    convergence: Mapping[str, float]
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]

    @property
    def is_prior(self) -> bool:
        """Whether the draws have not seen the response."""
        return self.method == "prior"

    @property
    def is_pooled(self) -> bool:
        """Whether the draws are of several imputed data sets, whose rows the model holds."""
        return self.method == "pooled"

    @property
    def has_likelihood(self) -> bool:
        """False for estimating equations, whose sandwich allows any variance and correlation."""
        return self.method != "gee"

    @property
    def is_bayesian(self) -> bool:
        """Whether these are draws of every unknown, given the priors and the data."""
        return self.normal is None and not self.is_prior

    @property
    def maximised(self) -> str | None:
        """The marginal likelihood that the fit maximised: ``"full"``, ``"restricted"`` or None."""
        return {"ml": "full", "reml": "restricted"}.get(self.method)

    @property
    def by_prediction_error(self) -> bool:
        """Whether the smoothness minimises an estimate of prediction error."""
        return self.method == "gcv"

    @property
    def normal(self) -> NormalPosterior | None:
        """The closed form, which makes linear quantities exact; None if there are only draws."""
        return None

    @property
    def sampled(self) -> SampledPosterior | None:
        """The stored draws; None if draws are made on demand."""
        return None

    def shares_draws(self, other: Posterior) -> bool:
        """Tell whether each draw goes with the same draw of another posterior."""
        return other is self or (other.size, other.origin) == (self.size, self.origin)

    @property
    @abstractmethod
    def origin(self) -> str:
        """A name for the joint sample, which a saved and loaded copy has too."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of draws over all chains."""

    @property
    @abstractmethod
    def options(self) -> dict[str, Any]:
        """The arguments of `Model.fit` that give a refit like this one."""

    @abstractmethod
    def coefficients(self, index: Ints | slice) -> Floats:
        """Return the draws of some coefficients, draws by coefficients, from one joint sample."""

    @abstractmethod
    def moments(self, index: Ints | slice) -> tuple[Floats, Floats]:
        """Return, for tests, the mean of ungrouped coefficients and a root of their covariance."""

    @abstractmethod
    def centre(self) -> Floats:
        """Return the mean of the coefficients."""

    @abstractmethod
    def typical(self) -> Mapping[str, float]:
        """Return one value of each hyperparameter: its estimate, or its median."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledPosterior(Posterior):
    """Draws from NUTS, from the prior, or from a user's own run of the PyMC model.

    Every array has the draws on its first axis, chain after chain.

    Attributes
    ----------
    beta
        Draws by coefficients, in the design's order and the user's units.
    token
        Set, to any one text, on posteriors that are views of different unknowns in the same
        draws. Without it a posterior is known by its own draws.
    """

    method: str
    chains: int
    beta: Floats
    hyper: Mapping[str, Floats]
    latent: Floats | None = None
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    convergence: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    token: str = ""

    @cached_property
    @override
    def origin(self) -> str:
        return self.token or digest(self.beta[:, :8], *self.beta[:1])

    @property
    @override
    def sampled(self) -> SampledPosterior:
        return self

    @property
    @override
    def size(self) -> int:
        return len(self.beta)

    @property
    @override
    def options(self) -> dict[str, Any]:
        return {"chains": self.chains, "draws": self.size // self.chains}

    @override
    def coefficients(self, index: Ints | slice) -> Floats:
        return self.beta[:, index]

    @override
    def moments(self, index: Ints | slice) -> tuple[Floats, Floats]:
        draws = self.beta[:, index]
        mean = draws.mean(axis=0)
        return mean, (draws - mean).T / np.sqrt(self.size - 1)

    @override
    def centre(self) -> Floats:
        return self.beta.mean(axis=0)

    @override
    def typical(self) -> Mapping[str, float]:
        return {key: float(np.median(draws)) for key, draws in self.hyper.items()}

    def thinned(self, some: Ints) -> SampledPosterior:
        """Keep some draws of the coefficients and the hyperparameters."""
        hyper = {key: draws[some] for key, draws in self.hyper.items()}
        return replace(self, beta=self.beta[some], hyper=hyper, token="")


@dataclass(frozen=True, eq=False, kw_only=True)
class Extra:
    """A parameter of the family that is drawn jointly with the coefficients.

    They are taken to be linear in its distance from a limit: a gap between cutpoints itself,
    ``-log(1 - zi)``, or ``1 / theta``. Unlike a logarithm, that stays regular at the limit.

    Attributes
    ----------
    from_above
        Whether the limit is the upper one.
    loading
        The distance's change for a unit of each of the last columns of the covariance's factor.
    """

    parameter: Parameter
    from_above: bool
    loading: Floats = field(default_factory=lambda: np.empty(0))

    def distance(self, z: Any) -> Any:
        """Return the distance, given the unconstrained value."""
        z = -z if self.from_above else z
        return np.logaddexp(0.0, z) if self.parameter.upper < np.inf else np.exp(z)

    def unconstrained(self, distance: Any) -> Any:
        """Invert `distance`."""
        bounded = self.parameter.upper < np.inf
        z = distance + np.log(-np.expm1(-distance)) if bounded else np.log(distance)
        return -z if self.from_above else z

    def draw(self, estimate: float, normals: Floats) -> tuple[Floats, Floats]:
        """Return draws of the parameter, and their distances less the estimate's.

        The distance is gamma, with the mean and SD of its normal approximation. Next to the limit
        that would be a spike with a long tail, so there the normal is cut at the limit instead.
        """
        centre = self.distance(self.parameter.unconstrain(estimate))
        sd, nodes = np.linalg.norm(self.loading), np.linspace(-6.0, 6.0, 241)
        if sd < 1.5 * centre:
            shape = (centre / sd) ** 2
            quantiles = special.gammaincinv(shape, special.ndtr(nodes)) * centre / shape
        else:
            quantiles = centre - sd * special.ndtri(
                special.ndtr(-nodes) * special.ndtr(centre / sd)
            )
        distances = np.interp(self.loading @ normals / sd, nodes, np.maximum(quantiles, 1e-6 * sd))
        values = self.parameter.constrain(self.unconstrained(distances))
        return np.asarray(values), distances - centre


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalPosterior(Posterior):
    """The normal approximation of empirical Bayes or GEE, with draws made on demand.

    Where the scale is estimated, each draw has a scale of its own, so the draws are Student's.

    Attributes
    ----------
    mean
        The fitted coefficients, in the design's order and the user's units.
    covariance
        The covariance behind every interval, with smoothing uncertainty if that was asked for.
    conditional
        The covariance given the smoothing parameters, which tests of terms use.
    point
        The estimate of each of the specification's parameters, by key.
    intervals
        Their ``(sd, lower, upper)``, at 95%, where the method has any.
    correlations
        Of the estimates that have `intervals`, in that order.
    ties
        The correlations of those with the first columns of the covariance's factor, where these
        are sigma's coefficients beside correlated errors.
    loadings
        For the SDs that vary from draw to draw, their change for a unit of each of the last
        columns of the covariance's factor.
    extras
        The family's parameters that are drawn with the coefficients.
    drawn_keys
        The keys of those, and of a scale whose own draws enter the means that depend on it.
    small_sample
        The uncertainty of `covariance` itself; None if it is taken as known.
    edf, reference_df
        For each term, the traces of ``F`` and of ``2F - F^2`` over its coefficients.
    criteria
        ``aic``, ``bic``, ``loglik``, ``deviance``, ``null_deviance``, ``df`` (as in the AIC),
        ``scale`` and ``score`` (the criterion that was minimised), where the method has them.
    """

    method: str
    mean: Floats
    covariance: Covariance
    conditional: Covariance
    point: Mapping[str, float]
    intervals: Mapping[str, tuple[float, float, float]] = field(default_factory=dict)
    correlations: Floats = field(default_factory=lambda: np.empty((0, 0)))
    ties: Floats = field(default_factory=lambda: np.empty((0, 0)))
    loadings: Mapping[str, Floats] = field(default_factory=dict)
    extras: tuple[Extra, ...] = ()
    drawn_keys: tuple[str, ...] = ()
    small_sample: SmallSample | None = None
    edf: Floats
    reference_df: Floats
    criteria: Mapping[str, float]
    smoothing_uncertainty: bool = False
    seed: int = 0
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()

    # The draws are independent, and these methods fit no latent process.
    chains = 1
    latent = None
    stats = convergence = MappingProxyType[str, Any]({})

    @cached_property
    @override
    def origin(self) -> str:
        return f"{self.seed} {digest(self.mean, self.covariance.factor[:8])}"

    @property
    @override
    def normal(self) -> NormalPosterior:
        return self

    @property
    def free(self) -> NormalPosterior:
        """The fit before any shape was imposed. Only for that are the closed forms exact."""
        return self

    @property
    def is_projected(self) -> bool:
        """Whether a shape was imposed, so that it differs from `free`."""
        return self.free is not self

    @property
    @override
    def size(self) -> int:
        return NORMAL_DRAWS

    @property
    @override
    def options(self) -> dict[str, Any]:
        return {"smoothing_uncertainty": self.smoothing_uncertainty}

    @override
    def moments(self, index: Ints | slice) -> tuple[Floats, Floats]:
        return self.mean[index], self.conditional.factor[index]

    @override
    def centre(self) -> Floats:
        return self.mean

    @override
    def typical(self) -> Mapping[str, float]:
        return self.point

    def df(self, variance: Floats, rows: Floats) -> Floats:
        """Return the degrees of freedom of some rows, given what `Covariance.spread` returns."""
        if self.small_sample is None:
            return np.full(len(variance), np.inf)
        return self.small_sample.df(variance, rows)

    def errors(self, size: int) -> Floats:
        """Draw the standardised errors of the estimates with `intervals`, for the first draws."""
        ties = self.ties.reshape(len(self.intervals), self.ties.shape[1])
        free = np.random.default_rng(self.seed).multivariate_normal(
            np.zeros(len(ties)), self.correlations - ties @ ties.T, size, check_valid="ignore"
        )
        return free + (ties @ self._shared_draws[: ties.shape[1], :size]).T

    def _normals(self, stream: int, columns: int) -> Floats:
        # Antithetic pairs halve the cost and centre every linear quantity exactly.
        half = np.random.default_rng([self.seed, stream]).standard_normal((columns, self.size // 2))
        return np.concatenate([half, -half], axis=1)

    @cached_property
    def _joint(self) -> tuple[Floats, dict[str, Floats]]:
        """The normals for the covariance's factor, and the draws of `extras`."""
        normals, draws = self._normals(0, self.covariance.factor.shape[1]), {}
        if self.extras:
            loadings, changes = np.array([extra.loading for extra in self.extras]), []
            last = normals[-loadings.shape[1] :]
            for extra in self.extras:
                key = extra.parameter.key
                draws[key], change = extra.draw(self.point[key], last)
                changes.append(change)
            # Bounds skew these draws, and all else follows them by its regression on them.
            sds = np.linalg.norm(loadings, axis=1, keepdims=True)
            last += np.linalg.pinv(loadings / sds, 0.03) @ ((changes - loadings @ last) / sds)
        return normals, draws

    @property
    def _shared_normals(self) -> Floats:
        return self._joint[0]

    @cached_property
    def _errors(self) -> Floats:
        """The errors of `small_sample`, stratified, for the first draw of each pair."""
        assert self.small_sample is not None
        half, rng = self.size // 2, np.random.default_rng([self.seed, 0, 1])
        even = special.ndtri((np.arange(half) + 0.5) / half)
        return rng.permuted(np.tile(even, (len(self.small_sample.scale), 1)), axis=1)

    def _stretch(self, change: Floats, df: float | None = None) -> Floats:
        """Draw an SD's ratio to its estimate, ``sqrt(df / chi2(df))``, tied to some errors."""
        df = df or float(df_of(change))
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
    def hyper(self) -> Mapping[str, Floats]:  # type: ignore[override]
        """Draws of each parameter, correlated with the coefficients' draws."""
        draws = {key: np.full(self.size, value) for key, value in self.point.items()}
        for key, loading in self.loadings.items():
            # Only standard deviations vary, and their sign has no meaning.
            draws[key] = np.abs(draws[key] + loading @ self._shared_normals[-len(loading) :])
        drawn = self._joint[1] if self.extras else {}
        draws |= drawn
        if (small := self.small_sample) is None:
            return draws
        for key, power in small.powers.items():
            if key not in drawn:
                draws[key] = self.point[key] * self._scale_stretch**power
        for key, (change, most) in small.effects.items():
            if key in self.loadings:
                # The variance is a mean square less a part that is far better known.
                df = max(float(df_of(change)), min(most, df_of(small.strata).min(initial=most)))
                excess = np.sqrt(change @ change * df / 2) * (self._stretch(change, df) ** 2 - 1)
                draws[key] = self.point[key] * np.sqrt(np.maximum(1 + excess, 1e-6))
        return draws

    @override
    def coefficients(self, index: Ints | slice) -> Floats:
        draws = self.covariance.factor[index] @ self._shared_draws + self.mean[index, None]
        local = self.covariance.local[index]
        if local.nnz:
            used = np.unique(local.indices)
            normals = np.concatenate([self._normals(1 + j, 1) for j in used])
            normals *= self._scale_stretch
            draws += local[:, used] @ normals
        if coupling := self.covariance.couples(index):
            half = coupling.draws(index, self.seed, self.size // 2)
            draws += np.hstack([half, -half]) * self._scale_stretch
        return draws.T
