"""Bayesian generalized additive (mixed) models from mgcv-style formulas.

Start with `Model`.
"""

from bgam import bases, correlation, datasets
from bgam.comparison.agreement import Agreement, agreement
from bgam.comparison.ranking import Comparison, compare
from bgam.diagnostics.checks.verdict import Verdict
from bgam.document import Document
from bgam.errors import BgamError, BgamWarning
from bgam.estimating_equations import gee
from bgam.fit.joint import JointFit, PredictorFit
from bgam.joint.sampling import sample
from bgam.joint.terms import predictor
from bgam.model import Fit, Model
from bgam.pooled import load, pool
from bgam.priors import Prior
from bgam.results.estimates.estimate import Estimate
from bgam.studies import Study, study

__version__ = "0.1.0"

__all__ = [
    "Agreement",
    "BgamError",
    "BgamWarning",
    "Comparison",
    "Document",
    "Estimate",
    "Fit",
    "JointFit",
    "Model",
    "PredictorFit",
    "Prior",
    "Study",
    "Verdict",
    "agreement",
    "bases",
    "compare",
    "correlation",
    "datasets",
    "gee",
    "load",
    "pool",
    "predictor",
    "sample",
    "study",
]
