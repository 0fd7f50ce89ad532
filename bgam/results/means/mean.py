"""The model's mean at some rows: the quantity from which all others are made."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from hashlib import blake2b
from typing import Any

import numpy as np

from bgam.arrays import Floats, Ints
from bgam.design.data.covariate import Numeric
from bgam.design.data.expression import cross
from bgam.design.data.table import Labels, Table
from bgam.design.term_priors import prior_of
from bgam.design.terms.grouping import Grouping, by_level
from bgam.errors import BgamError
from bgam.families.response import Rows
from bgam.posterior import Posterior
from bgam.results.estimates.layout import determines
from bgam.results.estimates.linear_forms import (
    Along,
    Draws,
    Linear,
    Recurring,
    linear_form,
    orders,
    point_predictors,
    subject_codes,
)
from bgam.results.estimates.quantity import Quantity, Transform, splits
from bgam.results.means import heavy_tails, lifetimes
from bgam.results.means.estimand import Estimand
from bgam.results.means.population import TIME, Input, strip_of
from bgam.results.means.processes import Process
from bgam.results.means.scales import TIMED
from bgam.specification import LATENT_SD

type Shifted = Callable[[Floats | None], Floats]


@dataclass(frozen=True, eq=False, kw_only=True)
class Mean(Quantity):
    """An estimand at complete, encoded rows.

    Attributes
    ----------
    without
        The offsets that are taken to be zero.
    weights
        The rows' weights, if the mean depends on them.
    process
        What the rows' series add to the main predictor: a latent process or a forecast.
    moving
        Where a hazard is integrated, whether the predictor holds the terms that move with time,
        or else the rest.
    """

    estimand: Estimand
    posterior: Posterior
    table: Table
    without: Collection[Numeric] = ()
    weights: Floats | None = None
    process: Process | None = None
    seed: int = 0
    category: int = 0
    moving: bool = False
    _roots: dict[tuple[int, Draws], Floats] = field(default_factory=dict, init=False, repr=False)
    _samplers: dict[tuple[int, Draws], tuple[Callable, Recurring]] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def _fixed_only(self) -> bool:
        """Whether the predictors hold nothing random but the coefficients."""
        new = self.estimand.random == "new" and self.estimand.individual
        return self.process is None and not new

    @property
    def is_linear(self) -> bool:
        """Whether the mean is a linear function of the coefficients."""
        return self.estimand.is_identity and self._fixed_only

    def linear(self, rows: Ints, along: Along = ()) -> Linear:
        """Return the rows of the design."""
        return self.form(self.estimand.parameter, rows, along)

    def monotone(self) -> tuple[Quantity, Transform | None] | None:
        """Return the linear predictor and the inverse link, if the mean is no more than that."""
        estimand, posterior = self.estimand, self.posterior.normal
        if self.is_linear or posterior is None or not self._fixed_only:
            return super().monotone()
        if not estimand.is_monotone(posterior):
            return None
        function, hyper = estimand.function(0, (), False), Draws(posterior, None).hyper
        link = replace(self, estimand=replace(estimand, scale="link"))
        return link, lambda eta: function([eta], hyper)

    def values(self, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Evaluate the predictors, then the inverse link with the chain rule.

        A subclass overrides `shifted`, which a standardised curve calls directly.
        """
        return self.shifted(rows, draws, along)(None)

    def shifted(self, rows: Ints, draws: Draws, along: Along = ()) -> Shifted:
        """Return `values` as a function of what each draw adds to the predictor, if anything."""
        estimand = self.estimand
        if estimand.is_identity:
            eta = self.predictor(estimand.parameter, rows, draws, along)
            return lambda shift: eta if shift is None or along else eta + shift
        # A new subject has no fitted effects, so its estimate is its expectation.
        expected = draws.is_point and estimand.random == "new" and not estimand.obstacle
        averaged = estimand.averaged or expected
        function = estimand.function(self.category, along, averaged)
        sharpness = self._sharpness if averaged else 1.0
        function = replace(function, strips={k: v / sharpness for k, v in function.strips.items()})
        heavy = estimand.heavy_terms if averaged else ()
        eta, *rest = (self.input(each, rows, draws, heavy) for each in function.inputs)
        mean: heavy_tails.Function = partial(function, hyper=draws.hyper)
        for number in heavy:
            term = estimand.spec.design.terms[number]
            variance = partial(self._term_variance, number, rows, draws)
            scales = {
                place: heavy_tails.scale_of(variance, each.along)
                for place, each in enumerate(function.inputs)
                if (each.kind, each.predictor) == ("eta", term.predictor)
            }
            df, strip = prior_of(term).df(draws.hyper), strip_of(estimand._rule(term.predictor))
            mean = heavy_tails.averaged(mean, scales, df, strip / sharpness)
        return lambda shift: mean([eta if shift is None else eta + shift, *rest])

    @cached_property
    def _sharpness(self) -> float:
        """How many times quicker than a probability's link a survival curve falls along eta."""
        spec = self.estimand.spec
        if not self.estimand.is_timed or spec.family.running:
            return 1.0
        etas = point_predictors(spec, self.posterior) if spec.modelled else {"mu": np.zeros(1)}
        values = spec.family_values(self.posterior.typical(), etas)
        information: Any = spec.family.row_information(Rows(None), etas["mu"], values)
        return float(np.clip(np.sqrt(np.max(information)), 1.0, 30.0))

    def moving_part(self, draws: Draws) -> lifetimes.Moving:
        """Return the sum of a hazard's terms that move, as a function of any rows."""

        def moving(table: Table, along: Along) -> Floats:
            part = replace(self, table=table, moving=True)
            return part.predictor("mu", np.arange(len(table)), draws, along)

        return moving

    def _counts(self, columns: Collection[str]) -> bool:
        """Tell whether a term or an offset belongs to this predictor, by what it reads."""
        return not self.estimand.is_timed or (self.estimand.time in columns) == self.moving

    def _level(self, draws: Draws) -> Floats:
        """Return the terms that move at one row of the data, to be counted with the rest.

        The two parts may be huge and cancel, as under ``s(time, by=year)``, and would overflow.
        """
        design, fitted = self.estimand.spec.design, self.estimand.fitted_terms("mu")
        terms = (i for i in design.moving if i in fitted and design.terms[i].grouping is None)
        values = {i: design.terms[i].values(design.table.take(slice(1))) for i in terms}
        return linear_form(design, values, {}, np.zeros(1)).apply(draws)

    def input(self, which: Input, rows: Ints, draws: Draws, apart: Collection[int] = ()) -> Floats:
        """Evaluate one of the things that a mean is a function of, but for some random terms."""
        if which.kind == "variance":
            return self._variance(which.predictor, rows, draws, which.along, apart)
        if which.kind == "time":
            table, moving = self.table.take(rows), self.moving_part(draws)
            return lifetimes.elapsed(self.estimand, table, moving, draws.size, which.along)
        evaluate = self.predictor if which.kind == "eta" else self._weight
        return evaluate(which.predictor, rows, draws, which.along)

    def predictor(self, name: str, rows: Ints, draws: Draws, along: Along = ()) -> Floats:
        """Return a linear predictor or its derivative, rows by draws."""
        eta = self.form(name, rows, along).apply(draws)
        if self.estimand.is_timed and self.estimand.spec.design.moving and not along:
            eta += self._level(draws) * (-1 if self.moving else 1)
        if self.estimand.random == "new" and not draws.is_point:
            for number in self.estimand.terms_of(name, random=True):
                if self._counts(self.estimand.spec.design.terms[number].columns):
                    self._add_new_effects(eta, number, self.table.take(rows), draws, along)
        if self.process is not None and name == "mu":
            if rough := [column for column in along if column in self.process.columns]:
                raise BgamError(
                    f"A subject's own serial process has no derivative along {rough[0]!r}. Use "
                    "random='typical' or 'population', without history."
                )
            if not along:
                eta += self.process.values(draws)[rows]
        return eta

    def check(self, rows: Ints) -> None:
        """Evaluate the terms at some rows, so that a bad value is refused now and not later."""
        for name in self.estimand.predictors:
            self.form(name, rows)
        if self.estimand.scale in TIMED:
            self.input(TIME, rows, Draws(self.posterior, None))

    def _weight(self, name: str, rows: Ints, draws: Draws, along: Along) -> Floats:
        assert self.weights is not None
        return np.broadcast_to(self.weights[rows, None], (len(rows), draws.size))

    @cached_property
    def _subjects(self) -> dict[int, Ints]:
        """The rows' levels, matched once, since that takes time in proportion to the levels."""
        estimand = self.estimand
        terms = [number for name in estimand.predictors for number in estimand.fitted_terms(name)]
        return subject_codes(estimand.spec.design, terms, self.table)

    def form(self, name: str, rows: Ints, along: Along = ()) -> Linear:
        """Return the part of a predictor that is linear in the coefficients."""
        design, table = self.estimand.spec.design, self.table.take(rows)
        terms = [
            i for i in self.estimand.fitted_terms(name) if self._counts(design.terms[i].columns)
        ]
        values = {i: design.terms[i].values(table, orders(along)) for i in terms}
        subjects = {number: codes[rows] for number, codes in self._subjects.items()}
        offset = np.zeros(len(table))
        for covariate in design.offsets[name]:
            counted = covariate in self.estimand.offsets and covariate not in self.without
            if counted and self._counts(covariate.columns):
                offset += covariate.values(table, orders(along))
        return linear_form(design, values, subjects, offset)

    def effect_root(self, number: int, draws: Draws) -> Floats:
        """Return what scales a random term's standard variates, draws by width by width."""
        if (number, draws) not in self._roots:
            term = self.estimand.spec.design.terms[number]
            root = prior_of(term).scale_root(draws.hyper)
            self._roots[number, draws] = np.broadcast_to(root, (draws.size, term.width, term.width))
        return self._roots[number, draws]

    def _variance(
        self, name: str, rows: Ints, draws: Draws, along: Along, apart: Collection[int] = ()
    ) -> Floats:
        """Return the variance of a predictor over subjects, as one row if all rows share it."""
        variance = np.zeros((1, draws.size))
        if self.estimand.has_latent(name) and not along:
            variance += np.square(draws.hyper[LATENT_SD])
        for number in self.estimand.terms_of(name, random=True):
            if number not in apart:
                prior = prior_of(self.estimand.spec.design.terms[number])
                prior.require_gaussian("This average", "Work from the draws of random='new'")
                variance = variance + self._term_variance(number, rows, draws, along)
        return variance

    def _term_variance(self, number: int, rows: Ints, draws: Draws, along: Along) -> Floats:
        """Return one term's part of that, or for effects that are t their squared scale."""
        term, root = self.estimand.spec.design.terms[number], self.effect_root(number, draws)
        table, outer = self.table.take(rows), np.zeros((len(rows), term.width, term.width))
        for left, right in splits(along):
            first, second = term.values(table, orders(left)), term.values(table, orders(right))
            outer += first[:, :, None] * second[:, None, :]
        products = outer.reshape(len(rows), -1)
        if (products == products[0]).all():
            products = products[:1]
        variance = products @ (root @ root.mT).reshape(draws.size, -1).T
        return variance if along else np.maximum(variance, 0.0)

    def _add_new_effects(
        self, eta: Floats, number: int, table: Table, draws: Draws, along: Along
    ) -> None:
        """Add each label's effects, seeded by the label so that no other row can change them."""
        term = self.estimand.spec.design.terms[number]
        if (number, draws) not in self._samplers:
            sampler = prior_of(term).new_levels(draws.hyper, draws.size)
            self._samplers[number, draws] = sampler, Recurring()
        sampler, kept = self._samplers[number, draws]
        assert term.grouping is not None
        codes, names = self._new_labels(term.grouping, table)
        used, places = np.unique(codes, return_inverse=True)

        def draw(name: str) -> Floats:
            key = int.from_bytes(blake2b(name.encode(), digest_size=8).digest())
            return sampler(np.random.default_rng([self.seed, 1, number, key]))

        effects = kept.stacked([names[code] for code in used], partial(map, draw))
        columns = by_level(term.values(table, orders(along)), places, len(used))
        eta += columns @ effects.reshape(-1, draws.size)

    def _new_labels(self, grouping: Grouping, table: Table) -> Labels:
        """Label each row's new subject; where the rows name none, by what it is nested in."""
        if set(grouping.columns) <= set(table.labels):
            return grouping.labels(table)
        parts = [table.labels[name] for name in self._nests[grouping.columns]]
        return cross(parts) if parts else Labels(np.zeros(len(table), np.int64), ("",))

    @cached_property
    def _nests(self) -> dict[tuple[str, ...], list[str]]:
        """For each grouping, those of the rows' columns of subjects that it is nested in."""
        design = self.estimand.spec.design
        given = [name for name in self.estimand.subject_columns if name in self.table.labels]
        return {
            term.grouping.columns: [
                name
                for name in given
                if determines(term.grouping.codes(design.table), design.table.labels[name].codes)
            ]
            for term in design.terms
            if term.grouping is not None
        }
