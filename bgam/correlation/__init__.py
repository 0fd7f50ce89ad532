"""Correlation within series of repeated measures, for ``Model(correlation=...)``.

Each structure has a file here, and is known to saved fits by its name in ``__all__``.
A `Structure` says what the user wants. Binding it to rows gives a `Series`, which does the
algebra: by a Kalman filter for the Markov structures, otherwise by a Cholesky factor for each
distinct set of times. numba is imported when that algebra is first used.
"""

from bgam.correlation.arma import ARMA
from bgam.correlation.compound_symmetry import CompoundSymmetry
from bgam.correlation.exponential import Exponential
from bgam.correlation.gaussian import Gaussian
from bgam.correlation.matern import Matern
from bgam.correlation.series.structure import Series, Structure
from bgam.correlation.unstructured import Unstructured

__all__ = [
    "ARMA",
    "CompoundSymmetry",
    "Exponential",
    "Gaussian",
    "Matern",
    "Series",
    "Structure",
    "Unstructured",
]
