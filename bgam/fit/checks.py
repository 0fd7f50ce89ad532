"""The checks of a fit, and its scores for comparison."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import pandas as pd

from bgam.diagnostics.checks.verdict import Verdict, check
from bgam.diagnostics.concurvity import concurvity
from bgam.diagnostics.new_rows import new_residuals
from bgam.diagnostics.residuals import Fitted
from bgam.errors import BgamError
from bgam.fit.tables import TableMethods
from bgam.progress import waiting

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData
    from matplotlib.figure import Figure


class CheckMethods(TableMethods):
    """The members of `Fit` that judge it."""

    @waiting("Checking")
    def check(self) -> Verdict:
        """Look for what commonly goes wrong, and say what to try.

        It covers convergence, separation, basis size, concurvity, dispersion, excess zeros,
        leftover autocorrelation, prior sensitivity, influential rows and subjects and, for a
        hazard, whether effects are proportional.

        Returns
        -------
        Verdict
            Prints as text and shows as HTML. Its ``findings`` is a DataFrame of the problems,
            with the columns ``kind``, ``term`` and ``message``.
        """
        return check(self.specification, self.posterior)

    def residuals(
        self, kind: str | None = None, *, newdata: Any = None, seed: int | None = None
    ) -> pd.Series:
        """Return a residual for each row that the model used, on the data's index.

        Parameters
        ----------
        kind
            ``"quantile"`` (standard normal if the model is right), ``"whitened"`` (the same with
            the errors' correlation undone), or, as in mgcv, ``"deviance"``, ``"pearson"`` or
            ``"response"``. The default is whitened for correlated errors, and else quantile.
        newdata
            Other rows, with their responses. The default is then quantile residuals: z-scores.
            A row of a new subject, or of none, is placed among all subjects.
        seed
            For the randomisation of quantile residuals in discrete and censored rows.
        """
        if newdata is not None:
            return new_residuals(self.specification, self.posterior, newdata, kind, seed)
        return Fitted(self.specification, self.posterior, seed).residuals(kind)

    @waiting("Measuring concurvity")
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
        return concurvity(Fitted(self.specification, self.posterior), full, random)

    @waiting("Drawing")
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
        from bgam.diagnostics.figures.residual_figure import residual_figure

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

        Each copy of a row with a case weight is drawn independently, and replicates are censored
        as the data were.

        Parameters
        ----------
        kind
            ``"distribution"``, ``"rootogram"`` (the default for counts), ``"calibration"`` (the
            default for the binomial family), ``"statistic"``, ``"intervals"``, or ``"survival"``
            (Kaplan-Meier curves, the default for ``Surv()``).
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
        from bgam.diagnostics.figures.predictive import predictive_figure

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
        """Score the fit by leaving out each row, or each subject, in turn.

        This is Pareto-smoothed importance sampling. With correlated errors or a latent process a
        row is predicted from the rest of its series. Effects that belong to the left-out row or
        group alone are integrated out. Empirical Bayes reweights draws of its normal
        approximation. A row with a case weight is left out one copy at a time, and a row of
        binomial counts as a whole.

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
            With ``elpd``, ``se``, ``p``, and ``elpd_i`` and ``pareto_k`` by row or group; a row
            appears once for each of its copies. A unit that was refitted has a ``pareto_k`` of 0;
            ``influence_pareto_k`` keeps its first.
        """
        from bgam.comparison.cross_validation import loo

        return loo(
            self.specification,
            self.posterior,
            group,
            refit=refit,
            executor=executor,
            seed=seed,
            progressbar=progressbar,
        )[0]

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
            The copies of a row with a case weight are spread over the folds.
        group, executor, seed, progressbar
            As in `loo`. The seed also chooses the folds, so models get the same ones by default.
        """
        from bgam.comparison.cross_validation import kfold

        spec, posterior = self.specification, self.posterior
        return kfold(
            spec, posterior, k, group, executor=executor, seed=seed, progressbar=progressbar
        )[0]

    def score(self, newdata: Any) -> pd.Series:
        """Return the log predictive density of each new row; their sum scores a test set.

        Each row is predicted on its own, from the whole posterior. A subject in the data keeps
        its fitted effects, and those of any other are integrated out. Incomplete rows get NaN.
        """
        from bgam.comparison.new_scores import score

        if newdata is None:
            raise BgamError("score() needs new rows. For the model's own, use loo().")
        return score(self.specification, self.posterior, newdata)

    def r_squared(self) -> pd.DataFrame:
        """Estimate the Bayesian R-squared, with the columns of `coefficients`.

        The row ``conditional`` counts the random effects and any latent process as explained, and
        ``marginal`` as unexplained. Without them the two are equal. The marginal means are the
        population's or, where those do not exist, a typical subject's: the table's heading and
        ``attrs["random"]`` say which. Each binomial trial counts as one observation.
        """
        from bgam.diagnostics.r_squared import r_squared

        return r_squared(self.specification, self.posterior)

    @waiting("Testing")
    def linearity(self) -> pd.DataFrame:
        """Weigh the evidence that each smooth is not a straight line, on the link scale.

        Returns
        -------
        DataFrame
            By smooth: ``edf``; ``departure``, the root-mean-square distance of the fitted curve
            from the nearest line; and a likelihood ratio ``statistic`` with its ``p_value``.
        """
        from bgam.diagnostics.linearity import linearity

        return linearity(self.specification, self.posterior, self.edf)
