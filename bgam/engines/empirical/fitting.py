"""Empirical Bayes: estimate the hyperparameters, then take the coefficients to be normal."""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.engines.empirical.extras import NORMAL_LIMIT, extras_of
from bgam.engines.empirical.prediction_error import criterion_for
from bgam.engines.empirical.satterthwaite import small_sample
from bgam.engines.empirical.uncertainty import (
    covariance_root,
    in_user_units,
    jointly_drawn,
    unsettled,
    widen,
)
from bgam.errors import BgamError, Problem, listing
from bgam.latent.criterion import Criterion
from bgam.latent.likelihood import NormalLikelihood
from bgam.latent.search import minimise
from bgam.latent.separation import separation
from bgam.latent.state import Differentiated, State
from bgam.posterior import NormalPosterior
from bgam.priors import Parameter
from bgam.specification import Specification
from bgam.threads import one_blas_thread

THREADED_WIDTH = 1000


class Optimum(NamedTuple):
    """Where the search of a criterion ended. A `Model` sizes its bases by REML's."""

    criterion: Criterion
    state: Differentiated
    converged: bool


def optimum(spec: Specification, method: str) -> Optimum:
    """Estimate the hyperparameters, without the user's priors."""
    criterion = criterion_for(spec.without_priors(), method)
    n, unpenalised = spec.copies.sum(), len(criterion.model.components.unpenalised)
    if spec.family.dispersion and n <= unpenalised:
        raise BgamError(
            f"{n:g} rows leave nothing to estimate the scale from, beside "
            f"{unpenalised} unpenalised coefficients. Remove terms or add data."
        )
    return Optimum(criterion, *minimise(criterion))


def fit_empirical(
    spec: Specification,
    method: str,
    smoothing_uncertainty: bool | None = None,
    seed: int | None = None,
    pilot: Optimum | None = None,
) -> NormalPosterior:
    """Fit by REML, ML or GCV, by default with smoothing uncertainty but for GCV and mgcv's fits.

    `pilot` is an optimum of this very model, which spares the search if it is by this method.
    """
    usual = method != "gcv" and not spec.like_mgcv
    widened = usual if smoothing_uncertainty is None else smoothing_uncertainty
    dense = sum(term.size for term in spec.design.terms if term.grouping is None)
    # NumPy's and SciPy's threads get in each other's way, but for very wide matrices.
    with one_blas_thread() if dense < THREADED_WIDTH else nullcontext():
        check_method(spec, method, widened)
        found = pilot if pilot and pilot.criterion.method == method else optimum(spec, method)
        return _fit(spec, found, widened, seed or 0)


def _fit(
    spec: Specification, found: Optimum, smoothing_uncertainty: bool, seed: int
) -> NormalPosterior:
    criterion, state, converged = found
    model, method, notes = criterion.model, criterion.method, []
    if spec.custom_priors:
        notes.append(f"{method.upper()} does not use the priors given; NUTS does.")
    spec, layout, components = criterion.spec, model.layout, model.components
    problems = (
        separation(model, state)
        or _exact_fit(spec, state.hyper)
        or _singular_errors(spec, state.hyper)
    )
    if not converged and not problems:
        message = (
            f"{method.upper()} stopped before its criterion had settled, so the smoothness and "
            "the intervals may be off. Simplify the model, or fit it by NUTS."
        )
        problems = (Problem(message),)

    system, factor = model.expected(state)
    edf, reference_df = components.degrees_of_freedom(factor, state.weights)
    notes += _rough_laplace(spec, state, edf)
    mean = model.to_beta(state.mode.delta)
    etas = {name: spec.design.linear_predictor(name, mean) for name in spec.design.predictors}
    point, inflation = _final_dispersion(criterion, state, etas, float(edf.sum()))
    scale = np.sqrt(inflation)
    shared = factor.root * scale
    covariance = conditional = in_user_units(layout, shared, factor.local_roots * scale)

    intervals: dict[str, tuple[float, float, float]] = {}
    df, loadings, directions = edf.sum(), {}, np.empty((0, 0))
    extras, drawn_keys = None, []
    if method != "gcv":
        widened = widen(model, state, system, factor, inflation)
        if widened.confounded and not problems:
            problems = (_confounding(spec, widened.confounded),)
        varied = smoothing_uncertainty and not spec.like_mgcv
        if varied and set(widened.confounded).isdisjoint(spec.family_keys):
            extras = extras_of(criterion, state, sound=not problems)
            weak = np.compress(jointly_drawn(spec) & unsettled(state.hessian), model.keys).tolist()
            if extras is None and weak and not problems:
                problems = (_confounding(spec, tuple(weak)),)
        df = min(df + widened.extra_df, reference_df.sum())
        root = covariance_root(state.hessian)
        intervals = _intervals(spec, root, point, extras.limits if extras else {})
        directions = _unit_rows(root)
        if extras is not None:
            given = np.hstack([shared, extras.given_smoothness(spec)])
            conditional = in_user_units(layout, given, factor.local_roots * scale)
            drawn_keys = [extra.parameter.key for extra in extras.drawn]
            if extras.shifts.size:
                widened = widen(model, extras.state, system, factor, inflation)
                root = covariance_root(extras.state.hessian)
                parts = widened.root[:, : -len(root)], extras.shifts, widened.root[:, -len(root) :]
                widened = replace(widened, root=np.hstack(parts))
        if varied:
            drawn_keys += [key for key in spec.family_keys if key == spec.family.dispersion]
        if smoothing_uncertainty:
            shared = widened.root
            covariance = in_user_units(layout, shared, widened.local_roots)
            for parameter, row in zip(spec.parameters, _unit_rows(root), strict=True):
                if parameter.name == "tau":
                    # Where the data say nothing of an SD, as under separation, its own SD is
                    # unbounded. Its draws then spread no further than its default prior's scale.
                    most = max(point[parameter.key], parameter.prior.parameters["sigma"])
                    loadings[parameter.key] = min(intervals[parameter.key][0], most) * row
    criteria = _criteria(criterion, state, etas, point, float(df))
    return NormalPosterior(
        method=method,
        mean=mean,
        covariance=covariance,
        conditional=conditional,
        point=point,
        intervals=intervals,
        correlations=directions @ directions.T,
        loadings=loadings,
        extras=extras.drawn if extras else (),
        drawn_keys=tuple(dict.fromkeys(drawn_keys)),
        small_sample=small_sample(criterion, state, shared / scale, edf.sum()),
        edf=edf,
        reference_df=reference_df,
        criteria=criteria,
        smoothing_uncertainty=smoothing_uncertainty,
        seed=seed,
        notes=tuple(notes),
        problems=problems,
    )


def _intervals(
    spec: Specification, root: Floats, point: dict[str, float], ends: dict[str, float]
) -> dict[str, tuple[float, float, float]]:
    """Return each hyperparameter's SD and interval, which stops at any profiled end."""
    intervals = {}
    for parameter, row in zip(spec.parameters, root, strict=True):
        key = parameter.key
        sd, lower, upper = _interval(parameter, point[key], row)
        if key in ends:
            lower, upper = (ends[key], upper) if ends[key] < point[key] else (lower, ends[key])
            sd = min(sd, (upper - lower) / (2 * NORMAL_LIMIT))
        intervals[key] = sd, lower, upper
    return intervals


def _unit_rows(root: Floats) -> Floats:
    return root / np.maximum(np.linalg.norm(root, axis=1, keepdims=True), 1e-300)


def _rough_laplace(spec: Specification, state: State, edf: Floats) -> list[str]:
    """Point out large random effects that few binary or small counts inform.

    Their likelihood is then far from normal, and the joint mode is biased towards zero.
    """
    if not spec.family.discrete:
        return []
    taus = spec.taus(state.hyper)
    labels = [
        term.label
        for term, own in zip(spec.design.terms, edf, strict=True)
        if term.grouping
        and own < 0.7 * term.size
        and max(taus[p.label] / p.unit for p in term.penalties) > spec.scale_of(term.predictor)
    ]
    if not labels:
        return []
    return [
        f"The effects in {listing(labels)} are large, and each rests on little data. Empirical "
        "Bayes then understates their SD and shrinks the other effects, as in mgcv. Report the "
        "fit by NUTS."
    ]


def _confounding(spec: Specification, keys: tuple[str, ...]) -> Problem:
    message = (
        f"The data cannot settle {listing(keys)}: other values fit as well "
        "and give other effects, and the intervals leave that out. Remove a term that "
        "another part of the model duplicates, or fit it by NUTS."
    )
    terms = (t.label for t in spec.design.terms if any(p.key in keys for p in t.penalties))
    return Problem(message, terms=tuple(terms))


def _exact_fit(spec: Specification, hyper: dict[str, float]) -> tuple[Problem, ...]:
    """Describe a fit whose noise has vanished, as far as the search can follow it."""
    for parameter in spec.parameters:
        if parameter.key in spec.family_keys and parameter.name in ("sigma", "shape", "phi"):
            ratio = hyper[parameter.key] / parameter.start
            if ratio < 1e-5 if parameter.name == "sigma" else ratio > 1e8:
                message = (
                    f"The model reproduces {spec.response.label!r} exactly, or most of it, so the "
                    "intervals have no width. Check that the response was not computed from the "
                    "covariates, and that the model is not too flexible for these rows."
                )
                return (Problem(message),)
    return ()


def _singular_errors(spec: Specification, hyper: dict[str, float]) -> tuple[Problem, ...]:
    """Describe a correlation that leaves some row no variance, given the rest of its series."""
    if spec.series is None:
        return ()
    _, variance = spec.series.conditional(hyper, np.zeros((len(spec.response.y), 1)))
    if variance.min() > 1e-6:
        return ()
    message = (
        f"The estimate of {spec.structure} is singular: it makes some errors exact functions of "
        "others, so the intervals may be far too narrow. Choose a simpler structure or one with a "
        "nugget, or fit it by NUTS."
    )
    return (Problem(message),)


def _interval(parameter: Parameter, value: float, row: Floats) -> tuple[float, float, float]:
    """Return an SD and a 95% Wald interval, from the unconstrained scale and a covariance root."""
    z, spread = parameter.unconstrain(value), np.linalg.norm(row)
    reach = min(NORMAL_LIMIT * spread, 25.0)
    lower, upper, near = (parameter.constrain(z + h) for h in (-reach, reach, 1e-6))
    sd = (near - parameter.constrain(z)) / 1e-6 * spread
    if parameter.name == "tau" and spread > 2:
        # The estimate is as good as zero. There the criterion grows as tau squared, not as the
        # square of its logarithm, and this is where it has risen by half of 1.96 squared.
        upper = value + NORMAL_LIMIT * np.sqrt(2) * sd
    elif spread > 2 and parameter.upper < np.inf:
        # At a bound the slope vanishes, and says nothing of the uncertainty.
        sd = (upper - lower) / (2 * NORMAL_LIMIT)
    return float(sd), float(lower), float(upper)


def check_method(spec: Specification, method: str, smoothing_uncertainty: bool) -> None:
    """Refuse a model that a method of empirical Bayes cannot fit."""
    if spec.latent:
        raise BgamError(
            f"{method.upper()} cannot fit serial correlation for the {spec.family.name} family, "
            "where it is a latent process. Use fit('nuts'), or bgam.gee."
        )
    if method != "gcv":
        return
    if smoothing_uncertainty:
        raise BgamError(
            "GCV gives no uncertainty for the smoothing parameters, so smoothing_uncertainty "
            "must be off. Use fit('reml') for it."
        )
    family = spec.family
    fixed = any(p.fixed is not None for term in spec.design.terms for p in term.penalties)
    obstacles = {
        "correlated errors": spec.series is not None,
        "a formula for another parameter": bool(spec.modelled),
        "a censored response": spec.response.status is not None,
        f"the {family.name} family": bool(set(spec.family_keys) - {family.dispersion}),
        f"more than {limits.GCV_COEFFICIENTS:,} coefficients": (
            spec.design.size > limits.GCV_COEFFICIENTS
        ),
        "a fixed tau while the scale is unknown": fixed and family.dispersion is not None,
    }
    for obstacle, present in obstacles.items():
        if present:
            raise BgamError(f"GCV cannot fit {obstacle}. Use fit('reml') or fit('nuts').")


def _final_dispersion(
    criterion: Criterion, state: State, etas: dict[str, Floats], edf: float
) -> tuple[dict[str, float], float]:
    """Return the hyperparameters with Pearson's dispersion, and its ratio to the criterion's.

    Fletcher's (2012, Biometrika 99, 230-237) correction removes its bias for skewed data. It is
    still far noisier there than the criterion's estimate, so only GCV and mgcv's fits use it.
    """
    spec, point = criterion.spec, dict(state.hyper)
    family, rows, eta = spec.family, spec.response.rows, etas["mu"]
    key, n = family.dispersion, spec.copies.sum()
    plain = spec.family_keys == (key,) and not spec.modelled and spec.response.status is None
    if not plain or key is None or spec.series is not None or n - edf < 0.5:
        return point, 1.0
    if not (family.normal_errors or spec.like_mgcv or criterion.method == "gcv"):
        return point, 1.0
    if isinstance(criterion.model.likelihood, NormalLikelihood):
        pearson = criterion.model.likelihood.squares(point, state.mode.delta)
    else:
        unit = {key: family.from_scale(1.0)}
        mean, variance = family.mean(eta, unit), family.variance(rows, eta, unit)
        nearby = eta + 1e-6 * np.maximum(np.abs(eta), 1e-3 * spec.prior_scale)
        slope = (family.variance(rows, nearby, unit) - variance) / (
            family.mean(nearby, unit) - mean
        )
        skew = max(float(spec.copies @ (slope / variance * (rows.y - mean))) / n, -0.9)
        pearson = float(spec.copies @ ((rows.y - mean) ** 2 / variance)) / (1 + skew)
    inflation = pearson / (n - edf) / family.to_scale(point[key])
    if not 0 < inflation < np.inf:
        return point, 1.0
    point[key] = float(family.from_scale(pearson / (n - edf)))
    if criterion.method == "gcv":
        # GCV chose only the ratios of the dispersion to the variances.
        for parameter in spec.parameters:
            if parameter.name == "tau":
                point[parameter.key] *= float(np.sqrt(inflation))
    return point, float(inflation)


def _criteria(
    criterion: Criterion, state: State, etas: dict[str, Floats], point: dict[str, float], df: float
) -> dict[str, float]:
    spec = criterion.spec
    family, rows, eta = spec.family, spec.response.rows, etas["mu"]
    n, values = spec.copies.sum(), spec.family_values(state.hyper, etas)
    deviance = float(family.deviance(rows, eta, values).sum())
    loglik, key = state.mode.loglik, family.dispersion
    if isinstance(criterion.model.likelihood, NormalLikelihood):
        squares = criterion.model.likelihood.squares(state.hyper, state.mode.delta)
        constant = criterion.model.likelihood.cross_products(state.hyper).constant
        loglik = constant - n / 2 * (np.log(squares / n) + 1)
    elif criterion.method == "gcv" and key is not None:
        loglik = np.sum(family.log_density(rows, eta, point))
    df += sum(parameter.key not in spec.term_keys for parameter in spec.parameters)
    criteria = {
        "loglik": loglik,
        "df": df,
        "aic": 2 * df - 2 * loglik,
        "bic": np.log(spec.counts.sum()) * df - 2 * loglik,
        "deviance": deviance,
        "null_deviance": _null_deviance(spec, values),
        "scale": family.scale(point) if key in point else 1.0,
        "score": criterion.score(state),
    }
    return {name: float(value) for name, value in criteria.items()}


def _null_deviance(spec: Specification, values: dict[str, Floats]) -> float:
    """Return the least deviance of a constant plus the offset, by successive parabolas."""
    family, rows = spec.family, spec.response.rows
    offset = spec.design.offset(spec.design.table)

    def deviance(level: float) -> float:
        with np.errstate(all="ignore"):
            total = float(family.deviance(rows, offset + level, values).sum())
        return total if np.isfinite(total) else np.inf

    level = float(np.mean(family.start(spec.response) - offset))
    best, h = deviance(level), 1e-3 * spec.prior_scale
    for _ in range(50):
        down, up = deviance(level - h), deviance(level + h)
        curvature = abs(up + down - 2 * best)
        if not 0 < curvature < np.inf or (up - down) ** 2 / curvature < 1e-11 * best:
            break
        step = h * (down - up) / (2 * curvature)
        while (trial := deviance(level + step)) > best and abs(step) > 1e-6 * h:
            step /= 2
        level, best = level + step, trial
        if spec.normal_response is not None:
            break
    return best
