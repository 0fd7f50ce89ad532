"""Complete the offsets of which a curve is given only some columns."""

from collections.abc import Collection, Iterator, Sequence

from bgam.design.data.covariate import Numeric
from bgam.errors import BgamError, listing
from bgam.formula.nodes import Node


def completed(
    offsets: Sequence[Numeric], asked: Collection[str], known: Collection[str]
) -> tuple[list[Numeric], dict[str, float]]:
    """Find the offsets that count, and values at which their other columns add nothing.

    An offset counts if one of its columns is `asked` for. So ``offset(log(e * a))`` is the same
    as ``offset(log(e)) + offset(log(a))``. The `known` columns have values already.
    """
    counted = [each for each in offsets if not each.columns or set(each.columns) & set(asked)]
    values: dict[str, float] = {}
    for offset in counted:
        neutral = list(_neutral(offset.expression, 0.0))
        for name in offset.columns:
            own = {value for column, value in neutral if column == name}
            if name in known:
                continue
            if len(own) > 1 or None in own:
                raise BgamError(
                    f"The offset {offset.label} also reads {name!r}. Give at= all of "
                    f"{listing(offset.columns)}, or none of them for an offset of zero."
                )
            values[name] = own.pop() or 0.0
    return counted, values


def _neutral(node: Node, value: float | None) -> Iterator[tuple[str, float | None]]:
    """Yield each column with the value at which it drops out: 0 of a sum, 1 of a logged product."""
    if node.kind == "name":
        yield node.value, value
    varying = sum(any(arg.names()) for arg in node.args)
    if value == 0 and node.function in ("log", "log2", "log10"):
        value = 1.0
    elif value == 0:
        linear = node.function in ("+", "-") or (node.function in ("*", "/") and varying == 1)
        value = value if linear else None
    elif node.function not in ("*", "/", "^", "sqrt", "square"):
        value = None
    for arg in node.args:
        yield from _neutral(arg, value)
