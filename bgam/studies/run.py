"""Read the arguments of a study, and run whichever of its replicates are not yet done."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import choice, read_count, read_finite, read_flag, read_prob, read_seed
from bgam.comparison.tasks import check_executor, run_tasks
from bgam.engines.registry import read_method
from bgam.errors import BgamError, warn
from bgam.model import Fit, Model
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.recipe import BANDS
from bgam.studies.checkpoint import Checkpoint
from bgam.studies.pilot import Pilot
from bgam.studies.replicate import Analysis, Replicate, Task, contained
from bgam.studies.result import Study
from bgam.studies.scores import SIGNS, Decision
from bgam.studies.workers import LocalProcesses, Portable
from bgam.threads import available_cores

FIT_OPTIONS = ("draws", "chains", "tune", "target_accept", "smoothing_uncertainty")


def study(
    data: Callable[..., Any] | Fit,
    model: Callable[[Any], Model | Fit],
    question: Callable[[Fit], Estimate],
    *,
    truth: str | float | Sequence[float] | Callable[..., Any] | None = None,
    design: Any = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    replicates: int = 200,
    method: str = "nuts",
    fit_options: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    band: str = "simultaneous",
    threshold: float | None = None,
    side: str = "either",
    seed: int | np.random.Generator = 0,
    workers: int | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progressbar: bool = True,
) -> Study:
    """Repeat an analysis on simulated data, and measure its power, coverage and accuracy.

    Parameters
    ----------
    data
        A function ``data(seed=rng, **settings)`` that returns a data frame, such as those in
        `bgam.datasets`. Or a `Fit`, whose point estimates make responses for new subjects.
    model
        A function from a data frame to a `Model`, or to a fit by `gee` or empirical Bayes.
    question
        A function from a `Fit` to an `Estimate`.
    truth
        The true answer: the name of a data column that holds the true mean; a function
        ``truth(rows, **settings)`` of the estimate's grid; or a number, or one for each row.
        A `Fit` as `data` supplies its own. With no truth, only power and width are measured.
    design
        With a `Fit`, the rows to simulate: a data frame, or a function like `data`. By default
        the fit's own.
    grid
        Values for each setting, as in ``{"subjects": [5, 10], "dropout": [0, 0.3]}``. Every
        combination is a cell.
    replicates
        The number of data sets in each cell.
    method, fit_options
        How to fit a `Model`, and other arguments for `Model.fit`.
    prob, band, threshold, side
        A replicate finds an effect where that band lies wholly ``"above"``, ``"below"`` or on
        ``"either"`` side of the threshold. That is 0 for a difference or a derivative and 1 for
        a ratio; other questions need one to have a power.
    seed
        The results depend on this alone. All cells use the same random numbers.
    workers
        The number of local processes; by default one for each core. 1 runs in this process.
    executor
        Any `concurrent.futures.Executor` to use instead, such as Dask's
        ``client.get_executor()``. It is left running.
    checkpoint
        A file to which each replicate is added. The same call resumes from it, and may ask for
        more replicates.
    progressbar
        Whether to show the progress.

    Returns
    -------
    Study
        Print it, or use its ``table``, ``replicates``, ``failures`` and ``plot()``.

    Warns
    -----
    BgamWarning
        If some replicates failed. If all do, that is an error.

    Examples
    --------
    >>> result = bgam.study(
    ...     bgam.datasets.simulate_tumour,
    ...     lambda data: bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data),
    ...     lambda fit: fit.curve("Day", by="Group").difference("Group"),
    ...     truth="truth",
    ...     grid={"subjects": [4, 10], "effect": [0, 0.2]},
    ... )
    >>> result.plot()
    """
    cells = _cells(grid)
    _check_functions(model, question, truth)
    replicates, seed = read_count("replicates", replicates), read_seed(seed)
    read_flag("progressbar", progressbar)
    check_executor(executor)
    if workers is not None and executor is not None:
        raise BgamError("workers= is for local processes, and an executor has its own. Drop one.")
    cores = available_cores()
    workers = min(cores if workers is None else read_count("workers", workers), replicates)
    plan = Analysis(
        data=_maker(data, design, cells),
        model=model,
        question=question,
        truth=truth,
        cells=cells,
        method=read_method(method),
        fit_options=_fit_options(fit_options),
        rule=_rule(prob, band, threshold, side),
        digests=checkpoint is not None,
    )
    saved = None if checkpoint is None else Checkpoint(checkpoint, _settings(plan, seed))
    records = dict(saved.records) if saved else {}
    wanted = list(product(range(len(cells)), range(replicates)))

    with contained(), ExitStack() as stack:
        if executor is None and workers > 1:
            executor = stack.enter_context(LocalProcesses(workers))

        def run(title: str, jobs: Iterable[tuple[int, int, bool]]) -> Iterator[Replicate]:
            # One task does a replicate in every cell, which gives them the same seed.
            tasks: dict[int, Task] = {}
            for cell, replicate, analyse in jobs:
                tasks.setdefault(replicate, []).append((cell, analyse))
            results = run_tasks(
                Portable(plan),
                dict(sorted(tasks.items())),
                seed=seed,
                executor=executor,
                progressbar=progressbar,
                title=title,
            )
            stack.enter_context(closing(results))  # type: ignore[type-var]
            return ({"replicate": number, **record} for number, own in results for record in own)

        if saved:
            saved.verify(run("Checking the checkpoint", saved.trials()))
        for record in run("Replicates", [(*key, True) for key in wanted if key not in records]):
            records[record["cell"], record["replicate"]] = record
            # A failure may have been the machine's, so a resumed study tries it again.
            if saved and "error" not in record:
                saved.add(record)

    settings = [{name: _label(value) for name, value in cell.items()} for cell in cells]
    kept = [records[key] for key in wanted]
    if errors := [record["error"] for record in kept if "error" in record]:
        if len(errors) == len(kept):
            raise BgamError(f"All {len(kept):,} replicates failed, the first with {errors[0]}")
        warn(
            f"{len(errors):,} of {len(kept):,} replicates failed, and the measures are of the "
            f"rest. See .failures; the first is {errors[0]}"
        )
    return Study(settings, kept, plan.rule)


def _cells(grid: Any) -> tuple[dict[str, Any], ...]:
    grid = {} if grid is None else grid
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise BgamError(
            f"grid must map names to values, as in {{'subjects': [5, 10]}}; got {grid!r}."
        )
    if "seed" in grid:
        raise BgamError("The study gives each replicate its seed. Take 'seed' out of the grid.")
    axes = {}
    for name, values in grid.items():
        several = np.iterable(values) and not isinstance(values, str | Mapping | pd.DataFrame)
        axes[name] = [
            v.item() if isinstance(v, np.number) else v for v in (values if several else [values])
        ]
        if not axes[name] or isinstance(values, set | frozenset):
            raise BgamError(
                f"The grid has {values!r} for {name!r}. Give a list of one or more values."
            )
    return tuple(dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _label(value: Any) -> Any:
    """Name a setting's value for tables and for the checkpoint."""
    return value if isinstance(value, int | float | str) else getattr(value, "__name__", str(value))


def _check_functions(model: Any, question: Any, truth: Any) -> None:
    for name, value, example in (
        ("model", model, "lambda data: bgam.Model('y ~ s(x)', data)"),
        ("question", question, "lambda fit: fit.curve('x')"),
    ):
        if not callable(value):
            raise BgamError(
                f"{name} must be a function, such as {example}, not {type(value).__name__}."
            )
    if not (truth is None or callable(truth) or np.ndim(truth) <= 1):
        raise BgamError(
            "truth must be a column's name, a function of the question's rows, or their true "
            f"values, not {type(truth).__name__}."
        )


def _maker(data: Any, design: Any, cells: Sequence[Mapping[str, Any]]) -> Callable[..., Any]:
    if isinstance(data, Fit):
        if cells[0] and not callable(design):
            raise BgamError(
                "A grid with a Fit needs design= to be a function design(seed, **settings) that "
                "returns the rows for each cell."
            )
        return Pilot.of(data, design)
    if not callable(data):
        raise BgamError(
            "data must be a function that simulates a data set, such as "
            f"bgam.datasets.simulate_tumour, or a Fit; got {type(data).__name__}."
        )
    if design is not None:
        raise BgamError("design= is for simulating from a Fit; a function makes its own. Drop it.")
    return data


def _fit_options(options: Any) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise BgamError(f"fit_options must be a dict, such as {{'draws': 500}}, not {options!r}.")
    for name in options or ():
        choice("key of fit_options", name, FIT_OPTIONS)
    return dict(options or {})


def _rule(prob: float, band: str, threshold: float | None, side: str) -> Decision:
    prob = read_prob(prob)
    choice("band", band, BANDS)
    choice("side", side, SIGNS)
    threshold = None if threshold is None else read_finite("threshold", threshold)
    return Decision(prob=prob, band=band, threshold=threshold, side=side)


def _settings(plan: Analysis, seed: int) -> dict[str, Any]:
    """List what identifies a study, other than its functions."""
    return {
        "seed": seed,
        "grid": [{name: str(_label(value)) for name, value in c.items()} for c in plan.cells],
        "method": plan.method,
        "fit_options": {name: str(value) for name, value in plan.fit_options.items()},
        **asdict(plan.rule),
    }
