"""Enlarge each basis whose ``k`` was left out, until it no longer limits a fit by REML.

A larger basis costs time but no accuracy, since the penalty decides the smoothness. So the rule
is generous: one that waited for a significant misfit would leave the bands too narrow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.design.build import Plan
from bgam.design.data.covariate import Factor, Numeric, covariate_values
from bgam.design.smooths.margin import Choice
from bgam.design.smooths.sizes import FreeBasis, Place
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.engines.empirical.fitting import Optimum, pilot_fit
from bgam.errors import BgamError
from bgam.sizing.misfit import misfit, robust_weights, row_scores
from bgam.sizing.stiffness import learn_stiffness
from bgam.specification import Specification
from bgam.threads import one_blas_thread, quietly

# A basis grows if the fit uses this share of its penalised functions, less so many for each k;
# or if the residuals show a pattern that is this unlikely by chance.
USED, SPARE = 0.65, 2.0
LEVEL = 0.005
# A curve with this share of that load is bent enough to show where it bends.
BENT = 0.6
# Growth for such a pattern stands if it improves the REML score by this much.
GAIN = 1.0
# What one step multiplies k by.
STEP, MARGIN_STEP = 2.0, 1.6
# Growth stops short of so many columns in a term, or in one subject's curve; so many coefficients
# outside the random effects; and so many numbers in the model matrix.
WIDEST, WIDEST_RANDOM, COEFFICIENTS, NUMBERS = 400, 40, 1200, 200_000_000
# Where the noise is estimated, a term has at most this many columns for each row.
MOST_ROWS = 0.7
# The dispersion of counts beyond which their curves would follow the noise.
OVERDISPERSED = 1.3


def grow(
    spec: Specification, bases: list[FreeBasis], plan: Plan
) -> tuple[Specification, Optimum | None]:
    """Return the model with its final bases, and its pilot fit if it has had one."""
    choices: dict[Place, Choice] = {}
    pilot = None
    # Beside correlated errors no one pilot has the terms of both the mean and sigma.
    for names in [{"mu"}, {"sigma"}] if spec.scaled_errors else [set(spec.design.predictors)]:
        with one_blas_thread(), np.errstate(all="ignore"):
            if trial := _Trial.of(spec, bases, choices, names):
                trial = _settled(trial, plan)
                spec, choices, pilot = trial.spec, trial.choices, trial.pilot
    return spec, pilot


def _settled(trial: _Trial, plan: Plan) -> _Trial:
    """Make changes for as long as any is asked for."""
    tried: set[tuple[Place, str]] = set()
    while proposal := trial.proposal(tried):
        kind, changes = proposal
        choices, larger = trial.choices | changes, None
        with suppress(BgamError), quietly():  # The first design has given every warning.
            design, bases = plan(choices)
            larger = _Trial.of(replace(trial.spec, design=design), bases, choices, trial.predictors)
        # A pattern that more functions do not take up was chance, or is not in the mean curve.
        if larger and (kind != "pattern" or larger.value < trial.value - GAIN):
            trial = larger
        else:
            tried |= {(place, kind) for place in changes}
    return trial


@dataclass(frozen=True, eq=False)
class _Trial:
    """The model under some choices, with the free bases of some predictors and a pilot fit."""

    spec: Specification
    bases: list[FreeBasis]
    choices: dict[Place, Choice]
    predictors: set[str]
    pilot: Optimum

    @classmethod
    def of(
        cls,
        spec: Specification,
        bases: list[FreeBasis],
        choices: dict[Place, Choice],
        predictors: set[str],
    ) -> Self | None:
        """Return None if there is no such basis, or no fit: the summary then names any misfit."""
        bases = [b for b in bases if {term.predictor for term in b.terms} <= predictors]
        fitted = spec
        if "mu" not in predictors:
            own = tuple(p for p in spec.parameters if p.key in spec.term_keys)
            fitted = replace(spec, structure=None, series=None, parameters=own)
        with suppress(BgamError, np.linalg.LinAlgError):
            return cls(spec, bases, choices, predictors, pilot_fit(fitted)) if bases else None
        return None

    @property
    def value(self) -> float:
        return self.pilot.state.value

    @cached_property
    def scores(self) -> dict[str, Floats]:
        """The rows' scores for each predictor that has a free basis."""
        model, state = self.pilot.criterion.model, self.pilot.state
        etas = dict(
            zip(model.spec.design.predictors, model.layout.predict(state.mode.delta), strict=True)
        )
        names = {term.predictor for basis in self.bases for term in basis.terms}
        return {name: row_scores(model.spec, state.hyper, etas, name) for name in names}

    @cached_property
    def loads(self) -> dict[FreeBasis, float]:
        return _loads(self.pilot, self.bases)

    @cached_property
    def tempered(self) -> Optimum:
        """The pilot, or for overdispersed counts that of their quasi-likelihood."""
        if not (self.spec.family_keys or self.spec.modelled):
            _, information, squares = self.scores["mu"].sum(axis=1)
            if squares > OVERDISPERSED * information:
                return self._reweighted(information / squares)
        return self.pilot

    def _reweighted(self, factors: Floats) -> Optimum:
        response = replace(self.spec.response, weights=self.spec.response.weights * factors)
        weighted = replace(self.spec, response=response)
        return (self.of(weighted, self.bases, {}, self.predictors) or self).pilot

    def proposal(self, tried: set[tuple[Place, str]]) -> tuple[str, dict[Place, Choice]] | None:
        """Return the first kind of change that some bases ask for and have not `tried`."""
        # The misfit of a full basis may show along other covariates too, so that comes first.
        kinds = {"full": self._fuller, "pattern": self._finer, "uneven": self._graded}
        for kind, propose in kinds.items():
            if changes := propose([b for b in self.bases if (b.place, kind) not in tried]):
                return kind, changes
        return None

    def _fuller(self, bases: list[FreeBasis]) -> dict[Place, Choice]:
        full = [basis for basis in bases if basis.k < basis.most and self.loads[basis] > 1]
        loads = _loads(self.tempered, full) if full else {}
        return self._enlarged({b: 1 for b in sorted(full, key=lambda b: -loads[b]) if loads[b] > 1})

    def _finer(self, bases: list[FreeBasis]) -> dict[Place, Choice]:
        bases = [basis for basis in bases if basis.k < basis.most]
        terms = {term.label: term for basis in bases for term in basis.terms}
        found = {name: misfit(self.spec, t, self.scores[t.predictor]) for name, t in terms.items()}
        # One term's pattern may show along the others' covariates, so they take turns.
        name = min(found, key=found.__getitem__, default=None)
        if name is None or found[name].chance > LEVEL:
            return {}
        term, waves = terms[name], found[name].waves
        own = [basis for basis in bases if term in basis.terms]
        factor = math.prod(map(_step, own))
        count = max(math.ceil(math.log(waves / term.width, factor)), 1)
        return self._enlarged(dict.fromkeys(own, count))

    def _graded(self, bases: list[FreeBasis]) -> dict[Place, Choice]:
        """Let the bases of clearly bent curves vary their stiffness, once."""
        if self.spec.latent:
            return {}  # The pilot lacks the process, and would take it for the curve's features.
        old = {basis: self.choices.get(basis.place, Choice()) for basis in bases}
        bent = [b for b in bases if old[b].growth > 1 or (self.loads[b] > BENT and b.k < b.most)]
        even = [
            basis for basis in bent if old[basis].stiffness is None and basis.values is not None
        ]
        found = _stiffnesses(self.tempered, even) if even else {}
        if found and self.pilot.criterion.spec.normal_response is not None:
            # An outlier, or a stretch with more noise, is no reason for a curve to bend there.
            terms = [basis.terms[0] for basis in found]
            found = _stiffnesses(
                self._reweighted(robust_weights(self.spec, terms, self.scores["mu"])), found
            )
        return {b.place: Choice(max(old[b].growth, STEP), s) for b, s in found.items()}

    def _enlarged(self, steps: dict[FreeBasis, int]) -> dict[Place, Choice]:
        """Give each basis up to so many steps, in turn, for as long as there is room."""
        terms, rows = self.spec.design.terms, self.spec.copies
        widths = {term.label: float(term.width) for term in terms}
        changes: dict[Place, Choice] = {}
        for turn in range(max(steps.values(), default=0)):
            for basis in (basis for basis, count in steps.items() if count > turn):
                term, step = basis.terms[0], _step(basis)
                wider = widths | {each.label: widths[each.label] * step for each in basis.terms}
                if (
                    wider[term.label] <= (WIDEST if term.grouping is None else WIDEST_RANDOM)
                    and sum(wider[t.label] for t in terms if t.grouping is None) <= COEFFICIENTS
                    and sum(wider.values()) * len(rows) <= NUMBERS
                    and not (self.spec.family_keys and wider[term.label] > MOST_ROWS * rows.sum())
                ):
                    old = (self.choices | changes).get(basis.place, Choice())
                    changes[basis.place], widths = old._replace(growth=old.growth * step), wider
        return changes


def _stiffnesses(pilot: Optimum, bases: Iterable[FreeBasis]) -> dict[FreeBasis, Floats]:
    return {b: found for b in bases if (found := learn_stiffness(pilot, b)) is not None}


def _step(basis: FreeBasis) -> float:
    return MARGIN_STEP if basis.is_margin else STEP


def _loads(found: Optimum, bases: list[FreeBasis]) -> dict[FreeBasis, float]:
    """Say how much of each basis a fit uses, on a scale where over 1 is too much."""
    model, state = found.criterion.model, found.state
    # Each penalty has its part of the prior's dimensions. The data have taken over this share.
    used = 1 - state.mode.factor.traces()[0] / model.components.log_det(state.weights)[1]
    shares = {block.term.label: used[part.weights] for block, part in model.components.terms}
    return {
        basis: max(
            shares[term.label][list(basis.penalties)].max() / _reach(model.spec, term)
            for term in basis.terms
        )
        / max(USED - SPARE / basis.k, 0.1)
        for basis in bases
    }


def _reach(spec: Specification, term: SmoothTerm) -> float:
    """Return the share of a common basis that lies where one level of ``by`` has data."""
    if not isinstance(term.by, Factor):
        return 1.0
    table = spec.design.table
    x = covariate_values([each for each in term.covariates if isinstance(each, Numeric)], table)
    own = x[term.covers(table)]
    inside = ((x >= own.min(axis=0)) & (x <= own.max(axis=0))).all(axis=1)
    return max(float(np.average(inside, weights=spec.copies)), 0.2)
