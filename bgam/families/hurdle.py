"""Responses that are zero or else positive, with a model for each part."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, override

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.errors import BgamError
from bgam.families.base import Extras, Family, PymcArguments, Remedies
from bgam.families.gamma import Gamma
from bgam.families.links import Rule
from bgam.families.lognormal import LogNormal
from bgam.families.response import RawResponse, Response, Rows
from bgam.families.truncated import TruncatedNegativeBinomial, TruncatedPoisson
from bgam.priors import Parameter, Prior
from bgam.symbolic import Value


@dataclass(frozen=True)
class Hurdle(Family):
    """Zero with probability `hu`, and otherwise a value from a family that has no zeros."""

    links: ClassVar[tuple[str, ...]] = ("log",)
    hurdle = "hu"
    positive_family: ClassVar[type[Family]]

    @property
    def positive(self) -> Family:
        """The family of the rows above zero."""
        return self.positive_family(self.link)

    @override
    def prepare(self, raw: RawResponse) -> tuple[Self, Response]:
        family, response = super().prepare(raw)
        if (values := np.unique(response.y[response.y > 0])).size < 2:
            found = f"only the value {values[0]:g}" if values.size else "no value"
            raise BgamError(
                f"Response {raw.label!r} has {found} above zero, so family {self.name!r} has no "
                "amounts to model. For zero against the rest, use family='binomial'."
            )
        return family, response

    @override
    def check_support(self, raw: RawResponse) -> None:
        raw.refuse(
            (raw.values < 0) | (self.discrete & (raw.values != np.round(raw.values))),
            f"family {self.name!r} needs {'whole ' * self.discrete}numbers, 0 or more",
            "For amounts use family='hurdle_gamma' or 'hurdle_lognormal'; for a rate, model the "
            "count and add offset(log(exposure))."
            if self.discrete
            else "Check the column.",
        )

    def _above(self, response: Response) -> Response:
        """Return the positive rows, or stand-ins where a refit has left too few."""
        above = response.take(response.y > 0)
        if np.unique(above.y).size > 1:
            return above
        return replace(response.take(np.zeros(2, np.int64)), y=np.array([1.0, 2.0]))

    @override
    def start(self, response: Response) -> Floats:
        # A zero says nothing of the main predictor.
        above = self._above(response)
        usual = self.frequencies(above).mean(np.log(above.y))
        return np.log(np.where(response.y > 0, response.y, np.exp(usual)))

    @override
    def null_extras(self, response: Response) -> dict[str, float]:
        return {"hu": float(self.frequencies(response).mean(response.y == 0))}

    @override
    def parameters(self, response: Response) -> tuple[Parameter, ...]:
        zeros = float(np.clip(self.null_extras(response)["hu"], 0.02, 0.98))
        hu = Parameter(name="hu", upper=1.0, prior=Prior("Beta", alpha=1, beta=1), start=zeros)
        above = self._above(response)
        if self.positive.precision_weights:
            # Here weights are copies, which that family would take for precisions.
            levels = np.linspace(0, 1, 1000)
            y = np.quantile(above.y, levels, weights=above.weights, method="inverted_cdf")
            above = replace(above.take(np.zeros(len(y), np.int64)), y=y, weights=np.ones(len(y)))
        return (*self.positive.parameters(above), hu)

    @override
    def mean(self, eta: Value, p: Extras) -> Value:
        return (1 - p["hu"]) * self.positive.mean(eta, p)

    @override
    def averaging(self, predictor: str) -> Rule | None:
        return None if predictor == "hu" else self.positive.averaging(predictor)

    def _passed(self, rows: Rows) -> Rows:
        """Return single rows with a harmless value in place of each zero."""
        return Rows(rows.y + sym.equal(rows.y, 0.0))

    @override
    def row_log_density(self, rows: Rows, eta: Value, p: Extras) -> Value:
        above = sym.log1p(-p["hu"]) + self.positive.row_log_density(self._passed(rows), eta, p)
        return sym.where(sym.equal(rows.y, 0.0), sym.log(p["hu"]), above)

    @override
    def row_information(self, rows: Rows, eta: Value, p: Extras) -> Value:
        """Return it given which rows are zero, as those say nothing of eta."""
        information: Any = self.positive.row_information(Rows(None), eta, p)
        return information if rows.y is None else sym.where(sym.less(0.0, rows.y), information, 0.0)

    @override
    def row_deviance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        amount = self.positive.row_deviance(self._passed(rows), eta, p) / self.positive.scale(p)
        with np.errstate(divide="ignore"):
            return np.where(rows.y == 0, -2 * np.log(p["hu"]), amount - 2 * np.log1p(-p["hu"]))

    @override
    def row_variance(self, rows: Rows, eta: Floats, p: Extras) -> Any:
        hu, mean = p["hu"], self.positive.mean(eta, p)
        return (1 - hu) * (self.positive.row_variance(Rows(None), eta, p) + hu * mean**2)

    @override
    def row_cdf(self, rows: Rows, eta: Floats, p: Extras) -> tuple[Floats, Floats]:
        hu, above = p["hu"], rows.y != 0
        below, at = self.positive.row_cdf(self._passed(rows), eta, p)
        return above * (hu + (1 - hu) * below), hu + (1 - hu) * above * at

    @override
    def row_at_most(self, rows: Rows, eta: Floats, p: Extras) -> Floats:
        at = self.positive.row_at_most(self._passed(rows), eta, p)
        return p["hu"] + (1 - p["hu"]) * (rows.y != 0) * at

    @override
    def row_draw(
        self, rng: np.random.Generator, rows: Rows, eta: Floats, p: Extras, size: tuple[int, ...]
    ) -> Any:
        amounts = self.positive.row_draw(rng, Rows(None), eta, p, size)
        return np.where(rng.random(size) < p["hu"], 0.0, amounts)

    @override
    def distribution(self, response: Response, eta: Any, p: Extras) -> PymcArguments:
        import pymc as pm

        single = replace(response, weights=np.ones(len(response.y)))
        kind, arguments = self.positive.distribution(single, eta, p)
        return getattr(pm, f"Hurdle{kind.__name__}"), {"psi": 1 - p["hu"], **arguments}


@dataclass(frozen=True)
class CountHurdle(Hurdle):
    """A hurdle before counts. The link acts on their mean before they are truncated."""

    discrete = True
    truncated = True


@dataclass(frozen=True)
class HurdlePoisson(CountHurdle):
    """Zeros, and Poisson counts above zero."""

    name = "hurdle_poisson"
    predictable = ("hu",)
    remedies = Remedies("family='hurdle_negative_binomial'", "a formula for hu")
    positive_family = TruncatedPoisson


@dataclass(frozen=True)
class HurdleNegativeBinomial(CountHurdle):
    """Zeros, and negative binomial counts above zero."""

    name = "hurdle_negative_binomial"
    predictable = ("theta", "hu")
    limiting = ("theta",)
    remedies = Remedies(excess_zeros="a formula for hu")
    positive_family = TruncatedNegativeBinomial


@dataclass(frozen=True)
class AmountHurdle(Hurdle):
    """A hurdle before a continuous amount."""

    mass_at_zero = True

    @property
    @override
    def shifts(self) -> bool:
        return True


@dataclass(frozen=True)
class HurdleGamma(AmountHurdle):
    """Zeros, and gamma amounts."""

    name = "hurdle_gamma"
    predictable = ("shape", "hu")
    positive_family = Gamma


@dataclass(frozen=True)
class HurdleLogNormal(AmountHurdle):
    """Zeros, and lognormal amounts."""

    name = "hurdle_lognormal"
    predictable = ("sigma", "hu")
    explosive = ("sigma",)
    positive_family = LogNormal
