"""Generalized estimating equations, to compare with a mixed model's population curve."""

from bgam.gee.fitting import gee

__all__ = ["gee"]
