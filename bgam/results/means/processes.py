"""Draws along series: correlated errors, and a latent process at old or new times."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.correlation import Series
from bgam.design.data.column import dropped_note, label_of
from bgam.design.design import Design
from bgam.errors import BgamError, listing
from bgam.results.estimates.layout import distinct_rows
from bgam.results.estimates.linear_forms import Draws
from bgam.results.estimates.quantity import CHUNK
from bgam.specification import LATENT_SD, Specification


def series_columns(spec: Specification) -> tuple[str, ...]:
    """Return the columns that place a row in its series."""
    return () if spec.structure is None else (*spec.structure.factors, *spec.structure.numerics)


def runs(
    series: Series | None, draws: Draws, rows: int
) -> Iterator[tuple[dict[str, float], slice]]:
    """Yield stretches of draws that share the series' parameters, short enough for `rows` rows."""
    hyper = {p.key: draws.hyper[p.key] for p in series.parameters} if series else {}
    starts = np.arange(draws.size) % max(CHUNK // max(rows, 1), 1) == 0
    for values in hyper.values():
        starts[1:] |= values[1:] != values[:-1]
    edges = [*np.flatnonzero(starts), draws.size]
    for start, stop in pairwise(edges):
        yield {key: float(values[start]) for key, values in hyper.items()}, slice(start, stop)


def normals(rng: np.random.Generator, draws: Draws, *shape: int) -> Floats:
    """Return standard normals, or their mean of zero at the fitted values."""
    return np.zeros(shape) if draws.is_point else rng.standard_normal(shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Process(ABC):
    """Draws that tie rows together, and so are made for all rows at once and kept.

    The draws have no derivative along any of `columns`.
    """

    columns: tuple[str, ...] = ()
    seed: int = 0
    _made: dict[Draws, Floats] = field(default_factory=dict, init=False, repr=False)

    def values(self, draws: Draws) -> Floats:
        """Return the process, rows by draws."""
        if draws not in self._made:
            self._made[draws] = self._draw(draws, np.random.default_rng([self.seed, 2]))
        return self._made[draws]

    @abstractmethod
    def _draw(self, draws: Draws, rng: np.random.Generator) -> Floats: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Errors(Process):
    """Correlated errors with unit variance."""

    series: Series

    def _draw(self, draws: Draws, rng: np.random.Generator) -> Floats:
        count = len(self.series.codes)
        # Single precision is ample for noise, and halves the one large array of a simulation.
        errors: np.ndarray = np.empty((draws.size, count), np.float32)
        for values, run in runs(self.series, draws, count):
            z = normals(rng, draws, count, run.stop - run.start)
            errors[run] = self.series.colour(values, z).T
        return errors.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Latent(Process):
    """The latent process: its fitted draws where it has them, and elsewhere draws given those.

    Attributes
    ----------
    series
        Over `training`, then the times that are not in the data; None if there are none.
    training
        The training rows of the series in question.
    place
        For each row asked for, its position in that list.
    """

    series: Series | None
    training: Ints
    place: Ints

    @classmethod
    def at(cls, spec: Specification, frame: pd.DataFrame, *, new: bool, seed: int) -> Latent:
        """Find some rows in their fitted series, or else start `new` series for them."""
        assert spec.structure is not None
        columns, groups = list(series_columns(spec)), list(spec.structure.factors)
        data = spec.design.data[columns]
        # Rows that name no subject belong to one new subject.
        frame = frame.reindex(columns=columns, fill_value=0)
        training = np.empty(0, np.int64)
        if not new:
            codes, _ = distinct_rows(pd.concat([data, frame]), groups)
            old, asked = codes[: len(data)], codes[len(data) :]
            refuse_unseen(spec.design, frame[groups], ~np.isin(asked, old))
            training = np.flatnonzero(np.isin(old, asked))
            frame = pd.concat([data.iloc[training], frame])
        codes, first = distinct_rows(frame, columns)
        series = spec.series_at(frame.iloc[first]) if len(first) > len(training) else None
        return cls(
            series=series,
            training=training,
            place=codes[len(training) :],
            columns=spec.structure.numerics,
            seed=seed,
        )

    def _draw(self, draws: Draws, rng: np.random.Generator) -> Floats:
        fitted = draws.posterior.latent
        assert fitted is not None
        if self.series is None:
            return draws.pick(fitted[:, self.training[self.place]])
        count, sd = len(self.series.codes), draws.hyper[LATENT_SD]
        known = np.arange(count) < len(self.training)
        process = np.zeros((count, draws.size))
        process[known] = draws.pick(fitted[:, self.training]) / sd
        process[~known] = continued(self.series, draws, process, known, rng)
        return process[self.place] * sd


def continued(
    series: Series, draws: Draws, start: Floats, known: Bools, rng: np.random.Generator
) -> Floats:
    """Draw the rows that are not `known`, given the values that `start` has for the others."""
    rest = np.empty((np.count_nonzero(~known), draws.size))
    for values, run in runs(series, draws, len(known)):
        z = normals(rng, draws, len(known), run.stop - run.start)
        rest[:, run] = series.condition_on(values, np.array(start[:, run]), known, z)[~known]
    return rest


def refuse_unseen(design: Design, labels: pd.DataFrame, unseen: Bools) -> None:
    """Raise if any row names a subject that has no fitted effects."""
    if not unseen.any():
        return
    rows = labels[unseen].drop_duplicates().astype(object).map(label_of)
    lost = rows.isin({name: design.columns[name].dropped for name in rows}).any(axis=1)
    shown = rows.agg(":".join, axis=1)
    absent = "the rows used" if lost.any() else "the data"
    raise BgamError(
        f"{':'.join(labels.columns)} has values that were not in {absent}: {listing(shown)}."
        f"{dropped_note(shown[lost])} They have no fitted effects. Use random='new' to draw such "
        "subjects afresh, 'population' for the mean over all subjects or 'typical' for effects "
        "of zero, or pass their earlier rows as history= to forecast them."
    )
