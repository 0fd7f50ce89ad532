"""A model's terms, with the data that they were learned from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.bases.product import spans
from bgam.design.clock import Clock
from bgam.design.data.column import Column
from bgam.design.data.covariate import Numeric, columns_read
from bgam.design.data.frames import encode_frame
from bgam.design.data.table import Table
from bgam.design.outcome import Outcome
from bgam.design.terms.term import Term
from bgam.errors import unknown
from bgam.families.response import RawResponse


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """Everything needed to turn rows, old or new, into columns of the linear predictors.

    Attributes
    ----------
    terms
        Predictor by predictor. Within one: the intercept, the parametric terms, then smooths and
        random effects in the order written.
    predictors
        ``"mu"``, then each family parameter that has a formula.
    data
        An own copy of the columns in use, in the rows kept, with the user's index and values.
    weights
        The name of the column of prior weights.
    dropped
        The number of missing values in each column that has any.
    notes
        What the summary should say about how the formula and the data were read.
    sizes
        The ``k`` that was chosen for each smooth that left it out, by label, in words.
    clock
        How to integrate over the running time, in a model of the hazard.
    partners
        By the label of a category's smooth, that of the shared smooth that completes it.
    """

    formulas: tuple[str, ...]
    terms: tuple[Term, ...]
    predictors: tuple[str, ...]
    outcome: Outcome
    offsets: dict[str, tuple[Numeric, ...]]
    data: pd.DataFrame
    columns: dict[str, Column]
    weights: str | None
    dropped: dict[str, int]
    dropped_rows: int
    notes: tuple[str, ...]
    sizes: dict[str, str] = field(default_factory=dict)
    clock: Clock | None = None
    partners: dict[str, str] = field(default_factory=dict)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Each term's place among the coefficients."""
        return tuple(spans(term.size for term in self.terms))

    @cached_property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(term.size for term in self.terms)

    @cached_property
    def coefficient_names(self) -> tuple[str, ...]:
        """A unique name for each coefficient."""
        names: list[str] = []
        for term in self.terms:
            if term.grouping is None:
                names += term.names
            elif term.width == 1:
                names += [f"{term.label}[{level}]" for level in term.grouping.levels]
            else:
                own = [name.removeprefix(term.label).removeprefix(".") for name in term.names]
                names += [
                    f"{term.label}[{g}, {name}]" for g in term.grouping.levels for name in own
                ]
        return tuple(names)

    @cached_property
    def table(self) -> Table:
        """The model's own rows, encoded."""
        return self.encode(self.data, self.columns)

    @cached_property
    def training(self) -> tuple[Floats, ...]:
        """Each term's values in the model's own rows."""
        return tuple(term.values(self.table) for term in self.terms)

    @cached_property
    def subjects(self) -> dict[int, Ints]:
        """For each term with a grouping, the level of each of the model's own rows."""
        groupings = enumerate(term.grouping for term in self.terms)
        return {number: each.codes(self.table) for number, each in groupings if each is not None}

    @cached_property
    def moving(self) -> tuple[int, ...]:
        """The positions of the terms that change as a hazard's time runs."""
        time = self.clock and self.clock.column
        return tuple(number for number, term in enumerate(self.terms) if time in term.columns)

    @cached_property
    def moving_columns(self) -> tuple[str, ...]:
        """The data columns that those terms and the offsets read."""
        return columns_read([*(self.terms[number] for number in self.moving), *self.offsets["mu"]])

    @property
    def response_columns(self) -> tuple[str, ...]:
        """The data columns that the left side reads."""
        return self.outcome.columns

    def encode(self, frame: Any, columns: Iterable[str]) -> Table:
        """Encode some columns of new data as they were encoded for fitting."""
        return encode_frame(frame, [self.columns[name] for name in dict.fromkeys(columns)])

    def response_of(self, frame: Any) -> RawResponse:
        """Read the response, and the weights if the model has any, from a frame."""
        weights = () if self.weights is None else (self.weights,)
        return self.outcome.read(self.encode(frame, self.response_columns + weights), self.weights)

    def offset(
        self, table: Table, predictor: str = "mu", derivative: Mapping[str, int] | None = None
    ) -> Floats:
        """Evaluate the sum of a predictor's offsets, or its derivative."""
        parts = (offset.values(table, derivative) for offset in self.offsets[predictor])
        return sum(parts, np.zeros(len(table)))

    def linear_predictor(self, predictor: str, beta: Any) -> Any:
        """Add up a predictor's offset and terms, for a vector of coefficients or a tensor."""
        eta = beta[:0].sum() + self.offset(self.table, predictor)
        for term, where, values in zip(self.terms, self.slices, self.training, strict=True):
            if term.predictor == predictor:
                eta = eta + self.effect(self.levelled(term, beta[where]), values)
        return eta

    def levelled(self, term: Term, coefficients: Any) -> Any:
        """Return a term's coefficients as they are, or for a random effect those of each row."""
        if term.grouping is None:
            return coefficients
        return coefficients.reshape((-1, term.width))[term.grouping.codes(self.table)]

    @staticmethod
    def effect(levelled: Any, values: Floats) -> Any:
        """Multiply a term's values by what `levelled` gives."""
        if sparse.issparse(values):
            # A map's rows have equally many entries, and a tensor can be indexed by them.
            held, rows = sparse.csr_array(values), (len(values), -1)
            return (levelled[held.indices.reshape(rows)] * held.data.reshape(rows)).sum(axis=1)
        return levelled.dot(values.T) if levelled.ndim == 1 else (levelled * values).sum(axis=1)

    def without(self, predictor: str) -> Design:
        """Return the design with one predictor fewer."""
        kept = [j for j, term in enumerate(self.terms) if term.predictor != predictor]
        design = replace(
            self,
            terms=tuple(self.terms[j] for j in kept),
            predictors=tuple(name for name in self.predictors if name != predictor),
            offsets={name: own for name, own in self.offsets.items() if name != predictor},
        )
        vars(design).update(table=self.table, training=tuple(self.training[j] for j in kept))
        return design

    def timed_by(self, clock: Clock | None) -> Design:
        """Return the design with another rule for its hazard's integral."""
        design = replace(self, clock=clock)
        vars(design).update(table=self.table, training=self.training)
        return design

    def offset_columns(self, predictor: str = "mu") -> tuple[str, ...]:
        """List the data columns that a predictor's offsets read."""
        return columns_read(self.offsets[predictor])

    def with_partners(self, chosen: list[int]) -> list[int]:
        """Add to some terms the shared smooths, if there are any, that complete them."""
        labels = {self.partners.get(self.terms[number].label) for number in chosen}
        return chosen + [number for number, term in enumerate(self.terms) if term.label in labels]

    def select(self, label: str) -> list[int]:
        """Find the terms with a label, or with that parent. Spaces and backquotes do not count."""
        for form in (str, _squeezed):
            for attribute in ("label", "parent"):
                found = [
                    i
                    for i, term in enumerate(self.terms)
                    if form(getattr(term, attribute)) == form(label)
                ]
                if found:
                    return found
        names = (name for term in self.terms for name in (term.parent, term.label))
        raise unknown("term", label, list(dict.fromkeys(names)))


def _squeezed(label: object) -> str:
    return re.sub(r"[\s`]", "", str(label))
