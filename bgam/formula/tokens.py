"""Split a formula into tokens that know their place."""

import math
import re
from typing import Any, NamedTuple

from bgam import limits
from bgam.errors import BgamError
from bgam.formula.nodes import Place

_OPERATORS = {
    "SPECIAL": ("%in%", "%%", "%/%"),
    "POWER": ("**", "^"),
    "PIPE": ("||", "|"),
    "AND": ("&&", "&"),
    "COMPARISON": ("==", "!=", "<=", ">=", "<", ">"),
    "EQUAL": ("=",),
    "BANG": ("!",),
    "TILDE": ("~",),
    "SIGN": ("+", "-"),
    "PRODUCT": ("*", "//", "/", "%"),  # R's %/% and %% bind more tightly than Python's two
    "COLON": (":",),
    **{mark: (mark,) for mark in "()[]{},"},
}
_PATTERNS = {
    "SPACE": r"\s+",
    "NUMBER": r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?",
    "NAME": r"(?:[^\W\d]|\.)(?:[\w.\u0300-\u036f]|::)*",
    "QUOTED": r"`[^`]+`",
    "STRING": r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""",
    **{kind: "|".join(map(re.escape, marks)) for kind, marks in _OPERATORS.items()},
}
_KINDS = tuple(_PATTERNS)
_TOKEN = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS.values()))
_SYNONYMS = {"**": "^", "%": "%%", "//": "%/%", "&&": "&"}
_WORDS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_WORDS_FOR_NOTHING = ("NA", "NULL", "None")


class Token(NamedTuple):
    """One word or mark. `literal` is its meaning and `lexeme` the way labels show it."""

    kind: str
    lexeme: str
    literal: Any
    start: int
    end: int


def scan(formula: str) -> list[Token]:
    """Split a formula into tokens, the last of kind ``"EOF"``."""
    if len(formula) > limits.FORMULA_LENGTH:
        raise BgamError(
            f"The formula has {len(formula):,} characters; the limit is "
            f"{limits.FORMULA_LENGTH:,}. Shorten the column names, or write '.' for all columns."
        )
    tokens, start = [], 0
    while start < len(formula):
        match = _TOKEN.match(formula, start)
        if match is None:
            raise Place(formula, start, start + 1).error(_unreadable(formula[start]))
        kind = _KINDS[(match.lastindex or 0) - 1]
        if kind != "SPACE":
            tokens.append(_token(kind, Place(formula, start, match.end())))
        start = match.end()
    return [*tokens, Token("EOF", "", None, start, start)]


def _token(kind: str, place: Place) -> Token:
    text = place.text
    literal: Any = _SYNONYMS.get(text, text)
    if kind == "NUMBER":
        digits = text.removesuffix("L")
        literal = int(digits) if digits.isdigit() and len(digits) < 20 else float(digits)
        if math.isinf(literal):
            raise place.error("This number is too large for floating point.")
    elif kind == "STRING":
        literal = re.sub(r"""\\(["'\\])""", r"\1", text[1:-1])
    elif kind == "QUOTED":
        literal = text = text[1:-1]
    elif text in _WORDS or text in _WORDS_FOR_NOTHING:
        kind, literal = "WORD", _WORDS.get(text)
    return Token(kind, text, literal, place.start, place.end)


def _unreadable(char: str) -> str:
    if char in "'\"`":
        return f"The quote {char} is not closed, or holds no name."
    if char == "$":
        return "A formula sees only the data's columns: write x, not data$x."
    return (
        f"A formula cannot hold {char!r} here. If it is part of a column's name, "
        "put the name in backquotes: `my column`."
    )
