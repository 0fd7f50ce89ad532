"""Rows that a fit has not seen, with their responses.

A subject that the fit knows keeps its fitted effects. Those of any other, or of a row that names
none, are integrated out, as is a latent process. Each row is taken on its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import columns_read
from bgam.design.readings import readings_of
from bgam.design.term_priors import prior_of
from bgam.diagnostics.residuals import TAIL, Fitted
from bgam.errors import BgamError, listing
from bgam.families.hazard import EXPOSURE
from bgam.posterior import Posterior
from bgam.results.estimates.linear_forms import Draws, Exposure, linear_form
from bgam.results.means.estimand import Estimand
from bgam.results.means.new_data import columns_of, flag_extrapolation
from bgam.results.means.processes import series_columns
from bgam.specification import LATENT_SD, Specification

# A distribution function can be nearly a step in the main predictor, so that gets a fine grid.
FINE = np.linspace(-8.0, 8.0, 321)
COARSE = 9


def joined[T](parts: Sequence[T]) -> T:
    """Join responses, raw or prepared, end to end; an array that some lack is zero there."""
    first: Any = parts[0]
    sizes = [max(np.size(v) for v in vars(p).values() if isinstance(v, np.ndarray)) for p in parts]
    changes = {}
    for field in fields(first):
        values = [getattr(part, field.name) for part in parts]
        if any(isinstance(each, np.ndarray) for each in values):
            filled = (np.zeros(n) if v is None else v for v, n in zip(values, sizes, strict=True))
            changes[field.name] = np.concatenate(list(filled))
        elif isinstance(values[0], pd.Index):
            changes[field.name] = values[0].append(values[1:])
    return replace(first, **changes)


class NewRows:
    """New data, read as the model's own were.

    Attributes
    ----------
    spec
        The model on the complete rows. Its series is still that of the data.
    levels
        For each random effect, each row's level, or -1 for a new subject.
    """

    def __init__(self, spec: Specification, newdata: Any, whole_series: bool = False) -> None:
        design = spec.design
        needed = [
            *columns_read(readings_of(design.terms)),
            *(name for each in design.predictors for name in design.offset_columns(each)),
            *design.response_columns,
            *(series_columns(spec) if whole_series else ()),
        ]
        # Case weights count copies of a row, unless they are its trials.
        essential = spec.family.precision_weights or (spec.response.trials != 1).any()
        weights = design.weights if essential else None
        subjects = columns_read(term.grouping for term in design.terms)
        frame = columns_of(newdata, filter(None, [*needed, weights]), design, optional=subjects)
        table = design.encode(frame, frame.columns)
        self.index, self.complete = frame.index, np.flatnonzero(~table.missing)
        if not len(self.complete):
            raise BgamError(f"newdata has no row with all of {listing(frame.columns)}.")
        table = table.take(self.complete)

        # A family learns from the response, so it reads these rows after the model's own.
        raws = [design.outcome.read(each, weights) for each in (design.table, table)]
        if raws[1].timed and (time := design.outcome.time) in table.numbers:
            # A time of zero has been moved, in the model's own rows too.
            table = replace(table, numbers=table.numbers | {time: raws[1].values})
        family, both = spec.family.prepare(joined(raws))
        if family != spec.family:
            raise BgamError(
                f"newdata has a category of {both.label} that the model has not seen. It knows "
                f"{listing(spec.response.levels or ())}."
            )
        response = both.take(slice(len(design.data), None))
        if not family.precision_weights:
            response = replace(response, weights=np.ones(len(table)))
        flag_extrapolation(Estimand.of(spec, "link", "typical", None, ()), table)
        own = replace(design, data=frame.take(self.complete))
        vars(own)["table"] = table
        self.spec = replace(spec, design=own, response=response)
        # These ask the family for its parameters, which takes the response that it was fitted to.
        vars(self.spec).update(family_keys=spec.family_keys, family_fixed=spec.family_fixed)
        self.levels = {
            number: term.grouping.codes(table)
            if set(term.grouping.columns) <= set(frame.columns)
            else np.full(len(table), -1)
            for number, term in enumerate(design.terms)
            if term.grouping is not None
        }
        self.integrates = spec.latent or any((codes < 0).any() for codes in self.levels.values())

    def predictors(self, draws: Draws, rows: Ints) -> tuple[dict[str, Floats], dict[str, Floats]]:
        """Return the predictors, draws by rows, and the SDs of those that new subjects reach."""
        design, etas, sds = self.spec.design, {}, {}
        table = design.table.take(rows)
        for name in design.predictors:
            own = [j for j, term in enumerate(design.terms) if term.predictor == name]
            values = {j: design.training[j][rows] for j in own}
            levels = {j: self.levels[j][rows] for j in own if j in self.levels}
            form = linear_form(design, values, levels, design.offset(table, name))
            etas[name] = form.apply(draws).T
            variance = np.zeros(etas[name].shape)
            if self.spec.latent and name == "mu":
                variance += np.square(draws.hyper[LATENT_SD])[:, None]
            for j, codes in levels.items():
                if (codes < 0).any():
                    loadings = values[j] @ prior_of(design.terms[j]).root(draws.hyper)
                    variance += np.square(loadings).sum(axis=-1) * (codes < 0)
            if variance.any():
                sds[name] = np.sqrt(variance)
        if design.clock is not None:
            unseen = [j for j, codes in self.levels.items() if (codes < 0).any()]
            etas[EXPOSURE] = Exposure.of(design, table, unseen).apply(draws).T
        return etas, sds

    def labelled(self, values: Floats, name: str) -> pd.Series:
        """Put a value for each complete row on the index of the new data."""
        every = np.full(len(self.index), np.nan)
        every[self.complete] = values
        return pd.Series(every, self.index, name=name)


@dataclass(frozen=True, eq=False)
class _AtNewRows(Fitted):
    """The fitted model at new rows, whose predictors are `given`."""

    given: dict[str, Floats] | None = None

    @cached_property
    def etas(self) -> dict[str, Floats]:
        """Each linear predictor."""
        assert self.given is not None
        return self.given


def new_residuals(
    spec: Specification, posterior: Posterior, newdata: Any, kind: str | None, seed: int | None
) -> pd.Series:
    """Return the residuals of new rows; by default quantile residuals, which are z-scores."""
    kind = Fitted(spec, posterior).kind_of("quantile" if kind is None else kind)
    whitened = kind == "whitened" and spec.series is not None and not spec.latent
    new = NewRows(spec, newdata, whitened)
    own = replace(new.spec, series=spec.series_at(new.spec.design.data)) if whitened else new.spec
    vars(own).update(vars(new.spec) | {"series": own.series})
    point = Draws(posterior, None)
    vars(point)["hyper"] = {key: np.array([value]) for key, value in posterior.typical().items()}
    etas, sds = (
        {name: values[0] for name, values in each.items()}
        for each in new.predictors(point, np.arange(len(new.complete)))
    )
    fitted = _AtNewRows(own, posterior, seed, etas)
    if not new.integrates:
        return new.labelled(fitted.residuals(kind).to_numpy(), kind)
    if kind not in ("quantile", "response"):
        raise BgamError(
            f"A {kind} residual needs each row's own effects, and newdata has subjects or a latent "
            "process that the fit has not seen. Use 'quantile' or 'response', which average over "
            "those."
        )
    family, response = own.family, own.response
    normal = family.normal_response(response)
    if kind == "quantile" and normal is not None and set(sds) <= {"mu"}:
        variance = fitted.extras["sigma"] ** 2 / response.weights + sds.get("mu", 0.0) ** 2
        return new.labelled((normal - etas["mu"]) / np.sqrt(variance), kind)
    total: Any = 0.0
    with np.errstate(all="ignore"):
        for share, at in _nodes(etas, sds):
            function = family.cdf if kind == "quantile" else family.counterpart
            values = function(response.rows, at["mu"], own.family_values(fitted.hyper, at))
            total = total + share * np.asarray(values)
    if kind == "response":
        return new.labelled(family.measured(response) - total, kind)
    uniform = total[0] + (total[1] - total[0]) * fitted.rng(0).random(len(response.y))
    return new.labelled(special.ndtri(np.clip(uniform, TAIL, 1 - TAIL)), kind)


def _nodes(
    etas: dict[str, Floats], sds: dict[str, Floats]
) -> Iterator[tuple[float, dict[str, Floats]]]:
    """Yield the points of a rule for independent normal predictors, with their weights."""
    rules = []
    for name in sds:
        z, weights = special.roots_hermitenorm(COARSE)
        if name == "mu":
            z, weights = FINE, np.exp(-(FINE**2) / 2)
        rules.append([(name, *node) for node in zip(z, weights / weights.sum(), strict=True)])
    for point in product(*rules):
        moved = {name: etas[name] + z * sds[name] for name, z, _ in point}
        yield float(np.prod([weight for *_, weight in point])), etas | moved
