"""Replacing parts of a graph."""

from collections.abc import Collection, Mapping, Sequence

from bgam.symbolic.expression import Expr, Value, apply, lift, ordered, symbol


def substitute(outputs: Sequence[Value], mapping: Mapping[Expr, Value]) -> list[Expr]:
    """Replace nodes by expressions or numbers, all at once, and simplify the result."""
    roots = [lift(output) for output in outputs]
    new = {node: lift(value) for node, value in mapping.items()}
    for node in ordered(roots):
        if node not in new and not new.keys().isdisjoint(node.args):
            new[node] = apply(node.op, *[new.get(arg, arg) for arg in node.args])
    return [new.get(root, root) for root in roots]


def hoist(
    outputs: Sequence[Value], only: Collection[Expr], prefix: str
) -> tuple[list[Expr], dict[Expr, Expr]]:
    """Split off what depends on some symbols alone, so that it can be computed less often.

    Parameters
    ----------
    outputs
        The expressions to split.
    only
        Each largest subexpression of these symbols alone, a bare one too, becomes a new symbol.
    prefix
        The new symbols are named by it and a count.

    Returns
    -------
    The rewritten outputs, and the expression that each new symbol stands for.
    """
    roots = [lift(output) for output in outputs]
    inside = set(only)
    needed: list[Expr] = []
    for node in ordered(roots):
        if node.value is not None or (node.args and inside.issuperset(node.args)):
            inside.add(node)
        else:
            needed.extend(node.args)
    parts = dict.fromkeys(node for node in needed + roots if node in inside and node.value is None)
    names = {part: symbol(f"{prefix}{count}") for count, part in enumerate(parts)}
    return substitute(roots, names), {name: part for part, name in names.items()}
