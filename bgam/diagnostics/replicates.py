"""Replicates of the data, with an independent draw for each copy of a row."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, override

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.errors import BgamError
from bgam.families.base import Extras
from bgam.families.response import Rows
from bgam.posterior import NormalPosterior, Posterior
from bgam.results.assembly import checked_seed, thinned
from bgam.results.estimates.linear_forms import Draws
from bgam.results.questions import Questions
from bgam.specification import Specification

# By default the replicates hold at most this many numbers, unless that leaves under 20 of them.
MOST_NUMBERS = 2_000_000
# The most copies of weighted rows that are drawn one by one.
MOST_COPIES = 2_000_000
# A prior's spread dwarfs the noise in this many.
PRIOR_COPIES = 10_000
# Event times from a hazard cost more to draw.
MOST_TIMES = 100_000
FEW_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Replicates:
    """Entries that each stand for some copies of a row, in the data and in its replicates.

    Attributes
    ----------
    rows, y, weights
        Each entry's row, its observed value, and how many copies have that.
    values, counts
        The same for the replicates, which are in columns.
    """

    rows: Ints
    y: Floats
    weights: Floats
    values: Floats
    counts: Floats

    def take(self, which: Any) -> Replicates:
        """Keep some entries."""
        return Replicates(*(getattr(self, each.name)[which] for each in fields(self)))

    def columns(self, most: int | None = None) -> list[tuple[Floats, Floats]]:
        """List the values and their counts: in the data, then in evenly spaced replicates."""
        size = self.values.shape[1]
        chosen = np.linspace(0, size - 1, min(most or size, size)).round().astype(int)
        return [(self.y, self.weights), *((self.values[:, j], self.counts[:, j]) for j in chosen)]


def shown_copies(copies: Floats, most: int) -> Ints:
    """Round each row's copies to at least one, in proportion if there are over `most` in all."""
    return np.maximum(np.rint(copies * min(most / copies.sum(), 1.0)), 1).astype(np.int64)


def replicate(
    spec: Specification, posterior: Posterior, random: str, draws: int | None, seed: int | None
) -> Replicates:
    """Draw uncensored replicates."""
    n = len(spec.copies)
    if (spec.copies == 1).all():
        draws = len(_chosen(draws, n, posterior.size))
        estimate = Questions(spec, _fewer(posterior, draws)).simulate(
            random=random, draws=draws, seed=seed
        )
        values = estimate._quantity.collect(np.arange(n), estimate._draws)
        rows, weights, counts = np.arange(n), spec.copies, None
    elif spec.family.running:
        shown = shown_copies(spec.copies, MOST_TIMES)
        rows, counts = np.repeat(np.arange(n), shown), None
        draws, weights = len(_chosen(draws, len(rows), posterior.size)), (spec.copies / shown)[rows]
        estimate = Questions(spec, posterior).simulate(
            spec.design.data.iloc[rows], random=random, draws=draws, seed=seed
        )
        values = estimate._quantity.collect(np.arange(len(rows)), estimate._draws)
    else:
        rows, weights, values, counts = _of_copies(spec, posterior, random, draws, seed)
    # A draw whose mean is impossible in some row, as under an identity link, is no replicate.
    possible = np.isfinite(values).all(axis=0)
    if possible.sum() < 2:
        raise BgamError(
            "Nearly every draw gives some row an impossible or infinite mean, so there are no "
            "replicates. Use the family's default link, or narrower priors."
        )
    values = values if possible.all() else values[:, possible]
    counts = np.broadcast_to(weights[:, None], values.shape) if counts is None else counts
    return Replicates(rows, spec.response.y[rows], weights, values, counts)


def predictor_at(
    spec: Specification, draws: Draws, name: str, random: str, seed: int | None
) -> Floats:
    """Return a linear predictor at the model's rows, rows by draws.

    A hazard's is at one time for all, since a row's own time is its outcome.
    """
    data, clock = spec.design.data, spec.design.clock
    rows = data.assign(**{clock.column: data[clock.column].median()}) if clock else None
    if name == "mu" and spec.family.contrasts:
        return np.zeros((len(spec.copies), draws.size))  # It is in each category's log odds.
    link = Questions(spec, draws.posterior).predict(
        rows, scale="link", random=random, parameter=name, seed=seed
    )
    return link._quantity.collect(np.arange(len(spec.copies)), draws)


class _FewDraws(NormalPosterior):
    """A normal approximation that does not make thousands of draws of each subject to keep 20."""

    @property
    @override
    def size(self) -> int:
        return FEW_DRAWS


def _fewer(posterior: Posterior, draws: int) -> Posterior:
    normal = posterior.normal
    if normal is None or normal.is_projected or 2 * draws > FEW_DRAWS:
        return posterior
    return _FewDraws(**{each.name: getattr(normal, each.name) for each in fields(NormalPosterior)})


def _chosen(draws: int | None, entries: int, available: int) -> Ints:
    affordable = min(int(np.clip(MOST_NUMBERS // entries, 20, 1000)), available)
    return thinned(available, affordable if draws is None else draws)


def _of_copies(
    spec: Specification, posterior: Posterior, random: str, draws: int | None, seed: int | None
) -> tuple[Ints, Floats, Floats, Floats | None]:
    """Draw each copy of each row or, if that takes fewer numbers, a table of each row's values."""
    copies, response, n = spec.copies, spec.response, len(spec.copies)
    chosen = Draws(posterior, _chosen(draws, n, posterior.size))
    etas = {name: predictor_at(spec, chosen, name, random, seed) for name in spec.design.predictors}
    rng = np.random.default_rng([checked_seed(seed), 8])

    def given(rows: Any, entries: int) -> tuple[Rows, Floats, Extras]:
        some = _chosen(draws, entries, chosen.size)
        at = {name: eta[:, some][rows] for name, eta in etas.items()}
        extras = spec.family_values({key: v[some] for key, v in chosen.hyper.items()}, at)
        return Rows(None, 1.0, response.trials[rows][..., None]), at["mu"], extras

    whole, column = np.maximum(np.rint(copies), 1).astype(np.int64), np.arange(n)[:, None]
    most = PRIOR_COPIES if posterior.is_prior else MOST_COPIES
    for support in _supports(spec, min(int(whole.sum()), most) // n):
        data, eta, extras = given(column, support.size)
        with np.errstate(all="ignore"):
            upto = spec.family.cdf(data._replace(y=support[..., None]), eta, extras)[1]
        # A table must leave out too little for any copy to fall there.
        if np.isfinite(upto).all() and (whole @ (1 - upto[:, -1])).max() < 0.01:
            chances = np.maximum(np.diff(upto, axis=1, prepend=0.0), 0.0).mT
            table = rng.multinomial(whole[:, None], chances / chances.sum(-1, keepdims=True)).mT
            counts = (table * (copies / whole)[:, None, None]).reshape(support.size, -1)
            weights = np.outer(copies, np.arange(support.shape[1]) == 0).ravel()
            values = np.broadcast_to(support.reshape(-1, 1), counts.shape)
            return np.repeat(np.arange(n), support.shape[1]), weights, values, counts
    shown = shown_copies(copies, most)
    rows = np.repeat(np.arange(n), shown)
    return rows, (copies / shown)[rows], spec.family.draw(rng, *given(rows, len(rows))), None


def _supports(spec: Specification, widest: int) -> list[Floats]:
    """List ever longer ranges of the values that a discrete response can take, rows by values."""
    family, response = spec.family, spec.response
    ones = np.ones((len(response.y), 1))
    if response.status is not None:
        # Copies that share an entry would share a limit, which must then be that of all rows.
        for side in (-1, 1):
            if (side * response.y[response.status == side] < np.max(side * response.y)).any():
                return []
    if family.scores:
        return [ones * family.scores] if len(family.scores) <= widest else []
    if family.has_trials:
        trials, width = response.trials[:, None], int(response.trials.max()) + 1
        return [np.minimum(np.arange(width) / trials, 1.0)] if width <= widest else []
    widths = [int(response.y.max() + 4) * 2**power for power in range(1, 6)] * family.discrete
    return [ones * np.arange(width) for width in widths if width <= widest]
