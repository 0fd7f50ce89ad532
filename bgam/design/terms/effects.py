"""Random effects, written ``(1 + x | g)`` or ``s(x, g, bs="re")``."""

from dataclasses import dataclass, replace

import numpy as np

from bgam.arrays import Floats
from bgam.design.data.covariate import Factor, columns_read
from bgam.design.data.variables import Variables
from bgam.design.terms.coding import code_terms, identify
from bgam.design.terms.grouping import Grouping
from bgam.design.terms.linear import LinearTerm, Product
from bgam.design.terms.term import Penalty, prefix_of
from bgam.formula.algebra import RandomEffect
from bgam.formula.nodes import Node

# A slope's covariate is centred if its mean is this many SDs from zero, as a calendar year is.
# Otherwise the intercepts would be huge and correlated with the slopes to within rounding, and
# the default priors would rule that out.
DISTANT = 10.0


class Groupings:
    """Makes one `Grouping` for each set of factors, however the formula spells them."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self._known: dict[frozenset[Node], Grouping] = {}

    def read(self, nodes: tuple[Node, ...]) -> Grouping:
        """Read the grouping by the combinations of some variables."""
        factors = {f.expression: _plainly(f) for f in map(self.variables.factor, nodes)}
        if frozenset(factors) not in self._known:
            label = ":".join(factor.label for factor in factors.values())
            grouping = Grouping(label or "all", tuple(factors.values()), ())
            levels = grouping.labels(self.variables.sample.table).present()
            if nodes and len(levels) < 2:
                raise nodes[0].error(
                    f"{label} has only the level {levels[0]!r} in the rows used; a random effect "
                    "needs at least two. Remove the term."
                )
            self._known[frozenset(factors)] = replace(grouping, levels=levels)
        return self._known[frozenset(factors)]

    def uses(self, column: str) -> bool:
        """Tell whether a column is a factor of some grouping read so far."""
        return any(Node("name", column) in factors for factors in self._known)


def _plainly(factor: Factor) -> Factor:
    """Label ``factor(g)`` as ``g``."""
    plain = factor.expression.kind == "name"
    return replace(factor, label=factor.expression.value) if plain else factor


@dataclass(frozen=True, eq=False)
class Effect:
    """A random effect that is read but not yet evaluated.

    `shared` names an SD that other terms have too, and `fixed` is its value if it is set.
    """

    node: Node
    label: str
    parent: str
    products: tuple[Product, ...]
    grouping: Grouping
    correlated: bool = False
    shared: str | None = None
    fixed: float | None = None
    distribution: str = "gaussian"

    def build(self, variables: Variables, predictor: str) -> tuple[LinearTerm, Floats]:
        """Make the term, with one SD for each column, and evaluate it."""
        sample, frequencies = variables.sample, variables.frequencies
        with self.node.blamed():
            products, blocks = zip(*identify(self.products, sample.table), strict=True)
        values, label = np.hstack(blocks), prefix_of(predictor) + self.label
        names = tuple(name for product in products for name in product.names)
        origins: tuple[float, ...] = ()
        means = frequencies.mean(values)
        distant = np.abs(means) > DISTANT * np.sqrt(frequencies.variance(values))
        if self.correlated and not products[0].parts and distant[1:].any():
            distant[0] = False
            origins = tuple((means * distant).tolist())
            values = values - origins
            where = ", ".join(f"{n} = {o:.6g}" for n, o in zip(names, origins, strict=True) if o)
            sample.note(
                predictor,
                f"In {label}, the intercept's SD and correlations are those at {where}, as zero "
                "is far outside the data. The model is the same.",
            )
        weighted = frequencies.weighted(values)
        units = np.sqrt(frequencies.total(len(values)) / np.einsum("ij,ij->j", weighted, weighted))
        penalties = tuple(
            Penalty(
                np.diag(np.arange(len(names)) == i).astype(float),
                1,
                f"{label}[{name}]" if len(names) > 1 else self.shared or label,
                float(units[i]),
                self.fixed,
            )
            for i, name in enumerate(names)
        )
        term = LinearTerm(
            label=label,
            parent=prefix_of(predictor) + self.parent,
            kind="random",
            predictor=predictor,
            columns=columns_read([*products, self.grouping]),
            names=names,
            penalties=penalties,
            grouping=self.grouping,
            correlated=self.correlated and len(names) > 1,
            distribution=self.distribution,
            products=products,
            origins=origins,
        )
        return term, values


def read_bar(effect: RandomEffect, groupings: Groupings) -> Effect:
    """Read ``(effects | grouping)``."""
    products = code_terms(effect.effects, groupings.variables)
    grouping = groupings.read(effect.grouping)
    written = ["1" if effect.effects.intercept else "0", *(p.label for p in products if p.parts)]
    label = f"({'+'.join(written)}{effect.node.value}{grouping.label})"
    parent = f"({effect.node.label})"
    read = Effect(effect.node, label, parent, tuple(products), grouping, effect.correlated)
    return replace(read, distribution=effect.distribution)
