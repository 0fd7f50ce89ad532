"""Shapes by empirical Bayes: fit the curves freely, then take the nearest that have the shapes."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import optimize

from bgam.arrays import Floats, Ints
from bgam.engines.empirical.fitting import fit_empirical
from bgam.errors import BgamError, Problem
from bgam.posterior import NormalPosterior
from bgam.specification import Specification

# A shape that moves the free fit by so many standard errors, at some row, is not the data's.
CONTRADICTED = 4.0
# This share of the usual weight keeps a coefficient in place where no row sees it.
RIDGE = 1e-8


@dataclass(frozen=True, eq=False, kw_only=True)
class Cone:
    """The curves that have one term's shape.

    Attributes
    ----------
    signed, root
        The coefficients that may not be negative. `root` times a change in them has the length
        of the change in the fitted values.
    following, regression
        The unpenalised coefficients that make up for such a change, and by how much.
    """

    signed: Ints
    root: Floats
    following: Ints
    regression: Floats

    def nearest(self, free: Floats) -> Floats:
        """Project draws of the signed coefficients."""
        found = free.copy()
        for draw in np.flatnonzero((free < 0).any(axis=1)):
            target = self.root @ free[draw]
            found[draw] = optimize.nnls(self.root, target, maxiter=50 * len(target))[0]
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectedPosterior(NormalPosterior):
    """A normal approximation about `free_mean`, whose estimate and draws are projected."""

    free_mean: Floats
    cones: tuple[Cone, ...]

    @cached_property
    @override
    def free(self) -> NormalPosterior:
        return NormalPosterior(**_fields(self, mean=self.free_mean))

    @cached_property
    def _projected(self) -> list[tuple[Floats, Floats]]:
        """For each cone, the draws of its signed coefficients, and how far they were moved."""
        pairs = ((cone, self.free.coefficients(cone.signed)) for cone in self.cones)
        return [(found := cone.nearest(own), found - own) for cone, own in pairs]

    @override
    def moments(self, index: Ints | slice) -> tuple[Floats, Floats]:
        return self.free.moments(index)

    @override
    def coefficients(self, index: Ints | slice) -> Floats:
        draws, index = self.free.coefficients(index), np.arange(len(self.mean))[index]
        for number, cone in enumerate(self.cones):
            for column, j in np.argwhere(index[:, None] == cone.following):
                draws[:, column] += self._projected[number][1] @ cone.regression[j]
            for column, j in np.argwhere(index[:, None] == cone.signed):
                draws[:, column] = self._projected[number][0][:, j]
        return draws


def fit_projected(spec: Specification, **options: Any) -> NormalPosterior:
    """Fit as `fit_empirical` does, and then impose any shapes."""
    design = spec.design
    numbers = [number for number, term in enumerate(design.terms) if term.signed]
    for number in numbers:
        if (key := design.terms[number].penalties[0].key) in spec.fixed:
            raise BgamError(
                f"{key} belongs to the prior of a shape, which only NUTS uses. Use fit('nuts'), "
                "or take it out of fixed=."
            )
    free = fit_empirical(spec.without_shapes(), **options)
    if not numbers:
        return free
    mean, cones, problems = free.mean.copy(), [], free.problems
    for number in numbers:
        cone, columns = _cone(spec, free, number)
        own = free.mean[cone.signed]
        mean[cone.signed] = cone.nearest(own[None])[0]
        mean[cone.following] += cone.regression @ (change := mean[cone.signed] - own)
        cones.append(cone)
        if np.abs(columns @ change).max() > CONTRADICTED:
            label = design.terms[number].label
            message = (
                f"The data clearly do not have the shape given to {label}, so its curve and its "
                "band are wrong. Plot the fit without shape=."
            )
            problems += (Problem(message, terms=(label,)),)
    note = (
        "Each curve with a shape was fitted freely, and its estimate and draws were moved to the "
        "nearest that have the shape. The tau, edf, tests and criteria are the free fit's."
    )
    changed = _fields(free, mean=mean, notes=(*free.notes, note), problems=problems)
    return ProjectedPosterior(**changed, free_mean=free.mean, cones=tuple(cones))


def _cone(spec: Specification, free: NormalPosterior, number: int) -> tuple[Cone, Floats]:
    """Return a term's cone, and its columns less their following, in each row's standard errors.

    The distance is between fitted values. In the posterior's own metric a projected curve would
    only touch its limit here and there, and a flat stretch would never be flat.
    """
    design, positions = spec.design, np.arange(spec.design.size)
    term = design.terms[number]
    others = [
        n for n, t in enumerate(design.terms) if t.predictor == term.predictor and not t.penalties
    ]
    index = np.concatenate([positions[design.slices[n]] for n in (number, *others)])
    columns = np.hstack([design.training[n] for n in (number, *others)])
    variance = free.covariance.spread(columns, index)[0]
    columns /= np.sqrt(np.where(variance > 0, variance, np.inf))[:, None]
    shares = spec.family.frequencies(spec.response).shares(len(columns))
    own, rest = np.hsplit(columns * np.sqrt(shares)[:, None], [term.signed])
    units = np.linalg.norm(rest, axis=0) + np.finfo(float).tiny
    regression = -np.linalg.lstsq(rest / units, own)[0] / units[:, None]
    ridge = np.sqrt(RIDGE * np.square(own).sum(axis=0).mean()) * np.eye(term.signed)
    root = np.linalg.qr(np.vstack([own + rest @ regression, ridge]), mode="r")
    signed, following = np.split(index, [term.signed])
    cone = Cone(signed=signed, root=root, following=following, regression=regression)
    return cone, columns[:, : term.signed] + columns[:, term.signed :] @ regression


def _fields(posterior: NormalPosterior, **changes: Any) -> dict[str, Any]:
    return {f.name: getattr(posterior, f.name) for f in fields(NormalPosterior)} | changes
