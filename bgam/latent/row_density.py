"""The log density of one row, as an expression that the two engines differentiate."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from bgam import symbolic as sym
from bgam.arrays import Floats
from bgam.families.response import Rows
from bgam.specification import Specification

# The precision of the gentlest pull on another predictor's mean square, and of the firmest on
# each row: twice what a normal row says of its log SD.
GENTLEST, FIRMEST = 0.25, 4.0
# A barrier fades beyond this share of the rows' typical distance from its wall.
BARRIER_REACH = 0.25


class RowDensity:
    """A family's density with everything that depends on the data alone worked out.

    Attributes
    ----------
    etas
        A symbol for each linear predictor.
    parameters, scalars
        The family's parameters without a formula, and a symbol for each, unconstrained.
    data
        The arrays over the rows that the expressions use, by symbol.
    information
        The expected information about the main predictor, where the family knows it.
    """

    def __init__(self, spec: Specification) -> None:
        self.etas = [sym.symbol(f"eta {name}") for name in spec.design.predictors]
        self.parameters = [p for p in spec.parameters if p.key in spec.family_keys]
        self.scalars = [sym.symbol(p.key) for p in self.parameters]
        hyper = {p.key: p.constrain(z) for p, z in zip(self.parameters, self.scalars, strict=True)}
        values = spec.family_values(
            hyper, dict(zip(spec.design.predictors, self.etas, strict=True))
        )

        self.data: dict[sym.Expr, Floats] = {}
        fields = spec.response.rows._asdict()
        rows = Rows(
            **{name: self._hold(sym.symbol(f"row {name}"), v) for name, v in fields.items()}
        )
        outputs = [spec.family.log_density(rows, self.etas[0], values)]
        if (information := spec.family.information(rows, self.etas[0], values)) is not None:
            outputs.append(information)
        outputs, fixed = sym.hoist(outputs, self.data, "data ")
        arrays = sym.evaluator(list(fixed.values()), list(self.data))(*self.data.values())
        self.data = {}
        held = {symbol: self._hold(symbol, v) for symbol, v in zip(fixed, arrays, strict=True)}
        self.log_density, *rest = sym.substitute(outputs, held)
        self.information = rest[0] if rest else None

    def _hold(self, symbol: sym.Expr, values: Any) -> Any:
        """Keep an array under a symbol, unless it is constant and can be folded away."""
        if values is None:
            return None
        if np.min(values) == np.max(values):
            return float(np.min(values))
        self.data[symbol] = np.asarray(values, float)
        return symbol

    def steadied(self, spec: Specification, centres: Floats, strength: float) -> Self:
        """Return the density with terms that give it a mode, away from any limit.

        A log barrier keeps the mean inside its range, and the other predictors are pulled towards
        their `centres`. At a `strength` of 1 the barrier weighs half a count for each coefficient.
        """
        other = copy(self)
        other.data = dict(self.data)
        for name in ("scores", "curvature", "stable_curvature"):
            vars(other).pop(name, None)
        n, start = spec.copies.sum(), spec.family.start(spec.response)
        term: Any = 0.0
        for end, side in spec.family.walls:
            reach = BARRIER_REACH * float(np.median(side * (start - end)))
            gap = side * (self.etas[0] - end)
            term += min(strength * spec.design.size / n / 2, 1.0) * -sym.log1p(reach / gap)
        for k, eta in enumerate(self.etas[1:], 1):
            away = eta - other._hold(sym.symbol(f"centre {k}"), centres[k])
            term -= min(strength * GENTLEST / n, FIRMEST) * sym.square(away) / 2
        term *= other._hold(sym.symbol("copies"), spec.copies)
        other.log_density = self.log_density + term
        if self.information is not None:
            (score,) = sym.gradient(term, self.etas[:1])
            other.information = self.information - sym.gradient(score, self.etas[:1])[0]
        return other

    @cached_property
    def scores(self) -> list[sym.Expr]:
        """The derivatives of the log density in the linear predictors."""
        return sym.gradient(self.log_density, self.etas)

    @cached_property
    def curvature(self) -> list[list[sym.Expr]]:
        """The observed information about the linear predictors."""
        return [sym.gradient(-score, self.etas) for score in self.scores]

    @cached_property
    def stable_curvature(self) -> list[sym.Value]:
        """A diagonal stand-in for `curvature` that is never negative."""
        clipped = [sym.maximum(row[k], 0.0) for k, row in enumerate(self.curvature)]
        return [clipped[0] if self.information is None else self.information, *clipped[1:]]

    def evaluator(
        self, outputs: Sequence[sym.Value], extra: Sequence[sym.Expr] = ()
    ) -> Callable[..., list[Floats]]:
        """Return a function of the predictors, the scalars and `extra`, with a result per row.

        Its keyword ``rows`` says which rows the predictors are of, if not of all.
        """
        function = sym.evaluator(outputs, [*self.etas, *self.scalars, *extra, *self.data])

        def evaluate(
            etas: Floats, scalars: Floats, *more: Floats, rows: slice | None = None
        ) -> list[Floats]:
            shape = etas.shape[1:]
            data = self.data.values() if rows is None else [v[rows] for v in self.data.values()]
            results = function(*etas, *scalars, *more, *data)
            return [r if r.shape == shape else np.broadcast_to(r, shape) for r in results]

        return evaluate


def score_and_information(
    spec: Specification, hyper: Mapping[str, float], etas: Mapping[str, Floats], predictor: str
) -> list[Floats]:
    """Return each row's derivative of the log density in one predictor, and its information.

    That is the expected information where the family has one, and else the observed.
    """
    given = {name: v for name, v in spec.response.rows._asdict().items() if v is not None}
    data = {name: sym.symbol(f"row {name}") for name in given}
    symbols = {name: sym.symbol(f"eta {name}") for name in etas}
    arguments = Rows(**data), symbols["mu"], spec.family_values(hyper, symbols)
    (score,) = sym.gradient(spec.family.log_density(*arguments), [symbols[predictor]])
    information = spec.family.information(*arguments) if predictor == "mu" else None
    if information is None:
        information = -sym.gradient(score, [symbols[predictor]])[0]
    evaluate = sym.evaluator([score, information], [*data.values(), *symbols.values()])
    return evaluate(*given.values(), *etas.values())
