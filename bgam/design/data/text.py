"""Text as people type it: tidy it, and tell when it is not the labels that it passes for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bgam.errors import BgamError, listing

FEW_LEVELS = 10  # so many numbers stored as text are an ordinary factor
FAIR_SHARE = 0.05  # of the rows: a word among a few numbers is a level if it holds so many

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
# SAS's missing value and a spreadsheet's errors are no label anywhere. The others can be, as
# NA is of North America, except among numbers.
_NEVER_A_LABEL = re.compile(r"\.+|#(N/A|NUM!|REF!|NULL!|VALUE!|DIV/0!|NAME\?)")
_MISSING = re.compile(r"[-\u2013\u2014?*_]+|\.[a-z]|<?n[./]?[ad]\.?>?|na[nt]|null|missing", re.I)
_DIGITS = r"(\d+\.?\d*|\.\d+)"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}(e[-+]?\d+)?", re.I)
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
_ARRAY = re.compile(r"[(\[] ?([^ ,]*\d[^ ,]*[ ,]+){2,}.+[)\]]")
_WITH_UNIT = re.compile(r"([$\u00a3\u20ac\u00a5]?) ?[-+]?\d[\d.,]* ?(\D*)")
_DAY, _YEAR = r"(0?[1-9]|[12]\d|3[01])", r"(1[6-9]|20)\d\d"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DD, _MM = r"(0[1-9]|[12]\d|3[01])", r"(0[1-9]|1[0-2])"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?"
_LAYOUTS = (
    rf"{_YEAR}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}",
    rf"{_DAY}/{_DAY}/\d\d|(\d\d[-.]{_MM}|{_MM}[-.]{_DD})[-.]\d\d",
    rf"{_DAY}(st|nd|rd|th|\.)?[-/ ]?{_MONTH}[-/, ]*(\d\d){{1,2}}",
    rf"{_MONTH}[- ]{_DAY}(st|nd|rd|th)?[-, ]+(\d\d){{1,2}}",
    rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
)
_DATE = re.compile(rf"([a-z]{{3,9}},? )?({'|'.join(_LAYOUTS)})(,?[T ]{_CLOCK}.*)?", re.I)
# A few of these are as likely to name visits.
_PART_OF_DATE = re.compile(
    rf"{_YEAR}[-/]{_MM}|{_DAY}/{_YEAR}|{_MONTH}[- ]\d{{1,4}}|{_DAY}[- ]{_MONTH}|{_CLOCK}",
    re.I,
)


def tidy(text: str | bytes) -> str:
    """Remove the differences that cannot be seen: of spaces, and of how accents are stored."""
    if isinstance(text, bytes):  # as SAS and HDF5 files give it
        try:
            text = text.decode()
        except UnicodeDecodeError as error:
            text = error.object.decode("latin-1")
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.replace("\0", "").split())  # fixed-width exports pad with NULs


def is_untidy(value: Any) -> bool:
    """Tell whether a value is text that is blank or that `tidy` would change."""
    return isinstance(value, str | bytes) and (not value or tidy(value) != value)


def tidy_column(values: pd.Series) -> pd.Series:
    """Tidy the text in a column, and make blank text missing. A tidy column is not copied."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _tidy_categories(values)
    if values.dtype.kind not in "OSU":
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
    dtype = object if bytes in map(type, distinct) else values.dtype
    return pd.Series(cells, index=values.index, dtype=dtype, name=values.name)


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


def check_labels(
    subject: str, values: pd.Series, labels: Sequence[str], dropped: Sequence[str], keep: str
) -> None:
    """Refuse marks for missing values, and labels that look alike; `keep` says how to keep them."""
    if marks := _missing_marks([*labels, *dropped]):
        raise BgamError(
            f"{subject} has {_cells(values, marks)}, which looks like a missing value stored as "
            f"text. Read the file with na_values={marks} (in Polars, null_values=), or set those "
            f"cells to NaN and convert the column. If it is a level, {keep}"
        )
    if clashes := lookalikes(labels):
        raise BgamError(
            f"{subject} has labels that differ only in case or in zeros: "
            f"{'; '.join(map(listing, clashes[:5]))}. If they are the same level, write it "
            f"one way; .str.lower() merges cases. If they are different levels, {keep}"
        )


def _missing_marks(labels: Sequence[str]) -> list[str]:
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


def _cells(values: pd.Series, labels: Sequence[str]) -> str:
    """Say which rows hold some labels, for a message."""
    rows = values.index[values.astype(str).isin(labels).to_numpy(bool)]
    return f"{listing(labels, 5)} in row{'s' * (len(rows) > 1)} {listing(rows, 5)}"


def misreading(
    values: pd.Series, labels: Sequence[str], *, needed: bool = False, tidied: bool = False
) -> str | None:
    """Say how a column's `labels` are numbers or dates, with the remedy; None if they are not.

    A few numbers can well be labels, unless a number is `needed`, or the column was `tidied`: a
    blank cell or a space is enough to make a reader leave numbers as text. The text follows
    "x holds".
    """
    few = 0 if needed else FEW_LEVELS
    if len(labels) <= few and _are_codes(labels):
        return None
    if len(labels) > few and all(map(_ARRAY.fullmatch, labels)):
        return (
            f"arrays stored as text or tuples, such as {labels[0][:40]!r}. For a matrix, give a "
            "2-D array in a dictionary of columns, or put an array or a list in each cell."
        )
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
            return f"numbers stored as text, with {cause}: {_cells(values, spelled)}. {remedy}"
    found = f"numbers stored as text, such as {listing(numbers[:4])}."
    if tidied and not odd:
        return (
            f"{found} It has blank cells or stray spaces. Convert it with "
            "pd.to_numeric(..., errors='coerce')."
        )
    if len(numbers) <= few and not (odd := _strays(values, odd, numbers)):
        return None
    if odd:
        found += f" Not numbers: {_cells(values, odd)}. Correct those cells, or set them to NaN."
    return f"{found} Convert it with pd.to_numeric()."


def _is_mark(label: str) -> bool:
    return bool(_NEVER_A_LABEL.fullmatch(label) or _MISSING.fullmatch(label))


def _is_number(label: str) -> bool:
    return any(pattern.fullmatch(label) for pattern in (_NUMBER, *_SPELLINGS))


def _are_codes(labels: Sequence[str]) -> bool:
    """Tell genotypes, as 1,2, from decimals, and mixtures, as 15-15-15, from dates."""
    if all(re.fullmatch(r"[1-9]\d*,[1-9]\d*", label) for label in labels):
        first, second = ({label.split(",")[side] for label in labels} for side in (0, 1))
        return len(first ^ second) <= 1  # both places draw on the same alleles
    triples = [label for label in labels if re.fullmatch(r"\d\d?-\d\d?-\d\d?", label)]
    return not all(map(_DATE.fullmatch, triples))


def _strays(values: pd.Series, odd: list[str], numbers: list[str]) -> list[str]:
    """Find the slips among a few numbers, as opposed to levels such as "control" or "3+"."""
    if not odd or len(numbers) < 2:
        return []
    counts = values.dropna().astype(str).value_counts()
    if counts.reindex(numbers).median() == 1:  # measurements, which are few only as the rows are
        return odd
    fair = max(2, FAIR_SHARE * counts.sum())
    return [label for label in odd if counts.get(label, 0) < fair and not label.endswith("+")]


def _with_units(labels: Sequence[str], few: int) -> str | None:
    found = {label: match for label in labels if (match := _WITH_UNIT.fullmatch(label))}
    for unit, count in Counter(m[1] + m[2] for m in found.values()).most_common(1):
        if unit and count > max(few, len(labels) / 2):
            return (
                f"numbers stored as text, with the unit {unit!r}, such as "
                f"{listing([*found][:3])}. Remove the unit, then convert it with pd.to_numeric()."
            )
    return None
