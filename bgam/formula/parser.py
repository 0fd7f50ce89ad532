"""Read a formula into nodes, by R's grammar and the spellings of it that Python's users try."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

from bgam import limits
from bgam.errors import BgamError
from bgam.formula.nodes import Node, Place
from bgam.formula.tokens import Token, scan

_TOO_DEEP = (
    f"The formula nests more than {limits.NESTING} deep. Compute this part as a column of the data."
)
_TESTS = ("==", "!=", "<=", "<", ">=", ">", "&", "|", "!", "%in%")
_SPELLINGS = {"and": "&", "or": "|", "in": "%in%", "not": "!", "~": "!", "if": "ifelse()"}


def parse_formula(formula: str) -> tuple[Node, Node]:
    """Read ``left ~ right``."""
    reader = _Reader(formula)
    if reader.next.kind in ("TILDE", "EOF"):
        raise reader.refusal(
            "A formula starts with the response, as in 'y ~ s(x)', or with the parameter that "
            "it is for, as in 'sigma ~ s(x)'."
        )
    left = reader.expression()
    if not reader.take("TILDE"):
        raise reader.refusal("Expected '~' after the response, as in 'y ~ s(x)'.")
    right = reader.sum()
    if reader.next.kind != "EOF":
        raise reader.unexpected("the end of the formula")
    return left, right


def parse_expression(text: str) -> Node:
    """Read one of the package's own expressions."""
    return _Reader(text).expression()


class _Reader:
    """A method for each rank of operators, from the loosest to the tightest."""

    def __init__(self, formula: str) -> None:
        self.formula, self.tokens = formula, scan(formula)
        self.current = self.depth = 0
        self.position = {token.start: i for i, token in enumerate(self.tokens)}
        self.position_of_end = {token.end: i for i, token in enumerate(self.tokens[:-1])}

    @property
    def next(self) -> Token:
        return self.tokens[self.current]

    @property
    def last(self) -> Token:
        return self.tokens[self.current - 1]

    def take(self, *kinds: str) -> Token | None:
        """Step over the next token and return it, if it is of one of these kinds."""
        if self.next.kind not in kinds:
            return None
        self.current += 1
        return self.last

    def refusal(self, message: str) -> BgamError:
        return Place(self.formula, self.next.start, self.next.end).error(message)

    def unexpected(self, wanted: str) -> BgamError:
        token = self.next
        if token.kind == "EOF":
            return self.refusal(f"The formula ends where {wanted} should follow.")
        hint = ""
        word = "not" if self.last.lexeme == "not" else token.lexeme
        if word in _SPELLINGS:
            hint = f" For Python's {word!r} write {_SPELLINGS[word]}."
        elif token.kind in ("NAME", "QUOTED", "NUMBER", "STRING", "WORD", "("):
            hint = (
                " Is an operator or a comma missing? A column name with spaces or a leading "
                "digit goes in backquotes: `my column`."
            )
        elif token.kind == "PIPE":
            hint = " A random effect goes in parentheses: (1 + x | g)."
        return self.refusal(f"Expected {wanted}, found {token.lexeme!r}.{hint}")

    def expression(self) -> Node:
        return self._chain("PIPE", lambda: self._chain("AND", self._test))

    def _test(self) -> Node:
        if bang := self.take("BANG"):
            return self._since(bang, "call", "!", (self._deeper(self._test),))
        sides, operators = [self.sum()], []
        while operator := self.take("COMPARISON"):
            operators.append(operator.literal)
            sides.append(self.sum())
        links = list(map(self._applied, operators, itertools.pairwise(sides)))
        # R refuses a < b < c, so it can only be Python's (a < b) & (b < c).
        for link in links:
            if len(links) > 1 and not any(link.names()):
                raise link.error(
                    "In a chain of comparisons each one is between neighbours, so this compares "
                    "two constants. Put the comparison that comes first in parentheses."
                )
        return functools.reduce(lambda *pair: self._applied("&", pair), links or sides)

    def sum(self) -> Node:
        """Read a sum as one flat node, since a long one would be a deep tree."""
        parts = [self._product()]
        while sign := self.take("SIGN"):
            part = self._product()
            parts.append(self._since(sign, "call", "-", (part,)) if sign.literal == "-" else part)
        return self._applied("+", tuple(parts)) if len(parts) > 1 else parts[0]

    def _product(self) -> Node:
        interaction = functools.partial(self._chain, "COLON", self._power)
        return self._chain("PRODUCT", functools.partial(self._chain, "SPECIAL", interaction))

    def _power(self) -> Node:
        if sign := self.take("SIGN"):
            return self._since(sign, "call", sign.literal, (self._deeper(self._power),))
        base = self._primary()
        return self._applied("^", (base, self._deeper(self._power))) if self.take("POWER") else base

    def _primary(self) -> Node:
        """Read a constant, a name, a call or a bracket."""
        token = self.next
        if self.take("NUMBER", "STRING", "WORD"):
            return self._since(token, "constant", token.literal)
        if self.take("QUOTED"):
            return self._since(token, "name", token.literal)
        if self.take("NAME"):
            if not self.take("("):
                return self._since(token, "name", token.literal)
            function = token.literal.rpartition("::")[2].removeprefix("np.").removeprefix("numpy.")
            return self._since(token, "call", function, self._arguments(")"))
        if self.take("["):
            return self._since(token, "call", "list", self._arguments("]"))
        if self.take("{"):
            return self._since(token, "call", "list", self._arguments("}"))
        if self.take("("):
            args = self._arguments(")")
            grouped = len(args) == 1 and args[0].kind != "keyword"
            return self._since(token, "call", "(" if grouped else "list", args)
        raise self.unexpected("a column, a number or a function")

    def _arguments(self, closing: str) -> tuple[Node, ...]:
        args: list[Node] = []
        keywords = set()
        while not self.take(closing):
            token = self.next
            keyed = token.kind in ("NAME", "QUOTED", "STRING", "NUMBER") and (
                self.tokens[self.current + 1].kind == ("COLON" if closing == "}" else "EQUAL")
            )
            if keyed:
                if token.literal in keywords:
                    raise self.refusal(f"The argument {token.lexeme} is given twice.")
                keywords.add(token.literal)
                self.current += 2
            arg = self._deeper(self.expression)
            args.append(self._since(token, "keyword", str(token.literal), (arg,)) if keyed else arg)
            if not self.take(",") and self.next.kind != closing:
                raise self.unexpected(f"',' or {closing!r}")
        return tuple(args)

    def _chain(self, kind: str, operand: Callable[[], Node]) -> Node:
        node = operand()
        while operator := self.take(kind):
            node = self._applied(operator.literal, (node, operand()))
            if operator.lexeme in ("&", "|"):
                _refuse_two_readings(node)
        return node

    def _deeper(self, read: Callable[[], Node]) -> Node:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.refusal(_TOO_DEEP)
        node = read()
        self.depth -= 1
        return node

    def _applied(self, operator: str, args: tuple[Node, ...]) -> Node:
        first, last = args[0].place, args[-1].place
        assert first and last
        return self._spanning(first.start, last.end, "call", operator, args)

    def _since(self, token: Token, kind: str, value: Any, args: tuple[Node, ...] = ()) -> Node:
        return self._spanning(token.start, self.last.end, kind, value, args)

    def _spanning(self, start: int, end: int, kind: str, value: Any, args: Any) -> Node:
        tokens = self.tokens[self.position[start] : self.position_of_end[end] + 1]
        label = "".join([token.lexeme for token in tokens])
        node = Node(kind, value, args, label, Place(self.formula, start, end))
        if _height(node) > limits.NESTING:
            raise node.error(_TOO_DEEP)
        return node


def _refuse_two_readings(node: Node) -> None:
    """Refuse an ``&`` or ``|`` that makes sense in Python too, where it binds more tightly."""
    left, right = node.args
    if right.kind == "constant" and type(right.value) in (int, float) and any(left.names()):
        raise node.error(
            f"{node.value} joins tests, and {right.label} is a number. For several values write "
            "x %in% c(1, 2), and for a remainder x % 2."
        )
    for side, nearest in ((left, -1), (right, 0)):
        if side.function in ("==", "!="):
            inner = side.args[nearest]
            if inner.function == "(" and inner.args[0].function in _TESTS:
                raise node.error(
                    f"R would apply {side.value} first here, and Python {node.value}. "
                    "Add parentheses."
                )


def _height(node: Node) -> int:
    height, layer = 0, list(node.args)
    while layer:
        height, layer = height + 1, [arg for parent in layer for arg in parent.args]
    return height
