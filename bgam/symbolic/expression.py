"""The expression graph: shared, immutable nodes that are simplified as they are made."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any

import numpy as np

from bgam.symbolic.operations import NUMPY, Op

# An Expr, an array or a float. What comes out depends on what goes in, which no union can say.
type Value = Any
type Nodes = tuple[Expr, ...]

# What is built from a graph is remembered if that has few enough nodes, and for so many graphs.
SMALL_GRAPH, REMEMBERED = 300, 128


class Expr:
    """One node. Equal expressions are the same object, so identity is equality.

    Attributes
    ----------
    op, args
        The operation and its operands.
    value
        The number, for a constant; otherwise None.
    name
        The name, for a symbol; otherwise None.
    """

    __slots__ = ("__weakref__", "args", "name", "op", "serial", "value")
    __array_ufunc__ = None

    def __init__(
        self, op: Op, args: tuple[Expr, ...], value: float | None = None, name: str | None = None
    ) -> None:
        self.op = op
        self.args = args
        self.value = value
        self.name = name
        self.serial = next(_serials)

    def __add__(self, other: Value) -> Expr:
        return _add(self, lift(other))

    def __radd__(self, other: Value) -> Expr:
        return _add(lift(other), self)

    def __sub__(self, other: Value) -> Expr:
        return _subtract(self, lift(other))

    def __rsub__(self, other: Value) -> Expr:
        return _subtract(lift(other), self)

    def __mul__(self, other: Value) -> Expr:
        return _multiply(self, lift(other))

    def __rmul__(self, other: Value) -> Expr:
        return _multiply(lift(other), self)

    def __truediv__(self, other: Value) -> Expr:
        return _divide(self, lift(other))

    def __rtruediv__(self, other: Value) -> Expr:
        return _divide(lift(other), self)

    def __pow__(self, other: Value) -> Expr:
        return _power(self, lift(other))

    def __rpow__(self, other: Value) -> Expr:
        return _power(lift(other), self)

    def __neg__(self) -> Expr:
        return _negate(self)

    def __bool__(self) -> bool:
        raise TypeError("An expression has no truth value; use where().")

    def __repr__(self) -> str:
        if self.args:
            return f"<{self.op.name.lower()} #{self.serial}>"
        return self.name or repr(self.value)


# Nodes are held weakly, and keyed by their operands' serial numbers, so an entry lives only as
# long as its node. Two threads may each make the same node, which costs only the sharing.
# Symbols alone must be unique, hence their lock.
_serials = itertools.count()
_nodes: dict[Hashable, weakref.ref[Expr]] = {}
_symbols: weakref.WeakValueDictionary[str, Expr] = weakref.WeakValueDictionary()
_symbol_lock = threading.Lock()


def _shared(key: Hashable, op: Op, args: tuple[Expr, ...], value: float | None = None) -> Expr:
    reference = _nodes.get(key)
    if reference is None or (node := reference()) is None:
        node = Expr(op, args, value)
        _nodes[key] = weakref.ref(node, partial(_nodes.pop, key))
    return node


def symbol(name: str) -> Expr:
    """Return the input of this name; the same name gives the same node."""
    with _symbol_lock:
        return _symbols.setdefault(name, Expr(Op.SYMBOL, (), name=name))


def lift(value: Value) -> Expr:
    """Return an expression as it is, and a scalar as a constant."""
    if type(value) is Expr:
        return value
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("An array cannot be part of an expression; pass it through a symbol.")
    number = float(value)
    return _shared(number, Op.CONSTANT, (), number)


ZERO, ONE = lift(0.0), lift(1.0)


def _node(op: Op, *args: Expr) -> Expr:
    for arg in args:
        if arg.value is None:
            return _shared((op, *[arg.serial for arg in args]), op, args)
    with np.errstate(all="ignore"):
        return lift(NUMPY[op](*[np.float64(arg.value) for arg in args]))


def _negate(a: Expr) -> Expr:
    if a.value is not None:
        return lift(-a.value)
    return a.args[0] if a.op is Op.NEGATE else _node(Op.NEGATE, a)


def _add(a: Expr, b: Expr) -> Expr:
    if a is ZERO:
        return b
    if b is ZERO:
        return a
    if b.op is Op.NEGATE:
        return _subtract(a, b.args[0])
    if a.op is Op.NEGATE:
        return _subtract(b, a.args[0])
    return _node(Op.ADD, a, b)


def _subtract(a: Expr, b: Expr) -> Expr:
    if b is ZERO:
        return a
    if a is ZERO:
        return _negate(b)
    if b.op is Op.NEGATE:
        return _add(a, b.args[0])
    return _node(Op.SUBTRACT, a, b)


def _multiply(a: Expr, b: Expr) -> Expr:
    if b.value is not None:
        a, b = b, a
    if a.value is not None:
        if b.value is not None:
            return lift(a.value * b.value)
        if a is ZERO:
            return ZERO
        if a is ONE:
            return b
        if a.value == -1:
            return _negate(b)
        if b.op is Op.NEGATE:
            return _multiply(_negate(a), b.args[0])
        if b.op is Op.MULTIPLY and b.args[0].value is not None:
            return _multiply(_multiply(a, b.args[0]), b.args[1])
    # Signs move outwards, where they cancel or turn a sum into a difference.
    if a.op is Op.NEGATE:
        return _negate(_multiply(a.args[0], b))
    if b.op is Op.NEGATE:
        return _negate(_multiply(a, b.args[0]))
    return _node(Op.MULTIPLY, a, b)


def _divide(a: Expr, b: Expr) -> Expr:
    if b.value and a.value is None:
        return _multiply(lift(1.0 / b.value), a)
    if a is ZERO and b.value is None:
        return ZERO
    if a.op is Op.NEGATE:
        return _negate(_divide(a.args[0], b))
    return _node(Op.DIVIDE, a, b)


def _power(a: Expr, b: Expr) -> Expr:
    if b.value in (-0.5, -1, -2, -3, -4):
        return _divide(ONE, _power(a, _negate(b)))
    if b.value in (1, 2, 3, 4):
        return _multiply(_power(a, lift(b.value - 1)), a)
    if b.value == 0.5:
        return _node(Op.SQRT, a)
    return ONE if b is ZERO else _node(Op.POWER, a, b)


def _log(a: Expr) -> Expr:
    # These undo a parameter's constraint exactly, where the round trip would overflow.
    if a.op is Op.EXP:
        return a.args[0]
    if a.op is Op.EXPIT:
        return -_node(Op.SOFTPLUS, -a.args[0])
    return _node(Op.LOG, a)


def _log1p(a: Expr) -> Expr:
    if a.op is Op.NEGATE and a.args[0].op is Op.EXPIT:
        return -_node(Op.SOFTPLUS, a.args[0].args[0])
    return _node(Op.LOG1P, a)


def _where(condition: Expr, a: Expr, b: Expr) -> Expr:
    if condition.value is not None:
        return a if condition.value else b
    return a if a is b else _node(Op.WHERE, condition, a, b)


_SIMPLIFIERS: dict[Op, Callable[..., Expr]] = {
    Op.ADD: _add,
    Op.SUBTRACT: _subtract,
    Op.MULTIPLY: _multiply,
    Op.DIVIDE: _divide,
    Op.NEGATE: _negate,
    Op.POWER: _power,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.WHERE: _where,
}


def apply(op: Op, *args: Value) -> Value:
    """Build a node if any operand is an expression; otherwise compute with NumPy."""
    if Expr in map(type, args):
        simplifier = _SIMPLIFIERS.get(op)
        return simplifier(*map(lift, args)) if simplifier else _node(op, *map(lift, args))
    with np.errstate(all="ignore"):
        return NUMPY[op](*args)


def ordered(outputs: Iterable[Expr]) -> list[Expr]:
    """List every node behind the outputs once, operands first.

    The order depends on the graph alone, not on when its nodes were made, so that sums of
    derivatives round the same way in every run.
    """
    done: dict[Expr, None] = {}
    stack = list(outputs)[::-1]
    while stack:
        for arg in stack[-1].args:
            if arg not in done:
                stack.append(arg)
                break
        else:
            done[stack.pop()] = None
    return list(done)


def remembered[T](build: Callable[[Nodes, Nodes], T]) -> Callable[[Nodes, Nodes], T]:
    """Cache a function of outputs and inputs, since models of one kind share their graphs."""
    kept: dict[tuple[Nodes, Nodes], T] = {}

    def recall(outputs: Nodes, inputs: Nodes) -> T:
        if (found := kept.get((outputs, inputs))) is None:
            found = build(outputs, inputs)
            if len(ordered(outputs)) <= SMALL_GRAPH:
                if len(kept) >= REMEMBERED:
                    kept.clear()
                kept[outputs, inputs] = found
        return found

    return recall
