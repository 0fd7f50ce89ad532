"""Quick averages of the probabilities of unordered categories, over subjects and over rows.

Both only add to each category's logit. So the exponentials are taken once for each point of a
curve and once for each addition, and all their pairs cost two products of matrices.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.results.estimates.linear_forms import Along, Draws
from bgam.results.estimates.quantity import CHUNK, chunks
from bgam.results.means.estimand import subjects_of
from bgam.results.means.mean import Mean, Shifted
from bgam.results.means.population import scattered
from bgam.results.means.standardised import Standardised

# A pool's rows share out the subjects, in at least so many pairs of a row and a subject.
PAIRS = 2048
CACHED = 2**16  # Pairs of a point and an addition that are held at once.
STEP = 1e-20  # Along the imaginary axis, where a difference loses no digits.


@dataclass(frozen=True, eq=False, kw_only=True)
class Chance(Mean):
    """One category's probability."""

    @cached_property
    def only_shifts(self) -> bool:
        """Whether any subjects that are averaged over differ by normal intercepts alone."""
        estimand, terms = self.estimand, self.estimand.spec.design.terms
        own = [terms[n] for name in estimand.varying for n in estimand.terms_of(name, random=True)]
        plain = all(set(term.columns) <= set(subjects_of(term)) for term in own)
        return plain and not estimand.heavy_terms if estimand.averaged else self._fixed_only

    @override
    def shifted(self, rows: Ints, draws: Draws, along: Along = ()) -> Shifted:
        estimand = self.estimand
        if estimand.averaged and len(estimand.varying) > 2 and self.only_shifts and len(along) < 2:
            added = self.subjects(draws)
            shares = np.full(added.shape[1], 1 / added.shape[1])
            return lambda _: self.mixed(rows, draws, along, added, shares)
        return super().shifted(rows, draws, along)

    def logits(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Return the logits or a derivative, draws by rows by categories."""
        names = self.estimand.spec.design.predictors
        first, *others = (self.predictor(name, rows, draws, along).T for name in names)
        return np.stack([-first, *others], axis=-1)

    def subjects(self, draws: Draws) -> Floats:
        """Return what some subjects add to the logits, each followed by its mirror image."""
        names = self.estimand.spec.design.predictors
        if not self.estimand.averaged:
            return np.zeros((draws.size, 1, len(names)))
        variances = [self._variance(name, np.arange(1), draws, ())[0] for name in names]
        nodes = np.reshape([nodes for nodes, _ in scattered(len(names))], (2, -1, len(names)))
        return np.sqrt(variances).T[:, None] * nodes.swapaxes(0, 1).reshape(-1, len(names))

    def mixed(self, rows: Ints, draws: Draws, along: Along, added: Floats, shares: Floats) -> Any:
        """Sum the probability or its slope over additions to the logits, with their `shares`."""
        own, added = _odds(self.logits(rows, draws)), _odds(added)
        if along:
            own = own * (1 + 1j * STEP * self.logits(rows, draws, along))
        wanted = (added[..., self.category] * shares)[..., None]
        sums = np.empty((*own.shape[:2], 1), own.dtype)
        for some in chunks(np.arange(draws.size), CACHED // (len(rows) * len(shares))):
            totals = own[some] @ added[some].mT
            sums[some] = np.reciprocal(totals, out=totals) @ wanted[some]
        found = (own[..., self.category] * sums[..., 0]).T
        return found.imag / STEP if along else found


@dataclass(frozen=True, eq=False)
class StandardisedChance(Standardised):
    """The same, averaged over the data's rows."""

    mean: Chance

    @override
    def _is_shifted(self, predictor: str) -> bool:
        return self.mean.only_shifts

    @override
    def _by_rule(
        self, rows: Ints, pool: Ints, key: tuple, draws: Draws, along: Along
    ) -> Floats | None:
        if len(along) > 1 or not self.mean.only_shifts:
            return None
        at: Any = self._at(rows, pool[:1])
        subjects, shares = at.subjects(draws), self.others.shares[pool]
        count, first = subjects.shape[1], at.logits(np.arange(1), draws)
        # The commoner a row is, the more subjects it gets, in whole pairs.
        each = np.minimum(2 * np.ceil(shares * PAIRS / 2).astype(np.int64), count)
        owners, total = np.arange(len(pool)).repeat(each), np.zeros((len(rows), draws.size))
        for part in chunks(np.arange(len(owners)), CHUNK // draws.size):
            others: Any = self._at(rows[:1], pool[owners[part]])
            added = others.logits(np.arange(len(part)), draws) - first + subjects[:, part % count]
            own = (shares / each)[owners[part]]
            total += at.mixed(np.arange(len(rows)), draws, along, added, own)
        return total


def _odds(logits: Floats) -> Floats:
    """Return the exponentials against the largest. Products of two of them never vanish."""
    return np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -300.0))
