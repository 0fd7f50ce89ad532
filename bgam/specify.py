"""Assemble a specification from what the user gave, with the default priors."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from bgam.arguments import choice
from bgam.correlation import Structure
from bgam.design.build import Plan, plan_design
from bgam.design.design import Design
from bgam.design.smooths.sizes import Choices, FreeBasis
from bgam.design.term_priors import prior_of
from bgam.engines.empirical.fitting import Optimum, pilot_fit
from bgam.errors import BgamError, listing, unknown
from bgam.families import Family, get_family
from bgam.latent.search import NoStartError
from bgam.priors import Parameter, Prior
from bgam.sizing.growth import grow
from bgam.specification import (
    Specification,
    default_parameters,
    null_dimension,
    null_key,
    prior_scale,
    times,
    unpenalised_key,
)
from bgam.survival.courses import are_shared
from bgam.survival.nodes import for_pilots
from bgam.survival.refinement import refined
from bgam.threads import one_blas_thread


def specify(
    formula: str | Sequence[str], data: Any, family: str, link: str | None, **options: Any
) -> tuple[Specification, Optimum | None]:
    """Read the arguments of `bgam.Model`. Sizing the bases may find the REML optimum too."""
    spec, bases, plan = unsized(formula, data, get_family(family, link), **options)
    return (_grow_at_nodes if spec.family.running else grow)(spec, bases, plan)


def unsized(
    formula: str | Sequence[str],
    data: Any,
    family: Family,
    *,
    weights: str | None = None,
    correlation: Structure | None = None,
    knots: Mapping[str, Any] | None = None,
    priors: Mapping[str, Prior] | None = None,
    fixed: Mapping[str, float] | None = None,
    select: bool = False,
    like: str | None = None,
) -> tuple[Specification, list[FreeBasis], Plan]:
    """Return the model with its bases as they start, those that may grow, and the way to do so."""
    if like is not None:
        choice("like", like, ("mgcv",))
    if correlation is not None and not isinstance(correlation, Structure):
        raise BgamError(
            f"correlation must be a structure from bgam.correlation, not {correlation!r}; for "
            "example bgam.correlation.ARMA(time='day', group='id')."
        )
    if correlation is not None and family.running:
        raise BgamError(
            "A hazard takes no correlation=. For rows that belong together, add a frailty, as in "
            "(1 | subject)."
        )
    if not isinstance(fixed, Mapping | None):
        raise BgamError(f"fixed must be a dict from names to numbers, not {fixed!r}.")
    # gamm's corSymm has one variance.
    one_sd = like or "sigma" in (fixed or ())
    visit = correlation.visit if correlation and family.normal_errors and not one_sd else None
    with one_blas_thread():
        learn, raw = plan_design(
            formula,
            data,
            family=family,
            weights=weights,
            knots=knots,
            select=select,
            factors=correlation.factors if correlation else (),
            numerics=correlation.numerics if correlation else (),
            implied=[f"sigma ~ C(`{visit}`)"] if visit else (),
            serial=correlation is not None,
        )

        def plan(choices: Choices | None) -> tuple[Design, list[FreeBasis]]:
            design, bases = learn(choices)
            if correlation is not None and family.normal_errors and _is_constant(design, "sigma"):
                design = design.without("sigma")
            return design, bases

        design, bases = plan(None if like else {})
    family, response = family.prepare(raw)
    for predictor in design.predictors[1:]:
        if predictor not in (allowed := family.predictable + family.contrasts):
            what = f"parameter for a formula of the {family.name} family,"
            raise unknown(what, predictor, allowed)
    own = family.parameters(response) if design.predictors[1:] else ()
    modelled = tuple(p for p in own if p.key in design.predictors)

    series, latent = None, False
    if correlation is not None:
        series = correlation.bind(design.data, times(design, correlation, design.data))
        latent = family.normal_response(response) is None
        if latent:
            _check_latent(family, correlation, series.markov is not None)
            # The beta and Tweedie families have a phi of their own.
            if {p.name for p in series.parameters} & {p.name for p in family.parameters(response)}:
                series = series.renamed("latent_")

    chosen = _Priors(design, default_parameters(design, family, response, series))
    if not isinstance(priors, Mapping | None):
        raise BgamError(f"priors must be a dict from names to bgam.Prior, not {priors!r}.")
    chosen.apply(priors or {})
    held = chosen.hold(fixed or {}, priors or {})
    if "mu" in chosen.unpenalised_sds:
        shared = dict.fromkeys(family.contrasts, chosen.unpenalised_sds["mu"])
        chosen.unpenalised_sds = shared | chosen.unpenalised_sds
    spec = Specification(
        design=design,
        family=family,
        response=response,
        structure=correlation,
        series=series,
        latent=latent,
        parameters=tuple(p for key, p in chosen.parameters.items() if key not in held),
        fixed=held,
        modelled=modelled,
        prior_scale=prior_scale(design, family, response),
        named_priors=chosen.coefficients,
        unpenalised_sds=chosen.unpenalised_sds,
        resistant=True,
        correlation_priors=chosen.correlations,
        custom_priors=tuple(priors or ()),
        given_keys=tuple(dict.fromkeys(chosen.given)),
        like_mgcv=like is not None,
    )
    return spec, bases, plan


class _TooCoarseError(Exception):
    """A curve of time is about to grow so fine that it could slip between the nodes."""


def _grow_at_nodes(
    spec: Specification, bases: list[FreeBasis], plan: Plan
) -> tuple[Specification, Optimum | None]:
    """Size the bases of a hazard, and then the rule that integrates it."""

    def planned(choices: Choices | None) -> tuple[Design, list[FreeBasis]]:
        (design, free), clock = plan(choices), spec.design.clock
        if clock and design.clock and design.clock.density > clock.density:
            clock = design.clock
            if not are_shared(spec):
                raise _TooCoarseError(clock)
        return for_pilots(replace(spec, design=design.timed_by(clock))).design, free

    whole = None
    while whole is None:
        try:
            whole, pilot = grow(for_pilots(spec), bases, planned)
        except _TooCoarseError as error:
            spec = replace(spec, design=spec.design.timed_by(*error.args))
    whole = whole.observed
    # A model that no pilot fits keeps its rule, and its fit will say what is wrong.
    with one_blas_thread(), np.errstate(all="ignore"), suppress(NoStartError):
        pilot = pilot or pilot_fit(for_pilots(whole))
        while clock := refined(whole, pilot.criterion.model, pilot.state):
            # The old pilot is let go first, as it is nearly as large as the new.
            whole, pilot = replace(whole, design=whole.design.timed_by(clock)), None
            pilot = pilot_fit(for_pilots(whole))
    return whole, pilot


def _is_constant(design: Design, predictor: str) -> bool:
    kinds = [term.kind for term in design.terms if term.predictor == predictor]
    return kinds == ["intercept"] and not design.offsets[predictor]


def _check_latent(family: Family, structure: Structure, markov: bool) -> None:
    if family.normal_errors:
        raise BgamError(
            f"Correlated errors need a {family.name} response with the {family.links[0]} link and "
            "no censoring. Drop one of those, or the correlation."
        )
    if not family.takes_correlation:
        raise BgamError(
            f"The {family.name} family takes no serial correlation. For rows that share a subject, "
            "add random effects, such as (1 | subject)."
        )
    if not markov:
        raise BgamError(
            f"The {family.name} family cannot take {structure}. Its serial correlation is a "
            "latent process, which must be ARMA(p=1, q=0) or Exponential without a nugget. For "
            "equal correlation within subjects, add a random intercept, (1 | subject)."
        )


class _Priors:
    """Work out which parameters or coefficients each key of ``priors=`` or ``fixed=`` names."""

    def __init__(self, design: Design, parameters: Sequence[Parameter]) -> None:
        self.design = design
        self.parameters = {parameter.key: parameter for parameter in parameters}
        if len(self.parameters) < len(parameters):
            names = [parameter.key for parameter in parameters]
            twice = sorted({name for name in names if names.count(name) > 1})
            raise BgamError(f"Two parts of the model both have a parameter {listing(twice)}.")
        self.defaults = dict(self.parameters)
        self.given: list[str] = []
        self.coefficients: dict[str, Prior] = {}
        self.unpenalised_sds: dict[str, float] = {}
        self.priors = {term.label: prior_of(term) for term in design.terms if term.penalties}
        self.correlations = {k: p.joint_prior for k, p in self.priors.items() if p.joint_prior}

    def _targets(self) -> dict[str, list[tuple[str, str]]]:
        """Map every name that can take a prior to the (kind, key) pairs that it covers."""
        targets: dict[str, list[tuple[str, str]]] = {}

        def add(names: Sequence[str], kind: str, key: str) -> None:
            for name in dict.fromkeys(names):
                targets.setdefault(name, []).append((kind, key))

        for term, where in zip(self.design.terms, self.design.slices, strict=True):
            if term.kind in ("intercept", "parametric"):
                for name in self.design.coefficient_names[where]:
                    add([term.parent, term.label, name], "coefficient", name)
            if null_dimension(term):
                add([null_key(term.parent), null_key(term.label)], "null", null_key(term.label))
            if prior := self.priors.get(term.label):
                for key, names in prior.names().items():
                    add(names, "parameter", key)
            if term.label in self.correlations:
                names = [term.parent, term.label, f"corr[{term.label}]", "corr"]
                add(names, "correlation", term.label)
        joint = {p.key for prior in self.priors.values() for p in prior.joint}
        for key, parameter in self.parameters.items():
            if key not in joint:
                add([parameter.name, key], "parameter", key)
        for predictor in self.design.predictors:
            # A column of that name keeps it.
            targets.setdefault(unpenalised_key(predictor), [("unpenalised", predictor)])
        return targets

    def apply(self, priors: Mapping[str, Prior]) -> None:
        """Set the priors; where two keys cover one parameter, the narrower key wins."""
        if not priors:
            return
        targets = self._targets()
        requests = []
        for name, prior in priors.items():
            if not isinstance(prior, Prior):
                raise BgamError(
                    f"The prior for {name!r} must be a bgam.Prior, such as "
                    f"bgam.Prior('HalfNormal', sigma=2), not {prior!r}."
                )
            joint = prior.name == "LKJCorr"
            covered = [
                t for t in _look_up(name, targets, "priors") if (t[0] == "correlation") == joint
            ]
            if not covered:
                raise BgamError(
                    f"{name!r} cannot take {prior}: LKJCorr is the prior for the correlations of "
                    "a term such as (1 + x | g), and for nothing else."
                )
            if len({kind for kind, _ in covered}) > 1:
                raise BgamError(
                    f"{name!r} in priors is both a coefficient and a hyperparameter. "
                    "Rename the column."
                )
            requests.append((covered, name, prior))
        for covered, name, prior in sorted(requests, key=lambda request: -len(request[0])):
            for kind, key in covered:
                if kind == "parameter":
                    self.parameters[key] = self.defaults[key].with_prior(prior)
                    self.given.append(key)
                elif kind == "correlation":
                    self.correlations[key] = prior
                    self.parameters |= {p.key: p for p in self.priors[key].joint_under(prior)}
                elif kind == "unpenalised":
                    self._set_unpenalised(name, key, prior)
                elif kind == "null":
                    self._set_null(name, key, prior)
                else:
                    self._set_coefficient(name, key, prior)

    def hold(self, fixed: Mapping[str, Any], priors: Mapping[str, Prior]) -> dict[str, float]:
        """Return the value of each parameter that is held; here too the narrower key wins."""
        if not fixed:
            return {}
        targets, requests, held = self._targets(), [], {}
        with_prior = [_look_up(name, targets, "priors") for name in priors]
        for name, value in fixed.items():
            if isinstance(value, bool) or not isinstance(value, Real):
                raise BgamError(f"{name!r} in fixed must be one number, not {value!r}.")
            covered = _look_up(name, targets, "fixed")
            if covered in with_prior:
                raise BgamError(f"{name!r} is both fixed and given a prior. Keep one of the two.")
            keys = [key for kind, key in covered if kind == "parameter"]
            if not keys and covered[0][0] != "correlation":
                raise BgamError(
                    f"{name!r} names coefficients, and fixed= holds hyperparameters and the "
                    "family's parameters. For a known coefficient, write offset(0.5 * x) in place "
                    "of the term x."
                )
            for _, label in () if keys else covered:
                joint = self.priors[label].joint
                if len(joint) > 1 and value != 0:
                    raise BgamError(
                        f"{label} has several correlations, which can be fixed only at 0."
                    )
                keys += [p.key for p in joint]
                self.correlations.pop(label, None)
            requests.append((keys, float(value)))
        for keys, value in sorted(requests, key=lambda request: -len(request[0])):
            for p in (self.defaults[key] for key in keys):
                if not p.lower < value < p.upper:
                    remedy = " For an SD of zero, remove the term." * (
                        p.name == "tau" and not value
                    )
                    raise BgamError(
                        f"{p.key} cannot be fixed at {value:g}: it lies strictly between "
                        f"{p.lower:g} and {p.upper:g}.{remedy}"
                    )
                held[p.key] = value
        return held

    def _set_unpenalised(self, name: str, predictor: str, prior: Prior) -> None:
        if prior.name != "Normal" or prior.on != "sd" or prior.parameters["mu"] != 0:
            raise BgamError(
                f"{name!r} takes a Normal prior with mu=0, not {prior}: it is one prior for all "
                "those coefficients, whatever their coding. Give any other to a term by name."
            )
        self.unpenalised_sds[predictor] = prior.parameters["sigma"]

    def _set_null(self, name: str, key: str, prior: Prior) -> None:
        if _is_for_a_scale(prior) or abs(prior.moments[0]) > 1e-9 * prior.moments[1]:
            raise BgamError(
                f"{name!r} takes a Normal, StudentT, Cauchy, Laplace or Logistic prior about zero, "
                f"not {prior}. To expect a slope, add the line as a term, as in x + s(x), and give "
                "that its prior; to estimate the line's SD, use select=True."
            )
        self.coefficients[key] = prior

    def _set_coefficient(self, name: str, key: str, prior: Prior) -> None:
        if _is_for_a_scale(prior):
            raise BgamError(
                f"The prior for {name!r}, {prior}, is for a scale or is bounded. A coefficient "
                "takes Normal, StudentT, Cauchy, Laplace or Logistic; to constrain one, extend "
                "the model that to_pymc() returns."
            )
        self.coefficients[key] = prior


def _look_up(
    name: str, targets: Mapping[str, list[tuple[str, str]]], argument: str
) -> list[tuple[str, str]]:
    """Return what a key covers, however it is spaced."""
    spelled = {"".join(each.split()): covered for each, covered in targets.items()}
    if (covered := targets.get(name) or spelled.get("".join(str(name).split()))) is None:
        raise unknown(f"name in {argument}", name, targets)
    return covered


def _is_for_a_scale(prior: Prior) -> bool:
    return bool(np.isfinite(prior.support).any()) or prior.on != "sd"
