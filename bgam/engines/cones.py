"""The curves nearest to a free fit that have a model's shapes, and whether the data allow them."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bgam.arrays import Floats, Ints
from bgam.covariance import Covariance
from bgam.errors import Problem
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

    def nearest(self, free: Floats, caution: Floats | None = None) -> Floats:
        """Project draws of the signed coefficients.

        With `caution`, each is a lasso whose threshold is so many of the draws' SDs.
        """
        targets, moved = free @ self.root.T, (free < 0).any(axis=1)
        if caution is not None:
            thresholds = (targets @ self.root).std(axis=0)
            targets -= np.outer(caution, np.linalg.solve(self.root.T, thresholds))
            moved |= caution > 0
        found = free.copy()
        for draw in np.flatnonzero(moved):
            found[draw] = optimize.nnls(self.root, targets[draw], maxiter=50 * len(self.root))[0]
        return found


def impose(
    spec: Specification, free: Floats, covariance: Covariance
) -> tuple[Floats, tuple[Cone, ...], tuple[Problem, ...]]:
    """Return the coefficients nearest to the `free` ones, the cones, and any that the data deny."""
    nearest, cones, problems = free.copy(), [], []
    for number, term in enumerate(spec.design.terms):
        if not term.signed:
            continue
        cone, columns = _cone(spec, covariance, number)
        own = free[cone.signed]
        nearest[cone.signed] = cone.nearest(own[None])[0]
        nearest[cone.following] += cone.regression @ (change := nearest[cone.signed] - own)
        cones.append(cone)
        if np.abs(columns @ change).max() > CONTRADICTED:
            message = (
                f"The data clearly do not have the shape given to {term.label}, or they jump where "
                "a curve cannot. So its band is wrong. Plot the fit without shape=."
            )
            problems.append(Problem(message, terms=(term.label,)))
    return nearest, tuple(cones), tuple(problems)


def _cone(spec: Specification, covariance: Covariance, number: int) -> tuple[Cone, Floats]:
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
    variance = covariance.spread(columns, index)[0]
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
