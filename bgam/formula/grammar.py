"""Read a formula with formulae's operator grammar, extended to the rest of R's.

formulae does not document its parser. Only this file uses it, and its version is bounded.
"""

import functools
from collections.abc import Callable
from typing import Any

from formulae.expr import Binary, Unary
from formulae.parser import Parser

from bgam import limits
from bgam.errors import BgamError
from bgam.formula.nodes import Node, Place
from bgam.formula.tokens import Token, scan

_TOO_DEEP = (
    f"The formula nests more than {limits.NESTING} deep. Compute this part as a column of the data."
)
_COMPARISONS = ["EQUAL_EQUAL", "BANG_EQUAL", "LESS_EQUAL", "LESS", "GREATER_EQUAL", "GREATER"]
_TESTS = ("==", "!=", "<=", "<", ">=", ">", "&", "|", "!", "%in%")
_SPELLINGS = {"and": "&", "or": "|", "in": "%in%", "not": "!", "~": "!", "if": "ifelse()"}


class Reader(Parser):
    """formulae supplies ``|``, ``+ - * /`` and ``:``, with R's precedence.

    The overrides add ``& ! %in%``, Python's chains of comparisons, lists and dictionaries, and
    make powers bind as they do in R and Python: formulae reads ``-x**2`` as ``(-x)**2`` and
    ``2**3**2`` as 64.
    """

    def __init__(self, formula: str) -> None:
        super().__init__(scan(formula))
        self.formula = formula
        self.depth = 0
        self.position = {token.start: i for i, token in enumerate(self.tokens)}
        self.position_of_end = {token.end: i for i, token in enumerate(self.tokens[:-1])}

    def sides(self) -> tuple[Node, Node]:
        """Read ``left ~ right``, using every token."""
        if self.check(["TILDE", "EOF"]):
            raise self._refusal(
                "A formula starts with the response, as in 'y ~ s(x)', or with the parameter that "
                "it is for, as in 'sigma ~ s(x)'."
            )
        left = self.one_side()
        if not self.match("TILDE"):
            raise self._refusal("Expected '~' after the response, as in 'y ~ s(x)'.")
        right = self.node(self.addition())
        if not self.at_end():
            raise self._unexpected("the end of the formula")
        return left, right

    def one_side(self) -> Node:
        """Read an expression, as far as it goes."""
        return self.node(self.random_effect())

    def _refusal(self, message: str) -> BgamError:
        return Place(self.formula, self.peek().start, self.peek().end).error(message)

    def _unexpected(self, wanted: str) -> BgamError:
        token = self.peek()
        if token.kind == "EOF":
            return self._refusal(f"The formula ends where {wanted} should follow.")
        hint = ""
        word = "not" if self.previous().lexeme == "not" else token.lexeme
        if word in _SPELLINGS:
            hint = f" For Python's {word!r} write {_SPELLINGS[word]}."
        elif token.kind in ("NAME", "QUOTED", "NUMBER", "STRING", "WORD", "("):
            hint = (
                " Is an operator or a comma missing? A column name with spaces or a leading "
                "digit goes in backquotes: `my column`."
            )
        elif token.kind == "PIPE":
            hint = " A random effect goes in parentheses: (1 + x | g)."
        return self._refusal(f"Expected {wanted}, found {token.lexeme!r}.{hint}")

    def comparison(self) -> Any:
        """Read tests, joined by ``&``."""
        return self._chain("AND", self._negation)

    def _negation(self) -> Any:
        if self.match("BANG"):
            return Unary(self.previous(), self._deeper(self._negation))
        left, links = self.addition(), []
        while self.match(_COMPARISONS):
            operator, right = self.previous(), self.addition()
            links.append(Binary(left, operator, right))
            left = right
        if len(links) < 2:
            return links[0] if links else left
        # R refuses a < b < c, so it can only be Python's (a < b) & (b < c).
        for link in map(self.node, links):
            if not any(link.names()):
                raise link.error(
                    "In a chain of comparisons each one is between neighbours, so this compares "
                    "two constants. Put the comparison that comes first in parentheses."
                )
        both = operator._replace(kind="AND", literal="&")
        return functools.reduce(lambda tree, link: Binary(tree, both, link), links)

    def interaction(self) -> Any:
        """Read ``:``, and R's ``%`` operators, which bind less tightly."""
        return self._chain("SPECIAL", super().interaction)

    def multiple_interaction(self) -> Any:
        """Read signs and powers."""
        if self.match(["PLUS", "MINUS"]):
            return Unary(self.previous(), self._deeper(self.multiple_interaction))
        base = self.primary()
        if self.match("STAR_STAR"):
            return Binary(base, self.previous(), self._deeper(self.multiple_interaction))
        return base

    def primary(self) -> Node:
        """Read a constant, a name, a call or a bracket."""
        token = self.peek()
        if self.match(["NUMBER", "STRING", "WORD"]):
            return self._since(token, "constant", token.literal)
        if self.match("QUOTED"):
            return self._since(token, "name", token.literal)
        if self.match("NAME"):
            if not self.match("("):
                return self._since(token, "name", token.literal)
            function = token.literal.rpartition("::")[2].removeprefix("np.").removeprefix("numpy.")
            return self._since(token, "call", function, self._arguments(")"))
        if self.match("["):
            return self._since(token, "call", "c", self._arguments("]"))
        if self.match("{"):
            return self._since(token, "call", "list", self._arguments("}"))
        if self.match("("):
            args = self._arguments(")")
            grouped = len(args) == 1 and args[0].kind != "keyword"
            return self._since(token, "call", "(" if grouped else "c", args)
        raise self._unexpected("a column, a number or a function")

    def _arguments(self, closing: str) -> tuple[Node, ...]:
        args: list[Node] = []
        keywords = set()
        while not self.match(closing):
            token = self.peek()
            keyed = token.kind in ("NAME", "QUOTED", "STRING", "NUMBER") and (
                self.tokens[self.current + 1].kind == ("COLON" if closing == "}" else "EQUAL")
            )
            if keyed:
                if token.literal in keywords:
                    raise self._refusal(f"The argument {token.lexeme} is given twice.")
                keywords.add(token.literal)
                self.current += 2
            arg = self.node(self._deeper(self.random_effect))
            args.append(self._since(token, "keyword", str(token.literal), (arg,)) if keyed else arg)
            if not self.match(",") and not self.check(closing):
                raise self._unexpected(f"',' or {closing!r}")
        return tuple(args)

    def _chain(self, kind: str, operand: Callable[[], Any]) -> Any:
        tree = operand()
        while self.match(kind):
            tree = Binary(tree, self.previous(), operand())
        return tree

    def _deeper(self, read: Callable[[], Any]) -> Any:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self._refusal(_TOO_DEEP)
        tree = read()
        self.depth -= 1
        return tree

    def node(self, tree: Any, depth: int = 0) -> Node:
        """Turn formulae's operator tree, whose leaves are already nodes, into a node."""
        if isinstance(tree, Node):
            return tree
        operator = tree.operator
        if depth > limits.NESTING:
            raise Place(self.formula, operator.start, operator.end).error(_TOO_DEEP)
        if isinstance(tree, Unary):
            return self._applied(operator.literal, [self.node(tree.right, depth + 1)], operator)
        if operator.kind not in ("PLUS", "MINUS"):
            sides = [self.node(side, depth + 1) for side in (tree.left, tree.right)]
            node = self._applied(operator.literal, sides)
            if operator.lexeme in ("&", "|"):
                _refuse_two_readings(node)
            return node
        # A long sum is a deep tree: walk it in a loop and keep it flat.
        parts = []
        while isinstance(tree, Binary) and tree.operator.kind in ("PLUS", "MINUS"):
            part = self.node(tree.right, depth + 1)
            negated = tree.operator.kind == "MINUS"
            parts.append(self._applied("-", [part], tree.operator) if negated else part)
            tree = tree.left
        return self._applied("+", [self.node(tree, depth + 1), *reversed(parts)])

    def _applied(self, operator: str, args: list[Node], prefix: Token | None = None) -> Node:
        first, last = args[0].place, args[-1].place
        assert first and last
        start = prefix.start if prefix else first.start
        return self._spanning(start, last.end, "call", operator, tuple(args))

    def _since(self, token: Token, kind: str, value: Any, args: tuple[Node, ...] = ()) -> Node:
        return self._spanning(token.start, self.previous().end, kind, value, args)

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
