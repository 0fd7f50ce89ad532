"""Which mean is asked for: its scale, its parameter, its terms and its random effects."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bgam import symbolic as sym
from bgam.arguments import choice, names_in
from bgam.design.data.covariate import Factor, Numeric
from bgam.design.data.frames import encode_frame
from bgam.design.data.table import Table
from bgam.design.design import Design
from bgam.design.readings import Variable, variables_of
from bgam.design.term_priors import prior_of
from bgam.design.terms.term import Term
from bgam.errors import BgamError, listing
from bgam.families.links import LINKS, Link, Rule
from bgam.families.response import Rows
from bgam.posterior import NormalPosterior
from bgam.results.estimates.layout import determines, distinct_rows
from bgam.results.estimates.linear_forms import Along
from bgam.results.means.population import TIME, WEIGHT, Input, MeanFunction, depends
from bgam.results.means.scales import (
    RANDOM,
    SCALES,
    TIMED,
    check_timed,
    read_category,
    read_centiles,
)
from bgam.specification import Specification


def subjects_of(term: Term) -> tuple[str, ...]:
    """Return the columns that name a term's subjects. A ridge, ``s(x, bs="re")``, has none."""
    return () if term.grouping is None else term.grouping.columns


@dataclass(frozen=True, eq=False)
class Estimand:
    """The definition of a mean, apart from the rows at which it is wanted.

    Attributes
    ----------
    terms
        The positions of the design's terms that count.
    partial
        Whether only those terms count, without the offset and the latent process.
    observed
        Whether every linear predictor counts, as it does when observations are drawn. On the link
        scale, each category's is then wanted in turn.
    bare
        Whether ``mu`` itself is wanted, where that is not the mean of the response.
    known
        The random terms that are at their fitted effects whatever `random` is, because the
        question names their levels.
    q
        The probabilities of the centiles, if those are wanted in place of a mean.
    """

    spec: Specification
    scale: str
    random: str
    parameter: str
    terms: tuple[int, ...]
    partial: bool = False
    observed: bool = False
    bare: bool = False
    known: tuple[int, ...] = ()
    q: tuple[float, ...] = ()
    _functions: dict[tuple, MeanFunction] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        spec: Specification,
        scale: str,
        random: str,
        parameter: str | None,
        exclude: str | Sequence[str],
        q: Any = None,
    ) -> Estimand:
        """Check a user's arguments."""
        choice("scale", scale, SCALES)
        choice("value of random", random, RANDOM)
        q = read_centiles(spec, scale, parameter, q)
        check_timed(spec, scale, parameter)
        each = bool(spec.family.contrasts) and scale == "link" and parameter is None
        if spec.family.contrasts:
            scale, parameter = read_category(spec.family.contrasts, scale, parameter)
        # An ordinal model has no mu apart from its linear predictor.
        bare = parameter == "mu" and not spec.family.scores
        parameter = "mu" if parameter is None else parameter
        choice("parameter with a formula", parameter, spec.design.predictors)
        if scale == "probability" and (not spec.family.scores or parameter != "mu"):
            raise BgamError(
                "scale='probability' gives the categories of an ordinal or multinomial model, but "
                f"the family is {spec.family.name}. Use scale='response'."
            )
        left_out = {i for label in names_in(exclude, "exclude") for i in spec.design.select(label)}
        terms = tuple(i for i in range(len(spec.design.terms)) if i not in left_out)
        return cls(spec, scale, random, parameter, terms, bare=bare, observed=bool(q) or each, q=q)

    def on(self, design: Design) -> Estimand:
        """Return the same mean, of the model written another way."""
        return replace(self, spec=replace(self.spec, design=design))

    def naming(self, columns: Collection[str] | None = None) -> Estimand:
        """Settle whose mean it is, given the columns whose values a curve names.

        A level that is named keeps its fitted effects. The rows of a prediction, for which
        `columns` is None, name every level that a term without a grouping reads.
        """
        design, estimand = self.spec.design, self
        if known := [n for n in self._grouped if self._is_spelled_out(n, columns)]:
            estimand = replace(self, known=tuple(known))
        named = [c for c in columns or () if c in estimand.subject_columns]
        subjects = [c for c in named if c not in estimand.covariates]
        if subjects and self.random == "population":
            codes = distinct_rows(design.data, named)[0]

            def is_named(grouping: Sequence[str]) -> bool:
                return determines(codes, distinct_rows(design.data, grouping)[0])

            known += [n for n in estimand._grouped if is_named(subjects_of(design.terms[n]))]
            if is_named(estimand.subject_columns):
                estimand = replace(estimand, random="fitted")
            elif set(subjects) <= {c for n in known for c in subjects_of(design.terms[n])}:
                estimand = replace(estimand, known=tuple(known))
            else:
                raise BgamError(
                    f"{listing(subjects)} does not pick out one subject. Name all of "
                    f"{listing(estimand.subject_columns)}, or pass random='fitted'."
                )
        if estimand.averaged or estimand.random == "new":
            for number in estimand._grouped:
                prior_of(design.terms[number]).require_known(f"random={estimand.random!r}")
        if estimand.averaged and estimand._moving_effects:
            raise BgamError(
                f"Survival cannot be averaged over {estimand._moving_effects[0]}, which changes "
                "with time. Use random='typical' or 'new', or random='fitted' with "
                "others='average' for the data's own subjects."
            )
        if estimand.averaged and estimand.obstacle:
            raise BgamError(
                f"The population {'centile' if self.q else 'mean'} does not exist "
                f"{estimand.obstacle}. Use random='typical' for a subject whose random effects are "
                "zero, random='new' for the median and range of new subjects, or scale='link'."
            )
        return estimand

    @property
    def is_timed(self) -> bool:
        """Whether it takes in all that happens up to a time, and not one instant."""
        return self.scale in TIMED or (self.observed and self.spec.family.running)

    @cached_property
    def time(self) -> str | None:
        """The column of the time to an event, if it is one of the things that the mean reads."""
        design = self.spec.design
        runs = design.clock and any(design.clock.column in term.columns for term in self.used)
        return design.outcome.time if runs or self.is_timed else None

    @property
    def _moving_effects(self) -> list[str]:
        design, own = self.spec.design, self.terms_of("mu", random=True) * self.is_timed
        return [design.terms[number].label for number in own if number in design.moving]

    @property
    def _grouped(self) -> list[int]:
        return [number for name in self.predictors for number in self.terms_of(name, random=True)]

    def _is_spelled_out(self, number: int, columns: Collection[str] | None) -> bool:
        """Tell whether a named fixed factor gives a random term's levels, as ``by=g`` does."""
        design = self.spec.design
        term = design.terms[number]
        assert term.grouping is not None
        return any(
            determines(each.codes(design.table), term.grouping.codes(design.table))
            for other in self.terms_of(term.predictor, random=False)
            for each in variables_of(design.terms[other])
            if isinstance(each, Factor)
            and len(each.levels) >= len(term.grouping.levels)
            and (columns is None or set(each.columns) <= set(columns))
        )

    @cached_property
    def expressions(self) -> list[sym.Value]:
        """The mean in terms of the predictors and hyperparameters; one for each category.

        Centiles have no formula. For each, the density says what it depends on.
        """
        spec = self.spec
        etas = {name: Input("eta", name).symbol for name in spec.design.predictors}
        if self.scale == "link":
            return [etas[self.parameter]]
        values = spec.family_values({key: sym.symbol(key) for key in spec.family_keys}, etas)
        if self.parameter != "mu":
            return [values[self.parameter]]
        if self.scale == "probability":
            return spec.family.probabilities(etas["mu"], values)
        if self.bare:
            return [spec.family.link.inverse(etas["mu"])]
        rows = Rows(None, 1.0 if spec.design.weights is None else WEIGHT.symbol)
        if self.scale in TIMED:
            # Times are those of a row of weight 1, whatever the weights of the data.
            log_survival = spec.family.log_survival(TIME.symbol, etas["mu"], values)
            return [sym.exp(log_survival) if self.scale == "survival" else 0.0 - log_survival]
        if self.q:
            rows = rows._replace(y=sym.symbol("response"))
            return [spec.family.row_log_density(rows, etas["mu"], values)] * len(self.q)
        return [spec.family.expected(rows, etas["mu"], values)]

    @cached_property
    def weight_column(self) -> str | None:
        """The column of weights, if a row's mean depends on its weight."""
        weights = self.spec.design.weights
        return weights if weights and depends(self.expressions[0], [WEIGHT.symbol])[0] else None

    @property
    def is_identity(self) -> bool:
        """Whether the mean is the linear predictor itself."""
        return self.expressions[0] is Input("eta", self.parameter).symbol

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        """The predictors that the mean depends on, its own first."""
        others = [name for name in self.spec.design.predictors if name != self.parameter]
        matter = depends(self.expressions[0], [Input("eta", name).symbol for name in others])
        return (self.parameter, *(name for name, used in zip(others, matter, strict=True) if used))

    @property
    def predictors(self) -> tuple[str, ...]:
        """The predictors that must be evaluated."""
        return self.spec.design.predictors if self.observed else self.arguments

    def terms_of(self, predictor: str, *, random: bool) -> list[int]:
        """Return the terms of a predictor that `random` governs, or else the others."""
        terms = self.spec.design.terms
        # The main predictor is part of each category's log odds.
        odds = self.scale == "link" and predictor in self.spec.family.contrasts
        return [
            number
            for number in self.terms
            if terms[number].predictor in (predictor, "mu" if odds else None)
            and (bool(subjects_of(terms[number])) and number not in self.known) == random
        ]

    def fitted_terms(self, predictor: str) -> list[int]:
        """Return the terms of a predictor that take their coefficients from the posterior."""
        subjects = self.terms_of(predictor, random=True) if self.random == "fitted" else []
        return self.terms_of(predictor, random=False) + subjects

    @cached_property
    def used(self) -> list[Term]:
        """The terms whose variables the mean depends on."""
        numbers = {n for name in self.predictors for n in self.terms_of(name, random=False)}
        numbers.update(self._grouped if self.individual or self.averaged else ())
        return [self.spec.design.terms[number] for number in sorted(numbers)]

    @cached_property
    def variables(self) -> list[Variable]:
        """What those terms read, the smooths' variables first."""
        terms = sorted(self.used, key=lambda term: term.kind != "smooth")
        return list({(type(v), v.expression): v for t in terms for v in variables_of(t)}.values())

    def has_latent(self, predictor: str) -> bool:
        """Tell whether a latent process counts in a predictor."""
        return self.spec.latent and predictor == "mu" and not self.partial

    @cached_property
    def varying(self) -> tuple[str, ...]:
        """The predictors that differ between subjects."""
        return tuple(
            name
            for name in self.predictors
            if self.terms_of(name, random=True) or self.has_latent(name)
        )

    @property
    def averaged(self) -> bool:
        """Whether integrating the random effects out is asked for and changes anything."""
        return self.random == "population" and bool(self.varying) and not self.is_identity

    @property
    def individual(self) -> bool:
        """Whether each row has a subject of its own."""
        return self.random in ("fitted", "new") and bool(self.varying)

    @cached_property
    def heavy_terms(self) -> tuple[int, ...]:
        """The random terms that are not normal, where their shape matters to an average."""
        names = [name for name in self.arguments if self._rule(name) != "identity"]
        numbers = [n for name in names for n in self.terms_of(name, random=True)]
        heavy = (n for n in numbers if not prior_of(self.spec.design.terms[n]).gaussian)
        return () if self.is_identity or self.q else tuple(heavy)

    @cached_property
    def obstacle(self) -> str | None:
        """Why the population mean is undefined or infinite, if it is."""
        family = self.spec.family
        if self._moving_effects:
            return f"in closed form, as {self._moving_effects[0]} changes with time"
        for term in (self.spec.design.terms[number] for number in self.heavy_terms):
            if self._rule(term.predictor) == "log" or self.scale == "cumulative_hazard":
                return f"under a log link, where the heavy tails of {term.label} make it infinite"
            if term.predictor == "mu" and not family.link.unitless:
                return (
                    f"under the {family.link.name} link, where the heavy tails of {term.label} "
                    "leave it without a finite estimate"
                )
        if self.scale == "link" or self.parameter != "mu":
            return None
        if "mu" in self.varying and family.link.has_pole:
            return f"under the {family.link.name} link, where a normal effect can reach its pole"
        if self.q:
            wall = "mu" in self.varying and family.walls
            return f"under the {family.link.name} link, which has a limit" if wall else None
        if not (self.bare or self.scale == "survival") and (
            names := [n for n in family.explosive if n in self.varying]
        ):
            return (
                f"for a {family.name} response whose {names[0]} has random effects: it is infinite"
            )
        return None

    @property
    def unbounded(self) -> bool:
        """Whether the mean grows exponentially with a predictor that differs between subjects."""
        return not self.q and any(self._rule(name) in ("log", "growing") for name in self.varying)

    def _rule(self, predictor: str) -> Rule:
        if self.scale == "survival" or (self.scale in TIMED and not self.spec.family.running):
            return "quadrature"
        of_response = self.parameter == "mu" and not self.bare and self.scale != "link"
        own = self.spec.family.averaging(predictor) if of_response else None
        return own or self.link_of(predictor).averaging

    def link_of(self, predictor: str) -> Link:
        """Return the link between a predictor and its parameter."""
        if predictor in self.spec.family.location_predictors:
            return self.spec.family.link
        own = next(p for p in self.spec.modelled if p.key == predictor)
        return LINKS[("identity", "log", "logit")[np.isfinite([own.lower, own.upper]).sum()]]

    def function(self, category: int, along: Along, averaged: bool) -> MeanFunction:
        """Return the mean or a derivative as a function of the predictors."""
        key = category, along, averaged
        if key not in self._functions:
            terms = self.spec.design.terms
            # `Mean` averages over the other terms.
            normal = {
                name: set(self.terms_of(name, random=True)) - set(self.heavy_terms)
                for name in self.arguments
            }
            names = [n for n in self.arguments if averaged and (normal[n] or self.has_latent(n))]
            reads = {name: {c for i in normal[name] for c in terms[i].columns} for name in names}
            rules = {name: self._rule(name) for name in names}
            self._functions[key] = MeanFunction.build(
                self.expressions[category],
                self.arguments,
                self.spec.family_keys,
                rules,
                reads,
                along,
                self.weight_column is not None,
                self.scale in TIMED,
            )
        return self._functions[key]

    def is_monotone(self, posterior: NormalPosterior) -> bool:
        """Tell whether the mean is one increasing function of its predictor in every draw."""
        moving = [sym.symbol(key) for key in posterior.drawn_keys]
        return (
            self.scale == "response"
            and len(self.arguments) == 1
            and not self.averaged
            and self.weight_column is None
            and (self.parameter != "mu" or self.spec.family.link.increasing)
            and not any(depends(self.expressions[0], moving))
        )

    @cached_property
    def subject_columns(self) -> tuple[str, ...]:
        """The columns that name a subject."""
        design, structure = self.spec.design, self.spec.structure
        columns = [c for number in self._grouped for c in subjects_of(design.terms[number])]
        if structure is not None and any(map(self.has_latent, self.predictors)):
            columns += structure.factors
        return tuple(dict.fromkeys(columns))

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the mean reads, but for offsets, weights and `subject_columns`."""
        design, structure = self.spec.design, self.spec.structure
        known = [design.terms[number] for number in self.known]
        columns = [
            name
            for term in self.used
            for name in term.columns
            if term in known or name not in subjects_of(term)
        ]
        if structure is not None and self.individual and any(map(self.has_latent, self.predictors)):
            columns += structure.numerics
        if self.time is not None:
            # An event time that is to be drawn is not given.
            columns = (
                [c for c in columns if c != self.time] if self.observed else [*columns, self.time]
            )
        return tuple(dict.fromkeys(columns))

    @cached_property
    def fitted_columns(self) -> tuple[str, ...]:
        """The columns that name the subjects whose fitted effects count."""
        design = self.spec.design
        columns = [c for number in self.known for c in subjects_of(design.terms[number])]
        columns += self.subject_columns if self.random == "fitted" else ()
        return tuple(dict.fromkeys(columns))

    @cached_property
    def offsets(self) -> tuple[Numeric, ...]:
        """The offsets of the predictors."""
        names = () if self.partial else self.predictors
        return tuple(offset for name in names for offset in self.spec.design.offsets[name])

    @cached_property
    def offset_columns(self) -> tuple[str, ...]:
        """The columns that the offsets read."""
        names = (name for offset in self.offsets for name in offset.columns)
        return tuple(dict.fromkeys(name for name in names if name != self.time))

    def is_factor(self, name: str) -> bool:
        """Tell whether a column takes levels here, and not a range of numbers."""
        design = self.spec.design
        if design.columns[name].levels is None:
            return False
        if design.columns[name].kind == "factor" or name in self.labels_only:
            return True
        if name in self.fitted_columns or (self.individual and name in self.subject_columns):
            return True
        variables = variables_of(tuple(t for t in design.terms if t.predictor in self.predictors))
        return any(isinstance(each, Factor) and name in each.columns for each in variables)

    def is_number(self, name: str) -> bool:
        """Tell whether a column has one number in each row."""
        return not (self.is_factor(name) or self.spec.design.columns[name].entries)

    @cached_property
    def labels_only(self) -> set[str]:
        """The columns that only ever name subjects, so that a new label may be of any type."""
        design, structure = self.spec.design, self.spec.structure
        read = {c for term in design.terms for c in term.columns if c not in subjects_of(term)}
        read.update(*map(design.offset_columns, design.predictors), design.response_columns)
        read.update(structure.numerics if structure else (), filter(None, [design.weights]))
        return {name for name, column in design.columns.items() if column.levels} - read

    def encode(self, frame: pd.DataFrame) -> Table:
        """Encode every column of a frame."""
        columns = (self.spec.design.columns[name] for name in frame.columns)
        read = [replace(c, kind="factor") if c.name in self.labels_only else c for c in columns]
        return encode_frame(frame, read)

    def __reduce__(self) -> tuple[type, tuple]:
        # The cached expressions and functions belong to one process.
        return Estimand, tuple(getattr(self, each.name) for each in fields(self) if each.init)
