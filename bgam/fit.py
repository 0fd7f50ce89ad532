"""A fitted model: one interface for every method."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from bgam.errors import BgamError
from bgam.inference.posterior import NormalPosterior, Posterior
from bgam.results import queries, summary, tables
from bgam.results.estimate import Estimate
from bgam.results.report import Document
from bgam.specification import Specification

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import xarray as xr
    from arviz_stats.utils import ELPDData
    from matplotlib.figure import Figure

    from bgam.checks.verdict import Verdict


class Fit:
    """A model with its posterior, from `Model.fit`, `Model.prior_fit` or `bgam.load`.

    Attributes
    ----------
    specification
        The model as plain data: design, family, errors and priors.
    posterior
        The draws, or the normal approximation of empirical Bayes.
    """

    def __init__(self, specification: Specification, posterior: Posterior) -> None:
        self.specification = specification
        self.posterior = posterior

    @classmethod
    def from_draws(cls, model: Any, idata: xr.DataTree) -> Fit:
        """Bring back your own run of ``pm.sample`` on ``model.to_pymc()``.

        Parameters
        ----------
        model
            The `Model` that made the PyMC model.
        idata
            What ``pm.sample`` returned.
        """
        from bgam.inference.pymc_draws import read_draws

        specification = getattr(model, "specification", None)
        if not isinstance(specification, Specification):
            raise BgamError(
                f"Fit.from_draws takes the bgam.Model first, not {type(model).__name__}: "
                "Fit.from_draws(model, idata)."
            )
        return cls(specification, read_draws(specification, idata))

    def __reduce__(self) -> tuple[type[Fit], tuple[Specification, Posterior]]:
        return type(self), (self.specification, self.posterior)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def method(self) -> str:
        """``"nuts"``, ``"reml"``, ``"ml"``, ``"gcv"``, ``"gee"`` or ``"prior"``."""
        return self.posterior.method

    # Tables

    def summary(self) -> Document:
        """Report the model, its estimates and how the fit went.

        Under empirical Bayes each coefficient, smooth and random effect is tested against zero.

        Returns
        -------
        Document
            Prints as text and shows as HTML. Index it by a heading for that table, as in
            ``fit.summary()["Smooths and random effects"]``.
        """
        return summary.summary(self.specification, self.posterior, self._term_tables)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Every coefficient's ``estimate``, ``sd`` and 95% limits, ``lower`` and ``upper``.

        The rows are the columns of `design_matrix`, with the parametric ones first.
        """
        return tables.coefficients(self.specification, self.posterior)

    @property
    def hyperparameters(self) -> pd.DataFrame:
        """The hyperparameters, with the columns of `coefficients`.

        ``tau[label]`` is the prior SD of a curve or a random effect, and ``lambda[label]`` is
        ``1 / tau**2``. Correlations and the parameters of the family and the errors are there too.
        In a sampled fit ``lambda`` has no mean, so its ``estimate`` is its median and its ``sd``
        is half its central 68% interval. What a method gives no interval for has NaN.
        """
        return tables.hyperparameters(self.specification, self.posterior)

    @property
    def edf(self) -> pd.Series:
        """Each term's effective degrees of freedom; in a sampled fit, their posterior mean."""
        if isinstance(self.posterior, NormalPosterior):
            return tables.edf(self.specification, self.posterior)
        return self._term_tables["edf"]["edf"].copy()

    @cached_property
    def _term_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that take matrix decompositions, which a saved fit therefore keeps."""
        return summary.term_tables(self.specification, self.posterior)

    def anova(self) -> pd.DataFrame:
        """Test each parametric term of an empirical-Bayes fit, given all other terms.

        These are Wald tests. A main effect that is also in an interaction is tested at the other
        variables' reference levels.

        Returns
        -------
        DataFrame
            By term: ``df``, then ``F`` if the scale is estimated and ``chi_square`` if not, and
            ``p_value``.
        """
        self._normal("anova()", "the intervals in fit.coefficients")
        return self._term_tables["parametric"].copy()

    # Criteria

    @property
    def aic(self) -> float:
        """The conditional AIC of an empirical-Bayes fit, corrected for smoothing selection."""
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        """The BIC of an empirical-Bayes fit, with the degrees of freedom of `aic`."""
        return self._criterion("bic")

    @property
    def loglik(self) -> float:
        """The log-likelihood of an empirical-Bayes fit at its fitted coefficients."""
        return self._criterion("loglik")

    @property
    def marginal_loglik(self) -> float:
        """The log-likelihood that REML or ML maximised, as nlme and lme4 print it.

        The curves and random effects are integrated out. REML's integrates over the fixed effects
        too, so it cannot compare models whose fixed effects differ.
        """
        if self.method not in ("reml", "ml"):
            raise BgamError(
                f"marginal_loglik is what REML or ML maximised, and this fit's method is "
                f"{self.method!r}. Use Model(...).fit('ml')."
            )
        return -self._criterion("score")

    @property
    def deviance(self) -> float:
        """The deviance of an empirical-Bayes fit."""
        return self._criterion("deviance")

    @property
    def deviance_explained(self) -> float:
        """The share of the null model's deviance that an empirical-Bayes fit removes."""
        posterior = self._normal("deviance_explained", "fit.loo()")
        self._criterion("null_deviance")
        return summary.deviance_explained(posterior)

    @property
    def scale(self) -> float:
        """The scale parameter: the variance of a Gaussian response, and 1 where it is known."""
        return tables.scale(self.specification, self.posterior)

    def _normal(self, what: str, instead: str) -> NormalPosterior:
        if not isinstance(self.posterior, NormalPosterior):
            raise BgamError(
                f"{what} is for empirical Bayes, and this fit's method is {self.method!r}. "
                f"Use {instead}, or refit with model.fit('reml')."
            )
        return self.posterior

    def _criterion(self, name: str) -> float:
        criteria = self._normal(name, "fit.loo()").criteria
        if name not in criteria:
            raise BgamError(
                f"A {self.method!r} fit has no {name}. For a likelihood, use Model(...).fit('ml')."
            )
        return float(criteria[name])

    # Comparison

    def loo(
        self,
        group: Any = None,
        *,
        refit: bool | None = None,
        executor: Executor | None = None,
        seed: int | None = 0,
        progressbar: bool = True,
    ) -> ELPDData:
        """Score a fit by NUTS by leaving out each row, or each subject, in turn.

        This is Pareto-smoothed importance sampling. With correlated errors or a latent process a
        row is predicted from the rest of its series. Effects that belong to the left-out row or
        group alone are integrated out.

        Parameters
        ----------
        group
            Leave out whole groups: one or more of the model's columns, or else a label for each
            row, such as ``data["id"]``.
        refit
            Whether to refit without each unit where importance sampling fails. By default groups
            are refitted, and rows give a warning.
        executor
            A ``concurrent.futures.Executor`` for the refits; by default they run in turn.
        seed
            For the refits. The result does not depend on the executor.
        progressbar
            Whether the refits show their progress.

        Returns
        -------
        arviz.ELPDData
            With ``elpd``, ``se``, ``p``, and ``elpd_i`` and ``pareto_k`` by row or group. A unit
            that was refitted has a ``pareto_k`` of 0; ``influence_pareto_k`` keeps its first.
        """
        from bgam.checks.cross_validation import loo

        return loo(
            self.specification,
            self.posterior,
            group,
            refit=refit,
            executor=executor,
            seed=seed,
            progressbar=progressbar,
        )

    def kfold(
        self,
        k: int = 10,
        group: Any = None,
        *,
        executor: Executor | None = None,
        seed: int | None = 0,
        progressbar: bool = True,
    ) -> ELPDData:
        """Score the model by refitting it, by this fit's method, without each of `k` folds.

        Parameters
        ----------
        k
            The number of random folds. The number of rows or groups gives exact leave-one-out.
        group, executor, seed, progressbar
            As in `loo`. The seed also chooses the folds, so models get the same ones by default.
        """
        from bgam.checks.cross_validation import kfold

        spec, posterior = self.specification, self.posterior
        return kfold(
            spec, posterior, k, group, executor=executor, seed=seed, progressbar=progressbar
        )

    def r_squared(self) -> pd.DataFrame:
        """Estimate the Bayesian R-squared, with the columns of `coefficients`.

        The row ``conditional`` counts the random effects and any latent process as explained, and
        ``marginal`` as unexplained. Without them the two are equal.
        """
        from bgam.checks.r_squared import r_squared

        return r_squared(self.specification, self.posterior)

    def linearity(self) -> pd.DataFrame:
        """Weigh the evidence that each smooth is not a straight line, on the link scale.

        Returns
        -------
        DataFrame
            By smooth: ``edf``; ``departure``, the root-mean-square distance of the fitted curve
            from the nearest line; and a likelihood ratio ``statistic`` with its ``p_value``.
        """
        from bgam.checks.linearity import linearity

        return linearity(self.specification, self.posterior, self.edf)

    # Queries

    def predict(
        self,
        newdata: Any = None,
        *,
        scale: str = "response",
        random: str = "fitted",
        exclude: str | Sequence[str] = (),
        parameter: str = "mu",
        history: Any = None,
        seed: int | None = None,
    ) -> Estimate:
        """Estimate the mean of the response at some rows.

        Parameters
        ----------
        newdata
            A data frame with the columns that the query uses; by default the model's own rows.
        scale
            ``"response"`` or ``"link"``.
        random
            Whose mean: ``"fitted"`` (the subject named in the row), ``"typical"`` (random effects
            of zero), ``"population"`` (averaged over subjects) or ``"new"`` (drawn afresh).
        exclude
            Labels of terms to leave out.
        parameter
            ``"mu"`` for the mean, or a family parameter that has a formula, such as ``"sigma"``.
        history
            Earlier rows, with their responses, of the subjects to forecast.
        seed
            For whatever is drawn afresh.

        Returns
        -------
        Estimate
            One row for each input row, with its index.
        """
        return queries.predict(
            self.specification,
            self.posterior,
            newdata,
            scale=scale,
            random=random,
            exclude=exclude,
            parameter=parameter,
            history=history,
            seed=seed,
        )

    def curve(
        self,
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
        """Estimate the mean along one covariate, or over two.

        Other numeric covariates sit at their median, other factors are averaged by their observed
        shares, and offsets are zero unless `at` gives them.

        Parameters
        ----------
        x
            One column, or two for a surface.
        by
            Columns that get one curve for each of their values.
        at
            Values for any columns, those of `x` and `by` too.
        n
            The number of grid points along each of `x`.
        scale, random, exclude, parameter, seed
            As in `predict`.

        Returns
        -------
        Estimate
            Take its ``difference``, ``derivative``, ``regions`` or ``plot``.
        """
        return queries.curve(
            self.specification,
            self.posterior,
            x,
            by=by,
            at=at,
            n=n,
            scale=scale,
            random=random,
            exclude=exclude,
            parameter=parameter,
            seed=seed,
        )

    def term(
        self, label: str, newdata: Any = None, *, at: Mapping[str, Any] | None = None, n: int = 100
    ) -> Estimate:
        """Estimate one term's partial effect, on the link scale.

        Parameters
        ----------
        label
            As in `edf`. Leaving off ``[level]`` selects every level.
        newdata
            Rows at which to evaluate it; by default a grid over its covariates.
        at, n
            As in `curve`.
        """
        return queries.term(self.specification, self.posterior, label, newdata, at=at, n=n)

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
        return queries.simulate(
            self.specification,
            self.posterior,
            newdata,
            random=random,
            history=history,
            draws=draws,
            seed=seed,
        )

    def design_matrix(self, newdata: Any = None) -> pd.DataFrame:
        """Return the matrix that maps `coefficients` to the linear predictor, less any offset."""
        return queries.design_matrix(self.specification, newdata)

    # Checks

    def check(self) -> Verdict:
        """Look for what commonly goes wrong, and say what to try.

        It covers convergence, separation, basis size, concurvity, dispersion, excess zeros,
        leftover autocorrelation, prior sensitivity, and influential rows and subjects.

        Returns
        -------
        Verdict
            Prints as text and shows as HTML. Its ``findings`` is a DataFrame of the problems,
            with the columns ``kind``, ``term`` and ``message``.
        """
        from bgam.checks.verdict import check

        return check(self.specification, self.posterior)

    def residuals(self, kind: str | None = None, *, seed: int | None = None) -> pd.Series:
        """Return a residual for each row that the model used, on the data's index.

        Parameters
        ----------
        kind
            ``"quantile"`` (standard normal if the model is right), ``"whitened"`` (the same with
            the errors' correlation undone), or, as in mgcv, ``"deviance"``, ``"pearson"`` or
            ``"response"``. The default is whitened for correlated errors, and else quantile.
        seed
            For the randomisation of quantile residuals in discrete and censored rows.
        """
        from bgam.checks.residuals import Fitted

        return Fitted(self.specification, self.posterior, seed).residuals(kind)

    def concurvity(self, *, full: bool = True, random: bool = True) -> pd.DataFrame:
        """Measure, from 0 to 1, how much of each term the other terms could stand in for.

        Parameters
        ----------
        full
            Whether to set each term against all others together, or against each in turn.
        random
            Whether to include the random effects.

        Returns
        -------
        DataFrame
            By ``term``, and by ``other`` too unless `full`: the share for the ``worst`` function
            in its basis, for the ``observed`` one, and the ``estimate`` over the whole basis.
            As in mgcv, ``para`` is the intercept; `check` also looks at other parametric terms.
        """
        from bgam.checks.concurvity import concurvity
        from bgam.checks.residuals import Fitted

        return concurvity(Fitted(self.specification, self.posterior), full, random)

    def plot_residuals(
        self,
        kind: str | None = None,
        *,
        residuals: str | None = None,
        time: str | pd.Series | None = None,
        group: str | pd.Series | Sequence[str] | None = None,
        lags: int = 20,
        seed: int | None = None,
    ) -> Figure:
        """Draw the residuals' distribution, or their correlation in time.

        Parameters
        ----------
        kind
            ``"overview"`` (four panels), ``"acf"``, ``"pacf"``, ``"variogram"``, or ``"serial"``
            for those three. The default is serial if `time` or `group` is given.
        residuals, seed
            The kind of residual and its seed, as in `residuals`.
        time, group
            Each row's time and series; by default those of the correlation structure. Name a
            column that the model uses, or pass any other as a Series.
        lags
            How many steps of the typical time between rows to show.
        """
        from bgam.checks.residual_figure import residual_figure
        from bgam.checks.residuals import Fitted

        fitted = Fitted(self.specification, self.posterior, seed)
        return residual_figure(fitted, kind, residuals, time, group, lags)

    def plot_ppc(
        self,
        kind: str | None = None,
        *,
        by: str | pd.Series | Sequence[str] | None = None,
        x: str | pd.Series | None = None,
        statistic: str | Callable[[Any], float] | None = None,
        random: str = "fitted",
        draws: int | None = None,
        seed: int | None = None,
    ) -> Figure:
        """Set the data beside replicates that the model draws.

        Parameters
        ----------
        kind
            ``"distribution"``, ``"rootogram"`` (the default for counts), ``"calibration"`` (the
            default for the binomial family), ``"statistic"`` or ``"intervals"``.
        by
            Columns that get a panel for each of their values. Name a column that the model uses,
            or pass any other as a Series.
        x
            The covariate to draw intervals along, given in the same way. It implies that kind.
        statistic
            ``"mean"``, ``"median"``, ``"sd"``, ``"min"``, ``"max"``, ``"zeros"``, or a function
            from a vector of responses to a number. It implies that kind.
        random
            ``"fitted"`` for replicates of the same subjects, or ``"new"`` for new ones.
        draws
            The number of replicates; by default 1000, or fewer beyond 2000 rows.
        seed
            For the replicates.
        """
        from bgam.checks.predictive import predictive_figure

        return predictive_figure(
            self.specification,
            self.posterior,
            kind,
            by=by,
            x=x,
            statistic=statistic,
            random=random,
            draws=draws,
            seed=seed,
        )

    # Figures

    def plot(
        self, terms: str | Sequence[str] | None = None, *, residuals: bool = False, rug: bool = True
    ) -> Figure:
        """Draw the partial effect of each term, on the link scale.

        Parameters
        ----------
        terms
            Labels of the terms to draw; by default all but the intercept.
        residuals
            Whether to add partial residuals to curves.
        rug
            Whether to mark the data's values along the axis.
        """
        from bgam.results.figures import term_figure

        return term_figure(self.specification, self.posterior, terms, residuals, rug)

    def plot_basis(self, label: str) -> Figure:
        """Show how a smooth of one covariate is built.

        The panels are its basis functions, their weights, the weighted functions and their sum.
        """
        from bgam.results.figures import basis_figure

        return basis_figure(self.specification, self.posterior, label)

    def plot_profile(self, label: str) -> Figure:
        """Draw the REML, ML or GCV score against a term's ``tau``, with the estimate marked."""
        from bgam.results.figures import profile_figure

        posterior = self._normal("plot_profile()", "the draws of tau in fit.idata")
        return profile_figure(self.specification, posterior, label)

    # ArviZ and files

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws as ArviZ's `DataTree`: ``posterior``, ``sample_stats``, ``observed_data``.

        ``beta`` has the dimension ``coef`` and ``tau`` has ``penalty``. Empirical Bayes gives one
        chain of 10,000 independent draws from its normal approximation.
        """
        from bgam.results.idata import inference_data

        return inference_data(self.specification, self.posterior)

    def to_arviz(
        self,
        log_likelihood: bool = True,
        posterior_predictive: bool = True,
        log_prior: bool = True,
        *,
        seed: int | None = None,
    ) -> xr.DataTree:
        """Return `idata` with the large groups added.

        Parameters
        ----------
        log_likelihood
            Add each row's log-likelihood; with correlated errors, given the rest of its series.
        posterior_predictive
            Add replicates of the same subjects, uncensored. A binomial response is in counts.
        log_prior
            Add the log priors of the hyperparameters and, as ``beta``, of the unpenalised
            coefficients. Empirical Bayes has no such priors, and gets no such group.
        seed
            For the replicates.
        """
        from bgam.results.idata import with_large_groups

        return with_large_groups(
            self.idata,
            self.specification,
            self.posterior,
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
            log_prior=log_prior,
            seed=seed,
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to one netCDF file, for `bgam.load` or ``arviz.from_netcdf``.

        The file holds the columns of the data that the model uses. An existing file is replaced
        only once the new one is complete.
        """
        from bgam.storage import write

        write(self.specification, self.posterior, self._term_tables, path)


def load(path: str | PathLike[str]) -> Fit:
    """Read a fit that `Fit.save` wrote. Loading runs no code from the file and refits nothing."""
    from bgam.storage import read

    specification, posterior, term_tables = read(path)
    fit = Fit(specification, posterior)
    fit._term_tables = term_tables
    return fit
