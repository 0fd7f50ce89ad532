"""Centiles of the response, for one subject or for all of them.

Where a curve's row stands for several kinds of row, its centile is that of their mixture, which
is what holds its share of them. So the distribution function is averaged, and then inverted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtr, ndtri

from bgam.arrays import Floats, Ints
from bgam.design.term_priors import prior_of
from bgam.errors import BgamError
from bgam.families.links import LINKS, Link
from bgam.families.response import Rows
from bgam.results.estimates.linear_forms import Along, Draws
from bgam.results.estimates.operations.differences import differenced, local_spread, moved
from bgam.results.estimates.quantity import CHUNK, Quantity, chunks
from bgam.results.means import heavy_tails
from bgam.results.means.mean import Mean, Shifted
from bgam.results.means.population import Input, normal_nodes
from bgam.specification import Specification

TARGET = "\0row"  # A column that tells each cell which row of the curve it adds to.
ROUNDS = 200
SOLVED_DRAWS = 1000
CLOSE = 1e-8  # A secant step of this many SDs leaves an error near rounding.
# The lengths of series to try. One has converged if its last terms are this share of its range.
DEGREES, SMOOTH = (20, 60), 1e-10
# The distribution function is a step in the predictor, as wide as one observation's noise. It is
# taken to be analytic within so many of those widths, and is resolved down to a share of an SD.
STRIP, NARROWEST = 3.5, 0.1


@dataclass(frozen=True, eq=False)
class Distribution:
    """The response's distribution, in arrays that broadcast to rows by draws.

    Attributes
    ----------
    variances
        Of the predictors, over the subjects that are integrated out.
    z
        The normal score of the centile that is wanted.
    heavy
        The predictor, scale and degrees of freedom of each t effect, which `variances` leave out.
    """

    spec: Specification
    etas: Mapping[str, Floats]
    variances: Mapping[str, Floats]
    hyper: Mapping[str, Floats]
    weights: Any
    z: float
    heavy: Sequence[tuple[str, Floats, Floats]] = ()

    def _values(self, etas: Mapping[str, Floats]) -> dict[str, Any]:
        return self.spec.family_values(self.hyper, etas)

    @property
    def _is_normal(self) -> bool:
        """Whether the effects in the main predictor just add to a normal error."""
        return self.spec.family.normal_errors and self.spec.family.shifts

    def _normal_sd(self, values: Mapping[str, Any]) -> Floats:
        return np.sqrt(values["sigma"] ** 2 / self.weights + self.variances.get("mu", 0.0))

    def _noise(self, eta: Floats) -> Floats:
        """Return how far one observation leaves the main predictor open."""
        family, rows, values = self.spec.family, Rows(None, self.weights), self._values(self.etas)
        information: Any = family.information(rows, eta, values)
        if information is None:
            information = np.square(family.link.slope(eta)) / family.variance(rows, eta, values)
        return information**-0.5

    @cached_property
    def _rules(self) -> list[list[tuple[str, Floats, Any]]]:
        """For each effect that needs quadrature, its predictor, what nodes add, and weights."""
        rules = [self._student_rule(*each) for each in self.heavy]
        for name, variance in self.variances.items():
            if (name == "mu" and self._is_normal) or (self.heavy and not variance.any()):
                continue
            sd, strip = np.sqrt(variance), np.array(1.0)
            if name == "mu":
                strip = STRIP * self._noise(self.etas[name] + self.z * sd)
                strip = np.minimum(strip, 2.0) if self.spec.family.link.unitless else strip
            # The few widest draws may have fewer digits.
            ratio = min(np.quantile(np.nan_to_num(sd / strip), 0.95), 1 / NARROWEST)
            nodes = zip(*normal_nodes(ratio, 1.0, -1), strict=True)
            rules.append([(name, node * sd, weight) for node, weight in nodes])
        return rules

    def _student_rule(self, name: str, scale: Floats, df: Floats) -> list[tuple[str, Floats, Any]]:
        unit, most = np.array(0.5), heavy_tails.FLAT
        if name == "mu" and self._is_normal:
            unit, most = self._normal_sd(self._values(self.etas)), np.inf
        elif name == "mu":
            unit = self._noise(self.etas[name] + self.z * scale)
            unit, most = (
                (np.fmin(unit, 1.0), most) if self.spec.family.link.unitless else (unit, np.inf)
            )
        rule = heavy_tails.rule(np.nan_to_num(scale / unit), df, STRIP - 1, ndtr(-abs(self.z)))
        return [(name, (t * scale).clip(-most, most), w) for t, w in zip(*rule, strict=True)]

    def _subjects(self) -> Iterator[tuple[dict[str, Floats], Any]]:
        rules = self._rules
        if len(rules) > 1 and not self.heavy and (last := rules[-1][0][0]) != "mu":
            # Along an axis of their own, these nodes share what does not depend on them.
            adds, weights = (np.array([node[j] for node in rules[-1]]) for j in (1, 2))
            parts = chunks(np.arange(len(adds)), 4 * CHUNK // self.etas[last].size)
            rules = [*rules[:-1], [(last, adds[i], weights[i, None, None]) for i in parts]]
        for point in product(*rules):
            own = dict(self.etas)
            for name, add, _ in point:
                own[name] = own[name] + add
            yield own, prod(weight for *_, weight in point)

    def at_most(self, y: Floats) -> Floats:
        """Return the probability of a response up to `y`."""
        family, total = self.spec.family, np.zeros(())
        for etas, weight in self._subjects():
            values = self._values(etas)
            if self._is_normal:
                own = ndtr((family.normal_part(y) - etas["mu"]) / self._normal_sd(values))
            else:
                own = family.row_at_most(Rows(y, self.weights), etas["mu"], values)
            own = weight * own
            total = total + (own.sum(axis=0) if np.ndim(weight) == 3 else own)
        return total

    def guess(self, z: float) -> Floats:
        """Return a rough centile from the moments, on the scale of `_unbounded`."""
        family, eta, values = self.spec.family, self.etas["mu"], self._values(self.etas)
        heavy = sum(np.square(scale) for name, scale, _ in self.heavy if name == "mu")
        if self._is_normal:
            return eta + z * np.hypot(self._normal_sd(values), np.sqrt(heavy))
        rows, scale = Rows(None, self.weights), _unbounded(self.spec)
        mean: Any = family.expected(rows, eta, values)
        centre = scale.link(mean + family.discrete)
        slope = np.square(scale.slope(centre))
        noise = family.variance(rows, eta, values) / slope
        noise = noise if scale.is_identity else np.log1p(noise)
        between = (
            (self.variances.get("mu", 0.0) + heavy) * np.square(family.link.slope(eta)) / slope
        )
        return centre + z * np.sqrt(noise + between)

    def centile(self) -> Floats:
        """Invert `at_most`."""
        family = self.spec.family
        if self._is_normal and not self._rules:
            return family.from_normal(self.guess(self.z))
        eta, values = self.etas["mu"], self._values(self.etas)
        if not self._rules and (known := family.row_centile(eta, values, self.z)) is not None:
            return known

        def solved(eta: Floats) -> Floats:
            own = replace(self, etas={**self.etas, "mu": eta})
            return _solve(self.spec, own.at_most, own.guess, self.z)

        # Rows that differ only in the main predictor share one solution, or a smooth curve of them.
        if not family.shifts:
            spreads = *self.variances.values(), *(scale for _, scale, _ in self.heavy)
            alike = (
                len(self.etas) == np.size(self.weights) == max(map(len, spreads), default=1) == 1
            )
            smooth = alike and not family.discrete
            return _interpolated(solved, eta, _unbounded(self.spec)) if smooth else solved(eta)
        found = solved(np.zeros((1, 1)))
        return np.asarray(family.link.inverse(eta + family.link.link(found)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Reading(Mean):
    """What `read` makes of each row's distribution, and of its `TARGET`.

    Where a mean is differentiated, this is moved by `steps`. Those have a row for each of the
    sorted `targets`, and `read` is given each row's place among them.
    """

    read: Callable[[Distribution, Any], Floats]
    targets: Ints
    steps: Sequence[Floats]

    def shifted(self, rows: Ints, draws: Draws, along: Along = ()) -> Shifted:
        """Evaluate the predictors once for all shifts."""
        estimand = self.estimand
        places = np.searchsorted(self.targets, self.table.numbers[TARGET][rows])
        steps = [step[places] for step in self.steps]

        spread, terms = estimand.varying if estimand.averaged else (), estimand.spec.design.terms
        numbers = [n for name in spread for n in estimand.terms_of(name, random=True)]
        apart = [n for n in numbers if not prior_of(terms[n]).gaussian]

        def student(number: int) -> tuple[str, Floats, Floats]:
            variance = moved(partial(self._term_variance, number, rows, draws), along, steps)
            scale = np.sqrt(np.maximum(variance, 0.0))
            return terms[number].predictor, scale, prior_of(terms[number]).df(draws.hyper)

        def evaluate(kind: Any, name: str) -> Any:
            own = partial(Input, kind, name)
            return moved(lambda each: self.input(own(each), rows, draws, apart), along, steps)

        etas = {name: evaluate("eta", name) for name in estimand.predictors}
        heavy = [student(number) for number in apart]
        variances = {name: np.maximum(evaluate("variance", name), 0.0) for name in spread}
        weights: Any = 1.0 if self.weights is None else self.weights[rows, None]
        weights = weights if np.ptp(weights) else np.max(weights)
        hyper = {key: draws.hyper[key][None] for key in estimand.spec.family_keys}
        z = ndtri(estimand.q[self.category])

        def at(shift: Floats | None) -> Floats:
            own = etas if shift is None else etas | {"mu": etas["mu"] + shift}
            found = Distribution(estimand.spec, own, variances, hyper, weights, z, heavy)
            return self.read(found, places)

        return at


@dataclass(frozen=True, eq=False)
class Centile(Quantity):
    """One centile at the rows of a mean, or of what `pooled` averages them to.

    `targets` gives the row that each of the mean's own adds to, in order.
    """

    mean: Mean
    targets: Ints
    pooled: Callable[[Mean], Quantity] | None = None

    def __post_init__(self) -> None:
        if not self.mean.posterior.has_likelihood:
            raise BgamError(
                "Estimating equations model the mean alone, so they give no centiles. Fit a "
                "bgam.Model, with a random effect for the groups."
            )

    @cached_property
    def _reading(self) -> Callable[..., Reading]:
        own = {each.name: getattr(self.mean, each.name) for each in fields(Mean) if each.init}
        table = self.mean.table
        own["table"] = replace(table, numbers=table.numbers | {TARGET: self.targets.astype(float)})
        return partial(Reading, **own)

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Solve for each draw. A derivative comes from solving on either side."""
        spec = self.mean.estimand.spec
        if along and spec.family.discrete:
            raise BgamError(
                "A centile of a count moves in steps, so it has no derivative. Differentiate the "
                "mean, with scale='response'."
            )
        rows, inverse = np.unique(rows, return_inverse=True)
        seen, own = spec.design.table.numbers, self.mean.table.numbers
        first = np.searchsorted(self.targets, rows)
        spreads = [local_spread(seen[name], own[name][first]) for name in along]
        with np.errstate(all="ignore"):
            return differenced(partial(self._moved, rows, draws, along), spreads)[inverse]

    def _moved(self, rows: Ints, draws: Draws, along: Along, steps: Sequence[Floats]) -> Floats:
        reading = partial(self._reading, targets=rows, steps=steps)
        pooled, estimand = self.pooled, self.mean.estimand
        if pooled is None:
            return reading(read=lambda own, _: own.centile()).values(rows, draws, along)

        def average(read: Callable[[Distribution, Any], Floats]) -> Floats:
            return pooled(reading(read=read)).values(rows, draws, along)

        def at_most(y: Floats) -> Floats:
            return average(lambda own, places: own.at_most(y[places]))

        def guess(z: float) -> Floats:
            return average(lambda own, _: own.guess(z))

        z = ndtri(estimand.q[self.mean.category])
        return _solve(estimand.spec, at_most, guess, z)


def affordable(mean: Mean, standardised: bool) -> Draws:
    """Return the draws to use: fewer than all if each takes a search, or two nested averages."""
    estimand, posterior = mean.estimand, mean.posterior
    family = estimand.spec.family
    if estimand.scale == "survival":
        costly = standardised and estimand.averaged
    elif not estimand.q:
        # Several predictors have no one rule, over the rows or over the subjects.
        costly = standardised and len(estimand.arguments) > 1
        costly |= estimand.averaged and len(estimand.function(0, (), True).strips) > 1
    elif family.shifts and (family.normal_errors or not estimand.spec.modelled):
        costly = standardised and not family.normal_errors
    else:
        costly = standardised or estimand.averaged or posterior.normal is not None
    if not (costly and posterior.size > SOLVED_DRAWS):
        return Draws(posterior)
    return Draws(posterior, np.linspace(0, posterior.size - 1, SOLVED_DRAWS).astype(np.int64))


def _unbounded(spec: Specification) -> Link:
    """Return the function that takes the response's range to the whole line."""
    return LINKS[spec.family.links[0]]


def _interpolated(function: Callable[[Floats], Floats], x: Floats, scale: Link) -> Floats:
    """Evaluate a costly function of each column by a Chebyshev series, if that converges."""
    middle, half = (x.max(axis=0) + x.min(axis=0)) / 2, np.ptp(x, axis=0) / 2
    for count in (count for count in DEGREES if 2 * count < len(x) and half.all()):
        nodes = chebyshev.chebpts1(count)
        values = scale.link(function(middle + half * nodes[:, None]))
        if not np.isfinite(values).all():
            break
        series = chebyshev.chebfit(nodes, values, count - 1)
        if (np.abs(series[-3:]) < SMOOTH * np.ptp(values, axis=0)).all():
            return np.asarray(scale.inverse(chebyshev.chebval((x - middle) / half, series, False)))
    return function(x)


def _solve(
    spec: Specification,
    at_most: Callable[[Floats], Floats],
    guess: Callable[[float], Floats],
    z: float,
) -> Floats:
    """Find the least response at which `at_most` reaches a normal score.

    The score is nearly linear on the scale of `_unbounded`, so secants find it in a few steps, and
    a bracket keeps them safe. An entry that is done is asked for as NaN, which costs nothing.
    """
    family, scale = spec.family, _unbounded(spec)
    u = guess(z)
    sd = np.maximum(guess(z + 1) - u, 1e-12 * np.abs(u))
    low, high = np.full(u.shape, -np.inf), np.full(u.shape, np.inf)
    found, slope, before = np.full(u.shape, np.nan), 1 / sd, None
    if family.mass_at_zero:
        zero = at_most(np.zeros(u.shape)) >= ndtr(z)
        found[zero], u = 0.0, np.where(zero, np.nan, u)
    for step in range(ROUNDS):
        y: Any = scale.inverse(u)
        if family.discrete:
            # The scale is that of the count plus 1, and each try is a new whole number.
            y = np.rint(y).clip(np.rint(np.exp(low)) + 1, np.rint(np.exp(high)) - 1)
            u, y = np.log(y), y - 1
        gap = ndtri(np.clip(at_most(y), 0.0, 1.0)) - z
        low, high = np.where(gap < 0, u, low), np.where(gap >= 0, u, high)
        if before is not None:
            slope = (gap - before[1]) / (u - before[0])
        before, reach = (u, gap), sd * 2.0 ** min(step + 2, 60)
        secant = u - np.clip(gap / slope, -reach, reach)
        if family.discrete:
            y = np.rint(np.exp(high)) - 1
            done = (y - np.rint(np.exp(low)) < 0.5) | (high - low < 1e-12)
        else:
            y = scale.inverse(np.where(high - low < 1e-13 * sd, u, secant))
            done = (np.abs(gap) < CLOSE) & (np.abs(secant - u) < sd) | (high - low < 1e-13 * sd)
        found = np.where(done & ~np.isnan(gap), y, found)
        safe = np.where(np.isinf(high - low), u - np.sign(gap) * reach, (low + high) / 2)
        # Late on, every other step halves the bracket, so that it always closes.
        trusted = (secant > low) & (secant < high) & (step < 10 or step % 2 == 0)
        u = np.where(done | np.isnan(gap), np.nan, np.where(trusted, secant, safe))
        if np.isnan(u).all():
            break
    return found
