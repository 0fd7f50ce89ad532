"""Generalized estimating equations, to compare with a mixed model's population curve."""

from bgam.estimating_equations.fitting import gee

__all__ = ["gee"]
