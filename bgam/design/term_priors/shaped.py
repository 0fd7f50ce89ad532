"""The prior of a smooth with a shape: a size, shared out by the exponential of a random walk."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from bgam.arrays import Floats
from bgam.design.term_priors.base import HyperValues, TermPrior
from bgam.priors import Parameter, Prior

# A size, in units of the prior scale, is the cube of a normal with this mean and SD, or else zero.
SIZE, SIZE_SD = 0.5, 0.7
# So much of its average is taken off the derivative, and what falls below zero is zero.
FLAT = 0.1
# The priors of the walk's SD. Data say little of how a curvature varies, so a prior that let it be
# nearly constant would round off every corner, and with confidence.
SLOPE_SD, CURVATURE_SD = Prior("HalfNormal", sigma=1.5), Prior("Gamma", alpha=8, beta=2)
# A floor under that SD, which keeps the precision within rounding's reach.
STILL = 1e-3


class Shaped(TermPrior):
    """The normal prior is that of variables, which `bend` turns into the signed coefficients.

    The variables' mean gives the curve's size, and their departures from it give its form. Apart,
    these leave the sampler no narrow, curved ridge. The size can be exactly zero, and so can the
    derivative on any stretch: otherwise every band would report a rise where there is none.
    """

    gaussian = False

    def parameters(self, scale: float) -> list[Parameter]:
        """Return the walk's SD, which has no units."""
        (penalty,) = self.term.penalties
        prior = CURVATURE_SD if self.term.curved else SLOPE_SD
        return [Parameter(name="tau", label=penalty.label, prior=prior, start=2.0)]

    @cached_property
    def _even(self) -> Floats:
        """The coefficients' shares where the derivative is constant, which the penalty spares."""
        penalty = self.term.penalties[0]
        neighbours = np.r_[1, np.full(penalty.rank - 1, 2), 1]
        shares = np.sqrt(neighbours / penalty.matrix.diagonal()[: len(neighbours)])
        return shares / shares.sum()

    @cached_property
    def simplified(self) -> tuple[Floats, Floats, bool]:
        """The walk's precision, then the sizes': its mean, and the line of a pair of shapes."""
        count, signed = len(self._even), self.term.signed
        steps = np.diff(np.eye(count, signed), axis=0)
        # At this scale tau is the root-mean-square SD about the mean.
        walk = steps.T @ steps * (count - 1 / count) / 6
        sizes = linalg.block_diag(np.full((count, count), count**-2.0), np.eye(signed - count))
        return np.eye(self.term.width), np.stack([walk, sizes / SIZE_SD**2]), False

    def _weights(self, hyper: HyperValues) -> list[Any]:
        (tau,) = self.taus(hyper)
        return [1.0 / (tau * tau + STILL**2), 1.0]

    def _precisions(self, hyper: HyperValues) -> tuple[Floats, Any]:
        """Return the eigenvectors that the two matrices share, and the precision along each."""
        walk, sizes = self.simplified[1]
        vectors = np.linalg.eigh(walk + sizes)[1]
        values = np.einsum("ij,kil,lj->kj", vectors, [walk, sizes], vectors).clip(0)
        return vectors, self._weights(hyper)[0] * values[0] + values[1]

    def pymc_scaled(self, z: Any, hyper: HyperValues) -> Any:
        """Scale the eigenvectors, which keeps the size apart from the walk."""
        vectors, precisions = self._precisions(hyper)
        return z / precisions**0.5 @ vectors.T

    def standardised(self, penalised: Floats, hyper: HyperValues) -> Floats:
        """Invert that."""
        vectors, precisions = self._precisions(
            {k: np.reshape(v, (-1, 1, 1)) for k, v in hyper.items()}
        )
        return penalised @ vectors * precisions**0.5

    def bend(self, normal: Any, xp: Any) -> Any:
        """Return the coefficients along the last axis, with `xp` as NumPy is for arrays."""
        count, even = len(self._even), self._even[:, None]
        level = normal[..., :count] @ np.full((count, 1), 1 / count)
        grown = xp.exp(normal[..., :count] - level)
        kept = xp.maximum(grown - grown @ even * FLAT, 0.0)
        roots = xp.maximum(xp.concatenate([level, normal[..., count:]], axis=-1) + SIZE, 0.0)
        sizes = roots * roots * roots
        shared = kept * self._even * (sizes[..., :1] / (kept @ even))
        return xp.concatenate([shared, sizes[..., 1:]], axis=-1)

    def unbend(self, positive: Floats) -> Floats:
        """Invert `bend`, for draws without a zero."""
        shared, others = np.hsplit(positive, [len(self._even)])
        size = shared.sum(axis=1, keepdims=True)
        logs = np.log(shared / (size * self._even) + FLAT / (1 - FLAT))
        walk = logs - logs.mean(axis=1, keepdims=True)
        return np.hstack([walk + np.cbrt(size), np.cbrt(others)]) - SIZE
