"""Formulas that are written once and then computed, differentiated or assembled for the sampler.

Given floats or arrays, the functions here compute with NumPy at once. Given an `Expr`, they
build a graph, which `gradient` differentiates and `evaluator` turns into a NumPy function.
`program.assemble` turns it into instructions for `machine.run`, which is compiled once for all
models. Only `machine` and its parts import numba.
"""

from bgam.symbolic.derivatives import gradient
from bgam.symbolic.evaluation import evaluator
from bgam.symbolic.expression import Expr, Value, symbol
from bgam.symbolic.functions import (
    abs,
    cos,
    digamma,
    equal,
    exp,
    expit,
    expm1,
    gammaln,
    less,
    log,
    log1p,
    log_betainc,
    log_gammainc,
    log_gammaincc,
    log_ndtr,
    logaddexp,
    maximum,
    sin,
    softplus,
    sqrt,
    square,
    tanh,
    tweedie_series,
    where,
    xlogy,
)
from bgam.symbolic.rewriting import hoist, substitute

__all__ = [
    "Expr",
    "Value",
    "abs",
    "cos",
    "digamma",
    "equal",
    "evaluator",
    "exp",
    "expit",
    "expm1",
    "gammaln",
    "gradient",
    "hoist",
    "less",
    "log",
    "log1p",
    "log_betainc",
    "log_gammainc",
    "log_gammaincc",
    "log_ndtr",
    "logaddexp",
    "maximum",
    "sin",
    "softplus",
    "sqrt",
    "square",
    "substitute",
    "symbol",
    "tanh",
    "tweedie_series",
    "where",
    "xlogy",
]
