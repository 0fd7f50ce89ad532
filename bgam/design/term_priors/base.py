"""The interface of a term's prior, with the usual one: normal, from the term's penalties."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from bgam.arrays import Floats
from bgam.design.terms.term import Term
from bgam.errors import BgamError
from bgam.priors import Parameter, Prior

type HyperValues = Mapping[str, Any]
"""Each hyperparameter by key: a number, an array of draws, an expression or a tensor."""


class TermPrior:
    """Each level's penalised coefficients are a root of their covariance times standard variates.

    The inverse of that covariance is the sum of `weights` times `components`. If the variates
    are not normal, a subclass says so in `gaussian` and overrides `standard`, `pymc_standard`,
    `log_ratio` and `stretches`. That normal is then only a stand-in, from which NUTS builds its
    coordinates.
    A subclass has its parent as a special case, so that the models are nested.

    Attributes
    ----------
    known
        Whether the distribution is known at all.
    offered
        Whether a formula may ask for it by ``dist=``.
    bends
        Whether it is a `BentPrior`: the normal prior is exactly that of other variables, which
        `bend` makes into the coefficients.
    joint_prior, joint
        The default prior that some hyperparameters have together, if any, and those.
    guarded
        The keys of hyperparameters whose bounds can trap a search for the optimum.
    """

    gaussian = known = offered = True
    bends = False
    joint_prior: Prior | None = None
    joint: tuple[Parameter, ...] = ()
    guarded: tuple[str, ...] = ()

    def __init__(self, term: Term) -> None:
        self.term = term

    @property
    def notes(self) -> tuple[str, ...]:
        """What a summary should say about the prior."""
        return ()

    def unknown(self, what: str) -> BgamError:
        """Build the error for something that needs a prior that is not `known`."""
        return BgamError(
            f"{what} needs the prior of {self.term.label}, which was replaced in PyMC. Curves for "
            "random='typical' and 'fitted' do not. For heavy-tailed random effects, write "
            '(1 | gr(id, dist="student")) in the formula and use model.fit().'
        )

    def require_known(self, what: str) -> None:
        """Refuse to let `what` guess at the distribution."""
        if not self.known:
            raise self.unknown(what)

    def require_gaussian(self, what: str, remedy: str = "Work from the draws") -> None:
        """Refuse to let `what` treat other effects as normal."""
        self.require_known(what)
        if not self.gaussian:
            raise BgamError(
                f"{what} needs normal effects, and those of {self.term.label} have "
                f"dist={self.term.distribution!r}. {remedy}, or remove dist=."
            )

    def df(self, hyper: HyperValues) -> Any:
        """Return the degrees of freedom of effects that are t, or None for normal ones."""
        self.require_gaussian("A refit, or an average over subjects,")

    def parameters(self, scale: float) -> list[Parameter]:
        """Return the hyperparameters with their default priors, given a large effect's size."""
        free = (penalty for penalty in self.term.penalties if penalty.fixed is None)
        return [*(standard_deviation("tau", p.label, p.unit * scale) for p in free), *self.joint]

    def names(self) -> dict[str, list[str]]:
        """Return, for hyperparameters' keys, the further names by which ``priors=`` knows them."""
        term = self.term
        return {
            p.key: [term.parent, term.label, p.label] for p in term.penalties if p.fixed is None
        }

    def joint_under(self, prior: Prior) -> tuple[Parameter, ...]:
        """Return `joint` with the user's prior in place of `joint_prior`."""
        return ()

    def taus(self, hyper: HyperValues) -> list[Any]:
        """Return each penalty's ``tau``, the fixed ones too."""
        return [hyper[p.key] if p.fixed is None else p.fixed for p in self.term.penalties]

    def report(self, hyper: HyperValues) -> dict[str, dict[str, Any]]:
        """Return the values that users see, by variable and label."""
        labels = (penalty.label for penalty in self.term.penalties)
        return {"tau": dict(zip(labels, self.taus(hyper), strict=True))}

    @cached_property
    def components(self) -> Floats:
        """The matrices of one level's precision, ``(count, width, width)``."""
        return np.stack([penalty.matrix for penalty in self.term.penalties])

    @cached_property
    def simplified(self) -> tuple[Floats, Floats, bool]:
        """The `rotation`, `matrices` and `diagonal` of the term's `TermBlock`."""
        return _simplify(self.components, [penalty.rank for penalty in self.term.penalties])

    def weights(self, hyper: HyperValues) -> list[Any]:
        """Return the weight of each of `components`."""
        return self._weights(hyper)

    def _weights(self, hyper: HyperValues) -> list[Any]:
        """Return the weights that scale the standard variates, which a stand-in's need not be."""
        return [1.0 / (tau * tau) for tau in self.taus(hyper)]

    def steady_slopes(self, weights: Floats, slopes: Floats) -> Floats:
        """Return the part of the weights' derivatives along which an expansion is safe."""
        return slopes

    def precision(self, hyper: HyperValues) -> Floats:
        """Return one level's precision, ``(..., width, width)``."""
        self.require_gaussian("This test")
        return _weighted_sum(self.weights(hyper), self.components)

    def precision_root(self, hyper: HyperValues, most: float) -> Floats:
        """Return a root of a smooth's precision, with no penalty's eigenvalues above `most`."""
        self.require_gaussian("A check")
        roots = []
        for penalty, tau in zip(self.term.penalties, self.taus(hyper), strict=True):
            values, vectors = np.linalg.eigh(penalty.matrix)
            values, vectors = values[::-1][: penalty.rank], vectors[:, ::-1][:, : penalty.rank]
            roots.append(vectors * np.sqrt(np.clip(values / max(tau, 1e-150) ** 2, 0.0, most)))
        return np.hstack(roots)

    def root(self, hyper: HyperValues) -> Floats:
        """Return a square root of a random effect's covariance, ``(..., width, width)``."""
        remedy = "Work from the draws of random='new'"
        self.require_gaussian("This calculation for new subjects", remedy)
        return self._scale_root(hyper)

    def scale_root(self, hyper: HyperValues) -> Floats:
        """Return what multiplies the standard variates, for callers that heed their `df`."""
        self.require_known("A calculation for new subjects, or a check,")
        return self._scale_root(hyper)

    def _scale_root(self, hyper: HyperValues) -> Floats:
        precision = _weighted_sum(self._weights(hyper), self.components)
        # Equilibrating keeps the factorisation accurate when the SDs differ by many orders.
        unit = np.diagonal(precision, axis1=-2, axis2=-1)[..., None] ** -0.5
        if not np.triu(self.components, 1).any():
            return unit * np.eye(self.term.width)
        values, vectors = np.linalg.eigh(unit * precision * unit.mT)
        return unit * vectors / np.sqrt(np.maximum(values, 1e-15))[..., None, :]

    def stretches(
        self, hyper: HyperValues, effects: Floats, rng: np.random.Generator | None = None
    ) -> Floats:
        """Return each level's variance over that of `scale_root`, given ``(..., levels, width)``.

        A mixture of normals is normal given those, as a working model needs it to be. They are
        drawn if there is an `rng`, and are otherwise at their mean.
        """
        self.require_gaussian("The edf, or a check,")
        return np.ones(effects.shape[:-1])

    def standard(self, rng: np.random.Generator, hyper: HyperValues, normals: Floats) -> Floats:
        """Turn standard normals, draws by levels by columns, into the standard variates."""
        return normals

    def log_ratio(self, hyper: HyperValues, effects: list[Any]) -> Any:
        """Return the log density of one level's penalised coordinates, less the stand-in's."""
        return 0.0

    def draw(self, rng: np.random.Generator, hyper: HyperValues, normals: Floats) -> Floats:
        """Draw the penalised coordinates, from standard normals of their shape."""
        _, matrices, diagonal = self.simplified
        z, weights = self.standard(rng, hyper, normals), self._weights(hyper)
        if diagonal:
            entries = np.diagonal(matrices, axis1=1, axis2=2)
            return z / np.sqrt(_weighted_sum(weights, entries))[..., None, :]
        return np.linalg.solve(np.linalg.cholesky(_weighted_sum(weights, matrices)).mT, z.mT).mT

    def bend(self, normal: Any, scale: float, xp: Any) -> Any:
        """Map what `draw` or `pymc_scaled` returns, with `xp` as NumPy is for arrays."""
        return normal

    def new_levels(self, hyper: HyperValues, size: int) -> Callable[[np.random.Generator], Floats]:
        """Return a function that draws a new level's effects, columns by `size` draws."""
        width = self.term.width
        root = np.broadcast_to(self.scale_root(hyper), (size, width, width))

        def draw(rng: np.random.Generator) -> Floats:
            z = self.standard(rng, hyper, rng.standard_normal((width, size)).T[:, None])
            return np.einsum("sij,sj->is", root, z[:, 0])

        return draw

    def pymc_standard(self, name: str, hyper: HyperValues, shape: tuple[int, ...]) -> Any:
        """Add the standard variates, levels by columns, to the current PyMC model."""
        import pymc as pm

        return pm.Normal(name, shape=shape)

    def pymc_scaled(self, z: Any, hyper: HyperValues) -> Any:
        """Return the penalised coordinates, given the tensor of `pymc_standard`."""
        import pytensor.tensor as pt

        _, matrices, diagonal = self.simplified
        weights = pt.stack([pt.as_tensor(w, dtype="float64") for w in self._weights(hyper)])
        if diagonal:
            return z / pt.sqrt(pt.dot(weights, np.diagonal(matrices, axis1=1, axis2=2)))
        root = pt.linalg.cholesky((weights[:, None, None] * matrices).sum(axis=0))
        return pt.linalg.solve_triangular(root.T, z.T, lower=False).T

    def standardised(self, penalised: Floats, hyper: HyperValues) -> Floats:
        """Invert `pymc_scaled`, for draws by levels by columns."""
        _, matrices, diagonal = self.simplified
        if diagonal:
            entries = np.diagonal(matrices, axis1=1, axis2=2)
            return penalised * np.sqrt(_weighted_sum(self._weights(hyper), entries))[..., None, :]
        return penalised @ np.linalg.cholesky(_weighted_sum(self._weights(hyper), matrices))


def standard_deviation(name: str, label: str | None, scale: float) -> Parameter:
    """Return an SD with the default prior, given a large effect's size."""
    prior = Prior("HalfStudentT", nu=3, sigma=2.5 * scale)
    return Parameter(name=name, label=label, prior=prior, start=0.5 * scale)


def _weighted_sum(weights: list[Any], parts: Floats) -> Floats:
    return np.tensordot(np.stack(np.broadcast_arrays(*weights), axis=-1), parts, axes=1)


def _simplify(matrices: Floats, ranks: list[int]) -> tuple[Floats, Floats, bool]:
    """Split off the unpenalised directions, and diagonalise the penalties if they allow.

    In these coordinates smoothing parameters of any size keep their full precision.
    """
    width = matrices.shape[-1]
    diagonals = np.diagonal(matrices, axis1=1, axis2=2)
    if np.count_nonzero(matrices) == np.count_nonzero(diagonals) and diagonals.any(axis=0).all():
        return np.eye(width), matrices, True
    values, vectors = np.linalg.eigh(matrices)
    spans = [v[:, width - rank :] for v, rank in zip(vectors, ranks, strict=True)]
    spectra = [
        np.maximum(s[width - r :], s[-1] * 1e-17) for s, r in zip(values, ranks, strict=True)
    ]
    if len(ranks) == 1:
        null = vectors[0][:, : width - ranks[0]]
        return np.hstack([spans[0] / np.sqrt(spectra[0]), null]), np.eye(ranks[0])[None], True
    shares, directions = np.linalg.eigh(sum(span @ span.T for span in spans))
    reached = shares > 1e-9
    span, null = directions[:, reached], directions[:, ~reached]
    rank = span.shape[1]
    # A generalised singular value decomposition of the penalties' square roots.
    sizes = np.array([np.exp(np.log(spectrum).mean()) for spectrum in spectra])
    roots = [(v * np.sqrt(s / size)).T for v, s, size in zip(spans, spectra, sizes, strict=True)]
    q, r = np.linalg.qr(np.vstack(roots) @ span)
    parts = np.split(q, np.cumsum(ranks)[:-1])
    # Irrational weights keep distinct common eigenvectors from sharing an eigenvalue.
    blend = sum(np.sqrt(2.0 + 3.1 * j * j) * part.T @ part for j, part in enumerate(parts))
    common = np.linalg.eigh(blend)[1]
    matrices = np.stack([(part @ common).T @ (part @ common) for part in parts])
    diagonals = np.diagonal(matrices, axis1=1, axis2=2).copy()
    diagonal = np.abs(matrices - diagonals[:, :, None] * np.eye(rank)).max() < 1e-8
    if diagonal:
        for entries, own_rank in zip(diagonals, ranks, strict=True):
            entries[np.argsort(entries)[: rank - own_rank]] = 0.0
        matrices = diagonals[:, :, None] * np.eye(rank)
    rotation = np.hstack([span @ linalg.solve_triangular(r, common), null])
    return rotation, matrices * sizes[:, None, None], bool(diagonal)
