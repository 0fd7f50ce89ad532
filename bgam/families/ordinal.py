"""Ordered categories, by a cumulative link model."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Self, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError, listing
from bgam.families.base import Extras, PymcArguments
from bgam.families.categories import Categories
from bgam.families.links import Rule
from bgam.families.response import RawResponse, Response, Rows
from bgam.priors import Parameter, Prior, Report
from bgam.symbolic import Value

FIRST_CUTPOINT = -1.0


@dataclass(frozen=True)
class Ordinal(Categories):
    """Categories k = 1 to K, with ``link(P(y <= k)) = cutpoint[k] - eta``.

    The first cutpoint is fixed, so that the model keeps its intercept. The free parameters are
    the gaps between cutpoints, one for each inner category.
    """

    name = "ordinal"
    links = ("logit", "probit", "cloglog")
    distances = ("gap",)

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        """Read an ordered Categorical or integers, keeping the categories that occur."""
        if raw.levels is not None and not raw.ordered:
            raise BgamError(
                f"Response {raw.label!r} has labels in no stated order ({listing(raw.levels, 6)}). "
                "Give the order with pandas.Categorical(values, categories=[lowest, ..., highest], "
                "ordered=True), or code them as integers. For categories without an order, use "
                "family='multinomial'."
            )
        return super().prepare(raw)

    def _shares(self, response: Response) -> Floats:
        """Return the share of rows in categories up to 0, 1, ..., K; never flat, for subsets."""
        counts = self.counts(response)
        return np.concatenate([[0.0], np.cumsum(counts) / counts.sum()])

    @override
    def start(self, response: Response) -> Floats:
        shares = self._shares(response)
        middles = self.link.link(0.5 * (shares[1:] + shares[:-1]))
        shift = FIRST_CUTPOINT - self.link.link(shares[1:2])
        return middles[self.ranks(response.y)] + shift

    @override
    def describe(self, response: Response) -> str:
        values = "their own values" if self.ratings else f"1 to {len(self.levels)}"
        return (
            f"{super().describe(response)}; {' < '.join(self.levels)} count as {values}; "
            f"the first cutpoint is {FIRST_CUTPOINT:g}"
        )

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        gaps = np.diff(self.link.link(self._shares(response)[1:-1]))
        prior = Prior("LogNormal", mu=0, sigma=1.5)
        return tuple(
            Parameter(name="gap", label=level, prior=prior, start=float(gap))
            for level, gap in zip(self.levels[1:-1], gaps, strict=True)
        )

    @override
    def report(self, values: Extras) -> Report:
        """Report the free cutpoints, labelled by the categories on either side, and the gaps."""
        if len(self.levels) == 2:
            return {}
        labels = tuple(f"{a}|{b}" for a, b in pairwise(self.levels[1:]))
        return {
            "cutpoint": (labels, np.stack(self.cutpoints(values)[1:], axis=-1)),
            "gap": (self.levels[1:-1], np.stack(self._gaps(values), axis=-1)),
        }

    def _gaps(self, p: Extras) -> list[Any]:
        return [p[f"gap[{level}]"] for level in self.levels[1:-1]]

    def cutpoints(self, p: Extras) -> list[Any]:
        """Return the K - 1 cutpoints."""
        return list(accumulate(self._gaps(p), initial=FIRST_CUTPOINT))

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        """Return the expected score."""
        steps = zip(np.diff(self.scores).tolist(), self.cutpoints(p), strict=True)
        gains = (step * self.link.complement(cut - eta) for step, cut in steps)
        return sum(gains, start=self.scores[0])

    @override
    def averaging(self, predictor: str) -> Rule:
        return "quadrature" if self.link.averaging == "probit" else self.link.averaging

    def _interval(self, y: Value, p: Extras) -> tuple[Any, Any]:
        """Return the cutpoints below and above y; finite stand-ins beyond the end categories."""
        lower: Any = FIRST_CUTPOINT
        width: Any = 0.0
        for score, gap in zip(self.scores[1:-1], self._gaps(p), strict=True):
            lower = lower + sym.less(score, y) * gap
            width = width + sym.equal(y, score) * gap
        return lower, lower + width

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        y, link = rows.y, self.link
        lower, upper = self._interval(y, p)
        if link.averaging != "logit":
            first, last = sym.equal(y, self.scores[0]), sym.equal(y, self.scores[-1])
            end = sym.where(first, link.log_inverse(lower - eta), link.log_complement(lower - eta))
            inner = link.log_between(lower - eta, upper - lower + first + last)
            return sym.where(first + last, end, inner)
        # expit(b) - expit(a) = expit(b) * expit(-a) * (1 - exp(a - b)), which is quicker.
        value = -sym.less(self.scores[0], y) * sym.softplus(lower - eta)
        value = value - sym.less(y, self.scores[-1]) * sym.softplus(eta - upper)
        for score, gap in zip(self.scores[1:-1], self._gaps(p), strict=True):
            value = value + sym.equal(y, score) * sym.log(-sym.expm1(-gap))
        return value

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        lower, upper = self._interval(rows.y, p)
        below = np.where(rows.y == self.scores[0], 0.0, self.link.inverse(lower - eta))
        return below, np.where(rows.y == self.scores[-1], 1.0, self.link.inverse(upper - eta))

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        latent = eta + self.link.link(rng.random(size))
        return np.array(self.scores)[sum(latent > cut for cut in self.cutpoints(p))]

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm
        import pytensor.tensor as pt

        cuts = pt.stack([pt.as_tensor(cut, dtype="float64") for cut in self.cutpoints(p)])
        gaps, ones = cuts - eta[:, None], pt.ones_like(eta)[:, None]
        below = pt.concatenate([0 * ones, self.link.tensor(gaps), ones], axis=1)
        above = pt.concatenate([ones, self.link.tensor_complement(gaps), 0 * ones], axis=1)
        # A difference keeps its digits in the nearer tail.
        return pm.Categorical, {"p": pt.where(below[:, :-1] < 0.5, pt.diff(below), -pt.diff(above))}
