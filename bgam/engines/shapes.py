"""The coefficients to which a model's shapes give a sign."""

from dataclasses import replace
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.bases.product import spans
from bgam.design.term_priors.shaped import Shaped
from bgam.posterior import Posterior
from bgam.specification import Specification

STEP = 1e-6
# In units of the prior scale, the tau of a curve that is as good as straight.
STRAIGHT = 1e-4


class Signed:
    """Maps between those coefficients and the normal variables that they are made from.

    Attributes
    ----------
    index
        Their positions among all the coefficients.
    steps
        Which of the variables are a walk's steps. The others are the curves' sizes.
    """

    def __init__(self, spec: Specification) -> None:
        pairs = zip(spec.design.terms, spec.design.slices, strict=True)
        places = [where.start + j for term, where in pairs for j in range(term.signed)]
        self.index: Ints = np.array(places, np.int64)
        terms = [term for term in spec.design.terms if term.signed]
        self.steps = np.array([j < t.signed - 1 for t in terms for j in range(t.signed)], bool)
        self._terms = [
            (Shaped(term), span, spec.scale_of(term.predictor))
            for term, span in zip(terms, spans([term.signed for term in terms]), strict=True)
        ]

    def of(self, normal: Any, xp: Any = np) -> Any:
        """Return them along the last axis, with `xp` as NumPy is for arrays."""
        parts = [prior.bend(normal[..., span], scale, xp) for prior, span, scale in self._terms]
        return xp.concatenate(parts, axis=-1)

    def slopes(self, normal: Floats) -> Floats:
        """Return their derivatives at one draw: coefficients by variables."""
        return (self.of(normal + STEP * np.eye(len(normal))) - self.of(normal)).T / STEP

    def variables(self, positive: Floats) -> Floats:
        """Invert `of`, for draws without a zero."""
        return np.hstack([p.unbend(positive[:, span] / scale) for p, span, scale in self._terms])

    def applied(self, beta: Floats) -> Floats:
        """Return all the coefficients, given them with the variables in the place of these."""
        if self.index.size:
            beta = beta.copy()
            beta[..., self.index] = self.of(beta[..., self.index])
        return beta


def as_free(spec: Specification, posterior: Posterior) -> tuple[Specification, Posterior]:
    """Restate a fit for methods that need normal priors, such as the edf and the checks.

    In each draw, a curve with a shape gets the ``tau`` of a free one that is as rough.
    """
    if not spec.shaped or (sampled := posterior.sampled) is None:
        return spec.without_shapes(), posterior
    squares: dict[str, list[Floats]] = {}
    for term, where in zip(spec.design.terms, spec.design.slices, strict=True):
        if term.signed:
            (penalty,), beta = term.penalties, sampled.beta[:, where]
            square = np.vecdot(beta @ penalty.matrix, beta) / penalty.rank
            least = (STRAIGHT * spec.scale_of(term.predictor)) ** 2
            squares.setdefault(penalty.key, []).append(np.maximum(square, least))
    taus = {key: np.sqrt(np.mean(own, axis=0)) for key, own in squares.items()}
    return spec.without_shapes(), replace(sampled, hyper={**sampled.hyper, **taus})
