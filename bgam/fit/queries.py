"""The predictions of a fit, and the figures of its terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from bgam.fit.base import FitBase
from bgam.results import questions
from bgam.results.estimates.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class QueryMethods(FitBase):
    """The members of `Fit` that evaluate or draw the fitted functions."""

    def predict(
        self,
        newdata: Any = None,
        *,
        scale: str = "response",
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
            ``"response"`` or ``"link"``.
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
        return questions.predict(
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
        scale, random, exclude, parameter, seed
            As in `predict`.

        Returns
        -------
        Estimate
            Take its ``difference``, ``derivative``, ``regions`` or ``plot``.
        """
        return questions.curve(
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
        return questions.term(self.specification, self.posterior, label, newdata, at=at, n=n)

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
        return questions.simulate(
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
        return questions.design_matrix(self.specification, newdata)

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
        from bgam.results.reports.figures import term_figure

        return term_figure(self.specification, self.posterior, terms, residuals, rug)

    def plot_basis(self, label: str) -> Figure:
        """Show how a smooth of one covariate is built.

        The panels are its basis functions, their weights, the weighted functions and their sum.
        """
        from bgam.results.reports.figures import basis_figure

        return basis_figure(self.specification, self.posterior, label)

    def plot_profile(self, label: str) -> Figure:
        """Draw the REML, ML or GCV score against a term's ``tau``, with the estimate marked."""
        from bgam.results.reports.figures import profile_figure

        posterior = self._normal("plot_profile()", "the draws of tau in fit.idata")
        return profile_figure(self.specification, posterior, label)
