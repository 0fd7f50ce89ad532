"""The true answer to a question, row by row.

Where the truth is a set of coefficients, they are wrapped as a fit with no uncertainty, and the
question is put to that. Differences, derivatives and features then need no code of their own.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats
from bgam.comparison.comparable import Question
from bgam.design.data.frames import Frame
from bgam.errors import BgamError
from bgam.model import Fit
from bgam.posterior import SampledPosterior
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.linear_forms import Draws
from bgam.specification import Specification

ROUNDING = 1e-7
VANISHING = ("tau", "sigma", "zi", "latent_sd")
BY_FUNCTION = "Give truth= as a function of the question's rows."


def fixed_fit(spec: Specification, beta: Floats, hyper: Mapping[str, Any]) -> Fit:
    """Make a fit whose draws are the rows of `beta`, at one value of each hyperparameter."""
    values = {key: np.full(len(beta), value) for key, value in hyper.items()}
    latent = np.full((len(beta), len(spec.response.y)), np.nan) if spec.latent else None
    posterior = SampledPosterior(method="prior", chains=1, beta=beta, hyper=values, latent=latent)
    return Fit(spec, posterior)


def point_values(fit: Fit) -> tuple[Floats, dict[str, float]]:
    """Return a fit's coefficients and hyperparameters: the estimates, or the posterior means."""
    point = Draws(fit.posterior).point
    beta = point.coefficients(np.arange(fit.specification.design.size))[:, 0]
    return beta, {key: float(value[0]) for key, value in point.hyper.items()}


def from_values(values: Any, estimate: Estimate) -> Floats:
    """Read the user's true values for the rows of an estimate."""
    unit = estimate._meaning.unit
    if np.shape(values) not in ((), (len(estimate),)):
        raise BgamError(
            f"truth gave values of shape {np.shape(values)} for the question's {len(estimate)} "
            "rows. Return one number for each row."
        )
    values = unit.encode(values) if unit else np.asarray(values, dtype=float)
    return np.broadcast_to(values, len(estimate))


def from_pilot(pilot: Fit, fit: Fit, data: Any, question: Question, estimate: Estimate) -> Floats:
    """Put the question to the fit that made the data, over this replicate's covariates."""
    spec, frame = pilot.specification, Frame(data)
    rows = pd.DataFrame({name: frame.series(name) for name in spec.design.data})
    rows = rows[_kept(fit, data)]
    beta, hyper = point_values(pilot)
    # The replicate's response brings the weights by which the question averages over its rows.
    spec = replace(
        spec, design=replace(spec.design, data=rows), response=fit.specification.response
    )
    return _answer(spec, np.stack([beta, beta]), hyper, question, estimate)


def from_column(name: str, fit: Fit, data: Any, question: Question, estimate: Estimate) -> Floats:
    """Put the question to the coefficients that reproduce a column of true means."""
    spec, design = fit.specification, fit.specification.design
    if len(design.predictors) > 1 or spec.family.scores:
        raise BgamError(f"A column of means cannot settle this model's parameters. {BY_FUNCTION}")
    means = Frame(data).series(name)[_kept(fit, data)]
    with np.errstate(all="ignore"):
        eta = spec.family.link.link(means.to_numpy(float)) - design.offset(design.table)
    if not np.isfinite(eta).all():
        raise BgamError(f"Column {name!r} has missing or impossible means. Correct them.")
    shared = [i for i, term in enumerate(design.terms) if term.grouping is None]
    matrix = np.hstack([design.training[i] for i in shared])
    norms = np.linalg.norm(matrix, axis=0) + np.finfo(float).tiny
    # The second solution differs from the first in whatever the rows leave undetermined.
    other = np.random.default_rng(0).standard_normal(len(norms)) * (np.linalg.norm(eta) or 1.0)
    targets = np.stack([eta, eta - matrix / norms @ other], axis=1)
    solutions = np.linalg.lstsq(matrix / norms, targets, rcond=1e-10)[0].T
    solutions = (solutions + np.outer([0, 1], other)) / norms
    if (gap := np.abs(matrix @ solutions[0] - eta).max()) > ROUNDING * np.abs(eta).max():
        raise BgamError(
            f"The model's terms cannot reproduce the means in {name!r}: they miss by up to "
            f"{gap:.2g} on the link scale. {BY_FUNCTION}"
        )
    beta = np.zeros((2, design.size))
    beta[:, np.r_[*(design.slices[i] for i in shared)]] = solutions
    # With no spread and no extra zeros, every kind of mean is the inverse link of the predictor.
    hyper = {p.key: p.start for p in spec.parameters} | dict(spec.fixed)
    hyper |= {key: 1e-9 * x for key, x in hyper.items() if key.partition("[")[0] in VANISHING}
    return _answer(spec, beta, hyper, question, estimate)


def _kept(fit: Fit, data: Any) -> Bools | slice:
    """Find the rows of a replicate that its fit used."""
    design, frame = fit.specification.design, Frame(data)
    if len(design.data) == len(frame.index) and design.data.index.equals(frame.index):
        return slice(None)
    kept = frame.index.isin(design.data.index) & ~design.encode(data, design.columns).missing
    if not frame.index[kept].equals(design.data.index):
        raise BgamError(f"The model has other rows than the data that were made. {BY_FUNCTION}")
    return kept


def _answer(
    spec: Specification,
    beta: Floats,
    hyper: Mapping[str, float],
    question: Question,
    estimate: Estimate,
) -> Floats:
    """Ask two sets of coefficients; a row on which they disagree has no known truth."""
    # Each replicate has subjects of its own, whose effects neither kind of truth knows.
    for term, where in zip(spec.design.terms, spec.design.slices, strict=True):
        if term.grouping is not None:
            beta[:, where] = np.nan
    answer = question(fixed_fit(spec, beta, hyper))
    ours, theirs = answer._layout.grid, estimate._layout.grid
    if not (ours.equals(theirs) or np.array_equal(ours.to_numpy(), theirs.to_numpy())):
        raise BgamError(
            "The question has different rows for the fit that makes the data and for the "
            "replicate. Fix them with at=, or give truth= as a function of the rows."
        )
    first, second = answer._quantity.collect(np.arange(len(answer)), answer._draws).T
    spread = estimate._summary(0.95, "pointwise")[1]
    scale = np.fmax.reduce(np.abs(np.append(first, spread[np.isfinite(spread)])), initial=0.0)
    values = np.where(np.abs(first - second) <= ROUNDING * scale, first, np.nan)
    unit = answer._meaning.unit
    return from_values(unit.decode(values) if unit else values, estimate)
