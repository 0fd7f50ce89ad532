"""Categories in no order, by the multinomial logit model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.families.base import Extras, PymcArguments
from bgam.families.categories import Categories
from bgam.families.links import Rule
from bgam.families.response import RawResponse, Response, Rows
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class Multinomial(Categories):
    """The log odds of a category against the first are ``eta + p[category]``."""

    name = "multinomial"
    links = ("logit",)
    most_levels = 20
    softmax = True
    has_numeric_mean = takes_correlation = False

    @property
    @override
    def contrasts(self) -> tuple[str, ...]:
        return self.levels[1:]

    @property
    @override
    def location_predictors(self) -> tuple[str, ...]:
        return ("mu", *self.contrasts)

    @override
    def has_exact_information(self, predictor: str) -> bool:
        return predictor in self.contrasts

    @override
    def summary_predictor(self, etas: Mapping[str, Floats]) -> Floats:
        """Return the log odds of all the other categories against the first."""
        return etas["mu"] + np.logaddexp.reduce([etas[level] for level in self.contrasts])

    @override
    def describe_predictor(self, predictor: str, label: str) -> str | None:
        odds = f"log odds of {label} against {self.levels[0]}"
        return odds if predictor in self.contrasts else None

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        family, response = super().prepare(raw)
        for name in {"mu", "shared"}.intersection(family.contrasts):
            raise BgamError(
                f"Response {raw.label!r} has the category {name!r}, which is also the name of a "
                "part of the model. Rename it, or put it first."
            )
        return family, response

    @override
    def start(self, response: Response) -> Floats:
        return np.zeros(len(response.y))

    @override
    def describe(self, response: Response) -> str:
        return f"{self.name}; log odds of {', '.join(self.contrasts)} against {self.levels[0]}"

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        """Return the log odds. Each has a formula, so only its start is used."""
        return tuple(
            Parameter(name=level, lower=-np.inf, prior=Prior("Normal"), start=start)
            for level, start in self._log_odds(self.counts(response)).items()
        )

    def _log_odds(self, counts: Floats) -> dict[str, float]:
        first, *others = np.log(counts).tolist()
        return {level: own - first for level, own in zip(self.contrasts, others, strict=True)}

    @override
    def null_extras(self, response: Response) -> dict[str, float]:
        return self._log_odds(self.counts(response, 1e-12))

    @override
    def combinations(self, response: Response) -> Floats:
        """Return the log odds against the commonest category, in an order that is the data's."""
        first, *others = np.lexsort((np.array(self.levels), -self.counts(response)))
        logits = np.diag([-1.0] + [1.0] * len(self.contrasts))
        return logits[others] - logits[first]

    def _logits(self, eta: Any, p: Extras) -> list[Any]:
        """Return each category's log probability, up to a constant."""
        return [-eta, *(p[level] for level in self.contrasts)]

    @override
    def probabilities(self, eta: Value, p: Extras) -> list[Value]:
        # This is the quickest form of each alone. The floor keeps its derivatives finite.
        logits = self._logits(eta, p)
        rivals = ((own, logits[:k] + logits[k + 1 :]) for k, own in enumerate(logits))
        return [
            1 / sum((sym.exp(-sym.maximum(own - x, -200.0)) for x in others), 1.0)
            for own, others in rivals
        ]

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        """Return the expected score, which only checks use."""
        pairs = zip(self.scores, self.probabilities(eta, p), strict=True)
        return sum(score * share for score, share in pairs)

    @override
    def averaging(self, predictor: str) -> Rule:
        return "logit"

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        logits = self._logits(eta, p)
        own = sum(sym.equal(rows.y, k) * each for k, each in zip(self.scores, logits, strict=True))
        top = reduce(sym.maximum, logits)
        return own - top - sym.log(sum(sym.exp(each - top) for each in logits))

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        first = self.probabilities(eta, p)[0]
        return first * (1 - first)

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        pairs = list(zip(self.scores, self.probabilities(eta, p), strict=True))
        below: Any = sum((score < rows.y) * share for score, share in pairs)
        above: Any = sum((score > rows.y) * share for score, share in pairs)
        return below, 1 - above

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        left, rank = rng.random(size), np.zeros(size, np.int64)
        for share in self.probabilities(eta, p)[:-1]:
            left -= share
            rank += left > 0
        return np.array(self.scores)[rank]

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm
        import pytensor.tensor as pt

        logits = pt.broadcast_arrays(*self._logits(eta, p))
        return pm.Categorical, {"logit_p": pt.stack(logits, axis=-1)}
