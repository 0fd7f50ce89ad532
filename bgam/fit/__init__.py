"""A fitted model: one interface for every method."""

from bgam.fit.facade import Fit, load

__all__ = ["Fit", "load"]
