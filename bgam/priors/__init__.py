"""Prior distributions, and the scalar hyperparameters that carry them."""

from bgam.priors.correlations import correlation_root, partial_correlations
from bgam.priors.parameter import Parameter, Report
from bgam.priors.prior import Prior

__all__ = ["Parameter", "Prior", "Report", "correlation_root", "partial_correlations"]
