"""Solve the estimating equations with statsmodels, and form the sandwich.

With ``V = L L'`` a subject's working covariance, ``L`` lower triangular in time, the equations are
``sum (L^-1 D)' W (L^-1 r) = 0``. Without dropout weights ``W`` that is the usual ``D' V^-1 r``.
A whitened row depends on no later row, so weighting it by the inverse of its chance of being seen
gives the complete data's equations on average. The ``D' V^-1 W r`` of statsmodels' own weights does
not, because ``V^-1`` of the rows seen depends on when the subject left.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.genmod import cov_struct, families
from statsmodels.genmod.generalized_estimating_equations import GEE
from statsmodels.genmod.generalized_linear_model import GLM

from bgam.arrays import Floats
from bgam.estimating_equations.working import Working
from bgam.threads import quietly

FAMILIES = {
    "gaussian": families.Gaussian,
    "binomial": families.Binomial,
    "poisson": families.Poisson,
    "gamma": families.Gamma,
}
LINKS = {
    "identity": families.links.Identity,
    "log": families.links.Log,
    "logit": families.links.Logit,
    "probit": families.links.Probit,
    "cloglog": families.links.CLogLog,
    "cauchit": families.links.Cauchy,
    "inverse": families.links.InversePower,
    "sqrt": families.links.Sqrt,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """The root of the equations.

    Attributes
    ----------
    influence
        Each row's share of the estimate's error, rows by coefficients.
    model_variance
        The coefficients' covariance if the working model were true.
    """

    beta: Floats
    alpha: float
    scale: float
    influence: Floats
    model_variance: Floats
    converged: bool


class _Covariance(cov_struct.CovStruct):
    """The block-diagonal working covariance of all subjects, which statsmodels sees as one."""

    def __init__(self, working: Working | None, precisions: Floats, weights: Floats) -> None:
        super().__init__()
        self.working, self.precisions, self.weights = working, precisions, weights

    def estimate(self, mean: Floats) -> None:
        """Set the scale and the correlation by the method of moments."""
        variances = self.model.family.variance(mean) / self.precisions
        residuals = (self.model.endog - mean) / np.sqrt(variances)
        self.scale = float(np.average(residuals**2, weights=self.weights))
        self.dep_params = 0.0
        if not 0.0 < self.scale < np.inf:
            raise FloatingPointError
        if self.working is not None:
            self.dep_params = self.working.estimate(residuals / np.sqrt(self.scale), self.weights)
            self.root = self.working.series.factor(self.working.values(self.dep_params))

    def update(self, params: Floats) -> None:
        self.estimate(self.model.cached_means[0][0])

    def half_solve(self, stdev: Floats, matrix: Floats, transpose: bool = False) -> Floats:
        """Multiply by ``W^(1/2) L^-1``, or by its transpose."""
        steps = [np.sqrt(self.precisions / self.scale) / stdev, np.sqrt(self.weights)]
        first, last = steps[::-1] if transpose else steps
        matrix = (matrix.T * first).T
        if self.working is not None:
            matrix = self.root.times(matrix, solve=True, transpose=transpose)
        return (matrix.T * last).T

    def covariance_matrix_solve(
        self, mean: Floats, _: int, stdev: Floats, rhs: Any
    ) -> list[Floats]:
        return [self.half_solve(stdev, self.half_solve(stdev, x), transpose=True) for x in rhs]


def fit_glm(
    x: Floats, y: Floats, offset: Floats, weights: Floats, family: str, link: str
) -> tuple[Any, Floats]:
    """Fit a GLM, and return statsmodels' family and the coefficients."""
    with quietly():
        kind = FAMILIES[family](LINKS[link]())
        return kind, GLM(y, x, kind, offset=offset, var_weights=weights).fit().params


def solve(
    x: Floats,
    y: Floats,
    *,
    offset: Floats,
    precisions: Floats,
    weights: Floats,
    family: str,
    link: str,
    working: Working | None,
) -> Solution | None:
    """Solve for rows whose variances are divided by `precisions`; None if the iteration fails."""
    covariance = _Covariance(working, precisions, weights)

    def whitened(beta: Floats) -> tuple[Floats, Floats]:
        eta = x @ beta + offset
        mean = kind.link.inverse(eta)
        covariance.estimate(mean)
        stdev, slopes = np.sqrt(kind.variance(mean)), x * kind.link.inverse_deriv(eta)[:, None]
        return covariance.half_solve(stdev, slopes), covariance.half_solve(stdev, y - mean)

    def model(columns: Floats) -> Any:
        return GEE(y, columns, np.zeros(len(y)), None, kind, covariance, offset=offset)

    # statsmodels signals an impossible mean by a ValueError, as NumPy does a singular matrix.
    try:
        with quietly(), np.errstate(all="ignore"):
            kind, start = fit_glm(x, y, offset, precisions * weights, family, link)
            model(x)
            # Its test of convergence is on the score, so it gets coefficients in standard errors.
            root = np.linalg.qr(whitened(start)[0], mode="r")
            back = np.linalg.inv(root)
            result = model(x @ back).fit(maxiter=200, ctol=1e-7, start_params=root @ start)
            beta = back @ result.params
            slopes, residuals = whitened(beta)
            q, root = np.linalg.qr(slopes)
            back = np.linalg.inv(root)
    except (ValueError, FloatingPointError):
        return None
    return Solution(
        beta=beta,
        alpha=covariance.dep_params,
        scale=covariance.scale,
        influence=(q * residuals[:, None]) @ back.T,
        model_variance=back @ back.T,
        converged=bool(result.converged),
    )
