"""The one error and the one warning that bgam raises, and the record of a fit's warnings."""

import difflib
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


class BgamError(ValueError):
    """A refusal. The message names the cause and the remedy."""

    underlined = False  # whether the message already points at a place in a formula


class BgamWarning(UserWarning):
    """A result was produced, but something about it needs a look."""


@dataclass(frozen=True)
class Problem:
    """What a fit warned about, with the labels of the terms concerned, if there are any."""

    message: str
    kind: Literal["convergence", "separation"] = "convergence"
    terms: tuple[str, ...] = ()


def warn(message: str) -> None:
    """Issue a `BgamWarning` that points at the caller's line, outside the package."""
    warnings.warn(message, BgamWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote values for a message, cutting a long list short."""
    shown = [repr(str(value)) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def unknown(what: str, value: object, valid: Iterable[object], *, loose: bool = False) -> BgamError:
    """Build the error for a name that is not among the valid ones.

    A word is suggested only for a slip of the keys, since one that is merely similar, as binomial
    is to multinomial, is another model. `loose` allows that, for words that the user chose.
    """
    names, typed = [str(name) for name in valid], str(value)
    slips = [name for name in names if _is_slip(typed, name)]
    others = [name for name in names if loose or not re.fullmatch(r"[\w.]+", name)]
    close = difflib.get_close_matches(typed, slips or others, n=1, cutoff=0 if slips else 0.6)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = f" Choose from {listing(names, 40)}." if names else " There is none to choose from."
    return BgamError(f"Unknown {what} {value!r}.{hint}{choices}")


def _is_slip(typed: str, name: str) -> bool:
    """Tell whether two names differ only in case, punctuation and one mistyped letter."""
    a, b = ("".join(filter(str.isalnum, text.casefold())) for text in (typed, name))
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    wrong, right = a[start : len(a) - end], b[start : len(b) - end]
    if len(wrong) <= 2 and wrong == right[::-1]:  # the same letters, or two of them swapped
        return len(a) > len(wrong)
    if max(len(wrong), len(right)) > 1 or not (wrong + right).isalpha():
        return False
    # One letter sets short names apart, as lag and log, and so does the first, as dnorm and pnorm.
    return (start > 0 and len(b) > 4) or (start > 1 and start == min(len(a), len(b)))


def _shared(a: str, b: str) -> int:
    return next(
        (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
