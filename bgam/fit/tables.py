"""The tables and criteria of a fit."""

from functools import cached_property

import pandas as pd

from bgam.arguments import read_prob
from bgam.document import Document
from bgam.engines.empirical.satterthwaite import has_strata
from bgam.engines.registry import ENGINES
from bgam.errors import BgamError
from bgam.posterior import NormalPosterior
from bgam.progress import waiting
from bgam.results.questions import Questions
from bgam.results.reports import significance, summary, tables


class TableMethods(Questions):
    """The members of `Fit` that report its estimates."""

    @property
    def method(self) -> str:
        """``"nuts"``, ``"reml"``, ``"ml"``, ``"gcv"``, ``"gee"``, ``"prior"`` or ``"pooled"``."""
        return self.posterior.method

    def summary(self, prob: float = 0.95) -> Document:
        """Report the model, its estimates, its priors and how the fit went.

        Under empirical Bayes each coefficient, smooth and random effect is tested against zero.

        Parameters
        ----------
        prob
            The probability of the intervals.

        Returns
        -------
        Document
            Prints as text and shows as HTML. Index it by a heading for that table, as in
            ``fit.summary()["Smooths and random effects"]``.
        """
        return summary.summary(
            self.specification, self.posterior, self._term_tables, read_prob(prob)
        )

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
        ``1 / tau**2``, but for a term with a random slope. Correlations and the parameters of the
        family and the errors are there too.
        In a sampled fit ``lambda`` has no mean, so its ``estimate`` is its median and its ``sd``
        is half its central 68% interval. What a method gives no interval for has NaN.
        """
        return tables.hyperparameters(self.specification, self.posterior)

    @property
    def edf(self) -> pd.Series:
        """Each term's effective degrees of freedom; in a sampled fit, their posterior mean."""
        for prior in self.specification.term_priors:
            prior.require_known("The edf")
        if self.posterior.normal:
            return tables.edf(self.specification, self.posterior)
        return self._term_tables["edf"]["edf"].copy()

    @cached_property
    @waiting("Summarising")
    def _term_tables(self) -> dict[str, pd.DataFrame]:
        """The tables that take matrix decompositions, which a saved fit therefore keeps."""
        return summary.term_tables(self.specification, self.posterior)

    def anova(self) -> pd.DataFrame:
        """Test each parametric term by a marginal Wald test, which no coding can change.

        A term that is also in an interaction is tested on average over the other variables:
        equally over a factor's levels (type III), and over the data's values of a covariate, which
        for a straight line is at its mean. A fit by NUTS uses the mean and covariance of its draws.

        Returns
        -------
        DataFrame
            By term: ``df``, ``den_df``, then ``F`` if empirical Bayes estimated the scale and
            otherwise ``chi_square``, and ``p_value``. ``den_df`` is Satterthwaite's with random
            effects or correlated errors, else the residual df, and infinite for ``chi_square``.
        """
        spec, posterior = self.specification, self.posterior
        if posterior.is_prior:
            raise BgamError("anova() tests the data, and these are prior draws. Use model.fit().")
        if (normal := posterior.normal) is None:
            return significance.marginal_tests(spec, posterior)
        if "marginal" not in self._term_tables:
            lacking = normal.small_sample is None and normal.has_likelihood
            if lacking and has_strata(spec):
                # A file without Satterthwaite's df has the data to find them from.
                posterior = ENGINES[normal.method].fit(spec, None, **normal.options)
            self._term_tables["marginal"] = significance.marginal_tests(spec, posterior)
        return self._term_tables["marginal"].copy()

    # Criteria

    @property
    def aic(self) -> float:
        """The conditional AIC of an empirical-Bayes fit, corrected for smoothing selection."""
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        """The BIC of an empirical-Bayes fit, with the degrees of freedom of `aic`.

        Its sample size counts each trial, and each copy that a case weight stands for.
        """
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
        if not self.posterior.maximised:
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
        if self.posterior.normal is None:
            raise BgamError(
                f"{what} is for empirical Bayes, and this fit's method is {self.method!r}. "
                f"Use {instead}, or refit with model.fit('reml')."
            )
        return self.posterior.normal

    def _criterion(self, name: str) -> float:
        criteria = self._normal(name, "fit.loo()").criteria
        if name not in criteria:
            raise BgamError(
                f"A {self.method!r} fit has no {name}. For a likelihood, use Model(...).fit('ml')."
            )
        return float(criteria[name])
