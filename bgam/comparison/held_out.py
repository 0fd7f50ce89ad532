"""The log density of left-out units, draw by draw, with their own effects integrated out.

An effect is a unit's own if no other unit has it: a subject's intercept when subjects are left
out, or a row-level effect when rows are. The data of the other units say nothing about it, so
its prior can be integrated over. That is what keeps importance sampling stable.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from bgam.arrays import Bools, Floats, Ints
from bgam.comparison.integration import adaptive_integral, normal_integral, scale_mixture
from bgam.comparison.units import Units
from bgam.correlation import Series
from bgam.design.term_priors import prior_of
from bgam.errors import BgamError
from bgam.families.response import Rows
from bgam.posterior import Posterior
from bgam.results.estimates.layout import determines, members
from bgam.results.estimates.linear_forms import Draws, training_forms
from bgam.results.estimates.quantity import chunks
from bgam.results.means.log_likelihood import pointwise
from bgam.results.means.processes import runs
from bgam.specification import LATENT_SD, Specification

# Temporary arrays hold about this many numbers.
CHUNK = 200_000
# Quadrature, normal integrals over more than WIDE effects, and series of more than LONG rows in
# all, whose correlations are factored for each draw, use no more draws than this.
COSTLY_DRAWS = 1000
WIDE = 12
LONG = 4000
MOST_EFFECTS = 300
# Minus the log of the error, by a unit's levels of t effects. Each multiplies the work by about 15.
DIGITS = {1: 8.0, 2: 6.0}
MOST_HEAVY = max(DIGITS)

type Integral = Callable[[Ints, Floats], Floats]
"""Some units' log density, draws by units, with each draw's effects scaled by some factors."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model with its rows divided into units."""

    spec: Specification
    units: Units

    @cached_property
    def own_terms(self) -> dict[int, Ints]:
        """For each term of the units' own effects, the rank of each row's level in its unit."""
        spec, found = self.spec, {}
        if spec.series is not None and not spec.latent and not self.units.grouped:
            return {}
        if self.units.copies.max() > 1:
            return {}  # The other copies of a row share its effects.
        for number, term in enumerate(spec.design.terms):
            if term.grouping is not None and term.penalties:
                levels = term.grouping.codes(spec.design.table)
                if determines(levels, self.units.codes):
                    ranks = pd.Series(levels).groupby(self.units.codes).rank(method="dense")
                    found[number] = ranks.to_numpy(np.int64) - 1
        return found

    @cached_property
    def effects(self) -> int:
        """The most effects that any unit has."""
        terms = self.spec.design.terms
        count = sum(terms[t].width * (ranks.max() + 1) for t, ranks in self.own_terms.items())
        if self.spec.latent:
            count += np.bincount(self.units.codes).max()
        if count > MOST_EFFECTS:
            raise BgamError(
                f"One of these groups has {count:,} random effects or latent values of its own, "
                f"and at most {MOST_EFFECTS} can be integrated out. Leave out smaller groups, "
                "or single rows."
            )
        return int(count)

    @cached_property
    def heavy(self) -> int:
        """The most levels of effects that are not normal that any unit has."""
        count, terms = 0, self.spec.design.terms
        for number, ranks in self.own_terms.items():
            prior = prior_of(terms[number])
            prior.require_known(f"Leaving out {self.units.dimension}s")
            count += 0 if prior.gaussian else int(ranks.max()) + 1
            if count > MOST_HEAVY:
                raise BgamError(
                    f"With {terms[number].label}, one of these groups has {count:,} levels of "
                    f"heavy-tailed effects, and at most {MOST_HEAVY} can be integrated out. Leave "
                    "out single levels of that term, or single rows."
                )
        return count

    @cached_property
    def is_normal(self) -> bool:
        """Whether a unit's rows are jointly normal, with its own effects integrated out."""
        spec = self.spec
        in_sigma = [n for n in self.own_terms if spec.design.terms[n].predictor != "mu"]
        if spec.scaled_errors and in_sigma:
            raise BgamError(
                f"Beside correlated errors, {spec.design.terms[in_sigma[0]].label} cannot be "
                "integrated out for a group that is left out. Leave out single rows, or remove "
                "that term."
            )
        return spec.scaled_errors or spec.normal_response is not None

    def draws(self, posterior: Posterior) -> Draws:
        """Choose the draws at which to evaluate the density."""
        costly = self.heavy > 0 or self.effects > (WIDE if self.is_normal else 0)
        costly |= self.spec.series is not None and len(self.units.codes) > LONG
        if not costly or posterior.size <= COSTLY_DRAWS:
            return Draws(posterior)
        return Draws(posterior, np.arange(COSTLY_DRAWS) * posterior.size // COSTLY_DRAWS)

    def density(self, draws: Draws, chosen: Ints) -> Floats:
        """Return the log density of one copy of some sorted units, draws by units."""
        posterior = draws.posterior
        if not self.units.grouped and not self.effects:
            density = pointwise(self.spec, posterior, chosen, draws)
            return np.divide(density, self.units.copies[chosen], out=density)

        def integral(copies: Floats | None) -> Floats:
            part = _Part(self, chosen, copies)
            # Quadrature passes over its arrays many times, and so needs them in the cache.
            size = CHUNK * (8 if self.is_normal else 1) // (len(part.rows) * (1 + self.effects))
            if size >= draws.size:
                return part.density(draws)
            pieces = chunks(np.arange(posterior.size)[draws.chosen], size)
            return np.vstack([part.density(Draws(posterior, each)) for each in pieces])

        if (self.units.copies == 1).all():
            return integral(None)
        # A copy is predicted given the others of its row, which share its latent value.
        others = np.maximum(self.units.copies[chosen] - 1, 0.0)
        return integral(others + 1) - (integral(others) if others.any() else 0.0)


class _Part:
    """The rows of some units. Arrays are draws by these rows, and then by effects."""

    def __init__(self, held: HeldOut, chosen: Ints, copies: Floats | None) -> None:
        spec, design = held.spec, held.spec.design
        self.spec, self.grouped, self.is_normal = spec, held.units.grouped, held.is_normal
        self.rows = rows = np.flatnonzero(np.isin(held.units.codes, chosen))
        self.response = spec.response.take(rows)
        if copies is not None:
            self.response = replace(self.response, weights=copies)
        self.count = len(chosen)
        self.codes = np.searchsorted(chosen, held.units.codes[rows])
        places, sizes = members(self.codes), np.bincount(self.codes)
        # Units of one size are stacked, as their positions and their rows.
        self.blocks = [
            (alike, np.stack([places[unit] for unit in alike]))
            for alike in members(np.unique(sizes, return_inverse=True)[1])
        ]
        self.series: Series | None = spec.series
        if spec.series is not None and self.grouped:
            self.series = spec.series_at(design.data.iloc[rows])
        self.forms = training_forms(design, rows, without=held.own_terms)
        # Each own term's columns, as rows by levels within the unit by width.
        self.columns = {
            number: np.eye(ranks.max() + 1)[ranks[rows], :, None]
            * design.training[number][rows, None, :]
            for number, ranks in held.own_terms.items()
        }

    def density(self, draws: Draws) -> Floats:
        """Return the log density of each unit, draws by units."""
        spec = self.spec
        etas = {name: form.apply(draws).T for name, form in self.forms.items()}
        parts, reached = [np.empty((*etas["mu"].shape, 0))], list[str]()
        heavy: list[tuple[range, Floats]] = []
        for number, columns in self.columns.items():
            term = spec.design.terms[number]
            prior = prior_of(term)
            root = prior.scale_root(draws.hyper)
            root = np.broadcast_to(root, (draws.size, term.width, term.width))
            parts.append((columns.reshape(-1, term.width) @ root).reshape(*etas["mu"].shape, -1))
            starts = range(len(reached), len(reached) + parts[-1].shape[-1], term.width)
            if (df := prior.df(draws.hyper)) is not None:
                heavy += [(range(start, start + term.width), df) for start in starts]
            reached += [term.predictor] * parts[-1].shape[-1]
        if spec.latent:
            centre, process = self._process(draws)
            etas["mu"] = etas["mu"] + centre
            parts.append(process)
            reached += ["mu"] * process.shape[-1]
        loadings = np.concatenate(parts, axis=-1)
        if self.is_normal:
            integrals = self._normal(draws, etas, loadings)
        else:
            integrals = self._general(draws, etas, loadings, np.array(reached))
        density, ones = np.empty((draws.size, self.count)), np.ones((draws.size, len(reached)))
        for (units, _), integral in zip(self.blocks, integrals, strict=True):
            for effects, df in heavy:
                own = np.isin(range(len(reached)), effects)
                integral = partial(_mixed, integral, own, df, DIGITS[len(heavy)])
            density[:, units] = integral(np.arange(len(units)), ones)
        return density

    def _process(self, draws: Draws) -> tuple[Floats, Floats]:
        """Return the latent process's mean and loadings, given its values in other units."""
        series, rows, latent = self.series, self.rows, draws.posterior.latent
        assert series is not None
        centre = np.zeros((draws.size, len(rows)))
        if self.grouped:
            position = pd.Series(self.codes).groupby(self.codes).cumcount().to_numpy()
            picks = np.eye(position.max() + 1)[position]
            loadings = np.empty((draws.size, *picks.shape))
            for values, run in runs(series, draws, len(rows)):
                loadings[run] = series.colour(values, picks)
        else:
            assert latent is not None
            process, loadings = draws.pick(latent), np.empty((*centre.shape, 1))
            for values, run in runs(series, draws, len(process)):
                mean, variance = series.conditional(values, process[:, run])
                centre[run], loadings[run, :, 0] = mean[rows].T, np.sqrt(variance[rows])
        return centre, loadings * draws.hyper[LATENT_SD][:, None, None]

    def _normal(self, draws: Draws, etas: dict[str, Floats], loadings: Floats) -> list[Integral]:
        spec, response = self.spec, self.response
        hyper = {key: values[:, None] for key, values in draws.hyper.items()}
        y, sigma = spec.family.normal_part(response.y), spec.family_values(hyper, etas)["sigma"]
        both = np.concatenate([(y - etas["mu"])[..., None], loadings], axis=-1)
        both *= (np.sqrt(response.weights) / sigma)[..., None]
        # The density at a residual of zero holds every constant, a Jacobian too.
        constant = spec.family.log_density(response.rows, y, {"sigma": 1.0}) - np.log(sigma)
        if self.series is not None:
            for values, run in runs(self.series, draws, both[0].size):
                root = self.series.factor(values)
                stacked = both[run].transpose(1, 0, 2)
                white = root.times(stacked.reshape(len(y), -1), solve=True)
                both[run] = white.reshape(stacked.shape).transpose(1, 0, 2)
                constant[run, self.series.timeline.order] -= np.log(root.variances) / 2

        def integral(block: Floats, level: Floats, units: Ints, scales: Floats) -> Floats:
            own = block[:, units]
            scaled = own[..., 1:] * scales[:, None, None]
            return level[:, units] + normal_integral(own[..., 0], scaled)

        return [partial(integral, both[:, r], constant[:, r].sum(-1)) for _, r in self.blocks]

    def _general(
        self, draws: Draws, etas: dict[str, Floats], loadings: Floats, reached: np.ndarray
    ) -> list[Integral]:
        spec = self.spec
        hyper = {key: values[:, None, None] for key, values in draws.hyper.items()}

        def row_density(data: Rows, at: Mapping[str, Floats]) -> Floats:
            extras = spec.family_values(hyper, at)
            return np.asarray(spec.family.log_density(data, at["mu"], extras))

        def integral(stacked: Ints, units: Ints, factors: Floats) -> Floats:
            rows = stacked[units]
            likelihood = partial(row_density, self.response.take(rows).rows)
            centres = {name: eta[:, rows] for name, eta in etas.items()}
            block = loadings[:, rows] * factors[:, None, None]
            used = block.any(axis=(0, 1, 2))
            names = [name for name in etas if name in reached[used].tolist()]
            split = {name: block[..., used] * (reached[used] == name) for name in names}
            if not split:
                return likelihood(centres).sum(-1)
            scales = {name: spec.scale_of(name) for name in split}
            return adaptive_integral(likelihood, centres, split, scales)

        return [partial(integral, rows) for _, rows in self.blocks]


def _mixed(
    integral: Integral, effects: Bools, df: Floats, digits: float, units: Ints, scales: Floats
) -> Floats:
    """Make some of an integral's effects, those of one level, multivariate t."""

    def given(some: Ints, scale: Floats) -> Floats:
        return integral(some, np.where(effects, scale[:, None], scales))

    return scale_mixture(given, units, df, int(effects.sum()), digits)
