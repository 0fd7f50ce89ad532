"""Text as people type it: tidy it, and tell when it is not the labels that it passes for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bgam.errors import listing

FEW_LEVELS = 10  # so many numbers stored as text are an ordinary factor

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# SAS's missing value and a spreadsheet's errors are no label anywhere. The others can be, as
# NA is of North America, except among numbers.
_NEVER_A_LABEL = re.compile(r"\.+|#(N/A|NUM!|REF!|NULL!|VALUE!|DIV/0!|NAME\?)")
_MISSING = re.compile(r"[-\u2013\u2014?*_]+|\.[a-z]|<?n[./]?[ad]\.?>?|na[nt]|null|missing", re.I)
_DIGITS = r"(\d+\.?\d*|\.\d+)"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}(e[-+]?\d+)?", re.I)
_BOUND = re.compile(r"[<>\u2264\u2265]=? ?-?[\d.,]+")
_WHOLE = re.compile(r"0*(\d+)(?:\.0*)?")
# Numbers in forms that a reader of files leaves as text, each with its cause and its remedy.
_SPELLINGS = {
    re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d+([. ]\d{3})*,\d+(e[-+]?\d+)?", re.I): (
        "decimal commas",
        "Read the file with decimal=',', or replace them by points before pd.to_numeric().",
    ),
    re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"): (
        "commas",
        "Read the file with thousands=',' if they separate thousands, or else with decimal=','.",
    ),
    re.compile(r"[-+]?\d{1,3}([ '\u2019]\d{3})+(\.\d+)?"): (
        "separators of thousands",
        "Remove them, then convert it with pd.to_numeric().",
    ),
    re.compile(rf"[\u2212\u2013]{_DIGITS}"): (
        "a typographic minus sign",
        "Replace it by '-', then convert it with pd.to_numeric().",
    ),
}
_WITH_UNIT = re.compile(r"([$\u00a3\u20ac\u00a5]?) ?[-+]?\d[\d.,]* ?(\D*)")
_DAY, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(1[6-9]|20)\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?"
_LAYOUTS = (
    rf"{_YEAR}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}",
    rf"{_DAY}/{_DAY}/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d",
    rf"{_DAY}(st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/, ]*(\d\d){{1,2}}",
    rf"{_MONTH}[- ]{_DAY}(st|nd|rd|th)?[-, ]+(\d\d){{1,2}}",
    rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
)
_DATE = re.compile(rf"([a-z]{{3,9}},? )?({'|'.join(_LAYOUTS)})(,?[T ]{_CLOCK}.*)?", re.I)
# A few of these are as likely to name visits.
_PART_OF_DATE = re.compile(
    rf"{_YEAR}[-/](0[1-9]|1[0-2])|{_DAY}/{_YEAR}|{_MONTH}[- ]\d{{1,4}}|{_DAY}[- ]{_MONTH}|{_CLOCK}",
    re.I,
)


def tidy(text: str) -> str:
    """Remove the differences that cannot be seen: of spaces, and of how accents are stored."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.replace("\0", "").split())  # fixed-width exports pad with NULs


def is_untidy(value: Any) -> bool:
    """Tell whether a value is text that is blank or that `tidy` would change."""
    return isinstance(value, str) and (not value or tidy(value) != value)


def tidy_column(values: pd.Series) -> pd.Series:
    """Tidy the text in a column, and make blank text missing. A tidy column is not copied."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _tidy_categories(values)
    if values.dtype.kind not in "OU":
        return values
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):  # lists and the like, which their reader refuses
        return values
    labels = distinct.tolist()
    untidy = np.array([*map(is_untidy, labels), False])
    if not untidy.any():
        return values
    for code in np.flatnonzero(untidy):
        labels[code] = tidy(labels[code]) or None
    cells = np.fromiter([*labels, None], object)[codes]
    return pd.Series(cells, index=values.index, dtype=values.dtype, name=values.name)


def _tidy_categories(values: pd.Series) -> pd.Series:
    old = pd.Series(values.cat.categories)
    if (new := tidy_column(old)) is old:
        return values
    # Where pandas chose the order by sorting, a leading space must not choose the reference.
    codes, categories = pd.factorize(
        new, sort=old.is_monotonic_increasing and not values.cat.ordered
    )
    merged = np.append(codes, -1)[values.cat.codes]
    array = pd.Categorical.from_codes(merged, categories, values.cat.ordered)
    return pd.Series(array, index=values.index, name=values.name)


def lookalikes(labels: Iterable[str]) -> list[list[str]]:
    """Find the sets of labels that differ only in case, or in idle zeros as 7, 07 and 7.0 do."""
    alike: dict[str, list[str]] = {}
    for label in labels:
        whole = _WHOLE.fullmatch(label)
        alike.setdefault(whole[1] if whole else label.casefold(), []).append(label)
    return [group for group in alike.values() if len(group) > 1]


def missing_marks(labels: Sequence[str]) -> list[str]:
    """Find the labels that stand for a missing value."""
    marks = [label for label in labels if _is_mark(label)]
    if marks and len(labels) > len(marks):
        rest = [label for label in labels if label not in marks]
        if 2 * sum(bool(_is_number(label) or _DATE.fullmatch(label)) for label in rest) > len(rest):
            return marks
    return [label for label in marks if _NEVER_A_LABEL.fullmatch(label)]


def are_spoiled_numbers(labels: Sequence[str]) -> bool:
    """Tell whether there are many numbers, and some label that kept them from being read."""
    return sum(map(_is_number, labels)) > FEW_LEVELS and not all(map(_NUMBER.fullmatch, labels))


def are_fractions(labels: Sequence[str]) -> bool:
    """Tell whether all labels are numbers, and not all of them whole."""
    return all(map(_NUMBER.fullmatch, labels)) and any("." in label for label in labels)


def cells(values: pd.Series, labels: Sequence[str]) -> str:
    """Say which rows hold some labels, for a message."""
    rows = values.index[values.astype(str).isin(labels).to_numpy(bool)]
    return f"{listing(labels, 5)} in row{'s' * (len(rows) > 1)} {listing(rows, 5)}"


def misreading(values: pd.Series, labels: Sequence[str], *, needed: bool = False) -> str | None:
    """Say how a column's `labels` are numbers or dates, with the remedy; None if they are not.

    A few numbers can well be labels, unless a number is `needed`. The text follows "x holds".
    """
    few = 0 if needed else FEW_LEVELS
    dates = [label for label in labels if _DATE.fullmatch(label)]
    parts = [label for label in labels if _PART_OF_DATE.fullmatch(label)]
    if 2 * len(dates) > len(labels) or len(parts) > max(few, len(labels) / 2):
        return (
            f"dates or times stored as text, such as {listing((dates or parts)[:3])}. Convert it "
            "with pd.to_datetime(), giving format= unless the year comes first."
        )
    numbers = [label for label in labels if _is_number(label)]
    if len(numbers) < max(len(labels) / 2, 1):
        return _with_units(labels, few)
    odd = sorted(set(labels).difference(numbers))
    for pattern, (cause, remedy) in _SPELLINGS.items():
        if spelled := [label for label in numbers if pattern.fullmatch(label)]:
            return f"numbers stored as text, with {cause}: {cells(values, spelled)}. {remedy}"
    if len(numbers) <= few and not (len(numbers) > 2 and _are_strays(values, odd, numbers)):
        return None
    found = f"numbers stored as text, such as {listing(numbers[:4])}."
    if not odd:
        return f"{found} Convert it with pd.to_numeric()."
    return (
        f"{found} Not numbers: {cells(values, odd)}. Correct those cells, or make them missing "
        "with pd.to_numeric(..., errors='coerce')."
    )


def _is_mark(label: str) -> bool:
    return bool(_NEVER_A_LABEL.fullmatch(label) or _MISSING.fullmatch(label))


def _is_number(label: str) -> bool:
    return any(pattern.fullmatch(label) for pattern in (_NUMBER, *_SPELLINGS))


def _are_strays(values: pd.Series, odd: list[str], numbers: list[str]) -> bool:
    """Tell slips and detection limits from levels such as "control" or "3+" beside numbers."""
    if not odd:
        return False
    measured = len(numbers) > FEW_LEVELS / 2 and any("." in label for label in numbers)
    once = values.astype(str).isin(odd).sum() == len(odd)
    return bool(measured or once or any(map(_BOUND.fullmatch, odd)))


def _with_units(labels: Sequence[str], few: int) -> str | None:
    found = {label: match for label in labels if (match := _WITH_UNIT.fullmatch(label))}
    for unit, count in Counter(m[1] + m[2] for m in found.values()).most_common(1):
        if unit and count > max(few, len(labels) / 2):
            return (
                f"numbers stored as text, with the unit {unit!r}, such as "
                f"{listing([*found][:3])}. Remove the unit, then convert it with pd.to_numeric()."
            )
    return None
