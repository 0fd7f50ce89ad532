"""Reverse-mode differentiation. The result is again a graph, so it can be repeated."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from bgam.symbolic import functions as fn
from bgam.symbolic import tweedie
from bgam.symbolic.expression import ONE, ZERO, Expr, Nodes, Value, apply, lift, ordered, remembered
from bgam.symbolic.operations import Op

# The conditions under which a node reaches the output, each with the outcome that it needs.
type Guard = tuple[tuple[Expr, bool], ...]

_STEP = 0.002
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _difference(node: Expr, position: int, scale: Value) -> Expr:
    """Differentiate in one operand by a central difference of fourth order."""
    step = _STEP * scale
    # Equal shapes, as in Student's t, move together and share the result: half the work.
    twins = node.op is Op.LOG_BETAINC and node.args[0] is node.args[1]
    moving = (0, 1) if twins else (position,)

    def at(multiple: int) -> Expr:
        args = (arg + multiple * step if i in moving else arg for i, arg in enumerate(node.args))
        return apply(node.op, *args)

    return (8.0 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12.0 * len(moving) * step)


def _by_shape(node: Expr, position: int) -> Expr:
    # These functions change over a distance of a when a is small, and of its root when large.
    a = node.args[position]
    return _difference(node, position, a / fn.sqrt(1.0 + a))


def _gamma_ratio(node: Expr) -> Expr:
    a, x = node.args
    return fn.exp(fn.xlogy(a - 1.0, x) - x - fn.gammaln(a) - node)


def _beta_ratio(node: Expr) -> Expr:
    a, b, x = node.args
    log_beta = fn.gammaln(a) + fn.gammaln(b) - fn.gammaln(a + b)
    return fn.exp(fn.xlogy(a - 1.0, x) + fn.xlogy(b - 1.0, 1.0 - x) - log_beta - node)


_TWEEDIE_PARTS: dict[float | None, tuple[int, int]] = {
    tweedie.VALUE: (tweedie.BY_U, tweedie.BY_A),
    tweedie.BY_U: (tweedie.BY_UU, tweedie.BY_UA),
    tweedie.BY_A: (tweedie.BY_UA, tweedie.BY_AA),
}


def _tweedie(node: Expr, position: int) -> Expr:
    u, a, part = node.args
    if part.value in _TWEEDIE_PARTS:
        return apply(Op.TWEEDIE, u, a, _TWEEDIE_PARTS[part.value][position])
    return _by_shape(node, 1) if position else _difference(node, 0, 1.0)


# For each operand: (adjoint g, the node f, its operands) -> that operand's share of the adjoint.
_RULES: dict[Op, tuple[Callable[..., Expr], ...]] = {
    Op.ADD: (lambda g, f, a, b: g, lambda g, f, a, b: g),
    Op.SUBTRACT: (lambda g, f, a, b: g, lambda g, f, a, b: -g),
    Op.MULTIPLY: (lambda g, f, a, b: g * b, lambda g, f, a, b: g * a),
    Op.DIVIDE: (lambda g, f, a, b: g / b, lambda g, f, a, b: -(g / b * f)),
    Op.NEGATE: (lambda g, f, x: -g,),
    Op.ABS: (lambda g, f, x: g * (fn.less(0.0, x) - fn.less(x, 0.0)),),
    Op.SQRT: (lambda g, f, x: 0.5 * g / f,),
    Op.EXP: (lambda g, f, x: g * f,),
    Op.EXPM1: (lambda g, f, x: g * fn.exp(x),),
    Op.LOG: (lambda g, f, x: g / x,),
    Op.LOG1P: (lambda g, f, x: g / (1.0 + x),),
    Op.SOFTPLUS: (lambda g, f, x: g * fn.expit(x),),
    Op.EXPIT: (lambda g, f, x: g * (f * fn.expit(-x)),),
    Op.LOGADDEXP: (lambda g, f, a, b: g * fn.expit(a - b), lambda g, f, a, b: g * fn.expit(b - a)),
    Op.GAMMALN: (lambda g, f, x: g * fn.digamma(x),),
    Op.DIGAMMA: (lambda g, f, x: g * apply(Op.ZETA, 2.0, x),),
    Op.ZETA: (
        lambda g, f, s, x: g * _by_shape(f, 0),
        lambda g, f, s, x: g * (-s * apply(Op.ZETA, s + 1.0, x)),
    ),
    Op.TWEEDIE: (lambda g, f, *_: g * _tweedie(f, 0), lambda g, f, *_: g * _tweedie(f, 1)),
    Op.POWER: (
        lambda g, f, a, b: g * (b * a ** (b - 1.0)),
        lambda g, f, a, b: g * fn.xlogy(f, a),
    ),
    Op.TANH: (lambda g, f, x: g * (1.0 - f * f),),
    Op.SIN: (lambda g, f, x: g * fn.cos(x),),
    Op.COS: (lambda g, f, x: -(g * fn.sin(x)),),
    Op.LOG_NDTR: (lambda g, f, x: g * fn.exp(-0.5 * (x * x) - _LOG_ROOT_TWO_PI - f),),
    Op.LOG_GAMMAINC: (
        lambda g, f, *_: g * _by_shape(f, 0),
        lambda g, f, *_: g * _gamma_ratio(f),
    ),
    Op.LOG_GAMMAINCC: (
        lambda g, f, *_: g * _by_shape(f, 0),
        lambda g, f, *_: -(g * _gamma_ratio(f)),
    ),
    Op.LOG_BETAINC: (
        lambda g, f, *_: g * _by_shape(f, 0),
        lambda g, f, *_: g * _by_shape(f, 1),
        lambda g, f, *_: g * _beta_ratio(f),
    ),
}


def _masked(guard: Guard, value: Expr) -> Expr:
    for condition, outcome in reversed(guard):
        value = fn.where(condition, value, ZERO) if outcome else fn.where(condition, ZERO, value)
    return value


def _merge(shares: dict[Guard, Expr]) -> tuple[Guard, Expr]:
    """Add up a node's adjoints, and find the guard under which any of them applies."""
    if len(shares) == 1:
        return next(iter(shares.items()))
    common = next(iter(shares))
    while any(guard[: len(common)] != common for guard in shares):
        common = common[:-1]
    rests = {guard[len(common) :]: share for guard, share in shares.items()}
    for rest, share in rests.items():
        if len(rest) == 1 and (other := ((rest[0][0], not rest[0][1]),)) in rests:
            pair = (share, rests[other]) if rest[0][1] else (rests[other], share)
            others = (_masked(key, rests[key]) for key in rests if key not in (rest, other))
            return common, sum(others, fn.where(rest[0][0], *pair))
    total = sum((_masked(rest, share) for rest, share in rests.items()), ZERO)
    if () in rests:
        return common, total
    reached = reduce(fn.maximum, [_masked(rest, ONE) for rest in rests])
    return (*common, (reached, True)), total


def gradient(output: Value, wrt: Sequence[Expr]) -> list[Expr]:
    """Differentiate an expression with respect to each of some symbols.

    An adjoint that enters a branch of `where` carries the condition with it, and is masked only
    once it has left the branch. Masking first would multiply zero by the branch's NaN.
    """
    return list(_gradient((lift(output),), tuple(wrt)))


@remembered
def _gradient(outputs: Nodes, wrt: Nodes) -> list[Expr]:
    (output,) = outputs
    active = set(wrt)
    nodes = []
    for node in ordered([output]):
        if not active.isdisjoint(node.args) and node.op not in (Op.LESS, Op.EQUAL):
            active.add(node)
            nodes.append(node)

    adjoints: dict[Expr, dict[Guard, Expr]] = {output: {(): ONE}}

    def send(node: Expr, guard: Guard, share: Expr) -> None:
        shares = adjoints.setdefault(node, {})
        shares[guard] = shares[guard] + share if guard in shares else share

    for node in reversed(nodes):
        if node not in adjoints:
            continue
        guard, adjoint = _merge(adjoints[node])
        if node.op in (Op.WHERE, Op.MAXIMUM):
            *_, a, b = node.args
            condition = node.args[0] if node.op is Op.WHERE else fn.less(b, a)
            for branch, outcome in ((a, True), (b, False)):
                if branch not in active or (condition, not outcome) in guard:
                    continue
                known = (condition, outcome) in guard
                send(branch, guard if known else (*guard, (condition, outcome)), adjoint)
        else:
            for arg, rule in zip(node.args, _RULES[node.op], strict=False):
                if arg in active:
                    send(arg, guard, rule(adjoint, node, *node.args))
    return [_masked(*_merge(adjoints[each])) if each in adjoints else ZERO for each in wrt]
