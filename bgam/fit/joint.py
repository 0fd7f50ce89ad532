"""The fit of a hand-written PyMC model, and of each predictor in it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bgam import limits
from bgam.arguments import names_in, read_prob
from bgam.design.terms.term import prefix_of
from bgam.diagnostics.strain import strains
from bgam.document import Document, Reported
from bgam.engines.names import SAMPLE_DIMS, row_labels
from bgam.engines.part import JointDraws, Part
from bgam.errors import BgamError, listing, unknown, warn
from bgam.posterior import SampledPosterior, digest
from bgam.results.estimates.estimate import Estimate
from bgam.results.estimates.linear_forms import ALL, linear_predictors
from bgam.results.estimates.resolution import POINTS
from bgam.results.parameters import of_draws
from bgam.results.questions import Questions
from bgam.results.reports import joint, tables

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class PredictorFit(Reported):
    """One predictor of a `JointFit`. Everything is on the predictor's own scale.

    Estimates of one `JointFit` combine by arithmetic and NumPy's functions, draw by draw, which
    gives any other scale: ``np.exp(joint["eta"].curve("age"))``.
    """

    def __init__(self, name: str, part: Part, posterior: SampledPosterior, stored: Any) -> None:
        self._name, self._part, self._posterior, self._stored = name, part, posterior, stored
        self._questions = Questions(part.spec, posterior)
        self._own: dict[str, Any] = {"scale": "link", "parameter": part.etas[name]}

    def curve(
        self,
        x: str | Sequence[str],
        *,
        by: str | Sequence[str] = (),
        at: Mapping[str, Any] | None = None,
        n: int = POINTS,
        others: str = "median",
        random: str = "typical",
        exclude: str | Sequence[str] = (),
        seed: int | None = None,
    ) -> Estimate:
        """Estimate the predictor along one covariate or two, as `Fit.curve` does.

        By default it is for a typical subject, whose random effects are zero. That is the mean
        over subjects on this scale, but not after a nonlinear function.
        """
        given = {*names_in(x, "x"), *names_in(by, "by"), *(at or ())}
        if others in ("average", "rows") and (unset := set(self._part.latent) - given):
            raise BgamError(
                f"others={others!r} needs each row's {listing(unset)}, which is latent. Give it a "
                "value in at=."
            )
        return self._questions.curve(
            x,
            by=by,
            at=at,
            n=n,
            others=others,
            random=random,
            exclude=exclude,
            seed=seed,
            **self._own,
        )

    def predict(
        self,
        newdata: Any = None,
        *,
        random: str = "fitted",
        exclude: str | Sequence[str] = (),
        seed: int | None = None,
    ) -> Estimate:
        """Estimate the predictor at some rows, by default its own, as `Fit.predict` does.

        A latent covariate has its true value in `newdata`.
        """
        if newdata is None and self._part.latent:
            if random != "fitted" or exclude or self._stored is None:
                raise BgamError(
                    f"{listing(self._part.latent)} is latent, so the model's own rows have no one "
                    "value of it. Pass newdata with the values to predict at."
                )
            grid, values = joint.rows_of(self._stored)
            return of_draws(self._part.spec, self._posterior, self._name, values, grid)
        return self._questions.predict(
            newdata, random=random, exclude=exclude, seed=seed, **self._own
        )

    def term(
        self,
        label: str,
        newdata: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        n: int = POINTS,
    ) -> Estimate:
        """Estimate one term's partial effect, as `Fit.term` does."""
        return self._questions.term(self._label(label), newdata, at=at, n=n)

    def parameter(self, name: str) -> Estimate:
        """Give one coefficient or hyperparameter, as `Fit.parameter` does."""
        own, names = self._label(name), self._part.spec.design.coefficient_names
        return self._questions.parameter(own if own in names else name)

    def plot(self, terms: str | Sequence[str] | None = None, *, rug: bool = True) -> Figure:
        """Draw the partial effect of each term, as `Fit.plot` does."""
        from bgam.results.reports.figures import term_figure

        design = self._part.spec.design
        own = [t for t in design.terms if t.predictor == self._own["parameter"]]
        if terms is None:
            terms = [term.label for term in own if term.kind != "intercept"]
        labels = [self._label(label) for label in names_in(terms, "terms")]
        # The values of a latent covariate in the data are not where its rows are.
        return term_figure(
            self._part.spec, self._posterior, labels, False, rug and not self._part.latent
        )

    def _label(self, label: str) -> str:
        """Read a label as this predictor's, where one formula has several."""
        prefix = prefix_of(self._own["parameter"])
        return prefix + str(label).removeprefix(prefix)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Every coefficient's ``estimate``, ``sd`` and 95% limits, ``lower`` and ``upper``."""
        design = self._part.spec.design
        own = [term.predictor == self._own["parameter"] for term in design.terms]
        index = np.flatnonzero(np.repeat(own, [term.size for term in design.terms]))
        return tables.coefficients(self._part.spec, self._posterior, index)

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """The hyperparameters, as in `Fit.hyperparameters`."""
        return tables.hyperparameters(self._part.spec, self._posterior)

    def _document(self) -> Document:
        sections = joint.part_sections(self._part, self._posterior, 0.95)
        return Document(f"The predictor {self._name}", sections)


class JointFit(Reported):
    """The posterior of a PyMC model, from `sample`, `JointFit.from_draws` or `load`.

    Index it by a predictor's name for a `PredictorFit`: ``joint["eta"].curve("age")``.
    """

    def __init__(self, draws: JointDraws) -> None:
        from bgam.engines.pymc.draws import read_part

        self._draws, self._posterior = draws, draws.tree["posterior"].to_dataset()
        runs = [read_part(part, draws.tree, self._posterior) for part in draws.parts]
        token = digest(*(run.beta[:, :8] for run in runs))
        pairs = zip(draws.parts, runs, strict=True)
        self._runs = {part: replace(run, token=token) for part, run in pairs}

    @classmethod
    def checked(cls, draws: JointDraws) -> JointFit:
        """Make a fit from new draws, and warn of their problems.

        :meta private:
        """
        fit, problems = cls(draws), draws.problems
        for part, run in fit._runs.items():
            if not part.spec.family.has_response:
                problems += tuple(strains(part, run, fit._posterior))
        fit._draws = replace(draws, problems=problems)
        for problem in problems:
            warn(problem.message)
        return fit

    @classmethod
    def from_draws(cls, model: Any, idata: xr.DataTree) -> JointFit:
        """Bring back your own run of ``pm.sample``.

        Parameters
        ----------
        model
            The PyMC model that was sampled.
        idata
            What ``pm.sample`` returned.
        """
        from bgam.engines.joint.reading import read_joint

        return cls.checked(read_joint(model, idata))

    def __reduce__(self) -> tuple[type[JointFit], tuple[JointDraws]]:
        return type(self), (self._draws,)

    def __iter__(self) -> Iterator[str]:
        return (name for part in self._runs for name in part.etas)

    def __getitem__(self, name: str) -> PredictorFit:
        for part, run in self._runs.items():
            if name in part.etas:
                return PredictorFit(name, part, run, self._posterior.get(name))
        if name in self._posterior.data_vars:
            raise BgamError(f"{name!r} is not a predictor. Use joint.parameter({name!r}).")
        raise unknown("predictor", name, list(self))

    def parameter(self, name: str) -> Estimate:
        """Give any variable of the model as an `Estimate`, with a row for each of its values.

        Parameters
        ----------
        name
            As in `idata`. One value is named as in the summary: ``"weights[2]"``.
        """
        part, run = next(iter(self._runs.items()))
        if isinstance(name, str) and name in self:
            return self[name].predict()
        for own, variable in self._posterior.items():
            if isinstance(name, str) and name.startswith(str(own)):
                grid, values = joint.rows_of(variable)
                if name == own:
                    return of_draws(part.spec, run, name, values, grid)
                if name in (labels := joint.labels_of(str(own), grid)):
                    return of_draws(part.spec, run, name, values[labels.index(name)])
        raise unknown("variable", name, map(str, self._posterior), loose=True)

    def summary(self, prob: float = 0.95) -> Document:
        """Report your own variables, each predictor, and how the sampling went.

        Parameters
        ----------
        prob
            The probability of the intervals.
        """
        return joint.summary(self._draws, self._runs, read_prob(prob))

    def _document(self) -> Document:
        return self.summary()

    @cached_property
    def idata(self) -> xr.DataTree:
        """ArviZ's `DataTree`, as ``pm.sample`` gives it: every variable under the model's names."""
        tree, posterior = self._draws.tree.copy(), self._posterior
        for part, run in self._runs.items():
            if absent := [name for name in part.linear if name not in posterior]:
                row, count = f"{part.prefix}row", len(part.spec.design.data)
                what = f"{run.size:,} draws of {count:,} rows"
                limits.check_memory(8 * run.size * count * len(absent), what, "Use joint[name].")
                etas = linear_predictors(part.spec, run, ALL, ALL)
                shaped = {n: etas[part.etas[n]].reshape(run.chains, -1, count) for n in absent}
                posterior = posterior.assign(
                    {n: ((*SAMPLE_DIMS, row), x) for n, x in shaped.items()}
                )
                posterior = posterior.assign_coords({row: row_labels(part.spec)})
        tree["posterior"] = posterior
        return tree

    def save(self, path: str | PathLike[str]) -> None:
        """Write the draws and the predictors to one netCDF file, for `bgam.load`.

        The file holds the data that the model uses, but no code, and so not the PyMC model.
        """
        from bgam.storage import write_joint

        # Groups that were added to `idata`, such as the log-likelihood, are kept.
        tree = vars(self).get("idata", self._draws.tree).copy()
        linear = [name for part in self._runs for name in part.linear]
        tree["posterior"] = tree["posterior"].to_dataset().drop_vars(linear, errors="ignore")
        write_joint(replace(self._draws, tree=tree), path)
