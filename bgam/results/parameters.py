"""One coefficient or hyperparameter, as an estimate of one row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.design.data.column import Column
from bgam.errors import BgamError, unknown
from bgam.latent.coordinates import Coordinates
from bgam.posterior import NormalPosterior, Posterior
from bgam.priors import Parameter, Report
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.layout import Layout
from bgam.results.estimates.linear_forms import Along, Draws, Linear
from bgam.results.estimates.meaning import Meaning
from bgam.results.estimates.operations.elementwise import Given, applied
from bgam.results.estimates.quantity import CHUNK, Quantity, chunks
from bgam.specification import Specification

LIMIT = special.ndtri(0.975)  # The normal score of the limits that empirical Bayes keeps.
MOST_SKEW = 0.7  # The SD of the logarithm, in the most skewed distribution that is drawn from.


@dataclass(frozen=True, eq=False)
class Combination(Quantity):
    """One weighted sum of coefficients."""

    index: Ints
    weights: Floats

    @property
    def is_linear(self) -> bool:
        """True."""
        return True

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Return the weights."""
        return Linear(np.tile(self.weights, (len(rows), 1)), self.index, None, np.zeros(len(rows)))

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Apply them."""
        return self.linear(rows).apply(draws)


def of_draws(
    spec: Specification,
    posterior: Posterior,
    name: str,
    draws: Floats,
    grid: pd.DataFrame | None = None,
) -> Estimate:
    """Make an estimate of one number, or of each row of a `grid` of labels, from its draws.

    It combines with the estimates of any posterior that has the same `Posterior.token`.
    """
    quantity = Given(np.reshape(draws, (-1, posterior.size)))
    if grid is None or grid.columns.empty:
        return _one_row(spec, posterior, quantity, name)
    columns = {dim: Column(dim, "factor", tuple(grid[dim].unique())) for dim in grid}
    layout = Layout(grid=grid, columns=columns, numeric=(), x=(grid.columns[0],))
    layout = replace(layout, by=tuple(grid.columns[1:]))
    return Estimate(spec, Draws(posterior), quantity, layout, Meaning(label=name))


def parameter(spec: Specification, posterior: Posterior, name: str) -> Estimate:
    """Find a row of the table of coefficients or of hyperparameters."""
    design, names = spec.design, list(spec.design.coefficient_names)
    if isinstance(name, str) and name in names:
        place = names.index(name)
        term = next(
            t for t, own in zip(design.terms, design.slices, strict=True) if place < own.stop
        )
        neutral = None if term.kind == "intercept" else 0.0
        return _one_row(spec, posterior, Combination(np.array([place]), np.ones(1)), name, neutral)
    if places := _pooled_copies(spec, posterior, name):
        return _one_row(
            spec, posterior, Combination(np.array(places), np.ones(len(places))), name, 0.0
        )
    by_visit = {f"sigma[{visit}]": own for visit, own in log_sds_by_visit(spec).items()}
    if isinstance(name, str) and name in by_visit:
        return _one_row(spec, posterior, applied(np.exp, [by_visit[name]]), name)
    points = _reported(spec, posterior.typical(), 1)
    if not isinstance(name, str) or name not in points:
        parametric = [
            name
            for t in design.terms
            if t.kind != "smooth" and t.grouping is None
            for name in t.names
        ]
        raise unknown("parameter", name, [*parametric, *by_visit, *points], loose=True)
    if (normal := posterior.normal) is None:
        draws, point = _reported(spec, posterior.hyper, posterior.size)[name], None
    else:
        draws, point = (
            _reported(spec, _intervals_as_draws(spec, normal), normal.size)[name],
            points[name],
        )
        if np.isnan(draws).any():
            raise BgamError(
                f"This {normal.method!r} fit has no interval for {name}, only the estimate in "
                "fit.hyperparameters. Use model.fit('reml') or model.fit()."
            )
    heavy = name.startswith("lambda[")
    return _one_row(spec, posterior, Given(draws[None], point), name, heavy=heavy)


def _pooled_copies(spec: Specification, posterior: Posterior, name: str) -> list[int]:
    """Find a coefficient whose column differs between pooled fits. A draw is 0 in all but one."""
    terms = zip(spec.design.terms, spec.design.slices, strict=True) if posterior.is_pooled else ()
    return [
        where.start + place
        for term, where in terms
        for place, own in enumerate(term.names)
        if term.kind == "parametric" and own.rpartition(" in fit ")[0] == name
    ]


def log_sds_by_visit(spec: Specification) -> dict[str, Combination]:
    """Return the log of the errors' SD at each visit, where the structure gives each its own."""
    if spec.visit is None:
        return {}
    design = spec.design
    labels = design.table.labels[spec.visit]
    codes, first = np.unique(labels.codes, return_index=True)
    own = [j for j, term in enumerate(design.terms) if term.predictor == "sigma"]
    matrix = np.hstack([design.training[j][first] for j in own])
    index = np.arange(design.slices[own[0]].start, design.size)
    return {labels.names[c]: Combination(index, row) for c, row in zip(codes, matrix, strict=True)}


def log_priors(coordinates: Coordinates, beta: Floats) -> Floats:
    """Return `Coordinates.log_prior` of all draws, without a copy of them all."""
    parts = chunks(np.arange(len(beta)), 2 * CHUNK // beta.shape[1])
    return np.vstack([coordinates.log_prior(beta[part]) for part in parts])


def flat(report: Report, size: int) -> dict[str, Floats]:
    """Return `size` values of each reported number, under ``name`` or ``name[label]``."""
    found = {}
    for name, (labels, values) in report.items():
        if labels is None:
            found[name] = values
        else:
            found |= {f"{name}[{label}]": values[..., j] for j, label in enumerate(labels)}
    return {name: np.broadcast_to(values, size) for name, values in found.items()}


def _reported(spec: Specification, hyper: Mapping, size: int) -> dict[str, Floats]:
    with np.errstate(all="ignore"):
        found = flat(spec.report(hyper), size)
        return found | {f"lambda[{own}]": found[f"tau[{own}]"] ** -2.0 for own in spec.taus(hyper)}


def _one_row(
    spec: Specification,
    posterior: Posterior,
    quantity: Quantity,
    name: str,
    neutral: float | None = None,
    heavy: bool = False,
) -> Estimate:
    layout = Layout(grid=pd.DataFrame(index=pd.RangeIndex(1)), columns={}, numeric=())
    meaning = Meaning(label=name, neutral=neutral, heavy=heavy)
    return Estimate(spec, Draws(posterior), quantity, layout, meaning)


def _intervals_as_draws(spec: Specification, posterior: NormalPosterior) -> dict[str, Floats]:
    """Draw hyperparameters that have the intervals of their table; NaN where it has none.

    Those that vary with the coefficients keep their order from draw to draw, and so their tie to
    them. The rest follow by the correlations of the estimates.
    """
    keys, size = list(posterior.intervals), posterior.size
    even = special.ndtri((np.arange(size) + 0.5) / size)
    draws = dict(posterior.hyper)
    for own in (p for p in spec.parameters if not np.ptp(draws[p.key])):
        draws[own.key] = np.full(size, np.nan)
    if not keys:
        return draws
    scores, correlations = posterior.errors(size).T, posterior.correlations
    tied = np.array([np.ptp(posterior.hyper[key]) > 0 for key in keys])
    ranked = np.array([even[posterior.hyper[key].argsort().argsort()] for key in keys])
    slopes = correlations[:, tied] @ np.linalg.pinv(correlations[np.ix_(tied, tied)], 0.01)
    scores = np.where(tied[:, None], ranked, scores + slopes @ (ranked - scores)[tied])
    for own in (p for p in spec.parameters if p.key in keys):
        z = even[scores[keys.index(own.key)].argsort().argsort()]
        draws[own.key] = _through(
            own, z, posterior.point[own.key], *posterior.intervals[own.key][1:]
        )
    return draws


def _through(own: Parameter, z: Floats, estimate: float, lower: float, upper: float) -> Floats:
    """Carry normal scores through an estimate and its limits, as a shifted log-normal would."""
    with np.errstate(all="ignore"):
        skew = np.log(np.float64(upper - estimate) / (estimate - lower)) / LIMIT
        skew = np.clip(np.nan_to_num(skew), -MOST_SKEW, MOST_SKEW)
        end, reach = np.where(z < 0, -LIMIT, LIMIT), np.where(z < 0, lower, upper) - estimate
        values = estimate + reach * z * special.exprel(skew * z) / (
            end * special.exprel(skew * end)
        )
    # Beyond the limits, the rest of the range is approached but not reached.
    for limit, bound in ((lower, own.lower), (upper, own.upper)):
        if np.isfinite(bound) and limit != bound:
            beyond = (values - limit) / (bound - limit)
            values = np.where(
                beyond > 0, limit + (bound - limit) * beyond / (1 + np.abs(beyond)), values
            )
    return np.clip(values, own.lower, own.upper)
