"""The summary of a hand-written model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from bgam.arrays import Floats
from bgam.document import Body, Document
from bgam.engines.names import SAMPLE_DIMS
from bgam.engines.part import JointDraws, Part
from bgam.errors import listing
from bgam.posterior import SampledPosterior
from bgam.results.reports import tables
from bgam.results.reports.summary import describe_chains, describe_model
from bgam.results.reports.wording import explained, priors

if TYPE_CHECKING:
    import xarray as xr

# A variable with more values than this is only named.
MOST_SHOWN = 20


def summary(draws: JointDraws, runs: Mapping[Part, SampledPosterior], prob: float) -> Document:
    """Report the user's own variables, and then each part."""
    posterior, theirs = draws.tree["posterior"], {name for p in runs for name in p.variables}
    rows, long, run = dict[str, Floats](), [], next(iter(runs.values()))
    for name, variable in posterior.data_vars.items():
        if name not in theirs and variable.size > MOST_SHOWN * run.size:
            long.append(name)
        elif name not in theirs:
            grid, values = rows_of(variable)
            rows |= dict(
                zip(labels_of(str(name), grid), tables.summarise(values.T, prob), strict=True)
            )
    table = pd.DataFrame.from_dict(rows, "index", columns=tables.COLUMNS).rename_axis("variable")
    sections: list[tuple[str, Body]] = [("Variables", table)]
    for part, own in runs.items():
        sections += part_sections(part, own, prob)
    notes = [f"Too long to show: {listing(long)}. See joint.parameter(name)."] * bool(long)
    sections += [
        ("", describe_chains(run.chains, run.size, draws.convergence, f"{100 * prob:g}%")),
        ("Notes", [*notes, *draws.notes]),
        ("Problems", [problem.message for problem in draws.problems]),
    ]
    return Document("Fully Bayesian fit of a PyMC model by NUTS", sections)


def part_sections(part: Part, posterior: SampledPosterior, prob: float) -> list[tuple[str, Body]]:
    """Report one part, under headings that start with its first predictor's name."""
    spec, name = part.spec, next(iter(part.etas), part.beta)
    hyper = tables.hyperparameters(spec, posterior, prob)
    hyper = hyper.drop(
        [f"lambda[{label}]" for label in spec.taus(posterior.hyper)], errors="ignore"
    )
    lines = describe_model(spec) + [f"Latent: {', '.join(part.latent)}"] * bool(part.latent)
    notes = [*spec.design.notes, *(note for prior in spec.term_priors for note in prior.notes)]
    coefficients = tables.coefficients(spec, posterior, tables.parametric(spec.design), prob)
    return [
        (name, [*lines, *notes]),
        (f"{name}: coefficients", coefficients),
        (f"{name}: hyperparameters", explained(spec, hyper)),
        (f"{name}: priors", priors(spec)),
    ]


def rows_of(variable: xr.DataArray) -> tuple[pd.DataFrame, Floats]:
    """Return the labels of a variable's values as columns, and those values by draws."""
    own = [dim for dim in variable.dims if dim not in SAMPLE_DIMS]
    grid = pd.DataFrame(index=pd.RangeIndex(1))
    for dim in own:
        grid = grid.merge(pd.DataFrame({dim: variable[dim].values}), how="cross")
    return grid, variable.transpose(*own, *SAMPLE_DIMS).values.astype(float).reshape(len(grid), -1)


def labels_of(name: str, grid: pd.DataFrame) -> list[str]:
    """Name each of a variable's values, as ArviZ does."""
    if grid.columns.empty:
        return [name]
    return [f"{name}[{', '.join(map(str, row))}]" for row in grid.itertuples(index=False)]
