"""A titled report of sentences and tables that reads well as text and in a notebook."""

import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real

import numpy as np
import pandas as pd

from bgam.errors import unknown

type Body = str | Sequence[str] | pd.DataFrame

LINE_WIDTH = 100
INTERVAL = ("estimate", "sd", "lower", "upper")
UNITLESS = ["edf", "edf_eb", "edf_a", "edf_b", "ref_df", "F", "chi_square", "from_imputation"]


@dataclass(frozen=True, eq=False, repr=False)
class Document:
    """A report, shown as aligned text by `print` and as HTML in a notebook.

    ``document[heading]`` gives the body of one section, so a table can be used as a DataFrame.

    Attributes
    ----------
    title
        The first line.
    sections
        Pairs of a heading, which may be empty, and a body: one sentence, several, or a table.
        A section with an empty body is not shown, nor is a table's default row numbering.
    """

    title: str
    sections: Sequence[tuple[str, Body]]

    def __getitem__(self, heading: str) -> Body:
        bodies = {name: body for name, body in self.sections if name}
        if heading not in bodies:
            raise unknown("section", heading, bodies)
        return bodies[heading]

    def __repr__(self) -> str:
        blocks = [self.title]
        for heading, body in self._shown():
            lines = _aligned(body) if isinstance(body, pd.DataFrame) else _wrapped(body)
            if heading:
                lines = [heading, *(f"  {line}" for line in lines)]
            blocks.append("\n".join(lines))
        return "\n\n".join(blocks)

    def _repr_html_(self) -> str:
        parts = [f"<h4>{escape(self.title)}</h4>"]
        for heading, body in self._shown():
            if heading:
                parts.append(f"<h5>{escape(heading)}</h5>")
            if isinstance(body, pd.DataFrame):
                parts.append(_html_table(body))
            else:
                parts.append(f"<p>{'<br>'.join(escape(line) for line in body)}</p>")
        # The classes keep a notebook from reading a label such as "$5 to $10" as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _shown(self) -> Iterator[tuple[str, Sequence[str] | pd.DataFrame]]:
        for heading, body in self.sections:
            if len(body):
                yield heading, [body] if isinstance(body, str) else body


class Reported(ABC):
    """An object that prints, and shows in a notebook, as a `Document`."""

    @abstractmethod
    def _document(self) -> Document: ...

    def __repr__(self) -> str:
        return repr(self._document())

    def _repr_html_(self) -> str:
        return self._document()._repr_html_()


def number(value: float, digits: int = 4) -> str:
    """Write a number to a few significant digits, never rounding its whole part."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 2}e}"
    return f"{value:.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def _without_dust(frame: pd.DataFrame) -> pd.DataFrame:
    """Show as 0 what is only rounding, or the end of a search, beside its own uncertainty."""
    frame = frame.copy()
    if frame.columns.is_unique and {"estimate", "sd"} <= set(frame.columns):
        own = [name for name in INTERVAL if name in frame and frame[name].dtype.kind == "f"]
        values = frame[own].abs().to_numpy()
        reach = np.where(np.isfinite(values), values, 0.0).max(axis=1, initial=0.0, keepdims=True)
        dust = (values < 1e-4) & (values < 1e-4 * reach)
        # An estimate that is known to many digits keeps its SD.
        dust[:, np.equal(own, "sd")] = False
        frame[own] = frame[own].mask(dust, 0.0)
    for name in frame.columns.intersection(UNITLESS):
        if frame.columns.is_unique and frame[name].dtype.kind == "f":
            frame[name] = frame[name].mask(frame[name].abs() < 5e-4, 0.0)
    return frame


def _cell(value: object, column: str) -> str:
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, Integral) or not isinstance(value, Real):
        return str(value)
    if column == "p_value":
        return "<1e-10" if float(value) < 1e-10 else number(float(value), 3)
    return number(float(value))


def _columns(frame: pd.DataFrame) -> list[tuple[list[str], bool]]:
    """Return each column's header and cells as text, and whether it aligns to the right."""
    columns = []
    if not isinstance(frame.index, pd.RangeIndex):
        for level, name in enumerate(frame.index.names):
            labels = frame.index.get_level_values(level)
            columns.append((["" if name is None else str(name), *map(str, labels)], False))
    for name, values in _without_dust(frame).items():
        cells = [str(name), *(_cell(value, str(name)) for value in values)]
        columns.append((cells, pd.api.types.is_numeric_dtype(values)))
    return columns


def _aligned(frame: pd.DataFrame) -> list[str]:
    padded = []
    for cells, right in _columns(frame):
        width = max(map(len, cells))
        padded.append([cell.rjust(width) if right else cell.ljust(width) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def _wrapped(sentences: Sequence[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH - 2, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return [line for sentence in sentences for line in wrapper.wrap(sentence)]


def _html_table(frame: pd.DataFrame) -> str:
    tagged = []
    for cells, right in _columns(frame):
        style = f'style="text-align: {"right" if right else "left"}"'
        tags = ["th", *["td"] * len(frame)]
        tagged.append([f"<{t} {style}>{escape(c)}</{t}>" for t, c in zip(tags, cells, strict=True)])
    header, *rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*tagged, strict=True))
    return f"<table><thead>{header}</thead><tbody>{''.join(rows)}</tbody></table>"
