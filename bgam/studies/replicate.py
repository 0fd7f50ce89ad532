"""One replicate: make the data, fit the model, ask the question and score the answer."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bgam.arrays import Floats
from bgam.design.data.frames import Frame
from bgam.engines.registry import ENGINES
from bgam.errors import BgamError
from bgam.model import Fit, Model
from bgam.results.estimates.estimate import Estimate
from bgam.studies import truth as truths
from bgam.studies.pilot import Pilot
from bgam.studies.scores import Decision
from bgam.threads import one_blas_thread, quietly

type Replicate = dict[str, Any]
# Cells, each with whether to analyse its data or only to make them.
type Task = list[tuple[int, bool]]


@contextmanager
def contained() -> Iterator[None]:
    """Use one BLAS thread and show no warnings, so that a replicate runs alike anywhere.

    The limit may belong to the process, so replicates on threads need this around them all too.
    """
    with one_blas_thread(), quietly():
        yield


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis:
    """Everything that a worker needs to run any replicate. `bgam.study` describes the fields."""

    data: Callable[..., Any]
    model: Callable[[Any], Model | Fit]
    question: truths.Question
    truth: Any
    cells: tuple[Mapping[str, Any], ...]
    method: str
    fit_options: Mapping[str, Any]
    rule: Decision
    digests: bool

    def __call__(self, task: Task, seed: int) -> list[Replicate]:
        """Run a replicate in some cells. Each gives ``scores`` and ``warning``, or ``error``."""
        return [self._record(cell, analyse, seed) for cell, analyse in task]

    def _record(self, cell: int, analyse: bool, seed: int) -> Replicate:
        record: Replicate = {"cell": cell}
        making, fitting = np.random.default_rng(seed).spawn(2)
        try:
            with contained():
                data = self.data(seed=making, **self.cells[cell])
                if self.digests:
                    record["data"] = _digest(data)
                if analyse:
                    record |= self._analyse(data, self.cells[cell], fitting)
        except Exception as error:  # The user's functions may raise anything.
            record["error"] = f"{type(error).__name__}: {error}"
        return record

    def _analyse(
        self, data: Any, setting: Mapping[str, Any], rng: np.random.Generator
    ) -> Replicate:
        fit = self.model(data)
        if isinstance(fit, Model):
            options: dict[str, Any] = (
                {"cores": 1} if "cores" in ENGINES[self.method].options else {}
            )
            fit = fit.fit(self.method, seed=rng, progressbar=False, **options, **self.fit_options)
        elif not (isinstance(fit, Fit) and fit.posterior.normal):
            raise BgamError(
                f"model must return a Model, or a fit by GEE or empirical Bayes, not "
                f"{'a sampled fit' if isinstance(fit, Fit) else type(fit).__name__}. "
                "The study fits and seeds a Model itself."
            )
        estimate = self.question(fit)
        if not isinstance(estimate, Estimate):
            raise BgamError(
                f"question must return an Estimate, such as fit.curve(...), not "
                f"{type(estimate).__name__}. Leave off to_frame() and regions()."
            )
        scores = self.rule.score(estimate, self._truth(data, setting, fit, estimate))
        return {"scores": scores, "warning": " ".join(p.message for p in fit.posterior.problems)}

    def _truth(
        self, data: Any, setting: Mapping[str, Any], fit: Fit, estimate: Estimate
    ) -> Floats | None:
        if isinstance(self.truth, str):
            return truths.from_column(self.truth, fit, data, self.question, estimate)
        if callable(self.truth):
            return truths.from_values(self.truth(estimate.grid, **setting), estimate)
        if self.truth is not None:
            return truths.from_values(self.truth, estimate)
        if isinstance(self.data, Pilot):
            return truths.from_pilot(self.data.fit, fit, data, self.question, estimate)
        return None


def _digest(data: Any) -> str:
    frame, digest = Frame(data), hashlib.sha256()
    for name in frame.names:
        digest.update(name.encode() + pd.util.hash_array(frame.series(name).to_numpy()).tobytes())
    return digest.hexdigest()[:16]
