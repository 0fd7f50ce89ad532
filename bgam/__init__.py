"""Bayesian generalized additive (mixed) models from mgcv-style formulas.

Start with `Model`.
"""

from bgam import bases, correlation, datasets
from bgam.comparison.agreement import agreement
from bgam.comparison.ranking import compare
from bgam.errors import BgamError, BgamWarning
from bgam.estimating_equations import gee
from bgam.fit import Fit, load
from bgam.model import Model
from bgam.priors import Prior
from bgam.results.estimates.estimate import Estimate
from bgam.studies import Study, study

__version__ = "0.1.0"

__all__ = [
    "BgamError",
    "BgamWarning",
    "Estimate",
    "Fit",
    "Model",
    "Prior",
    "Study",
    "agreement",
    "bases",
    "compare",
    "correlation",
    "datasets",
    "gee",
    "load",
    "study",
]
