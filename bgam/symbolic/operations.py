"""The primitive operations and what each one means in NumPy."""

import operator
from collections.abc import Callable
from enum import IntEnum, auto
from typing import Any

import numpy as np
from scipy import special

from bgam.symbolic import hurwitz, incomplete, tweedie


class Op(IntEnum):
    """What a node does. The values are also the machine's instruction codes."""

    SYMBOL = auto()
    CONSTANT = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    NEGATE = auto()
    ABS = auto()
    SQRT = auto()
    MAXIMUM = auto()
    LESS = auto()
    EQUAL = auto()
    WHERE = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SOFTPLUS = auto()
    EXPIT = auto()
    LOGADDEXP = auto()
    GAMMALN = auto()
    DIGAMMA = auto()
    TWEEDIE = auto()
    POWER = auto()
    TANH = auto()
    SIN = auto()
    COS = auto()
    ZETA = auto()
    LOG_NDTR = auto()
    LOG_GAMMAINC = auto()
    LOG_GAMMAINCC = auto()
    LOG_BETAINC = auto()


def _where(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


# The next two are several times quicker than np.logaddexp and special.expit, which are not SIMD.
def _softplus(x: Any) -> Any:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _expit(x: Any) -> Any:
    return 1.0 / (1.0 + np.exp(-x))


NUMPY: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.NEGATE: operator.neg,
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.MAXIMUM: np.maximum,
    Op.LESS: lambda a, b: np.less(a, b).astype(np.float64),
    Op.EQUAL: lambda a, b: np.equal(a, b).astype(np.float64),
    Op.WHERE: _where,
    Op.EXP: np.exp,
    Op.EXPM1: np.expm1,
    Op.LOG: np.log,
    Op.LOG1P: np.log1p,
    Op.SOFTPLUS: _softplus,
    Op.EXPIT: _expit,
    Op.LOGADDEXP: np.logaddexp,
    Op.GAMMALN: special.gammaln,
    Op.DIGAMMA: special.digamma,
    Op.TWEEDIE: tweedie.series,
    Op.POWER: np.power,
    Op.TANH: np.tanh,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.ZETA: hurwitz.zeta,
    Op.LOG_NDTR: special.log_ndtr,
    Op.LOG_GAMMAINC: incomplete.log_gammainc,
    Op.LOG_GAMMAINCC: incomplete.log_gammaincc,
    Op.LOG_BETAINC: incomplete.log_betainc,
}
