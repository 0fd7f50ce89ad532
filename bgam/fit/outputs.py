"""A fit's figures, and its way to ArviZ and to a file."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING

from bgam.fit.checks import CheckMethods
from bgam.progress import waiting

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


class OutputMethods(CheckMethods):
    """The members of `Fit` that draw it and hand it on."""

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

    @waiting("Profiling")
    def plot_profile(self, label: str) -> Figure:
        """Draw the REML, ML or GCV score against a term's ``tau``, with the estimate marked."""
        from bgam.results.reports.figures import profile_figure

        posterior = self._normal("plot_profile()", "the draws of tau in fit.idata")
        return profile_figure(self.specification, posterior, label)

    # ArviZ and files

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws as ArviZ's `DataTree`: ``posterior``, ``sample_stats``, ``observed_data``.

        ``beta`` has the dimension ``coef`` and ``tau`` has ``penalty``. Empirical Bayes gives one
        chain of 10,000 independent draws from its normal approximation.
        """
        from bgam.results.reports.idata import inference_data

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

        Beyond 5,000 rows, empirical Bayes gives the first 4,000 of its draws.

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
        from bgam.results.reports.idata import with_large_groups

        return with_large_groups(
            lambda: self.idata,
            self.specification,
            self.posterior,
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
            log_prior=log_prior,
            seed=seed,
        )

    @waiting("Saving")
    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to one netCDF file, for `bgam.load` or ``arviz.from_netcdf``.

        The file holds the columns of the data that the model uses. An existing file is replaced
        only once the new one is complete.
        """
        from bgam.storage import write

        write(self.specification, self.posterior, self._term_tables, path)
