"""A mean as a function of the linear predictors, averaged over normal random effects.

With ``G(eta, v) = E f(eta + sqrt(v) Z)``, the heat equation ``dG/dv = E f''/2`` turns a
derivative of G along a covariate into one more average of the same kind, so slopes are exact
also where the variance changes with the covariate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise, product, repeat
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.links import Rule
from bgam.results.estimates.linear_forms import Along

BLOCK = 2**13  # Numbers that stay in the processor's cache through all the nodes.
DIGITS = 20.0  # Minus the log of the quadrature's error.
# Past this SD the rule gains no more nodes, which bounds its cost. The integrand is then a step,
# and the error in a probability is below 0.005.
WIDEST = 50.0
SCATTERED = 256  # The nodes for more than two predictors.


class Input(NamedTuple):
    """A predictor's value, its random effects' variance, the time, a derivative, or a weight."""

    kind: Literal["eta", "variance", "weight", "time"]
    predictor: str
    along: Along = ()

    @property
    def symbol(self) -> sym.Expr:
        """The symbol that stands for this input."""
        return sym.symbol(repr(tuple(self)))


WEIGHT, TIME = Input("weight", "mu"), Input("time", "mu")


def strip_of(rule: Rule) -> float:
    """Return how far from the real line an inverse link can be taken to be analytic."""
    return {"logit": np.pi, "probit": 2.0}.get(rule, 1.0)


def depends(expression: sym.Value, symbols: list[sym.Expr]) -> list[bool]:
    """Tell for each symbol whether the expression changes with it."""
    zero = sym.gradient(0.0, symbols)
    slopes = sym.gradient(expression, symbols)
    return [slope != nothing for slope, nothing in zip(slopes, zero, strict=True)]


@dataclass(frozen=True, eq=False)
class MeanFunction:
    """A mean or one of its derivatives, ready to evaluate.

    Attributes
    ----------
    inputs, hyper
        What `function` takes: these, then the hyperparameters with these keys.
    strips
        For each predictor that needs quadrature, how far from the real line the integrand is
        analytic, which sets the step.
    growing
        Those in which it grows exponentially.
    moments
        For the inverse logit, how many of `_logistic_moments` follow the other arguments.
        The quadrature is then all in those.
    """

    function: Callable[..., list]
    inputs: tuple[Input, ...]
    hyper: tuple[str, ...]
    strips: Mapping[str, float]
    growing: frozenset[str]
    order: int
    moments: int

    @classmethod
    def build(
        cls,
        expression: sym.Value,
        predictors: tuple[str, ...],
        hyper: tuple[str, ...],
        rules: Mapping[str, Rule],
        varying: Mapping[str, set[str]],
        along: Along,
        weighted: bool,
        timed: bool = False,
    ) -> MeanFunction:
        """Average `expression` over the predictors in `rules`, and differentiate it.

        `varying` names, for each of those, the columns on which its variance depends.
        """
        inputs = [Input("eta", name) for name in predictors]
        inputs += [Input("variance", name) for name in rules] + [TIME] * timed
        strips = {}
        for name, rule in rules.items():
            eta, variance = Input("eta", name).symbol, Input("variance", name).symbol
            if rule == "log":
                (expression,) = sym.substitute([expression], {eta: eta + variance / 2})
            elif rule == "probit":
                (expression,) = sym.substitute([expression], {eta: eta / sym.sqrt(1 + variance)})
            elif rule != "identity":
                strips[name] = strip_of(rule)
        moments: list[sym.Expr] = []
        if strips and expression is sym.expit(inputs[0].symbol):
            moments = [sym.symbol(f"moment {k}") for k in range(1, 2 * len(along) + 2)]
            expression = 0.5 + 0.5 * sym.tanh(inputs[0].symbol) * moments[0]
        for column in along:
            total: sym.Value = 0.0
            for given in tuple(inputs):
                if given.kind == "variance" and column not in varying[given.predictor]:
                    continue
                eta = Input("eta", given.predictor).symbol
                if given.along or given.kind == "time" or given.predictor not in strips:
                    (slope,) = sym.gradient(expression, [given.symbol])
                elif given.kind == "eta":
                    slope = _slope(expression, eta, moments)
                else:
                    slope = _slope(_slope(expression, eta, moments), eta, moments) / 2
                inner = given._replace(along=tuple(sorted((*given.along, column))))
                total = total + slope * inner.symbol
                if inner not in inputs:
                    inputs.append(inner)
            expression = total
        inputs += [WEIGHT] * weighted
        moments = moments[: max(np.flatnonzero(depends(expression, moments)), default=-1) + 1]
        symbols = [given.symbol for given in inputs] + [sym.symbol(key) for key in hyper]
        function = sym.evaluator([expression], symbols + moments)
        growing = frozenset(name for name, rule in rules.items() if rule == "growing")
        return cls(function, tuple(inputs), hyper, strips, growing, len(along), len(moments))

    def __call__(self, inputs: list[Floats], hyper: Mapping[str, Floats]) -> Floats:
        """Evaluate, rows by draws. The first input has that shape; the rest broadcast to it."""
        arguments = inputs + [hyper[key][None] for key in self.hyper]
        if self.strips:
            return self._average(arguments)
        values = np.empty(inputs[0].shape)
        step = max(4 * BLOCK // values.shape[1], 1)
        for block in (slice(start, start + step) for start in range(0, len(values), step)):
            (values[block],) = self.function(*(a if len(a) == 1 else a[block] for a in arguments))
        return values

    def _average(self, arguments: list[Floats]) -> Floats:
        rows, count = arguments[0].shape
        sds = [np.sqrt(arguments[self.inputs.index(Input("variance", p))]) for p in self.strips]
        # The step shrinks as the SD grows, so the few draws with a large one are done apart.
        widest = np.nan_to_num(np.max([sd.max(axis=0) for sd in sds], axis=0)).clip(max=WIDEST)
        wide = widest > max(1.5 * np.median(widest), 1.0)
        values = np.empty((rows, count))
        if wide.any():
            for side in (wide, ~wide):
                values[:, side] = self._average([given[:, side] for given in arguments])
            return values
        grids = [
            normal_nodes(float(np.nan_to_num(sd).max()), strip, self.order, name in self.growing)
            for sd, (name, strip) in zip(sds, self.strips.items(), strict=True)
        ]
        step = max(BLOCK // count, 1)
        shared = _cosh_table(sds[0], grids[0][0]) if self.moments and len(sds[0]) == 1 else None
        for start in range(0, rows, step):
            block = slice(start, start + step)
            part = [given if len(given) == 1 else given[block] for given in arguments]
            spread = [sd if len(sd) == 1 else sd[block] for sd in sds]
            if self.moments:
                table = _cosh_table(spread[0], grids[0][0]) if shared is None else shared
                moments = _logistic_moments(part[0], table, grids[0][1], self.moments)
                values[block] = self.function(*part, *moments)[0]
            elif len(grids) > 2 and not self.growing:
                values[block] = self._summed(part, spread, scattered(len(grids)))
            elif len(grids) == 2:
                values[block] = self._crossed(part, spread, grids)
            else:
                points = product(*(zip(*grid, strict=True) for grid in grids))
                pairs = (zip(*point, strict=True) for point in points)
                values[block] = self._summed(part, spread, ((z, prod(w)) for z, w in pairs))
        # Rounding must not take a probability past its bounds.
        return values.clip(0, 1, out=values) if self.moments and not self.order else values

    def _at(self, arguments: list[Floats], sds: list[Floats], nodes: Iterable[Any]) -> Any:
        shifted = list(arguments)
        for name, sd, node in zip(self.strips, sds, nodes, strict=True):
            place = self.inputs.index(Input("eta", name))
            shifted[place] = arguments[place] + node * sd
        return self.function(*shifted)[0]

    def _summed(self, arguments: list[Floats], sds: list[Floats], rule: Iterable[Any]) -> Floats:
        total = np.zeros(arguments[0].shape)
        for nodes, weight in rule:
            total += weight * self._at(arguments, sds, nodes)
        return total

    def _crossed(
        self, arguments: list[Floats], sds: list[Floats], grids: list[tuple[Floats, Floats]]
    ) -> Floats:
        """Give two rules an axis each, so that what depends on one predictor is computed once."""
        (first, weights), (second, shares) = grids
        total = np.zeros(arguments[0].shape)
        for own in np.array_split(np.arange(len(first)), len(first) * len(second) // 256 + 1):
            values = self._at(arguments, sds, (first[own, None, None, None], second[:, None, None]))
            values = np.broadcast_to(values, (len(own), len(second), *total.shape))
            total += np.tensordot(np.outer(weights[own], shares), values)
        return total


@cache
def scattered(size: int) -> list[tuple[Floats, float]]:
    """Return a rule for several normals: Sobol's points and their mirror images, whitened.

    A grid would take far too long. A probability is good to 0.002 for SDs of 1, 0.007 for 2.
    """
    from scipy import special, stats

    half = special.ndtri(stats.qmc.Sobol(size, seed=0).random(SCATTERED // 2))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return [(nodes, 1 / SCATTERED) for nodes in np.vstack([half, -half])]


def normal_nodes(
    sd: float, strip: float, order: int, growing: bool = False
) -> tuple[Floats, Floats]:
    """Return the trapezoid rule for a standard normal, an even number of nodes about zero.

    Unlike Gauss-Hermite's, its error is known for any SD: ``exp(d^2/2 - 2 pi d / step)`` for an
    integrand that is analytic within ``d`` of the real line.
    """
    digits = DIGITS + 3 * order
    d = min(strip / np.clip(sd, 1e-300, WIDEST), np.sqrt(2 * digits))
    step = 2 * np.pi * d / (digits + d * d / 2)
    half = int(np.ceil((6 + (min(sd, 12.0) if growing else min(sd / 2, 1.0))) / step))
    nodes = step * (np.arange(-half, half) + 0.5)
    weights = np.exp(-np.square(nodes) / 2)
    return nodes, weights / weights.sum()


def _cosh_table(sd: Floats, nodes: Floats) -> Floats:
    return np.cosh(np.minimum(nodes[len(nodes) // 2 :, None, None] * sd, 705.0))


def _logistic_moments(eta: Floats, table: Floats, weights: Floats, count: int) -> list[Floats]:
    """Average the first powers of ``r = cosh(eta) / (cosh(eta) + cosh(t))`` over the nodes t.

    As ``expit(eta + t) + expit(eta - t) = 1 + r tanh(eta)``, these give the mean of the inverse
    logit and its derivatives with half the nodes and no exponential for each.
    """
    cosh = np.cosh(np.clip(eta, -700.0, 700.0))
    ratio = table + cosh
    np.divide(cosh, ratio, out=ratio)
    powers = accumulate(repeat(ratio, count), np.multiply)
    return [np.tensordot(2 * weights[len(table) :], power, axes=1) for power in powers]


def _slope(expression: sym.Value, eta: sym.Expr, moments: list[sym.Expr]) -> sym.Expr:
    """Differentiate along a predictor, through any of `_logistic_moments` too."""
    slope, *through = sym.gradient(expression, [eta, *moments[:-1]])
    for k, (share, (own, higher)) in enumerate(zip(through, pairwise(moments), strict=True), 1):
        slope = slope + share * k * sym.tanh(eta) * (own - higher)
    return slope
