"""Shapes by empirical Bayes: fit the curves freely, then take the nearest that have the shapes."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, override

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.term_priors import TermPrior
from bgam.engines.cones import Cone, impose
from bgam.engines.empirical.fitting import fit_empirical
from bgam.engines.shapes import bent_priors
from bgam.errors import BgamError
from bgam.posterior import NormalPosterior
from bgam.specification import Specification

# A projection averages noise away, but not the bias at a corner, which its band would then miss.
# So the draws first lose the estimated bias, and gain so many times the SD that the bias has.
DOUBT = 2.0
UNSEEN = 1e-6
# It also keeps any noise that has the shape, as at the ends of a flat stretch. So half of the draws
# must pass a threshold, which is half-normal with this scale.
CAUTION = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectedPosterior(NormalPosterior):
    """A normal approximation about `free_mean`, whose estimate and draws are projected.

    Before that the draws are loosened: they gain `shift`, and `loosening` times standard normals.
    """

    free_mean: Floats
    shift: Floats
    loosening: Floats
    cones: tuple[Cone, ...]

    @cached_property
    @override
    def free(self) -> NormalPosterior:
        return NormalPosterior(**_fields(self, mean=self.free_mean))

    @cached_property
    def _further_normals(self) -> Floats:
        return self._normals(2**32 - 1, self.loosening.shape[1])

    def _loosened(self, index: Ints | slice) -> Floats:
        further = self.loosening[index] @ self._further_normals
        return self.free.coefficients(index) + self.shift[index] + further.T

    @cached_property
    def _projected(self) -> list[tuple[Floats, Floats]]:
        """For each cone, the draws of its signed coefficients, and how far they were moved."""
        pairs = ((cone, self._loosened(cone.signed)) for cone in self.cones)
        caution = CAUTION * self._normals(2**32 - 2, 1)[0].clip(0)
        return [(found := cone.nearest(own, caution), found - own) for cone, own in pairs]

    @override
    def moments(self, index: Ints | slice) -> tuple[Floats, Floats]:
        return self.free.moments(index)

    @override
    def coefficients(self, index: Ints | slice) -> Floats:
        draws, index = self._loosened(index), np.arange(len(self.mean))[index]
        for cone, (found, change) in zip(self.cones, self._projected, strict=True):
            own = np.isin(index, cone.following)
            draws[:, own] += change @ cone.regression[cone.following.searchsorted(index[own])].T
            own = np.isin(index, cone.signed)
            draws[:, own] = found[:, cone.signed.searchsorted(index[own])]
        return draws


def fit_projected(spec: Specification, **options: Any) -> NormalPosterior:
    """Fit as `fit_empirical` does, and then impose any shapes."""
    design, numbers = spec.design, list(bent_priors(spec))
    for number in numbers:
        if (key := design.terms[number].penalties[0].key) in spec.fixed:
            raise BgamError(
                f"{key} belongs to the prior of a shape, which only NUTS uses. Use fit('nuts'), "
                "or take it out of fixed=."
            )
    free = fit_empirical(spec.without_shapes(), **options)
    if not numbers:
        return free
    mean, cones, problems = impose(spec, free.mean, free.covariance, free.conditional)
    note = (
        "Each curve with a shape was fitted freely, and its estimate and draws were moved to the "
        "nearest that have the shape. The tau, edf, tests and criteria are the free fit's."
    )
    changed = _fields(free, mean=mean, notes=(*free.notes, note), problems=free.problems + problems)
    shift, spread = _bias(spec, free, numbers)
    return ProjectedPosterior(
        **changed, free_mean=free.mean, shift=shift, loosening=DOUBT * spread, cones=cones
    )


def _bias(spec: Specification, free: NormalPosterior, numbers: list[int]) -> tuple[Floats, Floats]:
    """Return how far some terms' penalties have pulled the estimate, and a root of its variance."""
    factor, loadings, means = free.conditional.factor, [], []
    for number in numbers:
        where, prior = spec.design.slices[number], TermPrior(spec.design.terms[number])
        root = prior.precision_root(free.point, np.inf)
        loadings.append(factor[where].T @ root)
        means.append(free.mean[where] @ root)
    left, sizes, right = np.linalg.svd(np.hstack(loadings), full_matrices=False)
    # What no row sees, as between few doses, has the whole of its prior's variance already.
    spread = factor @ (left * np.where(sizes < 1 - UNSEEN, sizes, 0.0))
    return spread @ (right @ np.concatenate(means)), spread


def _fields(posterior: NormalPosterior, **changes: Any) -> dict[str, Any]:
    return {f.name: getattr(posterior, f.name) for f in fields(NormalPosterior)} | changes
