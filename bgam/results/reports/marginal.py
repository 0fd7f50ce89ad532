"""The hypothesis that tests each parametric term, stated so that no coding can change it.

A term's effect is averaged over the other variables that it interacts with: equally over a
factor's levels, and over the data's values of a covariate. For factors this is the type III test.
A smooth's curve for each level is centred over the same values, so it adds nothing to the average.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import Numeric
from bgam.design.data.expression import columns_of
from bgam.design.terms.linear import Indicators, LinearTerm, Part, Product
from bgam.errors import BgamError
from bgam.formula.nodes import Node, call
from bgam.specification import Specification

# Beside x, expressions such as I(x^2) are recognised as its powers up to this degree.
HIGHEST_POWER = 6


def hypotheses(spec: Specification) -> Iterator[tuple[str, Floats, Ints]]:
    """Yield each term's label, with a matrix and positions: ``matrix @ beta[positions] = 0``."""
    design = spec.design
    positions = np.arange(design.size)
    for predictor in design.predictors:
        products = {
            j: term.products[0]
            for j, term in enumerate(design.terms)
            if isinstance(term, LinearTerm)
            and (term.kind, term.predictor) == ("parametric", predictor)
        }
        products = _multiplied_out(products)
        averages = _Averages(spec, list(products.values()))
        for own, product in products.items():
            # Each effect's rows, by the terms that add to it.
            blocks = [
                {
                    j: block
                    for j, source in products.items()
                    if (block := averages.effect(effect, source)) is not None
                }
                for effect in _effects(product, list(products.values()))
            ]
            used = sorted(set().union(*blocks))
            matrix = np.block(
                [
                    [row.get(j, np.zeros((len(row[own]), products[j].width))) for j in used]
                    for row in blocks
                ]
            )
            index = np.concatenate([positions[design.slices[j]] for j in used])
            yield design.terms[own].label, matrix[matrix.any(axis=1)], index


def _multiplied_out(products: Mapping[int, Product]) -> dict[int, Product]:
    """Write ``I(x * z)`` as ``x:z``, which has the same column."""
    parts = [part for product in products.values() for part in product.parts]
    known = {part.expression: part for part in parts if isinstance(part, Numeric)}

    def split(part: Part, product: Product) -> Sequence[Part]:
        others = {name for other in product.parts if other is not part for name in other.columns}
        if not isinstance(part, Numeric) or len(part.columns) < 2 or others & {*part.columns}:
            return [part]
        by_columns: dict[tuple[str, ...], list[Node]] = {}
        for node in _multiplicands(part.expression):
            by_columns.setdefault(columns_of(node), []).append(node)
        nodes = [reduce(partial(call, "*"), same) for same in by_columns.values()]
        return [known.setdefault(n, Numeric(f"{part.label} {len(known)}", n)) for n in nodes]

    return {
        j: replace(product, parts=tuple(p for part in product.parts for p in split(part, product)))
        for j, product in products.items()
    }


def _multiplicands(node: Node) -> list[Node]:
    if node.function == "*":
        return [each for arg in node.args for each in _multiplicands(arg)]
    if node.function == "/" and not columns_of(node.args[1]):
        return [*_multiplicands(node.args[0]), call("/", 1.0, node.args[1])]
    return [node]


def _variables(product: Product) -> tuple[frozenset[str], frozenset[str]]:
    """Return the labels of a product's factors, and of its covariates."""
    factors = frozenset(part.label for part in product.parts if isinstance(part, Indicators))
    return factors, frozenset(part.label for part in product.parts if part.columns) - factors


def _effects(product: Product, products: Sequence[Product]) -> Iterator[tuple[str, ...]]:
    """List the main effects and interactions that a term brings, each as its variables.

    In ``a + a:b`` the second term brings the effect of ``b`` as well as the interaction.
    """
    factors, covariates = _variables(product)
    rivals = [f for f, c in map(_variables, products) if c == covariates and not f >= factors]
    for count in range(not covariates, len(factors) + 1):
        for some in combinations(sorted(factors), count):
            if not any(rival.issuperset(some) for rival in rivals):
                yield (*some, *sorted(covariates))


class _Averages:
    """Averages of products' columns over some of their variables."""

    def __init__(self, spec: Specification, products: Sequence[Product]) -> None:
        self.table, self.shares = spec.design.table, spec.counts / spec.counts.sum()
        self.parts = {part.label: part for product in products for part in product.parts}
        self._means: dict[str, Floats] = {}
        plain = [p for p in self.parts.values() if isinstance(p, Numeric) and len(p.columns) == 1]
        self.powers = {
            part.label: slopes
            for part in plain
            if sum(other.columns == part.columns for other in plain) > 1
            if (slopes := self._polynomial(part))
        }

    def _polynomial(self, part: Numeric) -> list[float]:
        """Return the means of a polynomial's derivatives up to its degree, or else nothing."""
        means = []
        with suppress(BgamError):
            for order in range(1, HIGHEST_POWER + 1):
                values = part.values(self.table, {part.columns[0]: order})
                means.append(float(self.shares @ values))
                if np.ptp(values) == 0:
                    return means if means[-1] else []
        return []

    def effect(self, effect: tuple[str, ...], product: Product) -> Floats | None:
        """Return what a product's coefficients add to an effect, or None if they add nothing."""
        roles = self._roles(effect, product)
        if len(roles) < len(effect):
            return None
        matrix: np.ndarray = np.ones((1, 1))
        sizes: list[int] = []
        order: list[int] = []
        for part in product.parts:
            role = roles.get(part.label)
            rows = self._mean(part) if role is None else self._change(part, role)
            matrix = np.kron(rows, matrix)
            if role is not None:
                sizes, order = [len(rows), *sizes], [effect.index(role), *order]
        # Products may list the same variables in different orders.
        matrix = matrix.reshape(*sizes, -1).transpose(*np.argsort(order), -1)
        return np.delete(matrix.reshape(-1, matrix.shape[-1]), product.omitted, axis=1)

    def _roles(self, effect: tuple[str, ...], product: Product) -> Mapping[str, str]:
        """Match a product's parts to an effect's variables: the same, or a polynomial in one."""
        roles = {part.label: part.label for part in product.parts if part.label in effect}
        for name in effect:
            for part in product.parts:
                if (
                    name not in roles.values()
                    and part.label not in roles
                    and part.columns == self.parts[name].columns
                    and len(self.powers.get(part.label, ())) >= len(self.powers.get(name, ())) > 0
                ):
                    roles[part.label] = name
        return roles

    def _change(self, part: Part, name: str) -> Floats:
        """Return how a part's columns change with the variable that is tested."""
        if isinstance(part, Indicators):
            levels = np.eye(len(part.factor.levels))[:, part.first :]
            return levels[1:] - levels[0]
        if part.label == name:
            return np.eye(Product((part,)).width)
        degree = len(self.powers[name])
        return np.array([[self.powers[part.label][degree - 1] / self.powers[name][-1]]])

    def _mean(self, part: Part) -> Floats:
        if isinstance(part, Indicators):
            levels = len(part.factor.levels)
            return np.full((1, levels - part.first), 1 / levels)
        if part.label not in self._means:
            self._means[part.label] = self.shares[None] @ Product((part,)).values(self.table)
        return self._means[part.label]
