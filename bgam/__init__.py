"""Bayesian generalized additive (mixed) models from mgcv-style formulas.

Start with `Model`.
"""

from bgam import bases, correlation, datasets
from bgam.errors import BgamError, BgamWarning
from bgam.fit import Fit, load
from bgam.model import Model
from bgam.priors import Prior
from bgam.results.estimate import Estimate

__version__ = "0.1.0"

__all__ = [
    "BgamError",
    "BgamWarning",
    "Estimate",
    "Fit",
    "Model",
    "Prior",
    "bases",
    "correlation",
    "datasets",
    "load",
]
