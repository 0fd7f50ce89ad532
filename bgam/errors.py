"""The one error and the one warning that bgam raises."""

import difflib
import warnings
from collections.abc import Iterable
from pathlib import Path


class BgamError(ValueError):
    """A refusal. The message names the cause and the remedy."""


class BgamWarning(UserWarning):
    """A result was produced, but something about it needs a look."""


def warn(message: str) -> None:
    """Issue a `BgamWarning` that points at the caller's line, outside the package."""
    warnings.warn(message, BgamWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def listing(values: Iterable[object], most: int = 12) -> str:
    """Quote values for a message, cutting a long list short."""
    shown = [repr(str(value)) for value in values]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def unknown(what: str, value: object, valid: Iterable[object]) -> BgamError:
    """Build the error for a name that is not among the valid ones."""
    names = [str(name) for name in valid]
    close = difflib.get_close_matches(str(value), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    choices = f" Choose from {listing(names, 40)}." if names else " There is none to choose from."
    return BgamError(f"Unknown {what} {value!r}.{hint}{choices}")
