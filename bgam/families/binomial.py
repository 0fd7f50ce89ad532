"""The binomial distribution, for binary outcomes and proportions."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError, listing
from bgam.families.base import Extras, Family, PymcArguments, Remedies
from bgam.families.response import RawResponse, Response, Rows
from bgam.frequencies import Frequencies
from bgam.symbolic import Value

# How far from a whole count a proportion may be, having been rounded in a file.
_ROUNDING = 0.01


@dataclass(frozen=True)
class Binomial(Family):
    """The share of successes among a row's trials."""

    name = "binomial"
    links: ClassVar[tuple[str, ...]] = ("logit", "probit", "cloglog", "cauchit", "log", "identity")
    mean_range: ClassVar[tuple[float, float] | None] = (0.0, 1.0)
    discrete = True
    categorical = True
    has_trials = True
    quasi: ClassVar[str | None] = "binomial"
    remedies = Remedies("family='beta_binomial', or a random effect with one level for each row")

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        """Read two labels, 0/1, ``cbind(successes, failures)`` or a proportion with weights."""
        if raw.levels is not None:
            _check_labels(raw.label, raw.levels)
            return self, self._response(raw, raw.values, raw.levels)
        response = self._response(raw, raw.values)
        if raw.failures is not None:
            for counts in (raw.values, raw.failures):
                raw.refuse(
                    (counts < 0) | (np.abs(counts - np.round(counts)) > _ROUNDING),
                    "successes and failures must be whole numbers, 0 or more",
                    "Write cbind(successes, trials - successes).",
                    counts,
                )
            trials = np.round(raw.values) + np.round(raw.failures)
            raw.refuse(trials == 0, "each row needs a trial", "Drop the empty rows.", trials)
            return self, replace(response, y=np.round(raw.values) / trials, trials=trials)
        y = raw.values
        raw.refuse(
            (y < 0) | (y > 1),
            "family 'binomial' needs 0/1 or a proportion",
            "For counts write cbind(successes, failures); recode other outcomes as 0 and 1.",
        )
        if np.all((y == 0) | (y == 1)):
            return self, response
        trials = np.round(response.weights)
        successes = np.round(y * trials)
        raw.refuse(
            (np.abs(response.weights - trials) > 1e-8 * trials)
            | (np.abs(y * trials - successes) > _ROUNDING),
            "a proportion must be a whole number of successes out of a whole number of trials",
            "Name the column of trials in weights=, write cbind(successes, failures), or use "
            "family='beta' for a proportion that is not a count.",
        )
        return self, replace(response, y=successes / trials, trials=trials, weights=np.ones(len(y)))

    @override
    def start(self, response: Response) -> Floats:
        return self.link.link((response.trials * response.y + 0.5) / (response.trials + 1))

    @override
    def single_starts(self, response: Response) -> tuple[Floats, Frequencies]:
        counts = self.frequencies(response).counts
        if counts is None:
            return super().single_starts(response)
        totals = np.array([counts @ (1 - response.y), counts @ response.y])
        singles = replace(response, y=np.array([0.0, 1.0]), trials=np.ones(2))
        return self.start(singles)[totals > 0], Frequencies(totals[totals > 0])

    @override
    def describe(self, response: Response) -> str:
        if np.any(response.trials != 1):
            return f"{super().describe(response)}; successes in {response.trials.sum():.0f} trials"
        event = repr(response.levels[1]) if response.levels else "1"
        return f"{super().describe(response)}; the event is {response.label} = {event}"

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        n, k = rows.trials, rows.trials * rows.y
        kernel = n * self.link.bernoulli(rows.y, eta)
        if not isinstance(n, sym.Expr) and np.all(n == 1):
            return kernel
        return sym.gammaln(n + 1) - sym.gammaln(k + 1) - sym.gammaln(n - k + 1) + kernel

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        return rows.trials * self.link.slope(eta) * self.link.odds_slope(eta)

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        saturated = special.xlogy(rows.y, rows.y) + special.xlogy(1 - rows.y, 1 - rows.y)
        return 2 * rows.trials * (saturated - self.link.bernoulli(rows.y, eta))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return self.link.inverse(eta) * np.exp(self.link.log_complement(eta)) / rows.trials

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        n, k = rows.trials, np.round(rows.trials * rows.y)
        miss = np.exp(self.link.log_complement(eta))
        below = np.where(k == 0, 0.0, special.betainc(n - k + 1, k, miss))
        return below, np.where(k == n, 1.0, special.betainc(n - k, k + 1, miss))

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        trials = np.asarray(rows.trials).astype(np.int64)
        return rng.binomial(trials, self.link.inverse(eta), size) / trials

    @override
    def observed(self, response: Response) -> np.ndarray:
        """Return the numbers of successes."""
        return np.round(response.y * response.trials).astype(np.int64)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        return pm.Binomial, {"n": response.trials.astype(np.int64), "p": self.link.tensor(eta)}


def _check_labels(label: str, levels: tuple[str, ...]) -> None:
    if len(levels) != 2:
        raise BgamError(
            f"Response {label!r} has the label{'s' * (len(levels) > 1)} {listing(levels)}, "
            "and family 'binomial' needs exactly two. Recode it as 0 and 1, or use "
            "family='ordinal' for ordered categories or family='multinomial' for others."
        )
