"""Bayesian generalized additive (mixed) models from mgcv-style formulas.

Start with `Model`.
"""

from bgam import bases, correlation, datasets
from bgam.comparison.agreement import agreement
from bgam.comparison.ranking import compare
from bgam.errors import BgamError, BgamWarning
from bgam.fit import Fit, load
from bgam.gee import gee
from bgam.model import Model
from bgam.priors import Prior
from bgam.results.estimates.estimate import Estimate

# The function takes the name of its package; `from bgam.study import ...` still finds the latter.
from bgam.study import Study, study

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
