"""The results of a study, as tables and a figure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam.arguments import choice, names_in
from bgam.document import Document, Reported, number
from bgam.errors import BgamError, listing
from bgam.results.estimates.layout import joined
from bgam.studies.replicate import Replicate
from bgam.studies.scores import MEASURES, RATES, Decision, average

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TITLES = {name: name.replace("_", " ").capitalize() for name in MEASURES}
TITLES |= {"rmse": "RMSE", "width": "Band width", "false_positive": "False positives"}
MOST_MESSAGES = 5


@dataclass(frozen=True, eq=False, repr=False)
class Study(Reported):
    """What `bgam.study` found. Print it, or use `table`, `replicates`, `failures` and `plot`."""

    _settings: Sequence[Mapping[str, Any]]
    _records: Sequence[Replicate]
    _rule: Decision

    def _frame(
        self,
        rows: Sequence[tuple[int, Mapping[str, Any], Mapping[str, Any]]],
        columns: Sequence[str],
    ) -> pd.DataFrame:
        """Tabulate (cell, labels of a curve, outputs)."""
        settings = pd.DataFrame(
            [self._settings[row[0]] for row in rows], range(len(rows)), list(self._settings[0])
        )
        curves = pd.DataFrame([row[1] for row in rows], settings.index)
        outputs = pd.DataFrame([row[2] for row in rows], settings.index, list(columns))
        return joined(joined(settings, dict(curves.items())), dict(outputs.items()))

    @cached_property
    def _measures(self) -> list[str]:
        found = {key for r in self._records for score in r.get("scores", ()) for key in score}
        return [name for name in MEASURES if name in found]

    @property
    def table(self) -> pd.DataFrame:
        """One row for each cell of the grid and each curve of the question.

        After their labels come ``replicates`` (those scored), ``failed`` and ``warned``, then
        each measure that applies, with its Monte Carlo standard error as ``<measure>_mcse``.
        """
        cells: dict[int, list[Replicate]] = {}
        for record in self._records:
            cells.setdefault(record["cell"], []).append(record)
        rows = []
        for cell, records in cells.items():
            curves: dict[tuple, list[dict[str, Any]]] = {}
            for record in records:
                for score in record.get("scores", ()):
                    curves.setdefault(tuple(score["curve"].items()), []).append(score)
            for labels, scores in (curves or {(): []}).items():
                outputs: dict[str, float] = {
                    "replicates": len(scores),
                    "failed": len(records) - len(scores),
                    "warned": sum(bool(record.get("warning")) for record in records),
                }
                for name in self._measures:
                    values = np.array([score.get(name, np.nan) for score in scores])
                    outputs[name], outputs[f"{name}_mcse"] = average(name, values)
                rows.append((cell, dict(labels), outputs))
        return self._frame(rows, list(rows[0][2]))

    @property
    def replicates(self) -> pd.DataFrame:
        """Each replicate's measures for each curve, with its ``warning`` or ``error``."""
        rows = [
            (record["cell"], score.get("curve", {}), {"warning": "", "error": ""} | record | score)
            for record in self._records
            for score in record.get("scores", [{}])
        ]
        return self._frame(rows, ["replicate", *self._measures, "warning", "error"])

    @property
    def failures(self) -> pd.DataFrame:
        """The cell, the number and the ``error`` of each replicate that failed."""
        rows: list = [(r["cell"], {}, r) for r in self._records if "error" in r]
        return self._frame(rows, ["replicate", "error"])

    def plot(self, measures: str | Sequence[str] | None = None, *, x: str | None = None) -> Figure:
        """Draw each measure over the grid, with two Monte Carlo errors either side.

        Parameters
        ----------
        measures
            Columns of `table`, a panel for each; by default all the measures.
        x
            The setting on the horizontal axis; by default the first. The others get a line for
            each combination.
        """
        from bgam.plots.study import StudyPanel, draw_study

        chosen = self._measures if measures is None else names_in(measures, "measures")
        if not chosen:
            raise BgamError(f"Name a measure to draw, from {listing(self._measures)}.")
        for name in chosen:
            choice("measure", name, self._measures)
        table = self.table
        labels = _labels(table)
        if x is not None:
            choice("setting for x", x, labels)
        x = x or next(iter(labels), None)
        others = [name for name in labels if name != x and table[name].nunique() > 1]
        lines = [", ".join(f"{name} = {table[name][i]}" for name in others) for i in table.index]
        places = list(table[x]) if x else [""]
        if not all(isinstance(place, Real) and not isinstance(place, bool) for place in places):
            places = list(map(str, places))
        prob = self._rule.prob
        targets = {"pointwise_coverage": prob, "simultaneous_coverage": prob, "bias": 0.0}
        targets["false_positive"] = (1 - prob) / (1 if self._rule.side == "either" else 2)
        targets["onset_error"] = 0.0
        panels = [
            StudyPanel(
                TITLES[name],
                table[name].to_numpy(),
                2 * table[f"{name}_mcse"].to_numpy(),
                targets.get(name),
                name in RATES,
            )
            for name in chosen
        ]
        return draw_study(x or "", places, lines, panels, self._failed())

    def _failed(self) -> str:
        """Say how many replicates failed, if any did."""
        failed = sum("error" in record for record in self._records)
        share = f"{failed:,} of {len(self._records):,}"
        return f"{share} replicates failed; the measures are of the rest." if failed else ""

    def _document(self) -> Document:
        table, rule = self.table, self._rule

        def shown(names: Sequence[str], counts: Sequence[str]) -> pd.DataFrame:
            columns = {
                name: list(map(_with_error, table[name], table[f"{name}_mcse"]))
                for name in names
                if name in self._measures
            }
            return table[[*_labels(table), *counts]].assign(**columns)

        def messages(key: str) -> list[str]:
            counts = Counter(record[key] for record in self._records if record.get(key))
            lines = [f"{n} x {text}" for text, n in counts.most_common(MOST_MESSAGES)]
            rest = len(counts) - MOST_MESSAGES
            return lines + [f"{rest} other messages are in the table .replicates."] * (rest > 0)

        notes = [
            f"Findings and widths are by the {100 * rule.prob:g}% {rule.band} band. "
            "Monte Carlo standard errors are in brackets.",
            self._failed(),
        ]
        return Document(
            "bgam study",
            [
                ("", [note for note in notes if note]),
                ("Rates", shown(RATES, ["replicates", "failed"])),
                ("Accuracy", shown(MEASURES[len(RATES) :], [])),
                ("Failures", messages("error")),
                ("Warnings, of fits that are included", messages("warning")),
            ],
        )


def _labels(table: pd.DataFrame) -> list[str]:
    return list(table.columns[: list(table.columns).index("replicates")])


def _with_error(value: float, error: float) -> str:
    if np.isnan(value):
        return ""
    return number(value, 3) + ("" if np.isnan(error) else f" ({number(error, 2)})")
