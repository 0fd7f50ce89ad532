"""The questions that a fit answers. `Fit` documents their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import names_in
from bgam.arrays import Floats, Ints
from bgam.design.covariate import Factor, Numeric
from bgam.design.smooth_term import SmoothTerm
from bgam.design.table import Table
from bgam.errors import BgamError, listing
from bgam.inference.posterior import Posterior
from bgam.results.estimand import Estimand
from bgam.results.estimate import Estimate, Meaning
from bgam.results.forecast import Forecast
from bgam.results.grid import make_grid
from bgam.results.layout import Layout, distinct
from bgam.results.mean import Mean
from bgam.results.predictor import Draws, linear_form, subject_codes
from bgam.results.quantity import Combination, Gather, Interleave, Quantity
from bgam.results.rows import check_subjects, columns_of, flag_extrapolation, telling_rows
from bgam.results.serial import Errors, Latent, Process, series_columns
from bgam.results.simulation import Simulation
from bgam.specification import Specification

MOST_ENTRIES = 250_000_000  # In a design matrix: 2 GB.


def predict(
    spec: Specification,
    posterior: Posterior,
    newdata: Any = None,
    *,
    scale: str = "response",
    random: str = "fitted",
    exclude: str | Sequence[str] = (),
    parameter: str = "mu",
    history: Any = None,
    seed: int | None = None,
) -> Estimate:
    """Estimate the mean at each row."""
    estimand = Estimand.of(spec, scale, random, parameter, exclude)
    return _at_rows(estimand, posterior, newdata, history, seed, _meaning(estimand))


def curve(
    spec: Specification,
    posterior: Posterior,
    x: str | Sequence[str],
    *,
    by: str | Sequence[str] = (),
    at: Mapping[str, Any] | None = None,
    n: int = 100,
    scale: str = "response",
    random: str = "population",
    exclude: str | Sequence[str] = (),
    parameter: str = "mu",
    seed: int | None = None,
) -> Estimate:
    """Estimate the mean on a grid over one or two covariates."""
    estimand = Estimand.of(spec, scale, random, parameter, exclude)
    if len(x := names_in(x, "x")) not in (1, 2):
        raise BgamError(
            f"A curve runs over one or two covariates; got {listing(x) or 'none'}. Put the "
            "others in by= or at=."
        )
    return _on_grid(estimand, posterior, x, names_in(by, "by"), at, n, seed, _meaning(estimand))


def term(
    spec: Specification,
    posterior: Posterior,
    label: str,
    newdata: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    n: int = 100,
) -> Estimate:
    """Estimate one partial effect on the link scale, on a grid or else at the rows of `newdata`."""
    design = spec.design
    chosen = design.select(label)
    terms = [design.terms[number] for number in chosen]
    first = terms[0]
    estimand = Estimand(spec, "link", "fitted", first.predictor, tuple(chosen), partial=True)
    name = first.label if len(terms) == 1 else first.parent
    meaning = Meaning(label=name, notes=("A partial effect, on the link scale.",), neutral=0.0)
    if newdata is not None:
        if at is not None:
            raise BgamError("at= lays out a grid, and newdata gives the rows. Pass only one.")
        return _at_rows(estimand, posterior, newdata, None, None, meaning)

    defaults: dict[str, Any] = {}
    by: list[str] = []
    if isinstance(first, SmoothTerm) and first.by is not None:
        own = {column for covariate in first.covariates for column in covariate.columns}
        by = [column for column in first.by.columns if column not in own]
        if isinstance(first.by, Factor) and by == [first.by.label]:
            levels = [t.level for t in terms if isinstance(t, SmoothTerm) and t.level is not None]
            defaults[by[0]] = [first.by.levels[level] for level in levels]
        elif isinstance(first.by, Numeric) and by == [first.by.label]:
            defaults[by.pop()] = 1.0  # So the curve is the varying coefficient itself.
    at = {**defaults, **at} if isinstance(at, Mapping) else at or defaults
    held = [c for c in at if not np.ndim(at[c])] if isinstance(at, Mapping) else []
    by = [column for column in by if column not in held]
    free = [c for c in (*estimand.covariates, *estimand.subject_columns) if c not in (*by, *held)]
    factors = [column for column in dict.fromkeys(free) if estimand.is_factor(column)]
    x = [column for column in free if column not in factors][:2] or factors[:1]
    by += [column for column in factors if column not in x]
    return _on_grid(estimand, posterior, x, by, at, n, None, meaning)


def simulate(
    spec: Specification,
    posterior: Posterior,
    newdata: Any = None,
    *,
    random: str = "fitted",
    history: Any = None,
    draws: int | None = None,
    seed: int | None = None,
) -> Estimate:
    """Draw new observations, one for each row and for each draw or some evenly spaced `draws`."""
    # An observation from the population is one from a subject drawn at random.
    random = "new" if isinstance(random, str) and random == "population" else random
    estimand = replace(Estimand.of(spec, "response", random, "mu", ()), observed=True)
    design, family, response = spec.design, spec.family, spec.response
    counted = bool((response.trials != 1).any())
    weighted = family.precision_weights and design.weights is not None
    extra = list(series_columns(spec) if not spec.latent else ())
    if counted and design.outcome.trials is not None:
        extra += design.outcome.trials.columns
    elif counted or weighted:
        extra.append(str(design.weights))
    frame = _frame(estimand, newdata, history, extra)
    table = estimand.encode(frame)
    complete = np.flatnonzero(~table.missing)
    index = np.where(table.missing, -1, np.cumsum(~table.missing) - 1)
    rows, table = frame.take(complete), table.take(complete)
    mean, notes = _mean(estimand, posterior, rows, table, history, checked_seed(seed))

    weights = _positive(table, str(design.weights)) if weighted else np.ones(len(table))
    errors: Process | None = None
    if isinstance(mean.process, Forecast) and mean.process.series is not None:
        errors = replace(mean.process, innovations=True)
    elif spec.series is not None and not spec.latent and len(table):
        errors = Errors(series=spec.series_at(rows), seed=checked_seed(seed))
    trials = _trials(spec, table) if counted else np.ones(len(table))
    quantity = Simulation(mean=mean, weights=weights, trials=trials, errors=errors)
    meaning = replace(_meaning(estimand), label=f"simulated {response.label}")
    meaning = replace(meaning, notes=(*meaning.notes, *notes))
    chosen = Draws(posterior) if draws is None else Draws(posterior, _thinned(posterior, draws))
    layout = _given(estimand, frame)
    return Estimate(spec, chosen, Gather(quantity, index), layout, meaning)


def design_matrix(spec: Specification, newdata: Any = None) -> pd.DataFrame:
    """Return the matrix that takes the coefficients to the linear predictors, less offsets."""
    design = spec.design
    frame = columns_of(newdata, (name for t in design.terms for name in t.columns), design)
    if len(frame) * design.size > MOST_ENTRIES:
        raise BgamError(
            f"A matrix of {len(frame):,} rows and {design.size:,} columns would take "
            f"{8e-9 * len(frame) * design.size:.0f} GB. Ask for fewer rows at a time."
        )
    table = design.encode(frame, frame.columns)
    matrix = np.full((len(table), design.size), np.nan)
    if len(complete := np.flatnonzero(~table.missing)):
        table, terms = table.take(complete), range(len(design.terms))
        check_subjects(design, terms, frame.take(complete), table)
        values = {number: design.terms[number].values(table) for number in terms}
        subjects = subject_codes(design, terms, table)
        form = linear_form(design, values, subjects, np.zeros(len(table)))
        matrix[complete] = 0.0 if form.effects is None else form.effects.toarray()
        matrix[np.ix_(complete, form.index)] = form.matrix
    return pd.DataFrame(matrix, index=frame.index, columns=design.coefficient_names, copy=False)


def _meaning(estimand: Estimand) -> Meaning:
    plain = (
        estimand.spec.family.link.name == "identity" and estimand.spec.family.name != "lognormal"
    )
    return Meaning(
        label=estimand.label,
        qualifiers=estimand.qualifiers,
        notes=estimand.notes,
        observable=estimand.parameter == "mu" and (estimand.scale == "response" or plain),
    )


def checked_seed(seed: Any) -> int:
    """Read the seed of a query. None is a fixed seed too, so that asking twice agrees."""
    if seed is not None and (isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0):
        raise BgamError(f"seed must be a whole number, 0 or more; got {seed!r}.")
    return 0 if seed is None else int(seed) + 1


def _thinned(posterior: Posterior, count: Any) -> Ints:
    if not isinstance(count, Integral) or not 2 <= int(count) <= posterior.size:
        raise BgamError(f"draws must be a whole number from 2 to {posterior.size}; got {count!r}.")
    return np.linspace(0, posterior.size - 1, int(count)).astype(np.int64)


def _positive(table: Table, name: str) -> Floats:
    values = table.numbers[name]
    if (bad := values <= 0).any():
        raise BgamError(
            f"{name!r} must be positive; it is not in rows {listing(table.index[bad])}."
        )
    return values


def _trials(spec: Specification, table: Table) -> Floats:
    outcome = spec.design.outcome
    if outcome.trials is None:
        trials = _positive(table, str(spec.design.weights))
    else:
        trials = outcome.trials.values(table)
    if (bad := (trials < 0.5) | (np.abs(trials - trials.round()) > 0.02)).any():
        raise BgamError(
            f"The trials must be whole numbers, 1 or more; they are {listing(trials[bad], 5)} in "
            f"rows {listing(table.index[bad], 5)}."
        )
    return trials.round()


def _frame(estimand: Estimand, newdata: Any, history: Any, extra: Sequence[str]) -> pd.DataFrame:
    """Take the columns that a query needs from the new rows."""
    spec = estimand.spec
    needed = [*estimand.covariates, *estimand.offset_columns, *extra]
    if history is not None:
        if newdata is None:
            raise BgamError("history= needs newdata: the later rows to forecast.")
        needed += [*series_columns(spec), *filter(None, [spec.design.weights])]
    subjects = [name for name in estimand.subject_columns if name not in needed]
    if estimand.random == "fitted":
        return columns_of(newdata, needed + subjects, spec.design, subjects=subjects)
    return columns_of(
        newdata, needed, spec.design, optional=subjects if estimand.individual else ()
    )


def _given(estimand: Estimand, frame: pd.DataFrame) -> Layout:
    numeric = tuple(name for name in frame.columns if not estimand.is_factor(name))
    return Layout(grid=frame, columns=estimand.spec.design.columns, numeric=numeric, given=True)


def _mean(
    estimand: Estimand,
    posterior: Posterior,
    frame: pd.DataFrame,
    table: Table,
    history: Any,
    seed: int,
) -> tuple[Mean, list[str]]:
    """Check complete rows and set up their mean; also return what should be said about them."""
    spec = estimand.spec
    mean = Mean(
        estimand=estimand,
        posterior=posterior,
        table=table,
        offset_columns=estimand.offset_columns,
        seed=seed,
    )
    if not len(table):
        return mean, []
    notes = []
    process: Process | None = None
    if history is not None:
        process = Forecast.of(estimand, posterior, frame, history, seed)
        notes.append(f"Forecast from {len(process.y):,} earlier rows.")
    elif estimand.random == "fitted":
        terms = [i for name in estimand.predictors for i in estimand.terms_of(name, random=True)]
        check_subjects(spec.design, terms, frame, table)
    if estimand.individual and any(map(estimand.has_latent, estimand.predictors)):
        process = Latent.at(spec, frame, new=estimand.random == "new", seed=seed)
    return replace(mean, process=process), [*notes, *flag_extrapolation(estimand, table)]


def _categories(estimand: Estimand, mean: Mean) -> list[Quantity]:
    return [replace(mean, category=number) for number in range(len(estimand.expressions))]


def _assemble(mean: Mean, parts: Sequence[Quantity], layout: Layout, meaning: Meaning) -> Estimate:
    """Make the estimate, with a row for each category if there are several."""
    spec, quantity = mean.estimand.spec, parts[0]
    if len(parts) > 1:
        count = len(layout.grid)
        grid = layout.grid.take(np.repeat(np.arange(count), len(parts)))
        layout = replace(layout, grid=grid if layout.given else grid.reset_index(drop=True))
        labels = np.tile(np.array(spec.response.levels, dtype=object), count)
        layout, quantity = layout.with_column("category", labels, True), Interleave(parts)
    return Estimate(spec, Draws(mean.posterior), quantity, layout, meaning)


def _at_rows(
    estimand: Estimand,
    posterior: Posterior,
    newdata: Any,
    history: Any,
    seed: int | None,
    meaning: Meaning,
) -> Estimate:
    frame = _frame(estimand, newdata, history, ())
    table = estimand.encode(frame)
    complete = np.flatnonzero(~table.missing)
    index = np.full(len(table), -1)
    if history is None:
        columns = [*table.numbers.values(), *(labels.codes for labels in table.labels.values())]
        index[complete], first = distinct((each[complete] for each in columns), len(complete))
        complete = complete[first]
    else:
        index[complete] = np.arange(len(complete))
    rows, table = frame.take(complete), table.take(complete)
    mean, notes = _mean(estimand, posterior, rows, table, history, checked_seed(seed))
    if newdata is not None and len(table):
        mean.check(telling_rows(table))
    parts = [Gather(part, index) for part in _categories(estimand, mean)]
    meaning = replace(meaning, notes=(*meaning.notes, *notes))
    return _assemble(mean, parts, _given(estimand, frame), meaning)


def _on_grid(
    estimand: Estimand,
    posterior: Posterior,
    x: Sequence[str],
    by: Sequence[str],
    at: Mapping[str, Any] | None,
    n: int,
    seed: int | None,
    meaning: Meaning,
) -> Estimate:
    grid = make_grid(estimand, x, by, at, n)
    table = estimand.encode(grid.cells)
    mean, notes = _mean(estimand, posterior, grid.cells, table, None, checked_seed(seed))
    mean = replace(mean, offset_columns=grid.offset_columns)
    parts = _categories(estimand, mean)
    if len(table) > len(grid.layout.grid):
        sources = np.arange(len(table))
        parts = [Combination.of(part, grid.targets, sources, grid.shares) for part in parts]
    meaning = replace(meaning, notes=(*meaning.notes, *grid.notes, *notes))
    if estimand.offset_columns and not grid.offset_columns:
        meaning = replace(
            meaning, qualifiers=(*meaning.qualifiers, "offset 0"), without_offset=True
        )
    return _assemble(mean, parts, grid.layout, meaning)
