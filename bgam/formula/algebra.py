"""Expand the right side of a formula into terms, by the rules of R's model formulas."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from bgam import limits
from bgam.formula.arguments import bind
from bgam.formula.nodes import Node, constant

SMOOTHS = ("s", "te", "ti", "t2")
_BARS = ("|", "||")
_OPERATORS = ("+", "-", "*", "/", ":", "^", "%in%", "(")
_TESTS = ("==", "!=", "<", "<=", ">", ">=", "&", "!")
_ARITHMETIC_ONLY = (*_TESTS, "%%", "%/%")

type Interaction = tuple[Node, ...]


@dataclass(frozen=True)
class RandomEffect:
    """``(effects | grouping)``, for one of the groupings that its right side stands for."""

    node: Node
    effects: "Terms"
    grouping: Interaction
    correlated: bool
    distribution: str


@dataclass(frozen=True)
class Terms:
    """The terms of one linear predictor.

    Attributes
    ----------
    products
        The parametric terms in R's order: main effects, then pairs, and so on.
    penalised
        Calls of smooths and random effects, in the order written.
    removed
        Single variables taken out with ``-``.
    unmatched
        Those of them that were not there. They can only mean the group means of a ``by``.
    """

    intercept: bool
    products: tuple[Interaction, ...]
    penalised: tuple[Node | RandomEffect, ...]
    offsets: tuple[Node, ...]
    removed: tuple[Node, ...]
    unmatched: tuple[Node, ...]

    def nodes(self) -> list[Node]:
        """List the pieces that read data."""
        found = [node for product in self.products for node in product]
        for item in self.penalised:
            found += [item] if isinstance(item, Node) else [*item.effects.nodes(), *item.grouping]
        return [*found, *self.offsets]


def expand(right: Node, everything: Sequence[str] = ()) -> Terms:
    """Expand the right side of a formula, in which ``.`` stands for `everything`."""
    expansion = _Expansion(everything)
    found = expansion.terms(right)
    variables = list(expansion.variables)
    products, offsets = [], []
    penalised: list[Node | RandomEffect] = []
    for term in found:
        product = tuple(variables[i] for i in sorted(term))
        special = [node for node in product if node.function in (*SMOOTHS, *_BARS, "offset")]
        if not special:
            products.append(product)
        elif len(product) > 1:
            raise special[0].error(_no_interaction(special[0]))
        elif product[0].function == "offset":
            offsets.append(bind(product[0], 1)[0][0])
        elif product[0].function in _BARS:
            penalised += _random_effects(product[0])
        else:
            penalised.append(product[0])
    return Terms(
        expansion.intercept,
        tuple(sorted(products, key=len)),
        tuple(penalised),
        tuple(offsets),
        tuple(variables[i] for i in expansion.removed),
        tuple(variables[i] for i in expansion.unmatched),
    )


def _no_interaction(node: Node) -> str:
    if node.function in SMOOTHS:
        return (
            f"{node.label} cannot be part of an interaction. Write s(x, by=g) for a curve in each "
            "group or a varying coefficient, and te(x, z) or ti(x, z) for two covariates."
        )
    return f"{node.label} cannot be part of an interaction. Add it with + as a term of its own."


def _random_effects(node: Node) -> list[RandomEffect]:
    (left, right), distribution = node.args, constant("gaussian")
    if right.function == "gr":
        distribution = right.keywords.get("dist", distribution)
        others = set(right.keywords) - {"dist"}
        if len(right.positional) != 1 or others or distribution.kind != "constant":
            raise right.error('gr() takes a grouping and dist=, as in gr(g, dist="gaussian").')
        (right,) = right.positional
    effects, groups = expand(left), expand(right)
    if effects.penalised or effects.offsets or groups.penalised or groups.offsets:
        raise node.error(
            "A random effect holds only plain terms, as in (1 + x | g). For a curve in each "
            'group write s(x, g, bs="fs").'
        )
    for stray in (*effects.unmatched, *groups.unmatched):
        raise stray.error(f"{stray.label} is not among the terms before it.")
    if not effects.intercept and not effects.products:
        raise node.error("This random effect has nothing left of the bar. Write (1 | g).")
    if not groups.products or not groups.intercept:
        raise node.args[1].error("The grouping factor goes right of the bar, as in (1 | g).")
    correlated, name = node.value == "|", str(distribution.value)
    return [RandomEffect(node, effects, group, correlated, name) for group in groups.products]


@dataclass
class _Expansion:
    """Terms are sets of variables, which are numbered in order of first appearance."""

    everything: Sequence[str]
    intercept: bool = True
    variables: dict[Node, int] = field(default_factory=dict)
    removed: list[int] = field(default_factory=list)
    unmatched: list[int] = field(default_factory=list)

    def terms(self, node: Node, additive: bool = True) -> list[frozenset[int]]:
        operator = node.function
        if operator == "(":
            if node.args[0].function in _TESTS:
                return self._variable(node.args[0])
            return self.terms(node.args[0], additive)
        if operator in ("+", "-"):
            return self._sum(node, additive)
        if node.kind == "constant":
            self.intercept = self._intercept(node, additive)
            return []
        if operator in _ARITHMETIC_ONLY:
            raise node.error(f"Arithmetic and comparisons go inside I(): write I({node.label}).")
        if operator == "^":
            return self._power(node)
        if operator in _OPERATORS:
            return self._pair(node)
        if node.kind == "name" and node.value == ".":
            if not self.everything:
                raise node.error("'.' stands for the data's other columns; there are none here.")
            names = [Node("name", name, (), name, node.place) for name in self.everything]
            return _distinct(node, (term for name in names for term in self._variable(name)))
        return self._variable(node)

    def _variable(self, node: Node) -> list[frozenset[int]]:
        if node.function == "offset" and node in self.variables:
            raise node.error(f"{node.label} appears twice. Keep one, or multiply inside it.")
        return [frozenset([self.variables.setdefault(node, len(self.variables))])]

    def _intercept(self, node: Node, additive: bool) -> bool:
        if not additive or type(node.value) not in (int, float) or node.value not in (0, 1):
            hint = (
                "A column name with spaces goes in backquotes: `my column`."
                if isinstance(node.value, str)
                else "Only 0 and 1 can be added, for the intercept; arithmetic goes inside I()."
            )
            raise node.error(f"{node.label} is not a term. {hint}")
        return bool(node.value)

    def _sum(self, node: Node, additive: bool) -> list[frozenset[int]]:
        found: list[frozenset[int]] = []
        for part in node.args if node.value == "+" else (node,):
            if part.function != "-":
                found = _distinct(node, [*found, *self.terms(part, additive)])
                continue
            target = part.args[0]
            while target.function == "(":
                target = target.args[0]
            if target.kind == "constant":
                self.intercept = not self._intercept(target, additive)
                continue
            gone = set(self.terms(target, additive=False))
            if gone.isdisjoint(found) and any(len(term) > 1 for term in gone):
                raise part.error(f"{target.label} is not among the terms before it.")
            single = {min(term) for term in gone if len(term) == 1}
            self.removed += sorted(single)
            self.unmatched += [i for i in sorted(single) if frozenset([i]) not in found]
            found = [term for term in found if term not in gone]
        return found

    def _pair(self, node: Node) -> list[frozenset[int]]:
        left, right = (self.terms(side, additive=False) for side in node.args)
        if not left or not right:
            raise node.error(f"'{node.value}' needs a term on each side.")
        if node.value == "/":
            outer = frozenset().union(*left)
            return _distinct(node, [*left, *(outer | term for term in right)])
        if node.value == "%in%":
            return _distinct(node, [term.union(*right) for term in left])
        crossed = _distinct(node, (a | b for a in left for b in right))
        return crossed if node.value == ":" else _distinct(node, [*left, *right, *crossed])

    def _power(self, node: Node) -> list[frozenset[int]]:
        base, power = self.terms(node.args[0], additive=False), node.args[1].value
        if len(base) < 2:
            # R reads x^2 as x, which is never what was meant.
            raise node.error(
                f"Outside a function, {node.label} crosses terms and is not a power. "
                f"Write I({node.label}) or poly()."
            )
        if type(power) is not int or power < 1:
            raise node.args[1].error("The order of interaction must be a whole number, 1 or more.")
        found = base
        for _ in range(power - 1):
            before = len(found)
            found = _distinct(node, (a | b for a in base for b in found))
            if len(found) == before:
                break
        return found


def _distinct(node: Node, terms: Iterable[frozenset[int]]) -> list[frozenset[int]]:
    found: dict[frozenset[int], None] = {}
    for term in terms:
        found[term] = None
        if len(found) > limits.TERMS:
            raise node.error(
                f"This expands to more than {limits.TERMS:,} terms, the limit. "
                "Keep the lower-order interactions only, as in (a + b + c)^2."
            )
    return list(found)
