"""Enlarge each basis whose ``k`` was left out, until it no longer limits a pilot fit.

A larger basis costs time but no accuracy, since the penalty decides the smoothness. So the rule
is generous: one that waited for a significant misfit would leave the bands too narrow. Whatever
the pilot asks for, it must ask for again once its unexplained noise has been weighted down.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bgam.design.build import Plan
from bgam.design.smooths.margin import Choice
from bgam.design.smooths.sizes import FreeBasis, Place
from bgam.engines.empirical.fitting import Optimum, pilot_fit
from bgam.errors import BgamError
from bgam.sizing.duplicates import without_duplicates
from bgam.sizing.evidence import Evidence
from bgam.sizing.stiffness import learn_stiffness, levels_off
from bgam.specification import Specification
from bgam.threads import one_blas_thread, quietly

# A larger basis is tried for a pattern in the residuals that is this unlikely by chance, and kept
# if it improves the criterion by this much.
LEVEL, GAIN = 0.005, 1.0
# With so many series, their errors cannot hide a shared curve. Nor can errors whose past leaves
# this share of their variance.
MANY_SERIES, UNCORRELATED = 10, 0.8
# With the first load a curve is no straight line, and with the second it shows where it bends.
CURVED, BENT = 0.15, 0.6
# What one step multiplies k by.
STEP, MARGIN_STEP = 2.0, 1.6
# Growth stops short of so many columns in a term, or in one subject's curve; so many coefficients
# outside the random effects; and so many numbers in the model matrix.
WIDEST, WIDEST_RANDOM, COEFFICIENTS, NUMBERS = 400, 40, 1200, 200_000_000
# Where the noise is estimated, a term has at most this many columns for each row.
MOST_ROWS = 0.7

type Changes = dict[Place, Choice]


def grow(
    spec: Specification, bases: list[FreeBasis], plan: Plan
) -> tuple[Specification, Optimum | None]:
    """Return the model with its final bases, and its pilot fit if it has had one."""
    choices: Changes = {}
    pilot = None
    # Beside correlated errors no one pilot has the terms of both the mean and sigma.
    for names in [{"mu"}, {"sigma"}] if spec.scaled_errors else [set(spec.design.predictors)]:
        # A model that no pilot fits keeps its bases, and its summary names any that limits it.
        with one_blas_thread(), np.errstate(all="ignore"), _unless_refused():
            if any(term.predictor in names for basis in bases for term in basis.terms):
                trial = _Trial.of(spec, bases, choices, names).settled(plan)
                spec, choices, pilot = trial.spec, trial.choices, trial.evidence.pilot
    final = without_duplicates(spec)
    return final, pilot if final is spec else None


@dataclass(frozen=True, eq=False)
class _Trial:
    """The model under some choices, with the evidence on the bases of some of its predictors."""

    spec: Specification
    choices: Changes
    predictors: set[str]
    evidence: Evidence

    @classmethod
    def of(
        cls, spec: Specification, bases: list[FreeBasis], choices: Changes, predictors: set[str]
    ) -> Self:
        bases = [b for b in bases if {term.predictor for term in b.terms} <= predictors]
        fitted = spec
        if "mu" not in predictors:
            own = tuple(p for p in spec.parameters if p.key in spec.term_keys)
            fitted = replace(spec, structure=None, series=None, parameters=own)
        return cls(spec, choices, predictors, Evidence(pilot_fit(fitted), bases))

    def settled(self, plan: Plan) -> Self:
        """Make changes for as long as any is asked for."""
        trial, tried = self, set[tuple[Place, str]]()
        while proposal := trial._proposal(tried):
            kind, changes = proposal
            with _unless_refused(), quietly():  # The first design has given every warning.
                design, bases = plan(choices := trial.choices | changes)
                larger = self.of(replace(self.spec, design=design), bases, choices, self.predictors)
                if kind != "pattern" or larger._gain_over(trial, changes) > GAIN:
                    trial = larger
                    continue
            tried |= {(place, kind) for place in changes}
        return trial

    def _gain_over(self, other: Self, changes: Changes) -> float:
        plain = other.evidence
        old = plain.judge(next(b.terms[0] for b in plain.bases if b.place in changes))
        new = self.evidence if old is plain else self.evidence.calmed_as(plain)
        return old.pilot.state.value - new.pilot.state.value

    def _proposal(self, tried: set[tuple[Place, str]]) -> tuple[str, Changes] | None:
        """Return the first kind of change that some bases ask for and have not `tried`."""
        # The misfit of a full basis may show along other covariates too, so that comes first.
        kinds = {
            "full": self._fuller,
            "pattern": self._finer,
            "serial": self._serial,
            "uneven": self._graded,
        }
        for kind, propose in kinds.items():
            with _unless_refused():
                if changes := propose(
                    [b for b in self.evidence.bases if (b.place, kind) not in tried]
                ):
                    return kind, changes
        return None

    def _fuller(self, bases: list[FreeBasis]) -> Changes:
        plain = self.evidence
        full = [b for b in bases if b.k < b.most and plain.loads[b] > 1]
        loads = {b: load for b in full if (load := plain.judge(b.terms[0]).loads[b]) > 1}
        return self._enlarged(dict.fromkeys(sorted(loads, key=lambda b: -loads[b]), 1))

    def _finer(self, bases: list[FreeBasis]) -> Changes:
        plain, bases = self.evidence, [basis for basis in bases if basis.k < basis.most]
        terms = dict.fromkeys(term for basis in bases for term in basis.terms)
        found = {t: plain.judge(t).misfit(t) for t in terms if plain.misfit(t).chance < LEVEL}
        # One term's pattern may show along the others' covariates, so they take turns.
        term = min(found, key=found.__getitem__, default=None)
        if term is None or found[term].chance > LEVEL:
            return {}
        own = [basis for basis in bases if term in basis.terms]
        count = math.log(found[term].waves / term.width, math.prod(map(_step, own)))
        return self._enlarged(dict.fromkeys(own, max(math.ceil(count), 1)))

    def _serial(self, bases: list[FreeBasis]) -> Changes:
        """Enlarge a curve over time, whose detail the errors' correlation may have taken up."""
        spec, hyper = self.evidence.spec, self.evidence.pilot.state.hyper
        if spec.series is None or spec.latent or spec.series.codes.max() >= MANY_SERIES:
            return {}
        rows = len(spec.copies)
        if np.exp(spec.series.whiten(hyper, np.zeros((rows, 1)))[1] / rows) > UNCORRELATED:
            return {}
        timed = [b for b in bases if spec.series.structure.time in b.terms[0].columns]
        return self._enlarged({b: 2 for b in timed if b.k < b.most and b.place not in self.choices})

    def _graded(self, bases: list[FreeBasis]) -> Changes:
        """Let the bases of bent curves vary their stiffness, once."""
        if self.spec.latent:
            return {}  # The pilot lacks the process, and would take it for the curve's features.
        plain, changes = self.evidence, {}
        for basis in bases:
            old = self.choices.get(basis.place, Choice())
            if basis.values is None or old.stiffness is not None:
                continue
            bent = old.growth > 1 or (plain.loads[basis] > BENT and basis.k < basis.most)
            steep = plain.loads[basis] > CURVED and levels_off(plain.pilot, basis)
            learn = partial(learn_stiffness, basis=basis, bent=bent, steep=steep)
            if (bent or steep) and (found := learn(plain.pilot)) is not None:
                calm = plain.judge(basis.terms[0])
                found = found if calm is plain else learn(calm.pilot)
                if found is not None:
                    changes[basis.place] = Choice(max(old.growth, STEP if bent else 1.0), found)
        return changes

    def _enlarged(self, steps: dict[FreeBasis, int]) -> Changes:
        """Give each basis up to so many steps, in turn, for as long as there is room."""
        terms, rows = self.spec.design.terms, self.spec.copies
        widths = {term.label: float(term.width) for term in terms}
        changes: Changes = {}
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


def _step(basis: FreeBasis) -> float:
    return MARGIN_STEP if basis.is_margin else STEP


def _unless_refused() -> suppress:
    return suppress(BgamError, np.linalg.LinAlgError)
