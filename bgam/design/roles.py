"""Decide which arguments of a smooth are numbers and which are factors."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bgam import limits
from bgam.design.data.covariate import Factor, Numeric, columns_read
from bgam.design.smooths.field import may_be_field
from bgam.design.smooths.schemes import scheme_of
from bgam.design.smooths.shaped import with_shape
from bgam.design.smooths.smooth_term import SmoothRequest
from bgam.design.smooths.tensor import split_margins
from bgam.design.terms.effects import Effect, Groupings
from bgam.design.terms.linear import Indicators, Product
from bgam.design.terms.term import prefix_of
from bgam.errors import unknown
from bgam.formula.arguments import as_tuple, literal
from bgam.formula.nodes import Node, constant

_AMBIGUOUS = 10  # an integer `by` with no more values than this could be a factor
_EFFECT_OPTIONS = ("bs", "by", "id", "tau", "k")


class Roles:
    """Reads the smooth calls of one model.

    A column of whole numbers takes its role from the rest of the formula, so every call is shown
    to `survey` before any is read.
    """

    def __init__(self, groupings: Groupings) -> None:
        self.groupings = groupings
        self.variables = groupings.variables
        self.sample = groupings.variables.sample
        self._shared: dict[str, str] = {}
        self._numbers: set[str] = set()

    def note_numbers(self, products: Sequence[Product]) -> None:
        """Note the columns that parametric terms read as numbers."""
        parts = (part for product in products for part in product.parts)
        self._numbers.update(columns_read(p for p in parts if not isinstance(p, Indicators)))

    def survey(self, node: Node) -> None:
        """Note the columns that a call makes into factors or numbers beyond doubt."""
        basis, args = _options(node).get("bs"), node.positional
        scheme, margins = scheme_of(basis), map(scheme_of, as_tuple(basis))
        if node.value == "s" and (scheme.random_curves or (scheme.effects and len(args) == 1)):
            self.groupings.read(self._factors(node, basis))
        elif node.value != "s" and (random := self._margins(node)[1]):
            self.groupings.read(random)
        if not any(each.effects or each.zero_sum or each.over_factor for each in margins):
            self._numbers.update(arg.value for arg in args if arg.kind == "name")
        by = node.keywords.get("by")
        if by is not None and by.kind != "constant" and self.variables.holds_labels(by):
            self.variables.factor(by)

    def read(self, node: Node, predictor: str) -> Sequence[SmoothRequest | Effect]:
        """Read a call as a smooth, or as random effects if it is ``s`` with ``bs="re"``."""
        options, matrices = _options(node), self._matrices(node)
        basis = options.get("bs") if node.value == "s" else None
        scheme = scheme_of(basis)
        if node.value == "s":
            factors = self._factors(node, basis)
            random = factors if scheme.random else ()
        else:
            factors, random = self._margins(node)
        grouping = self.groupings.read(random) if random or scheme.random else None
        covariates = tuple(
            self.variables.factor(arg) if arg in factors else self.variables.entrywise(arg)
            for arg in node.positional
            if arg not in random
        )
        margins = {node.positional.index(arg): arg.label for arg in random if node.value != "s"}
        assert node.place
        request = SmoothRequest(
            node.value,
            covariates,
            self._by(node),
            options,
            predictor,
            grouping,
            node.place.text,
            margins,
            matrices,
        )
        return self._effects(node, request) if scheme.effects else [with_shape(request)]

    def _matrices(self, node: Node) -> dict[str, int]:
        """Find the matrices over whose columns a call adds up."""
        args = (*node.positional, *filter(None, [node.keywords.get("by")]))
        found = {name: n for arg in args for name, n in self.variables.matrices(arg).items()}
        if len(set(found.values())) > 1:
            sizes = ", ".join(f"{name} has {count}" for name, count in found.items())
            raise node.error(f"The matrices of a smooth need equally many columns, but {sizes}.")
        if found and node.value == "s" and scheme_of(_options(node).get("bs")).effects:
            raise node.error('bs="re" takes no matrix. For a random curve over lag, use bs="fs".')
        return found

    def _factors(self, node: Node, basis: Any) -> tuple[Node, ...]:
        args, scheme = node.positional, scheme_of(basis)
        if scheme.over_factor:
            return args
        if not scheme.by_level:
            return ()
        labelled = tuple(arg for arg in args if self.variables.holds_labels(arg))
        if scheme.random_curves and len(labelled) > 1:
            raise node.error('bs="fs" takes one factor. Combine several by interaction(a, b).')
        if labelled and not scheme.effects:
            return labelled
        whole = tuple(arg for arg in args if arg not in labelled and self._could_group(arg))
        if scheme.random_curves and args[-1] in whole:
            return args[-1:]
        known = tuple(arg for arg in whole if self.groupings.uses(arg.value))
        if labelled or known:
            return tuple(arg for arg in args if arg in labelled or arg in known)
        if len(whole) == 1 or (scheme.effects and not whole):
            return whole
        if len(left := tuple(arg for arg in whole if arg.value not in self._numbers)) == 1:
            return left
        raise node.error(
            f'bs="{basis}" needs a factor, and it is not clear which argument that is. '
            f"Mark it with C(), as in C({args[-1].label})."
        )

    def _margins(self, node: Node) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
        """Find the factors of a tensor product, and those among them that have a variance."""
        factors: list[Node] = []
        random: list[Node] = []
        for args, basis, _, fixed in _each_margin(node.positional, _options(node)):
            scheme = scheme_of(basis)
            if scheme.over_factor:
                factors += args
            elif scheme.effects and len(args) == 1 and not self._is_measurement(args[0]):
                factors += args
                random += () if fixed else args
        return tuple(factors), tuple(random)

    def _is_measurement(self, node: Node) -> bool:
        return not (
            self.variables.holds_labels(node) or self._could_group(node) or self._is_whole(node)
        )

    def _could_group(self, node: Node) -> bool:
        column = self.sample.columns.get(node.value) if node.kind == "name" else None
        return column is not None and (column.kind != "numeric" or self._is_whole(node))

    def _is_whole(self, node: Node) -> bool:
        """Judge by the values, since a missing one turns an integer column into floats."""
        if self.variables.matrices(node):
            return False
        values = self.variables.numeric(node).values(self.sample.table)
        return bool((values == np.rint(values)).all())

    def _by(self, call_node: Node) -> Numeric | Factor | None:
        node = call_node.keywords.get("by")
        if node is None or node == constant(None):
            return None
        if not any(name.value in self.sample.columns for name in node.names()):
            raise node.error("by= takes a column, written without quotes, as in by=g.")
        if self.variables.holds_labels(node):
            self.sample.refuse_misread(node)
            return self.variables.factor(node)
        if node.kind == "name" and self.sample.columns[node.value].kind == "numeric":
            if self._is_whole(node) and self.sample.columns[node.value].levels is not None:
                return self.variables.factor(node)
            count = len(np.unique(self.sample.table.numbers[node.value]))
            if count <= _AMBIGUOUS and self._is_whole(node):
                assert node.place
                name = node.place.text
                raise node.error(
                    f"by={name} is ambiguous: it holds {count} whole numbers. Write by=C({name}) "
                    f"for one curve at each value, or by=I({name}) to multiply a curve by it."
                )
        return self.variables.entrywise(node)

    def _effects(self, node: Node, request: SmoothRequest) -> list[Effect]:
        options, grouping, by = request.options, request.grouping, request.by
        assert grouping
        for name in options:
            if name not in _EFFECT_OPTIONS:
                raise node.error(str(unknown('argument for bs="re",', name, _EFFECT_OPTIONS)))
        tau = options.get("tau")
        if tau is not None and not (type(tau) in (int, float) and 1e-100 < tau < 1e100):
            raise node.error(f"tau is the SD of the effects, a positive number, not {tau!r}.")
        parent = f"s({','.join(arg.label for arg in node.positional)})"
        parent += f":{by.label}" if by else ""
        if options.get("k", -1) not in (-1, len(grouping.levels)):
            self.sample.notes.append(f"{parent} has one effect for each level, so k plays no part.")
        if not grouping.factors:
            self.sample.notes.append(f"{parent} has no factor, so it is one slope, shrunk to zero.")
        slopes = tuple(each for each in request.covariates if isinstance(each, Numeric))
        pieces = {parent: (*slopes, by) if isinstance(by, Numeric) else slopes}
        if isinstance(by, Factor):
            pieces = {f"{parent}[{level}]": (*slopes, _indicator(by, level)) for level in by.levels}
        shared = None
        if "id" in options:
            label = prefix_of(request.predictor) + parent
            shared = self._shared.setdefault(str(options["id"]), label)
        effect = Effect(node, parent, parent, (), grouping, False, shared, tau and float(tau))
        return [
            replace(effect, label=label, products=(Product(parts),))
            for label, parts in pieces.items()
        ]

    def check_ids(self, requests: Sequence[SmoothRequest]) -> None:
        """Refuse an ``id`` that links a smooth with a random effect."""
        for request in requests:
            if (other := self._shared.get(str(request.options.get("id")))) is not None:
                raise request.refuse(f"it cannot share its id with the random effect {other}.")


def estimated_width(request: SmoothRequest) -> int:
    """Estimate a smooth's number of columns from its arguments, before its basis is built."""

    def size(k: Any, default: int) -> int:
        # A basis refuses a k past its limit itself, with the better message.
        return int(min(k, limits.BASIS_SIZE)) if type(k) in (int, float) and k > 0 else default

    count = sum(isinstance(each, Numeric) for each in request.covariates)
    levels = math.prod(len(each.levels) for each in request.covariates if isinstance(each, Factor))
    if may_be_field(request):
        width = 1  # Or else its basis has a limit of its own.
    elif request.function == "s":
        default = (levels, 10, 30, 110)[min(count, 3)]
        given = (size(k, default) for k in as_tuple(request.options.get("k")))
        width = max(given, default=default) * (levels if count else 1)
    else:
        counts = {c.label: len(c.levels) for c in request.covariates if isinstance(c, Factor)}
        width = math.prod(
            size(k, counts.get(labels[0], 5 ** len(labels)))
            for labels, _, k, _ in _each_margin(request.labels, request.options)
            if labels[0] not in request.random_margins.values()
        )
    return width * (len(request.by.levels) if isinstance(request.by, Factor) else 1)


def _indicator(factor: Factor, level: str) -> Numeric:
    scores = (each == level for each in factor.levels)
    return Numeric(f"{factor.label}[{level}]", factor.scored(scores))


def _options(node: Node) -> dict[str, Any]:
    if "sp" in node.keywords:
        raise node.keywords["sp"].error(
            "sp= is in mgcv's internal units. Fix the SD of the term, on the link scale, by tau=."
        )
    if not node.positional:
        raise node.error(f"{node.value}() needs a covariate, as in {node.value}(x).")
    for arg in node.positional:
        if not any(arg.names()):
            raise arg.error(
                f"The unnamed arguments of {node.value}() are columns, written without quotes. "
                'Name the others, as in k=10 or bs="cr".'
            )
    if len(set(node.positional)) < len(node.positional):
        raise node.error("A covariate appears twice. Give each once.")
    options = {key: literal(value) for key, value in node.keywords.items() if key != "by"}
    for key, value in options.items():
        # In R, c(5) is 5.
        if key in ("bs", "k") and isinstance(value, tuple) and len(value) == 1:
            options[key] = value[0]
    # NA and NULL only ask for the default.
    return {key: value for key, value in options.items() if value is not None}


def _each_margin[T](
    args: Sequence[T], options: dict[str, Any]
) -> list[tuple[Sequence[T], Any, Any, Any]]:
    """List each margin of a tensor product as its arguments, ``bs``, ``k`` and ``fx``.

    The tensor product itself refuses options that do not fit the margins.
    """
    margins = split_margins(args, options.get("d") or None)
    bases, ks, fixed = (
        itertools.cycle(as_tuple(options.get(name)) or (None,)) for name in ("bs", "k", "fx")
    )
    return list(zip(margins, bases, ks, fixed, strict=False))
