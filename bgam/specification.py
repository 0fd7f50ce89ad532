"""A model as plain data: its design, family, errors and priors."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bgam.arrays import Floats, Ints
from bgam.correlation import Series, Structure
from bgam.design.design import Design
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.design.term_priors import TermPrior, prior_of
from bgam.design.term_priors.base import standard_deviation
from bgam.design.terms.term import Term, prefix_of
from bgam.families import Family
from bgam.families.hazard import EXPOSURE
from bgam.families.response import Response
from bgam.priors import Parameter, Prior, Report

LATENT_SD = "latent_sd"
# The default prior SD of an unpenalised coefficient, in units of the prior scale.
UNPENALISED_SD = 10.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Specification:
    """Everything that defines a posterior, and nothing that depends on how it is computed.

    In the methods, `hyper` maps the key of each of `parameters` and `fixed` to a number, an array
    of draws or a symbolic expression.

    Attributes
    ----------
    structure, series
        The correlation structure as the user gave it, and bound to the rows.
    latent
        Whether `series` is a process added to the linear predictor, with the SD ``latent_sd``,
        rather than the correlation of Gaussian errors.
    parameters
        The scalar hyperparameters that are estimated.
    fixed
        The values of those that ``fixed=`` holds, by key. A posterior has them among its draws.
    modelled
        The family's parameters that have a formula. Their bounds give their links.
    prior_scale
        The size of a large effect on the main linear predictor.
    named_priors
        The priors that the user put on coefficients, by coefficient name, and on the unpenalised
        parts of smooths, by `null_key`.
    unpenalised_sds
        By predictor, the prior SD of the other unpenalised coefficients, where it was given or
        widened.
    resistant
        Whether outlying rows count less when those coefficients' columns are standardised.
    correlation_priors
        The LKJ prior of each correlated random effect, by term label.
    custom_priors
        The keys of ``priors=``.
    given_keys
        The hyperparameters that those cover; None in a saved fit that did not record them.
    like_mgcv
        Whether to give mgcv's answer where bgam has a better one.
    """

    design: Design
    family: Family
    response: Response
    structure: Structure | None = None
    series: Series | None = None
    latent: bool = False
    parameters: tuple[Parameter, ...]
    fixed: Mapping[str, float] = field(default_factory=dict)
    modelled: tuple[Parameter, ...] = ()
    prior_scale: float
    named_priors: Mapping[str, Prior]
    unpenalised_sds: Mapping[str, float] = field(default_factory=dict)
    resistant: bool = False
    correlation_priors: Mapping[str, Prior]
    custom_priors: tuple[str, ...] = ()
    given_keys: tuple[str, ...] | None = None
    like_mgcv: bool = False

    #: What takes the place of the engines' own kinds of likelihood, if its rows are not separate.
    likelihood: ClassVar[Any] = None

    @property
    def observed(self) -> Specification:
        """The model with a row for each of the data's, where it had others for an engine."""
        return self

    @cached_property
    def chosen_keys(self) -> set[str]:
        """The hyperparameters whose prior the user chose."""
        if self.given_keys is not None:
            return set(self.given_keys)
        defaults = self.without_priors().parameters
        return {p.key for p in self.parameters if p not in defaults}

    @cached_property
    def coefficient_priors(self) -> dict[int, Prior]:
        """The priors that the user put on unpenalised coordinates, by position."""
        return {j: prior for name, prior in self.named_priors.items() for j in self.places(name)}

    @cached_property
    def nulls(self) -> dict[str, range]:
        """The positions of each smooth's unpenalised coordinates, which are its last, by key."""
        return {
            null_key(term.label): range(where.stop - count, where.stop)
            for term, where in zip(self.design.terms, self.design.slices, strict=True)
            if (count := null_dimension(term))
        }

    def places(self, name: str) -> Sequence[int]:
        """Return the positions of the coordinates that a key of `named_priors` covers."""
        return self.nulls.get(name) or [self.design.coefficient_names.index(name)]

    @cached_property
    def term_priors(self) -> tuple[TermPrior, ...]:
        """The prior of each term that has penalties."""
        return tuple(prior_of(term) for term in self.design.terms if term.penalties)

    @property
    def normal_priors(self) -> bool:
        """Whether all of those are normal."""
        return all(prior.gaussian for prior in self.term_priors)

    @property
    def known_priors(self) -> bool:
        """Whether none of them was replaced in PyMC."""
        return all(prior.known for prior in self.term_priors)

    @cached_property
    def term_keys(self) -> set[str]:
        """The keys of the terms' hyperparameters."""
        return {p.key for prior in self.term_priors for p in prior.parameters(1.0)}

    @cached_property
    def joint_keys(self) -> set[str]:
        """The keys of those that have a prior only together, as correlations do."""
        return {p.key for prior in self.term_priors for p in prior.joint}

    @cached_property
    def family_keys(self) -> tuple[str, ...]:
        """The keys of the family's parameters that are estimated as single numbers."""
        own = {parameter.key for parameter in self.family.parameters(self.response)}
        return tuple(parameter.key for parameter in self.parameters if parameter.key in own)

    @cached_property
    def family_fixed(self) -> dict[str, float]:
        """The family's parameters that are held."""
        own = self.family.parameters(self.response) if self.fixed else ()
        return {p.key: self.fixed[p.key] for p in own if p.key in self.fixed}

    @property
    def known_scale(self) -> bool:
        """Whether the family has no scale, or has it held."""
        return self.family.dispersion is None or self.family.dispersion in self.fixed

    def fixed_draws(self, size: int) -> dict[str, Floats]:
        """Return `fixed` as draws."""
        return {key: np.full(size, value) for key, value in self.fixed.items()}

    @cached_property
    def normal_response(self) -> Floats | None:
        """The vector that is normal about the linear predictor with one ``sigma``, if any."""
        return None if self.modelled else self.family.normal_response(self.response)

    @property
    def scaled_errors(self) -> bool:
        """Whether the errors are correlated, and a formula gives each row's ``sigma``."""
        return bool(self.modelled) and self.series is not None and not self.latent

    @property
    def spread_predictor(self) -> int | None:
        """The number of the predictor that gives the family's dispersion, if one does."""
        names = list(self.design.predictors)
        return names.index(name) if (name := self.family.dispersion) in names else None

    @property
    def visit(self) -> str | None:
        """The column for each of whose values the errors have an SD, though no formula says so."""
        implied = len(self.design.predictors) > len(self.design.formulas)
        return self.structure.visit if implied and self.structure else None

    @cached_property
    def copies(self) -> Floats:
        """How many rows each row stands for: its case weight, or else 1."""
        return self.family.case_weights(self.response.rows) * np.ones(len(self.response.y))

    @cached_property
    def counts(self) -> Floats:
        """How many single observations each row stands for: its copies times its trials."""
        return self.copies * self.response.trials

    def scale_of(self, predictor: str) -> float:
        """Return the prior scale of a linear predictor."""
        return {"mu": self.prior_scale, **self.family.effect_sizes}.get(predictor, 1.0)

    def unpenalised_sd(self, predictor: str) -> float:
        """Return the prior SD of a predictor's standardised, unpenalised coefficients."""
        return self.unpenalised_sds.get(predictor, UNPENALISED_SD * self.scale_of(predictor))

    def log_hyperprior(self, zs: Sequence[Any]) -> Any:
        """Return the log prior density of the unconstrained hyperparameters."""
        pairs = zip(self.parameters, zs, strict=True)
        return sum(p.log_prior(p.constrain(z)) + p.log_jacobian(z) for p, z in pairs)

    def taus(self, hyper: Mapping[str, Any]) -> dict[str, Any]:
        """Return each penalty's ``tau`` by label, the fixed ones too."""
        reports = (prior.report(hyper)["tau"] for prior in self.term_priors)
        return {label: tau for report in reports for label, tau in report.items()}

    def family_values(self, hyper: Mapping[str, Any], etas: Mapping[str, Any]) -> dict[str, Any]:
        """Return the family's parameters on their natural scale, from numbers or formulas."""
        values = {key: hyper[key] for key in self.family_keys}
        values |= {key: hyper.get(key, value) for key, value in self.family_fixed.items()}
        values |= {EXPOSURE: etas[EXPOSURE]} if EXPOSURE in etas else {}
        return values | {p.key: p.constrain(etas[p.key]) for p in self.modelled}

    def report(self, hyper: Mapping[str, Any]) -> Report:
        """Return the hyperparameters under the names and in the units that users see."""
        shape = np.broadcast_shapes(*(np.shape(value) for value in hyper.values()))

        def table(columns: Mapping[str, Any]) -> tuple[tuple[str, ...], Floats]:
            values = [np.broadcast_to(value, shape) for value in columns.values()]
            return tuple(columns), np.stack(values, axis=-1)

        variables: dict[str, dict[str, Any]] = {}
        for prior in self.term_priors:
            for name, columns in prior.report(hyper).items():
                variables.setdefault(name, {}).update(columns)
        report: Report = {name: table(columns) for name, columns in variables.items()}
        own = (*self.family_keys, *self.family_fixed)
        report |= self.family.report({key: hyper[key] for key in own})
        if self.series is not None:
            report |= self.series.report(hyper)
        if self.latent:
            report[LATENT_SD] = (None, np.asarray(hyper[LATENT_SD]))
        return report

    def describe_priors(self) -> list[tuple[str, str]]:
        """List every prior as its key in ``priors=`` and a description."""
        rows = []
        for predictor in self.design.predictors:
            key, sd = unpenalised_key(predictor), self.unpenalised_sd(predictor)
            rows.append((key, f"Normal(sigma={sd:.4g}) on orthogonal, standardised columns"))
            for term, where in zip(self.design.terms, self.design.slices, strict=True):
                name = term.label if term.kind != "smooth" else null_key(term.label)
                own = self.nulls.get(name, () if term.penalties else range(where.start, where.stop))
                if term.predictor == predictor and set(own) - self.coefficient_priors.keys():
                    rows.append((name, f"part of {key}"))
        rows += [(name, str(prior)) for name, prior in self.named_priors.items()]
        rows += [(f"corr[{label}]", str(p)) for label, p in self.correlation_priors.items()]
        rows += [(p.key, str(p.prior)) for p in self.parameters if p.key not in self.joint_keys]
        penalties = [p for term in self.design.terms for p in term.penalties]
        fixed = {p.key: p.fixed for p in penalties if p.fixed is not None} | dict(self.fixed)
        return rows + [(key, f"fixed at {value:g}") for key, value in fixed.items()]

    def without_priors(self) -> Specification:
        """Return the model as it is without the user's priors, and the bounds they bring."""
        if not self.custom_priors:
            return self
        parameters = default_parameters(self.design, self.family, self.response, self.series)
        return replace(
            self,
            parameters=tuple(p for p in parameters if p.key not in self.fixed),
            named_priors={},
            unpenalised_sds={},
            custom_priors=(),
            given_keys=(),
        )

    def with_normal_priors(self) -> Specification:
        """Return the model with normal effects in place of any others."""
        return self._with_normal({prior.term for prior in self.term_priors if not prior.gaussian})

    @property
    def shaped(self) -> bool:
        """Whether a term is held to a shape."""
        return any(prior.bends for prior in self.term_priors)

    def without_shapes(self) -> Specification:
        """Return the model in which the same bases have the usual prior, and may take any shape."""
        return self._with_normal({prior.term for prior in self.term_priors if prior.bends})

    def _with_normal(self, others: set[Term]) -> Specification:
        if not others:
            return self
        terms = tuple(
            replace(term, distribution="gaussian") if term in others else term
            for term in self.design.terms
        )
        normal = replace(self, design=replace(self.design, terms=terms))
        lost = self.term_keys - normal.term_keys
        # A shape's tau has other units than the usual one, and so another prior.
        usual = {
            p.key: p
            for term in others
            if prior_of(term).bends
            for p in TermPrior(term).parameters(self.scale_of(term.predictor))
        }
        kept = {p.key: p for p in self.parameters if p.key not in lost} | usual
        fixed = {key: value for key, value in self.fixed.items() if key not in usual}
        return replace(normal, parameters=tuple(kept.values()), fixed=fixed)

    def with_replaced(self, labels: Collection[str]) -> Specification:
        """Return the model with the priors of some terms marked as replaced, and so unknown."""
        if not labels:
            return self
        terms = tuple(
            replace(term, distribution="replaced") if term.label in labels else term
            for term in self.design.terms
        )
        return replace(self, design=replace(self.design, terms=terms))

    def holds_series(self, codes: Ints) -> bool:
        """Tell whether each series lies within one level of a factor."""
        if self.series is None:
            return True
        level = np.empty(self.series.codes.max() + 1, np.int64)
        level[self.series.codes] = codes
        return bool((level[self.series.codes] == codes).all())

    def series_at(self, rows: pd.DataFrame) -> Series:
        """Bind the model's correlation structure to other rows."""
        assert self.series is not None and self.structure is not None
        return self.series.rebind(rows, times(self.design, self.structure, rows))

    def subset(self, rows: Ints, copies: Floats | None = None) -> Specification:
        """Return the same terms and priors on some rows, or on so many `copies` of each."""
        response = self.response.take(rows)
        if copies is not None and not self.family.precision_weights:
            response = replace(response, weights=copies)
        design = replace(self.design, data=self.design.data.iloc[rows])
        series = None if self.series is None else self.series_at(design.data)
        return replace(self, design=design, response=response, series=series)


def unpenalised_key(predictor: str) -> str:
    """Name the joint prior of a predictor's unpenalised coefficients."""
    return f"{prefix_of(predictor)}unpenalised"


def null_key(label: str) -> str:
    """Name the prior of a smooth's unpenalised part, as ``select=True`` names its ``tau``."""
    return f"{label}[null]"


def null_dimension(term: Term) -> int:
    """Count a smooth's functions that no penalty touches, such as its straight line."""
    return term.null_dimension if isinstance(term, SmoothTerm) and not term.shape else 0


def prior_scale(design: Design, family: Family, response: Response) -> float:
    """Return the size of a large effect on the main linear predictor.

    The terms may have to undo an offset and, without an intercept, to account for the response's
    level. So the scale is at least the offset's SD, and the response's distance from the flattest
    predictor that they can make.
    """
    scale = family.prior_scale(response)
    own = [
        pair
        for pair in zip(design.terms, design.training, strict=True)
        if pair[0].predictor == "mu"
    ]
    if family.link.unitless:
        return scale
    frequencies, offset = family.frequencies(response), design.offset(design.table)
    scale = max(scale, frequencies.sd(offset))
    if any(term.kind == "intercept" for term, _ in own):
        return scale
    start = family.start(response)
    ones = np.ones(len(start))
    columns = np.column_stack([0 * ones, *(values for term, values in own if not term.grouping)])
    columns /= np.maximum(np.abs(columns).max(axis=0), np.finfo(float).tiny)
    flattest = (
        columns @ np.linalg.lstsq(frequencies.weighted(columns), frequencies.weighted(ones))[0]
    )
    level = frequencies.mean(start - offset)
    distance = start - frequencies.mean(start) + level * (1 - flattest)
    return max(scale, float(np.sqrt(frequencies.mean(distance**2))))


def default_parameters(
    design: Design, family: Family, response: Response, series: Series | None
) -> tuple[Parameter, ...]:
    """Return a model's scalar hyperparameters with their default priors."""
    scale = prior_scale(design, family, response)
    shared: dict[str, Parameter] = {}
    sizes = {"mu": scale, **family.effect_sizes}
    for term in design.terms:
        if term.penalties:
            for parameter in prior_of(term).parameters(sizes.get(term.predictor, 1.0)):
                shared.setdefault(parameter.key, parameter)
    parameters = [*shared.values()]
    parameters += [p for p in family.parameters(response) if p.key not in design.predictors]
    if series is not None:
        parameters += series.parameters
        if family.normal_response(response) is None:
            parameters.append(standard_deviation(LATENT_SD, None, scale))
    return tuple(parameters)


def times(design: Design, structure: Structure, rows: pd.DataFrame) -> Floats | None:
    """Return the time of each row as a number, for a structure that has a time column."""
    if structure.time not in structure.numerics:
        return None
    return design.columns[structure.time].encode(rows[structure.time])
