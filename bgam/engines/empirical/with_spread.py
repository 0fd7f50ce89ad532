"""Give sigma's coefficients their place, after a fit that had them as hyperparameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from bgam.arrays import Floats
from bgam.covariance import Covariance
from bgam.engines.empirical.criteria import deviances, information_criteria
from bgam.engines.empirical.uncertainty import covariance_root, unit_rows
from bgam.engines.spread import Settled
from bgam.errors import BgamError, Problem, listing
from bgam.posterior import NormalPosterior
from bgam.priors import Parameter
from bgam.specification import Specification

# With a larger standard error of its log, some row's sigma is as good as unknown.
UNKNOWN = 5.0

type Interval = Callable[[Parameter, float, Floats], tuple[float, float, float]]


def check_spread(spec: Specification, method: str) -> None:
    """Refuse the formulas for sigma that only NUTS can fit beside correlated errors."""
    terms = spec.design.terms
    shared = {p.key for term in terms if term.predictor == "mu" for p in term.penalties}
    for term in (term for term in terms if term.predictor != "mu"):
        if term.grouping is not None or shared & {p.key for p in term.penalties}:
            what = "a random effect" if term.grouping else "an id= shared with the mean"
            raise BgamError(
                f"Beside correlated errors, {method.upper()} cannot fit {what} in the formula "
                f"for sigma, as in {term.label}. Use fit('nuts'), or remove it."
            )


def with_spread(found: Settled, reduced: NormalPosterior, interval: Interval) -> NormalPosterior:
    """Return the whole model's fit, given the `reduced` model's."""
    spread, state, keys = found.spread, found.state, found.criterion.model.keys
    spec, own = spread.spec, spread.penalised
    to_beta = spread.transform @ spread.mapping
    mean = spread.coordinates.centre.copy()
    mean[: len(reduced.mean)] = reduced.mean
    mean[spread.index] += to_beta @ spread.values(state.hyper)

    joint = covariance_root(state.hessian)
    axes, upper = np.linalg.qr(joint[found.places].T)
    given = upper.T
    smoothness = covariance_root(found.curvature) if spread.smoothness else np.empty((0, 0))
    wider = given
    if reduced.smoothing_uncertainty and spread.smoothness:
        # The other coordinates follow the penalised ones by their regression on them.
        shifts = found.slopes(found.solve, found.logs).T @ covariance_root(found.curvature, 0.1)
        wider = np.hstack([given, given @ np.linalg.lstsq(given[own], shifts)[0]])

    def joined(covariance: Covariance, root: Floats) -> Covariance:
        # The last columns go with the reduced fit's loadings, so sigma's come first.
        factor = linalg.block_diag(to_beta @ root, covariance.factor)
        return replace(covariance, factor=np.roll(factor, -len(to_beta), axis=0))

    kept = [key for key in keys if key not in spread.keys]
    point = {key: reduced.point[key] for key in (*kept, *spec.fixed)}
    intervals = {key: reduced.intervals[key] for key in kept}
    for parameter, z, row in zip(spread.smoothness, found.logs, smoothness, strict=True):
        point[parameter.key] = value = float(parameter.constrain(z))
        intervals[parameter.key] = interval(parameter, value, row)
    rows = unit_rows(linalg.block_diag(joint[[keys.index(key) for key in kept]], smoothness))

    edf, reference_df = _degrees_of_freedom(found)
    criteria = dict(reduced.criteria, scale=1.0)
    if spread.pinned:
        criteria["loglik"] = state.mode.loglik
    if spread.smoothness:
        criteria["score"] += found.volume(found.logs)
    df = criteria["df"] - len(spread.keys) + float(edf.sum())
    criteria |= information_criteria(spec, criteria["loglik"], df)
    etas = {name: spec.design.linear_predictor(name, mean) for name in spec.design.predictors}
    criteria |= deviances(spec, etas["mu"], spec.family_values(point, etas))
    small = reduced.small_sample
    assert small is not None
    return replace(
        reduced,
        mean=mean,
        covariance=joined(reduced.covariance, wider),
        conditional=joined(reduced.conditional, given),
        point=point,
        intervals=intervals,
        correlations=rows @ rows.T,
        ties=rows[:, : len(axes)] @ axes,
        drawn_keys=(),
        small_sample=replace(
            small, axes=np.pad(small.axes, [(wider.shape[1], 0), (0, 0)]), powers={}
        ),
        edf=np.append(reduced.edf, edf),
        reference_df=np.append(reduced.reference_df, reference_df),
        criteria=criteria,
        problems=_unknown(found, given) or reduced.problems,
    )


def _degrees_of_freedom(found: Settled) -> Floats:
    """Return the traces of ``F`` and of ``2F - F^2`` for each term of sigma."""
    terms = [term for term in found.spread.spec.design.terms if term.predictor != "mu"]
    traces = np.array([[term.size for term in terms]] * 2, float)
    for block in found.spread.blocks:
        own, whole = (
            found.solve(found.logs, found.penalty(found.logs, some)) for some in ([block], None)
        )
        traces[:, terms.index(block.term)] -= np.trace(own), np.trace(own @ whole)
    return np.maximum(traces, 0.0)


def _unknown(found: Settled, root: Floats) -> tuple[Problem, ...]:
    """Describe rows whose sigma the data leave open, or take to zero."""
    spread, design = found.spread, found.spread.spec.design
    errors = np.linalg.norm(root[0] + spread.columns @ root[1:], axis=1)
    logs = spread.columns @ spread.values(found.state.hyper)[1:]
    lost = (errors > UNKNOWN) | (logs < np.median(logs) - np.log(1e5))
    if not lost.any():
        return ()
    columns = dict.fromkeys(c for t in design.terms if t.predictor != "mu" for c in t.columns)
    values = design.data.loc[lost, list(columns)].drop_duplicates()
    places = (", ".join(f"{c}={v}" for c, v in row.items()) for _, row in values.iterrows())
    message = (
        f"The data cannot settle sigma at {listing(places, 3)}: the mean fits those rows exactly, "
        "as it does a lone row or a baseline that is always zero, so the intervals may be wrong. "
        "Drop those rows, or simplify the formula for sigma; 'sigma ~ 1' gives one for all."
    )
    return (Problem(message),)
