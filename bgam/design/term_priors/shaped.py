"""The prior of a smooth with a shape: a size, shared out by the exponential of a random walk."""

from functools import cached_property
from typing import Any, override

import numpy as np

from bgam.arrays import Bools, Floats
from bgam.design.term_priors.base import HyperValues
from bgam.design.term_priors.bent import BentPrior
from bgam.errors import BgamError
from bgam.priors import Parameter, Prior

# A size, in units of the prior scale, is the cube of a normal with this mean and SD, or else zero.
SIZE, SIZE_SD = 0.5, 0.7
# So much of its average is taken off a slope or a curvature, and what falls below zero is zero.
FLAT_SLOPE, FLAT_CURVATURE = 0.4, 0.1
# The priors of the walk's SD. A slope's favours a straight line, with a long tail for corners. Data
# say little of how a curvature varies, so a prior that let it be nearly constant would round off
# every corner, and with confidence.
SLOPE_SD, CURVATURE_SD = Prior("Exponential", lam=0.6), Prior("Gamma", alpha=10, beta=2)
# A floor under that SD, which keeps the precision within rounding's reach.
STILL = 1e-3
# In units of the prior scale, the tau of a curve that is as good as straight.
STRAIGHT = 1e-4


class Shaped(BentPrior):
    """The variables are the walk's steps and the curve's size.

    Apart, these leave the sampler no narrow, curved ridge. The size can be exactly zero, and so can
    the derivative on any stretch: otherwise every band would report a rise where there is none.
    The straight line of a pair of shapes is the walk's last place, as it hardly differs from a bend
    at the curve's flatter end.
    """

    term: Any  # A smooth, whose class lies above this layer.

    @property
    @override
    def signed(self) -> int:
        return self.term.penalties[0].rank + len(self.term.shape) - self.term.curved

    @property
    @override
    def steps(self) -> Bools:
        return np.arange(self.signed) < self.signed - 1

    @override
    def require_gaussian(self, what: str, remedy: str = "Work from the draws") -> None:
        raise BgamError(f"{what} cannot hold {self.term.label} to a shape. {remedy}, or remove it.")

    def parameters(self, scale: float) -> list[Parameter]:
        """Return the walk's SD, which has no units."""
        (penalty,) = self.term.penalties
        prior = CURVATURE_SD if self.term.curved else SLOPE_SD
        return [Parameter(name="tau", label=penalty.label, prior=prior, start=2.0)]

    @property
    def _flat(self) -> float:
        return FLAT_CURVATURE if self.term.curved else FLAT_SLOPE

    @cached_property
    def _even(self) -> Floats:
        """The coefficients' shares where the derivative is constant. A pair's line has half."""
        order = 1 + self.term.curved
        count = self.term.penalties[0].rank + 2 - order
        breaks = self.term.basis.breaks
        x = np.r_[breaks, (breaks[1:] + breaks[:-1]) / 2][:, None]
        splines = self.term.basis.evaluate(x, (order,))[:, :count]
        heights = np.abs(splines).max(axis=0)
        shares = np.linalg.lstsq(splines / heights, np.ones(len(x)))[0] / heights
        shares = np.append(shares, shares.sum())[: self.signed]
        return shares / shares.sum()

    @cached_property
    def simplified(self) -> tuple[Floats, Floats, bool]:
        """The steps' precision, and then the size's."""
        count, steps = self.signed, np.diag(self.steps)
        # At this scale tau is the walk's root-mean-square SD about its mean.
        walk, size = steps * (count - 1 / count) / 6, (np.eye(count) - steps) / SIZE_SD**2
        return np.eye(self.term.width), np.stack([walk, size]), True

    def _weights(self, hyper: HyperValues) -> list[Any]:
        (tau,) = self.taus(hyper)
        return [1.0 / (tau * tau + STILL**2), 1.0]

    @override
    def bend(self, normal: Any, scale: float, xp: Any) -> Any:
        walk, even = xp.cumsum(normal[..., :-1], axis=-1), self._even[:, None]
        grown = xp.exp(xp.concatenate([0.0 * walk[..., :1], walk], axis=-1))
        kept = xp.maximum(grown - grown @ even * self._flat, 0.0)
        root = xp.maximum(normal[..., -1:] + SIZE, 0.0)
        return kept * self._even * (root * root * root * scale / (kept @ even))

    @override
    def unbend(self, positive: Floats) -> Floats:
        size = positive.sum(axis=1, keepdims=True)
        logs = np.log(positive / (size * self._even) + self._flat / (1 - self._flat))
        return np.hstack([np.diff(logs), np.cbrt(size) - SIZE])

    @override
    def start(self, normal: Floats) -> dict[str, Floats]:
        (penalty,), walk = self.term.penalties, self.simplified[1][0]
        return {penalty.key: np.sqrt(np.vecdot(normal @ walk, normal) / self.signed)}

    @override
    def free_variances(self, beta: Floats, scale: float) -> dict[str, Floats]:
        (penalty,) = self.term.penalties
        square = np.vecdot(beta @ penalty.matrix, beta) / penalty.rank
        return {penalty.key: np.maximum(square, (STRAIGHT * scale) ** 2)}
