"""The questions that a fit answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bgam.arguments import names_in
from bgam.errors import BgamError, listing
from bgam.posterior import Posterior
from bgam.results import parameters
from bgam.results.assembly import (
    at_rows,
    checked_seed,
    complete_rows,
    frame_for,
    given_layout,
    mean_at,
    on_grid,
    positive,
    thinned,
)
from bgam.results.curves.matrices import unsummed
from bgam.results.curves.request import Request, term_request
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.linear_forms import ALL, Draws, linear_form, subject_codes
from bgam.results.estimates.quantity import Gather
from bgam.results.estimates.resolution import POINTS
from bgam.results.means.estimand import Estimand
from bgam.results.means.forecast import Forecast
from bgam.results.means.new_data import (
    check_subjects,
    columns_of,
    flag_extrapolation,
)
from bgam.results.means.processes import Errors, Process, series_columns
from bgam.results.means.simulation import Simulation, trials_of, whole_trials
from bgam.results.means.wording import meaning_of
from bgam.specification import Specification

MOST_ENTRIES = 250_000_000  # In a design matrix: 2 GB.


class Questions:
    """A specification and its posterior, with the members of `Fit` that evaluate its functions."""

    def __init__(self, specification: Specification, posterior: Posterior) -> None:
        self.specification = specification
        self.posterior = posterior

    def predict(
        self,
        newdata: Any = None,
        *,
        scale: str = "response",
        q: float | Sequence[float] | None = None,
        random: str = "fitted",
        exclude: str | Sequence[str] = (),
        parameter: str | None = None,
        history: Any = None,
        seed: int | None = None,
    ) -> Estimate:
        """Estimate the mean of the response at some rows.

        Parameters
        ----------
        newdata
            A data frame with the columns that the query uses; by default the model's own rows.
        scale
            ``"response"``, ``"link"``, ``"probability"`` for each category, or
            ``"quantile"`` for centiles of the response. A time to an event also has ``"survival"``
            and ``"cumulative_hazard"``; under ``family="hazard"`` the response is the hazard.
        q
            The centiles' probabilities, by default 0.03, 0.5 and 0.97. It becomes a grid column.
        random
            Whose mean: ``"fitted"`` (the subject named in the row), ``"typical"`` (random effects
            of zero), ``"population"`` (averaged over subjects) or ``"new"`` (drawn afresh).
        exclude
            Labels of terms to leave out.
        parameter
            By default the response's mean. Else ``"mu"``, the inverse link of the main predictor,
            or another parameter that has a formula, such as ``"sigma"``.
        history
            Earlier rows, with their responses, of the subjects to forecast.
        seed
            For whatever is drawn afresh.

        Returns
        -------
        Estimate
            One row for each input row, with its index.
        """
        estimand = Estimand.of(self.specification, scale, random, parameter, exclude, q).naming()
        return at_rows(estimand, self.posterior, newdata, history, seed)

    def curve(
        self,
        x: str | Sequence[str],
        *,
        by: str | Sequence[str] = (),
        at: Mapping[str, Any] | None = None,
        n: int = POINTS,
        others: str = "median",
        scale: str = "response",
        q: float | Sequence[float] | None = None,
        random: str = "population",
        exclude: str | Sequence[str] = (),
        parameter: str | None = None,
        seed: int | None = None,
    ) -> Estimate:
        """Estimate the mean along one covariate, or over two.

        Other numeric covariates sit at their median, other factors are averaged by their observed
        shares, and offsets are zero unless `at` gives them. Columns that determine each other
        move together, and subjects that are named keep their fitted effects.

        Parameters
        ----------
        x
            One column or expression of the formula, or two for a surface.
        by
            Columns that get one curve for each of their values.
        at
            Values for any columns, those of `x` and `by` too.
        n
            The number of grid points along each of `x`. Features and regions do not depend on it.
        others
            ``"average"`` standardises: each row of the curve is then the mean over the data's rows
            with `x`, `by` and `at` set, on the scale asked for. They keep their own offsets.
            Under ``Surv(start, stop, event)`` it takes each subject's first row, and ``"rows"``
            takes them all.
        scale, q, random, exclude, parameter, seed
            As in `predict`.

        Returns
        -------
        Estimate
            Take its ``difference``, ``derivative``, ``regions`` or ``plot``.
        """
        estimand = Estimand.of(self.specification, scale, random, parameter, exclude, q)
        if len(x := names_in(x, "x")) not in (1, 2):
            raise BgamError(
                f"A curve runs over one or two covariates; got {listing(x) or 'none'}. Put the "
                "others in by= or at=."
            )
        request = Request.of(x, names_in(by, "by"), at, n, others)
        return on_grid(estimand, self.posterior, request, seed)

    def term(
        self,
        label: str,
        newdata: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        n: int = POINTS,
    ) -> Estimate:
        """Estimate one term's partial effect, on the link scale.

        For a smooth of matrices it is the function that is added up, such as a curve over lag,
        unless `newdata` holds matrices too.

        Parameters
        ----------
        label
            As in `edf`. Leaving off ``[level]`` selects every level.
        newdata
            Rows at which to evaluate it; by default a grid over its covariates.
        at, n
            As in `curve`.
        """
        spec, posterior = self.specification, self.posterior
        chosen = tuple(spec.design.with_partners(spec.design.select(label)))
        predictor = spec.design.terms[chosen[0]].predictor
        estimand = Estimand(spec, "link", "fitted", predictor, chosen, partial=True)
        estimand, summed = unsummed(estimand, newdata)
        if newdata is None:
            return on_grid(estimand, posterior, term_request(estimand, at, n, summed), None)
        if at is not None:
            raise BgamError("at= lays out a grid, and newdata gives the rows. Pass only one.")
        return at_rows(estimand, posterior, newdata, None, None)

    def parameter(self, name: str) -> Estimate:
        """Take the row `name` of `coefficients` or `hyperparameters` as an estimate of one row."""
        return parameters.parameter(self.specification, self.posterior, name)

    def simulate(
        self,
        newdata: Any = None,
        *,
        random: str = "fitted",
        history: Any = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> Estimate:
        """Draw new observations, with their serial correlation.

        Parameters
        ----------
        newdata, random, history, seed
            As in `predict`.
        draws
            How many of the posterior's draws to use; by default all.
        """
        spec, posterior = self.specification, self.posterior
        # An observation from the population is one from a subject drawn at random.
        random = "new" if isinstance(random, str) and random == "population" else random
        estimand = Estimand.of(spec, "response", random, None, ())
        estimand = replace(estimand, scale="response", observed=True).naming()
        design, family, response = spec.design, spec.family, spec.response
        weighted = family.precision_weights and design.weights is not None
        extra = [
            *(series_columns(spec) if not spec.latent else ()),
            *[str(design.weights)] * weighted,
        ]
        counts = trials_of(spec)
        # Where every fitted row was one trial, so is a new row that does not say otherwise.
        optional = counts.columns if counts else ()
        extra += optional * bool((response.trials != 1).any())
        optional += design.outcome.entry.columns if design.outcome.entry else ()
        frame = frame_for(estimand, newdata, history, extra, optional)
        rows, table, index = complete_rows(estimand, frame, merge=False)
        mean, notes = mean_at(estimand, posterior, rows, table, history, checked_seed(seed))
        notes += flag_extrapolation(estimand, table) if newdata is not None else ()

        weights = positive(table, str(design.weights)) if weighted else np.ones(len(table))
        errors: Process | None = None
        if isinstance(mean.process, Forecast) and mean.process.series is not None:
            errors = replace(mean.process, innovations=True)
        elif spec.series is not None and not spec.latent and len(table):
            errors = Errors(series=spec.series_at(rows), seed=checked_seed(seed))
        counted = counts is not None and set(counts.columns) <= set(frame.columns)
        trials = whole_trials(counts, table) if counts and counted else np.ones(len(table))
        quantity = Simulation(mean=mean, weights=weights, trials=trials, errors=errors)
        meaning = replace(meaning_of(estimand, notes), label=f"simulated {response.label}")
        chosen = Draws(posterior, ALL if draws is None else thinned(posterior.size, draws))
        layout = given_layout(estimand, frame, newdata)
        return Estimate(spec, chosen, Gather(quantity, index), layout, meaning)

    def design_matrix(self, newdata: Any = None) -> pd.DataFrame:
        """Return the matrix that maps `coefficients` to the linear predictor, less any offset."""
        design = self.specification.design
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
