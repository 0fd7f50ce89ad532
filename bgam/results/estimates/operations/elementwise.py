"""Quantities that are functions of others, row by row and draw by draw."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse, special

from bgam import symbolic as sym
from bgam.arrays import Floats, Ints
from bgam.errors import warn
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import Along, Draws, Linear
from bgam.results.estimates.operations.differences import differenced, moved
from bgam.results.estimates.quantity import Quantity, Transform, splits

# The functions whose derivatives are exact. Those of any other come from differences.
FORMULAS: dict[Any, Callable[..., sym.Value]] = {
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.reciprocal: lambda x: 1 / x,
    np.square: sym.square,
    np.sqrt: sym.sqrt,
    np.absolute: sym.abs,
    np.maximum: sym.maximum,
    np.minimum: lambda a, b: -sym.maximum(-a, -b),
    np.exp: sym.exp,
    np.expm1: sym.expm1,
    np.log: sym.log,
    np.log1p: sym.log1p,
    np.log2: lambda x: sym.log(x) / np.log(2),
    np.log10: lambda x: sym.log(x) / np.log(10),
    special.expit: sym.expit,
    special.logit: lambda p: sym.log(p) - sym.log1p(-p),
}
# Those that carry any band along with them, and those that do so with an inverse link's.
INCREASING = (np.exp, np.expm1, np.exp2, np.tanh, special.expit, special.ndtr)
LINK_LIKE = (np.log, np.log2, np.log10, np.log1p, np.sqrt, special.logit, special.ndtri)
_PROBES = np.array([[-5.0, -1.3, 0.4, 2.1]])


@dataclass(frozen=True, eq=False)
class Given(Quantity):
    """Numbers that are known outright, rows by draws or in one column for all draws.

    `point` holds their fitted values, where those are not their means.
    """

    numbers: Floats
    point: Floats | None = None

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Look them up. They move with no covariate."""
        own = self.numbers[rows]
        if draws.is_point and self.point is not None:
            own = self.point[rows, None]
        elif own.shape[1] > 1:
            own = draws.pick(own.T)
        return np.zeros((len(rows), draws.size)) + (0.0 if along else own)


@dataclass(frozen=True, eq=False)
class Held(Quantity):
    """Another quantity, which stays where it is as some columns move."""

    base: Quantity
    columns: frozenset[str]

    @property
    def is_linear(self) -> bool:
        """As the base's."""
        return self.base.is_linear

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Give zero for a derivative along any of the columns."""
        if self.columns.isdisjoint(along):
            return self.base.values(rows, draws, along)
        return np.zeros((len(rows), draws.size))

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Likewise."""
        if self.columns.isdisjoint(along):
            return self.base.linear(rows, along)
        return self.base.linear(rows).mixed(sparse.csr_array((len(rows), len(rows))))


@dataclass(frozen=True, eq=False)
class Viewed(Quantity):
    """A quantity that reads the same draws through a posterior of its own."""

    base: Quantity
    posterior: Posterior
    _draws: dict[bytes | None, Draws] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_linear(self) -> bool:
        """As the base's under empirical Bayes, where the other posterior is a mere copy."""
        return self.posterior.normal is not None and self.base.is_linear

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Take the draws that have the same numbers."""
        own = self._draws.setdefault(draws.key, Draws(self.posterior, draws.chosen))
        return self.base.values(rows, own, along)

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Return the base's."""
        return self.base.linear(rows, along)


@dataclass(frozen=True, eq=False)
class Affine(Quantity):
    """Multiples of some quantities, and a constant, added up."""

    parts: Sequence[Quantity]
    weights: Sequence[float]
    constant: float = 0.0

    @property
    def is_linear(self) -> bool:
        """Whether every part is."""
        return all(part.is_linear for part in self.parts)

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Add up the parts."""
        pairs = zip(self.weights, self.parts, strict=True)
        terms = (weight * part.values(rows, draws, along) for weight, part in pairs)
        with np.errstate(invalid="ignore"):
            return sum(terms, start=next(terms) + (0.0 if along else self.constant))

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Add up their rows of the design."""
        pairs, same = (
            zip(self.weights, self.parts, strict=True),
            sparse.eye_array(len(rows)).tocsr(),
        )
        forms = (part.linear(rows, along).mixed(weight * same) for weight, part in pairs)
        form = sum(forms, start=next(forms))
        return replace(form, offset=form.offset + (0.0 if along else self.constant))

    def monotone(self) -> tuple[Quantity, Transform | None] | None:
        """Rescale one part's function, and turn it round if the weight is negative."""
        if self.is_linear or len(self.parts) > 1 or not (found := self.parts[0].monotone()):
            return super().monotone()
        (linear, inner), (weight,) = found, self.weights
        assert inner is not None
        sign = 1.0 if weight > 0 else -1.0
        return Affine([linear], [sign]), lambda u: weight * inner(sign * u) + self.constant


@dataclass(frozen=True, eq=False)
class Applied(Quantity):
    """An elementwise function of quantities and numbers.

    Attributes
    ----------
    spread
        Takes a column to its `local_spread` at each row.
    name
        For a warning that the function is undefined at some draws; None to give none.
    """

    function: Callable[..., Any]
    parts: Sequence[Quantity | float]
    spread: Callable[[str], Floats] | None = None
    name: str | None = None

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Apply it, with the chain rule for a derivative."""
        orders = list(dict.fromkeys(left for left, _ in splits(along)))
        inputs: list[Mapping[Along, Any]] = [
            {own: part.values(rows, draws, own) for own in orders}
            if isinstance(part, Quantity)
            else dict.fromkeys(orders, 0.0) | {(): part}
            for part in self.parts
        ]
        if not along:
            return self._checked([own[()] for own in inputs])
        if isinstance(self.function, np.ufunc) and self.function in FORMULAS:
            constants = tuple(None if isinstance(p, Quantity) else p for p in self.parts)
            rule = _chain_rule(self.function, constants, along, tuple(orders))
            (found,) = rule(*(own[order] for own in inputs for order in orders))
            return found + np.zeros((len(rows), draws.size))
        assert self.spread is not None

        def at(steps: Sequence[Floats]) -> Floats:
            return self._call(*(moved(own.__getitem__, along, steps) for own in inputs))

        return differenced(at, [self.spread(name)[rows] for name in along])

    def _call(self, *arguments: Any) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.function(*arguments), dtype=float)

    def _checked(self, arguments: list[Any]) -> Floats:
        missing = np.isnan(sum(arguments))
        values = self._call(*arguments)
        if self.name is not None and (np.isnan(values) & ~missing).any():
            warn(
                f"{self.name} is undefined for some draws. Summaries leave those out, so they "
                "understate the uncertainty."
            )
        return np.where(missing, np.nan, values)

    @cached_property
    def _monotone(self) -> tuple[Quantity, Transform | None] | None:
        *base, last = self.parts
        outer = partial(self._call, *base)
        if not isinstance(last, Quantity):
            return None
        rises = self.function is np.power and isinstance(base[0], float) and base[0] > 1
        linklike = any(self.function is each for each in LINK_LIKE)
        if not (rises or linklike or any(self.function is each for each in INCREASING)):
            return None
        if (found := last.monotone()) is None:
            return None
        linear, inner = found[0], found[1] or np.asarray
        with np.errstate(all="ignore"):
            if linklike and np.isnan(outer(inner(np.array([[-np.inf, np.inf]])))).any():
                return None
            if np.allclose(outer(inner(_PROBES)), _PROBES, rtol=1e-10):
                return linear, None
        return linear, lambda u: outer(inner(u))

    @property
    def is_linear(self) -> bool:
        """Whether the function undoes an inverse link."""
        return self._monotone is not None and self._monotone[1] is None

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Return the rows of the design behind that link."""
        assert self._monotone is not None
        return self._monotone[0].linear(rows, along)

    def monotone(self) -> tuple[Quantity, Transform | None] | None:
        """Follow the argument's increasing function with this one, if it is known to rise."""
        return self._monotone

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_monotone"}


@cache
def _chain_rule(
    function: np.ufunc, constants: tuple[float | None, ...], along: Along, orders: tuple[Along, ...]
) -> Callable[..., list]:
    """Differentiate a function, in terms of each argument's derivatives of each of the `orders`."""
    steps = [sym.symbol(f"step {i}") for i in range(len(along))]
    inputs = [{own: sym.symbol(f"{i} {own}") for own in orders} for i in range(len(constants))]
    expression = FORMULAS[function](
        *(
            moved(own.__getitem__, along, steps) if constant is None else constant
            for own, constant in zip(inputs, constants, strict=True)
        )
    )
    for step in steps:
        (expression,) = sym.substitute(sym.gradient(expression, [step]), {step: 0.0})
    return sym.evaluator([expression], [symbol for own in inputs for symbol in own.values()])


def applied(function: Callable[..., Any], parts: Sequence[Any], **options: Any) -> Quantity:
    """Apply a function to quantities and numbers, as a sum where it is one."""
    own = [part for part in parts if isinstance(part, Quantity)]
    scales = function is np.multiply or (function is np.divide and isinstance(parts[1], float))
    sums = any(function is each for each in (np.add, np.subtract, np.negative, np.positive))
    if not (sums or (scales and len(own) == 1)):
        return Applied(function, parts, **options)

    def at(place: int | None, others: float | None) -> float:
        numbers = (p if others is None else others for p in parts)
        pairs = enumerate(zip(parts, numbers, strict=True))
        return function(*(float(i == place) if p in own else n for i, (p, n) in pairs))

    places = [i for i, part in enumerate(parts) if part in own]
    return Affine(own, [at(i, 0.0 if sums else None) for i in places], at(None, None))
