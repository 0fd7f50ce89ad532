"""The beta-binomial distribution, for proportions that vary more than binomial ones."""

from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np
from scipy import special

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.families.base import Extras, PymcArguments, Remedies
from bgam.families.binomial import Binomial
from bgam.families.links import LINKS
from bgam.families.response import RawResponse, Response, Rows
from bgam.families.special import capped, log_rising, summit
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value

# The distribution function is a sum up to so many successes, and an integral beyond.
MOST_TERMS = 300


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    """A binomial share whose probability is beta, with mean `mu` and precision `phi`, in each row.

    Two trials of one row have the correlation ``1 / (1 + phi)``.
    """

    name = "beta_binomial"
    links = ("logit", "probit", "cloglog", "cauchit")
    mean_range = None
    predictable = ("phi",)
    limiting = ("phi",)
    independent_trials = False
    quasi = None
    remedies = Remedies("a formula for phi", "a formula for phi")

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        """Read ``cbind(successes, failures)``, or a proportion with its trials as weights."""
        family, response = super().prepare(raw)
        if response.trials.max() == 1:
            raise BgamError(
                f"Each row of {raw.label!r} is one trial, which cannot show overdispersion. Write "
                "cbind(successes, failures) for rows of several trials, or use family='binomial'."
            )
        return family, response

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        return (Parameter(name="phi", prior=Prior("LogNormal", mu=2.5, sigma=2.5), start=10.0),)

    def _shapes(self, eta: Value, p: Extras) -> list[Any]:
        # The floor spares the derivatives an overflow.
        shares = self.link.log_inverse(eta), self.link.log_complement(eta)
        return [p["phi"] * sym.exp(sym.maximum(share, -100.0)) for share in shares]

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        (a, b), n, k = self._shapes(eta, p), rows.trials, rows.trials * rows.y
        excess = log_rising(a, k) + log_rising(b, n - k) - log_rising(p["phi"], n)
        return super().row_log_density(rows, eta, p) + excess

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> None:
        """Return nothing, as it is a sum over all outcomes."""

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        # No success, or no failure, can be made certain.
        inner, logit = (rows.y > 0) & (rows.y < 1), BetaBinomial(LINKS["logit"])
        start = np.where(
            inner, special.logit((rows.trials * rows.y + 1) / (rows.trials + 2)), np.nan
        )
        best = summit(lambda x: logit.row_log_density(rows, x, p), start, 1e-3)
        return 2 * (np.where(inner, best, 0.0) - self.row_log_density(rows, eta, p))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        return super().row_variance(rows, eta, p) * (1 + (rows.trials - 1) / (1 + p["phi"]))

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        p = {"phi": capped(p["phi"], 1e9)}
        given = np.broadcast_arrays(
            np.round(rows.trials * rows.y), rows.trials, *self._shapes(eta, p)
        )
        k, n = given[:2]
        below, few = np.empty(k.shape), k <= MOST_TERMS
        below[few] = _summed(*(each[few] for each in given))
        below[~few] = _integrated(*(each[~few] for each in given))
        at = below + np.exp(self.row_log_density(rows, eta, p))
        return np.minimum(below, 1.0), np.where(k == n, 1.0, np.minimum(at, 1.0))

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        trials = np.asarray(rows.trials).astype(np.int64)
        a, b = (np.clip(shape, 1e-300, 1e300) for shape in self._shapes(eta, p))
        return rng.binomial(trials, rng.beta(a, b, size)) / trials

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        mu, trials = self.link.tensor(eta), response.trials.astype(np.int64)
        return pm.BetaBinomial, {"alpha": mu * p["phi"], "beta": (1 - mu) * p["phi"], "n": trials}


def _summed(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """Return the probability of fewer than `k` successes, each term from the last."""
    order = np.argsort(-k, kind="stable")
    k, n, a, b = k[order], n[order], a[order], b[order]
    log_term: Any = log_rising(b, n) - log_rising(a + b, n) - n * np.log1p(a / b)
    total = np.zeros(len(k))
    for j in range(int(k.max(initial=0))):
        own = slice(np.searchsorted(-k, -j))
        total[own] += np.exp(log_term[own])
        left = n[own] - j
        log_term[own] += np.log(left * (a[own] + j) / ((j + 1) * (b[own] + (left - 1))))
    return total[np.argsort(order)]


def _integrated(k: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
    """Return the same, as the chance that a Beta(a, b) is below a Beta(k, n - k + 1).

    The wider one's distribution function is averaged over the narrower one.
    """
    own, other = np.array([a, b]), np.array([k, n - k + 1])
    swap = (1 / own).sum(axis=0) < (1 / other).sum(axis=0)
    wide, narrow = np.where(swap, other[::-1], own), np.where(swap, own[::-1], other)
    nodes, weights = special.roots_hermitenorm(16)
    points = special.betaincinv(*narrow, special.ndtr(nodes)[:, None])
    return np.asarray(weights @ special.betainc(*wide, points) / weights.sum())
