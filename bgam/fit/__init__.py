"""A fitted model: one interface for every method."""

from bgam.fit.facade import Fit
from bgam.fit.joint import JointFit, PredictorFit
from bgam.fit.pooled import load, pool

__all__ = ["Fit", "JointFit", "PredictorFit", "load", "pool"]
