"""Forecasts of a normal response from a subject's earlier rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bgam.arrays import Floats, Ints
from bgam.correlation import Series
from bgam.design.term_priors import prior_of
from bgam.errors import BgamError, warn
from bgam.posterior import Posterior
from bgam.results.estimates.layout import distinct
from bgam.results.estimates.linear_forms import Draws
from bgam.results.means.estimand import Estimand, subjects_of
from bgam.results.means.mean import Mean
from bgam.results.means.new_data import columns_of
from bgam.results.means.processes import (
    Process,
    continued,
    normals,
    refuse_unseen,
    runs,
    series_columns,
)

MOST_EFFECTS = 300  # Unseen effects that shared rows tie together, which are solved for at once.


@dataclass(frozen=True, eq=False, kw_only=True)
class Forecast(Process):
    """What the history adds to the predictor of later rows, draw by draw.

    That is the effects of unseen subjects, drawn given their history, plus the serial error
    that the history's residuals imply. Arrays hold the history's rows, then the later ones.

    Attributes
    ----------
    past
        The mean of the history's rows, without the unseen effects.
    sigma
        Of all the rows, if it has a formula.
    effects
        For each random term with unseen subjects, its columns placed in the subject's slot:
        rows by slots by width. Clusters of rows that share no subject reuse the same slots.
    innovations
        Whether to give, in place of all that, the part of the serial error that the history
        leaves open, in units of each row's SD. A simulation adds it.
    """

    past: Mean
    sigma: Mean | None
    y: Floats
    weights: Floats
    cluster: Ints
    effects: dict[int, Floats]
    past_series: Series | None
    series: Series | None
    innovations: bool = False

    @classmethod
    def of(
        cls, estimand: Estimand, posterior: Posterior, later: pd.DataFrame, history: Any, seed: int
    ) -> Forecast:
        """Prepare to forecast the complete rows `later`."""
        spec, design = estimand.spec, estimand.spec.design
        _check(estimand)
        whole = replace(estimand, terms=tuple(range(len(design.terms))), scale="link")
        past = columns_of(history, [*later.columns, *design.response_columns], design, "history")
        past = past[~estimand.encode(past).missing]
        raw = design.response_of(past)
        spec.family.check_support(raw)
        y = spec.family.normal_part(raw.values)
        frame = pd.concat([past[list(later.columns)], later], ignore_index=True)
        table, count = estimand.encode(frame), len(past)
        weights = np.ones(len(frame)) if design.weights is None else table.numbers[design.weights]
        if (weights <= 0).any():
            raise BgamError(f"The weights in {design.weights!r} must be positive.")

        unseen, links = {}, []
        for number in whole.terms_of("mu", random=True):
            term = design.terms[number]
            assert term.grouping is not None
            labels = np.where(term.grouping.codes(table) < 0, term.grouping.distinct(table), -1)
            lost = (labels[count:] >= 0) & ~np.isin(labels[count:], labels[:count])
            refuse_unseen(design, later[list(subjects_of(term))], lost)
            if (labels >= 0).any():
                remedy = "Refit with the earlier rows in the data"
                prior_of(term).require_gaussian("history= for a new subject", remedy)
                unseen[number] = labels
                links.append(labels)
        series = past_series = None
        if spec.structure is not None and count:
            series, past_series = spec.series_at(frame), spec.series_at(frame.iloc[:count])
            links.append(series.codes)
        if not any(np.isin(each[count:], each[:count][each[:count] >= 0]).any() for each in links):
            warn(
                "history changes nothing here: none of its complete rows shares a correlated "
                "series or an unseen subject with the new rows. A subject in the data keeps its "
                "fitted effects."
            )
        cluster = _clusters(links, len(frame))
        effects = {
            number: _in_slots(design.terms[number].values(table), labels, cluster)
            for number, labels in unseen.items()
        }
        if (width := sum(each[0].size for each in effects.values())) > MOST_EFFECTS:
            raise BgamError(
                f"Crossed or nested factors tie {width} unseen effects together, above the limit "
                f"of {MOST_EFFECTS}. Forecast fewer subjects at a time, or refit with the history."
            )
        mean = Mean(estimand=whole, posterior=posterior, table=table.take(slice(count)))
        read = [c for n in unseen for c in design.terms[n].columns]
        sigma = None
        if spec.modelled:
            own = Estimand.of(spec, "response", "fitted", "sigma", ())
            for term in own.used:
                if term.grouping is not None and (term.grouping.codes(table) < 0).any():
                    raise BgamError(
                        f"history= cannot learn a new subject's {term.label}. Refit with the "
                        "earlier rows in the data."
                    )
            sigma = Mean(estimand=own, posterior=posterior, table=table)
            read += [*own.covariates, *own.offset_columns]
        return cls(
            past=mean,
            sigma=sigma,
            y=y,
            weights=weights,
            cluster=cluster,
            effects=effects,
            past_series=past_series,
            series=series,
            columns=(*series_columns(spec), *read),
            seed=seed,
        )

    def _draw(self, draws: Draws, rng: np.random.Generator) -> Floats:
        spec, count, total = self.past.estimand.spec, len(self.y), len(self.weights)
        known = np.arange(total) < count
        if self.innovations:
            assert self.series is not None
            start = np.broadcast_to(0.0, (total, draws.size))
            return continued(self.series, draws, start, known, rng.spawn(1)[0])
        residuals = self.y[:, None] - self.past.collect(np.arange(count), draws)
        roots = {number: self.past.effect_root(number, draws) for number in self.effects}
        width = sum(each[0].size for each in self.effects.values())
        added = np.zeros((total - count, draws.size))
        sigma = self.sigma.collect(np.arange(total), draws) if self.sigma else draws.hyper["sigma"]
        for values, run in runs(spec.series, draws, total * (1 + width) ** 2):
            sd = sigma[..., run] / np.sqrt(self.weights[:, None])
            errors = np.zeros(sd.shape)
            errors[known] = residuals[:, run] / sd[known]
            if self.effects:
                # In these columns the effects are standard normal a priori.
                blocks = [
                    np.einsum("nkw,swv->nskv", columns, roots[number][run]).reshape(*sd.shape, -1)
                    for number, columns in self.effects.items()
                ]
                scaled = np.concatenate(blocks, axis=2) / sd[..., None]
                effects = self._effects(scaled[known], errors[known], values, draws, rng)
                own = np.vecdot(scaled, effects[self.cluster])
                errors -= own
                added[:, run] = (own * sd)[~known]
            if self.series is not None:
                expected = self.series.condition_on(values, errors, known, np.zeros(sd.shape))
                added[:, run] += (expected * sd)[~known]
        return added

    def _effects(
        self,
        columns: Floats,
        errors: Floats,
        values: dict[str, float],
        draws: Draws,
        rng: np.random.Generator,
    ) -> Floats:
        """Draw each cluster's standardised effects given its history: clusters by draws by q."""
        count, size, width = columns.shape
        both = np.concatenate([columns, errors[..., None]], axis=2)
        if self.past_series is not None:
            both = self.past_series.whiten(values, both.reshape(count, -1))[0].reshape(both.shape)
        sums = np.zeros((self.cluster.max() + 1, size, width, width + 1))
        np.add.at(sums, self.cluster[:count], both[..., :-1, None] * both[..., None, :])
        precision = sums[..., :-1] + np.eye(width)
        noise = np.linalg.cholesky(precision) @ normals(rng, draws, *precision.shape[:-1], 1)
        return np.linalg.solve(precision, sums[..., -1:] + noise)[..., 0]


def _check(estimand: Estimand) -> None:
    spec = estimand.spec
    if spec.family.normal_response(spec.response) is None:
        raise BgamError(
            "history= needs an uncensored gaussian or lognormal response with the identity link; "
            f"this model is {spec.family.describe(spec.response)}. Refit "
            "with the earlier rows in the data, and predict with random='fitted'."
        )
    if estimand.random != "fitted" or len(estimand.terms) < len(spec.design.terms):
        raise BgamError(
            "history= forecasts the subject named in each row from the whole model. Leave out "
            "random= and exclude=."
        )
    if spec.family.transformed and estimand.scale != "link" and not estimand.observed:
        raise BgamError(
            f"For a {spec.family.name} response, history= forecasts the logarithm. Pass "
            "scale='link', or use simulate(newdata, history=...) for the response itself."
        )


def _clusters(links: list[Ints], count: int) -> Ints:
    """Group the rows that are tied together by sharing any label; -1 is no label."""
    from scipy.sparse.csgraph import connected_components

    rows, partners = [np.arange(count)], [np.arange(count)]
    for labels in links:
        codes, first = distinct([labels], count)
        rows.append(np.flatnonzero(labels >= 0))
        partners.append(first[codes[rows[-1]]])
    edges = np.concatenate(rows), np.concatenate(partners)
    graph = sparse.coo_array((np.ones(len(edges[0])), edges), (count, count))
    return connected_components(graph, directed=False)[1]


def _in_slots(values: Floats, labels: Ints, cluster: Ints) -> Floats:
    """Give each unseen label of a cluster its own copy of a term's columns."""
    rows = np.flatnonzero(labels >= 0)
    slots = pd.Series(labels[rows]).groupby(cluster[rows]).rank(method="dense").to_numpy(int) - 1
    placed = np.zeros((len(labels), slots.max() + 1, values.shape[1]))
    placed[rows, slots] = values[rows]
    return placed
