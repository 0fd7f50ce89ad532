"""The coefficients to which a model's shapes give a sign."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.bases.product import spans
from bgam.design.term_priors import prior_of
from bgam.design.term_priors.bent import BentPrior
from bgam.posterior import Posterior
from bgam.specification import Specification

STEP = 1e-6


def bent_priors(spec: Specification) -> dict[int, BentPrior]:
    """Return the priors that bend, by their terms' numbers."""
    priors = enumerate(map(prior_of, spec.design.terms))
    return {number: prior for number, prior in priors if isinstance(prior, BentPrior)}


class Signed:
    """Maps between those coefficients and the normal variables that they are made from.

    Attributes
    ----------
    index, owners
        Their positions among all the coefficients, and their terms' numbers.
    steps
        Which of the variables are a walk's steps.
    """

    def __init__(self, spec: Specification) -> None:
        priors, slices = bent_priors(spec), spec.design.slices
        counts = [prior.signed for prior in priors.values()]
        places = [slices[n].start + j for n, prior in priors.items() for j in range(prior.signed)]
        self.index: Ints = np.array(places, np.int64)
        self.owners: Ints = np.repeat(list(priors), counts)
        self.steps = np.array([step for prior in priors.values() for step in prior.steps], bool)
        self._terms = [
            (prior, span, spec.scale_of(prior.term.predictor))
            for prior, span in zip(priors.values(), spans(counts), strict=True)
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

    def starts(self, normal: Floats) -> Iterator[tuple[str, Floats]]:
        """Yield each hyperparameter's key and rough values, for draws of the variables."""
        for prior, span, _ in self._terms:
            yield from prior.start(normal[:, span]).items()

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
    for number, prior in bent_priors(spec).items():
        beta, scale = (
            sampled.beta[:, spec.design.slices[number]],
            spec.scale_of(prior.term.predictor),
        )
        for key, square in prior.free_variances(beta, scale).items():
            squares.setdefault(key, []).append(square)
    taus = {key: np.sqrt(np.mean(own, axis=0)) for key, own in squares.items()}
    return spec.without_shapes(), replace(sampled, hyper={**sampled.hyper, **taus})
