"""Empirical Bayes: estimate the hyperparameters, then take the coefficients to be normal."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bgam import limits
from bgam.arrays import Floats
from bgam.covariance import Covariance
from bgam.engines.empirical.criteria import criteria_of, final_dispersion
from bgam.engines.empirical.extras import NORMAL_LIMIT, Extras, extras_of
from bgam.engines.empirical.integration import Corrected, corrected, propagated
from bgam.engines.empirical.prediction_error import criterion_for
from bgam.engines.empirical.rougher import rougher_columns, rougher_maps
from bgam.engines.empirical.satterthwaite import small_sample
from bgam.engines.empirical.uncertainty import (
    coupling_of,
    covariance_root,
    in_user_units,
    jointly_drawn,
    smoothing_error,
    unit_rows,
    unsettled,
)
from bgam.engines.empirical.with_spread import check_spread, with_spread
from bgam.engines.spread import Settled, SigmaTerms
from bgam.errors import BgamError, Problem, listing
from bgam.latent.criterion import Criterion
from bgam.latent.model import Differentiated
from bgam.latent.search import NoStartError, minimise
from bgam.posterior import Extra, NormalPosterior
from bgam.priors import Parameter
from bgam.specification import Specification
from bgam.threads import one_blas_thread

THREADED_WIDTH = 1000
# The tolerance of a pilot's search.
ROUGH = 0.02


class Optimum(NamedTuple):
    """Where the search of a criterion ended."""

    criterion: Criterion
    state: Differentiated
    converged: bool


def pilot_fit(spec: Specification) -> Optimum:
    """Search roughly for the hyperparameters, as is enough to size the bases."""
    spec = spec.with_normal_priors()
    if spec.scaled_errors:
        return _reduced(spec, "reml", ROUGH)
    # Under a formula or censoring, a family's parameter may run off slowly unless it has its prior.
    # A hurdle's zeros are a binomial model, and that prior would keep a steep curve from growing.
    if all(p.key == spec.family.hurdle for p in spec.modelled) and spec.response.status is None:
        with suppress(BgamError):
            criterion = _criterion(spec, "reml")
            return Optimum(criterion, *minimise(criterion, ROUGH))
    criterion = _criterion(spec, "posterior")
    return Optimum(criterion, *minimise(criterion, ROUGH))


def optimum(spec: Specification, method: str, pilot: Optimum | None = None) -> Optimum:
    """Estimate the hyperparameters, without the user's priors."""
    if spec.scaled_errors:
        return _reduced(spec, method)
    if method == "gcv" or not spec.design.sizes:
        criterion = _criterion(spec, method)
        return Optimum(criterion, *minimise(criterion))
    # Every fit of the model takes the same path, whether or not its pilot has been kept.
    criterion, state, _ = pilot or pilot_fit(spec)
    if criterion.method == method and criterion.spec.likelihood is spec.likelihood:
        return Optimum(criterion, *minimise(criterion, start=state))
    criterion = _criterion(spec, method)
    # Without the pilot's priors there may be no mode where it ended.
    with suppress(NoStartError):
        return Optimum(criterion, *minimise(criterion, start=state.z))
    criterion = _criterion(spec, method)
    return Optimum(criterion, *minimise(criterion))


def _reduced(spec: Specification, method: str, tolerance: float = 1e-9) -> Optimum:
    """Search the model of the mean alone, where sigma's coefficients are hyperparameters."""
    settled, converged = SigmaTerms(spec.without_priors()).settle(method, tolerance)
    return Optimum(settled.criterion, settled.state, converged)


def _criterion(spec: Specification, method: str) -> Criterion:
    criterion = criterion_for(spec.without_priors(), method)
    n, unpenalised = spec.copies.sum(), len(criterion.model.components.unpenalised)
    if not spec.known_scale and n <= unpenalised:
        raise BgamError(
            f"{n:g} rows leave nothing to estimate the scale from, beside "
            f"{unpenalised} unpenalised coefficients. Remove terms or add data."
        )
    return criterion


def fit_empirical(
    spec: Specification,
    method: str,
    smoothing_uncertainty: bool | None = None,
    seed: int | None = None,
    pilot: Optimum | None = None,
) -> NormalPosterior:
    """Fit by REML, ML or GCV, by default with smoothing uncertainty but for GCV and mgcv's fits.

    `pilot` is the `pilot_fit` of this very model, from which the search goes on.
    """
    usual = method != "gcv" and not spec.like_mgcv
    uncertain = usual if smoothing_uncertainty is None else smoothing_uncertainty
    dense = sum(term.size for term in spec.design.terms if term.grouping is None)
    # NumPy's and SciPy's threads get in each other's way, but for very wide matrices.
    with one_blas_thread() if dense < THREADED_WIDTH else nullcontext():
        check_method(spec, method, uncertain)
        found = _estimates(spec, method, pilot)
        fitted = _fit(spec, found, uncertain, seed or 0)
        if spec.scaled_errors:
            settled = Settled(SigmaTerms(spec.without_priors()), found.criterion, found.state)
            return with_spread(settled, fitted, _interval)
        return fitted


def _estimates(spec: Specification, method: str, pilot: Optimum | None) -> Corrected:
    try:
        found = optimum(spec, method, pilot)
    except NoStartError:
        # There may be no joint mode, and expectation propagation needs none.
        if (estimates := propagated(spec.without_priors(), method)) is None:
            raise
        return estimates
    return corrected(*found)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Uncertainty:
    """The fields of a `NormalPosterior` that allow for the hyperparameters' errors."""

    covariance: Covariance
    conditional: Covariance
    intervals: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    correlations: Floats = field(default_factory=lambda: np.empty((0, 0)))
    loadings: dict[str, Floats] = field(default_factory=dict)
    extras: tuple[Extra, ...] = ()
    drawn_keys: tuple[str, ...] = ()


def _fit(
    given: Specification, found: Corrected, smoothing_uncertainty: bool, seed: int
) -> NormalPosterior:
    criterion, state = found.criterion, found.state
    spec, model, method = criterion.spec, criterion.model, criterion.method
    system, factor = model.expected(state)
    edf, reference_df = model.components.degrees_of_freedom(factor, state.weights)
    mean = model.to_beta(found.delta)
    etas = {name: spec.design.linear_predictor(name, mean) for name in spec.design.predictors}
    point, inflation = final_dispersion(criterion, state, etas, float(edf.sum()))
    scale, problems, df = np.sqrt(inflation), _problems(found), float(edf.sum())
    roots = factor.root * scale, factor.local_roots * scale
    coupled = partial(coupling_of, model.layout, factor, inflation=inflation)
    carried = partial(in_user_units, model.layout, coupling=coupled(state.weights))
    conditional = carried(*roots)
    uncertainty, root = _Uncertainty(covariance=conditional, conditional=conditional), roots[0]

    if method != "gcv":
        error_at = partial(
            smoothing_error, model, system=system, factor=factor, inflation=inflation
        )
        error = error_at(state)
        df = min(df + error.extra_df, reference_df.sum())
        extras, problems = _extras(found, error.confounded, problems, smoothing_uncertainty)
        errors = covariance_root(state.hessian)
        directions = unit_rows(errors)
        uncertainty = replace(
            uncertainty,
            intervals=_intervals(spec, errors, point, extras.limits if extras else {}),
            correlations=directions @ directions.T,
        )
        if extras is not None:
            shared = np.hstack([roots[0], extras.given_smoothness(spec)])
            conditional = carried(shared, roots[1])
            uncertainty = replace(uncertainty, conditional=conditional, extras=extras.drawn)
            if extras.shifts.size:
                error, errors = error_at(extras.state), covariance_root(extras.state.hessian)
        if smoothing_uncertainty:
            # The loadings of the SDs and of the extras go with the last columns.
            root = np.hstack([error.root, *([extras.shifts] if extras else []), error.shifts])
            weights = error.weights
            if not spec.like_mgcv and not problems:
                columns, weights = rougher_maps(model, state, system, factor, root, weights)
                root = np.hstack([*columns, root])
                root = np.hstack([*rougher_columns(criterion, state, system, factor, root), root])
            uncertainty = replace(
                uncertainty,
                covariance=carried(root, error.local_roots, coupling=coupled(weights)),
                loadings=_loadings(spec, errors, point, uncertainty.intervals),
                drawn_keys=_drawn_keys(spec, uncertainty.extras),
            )
    unused = f"{method.upper()} does not use the priors given; NUTS does."
    return NormalPosterior(
        method=method,
        mean=mean,
        point=point,
        **vars(uncertainty),
        small_sample=small_sample(criterion, state, root / scale, edf.sum()),
        edf=edf,
        reference_df=reference_df,
        criteria=criteria_of(criterion, state, etas, point, df) | {"score": found.score},
        smoothing_uncertainty=smoothing_uncertainty,
        seed=seed,
        notes=(unused,) if given.custom_priors else (),
        problems=problems,
    )


def _problems(found: Corrected) -> tuple[Problem, ...]:
    """Return the first kind of trouble that a fit has."""
    spec, hyper = found.criterion.spec, found.state.hyper
    problems = found.problems or _exact_fit(spec, hyper) or _singular_errors(spec, hyper)
    if found.state.mode.steadying:
        problems += (_steadied(spec),)
    if problems or found.converged:
        return problems
    message = (
        f"{found.criterion.method.upper()} stopped before its criterion had settled, so the "
        "smoothness and the intervals may be off. Simplify the model, or fit it by NUTS."
    )
    return (Problem(message),)


def _steadied(spec: Specification) -> Problem:
    """Describe a fit that has a mode only because its likelihood was steadied."""
    family = spec.family
    causes = [f"the {family.link.name} link takes a mean to the end of its range"]
    causes *= bool(family.walls)
    if spec.modelled:
        causes.append(f"the data do not hold {listing(p.key for p in spec.modelled)} in place")
    return Problem(
        f"The likelihood has no clear maximum, as {' or '.join(causes)}. A penalty was added to "
        "give it one, so the estimates and intervals are approximate. NUTS needs no such penalty."
    )


def _extras(
    found: Corrected, confounded: tuple[str, ...], problems: tuple[Problem, ...], wanted: bool
) -> tuple[Extras | None, tuple[Problem, ...]]:
    """Return how the family's parameters vary, and the problems with any that are unsettled."""
    criterion, spec, extras = found.criterion, found.criterion.spec, None
    if wanted and not spec.like_mgcv and set(confounded).isdisjoint(spec.family_keys):
        extras = extras_of(criterion, found.state, sound=not (problems or confounded))
        if extras is None and not confounded:
            weak = unsettled(found.state.hessian, jointly_drawn(spec))
            confounded = tuple(np.compress(weak, criterion.model.keys).tolist())
    return extras, problems or ((_confounding(spec, confounded),) if confounded else ())


def _drawn_keys(spec: Specification, extras: tuple[Extra, ...]) -> tuple[str, ...]:
    keys = [extra.parameter.key for extra in extras]
    keys += [key for key in spec.family_keys if key == spec.family.dispersion]
    return () if spec.like_mgcv else tuple(dict.fromkeys(keys))


def _loadings(
    spec: Specification,
    root: Floats,
    point: dict[str, float],
    intervals: dict[str, tuple[float, float, float]],
) -> dict[str, Floats]:
    """Return each ``tau``'s change for a unit of each column of the hyperparameters' `root`."""
    loadings = {}
    for parameter, row in zip(spec.parameters, unit_rows(root), strict=True):
        if parameter.name == "tau":
            # Where the data say nothing of an SD, as under separation, its own SD is unbounded.
            # Its draws then spread no further than its default prior's scale.
            most = max(point[parameter.key], parameter.prior.parameters["sigma"])
            loadings[parameter.key] = min(intervals[parameter.key][0], most) * row
    return loadings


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
        own = parameter.key in spec.family_keys
        if own and spec.family.is_noiseless(parameter, hyper[parameter.key]):
            message = (
                f"The model reproduces {spec.response.label!r} exactly, or most of it, so the "
                "intervals have no width. Check that the response was not computed from the "
                "covariates, and that the model is not too flexible for these rows."
            )
            return (Problem(message),)
    return ()


def _singular_errors(spec: Specification, hyper: dict[str, float]) -> tuple[Problem, ...]:
    """Describe a correlation that leaves some row no variance, given the rest of its series."""
    if spec.series is None or not spec.series.is_singular(hyper):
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
    for prior in spec.term_priors:
        prior.require_gaussian(method.upper(), "Use fit('nuts')")
    if spec.latent:
        raise BgamError(
            f"{method.upper()} cannot fit serial correlation for the {spec.family.name} family, "
            "where it is a latent process. Use fit('nuts'), or bgam.gee."
        )
    if method != "gcv":
        if spec.scaled_errors:
            check_spread(spec, method)
        return
    if smoothing_uncertainty:
        raise BgamError(
            "GCV gives no uncertainty for the smoothing parameters, so smoothing_uncertainty "
            "must be off. Use fit('reml') for it."
        )
    family = spec.family
    fixed = any(p.fixed is not None for term in spec.design.terms for p in term.penalties)
    fixed |= not spec.term_keys.isdisjoint(spec.fixed)
    obstacles = {
        "correlated errors": spec.series is not None,
        "a formula for another parameter": bool(spec.modelled),
        "a censored response": spec.response.status is not None,
        f"the {family.name} family": bool(set(spec.family_keys) - {family.dispersion}),
        f"more than {limits.GCV_COEFFICIENTS:,} coefficients": (
            spec.design.size > limits.GCV_COEFFICIENTS
        ),
        "a fixed tau while the scale is unknown": fixed and not spec.known_scale,
    }
    for obstacle, present in obstacles.items():
        if present:
            raise BgamError(f"GCV cannot fit {obstacle}. Use fit('reml') or fit('nuts').")
