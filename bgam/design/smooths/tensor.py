"""Tensor-product smooths, ``te``, ``ti`` and ``t2``.

A margin with ``bs="re"`` gives every level the same prior, and the levels are independent. So
it is the term's grouping, and in one level's block it is a single constant with a ridge.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from bgam.arrays import Floats
from bgam.bases import Context
from bgam.bases.basis import find
from bgam.bases.lookup import Lookup
from bgam.bases.product import TensorProduct, spans
from bgam.design.data.covariate import Factor
from bgam.design.smooths.anova import anova_block, split_margin
from bgam.design.smooths.block import Block, Roughness
from bgam.design.smooths.margin import COMMON, Learner
from bgam.design.smooths.schemes import scheme_of
from bgam.errors import unknown
from bgam.formula.arguments import as_tuple

# The arguments of a tensor product itself, beyond those of every smooth.
_OWN = {"te": ("np",), "ti": ("np", "mc"), "t2": ("full", "ord")}


def tensor_block(learner: Learner) -> Block:
    """Learn the margins and multiply them, with one set of penalties for each margin."""
    request = learner.request
    count, sizes = len(request.labels), request.options.get("d")
    if not (groups := split_margins(range(count), sizes)):
        raise request.refuse(
            f"d gives the number of covariates in each margin, so it must be whole numbers that "
            f"add up to {count}, not {sizes!r}."
        )
    given = _per_margin(learner, "bs", len(groups))
    names = [_margin_basis(learner, name, group) for name, group in zip(given, groups, strict=True)]
    options = _margin_options(learner, names)
    fixed = _flags(learner, "fx", len(groups), default=False)
    centre = _flags(learner, "mc", len(groups), default=request.function == "ti")
    by_values = _flags(learner, "np", len(groups), default=True)
    in_parts = request.function == "t2"
    margins, tags = [], []
    dimensions: list[int] = []
    for index, (name, places) in enumerate(zip(names, groups, strict=True)):
        tags.append(",".join(request.labels[place] for place in places))
        if places[0] in request.random_margins:
            margins.append(_ridge(1))
            dimensions.append(0)
            continue
        group = [sum(dimensions) + axis for axis in range(len(places))]
        context = learner.context(group, options[index], 5 ** len(group), margin=index)
        if scheme_of(name).effects:
            block = _fixed_levels(learner, group, context)
        else:
            cls = learner.basis_class(name) if given[index] else learner.default(name, index)
            block = learner.learn(cls, group, context)
            if centre[index]:
                block = _centred(block, context)
            if in_parts:
                block = split_margin(block, context)
            elif by_values[index] and len(group) == 1 and not cls.keeps_coordinates:
                block = _as_values(block, context)
        margins.append(block.unpenalised() if fixed[index] else block)
        dimensions.append(len(group))
        context.limit(math.prod(margin.width for margin in margins))
    product = product_block(margins, dimensions, tags)
    if in_parts:
        return anova_block(product, margins, request)
    effects = any(scheme_of(name).effects for name in names)
    return replace(product, centred=effects or request.function == "ti")


def product_block(
    margins: Sequence[Block], dimensions: Sequence[int], tags: Sequence[str]
) -> Block:
    """Multiply blocks. Each penalty acts along its own margin, as an exact Kronecker product."""
    widths = [margin.width for margin in margins]
    penalties = []
    for index, margin in enumerate(margins):
        before, after = math.prod(widths[:index]), math.prod(widths[index + 1 :])
        for matrix, rank, tag, _ in margin.penalties:
            whole = kronecker(np.eye(before), matrix / np.abs(matrix).max(), np.eye(after))
            label = ",".join(filter(None, [tags[index], tag]))
            penalties.append(Roughness(whole, before * rank * after, label, (index,)))
    varying = tuple(m.functions() for m, count in zip(margins, dimensions, strict=True) if count)
    functions = TensorProduct(varying, tuple(filter(None, dimensions)))
    null = kronecker(*(margin.null for margin in margins))
    return Block(functions, np.eye(len(null)), tuple(penalties), null)


def kronecker(*matrices: Floats) -> Floats:
    """Return the Kronecker product of any number of matrices."""
    return reduce(np.kron, matrices)  # type: ignore[arg-type]


def split_margins[T](args: Sequence[T], d: Any) -> list[Sequence[T]]:
    """Share a tensor product's arguments among its margins; there are none if `d` is invalid."""
    sizes = (1,) * len(args) if d is None else as_tuple(d)
    if any(size not in range(1, len(args) + 1) for size in sizes) or sum(sizes) != len(args):
        return []
    return [args[own] for own in spans(map(int, sizes))]


def _margin_basis(learner: Learner, name: Any, group: Sequence[int]) -> Any:
    """As in mgcv, a margin of several covariates is a thin plate in place of a plain spline."""
    if len(group) == 1:
        return "cr" if name is None else name
    if (basis := find(name)) and basis.yields_to_plate:
        learner.notes.append(
            f"{learner.request.text}: the margin of {len(group)} covariates is a thin plate, "
            f"since bs={name!r} takes one."
        )
        return "tp"
    return "tp" if name is None else name


def _per_margin(learner: Learner, name: str, count: int) -> list[Any]:
    value = learner.request.options.get(name)
    if not isinstance(value, tuple):
        return [value] * count
    if len(value) not in (1, count):
        raise learner.request.refuse(
            f"{name} needs one value, or one for each of the {count} margins, not {value!r}."
        )
    return list(value) * (count // len(value))


def _flags(learner: Learner, name: str, count: int, *, default: bool) -> list[bool]:
    values = _per_margin(learner, name, count)
    for value in values:
        if value not in (None, True, False):
            raise learner.request.refuse(f"{name} must be TRUE or FALSE, not {value!r}.")
    return [default if value is None else bool(value) for value in values]


def _margin_options(learner: Learner, names: list[Any]) -> list[dict[str, Any]]:
    """Share the arguments out. A single value goes to the margins whose basis takes it."""
    request = learner.request
    takes = [
        ("k",) if scheme_of(name).effects else ("k", *learner.basis_class(name).options)
        for name in names
    ]
    whole = ("d", "knots", *_OWN[request.function])
    valid = dict.fromkeys([*COMMON, *whole, "m", *(option for own in takes for option in own)])
    options: list[dict[str, Any]] = [{} for _ in names]
    for option, given in request.options.items():
        if option not in valid:
            for other in (name for name, own in _OWN.items() if option in own):
                raise request.refuse(f"{option}= belongs to {other}(). Use that, or leave it out.")
            raise request.refuse(str(unknown("argument", option, valid)))
        if option in whole or (option in COMMON and option != "k"):
            continue
        shared = not isinstance(given, tuple) and any(option in own for own in takes)
        for index, value in enumerate(_per_margin(learner, option, len(names))):
            if value is not None and (option in takes[index] or not shared):
                options[index][option] = value
    return options


def _fixed_levels(learner: Learner, group: list[int], context: Context) -> Block:
    """Build a margin with ``bs="re"`` whose variance ``fx`` takes away."""
    if len(group) > 1 or not isinstance(learner.request.covariates[group[0]], Factor):
        raise context.refuse(
            f'a margin with bs="re" is one factor. Write C({context.names[0]}) for levels, or '
            's(x, g, bs="re") for random slopes.'
        )
    return _ridge(context.limit(len(context.levels)))


def _ridge(size: int) -> Block:
    identity = np.eye(size)
    return Block(Lookup(identity), identity, (Roughness(identity, size, ""),), identity[:, :0])


def _centred(block: Block, context: Context) -> Block:
    values = block.basis.evaluate(context.x, (0,) * len(context.names))
    shares = context.counts / context.counts.sum()
    return block.constrained(
        shares @ values, float(np.einsum("n,nk,nk->", shares, values, values))
    )[0]


def _as_values(block: Block, context: Context) -> Block:
    """Make the coefficients the values at evenly spaced points, if those determine them."""
    points: Floats = np.linspace(context.x[0], context.x[-1], block.width)
    values = block.basis.evaluate(points, (0,)) @ block.transform
    left, singular, right = np.linalg.svd(values)
    if singular[-1] < np.finfo(float).eps ** 0.66 * singular[0]:
        return block
    return block.changed((right.T / singular) @ left.T)
