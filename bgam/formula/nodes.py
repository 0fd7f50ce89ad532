"""The syntax tree of a formula, and errors that point into its text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from bgam.errors import BgamError

_CONTEXT = 50  # characters shown on each side of an underlined place


@dataclass(frozen=True)
class Place:
    """A stretch of a formula's text."""

    formula: str
    start: int
    end: int

    @property
    def text(self) -> str:
        """The stretch as the user wrote it."""
        return self.formula[self.start : self.end]

    def error(self, message: str) -> BgamError:
        """Build an error that shows the formula with this stretch underlined."""
        first, last = max(self.start - _CONTEXT, 0), min(self.end, self.start + 2 * _CONTEXT)
        before = ("..." if first else "") + self.formula[first : self.start]
        after = self.formula[self.start : last + _CONTEXT]
        more = "..." if last + _CONTEXT < len(self.formula) else ""
        line = "".join(char if char.isprintable() else " " for char in before + after + more)
        marks = " " * len(before) + "^" * max(last - self.start, 1)
        error = BgamError(f"{message}\n    {line}\n    {marks}")
        error.underlined = True
        return error


@dataclass(frozen=True)
class Node:
    """A piece of a formula. Two pieces are equal if they differ only in spelling.

    Attributes
    ----------
    kind
        ``"name"``, ``"constant"``, ``"call"`` (operators too) or ``"keyword"``.
    value
        The name, the constant, the function or operator, or the keyword. A chain of ``+`` and
        ``-`` is one call of ``"+"``, in which ``"-"`` has a single argument.
    label
        The text without spaces or backquotes, for display.
    place
        Where it was written; None once it is part of a model.
    """

    kind: str
    value: Any
    args: tuple[Node, ...] = ()
    label: str = field(default="", compare=False)
    place: Place | None = field(default=None, compare=False, repr=False)

    @property
    def function(self) -> str | None:
        """The function or operator, if this is a call."""
        return self.value if self.kind == "call" else None

    @property
    def positional(self) -> tuple[Node, ...]:
        """A call's arguments that have no keyword."""
        return tuple(arg for arg in self.args if arg.kind != "keyword")

    @property
    def keywords(self) -> dict[str, Node]:
        """A call's arguments that have a keyword."""
        return {arg.value: arg.args[0] for arg in self.args if arg.kind == "keyword"}

    def names(self) -> Iterator[Node]:
        """Yield the names that stand for data; of keyword arguments, only ``by`` holds any."""
        if self.kind == "name":
            yield self
        elif self.kind != "keyword" or self.value == "by":
            for arg in self.args:
                yield from arg.names()

    def error(self, message: str) -> BgamError:
        """Build an error that underlines this piece."""
        return self.place.error(message) if self.place else BgamError(message)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Underline this piece in any refusal that points nowhere yet."""
        try:
            yield
        except BgamError as error:
            if error.underlined:
                raise
            raise self.error(str(error)) from None


def call(function: str, *args: Node | float) -> Node:
    """Build a call; numbers become constants."""
    return Node("call", function, tuple(a if isinstance(a, Node) else constant(a) for a in args))


def constant(value: Any) -> Node:
    """Build a constant."""
    return Node("constant", value)
