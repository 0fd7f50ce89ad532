"""Estimate the hyperparameters, with the random effects integrated out as well as they need.

Laplace's approximation at the joint mode is good while many rows inform each effect. With few it
shrinks the SDs and the coefficients, and expectation propagation takes over from it.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np

from bgam.arrays import Floats
from bgam.engines.empirical.prediction_error import criterion_for
from bgam.engines.empirical.propagation import Propagated, PropagatedLikelihood
from bgam.engines.empirical.restriction import Restriction, effects_at
from bgam.engines.empirical.satterthwaite import smoothing_parameters
from bgam.engines.empirical.uncertainty import covariance_root
from bgam.errors import Problem
from bgam.latent.criterion import Criterion, MeasuredCriterion
from bgam.latent.factorisation import Factorisation, System
from bgam.latent.heteroscedastic import may_lack_mode
from bgam.latent.model import Conditional, Differentiated, State
from bgam.latent.search import NoStartError, descend, minimise, steadied_at
from bgam.latent.separation import separation
from bgam.specification import Specification

# Up to this many standard errors, one sweep corrects the mode well enough.
SLIGHT = 0.25
# So it does up to this many, for many subjects with many rows each: if their effects leave the
# predictor less than this variance, and it changes no standard error by this share.
LONG_STEP, TIGHT, WIDER = 3.0, 0.1, 0.02
# The tolerance of the search, and that where random probes leave more error anyway.
TOLERANCE, PROBED = 1e-6, 1e-4
# The shares of a site to try swapping. The whole is the most accurate, and the least stable.
POWERS = (1.0, 0.4, 0.1)
# The next is tried once the sites have failed to settle so often.
PATIENCE = 4
# From a larger SD of effects on a categorical response, they may never do so.
LARGEST_START = 4.0


@dataclass(frozen=True, eq=False)
class Corrected:
    """The minimum of a criterion, with the coefficients and the score to report there."""

    criterion: Criterion
    state: Differentiated
    converged: bool
    delta: Floats
    score: float
    problems: tuple[Problem, ...]


class PropagatedCriterion(MeasuredCriterion):
    """REML or ML by expectation propagation.

    If it is `restricted`, the main predictor's unpenalised coefficients are integrated out too.
    Separation makes that integral infinite. Other predictors often have such a flat side, as when
    there are no extra zeros, so theirs always maximise the criterion. A `restriction` stands in
    for the integral.

    The Hessian is differenced in the parameters that move the sites: the random effects' and the
    family's.
    """

    inexact, steers = True, False

    def __init__(
        self,
        spec: Specification,
        method: str,
        power: float,
        restricted: bool = False,
        restriction: Restriction | None = None,
    ) -> None:
        self.restriction = restriction
        super().__init__(spec, method)
        model = self.model
        known = model.components.unpenalised
        if restricted:
            known = known[model.layout.predictors[known] > 0]
        self.likelihood = model.likelihood = PropagatedLikelihood(model, known, power)
        self.moving, self.hurried = ~smoothing_parameters(spec), self.probed

    @override
    def _penalty(self, hyper: Mapping[str, Any]) -> Any:
        return self.restriction.penalty(hyper) if self.restriction else 0.0

    @override
    def _value(self, at: Conditional) -> tuple[float, Factorisation]:
        value, factor = super()._value(at)
        return value + (self.restriction.value(at.weights) if self.restriction else 0.0), factor

    @override
    def _derivatives(self, state: State) -> tuple[Floats, Floats, Floats, Floats]:
        gradient, hessian, movement, drift = super()._derivatives(state)
        if self.restriction:
            first, second = self.restriction.derivatives(state.weights)
            gradient[: len(first)] += first
            hessian[: len(first), : len(first)] += second
        return gradient, hessian, movement, drift

    @override
    def _integrated(self, at: Conditional) -> Factorisation:
        assert isinstance(at.mode, Propagated)
        return at.mode.integrated

    @override
    def score(self, state: State) -> float:
        """Return the criterion, which for REML integrates over the known coefficients too."""
        rest = state.mode.factor.log_det - state.factor.log_det
        value = super().score(state) - float(self._penalty(state.hyper))
        return value + (rest / 2 if self.method == "reml" and not self.restriction else 0.0)

    def search(self, start: State) -> tuple[Differentiated, bool]:
        """Find the minimum, from a rough one, with as many nodes as it needs."""
        self.likelihood.patience = PATIENCE
        centre, state = start.z, self.at(start.z, start)
        self.likelihood.add_nodes(state.mode)
        while True:
            state = self.differentiate(self.at(state.z, state))
            state, converged = descend(self, state, centre, PROBED if self.probed else TOLERANCE)
            if not self.likelihood.add_nodes(state.mode):
                self.likelihood.patience = np.inf
                return state, converged
            self._measured = None

    def coefficients(self, state: State) -> Floats:
        """Return the ungrouped coefficients' mode with the random effects integrated out.

        Unlike their mean, that is the plain fit's estimate when the effects' SD is zero. Another
        predictor's coefficients need the main one's integrated out too, so then the mean stays.
        """
        if not self.spec.modelled:
            likelihood = copy(self.likelihood)
            likelihood.known = likelihood.layout.ungrouped
            with suppress(np.linalg.LinAlgError):
                return likelihood.mode(state.hyper, state.scalars, state.weights, state.mode).delta
        return state.mode.delta


def corrected(criterion: Criterion, state: Differentiated, converged: bool) -> Corrected:
    """Correct the minimum of Laplace's approximation, if its bias matters."""
    spec, plain = criterion.spec, _laplace(criterion, state, converged)
    bias, gain, step = _bias(criterion, state)
    if bias < SLIGHT:
        return replace(plain, delta=plain.delta + step, score=plain.score - gain)
    # With very many levels, Laplace's ML is next to a sound REML.
    near = state.z if criterion.probed and converged and not plain.problems else None
    anchor = _anchor(spec, criterion.method, near)
    guide = anchor if anchor and (plain.problems or not converged) else plain
    separated = _separated(guide.problems)
    # A joint mode is no guide if it is collapsing, or if another predictor may have run off.
    astray = (bias > 1 and may_lack_mode(spec)) or (separated and spec.modelled)
    start = None if astray or not guide.converged else _reined_in(guide)
    if found := propagated(spec, criterion.method, start, separated, anchor):
        return replace(found, problems=guide.problems) if separated else found
    message = (
        "The random effects could not be integrated out, so this is their joint mode, which "
        "understates their SD and shrinks the other effects. Fit the model by NUTS."
    )
    return replace(plain, problems=plain.problems or (Problem(message),))


def propagated(
    spec: Specification,
    method: str,
    start: State | None = None,
    separated: bool = False,
    anchor: Corrected | None = None,
) -> Corrected | None:
    """Fit by expectation propagation; None if that does not apply, or never settles."""
    found = None
    if (start := start or _rough(spec, method, separated)) is None:
        return None
    for criterion in _criteria(spec, method, separated, anchor):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            state, converged = criterion.search(start)
            delta, problems = criterion.coefficients(state), separation(criterion.model, state)
            with suppress(np.linalg.LinAlgError):
                state = replace(
                    state, mode=criterion.likelihood.measured(state.mode, state.weights)
                )
            found = Corrected(criterion, state, converged, delta, criterion.score(state), problems)
            if converged:
                break
    return found


def _reined_in(guide: Corrected) -> State:
    """Return Laplace's optimum, but for SDs that it may have sent off without cause."""
    criterion, state, spec = guide.criterion, guide.state, guide.criterion.spec
    most = effects_at(spec, LARGEST_START, state.z)
    if spec.family.categorical and (state.z > most).any():
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            return criterion.at(np.minimum(state.z, most), state)
    return state


def _anchor(spec: Specification, method: str, near: Floats | None = None) -> Corrected | None:
    """Fit by Laplace's ML where REML needs a `Restriction`, as Laplace's REML can run off."""
    if method == "reml" and spec.family.categorical:
        with suppress(NoStartError):
            criterion = Criterion(spec, "ml")
            return _laplace(criterion, *minimise(criterion, 1e-4 if near is None else 0.02, near))
    return None


def _laplace(criterion: Criterion, state: Differentiated, converged: bool) -> Corrected:
    problems = separation(criterion.model, state)
    return Corrected(
        criterion, state, converged, state.mode.delta, criterion.score(state), problems
    )


def _separated(problems: tuple[Problem, ...]) -> bool:
    return any(problem.kind == "separation" for problem in problems)


def _rough(spec: Specification, method: str, separated: bool) -> State | None:
    """Search from the starting values, where only part of each site is safe to swap."""
    for criterion in _criteria(spec, method, separated, None, POWERS[1:]):
        criterion.likelihood.patience = PATIENCE
        with suppress(NoStartError):
            return minimise(criterion, 1e-2)[0]
    return None


def criterion_at(
    spec: Specification, method: str, hyper: Mapping[str, float]
) -> tuple[Criterion, State]:
    """Return the criterion that a fit with these hyperparameters would use, and its state there.

    Raises
    ------
    numpy.linalg.LinAlgError
        If none is defined there.
    """
    plain, state, problems = criterion_for(spec, method), None, tuple[Problem, ...]()
    z = plain.model.unconstrain(hyper)
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        state = plain.at(z)
        if _bias(plain, state)[0] < SLIGHT:
            return plain, state
        problems = separation(plain.model, state)
    anchor = _anchor(spec, method)
    separated = _separated(anchor.problems if anchor and problems else problems)
    for criterion in _criteria(spec, method, separated, anchor):
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            near = criterion.at(z, None if spec.modelled else state)
            criterion.likelihood.add_nodes(near.mode)
            return criterion, criterion.at(z, near)
    return plain, state or steadied_at(plain, z)


def _criteria(
    spec: Specification,
    method: str,
    separated: bool,
    anchor: Corrected | None,
    powers: tuple[float, ...] = POWERS,
) -> Iterator[PropagatedCriterion]:
    """Yield the criteria to try, the best first."""
    if not _may_be_biased(spec, method):
        return
    for power in powers:
        if method == "reml" and not separated:
            if not spec.family.categorical:
                yield PropagatedCriterion(spec, method, power, restricted=True)
            elif anchor:
                restriction = Restriction(anchor.criterion.model, _reined_in(anchor))
                yield PropagatedCriterion(spec, method, power, restriction=restriction)
        yield PropagatedCriterion(spec, method, power)


def _may_be_biased(spec: Specification, method: str) -> bool:
    """Tell whether there are random effects whose integral is not a normal one."""
    grouped = {term.predictor for term in spec.design.terms if term.grouping and term.penalties}
    if spec.family.normal_response(spec.response) is not None:
        grouped.discard("mu")
    return bool(grouped) and method != "gcv" and not spec.like_mgcv and spec.series is None


def _left(
    criterion: Criterion, state: State, delta: Floats, system: System, factor: Factorisation
) -> float:
    """Measure what a step of the coefficients leaves undone, given the normal after one sweep.

    That is the hyperparameters' move in their standard errors, or else a multiple of the relative
    change in an ungrouped coefficient's standard error.
    """
    model, weights = criterion.model, state.weights
    state = state if isinstance(state, Differentiated) else criterion.differentiate(state)
    before, after = (
        np.linalg.norm(each.root[model.layout.ungrouped], axis=1)
        for each in (state.mode.factor, factor)
    )
    if criterion.method == "ml":
        factor = model.algebra.factorise(system, weights, known=model.components.unpenalised)
    slopes = model.components.products(delta) @ delta + factor.shrinkage()
    slopes = (slopes - model.components.log_det(weights)[1]) @ state.weight_slopes / 2
    move = np.linalg.norm((slopes - state.gradient) @ covariance_root(state.hessian))
    return float(max(move, SLIGHT * np.abs(after / before - 1).max(initial=0.0) / WIDER))


def _bias(criterion: Criterion, state: State) -> tuple[float, float, Floats]:
    """Estimate, by one sweep, the mode's bias in standard errors.

    With it come the corrections of the log-likelihood and of the coefficients.
    """
    step = np.zeros(len(state.mode.delta))
    if not _may_be_biased(criterion.spec, criterion.method):
        return 0.0, 0.0, step
    layout, mode = criterion.model.layout, state.mode
    likelihood = PropagatedLikelihood(criterion.model, layout.ungrouped)
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        sites = likelihood.sites_at(mode, state.scalars)
        found = likelihood.sweep(sites, mode.delta, state.scalars, state.weights)
        changes = found.tilted.changes()
        force = layout.project((likelihood.observations.totals @ changes.scores).T)
        step = found.factor.solve(force)
        # The squared length of the ungrouped coefficients' step, in their standard errors.
        moved = abs(force @ (step - found.integrated.solve(force)))
        # An error of e for each of n subjects moves their log SD by about e sqrt(n) of its own.
        gains = found.tilted.gains
        spread, bias = np.abs(gains).sum() / np.sqrt(len(gains)), float(np.sqrt(moved))
        plain = not (criterion.spec.modelled or criterion.spec.family_keys)
        tight = np.mean(found.tilted.spread.shared**2) < TIGHT
        if plain and tight and spread < SLIGHT < bias < LONG_STEP:
            sites = changes.unpack(found.tilted.sites.packed + changes.packed)
            bias = _left(criterion, state, *likelihood.normal(sites, found.delta, state.weights))
        bias = max(bias, spread)
        if np.isfinite(bias):
            return float(bias), float(gains.sum() + moved / 2), step
    return np.inf, 0.0, step
