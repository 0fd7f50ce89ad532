"""What a pilot fit says about the bases that are left to the data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, Numeric, covariate_values
from bgam.design.smooths.sizes import FreeBasis
from bgam.design.smooths.smooth_term import SmoothTerm
from bgam.engines.empirical.fitting import ROUGH, Optimum
from bgam.engines.empirical.prediction_error import criterion_for
from bgam.latent.search import minimise
from bgam.sizing.misfit import Misfit, Scores, misfit, row_scores
from bgam.sizing.noise import calming_weights
from bgam.specification import Specification

# A basis is full if the fit uses this share of its penalised functions, less so many over k.
USED, SPARE = 0.65, 2.0


@dataclass(frozen=True, eq=False)
class Evidence:
    """A pilot fit, and the bases to be judged by it."""

    pilot: Optimum
    bases: Sequence[FreeBasis]

    @property
    def spec(self) -> Specification:
        """The model as the pilot fitted it."""
        return self.pilot.criterion.spec

    @cached_property
    def scores(self) -> dict[str, Scores]:
        """The rows' scores for each predictor that has such a basis."""
        state, design = self.pilot.state, self.spec.design
        if state.mode.etas is None:
            beta = self.pilot.criterion.model.to_beta(state.mode.delta)
            etas = {name: design.linear_predictor(name, beta) for name in design.predictors}
        else:
            etas = dict(zip(design.predictors, state.mode.etas, strict=True))
        wanted = {term.predictor for basis in self.bases for term in basis.terms}
        return {name: row_scores(self.spec, state.hyper, etas, name) for name in wanted}

    @cached_property
    def loads(self) -> dict[FreeBasis, float]:
        """How much of each basis the fit uses, on a scale where over 1 is full."""
        components, state = self.pilot.criterion.model.components, self.pilot.state
        # Each penalty has its part of the prior's dimensions. The data have taken over this share.
        used = 1 - state.mode.factor.shrinkage() / components.log_det(state.weights)[1]
        shares = {block.term.label: used[part.weights] for block, part in components.terms}
        return {
            basis: max(
                shares[t.label][list(basis.penalties)].max() / self._reach(t) for t in basis.terms
            )
            # A basis with more functions than its covariate has values cannot use them all.
            * (1 if basis.values is None else max((basis.k - 2) / max(len(basis.values) - 2, 1), 1))
            / max(USED - SPARE / basis.k, 0.1)
            for basis in self.bases
        }

    def misfit(self, term: SmoothTerm) -> Misfit:
        """Find the strongest pattern in the residuals along a term's covariates."""
        return misfit(self.spec, term, self.scores[term.predictor])

    @cached_property
    def weights(self) -> Floats:
        """Each row's weight once the noise that the model leaves out is allowed for."""
        terms = [t for b in self.bases for t in b.terms if t.predictor == "mu" and not t.grouping]
        return calming_weights(self.spec, terms, self.scores["mu"]) if terms else np.ones(1)

    @cached_property
    def calm(self) -> Self:
        """The same under those `weights`."""
        return self.calmed_as(self)

    def judge(self, term: SmoothTerm) -> Self:
        """Return `calm`, but not for a hurdle's zeros: the noise of its amounts is not theirs."""
        return self if term.predictor == self.spec.family.hurdle else self.calm

    def calmed_as(self, other: Self) -> Self:
        """Refit under the `weights` of this model, or of the same with other bases."""
        if (other.weights == 1).all():
            return self
        response = replace(self.spec.response, weights=self.spec.response.weights * other.weights)
        criterion = criterion_for(
            replace(self.spec, response=response), self.pilot.criterion.method
        )
        # A dispersion that was estimated anew would undo the weights.
        criterion.held |= ~np.isin(criterion.model.keys, list(self.spec.term_keys))
        found = minimise(
            criterion, ROUGH, np.where(criterion.held, other.pilot.state.z, self.pilot.state.z)
        )
        return replace(self, pilot=Optimum(criterion, *found))

    def _reach(self, term: SmoothTerm) -> float:
        """Return the share of a common basis that lies where one level of ``by`` has data."""
        if not isinstance(term.by, Factor):
            return 1.0
        table = self.spec.design.table
        x = covariate_values([each for each in term.covariates if isinstance(each, Numeric)], table)
        own = x[term.covers(table)]
        inside = ((x >= own.min(axis=0)) & (x <= own.max(axis=0))).all(axis=1)
        return max(float(np.average(inside, weights=self.spec.copies)), 0.2)
