"""The front door: a formula and data become a `Model`, which makes a `Fit` and is found from it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from bgam.arguments import Seed, read_count, read_flag, read_sampling, read_seed
from bgam.correlation import Structure
from bgam.design.data.column import Column
from bgam.document import Document, Reported
from bgam.engines.registry import ENGINES, read_method
from bgam.errors import BgamError, listing, unknown, warn
from bgam.fit.outputs import OutputMethods
from bgam.posterior import Posterior
from bgam.priors import Prior
from bgam.results.questions import Questions
from bgam.results.reports.summary import describe_model
from bgam.sizing.widening import widened
from bgam.specification import Specification
from bgam.specify import specify
from bgam.survival.nodes import at_nodes

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr


class Model(Reported):
    """A generalized additive (mixed) model, ready to fit. It never changes.

    Print it to see its terms, how each column was read, the rows dropped and every prior.

    Parameters
    ----------
    formula
        In mgcv's and lme4's spelling, or Python's. A list adds formulas for other parameters
        of the family: ``["y ~ s(x)", "sigma ~ s(x)"]``.
    data
        A pandas or Polars frame. The model keeps its own copy of the columns that it uses.
    family
        ``gaussian``, ``binomial`` (or ``bernoulli``), ``poisson``, ``gamma``,
        ``negative_binomial``, ``beta``, ``beta_binomial``, ``student_t``, ``shash``, ``lognormal``,
        ``tweedie``, ``ordinal``, ``multinomial``, ``zero_inflated_poisson``,
        ``zero_inflated_negative_binomial``, or ``hurdle_`` before ``poisson``,
        ``negative_binomial``, ``gamma`` or ``lognormal``; for a time to an event, ``hazard`` or
        ``weibull``.
    link
        By default the family's usual one; log for ``gamma``.
    weights
        A column of prior weights as in R's ``glm``, so the trials of a binomial proportion.
    correlation
        A structure from `bgam.correlation`.
    knots
        Knots by covariate, as in mgcv: ``{"month": [0.5, 12.5]}``.
    priors
        A `Prior` for some terms, coefficients or parameters, by label.
    fixed
        Values at which to hold hyperparameters or the family's parameters, by the keys of
        `priors`. ``{"sigma": 1}`` with inverse variances as `weights` is a meta-analysis.
    select
        Whether to penalise each smooth's straight-line part too, so that it can vanish.
    like
        ``"mgcv"`` fits as mgcv would, to reproduce a published analysis: a default ``k`` never
        grows, and empirical Bayes reports mgcv's estimates and intervals. Without it, bgam gives
        its best answer.

    Examples
    --------
    >>> data = bgam.datasets.load("tumour_oxygen")
    >>> fit = bgam.Model("StO2 ~ Group + s(Day, by=Group, k=5)", data).fit(seed=1)
    >>> fit.curve("Day", by="Group").difference("Group").regions()
    """

    _specification: Specification

    def __init__(
        self,
        formula: str | Sequence[str],
        data: Any,
        family: str = "gaussian",
        link: str | None = None,
        *,
        weights: str | None = None,
        correlation: Structure | None = None,
        knots: Mapping[str, Any] | None = None,
        priors: Mapping[str, Prior] | None = None,
        fixed: Mapping[str, float] | None = None,
        select: bool = False,
        like: str | None = None,
        **unknown_arguments: object,
    ) -> None:
        _refuse_extras("Model", unknown_arguments, Model.__init__)
        self.__dict__["_specification"], self.__dict__["_pilot"] = specify(
            formula,
            data,
            family,
            link,
            weights=weights,
            correlation=correlation,
            knots=knots,
            priors=priors,
            fixed=fixed,
            select=select,
            like=like,
        )

    @classmethod
    def _of(cls, specification: Specification, settled: bool) -> Model:
        """Return the model of a specification, whose default priors may be `settled` already."""
        model = object.__new__(cls)
        names = ["_specification", *["specification"] * settled]
        model.__dict__.update(dict.fromkeys(names, specification))
        return model

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Model never changes; make a new one to set {name!r}.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pilot"}

    @cached_property
    def specification(self) -> Specification:
        """The design, family, errors and priors, as plain data."""
        return widened(at_nodes(self._specification)).observed

    def design_matrix(self, newdata: Any = None) -> pd.DataFrame:
        """Return the matrix that maps the coefficients to the linear predictor, less any offset.

        Its rows are the model's own or those of `newdata`, and its columns are named.
        """
        # The matrix is the one question that reads no posterior.
        return Questions(self._specification, cast(Posterior, None)).design_matrix(newdata)

    def fit(
        self,
        method: str = "nuts",
        *,
        draws: int = 1000,
        chains: int = 4,
        seed: Seed = None,
        progressbar: bool = True,
        tune: int | None = None,
        target_accept: float | None = None,
        cores: int | None = None,
        smoothing_uncertainty: bool | None = None,
        **extras: object,
    ) -> Fit:
        """Fit the model.

        Parameters
        ----------
        method
            ``"nuts"`` is fully Bayesian. ``"reml"``, ``"ml"`` and ``"gcv"`` are empirical
            Bayes: they estimate the smoothness, as mgcv does.
        draws, chains
            NUTS keeps `draws` from each chain.
        seed
            The same seed gives the same draws, on any number of cores. Empirical Bayes uses a
            fixed one unless it is given.
        progressbar
            Whether NUTS shows its progress.
        tune
            NUTS's warm-up draws in each chain, 300 by default.
        target_accept
            The acceptance rate that NUTS's first run aims for: by default 0.8, or 0.9 on up to
            300 rows or with t effects or a large map, and more for a shape or steep, separated
            data. A run that diverges or mixes badly is redone, and the summary says so.
        cores
            How many chains run at once; by default as many as there are cores.
        smoothing_uncertainty
            Whether empirical Bayes widens its intervals for having estimated the smoothness and
            the family's parameters. It is on by default for REML and ML, and not available for
            GCV. Under ``like="mgcv"`` it is off by default, as in mgcv's ``se.fit``, and ``True``
            gives mgcv's ``Vc``.

        Warns
        -----
        BgamWarning
            If the fit could not be made to converge, or the data separate.
        """
        name = read_method(method)
        engine = ENGINES[name]
        _refuse_extras("fit", [key for key in extras if key not in engine.options], Model.fit)
        read_flag("progressbar", progressbar)
        seed = None if seed is None else read_seed(seed)
        options = read_sampling(target_accept, draws=draws, chains=chains, tune=tune, cores=cores)
        if smoothing_uncertainty is not None:
            if "smoothing_uncertainty" not in engine.options:
                raise BgamError(
                    f"smoothing_uncertainty is for empirical Bayes; {name.upper()} always includes "
                    "it. Drop the argument, or use fit('reml')."
                )
            extras["smoothing_uncertainty"] = read_flag(
                "smoothing_uncertainty", smoothing_uncertainty
            )
        for key, value in options.items():
            if key not in engine.options and value != {"draws": 1000, "chains": 4}.get(key):
                raise BgamError(
                    f"{key} is for NUTS, and {name.upper()} would ignore it. Drop the "
                    "argument, or use fit('nuts')."
                )
        # Settling the priors takes a search, which empirical Bayes has no use for.
        spec = self.specification if engine.uses_priors else self._specification
        # It is as large as the model, and a search changes it, so it serves one fit only.
        pilot = self.__dict__.pop("_pilot", None)
        posterior = engine.fit(spec, seed, pilot, progressbar=progressbar, **options, **extras)
        for problem in posterior.problems:
            warn(problem.message)
        return self._fitted(spec, posterior)

    def _fitted(self, spec: Specification, posterior: Posterior) -> Fit:
        fit = Fit(spec, posterior)
        fit.model = self
        return fit

    def prior_fit(self, seed: Seed = None, *, draws: int = 1000, chains: int = 4) -> Fit:
        """Draw from the prior, as a `Fit` on which every query and check works."""
        from bgam.engines.prior_draws import prior_draws

        sizes = read_count("draws", draws), read_count("chains", chains)
        spec = self.specification
        return self._fitted(spec, prior_draws(spec, *sizes, read_seed(seed)))

    def to_pymc(self) -> pm.Model:
        """Return the plain PyMC model, which has the posterior that `fit` samples.

        Extend it or sample it yourself; `Fit.from_draws` brings the draws back.
        """
        from bgam.engines.pymc.definition import to_pymc

        return to_pymc(self.specification)

    def _document(self) -> Document:
        spec, design = self.specification, self.specification.design
        terms = pd.DataFrame(
            [(term.label, term.kind, term.size) for term in design.terms],
            columns=["term", "kind", "coefficients"],
        )
        columns = pd.DataFrame(
            [(name, _reading(column)) for name, column in design.columns.items()],
            columns=["column", "read as"],
        )
        priors = pd.DataFrame(spec.describe_priors(), columns=["key", "prior"])
        sections = [("Terms", terms), ("Columns", columns), ("Priors", priors)]
        return Document(
            "bgam model", [("", describe_model(spec)), *sections, ("Notes", design.notes)]
        )


class Fit(OutputMethods, Reported):
    """A model with its posterior, from `Model.fit`, `Model.prior_fit` or `bgam.load`.

    Attributes
    ----------
    specification
        The model as plain data: design, family, errors and priors.
    posterior
        The draws, or the normal approximation of empirical Bayes.
    """

    @cached_property
    def model(self) -> Model:
        """The `Model` that was fitted, ready for another method or `Model.to_pymc`."""
        if not self.posterior.has_likelihood:
            raise BgamError("A GEE has no likelihood, and so no Model. Make one with bgam.Model.")
        return Model._of(self.specification, self.posterior.normal is None)

    @classmethod
    def from_draws(cls, model: Any, idata: xr.DataTree) -> Fit:
        """Bring back your own run of ``pm.sample`` on ``model.to_pymc()``.

        Parameters
        ----------
        model
            The `Model` that made the PyMC model, or the PyMC model that was sampled. Only the
            second shows for certain whether a term's prior was replaced.
        idata
            What ``pm.sample`` returned.
        """
        from bgam.engines.pymc.draws import read_draws

        specification, posterior = read_draws(model, idata)
        for problem in posterior.problems:
            warn(problem.message)
        return cls(specification, posterior)

    def __reduce__(self) -> tuple[type[Fit], tuple[Specification, Posterior]]:
        return type(self), (self.specification, self.posterior)

    def _document(self) -> Document:
        return self.summary()


def _reading(column: Column) -> str:
    numbers = {"numeric": "numbers", "duration": "days", "date": f"days since {column.origin}"}
    if column.entries:
        return f"a matrix of {column.entries} columns"
    if column.levels is None:
        return numbers.get(column.kind, "labels")
    factor = f"{'an ordered' if column.ordered else 'a'} factor: {listing(column.levels, 5)}"
    return f"{numbers[column.kind]} used as {factor}" if column.kind in numbers else factor


def _refuse_extras(what: str, extras: Iterable[str], function: Any) -> None:
    code = function.__code__
    for name in extras:
        valid = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        raise unknown(f"argument of {what}", name, valid)
