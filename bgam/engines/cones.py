"""The curves nearest to a free fit that have a model's shapes, and whether the data allow them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.sparse.csgraph import connected_components

from bgam.arrays import Floats, Ints
from bgam.covariance import Covariance
from bgam.design.design import Design
from bgam.engines.shapes import Signed
from bgam.errors import Problem
from bgam.specification import Specification

# A shape that moves the free fit by so many standard errors, at some row, is not the data's.
CONTRADICTED = 4.0
# This share of the usual weight keeps a coefficient in place where no row sees it.
RIDGE = 1e-8
# A direction with less than this share of the largest SD is rounding error.
RANK = 1e-11
# A coefficient that is so many SDs above zero is not doubted, and one SD before that it is fully.
SURE = 2.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Cone:
    """The curves that have the shapes of some terms.

    Attributes
    ----------
    signed, root
        The coefficients that may not be negative. `root` times a change in them has the length
        of the change in the fitted values.
    following, regression
        The other coefficients, which make up for such a change, and by how much.
    """

    signed: Ints
    root: Floats
    following: Ints
    regression: Floats

    def nearest(self, free: Floats, caution: Floats | None = None) -> Floats:
        """Project draws of the signed coefficients.

        With `caution`, each is a lasso whose threshold, where the sign is in doubt, is so many of
        the draws' SDs.
        """
        targets, moved = free @ self.root.T, (free < 0).any(axis=1)
        if caution is not None:
            thresholds = (targets @ self.root).std(axis=0)
            thresholds *= np.clip(SURE - free.mean(axis=0) / free.std(axis=0), 0, 1)
            targets -= np.outer(caution, np.linalg.solve(self.root.T, thresholds))
            moved |= caution > 0
        found = free.copy()
        for draw in np.flatnonzero(moved):
            found[draw] = optimize.nnls(self.root, targets[draw], maxiter=50 * len(self.root))[0]
        return found


class Imposed(NamedTuple):
    """The coefficients nearest to a free fit's, their cones, and the shapes that the data deny."""

    mean: Floats
    cones: tuple[Cone, ...]
    problems: tuple[Problem, ...]


def impose(
    spec: Specification, free: Floats, covariance: Covariance, conditional: Covariance
) -> Imposed:
    """Project the `free` coefficients on to the model's shapes.

    The standard errors are `covariance`'s. `conditional` is the one given the smoothing parameters.
    """
    design, shapes = spec.design, Signed(spec)
    signed, owners = shapes.index, shapes.owners
    following, factor = np.delete(np.arange(design.size), signed), conditional.factor
    # All else keeps its distribution given the curves. Random effects and smooths of related
    # covariates must make up for a curve's move, or the fitted values would leave the data.
    sds = np.linalg.norm(factor[signed], axis=1)
    regression = factor[following] @ (np.linalg.pinv(factor[signed] / sds[:, None], RANK) / sds)
    nearest, cones, problems = free.copy(), [], []
    shares = spec.family.frequencies(spec.response).shares(len(spec.copies))
    for numbers in _overlapping(design, np.unique(owners)):
        own = np.isin(owners, numbers)
        moves = np.zeros((design.size, own.sum()))
        moves[signed[own]], moves[following] = np.eye(own.sum()), regression[:, own]
        # By their sum alone, curves of related covariates could be traded for each other freely.
        sets = [*numbers[:, None], numbers] if len(numbers) > 1 else [numbers]
        views = [_view(design, covariance, each, moves, shares) for each in sets]
        root = _root(views, shares)
        cone = Cone(signed=signed[own], root=root, following=following, regression=moves[following])
        nearest[cone.signed] = cone.nearest(free[None, cone.signed])[0]
        nearest[following] += cone.regression @ (change := (nearest - free)[cone.signed])
        cones.append(cone)
        problems += _contradiction(design, numbers, [view @ change for view in views])
    return Imposed(nearest, tuple(cones), tuple(problems))


def _contradiction(design: Design, numbers: Ints, moves: list[Floats]) -> list[Problem]:
    """Report a projection that went too far, given each term's move and then any of their sum."""
    moved = np.abs(moves).max(axis=1)
    if moved.max() > CONTRADICTED:
        label = design.terms[numbers[moved[: len(numbers)].argmax()]].label
        message = (
            f"The data clearly do not have the shape given to {label}, or they jump where "
            "a curve cannot. So its band is wrong. Plot the fit without shape=."
        )
        return [Problem(message, terms=(label,))]
    return []


def _root(views: list[Floats], shares: Floats) -> Floats:
    """Return a triangular root of the mean squares of some sets of rows, added up."""
    roots = np.vstack([np.linalg.qr(view * np.sqrt(shares)[:, None], mode="r") for view in views])
    ridge = np.sqrt(RIDGE * np.square(roots).sum(axis=0).mean()) * np.eye(roots.shape[1])
    return np.linalg.qr(np.vstack([roots, ridge]), mode="r")


def _overlapping(design: Design, numbers: Ints) -> list[Ints]:
    """Group the terms with shapes that add up on some row, and so must move together."""
    rows = np.array([np.any(design.training[n], axis=1) for n in numbers])
    predictors = np.array([design.terms[n].predictor for n in numbers])
    count, groups = connected_components((rows @ rows.T) & (predictors[:, None] == predictors))
    return [numbers[groups == group] for group in range(count)]


def _view(
    design: Design, covariance: Covariance, numbers: Ints, moves: Floats, shares: Floats
) -> Floats:
    """Return what `moves` do to the rows of some terms, beyond what unpenalised terms can absorb.

    Were that counted, a spike where few rows lie would be a cheap way to shift a centred curve.
    Each row is in its standard errors. In the posterior's own metric a projected curve would only
    touch its limit here and there, and a flat stretch would never be flat.
    """
    predictor = design.terms[numbers[0]].predictor
    others = [n for n, t in enumerate(design.terms) if t.predictor == predictor and not t.penalties]
    index = np.r_[*(design.slices[n] for n in (*numbers, *others))]
    columns = np.hstack([design.training[n] for n in (*numbers, *others)])
    variance = covariance.spread(columns, index)[0]
    columns /= np.sqrt(np.where(variance > 0, variance, np.inf))[:, None]
    view, levels = columns @ moves[index], columns[:, sum(design.terms[n].size for n in numbers) :]
    levels, weights = levels / np.linalg.norm(levels, axis=0), np.sqrt(shares)[:, None]
    return view - levels @ np.linalg.lstsq(levels * weights, view * weights)[0]
