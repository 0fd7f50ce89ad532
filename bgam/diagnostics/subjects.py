"""The ways in which a model divides its rows among subjects."""

from typing import NamedTuple

from bgam.arrays import Ints
from bgam.correlation.series.timeline import group_columns, series_codes
from bgam.diagnostics.residuals import Fitted


class Subjects(NamedTuple):
    """The columns that name the subjects, each row's subject, and their random terms' numbers."""

    columns: tuple[str, ...]
    codes: Ints
    terms: tuple[int, ...] = ()

    @property
    def label(self) -> str:
        """The columns as a formula writes them."""
        return ":".join(self.columns)

    @property
    def argument(self) -> str:
        """The columns as ``group=`` takes them."""
        return repr(self.columns[0] if len(self.columns) == 1 else list(self.columns))


def find_subjects(fitted: Fitted) -> list[Subjects]:
    """List the groupings of the mean's random effects, then that of the series or the GEE."""
    spec, design = fitted.spec, fitted.spec.design
    found: dict[frozenset[str], Subjects] = {}
    for number, term in enumerate(design.terms):
        if term.grouping is not None and term.grouping.columns and term.predictor == "mu":
            first = Subjects(term.grouping.columns, term.grouping.codes(design.table))
            known = found.get(frozenset(first.columns), first)
            found[frozenset(first.columns)] = known._replace(terms=(*known.terms, number))
    columns = group_columns(spec.structure.group) if spec.structure is not None else ()
    if not fitted.posterior.has_likelihood:
        # A GEE keeps its group as labels that no term reads, and after them any labelled time.
        read = {*design.response_columns, *(name for t in design.terms for name in t.columns)}
        labels = (name for name, column in design.columns.items() if column.levels is not None)
        columns = tuple(name for name in labels if name not in read)
        if series_codes(design.data, columns).max() + 1 == len(design.data):
            columns = max(
                ((name,) for name in columns), default=(), key=lambda c: design.data[c[0]].nunique()
            )
    if columns:
        found.setdefault(frozenset(columns), Subjects(columns, series_codes(design.data, columns)))
    return list(found.values())
